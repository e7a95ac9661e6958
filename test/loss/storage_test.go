package loss

import (
	"testing"

	"github.com/holdfast/holdfast/internal/fault"
	"github.com/holdfast/holdfast/internal/testbed"
)

func TestDownVolumes(t *testing.T) {
	a := shop(t)
	a.Docker("volume", "create", "kept").OK()
	a.mount("db:/data, kept:/kept, named:/named", "db: , kept: {external: true}, named: {name: named}")
	token, kept, named := a.seed("/data"), a.PutToken("app", "/kept"), a.PutToken("app", "/named")
	a.Compose("down", "-v")
	a.do("up")
	a.has("/data", token)

	a.refuses(fault.NeedsConsent, "down", "--volumes").follow("agree")
	if a.hasVolume("shop_db") {
		t.Fatal("the volume was not deleted")
	}
	a.do("rollback", "--yes")
	a.has("/data", token)
	a.has("/kept", kept)
	a.has("/named", named)
}

func TestPrune(t *testing.T) {
	a := shop(t)
	a.Docker("volume", "create", "kept").OK()
	a.mount("db:/data, kept:/kept", "db: , kept: {external: true}")
	token, kept := a.seed("/data"), a.PutToken("app", "/kept")
	intact := func() {
		t.Helper()
		a.do("up")
		a.has("/data", token)
		a.has("/kept", kept)
	}
	a.shell("docker volume prune -f; holdfast snapshot; holdfast down; docker volume prune -f")
	intact()
	a.shell("docker compose stop; docker system prune -f --volumes")
	intact()

	// With the keeper stopped as well, a prune takes the volume that Holdfast did not make.
	a.shell("docker kill $(docker ps -q); docker wait $(docker ps -aq); docker system prune -f --volumes")
	a.refuses(fault.Missing, "up")
	a.Docker("volume", "create", "kept").OK()
	a.refuses(fault.Replaced, "up").follow("restore point")
	intact()
}

func TestVolumeRemovedByHand(t *testing.T) {
	a := shop(t)
	a.mount("db:/data", "db:")
	a.seed("/data")
	const remove = "docker rm -f $(docker ps -aq); docker volume rm shop_db"
	a.shell(remove)
	a.refuses(fault.Missing, "up").follow("without that data")
	a.seed("/data")

	a.shell(remove + "; docker compose up -d")
	token := a.PutToken("app", "/data")
	a.refuses(fault.Replaced, "up").follow("is right")
	a.has("/data", token)
	a.settled()
}

func TestCheckoutWiped(t *testing.T) {
	a := shop(t)
	a.mount("./data:/data", "")
	a.shell("echo data/ >.gitignore; git init -q; git add .; git -c user.name=t -c user.email=t@example.invalid commit -qm first")
	token := a.seed("/data")
	a.do("snapshot")
	a.shell("git clean -ffdx")
	a.refuses(fault.Missing, "up", "--force-recreate").follow("restore point")
	a.has("/data", token)

	a.shell("git clone -q . ../clone; cd ..; rm -r shop; mv clone shop; mkdir shop/data")
	a.refuses(fault.Replaced, "up").follow("restore point")
	a.has("/data", token)

	a.shell("git clone -q . ../store")
	store := a.in("../store")
	store.shell("rm -r ../shop")
	store.refuses(fault.Missing, "mv", "shop").follow("restore point")
	store.do("mv", "shop")
	store.has("/data", token)
	store.keeps("data", token)
}

// The disk is a folder that is mounted on another.
func TestDiskNotMounted(t *testing.T) {
	t.Parallel()
	a := on(t, testbed.NewEngine(t))
	a.shell("mkdir -p disk/short disk/long disk/strict disk/backed whole")
	a.mountAt("mnt", "--bind disk")
	a.mountAt("point", "--bind whole")
	const strict = ", target: /data, bind: {create_host_path: false}}"
	mounts := map[string]string{
		"short":  "./mnt/short:/data",
		"long":   "{type: bind, source: ./mnt/long, target: /data}",
		"strict": "{type: bind, source: ./mnt/strict" + strict,
		"point":  "{type: bind, source: ./point" + strict,
		"backed": "db:/data",
	}
	var services []string
	for name, mount := range mounts {
		services = append(services, service(name, busybox, mount, "restart: always"))
	}
	a.define("db: {driver_opts: {type: none, o: bind, device: "+a.Path("mnt/backed")+"}}", services...)
	a.do("up")
	tokens := map[string]string{}
	for name := range mounts {
		tokens[name] = a.PutToken(name, "/data")
	}
	const unplug, plug = "umount mnt point", "mount --bind disk mnt; mount --bind whole point"
	intact := func() {
		t.Helper()
		for name, token := range tokens {
			a.WantToken(name, "/data", token)
		}
	}

	a.do("down")
	a.shell(unplug)
	advice := a.refuses(fault.Missing, "up")
	advice.printed.Exits(3, "mnt/short", "mnt/long", "mnt/strict", "shop/point")
	a.shell(`test -z "$(find mnt point -mindepth 1)"; ` + plug)
	advice.follow("not mounted")
	intact()

	a.Engine.Restart(func() { a.shell(unplug) })
	for _, name := range []string{"short", "point"} {
		testbed.Eventually(t, "the guard's refusal", func() bool { return a.Docker("logs", "shop-"+name+"-1").Says("/data") })
	}
	for name := range mounts {
		// A container is the guard until that has passed it, and then the idling shell.
		if top := a.Docker("top", "shop-"+name+"-1"); top.Says("/bin/idle") {
			t.Errorf("service %s runs without its disk:\n%v", name, top)
		}
	}
	a.shell(plug)
	a.do("up")
	intact()
}

