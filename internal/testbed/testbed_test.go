package testbed_test

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/holdfast/holdfast/internal/testbed"
)

func gone(path string) bool {
	_, err := os.Lstat(path)
	return errors.Is(err, fs.ErrNotExist)
}

// Not parallel, so that the second borrower gets the first one's engine.
func TestBorrowedEngineIsWiped(t *testing.T) {
	var first, busybox string
	t.Run("litter", func(t *testing.T) {
		e := testbed.Borrow(t)
		p := e.Project("litter")
		first, busybox = e.Dir, p.Docker("images", "-q", testbed.Busybox).Text()
		e.Derive("app:1", "VOLUME /data")
		p.Docker("network", "create", "extra").OK()
		p.Docker("volume", "create", "-o", "size=0", "kept").OK()
		p.Docker("run", "-d", "--name", "frozen", "--network", "extra", "-v", "kept:/kept", "app:1").OK()
		p.Docker("pause", "frozen").OK()
		p.Docker("tag", "app:1", testbed.Busybox).OK()
		p.Write(filepath.Join(e.Vault(), "ledger"), "x")
	})

	e := testbed.Borrow(t)
	if e.Dir != first {
		t.Fatalf("got engine %s, want %s again", e.Dir, first)
	}
	p := e.Project("next")
	p.Docker("ps", "-aq").Prints("")
	p.Docker("volume", "ls", "-q").Prints("")
	p.Docker("network", "ls").OK().Omits("extra")
	p.Docker("images", "-q", "app").Prints("")
	p.Docker("images", "-q", testbed.Busybox).Prints(busybox)
	if !gone(e.Vault()) {
		t.Error("the vault is still there")
	}
}

func TestRestartIsLikeAReboot(t *testing.T) {
	t.Parallel()
	e := testbed.NewEngine(t)
	p := e.Project("boot")
	p.Write("compose.yaml", `
		services:
		  deaf: {image: localhost/busybox, restart: unless-stopped, command: sleep 999}
		  stopped: {image: localhost/busybox, restart: unless-stopped}
		  plain: {image: localhost/busybox}
		  web: {image: localhost/busybox, restart: always, init: true, command: httpd -f -h /www, ports: ["8080:80"], volumes: [./www:/www]}`)
	p.Write("www/index.html", "before")
	p.Compose("up", "-d").OK()
	p.Compose("stop", "stopped").OK()

	e.Restart(func() {
		p.Docker("ps").Exits(1)
		p.Write("www/index.html", "after")
	})

	p.Compose("ps", "--format", "{{.Service}}").Prints("deaf\nweb")
	testbed.Eventually(t, "the published port", func() bool {
		return e.InNetwork("busybox", "wget", "-qO-", "http://127.0.0.1:8080/").Stdout == "after"
	})
}

func TestExampleKeepsRowsAndTokens(t *testing.T) {
	t.Parallel()
	p := testbed.Borrow(t).Project("shop")
	p.Copy("examples/shop")
	p.Compose("up", "--wait").OK()
	p.Postgres("db", "create table t as select generate_series(1, 7) n")
	p.SQLite("app", "/data/shop.db", "insert into carts (item) values ('rope')")
	token := p.PutToken("app", "/data")

	p.Compose("up", "--wait", "--force-recreate").OK()

	if got := p.Postgres("db", "select count(*), max(n) from t"); got != "7|7" {
		t.Errorf("PostgreSQL returned %q", got)
	}
	p.Exec("db", "pg_amcheck", "-U", "shop", "--install-missing", "shop").OK()
	p.Engine.InNetwork("busybox", "wget", "-qO-", "http://127.0.0.1:8080/cgi-bin/carts").Prints("1|rope")
	p.WantToken("app", "/data", token)
	p.WantToken("app", "/tmp", "")
}

func TestCommandsInheritNoSettings(t *testing.T) {
	t.Setenv("COMPOSE_PROJECT_NAME", "leaked")
	p := testbed.Borrow(t).Project("env")
	p.WithEnv("EXTRA", "1").Run("env").OK("EXTRA=1", "HOME="+p.Home, "HOLDFAST_SETTLE=200ms").Omits("leaked")
	p.Run("env").OK().Omits("EXTRA")
}

func TestRunReportsAFailedAssertionAndCleansUp(t *testing.T) {
	t.Parallel()
	var dir string
	err := testbed.Run(func(bed testbed.T) {
		e := testbed.NewEngine(bed)
		dir = e.Dir
		e.Project("fails").Run("sh", "-c", "echo oops; exit 3").OK()
		t.Error("the body went on after a failed assertion")
	})
	if err == nil || !strings.Contains(err.Error(), "exit 3 after") {
		t.Errorf("Run returned %v", err)
	}
	if !gone(dir) {
		t.Errorf("%s is still there", dir)
	}
}

// The test runs itself again, as the victim.
func TestKilledProcessLeavesNothing(t *testing.T) {
	t.Parallel()
	p := testbed.Borrow(t).Project("kill")
	if report := os.Getenv("TESTBED_VICTIM"); report != "" {
		id := p.Docker("run", "-d", testbed.Busybox).Text()
		p.Write(report, p.Engine.Dir+" "+p.Docker("inspect", "-f", "{{.State.Pid}}", id).Text())
		if err := syscall.Kill(os.Getpid(), syscall.SIGKILL); err != nil {
			t.Fatal(err)
		}
	}
	self, err := os.Executable()
	if err != nil {
		t.Fatal(err)
	}
	p.WithEnv("TESTBED_VICTIM", p.Path("report")).In(testbed.Path(t, ".")).
		Run(self, "-test.run", "^"+t.Name()+"$").Exits(128 + int(syscall.SIGKILL))

	engine, container, _ := strings.Cut(p.Read("report"), " ")
	testbed.Eventually(t, "the victim's folder and container to go", func() bool {
		return gone(filepath.Dir(engine)) && gone("/proc/"+container)
	})
	if strings.Contains(p.Read("/proc/self/mounts"), engine) {
		t.Errorf("something is still mounted under %s", engine)
	}
}

func TestEngineScriptRefusesOtherFolders(t *testing.T) {
	t.Parallel()
	p := testbed.Borrow(t).Project("mine")
	p.Write("precious", "data")
	script := testbed.Path(t, "scripts/engine")
	p.Run(script, "start", ".").Exits(1, "neither empty nor an engine's folder")
	p.Run(script, "destroy", ".").Exits(1, "not an engine's folder")
	p.Run("ls", "-A").Prints("precious")
}
