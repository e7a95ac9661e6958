package testbed

import (
	"os"
	"slices"
	"strings"
	"sync"
)

// pool holds the folders of running, wiped engines. It grows to the number of
// tests that run at once, so a borrower never waits.
var pool struct {
	sync.Mutex
	idle []string
}

// Borrow lends the test an engine, which is the test's alone until it ends. The
// engine has no containers, volumes, networks or vault, and no images but base
// images and the agent's. Call t.Parallel first, or each waiting test will hold an engine.
func Borrow(t T) *Engine {
	t.Helper()
	space := shared(t)
	e := &Engine{t: t, space: space}
	pool.Lock()
	if last := len(pool.idle) - 1; last >= 0 {
		e.Dir, pool.idle = pool.idle[last], pool.idle[:last]
	}
	pool.Unlock()
	if e.Dir == "" {
		e.Dir = space.nextFolder("engine")
		e.Start()
	}
	t.Cleanup(e.giveBack)
	return e
}

// giveBack destroys an engine that cannot be wiped, so that one test's damage fails no other.
func (e *Engine) giveBack() {
	err := Run(func(t T) { (&Engine{Dir: e.Dir, t: t, space: e.space}).wipe() })
	if err != nil {
		e.t.Logf("not reusing the engine: %v", err)
		e.Destroy()
		return
	}
	pool.Lock()
	defer pool.Unlock()
	pool.idle = append(pool.idle, e.Dir)
}

func (e *Engine) wipe() {
	remove := func(names []string, command ...string) {
		if len(names) > 0 {
			e.docker(append(command, names...)...).OK()
		}
	}
	remove(e.docker("ps", "-aq").Fields(), "rm", "--force")
	remove(e.docker("volume", "ls", "-q").Fields(), "volume", "rm")
	remove(e.docker("network", "ls", "-q", "--filter", "type=custom").Fields(), "network", "rm")
	// A base image's tag is safe to leave even if a test moved it: Load checks the id.
	tags := e.docker("images", "--filter", "dangling=false", "--format", "{{.Repository}}:{{.Tag}}").Fields()
	// The agent's is named by its content, and importing it is a third of a first deploy.
	remove(slices.DeleteFunc(tags, func(tag string) bool { return isBaseTag(tag) || strings.HasPrefix(tag, "holdfast-agent:") }), "rmi")
	e.docker("image", "prune", "--force").OK()
	must(e.t, os.RemoveAll(e.Vault()))
}
