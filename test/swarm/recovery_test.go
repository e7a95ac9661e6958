package swarm

import (
	"fmt"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/holdfast/holdfast/internal/testbed"
)

// fillSlots deploys slots on the workers, from node2 on, and pushes their data. Each adds a line to /data/starts as it starts.
func (r rig) fillSlots(replicas int) []string {
	r.file(fmt.Sprintf(`
		services:
		  app:
		    {IMAGE, volumes: [data:/data], init: true, command: [sh, -c, "echo start >>/data/starts; exec sleep 1d"],
		     deploy: {replicas: %d, restart_policy: {delay: 500ms}}}
		volumes:
		  data: {name: "data-{{.Task.Slot}}"}`, replicas))
	r.Docker("node", "update", "--availability", "pause", "node1").OK()
	r.Holdfast("stack", "up").OK()
	r.Docker("node", "update", "--availability", "active", "node1").OK()
	first := r.each("app", replicas, stamp)
	r.Holdfast("snapshot").OK()
	r.Holdfast("push", "../copies").OK()
	return first
}

// starts counts how often the first slot has run on what a node has of it.
func (r rig) starts(node int) int {
	return strings.Count(r.Read(filepath.Join(r.Node(node).VolumeDir("data-1"), "starts")), "start")
}

// repaired has a node come back under a new id, which no constraint knows, with the old copy of a slot.
func repaired(r rig) {
	first := r.fillSlots(2)
	r.Node(2).Kill()
	r.AwaitNode(2, "down")
	r.Holdfast("stack", "move", "app#1", "--to", "node1", "--from", "../copies", "--yes").OK()
	r.Node(2).Start()
	r.AwaitNode(2, "ready")
	r.rejoin(2)
	r.Docker("node", "update", "--label-add", "holdfast.host=tcp://192.0.2.2:2375", "node2").OK()
	r.Docker("node", "update", "--availability", "drain", "node1").OK()
	testbed.Eventually(r.t, "Swarm to try the old copy", func() bool {
		return r.starts(2) > 1 || r.Node(2).Docker("ps", "--all", "--quiet", "--filter", "exited=78").Text() != ""
	})
	if r.starts(2) > 1 {
		r.t.Fatal("the slot has run on its old copy")
	}
	r.Docker("node", "update", "--availability", "active", "node1").OK()
	r.Holdfast("stack", "up").OK()
	r.wantEach([]string{"1" + first[0][1:], first[1]})
	r.Holdfast("status").OK("holdfast rm data-1@node2")

	later := r.each("app", 2, stamp)
	r.Holdfast("stack", "move", "app#1", "--to", "node2").Exits(3, "holdfast rm data-1@node2")
	r.Holdfast("rm", "data-1@node2", "--yes").OK("restore point")
	wantNoVolume(r.t, "data-1", r.Node(2))
	r.Holdfast("stack", "move", "app#1", "--to", "node2").OK()
	r.wantEach([]string{"2" + later[0][1:], later[1]})
}

// reclaimed has a slot's own node get a new id.
func reclaimed(r rig) {
	first := r.fillSlots(2)
	r.rejoin(3)
	r.Holdfast("stack", "move", "app#2", "--to", "node3").OK()
	r.wantEach(first)

	r.t.Log("the first slot, and a client that dies")
	r.rejoin(2)
	r.Holdfast("status").Exits(3, "holdfast stack move 'app#1' --to node2")
	r.KillAt("rehomed", "stack", "move", "app#1", "--to", "node2")
	r.Holdfast("stack", "move", "app#1", "--to", "node2").OK()
	r.awaitStarts(2, 2)
	r.wantEach(first)
}

func (r rig) awaitStarts(node, n int) {
	r.t.Helper()
	testbed.Eventually(r.t, "the first slot to start", func() bool { return r.starts(node) >= n })
}

