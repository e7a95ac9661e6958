package points

import (
	"fmt"
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/holdfast/holdfast/internal/fault"
	"github.com/holdfast/holdfast/internal/testbed"
)

const (
	mib = 1 << 20
	// A vault on smallDisk has room for half once but not twice, and never for tooMuch.
	smallDisk, half, tooMuch = 96 * mib, 42 * mib, 84 * mib
)

// disk mounts a small file system beside the project, and returns its folder.
func (a app) disk(name string, size int) string {
	a.t.Helper()
	dir := a.In("../" + name).Dir
	a.shell(fmt.Sprintf("truncate -s %d %s.img; mkfs.ext4 -q -m 0 -b 4096 -O ^has_journal %[2]s.img; mount -o loop %[2]s.img %[2]s", size, dir)).OK()
	a.t.Cleanup(func() { a.must(syscall.Unmount(dir, syscall.MNT_DETACH)) })
	return dir
}

// cramped deploys an app whose vault is on a disk of that size.
func cramped(t *testing.T, size int) (a app, disk string) {
	t.Helper()
	a = newApp(t, oneVolume)
	disk = a.disk("small", size)
	a.Setenv("HOLDFAST_VAULT", disk+"/vault")
	a.do("up")
	return a, disk
}

// noRoom asserts that a redeploy is refused with the service untouched.
func (a app) noRoom(setting string) []fault.WayOut {
	a.t.Helper()
	a.Setenv("SETTING", setting)
	running := a.life("app")
	refusal := a.refused(fault.NoSpace, "up")
	a.equal("the service", a.life("app"), running)
	return refusal.WaysOut
}

func TestEachWayOutOfASmallVault(t *testing.T) {
	a, disk := cramped(t, smallDisk)
	a.fill(a.data("a"), half)
	a.snapshot()
	a.Write(a.data("a"), "small")
	a.snapshot()
	a.fill(a.data("a"), half)
	a.shell(a.way(a.noRoom("two"), "prune").Command).OK()
	a.do("up")

	a.fill(a.data("a"), tooMuch)
	without := a.way(a.noRoom("three"), "--no-restore-point").Command
	a.shell(without).Exits(3, "no way back")
	a.shell(without + " --yes").OK()

	bulk := a.way(a.noRoom("four"), "bulk").Edit
	a.Write("compose.override.yaml", strings.ReplaceAll(bulk, "KEY", "data"))
	a.Holdfast("up").OK("is bulk")
	a.must(os.Remove(a.Path("compose.override.yaml")))
	a.do("up")

	roomy := a.Path("../roomy")
	a.shell(strings.ReplaceAll(a.way(a.noRoom("five"), "mv").Command, "/other/disk/holdfast", roomy)).OK()
	a.Setenv("HOLDFAST_VAULT", roomy)
	a.equal("the bytes in the point", a.do("up").RestorePoint.Bytes, int64(tooMuch))
	a.holds(disk+"/vault", absent)
	a.do("verify")
}

func TestFullDiskIsNoDeadEnd(t *testing.T) {
	a, disk := cramped(t, smallDisk)
	a.fill(a.data("a"), half)
	a.snapshot()
	a.Write(a.data("a"), "small")
	a.snapshot()
	a.Write(a.data("a"), "kept")
	fillUp := func() {
		a.Run("sh", "-c", `cat /dev/zero >>"$0"; sync "$0"; cat /dev/zero >>"$0"`, disk+"/filler").Exits(1, "No space")
	}
	fillUp()

	a.do("status")
	a.shell(a.way(a.noRoom("two"), "prune").Command).OK()
	a.do("up")
	a.Write(a.data("a"), "ruined")

	fillUp()
	// A prune by policy might take the very point that is wanted.
	ways := a.refused(fault.NoSpace, "rollback", "--yes").WaysOut
	a.equal("the first way out", ways[0].Command, "holdfast snapshots")
	a.shell(a.way(ways, "--no-restore-point").Command).OK()
	a.runs("one kept")
}

func TestImageThatDoesNotFitStopsNoDeploy(t *testing.T) {
	a, _ := cramped(t, 32*mib)
	a.release("2", "RUN head -c 30000000 /dev/urandom >/ballast")
	a.Write(a.data("a"), "old")
	a.Holdfast("up").OK("was not copied into the vault")
	a.snapshot()
	if size := a.do("verify").RepositoryBytes; size > 8*mib {
		t.Fatalf("the repository kept %d bytes", size)
	}
}

func TestRestoreThatWouldNotFitRefusesFirst(t *testing.T) {
	a := newApp(t, `
		services:
		  app: {image: localhost/busybox, network_mode: none, volumes: ["../small/data:/data"]}`)
	disk := a.disk("small", 32*mib)
	a.do("up")
	want := a.fill(disk+"/data/a", 16*mib)
	a.shell("truncate -s 1G " + disk + "/data/sparse").OK()
	a.snapshot("--name", "whole")
	a.shell("rm " + disk + "/data/*").OK()
	a.Write(disk+"/data/b", "live")
	a.fill(disk+"/filler", 20*mib)

	running := a.life("app")
	a.refused(fault.NoSpace, "restore", "whole", "--yes")
	a.refused(fault.NoSpace, "restore", "whole", "--target", disk+"/copy")
	a.equal("the service", a.life("app"), running)
	a.holds(disk+"/data/b", "live")

	// What the restore removes makes room for what it brings back.
	a.must(os.Rename(disk+"/filler", disk+"/data/z"))
	a.do("restore", "whole")
	a.holds(disk+"/data/a", want)
	// And what it rewrites in place needs none.
	a.fill(disk+"/data/a", 16*mib)
	a.do("restore", "whole")
	a.holds(disk+"/data/a", want)
}

func TestProgressOnATerminal(t *testing.T) {
	a := newApp(t, oneVolume)
	a.do("up")
	// How much it takes to be long work depends on the machine.
	for size := 128 * mib; size <= 2048*mib; size *= 2 {
		a.shell(fmt.Sprintf("head -c %d /dev/urandom >%s", size, a.data(fmt.Sprint(size)))).OK()
		shown := a.Run("script", "--quiet", "--return", "--command", "stty cols 120; "+testbed.Path(t, "bin/holdfast")+" snapshot", "/dev/null").OK()
		if shown.Says("\r\x1b[K Taking a restore point: ") && shown.Says("iB/s, ") && shown.Says("s left") {
			return
		}
	}
	t.Fatal("no rate and time left were shown")
}
