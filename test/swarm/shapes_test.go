package swarm

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/holdfast/holdfast/internal/testbed"
)

// rig is one stack on a swarm that it shares with others. Its services keep a file, f, in /data.
type rig struct {
	*testbed.Project
	*testbed.Swarm
	t    *testing.T
	name string
}

func (r rig) file(text string) {
	r.Write("compose.yaml", strings.ReplaceAll(text, "IMAGE", "image: localhost/busybox, stop_grace_period: 2s"))
}

func (r rig) task(service string) testbed.Task { return r.Task(r.name + "_" + service) }
func (r rig) put(service, text string)         { r.task(service).Sh("echo " + text + " >/data/f").OK() }

func (r rig) want(service, text string) {
	r.t.Helper()
	r.task(service).Sh("cat /data/f").Prints(text)
}

// other names a node that a service is not on.
func (r rig) other(service string) string { return fmt.Sprint("node", r.task(service).Node%3+1) }

// each runs a script in each of a service's tasks, once there are so many, and returns "NODE SLOT OUTPUT" of each, in order.
func (r rig) each(service string, n int, script string) (lines []string) {
	r.t.Helper()
	var tasks []testbed.Task
	testbed.Eventually(r.t, fmt.Sprint(n, " tasks"), func() bool { tasks = r.Tasks(r.name + "_" + service); return len(tasks) == n })
	for _, task := range tasks {
		lines = append(lines, fmt.Sprintf("%d %.1s %s", task.Node, strings.Split(task.Name, ".")[1], task.Sh(script).Text()))
	}
	slices.Sort(lines)
	return lines
}

func (r rig) wantEach(want []string) {
	r.t.Helper()
	if got := r.each("app", len(want), "cat /data/f"); !slices.Equal(got, want) {
		r.t.Fatalf("the tasks have %q, want %q", got, want)
	}
}

const stamp = "head -c 8 /dev/urandom | md5sum | tee /data/f"

func TestStacksOfEachShape(t *testing.T) {
	t.Parallel()
	swarm := testbed.NewSwarm(t)
	swarm.Node(1).Load(testbed.Busybox)
	for name, story := range map[string]func(rig){
		"slots": slots, "global": global, "together": together, "shared": shared, "adopted": adopted, "renamed": renamed,
		"down": down, "failed": failed, "killed": killed, "stalled": stalled, "outgrown": outgrown, "settings": settings,
		"between": between, "scaled": scaled, "overridden": overridden, "slotmoved": slotMoved, "interrupted": interrupted, "keyless": keyless, "woken": woken, "barred": barred,
		"overtaken": overtaken,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			own := swarm.For(t)
			r := rig{own.Project(name), own, t, name}
			r.Setenv("COMPOSE_PROJECT_NAME", name) // or each would look like another renamed
			story(r)
		})
	}
}

func slots(r rig) {
	version := func(n, replicas int) {
		r.file(fmt.Sprintf(`
			services:
			  app: {IMAGE, volumes: [data:/data], environment: {V: "%d"}, deploy: {replicas: %d}}
			volumes:
			  data: {name: "slots-{{.Task.Slot}}"}`, n, replicas))
	}
	version(1, 3)
	r.Holdfast("stack", "up").OK()
	first := r.each("app", 3, stamp)
	if first[0][0] == first[1][0] || first[1][0] == first[2][0] {
		r.t.Fatalf("the slots share nodes: %q", first)
	}
	version(2, 3)
	r.Holdfast("stack", "up").OK()
	r.wantEach(first)
	r.each("app", 3, stamp)
	r.Holdfast("rollback", "--yes").OK()
	r.wantEach(first)

	version(2, 2)
	r.Holdfast("stack", "up").OK()
	r.wantEach(slices.DeleteFunc(slices.Clone(first), func(line string) bool { return line[2] == '3' }))
	version(3, 3)
	r.Holdfast("stack", "up").OK()
	r.wantEach(first)
}

