package lineage

import (
	"strings"
	"syscall"
	"testing"

	"github.com/holdfast/holdfast/internal/testbed"
)

const migrating = `
	services:
	  db:
	    image: localhost/postgres
	    environment: {POSTGRES_PASSWORD: example}
	    volumes: [db:/var/lib/postgresql/data]
	    healthcheck: {test: [CMD, pg_isready, -h, 127.0.0.1], interval: 200ms, retries: 300}
	  migrate:
	    build: .
	    image: migrate
	    environment: {PGPASSWORD: example}
	    depends_on: {db: {condition: service_healthy}}
	volumes: {db: {}}`

func migration(sql string) string {
	return "FROM localhost/postgres\n" + `ENTRYPOINT ["psql", "-h", "db", "-U", "postgres", "-v", "ON_ERROR_STOP=1", "-c", "` + sql + `"]` + "\nCMD []\n"
}

func TestAFailingMigrationIsCaughtWhileMainServes(t *testing.T) {
	p := testbed.ParallelProject(t, "shop", migrating)
	p.Write("Dockerfile", migration("create table if not exists users (email text)"))
	p.Holdfast("up").OK()
	p.Docker("wait", p.Container("migrate")).Prints("0")
	p.Postgres("db", "insert into users values ('a'), ('a')")
	db, image := p.Container("db"), p.Docker("images", "-q", "migrate").Text()
	client := p.Start("docker", "compose", "exec", "-T", "db", "sh", "-ec",
		`until [ -e /tmp/stop ]; do PGPASSWORD=example psql -qAt -U postgres -h 127.0.0.1 -c "select 'served ' || count(*) from users"; sleep 0.05; done`)
	client.Await("served 2")

	// It would pass on an empty database, or if nobody waited for it.
	p.Write("Dockerfile", migration("select pg_sleep(1); create unique index on users (email)"))
	failed := p.Report(1, "up", "--build", "--rehearse", "--rollback-on-failure")
	if logs := strings.Join(failed.Logs, "\n"); !strings.Contains(logs, "duplicated") || failed.Rehearsal.Passed || failed.Changed {
		t.Fatalf("the rehearsal is reported as %+v, with the logs %s", failed, logs)
	}
	p.Docker("images", "-q", "migrate").Prints(image)
	if left := leftovers(p, "rehearsal"); left != "" {
		t.Fatalf("left behind:\n%s", left)
	}

	p.Write("Dockerfile", migration("alter table users add column name text"))
	const check = `test "$(docker compose exec -T db psql -qAt -U postgres -c 'update users set name = email' -c 'select count(name) from users')" = 2`
	passed := p.Report(0, "up", "--build", "--rehearse", "--check", check)
	if len(passed.Changes) == 0 || passed.Changes[0].Modified == 0 || passed.Rehearsal.StartMillis == 0 {
		t.Fatalf("the rehearsal is reported as %+v, with the changes %+v", passed.Rehearsal, passed.Changes)
	}
	p.Docker("wait", p.Container("migrate")).Prints("0")
	p.Sh("db", "touch /tmp/stop").OK()
	client.Wait().OK().Omits("served 0", "served 1", "error")
	if got := p.Postgres("db", "select count(*), count(name) from users"); got != "2|0" || p.Container("db") != db {
		t.Fatalf("main has %s, want its two rows, migrated and not written to by the check, in the same container", got)
	}
}

func TestARehearsalIsClearedAwayHoweverItEnds(t *testing.T) {
	p := testbed.ParallelProject(t, "shop", `
		services:
		  app: {image: localhost/busybox, network_mode: none, volumes: [data:/data, ./files:/files, /scratch]}
		  side: {image: localhost/busybox, network_mode: none, volumes: [./files/inner:/inner]}
		volumes: {data: {name: precious}}`)
	p.Holdfast("up").OK()
	token := p.PutToken("app", "/files")
	p.PutToken("app", "/data")
	p.PutToken("app", "/scratch")
	inner := p.PutToken("side", "/inner")
	unchanged := mainAsItIs(t, p, p.Path("files"), p.Engine.VolumeDir("precious"))
	gone := func() bool { return leftovers(p, "rehearsal") == "" }

	const check = "docker compose exec -T app test ! -e /scratch/token && docker compose run --rm -T app sh -c 'cat /files/token /files/inner/token; rm /files/token /data/*; exit 7'"
	p.Holdfast("rehearse", "app", "--renew-anon-volumes", "--keep", "--check", check).Exits(1, token, inner, "exit status 7", "1 removed")
	for _, step := range []string{"cloned", "enrolled", "Running the check"} {
		killed := p.StartHoldfast("rehearse", "--verbose", "--check", "sleep 2")
		killed.Await(step)
		killed.Signal(syscall.SIGKILL)
		testbed.Eventually(t, "the rehearsal killed at "+step+" to be gone", gone)
	}

	// By another path the binds are still main's, and come from its restore point.
	p.Run("ln", "-s", ".", "shop").OK()
	linked := p.Report(0, "rehearse", "--keep", "-f", "shop/compose.yaml")
	if len(linked.Changes) != 4 {
		t.Fatalf("want all four volumes compared with the point: %+v", linked.Changes)
	}
	kept := in(p, linked.Rehearsal.Project)
	p.Holdfast("up").OK()
	kept.WantToken("app", "/files", token)
	p.Holdfast("--lineage", "rehearsal", "down").OK()
	if !gone() {
		t.Fatalf("left behind:\n%s", leftovers(p, "rehearsal"))
	}
	unchanged()
}
