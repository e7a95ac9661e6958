package history

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/holdfast/holdfast/internal/agent"
	"github.com/holdfast/holdfast/internal/capture"
	"github.com/holdfast/holdfast/internal/decide"
	"github.com/holdfast/holdfast/internal/fault"
	"github.com/holdfast/holdfast/internal/point"
	"github.com/holdfast/holdfast/internal/receipt"
	"github.com/holdfast/holdfast/internal/session"
)

// Verify reads the restore points, and names what is damaged.
func Verify(ctx context.Context, o session.Options, quick bool) (*receipt.Receipt, error) {
	return run(ctx, o, "verify", func(s *command) error {
		catalog, err := s.LockPoints(ctx, decide.Deploy, session.Outfit{})
		if err != nil {
			return err
		}
		result, err := agent.Verify.Watched(ctx, s.Vault.Client, agent.Under(s.Lease, !quick), s.Watch("Verifying"))
		if err != nil {
			return err
		}
		return s.describeDamage(catalog, result, fault.Run("To take a whole point now (it uses nothing that is damaged)", "snapshot"), "prune")
	})
}

// describeDamage fails if there is any. forget is the command that gives snapshots up.
func (s *command) describeDamage(catalog point.Catalog, result agent.Verification, mend fault.WayOut, forget ...string) error {
	s.Out.Points, s.Out.RepositoryBytes = append([]point.Point{}, catalog.Points...), result.Bytes
	for _, file := range result.Files {
		s.Out.Damage = append(s.Out.Damage, receipt.Damage{File: file})
	}
	for _, d := range result.Affected {
		s.Out.Damage, forget = append(s.Out.Damage, receipt.Damage{Point: d.Snapshot, Paths: d.Paths}), append(forget, d.Snapshot[:8])
	}
	if len(s.Out.Damage) == 0 {
		return nil
	}
	return &fault.Failure{
		Err:     fmt.Errorf("the repository is damaged (files: %d; snapshots affected: %d)", len(result.Files), len(result.Affected)),
		WaysOut: []fault.WayOut{mend, fault.Run("To give up what is damaged", forget...)},
	}
}

// Prune deletes the named points, or else those that a policy lets go, and frees their space.
func Prune(ctx context.Context, o session.Options, policy point.Policy, names []string) (*receipt.Receipt, error) {
	return run(ctx, o, "prune", func(s *command) error {
		catalog, err := s.LockPoints(ctx, decide.Discard, session.Outfit{})
		if err != nil {
			return err
		}
		expired, others := catalog.Expired(policy, capture.PinnedPoints(s.Session)), []string(nil)
		if len(names) > 0 {
			if expired, others, err = s.pointsNamed(catalog, names); err != nil {
				return err
			}
		}
		forget := slices.Concat(catalog.Forgettable(expired, slices.Concat(capture.ImagesOf(s.Book().Plan), capture.ImagesOf(s.Book().Next))), others)
		space, err := agent.Clean.On(ctx, s.Vault.Client, agent.Under(s.Lease, agent.Cleanup{Forget: forget}))
		s.Out.Points, s.Out.RepositoryBytes, s.Out.FreedBytes, s.Out.Changed = append([]point.Point{}, expired...), space.Size, space.Freed, len(forget) > 0
		return err
	})
}

// pointsNamed finds points, and also unreadable snapshots and saved images, and asks.
func (s *command) pointsNamed(catalog point.Catalog, names []string) (points []point.Point, others []string, err error) {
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
		if slices.Contains(capture.PinnedPoints(s.Session), p.ID) {
			item += " (a rollback needs it)"
		}
		points, items = append(points, p), append(items, item)
	}
	return points, others, s.Ask("Delete these restore points?", items)
}