func global(r rig) {
	version := func(n int) {
		r.file(fmt.Sprintf(`
			services:
			  app: {IMAGE, volumes: [data:/data, /more], environment: {V: "%d"}, deploy: {mode: global}}
			volumes: {data: {}}`, n))
	}
	version(1)
	r.Holdfast("stack", "up").OK()
	first := r.each("app", 3, stamp)
	r.Holdfast("snapshot", "--name", "first").OK()
	version(2)
	r.Holdfast("stack", "up").OK()
	r.wantEach(first)
	r.each("app", 3, stamp)
	r.Holdfast("restore", "first", "--yes").OK()
	r.wantEach(first)
	r.Holdfast("stack", "move", "app", "--to", "node2").Exits(2, "each node has its own")
	if volumes := report(r.Project, "status").Volumes; len(volumes) != 6 {
		r.t.Fatalf("want two enrollments on each node, got %+v", volumes)
	}
}

// together has two services on two nodes, and then a third that needs the volumes of both.
func together(r rig) {
	const two = `
		volumes: {va: {}, vb: {}}
		services:
		  a: {IMAGE, volumes: [va:/data]}
		  b: {IMAGE, volumes: [vb:/data]}`
	r.file(two)
	r.Holdfast("stack", "up").OK()
	r.put("a", "one")
	r.put("b", "two")
	r.file(two + `
		  backup: {IMAGE, volumes: ["va:/a:ro", "vb:/data"]}`)
	home := fmt.Sprint("node", r.task("a").Node)
	r.Holdfast("stack", "up").Exits(3, "holdfast stack move b --to "+home)
	r.Holdfast("stack", "move", "b", "--to", home).OK()
	r.Holdfast("stack", "up").OK()
	r.task("backup").Sh("cat /a/f /data/f").Prints("one\ntwo")
	r.Holdfast("snapshot", "--name", "all").OK()

	r.Holdfast("stack", "move", "a", "--to", r.other("a")).OK("Service b has moved", "Service backup has moved")
	r.task("backup").Sh("cat /a/f /data/f").Prints("one\ntwo")
	r.put("a", "later")
	r.put("b", "later")
	r.Holdfast("restore", "all", "--volume", "vb", "--yes").OK()
	r.task("backup").Sh("cat /a/f /data/f").Prints("later\ntwo")
	r.Holdfast("rm", "together_va@"+home, "--yes").OK("Deleted")
	r.want("a", "later")
}

func shared(r rig) {
	r.Write("server/.keep", "")
	r.file(`
		services:
		  app: {IMAGE, volumes: [data:/data], deploy: {replicas: 3, placement: {max_replicas_per_node: 1}}}
		volumes:
		  data:
		    driver_opts: {type: none, o: bind, device: ` + r.Path("server") + `}
		    x-holdfast: {storage: shared}`)
	r.Holdfast("stack", "up").OK()
	r.Write("server/f", "one")
	first := r.each("app", 3, "cat /data/f")
	r.Holdfast("snapshot").OK()
	r.Write("server/f", "two")
	r.Holdfast("restore", "--yes").OK()
	if got := r.each("app", 3, "cat /data/f"); len(got) != 3 || !strings.HasSuffix(got[0], " one") || !strings.HasSuffix(first[2], " one") {
		r.t.Fatalf("got %q, after %q", got, first)
	}

	r.Holdfast("rm", "data@node3", "--yes").Exits(2, "shared storage")
	r.each("app", 3, "grep one /data/f")

	r.t.Log("it is guarded on each node")
	r.Holdfast("stack", "down").OK()
	r.Run("sh", "-ec", "for name in $(getfattr -m holdfast server | grep ^user); do setfattr -x $name server; done").OK()
	r.Holdfast("stack", "up").Exits(3, "on node1, volume shared_data is not the storage", "on node2,", "on node3,")
}

