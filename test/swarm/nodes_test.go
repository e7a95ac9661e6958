package swarm

import (
	"fmt"
	"strings"
	"testing"

	"github.com/holdfast/holdfast/internal/testbed"
)

// TestNodesComeAndGo gives each story a swarm of its own.
func TestNodesComeAndGo(t *testing.T) {
	t.Parallel()
	for name, story := range map[string]func(rig){
		"rejoined": rejoined, "anew": anew, "lost": lost, "returned": returned, "wiped": wiped, "absent": absent, "delivered": brought, "arrived": brought,
		"repaired": repaired, "reclaimed": reclaimed, "early": early, "unrecorded": unrecorded, "abandoned": abandoned, "damaged": damaged,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			swarm := testbed.NewSwarm(t)
			r := rig{swarm.Project(name), swarm, t, name}
			r.Setenv("HOLDFAST_PASSWORD", "off the host")
			story(r)
		})
	}
}

const onWorkers = `
	volumes: {va: {}, vb: {}}
	services:
	  a: {IMAGE, volumes: [va:/data], deploy: {placement: {constraints: [node.role == worker]}}}
	  b: {IMAGE, volumes: [vb:/data], deploy: {placement: {constraints: [node.role == worker]}}}`

// fill deploys a on node2 and b on node3, and pushes their data.
func (r rig) fill(more string) {
	r.file(onWorkers + more)
	r.Holdfast("stack", "up").OK()
	r.put("a", "one")
	r.put("b", "two")
	r.Holdfast("snapshot").OK()
	r.Holdfast("push", "../copies").OK()
}

func (r rig) join(n int) {
	r.Node(n).Docker("swarm", "join", "--token", r.Docker("swarm", "join-token", "--quiet", "worker").Text(), "192.0.2.1:2377").OK()
	r.AwaitNode(n, "ready")
}

// rejoin gives a node a new id. It keeps its data.
func (r rig) rejoin(n int) {
	r.Node(n).Docker("swarm", "leave").OK()
	r.AwaitNode(n, "down")
	r.Docker("node", "rm", fmt.Sprint("node", n)).OK()
	r.join(n)
}

// rejoined has a node get a new id, which is also a new node under a global service.
func rejoined(r rig) {
	r.fill(`
		  each: {IMAGE, volumes: [/data], deploy: {mode: global}}`)
	r.put("b", "later")
	r.rejoin(3)
	r.Holdfast("status").Exits(3, "joined again")
	r.Holdfast("stack", "move", "b", "--to", "node3", "--from", "../copies", "--yes").Exits(3, "is not gone")
	r.Holdfast("stack", "move", "b", "--to", "node3").OK()
	r.want("b", "later")
	r.Holdfast("stack", "up").OK()
	r.each("each", 3, "true")
	r.Holdfast("status").OK().Omits("old copy")

	r.t.Log("another manager, and another user")
	r.Docker("node", "promote", "node2").OK()
	testbed.Eventually(r.t, "a second manager", func() bool { return r.Node(2).Docker("node", "ls").Exit == 0 })
	other := r
	other.Project = r.Swarm.Project(r.name).WithEnv("DOCKER_HOST", "tcp://192.0.2.2:2375")
	other.Holdfast("status").OK("rejoined_vb")
	other.Holdfast("snapshot").OK()
	other.Write("compose.yaml", strings.NewReplacer("node.role == worker", "node.hostname != node1", "[vb:/data]", "[vb:/data], environment: {V: next}").Replace(r.Read("compose.yaml")))
	other.Holdfast("stack", "up").OK("restore point")
	r.task("b").Sh("echo $V; cat /data/f").Prints("next\nlater")
}

func (r rig) makeAnew() {
	r.Node(2).Docker("swarm", "leave").OK()
	r.Docker("swarm", "leave", "--force").OK()
	r.Docker("swarm", "init", "--advertise-addr", "192.0.2.1").OK()
	r.join(2)
}

// anew has a swarm made again with only one of its workers.
func anew(r rig) {
	r.fill("")
	r.Node(3).Kill()
	r.makeAnew()
	r.Holdfast("status").Exits(3, "has been wiped", "holdfast stack plan")
	r.Holdfast("plan").Exits(3, "holdfast stack move b --to node2 --from DEST")
	r.Holdfast("stack", "up").Exits(3, "holdfast stack move b --to node2 --from DEST")
	r.Holdfast("stack", "move", "b", "--to", "node2", "--from", "../copies").OK()
	r.Holdfast("stack", "up").OK()
	r.want("a", "one")
	r.want("b", "two")
}

