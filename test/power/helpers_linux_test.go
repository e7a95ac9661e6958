package power

import (
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"testing"

	"github.com/holdfast/holdfast/internal/testbed/power"
)

func ok(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// files maps paths to contents.
type files map[string]string

func (f files) write(t *testing.T, dir string) string {
	t.Helper()
	for name, text := range f {
		ok(t, os.MkdirAll(filepath.Dir(filepath.Join(dir, name)), 0o700))
		ok(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600))
	}
	return dir
}

// disk returns a disk on which these files are durable.
func (f files) disk(t *testing.T) *power.Disk { return power.Watch(t, f.write(t, t.TempDir())) }

func filesIn(t *testing.T, dir string) files {
	t.Helper()
	found := files{}
	ok(t, fs.WalkDir(os.DirFS(dir), ".", func(name string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			var text []byte
			text, err = os.ReadFile(filepath.Join(dir, name))
			found[name] = string(text)
		}
		return err
	}))
	return found
}

// survives asserts that a power loss now leaves exactly these files.
func survives(t *testing.T, disk *power.Disk, want files) {
	t.Helper()
	if got := filesIn(t, disk.Lose()); !maps.Equal(got, want) {
		t.Fatalf("after a power loss the files are %q, want %q", got, want)
	}
}
