package loss

import (
	"testing"

	"github.com/holdfast/holdfast/internal/fault"
)

func TestMountSourceChanged(t *testing.T) {
	t.Parallel()
	t.Run("key renamed, volume to bind, and back", func(t *testing.T) {
		a := shop(t)
		a.mount("db_data:/data", "db_data:")
		token := a.seed("/data")
		for _, next := range [][2]string{{"db-data:/data", "db-data:"}, {"./data:/data", ""}, {"db_data:/data", "db_data:"}} {
			a.mount(next[0], next[1])
			a.refuses(fault.PathChanged, "up").follow("carry")
			a.has("/data", token)
		}
		if a.hasVolume("shop_db-data") {
			t.Error("a volume was left behind after its data was carried away")
		}
		a.keeps("data", token)

		// The bind still has its old copy, which must not pass for the data.
		token = a.PutToken("app", "/data")
		a.mount("./data:/data", "")
		a.refuses(fault.PathChanged, "up").follow("clear").follow("Then")
		a.has("/data", token)
	})
	t.Run("service renamed, then its anonymous volume named", func(t *testing.T) {
		a := shop(t)
		a.Engine.Derive("vol:1", "VOLUME /data")
		a.define("", service("app", "vol:1", ""))
		token := a.seed("/data")
		a.define("", service("server", "vol:1", ""))
		a.refuses(fault.PathChanged, "up", "--remove-orphans").follow("carry")
		a.WantToken("server", "/data", token)
		a.define("db:", service("server", "vol:1", "db:/data"))
		a.refuses(fault.PathChanged, "up").follow("carry")
		a.keeps(a.Engine.VolumeDir("shop_db"), token)
		a.settled()
	})
	t.Run("override forgotten", func(t *testing.T) {
		a := shop(t)
		a.mount("db:/data", "db:")
		a.Write("prod.yaml", "services: {app: {volumes: [./live:/data]}}")
		a.do("-f", "compose.yaml", "-f", "prod.yaml", "up")
		token := a.PutToken("app", "/data")
		advice := a.refuses(fault.PathChanged, "up")
		a.Setenv("COMPOSE_FILE", "compose.yaml:prod.yaml")
		advice.follow("put it right")
		a.has("/data", token)
	})
	t.Run("going on without the data, and coming back to it", func(t *testing.T) {
		a := shop(t)
		a.mount("db:/data", "db:")
		token := a.seed("/data")
		a.mount("other:/data", "other:")
		a.refuses(fault.PathChanged, "up").follow("without the old data")
		a.has("/data", "")
		a.settled()
		later := a.PutToken("app", "/data")
		a.mount("db:/data", "db:")
		a.refuses(fault.PathChanged, "up").follow("clear").follow("Then")
		a.has("/data", later)
		a.do("restore", "--yes", "--volume", "shop_db", a.pointBefore("rm"))
		a.has("/data", token)
	})
	t.Run("target moved, then mount dropped", func(t *testing.T) {
		a := shop(t)
		a.mount("db:/data", "db:")
		token := a.seed("/data")
		a.mount("db:/srv", "db:")
		a.refuses(fault.PathChanged, "up").follow("now reads /srv")
		a.has("/srv", token)
		a.mount("", "")
		a.refuses(fault.PathChanged, "up").follow("no longer needs")
		a.settled()
		a.mount("db:/srv", "db:")
		a.do("up")
		a.has("/srv", token)
	})
	t.Run("two volumes swapped", func(t *testing.T) {
		a := shop(t)
		a.mount("one:/data, two:/files", "one: , two: ")
		token, other := a.seed("/data"), a.PutToken("app", "/files")
		a.mount("two:/data, one:/files", "one: , two: ")
		advice := a.refuses(fault.PathChanged, "up")
		advice.printed.Omits("holdfast rm")
		advice.answer("without the old data").follow("without the old data")
		a.has("/data", other)
		a.has("/files", token)
	})
	t.Run("several changes, each with its own answer", func(t *testing.T) {
		a := shop(t)
		a.mount("db:/data, tmp:/scratch, up:/uploads", "db: , tmp: , up: ")
		token, upload := a.seed("/data"), a.PutToken("app", "/uploads")
		a.PutToken("app", "/scratch")
		a.mount("db2:/data, tmp2:/scratch, up2:/uploads", "db2: , tmp2: , up2: ")
		a.refuses(fault.PathChanged, "up").about("shop_db").answer("carry").about("shop_tmp").answer("without the old data").follow("carry")
		a.has("/data", token)
		a.has("/scratch", "")
		a.has("/uploads", upload)
	})
	t.Run("a folder moves up, onto a name that is taken", func(t *testing.T) {
		a := shop(t)
		a.mount("db:/data", "db:", "environment: [STORE=/data/deep]")
		token := a.seed("/data/deep")
		a.PutToken("app", "/data")
		a.mount("db:/data", "db:", "environment: [STORE=/data]")
		advice := a.refuses(fault.PathChanged, "mv")
		a.Sh("app", "rm /data/token").OK()
		advice.follow("removed one")
		a.has("/data", token)
	})
	t.Run("a new mount hides a folder", func(t *testing.T) {
		a := shop(t)
		a.mount("db:/data", "db:")
		token := a.seed("/data/uploads")
		a.mount("db:/data, uploads:/data/uploads", "db: , uploads: ")
		a.refuses(fault.PathChanged, "up").follow("carry")
		a.has("/data/uploads", token)
		a.settled()
	})
}

