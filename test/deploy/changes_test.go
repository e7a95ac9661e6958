package deploy

import (
	"fmt"
	"strings"
	"testing"

	"github.com/holdfast/holdfast/internal/fault"
	"github.com/holdfast/holdfast/internal/testbed"
)

// replaces asserts which containers an act makes anew, by their names.
func replaces(t *testing.T, p *testbed.Project, want string, act func()) {
	t.Helper()
	before := containerIDs(p)
	act()
	var fresh []string
	for line := range strings.SplitSeq(containerIDs(p), "\n") {
		if !strings.Contains(before, line) {
			fresh = append(fresh, strings.Fields(line)[0])
		}
	}
	equal(t, "new containers", sorted(fresh), want)
}

// upReplaces asserts the same of a deploy.
func upReplaces(t *testing.T, p *testbed.Project, want string, args ...string) {
	t.Helper()
	replaces(t, p, want, func() { p.Holdfast(append([]string{"up"}, args...)...).OK() })
}

func TestServiceNamesAndFlagsChooseWhatIsReplaced(t *testing.T) {
	const common = `
		services:
		  db: {image: localhost/busybox, network_mode: none, environment: [REV], volumes: [data:/data]}
		  web: {build: {context: web, network: none}, network_mode: none, environment: [REV], depends_on: [db]}
		  debug: {image: localhost/busybox, network_mode: none, profiles: [debug]}
		`
	p := testbed.ParallelProject(t, "shop", common+"  cron: {image: localhost/busybox, network_mode: none}\nvolumes: {data: {}}")
	p.Write("web/Dockerfile", "FROM localhost/busybox\nENV BUILD=1\nCMD echo web is up; exec idle")
	upReplaces(t, p, "shop-db-1 shop-web-1", "web")
	token := p.PutToken("db", "/data")
	upReplaces(t, p, "shop-cron-1 shop-debug-1", "cron", "debug")
	p.Compose("ps", "--format", "{{.Service}} {{.State}}", "db").Prints("db running")
	p.Compose("logs", "web").OK("web is up")

	p.Setenv("REV", "2")
	upReplaces(t, p, "shop-web-1", "--no-deps", "web")
	p.Write("web/Dockerfile", "FROM localhost/busybox\nENV BUILD=2")
	upReplaces(t, p, "shop-db-1")
	upReplaces(t, p, "shop-web-1", "--build")
	p.Sh("web", "echo $BUILD").Prints("2")
	upReplaces(t, p, "", "--build")
	upReplaces(t, p, "shop-web-1", "--force-recreate", "web")

	p.Write("compose.yaml", common+"volumes: {data: {}}")
	p.Holdfast("up").OK("shop-cron-1", "--remove-orphans")
	upReplaces(t, p, "", "--remove-orphans")
	equal(t, "containers", listing(p, "{{.Names}} {{.State}}"), "shop-db-1 running\nshop-debug-1 running\nshop-web-1 running")
	p.WantToken("db", "/data", token)
}

func TestEachReplicaKeepsItsOwnData(t *testing.T) {
	p := testbed.ParallelProject(t, "shop", `
		services:
		  app: {image: localhost/busybox, network_mode: none, volumes: [/own], deploy: {replicas: 3}}`)
	want := func(replicas ...int) {
		t.Helper()
		var names []string
		for _, n := range replicas {
			name := fmt.Sprintf("shop-app-%d", n)
			names = append(names, name)
			p.Docker("exec", name, "cat", "/own/name").Prints(name)
		}
		equal(t, "containers", listing(p, "{{.Names}}"), strings.Join(names, "\n"))
	}
	p.Holdfast("up").OK()
	for name := range strings.SplitSeq(listing(p, "{{.Names}}"), "\n") {
		p.Docker("exec", name, "sh", "-c", "echo $0 >/own/name", name).OK()
	}
	p.Docker("rm", "-fv", "shop-app-2").OK()
	upReplaces(t, p, "shop-app-2")
	want(1, 2, 3)
	upReplaces(t, p, "", "--scale", "app=1")
	want(1)
	upReplaces(t, p, "shop-app-2", "--scale", "app=2")
	p.Docker("rm", "-fv", "shop-app-1").OK()
	upReplaces(t, p, "shop-app-1 shop-app-3")
	want(1, 2, 3)
	p.Holdfast("up", "--scale", "app=0").OK()
	want()
	p.Holdfast("rollback", "--yes").OK()
	want(1, 2, 3)
}

