package guard

import (
	"fmt"
	"os"
	"strconv"
	"testing"

	"github.com/holdfast/holdfast/internal/guard"
	"github.com/holdfast/holdfast/internal/testbed"
)

func TestEngineBootsWithADiskAbsent(t *testing.T) {
	t.Parallel()
	e := testbed.NewEngine(t)
	p := e.Project("shop")
	p.Write("compose.yaml", quick+`
		x-app: &app {<<: *quick, restart: always, command: [sh, -c, "echo started >>/data/starts; exec idle"]}
		services:
		  bound: {<<: *app, volumes: [./disk/bound:/data]}
		  backed: {<<: *app, volumes: [backed:/data]}
		  other: {<<: *app, volumes: [plain:/data]}
		volumes:
		  plain: {}
		  backed: {driver: local, driver_opts: {type: none, o: bind, device: ./disk/backed}}`)
	// The bare mount point has the folder too, so Docker finds nothing wrong.
	p.Run("sh", "-ec", "mkdir -p disk/backed; truncate -s 16M disk.img; mkfs.ext4 -q disk.img; mount -o loop disk.img disk; mkdir disk/backed").OK()
	p.Holdfast("up").OK()
	tokens := map[string]string{}
	for _, service := range []string{"bound", "backed", "other"} {
		tokens[service] = p.PutToken(service, "/data")
	}

	e.Restart(func() { p.Run("umount", "disk").OK() })
	for service, volume := range map[string]string{"bound": p.Path("disk/bound"), "backed": "shop_backed"} {
		want := fmt.Sprintf(`the mount at "/data" must be %q, but it is other storage`, volume)
		testbed.Eventually(t, "the guard of "+service, func() bool { return p.Compose("logs", service).Says(want) })
	}
	p.Run("find", "disk", "-type", "f").Prints("")
	p.WantToken("other", "/data", tokens["other"])
	p.Docker("ps", "--filter", "name=holdfast-keeper", "--filter", "volume=shop_plain", "--format", "{{.State}}").Prints("running")
	p.Holdfast("up").Exits(3, "shop_backed", "disk/bound")

	p.Run("mount", "-o", "loop", "disk.img", "disk").OK()
	// Docker keeps the volume on the bare mount point for as long as one refused start overlaps the next.
	testbed.Eventually(t, "Docker to mount the volume anew", func() bool { return p.Holdfast("plan").Exit == 0 })
	p.Holdfast("up").OK()
	for service, token := range tokens {
		p.WantToken(service, "/data", token)
	}
}

func TestPathsWithEscapedCharacters(t *testing.T) {
	names := []string{"two words", "tab\there", "new\nline", `back\040slash`, "données é", "e\u0301", `it's "a", b=c#`}
	compose := "services:\n  app:\n    <<: *quick\n    user: nobody\n    volumes:\n"
	for _, name := range names {
		// Below /closed the guard cannot look, and reads the kernel's escaped list of mounts.
		for _, parent := range []string{"/open/", "/closed/"} {
			compose += fmt.Sprintf("      - {type: bind, source: %q, target: %q, bind: {create_host_path: true}}\n", "./"+name, parent+name)
		}
		compose += fmt.Sprintf("      - {type: volume, target: %q}\n", "/unnamed/"+name)
	}
	p := project(t, compose+"    image: closed\n")
	p.Engine.Derive("closed", "RUN mkdir -m 700 /closed")
	p.Holdfast("up").OK()
	p.Compose("stop").OK()

	var named []string
	for _, name := range names {
		swap(t, p.Path(name))
		named = append(named, fmt.Sprintf("the mount at %s must be %q", strconv.Quote("/open/"+name), p.Path(name)))
	}
	wantRefused(p, "shop-app-1", named...)
}

func TestGuardNeedsNothingOfItsContainer(t *testing.T) {
	p := project(t, `
		x-app: &app {<<: *quick, volumes: [./data:/data]}
		services:
		  scratch: {<<: *app, image: bare, user: "70", read_only: true, cap_drop: [ALL], security_opt: [no-new-privileges]}
		  powerless: {<<: *app, read_only: true, cap_drop: [ALL]}
		  init: {<<: *app, init: true, user: nobody}
		  linked: {<<: *app, image: linked}
		  borrower: {<<: *quick, volumes_from: [init]}`)
	p.Engine.Derive("bare", "FROM scratch", "COPY --from=localhost/busybox /bin/sleep /sleep", `CMD ["/sleep", "600"]`)
	p.Engine.Derive("linked", "RUN mkdir /real && ln -s /real /data")
	// None of the confined services may read the folder.
	testbed.Must(t, os.Mkdir(p.Path("data"), 0o700))
	testbed.Must(t, os.Chown(p.Path("data"), 99, 99))
	p.Holdfast("up").OK()
	p.Compose("stop").OK()

	undo := swap(t, p.Path("data"))
	for _, service := range []string{"scratch", "powerless", "init", "linked", "borrower"} {
		wantRefused(p, "shop-"+service+"-1", `"/data"`, p.Path("data"), guard.OptOut)
	}
	undo()
	p.Holdfast("up").OK()
}

