package deploy

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/holdfast/holdfast/internal/agent"
	"github.com/holdfast/holdfast/internal/decide"
	"github.com/holdfast/holdfast/internal/ledger"
	"github.com/holdfast/holdfast/internal/plan"
	"github.com/holdfast/holdfast/internal/receipt"
)

// wrapUp keeps a rehearsal, or clears it away.
func (s *session) wrapUp(ctx context.Context, keep bool, stateDir string) error {
	switch {
	case keep:
		return s.updateOwner(ctx, func(o *ledger.Owner) { o.Kept = true })
	case s.lease.Fence == 0:
		return nil // it was refused before it began
	}
	out := *s.out
	s.StateDir = stateDir
	err := s.dispose(ctx)
	if *s.out = out; err != nil {
		return fmt.Errorf("clear the rehearsal away: %w", err)
	}
	return nil
}

// dispose removes a rehearsal, with its data and its ledger.
func (s *session) dispose(ctx context.Context) error {
	if s.book() == nil && !s.locked {
		return nil
	}
	s.Yes, s.Grace = true, new(time.Duration)
	if err := s.take(ctx, decide.Move, outfit{}); err != nil {
		return err
	}
	if s.book().Managed() {
		if err := s.tearDown(ctx, s.everything()); err != nil {
			return err
		}
	}
	if err := errors.Join(s.begin(ctx), os.RemoveAll(s.checkFile(s.StateDir))); err != nil {
		return err
	}
	s.out.Notes, s.out.Killed, s.world.Book = nil, nil, nil
	return agent.Forget.Do(ctx, s.vault.Client, s.lease)
}

func abandoned(b ledger.Book) bool { return b.Owner.Lineage == plan.RehearsalLineage && !b.Owner.Kept }

// Tidy removes the project's rehearsal if its command was killed.
func Tidy(ctx context.Context, o Options) (*receipt.Receipt, error) {
	o.Lineage = plan.RehearsalLineage
	return run(ctx, o, "down", func(s *session) error {
		if err := s.find(ctx); err != nil {
			return err
		}
		return s.disposeIfAbandoned(ctx)
	})
}

func (s *session) disposeIfAbandoned(ctx context.Context) error {
	if s.book() == nil {
		return nil
	} else if err := s.lock(ctx, outfit{}); err != nil || s.book() == nil || !abandoned(*s.book()) {
		return err
	}
	return s.dispose(ctx)
}

// sweep does the same at the end of another command, in case that was lost too.
func (s *session) sweep(ctx context.Context) {
	if s.inner || s.world == nil || s.out.Rehearsal != nil {
		return
	}
	for _, b := range s.world.View.Books {
		if b.Owner.Of != s.name || !abandoned(b) {
			continue
		}
		err := s.inProject(ctx, b.Project, "down", func(other *session) error {
			other.LockWait = 0 // a rehearsal that holds its lock is alive
			return other.disposeIfAbandoned(ctx)
		})
		if err != nil && !refused(err) {
			s.Report.Warn("what a rehearsal left was not removed: " + err.Error())
		}
	}
}