// adopted has an anonymous volume, which plain Swarm would drop with its task.
func adopted(r rig) {
	r.file(`
		services:
		  app: {IMAGE, volumes: [/data], deploy: {placement: {constraints: [node.role == manager]}}}`)
	r.Docker("stack", "deploy", "--compose-file", "compose.yaml", "--resolve-image", "never", r.name).OK()
	r.put("app", "one")
	before := r.task("app").Name
	r.Holdfast("up").Exits(3, "holdfast stack up")
	r.Holdfast("stack", "up").Exits(3, "holdfast stack adopt")
	r.Holdfast("adopt").OK("nothing was restarted")
	if after := r.task("app").Name; after != before {
		r.t.Fatalf("adopting replaced %s by %s", before, after)
	}
	r.Holdfast("stack", "up").OK()
	r.want("app", "one")
	r.Docker("service", "update", "--force", "--detach", "adopted_app").OK()
	r.Holdfast("stack", "up").OK()
	r.want("app", "one")
	r.Holdfast("eject").OK("plain Swarm")
	r.task("app").Sh("cat /data/f; test ! -e /.holdfast/guard").Prints("one")
	r.Holdfast("status").OK("not managed")
}

func renamed(r rig) {
	r.Unsetenv("COMPOSE_PROJECT_NAME")
	keyed := func(key string) string {
		return `
			services:
			  renamed: {IMAGE, volumes: [` + key + `:/data]}
			volumes: {` + key + `: {}}`
	}
	r.file(keyed("old"))
	r.Holdfast("stack", "up").OK()
	r.put("renamed", "one")
	r.file(keyed("new"))
	r.Holdfast("stack", "up").Exits(3, "holdfast mv renamed_old")
	r.Holdfast("mv", "renamed_old").OK()
	r.want("renamed", "one")
	wantNoVolume(r.t, "renamed_old", r.Nodes...)

	moved := r
	moved.Project = r.In("../elsewhere")
	moved.file(keyed("new"))
	moved.Holdfast("stack", "up").Exits(3, "looks like stack renamed")
	moved.Holdfast("stack", "up", "-p", "renamed").OK("up to date")

	r.t.Log("the swarm's record is deleted")
	r.Docker("config", "rm", "holdfast-stack-renamed").OK()
	r.Holdfast("stack", "up").OK()
	r.want("renamed", "one")
}

func down(r rig) {
	r.file(`
		services:
		  app: {IMAGE, volumes: [data:/data, named:/named]}
		volumes: {data: {}, named: {name: down-named}}`)
	r.Holdfast("stack", "up").OK()
	r.put("app", "one")
	home := r.Node(r.task("app").Node)
	r.Docker("stack", "rm", "down").OK()
	testbed.Eventually(r.t, "the stack to go", func() bool {
		return len(r.Tasks("down_app")) == 0 && !r.Node(1).Docker("network", "ls").Says("down_default")
	})
	home.Docker("volume", "rm", "down_data").Exits(1, "in use")
	r.Holdfast("stack", "up").OK()
	r.want("app", "one")
	r.Holdfast("stack", "down", "--volumes").Exits(3, "--yes")
	r.want("app", "one")
	r.Holdfast("stack", "down", "--volumes", "--yes").OK("Deleted down_data", "Kept down-named")
	wantNoVolume(r.t, "down_data", r.Nodes...)
	r.Holdfast("rollback", "--yes").OK()
	r.want("app", "one")
}

func failed(r rig) {
	with := func(command string) {
		r.file(`
			services:
			  app: {IMAGE, volumes: [data:/data], command: [sh, -c, "` + command + `"], environment: {PASSWORD: hunter22}, deploy: {restart_policy: {delay: 500ms}}}
			volumes: {data: {}}`)
	}
	with("exec idle")
	r.Holdfast("stack", "up").OK()
	r.put("app", "one")
	with("echo ruined >/data/f; echo using $$PASSWORD; exit 3")
	r.Holdfast("stack", "up").Exits(1, "service app failed", "using [secret]", "holdfast rollback").Omits("hunter22")
	r.Holdfast("rollback", "--yes").OK()
	r.want("app", "one")
	r.Holdfast("stack", "up", "--rollback-on-failure", "--yes").Exits(1, "it was rolled back")
	r.want("app", "one")
}

const versioned = `
	services:
	  app: {IMAGE, volumes: [data:/data], environment: {V: "%d"}}
	volumes: {data: {}}`

