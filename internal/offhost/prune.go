package offhost

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/holdfast/holdfast/internal/fault"
	"github.com/holdfast/holdfast/internal/point"
	"github.com/holdfast/holdfast/internal/repo"
)

// Retention says which of a project's points a destination gives up.
type Retention struct {
	Project string
	// Host limits the policy to one host's points. It is needed if several have pushed the project.
	Host   string
	Policy point.Policy
	// Names are deleted in place of those that the policy lets go, if Confirm agrees.
	Names   []string
	Confirm func(items []string) error
}

// Pruned is what a prune deleted, and the sizes afterwards.
type Pruned struct {
	Points []point.Point
	repo.PruneResult
}

// Prune deletes points and frees their space. It goes by what the destination holds, and never by
// what a vault lacks.
func (d *Destination) Prune(ctx context.Context, r Retention) (result Pruned, err error) {
	if err := d.require(); err != nil {
		return result, err
	}
	var named []string
	if len(r.Names) > 0 {
		// Before the lock, which would hold up every host while the question stands.
		if named, err = d.confirmNamed(ctx, r); err != nil {
			return result, err
		}
	}
	// Each lock is let go of before a wait, or two prunes would wait for each other.
	err = d.patiently(ctx, func() error {
		if err := d.repo.Lock(ctx); err != nil {
			return err
		}
		return errors.Join(d.repo.Alone(ctx, func() (err error) {
			if result.Points, err = d.forget(ctx, r, named); err == nil {
				result.PruneResult, err = d.repo.Prune(ctx, repo.PruneOptions{Progress: d.Progress})
			}
			return err
		}), d.repo.Unlock())
	})
	if unreadable := new(*repo.UnreadableError); errors.As(err, unreadable) {
		args := []string{"prune", "--from", d.Address.String()}
		for _, id := range (*unreadable).Snapshots {
			args = append(args, id.Short())
		}
		err = &fault.Failure{Err: err, WaysOut: []fault.WayOut{fault.Run("To give them up, so that space can be freed", args...)}}
	}
	return result, err
}

// confirmNamed returns the ids of the named points. A whole short id also names any other snapshot,
// such as one that cannot be read.
func (d *Destination) confirmNamed(ctx context.Context, r Retention) (ids []string, err error) {
	all, err := readShelf(ctx, d.repo, "")
	if err != nil {
		return nil, err
	}
	own := shelf{Catalog: point.Catalog{Points: slices.DeleteFunc(slices.Clone(all.Points), func(p point.Point) bool {
		return p.Project != r.Project || r.Host != "" && p.Host != r.Host
	})}}
	others := slices.AppendSeq(all.Damaged, maps.Keys(all.snapshots))
	var items []string
	for _, name := range r.Names {
		if found, err := own.find([]string{name}, d.lister()); err == nil {
			ids, items = append(ids, found[0].ID), append(items, Describe(found[0]))
		} else if i := slices.IndexFunc(others, func(id string) bool { return len(name) >= 8 && strings.HasPrefix(id, name) }); i >= 0 {
			what := "no readable point of " + r.Project
			if stack, isKey := all.snapshots[others[i]].Tag(keyTag); isKey {
				what = fmt.Sprintf("the key that a rollback of stack %s needs on a new swarm", stack)
			}
			ids, items = append(ids, others[i]), append(items, name+", which is "+what)
		} else {
			return nil, err
		}
	}
	return ids, r.Confirm(items)
}

func (d *Destination) forget(ctx context.Context, r Retention, named []string) (points []point.Point, err error) {
	remote, err := readShelf(ctx, d.repo, r.Project)
	if err != nil {
		return nil, err
	}
	if len(named) > 0 {
		points = slices.DeleteFunc(slices.Clone(remote.Points), func(p point.Point) bool { return !slices.Contains(named, p.ID) })
	} else if points, err = d.expired(remote.Catalog, r); err != nil {
		return nil, err
	}
	var ids []repo.ID
	for _, text := range slices.Compact(slices.Sorted(slices.Values(append(remote.Forgettable(points, nil), named...)))) {
		id, err := repo.ParseID(text)
		if err != nil {
			return nil, err
		}
		ids = append(ids, id)
	}
	return points, d.repo.Forget(ctx, ids...)
}

// expired applies the policy to each vault's points apart. So those of a vault that began again
// with nothing push none of the old one's out.
func (d *Destination) expired(c point.Catalog, r Retention) (points []point.Point, err error) {
	hosts := distinct(c.Points, func(p point.Point) string { return p.Host })
	if r.Host != "" && !slices.Contains(hosts, r.Host) {
		return nil, fault.Inputf("no host %s has pushed project %s; these have: %s", r.Host, r.Project, strings.Join(hosts, ", "))
	} else if r.Host == "" && len(hosts) > 1 {
		refusal := fault.Refusal{Code: fault.Ambiguous, Subject: r.Project, Cause: fmt.Sprintf("%d hosts have pushed project %s to %s", len(hosts), r.Project, d.Address)}
		for _, host := range hosts {
			refusal.WaysOut = append(refusal.WaysOut, fault.WayOut{When: "To prune the points of " + host, Again: []string{"--host", host}})
		}
		return nil, fault.Refuse(refusal)
	}
	for _, history := range c.ByVault() {
		// The last point with a volume stays: later ones may lack it only because it is bulk.
		points = append(points, history.Expired(r.Policy, history.LastOfEachVolume())...)
	}
	return slices.DeleteFunc(points, func(p point.Point) bool { return r.Host != "" && p.Host != r.Host }), nil
}
