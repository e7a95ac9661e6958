package points

import (
	"os"
	"strings"
	"testing"

	"github.com/holdfast/holdfast/internal/fault"
)

func TestRestoreReachesWhatOtherServicesSeeOfABind(t *testing.T) {
	a := newApp(t, `
		services:
		  app: {image: localhost/busybox, network_mode: none, volumes: [./data:/data]}
		  web: {image: localhost/busybox, network_mode: none, volumes: ["./data/uploads:/www:ro"]}
		  sidecar: {image: localhost/busybox, network_mode: "service:app"}`)
	a.Write("data/uploads/a", "old")
	a.do("up")
	a.snapshot()
	a.in("app", "rm -r /data/uploads; mkdir /data/uploads; echo ruined | tee /data/uploads/a /data/uploads/b")

	a.do("restore")
	a.equal("what web serves", a.in("web", "cat /www/*"), "old")
	const network = "readlink /proc/self/ns/net"
	a.equal("the sidecar's network", a.in("sidecar", network), a.in("app", network))
}

func TestRestoreOfABindIncludesAFolderThatHadItsOwnMount(t *testing.T) {
	const compose = `
		services:
		  app: {image: localhost/busybox, network_mode: none, volumes: [./data:/data, ./data/db:/data/db]}`
	a := newApp(t, compose)
	a.Write("data/db/a", "old")
	a.do("up")
	a.Write("compose.yaml", strings.Replace(compose, ", ./data/db:/data/db", "", 1))
	a.do("up")
	a.snapshot()
	a.must(os.RemoveAll(a.Path("data")))
	a.Holdfast("restore").Exits(3, "if its disk is only not mounted")
	a.do("restore", "--volume", "./data")
	a.equal("the file", a.in("app", "cat /data/db/a"), "old")
}

func TestABindWithAnotherProjectsFolderInItIsShared(t *testing.T) {
	const compose = `services: {app: {image: localhost/busybox, network_mode: none, volumes: ["${DIR:-./data}:/data"]}}`
	a := newApp(t, compose)
	a.do("up")
	a.snapshot()
	other := app{a.Engine.Project("stall").WithEnv("DIR", a.Path("data/stall")), t}
	other.Write("compose.yaml", compose)
	other.do("up")
	a.Write("data/stall/a", "theirs")
	other.do("down")
	a.Holdfast("restore", "--yes").OK("shared with project stall")
	a.holds("data/stall/a", "theirs")
}

func TestRollbackReachesStorageThatThePointDidNotMount(t *testing.T) {
	a := newApp(t, oneVolume)
	a.do("up")
	a.Write(a.data("a"), "old")
	a.Write("photos/a", "old")
	a.Write("compose.yaml", strings.Replace(oneVolume, "[data:/data]", "[./photos:/photos]", 1))
	a.do("adopt", "shop_data")
	a.do("up")
	a.Write("photos/a", "ruined")
	a.do("rollback")
	a.holds("photos/a", "old")

	a.do("rollback")
	a.do("rm", "data")
	a.do("rollback")
	a.holds(a.data("a"), "old")
}

func TestAVolumeMarkedBulkSinceIsRewoundOnlyByNameAndUndoably(t *testing.T) {
	a := newApp(t, oneVolume)
	a.do("up")
	first := a.snapshot()
	a.Write("compose.yaml", strings.Replace(oneVolume, "{data: {}}", "{data: {x-holdfast: {class: bulk}}}", 1))
	a.do("up")
	a.Write(a.data("film"), "new")

	a.Holdfast("rollback", first.ID).Exits(3, "since it is bulk")
	a.do("rollback", first.ID)
	a.holds(a.data("film"), "new")
	a.do("restore", first.ID, "--volume", "data")
	a.holds(a.data("film"), absent)
	a.do("rollback", "--volume", "data")
	a.holds(a.data("film"), "new")
}

