package points

import (
	"os"
	"strings"
	"testing"

	"github.com/holdfast/holdfast/internal/fault"
	"github.com/holdfast/holdfast/internal/testbed"
)

// release moves the floating tag to a new image, and has the project use that tag.
func (a app) release(version string, instructions ...string) {
	a.t.Helper()
	a.Engine.Derive("shop:latest", append(instructions, "ENV VERSION="+version)...)
	a.Setenv("IMAGE", "shop:latest")
}

// runs asserts the image's version, the setting and the data that the service has.
func (a app) runs(want string) {
	a.t.Helper()
	a.equal("the service", a.in("app", `echo $VERSION $SETTING $(cat /data/*)`), want)
}

func TestRollbackBringsBackImageSettingsAndData(t *testing.T) {
	a := newApp(t, oneVolume)
	a.release("1")
	a.do("up")
	a.in("app", "echo old >/data/a; mkdir /uploads; echo photo >/uploads/cat; echo noise >/tmp/app.log")
	a.release("2")
	a.Setenv("SETTING", "two")
	a.do("up")
	a.in("app", "echo ruined >/data/a; echo newer >/data/b; [ ! -e /uploads ]")
	a.Docker("system", "prune", "--all", "--force").OK()

	a.Holdfast("rollback").Exits(3, "remove b", "--yes")
	a.runs("2 two ruined newer")
	a.do("rollback")
	a.runs("1 one old")
	a.equal("the files outside the mounts", a.in("app", "cat /uploads/cat; ls /tmp"), "photo")

	a.Holdfast("up").Exits(3, "rolled back", "--yes")
	a.runs("1 one old")

	a.do("rollback")
	a.runs("2 two ruined newer")
	a.Holdfast("up").OK()
}

func TestRollbackAfterPlainComposeStoppedTheProject(t *testing.T) {
	a := newApp(t, oneVolume)
	a.release("1")
	a.Compose("up", "-d").OK()
	a.Write(a.data("a"), "old")
	a.do("adopt")
	a.Compose("down").OK()
	a.release("2")
	a.do("up")
	a.Write(a.data("a"), "ruined")
	a.Docker("system", "prune", "--all", "--force").OK()
	a.do("rollback")
	a.runs("1 one old")
}

func TestRollbackKeepsAnImageThatPlainComposeDeployed(t *testing.T) {
	a := newApp(t, oneVolume)
	a.release("1")
	a.do("up")
	a.release("2")
	a.Compose("up", "-d").OK()
	a.Compose("stop").OK()
	a.Write(a.data("a"), "old")
	a.release("3")
	a.do("up")
	a.Docker("system", "prune", "--all", "--force").OK()
	a.do("rollback")
	a.runs("2 one old")
}

const ruinous = `CMD ["sh", "-c", "echo ruined >/data/a; exit 1"]`

func TestRollbackOnFailure(t *testing.T) {
	a := newApp(t, oneVolume)
	a.Setenv("HOLDFAST_SETTLE", "2s")
	a.release("1")
	a.do("up")
	a.Write(a.data("a"), "old")
	a.release("2", ruinous)
	a.Holdfast("up", "--rollback-on-failure").Exits(1, "it was rolled back")
	a.runs("1 one old")
	a.refused(fault.NeedsConsent, "up")
}

func TestRollbackLeadsPastEveryFailedDeploy(t *testing.T) {
	a := newApp(t, oneVolume)
	a.Setenv("HOLDFAST_SETTLE", "2s")
	a.release("1")
	a.do("up")
	a.Write(a.data("a"), "old")
	a.release("2", ruinous)
	a.exits(1, "up")
	a.release("3", ruinous)
	a.shell(a.way(a.exits(1, "up").WaysOut, "rollback").Command + " --yes").OK()
	a.runs("1 one old")
}

// An app that failed its deploy may still have served for weeks.
func TestRollbackAfterARepairLosesNothingFromBeforeIt(t *testing.T) {
	a := newApp(t, oneVolume)
	a.release("1")
	a.do("up")
	a.release("2", `HEALTHCHECK --interval=200ms --retries=1 CMD ["false"]`)
	a.exits(1, "up")
	a.Write(a.data("a"), "since")
	a.release("3")
	repair := a.do("up")
	a.Write(a.data("a"), "ruined")
	a.equal("the point", a.exits(1, "rollback", "--yes").Restored.ID, repair.RestorePoint.ID)
	a.runs("2 one since")
}

