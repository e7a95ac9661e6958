package guard

import (
	"testing"

	"github.com/holdfast/holdfast/internal/plan"
	"github.com/holdfast/holdfast/internal/testbed"
)

// replicated has two replicas, each with an anonymous volume and one of the image's.
func replicated(t *testing.T) *testbed.Project {
	t.Helper()
	p := project(t, `
		services:
		  app: {<<: *quick, image: seeded, scale: 2, volumes: [/anonymous]}`)
	p.Engine.Derive("seeded", "RUN mkdir /anonymous /declared && echo seed | tee /anonymous/log /declared/log", "VOLUME /declared")
	return p
}

func sign(p *testbed.Project) {
	for _, replica := range []string{"1", "2"} {
		p.Docker("exec", "shop-app-"+replica, "sh", "-c", "echo a$0 >>/anonymous/log; echo d$0 >>/declared/log", replica).OK()
	}
}

func wantSigned(p *testbed.Project) {
	for _, replica := range []string{"1", "2"} {
		p.Docker("exec", "shop-app-"+replica, "cat", "/anonymous/log", "/declared/log").Prints("seed\na" + replica + "\nseed\nd" + replica)
	}
}

func TestUnnamedVolumesStayWithTheirReplica(t *testing.T) {
	p := replicated(t)
	wantClasses(t, p.Report(0, "up"), map[string]plan.Class{"/anonymous": plan.Data, "/declared": plan.Data})
	sign(p)
	p.Holdfast("up", "--scale", "app=1", "--force-recreate").OK()
	p.Holdfast("down").OK()
	p.Docker("volume", "prune", "--force").OK()
	p.Holdfast("up").OK()
	wantSigned(p)
}

func TestUnnamedVolumesAreAdoptedWithTheirContents(t *testing.T) {
	p := replicated(t)
	p.Compose("up", "--detach").OK()
	sign(p)
	p.Holdfast("up").Exits(3, "holdfast adopt")
	p.Holdfast("adopt").OK()
	p.Holdfast("up").OK()
	wantSigned(p)
	p.Compose("down", "--volumes").OK()
	p.Holdfast("up").OK()
	wantSigned(p)
}

func TestNodeModulesCanFollowTheImage(t *testing.T) {
	p := project(t, `
		x-node: &node {<<: *quick, image: node, volumes: [./src:/app, /app/node_modules, data:/data]}
		volumes: {data: {}}
		services:
		  kept: *node
		  app: {<<: *node, x-holdfast: {ephemeral: [/app/node_modules]}}`)
	install := func(version string) {
		p.Engine.Derive("node", "RUN mkdir -p /app/node_modules && echo "+version+" >/app/node_modules/version")
	}
	wantVersion := func(service, version string) { p.Exec(service, "cat", "/app/node_modules/version").Prints(version) }
	install("1")
	p.Holdfast("up").OK()
	token := p.PutToken("app", "/data")

	install("2")
	p.Holdfast("up").OK()
	wantVersion("kept", "1")
	wantVersion("app", "2")
	p.Docker("volume", "ls", "--quiet", "--filter", "dangling=true", "--filter", "name=^[0-9a-f]+$").Prints("")

	p.Holdfast("up", "--renew-anon-volumes").OK()
	wantVersion("kept", "2")
	p.WantToken("kept", "/data", token)
}

func TestRenewingADatabaseNeedsConsent(t *testing.T) {
	p := project(t, `
		services:
		  app: {<<: *quick, image: localhost/sqlite, volumes: [/db]}`)
	p.Holdfast("up").OK()
	p.SQLite("app", "/db/app.db", "create table t(x); insert into t values ('row')")
	p.Holdfast("up", "-V").Exits(3, "SQLite", "--yes")
	p.Holdfast("up", "-V", "--yes").OK()
	p.Exec("app", "ls", "/db").Prints("")
	p.Holdfast("rollback", "--yes").OK()
	p.Exec("app", "sqlite3", "/db/app.db", "select x from t").Prints("row")
}
