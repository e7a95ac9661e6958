package deploy

import (
	"crypto/sha256"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/holdfast/holdfast/internal/fault"
	"github.com/holdfast/holdfast/internal/testbed"
)

const oneVolume = `
	services:
	  app: {image: localhost/busybox, network_mode: none, volumes: [data:/data]}
	volumes: {data: {}}`

// refusal asserts that a command refuses, and says all that a refusal must.
func refusal(t *testing.T, p *testbed.Project, code fault.Code, subject string, args ...string) {
	t.Helper()
	all := p.Report(3, args...).Refusals
	i := slices.IndexFunc(all, func(r fault.Refusal) bool { return r.Code == code && r.Subject == subject })
	if i < 0 {
		t.Fatalf("holdfast %v: no refusal %s of %s among %+v", args, code, subject, all)
	}
	r := all[i]
	if r.Expected == "" || r.Found == "" || !slices.ContainsFunc(r.WaysOut, func(w fault.WayOut) bool { return w.Command != "" }) {
		t.Fatalf("the refusal lacks what was expected, what was found or a command: %+v", r)
	}
}

func equal(t *testing.T, what, got, want string) {
	t.Helper()
	if got != want {
		t.Fatalf("%s:\n--- got\n%s\n--- want\n%s", what, got, want)
	}
}

func sorted(words []string) string { return strings.Join(slices.Sorted(slices.Values(words)), " ") }

func sortedLines(r testbed.Result) string {
	return strings.Join(slices.Sorted(strings.SplitSeq(r.Text(), "\n")), "\n")
}

// listing has a line for each container of a Compose project.
func listing(p *testbed.Project, format string) string {
	return sortedLines(p.Docker("ps", "-a", "--filter", "label=com.docker.compose.config-hash", "--format", format))
}

func containerIDs(p *testbed.Project) string { return listing(p, "{{.Names}} {{.ID}}") }

// appVolumes names the engine's volumes, but for Holdfast's own.
func appVolumes(p *testbed.Project) string {
	return sorted(slices.DeleteFunc(p.Docker("volume", "ls", "-q").Fields(), func(name string) bool { return strings.HasPrefix(name, "holdfast-") }))
}

// inventory describes all that is on the engine, in the vault and in the client's state.
func inventory(t *testing.T, p *testbed.Project) string {
	t.Helper()
	return strings.Join([]string{
		sortedLines(p.Docker("ps", "-a", "--format", "{{.Names}} {{.ID}} {{.State}}")),
		sortedLines(p.Docker("volume", "ls", "-q")),
		sortedLines(p.Docker("network", "ls", "--format", "{{.Name}} {{.ID}}")),
		sortedLines(p.Docker("images", "-a", "--format", "{{.Repository}}:{{.Tag}} {{.ID}}")),
		tree(t, p.Engine.Vault()), tree(t, filepath.Join(p.Home, ".local")), tree(t, p.Dir),
	}, "\n")
}

// tree lists a folder's entries with their times and contents. A missing folder has none.
func tree(t *testing.T, root string) string {
	t.Helper()
	var out strings.Builder
	err := filepath.Walk(root, func(path string, info fs.FileInfo, err error) error {
		if err != nil {
			return err
		}
		var content []byte
		if info.Mode().IsRegular() {
			content, err = os.ReadFile(path)
		}
		fmt.Fprintf(&out, "%s %s %d %.6x\n", path, info.Mode(), info.ModTime().UnixNano(), sha256.Sum256(content))
		return err
	})
	if err != nil && (out.Len() > 0 || !os.IsNotExist(err)) {
		t.Fatal(err)
	}
	return out.String()
}

// untouched asserts that act leaves the inventory as it was.
func untouched(t *testing.T, p *testbed.Project, act func()) {
	t.Helper()
	before := inventory(t, p)
	act()
	equal(t, "the engine afterwards", inventory(t, p), before)
}

func keepers(p *testbed.Project, filters ...string) []string {
	return p.Docker(append([]string{"ps", "-q", "--filter", "name=holdfast-keeper-"}, filters...)...).Fields()
}

// prune runs a prune so that it takes named volumes too, on any engine.
func prune(p *testbed.Project, args ...string) {
	p.WithEnv("DOCKER_API_VERSION", "1.41").Docker(append(args, "--force")...).OK()
}
