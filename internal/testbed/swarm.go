package testbed

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
)

// Swarm is three engines, each in a network namespace of its own. The first is the manager.
// Users are on its network. They reach the second by the address in its label, and the third
// by a stand-in for ssh.
type Swarm struct {
	Nodes []*Engine
	t     T
}

// fakeSSH connects to the API of the host that it is given.
const fakeSSH = `#!/bin/sh
for word; do case $word in 192.0.2.*) host=$word ;; esac; done
exec busybox nc "$host" 2375
`

// NewSwarm starts a swarm that is destroyed when the test ends.
func NewSwarm(t T) *Swarm {
	t.Helper()
	s, space := &Swarm{t: t}, shared(t)
	var starting []*Process
	for n := 1; n <= 3; n++ {
		e := &Engine{Dir: space.nextFolder("engine"), t: t, space: space}
		s.Nodes = append(s.Nodes, e)
		t.Cleanup(e.Destroy)
		if e.script("engine", "link", e.Dir, s.Nodes[0].Dir, fmt.Sprint(n)).OK(); n == 1 {
			e.Start()
		} else {
			starting = append(starting, start(t, exec.Command(space.path("scripts/engine"), "start", e.Dir), commandTimeout))
		}
	}
	manager := s.Nodes[0]
	manager.docker("swarm", "init", "--advertise-addr", "192.0.2.1", "--dispatcher-heartbeat", "2s").OK()
	token := manager.docker("swarm", "join-token", "--quiet", "worker").Text()
	for i, e := range s.Nodes[1:] {
		starting[i].wait().OK()
		e.docker("swarm", "join", "--token", token, "192.0.2.1:2377").OK()
	}
	s.AwaitNode(2, "ready")
	s.AwaitNode(3, "ready")
	manager.docker("node", "update", "--label-add", "holdfast.host=tcp://192.0.2.2:2375", "node2").OK()
	return s
}

// For returns the swarm as a subtest uses it.
func (s *Swarm) For(t T) *Swarm {
	other := &Swarm{t: t}
	for _, e := range s.Nodes {
		other.Nodes = append(other.Nodes, &Engine{Dir: e.Dir, t: t, space: e.space})
	}
	return other
}

// Node returns the engine of the host nodeN.
func (s *Swarm) Node(n int) *Engine { return s.Nodes[n-1] }

// AwaitNode waits until the manager takes a node to be ready, or down.
func (s *Swarm) AwaitNode(n int, state string) {
	s.t.Helper()
	Eventually(s.t, fmt.Sprintf("node%d to be %s", n, state), func() bool {
		return strings.TrimSpace(s.Nodes[0].docker("node", "inspect", "--format", "{{.Status.State}}", fmt.Sprint("node", n)).Stdout) == state
	})
}

// Project makes an empty folder, for a user who is on the swarm's network.
func (s *Swarm) Project(name string) *Project {
	s.t.Helper()
	p := s.Nodes[0].Project(name)
	programs := filepath.Join(p.Home, "bin")
	p.Write(filepath.Join(programs, "ssh"), fakeSSH)
	p.Setenv("PATH", programs+":"+os.Getenv("PATH"))
	p.network = s.Nodes[0]
	return p
}

// Task is a running container of a Swarm service.
type Task struct {
	Node int
	// Name is SERVICE.SLOT.ID.
	Name string

	engine *Engine
}

// Tasks asks each engine that answers, and not the manager, which of a service's containers run.
func (s *Swarm) Tasks(service string) (tasks []Task) {
	s.t.Helper()
	for i, e := range s.Nodes {
		for name := range strings.FieldsSeq(e.docker("ps", "--format", "{{.Names}}", "--filter", "label=com.docker.swarm.service.name="+service).Stdout) {
			tasks = append(tasks, Task{i + 1, name, e})
		}
	}
	return tasks
}

// Task waits until a service has exactly one running container.
func (s *Swarm) Task(service string) Task {
	s.t.Helper()
	var tasks []Task
	Eventually(s.t, "one task of "+service, func() bool { tasks = s.Tasks(service); return len(tasks) == 1 })
	return tasks[0]
}

// Sh runs a shell script in the task's container.
func (t Task) Sh(script string) Result {
	t.engine.t.Helper()
	return t.engine.docker("exec", t.Name, "sh", "-ec", script)
}

// Postgres is as for a [Project].
func (t Task) Postgres(sql string) string {
	t.engine.t.Helper()
	return t.engine.docker("exec", t.Name, "sh", "-c", psql, "sh", sql).Text()
}

// Kill ends the engine and its containers at once, as a power cut would. Start brings it back.
func (e *Engine) Kill() {
	e.t.Helper()
	e.script("engine", "kill", e.Dir).OK()
}

// Connect plugs a node of a [Swarm] into its network, or pulls the plug.
func (e *Engine) Connect(plugged bool) {
	e.t.Helper()
	state := "down"
	if plugged {
		state = "up"
	}
	e.InNetwork("ip", "link", "set", "swarm", state).OK()
}

// Docker runs `docker` on the engine, from outside its network.
func (e *Engine) Docker(args ...string) Result {
	e.t.Helper()
	return e.docker(args...)
}