func TestEmptiedVolume(t *testing.T) {
	t.Parallel()
	t.Run("a database", func(t *testing.T) {
		a := shop(t)
		a.define("db:", service("app", sqlite, "db:/data"))
		a.do("up")
		a.putRows("/data/app.db")
		a.do("snapshot")
		a.Sh("app", "rm /data/app.db").OK()
		a.refuses(fault.Emptied, "snapshot")
		a.refuses(fault.Emptied, "up", "--force-recreate").follow("restore point")
		a.hasRows("/data/app.db")

		a.PutToken("app", "/data")
		a.do("down")
		a.Run("rm", a.Engine.VolumeDir("shop_db")+"/app.db").OK()
		a.refuses(fault.Emptied, "up").follow("go on without")
		a.settled()
	})
	t.Run("files, while no service ran", func(t *testing.T) {
		a := shop(t)
		a.mount("db:/data", "db:")
		for _, stop := range []string{"holdfast down", "docker compose stop", "docker compose down"} {
			a.seed("/data")
			a.shell(stop + "; rm " + a.Engine.VolumeDir("shop_db") + "/token")
			a.refuses(fault.Emptied, "up").follow("go on without")
		}
		a.settled()
	})
	t.Run("not an inbox that the app empties", func(t *testing.T) {
		a := shop(t)
		a.mount("inbox:/inbox", "inbox:")
		a.do("up")
		for _, stop := range []string{"true", "holdfast down", "docker compose stop", "docker compose down"} {
			a.PutToken("app", "/inbox")
			a.do("up")
			a.Sh("app", "rm /inbox/token").OK()
			a.shell(stop)
			a.do("up")
		}
	})
}

func TestVolatileStorage(t *testing.T) {
	t.Parallel()
	const inMemory = "db: {driver_opts: {type: tmpfs, device: tmpfs}}"
	for _, way := range []string{"keep it on a volume", "may be lost"} {
		t.Run("a tmpfs volume at the image's data path: "+way, func(t *testing.T) {
			a := shop(t)
			a.Engine.Derive("vol:1", "VOLUME /data")
			a.define(inMemory, service("app", "vol:1", "db:/data"))
			a.refuses(fault.Volatile, "up").follow(way)
			token := a.PutToken("app", "/data")
			a.do("up", "--force-recreate")
			if way == "may be lost" {
				token = ""
			}
			a.has("/data", token)
		})
	}
	t.Run("a database that appears on a tmpfs volume", func(t *testing.T) {
		a := shop(t)
		a.define(inMemory, service("app", sqlite, "db:/data"))
		if r := a.do("up"); !mentions(r.Notes, "temporary") {
			t.Errorf("the notes do not say that the volume is temporary: %q", r.Notes)
		}
		a.putRows("/data/app.db")
		a.refuses(fault.Volatile, "down")
		a.refuses(fault.Volatile, "up").follow("keep it on a volume")
		a.hasRows("/data/app.db")
	})
	t.Run("a bind on a tmpfs", func(t *testing.T) {
		a := shop(t)
		const memory = "-t tmpfs -o size=1m tmpfs"
		a.mountAt("mnt", memory)
		a.define("", service("app", sqlite, "./mnt/app:/data"))
		a.seed("/data")
		a.do("down")
		a.shell("umount mnt; mount " + memory + " mnt")
		a.refuses(fault.Missing, "up").follow("without that data")
		a.do("up")
		a.putRows("/data/app.db")
		a.refuses(fault.Volatile, "up").follow("keep it on a volume")
		a.shell("umount --lazy mnt")
		a.hasRows("/data/app.db")
		a.settled()
	})
}
