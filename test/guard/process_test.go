package guard

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/holdfast/holdfast/internal/guard"
	"github.com/holdfast/holdfast/internal/testbed"
)

// logs returns each container's output.
func logs(p *testbed.Project) map[string]string {
	all := map[string]string{}
	for line := range strings.Lines(p.Compose("logs", "--no-color").OK().Stdout) {
		name, text, _ := strings.Cut(line, "|")
		all[strings.TrimSpace(name)] += text
	}
	return all
}

// wantSameAsCompose runs a project's one-shot services without and with the
// guard, and compares what they print.
func wantSameAsCompose(t *testing.T, p *testbed.Project, services int) {
	t.Helper()
	containers := func() []string { return p.Compose("ps", "--all", "--quiet").Fields() }
	p.Compose("up", "--detach").OK()
	p.Docker(append([]string{"wait"}, containers()...)...).OK()
	plain := logs(p)
	p.Compose("down", "--volumes").OK()

	p.Holdfast("up").OK()
	ids := containers()
	p.Docker(append([]string{"wait"}, ids...)...).OK()
	first := p.Docker(append([]string{"inspect", "--format", "{{index .Config.Entrypoint 0}}"}, ids...)...).Fields()
	if !slices.Equal(first, slices.Repeat(guard.Entrypoint("")[:1], services)) || len(plain) != services {
		t.Fatalf("of %d services, %d printed something, and the first processes are %q", services, len(plain), first)
	}
	guarded := logs(p)
	for _, name := range slices.Sorted(maps.Keys(plain)) {
		if guarded[name] != plain[name] {
			t.Errorf("%s printed\n%s\nand under plain Compose\n%s", name, guarded[name], plain[name])
		}
	}
}

func TestCommandIsAsUnderCompose(t *testing.T) {
	p := project(t, "")
	p.Engine.Derive("show", `RUN printf '#!/bin/sh\nfor word; do printf "[%%s]" "$word"; done; echo\n' >/bin/show && chmod +x /bin/show`, "CMD []")
	images := []struct {
		name, instructions string
		entrypoint, cmd    bool
	}{
		{"neither", "", false, false},
		{"cmd", `CMD ["show", "image cmd"]`, false, true},
		{"entrypoint", `ENTRYPOINT ["show", "image entrypoint"]`, true, false},
		{"both", "ENTRYPOINT [\"show\", \"image entrypoint\"]\nCMD [\"show\", \"\", \"--help\"]", true, true},
		{"shell", "ENTRYPOINT show \"$0\" \"$@\"\nCMD show $PATH", true, true},
	}
	// Each list is: not given, empty, given.
	entrypoints := []string{"", "entrypoint: [],", "entrypoint: [show, service entrypoint],"}
	commands := []string{"", "command: [],", "command: [show, service command],"}
	services := map[string]string{
		"strings":      `image: both, entrypoint: 'show "a b" $$HOME', command: "c 'd e'",`,
		"empty-string": `image: both, entrypoint: "",`,
		"empty-word":   `image: both, entrypoint: [""], command: [show, alone],`,
		"no-arguments": `image: both, command: "",`,
		"nulls":        `image: both, entrypoint: null, command: null,`,
	}
	for _, image := range images {
		p.Engine.Derive(image.name, "FROM show", image.instructions)
		for e, entrypoint := range entrypoints {
			for c, command := range commands {
				if e == 2 || c == 2 || image.cmd || image.entrypoint && e == 0 {
					services[fmt.Sprintf("%s-%d%d", image.name, e, c)] = fmt.Sprintf("image: %s, %s %s", image.name, entrypoint, command)
				}
			}
		}
	}
	compose := "volumes: {data: {}}\nservices:\n"
	for name, settings := range services {
		compose += fmt.Sprintf("  %s: {%s network_mode: none, volumes: [data:/data]}\n", name, settings)
	}
	p.Write("compose.yaml", compose)
	wantSameAsCompose(t, p, len(services))
}

