package swarm

import (
	"encoding/base64"
	"fmt"
	"slices"
	"strings"
	"syscall"

	"github.com/holdfast/holdfast/internal/testbed"
)

// Further stories of TestStacksOfEachShape.

// between has a service with no task when a restore begins, and one by the time that it writes, as one that keeps crashing does.
func between(r rig) {
	r.file(`
		services:
		  app: {IMAGE, volumes: [data:/data], deploy: {restart_policy: {delay: 200ms}, placement: {constraints: [node.hostname == node1, node.labels.between != 1]}}}
		volumes: {data: {}}`)
	r.Holdfast("stack", "up").OK()
	r.put("app", "one")
	r.Holdfast("snapshot").OK()
	r.put("app", "two")
	r.Docker("node", "update", "--label-add", "between=1", "node1").OK()
	testbed.Eventually(r.t, "no task", func() bool { return len(r.Tasks("between_app")) == 0 })
	restore := r.Hold("copied-live", "restore", "--yes")
	r.Docker("node", "update", "--label-rm", "between", "node1").OK()
	early := r.task("app").Name
	restore.Release().OK()
	if r.want("app", "one"); r.task("app").Name == early {
		r.t.Fatal("the volume was rewritten under a running task")
	}
}

// scaled has a change that replaces no task, which a later rollback must not undo. That takes a service's first volume away again.
func scaled(r rig) {
	with := func(replicas int, volumes string) {
		r.file(fmt.Sprintf(`
			services:
			  db: {IMAGE, volumes: [rows:/data]}
			  web: {IMAGE, deploy: {replicas: %d, labels: {route: "%[1]d"}}}
			  app: {IMAGE, volumes: [%s]}
			volumes: {rows: {}, files: {}}`, replicas, volumes))
	}
	with(1, "")
	r.Holdfast("stack", "up").OK()
	with(2, "")
	r.Holdfast("stack", "up").OK().Omits("restore point")
	with(2, "files:/data")
	r.Holdfast("stack", "up").OK()
	r.put("app", "one")
	r.Holdfast("rollback", "--yes").OK()
	r.Docker("service", "inspect", "--format", "{{.Spec.Mode.Replicated.Replicas}} {{.Spec.Labels.route}}", "scaled_web").Prints("2 2")
	r.task("app").Sh("test ! -e /data/f").OK()
	r.Holdfast("rollback", "--yes").OK()
	r.want("app", "one")
}

// overridden is deployed by plain Swarm to another node, and then has its service renamed.
func overridden(r rig) {
	with := func(service, constraints string) {
		r.file(`
			services:
			  ` + service + `: {IMAGE, volumes: [data:/data], deploy: {placement: {constraints: [` + constraints + `]}}}
			volumes: {data: {}}`)
	}
	with("app", "")
	r.Holdfast("stack", "up").OK()
	r.put("app", "one")
	home, other := r.task("app").Node, r.task("app").Node%3+1
	r.Node(other).Load(testbed.Busybox)
	with("app", fmt.Sprint("node.hostname == node", other))
	r.Docker("stack", "deploy", "--compose-file", "compose.yaml", "--resolve-image", "never", r.name).OK()
	testbed.Eventually(r.t, "the task to be elsewhere", func() bool { return r.task("app").Node != home })
	r.put("app", "stray")
	with("app", "")
	r.Holdfast("stack", "up").OK(fmt.Sprintf("What it has written on node%d stays there", other))
	r.want("app", "one")
	with("next", "")
	r.Holdfast("stack", "up").OK()
	r.want("next", "one")
}

// slotMoved takes one slot to the node of another.
func slotMoved(r rig) {
	r.file(slotted)
	r.Holdfast("stack", "up").OK()
	first := r.each("app", 2, stamp)
	r.Holdfast("stack", "move", "app#"+first[1][2:3], "--to", "node"+first[0][:1]).OK()
	first[1] = first[0][:1] + first[1][1:]
	slices.Sort(first)
	r.wantEach(first)
}

const slotted = `
	services:
	  app: {IMAGE, volumes: [data:/data], deploy: {replicas: 2}}
	volumes:
	  data: {name: "{{.Service.Name}}-{{.Task.Slot}}"}`

// interrupted has Ctrl-C pressed when the service has stopped, and then a schedule's commands.
func interrupted(r rig) {
	r.Setenv("HOLDFAST_PASSWORD", "off the host")
	r.file(fmt.Sprintf(versioned, 0))
	r.Holdfast("stack", "up").OK()
	r.put("app", "one")
	r.file(fmt.Sprintf(versioned, 1))
	up := r.StartHoldfast("stack", "up", "--verbose")
	up.Await("step copied-live")
	up.Signal(syscall.SIGINT)
	if result := up.Wait(); !result.Says("interrupted") || r.Holdfast("status").OK().Says("cut short") {
		r.t.Fatal(result)
	}
	r.want("app", "one")
	for range 2 {
		r.Holdfast("snapshot").OK()
		r.Holdfast("push", "../copies").OK()
	}
	r.Holdfast("prune", "--from", "../copies", "--keep", "1").OK()
	if points := report(r.Project, "snapshots", "../copies").Points; len(points) != 1 {
		r.t.Fatalf("the destination has %+v", points)
	}
	r.Holdfast("schedule", "install", "--cron", "--push", "../copies").OK()
}

