package deploy

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/holdfast/holdfast/internal/agent"
	"github.com/holdfast/holdfast/internal/decide"
	"github.com/holdfast/holdfast/internal/fault"
	"github.com/holdfast/holdfast/internal/point"
	"github.com/holdfast/holdfast/internal/receipt"
)

// pinnedPoints are those that a way back, or unfinished work, depends on.
func (s *session) pinnedPoints() []string {
	book := s.book()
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

// expire applies the default retention. A failure leaves only waste.
func (s *session) expire(ctx context.Context) {
	catalog, err := s.catalog(ctx)
	if forget := catalog.Forgettable(catalog.Expired(point.DefaultPolicy, s.pinnedPoints()), imagesOf(s.book().Plan)); err == nil && len(forget) > 0 {
		err = agent.Clean.Do(ctx, s.vault.Client, agent.Under(s.lease, agent.Cleanup{Forget: forget, Lazy: true}))
	}
	if err != nil && ctx.Err() == nil {
		s.Report.Warn("old restore points were not pruned: " + err.Error())
	}
}

// lockPoints locks an owner for work on its restore points alone. It settles
// nothing: a full disk or damage may be just what keeps that from finishing.
func (s *session) lockPoints(ctx context.Context, power decide.Power, o outfit) (point.Catalog, error) {
	if _, err := s.findPoints(ctx); err != nil {
		return point.Catalog{}, err
	}
	if err := s.lock(ctx, o); err != nil {
		return point.Catalog{}, err
	}
	if power == decide.Discard && s.book() == nil {
		return point.Catalog{}, cmp.Or(s.admit(power), s.unmanaged())
	} else if power == decide.Discard && s.book().Managed() {
		if err := s.admit(power); err != nil {
			return point.Catalog{}, err
		}
	}
	if err := s.begin(ctx); err != nil {
		return point.Catalog{}, err
	}
	return s.catalog(ctx)
}

// Verify reads the restore points, and names what is damaged.
func Verify(ctx context.Context, o Options, quick bool) (*receipt.Receipt, error) {
	return run(ctx, o, "verify", func(s *session) error {
		catalog, err := s.lockPoints(ctx, decide.Deploy, outfit{})
		if err != nil {
			return err
		}
		result, err := agent.Verify.Watched(ctx, s.vault.Client, agent.Under(s.lease, !quick), s.watch("Verifying"))
		if err != nil {
			return err
		}
		return s.describeDamage(catalog, result, fault.Run("To take a whole point now (it uses nothing that is damaged)", "snapshot"), "prune")
	})
}

// describeDamage fails if there is any. forget is the command that gives snapshots up.
func (s *session) describeDamage(catalog point.Catalog, result agent.Verification, mend fault.WayOut, forget ...string) error {
	s.out.Points, s.out.RepositoryBytes = append([]point.Point{}, catalog.Points...), result.Bytes
	for _, file := range result.Files {
		s.out.Damage = append(s.out.Damage, receipt.Damage{File: file})
	}
	for _, d := range result.Affected {
		s.out.Damage, forget = append(s.out.Damage, receipt.Damage{Point: d.Snapshot, Paths: d.Paths}), append(forget, d.Snapshot[:8])
	}
	if len(s.out.Damage) == 0 {
		return nil
	}
	return &fault.Failure{
		Err:     fmt.Errorf("%d damaged file(s) affect %d snapshot(s)", len(result.Files), len(result.Affected)),
		WaysOut: []fault.WayOut{mend, fault.Run("To give up what is damaged", forget...)},
	}
}

// Prune deletes the named points, or else those that a policy lets go, and frees their space.
func Prune(ctx context.Context, o Options, policy point.Policy, names []string) (*receipt.Receipt, error) {
	return run(ctx, o, "prune", func(s *session) error {
		catalog, err := s.lockPoints(ctx, decide.Discard, outfit{})
		if err != nil {
			return err
		}
		expired, others := catalog.Expired(policy, s.pinnedPoints()), []string(nil)
		if len(names) > 0 {
			if expired, others, err = s.pointsNamed(catalog, names); err != nil {
				return err
			}
		}
		forget := slices.Concat(catalog.Forgettable(expired, slices.Concat(imagesOf(s.book().Plan), imagesOf(s.book().Next))), others)
		space, err := agent.Clean.On(ctx, s.vault.Client, agent.Under(s.lease, agent.Cleanup{Forget: forget}))
		s.out.Points, s.out.RepositoryBytes, s.out.FreedBytes, s.out.Changed = append([]point.Point{}, expired...), space.Size, space.Freed, len(forget) > 0
		return err
	})
}

// pointsNamed finds points, and also unreadable snapshots and saved images, and asks.
func (s *session) pointsNamed(catalog point.Catalog, names []string) (points []point.Point, others []string, err error) {
	var items []string
	for _, name := range names {
		snapshots := slices.AppendSeq(slices.Clone(catalog.Damaged), maps.Values(catalog.Images))
		if i := slices.IndexFunc(snapshots, func(id string) bool { return len(name) >= 8 && strings.HasPrefix(id, name) }); i >= 0 {
			others, items = append(others, snapshots[i]), append(items, name)
			continue
		}
		p, err := catalog.Find(name)
		if err != nil {
			return nil, nil, err
		}
		item := fmt.Sprintf("%s %s", p.Short(), p.Name)
		if slices.Contains(s.pinnedPoints(), p.ID) {
			item += " (a rollback needs it)"
		}
		points, items = append(points, p), append(items, item)
	}
	return points, others, s.confirm("Delete these restore points?", items)
}