// pointBefore returns the newest restore point that a command took.
func (a app) pointBefore(command string) string {
	a.t.Helper()
	var id string
	for _, p := range a.do("snapshots").Points {
		if p.Reason == command {
			id = p.ID
		}
	}
	if id == "" {
		a.t.Fatalf("%s took no restore point", command)
	}
	return id
}

func TestVariableUnset(t *testing.T) {
	a := shop(t)
	a.Write(".env", "POOL=pool\nDIR=./pool/app\n")
	a.mount(`"./${POOL}/app:/data"`, "")
	token := a.seed("/data")
	a.shell("mv .env saved")
	a.refuses(fault.PathChanged, "up")
	a.mount(`"${DIR}:/data"`, "")
	a.Holdfast("up").Exits(2)
	a.mount(`"${DIR:-./data}:/data"`, "")
	advice := a.refuses(fault.PathChanged, "up")
	a.shell("test ! -e app -a ! -e data; mv saved .env")
	advice.follow("put it right")
	a.has("/data", token)
}

func TestVolumeOptionsChanged(t *testing.T) {
	a := shop(t)
	a.mount("db:/data", "db:")
	token := a.seed("/data")
	a.mount("db:/data", "db: {labels: {backup: daily}}")
	a.do("up", "--yes")
	a.has("/data", token)

	onDisk := func(dir string) {
		a.shell("mkdir " + dir)
		a.mount("db:/data", "db: {driver_opts: {type: none, o: bind, device: "+a.Path(dir)+"}}")
	}
	onDisk("ignored")
	a.refuses(fault.OptionsChanged, "up", "--yes").follow("keep the volume")
	a.has("/data", token)
	a.settled()
	onDisk("disk")
	a.refuses(fault.OptionsChanged, "up").follow("move the data")
	a.has("/data", token)
	a.keeps("disk", token)
	a.settled()
}

func TestRelativeBindMoved(t *testing.T) {
	a := shop(t)
	release := func(dir string) app {
		r := a.in(dir)
		r.mount("./data:/data", "")
		r.appendTo("compose.yaml", "name: shop\n")
		return r
	}
	first, second := release("releases/1"), release("releases/2")
	token := first.seed("/data")
	second.refuses(fault.PathChanged, "up").follow("carry")
	second.has("/data", token)
	second.keeps("data", token)

	// A link to the same folder is the same data.
	third := release("releases/3")
	third.shell("ln -s ../2/data data")
	third.do("up")
	third.has("/data", token)
}

func TestSingleFileBind(t *testing.T) {
	a := shop(t)
	// The connection stays open, so that new rows are in the log and not yet in the file.
	open := `command: [sh, -c, '{ echo "pragma journal_mode=wal; select count(*) from t;"; sleep 3600; } | sqlite3 /data/app.db']`
	a.define("", service("app", sqlite, "./data/app.db:/data/app.db", open, "stop_grace_period: 0s"))
	a.shell("mkdir data; sqlite3 data/app.db 'create table t(n); pragma journal_mode=wal'")
	a.refuses(fault.SingleFile, "up")

	a.Compose("up", "-d").OK()
	a.Sh("app", "until [ -e /data/app.db-wal ]; do sleep 0.1; done").OK()
	a.SQLite("app", "/data/app.db", "insert into t values (1), (2), (3)")
	a.do("adopt")
	a.refuses(fault.SingleFile, "up").follow("its folder")
	a.hasRows("/data/app.db")
	a.do("up", "--force-recreate")
	a.hasRows("/data/app.db")
}

func TestSingleFileBindOnFirstDeploy(t *testing.T) {
	for _, way := range []string{"its folder", "may be lost"} {
		t.Run(way, func(t *testing.T) {
			a := shop(t)
			a.define("", service("app", sqlite, "./data/app.db:/data/app.db"))
			a.shell("mkdir data; sqlite3 data/app.db '" + createRows + "'")
			a.refuses(fault.SingleFile, "up").follow(way)
			a.hasRows("/data/app.db")
		})
	}
	t.Parallel()
}
