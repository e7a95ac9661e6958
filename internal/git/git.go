// Package git asks the user's git about bound folders. Where there is no git or
// no repository, nothing is tracked, and every bind counts as data.
package git

import (
	"cmp"
	"context"
	"errors"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"slices"
	"strings"
)

// list runs ls-files on a path, and returns names relative to it.
func list(ctx context.Context, p string, flags ...string) ([]string, error) {
	dir, spec := p, "."
	if info, err := os.Stat(p); err != nil {
		return nil, err
	} else if !info.IsDir() {
		dir, spec = filepath.Split(p)
	}
	// Starting git takes milliseconds, which most binds can be spared.
	for parent := filepath.Clean(dir); ; parent = filepath.Dir(parent) {
		if _, err := os.Lstat(filepath.Join(parent, ".git")); err == nil {
			break
		} else if parent == filepath.Dir(parent) {
			return nil, err
		}
	}
	// A repository inside a bind is the app's to configure, so it may run no monitor.
	args := slices.Concat([]string{"--literal-pathspecs", "-c", "core.fsmonitor=false", "-C", dir, "ls-files", "-z"}, flags, []string{"--", spec})
	out, err := exec.CommandContext(ctx, "git", args...).Output()
	return strings.FieldsFunc(string(out), func(r rune) bool { return r == 0 }), err
}

// Tracked returns the files that git tracks at or below a path.
func Tracked(ctx context.Context, p string) []string {
	files, _ := list(ctx, p)
	return files
}

// Problem says why git cannot list a folder that is in a repository, or returns "".
func Problem(ctx context.Context, dir string) string {
	var exit *exec.ExitError
	if _, err := list(ctx, dir); errors.As(err, &exit) {
		first, _, _ := strings.Cut(string(exit.Stderr), "\n")
		return cmp.Or(first, exit.Error())
	} else if errors.Is(err, exec.ErrNotFound) {
		return err.Error()
	}
	return ""
}

// placeholder reports whether a file only keeps its folder in the repository.
func placeholder(file string) bool {
	name := strings.ToLower(path.Base(file))
	return strings.HasPrefix(name, ".git") || strings.HasPrefix(name, "readme") || slices.Contains([]string{".keep", ".empty", ".placeholder", ".htaccess"}, name)
}

// Sources returns those of the paths in which git tracks real files.
func Sources(ctx context.Context, paths []string) map[string]bool {
	sources := map[string]bool{}
	for _, p := range paths {
		sources[p] = slices.ContainsFunc(Tracked(ctx, p), func(file string) bool { return !placeholder(file) })
	}
	return sources
}

// HasUntracked reports whether a folder may have files that git does not track,
// ignored ones included.
func HasUntracked(ctx context.Context, dir string) bool {
	files, err := untracked(ctx, dir)
	return err != nil || len(files) > 0
}

// Cleans reports whether it is known that `git clean -dx` deletes files at or below a path.
func Cleans(ctx context.Context, p string) bool {
	files, err := untracked(ctx, p)
	return err == nil && len(files) > 0
}

func untracked(ctx context.Context, p string) ([]string, error) {
	return list(ctx, p, "--others", "--directory", "--no-empty-directory")
}
