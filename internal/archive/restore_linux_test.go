package archive

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/sys/unix"

	"github.com/holdfast/holdfast/internal/repo"
	"github.com/holdfast/holdfast/internal/repo/backend"
	"github.com/holdfast/holdfast/internal/repo/backend/faulty"
	"github.com/holdfast/holdfast/internal/repo/format"
	"github.com/holdfast/holdfast/internal/testbed/must"
)

// forge commits a snapshot whose source "v" is the node that build returns.
func (b *bed) forge(build func(w *repo.Writer) format.Node) repo.ID {
	w := must.Get(b.repo.NewWriter(ctx))
	defer w.Close()
	var d draft
	must.Do(d.put("volumes/v", build(w)))
	return must.Get(w.Commit(ctx, repo.Snapshot{Tree: must.Get(d.save(ctx, w))})).ID
}

// rebase makes restic's backup of the source, which it stores by absolute path, a source "v".
func (b *bed) rebase(tag string) repo.ID {
	list, _, err := b.repo.Snapshots(ctx)
	must.Do(err)
	s := list[slices.IndexFunc(list, func(s repo.Snapshot) bool { return slices.Contains(s.Tags, tag) })]
	return b.forge(func(*repo.Writer) format.Node { return *must.Get(b.repo.Lookup(ctx, s.Tree, b.src)) })
}

func TestRewindRewritesOnlyWhatDiffers(t *testing.T) {
	b := newBed(t)
	db, same := b.write("db", noise(1, 4<<20)), b.write("same", noise(2, 1000))
	b.write("gone/file", []byte("12345"))
	b.write("mode", nil)
	want, id := observe(b.src), b.snapshot()
	patch(db, 2<<20, []byte("page"))
	must.Do(errors.Join(os.RemoveAll(b.src+"/gone"), os.Chmod(b.src+"/mode", 0o600)))
	b.write("new/file", []byte("123"))

	const happened = "modified db, removed gone, removed gone/file, metadata mode, added new, added new/file"
	live := must.Get(DiffLive(ctx, b.repo, id, b.source(), RestoreOptions{}))
	stored := must.Get(Diff(ctx, b.repo, id, b.snapshot(), "volumes/v", 0))
	for _, c := range []Changes{live, stored} {
		if summary(c) != happened || c.Modified != (Count{1, 128 << 10}) || c.Added != (Count{2, 3}) || c.Removed != (Count{2, 5}) {
			t.Errorf("%+v", c)
		}
	}
	dbBefore, sameBefore := stat(db), stat(same)
	c := must.Get(b.rewind(id, RestoreOptions{Check: true, Limit: 2}))
	if summary(c) != "modified db, added gone" || c.Unlisted != 4 || c.Modified.Bytes != 128<<10 {
		t.Errorf("%+v", c)
	}
	if stat(db).Ino != dbBefore.Ino || stat(same).Ctim != sameBefore.Ctim {
		t.Error("a file was replaced or touched needlessly")
	}
	wantState(t, want, b.src)
}