func TestOptOut(t *testing.T) {
	p := project(t, `
		x-app: &app {<<: *quick, volumes: [./data:/data], command: echo ran}
		services:
		  out: {<<: *app, environment: {HOLDFAST_ALLOW_EPHEMERAL_STATE: 1}}
		  in: {<<: *app, environment: {HOLDFAST_ALLOW_EPHEMERAL_STATE: 0}}`)
	p.Holdfast("up").OK()
	p.Docker("wait", "shop-out-1", "shop-in-1").OK()
	swap(t, p.Path("data"))
	p.Docker("start", "--attach", "shop-out-1").Prints("ran")
	wantRefused(p, "shop-in-1", "other storage")
}

// A copy of a container stands for one that a stalled client creates late.
func TestSupersededOrUnmountedContainerDoesNotStart(t *testing.T) {
	p := project(t, `
		volumes: {data: {}}
		services:
		  app: {<<: *quick, volumes: [data:/data], environment: [VERSION]}`)
	p.WithEnv("VERSION", "1").Holdfast("up").OK()
	entrypoint := p.Docker("inspect", "--format", `{{join .Config.Entrypoint " "}}`, "shop-app-1").Fields()
	runCopy := func(volume string) testbed.Result {
		return p.Docker("run", "--rm", "--network", "none", "-v", "holdfast-guard-shop:"+guard.Dir+":ro", "-v", volume,
			"--entrypoint", entrypoint[0], testbed.Busybox, entrypoint[1], "echo", "ran")
	}
	runCopy("shop_data:/data").Prints("ran")
	runCopy("shop_data:/data/below").Exits(guard.ExitRefused, `"/data"`, "shop_data", "nothing is mounted there")
	runCopy("another:/data").Exits(guard.ExitRefused, "other storage")

	p.WithEnv("VERSION", "2").Holdfast("up").OK()
	runCopy("shop_data:/data").Exits(guard.ExitRefused, "superseded")
}

func TestNothingIsWrittenToAStandIn(t *testing.T) {
	p := project(t, `
		services:
		  app: {<<: *quick, volumes: [./data:/data], command: [sh, -c, "mkdir /once && exec idle; echo afresh >/data/token"]}`)
	p.Holdfast("up").OK()
	p.PutToken("app", "/data")
	p.Compose("stop").OK()
	p.Run("sh", "-ec", "mv data away; mkdir data").OK()
	started := p.Docker("start", "--attach", "shop-app-1")
	if written := p.Run("ls", "data").Text(); written != "" {
		t.Fatalf("the app ran on other storage, and wrote %s", written)
	}
	started.Exits(guard.ExitRefused, "other storage")
}

func TestEmptiedDatabaseDoesNotStart(t *testing.T) {
	p := project(t, `
		services:
		  app: {<<: *quick, image: localhost/sqlite, volumes: [./db:/db, ./inbox:/inbox]}`)
	p.Holdfast("up").OK()
	p.SQLite("app", "/db/app.db", "create table t(x)")
	p.PutToken("app", "/inbox")
	p.Holdfast("up").OK()

	p.Sh("app", "rm /inbox/*").OK()
	p.Compose("restart", "--timeout", "10").OK()
	p.Sh("app", "rm /db/*").OK()
	p.Compose("stop").OK()
	wantRefused(p, "shop-app-1", `"/db"`, "it is empty", "SQLite")
}

func TestUpDoesNotWaitOutARestartDelay(t *testing.T) {
	p := project(t, `
		services:
		  app: {<<: *quick, restart: always, volumes: [./data:/data]}`)
	p.Holdfast("up").OK()
	token := p.PutToken("app", "/data")
	p.Compose("stop").OK()
	undo := swap(t, p.Path("data"))
	p.Docker("start", "shop-app-1").OK()
	// The delay doubles with each refusal, and is then several seconds.
	testbed.Eventually(t, "seven refusals", func() bool {
		return p.Docker("inspect", "--format", `{{and .State.Restarting (ge .RestartCount 7)}}`, "shop-app-1").Text() == "true"
	})
	undo()
	p.Holdfast("up").OK()
	p.WantToken("app", "/data", token)
}
