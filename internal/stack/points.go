package stack

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/holdfast/holdfast/internal/decide"
	"github.com/holdfast/holdfast/internal/deploy"
	"github.com/holdfast/holdfast/internal/fault"
	"github.com/holdfast/holdfast/internal/history"
	"github.com/holdfast/holdfast/internal/point"
	"github.com/holdfast/holdfast/internal/receipt"
	"github.com/holdfast/holdfast/internal/session"
)

// Snapshot takes one restore point of all parts, at one instant.
func Snapshot(ctx context.Context, o session.Options, name string) (*receipt.Receipt, error) {
	return run(ctx, o, "snapshot", func(c *command) error {
		if err := c.lockManaged(ctx); err != nil {
			return err
		}
		spots, away := c.connect(ctx, c.spots())
		if len(spots) == 0 {
			return c.unreachable(away).Err()
		}
		err := c.together(ctx, job{spots: spots, do: func(ctx context.Context, o session.Options, _ *spot) (*receipt.Receipt, error) {
			return deploy.Snapshot(ctx, o, name)
		}})
		return cmp.Or(err, c.leftOut(away))
	})
}

// leftOut fails a command that has done its work for the parts that it could reach.
func (c *command) leftOut(away []*spot) error {
	if refusals := c.unreachable(notGuests(away)); len(refusals) > 0 {
		return &fault.Failure{Err: fmt.Errorf("%s, which was left out: %s", refusals[0].Cause, refusals[0].Found), WaysOut: refusals[0].WaysOut}
	}
	return nil
}

// inEach runs a command that touches no service in each part that has the named points, or in all. Parts
// take turns if serial is set. It takes no lock of the stack's.
func inEach(ctx context.Context, o session.Options, name string, points []string, serial bool,
	do func(ctx context.Context, c *command, o session.Options, points []string) (*receipt.Receipt, error)) (*receipt.Receipt, error) {
	return run(ctx, o, name, func(c *command) error {
		if err := c.managed(); err != nil {
			return err
		}
		spots, away := c.connect(ctx, notGuests(c.spots()))
		seen, err := c.examine(ctx, spots, nil)
		if err != nil {
			return err
		}
		for _, text := range points {
			if _, err := seen.catalog().Find(text); err != nil && name != "pull" {
				return err
			}
		}
		own := func(s *spot) []string {
			return decide.Filter(points, func(text string) bool { _, err := seen.catalogs[s].Find(text); return err == nil || name == "pull" })
		}
		spots = decide.Filter(spots, func(s *spot) bool {
			return len(own(s)) > 0 && (name != "diff" || len(own(s)) == len(points)) ||
				len(points) == 0 && (len(seen.catalogs[s].Points) > 0 || len(seen.catalog().Points) == 0 || name == "pull")
		})
		atOnce := max(1, len(spots))
		if serial {
			atOnce = 1
		}
		for group := range slices.Chunk(spots, atOnce) {
			err := c.together(ctx, job{spots: group, from: alone, do: func(ctx context.Context, o session.Options, s *spot) (*receipt.Receipt, error) {
				return do(ctx, c, o, own(s))
			}})
			if err != nil {
				return err
			}
		}
		return c.leftOut(away)
	})
}

// Snapshots lists the restore points.
func Snapshots(ctx context.Context, o session.Options) (*receipt.Receipt, error) {
	return inEach(ctx, o, "snapshots", nil, false, func(ctx context.Context, _ *command, o session.Options, _ []string) (*receipt.Receipt, error) {
		return history.Snapshots(ctx, o)
	})
}

// Diff shows what has happened to the data since a point.
func Diff(ctx context.Context, o session.Options, points []string, limit int) (*receipt.Receipt, error) {
	return inEach(ctx, o, "diff", points, false, func(ctx context.Context, _ *command, o session.Options, points []string) (*receipt.Receipt, error) {
		points = append(slices.Clone(points), "", "")
		return history.Diff(ctx, o, points[0], points[1], limit)
	})
}

// Verify reads the restore points, and names what is damaged.
func Verify(ctx context.Context, o session.Options, quick bool) (*receipt.Receipt, error) {
	return inEach(ctx, o, "verify", nil, false, func(ctx context.Context, _ *command, o session.Options, _ []string) (*receipt.Receipt, error) {
		return history.Verify(ctx, o, quick)
	})
}

// Prune deletes the named points, or else those that a policy lets go.
func Prune(ctx context.Context, o session.Options, policy point.Policy, points []string) (*receipt.Receipt, error) {
	return inEach(ctx, o, "prune", points, false, func(ctx context.Context, _ *command, o session.Options, points []string) (*receipt.Receipt, error) {
		return history.Prune(ctx, o, policy, points)
	})
}

