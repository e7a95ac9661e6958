package sniff_test

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"go.etcd.io/bbolt"

	"github.com/holdfast/holdfast/internal/sniff"
)

// build makes a tree. A name that ends in a slash is a folder.
func build(t testing.TB, files map[string]string) string {
	root := t.TempDir()
	for name, content := range files {
		dir, base := filepath.Split(name)
		must(t, os.MkdirAll(filepath.Join(root, dir), 0o755))
		if base != "" {
			must(t, os.WriteFile(filepath.Join(root, name), []byte(content), 0o644))
		}
	}
	return root
}

// crowd adds n entries, named by format, to files.
func crowd(files map[string]string, n int, format string) map[string]string {
	for i := range n {
		files[fmt.Sprintf(format, i)] = ""
	}
	return files
}

func found(kind, path string) sniff.Content {
	return sniff.Content{Files: true, Database: kind, DatabasePath: path}
}

func wantTree(t testing.TB, root string, want sniff.Content) {
	t.Helper()
	if got, err := sniff.Tree(root); err != nil || got != want {
		t.Errorf("Tree() = %+v, %v; want %+v", got, err, want)
	}
}

func TestTree(t *testing.T) {
	type files = map[string]string
	someFiles := sniff.Content{Files: true}
	for name, c := range map[string]struct {
		files files
		want  sniff.Content
	}{
		"empty":                {},
		"only folders":         {files: files{"lost+found/": "", "a/b/c/": ""}},
		"an empty file":        {files{"a/b/c/d/e/f/app.db": ""}, someFiles},
		"past the bounds":      {crowd(files{}, 300, "%d/"), someFiles},
		"vendored":             {files{".git/a.db": sqliteHead, "x/node_modules/a.db": sqliteHead}, someFiles},
		"PostgreSQL 18":        {files{"18/docker/global/pg_control": pgControl}, found(sniff.PostgreSQL, "18/docker/global/pg_control")},
		"an unlikely name":     {files{"a/b/notes": sqliteHead, "readme": "hello"}, found(sniff.SQLite, "a/b/notes")},
		"in a large folder":    {crowd(files{"CURRENT": "MANIFEST-1\n"}, 2000, "%d.ldb"), found(sniff.LevelDB, "CURRENT")},
		"below a large folder": {crowd(files{"data/x.db": sqliteHead}, 2000, "%d.jpg"), found(sniff.SQLite, "data/x.db")},
		"beside many uploads": {
			crowd(files{"w/x/y/z/site.sqlite": sqliteHead}, 300, "uploads/%d/a/file"),
			found(sniff.SQLite, "w/x/y/z/site.sqlite"),
		},
	} {
		t.Run(name, func(t *testing.T) { wantTree(t, build(t, c.files), c.want) })
	}
}

func TestRealDatabases(t *testing.T) {
	root := t.TempDir()
	must(t, exec.Command("sqlite3", root+"/a", ".filectrl persist_wal 1", "pragma journal_mode=wal", "create table t(x)").Run())
	db, err := bbolt.Open(root+"/b", 0o600, nil)
	must(t, err)
	must(t, db.Close())
	for name, kind := range map[string]string{"a": sniff.SQLite, "a-wal": sniff.SQLite, "b": sniff.Bolt} {
		wantTree(t, filepath.Join(root, name), found(kind, "."))
	}
}

func TestLinksAndSpecialFiles(t *testing.T) {
	root, outside := t.TempDir(), build(t, map[string]string{"a.db": sqliteHead})
	must(t, syscall.Mkfifo(root+"/fifo.db", 0o600))
	must(t, syscall.Mknod(root+"/socket.db", syscall.S_IFSOCK|0o600, 0))
	wantTree(t, root, sniff.Content{})
	wantTree(t, root+"/fifo.db", sniff.Content{})
	must(t, os.Symlink(outside, root+"/data"))
	must(t, os.Symlink(outside+"/a.db", root+"/a.db"))
	wantTree(t, root, sniff.Content{Files: true})
	wantTree(t, root+"/data", found(sniff.SQLite, "a.db"))
}

