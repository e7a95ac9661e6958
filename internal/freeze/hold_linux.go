package freeze

import (
	"context"
	"fmt"
	"os"
	"runtime"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// A hold never collects a tracee's stop with wait, and never detaches. An uncollected stop keeps its signal, which
// the kernel delivers when the tracing thread exits. So thawing is that thread's exit: the same path as kill -9,
// and one that also frees threads that never stopped, which PTRACE_DETACH cannot.
type hold struct {
	containers containers
	seized     sync.Map // of thread; shared with the reaper
	states     []state  // one for each container, as of the freeze
}

type state struct {
	held    map[thread]bool
	cpuTime string
}

const (
	sweepPause   = 100 * time.Microsecond
	reapInterval = 2 * time.Millisecond
	exitLimit    = time.Second
)

// startTracer runs work on an OS thread of its own, which exits when work returns.
func startTracer(work func()) thread {
	started := make(chan thread)
	go func() {
		runtime.LockOSThread()
		if unix.Gettid() == os.Getpid() {
			// Go never ends the main thread. Keep it occupied, so that the next try gets another.
			defer runtime.UnlockOSThread()
			started <- startTracer(work)
			return
		}
		started <- thread(unix.Gettid())
		work()
	}()
	return <-started
}

// awaitExit waits until a thread of this process is gone, by when its tracees are free.
func (t thread) awaitExit() error {
	deadline := time.Now().Add(exitLimit)
	for unix.Tgkill(os.Getpid(), int(t), 0) == nil {
		if time.Now().After(deadline) {
			return ErrStillHeld
		}
		pause()
	}
	return nil
}

// pause sleeps in the kernel, because time.Sleep rounds so short a wait up to a millisecond.
func pause() {
	span := unix.NsecToTimespec(int64(sweepPause))
	_ = unix.Nanosleep(&span, nil) // waking early does no harm
}

// stopAll sweeps until two sweeps in a row find every listed thread held. One is not enough: a thread may have made
// another between the listing and its own stop.
func (h *hold) stopAll(ctx context.Context) error {
	for {
		previous := h.states
		laggard, err := h.sweep()
		if err != nil {
			return err
		}
		if laggard == nil && h.holdsNoMoreThan(previous) {
			return h.noteCPUTime()
		}
		if ctx.Err() != nil {
			if laggard == nil {
				return fmt.Errorf("new processes keep appearing, and %w: %w", ErrBusy, context.Cause(ctx))
			}
			return laggard.container.wrap(fmt.Errorf("%s %w: %w", laggard.thread.describe(), ErrBusy, context.Cause(ctx)))
		}
		if laggard != nil {
			pause()
		}
	}
}

type member struct {
	container *container
	thread    thread
}

// sweep asks every listed thread to stop, notes those that are held, and returns one that is not, if any.
// It asks the kernel afresh each time, since an exec gives one thread's id to another.
func (h *hold) sweep() (laggard *member, err error) {
	h.states = make([]state, len(h.containers))
	for i, c := range h.containers {
		tids, err := c.threads()
		if err != nil {
			return nil, err
		}
		h.states[i].held = make(map[thread]bool, len(tids))
		for _, tid := range tids {
			held, err := h.stop(tid)
			if err != nil {
				return nil, c.wrap(err)
			}
			if held {
				h.states[i].held[tid] = true
			} else if laggard == nil {
				laggard = &member{c, tid}
			}
		}
	}
	return laggard, nil
}

func (h *hold) stop(t thread) (held bool, err error) {
	if t.isStopped() {
		return true, nil
	}
	if t.interrupt() {
		return t.isBlockedInFork(), nil
	}
	h.seized.Store(t, nil)
	return false, t.seize()
}

func (h *hold) holdsNoMoreThan(previous []state) bool {
	if previous == nil {
		return false
	}
	for i, s := range h.states {
		for tid := range s.held {
			if !previous[i].held[tid] {
				return false
			}
		}
	}
	return true
}

func (h *hold) noteCPUTime() (err error) {
	for i, c := range h.containers {
		if h.states[i].cpuTime, err = c.cpuTime(); err != nil {
			return err
		}
	}
	return nil
}

// reapUntil collects dead tracees until stopAll has an answer. It cannot be the tracing thread's job: an exec waits
// for its dead sibling threads to be collected, while holding a lock that PTRACE_SEIZE waits for.
func (h *hold) reapUntil(ctx context.Context, stopped <-chan error) error {
	tick := time.NewTicker(reapInterval)
	defer tick.Stop()
	var giveUp <-chan time.Time
	for {
		select {
		case err := <-stopped:
			return err
		case <-giveUp:
			return fmt.Errorf("a process that is starting a program %w: %w", ErrBusy, context.Cause(ctx))
		case <-tick.C:
			for t := range h.seized.Range {
				t.(thread).reapIfDead()
			}
			if giveUp == nil && ctx.Err() != nil {
				giveUp = time.After(exitLimit)
			}
		}
	}
}

func (h *hold) report() Report {
	var r Report
	for i, c := range h.containers {
		joined, err := h.states[i].joined(c)
		if joined {
			r.Joined = append(r.Joined, c.id)
		}
		for tid := range h.states[i].held {
			if err == nil && !tid.isStopped() && !tid.isBlockedInFork() {
				err = c.wrap(fmt.Errorf("process %d was killed while frozen", tid))
			}
		}
		if r.Broken == nil {
			r.Broken = err
		}
	}
	return r
}

// joined sees a process that is still there in the listing, and one that came and went in the CPU time that the
// cgroup was charged: frozen threads use none.
func (s state) joined(c *container) (bool, error) {
	if len(s.held) == 0 { // it had exited, and a restart makes a new cgroup
		t, err := findMember(c.id)
		return t != 0, err
	}
	tids, err := c.threads()
	if err != nil {
		return false, err
	}
	for _, tid := range tids {
		if !s.held[tid] {
			return true, nil
		}
	}
	now, err := c.cpuTime()
	return now != s.cpuTime, err
}
