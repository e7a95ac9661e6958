package offhost

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/holdfast/holdfast/internal/fault"
	"github.com/holdfast/holdfast/internal/receipt"
	"github.com/holdfast/holdfast/internal/repo/backend/s3/s3test"
	"github.com/holdfast/holdfast/internal/testbed"
)

const password = "what a person chose"

func exits(p *testbed.Project, status int, args ...string) (r receipt.Receipt) {
	p.Holdfast(append(args, "--json")...).Exits(status).JSON(&r).Omits(password, s3test.Secret)
	return r
}

// recipes returns the shell blocks of the page on recovery, less the first, which names a destination.
func recipes(t *testing.T) (withHoldfast, withRestic string) {
	page, err := os.ReadFile(testbed.Path(t, "docs/recovery.md"))
	testbed.Must(t, err)
	blocks := regexp.MustCompile("(?s)```sh\n(.*?)```").FindAllStringSubmatch(string(page), -1)
	if len(blocks) != 3 {
		t.Fatalf("the page has %d blocks", len(blocks))
	}
	return blocks[1][1], blocks[2][1]
}

func TestPostgresOutlivesItsHost(t *testing.T) {
	t.Parallel()
	server := s3test.Start()
	defer server.Close()
	dest, passwordFile := server.Address("backups"), filepath.Join(t.TempDir(), "password")
	testbed.Must(t, os.WriteFile(passwordFile, []byte(password+"\n"), 0o600))
	user := func(e *testbed.Engine, folder string) *testbed.Project {
		p := e.Project(folder)
		for name, value := range s3test.Env {
			p.Setenv(name, value)
		}
		p.Setenv("DEST", dest)
		p.Setenv("PASSWORD_FILE", passwordFile)
		p.Setenv("PATH", testbed.Path(t, "bin")+":"+os.Getenv("PATH"))
		return p
	}

	e := testbed.NewEngine(t)
	e.Derive("shop-db", "FROM "+testbed.Postgres, "ENV BUILT=here")
	p := user(e, "shop")
	p.Write("compose.yaml", `
		services:
		  db:
		    image: shop-db
		    network_mode: none
		    environment: [POSTGRES_USER, POSTGRES_INITDB_ARGS]
		    volumes: [db:/var/lib/postgresql/data]
		volumes: {db: {}}`)
	p.Write(".env", "POSTGRES_USER=keeper\n")
	p.Holdfast("up").OK()
	p.Postgres("db", "create table orders as select n, md5(n::text) from generate_series(1, 20000) n")
	const sum = "select count(*), md5(string_agg(md5, '' order by n)) from orders"
	want := p.Postgres("db", sum)
	p.Holdfast("snapshot").OK()
	if r := exits(p, 0, "push", dest, "--password-file", passwordFile); len(r.Points) != 1 || len(r.Notes) > 0 {
		t.Fatalf("the push did %+v", r)
	}
	testbed.Must(t, os.RemoveAll(p.Dir))

	withHoldfast, withRestic := recipes(t)
	for _, recipe := range []string{withHoldfast, withRestic} {
		e.Destroy()
		e.Start()
		p := user(e, "new")
		p.Run("sh", "-ec", recipe).OK()
		if got := p.In("shop").Postgres("db", sum); got != want {
			t.Fatalf("the orders are %s, want %s, after:\n%s", got, want, recipe)
		}
	}
}

