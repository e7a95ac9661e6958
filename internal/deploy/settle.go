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
	"github.com/holdfast/holdfast/internal/session"
	"github.com/holdfast/holdfast/store"
)

// settle finishes or undoes what a dead command left. What was read before the
// new fence proves nothing, so everything is synced and read again first.
func (s *command) settle(ctx context.Context) error {
	if !s.Book().Unsettled() {
		return nil
	}
	if err := s.Begin(ctx); err != nil {
		return err
	}
	if err := s.Reload(ctx); err != nil {
		return err
	}
	// An owner that is about to be renamed is settled under its old name.
	name, out := s.Name, *s.Out
	s.Name, s.World.Project = s.Book().Project, s.Book().Project
	s.Settling = true
	err := s.settleStep(context.WithoutCancel(ctx))
	s.Settling = false
	out.Notes, out.Changed = s.Out.Notes, true
	s.Name, *s.Out = name, out
	if err != nil {
		return fmt.Errorf("settle an earlier command: %w", err)
	}
	return s.Reload(ctx)
}

func (s *command) settleStep(ctx context.Context) error {
	if err := s.spareWritten(ctx); err != nil {
		return err
	}
	switch c := s.Book().Checkpoint; {
	case c == nil:
		return s.resumeWork(ctx)
	case c.Step == ledger.Replacing:
		s.Note("finished a deploy that had been cut short")
		return s.finishReplacing(ctx)
	case s.Book().Transit().Stage == ledger.Left:
		return s.finishRemoving(ctx)
	case c.Step == ledger.Removing:
		s.Note("finished a removal that had been cut short")
		return s.finishRemoving(ctx)
	}
	s.Note("undid a command that had been cut short")
	// A stop may still be under way in the engine, and would win over a start.
	if err := s.Runtime.Stop(ctx, s.handles(), s.Grace); err != nil {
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
func (s *command) spareWritten(ctx context.Context) error {
	if c := s.Book().Checkpoint; c == nil || len(c.Delete) == 0 {
		return nil
	}
	next := *s.Book().Checkpoint
	// Without the point there is no time to go by, and any start counts.
	var since time.Time
	if catalog, err := s.Catalog(ctx); err == nil && next.Before != "" {
		before, _ := catalog.Find(next.Before)
		since = before.Time
	}
	for _, c := range s.handles() {
		state, err := s.Engine.State(ctx, c.ID)
		if err != nil {
			return err
		} else if !ranSince(c, state, since) {
			continue
		}
		for _, source := range session.RecordSources(s.Book().Live()) {
			if id := source.ID(); c.Writes(source) && slices.Contains(next.Delete, id) {
				next.Delete, next.Release = decide.Filter(next.Delete, func(other string) bool { return other != id }), append(next.Release, id)
				s.Note("%s was not deleted: container %s may have written to it after the command was cut short, and nothing else has those writes", source, c.Name)
			}
		}
	}
	if len(next.Delete) == len(s.Book().Checkpoint.Delete) {
		return nil
	}
	return s.Checkpoint(ctx, &next, "spared")
}

func (s *command) handles() []facts.Container {
	return decide.Filter(s.World.Containers, func(c facts.Container) bool { return slices.Contains(s.Book().Checkpoint.Containers, c.ID) })
}

// undo leaves the current generation running, as it was. Volumes that were
// enrolled on the way stay so; the next deploy finds them.
func (s *command) undo(ctx context.Context) error {
	book := s.Book()
	if book.Checkpoint == nil {
		return nil
	}
	if err := s.Machine(nil).Recover(ctx, slices.Clone(book.Records)); err != nil {
		return err
	}
	if err := s.dropWork(ctx); err != nil {
		return err
	}
	if err := s.AdmitCurrent(ctx); err != nil {
		return err
	}
	if err := s.CloseOn(ctx, nil); err != nil {
		return err
	}
	if err := s.Runtime.Resume(ctx, s.handles()); session.Unsure(err) {
		return err
	} else if err != nil {
		s.Note("a container did not start again: %v", err)
	}
	if err := s.Pin(ctx); err != nil {
		return err
	}
	return s.Checkpoint(ctx, nil, "undone")
}

func (s *command) finishReplacing(ctx context.Context) error {
	book := s.Book()
	if book.Next == nil {
		return s.conclude(ctx) // the commit had landed
	}
	if digest, err := ledger.PlanDigest(book.Next); err != nil || digest != book.Checkpoint.Plan {
		return fmt.Errorf("the published plan is not the one that was being deployed: %w", store.ErrCorrupt)
	}
	project, _, err := s.Deployed(ctx, book.Owner.Generation+1)
	if err != nil {
		return err
	}
	if err := s.tidy(ctx); err != nil {
		return err
	}
	failure := s.converge(ctx, project.Only(plan.Names(book.Next.Active())))
	if session.Unsure(failure) {
		return failure
	} else if failure != nil {
		s.Note("that deploy failed: %v", failure)
	}
	return s.commit(ctx, cmp.Or(failure, context.Canceled))
}

// resumeWork takes up work on volumes that failed before, as on a full disk. If
// it fails again those volumes stay closed, and the command goes on: it may be
// the way out.
func (s *command) resumeWork(ctx context.Context) error {
	if err := s.Retire(ctx, nil, nil); err != nil {
		return err
	}
	if err := s.Machine(nil).Recover(ctx, slices.Clone(s.Book().Records)); err != nil {
		return err
	}
	err := s.doWork(ctx)
	if err != nil && !session.Unsure(err) {
		s.Note("earlier work is still unfinished: %v", err)
		return nil
	}
	return err
}

// take locks the project for a command with the given power, and settles it.
func (s *command) take(ctx context.Context, power decide.Power, o session.Outfit) error {
	if err := s.Lock(ctx, o); err != nil {
		return err
	}
	if err := s.Admit(power); err != nil {
		return err
	}
	return s.settle(ctx)
}
