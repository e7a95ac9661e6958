package deploy

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"github.com/holdfast/holdfast/internal/decide"
	"github.com/holdfast/holdfast/internal/engine"
	"github.com/holdfast/holdfast/internal/enroll"
	"github.com/holdfast/holdfast/internal/facts"
	"github.com/holdfast/holdfast/internal/fault"
	"github.com/holdfast/holdfast/internal/ledger"
	"github.com/holdfast/holdfast/internal/plan"
	"github.com/holdfast/holdfast/internal/receipt"
)

// DownOptions are the arguments of `down`.
type DownOptions struct {
	Services      []string
	Volumes       bool
	RemoveOrphans bool
}

// Down removes the project's containers, and with Volumes retires its derived volumes.
func Down(ctx context.Context, o Options, down DownOptions) (*receipt.Receipt, error) {
	return run(ctx, o, "down", func(s *session) error {
		power := decide.Deploy
		if down.Volumes {
			power, s.out.RetiredVolumes, s.out.SkippedVolumes = decide.Discard, []string{}, []string{}
		}
		if err := s.find(ctx); err != nil {
			return err
		}
		if s.Lineage == plan.RehearsalLineage && len(down.Services) == 0 {
			return s.dispose(ctx)
		}
		for _, name := range down.Services {
			if s.project != nil && !s.project.Knows(name) {
				return fault.Inputf("no such service: %s", name)
			}
		}
		if s.project != nil {
			down.Services = s.project.WithDependents(down.Services)
		}
		if err := s.admit(power); err != nil {
			return err
		} else if !s.book().Managed() {
			if len(s.world.Own()) > 0 || down.Volumes && slices.ContainsFunc(slices.Collect(maps.Values(s.host.Volumes)), func(v facts.Volume) bool { return v.Project == s.name }) {
				return s.unmanaged()
			}
			return nil
		}
		if err := s.take(ctx, power, s.outfitFor(down.Volumes)); err != nil {
			return err
		}
		return s.tearDown(ctx, decide.Teardown{Goes: s.goesDown(down), Derived: down.Volumes, Only: down.Services})
	})
}

func (s *session) outfitFor(deleting bool) outfit {
	if deleting || len(s.book().Live()) == 0 {
		return outfit{}
	}
	return outfit{gate: true, volumes: s.liveVolumes()}
}

// goesDown selects containers as `docker compose down` does: not those of a
// profile that is off, and orphans only if asked.
func (s *session) goesDown(down DownOptions) func(facts.Container) bool {
	return func(c facts.Container) bool {
		switch {
		case len(down.Services) > 0:
			return slices.Contains(down.Services, c.Service) && !c.OneOff
		case s.project == nil || c.Project != s.name:
			return true
		case c.OneOff || !s.project.Knows(c.Service):
			return down.RemoveOrphans || s.project.Switch("COMPOSE_REMOVE_ORPHANS")
		}
		return slices.Contains(s.project.Services(), c.Service)
	}
}

// Remove retires the named volumes, with the containers that use them. The next
// `up` makes fresh ones for those that the file still has.
func Remove(ctx context.Context, o Options, names []string) (*receipt.Receipt, error) {
	return run(ctx, o, "rm", func(s *session) error {
		if err := s.findManaged(ctx); err != nil {
			return err
		}
		if err := s.take(ctx, decide.Discard, outfit{}); err != nil {
			return err
		}
		teardown := decide.Teardown{Goes: func(facts.Container) bool { return false }}
		for _, name := range names {
			found := decide.Filter(s.liveVolumes(), func(v plan.Volume) bool { return decide.Names(name, v) })
			if len(found) != 1 {
				return fault.Inputf("%d enrolled volumes answer to %s; `holdfast status` lists them", len(found), name)
			}
			teardown.Volumes = append(teardown.Volumes, found[0].Source)
		}
		s.out.RetiredVolumes = []string{}
		return s.tearDown(ctx, teardown)
	})
}

func (s *session) decideTeardown(ctx context.Context, t decide.Teardown) (removal *decide.Removal, err error) {
	if s.Lineage != "" {
		t.Copies = s.copies()
	}
	if t.Plan = s.book().Plan; s.compiled != nil && t.Plan != nil {
		t.Plan = s.compiled.With(t.Plan, decide.Filter(plan.Names(t.Plan.Services), func(name string) bool {
			return s.compiled.Service(name) == nil && s.project.Knows(name)
		}))
	}
	err = s.resolve(ctx, func() (*decide.Verdict, error) {
		removal = decide.Down(s.world, t)
		return &removal.Verdict, nil
	})
	if err != nil {
		return nil, err
	}
	return removal, removal.Refusals.Err()
}

func (s *session) tearDown(ctx context.Context, t decide.Teardown) error {
	removal, err := s.decideTeardown(ctx, t)
	if err != nil {
		return err
	}
	return s.remove(ctx, removal)
}

func (s *session) remove(ctx context.Context, removal *decide.Removal) error {
	s.describeRemoval(removal)
	if len(removal.Discards) > 0 {
		if err := s.confirm("Delete these volumes?", removal.Discards); err != nil {
			return err
		}
	}
	if err := s.begin(ctx); err != nil {
		return err
	}
	next, c, err := s.prepareRemoval(ctx, removal)
	defer c.close(ctx)
	if err != nil {
		return s.undoAfter(ctx, err)
	}
	c.close(ctx)
	ctx = context.WithoutCancel(ctx)
	s.out.Changed = len(removal.Containers)+len(removal.Delete)+len(removal.Release) > 0
	if err := s.checkpoint(ctx, next, "removing"); err != nil {
		return s.undoAfter(ctx, err)
	}
	if err := s.finishRemoving(ctx); err != nil {
		return fault.As(fault.ErrUncertain, err)
	}
	for _, name := range removal.Temporary {
		if err := s.engine.RemoveVolume(ctx, name); err != nil {
			return err
		}
	}
	if c != nil {
		s.expire(ctx)
	}
	return nil
}

