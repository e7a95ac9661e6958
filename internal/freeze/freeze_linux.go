package freeze

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"time"
)

// stopLimit bounds the wait for threads that are busy in the kernel, in a long fsync for one.
const stopLimit = 5 * time.Second

var (
	// ErrNotPermitted means that the kernel will not let this process trace a container.
	ErrNotPermitted = errors.New("not permitted to trace it")
	// ErrTraced means that a process already has a tracer, such as a debugger or another freeze.
	ErrTraced = errors.New("already traced")
	// ErrBusy means that a thread did not stop in time. A later attempt may succeed.
	ErrBusy = errors.New("did not stop in time")
	// ErrStillHeld means that the tracing thread is stuck in the kernel. The caller must exit, which thaws everything.
	ErrStillHeld = errors.New("some processes stay frozen until this program exits")
)

// Target names a container by its full id, and by the pid of its first process as the engine reports it.
type Target struct {
	ContainerID string
	Pid         int
}

// Group is a set of containers that can be frozen together, any number of times. It holds no resources.
type Group struct {
	targets []Target
	exited  []string
}

// Prepare checks, without stopping anything, that the targets can be frozen. A container that has restarted is
// found again by its id, and one that has exited has nothing to freeze.
func Prepare(targets []Target) (*Group, error) {
	if os.Getpid() == 1 {
		return nil, fmt.Errorf("running in a pid namespace of its own: %w", ErrNotPermitted)
	}
	cs, err := locateAll(targets)
	if err != nil {
		return nil, err
	}
	defer cs.close()
	g := &Group{targets: slices.Clone(targets)}
	for _, c := range cs {
		tids, err := c.threads()
		if err != nil {
			return nil, err
		}
		if len(tids) == 0 {
			g.exited = append(g.exited, c.id)
		}
		for _, tid := range tids {
			if err := tid.checkTraceable(); err != nil {
				return nil, c.wrap(err)
			}
		}
	}
	return g, nil
}

// Exited returns the ids of the containers in which Prepare found no process. If the engine says that one of them
// is running, this process cannot see it, and a freeze would not hold it.
func (g *Group) Exited() []string { return slices.Clone(g.exited) }

// Freeze returns once no thread of any target can run. On any error but ErrStillHeld, everything runs again.
// The hold lasts until Thaw, the end of ctx, or the death of this process.
func (g *Group) Freeze(ctx context.Context) (*Frozen, error) {
	if ctx.Err() != nil {
		return nil, context.Cause(ctx)
	}
	cs, err := locateAll(g.targets)
	if err != nil {
		return nil, err
	}
	ctx, release := context.WithCancel(ctx)
	stopping, cancel := context.WithTimeout(ctx, stopLimit)
	defer cancel()
	h := &hold{containers: cs}
	f := &Frozen{ctx: ctx, release: release, checks: make(chan chan Report)}
	stopped := make(chan error, 1)
	f.tracer = startTracer(func() {
		defer cs.close()
		err := h.stopAll(stopping)
		if stopped <- err; err == nil {
			f.serve(h)
		}
	})
	if err := h.reapUntil(stopping, stopped); err != nil {
		release()
		return nil, errors.Join(err, f.tracer.awaitExit())
	}
	return f, nil
}

// Report says how a hold has gone so far.
type Report struct {
	// Broken is nil if every frozen thread is still held. Otherwise it says why not: the context ended, a process
	// was killed, or it could not be told.
	Broken error
	// Joined lists the containers in which something has run since the freeze, however briefly: a health check,
	// docker exec, a restart. Such processes are not held, and may have written.
	Joined []string
}

// Frozen is a hold on a Group. Its methods are safe for concurrent use.
type Frozen struct {
	ctx     context.Context
	release context.CancelFunc
	tracer  thread
	checks  chan chan Report

	thaw    sync.Once
	final   Report
	thawErr error
}

// serve answers checks on the tracing thread, the only one that the kernel lets ask about its tracees.
func (f *Frozen) serve(h *hold) {
	for {
		select {
		case reply := <-f.checks:
			reply <- h.report()
		case <-f.ctx.Done():
			return
		}
	}
}

// Check reports on the hold without ending it.
func (f *Frozen) Check() Report {
	if f.ctx.Err() == nil {
		reply := make(chan Report, 1)
		select {
		case f.checks <- reply:
			return <-reply
		case <-f.ctx.Done():
		}
	}
	return Report{Broken: fmt.Errorf("already thawed: %w", context.Cause(f.ctx))}
}

// Thaw lets everything run again, and reports on the hold up to that moment. The only error is ErrStillHeld.
// Later calls return the same.
func (f *Frozen) Thaw() (Report, error) {
	f.thaw.Do(func() {
		f.final = f.Check()
		f.release()
		f.thawErr = f.tracer.awaitExit()
	})
	return f.final, f.thawErr
}

// checkID insists on a full id, since part of one could match other containers' cgroups.
func checkID(id string) error {
	if len(id) != 64 || strings.Trim(id, "0123456789abcdef") != "" {
		return fmt.Errorf("%q is not a full container id", id)
	}
	return nil
}