func TestWhatIsLeftAlone(t *testing.T) {
	b := newBed(t)
	const mark = "user.holdfast.id"
	source := Source{Name: "v", Path: b.src, Exclude: []string{"sub/mount"}}
	b.write("sub/mount/theirs", []byte("old"))
	b.write("compose.yaml", []byte("old"))
	b.write("deleted", []byte("old"))
	must.Do(errors.Join(unix.Setxattr(b.src, mark, []byte("old"), 0), unix.Setxattr(b.src+"/sub", mark, []byte("data"), 0)))
	id := b.snapshot(source)
	markOf := func(path string) string {
		buf := make([]byte, 9)
		n, _ := unix.Getxattr(path, mark, buf)
		return string(buf[:max(n, 0)])
	}
	if out := b.extract(id); markOf(out) != "" || markOf(out+"/sub") != "data" || observe(out)["sub/mount"] != "" {
		t.Errorf("stored: %v", observe(out))
	}

	kept := []string{b.write("sub/mount/theirs", []byte("new")), b.write("compose.yaml", []byte("new")), b.write("new/deep/.env", []byte("new"))}
	b.write("new/junk", nil)
	must.Do(errors.Join(os.Remove(b.src+"/deleted"), unix.Setxattr(b.src, mark, []byte("new"), 0), unix.Mknod(b.src+"/socket", unix.S_IFSOCK|0o600, 0)))
	c := must.Get(Restore(ctx, b.repo, id, source, RestoreOptions{Keep: []string{"compose.yaml", "./new/deep/.env", "deleted"}}))
	if summary(c) != "removed new/junk" || markOf(b.src) != "new" {
		t.Errorf("mark %q; %+v", markOf(b.src), c)
	}
	for _, path := range kept {
		if string(must.Get(os.ReadFile(path))) != "new" {
			t.Errorf("%s was rewound", path)
		}
	}

	dst := must.Get(os.MkdirTemp(b.dir, "copy"))
	must.Do(unix.Setxattr(dst, mark, []byte("own"), 0))
	if must.Do(Copy(ctx, b.src, dst, CopyOptions{Exclude: source.Exclude})); markOf(dst) != "own" || observe(dst)["sub/mount"] != "" {
		t.Errorf("copied: %v", observe(dst))
	}
}

func TestRestoreOnePath(t *testing.T) {
	b := newBed(t)
	b.write("a/b/file", []byte("old"))
	b.write("other", []byte("old"))
	want, id := observe(b.src), b.snapshot()
	must.Do(os.RemoveAll(b.src + "/a"))
	b.write("other", []byte("new"))
	b.write("newer", nil)
	if c := must.Get(b.rewind(id, RestoreOptions{Path: "a/b/file"})); summary(c) != "added a, added a/b, added a/b/file" {
		t.Errorf("%+v", c)
	}
	if got := observe(b.src); got["a/b/file"] != want["a/b/file"] || got["a"] != want["a"] || got["other"] == want["other"] || got["newer"] == "" {
		t.Errorf("got %v", got)
	}
	if _, err := b.rewind(id, RestoreOptions{Path: "newer"}); !errors.Is(err, repo.ErrNotFound) {
		t.Errorf("got %v", err)
	}
}

func TestSingleFileStaysTheSameFile(t *testing.T) {
	b := newBed(t)
	b.src = b.write("app.db", noise(1, 400<<10))
	want, id, inode := observe(b.src), b.snapshot(), stat(b.src).Ino
	must.Do(errors.Join(os.WriteFile(b.src, noise(2, 900<<10), 0), os.Chmod(b.src, 0o600)))
	must.Get(b.rewind(id, RestoreOptions{}))
	if wantState(t, want, b.src); stat(b.src).Ino != inode {
		t.Error("the file was replaced, which a bind mount would not see")
	}
	wantState(t, want, b.extract(id)+"/v")
	must.Do(Copy(ctx, b.src, b.dir, CopyOptions{}))
	wantState(t, want, b.dir+"/app.db")
}

func TestHolesStayHolesAndZerosStayAllocated(t *testing.T) {
	b := newBed(t)
	b.write("wal", make([]byte, 2<<20))
	sparse := b.write("sparse", nil)
	patch(sparse, 100_000, []byte("x"))
	patch(sparse, 30<<20, []byte("y"))
	must.Do(os.Truncate(sparse, 40<<20+1))
	want, id := observe(b.src), b.snapshot()
	must.Do(Copy(ctx, b.src, b.dir+"/copy", CopyOptions{}))
	patch(sparse, 5<<20, noise(1, 2<<20))
	must.Get(b.rewind(id, RestoreOptions{}))
	for _, dir := range []string{b.src, b.extract(id), b.dir + "/copy"} {
		wantState(t, want, dir)
		if holes, zeros := stat(dir+"/sparse").Blocks*512, stat(dir+"/wal").Blocks*512; holes > 256<<10 || zeros < 2<<20 {
			t.Errorf("%s: %d and %d bytes allocated", dir, holes, zeros)
		}
	}
}

