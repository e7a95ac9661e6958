package doctor

import (
	"strings"
	"testing"

	"github.com/holdfast/holdfast/internal/testbed"
)

const fill = "create table t(x); insert into t values ('kept')"

func wantRow(t *testing.T, p *testbed.Project, file string) {
	t.Helper()
	if got := p.SQLite("app", file, "select x from t"); got != "kept" {
		t.Fatalf("%s holds %q", file, got)
	}
}

func TestFixesMakeAPlainProjectSafe(t *testing.T) {
	t.Parallel()
	e := testbed.Borrow(t)
	e.Derive("app:1", "FROM "+testbed.SQLite, "VOLUME /srv/app/data")
	p := e.Project("shop")
	p.Write("compose.yaml", service("app:1")+"    volumes: [meant:/srv/app, uploads:/uploads, ./reports:/reports]\nvolumes: {meant: , uploads: }\n")
	p.Run("git", "init", "-q").OK()
	p.Compose("up", "-d").OK()
	tokens := map[string]string{}
	for _, dir := range []string{"/srv/app/data", "/uploads", "/reports"} {
		tokens[dir] = p.PutToken("app", dir)
	}
	p.Sh("app", `mkdir /state; sqlite3 /state/app.db "`+fill+`"; echo noise >/tmp/app.log`).OK()

	unchangedBy(t, p, func() {
		for line := range strings.Lines(p.Holdfast("doctor").OK("app:/state (SQLite)", "down then up", "git clean").Omits("\x1b", "app.log").Stdout) {
			if len(line) > 81 {
				t.Errorf("too wide: %q", line)
			}
		}
	})
	found := want(t, examine(p), "high writable-layer", "high mount-misses-data", "medium in-checkout", "medium unpinned")
	follow(t, p, found[0]) // its deploy also names the anonymous volume, and pins the rest
	follow(t, p, found[2])
	want(t, examine(p), "none protected")

	p.Compose("down", "-v")
	p.Docker("volume", "prune", "-f").OK()
	p.Run("git", "clean", "-ffdx", "reports").OK()
	unchangedBy(t, p, func() { found = want(t, examine(p), "high missing", "none protected") })
	found[0].Fix = found[0].Fix[1:] // the first is for an absent disk
	found[0].Fix[0].Command += " --yes"
	follow(t, p, found[0])
	p.Holdfast("up").OK()
	wantRow(t, p, "/state/app.db")
	for dir, token := range tokens {
		p.WantToken("app", dir, token)
	}
}

func TestOrphanGoesBackToItsOwner(t *testing.T) {
	t.Parallel()
	e := testbed.Borrow(t)
	e.Derive("notes:1", "FROM "+testbed.SQLite, "VOLUME /data")
	p := e.Project("notes")
	p.Write("compose.yaml", service("notes:1"))
	want(t, examine(p), "low anonymous") // never started
	p.Compose("up", "-d").OK()
	p.SQLite("app", "/data/notes.db", fill)
	p.Compose("down").OK()
	p.Compose("up", "-d").OK()

	found := want(t, examine(p.In("../elsewhere"), "--all"), "medium orphan")[0]
	if d := found.Data[0]; found.Project != "notes" || d.LikelyOwner != "app:/data" || d.Database != "SQLite" || d.Bytes == 0 {
		t.Fatalf("got %+v", found)
	}
	follow(t, p, found)
	p.Compose("down").OK()
	p.Compose("up", "-d").OK()
	wantRow(t, p, "/data/notes.db")
}

func TestEngineWideFixRunsFromAnywhere(t *testing.T) {
	t.Parallel()
	p := testbed.Borrow(t).Project("my app")
	p.Write("prod.yaml", service(testbed.Busybox)+"    volumes: [data:/data]\nvolumes: {data: }\n")
	p = p.WithEnv("COMPOSE_FILE", "prod.yaml").WithEnv("COMPOSE_PROJECT_NAME", "live")
	p.Compose("up", "-d").OK()
	token := p.PutToken("app", "/data")
	away := p.In("../elsewhere")
	away.Unsetenv("COMPOSE_FILE")
	away.Unsetenv("COMPOSE_PROJECT_NAME")

	away.Holdfast("doctor").Exits(2, "--all")
	follow(t, away, want(t, examine(away, "--all"), "medium unpinned")[0])
	want(t, examine(away, "--all"), "low unguarded")
	p.Compose("down", "-v")
	p.Compose("up", "-d").OK()
	p.WantToken("app", "/data", token)
}

func TestSingleFileDatabaseKeepsItsRows(t *testing.T) {
	t.Parallel()
	p := testbed.Borrow(t).Project("one")
	p.Write("db/app.db", "")
	p.Write("compose.yaml", service(testbed.SQLite)+"    volumes: [./db/app.db:/data/app.db]\n")
	p.Compose("up", "-d").OK()
	p.Sh("app", `sqlite3 /data/app.db "pragma journal_mode=wal" ".dbconfig no_ckpt_on_close on" "`+fill+`"; test -s /data/app.db-wal`).OK()

	found := want(t, examine(p), "high single-file-database")[0]
	p.Write("compose.yaml", service(testbed.SQLite)) // the edit takes the place of the mount
	follow(t, p, found)
	p.Holdfast("up", "--force-recreate").OK()
	wantRow(t, p, "/data/app.db")
}

func TestAnAbsentFolderIsReportedAndNotMade(t *testing.T) {
	t.Parallel()
	p := testbed.Borrow(t).Project("disk")
	p.Write("compose.yaml", service(testbed.Busybox)+"    volumes: [./data:/data, './conf:/conf:ro']\n")
	p.Compose("up", "-d").OK()
	token := p.PutToken("app", "/data")
	p.PutToken("app", "/layer")
	p.Compose("stop").OK()
	p.Run("sh", "-ec", "mv data away; rmdir conf").OK()

	unchangedBy(t, p, func() { p.Holdfast("doctor").OK("the folder is gone").Omits("was not read") })
	found := want(t, examine(p), "high missing", "low files-in-container")[0]
	p.Run("mv", "away", "data").OK()
	unchangedBy(t, p, func() { p.Holdfast("doctor").OK().Omits("was not read") })
	follow(t, p, found)
	p.WantToken("app", "/data", token)
}
