package deploy

import (
	"cmp"
	"context"
	"slices"

	"github.com/holdfast/holdfast/internal/decide"
	"github.com/holdfast/holdfast/internal/enroll"
	"github.com/holdfast/holdfast/internal/facts"
	"github.com/holdfast/holdfast/internal/fault"
	"github.com/holdfast/holdfast/internal/plan"
	"github.com/holdfast/holdfast/internal/point"
	"github.com/holdfast/holdfast/internal/receipt"
)

// Snapshot takes a restore point while the app runs.
func Snapshot(ctx context.Context, o Options, name string) (*receipt.Receipt, error) {
	return run(ctx, o, "snapshot", func(s *session) error {
		if name != "" {
			if err := point.CheckName(name); err != nil {
				return err
			}
		}
		if err := s.findManaged(ctx); err != nil {
			return err
		}
		return s.lockAndSnapshot(ctx, captureRequest{reason: "snapshot", name: name})
	})
}

func (s *session) lockAndSnapshot(ctx context.Context, request captureRequest) error {
	running := slices.ContainsFunc(s.world.Own(), func(c facts.Container) bool { return c.Running })
	if err := s.take(ctx, decide.Deploy, outfit{gate: true, volumes: s.liveVolumes(), freezer: running}); err != nil {
		return err
	}
	if err := s.checkSnapshot(ctx, request.name); err != nil {
		return err
	}
	return s.snapshot(ctx, request)
}

func (s *session) checkSnapshot(ctx context.Context, name string) error {
	if s.book().Plan == nil {
		return s.unmanaged()
	}
	if name != "" {
		catalog, err := s.catalog(ctx)
		if err != nil {
			return err
		} else if slices.ContainsFunc(catalog.Points, func(p point.Point) bool { return p.Name == name }) {
			return fault.Inputf("there is a restore point named %s already; `holdfast prune %[1]s` deletes it", name)
		}
	}
	s.world.Restorable = true
	audit, err := s.audit(ctx)
	var refusals fault.Refusals
	for _, v := range audit.Volumes {
		if v.Problem != nil && len(v.Record.Uses) > 0 && (v.Record.Volume.Class == plan.Data || v.Record.Volume.Class == plan.Code) {
			refusals = append(refusals, *v.Problem)
		}
	}
	return cmp.Or(err, refusals.Err())
}

func (s *session) snapshot(ctx context.Context, request captureRequest) error {
	if err := s.begin(ctx); err != nil {
		return err
	}
	c, err := s.openCapture(ctx, request)
	defer c.close(ctx)
	if err != nil {
		return err
	}
	if err := c.copyLive(ctx); err != nil {
		return err
	}
	if err := c.finish(ctx); err != nil {
		return err
	}
	c.close(ctx)
	s.saveImages(ctx, c.manifest.Plan)
	s.expire(ctx)
	audit, err := s.audit(ctx)
	if err != nil {
		return err
	}
	if err := s.update(ctx, func(r enroll.Record) enroll.Record { return observed(audit, r) }); err != nil || len(s.book().Live()) == 0 {
		return err
	}
	return s.admitCurrent(ctx)
}
