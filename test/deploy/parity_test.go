package deploy

import (
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/holdfast/holdfast/internal/testbed"
)

// parityCase is a project whose services have ${REV} among their settings.
type parityCase struct {
	files map[string]string
	flags []string
	// probes holds a script for a container, by its name. want is what they print.
	probes map[string]string
	want   string
	// oneShot is set if a service exits, and so runs again in each deploy.
	oneShot bool
}

var parityCases = map[string]parityCase{
	"files": {
		flags: []string{"-f", "compose.yaml", "-f", "prod.yaml", "--profile", "extra"},
		files: map[string]string{
			".env": "GREETING=hello\nTOKEN=from-env\nREV=1\n", "app.env": "FROM_FILE='a $b'\n", "key.txt": "from-file\n", "app.labels": "tier=web\n",
			"app/Dockerfile": "FROM localhost/busybox\nARG WHO\nRUN echo $WHO >/built\n",
			"base.yaml":      "services: {base: {network_mode: none, working_dir: /tmp}}",
			"more/part.yaml": "services: {part: {image: localhost/busybox, network_mode: none, profiles: [extra]}}",
			"prod.yaml":      "services: {app: {environment: {MODE: prod}}}",
			"compose.yaml": `
				include: [more/part.yaml]
				services:
				  app:
				    extends: {file: base.yaml, service: base}
				    build: {context: app, network: none, args: {WHO: builder}}
				    env_file: app.env
				    label_file: app.labels
				    environment: {MODE: dev, GREETING: , UNSET: , EMPTY: "", PRICE: "$$5", REV: "${REV}"}
				    volumes: [data:/data]
				    secrets: [key, token]
				    configs: [inline, {source: variable, target: /etc/variable, mode: 0o440}]
				  off: {image: localhost/absent, profiles: [debug], volumes: [unused:/data]}
				volumes: {data: {}, unused: {}}
				secrets: {key: {file: key.txt}, token: {environment: TOKEN}}
				configs: {inline: {content: "say ${GREETING} $$x\n"}, variable: {environment: GREETING}}`,
		},
		probes: map[string]string{"shop-app-1": `echo $MODE $GREETING $FROM_FILE $PRICE $PWD $(cat /built /inline /run/secrets/*) $(cat /etc/variable; stat -c ' %a' /etc/variable)`},
		want:   "prod hello a $b $5 /tmp builder say hello $x from-file from-env hello 440",
	},
	"order": {
		files: map[string]string{".env": "REV=1", "compose.yaml": `
			services:
			  db:
			    image: localhost/busybox
			    command: [sh, -c, "echo db >/data/order; exec idle"]
			    environment: [REV]
			    volumes: [data:/data]
			    networks: {back: {aliases: [store]}}
			    healthcheck: {test: test -s /data/order, interval: 100ms, retries: 600}
			  migrate:
			    image: localhost/busybox
			    network_mode: none
			    entrypoint: [sh, -c]
			    command: ["grep -q migrate /data/order || echo migrate >>/data/order"]
			    volumes: [data:/data]
			    depends_on: {db: {condition: service_healthy, restart: true}}
			  web:
			    image: localhost/busybox
			    command: [sh, -c, "cp /data/order /tmp; exec idle"]
			    environment: [REV]
			    user: "65534"
			    init: true
			    read_only: true
			    tmpfs: [/tmp]
			    mem_limit: 64m
			    cap_drop: [ALL]
			    ulimits: {nofile: {soft: 512, hard: 1024}}
			    extra_hosts: ["peer=192.0.2.1"]
			    ports: ["127.0.0.1:8080:80"]
			    networks: [back]
			    volumes: ["data:/data:ro"]
			    depends_on: {migrate: {condition: service_completed_successfully}, absent: {condition: service_started, required: false}}
			  absent: {image: localhost/absent, profiles: [off]}
			volumes: {data: {}}
			networks: {back: {}}`},
		probes:  map[string]string{"shop-web-1": `echo $(cat /tmp/order; id -u; grep 'open files' /proc/1/limits; nslookup store. 127.0.0.11 >/dev/null && echo found)`},
		want:    "db migrate 65534 Max open files 512 1024 files found",
		oneShot: true,
	},
	"sharing": {
		flags: []string{"--env-file", "site.env"},
		files: map[string]string{"site.env": "REV=1\nCOMPOSE_PROFILES=work", "compose.override.yaml": "services: {main: {hostname: principal}}", "compose.yaml": `
			services:
			  main:
			    image: localhost/busybox
			    environment: [REV]
			    network_mode: none
			    container_name: main
			    volumes: [data:/data, /scratch]
			    pre_start: [{command: [sh, -c, "echo named >/data/f"]}]
			    post_start: [{command: [sh, -c, "echo anonymous >/scratch/f"]}]
			  side: {image: localhost/busybox, network_mode: "service:main", volumes_from: [main]}
			  worker: {image: localhost/busybox, network_mode: none, environment: [REV], profiles: [work], scale: 2, volumes: [/own]}
			volumes: {data: {}}`},
		probes: map[string]string{"shop-side-1": `echo $(cat /data/f /scratch/f; hostname)`},
		want:   "named anonymous principal",
	},
}