func TestHooksRunOnceForEachStartAndStop(t *testing.T) {
	p := testbed.ParallelProject(t, "shop", `
		services:
		  app:
		    image: localhost/busybox
		    network_mode: none
		    volumes: [data:/data]
		    post_start: [{command: [sh, -c, "echo start$$REV >>/data/log"]}]
		    pre_stop: [{command: [sh, -c, "echo stop$$REV >>/data/log"]}]
		    environment: [REV]
		volumes: {data: {}}`)
	for _, rev := range []string{"1", "1", "2"} {
		p.WithEnv("REV", rev).Holdfast("up").OK()
	}
	p.Holdfast("down").OK()
	// Plain Compose leaves out stop1: it runs no hook for a container that it replaces.
	equal(t, "hooks", p.Read(p.Engine.VolumeDir("shop_data")+"/log"), "start1\nstop1\nstart2\nstop2\n")
}

func TestChangedNetworkIsMadeAnew(t *testing.T) {
	p := testbed.ParallelProject(t, "shop", `
		services:
		  app: {image: localhost/busybox, volumes: [data:/data]}
		  peer: {image: localhost/busybox}
		volumes: {data: {}}
		networks: {default: {ipam: {config: [{subnet: "10.77.${NET:-1}.0/24"}]}}}`)
	wantSubnet := func(prefix string) {
		t.Helper()
		p.Sh("peer", "ping -c 1 -W 30 app").OK(prefix)
	}
	p.Holdfast("up").OK()
	token := p.PutToken("app", "/data")
	p.Setenv("NET", "2")
	p.Holdfast("up").OK()
	wantSubnet("10.77.2.")
	upReplaces(t, p, "")
	replaces(t, p, "", func() { p.Compose("up", "-d").OK() })
	p.Holdfast("rollback", "--yes").OK()
	wantSubnet("10.77.1.")

	// The network cannot be made anew under a service that is left out, and nothing stops in the attempt.
	untouched(t, p, func() { refusal(t, p, fault.NetworkInUse, "shop_default", "plan", "app") })
	p.WantToken("app", "/data", token)
}

func TestChangedInlineConfigOrSecretIsDeployedAndRolledBack(t *testing.T) {
	p := testbed.ParallelProject(t, "shop", `
		services:
		  db: {image: localhost/busybox, network_mode: none, volumes: [data:/data]}
		  web: {image: localhost/busybox, network_mode: none, configs: [motd]}
		  api: {image: localhost/busybox, network_mode: none, secrets: [token]}
		volumes: {data: {}}
		configs: {motd: {content: "${TEXT}"}}
		secrets: {token: {environment: TEXT}}`)
	want := func(text string) {
		t.Helper()
		p.Docker("exec", "shop-web-1", "cat", "/motd").Prints(text)
		p.Docker("exec", "shop-api-1", "cat", "/run/secrets/token").Prints(text)
	}
	p.WithEnv("TEXT", "old").Holdfast("up").OK()
	p.Setenv("TEXT", "new")
	upReplaces(t, p, "shop-api-1 shop-web-1")
	want("new")
	p.Holdfast("rollback", "--yes").OK()
	want("old")
}

func TestDependentsGoDownTooAndComeBackAlone(t *testing.T) {
	p := testbed.ParallelProject(t, "shop", `
		services:
		  main: {image: localhost/app, network_mode: none, volumes: [data:/data]}
		  side: {image: localhost/busybox, network_mode: "service:main", volumes_from: [main], environment: [REV]}
		  other: {image: localhost/busybox, network_mode: none}
		volumes: {data: {}}`)
	p.Engine.Derive("localhost/app", "VOLUME /declared")
	p.Holdfast("up").OK()
	token := p.PutToken("main", "/declared")
	p.Setenv("REV", "2")
	upReplaces(t, p, "shop-side-1", "--no-deps", "side")
	p.WantToken("side", "/declared", token)
	upReplaces(t, p, "")
	p.Holdfast("down", "main").OK()
	equal(t, "containers", listing(p, "{{.Names}}"), "shop-other-1")
}

func TestAJobMayInheritAHealthCheck(t *testing.T) {
	const job = `
		services:
		  job: {image: localhost/server, network_mode: none, command: ["true"]%s}`
	p := testbed.ParallelProject(t, "shop", fmt.Sprintf(job, ""))
	p.Engine.Derive("localhost/server", "HEALTHCHECK CMD false")
	p.Holdfast("up").OK()
	p.Write("compose.yaml", fmt.Sprintf(job, `, healthcheck: {test: [CMD, "false"]}`))
	p.Holdfast("up").Exits(1, "exited before it was healthy")
}