func TestNoLinkLeadsOutOfTheTarget(t *testing.T) {
	b := newBed(t)
	for _, name := range []string{"dir/file", "soft", "hard", "equal"} {
		b.write(name, []byte("ours"))
	}
	want, id := observe(b.src), b.snapshot()
	outside := b.dir + "/outside"
	must.Do(errors.Join(os.Mkdir(outside, 0o700), os.WriteFile(outside+"/file", []byte("keep"), 0o600), os.WriteFile(outside+"/equal", []byte("ours"), 0o600)))
	must.Do(errors.Join(os.RemoveAll(b.src), os.Mkdir(b.src, 0o755),
		os.Symlink(outside, b.src+"/dir"), os.Symlink(outside, b.src+"/newer"), os.Symlink(outside+"/file", b.src+"/soft"),
		os.Link(outside+"/file", b.src+"/hard"), os.Link(outside+"/equal", b.src+"/equal")))
	before := observe(outside)
	for _, path := range []string{"dir/file", "../outside/file"} {
		if _, err := b.rewind(id, RestoreOptions{Path: path}); err == nil {
			t.Errorf("%s was restored", path)
		}
	}
	must.Get(b.rewind(id, RestoreOptions{}))
	wantState(t, want, b.src)
	wantState(t, before, outside)
}

func TestForgedTreesAreRefused(t *testing.T) {
	for _, nodes := range []string{
		`{"name":"../escaped","type":"file","content":[]}`,
		`{"name":"..","type":"file","content":[]}`,
		`{"name":"a","type":"symlink","linktarget":".."},{"name":"a","type":"file","content":[]}`,
		`{"name":"a","type":"file","size":5,"content":[]}`,
	} {
		b := newBed(t)
		id := b.forge(func(w *repo.Writer) format.Node {
			return format.Node{Type: format.Dir, Subtree: must.Get(w.SaveBlob(ctx, format.TreeBlob, []byte(`{"nodes":[`+nodes+`]}`)))}
		})
		before := observe(b.dir)
		_, err := b.rewind(id, RestoreOptions{Check: true})
		if !errors.Is(err, repo.ErrDamaged) {
			t.Errorf("%s: %v", nodes, err)
		}
		file, _, err := ReadFile(ctx, b.repo, id, "volumes/v/a")
		if err == nil {
			_, err = io.ReadAll(file)
		}
		if !errors.Is(err, repo.ErrDamaged) {
			t.Errorf("reading from %s: %v", nodes, err)
		}
		wantState(t, before, b.dir)
	}
}

func TestDamageRefusesBeforeAnyChange(t *testing.T) {
	b := newBed(t)
	b.write("z/precious", noise(1, 1<<20))
	id := b.snapshot()
	for _, pack := range must.Get(filepath.Glob(b.dir + "/repo/data/*/*")) {
		if stat(pack).Size > 1<<20 {
			patch(pack, 500_000, []byte("rot"))
		}
	}
	b.write("z/precious", []byte("newer"))
	b.write("also newer", nil)
	before := observe(b.src)
	for _, opts := range []RestoreOptions{{Check: true}, {}} {
		_, err := b.rewind(id, opts)
		if !errors.Is(err, repo.ErrDamaged) || !bytes.Contains([]byte(err.Error()), []byte("z/precious")) {
			t.Errorf("got %v", err)
		}
		if opts.Check {
			wantState(t, before, b.src)
		}
	}
	r, _, err := ReadFile(ctx, b.repo, id, "volumes/v/z/precious")
	if must.Do(err); !errors.Is(func() error { _, err := io.ReadAll(r); return err }(), repo.ErrDamaged) {
		t.Error("a damaged file was read")
	}
}