func TestRemovalsCanBeUndone(t *testing.T) {
	a := newApp(t, oneVolume)
	a.do("up")
	for _, removal := range [][]string{{"down", "--volumes"}, {"rm", "data"}} {
		a.Write(a.data("a"), removal[0])
		a.do(removal...)
		a.holds(a.data("a"), absent)
		a.do("rollback")
		a.runs("one " + removal[0])
	}
	a.equal("a change by up", a.do("up").Changed, false)
}

func TestMoveCanBeUndone(t *testing.T) {
	a := newApp(t, oneVolume)
	a.do("up")
	a.Write(a.data("a"), "old")
	a.Write("compose.yaml", strings.NewReplacer("[data:", "[store:", "{data:", "{store:").Replace(oneVolume))
	a.do("mv")
	a.Write(a.volume("store", "a"), "new")
	a.do("restore")
	a.holds(a.volume("store", "a"), "old")
	a.do("rollback", a.points()[0])
	a.holds(a.data("a"), "old")
	a.runs("one old")
}

func TestRollbackToAPointFromBeforeARename(t *testing.T) {
	t.Parallel()
	e := testbed.Borrow(t)
	old := app{e.Project("stall"), t}
	old.Write("compose.yaml", oneVolume)
	old.release("1")
	old.do("up")
	old.Write(e.VolumeDir("stall_data")+"/a", "old")
	first := old.snapshot()

	old.release("2")
	old.Setenv("SETTING", "two")
	renamed := old.Path("../shop")
	old.must(os.Rename(old.Dir, renamed))
	a := app{old.In(renamed), t}
	a.do("mv", "stall")
	a.Write(a.data("a"), "ruined")
	if changes := a.do("diff", first.ID).Changes; len(changes) != 1 || changes[0].Modified != 1 {
		t.Fatalf("diff finds %+v", changes)
	}
	a.do("rollback")
	a.runs("1 one old")
	a.Docker("volume", "ls").OK().Omits("stall")
	a.do("rollback")
	a.runs("2 two ruined")
}

func TestWhatIsRewoundOnlyByName(t *testing.T) {
	a := newApp(t, `
		services:
		  app:
		    image: localhost/busybox
		    network_mode: none
		    volumes: [.:/project, ./state:/state, common:/common]
		volumes:
		  common: {x-holdfast: {shared: true}}`)
	kept := []string{".env", ".git/note", "main.py", a.volume("common", "a")}
	a.Write("main.py", "")
	a.Run("sh", "-ec", "git init -q; git add main.py compose.yaml").OK()
	a.do("up")
	write := func(text string) {
		for _, name := range append(kept, "state/a") {
			a.Write(name, text)
		}
	}
	write("A=old")
	first := a.snapshot()
	write("A=new")
	compose := a.Read("compose.yaml") + "\n# edited\n"
	a.Write("compose.yaml", compose)

	a.Holdfast("rollback", first.ID, "--yes").OK("--volume shop_common")
	a.holds("state/a", "A=old")
	for _, name := range kept {
		a.holds(name, "A=new")
	}
	a.do("restore", first.ID, "--volume", "common", "--volume", ".")
	a.holds(a.volume("common", "a"), "A=old")
	a.holds("main.py", "A=old")
	a.holds(".env", "A=new")
	a.holds(".git/note", "A=new")
	a.holds("compose.yaml", compose)
	a.do("restore", first.ID, "--volume", ".", "--path", ".env")
	a.holds(".env", "A=old")
}

func TestADatabaseAmongSourceFilesGoesBackAndTheyDoNot(t *testing.T) {
	a := newApp(t, `
		services:
		  app: {image: localhost/sqlite, command: [sleep, "600"], stop_grace_period: 0s, network_mode: none, volumes: [.:/app]}`)
	a.Write("db/schema.sql", "old")
	a.Write("db/caf\xe9.sql", "old")
	a.Run("sh", "-ec", "git init -q; git add .").OK()
	a.do("up")
	a.in("app", "sqlite3 /app/db/app.db 'create table t(n); insert into t values (1)'")
	before := a.snapshot()
	a.in("app", "sqlite3 /app/db/app.db 'delete from t'")
	a.Write("db/schema.sql", "new")
	a.Write("db/caf\xe9.sql", "new")
	a.Write("draft.py", "new")

	a.do("rollback", before.ID)
	a.equal("rows", a.in("app", "sqlite3 /app/db/app.db 'select count(*) from t'"), "1")
	a.holds("db/schema.sql", "new")
	a.holds("db/caf\xe9.sql", "new")
	a.holds("draft.py", "new")
}
