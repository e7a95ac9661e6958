package deploy

import (
	"cmp"
	"context"
	"slices"

	"github.com/holdfast/holdfast/internal/capture"
	"github.com/holdfast/holdfast/internal/decide"
	"github.com/holdfast/holdfast/internal/facts"
	"github.com/holdfast/holdfast/internal/fault"
	"github.com/holdfast/holdfast/internal/plan"
	"github.com/holdfast/holdfast/internal/point"
	"github.com/holdfast/holdfast/internal/receipt"
	"github.com/holdfast/holdfast/internal/session"
)

// Snapshot takes a restore point while the app runs.
func Snapshot(ctx context.Context, o session.Options, name string) (*receipt.Receipt, error) {
	return run(ctx, o, "snapshot", func(s *command) error {
		if name != "" {
			if err := point.CheckName(name); err != nil {
				return err
			}
		}
		if err := s.FindManaged(ctx); err != nil {
			return err
		}
		return s.lockAndSnapshot(ctx, capture.Request{Reason: "snapshot", Name: name})
	})
}

// LockAndSnapshot takes a restore point for a command of another package.
func LockAndSnapshot(ctx context.Context, s *session.Session, request capture.Request) error {
	return (&command{s}).lockAndSnapshot(ctx, request)
}

func (s *command) lockAndSnapshot(ctx context.Context, request capture.Request) error {
	running := slices.ContainsFunc(s.World.Own(), func(c facts.Container) bool { return c.Running })
	if err := s.take(ctx, decide.Deploy, session.Outfit{Gate: true, Volumes: s.LiveVolumes(), Freezer: running}); err != nil {
		return err
	}
	if err := s.checkSnapshot(ctx, request.Name); err != nil {
		return err
	}
	return capture.Snapshot(ctx, s.Session, request)
}

func (s *command) checkSnapshot(ctx context.Context, name string) error {
	if s.Book().Plan == nil {
		return s.Unmanaged()
	}
	if name != "" {
		catalog, err := s.Catalog(ctx)
		if err != nil {
			return err
		} else if slices.ContainsFunc(catalog.Points, func(p point.Point) bool { return p.Name == name }) {
			return fault.Inputf("there is a restore point named %s already; `holdfast prune %[1]s` deletes it", name)
		}
	}
	s.World.Restorable = true
	audit, err := s.Audit(ctx)
	var refusals fault.Refusals
	for _, v := range audit.Volumes {
		if v.Problem != nil && len(v.Record.Uses) > 0 && (v.Record.Volume.Class == plan.Data || v.Record.Volume.Class == plan.Code) {
			refusals = append(refusals, *v.Problem)
		}
	}
	return cmp.Or(err, refusals.Err())
}
