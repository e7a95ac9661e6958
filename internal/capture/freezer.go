package capture

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/holdfast/holdfast/internal/agent"
	"github.com/holdfast/holdfast/internal/facts"
	"github.com/holdfast/holdfast/internal/fault"
	"github.com/holdfast/holdfast/internal/host"
	"github.com/holdfast/holdfast/internal/session"
)

// freezer holds the writers that go on running still for a capture's last pass.
type freezer struct {
	*session.Session
	writers []facts.Container
	worker  *host.Worker
	// ready waits for the agent, and returns a refusal if it cannot freeze.
	ready func() error
}

func startFreezer(ctx context.Context, s *session.Session, writers []facts.Container) *freezer {
	f := &freezer{Session: s, writers: writers}
	if len(writers) > 0 {
		f.worker, s.IdleFreezer = s.IdleFreezer, nil
	}
	started := make(chan error, 1)
	f.ready = sync.OnceValue(func() error { return <-started })
	go func() { started <- f.start(ctx) }()
	return f
}

func (f *freezer) start(ctx context.Context) (err error) {
	if len(f.writers) == 0 {
		return nil
	}
	if f.worker == nil || !f.worker.Alive() {
		f.worker, err = f.Host.Freezer(ctx)
	}
	if err == nil {
		err = f.prepare(ctx)
	}
	if err == nil || session.Unsure(err) || ctx.Err() != nil {
		return err
	}
	var names []string
	for _, w := range f.writers {
		names = append(names, w.Name)
	}
	return fault.Refuse(fault.Refusal{
		Code: fault.CannotFreeze, Subject: f.Name, Cause: "the services that go on running cannot be held still for a restore point",
		Expected: "an engine that lets a container trace the others", Found: err.Error(),
		WaysOut: []fault.WayOut{
			{When: "To stop them for that long instead", Command: "docker stop " + fault.Shell(names...)},
			{When: "Then", Again: []string{}},
			{When: "Then, to start them again", Command: "docker start " + fault.Shell(names...)},
		},
	})
}

func (f *freezer) prepare(ctx context.Context) error {
	var writers []agent.Writer
	for _, c := range f.writers {
		state, err := f.Engine.State(ctx, c.ID)
		if err != nil {
			return err
		}
		writers = append(writers, agent.Writer{Container: c.ID, Pid: state.Pid})
	}
	unseen, err := agent.PrepareFreeze.On(ctx, f.worker.Client, writers)
	if err != nil {
		return err
	}
	for _, w := range writers {
		if !slices.Contains(unseen, w.Container) || w.Pid == 0 {
			continue
		}
		if state, err := f.Engine.State(ctx, w.Container); err != nil {
			return err
		} else if state.Running && state.Pid == w.Pid {
			return fmt.Errorf("the processes of container %.12s are not visible from the host", w.Container)
		}
	}
	return nil
}

// hold runs fn while the writers are frozen. It returns why the hold did not
// last, or "". If this client dies meanwhile, the agent ends and they thaw.
func (f *freezer) hold(ctx context.Context, fn func() error) (broken string, err error) {
	if f.worker == nil {
		return "", fn()
	}
	if err := agent.Freeze.Do(ctx, f.worker.Client, agent.None{}); err != nil {
		return "", errors.Join(err, f.Host.Dismiss(func(w *host.Worker) bool { return w == f.worker }))
	}
	f.Report.Step("frozen")
	err = fn()
	broken, thawing := agent.Thaw.On(context.WithoutCancel(ctx), f.worker.Client, agent.None{})
	return broken, errors.Join(err, thawing)
}
