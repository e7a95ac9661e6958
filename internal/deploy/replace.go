package deploy

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/holdfast/holdfast/internal/capture"
	"github.com/holdfast/holdfast/internal/decide"
	"github.com/holdfast/holdfast/internal/engine"
	"github.com/holdfast/holdfast/internal/enroll"
	"github.com/holdfast/holdfast/internal/facts"
	"github.com/holdfast/holdfast/internal/fault"
	"github.com/holdfast/holdfast/internal/ledger"
	"github.com/holdfast/holdfast/internal/plan"
	"github.com/holdfast/holdfast/internal/session"
)

// replace puts the published plan in place, waits for health, and commits the
// generation, failed or not. An interrupt ends only the wait.
func (s *command) replace(ctx context.Context, project *engine.Project, c *capture.Capture) error {
	steady, next := context.WithoutCancel(ctx), s.Book().Next
	failure := s.converge(steady, project)
	if session.Unsure(failure) {
		return failure
	}
	saved := make(chan struct{})
	go func() {
		defer close(saved)
		c.Close(ctx)
		capture.SaveImages(ctx, s.Session, c.Generation(), next)
	}()
	if failure == nil {
		failure = s.awaitHealth(ctx, next)
	} else if ill := s.firstIll(steady, next); ill != nil {
		failure = ill // the service that failed says more than the one that waited for it
	}
	<-saved
	if session.Unsure(failure) {
		return failure
	}
	if err := s.commit(steady, failure); err != nil {
		return fault.As(fault.ErrUncertain, err)
	}
	if c != nil {
		capture.Expire(steady, s.Session)
	}
	return s.offerRollback(failure)
}

func (s *command) offerRollback(failure error) error {
	if failure == nil || errors.Is(failure, context.Canceled) {
		return failure
	}
	var known *fault.Failure
	if !errors.As(failure, &known) {
		known = &fault.Failure{Err: failure}
	}
	if s.Book().Owner.Before != "" {
		known.WaysOut = append(known.WaysOut, fault.Run("To bring back the images and data from before", "rollback"))
	}
	if own := s.Out.RestorePoint; own != nil && own.ID != s.Book().Owner.Before {
		known.WaysOut = append(known.WaysOut, fault.Run("To undo only this deploy, and not those that failed before it", "rollback", own.Short()))
	}
	known.WaysOut = append(known.WaysOut, fault.Run("Once the cause is removed", "up"))
	return known
}

// converge makes the containers those of the next plan. All that it needs is in
// the ledger, so it also finishes the work of a client that died.
func (s *command) converge(ctx context.Context, project *engine.Project) error {
	next, checkpoint := s.Book().Next, s.Book().Checkpoint
	if err := s.doWork(ctx); err != nil {
		return err
	}
	var replace []string
	var remove, resume []facts.Container
	for _, c := range s.World.Own() {
		switch service := next.Service(c.Service); {
		case !slices.Contains(checkpoint.Containers, c.ID):
		case service == nil || c.Project != s.Name || c.Replica > service.Scale:
			remove = append(remove, c)
		case !service.Idle:
			replace = append(replace, c.Service)
		case slices.ContainsFunc(c.Mounts, func(m plan.Mount) bool {
			return slices.Contains(slices.Concat(checkpoint.Delete, checkpoint.Release), m.Source.ID())
		}):
			remove = append(remove, c)
		default:
			resume = append(resume, c)
		}
	}
	if err := s.Runtime.Remove(ctx, remove); err != nil {
		return err
	}
	// A fixed name or subnet must be free before its network is made again.
	for _, former := range s.Book().Owner.Former {
		if err := s.Runtime.RemoveNetworks(ctx, former); err != nil {
			return err
		}
	}
	var err error
	if len(next.Active()) > 0 {
		err = s.createAndStart(ctx, project, replace)
	}
	return errors.Join(err, s.Runtime.Resume(ctx, resume))
}

func (s *command) createAndStart(ctx context.Context, project *engine.Project, replace []string) error {
	next := s.Book().Next
	if err := s.Runtime.Create(ctx, project, next, replace, false); err != nil {
		if session.Unsure(err) {
			return err
		}
		return errors.Join(fmt.Errorf("create the containers: %w", err), s.salvage(ctx))
	}
	s.Report.Step("created")
	// From here the old version may not run again, even if a stale client makes it a container.
	if err := s.AdmitOnly(ctx, next, session.Outside(next)); err != nil {
		return err
	}
	if err := s.restoreLayers(ctx); err != nil {
		return err
	}
	if err := s.Meet(ctx, session.Admitted); err != nil {
		return err
	}
	if err := s.Runtime.Start(ctx, project, s.HealthWait); err != nil {
		return fmt.Errorf("start the containers: %w", err)
	}
	s.Report.Step("started")
	return nil
}

