package archive

import (
	"context"
	"crypto/sha256"
	"flag"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/sys/unix"

	"github.com/holdfast/holdfast/internal/repo"
	"github.com/holdfast/holdfast/internal/repo/backend"
	"github.com/holdfast/holdfast/internal/testbed/must"
)

const (
	password = "00112233445566778899aabbccddeeff"
	// settle is short so that tests reach the paths that trust times, and longer than a tick.
	settle = 25 * time.Millisecond
)

var (
	ctx    = context.Background()
	isRoot = os.Geteuid() == 0
)

func TestMain(m *testing.M) {
	must.Do(flag.Set("rapid.seed", "1"))
	must.Do(flag.Set("rapid.checks", "12"))
	must.Do(flag.Set("rapid.nofailfile", "true"))
	os.Exit(m.Run())
}

// failer is what testing.T and rapid.T share.
type failer interface {
	Helper()
	Fatalf(format string, args ...any)
	Cleanup(func())
}

// bed is a repository, and a source named "v".
type bed struct {
	t    failer
	dir  string
	src  string
	repo *repo.Repo
}

func newBed(t failer) *bed { return newBedIn(t, "") }

func newBedIn(t failer, parent string) *bed {
	dir := must.Get(os.MkdirTemp(parent, "archive"))
	b := &bed{t: t, dir: dir, src: dir + "/src"}
	must.Do(os.Mkdir(b.src, 0o755))
	b.repo = must.Get(repo.Init(ctx, backend.NewLocal(dir+"/repo"), password, repo.Options{}))
	t.Cleanup(func() {
		must.Do(b.repo.Close())
		must.Do(os.RemoveAll(dir))
	})
	return b
}

func (b *bed) reopen(be backend.Backend, opts repo.Options) {
	must.Do(b.repo.Close())
	b.repo = must.Get(repo.Open(ctx, be, password, opts))
}

func (b *bed) local() backend.Backend { return backend.NewLocal(b.dir + "/repo") }
func (b *bed) source() Source         { return Source{Name: "v", Path: b.src} }

func (b *bed) options() CaptureOptions {
	return CaptureOptions{WorkDir: b.dir + "/work", Settle: settle}
}

func (b *bed) begin(sources ...Source) *Capture {
	if len(sources) == 0 {
		sources = []Source{b.source()}
	}
	c := must.Get(NewCapture(ctx, b.repo, sources, b.options()))
	b.t.Cleanup(func() { must.Do(c.Close()) })
	return c
}

func (b *bed) finish(c *Capture) repo.ID {
	b.t.Helper()
	if final := must.Get(c.Final(ctx)); len(final.Disturbed) > 0 {
		b.t.Fatalf("disturbed: %q", final.Disturbed)
	}
	s := must.Get(c.Commit(ctx, nil))
	must.Do(c.Close())
	return s.ID
}

func (b *bed) snapshot(sources ...Source) repo.ID {
	c := b.begin(sources...)
	must.Get(c.Live(ctx))
	return b.finish(c)
}

func (b *bed) rewind(id repo.ID, opts RestoreOptions) (Changes, error) {
	opts.WorkDir = b.dir + "/work"
	return Restore(ctx, b.repo, id, b.source(), opts)
}

// extract restores a snapshot into a new folder.
func (b *bed) extract(id repo.ID) string {
	out := must.Get(os.MkdirTemp(b.dir, "out"))
	must.Get(Restore(ctx, b.repo, id, Source{Name: "v", Path: out}, RestoreOptions{Check: true}))
	return out
}

func (b *bed) write(path string, data []byte) string {
	path = filepath.Join(b.src, path)
	must.Do(os.MkdirAll(filepath.Dir(path), 0o755))
	must.Do(os.WriteFile(path, data, 0o644))
	return path
}

func (b *bed) restic(args ...string) {
	b.t.Helper()
	cmd := exec.Command("restic", append([]string{"--no-cache", "-r", b.dir + "/repo"}, args...)...)
	cmd.Env = append(os.Environ(), "RESTIC_PASSWORD="+password)
	if out, err := cmd.CombinedOutput(); err != nil {
		b.t.Fatalf("restic %v: %v\n%s", args, err, out)
	}
}

func noise(seed uint64, size int) []byte {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{byte(seed), byte(seed >> 8), byte(seed >> 16)}).Read(data)
	return data
}

func patch(path string, offset int64, data []byte) {
	f := must.Get(os.OpenFile(path, os.O_WRONLY, 0))
	must.Get(f.WriteAt(data, offset))
	must.Do(f.Close())
}

func stat(path string) (st unix.Stat_t) {
	must.Do(unix.Lstat(path, &st))
	return st
}

func setTime(path string, t unix.Timespec) {
	must.Do(unix.UtimesNanoAt(unix.AT_FDCWD, path, []unix.Timespec{t, t}, unix.AT_SYMLINK_NOFOLLOW))
}

// state describes a tree by path, with none of the code under test.
type state map[string]string

func observe(root string) state {
	s, firstNames := state{}, map[uint64]string{}
	must.Do(filepath.WalkDir(root, func(path string, _ fs.DirEntry, err error) error {
		must.Do(err)
		st, rel := stat(path), must.Get(filepath.Rel(root, path))
		line := fmt.Sprintf("%o %d:%d %v dev=%d", st.Mode, st.Uid, st.Gid, st.Mtim, st.Rdev)
		switch st.Mode & unix.S_IFMT {
		case unix.S_IFREG:
			line += fmt.Sprintf(" size=%d %.8x", st.Size, sha256.Sum256(must.Get(os.ReadFile(path))))
		case unix.S_IFLNK:
			line += fmt.Sprintf(" to=%q", must.Get(os.Readlink(path)))
		}
		buf := make([]byte, 1024)
		names := strings.Split(string(buf[:must.Get(unix.Llistxattr(path, buf))]), "\x00")
		for _, name := range slices.Sorted(slices.Values(names))[1:] {
			line += fmt.Sprintf(" %q=%x", name, buf[:must.Get(unix.Lgetxattr(path, name, buf))])
		}
		if first, ok := firstNames[st.Ino]; ok {
			line += " link=" + first
		} else {
			firstNames[st.Ino] = rel
		}
		s[rel] = line
		return nil
	}))
	return s
}

func wantState(t failer, want state, root string) {
	t.Helper()
	if diff := cmp.Diff(want, observe(root)); diff != "" {
		t.Fatalf("%s differs (-want +got):\n%s", root, diff)
	}
}

func summary(c Changes) string {
	var lines []string
	for _, change := range c.List {
		lines = append(lines, fmt.Sprintf("%s %s", change.Kind, change.Path))
	}
	return strings.Join(lines, ", ")
}