func (s *session) prepareRemoval(ctx context.Context, removal *decide.Removal) (next *ledger.Checkpoint, c *capture, err error) {
	running := decide.Filter(removal.Containers, func(c facts.Container) bool { return c.Running })
	var deployed *engine.Project
	if s.book().Plan != nil {
		if deployed, _, err = s.deployed(ctx, s.book().Owner.Generation); err != nil {
			return nil, nil, err
		}
		deployed = deployed.Only(deployed.Services())
		if len(removal.Discards) > 0 || removal.LayerFiles {
			if c, err = s.openCapture(ctx, captureRequest{reason: s.out.Command, stopping: running, doomed: removal.Containers}); err != nil {
				return nil, c, err
			}
		}
	}
	if err := s.stopAndCapture(ctx, deployed, running, c); err != nil {
		return nil, c, err
	}
	next = &ledger.Checkpoint{Step: ledger.Removing, Before: c.id(), Containers: facts.IDs(removal.Containers)}
	for _, r := range removal.Delete {
		next.Delete = append(next.Delete, r.Volume.Source.ID())
	}
	for _, r := range removal.Release {
		next.Release = append(next.Release, r.Volume.Source.ID())
	}
	if len(removal.Delete) > 0 {
		err = s.closeOn(ctx, recordSources(removal.Delete))
	}
	return next, c, cmp.Or(err, ctx.Err())
}

func (s *session) describeRemoval(removal *decide.Removal) {
	for _, note := range removal.Notes {
		s.note("%s", note)
	}
	for _, c := range removal.Containers {
		if entry := (receipt.Service{Name: c.Service, Action: string(decide.Remove)}); !slices.Contains(s.out.Services, entry) {
			s.out.Services = append(s.out.Services, entry)
		}
	}
	add := func(v plan.Volume, action, reason string) {
		entry := receipt.Describe(v)
		entry.Action, entry.Reason = action, reason
		s.out.Volumes = append(s.out.Volumes, entry)
	}
	for _, r := range removal.Delete {
		add(r.Volume, "delete", "")
	}
	for _, r := range removal.Release {
		add(r.Volume, "release", "")
	}
	for _, skipped := range removal.Skipped {
		add(skipped.Volume, "skip", skipped.Reason)
		s.out.SkippedVolumes = append(s.out.SkippedVolumes, skipped.Volume.Source.Name)
	}
}

// finishRemoving does what the Removing checkpoint says. It may be repeated.
func (s *session) finishRemoving(ctx context.Context) error {
	checkpoint := *s.book().Checkpoint
	// What the volumes hold is noted while the containers can still say when they stopped.
	if err := s.rest(ctx); err != nil {
		return err
	}
	if err := s.engine.Remove(ctx, s.handles()); err != nil {
		return err
	}
	s.Report.Step("removed")
	if err := s.refresh(ctx); err != nil {
		return err
	}
	if err := s.retire(ctx, checkpoint.Delete, checkpoint.Release); err != nil {
		return err
	}
	empty := len(s.world.Own()) == 0
	if empty {
		if err := s.engine.RemoveNetworks(ctx, s.name); err != nil {
			return err
		}
	}
	if err := s.eraseCopies(ctx, checkpoint.Release); err != nil {
		return err
	}
	err := s.updateOwner(ctx, func(o *ledger.Owner) {
		if len(checkpoint.Delete)+len(checkpoint.Release) > 0 {
			o.Before = cmp.Or(checkpoint.Before, o.Before)
		}
		if empty {
			o.Outcome = ledger.Down
		}
	})
	if err != nil {
		return err
	}
	if err := s.standDown(ctx, empty && len(s.book().Live()) == 0); err != nil {
		return err
	}
	return s.checkpoint(ctx, nil, "done")
}

// rest records what each volume holds, and that no service runs on it.
func (s *session) rest(ctx context.Context) error {
	// An app that was running until now may have emptied its own inbox.
	clear(s.world.Surveys)
	audit, err := s.audit(ctx)
	if err != nil {
		return err
	}
	return s.update(ctx, func(r enroll.Record) enroll.Record {
		stays := slices.ContainsFunc(s.world.Own(), func(c facts.Container) bool {
			return c.Uses(r.Volume.Source) && !slices.Contains(s.book().Checkpoint.Containers, c.ID)
		})
		for _, c := range audit.Volumes {
			if c.Record.Volume.Source == r.Volume.Source && c.Problem != nil && c.Problem.Code == fault.Emptied {
				r.Content.Files = true // the evidence goes with the containers
			}
		}
		r = observed(audit, r)
		r.Rested = !stays
		return r
	})
}

// standDown leaves keepers and a gate only while there is something to keep.
func (s *session) standDown(ctx context.Context, nothingLeft bool) error {
	s.remember(ctx, s.name, !nothingLeft)
	if nothingLeft {
		return s.host.Abandon(ctx, s.name)
	}
	if err := s.admitCurrent(ctx); err != nil {
		return err
	}
	return s.pin(ctx)
}
