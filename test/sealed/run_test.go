package sealed

import (
	"fmt"
	"testing"

	"github.com/holdfast/holdfast/internal/fault"
	"github.com/holdfast/holdfast/internal/receipt"
	"github.com/holdfast/holdfast/internal/testbed"
)

const app = "shop-app-1"

// release seals a version of the shop.
func release(p *testbed.Project, tag, command, key string) {
	p.Write("compose.yaml", fmt.Sprintf(`
		services:
		  web: {image: localhost/busybox, command: %s, volumes: ["%s:/data", "books:/books"]}
		volumes: {%[2]s: {}, books: {name: ledger}}`, command, key))
	p.Holdfast("seal", "web", "--tag", tag).OK()
}

func TestRunLivesAsAProjectDoes(t *testing.T) {
	workshop := testbed.ParallelProject(t, "workshop", "")
	release(workshop, "acme/shop:1", "idle", "db")
	release(workshop, "acme/shop:2", `[sh, -c, 'echo ruined >/data/token; echo "$$DSN"; exit 1']`, "db")
	p := workshop.In("../elsewhere")
	p.Write("shop.env", "MODE=a $b")
	flags := []string{"-e", "DSN=hunter2", "--env-file", "shop.env", "--publish", "8080:80", "--restart", "no"}

	p.Holdfast(append([]string{"run", "acme/shop:1"}, flags...)...).OK("shop is up")
	p.Docker("inspect", "--format", "{{.Config.Env}} {{.HostConfig.PortBindings}} {{.Mounts}}", app).OK("MODE=a $b", "DSN=hunter2", "8080", "shop_db", "ledger")
	token := put(p, app, "/data")
	p.Holdfast("run", "-p", "shop").OK("up to date")
	for _, folder := range []*testbed.Project{p, workshop} {
		folder.Holdfast("-p", "shop", "plan").OK("acme/shop:1  keep", "shop_db")
	}

	var failed receipt.Receipt
	p.Holdfast(append([]string{"run", "acme/shop:2", "--json"}, flags...)...).Exits(1, "[secret]").Omits("hunter2").JSON(&failed)
	// From here on, in the folder of a Compose project that has nothing to do with it.
	follow(t, workshop, failed.WaysOut[0]).Exits(3, "--yes")
	workshop.Holdfast("-p", "shop", "rollback", "--yes").OK()
	want(p, app, "/data", token)
	workshop.Holdfast("-p", "shop", "status").OK("from a sealed image", "acme/shop:1", "shop_db")
	workshop.Holdfast("-p", "shop", "up").Exits(3, "runs a sealed image")
	workshop.WithEnv("COMPOSE_PROJECT_NAME", "shop").Holdfast("down", "--volumes", "--yes").Exits(3, "runs a sealed image")
	p.Docker("tag", "acme/shop:1", "other/shop:1").OK()
	p.Holdfast("run", "other/shop:1").Exits(3, "another repository")

	workshop.Holdfast("-p", "shop", "down", "--volumes", "--yes").OK("Deleted shop_db", "Kept ledger")
	p.Docker("ps", "--all", "--quiet", "--filter", "name="+app).Prints("")
}

func TestWaysOutNeedNoFile(t *testing.T) {
	workshop := testbed.ParallelProject(t, "workshop", "")
	release(workshop, "shop:1", "idle", "db")
	release(workshop, "shop:2", "idle", "store")
	p := workshop.In("../elsewhere")
	p.Docker("run", "--rm", "--network", "none", "-v", "ledger:/books", "-v", "/data", testbed.Busybox, "sh", "-c", "echo earlier >/books/token").OK()

	way := refused(t, p, fault.NotEnrolled, "run", "shop:1", "-eDSN=hunter2").WaysOut[0]
	if way.Command != "holdfast run shop:1 -eDSN --json --adopt" {
		t.Errorf("the way out is %s", way.Command)
	}
	follow(t, p.WithEnv("DSN", "hunter2"), way).OK()
	want(p, app, "/books", "earlier")
	token := put(p, app, "/data")

	follow(t, p, refused(t, p, fault.PathChanged, "run", "shop:2").WaysOut[0]).OK("shop_store")
	want(p, app, "/data", token)

	p.Holdfast("-p", "shop", "snapshot").OK()
	put(p, app, "/data")
	p.Holdfast("-p", "shop", "restore", "--yes").OK()
	want(p, app, "/data", token)

	way = refused(t, p, fault.OtherOwner, "run", "shop:2", "-p", "second").WaysOut[0]
	if way.Command != "holdfast run shop:2 -p second --json --volume second_books:/books" {
		t.Errorf("the way out is %s", way.Command)
	}
}
