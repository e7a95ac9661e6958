package deploy

import (
	"context"
	"errors"

	"github.com/holdfast/holdfast/internal/agent"
	"github.com/holdfast/holdfast/internal/capture"
	"github.com/holdfast/holdfast/internal/decide"
	"github.com/holdfast/holdfast/internal/enroll"
	"github.com/holdfast/holdfast/internal/host"
	"github.com/holdfast/holdfast/internal/ledger"
	"github.com/holdfast/holdfast/internal/plan"
	"github.com/holdfast/holdfast/internal/point"
	"github.com/holdfast/holdfast/internal/session"
)

// findOriginalPoint takes a new point for a new clone, unless one was named.
func (s *command) findOriginalPoint(ctx context.Context) error {
	c := s.Clone
	if c.PointName != "" || !c.Anew {
		return s.OpenOriginalPoint(ctx)
	}
	return s.inProject(ctx, c.From, "snapshot", func(main *command) (err error) {
		c.Stored, err = main.snapshotForClone(ctx)
		s.Out.PausedMillis = main.Out.PausedMillis
		return err
	})
}

func (s *command) snapshotForClone(ctx context.Context) (*session.Stored, error) {
	defer func(skip bool) { s.NoRestorePoint = skip }(s.NoRestorePoint)
	s.NoRestorePoint = false
	if err := s.lockAndSnapshot(ctx, capture.Request{Reason: "clone"}); err != nil {
		return nil, err
	}
	taken := *s.Out.RestorePoint
	// It is no way back from this command, which must not be taken to have changed anything.
	s.Out.RestorePoint, s.Out.AddedBytes, s.Out.Changed = nil, 0, false
	return s.OpenPoint(ctx, point.Catalog{Points: []point.Point{taken}}, taken.ID)
}

// adaptToClone has a new clone decided on as if the lineage's present data were gone already.
func (r *rollout) adaptToClone(in *decide.Input) error {
	switch c := r.Clone; {
	case in.Exact:
	case c == nil && r.HoldsClone():
		return errors.New("another command has made this lineage a clone meanwhile; run this one again")
	case c != nil && c.Anew:
		if in.Original = c.Original; !c.Begun {
			in.World = r.World.Cleared()
		}
	}
	return nil
}

// beginClone takes the restore point that a new clone starts from, and clears away the lineage's present data.
func (r *rollout) beginClone(ctx context.Context) error {
	c := r.Clone
	if c == nil || !c.Anew {
		return nil
	}
	// With its new images the project may yet be refused, and then nothing must be gone.
	if err := r.decideUnderLock(ctx, session.Outfit{}); err != nil {
		return err
	}
	removal, err := r.decideOnPresentData(ctx)
	if err != nil {
		return err
	}
	if c.Stored == nil && r.Lineage != plan.RehearsalLineage {
		if err := r.findOriginalPoint(ctx); err != nil {
			return err
		}
	}
	// The volumes are yet to be made, and as a rule on the vault's disk.
	if err := r.checkRoomForClone(ctx, r.Vault, plan.Source{}); err != nil {
		return err
	}
	if removal != nil {
		if err := r.removeUnasked(ctx, removal); err != nil {
			return err
		}
	}
	if err := r.Begin(ctx); err != nil {
		return err
	}
	c.Begun = true
	if err := r.forgetEarlierClone(ctx); err != nil {
		return err
	}
	// They would go on seeing the copies that are deleted.
	if err := r.Host.Dismiss(func(w *host.Worker) bool { return !w.Pinned && removal != nil }); err != nil {
		return err
	}
	return agent.EraseCopies.Do(ctx, r.Vault.Client, r.Lease)
}

// forgetEarlierClone drops what would mislead later commands: that a rehearsal was
// to stay, and the retired records by which a volume would start empty, as after `rm`.
func (r *rollout) forgetEarlierClone(ctx context.Context) error {
	book := r.Book()
	if book == nil {
		return nil
	}
	for _, old := range decide.Filter(book.Records, func(old enroll.Record) bool { return old.State == enroll.Retired }) {
		if err := (session.Transport{Session: r.Session}).Swap(ctx, &old, nil); err != nil {
			return err
		}
	}
	if !book.Owner.Kept {
		return nil
	}
	return r.UpdateOwner(ctx, func(o *ledger.Owner) { o.Kept = false })
}

// decideOnPresentData returns the removal of all that the lineage has, once that is agreed to, or nil if it has nothing.
func (r *rollout) decideOnPresentData(ctx context.Context) (*decide.Removal, error) {
	if len(r.Book().Live())+len(r.World.Own()) == 0 {
		return nil, nil
	} else if err := r.Admit(max(r.power, decide.Discard)); err != nil {
		return nil, err
	}
	removal, err := r.decideTeardown(ctx, r.everything())
	if err != nil || len(removal.Discards) == 0 {
		return removal, err
	}
	return removal, r.Ask("Replace this data of lineage "+r.Lineage+" by a copy of main's?", removal.Discards)
}

func (s *command) everything() decide.Teardown {
	return decide.Teardown{Goes: session.Everyone, Derived: true, Disposable: s.Lineage == plan.RehearsalLineage}
}

func (s *command) removeUnasked(ctx context.Context, removal *decide.Removal) error {
	defer func(yes bool) { s.Yes = yes }(s.Yes)
	s.Yes = true
	return s.remove(ctx, removal)
}
