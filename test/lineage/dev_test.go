package lineage

import (
	"strings"
	"syscall"
	"testing"

	"github.com/holdfast/holdfast/internal/testbed"
)

func TestDevRunsBesideMainAndInEachWorktree(t *testing.T) {
	const compose = `
		name: shop
		services:
		  web:
		    build: .
		    image: shop-web
		    container_name: front
		    command: [httpd, -f, -h, /data]
		    stop_signal: SIGKILL
		    ports: ["8080:80"]
		    labels: {traefik.http.routers.shop.rule: Host(shop), team: sales}
		    networks: {lan: {ipv4_address: 10.77.0.9}}
		    volumes: [data:/data]
		  sidecar: {image: localhost/busybox, network_mode: "container:front", depends_on: [web]}
		networks: {lan: {name: office, ipam: {config: [subnet: 10.77.0.0/24]}}}
		volumes: {data: {}}`
	p := testbed.ParallelProject(t, "shop", compose)
	p.Write("Dockerfile", "FROM localhost/busybox\n")
	p.Holdfast("up").OK()
	precious := p.PutToken("web", "/data")
	unchanged, image := mainAsItIs(t, p, p.Engine.VolumeDir("shop_data")), p.Docker("images", "-q", "shop-web").Text()

	p.Write("Dockerfile", "FROM localhost/busybox\nENV EDITED=1\n")
	up := p.Report(0, "dev", "up", "--build")
	dev := in(p, up.Project)
	dev.WantToken("web", "/data", "")
	token := dev.PutToken("web", "/data")
	if got := fetch(t, p, up, "web", "/token"); got != token {
		t.Fatalf("dev's port serves %q, want %q", got, token)
	}
	dev.Sh("sidecar", "wget -qO- http://front/token").Prints(token)
	p.Docker("inspect", "--format", "{{.Config.Labels}}", dev.Container("web")).OK("team:sales").Omits("routers")
	p.Docker("images", "-q", "shop-web").Prints(image)
	dev.Holdfast("up").Exits(3, "lineage dev of project shop")
	p.Holdfast("mv", up.Project).Exits(3, "lineage dev of project shop").Omits("--volumes")

	other := p.In("../worktree/shop")
	other.Write("compose.yaml", compose)
	other.Write("Dockerfile", "FROM localhost/busybox\n")
	in(p, other.Report(0, "dev", "up", "web").Project).WantToken("web", "/data", "")
	other.Holdfast("dev", "down", "--volumes", "--yes").OK()

	p.Holdfast("--lineage", "dev", "snapshot").OK()
	p.Holdfast("dev", "down", "--volumes", "--yes").OK()
	p.Holdfast("--lineage", "dev", "rollback", "--yes").OK()
	dev.WantToken("web", "/data", token)
	p.WantToken("web", "/data", precious)
	unchanged()
}

func TestALineageIsKeptFromMainsStorage(t *testing.T) {
	p := testbed.ParallelProject(t, "shop", `
		services:
		  app: {image: localhost/busybox, network_mode: none, volumes: [named:/named, ./files:/files]}
		volumes: {named: {name: precious}}`)
	p.Holdfast("up").OK()
	token := p.PutToken("app", "/named")
	p.Write("never.yaml", "services: {app: {image: localhost/absent}}")
	for _, command := range [][]string{{"dev", "up"}, {"up", "--lineage", "staging"}} {
		p.Holdfast(append(command, "-f", "compose.yaml", "-f", "never.yaml")...).Exits(3, "precious", p.Path("files"), "--allow-declared-volumes").Omits("Pulling")
	}
	p.Holdfast("up", "--lineage", "").Exits(2)
	p.Holdfast("--lineage", "dev", "eject", "--all", "--yes").Exits(2)
	p.Holdfast("--lineage", "dev", "seal", "app", "--tag", "sealed").Exits(2)
	for _, command := range []string{"mv", "adopt"} {
		p.Holdfast("--lineage", "dev", command).Exits(3, "dev up --clone")
	}

	other := p.In("../worktree")
	other.Write("compose.yaml", `services: {app: {image: localhost/busybox, volumes: [./around:/a, ./volume:/v], x-holdfast: {ephemeral: [/v]}}}`)
	other.Run("sh", "-c", `ln -s "$1" around && ln -s "$2" volume`, "sh", p.Path("."), p.Engine.VolumeDir("precious")).OK()
	other.Holdfast("-p", "shop", "dev", "up").Exits(3, p.Path("files")+", of project shop", "volume precious, of project shop")

	in(p, p.Report(0, "dev", "up", "--allow-declared-volumes").Project).WantToken("app", "/named", token)
	p.Holdfast("--lineage", "dev", "snapshot").OK()
	p.Holdfast("dev", "down", "--volumes", "--yes").OK()
	p.Holdfast("--lineage", "dev", "rollback", "--yes").Exits(3, p.Path("files"), "rollback --yes --allow-declared-volumes")
	p.WantToken("app", "/named", token)
	p.Holdfast("up").OK("up to date")

	p.Holdfast("eject", "--yes").OK()
	p.Holdfast("dev", "up").Exits(3, "data of container shop-app-1")
}

const everyKind = `
	services:
	  app:
	    image: app
	    command: [httpd, -f, -h, /named]
	    stop_signal: SIGKILL
	    ports: ["8080:80"]
	    networks: [default, proxy]
	    volumes: [named:/named, outside:/outside, ./files:/files, ./files/inner:/inner, ./one.txt:/one.txt, .:/src, ./api.sock:/var/run/docker.sock]
	  probe: {image: localhost/busybox, network_mode: host, volumes: [/own, ".:/all:ro", "./files/public:/public:ro", "./files/motd:/motd:ro"]}
	networks: {proxy: {external: true}}
	volumes: {named: {name: precious}, outside: {external: true}}`

