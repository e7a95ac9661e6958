package points

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/holdfast/holdfast/internal/fault"
	"github.com/holdfast/holdfast/internal/receipt"
	"github.com/holdfast/holdfast/internal/testbed"
)

func listed(changes []receipt.Changes) string {
	var lines []string
	for _, volume := range changes {
		for _, change := range volume.Paths {
			lines = append(lines, fmt.Sprintf("%s %s/%s", change.Kind, volume.Volume, change.Path))
		}
	}
	slices.Sort(lines)
	return strings.Join(lines, ", ")
}

func TestRestoreOfAPartAndDiff(t *testing.T) {
	a := newApp(t, `
		services:
		  app: {image: localhost/busybox, network_mode: none, volumes: [data:/data]}
		  other: {image: localhost/busybox, network_mode: none, volumes: [more:/more]}
		volumes: {data: {}, more: {}}`)
	a.do("up")
	one, two, more := a.data("dir/one"), a.data("two"), a.volume("more", "a")
	for _, file := range []string{one, two, more} {
		a.Write(file, "old")
	}
	a.snapshot("--name", "first")
	a.Write(one, "new")
	a.must(os.Remove(two))
	a.Write(a.volume("more", "b"), "new")
	const since = "added shop_more/b, modified shop_data/dir/one, removed shop_data/two"
	a.equal("the live diff", listed(a.do("diff").Changes), since)
	a.exits(2, "restore", "--volume", "data", "--path", "nothing", "--yes")
	a.exits(2, "restore", "--volume", "nothing", "--yes")

	other := a.life("other")
	before := a.do("restore", "--volume", "data", "--path", "dir").RestorePoint
	a.holds(one, "old")
	a.holds(two, absent)
	a.equal("the stored diff", listed(a.do("diff", "first", before.ID).Changes), since)
	a.do("restore", "first", "--volume", "data")
	a.holds(two, "old")
	a.holds(a.volume("more", "b"), "new")
	a.equal("the other service", a.life("other"), other)

	a.do("rollback")
	a.holds(two, absent)

	a.do("restore", "first", "--target", "all")
	a.holds("all/volumes/shop_data/two", "old")
	a.holds("all/project/compose.yaml", a.Read("compose.yaml"))
	a.exits(2, "restore", "first", "--target", "all")
	a.do("restore", "first", "--target", "part", "--volume", "data", "--path", "dir/one")
	a.holds("part/dir/one", "old")
	a.holds("part/two", absent)
}

func TestRestoreOfStorageThatIsGone(t *testing.T) {
	a := newApp(t, `
		services:
		  app: {image: localhost/busybox, network_mode: none, volumes: [data:/data, ./files:/files, ./settings.ini:/settings.ini]}
		volumes: {data: {}}`)
	a.Write("settings.ini", "old\n")
	a.do("up")
	a.in("app", "echo old | tee /data/a /files/a")
	good := a.snapshot()
	restored := func() {
		t.Helper()
		a.equal("the point", a.do("restore").Restored.ID, good.ID)
		a.do("up")
		a.equal("the data", a.in("app", "echo $(cat /data/* /files/* /settings.ini)"), "old old old")
	}
	const wipe = "docker rm -f $(docker ps -aq); docker volume rm shop_data; rm -r files settings.ini"

	a.shell(wipe).OK()
	a.exits(3, "snapshot")
	restored()

	a.shell(wipe + "; docker volume create shop_data; mkdir files; echo stranger | tee files/b settings.ini " + a.data("b")).OK()
	a.exits(3, "snapshot")
	restored()

	// Had the incomplete points counted, the good one would go now.
	a.do("prune", "--keep", "1")
	a.do("diff", good.ID)
}

func TestNothingStartsOnTheStandInOfARestoreThatWasCalledOff(t *testing.T) {
	a := newApp(t, oneVolume)
	a.do("up")
	a.Write(a.data("a"), "old")
	a.snapshot()
	a.shell("docker rm -f $(docker ps -aq); docker volume rm shop_data").OK()
	a.killAt("pinned", "restore")
	// Where the kill came late, up finishes the restore.
	var r receipt.Receipt
	if a.Holdfast("up", "--json").JSON(&r).Exit != 0 {
		a.shell(a.way(r.Refusals[0].WaysOut, "restore").Command + " --yes").OK()
		a.do("up")
	}
	a.runs("one old")
}

func TestSingleFileIsRestoredInPlace(t *testing.T) {
	a := newApp(t, `
		services:
		  app: {image: localhost/busybox, network_mode: none, volumes: [./settings.ini:/settings.ini]}`)
	a.Write("settings.ini", "old")
	a.do("up")
	a.snapshot()
	a.in("app", "echo something longer >/settings.ini; chmod 600 /settings.ini")
	held, err := os.Open(a.Path("settings.ini"))
	a.must(err)
	defer held.Close()
	a.do("restore")
	a.holds(fmt.Sprintf("/proc/self/fd/%d", held.Fd()), "old")
	a.equal("the file", a.in("app", "stat -c %a /settings.ini; cat /settings.ini"), "644\nold")
}

func TestEmptiedDatabasePushesNoPointOut(t *testing.T) {
	a := newApp(t, oneVolume)
	a.Write(".env", "IMAGE="+testbed.SQLite)
	a.do("up")
	a.in("app", "sqlite3 /data/db 'create table t(x); insert into t values (42)'")
	good := a.snapshot()
	a.must(os.Remove(a.data("db")))
	a.refused(fault.Emptied, "snapshot")
	a.equal("incomplete", a.do("down", "--volumes").RestorePoint.Incomplete, true)
	a.do("prune", "--keep", "1")
	a.equal("the point", a.do("rollback", good.ID).Restored.ID, good.ID)
	a.equal("the row", a.in("app", "sqlite3 /data/db 'select x from t'"), "42")
}

func TestHalfRestoredVolumePassesNoGuard(t *testing.T) {
	t.Parallel()
	a := appOn(t, testbed.NewEngine(t), `
		services:
		  app: {image: localhost/busybox, network_mode: none, restart: always, volumes: [data:/data]}
		volumes: {data: {}}`)
	a.do("up")
	want := a.fill(a.data("a"), 16<<20)
	a.snapshot()
	a.Write(a.data("a"), "ruined")
	a.killAt("gate-closed", "restore")
	a.Engine.Restart()
	testbed.Eventually(t, "the guard to refuse", func() bool { return a.Docker("logs", "shop-app-1").Says("restor") })
	a.Holdfast("up", "--yes").OK("cut short")
	a.holds(a.data("a"), want)
	a.in("app", "true")
}
