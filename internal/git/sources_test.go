package git

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"
)

// checkout makes a repository, and returns a function that gives paths in it.
func checkout(t *testing.T) func(name string) string {
	t.Helper()
	dir := t.TempDir()
	script := exec.Command("sh", "-ec", `git init -q
		mkdir -p src data/deep notes ignored 's*' 'é x'
		touch src/main.py data/.gitkeep data/deep/.gitignore notes/README.md app.conf 'é x/a'
		echo '*.db' >.gitignore
		git add .
		touch data/app.db ignored/file 's*/file'`)
	script.Dir = dir
	if out, err := script.CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	return func(name string) string { return filepath.Join(dir, name) }
}

func TestSourcesAreWhatGitReallyTracks(t *testing.T) {
	in := checkout(t)
	for path, want := range map[string]bool{
		in("."): true, in("src"): true, in("app.conf"): true, in("é x"): true,
		in("data"): false, in("notes"): false, in("ignored"): false, in("s*"): false, in("absent"): false, t.TempDir(): false,
	} {
		if got := Sources(t.Context(), []string{path})[path]; got != want {
			t.Errorf("%s is a source: %v, want %v", path, got, want)
		}
	}
}

func TestUntrackedIncludesTheIgnoredAndTheUnknown(t *testing.T) {
	in := checkout(t)
	for path, want := range map[string]bool{in("src"): false, in("data"): true, in("absent"): true, t.TempDir(): true} {
		if got := HasUntracked(t.Context(), path); got != want {
			t.Errorf("%s has untracked files: %v, want %v", path, got, want)
		}
	}
}

func TestWithoutGitEverythingIsData(t *testing.T) {
	src := checkout(t)("src")
	t.Setenv("PATH", os.DevNull)
	if Sources(t.Context(), []string{src})[src] {
		t.Error("it is a source")
	}
}