// portrait describes what an app or its operator could tell two deployments apart by.
func (c parityCase) portrait(t *testing.T, p *testbed.Project) string {
	t.Helper()
	var seen []string
	for _, name := range slices.Sorted(maps.Keys(c.probes)) {
		seen = append(seen, p.Docker("exec", name, "sh", "-c", c.probes[name]).Text())
	}
	equal(t, "what the services see", strings.Join(seen, "\n"), c.want)
	const format = `{{.Name}} {{.State.Status}} {{.State.ExitCode}} {{index .Config.Labels "tier"}} {{index .Config.Labels "com.docker.compose.project.config_files"}}
		{{- with .Config}} {{.User}} {{.WorkingDir}} {{json .Healthcheck}} {{.Env}}{{end}}
		{{- with .HostConfig}} {{json .PortBindings}} {{.Memory}} {{.CapDrop}} {{.ReadonlyRootfs}} {{.ExtraHosts}} {{.Tmpfs}} {{.RestartPolicy}}{{end}}
		{{- range $name, $_ := .NetworkSettings.Networks}} {{$name}}{{end}}`
	var lines []string
	names := strings.Fields(listing(p, "{{.Names}}"))
	for line := range strings.Lines(p.Docker(append([]string{"inspect", "--format", format}, names...)...).Text()) {
		lines = append(lines, sorted(strings.Fields(strings.NewReplacer("[", " ", "]", " ").Replace(line))))
	}
	return strings.Join(lines, "\n")
}

func TestUnchangedProjectsWorkAsUnderCompose(t *testing.T) {
	t.Parallel()
	for name, c := range parityCases {
		t.Run(name, func(t *testing.T) {
			p := testbed.ParallelProject(t, "shop", c.files["compose.yaml"])
			for file, text := range c.files {
				p.Write(file, text)
			}
			with := func(args ...string) []string { return slices.Concat(c.flags, args) }
			p.Compose(with("up", "--wait")...).OK()
			plain := c.portrait(t, p)
			p.Compose(with("down", "-v", "--rmi", "local")...).OK()

			settled := func(when string) {
				t.Helper()
				equal(t, "the project "+when, c.portrait(t, p), plain)
				before, generation := containerIDs(p), p.Report(0, with("status")...).Generation
				if r := p.Report(0, with("up")...); r.RestorePoint != nil || !c.oneShot && (r.Changed || r.Generation != generation) {
					t.Errorf("a second up %s was no no-op: %+v", when, r)
				}
				equal(t, "containers after a second up "+when, containerIDs(p), before)
				p.Compose(with("up", "--wait")...).OK()
				equal(t, "containers after a plain up "+when, containerIDs(p), before)
			}
			p.Holdfast(with("up")...).OK()
			settled("as deployed")

			p.WithEnv("REV", "2").WithEnv("TOKEN", "other").Holdfast(with("up")...).OK()
			p.WithEnv("REV", "3").Holdfast(with("rollback", "--yes")...).OK()
			settled("as rolled back")
		})
	}
}
