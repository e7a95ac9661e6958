package doctor

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/holdfast/holdfast/internal/mark"
	"github.com/holdfast/holdfast/internal/receipt"
	"github.com/holdfast/holdfast/internal/testbed"
)

// service begins a Compose file with one service, app, whose other keys follow.
func service(image string) string {
	return "services:\n  app:\n    image: " + image + "\n    network_mode: none\n    stop_grace_period: 0s\n"
}

func examine(p *testbed.Project, flags ...string) []receipt.Finding {
	return p.Report(0, append([]string{"doctor"}, flags...)...).Findings
}

// want asserts the risk and code of every finding, in order.
func want(t *testing.T, findings []receipt.Finding, wanted ...string) []receipt.Finding {
	t.Helper()
	var got []string
	for _, f := range findings {
		got = append(got, string(f.Risk)+" "+f.Code)
	}
	if !slices.Equal(got, wanted) {
		t.Fatalf("got %q, want %q", got, wanted)
	}
	return findings
}

// follow does what a finding says, at a shell. An edit goes into the override file.
func follow(t *testing.T, p *testbed.Project, f receipt.Finding) {
	t.Helper()
	if edit := f.Fix[0].Edit; edit != "" {
		p.Write("compose.override.yaml", edit+"\n")
	}
	p.WithEnv("PATH", testbed.Path(t, "bin")+":"+os.Getenv("PATH")).Run("sh", "-ec", f.Fix[0].Command).OK()
}

// footprint describes all that a look could leave behind, on the engine and beside it.
func footprint(t *testing.T, p *testbed.Project) string {
	t.Helper()
	var b strings.Builder
	b.WriteString(p.Run("sh", "-ec", "docker ps -a --format '{{.ID}} {{.State}}'; docker volume ls -q; docker images -aq").Text())
	for _, root := range []string{filepath.Join(p.Engine.DataRoot(), "volumes"), p.Engine.Vault(), filepath.Join(p.Engine.DataRoot(), "holdfast"), p.Dir, p.Path("../.home/.local")} {
		_ = filepath.WalkDir(root, func(name string, entry fs.DirEntry, err error) error {
			if err != nil || entry.Name() == "metadata.db" { // the engine's own bookkeeping
				return nil //nolint:nilerr // a root that is absent has no lines
			}
			info, err := entry.Info()
			if err != nil {
				t.Fatal(err)
			}
			seen, _ := mark.Look(name)
			fmt.Fprintln(&b, name, info.Mode(), info.Size(), info.ModTime(), seen.Marks)
			return nil
		})
	}
	return b.String()
}

func unchangedBy(t *testing.T, p *testbed.Project, look func()) {
	t.Helper()
	before := footprint(t, p)
	look()
	if after := footprint(t, p); after != before {
		t.Fatalf("the doctor left a trace.\nbefore:\n%s\nafter:\n%s", before, after)
	}
}
