package swarm

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/holdfast/holdfast/internal/cli"
	"github.com/holdfast/holdfast/internal/receipt"
	"github.com/holdfast/holdfast/internal/testbed"
)

func TestMain(m *testing.M) { testbed.Main(m.Run, cli.Run) }

// watched is PostgreSQL that holds a lock on a file of this machine for as long as it runs, on whichever
// node. One that cannot get the lock is a second writer, and says so.
const watched = `ENTRYPOINT ["sh", "-c", "exec 9>>/witness/lock; flock -n 9 || hostname >>/witness/twice; exec docker-entrypoint.sh \"$@\"", "sh"]`

// shop is a stack with a database, and a count of the rows that it has committed.
type shop struct {
	*testbed.Project
	*testbed.Swarm
	t    *testing.T
	rows int
}

func newShop(t *testing.T) *shop {
	t.Helper()
	swarm := testbed.NewSwarm(t)
	s := &shop{Project: swarm.Project("shop"), Swarm: swarm, t: t}
	s.Setenv("HOLDFAST_PASSWORD", "off the host")
	s.Write("witness/lock", "")
	s.Run("chmod", "-R", "a+rwX", "witness").OK()
	s.Engine.Load(testbed.Tools)
	s.Engine.Derive("watched", "FROM "+testbed.Postgres, "COPY --from="+testbed.Tools+" /usr/bin/flock /usr/local/bin/", watched, `CMD ["postgres"]`)
	s.version(1)
	return s
}

// version writes the file. start-first would give the database two writers, were it obeyed.
func (s *shop) version(n int) {
	s.Write("compose.yaml", fmt.Sprintf(`
		services:
		  db:
		    image: watched
		    environment: {POSTGRES_PASSWORD: hunter22, VERSION: "%d"}
		    volumes: [rows:/var/lib/postgresql/data, ./witness:/witness]
		    x-holdfast: {ephemeral: [/witness]}
		    deploy:
		      placement: {constraints: [node.role == worker]}
		      update_config: {order: start-first}
		      restart_policy: {delay: 500ms}
		  web:
		    image: localhost/busybox
		    environment: {VERSION: "%[1]d", TOKEN: only-for-web}
		volumes:
		  rows:
		`, n))
}

// commit adds a row, and counts it once the database has acknowledged it.
func (s *shop) commit() {
	s.t.Helper()
	s.Task("shop_db").Postgres("create table if not exists orders (n int); insert into orders values (1)")
	s.rows++
}

// want checks the database's node, version and rows, and that it has never had two writers.
func (s *shop) want(node, version int) {
	s.t.Helper()
	db := s.Task("shop_db")
	got := fmt.Sprintf("node%d version %s rows %s", db.Node, db.Sh("echo $VERSION").Text(), db.Postgres("select count(*) from orders"))
	if want := fmt.Sprintf("node%d version %d rows %d", node, version, s.rows); got != want {
		s.t.Fatalf("the database is at %s, want %s", got, want)
	}
	if twice, err := os.ReadFile(s.Path("witness/twice")); err == nil {
		s.t.Fatalf("the database has had a second writer: %s", twice)
	}
}

// waits checks that the database has a task that waits, no container, and a status that says why.
func (s *shop) waits(texts ...string) {
	s.t.Helper()
	testbed.Eventually(s.t, "a pending task", func() bool {
		return strings.HasPrefix(s.Node(1).Docker("service", "ps", "--filter", "desired-state=running", "--format", "{{.CurrentState}}", "shop_db").Text(), "Pending") &&
			len(s.Tasks("shop_db")) == 0
	})
	s.Holdfast("status").Exits(3, texts...)
}

func wantNoVolume(t *testing.T, name string, engines ...*testbed.Engine) {
	t.Helper()
	for _, e := range engines {
		if _, err := os.Stat(e.VolumeDir(name)); err == nil {
			t.Fatalf("%s was made in %s", name, e.Dir)
		}
	}
}

func report(p *testbed.Project, args ...string) (r receipt.Receipt) {
	p.Holdfast(append(args, "--json")...).OK().JSON(&r)
	return r
}
