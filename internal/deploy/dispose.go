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
	"github.com/holdfast/holdfast/internal/session"
)

// wrapUp keeps a rehearsal, or clears it away.
func (s *command) wrapUp(ctx context.Context, keep bool, stateDir string) error {
	switch {
	case keep:
		return s.UpdateOwner(ctx, func(o *ledger.Owner) { o.Kept = true })
	case s.Lease.Fence == 0:
		return nil // it was refused before it began
	}
	out := *s.Out
	s.StateDir = stateDir
	err := s.dispose(ctx)
	if *s.Out = out; err != nil {
		return fmt.Errorf("clear the rehearsal away: %w", err)
	}
	return nil
}

// dispose removes a rehearsal, with its data and its ledger.
func (s *command) dispose(ctx context.Context) error {
	if s.Book() == nil && !s.Locked {
		return nil
	}
	s.Yes, s.Grace = true, new(time.Duration)
	if err := s.take(ctx, decide.Move, session.Outfit{}); err != nil {
		return err
	}
	if s.Book().Managed() {
		if err := s.tearDown(ctx, s.everything()); err != nil {
			return err
		}
	}
	if err := errors.Join(s.Begin(ctx), os.RemoveAll(s.checkFile(s.StateDir))); err != nil {
		return err
	}
	s.Out.Notes, s.Out.Killed, s.World.Book = nil, nil, nil
	return agent.Forget.Do(ctx, s.Vault.Client, s.Lease)
}

// Tidy removes the project's rehearsal if its command was killed.
func Tidy(ctx context.Context, o session.Options) (*receipt.Receipt, error) {
	o.Lineage = plan.RehearsalLineage
	return run(ctx, o, "down", func(s *command) error {
		if err := s.Find(ctx); err != nil {
			return err
		}
		return s.disposeIfAbandoned(ctx)
	})
}

func (s *command) disposeIfAbandoned(ctx context.Context) error {
	if s.Book() == nil {
		return nil
	} else if err := s.Lock(ctx, session.Outfit{}); err != nil || s.Book() == nil || !session.Abandoned(*s.Book()) {
		return err
	}
	return s.dispose(ctx)
}

// sweep does the same at the end of another command, in case that was lost too.
func (s *command) sweep(ctx context.Context) {
	if s.Inner || s.World == nil || s.Out.Rehearsal != nil {
		return
	}
	for _, b := range s.World.View.Books {
		if b.Owner.Of != s.Name || !session.Abandoned(b) {
			continue
		}
		err := s.inProject(ctx, b.Project, "down", func(other *command) error {
			other.LockWait = 0 // a rehearsal that holds its lock is alive
			return other.disposeIfAbandoned(ctx)
		})
		if err != nil && !session.Refused(err) {
			s.Report.Warn("what a rehearsal left was not removed: " + err.Error())
		}
	}
}
