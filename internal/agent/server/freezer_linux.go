package server

import (
	"context"

	"github.com/holdfast/holdfast/internal/agent"
	"github.com/holdfast/holdfast/internal/freeze"
	"github.com/holdfast/holdfast/internal/wire"
)

// freezer holds writers still. They run again when this process ends, however it ends.
type freezer struct {
	group  *freeze.Group
	frozen *freeze.Frozen
}

func (s *server) serveFreezer() {
	agent.PrepareFreeze.Handle(s.calls, func(_ context.Context, writers []agent.Writer) (exited []string, err error) {
		targets := make([]freeze.Target, len(writers))
		for i, w := range writers {
			targets[i] = freeze.Target{ContainerID: w.Container, Pid: w.Pid}
		}
		if s.group, err = freeze.Prepare(targets); err != nil {
			return nil, err
		}
		return s.group.Exited(), nil
	})
	wire.Act(s.calls, agent.Freeze, func(ctx context.Context, _ agent.None) (err error) {
		s.frozen, err = s.group.Freeze(ctx)
		return err
	})
	agent.Thaw.Handle(s.calls, func(context.Context, agent.None) (string, error) {
		report, err := s.frozen.Thaw()
		if report.Broken != nil {
			return report.Broken.Error(), err
		}
		return "", err
	})
}