func TestACloneHasAllOfMainsDataAndReachesNone(t *testing.T) {
	p := testbed.ParallelProject(t, "shop", everyKind)
	p.Engine.Derive("app", "VOLUME /image")
	p.Write("one.txt", "main\n")
	p.Write("api.sock", "")
	p.Write("files/public/page", "main\n")
	p.Write("files/motd", "hello")
	p.Write(".gitignore", "files\none.txt\napi.sock\n")
	p.Run("sh", "-c", "git init -q && git add . && docker network create proxy && docker volume create outside").OK()
	p.Holdfast("up").OK()
	tokens := map[string]string{}
	for _, dir := range []string{"/named", "/outside", "/files", "/inner", "/image"} {
		tokens[dir] = p.PutToken("app", dir)
	}
	own := p.PutToken("probe", "/own")
	p.Holdfast("snapshot", "--name", "early").OK()
	later := p.PutToken("app", "/named")
	unchanged := mainAsItIs(t, p, p.Path("files"), p.Path("one.txt"), p.Engine.VolumeDir("precious"), p.Engine.VolumeDir("outside"))

	up := p.Report(0, "dev", "up", "--clone", "early")
	dev := in(p, up.Project)
	for dir, token := range tokens {
		dev.WantToken("app", dir, token)
	}
	dev.Sh("app", "cat /one.txt /files/inner/token; hostname").Prints("main\n" + tokens["/inner"] + "\nshop-app-1")
	if got := fetch(t, p, up, "app", "/token"); got != tokens["/named"] {
		t.Fatalf("the clone's port serves %q", got)
	}
	dev.Sh("probe", "wget -qO- http://localhost:8080/token").Prints(tokens["/named"])
	dev.Sh("app", "echo dev >/files/public/page").OK()
	dev.Sh("probe", "cat /public/page /all/files/public/page /motd").Prints("dev\ndev\nhello")
	p.Write("edited", "live")
	dev.Sh("app", "cat /src/edited").Prints("live")
	dev.Sh("app", "rm -r /named/* /outside/* /inner/* /image/* /src/files/token; echo dev >/one.txt; echo dev >/src/one.txt")
	unchanged()

	// An up that is told nothing leaves the clone as sealed as it was.
	for _, says := range []string{"--allow-egress", "--allow-external-networks", "--allow-docker-socket"} {
		if !strings.Contains(strings.Join(up.Notes, " "), says) {
			t.Errorf("the notes %q do not name %s", up.Notes, says)
		}
	}
	p.Holdfast("dev", "up").OK("up to date")
	wantSealed(t, p, dev)

	p.Holdfast("dev", "up", "--clone").Exits(3, "--yes")
	// The next up fills what a cloning did not get to, and what it left out.
	killed := p.StartHoldfast("dev", "up", "app", "--clone", "--yes", "--verbose")
	killed.Await("published")
	killed.Signal(syscall.SIGKILL)
	p.Holdfast("dev", "up", "--allow-egress", "--allow-docker-socket", "--allow-external-networks").OK()
	dev.WantToken("app", "/named", later)
	dev.WantToken("probe", "/own", own)
	dev.Sh("app", "cat /one.txt /files/public/page").Prints("main\nmain")
	dev.Sh("app", "test -e /var/run/docker.sock && ip route").OK("default")
	for range 4 {
		p.Docker("run", "--rm", "--network", "proxy", testbed.Busybox, "nslookup", "-type=a", "app.", "127.0.0.11").OK().Omits(address(p, dev, "proxy"))
	}
	p.Holdfast("dev", "down", "--volumes", "--yes").OK()
	if left := leftovers(p, "dev"); strings.Contains(left, "copies") || strings.Contains(left, "_") {
		t.Fatalf("left behind:\n%s", left)
	}
	p.Write("plain.yaml", "{services: {app: {image: localhost/busybox, volumes: [named:/named]}}, volumes: {named: {}}}")
	p.Holdfast("dev", "up", "-f", "plain.yaml").OK()
	p.Holdfast("--lineage", "dev", "restore", "--yes").Exits(3, "no longer sealed off")
	unchanged()
}

func address(p, of *testbed.Project, network string) string {
	return p.Docker("inspect", "--format", `{{(index .NetworkSettings.Networks "`+network+`").IPAddress}}`, of.Container("app")).Text()
}

// wantSealed asserts that a clone reaches neither main, directly or by its published port, nor the socket.
func wantSealed(t *testing.T, p, clone *testbed.Project) {
	t.Helper()
	clone.Sh("app", "test ! -e /var/run/docker.sock").OK()
	gateway := p.Docker("network", "inspect", "--format", "{{(index .IPAM.Config 0).Gateway}}", "shop_default").Text()
	p.Sh("app", "wget -qO- http://"+gateway+":8080/token").OK()
	own := strings.Fields(clone.Sh("app", "hostname -i").Text())[0]
	targets := []string{gateway + ":8080", address(p, p, "proxy"), own[:strings.LastIndex(own, ".")] + ".1:8080"}
	clone.Sh("app", `for target in `+strings.Join(targets, " ")+`; do timeout 1 wget -qO- "http://$target/token" 2>/dev/null & done; wait`).Prints("")
}
