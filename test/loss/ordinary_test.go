package loss

import "testing"

func TestOrdinaryEdits(t *testing.T) {
	a := shop(t)
	a.Write("a.conf", "a")
	a.Write("b.conf", "b")
	noisy := runs("mkdir -p /var/log /var/cache/app /run /root/.cache; echo x | tee /var/log/app.log /run/app.pid /tmp/scratch; " +
		"sqlite3 /root/.cache/index.db 'create table t(n)'")
	main := func(mounts string, settings ...string) string {
		return service("app", sqlite, "db:/data"+mounts, append(settings, noisy)...)
	}
	a.define("db:", main(""))
	token := a.seed("/data")
	for _, edit := range []struct{ what, volumes, services string }{
		{"labels and a config file", "db: {labels: {a: b}}", main(", ./a.conf:/etc/app.conf", "labels: {a: b}")},
		{"another config file, read-only", "db:", main(", ./b.conf:/etc/app.conf:ro")},
		{"a second service on the volume", "db:", main("") + service("worker", busybox, "db:/data")},
		{"it lets go, and the first gets another", "db: , logs: ", main(", logs:/logs") + service("worker", busybox, "")},
		{"long syntax, and a service less", "db:", service("app", sqlite, "{type: volume, source: db, target: /data/}")},
		{"the key changes and the name stays", "main: {name: shop_db}", service("app", busybox, "main:/data")},
	} {
		t.Log("edit:", edit.what)
		a.define(edit.volumes, edit.services)
		a.do("up")
		a.has("/data", token)
	}
	a.settled()
}

func TestServiceComesAndGoes(t *testing.T) {
	a := shop(t)
	a.Engine.Derive("vol:1", "VOLUME /data")
	main, cache := service("app", busybox, "db:/data"), service("cache", "vol:1", "")
	a.define("db:", main, cache)
	token, cached := a.seed("/data"), a.PutToken("cache", "/data")
	a.define("db:", main)
	a.do("up", "--remove-orphans")

	a.define("db: , index: ", main, service("search", busybox, "index:/index"))
	a.do("up")
	a.define("db:", main, cache)
	a.do("up")
	a.WantToken("cache", "/data", cached)
	a.has("/data", token)
}

func TestProfileOff(t *testing.T) {
	a := shop(t)
	a.define("db: , tools: ", service("app", busybox, "db:/data"), service("tools", busybox, "tools:/data", "profiles: [tools]"))
	a.do("--profile", "tools", "up")
	token := a.PutToken("tools", "/data")
	a.do("up", "--remove-orphans", "--force-recreate")
	a.WantToken("tools", "/data", token)
	a.do("--profile", "tools", "down")
	a.do("up")
	a.do("--profile", "tools", "up")
	a.WantToken("tools", "/data", token)
}

func TestScale(t *testing.T) {
	a := shop(t)
	a.mount("db:/data, /own", "db:")
	token := a.seed("/own")
	a.do("up", "--scale", "app=2")
	a.Docker("exec", "shop-app-2", "sh", "-ec", "test ! -e /own/token; echo second >/own/token").OK()
	a.do("up", "--scale", "app=0")
	a.do("up")
	a.has("/own", token)
	a.do("up", "--scale", "app=2")
	a.Docker("exec", "shop-app-2", "cat", "/own/token").Prints("second")
}
