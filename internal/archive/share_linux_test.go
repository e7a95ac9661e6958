package archive

import (
	"os"
	"os/exec"
	"testing"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/sys/unix"

	"github.com/holdfast/holdfast/internal/testbed/must"
)

func TestARestoreMendsWhatWasSharedAndKeepsTheRestShared(t *testing.T) {
	disk := t.TempDir()
	const mount = `truncate -s 1G "$0.img" && mkfs.xfs -q -m reflink=1 "$0.img" && mount -o loop "$0.img" "$0" && rm "$0.img"`
	if out, err := exec.Command("sh", "-c", mount, disk).CombinedOutput(); err != nil {
		t.Fatalf("a file system with reflinks needs root and mkfs.xfs; use `make test`: %v\n%s", err, out)
	}
	t.Cleanup(func() { must.Do(unix.Unmount(disk, unix.MNT_DETACH)) })
	used := func() int64 {
		var st unix.Statfs_t
		must.Do(unix.Statfs(disk, &st))
		return int64(st.Blocks-st.Bfree) * st.Bsize
	}
	const large = 16 << 20
	b := newBedIn(t, disk)
	changed, shrunk := b.write("db/changed", noise(1, large)), b.write("db/shrunk", noise(2, worthSharing*2))
	b.write("small", noise(3, 100))
	want, id := observe(b.src), b.snapshot()

	mtime := stat(changed).Mtim
	patch(changed, 5<<20, []byte("newer"))
	setTime(changed, mtime)
	must.Do(os.Truncate(shrunk, worthSharing))
	b.write("newer/file", noise(4, worthSharing))
	live, clone := observe(b.src), must.Get(os.MkdirTemp(b.dir, "clone"))
	unix.Sync()
	before := used()
	Share(ctx, b.src, clone, nil)
	must.Get(Restore(ctx, b.repo, id, Source{Name: "v", Path: clone}, RestoreOptions{}))

	if diff := cmp.Diff(want, observe(clone)) + cmp.Diff(live, observe(b.src)); diff != "" {
		t.Fatal(diff)
	}
	if grown := used() - before; grown > large/4 {
		t.Fatalf("the clone takes %d bytes of its own", grown)
	}
}