// keyless has the stack's key deleted, and fetched again from a copy.
func keyless(r rig) {
	r.Setenv("HOLDFAST_PASSWORD", "off the host")
	r.file(fmt.Sprintf(versioned, 0))
	r.Holdfast("stack", "up").OK()
	r.put("app", "one")
	r.Holdfast("snapshot", "--name", "first").OK()
	r.Holdfast("push", "../copies").OK()
	r.Holdfast("prune", "--from", "../copies", "--keep", "1").OK()
	r.put("app", "two")
	r.Docker("config", "rm", r.Docker("config", "ls", "--quiet", "--filter", "label=holdfast.key="+r.name).Text()).OK()
	r.Holdfast("rollback", "first", "--yes").Exits(3, "holdfast pull DEST")
	r.want("app", "two")
	r.Holdfast("restore", "first", "--yes").OK()
	r.want("app", "one")

	r.t.Log("a deploy that restarts nothing makes the next points whole again")
	before := r.task("app").Name
	if r.Holdfast("stack", "up").OK("lacks the key"); r.task("app").Name != before {
		r.t.Fatal("a new key restarted the service")
	}
	r.file(fmt.Sprintf(versioned, 1))
	r.Holdfast("stack", "up").OK()
	r.Holdfast("rollback", "--yes").OK()
	r.put("app", "three")
	r.Holdfast("pull", "../copies").OK()
	r.Holdfast("rollback", "first", "--yes").OK()
	r.task("app").Sh("echo $V; cat /data/f").Prints("0\none")
}

// woken has a mover stall once its move is recorded, when only the stack's fence is left to stop it. The service moves on meanwhile.
func woken(r rig) {
	r.file(fmt.Sprintf(versioned, 0))
	r.Holdfast("stack", "up").OK()
	r.put("app", "one")
	last := (r.task("app").Node+1)%3 + 1
	move := r.Hold("rehomed", "stack", "move", "app", "--to", r.other("app"))
	move.Signal(syscall.SIGSTOP)
	r.Holdfast("stack", "move", "app", "--to", fmt.Sprint("node", last)).OK()
	r.put("app", "two")
	placement := func() string {
		return r.Docker("service", "inspect", "--format", "{{.Spec.TaskTemplate.Placement.Constraints}}", "woken_app").Text()
	}
	before := placement()
	move.Signal(syscall.SIGCONT)
	result := move.Release()
	if placement() != before {
		r.t.Fatal("the client that woke has sent the service back to an old copy")
	}
	result.Exits(4)
	r.want("app", "two")
	r.Holdfast("stack", "up").OK("up to date")
}

// overtaken has a client stall as it is about to call a move off. Another finishes that move meanwhile.
func overtaken(r rig) {
	r.file(fmt.Sprintf(versioned, 0))
	r.Holdfast("stack", "up").OK()
	r.put("app", "one")
	old, move := r.Node(r.task("app").Node), []string{"stack", "move", "app", "--to", r.other("app")}
	r.KillAt("barred", move...)
	stalled := r.Hold("stack-settling", "snapshot")
	stalled.Signal(syscall.SIGSTOP)
	r.Holdfast(move...).OK()
	r.put("app", "two")
	stalled.Signal(syscall.SIGCONT)
	result := stalled.Release()
	if gate := r.Read(old.VolumeDir("holdfast-guard-overtaken.app.1") + "/gate.json"); !strings.Contains(gate, "it has moved") {
		r.t.Fatalf("the client that woke has opened the old copy: %s", gate)
	}
	result.Exits(4)
	r.want("app", "two")
}

// barred has a service that may run only on the manager share storage with one that runs anywhere.
func barred(r rig) {
	r.Write("server/.keep", "")
	r.Write("secret", "barred-secret")
	r.file(`
		services:
		  web: {IMAGE, volumes: [data:/data]}
		  admin: {IMAGE, volumes: [data:/data], secrets: [key], environment: {TOKEN: barred-token}, deploy: {placement: {constraints: [node.role == manager]}}}
		secrets: {key: {file: ./secret}}
		volumes:
		  data:
		    driver_opts: {type: none, o: bind, device: ` + r.Path("server") + `}
		    x-holdfast: {storage: shared}`)
	r.Holdfast("stack", "up").OK().Omits("temporary")
	r.put("admin", "one")
	secret := base64.StdEncoding.EncodeToString([]byte("barred-secret"))
	for node, exit := range []int{0, 1, 1} {
		r.Run("grep", "-rq", "-e", "barred-token", "-e", secret, r.Node(node+1).Vault()).Exits(exit)
	}
	r.Holdfast("snapshot").OK()
	r.Holdfast("stack", "down").OK()
	r.Holdfast("rollback", "--yes").OK()
	r.task("admin").Sh("echo $TOKEN $(cat /run/secrets/key /data/f)").Prints("barred-token barred-secretone")
}