// abandoned has a recovery interrupted. The slot that was on that node all along must run again.
func abandoned(r rig) {
	first := r.fillSlots(2)
	r.Node(2).Kill()
	r.AwaitNode(2, "down")
	r.Holdfast("status").Exits(3, "holdfast stack move 'app#1' --to NODE")
	recovery := []string{"stack", "move", "app#1", "--to", "node3", "--from", "../copies", "--yes"}
	move := r.Hold("arriving", recovery...)
	move.Signal(syscall.SIGINT)
	if result := move.Wait(); result.Exit == 0 {
		r.t.Fatal(result)
	}
	testbed.Eventually(r.t, "the second slot to run", func() bool {
		tasks := r.Tasks("abandoned_app")
		return len(tasks) == 1 && strings.HasPrefix(tasks[0].Name, "abandoned_app.2.")
	})
	r.Holdfast(recovery...).OK()
	r.wantEach([]string{"3" + first[0][1:], first[1]})
}

// damaged has a node return with an old copy whose ledger cannot be read. Its other slot must run, and that copy never.
func damaged(r rig) {
	first := r.fillSlots(3)
	r.Node(2).Kill()
	r.AwaitNode(2, "down")
	r.Holdfast("stack", "move", "app#1", "--to", "node1", "--from", "../copies", "--yes")
	r.Write(filepath.Join(r.Node(2).Vault(), "owners/damaged.app.1/ledger/owner.rec"), "torn")
	r.Node(2).Start()
	r.AwaitNode(2, "ready")
	r.Holdfast("stack", "up").OK("the damaged ledger was moved")
	r.wantEach([]string{"1" + first[0][1:], first[1], first[2]})
	if gate := r.Read(filepath.Join(r.Node(2).VolumeDir("holdfast-guard-damaged.app.1"), "gate.json")); strings.Contains(gate, "/data") || r.starts(2) > 1 {
		r.t.Fatalf("the old copy is open: %s", gate)
	}
}

// early has a slot recovered on a node where Swarm has room for it at once. A recovery
// that is cut short is called off, so what the slot wrote until then would be dropped.
func early(r rig) {
	first := r.fillSlots(3)
	r.Node(2).Kill()
	r.AwaitNode(2, "down")
	r.Docker("node", "update", "--availability", "pause", "node1").OK()
	move := r.Hold("restored", "stack", "move", "app#1", "--to", "node3", "--from", "../copies", "--yes")
	time.Sleep(8 * time.Second) // many of Swarm's tries
	if r.starts(3) > 1 {
		r.t.Fatal("the slot has run before its move was recorded")
	}
	move.Release()
	r.Holdfast("stack", "move", "app#2", "--to", "node3", "--from", "../copies", "--yes").OK()
	r.wantEach([]string{"3" + first[0][1:], "3" + first[1][1:], first[2]})
}

// unrecorded has an off-host copy asked for when the swarm has no record of the node that has newer data.
func unrecorded(r rig) {
	r.fill("")
	r.put("a", "later")
	recovery := []string{"stack", "move", "a", "--to", "node3", "--from", "../copies"}
	r.Docker("config", "rm", "holdfast-stack-unrecorded").OK()
	r.Holdfast(append(recovery, "--yes")...).Exits(3, "node2 is not gone", "holdfast stack up")
	r.Holdfast("stack", "up").OK()
	r.want("a", "later")

	r.t.Log("nor does a ledger say that the data is there")
	r.Holdfast("eject", "--yes").OK()
	r.Holdfast(append(recovery, "--yes")...).Exits(3, "node2 is not gone")
	r.want("a", "later")

	r.Node(2).Kill()
	r.AwaitNode(2, "down")
	r.Holdfast(recovery...).Exits(3, "node2 cannot be searched", "--yes")
	wantNoVolume(r.t, "unrecorded_va", r.Node(3))
	r.Holdfast(append(recovery, "--yes")...).OK()
	r.want("a", "one")
}