func TestAccessTimesAreKept(t *testing.T) {
	root := build(t, map[string]string{"data/a.db": sqliteHead})
	paths, old := []string{root, root + "/data", root + "/data/a.db"}, time.Unix(1e9, 0)
	for _, path := range paths {
		must(t, os.Chtimes(path, old, old))
	}
	wantTree(t, root, found(sniff.SQLite, "data/a.db"))
	for _, path := range paths {
		var st syscall.Stat_t
		must(t, syscall.Stat(path, &st))
		if !time.Unix(st.Atim.Unix()).Equal(old) {
			t.Errorf("the access time of %s changed", path)
		}
	}
}

func TestMissingRootIsAnError(t *testing.T) {
	root := t.TempDir() + "/missing"
	_, treeErr := sniff.Tree(root)
	_, filesErr := sniff.HasFiles(root)
	_, namedErr := sniff.Named(root, "a")
	_, _, measureErr := sniff.Measure(t.Context(), root, sniff.Size{})
	for i, err := range []error{treeErr, filesErr, namedErr, measureErr} {
		if !errors.Is(err, fs.ErrNotExist) {
			t.Errorf("call %d: %v", i, err)
		}
	}
}

func TestVanishingEntriesAreTolerated(t *testing.T) {
	root := build(t, crowd(map[string]string{"keep": ""}, 200, "%d/a/x.db"))
	removed := make(chan error, 1)
	go func() {
		var err error
		for i := range 200 {
			err = errors.Join(err, os.RemoveAll(fmt.Sprint(root, "/", i)))
		}
		removed <- err
	}()
	for len(removed) == 0 {
		wantTree(t, root, sniff.Content{Files: true})
		_, _, err := sniff.Measure(t.Context(), root, sniff.Size{})
		must(t, err)
	}
	must(t, <-removed)
}

func TestNamed(t *testing.T) {
	root := build(t, map[string]string{"a/mnesia/rabbit@third/fourth": ""})
	for text, want := range map[string]bool{"third": true, "fourth": false, "other": false, "": false} {
		if got, err := sniff.Named(root, text); err != nil || got != want {
			t.Errorf("Named(%q) = %v, %v", text, got, err)
		}
	}
}

func TestMeasure(t *testing.T) {
	const written = 1 << 20
	root := build(t, crowd(map[string]string{"a/big": strings.Repeat("x", written), "sparse": ""}, 8, "b/%d"))
	must(t, os.Link(root+"/a/big", root+"/again"))
	must(t, os.Truncate(root+"/sparse", 1<<30))
	size, over, err := sniff.Measure(t.Context(), root, sniff.Size{})
	if err != nil || over || size.Files != 10 || size.Bytes < written || size.Bytes >= 2*written {
		t.Fatalf("Measure() = %+v, %v, %v", size, over, err)
	}
	for limit, want := range map[sniff.Size]bool{size: false, {Bytes: size.Bytes - 1}: true, {Files: 3}: true} {
		got, over, err := sniff.Measure(t.Context(), root, limit)
		if err != nil || over != want || limit.Files > 0 && got.Files > limit.Files+1 {
			t.Errorf("with limit %+v: %+v, %v, %v", limit, got, over, err)
		}
	}
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if _, _, err := sniff.Measure(ctx, root, sniff.Size{}); !errors.Is(err, context.Canceled) {
		t.Errorf("after cancellation: %v", err)
	}
}

// The time must level off as trees grow.
func BenchmarkTree(b *testing.B) {
	for shape, format := range map[string]string{"flat": "%d", "wide": "%d/a.db"} {
		for _, n := range []int{1000, 30_000} {
			root := build(b, crowd(map[string]string{}, n, format))
			b.Run(fmt.Sprint(shape, n), func(b *testing.B) {
				for b.Loop() {
					wantTree(b, root, sniff.Content{Files: true})
				}
			})
		}
	}
}