func TestRollbackRunsNoFinishedJobAgain(t *testing.T) {
	a := newApp(t, `
		services:
		  app: {image: localhost/busybox, network_mode: none, environment: {SETTING: "${SETTING:-one}"}, volumes: [data:/data]}
		  reset: {image: localhost/busybox, network_mode: none, profiles: [tools], command: [sh, -c, "echo reset >/data/a"], volumes: [data:/data]}
		volumes: {data: {}}`)
	a.do("--profile", "tools", "up")
	a.Docker("wait", "shop-reset-1").OK()
	job := a.life("reset")
	a.Write(a.data("a"), "old")
	a.Setenv("SETTING", "two")
	a.do("up")
	a.do("rollback")
	a.equal("the job", a.life("reset"), job)
	a.runs("one old")
}

func TestRestoreKeepsAnImageThatPlainComposeDeployed(t *testing.T) {
	a := newApp(t, oneVolume)
	a.release("1")
	a.do("up")
	a.release("2")
	a.Compose("up", "-d").OK()
	a.Write(a.data("a"), "old")
	a.snapshot()
	a.Write(a.data("a"), "ruined")
	a.do("restore")
	a.runs("2 one old")
}

func TestADatabaseOutsideMountsComesBackWholeOrNotAtAll(t *testing.T) {
	a := newApp(t, `
		services:
		  app:
		    image: localhost/sqlite
		    network_mode: none
		    command: [sh, -c, "trap 'sqlite3 /db/app.db \"insert into t values (1)\"; exit' TERM; sleep 600 & wait"]`)
	const rows = "sqlite3 /db/app.db 'select count(*) from t'"
	a.do("up")
	a.in("app", "mkdir /db; sqlite3 /db/app.db 'create table t(n)'")
	rescued := a.do("mv", "app:/db").Volumes[0].Name
	a.do("rollback")
	a.equal("rows, with the one written as it stopped", a.in("app", rows), "1")

	// The volume of the first move is stale by now, and must not take the database's place.
	a.in("app", "truncate -s 40M /db/app.db")
	a.refused(fault.LayerData, "mv", "app:/db", "--yes")
	a.do("rm", rescued)
	a.do("mv", "app:/db")
	a.refused(fault.LayerData, "rollback", "--yes")
	a.equal("rows", a.in("app", rows), "2")
}

func TestRestoreRefusesACheckoutThatGitWillNotRead(t *testing.T) {
	a := newApp(t, `
		services:
		  app: {image: localhost/busybox, network_mode: none, volumes: [./src:/src, "./app.conf:/app.conf:ro"]}`)
	a.Write("src/main.py", "old")
	a.Write("app.conf", "old")
	a.Run("sh", "-ec", "git init -q; git add .; chown -R 4242 .").OK()
	a.do("up")
	a.snapshot()
	a.Write("src/main.py", "new")
	refusal := a.refused(fault.Unreachable, "restore", "--yes")
	a.holds("src/main.py", "new")

	// A lost input is brought back by the way out that its own refusal gives.
	a.must(os.Remove(a.Path("app.conf")))
	var r struct{ Refusals fault.Refusals }
	a.shell(a.way(refusal.WaysOut, "--volume").Command).Exits(3).JSON(&r)
	a.shell(a.way(r.Refusals[0].WaysOut, "--volume "+a.Path("app.conf")).Command).OK()
	a.holds("src/main.py", "old")
	a.holds("app.conf", "old")
}

func TestRestoreSparesTheFilesOfAHugeCheckout(t *testing.T) {
	a := newApp(t, `
		services:
		  app: {image: localhost/busybox, network_mode: none, volumes: [./site:/site]}`)
	a.Write("site/upload", "old")
	a.Write("site/z.py", "old")
	a.do("up")
	a.snapshot()
	// Git lists what is in its index, on disk or not.
	a.Run("sh", "-ec", `git init -q; git add site/z.py
		seq 70000 | sed "s|^|100644 $(git hash-object site/z.py)\tsite/src/|" | git update-index --index-info`).OK()
	a.Write("site/upload", "new")
	a.Write("site/z.py", "new")
	a.do("restore")
	a.holds("site/upload", "old")
	a.holds("site/z.py", "new")
}
