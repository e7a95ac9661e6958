package loss

import (
	"testing"

	"github.com/holdfast/holdfast/internal/fault"
)

func TestWritableLayer(t *testing.T) {
	t.Parallel()
	t.Run("a database stops every removal until it has a volume", func(t *testing.T) {
		a := shop(t)
		a.Engine.Derive("app:2", "FROM "+sqlite, "LABEL v=2")
		a.define("db:", service("app", sqlite, "db:/config"))
		a.do("up")
		a.putRows("/data/app.db")
		for _, command := range [][]string{{"down"}, {"rm", "db", "--yes"}, {"eject"}} {
			a.refuses(fault.LayerData, command...)
		}
		a.define("db:", service("app", "app:2", "db:/config"))
		a.refuses(fault.LayerData, "up").follow("To keep it")
		a.hasRows("/data/app.db")
		a.do("down")
		a.do("up")
		a.hasRows("/data/app.db")

		a.do("eject")
		a.Compose("down").OK()
		a.Compose("up", "-d").OK()
		a.hasRows("/data/app.db")
	})
	t.Run("correcting the mount", func(t *testing.T) {
		a := shop(t)
		a.mount("db:/config", "db:")
		token := a.seed("/data")
		a.mount("db:/data", "db:")
		a.refuses(fault.LayerData, "up").follow("carry")
		a.has("/data", token)
		a.settled()
	})
	t.Run("a database among the image's files", func(t *testing.T) {
		a := shop(t)
		a.define("", service("app", sqlite, ""))
		a.do("up")
		a.putRows("/etc/app.db")
		a.refuses(fault.LayerData, "down").follow("To keep it")
		a.hasRows("/data/app.db")
	})
	t.Run("a database that may be lost", func(t *testing.T) {
		a := shop(t)
		a.define("db:", service("app", sqlite, "db:/data"), service("web", busybox, ""))
		token := a.seed("/data")
		a.putRows("/index/search.db")
		web := a.Container("web")
		a.refuses(fault.LayerData, "down", "app").follow("may be lost")
		if a.Container("web") != web {
			t.Fatal("the way out took down more than was asked")
		}
		a.do("up")
		a.has("/data", token)
	})
	t.Run("databases in two containers", func(t *testing.T) {
		a := shop(t)
		a.define("", service("app", sqlite, ""), service("jobs", sqlite, ""))
		a.do("up")
		a.putRows("/data/app.db")
		a.Sh("jobs", "mkdir /queue; sqlite3 /queue/jobs.db '"+createRows+"'").OK()
		a.define("", service("app", sqlite, "", "labels: [v=2]"), service("jobs", sqlite, "", "labels: [v=2]"))
		a.refuses(fault.LayerData, "up").answer("To keep it").follow("To keep it")
		a.hasRows("/data/app.db")
		a.Exec("jobs", "sqlite3", "/queue/jobs.db", countRows).Prints("3")
	})
	t.Run("looking makes no folder for a missing bind", func(t *testing.T) {
		a := shop(t)
		a.define("", service("app", sqlite, "./files:/files"))
		a.do("up")
		a.putRows("/data/app.db")
		a.shell("docker compose stop; rmdir files")
		a.refuses(fault.LayerData, "plan", "--force-recreate")
		a.shell("test ! -e files")
	})
	t.Run("a service that has left the file", func(t *testing.T) {
		a := shop(t)
		a.define("", service("app", sqlite, ""), service("web", busybox, ""))
		a.do("up")
		a.putRows("/data/app.db")
		a.define("", service("web", busybox, ""))
		a.refuses(fault.LayerData, "up", "--remove-orphans").follow("take a copy").follow("Then")
		a.do("up", "--remove-orphans")
		a.Run("sqlite3", "shop-app-1-data/app.db", countRows).Prints("3")
	})
}

// Files that are no database stop nothing, and a rollback brings them back.
func TestKeyLost(t *testing.T) {
	a := shop(t)
	start := runs(`[ -f /key ] || head -c 16 /dev/urandom | md5sum >/key; [ -f /data/key-used ] || cp /key /data/key-used`)
	a.mount("db:/data", "db:", start)
	token := a.seed("/data")
	if r := a.do("up", "--force-recreate"); !mentions(r.Notes, "/key") {
		t.Errorf("the notes do not name the file that was discarded: %q", r.Notes)
	}
	a.do("rollback", "--yes")
	a.Sh("app", "cmp /key /data/key-used").OK()
	a.has("/data", token)
}

func TestAnonymousVolume(t *testing.T) {
	a := shop(t)
	a.Engine.Derive("vol:1", "VOLUME /data")
	a.Engine.Derive("vol:2", "VOLUME /data", "LABEL v=2")
	a.define("", service("app", "vol:1", ""))
	token := a.seed("/data")
	a.define("", service("app", "vol:2", ""))
	a.do("up")
	a.do("down")
	a.do("up")
	a.has("/data", token)

	a.shell("docker compose stop; docker container prune -f; docker volume prune -f")
	a.do("up")
	a.has("/data", token)

	a.refuses(fault.NeedsConsent, "up", "--renew-anon-volumes").follow("agree")
	a.has("/data", "")
	a.do("rollback", "--yes")
	a.has("/data", token)
}

func TestMountMissesVolume(t *testing.T) {
	for name, wrong := range map[string]string{"parent": "db:/data", "misspelt": "db:/data/bd"} {
		t.Run(name, func(t *testing.T) {
			a := shop(t)
			a.Engine.Derive("nested:1", "VOLUME /data/db")
			a.define("db:", service("app", "nested:1", wrong))
			token := a.seed("/data/db")
			a.do("down")
			a.do("up")
			a.has("/data/db", token)
			a.define("db:", service("app", "nested:1", "db:/data/db"))
			a.refuses(fault.PathChanged, "up").follow("carry")
			a.has("/data/db", token)
			a.settled()
		})
	}
	t.Parallel()
}

func TestImageMovedPath(t *testing.T) {
	for name, mounts := range map[string]string{"same mount": "db:/pg/data", "mount moved too": "db:/pg", "no mount": ""} {
		t.Run(name, func(t *testing.T) {
			a := shop(t)
			a.Engine.Derive("moved:17", "VOLUME /pg/data", "ENV D=/pg/data")
			a.Engine.Derive("moved:18", "VOLUME /pg", "ENV D=/pg/18")
			before := "db:/pg/data"
			if mounts == "" {
				before = ""
			}
			a.define("db:", service("app", "moved:17", before))
			token := a.seed("/pg/data")
			a.define("db:", service("app", "moved:18", mounts))
			a.refuses(fault.PathChanged, "up").follow("carry")
			a.has("/pg/18", token)
			a.do("down")
			a.do("up")
			a.has("/pg/18", token)
		})
	}
	t.Parallel()
}
