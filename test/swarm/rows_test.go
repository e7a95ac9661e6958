package swarm

import (
	"fmt"
	"os"
	"testing"

	"github.com/holdfast/holdfast/internal/testbed"
)

func TestRowsOutliveARedeployADrainAMoveAndARollback(t *testing.T) {
	t.Parallel()
	s := newShop(t)
	s.Holdfast("stack", "up").OK("shop is up")
	s.commit()
	s.want(2, 1)
	s.Docker("stack", "ps", "shop").OK("shop_db.1", "shop_web.1")
	s.Docker("service", "logs", "shop_db").OK("ready to accept connections")
	s.Docker("service", "inspect", "--format", "{{.Spec.TaskTemplate.Placement.Constraints}}", "shop_web").Prints("[]")

	t.Log("the witness does notice a second writer")
	s.Node(1).Docker("run", "--rm", "--volume", s.Path("witness")+":/witness", "watched", "true").OK()
	if err := os.Remove(s.Path("witness/twice")); err != nil {
		t.Fatal(err)
	}

	t.Log("a redeploy, with a row that comes while the restore point is being taken")
	s.version(2)
	up := s.Hold("copied-live", "stack", "up")
	s.commit()
	up.Release().OK("restore point")
	s.want(2, 2)
	beforeUpgrade := s.rows
	s.commit()

	t.Log("the database's node knows its password, and not the other service's")
	s.Run("grep", "-rq", "hunter22", s.Node(2).Vault()).OK()
	s.Run("grep", "-rq", "only-for-web", s.Node(2).Vault()).Exits(1)

	t.Log("a drain")
	s.Docker("node", "update", "--availability", "drain", "node2").OK()
	s.waits("service db waits for node2, which has its data and is drained", "holdfast stack move db --to node3")
	wantNoVolume(t, "shop_rows", s.Node(1), s.Node(3))
	s.Docker("node", "update", "--availability", "active", "node2").OK()
	s.want(2, 2)

	t.Log("a move, with a row that comes after the first copy")
	s.Holdfast("stack", "move", "db", "--to", "node1").Exits(3, "constraints")
	move := s.Hold("staged", "stack", "move", "db", "--to", "node3")
	s.commit()
	move.Release().OK("Service db has moved to node3")
	s.want(3, 2)

	t.Log("a rollback to before the move and the upgrade, and its undoing")
	s.Holdfast("rollback", "--yes").OK()
	latest := s.rows
	s.rows = beforeUpgrade
	s.want(3, 1)
	s.Task("shop_web").Sh("echo $VERSION").Prints("1")
	s.Holdfast("rollback", "--yes").OK()
	s.rows = latest
	s.want(3, 2)
}

func TestRowsOutliveAPartitionDuringAMoveAndAKilledNode(t *testing.T) {
	t.Parallel()
	s := newShop(t)
	s.Holdfast("stack", "up").OK()
	s.commit()

	t.Log("the new node is cut off when the database has stopped")
	move := s.Hold("stopped", "stack", "move", "db", "--to", "node3")
	s.Node(3).Connect(false)
	move.Release().Exits(1, "stays")
	s.want(2, 1)
	s.commit()
	s.Node(3).Connect(true)
	s.AwaitNode(3, "ready")

	t.Log("its node is killed")
	s.Holdfast("snapshot").OK()
	s.Holdfast("push", "../copies").OK()
	token := s.Docker("service", "inspect", "--format", "{{index .Spec.TaskTemplate.ContainerSpec.Command 1}}", "shop_db").Text()
	s.Node(2).Kill()
	s.waits("service db waits for node2, which has its data and is down", "--from DEST")
	wantNoVolume(t, "shop_rows", s.Node(1))

	t.Log("it goes on from the copy, on the node that the failed move had left one on")
	recovery := []string{"stack", "move", "db", "--to", "node3", "--from", "../copies"}
	s.Holdfast(recovery...).Exits(3, "gone for good")
	s.Holdfast(append(recovery, "--yes")...).OK()
	s.want(3, 1)
	s.commit()

	t.Log("the old node returns")
	s.Node(2).Start()
	s.AwaitNode(2, "ready")
	s.want(3, 1)
	s.Holdfast("stack", "up").OK("up to date")
	s.Holdfast("status").OK("old copy")
	s.Node(2).Docker("run", "--rm", "--volume", "holdfast-guard-shop.db.1:/.holdfast", "--volume", "shop_rows:/var/lib/postgresql/data",
		"--entrypoint", "/.holdfast/guard", "watched", token, "true").Exits(78, "it has moved to node3")
}

func TestPlainSwarmStartsEmptyAfterADrain(t *testing.T) {
	t.Parallel()
	swarm := testbed.NewSwarm(t)
	p := swarm.Project("shop")
	p.Write("compose.yaml", `
		services:
		  db:
		    image: localhost/postgres
		    environment: {POSTGRES_PASSWORD: hunter22}
		    volumes: [rows:/var/lib/postgresql/data]
		    deploy: {placement: {constraints: [node.role == worker]}}
		volumes:
		  rows:
		`)
	swarm.Node(2).Load(testbed.Postgres)
	swarm.Node(3).Load(testbed.Postgres)
	p.Docker("stack", "deploy", "--compose-file", "compose.yaml", "--resolve-image", "never", "shop").OK()
	first := swarm.Task("shop_db")
	first.Postgres("create table orders (n int); insert into orders values (1)")
	p.Docker("node", "update", "--availability", "drain", fmt.Sprint("node", first.Node)).OK()
	testbed.Eventually(t, "the task to be elsewhere", func() bool { return swarm.Task("shop_db").Node != first.Node })
	if tables := swarm.Task("shop_db").Postgres("select count(*) from pg_tables where tablename = 'orders'"); tables != "0" {
		t.Fatal("plain Swarm kept the rows, so the other tests show nothing")
	}

	t.Log("Holdfast points out the volume that was left behind")
	p.Holdfast("plan").Exits(3, "holdfast stack adopt", "has files under the name of the storage of service db too")
}