// askOnce has a destination's password asked for once, however many parts open it.
func askOnce(at history.Remote) history.Remote {
	ask := at.Password
	var once sync.Once
	var password string
	var err error
	at.Password = func(fresh bool) (string, error) {
		once.Do(func() { password, err = ask(fresh) })
		return password, err
	}
	return at
}

// Push copies each part's restore points to a destination.
func Push(ctx context.Context, o session.Options, to history.Remote, what history.PushOptions) (*receipt.Receipt, error) {
	to = askOnce(to)
	return inEach(ctx, o, "push", what.Points, true, func(ctx context.Context, c *command, o session.Options, points []string) (_ *receipt.Receipt, err error) {
		if to.StackKeys, err = c.cluster.Keys(ctx); err != nil {
			return &receipt.Receipt{}, err
		}
		what.Points = points
		return history.Push(ctx, o, to, what)
	})
}

// Pull fetches restore points into the vault of each part's node.
func Pull(ctx context.Context, o session.Options, from history.Remote, what history.PullOptions) (*receipt.Receipt, error) {
	from = askOnce(from)
	out, err := inEach(ctx, o, "pull", what.Points, true, func(ctx context.Context, c *command, o session.Options, _ []string) (*receipt.Receipt, error) {
		return history.Pull(ctx, o, from, c.pulling(what))
	})
	if err == nil && out.Newest != nil {
		out.WaysOut = []fault.WayOut{fault.Run("To bring back the newest of them", "restore", out.Newest.Short())}
	}
	return out, err
}

// mergePoints makes one of the points of each set, and puts them in order.
func mergePoints(points []point.Point) []point.Point {
	merged, index := []point.Point{}, map[string]int{}
	for _, p := range points {
		i, known := index[p.Key()]
		if !known {
			p.ID, index[p.Key()] = p.Key(), len(merged)
			merged = append(merged, p)
			continue
		}
		m := &merged[i]
		m.Bytes, m.Generation, m.Incomplete = m.Bytes+p.Bytes, max(m.Generation, p.Generation), m.Incomplete || p.Incomplete
		m.Images = slices.Compact(slices.Sorted(slices.Values(slices.Concat(m.Images, p.Images))))
	}
	slices.SortStableFunc(merged, func(a, b point.Point) int { return a.Time.Compare(b.Time) })
	return merged
}

// catalog is the stack's restore points. One is incomplete if a part that took it no longer has it, or is away.
func (s survey) catalog() point.Catalog {
	var all []point.Point
	counts := map[string]int{}
	for _, at := range notGuests(s.spots) {
		for _, p := range s.catalogs[at].Points {
			all, counts[p.Key()] = append(all, p), counts[p.Key()]+1
		}
	}
	merged := mergePoints(all)
	for i, p := range merged {
		merged[i].Incomplete = p.Incomplete || counts[p.ID] < p.Set.Parts
	}
	return point.Catalog{Points: merged}
}

// holders returns each spot's own point of one of the stack's.
func (s survey) holders(p point.Point) map[*spot]point.Point {
	holders := map[*spot]point.Point{}
	for at, catalog := range s.catalogs {
		if i := slices.IndexFunc(catalog.Points, func(own point.Point) bool { return own.Key() == p.Key() }); i >= 0 {
			holders[at] = catalog.Points[i]
		}
	}
	return holders
}

// newest prefers a point of the whole stack to a later one of a single part, as a move leaves.
func (s survey) newest() *point.Point {
	all := s.catalog()
	wide := point.Catalog{Points: decide.Filter(all.Points, func(p point.Point) bool {
		holders := s.holders(p)
		return !slices.ContainsFunc(notGuests(s.spots), func(at *spot) bool {
			points := s.catalogs[at].Points
			return holders[at].ID == "" && len(points) > 0 && points[0].Time.Before(p.Time)
		})
	})}
	return cmp.Or(wide.Newest(), all.Newest())
}

// before returns the point that leads back from the last change to any part, or nil.
func (c *command) before(seen survey) (latest *point.Point) {
	var taken time.Time
	for _, s := range notGuests(slices.Collect(maps.Keys(seen.catalogs))) {
		if book := c.standing(s).Book; book != nil {
			if own, err := seen.catalogs[s].Find(book.Owner.Before); err == nil && own.Time.After(taken) {
				p, _ := seen.catalog().Find(own.Key())
				latest, taken = &p, own.Time
			}
		}
	}
	return latest
}
