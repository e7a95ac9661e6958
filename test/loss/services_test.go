package loss

import (
	"slices"
	"testing"

	"github.com/holdfast/holdfast/internal/fault"
	"github.com/holdfast/holdfast/internal/testbed"
)

func TestTwoWriters(t *testing.T) {
	t.Parallel()
	t.Run("PostgreSQL's service renamed", func(t *testing.T) {
		a := shop(t)
		const mount = "db:/var/lib/postgresql/data"
		a.define("db:", service("old", testbed.Postgres, mount))
		a.do("up")
		a.Postgres("old", "create table t(n int); insert into t select generate_series(1, 100)")
		a.define("db:", service("new", testbed.Postgres, mount))
		a.do("up")
		a.Docker("ps", "-a", "--filter", "volume=/var/lib/postgresql/data", "--format", "{{.Names}}").Prints("shop-new-1")
		if got := a.Postgres("new", "insert into t select generate_series(101, 200); "+countRows); got != "200" {
			t.Fatalf("%s rows of 200", got)
		}
	})
	t.Run("a stray container", func(t *testing.T) {
		a := shop(t)
		a.mount("db:/data", "db:")
		token := a.seed("/data")
		a.Docker("run", "-d", "--network", "none", "-v", "shop_db:/v:ro", busybox).OK()
		a.Docker("run", "-d", "--network", "none", "-v", "shop_db:/v", "--name", "stray", busybox).OK()
		a.refuses(fault.StrayWriter, "up").follow("stop it")
		a.settled()
		a.Docker("start", "stray").OK()
		a.refuses(fault.StrayWriter, "up").follow("on purpose")
		a.has("/data", token)
	})
}

func TestHostnameKeyed(t *testing.T) {
	a := shop(t)
	a.mount("db:/data", "db:")
	a.Compose("up", "-d").OK()
	name := a.Sh("app", "hostname").Text()
	token := a.PutToken("app", "/data/"+name)
	finds := func(service string) {
		t.Helper()
		a.Sh(service, "cat /data/$(hostname)/token").Prints(token)
	}
	a.refuses(fault.NotEnrolled, "up").follow("holds this project's data")
	a.do("up")
	finds("app")
	a.do("down")
	a.define("db:", service("broker", busybox, "db:/data"))
	a.do("up")
	finds("broker")

	a.define("db:", service("broker", busybox, "db:/data", "hostname: broker"))
	a.refuses(fault.HostnameChanged, "up").follow("keep the name")
	finds("broker")
	a.define("db:", service("broker", busybox, "db:/data", "hostname: broker"))
	a.refuses(fault.HostnameChanged, "up").follow("any name")
	a.Sh("broker", "hostname").Prints("broker")
	a.settled()
}

// The app holds its token in memory, and saves it only when it is told to stop.
func TestUncleanStop(t *testing.T) {
	a := shop(t)
	saves := `command: [sh, -c, 'trap "sleep 1; cp /dev/shm/token /data; exit" TERM; while :; do sleep 0.1; done']`
	a.mount("db:/data", "db:", saves, "stop_grace_period: 1m")
	token := a.seed("/dev/shm")
	if r := a.do("up", "--force-recreate"); len(r.Killed) > 0 {
		t.Errorf("a clean stop is reported as a kill: %v", r.Killed)
	}
	a.has("/data", token)
	for _, command := range [][]string{{"up", "--force-recreate"}, {"down"}} {
		if r := a.do(append(command, "--timeout", "0")...); !slices.Equal(r.Killed, []string{"shop-app-1"}) || !mentions(r.Notes, "stop_grace_period") {
			t.Errorf("%s does not report the kill: %+v", command, r)
		}
	}
}

// An updater makes the container again, with Compose's labels and without the mount.
func TestRecreateDropsMounts(t *testing.T) {
	a := shop(t)
	a.mount("db:/data", "db:")
	token := a.seed("/data")
	a.shell(`docker inspect -f '{{range $k, $v := .Config.Labels}}{{$k}}={{$v}}{{println}}{{end}}' shop-app-1 >labels
		docker rm -f shop-app-1
		docker run -d --name shop-app-1 --network none --label-file labels ` + busybox)
	a.has("/data", "")
	a.Holdfast("status").OK("does not have volume shop_db")
	a.do("up")
	a.has("/data", token)
}

func TestOneWayUpgrade(t *testing.T) {
	a := shop(t)
	a.Engine.Derive("db:latest", "ENV V=1")
	a.define("db:", service("app", "db:latest", "db:/data",
		runs(`[ "$(cat /data/version || echo 0)" -le $V ]; echo $V >/data/version; [ $V = 1 ]`), upgradeCheck))
	token := a.seed("/data")
	a.Engine.Derive("db:latest", "ENV V=2")
	advice := a.fails("up")
	a.Docker("image", "prune", "-f").OK()
	advice.follow("from before")
	a.has("/data", token)
	a.Sh("app", "echo $V $(cat /data/version)").Prints("1 1")
}

const upgradeCheck = "healthcheck: {test: [CMD-SHELL, '[ $$V = 1 ]'], interval: 100ms, start_period: 1m}"

// With no health check, a container that dies just after it starts fails the deploy.
func TestMajorRefusesData(t *testing.T) {
	a := shop(t)
	major := func(v string) {
		a.mount("db:/data", "db:", "environment: [V="+v+"]",
			runs(`[ -f /data/version ] || echo $V >/data/version; [ $(cat /data/version) = $V ] || { sleep 1; echo wrong major; exit 1; }`))
	}
	major("1")
	token := a.seed("/data")
	major("2")
	a.Setenv("HOLDFAST_SETTLE", "1m")
	advice := a.fails("up")
	advice.printed.Exits(1, "wrong major")
	a.Setenv("HOLDFAST_SETTLE", "200ms")
	major("1")
	advice.follow("cause is removed")
	a.has("/data", token)
}

func TestBadBackup(t *testing.T) {
	a := shop(t)
	a.mount("db:/data", "db:")
	token := a.seed("/data")
	a.do("snapshot")
	a.do("verify")
	a.Sh("app", "echo later >/data/token; touch /data/later-log").OK()
	a.refuses(fault.NeedsConsent, "restore", "--volume", "db").follow("agree")
	a.Sh("app", "ls /data").Prints("token")
	a.has("/data", token)
	if a.hasVolume("db") {
		t.Error("the key was taken for a volume's name")
	}
}

// An update that passes its checks damages the data, and nobody took a backup.
func TestUnexplained(t *testing.T) {
	a := shop(t)
	a.mount("db:/data", "db:")
	token := a.seed("/data")
	a.mount("db:/data", "db:", runs("echo damaged >/data/token"))
	a.do("up")
	testbed.Eventually(t, "the damage", func() bool { return a.Token("app", "/data") == "damaged" })
	a.Holdfast("diff").OK("token")
	a.do("rollback", "--yes")
	a.has("/data", token)
}
