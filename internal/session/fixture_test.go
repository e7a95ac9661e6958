package session

import (
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/holdfast/holdfast/internal/engine"
)

func TestFormat1MemoryStillOpens(t *testing.T) {
	const name = "seen-4e2d3a1606ca7fb50bf04944d97e0552.rec"
	stored, err := os.ReadFile(filepath.Join("testdata/format-1", name))
	if err != nil {
		t.Fatal(err)
	}
	dir := t.TempDir()
	if err := os.WriteFile(filepath.Join(dir, name), stored, 0o600); err != nil {
		t.Fatal(err)
	}
	got, err := recall(dir, "ssh://host", "shop")
	if want := (memory{Vault: "00112233445566778899aabbccddeeff", Path: "/var/lib/holdfast-docker"}); err != nil || got != want {
		t.Fatalf("got %+v, %v; want %+v", got, err, want)
	}
}

func TestFormat1RenderedProjectStillOpens(t *testing.T) {
	stored, err := os.ReadFile("../ledger/testdata/format-1/rendered.json")
	if err != nil {
		t.Fatal(err)
	}
	project, err := engine.Parse(t.Context(), stored, "")
	if err != nil {
		t.Fatal(err)
	}
	if services := slices.Sorted(slices.Values(project.Services())); project.Name() != "shop" || project.Root != "/srv/shop" || !slices.Equal(services, []string{"db", "web"}) {
		t.Fatalf("got project %s in %s, with %v", project.Name(), project.Root, services)
	}
	files, err := engine.FilesOf(stored)
	if err != nil || !strings.Contains(string(files["compose.yaml"]), "${PASSWORD}") || !strings.Contains(string(files[".env"]), "PASSWORD=example") {
		t.Fatalf("got the files %q, %v", files, err)
	}
	again, err := project.Render(nil, nil)
	var r struct {
		Compose string
		Env     map[string]string
	}
	if err != nil || json.Unmarshal(again, &r) != nil || r.Env["KEY"] != "example-key" ||
		!strings.Contains(r.Compose, "PRICE: $5\n") || !strings.Contains(r.Compose, "PASSWORD: example\n") {
		t.Fatalf("a setting was lost, or interpolated twice: %s, %v", again, err)
	}
}