func TestProcessIsAsUnderCompose(t *testing.T) {
	p := project(t, `
		x-probe: &probe {<<: *quick, hostname: probe, volumes: [data:/data, ./bin:/opt/bin:ro], command: /opt/bin/probe}
		volumes: {data: {}}
		services:
		  first: {<<: *probe, environment: {EMPTY: "", LINES: "a\nb=c", odd.name: "é"}}
		  init: {<<: *probe, init: true}
		  no-interpreter: {<<: *probe, init: true, command: /opt/bin/bare}
		  confined: {<<: *probe, user: "70:71", read_only: true, cap_drop: [ALL], security_opt: [no-new-privileges]}
		  limited: {<<: *probe, ulimits: {nofile: {soft: 300, hard: 900}}}
		  relative: {<<: *probe, working_dir: /opt/bin, command: ./probe}
		  searched: {<<: *probe, environment: {PATH: "/none:/opt/bin:/bin"}, command: probe}`)
	p.Write("bin/probe", `
		#!/bin/sh
		echo "$0 is first: $(($$ == 1)), in $PWD"
		tr '\0' '\n' </proc/$$/environ | sort
		ls /proc/self/fd
		exec grep -hE '^(Umask|Uid|Gid|Groups|SigBlk|SigIgn|Cap|NoNewPrivs|Max)' /proc/self/status /proc/self/limits`)
	p.Write("bin/bare", "echo a script with no first line\n")
	p.Run("chmod", "+x", "bin/bare").OK()
	wantSameAsCompose(t, p, 7)
}

func TestSignalsAndExitStatusAreTheApps(t *testing.T) {
	p := project(t, `
		x-app: &app
		  <<: *quick
		  volumes: [data:/data]
		  stop_signal: SIGUSR1
		  stop_grace_period: 1m
		  command: [sh, -c, 'trap "echo reloaded" HUP; trap "exit 7" USR1; echo ready; while :; do sleep 600 & wait; done']
		volumes: {data: {}}
		services: {first: *app, init: {<<: *app, init: true}}`)
	p.Holdfast("up").OK()
	bothSay := func(text string) {
		testbed.Eventually(t, text, func() bool { return strings.Count(p.Compose("logs").Text(), text) == 2 })
	}
	bothSay("ready")
	p.Docker("kill", "--signal", "HUP", "shop-first-1", "shop-init-1").OK()
	bothSay("reloaded")
	p.Compose("stop").OK()
	p.Docker("wait", "shop-first-1", "shop-init-1").Prints("7\n7")
}

func TestACommandThatCannotRunFailsTheDeploy(t *testing.T) {
	p := project(t, `
		volumes: {data: {}}
		services:
		  app: {<<: *quick, volumes: [data:/data], entrypoint: ["${PROGRAM}"]}`)
	p.WithEnv("PROGRAM", "absent").Holdfast("up").Exits(1, "status 127", "absent")
	p.WithEnv("PROGRAM", "/etc/passwd").Holdfast("up").Exits(1, "status 126", "permission denied")
	p.WithEnv("PROGRAM", "").Holdfast("up").Exits(1, "has a command")
}

func TestCommandIsReadAgainAfterABuild(t *testing.T) {
	p := project(t, `
		volumes: {data: {}}
		services:
		  app: {build: {context: ., network: none}, network_mode: none, volumes: [data:/data]}`)
	for _, version := range []string{"one", "two"} {
		p.Write("Dockerfile", fmt.Sprintf(`
			FROM localhost/busybox
			ENTRYPOINT ["sh", "-c", "echo %s $0 >>/data/ran; exec idle"]
			CMD ["%[1]s"]`, version))
		p.Holdfast("up", "--build").OK()
		testbed.Eventually(t, "version "+version, func() bool { return p.Exec("app", "cat", "/data/ran").Says(version) })
	}
	p.Exec("app", "cat", "/data/ran").Prints("one one\ntwo two")
}