// killed has the next command settle what a client left at each step.
func killed(r rig) {
	r.file(fmt.Sprintf(versioned, 0))
	r.Holdfast("stack", "up").OK()
	r.put("app", "one")
	for i, c := range []struct{ step, version string }{{"stopped", "0"}, {"replacing", "2"}} {
		r.file(fmt.Sprintf(versioned, i+1))
		r.KillAt(c.step, "stack", "up")
		r.Holdfast("snapshot").OK("cut short")
		r.task("app").Sh("echo $V; cat /data/f").Prints(c.version + "\none")
	}
	for _, c := range []struct {
		step  string
		moves bool
	}{{"cleared", false}, {"arrived", false}, {"rehomed", true}} {
		was, to := r.task("app").Node, r.other("app")
		r.put("app", c.step)
		r.KillAt(c.step, "stack", "move", "app", "--to", to)
		r.Holdfast("snapshot").OK()
		if r.want("app", c.step); (r.task("app").Node != was) != c.moves {
			r.t.Fatalf("after a kill at %s it is on node%d, and was on node%d", c.step, r.task("app").Node, was)
		}
	}
}

// stalled has a mover wake up after another client has called its move off.
func stalled(r rig) {
	r.file(fmt.Sprintf(versioned, 0))
	r.Holdfast("stack", "up").OK()
	r.put("app", "one")
	was := r.task("app").Node
	move := r.Hold("arrived", "stack", "move", "app", "--to", r.other("app"))
	r.Holdfast("snapshot", "--lock-timeout", "1s").Exits(3, "locked by `holdfast move`")
	move.Signal(syscall.SIGSTOP)
	r.Holdfast("stack", "up").OK("was not finished")
	r.put("app", "two")
	move.Signal(syscall.SIGCONT)
	move.Release().Exits(4)
	if r.want("app", "two"); r.task("app").Node != was {
		r.t.Fatal("the stalled client has moved it")
	}
}

// outgrown is a Compose project that becomes a stack, by the commands that the refusal gives.
func outgrown(r rig) {
	r.file(`
		services:
		  app: {IMAGE, volumes: [/data, named:/named]}
		volumes: {named: {}}`)
	r.Holdfast("up").OK()
	r.Sh("app", "echo one >/data/f; hostname >/named/f").OK()
	r.Holdfast("stack", "up").Exits(3, "holdfast -p outgrown down && holdfast -p outgrown eject")
	r.Holdfast("down").OK()
	r.Holdfast("eject").OK()
	r.Holdfast("stack", "adopt").OK()
	r.Holdfast("stack", "up").OK()
	r.task("app").Sh("cat /data/f; test $(hostname) = $(cat /named/f)").Prints("one")
}

// settings has no data, and a file that means something else to Compose.
func settings(r rig) {
	r.Write(".env", "WORD=dotenv\n")
	r.Write("compose.override.yaml", "services: {app: {environment: {WORD: override}}}\n")
	r.Write("secret", "hunter22")
	with := func(version string) {
		r.file(`
			version: "3.8"
			services:
			  app: {IMAGE, secrets: [key], environment: {WORD: "${WORD:-default}", V: "` + version + `", SLOT: "{{.Task.Slot}}"}}
			secrets: {key: {file: ./secret}}`)
	}
	with("1")
	r.Holdfast("stack", "up").OK(".env is not read", "compose.override.yaml is read only if")
	r.task("app").Sh("echo $WORD $V $SLOT $(cat /run/secrets/key)").Prints("default 1 1 hunter22")
	with("2")
	r.Holdfast("stack", "up", "--env-file", ".env").OK()
	r.task("app").Sh("echo $WORD $V").Prints("dotenv 2")
	r.Write("secret", "changed")
	r.Holdfast("stack", "up").Exits(3, "Swarm cannot change a secret")
	if err := os.Remove(r.Path("compose.yaml")); err != nil {
		r.t.Fatal(err)
	}
	r.Holdfast("rollback", "--yes").OK()
	r.task("app").Sh("echo $WORD $V").Prints("default 1")
	r.Docker("config", "inspect", "holdfast-stack-settings").OK().Omits("hunter22")
}
