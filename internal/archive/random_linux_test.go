package archive

import (
	"bytes"
	"encoding/binary"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"golang.org/x/sys/unix"
	"pgregory.net/rapid"

	"github.com/holdfast/holdfast/internal/repo"
	"github.com/holdfast/holdfast/internal/testbed/must"
)

// mutator changes a tree at random. With portable set, it keeps to what restic 0.14 restores.
type mutator struct {
	t        *rapid.T
	root     string
	portable bool
}

func pick[T any](m mutator, choices ...T) T { return rapid.SampledFrom(choices).Draw(m.t, "") }

func (m mutator) number(n int) int { return rapid.IntRange(0, n).Draw(m.t, "") }

// existing returns an entry of one of the types, or "".
func (m mutator) existing(types ...uint32) string {
	var paths []string
	must.Do(filepath.Walk(m.root, func(path string, _ os.FileInfo, err error) error {
		if len(types) == 0 || slices.Contains(types, stat(path).Mode&unix.S_IFMT) {
			paths = append(paths, path)
		}
		return err
	}))
	if len(paths) == 0 {
		return ""
	}
	return pick(m, paths...)
}

// vacancy returns a free path, which it may have emptied.
func (m mutator) vacancy() string {
	path := m.existing(unix.S_IFDIR) + "/" + pick(m, "a", "b", "c", "d", "e", "A b", "\xff\xfe", `"q\`, "é<\n>", "-", "root")
	must.Do(os.RemoveAll(path))
	return path
}

func (m mutator) data() []byte {
	size := pick(m, 0, 1, 700, 4096, 70_000, 300<<10, 600_001, 1<<20+8192, 1_700_003)
	if seed := m.number(5); seed > 1 {
		return noise(uint64(seed), size)
	} else if seed == 1 {
		return bytes.Repeat([]byte("some text "), size)[:size]
	}
	return make([]byte, size)
}

func (m mutator) create() {
	switch path := m.vacancy(); pick(m, "file", "dir", "file", "link", "sparse", "dir", "symlink", "fifo", "device") {
	case "file":
		must.Do(os.WriteFile(path, m.data(), 0o644))
	case "sparse":
		must.Do(os.WriteFile(path, nil, 0o644))
		patch(path, int64(m.number(2<<20)), m.data())
		must.Do(os.Truncate(path, stat(path).Size+int64(m.number(1<<20))))
	case "dir":
		must.Do(os.Mkdir(path, 0o755))
	case "symlink":
		target := pick(m, "..", "a", "/nowhere", "\xfd")
		if m.portable {
			target = "../é"
		}
		must.Do(os.Symlink(target, path))
	case "fifo":
		must.Do(unix.Mkfifo(path, 0o644))
	case "device":
		if isRoot {
			must.Do(unix.Mknod(path, pick[uint32](m, unix.S_IFCHR, unix.S_IFBLK)|0o600, int(unix.Mkdev(240, uint32(m.number(300))))))
		}
	case "link":
		types := []uint32{unix.S_IFREG}
		if !m.portable {
			types = append(types, unix.S_IFLNK, unix.S_IFIFO)
		}
		if from := m.existing(types...); from != "" {
			must.Do(unix.Linkat(unix.AT_FDCWD, from, unix.AT_FDCWD, path, 0))
		}
	}
}

func acl(user uint32) []byte {
	data := binary.LittleEndian.AppendUint32(nil, 2)
	for _, e := range [][3]uint32{{1, 7, ^uint32(0)}, {2, 5, user}, {4, 4, ^uint32(0)}, {0x10, 5, ^uint32(0)}, {0x20, 0, ^uint32(0)}} {
		data = binary.LittleEndian.AppendUint32(binary.LittleEndian.AppendUint32(data, e[0]|e[1]<<16), e[2])
	}
	return data
}

func (m mutator) retouch() {
	path := m.existing(unix.S_IFREG, unix.S_IFDIR)
	switch pick(m, "xattr", "mode", "owner", "time", "acl", "default acl") {
	case "xattr":
		name := pick(m, "user.a", "user.b", "user.\xff")
		if m.portable {
			name = "user.a"
		}
		must.Do(unix.Setxattr(path, name, noise(1, m.number(40)), 0))
	case "mode":
		must.Do(unix.Chmod(path, uint32(m.number(0o7777))|0o700))
	case "owner":
		if isRoot {
			must.Do(os.Lchown(m.existing(), m.number(70000), m.number(70000)))
		}
	case "time":
		setTime(m.existing(), unix.Timespec{Sec: pick[int64](m, 0, 1e9, 4e9), Nsec: int64(m.number(999_999_999))})
	case "acl":
		must.Do(unix.Setxattr(path, "system.posix_acl_access", acl(uint32(m.number(9))), 0))
	case "default acl":
		if !m.portable {
			must.Do(unix.Setxattr(m.existing(unix.S_IFDIR), "system.posix_acl_default", acl(7), 0))
		}
	}
}

func (m mutator) edit() {
	path := m.existing(unix.S_IFREG)
	if path == "" {
		return
	}
	st := stat(path)
	switch at := m.number(int(st.Size)); pick(m, "patch", "truncate", "insert", "rename") {
	case "patch":
		patch(path, int64(at), pick(m, []byte("x"), make([]byte, 600<<10), noise(9, 9000)))
		setTime(path, st.Mtim)
	case "truncate":
		must.Do(os.Truncate(path, int64(at)))
	case "insert":
		must.Do(os.WriteFile(path, slices.Insert(must.Get(os.ReadFile(path)), at, 1, 2, 3), 0))
	case "rename":
		if from := m.existing(); from != m.root {
			_ = os.Rename(from, m.vacancy()) // fails if one holds the other
		}
	}
}

func (m mutator) mutate(steps int) {
	for range steps {
		pick(m, m.create, m.edit, m.retouch, m.create)()
	}
}

func TestRandomHistoriesComeBackExactly(t *testing.T) {
	t.Parallel()
	rapid.Check(t, func(t *rapid.T) {
		b := newBed(t)
		m := mutator{t, b.src, false}
		states := map[repo.ID]state{}
		var ids []repo.ID
		for range 3 {
			m.mutate(15)
			time.Sleep(pick(m, 0, settle))
			c := b.begin()
			c.opts.NoStash = pick(m, false, true)
			for range m.number(2) {
				must.Get(pick(m, c.Live, c.Live, c.Final)(ctx))
				m.mutate(4)
			}
			id := b.finish(c)
			states[id], ids = observe(b.src), append(ids, id)
		}
		copied := b.dir + "/copy"
		for _, id := range []repo.ID{ids[1], ids[0], ids[2]} {
			wantState(t, states[id], b.extract(id))
			before := observe(b.src)
			planned := must.Get(b.rewind(id, RestoreOptions{DryRun: true}))
			wantState(t, before, b.src)
			if planned.None() != maps.Equal(before, states[id]) {
				t.Fatalf("dry run: %+v", planned)
			}
			must.Get(b.rewind(id, RestoreOptions{}))
			wantState(t, states[id], b.src)
			if again := must.Get(b.rewind(id, RestoreOptions{})); !again.None() {
				t.Fatalf("a second restore changed %+v", again)
			}
			must.Do(Copy(ctx, b.src, copied, CopyOptions{}))
			wantState(t, states[id], copied)
		}
		if changes := must.Get(Diff(ctx, b.repo, ids[2], b.snapshot(), "", 0)); !changes.None() {
			t.Fatalf("a restored tree differs from its snapshot: %+v", changes)
		}
	})
}

func TestRandomTreesThroughRestic(t *testing.T) {
	t.Parallel()
	rapid.Check(t, func(t *rapid.T) {
		b := newBed(t)
		mutator{t, b.src, true}.mutate(40)
		want, id := observe(b.src), b.snapshot()
		b.reopen(b.local(), repo.Options{})

		b.restic("--no-lock", "check", "--read-data")
		b.restic("--no-lock", "restore", id.String(), "--target", b.dir+"/by-restic")
		wantState(t, want, b.dir+"/by-restic/volumes/v")

		b.restic("backup", b.src, "--tag", "theirs")
		b.reopen(b.local(), repo.Options{Write: true})
		wantState(t, want, b.extract(b.rebase("theirs")))
	})
}
