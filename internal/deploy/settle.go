package deploy

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/holdfast/holdfast/internal/decide"
	"github.com/holdfast/holdfast/internal/facts"
	"github.com/holdfast/holdfast/internal/guard"
	"github.com/holdfast/holdfast/internal/ledger"
	"github.com/holdfast/holdfast/internal/plan"
	"github.com/holdfast/holdfast/store"
)

// settle finishes or undoes what a dead command left. What was read before the
// new fence proves nothing, so everything is synced and read again first.
func (s *session) settle(ctx context.Context) error {
	if !s.book().Unsettled() {
		return nil
	}
	if err := s.begin(ctx); err != nil {
		return err
	}
	if err := s.reload(ctx); err != nil {
		return err
	}
	// An owner that is about to be renamed is settled under its old name.
	name, out := s.name, *s.out
	s.name, s.world.Project = s.book().Project, s.book().Project
	err := s.settleStep(context.WithoutCancel(ctx))
	out.Notes, out.Changed = s.out.Notes, true
	s.name, *s.out = name, out
	if err != nil {
		return fmt.Errorf("settle an earlier command: %w", err)
	}
	return s.reload(ctx)
}

func (s *session) settleStep(ctx context.Context) error {
	if err := s.spareWritten(ctx); err != nil {
		return err
	}
	switch c := s.book().Checkpoint; {
	case c == nil:
		return s.resumeWork(ctx)
	case c.Step == ledger.Replacing:
		s.note("finished a deploy that had been cut short")
		return s.finishReplacing(ctx)
	case s.book().Transit().Stage == ledger.Left:
		return s.finishRemoving(ctx)
	case c.Step == ledger.Removing:
		s.note("finished a removal that had been cut short")
		return s.finishRemoving(ctx)
	}
	s.note("undid a command that had been cut short")
	// A stop may still be under way in the engine, and would win over a start.
	if err := s.engine.Stop(ctx, s.handles(), s.Grace); err != nil {
		return err
	}
	return s.stay(ctx)
}

// ranSince reports whether a container was started after a time, and got past its guard.
func ranSince(c facts.Container, state facts.State, since time.Time) bool {
	return state.Started.After(since) && (c.Token == "" || state.ExitCode != guard.ExitRefused)
}

// spareWritten calls off the deletion of a volume that one of the checkpoint's
// containers has run on since the restore point, as one with no guard may have
// after a reboot. That is recorded first, since the evidence goes with the container.
func (s *session) spareWritten(ctx context.Context) error {
	if c := s.book().Checkpoint; c == nil || len(c.Delete) == 0 {
		return nil
	}
	next := *s.book().Checkpoint
	// Without the point there is no time to go by, and any start counts.
	var since time.Time
	if catalog, err := s.catalog(ctx); err == nil && next.Before != "" {
		before, _ := catalog.Find(next.Before)
		since = before.Time
	}
	for _, c := range s.handles() {
		state, err := s.engine.State(ctx, c.ID)
		if err != nil {
			return err
		} else if !ranSince(c, state, since) {
			continue
		}
		for _, source := range recordSources(s.book().Live()) {
			if id := source.ID(); c.Writes(source) && slices.Contains(next.Delete, id) {
				next.Delete, next.Release = decide.Filter(next.Delete, func(other string) bool { return other != id }), append(next.Release, id)
				s.note("%s was not deleted: container %s may have written to it after the command was cut short, and nothing else has those writes", source, c.Name)
			}
		}
	}
	if len(next.Delete) == len(s.book().Checkpoint.Delete) {
		return nil
	}
	return s.checkpoint(ctx, &next, "spared")
}

func (s *session) handles() []facts.Container {
	return decide.Filter(s.world.Containers, func(c facts.Container) bool { return slices.Contains(s.book().Checkpoint.Containers, c.ID) })
}

// undo leaves the current generation running, as it was. Volumes that were
// enrolled on the way stay so; the next deploy finds them.
func (s *session) undo(ctx context.Context) error {
	book := s.book()
	if book.Checkpoint == nil {
		return nil
	}
	if err := s.machine(nil).Recover(ctx, slices.Clone(book.Records)); err != nil {
		return err
	}
	if err := s.dropWork(ctx); err != nil {
		return err
	}
	if err := s.admitCurrent(ctx); err != nil {
		return err
	}
	if err := s.closeOn(ctx, nil); err != nil {
		return err
	}
	if err := s.engine.Resume(ctx, s.handles()); unsure(err) {
		return err
	} else if err != nil {
		s.note("a container did not start again: %v", err)
	}
	if err := s.pin(ctx); err != nil {
		return err
	}
	return s.checkpoint(ctx, nil, "undone")
}

func (s *session) finishReplacing(ctx context.Context) error {
	book := s.book()
	if book.Next == nil {
		return s.conclude(ctx) // the commit had landed
	}
	if digest, err := ledger.PlanDigest(book.Next); err != nil || digest != book.Checkpoint.Plan {
		return fmt.Errorf("the published plan is not the one that was being deployed: %w", store.ErrCorrupt)
	}
	project, _, err := s.deployed(ctx, book.Owner.Generation+1)
	if err != nil {
		return err
	}
	if err := s.tidy(ctx); err != nil {
		return err
	}
	failure := s.converge(ctx, project.Only(plan.Names(book.Next.Active())))
	if unsure(failure) {
		return failure
	} else if failure != nil {
		s.note("that deploy failed: %v", failure)
	}
	return s.commit(ctx, cmp.Or(failure, context.Canceled))
}

// resumeWork takes up work on volumes that failed before, as on a full disk. If
// it fails again those volumes stay closed, and the command goes on: it may be
// the way out.
func (s *session) resumeWork(ctx context.Context) error {
	if err := s.retire(ctx, nil, nil); err != nil {
		return err
	}
	if err := s.machine(nil).Recover(ctx, slices.Clone(s.book().Records)); err != nil {
		return err
	}
	err := s.doWork(ctx)
	if err != nil && !unsure(err) {
		s.note("earlier work is still unfinished: %v", err)
		return nil
	}
	return err
}
