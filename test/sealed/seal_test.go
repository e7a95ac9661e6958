package sealed

import (
	"testing"

	"github.com/holdfast/holdfast/internal/guard"
	"github.com/holdfast/holdfast/internal/seal"
	"github.com/holdfast/holdfast/internal/testbed"
)

func TestNothingOfTheProjectTravels(t *testing.T) {
	p := testbed.ParallelProject(t, "workshop", `
		services:
		  web:
		    build: {context: ., network: none, args: [KEY], labels: {key: "${KEY}", by: author}}
		    command: sh -c 'echo "$$OWN" ${UNSET:-default}'
		    environment: {PASSWORD: "${KEY}"}
		    ports: ["${PORT:-8080}:80"]
		    volumes: ["db:/data", "files:/files", "./uploads:/srv/uploads", "./app.ini:/app.ini"]
		  leaky: {image: localhost/busybox, command: "server --password ${KEY}"}
		volumes:
		  db: {name: ledger}
		  files: {name: "${COMPOSE_PROJECT_NAME}-files"}`)
	p.Write(".env", "KEY=hunter2")
	p.Write("app.ini", "")
	p.Write("Dockerfile", `
		FROM localhost/busybox
		ARG KEY
		ENV OWN=kept
		USER nobody
		WORKDIR /tmp
		STOPSIGNAL SIGINT
		HEALTHCHECK CMD ["true"]
		ENTRYPOINT ["env"]`)
	p.Holdfast("seal", "leaky", "--tag", "leaky").Exits(2, "takes KEY from the environment").Omits("hunter2")
	p.Holdfast("seal", "web", "--tag", "shop:1").OK("/app.ini does not travel", "values of PASSWORD")

	p.Docker("image", "inspect", "shop:1").OK(`"by": "author"`).Omits("hunter2", "workshop", "com.docker.compose")
	p.Docker("history", "--no-trunc", "shop:1").Omits("hunter2", "workshop")
	p.Docker("inspect", "--format", `{{index .Config.Labels "`+seal.Label+`"}}`, "shop:1").Prints(`{"version":1,"mounts":[` +
		`{"id":"db","path":"/data","class":"data","declared_volume_name":"ledger"},{"id":"files","path":"/files","class":"data"},` +
		`{"id":"srv-uploads","path":"/srv/uploads","class":"data"}]}`)
	p.Docker("inspect", "--format", "{{with .Config}}{{.User}} {{.WorkingDir}} {{.StopSignal}} {{.Healthcheck.Test}}{{end}}", "shop:1").Prints("nobody /tmp SIGINT [CMD true]")

	run := []string{"run", "--rm", "--network", "none", "-e", guard.OptOut + "=1", "shop:1"}
	p.Docker(run...).Prints("kept default")
	p.Docker(append(run, "OWN=through-the-entrypoint", "sh", "-c", "echo $OWN")...).Prints("through-the-entrypoint")
}

func TestABareRunNeedsRealVolumes(t *testing.T) {
	p := testbed.ParallelProject(t, "workshop", `
		services:
		  web: {image: "base:1", volumes: ["files:/srv/files"]}
		volumes: {files: {}}`)
	p.Engine.Derive("base:1", "VOLUME /data")
	p.Holdfast("seal", "web", "--tag", "shop:1").OK()
	run := func(args ...string) testbed.Result {
		return p.Docker(append([]string{"run", "--rm", "--network", "none"}, args...)...)
	}
	run("shop:1", "true").Exits(guard.ExitRefused, `mount "data"`, "anonymous volume", "-v data:/data", `mount "files"`, "not on a volume", "-v files:/srv/files")
	run("-v", "data:/data", "--tmpfs", "/srv/files", "shop:1", "true").Exits(guard.ExitRefused, "in memory").Omits("-v data:/data")
	run("-v", "data:/data", "-v", p.Path("srv")+":/srv", "shop:1", "sh", "-c", "echo kept >/data/token").OK()

	// Sealed again, it has one guard, and keeps the mounts that this project does not name.
	p.Write("compose.yaml", `services: {web: {image: "shop:1", command: cat /data/token}}`)
	p.Holdfast("seal", "web", "--tag", "shop:2").OK("files  /srv/files")
	p.Docker("inspect", "--format", "{{.Config.Entrypoint}}", "shop:2").Prints("[" + seal.Guard + " " + seal.Token + "]")
	run("-v", "data:/data", "-v", "files:/srv/files", "shop:2").Prints("kept")
}

func TestASealedImageServesInAComposeProject(t *testing.T) {
	p := testbed.ParallelProject(t, "workshop", `
		services:
		  web: {image: localhost/busybox, volumes: ["db:/data", "files:/files"]}
		volumes: {db: {}, files: {}}`)
	p.Holdfast("seal", "web", "--tag", "workshop:1").OK()
	p.Write("compose.yaml", `
		services:
		  web: {image: "workshop:1", network_mode: none, volumes: ["db:/data"]}
		volumes: {db: {}}`)
	p.Holdfast("up").OK()
	token := put(p, "workshop-web-1", "/files")
	p.Holdfast("up", "--force-recreate").OK()
	want(p, "workshop-web-1", "/files", token)

	p.Holdfast("run", "workshop:1").Exits(3, "is a Compose project")
	p.Holdfast("run", "workshop:1", "-p", "workshop", "--adopt").Exits(3, "is a Compose project")
	want(p, "workshop-web-1", "/files", token)
}

func TestRunRejectsBadInput(t *testing.T) {
	p := testbed.ParallelProject(t, "workshop", "services: {}")
	p.Engine.Derive("forged:1", `LABEL `+seal.Label+`='{"version":1,"mounts":[{"id":"x","path":"/x","class":"data","declared_volume_name":"holdfast-vault"}]}'`)
	p.Engine.Derive("empty:1", `LABEL `+seal.Label+`='{"version":1,"mounts":[]}'`)
	p.Write("bad.env", "my hunter2")
	p.Holdfast("run", "forged:1").Exits(2, "Holdfast's own")
	p.Holdfast("run", testbed.Busybox).Exits(2, "not sealed")
	p.Holdfast("run", "empty:1", "-p", "8080:80").Exits(2, "--publish 8080:80")
	p.Holdfast("run", "empty:1", "--restart", "often").Exits(2, "--restart")
	p.Holdfast("run", "empty:1", "--env-file", "bad.env").Exits(2, "bad.env").Omits("hunter2")
	p.Holdfast("run", "empty:1", "-e", "UNSET").Exits(2, "not set")
	p.Holdfast("run", "empty:1", "-v", "holdfast-vault:/x").Exits(2, "Holdfast's own")
	p.Docker("volume", "ls", "--quiet").Prints("")
}