// lost has the old node cut off in a move, a move off it once it is drained, and then the loss of the new one.
func lost(r rig) {
	r.fill("")
	move := r.Hold("stopped", "stack", "move", "a", "--to", "node3")
	r.Node(2).Connect(false)
	if result := move.Release(); result.Exit == 0 || len(r.Tasks("lost_a")) > 0 {
		r.t.Fatal(result)
	}
	r.Node(2).Connect(true)
	r.AwaitNode(2, "ready")
	r.Holdfast("stack", "up").OK()
	r.want("a", "one")

	r.Docker("node", "update", "--availability", "drain", "node2").OK()
	r.Holdfast("stack", "move", "a", "--to", "node3").OK()
	r.want("a", "one")
	r.Docker("node", "update", "--availability", "active", "node2").OK()

	r.Node(3).Kill()
	r.AwaitNode(3, "down")
	r.AwaitNode(2, "ready")
	r.Holdfast("stack", "move", "b", "--to", "node2", "--from", "../copies", "--yes").OK()
	r.want("b", "two")
	r.Holdfast("rm", "lost_va", "--yes").OK()
	r.Holdfast("stack", "up").Exits(3, "holdfast rm lost_va@node2")
	r.Holdfast("rm", "lost_va@node2", "--yes").OK()
	r.Holdfast("stack", "up").Exits(3, "--new")
	r.Holdfast("stack", "up", "--new").OK()
	r.task("a").Sh("test ! -e /data/f").OK()
	r.Holdfast("snapshot", "--name", "since").OK()
	r.put("b", "later")
	r.Holdfast("rollback", "since", "--yes").OK()
	r.want("b", "two")
}

// returned has one of a node's two slots recovered elsewhere. When the node is back, that slot must not run on its old copy.
func returned(r rig) {
	r.file(strings.Replace(slotted, "replicas: 2", "replicas: 2, placement: {constraints: [node.role == worker]}", 1))
	r.Docker("node", "update", "--availability", "pause", "node3").OK()
	r.Holdfast("stack", "up").OK()
	r.Docker("node", "update", "--availability", "active", "node3").OK()
	first := r.each("app", 2, stamp)
	r.Holdfast("snapshot").OK()
	r.Holdfast("push", "../copies").OK()
	r.Node(2).Kill()
	r.AwaitNode(2, "down")
	r.Holdfast("stack", "move", "app#1", "--to", "node3", "--from", "../copies", "--yes").OK()
	r.Node(2).Start()
	r.AwaitNode(2, "ready")
	r.Docker("node", "update", "--availability", "drain", "node3").OK()
	testbed.Eventually(r.t, "each slot to wait or run", func() bool {
		states := r.Node(1).Docker("service", "ps", "--filter", "desired-state=running", "--format", "{{.Node}}:{{.CurrentState}}", "returned_app").Text()
		return !strings.Contains(states, "node3") && strings.Count(states, "Pending")+strings.Count(states, "Running") == 2
	})
	if tasks := r.Tasks("returned_app"); len(tasks) > 0 { // Swarm may give the node either slot
		r.t.Fatalf("%s runs beside an open old copy", tasks[0].Name)
	}
	r.Docker("node", "update", "--availability", "active", "node3").OK()
	r.Holdfast("stack", "up").OK()
	r.wantEach([]string{first[1], "3" + first[0][1:]})
}

// wiped has the swarm, a node and the files lost. The copy brings all back, a service with no data and its secret included.
func wiped(r rig) {
	r.Write("secret", "hunter22")
	r.fill(`
	  web: {IMAGE, secrets: [key]}
	secrets: {key: {file: ./secret}}`)
	r.Node(3).Kill()
	r.makeAnew()
	r.Run("rm", "compose.yaml", "secret").OK()
	r.Holdfast("stack", "move", "b", "--to", "node2", "--from", "../copies").OK()
	r.Holdfast("stack", "move", "a", "--to", "node2", "--from", "../copies", "--yes").OK()
	r.Holdfast("rollback", "--yes").OK()
	r.want("a", "one")
	r.want("b", "two")
	r.task("web").Sh("cat /run/secrets/key").Prints("hunter22")
}

// brought has the old node die in a move, at the step that the stack is named for. The new one then has newer data than any copy.
func brought(r rig) {
	r.fill("")
	r.put("a", "later")
	r.KillAt(r.name, "stack", "move", "a", "--to", "node3")
	r.Node(2).Kill()
	r.AwaitNode(2, "down")
	r.Holdfast("stack", "move", "a", "--to", "node3", "--from", "../copies", "--yes").OK("newer than the copy")
	r.want("a", "later")
}

// absent has a node miss a deploy, so that its part of the next point has the settings from before that.
func absent(r rig) {
	web := func(version int) string {
		return fmt.Sprintf("\n\t  web: {IMAGE, environment: {V: '%d'}, deploy: {placement: {constraints: [node.role == manager]}}}", version)
	}
	r.fill(web(1))
	r.Node(2).Kill()
	r.AwaitNode(2, "down")
	r.file(onWorkers + web(2))
	r.Holdfast("stack", "up").Exits(1, "the rest is deployed")
	r.Node(2).Start()
	r.AwaitNode(2, "ready")
	r.want("a", "one")
	r.file(onWorkers + web(3))
	r.Holdfast("stack", "up").OK()
	r.Holdfast("rollback", "--yes").OK()
	r.task("web").Sh("echo $V").Prints("2")
	r.want("a", "one")
}