func TestInterruptedRestoreResumes(t *testing.T) {
	t.Parallel()
	b := newBed(t)
	must.Do(os.Link(b.write("a/db", noise(1, 512<<10)), b.src+"/link"))
	b.write("b/file", noise(2, 300<<10))
	want, id := observe(b.src), b.snapshot()
	for at, reached := 1, true; reached; at++ {
		must.Do(os.RemoveAll(b.src + "/a"))
		b.write("b/file", noise(3, 700<<10))
		b.write("c", nil)
		be := &faulty.Backend{Backend: b.local(), Mode: faulty.Kill, At: at}
		r, err := repo.Open(ctx, be, password, repo.Options{})
		if err == nil {
			_, err = Restore(ctx, r, id, b.source(), RestoreOptions{})
			must.Do(r.Close())
		}
		if reached = be.Reached(); reached == (err == nil) {
			t.Fatalf("killed at %d: %v", at, err)
		}
		must.Get(b.rewind(id, RestoreOptions{}))
		wantState(t, want, b.src)
	}
}

func TestCopyTrustsNoTimesAndSparesItsSource(t *testing.T) {
	b := newBed(t)
	b.write("dir/file", noise(1, 1<<20))
	want, dst := observe(b.src), b.dir+"/copy"
	must.Do(Copy(ctx, b.src, dst, CopyOptions{}))
	patch(dst+"/dir/file", 9, make([]byte, 4096))
	setTime(dst+"/dir/file", stat(b.src+"/dir/file").Mtim)
	must.Do(Copy(ctx, b.src, dst, CopyOptions{}))
	wantState(t, want, dst)
	for _, dst := range []string{b.src, b.src + "/dir/inner", b.dir} {
		if Copy(ctx, b.src, dst, CopyOptions{}) == nil {
			t.Errorf("copied to %s", dst)
		}
	}
	wantState(t, want, b.src)

	stop, halt := context.WithCancel(ctx)
	stopped := make(chan struct{})
	go func() {
		for i := 0; stop.Err() == nil; i++ {
			patch(b.src+"/dir/file", 0, []byte{byte(i)})
		}
		close(stopped)
	}()
	var err error
	for tries := 0; tries < 1000 && err == nil; tries++ {
		err = Copy(ctx, b.src, dst, CopyOptions{})
	}
	halt()
	if <-stopped; !errors.Is(err, ErrChanged) {
		t.Errorf("under a writer: %v", err)
	}
}

// testdata/repo was written by the first release. Later ones must read it as it is.
func TestStoredRepositoryStillOpens(t *testing.T) {
	r := must.Get(repo.Open(ctx, backend.NewLocal("testdata/repo"), password, repo.Options{}))
	defer r.Close()
	list, _, err := r.Snapshots(ctx)
	if report := must.Get(r.Verify(ctx, repo.VerifyOptions{ReadData: true})); err != nil || len(list) != 1 || !report.OK() {
		t.Fatalf("%v, %v, %+v", list, err, report)
	}
	id := list[0].ID
	if manifest, _, err := ReadFile(ctx, r, id, "manifest"); err != nil || string(must.Get(io.ReadAll(manifest))) != "{}" {
		t.Errorf("the manifest differs: %v", err)
	}
	out := t.TempDir()
	must.Get(Restore(ctx, r, id, Source{Name: "v", Path: out}, RestoreOptions{Check: true}))
	got := observe(out)
	file := fmt.Sprintf(`104755 999:999 {1700000000 0} dev=0 size=5 %.8x "user.note"=%x`, sha256.Sum256([]byte("hello")), "kept")
	want := state{
		".":      "40750 0:0 {1700000000 0} dev=0",
		"file":   file,
		"link":   file + " link=file",
		"sparse": fmt.Sprintf("100644 0:0 {1700000000 0} dev=0 size=1048579 %.8x", sha256.Sum256(append(make([]byte, 1<<20), "end"...))),
		"\xff":   `120777 0:0 {1700000000 0} dev=0 to="\xfe"`,
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
}
