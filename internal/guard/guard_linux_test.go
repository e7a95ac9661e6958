package guard

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/holdfast/holdfast/internal/mark"
)

func TestCheck(t *testing.T) {
	const mounted = "/proc"
	root, err := mark.Look(mounted)
	if err != nil {
		t.Fatal(err)
	}
	dir := t.TempDir()
	text, err := json.Marshal(Gate{
		Volumes: map[string]Volume{
			"ours":  {Identity: root.Identity("")},
			"other": {Identity: mark.Identity{Type: mark.Folder, Mark: "id"}},
			"busy":  {Identity: root.Identity(""), Closed: "it is being restored"},
		},
		Containers: map[string][]Mount{
			"good":     {{Target: mounted, Volume: "ours"}},
			"subpath":  {{Target: mounted, Volume: "other", Partial: true}},
			"replaced": {{Target: mounted, Volume: "ours"}, {Target: mounted, Volume: "other"}},
			"closed":   {{Target: mounted, Volume: "busy", Partial: true}},
			"retired":  {{Target: mounted, Volume: "gone"}},
			"folder":   {{Target: dir, Volume: "ours"}},
			"absent":   {{Target: dir + "/absent", Volume: "ours"}},
		},
	})
	if err != nil {
		t.Fatal(err)
	}
	want := func(token, problem string) {
		t.Helper()
		if err := Check(dir, token); (err == nil) != (problem == "") || err != nil && !strings.Contains(err.Error(), problem) {
			t.Errorf("%s: got %v, want %q", token, err, problem)
		}
	}
	write := func(text []byte) {
		if err := os.WriteFile(filepath.Join(dir, GateFile), text, 0o644); err != nil {
			t.Fatal(err)
		}
	}
	want("good", "no such file")
	write(text[:len(text)-1])
	want("good", "read the list")
	write(text)
	for token, problem := range map[string]string{
		"good": "", "subpath": "", "replaced": "other storage", "closed": "being restored", "retired": "retired",
		"folder": "nothing is mounted", "absent": "nothing is mounted", "unknown": "superseded",
	} {
		want(token, problem)
	}
}