// salvage runs the old containers again after the engine refused a new one,
// unless the data has changed under them.
func (s *command) salvage(ctx context.Context) error {
	if err := s.tidy(ctx); err != nil {
		return err
	}
	checkpoint := s.Book().Checkpoint
	if checkpoint.Target != "" || len(s.Out.Carried) > 0 {
		return nil
	}
	return s.Runtime.Resume(ctx, decide.Filter(s.World.Own(), func(c facts.Container) bool { return slices.Contains(checkpoint.Containers, c.ID) && !c.Fresh }))
}

// tidy removes the containers that Compose had made under a passing name.
func (s *command) tidy(ctx context.Context) error {
	if err := s.Refresh(ctx); err != nil {
		return err
	}
	const prefix = 12 // of the old container's id
	halfMade := decide.Filter(s.World.Own(), func(c facts.Container) bool {
		return c.Fresh && slices.ContainsFunc(s.Book().Checkpoint.Containers, func(old string) bool { return strings.HasPrefix(c.Name, old[:prefix]+"_") })
	})
	if err := s.Runtime.Remove(ctx, halfMade); err != nil {
		return err
	}
	return s.Refresh(ctx)
}

func outcomeOf(failure error) ledger.Outcome {
	switch {
	case failure == nil:
		return ledger.Healthy
	case errors.Is(failure, context.Canceled):
		return ledger.Unconfirmed
	}
	return ledger.Failed
}

// commit makes the next generation the current one, and closes the checkpoint.
func (s *command) commit(ctx context.Context, failure error) error {
	book := s.Book()
	checkpoint, next := *book.Checkpoint, book.Next
	err := s.UpdateOwner(ctx, func(o *ledger.Owner) {
		// While one deploy after another fails, the way back leads to before the first of them.
		failing := outcomeOf(failure) == ledger.Failed && checkpoint.Target == ""
		if checkpoint.Before != "" && (!failing || !o.Failing || o.Before == "") {
			o.Before = checkpoint.Before
		}
		o.Failing = failing && (o.Failing || checkpoint.Before != "")
		switch was, now := book.Plan, next.Deployment(); {
		case checkpoint.Target != "" && was.Deployment() != now:
			o.RolledBack = was.Deployment()
		case o.RolledBack == now:
			o.RolledBack = ""
		}
		if checkpoint.Target != "" {
			o.Rollback = decide.Filter([]string{checkpoint.Target, checkpoint.Before}, func(id string) bool { return id != "" })
		}
		if len(next.Active()) > 0 || failure != nil {
			o.Outcome = outcomeOf(failure)
		}
		// A folder that had nothing to lose is the owner's no longer.
		if s.Project != nil && checkpoint.Target == "" && (o.Root == s.Project.Root || !s.Project.Explicit) {
			s.SettleHere(o)
		}
		o.Generation++
	})
	if err != nil {
		return err
	}
	book.Plan, book.Next = next, nil
	s.Report.Step("committed")
	return s.conclude(ctx)
}

// conclude does what is left after a commit. It may be repeated.
func (s *command) conclude(ctx context.Context) error {
	book := s.Book()
	stay, checkpoint := session.Outside(book.Plan), *book.Checkpoint
	if book.Owner.Outcome == ledger.Failed {
		// Old containers may be left, and the sources of copies are still wanted.
		stay, checkpoint.Delete, checkpoint.Release = session.Everyone, nil, nil
	}
	// The keepers of a former name go first: they hold what is to be retired.
	if err := s.tend(ctx, book.Plan, stay); err != nil {
		return err
	}
	if err := s.Retire(ctx, checkpoint.Delete, checkpoint.Release); err != nil {
		return err
	}
	if err := s.AdmitOnly(ctx, book.Plan, stay); err != nil {
		return err
	}
	return s.Checkpoint(ctx, nil, "done")
}

// tend brings the records, the gate and the keepers up to date with a plan.
func (s *command) tend(ctx context.Context, p *plan.Plan, stay func(facts.Container) bool) error {
	clear(s.World.Surveys)
	clear(s.World.States)
	if err := s.Refresh(ctx); err != nil {
		return err
	}
	audit, err := s.Audit(ctx)
	if err != nil {
		return err
	}
	if err := s.Update(ctx, func(r enroll.Record) enroll.Record { return decide.Attach(session.Observed(audit, r), p) }); err != nil {
		return err
	}
	if err := s.AdmitOnly(ctx, p, stay); err != nil {
		return err
	}
	if err := s.Pin(ctx); err != nil {
		return err
	}
	s.Remember(ctx, s.Name, true)
	return s.forgetFormerNames(ctx)
}
