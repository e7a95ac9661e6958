package deploy

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"github.com/holdfast/holdfast/internal/capture"
	"github.com/holdfast/holdfast/internal/decide"
	"github.com/holdfast/holdfast/internal/engine"
	"github.com/holdfast/holdfast/internal/enroll"
	"github.com/holdfast/holdfast/internal/facts"
	"github.com/holdfast/holdfast/internal/fault"
	"github.com/holdfast/holdfast/internal/ledger"
	"github.com/holdfast/holdfast/internal/plan"
	"github.com/holdfast/holdfast/internal/receipt"
	"github.com/holdfast/holdfast/internal/session"
)

// DownOptions are the arguments of `down`.
type DownOptions struct {
	Services      []string
	Volumes       bool
	RemoveOrphans bool
}

// Down removes the project's containers, and with Volumes retires its derived volumes.
func Down(ctx context.Context, o session.Options, down DownOptions) (*receipt.Receipt, error) {
	return run(ctx, o, "down", func(s *command) error {
		power := decide.Deploy
		if down.Volumes {
			power, s.Out.RetiredVolumes, s.Out.SkippedVolumes = decide.Discard, []string{}, []string{}
		}
		if err := s.FindLedger(ctx); err != nil {
			return err
		}
		if s.Lineage == plan.RehearsalLineage && len(down.Services) == 0 {
			return s.dispose(ctx)
		}
		for _, name := range down.Services {
			if s.Project != nil && !s.Project.Knows(name) {
				return fault.Inputf("no such service: %s", name)
			}
		}
		if s.Project != nil {
			down.Services = s.Project.WithDependents(down.Services)
		}
		if err := s.Admit(power); err != nil {
			return err
		} else if !s.Book().Managed() {
			if len(s.World.Own()) > 0 || down.Volumes && slices.ContainsFunc(slices.Collect(maps.Values(s.Host.Volumes)), func(v facts.Volume) bool { return v.Project == s.Name }) {
				return s.Unmanaged()
			}
			return nil
		}
		if err := s.take(ctx, power, s.outfitFor(down.Volumes)); err != nil {
			return err
		}
		return s.tearDown(ctx, decide.Teardown{Goes: s.goesDown(down), Derived: down.Volumes, Only: down.Services})
	})
}

func (s *command) outfitFor(deleting bool) session.Outfit {
	if deleting || len(s.Book().Live()) == 0 {
		return session.Outfit{}
	}
	return session.Outfit{Gate: true, Volumes: s.LiveVolumes()}
}

// goesDown selects containers as `docker compose down` does: not those of a
// profile that is off, and orphans only if asked.
func (s *command) goesDown(down DownOptions) func(facts.Container) bool {
	return func(c facts.Container) bool {
		switch {
		case len(down.Services) > 0:
			return slices.Contains(down.Services, c.Service) && !c.OneOff
		case s.Project == nil || c.Project != s.Name:
			return true
		case c.OneOff || !s.Project.Knows(c.Service):
			return down.RemoveOrphans || s.Project.Switch("COMPOSE_REMOVE_ORPHANS")
		}
		return slices.Contains(s.Project.Services(), c.Service)
	}
}

// Remove retires the named volumes, with the containers that use them. The next
// `up` makes fresh ones for those that the file still has.
func Remove(ctx context.Context, o session.Options, names []string) (*receipt.Receipt, error) {
	return run(ctx, o, "rm", func(s *command) error {
		if err := s.FindManaged(ctx); err != nil {
			return err
		}
		if err := s.take(ctx, decide.Discard, session.Outfit{}); err != nil {
			return err
		}
		teardown := decide.Teardown{Goes: func(facts.Container) bool { return false }}
		for _, name := range names {
			found := decide.Filter(s.LiveVolumes(), func(v plan.Volume) bool { return decide.Names(name, v) })
			if len(found) == 0 {
				return fault.Inputf("project %s has no enrolled volume %s; `holdfast status` lists those that it has", s.Name, name)
			} else if len(found) > 1 {
				return fault.Inputf("%s could mean %d volumes; `holdfast status` has their full names", name, len(found))
			}
			teardown.Volumes = append(teardown.Volumes, found[0].Source)
		}
		s.Out.RetiredVolumes = []string{}
		return s.tearDown(ctx, teardown)
	})
}

func (s *command) decideTeardown(ctx context.Context, t decide.Teardown) (removal *decide.Removal, err error) {
	if s.Lineage != "" {
		t.Copies = s.Copies()
	}
	if t.Plan = s.Book().Plan; s.Compiled != nil && t.Plan != nil {
		t.Plan = s.Compiled.With(t.Plan, decide.Filter(plan.Names(t.Plan.Services), func(name string) bool {
			return s.Compiled.Service(name) == nil && s.Project.Knows(name)
		}))
	}
	err = s.Resolve(ctx, func() (*decide.Verdict, error) {
		removal = decide.Down(s.World, t)
		return &removal.Verdict, nil
	})
	if err != nil {
		return nil, err
	}
	return removal, removal.Refusals.Err()
}

func (s *command) tearDown(ctx context.Context, t decide.Teardown) error {
	removal, err := s.decideTeardown(ctx, t)
	if err != nil {
		return err
	}
	return s.remove(ctx, removal)
}

