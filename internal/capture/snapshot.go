package capture

import (
	"context"

	"github.com/holdfast/holdfast/internal/agent"
	"github.com/holdfast/holdfast/internal/enroll"
	"github.com/holdfast/holdfast/internal/point"
	"github.com/holdfast/holdfast/internal/session"
)

// PinnedPoints are those that a way back, or unfinished work, depends on.
func PinnedPoints(s *session.Session) []string {
	book := s.Book()
	pinned := append([]string{book.Owner.Before}, book.Owner.Rollback...)
	if t := book.Transit(); t.Barred() {
		pinned = append(pinned, t.Point)
	}
	if c := book.Checkpoint; c != nil {
		pinned = append(pinned, c.Before, c.Target)
	}
	for _, r := range book.Records {
		for _, work := range r.Work {
			pinned = append(pinned, work.Point)
		}
	}
	return pinned
}

// Expire applies the default retention. A failure leaves only waste.
func Expire(ctx context.Context, s *session.Session) {
	catalog, err := s.Catalog(ctx)
	if forget := catalog.Forgettable(catalog.Expired(point.DefaultPolicy, PinnedPoints(s)), ImagesOf(s.Book().Plan)); err == nil && len(forget) > 0 {
		err = agent.Clean.Do(ctx, s.Vault.Client, agent.Under(s.Lease, agent.Cleanup{Forget: forget, Lazy: true}))
	}
	if err != nil && ctx.Err() == nil {
		s.Report.Warn("old restore points were not pruned: " + err.Error())
	}
}

// Snapshot takes a whole point while the app runs. The session holds the lock.
func Snapshot(ctx context.Context, s *session.Session, request Request) error {
	if err := s.Begin(ctx); err != nil {
		return err
	}
	c, err := Open(ctx, s, request)
	defer c.Close(ctx) //nolint:staticcheck // one that was refused may be open
	if err != nil {
		return err
	}
	if err := c.CopyLive(ctx); err != nil {
		return err
	}
	if err := Meet(ctx, s, c); err != nil {
		return err
	}
	if err := c.Finish(ctx); err != nil {
		return err
	}
	c.Close(ctx)
	SaveImages(ctx, s, c.manifest.Plan)
	Expire(ctx, s)
	audit, err := s.Audit(ctx)
	if err != nil {
		return err
	}
	if err := s.Update(ctx, func(r enroll.Record) enroll.Record { return session.Observed(audit, r) }); err != nil || len(s.Book().Live()) == 0 {
		return err
	}
	return s.AdmitCurrent(ctx)
}
