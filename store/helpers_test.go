package store

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"
)

type note struct {
	Text string
	Tags []string
}

var errForbidden = errors.New("forbidden text")

func (n note) Validate() error {
	if n.Text == "forbidden" {
		return errForbidden
	}
	return nil
}

var (
	notes    = NewCodec[note]("test.note", 1)
	counters = NewCodec[int]("test.counter", 1)
	one, two = note{Text: "one"}, note{Text: "two"}
)

// tester is what testing.T and rapid.T share.
type tester interface {
	Helper()
	Fatalf(format string, args ...any)
}

func ok(t tester, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("unexpected error: %v", err)
	}
}

// fails checks that err is want, and no other sentinel.
func fails(t tester, err, want error) {
	t.Helper()
	if !errors.Is(err, want) {
		t.Fatalf("got error %v, want %v", err, want)
	}
	for _, other := range sentinels {
		if errors.Is(err, other) && !errors.Is(want, other) {
			t.Fatalf("error %q is both %q and %q", err, want, other)
		}
	}
}

func equal[T any](t tester, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Fatalf("(-want +got):\n%s", diff)
	}
}

func errOf[T any](_ T, err error) error { return err }

func loads[T any](t tester, from interface{ Load() (T, error) }, want T) {
	t.Helper()
	got, err := from.Load()
	ok(t, err)
	equal(t, got, want)
}

func newDir(t *testing.T) *Dir {
	t.Helper()
	d, err := Create(filepath.Join(t.TempDir(), "store"))
	ok(t, err)
	t.Cleanup(func() { _ = d.Close() })
	return d
}

// reopen returns a second handle on the same folder.
func reopen(t *testing.T, d *Dir) *Dir {
	t.Helper()
	again, err := Open(d.Path())
	ok(t, err)
	t.Cleanup(func() { _ = again.Close() })
	return again
}

func nextFence(t *testing.T, d *Dir) Fence {
	t.Helper()
	fence, err := d.Fences().Next(t.Context())
	ok(t, err)
	return fence
}

func in(d *Dir, file string) string { return filepath.Join(d.Path(), file) }

func fileBytes(t tester, d *Dir, file string) []byte {
	t.Helper()
	data, err := os.ReadFile(in(d, file))
	ok(t, err)
	return data
}

func putFile(t tester, d *Dir, file string, data []byte) {
	t.Helper()
	ok(t, os.WriteFile(in(d, file), data, 0o600))
}

func fileNames(t tester, d *Dir) []string {
	t.Helper()
	names, err := d.folder.Names()
	ok(t, err)
	slices.Sort(names)
	return names
}

// privateTempDir is safe for a store whatever the umask is.
func privateTempDir(t *testing.T) string {
	t.Helper()
	path := t.TempDir()
	ok(t, os.Chmod(path, 0o700))
	return path
}