func (s *command) remove(ctx context.Context, removal *decide.Removal) error {
	s.describeRemoval(removal)
	if len(removal.Discards) > 0 {
		if err := s.Ask("Delete these volumes?", removal.Discards); err != nil {
			return err
		}
	}
	if err := s.Meet(ctx, session.Decided); err != nil {
		return err
	}
	if err := s.Begin(ctx); err != nil {
		return err
	}
	next, c, err := s.prepareRemoval(ctx, removal)
	defer c.Close(ctx)
	if err == nil {
		err = s.Meet(ctx, session.Prepared)
	}
	if err != nil {
		return s.undoAfter(ctx, err)
	}
	c.Close(ctx)
	ctx = context.WithoutCancel(ctx)
	s.Out.Changed = len(removal.Containers)+len(removal.Delete)+len(removal.Release) > 0
	if err := s.Checkpoint(ctx, next, "removing"); err != nil {
		return s.undoAfter(ctx, err)
	}
	if err := s.finishRemoving(ctx); err != nil {
		return fault.As(fault.ErrUncertain, err)
	}
	for _, name := range removal.Temporary {
		if err := s.Engine.RemoveVolume(ctx, name); err != nil {
			return err
		}
	}
	if c != nil {
		capture.Expire(ctx, s.Session)
	}
	return nil
}

func (s *command) prepareRemoval(ctx context.Context, removal *decide.Removal) (next *ledger.Checkpoint, c *capture.Capture, err error) {
	running := decide.Filter(removal.Containers, func(c facts.Container) bool { return c.Running })
	var deployed *engine.Project
	if s.Book().Plan != nil {
		if deployed, _, err = s.Deployed(ctx, s.Book().Owner.Generation); err != nil {
			return nil, nil, err
		}
		deployed = deployed.Only(deployed.Services())
		if len(removal.Discards) > 0 || removal.LayerFiles {
			if c, err = capture.Open(ctx, s.Session, capture.Request{Reason: s.Out.Command, Stopping: running, Doomed: removal.Containers}); err != nil {
				return nil, c, err
			}
		}
	}
	if err := s.stopAndCapture(ctx, deployed, running, c); err != nil {
		return nil, c, err
	}
	next = &ledger.Checkpoint{Step: ledger.Removing, Before: c.ID(), Containers: facts.IDs(removal.Containers)}
	for _, r := range removal.Delete {
		next.Delete = append(next.Delete, r.Volume.Source.ID())
	}
	for _, r := range removal.Release {
		next.Release = append(next.Release, r.Volume.Source.ID())
	}
	if len(removal.Delete) > 0 {
		err = s.CloseOn(ctx, session.RecordSources(removal.Delete))
	}
	return next, c, cmp.Or(err, ctx.Err())
}

func (s *command) describeRemoval(removal *decide.Removal) {
	for _, note := range removal.Notes {
		s.Note("%s", note)
	}
	for _, c := range removal.Containers {
		if entry := (receipt.Service{Name: c.Service, Action: string(decide.Remove)}); !slices.Contains(s.Out.Services, entry) {
			s.Out.Services = append(s.Out.Services, entry)
		}
	}
	add := func(v plan.Volume, action, reason string) {
		entry := receipt.Describe(v)
		entry.Action, entry.Reason = action, reason
		s.Out.Volumes = append(s.Out.Volumes, entry)
	}
	for _, r := range removal.Delete {
		add(r.Volume, "delete", "")
	}
	for _, r := range removal.Release {
		add(r.Volume, "release", "")
	}
	for _, skipped := range removal.Skipped {
		add(skipped.Volume, "skip", skipped.Reason)
		s.Out.SkippedVolumes = append(s.Out.SkippedVolumes, skipped.Volume.Source.Name)
	}
}

// finishRemoving does what the Removing checkpoint says. It may be repeated.
func (s *command) finishRemoving(ctx context.Context) error {
	checkpoint := *s.Book().Checkpoint
	// What the volumes hold is noted while the containers can still say when they stopped.
	if err := s.rest(ctx); err != nil {
		return err
	}
	if err := s.Runtime.Remove(ctx, s.handles()); err != nil {
		return err
	}
	s.Report.Step("removed")
	if err := s.Refresh(ctx); err != nil {
		return err
	}
	if err := s.Retire(ctx, checkpoint.Delete, checkpoint.Release); err != nil {
		return err
	}
	empty := len(s.World.Own()) == 0
	if empty {
		if err := s.Runtime.RemoveNetworks(ctx, s.Name); err != nil {
			return err
		}
	}
	if err := s.eraseCopies(ctx, checkpoint.Release); err != nil {
		return err
	}
	err := s.UpdateOwner(ctx, func(o *ledger.Owner) {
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
	if err := s.standDown(ctx, empty && len(s.Book().Live()) == 0); err != nil {
		return err
	}
	return s.Checkpoint(ctx, nil, "done")
}

// rest records what each volume holds, and that no service runs on it.
func (s *command) rest(ctx context.Context) error {
	// An app that was running until now may have emptied its own inbox.
	clear(s.World.Surveys)
	audit, err := s.Audit(ctx)
	if err != nil {
		return err
	}
	return s.Update(ctx, func(r enroll.Record) enroll.Record {
		stays := slices.ContainsFunc(s.World.Own(), func(c facts.Container) bool {
			return c.Uses(r.Volume.Source) && !slices.Contains(s.Book().Checkpoint.Containers, c.ID)
		})
		for _, c := range audit.Volumes {
			if c.Record.Volume.Source == r.Volume.Source && c.Problem != nil && c.Problem.Code == fault.Emptied {
				r.Content.Files = true // the evidence goes with the containers
			}
		}
		r = session.Observed(audit, r)
		r.Rested = !stays
		return r
	})
}

// standDown leaves keepers and a gate only while there is something to keep.
func (s *command) standDown(ctx context.Context, nothingLeft bool) error {
	s.Remember(ctx, s.Name, !nothingLeft)
	if nothingLeft {
		return s.Host.Abandon(ctx, s.Name)
	}
	if err := s.AdmitCurrent(ctx); err != nil {
		return err
	}
	return s.Pin(ctx)
}