func TestAFolderFromAnotherMachine(t *testing.T) {
	t.Parallel()
	p := testbed.Borrow(t).Project("shop")
	p.Write("compose.yaml", `
		services:
		  app: {image: localhost/busybox, network_mode: none, volumes: [data:/data, media:/media]}
		volumes: {data: {}, media: {x-holdfast: {class: bulk}}}`)
	dest := p.Path("../copies")
	p.Holdfast("push", dest).Exits(2, "--password-file")
	p.Setenv("HOLDFAST_PASSWORD", password)
	p.Holdfast("up").OK()
	p.Sh("app", "head -c 12000000 /dev/urandom >/data/large").OK()
	data, media := p.PutToken("app", "/data"), p.PutToken("app", "/media")
	p.Holdfast("status", "--max-age", "1h").Exits(1, "no complete restore point")
	p.Holdfast("snapshot").OK()

	// The first push asks on a terminal, twice.
	typed := p.WithEnv("HOLDFAST_PASSWORD", "").WithStdin(strings.Repeat(password+"\n", 2))
	typed.Run("script", "-qec", fault.Shell(testbed.Path(t, "bin/holdfast"), "push", dest), "/dev/null").OK("New password", "shop_media is bulk", "--bulk")
	p.WithEnv("HOLDFAST_PASSWORD", "another").Holdfast("push", dest, "--bulk").Exits(2, "password does not open")
	var r receipt.Receipt
	if p.HoldfastApart("push", dest, "--bulk", "--json").JSON(&r); len(r.Points) != 1 || len(r.SkippedVolumes)+len(r.Notes) > 0 || r.CopiedBytes > 100_000 {
		t.Fatalf("the push of a bulk volume did %+v", r)
	}
	p.Holdfast("status", "--max-age", "1h").OK("Off-host", dest)
	p.Holdfast("status", "--max-age", "1ms").Exits(1, "newest off-host point is")

	// Its disk is not mounted.
	testbed.Must(t, os.Rename(dest, dest+".away"))
	if r := exits(p, 3, "push", dest); r.Refusals[0].Code != fault.Missing {
		t.Fatalf("the push gave %+v", r)
	}
	testbed.Must(t, os.Rename(dest+".away", dest))

	noEngine := p.WithEnv("DOCKER_HOST", "unix://"+p.Path("none.sock"))
	noEngine.Holdfast("verify", dest, "--sample", "1%").OK("2 restore points", "that were read")
	noEngine.Holdfast("prune", "--from", dest, "--keep", "1").OK("Deleted 1")
	noEngine.Holdfast("snapshots", dest).OK("PROJECT", "push").Omits("snapshot ")

	other := testbed.Borrow(t).Project("elsewhere")
	other.Setenv("HOLDFAST_PASSWORD", password)
	other.Holdfast("prune", "--from", dest, "--lineage", "dev").Exits(2, "whose lineage")
	other.Holdfast("pull", dest, "--lineage", "dev").Exits(2, "whose lineage")
	other.HoldfastApart("pull", dest).OK("Pulled 1", "of shop")
	other.HoldfastApart("restore").OK()
	other.HoldfastApart("up").OK()
	other.WantToken("app", "/data", data)
	other.WantToken("app", "/media", media)

	// A whole push through the engine, to a second destination, which then rots.
	second := other.Path("../second")
	other.HoldfastApart("push", second).OK("Pushed 1")
	packs, err := filepath.Glob(second + "/data/*/*")
	testbed.Must(t, err)
	testbed.Must(t, os.Truncate(packs[0], 10))
	failed := exits(other, 1, "verify", second, "--quick")
	if !slices.ContainsFunc(failed.Damage, func(d receipt.Damage) bool { return d.Point != "" }) {
		t.Fatalf("verify found %+v", failed.Damage)
	}
	exits(other, 0, "push", second)
	other.Holdfast("prune", "--from", second).OK()
	other.Holdfast("verify", second).OK("no damage")
}

func TestARecoveryTakesNothingForTheProjectsOwn(t *testing.T) {
	t.Parallel()
	p := testbed.Borrow(t).Project("shop")
	p.Setenv("HOLDFAST_PASSWORD", password)
	// As with a file server, nothing shows of this volume until it is mounted.
	p.Run("mkdir", "lower", "upper", "work").OK()
	p.Write("compose.yaml", `
		services: {app: {image: localhost/busybox, network_mode: none, volumes: [data:/data]}}
		volumes: {data: {driver_opts: {type: overlay, device: overlay, o: "lowerdir=${AT}/lower,upperdir=${AT}/upper,workdir=${AT}/work"}}}`)
	p.Setenv("AT", p.Dir)
	p.Holdfast("up").OK()
	p.Sh("app", "echo right >/data/word").OK()
	p.Holdfast("down").OK()
	p.Holdfast("snapshot").OK()
	p.Holdfast("push", "../main").OK()
	p.Holdfast("down", "--volumes", "--yes").OK()
	p.Write("upper/word", "stale\n")

	other := p.On(testbed.Borrow(t))
	other.Holdfast("pull", "../main", "--all").OK()
	other.Holdfast("restore").Exits(1, "1 to rewrite", "--yes")
	other.Holdfast("up").Exits(3, "restore --volume shop_data", "adopt shop_data")
	var restored receipt.Receipt
	other.Holdfast("restore", "--volume", "shop_data", "--yes", "--json").OK().JSON(&restored)
	if word := p.Read("upper/word"); word != "right\n" {
		t.Fatalf("the volume has %q", word)
	}
	other.Holdfast("restore", restored.RestorePoint.ID, "--volume", "shop_data", "--target", p.Path("found")).OK()
	if word := p.Read("found/word"); word != "stale\n" {
		t.Fatalf("of the files that were found, the restore point has %q", word)
	}
	other.Holdfast("up").OK()

	side := p.In("../side")
	side.Write("compose.yaml", "services: {web: {image: localhost/busybox, network_mode: none, volumes: [data:/data]}}\nvolumes: {data: {}}")
	side.Holdfast("dev", "up").OK()
	side.Holdfast("--lineage", "dev", "snapshot").OK()
	side.Holdfast("--lineage", "dev", "push", "../dev").OK()
	empty := other.In("../empty")
	empty.Holdfast("pull", "../dev").OK()
	empty.Holdfast("restore").Exits(3, "only main is recovered")
}
