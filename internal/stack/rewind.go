package stack

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/holdfast/holdfast/internal/decide"
	"github.com/holdfast/holdfast/internal/deploy"
	"github.com/holdfast/holdfast/internal/engine/swarm"
	"github.com/holdfast/holdfast/internal/enroll"
	"github.com/holdfast/holdfast/internal/fault"
	"github.com/holdfast/holdfast/internal/layout"
	"github.com/holdfast/holdfast/internal/plan"
	"github.com/holdfast/holdfast/internal/point"
	"github.com/holdfast/holdfast/internal/receipt"
	"github.com/holdfast/holdfast/internal/session"
)

// rewind is a restore point of the stack, and the spots that go back to it.
type rewind struct {
	point point.Point
	seen  survey
	spots []*spot
	own   map[*spot]point.Point
	away  []*spot
}

// openRewind finds a point: the named one, or else the way back from the last change, or the newest.
// Given volumes and not whole, only their parts take part.
func (c *command) openRewind(ctx context.Context, what deploy.RewindOptions, whole bool) (w rewind, err error) {
	var spots []*spot
	spots, w.away = c.connect(ctx, c.spots())
	if w.seen, err = c.examine(ctx, spots, nil); err != nil {
		return w, err
	}
	for _, text := range what.Volumes {
		if holds := func(s *spot) bool { return c.holds(s, text) }; !slices.ContainsFunc(spots, holds) {
			return w, cmp.Or(c.unreachable(decide.Filter(w.away, holds)).Err(), fault.Inputf("%s is not one of the stack's volumes; `holdfast status` lists them", text))
		}
	}
	among, some := w.seen, !whole && len(what.Volumes) > 0
	if some {
		among.spots = decide.Filter(spots, func(s *spot) bool { return len(c.namedIn(s, what.Volumes)) > 0 })
		w.away = decide.Filter(w.away, func(s *spot) bool { return len(c.namedIn(s, what.Volumes)) > 0 })
	}
	chosen := among.newest()
	switch {
	case what.Point != "":
		p, err := among.catalog().Find(what.Point)
		if chosen = &p; err != nil {
			return w, cmp.Or(c.unreachable(notGuests(w.away)).Err(), err)
		}
	case len(notGuests(w.away)) > 0: // it may have the point that is meant
		return w, c.unreachable(notGuests(w.away)).Err()
	case whole:
		chosen = cmp.Or(c.before(w.seen), chosen)
	}
	if chosen == nil {
		return w, fault.Inputf("stack %s has no restore point", c.name)
	}
	w.point, w.own = *chosen, w.seen.holders(*chosen)
	w.spots = decide.Filter(among.spots, func(s *spot) bool { return w.own[s].ID != "" && (whole || !s.guest()) })
	if have := len(notGuests(w.spots)); !some && have < w.point.Set.Parts {
		question := fmt.Sprintf("Only %d of the %d parts of restore point %s can be had. Take those back, and leave the others as they are?", have, w.point.Set.Parts, w.point.Short())
		return w, c.Confirm(c.name, question, nil)
	}
	return w, nil
}

// namedIn returns those of some volumes' names that mean one of a spot's.
func (c *command) namedIn(s *spot, volumes []string) []string {
	return decide.Filter(volumes, func(text string) bool { return !s.guest() && c.holds(s, text) })
}

// rewinds returns a test for whether a service mounts a volume that goes back: one that is named, or with all set, any data.
func (c *command) rewinds(w rewind, named []string, all bool) func(swarm.Live) bool {
	return func(l swarm.Live) bool {
		return c.mounts(l, w.spots, func(_ *spot, r enroll.Record) bool {
			return all && (r.Volume.Class == plan.Data || r.Volume.Class == plan.Code && r.Content.Database != "") ||
				slices.ContainsFunc(named, func(text string) bool { return decide.Names(text, r.Volume) })
		})
	}
}

// holdOthers stops the services that no part might: those on shared storage, whose tasks may be on any node, and those that match.
// A part stops only what it saw running, and Swarm may have started a task since, as it does for one that keeps crashing.
func (c *command) holdOthers(w rewind, match func(swarm.Live) bool) action {
	return func(ctx context.Context) error {
		services := decide.Filter(slices.Sorted(maps.Keys(c.live)), func(name string) bool {
			return match(c.live[name]) || slices.ContainsFunc(w.spots, func(s *spot) bool { return s.part.Kind == layout.Shared && slices.Contains(s.part.Services(), name) })
		})
		return c.halt(ctx, services)
	}
}

// checkSharers refuses to rewind shared storage while a node that cannot be told to stop may write to it.
func (c *command) checkSharers(w rewind) error {
	var silent []*spot
	for _, s := range c.spots() {
		if s.part.Kind == layout.Shared && !s.node.Ready && s.node.Availability != "" && slices.ContainsFunc(w.spots, func(other *spot) bool { return other.part == s.part }) {
			s.problem, silent = fmt.Errorf("that it is down, and may still be writing to %s", s.volume()), append(silent, s)
		}
	}
	return c.unreachable(silent).Err()
}

// Restore puts a restore point's data back under the services that there are.
func Restore(ctx context.Context, o session.Options, what deploy.RewindOptions) (*receipt.Receipt, error) {
	return run(ctx, o, "restore", func(c *command) error {
		if err := c.lockManaged(ctx); err != nil {
			return err
		}
		w, err := c.openRewind(ctx, what, false)
		if err != nil {
			return err
		}
		j := job{spots: w.spots, do: func(ctx context.Context, o session.Options, s *spot) (*receipt.Receipt, error) {
			return deploy.Restore(ctx, o, deploy.RewindOptions{Point: w.own[s].ID, Volumes: c.namedIn(s, what.Volumes), Path: what.Path, Target: what.Target})
		}}
		if what.Target != "" && len(w.spots) != 1 {
			return fault.Inputf("the stack's data is in %d parts, and --target takes one; name one of its volumes with --volume", len(w.spots))
		} else if what.Target != "" {
			c.note("%s is on %s", what.Target, w.spots[0].Name)
			return c.together(ctx, j)
		} else if err := c.checkSharers(w); err != nil {
			return err
		}
		var services []string
		for _, s := range w.spots {
			services = append(services, s.part.Services()...)
		}
		j.actions = c.restarting(w.seen, slices.Compact(slices.Sorted(slices.Values(services))))
		j.actions[session.Copied] = c.holdOthers(w, c.rewinds(w, what.Volumes, len(what.Volumes) == 0))
		if err := c.together(ctx, j); err != nil {
			return c.offerRollback(err)
		}
		c.noteVacancies(w.spots)
		return c.save(ctx)
	})
}

// restarting returns the actions that start some services again as they were, where their data now is.
func (c *command) restarting(seen survey, services []string) map[session.Phase]action {
	var began time.Time
	return map[session.Phase]action{
		session.Admitted: func(ctx context.Context) (err error) {
			ctx = context.WithoutCancel(ctx)
			if began, err = c.now(ctx); err != nil {
				return err
			}
			return c.resumeFrom(ctx, seen, services)
		},
		session.Started: func(ctx context.Context) error {
			var m *swarm.Manifest
			for _, name := range services {
				m = cmp.Or(m, c.manifestFor(seen, name))
			}
			return c.awaitHealth(ctx, services, began, m)
		},
	}
}

// Rollback brings back a restore point's images, settings and data together, on the nodes that have the data now.
func Rollback(ctx context.Context, o session.Options, what deploy.RewindOptions) (*receipt.Receipt, error) {
	return run(ctx, o, "rollback", func(c *command) error {
		if err := c.lockManaged(ctx); err != nil {
			return err
		}
		return c.rollback(ctx, what)
	})
}

func (c *command) rollback(ctx context.Context, what deploy.RewindOptions) error {
	w, err := c.openRewind(ctx, what, true)
	if err != nil {
		return err
	}
	then, err := c.examine(ctx, notGuests(w.spots), w.own)
	if err != nil {
		return err
	}
	m := then.deployed()
	if m.Partial { // newer code would meet the older data
		return keyLost(w.point)
	} else if err := cmp.Or(c.checkWhole(w, m), c.checkSharers(w), c.cluster.Check(ctx, m, c.live)); err != nil {
		return err
	}
	c.describeChanges(m, true)
	actions := c.starting(m, func(swarm.Live) bool { return true })
	provide := actions[session.Decided]
	actions[session.Decided] = func(ctx context.Context) error { // by now the parts have loaded what their vaults keep
		missing, err := c.undelivered(ctx, m, nil)
		if err == nil {
			err = c.deliver(ctx, missing)
		}
		if err != nil {
			return err
		}
		for _, s := range w.spots { // should this client die, the record must not say that there is no data
			s.part.Vacant = false
		}
		return provide(ctx)
	}
	// Newer code must not see the older data.
	rewound := c.rewinds(w, what.Volumes, true)
	actions[session.Copied] = c.holdOthers(w, func(l swarm.Live) bool {
		return rewound(l) || !l.Job && l.Settings != "" && (m.Service(l.Name) == nil || l.Settings != m.Settings(l.Name))
	})
	err = c.together(ctx, job{spots: w.spots, actions: actions, do: func(ctx context.Context, o session.Options, s *spot) (*receipt.Receipt, error) {
		return deploy.Rollback(ctx, o, deploy.RewindOptions{Point: w.own[s].ID, Volumes: c.namedIn(s, what.Volumes)})
	}})
	if err != nil {
		return c.offerRollback(err)
	}
	return c.save(ctx)
}

// checkWhole refuses to take a service back to older settings while its data stays as it is.
func (c *command) checkWhole(w rewind, m *swarm.Manifest) error {
	for _, s := range slices.Concat(w.seen.spots, w.away) {
		if slices.Contains(w.spots, s) || s.guest() || !slices.Contains(m.Parts, s.part.Name) {
			continue
		}
		for _, task := range s.part.Tasks(s.Node) {
			service, _ := plan.SplitTask(task)
			now := c.live[service].Settings
			if planned := c.planOf(s).Service(task); planned != nil {
				now = planned.Config
			}
			if m.Service(service) != nil && m.Settings(service) != now {
				return cmp.Or(c.unreachable(decide.Filter(w.away, func(other *spot) bool { return other == s })).Err(), fault.Refuse(fault.Refusal{
					Code: fault.Incomplete, Subject: task, Cause: fmt.Sprintf("restore point %s has older settings of service %s, and not its data on %s", w.point.Short(), task, s.Name),
					WaysOut: []fault.WayOut{fault.Run("To choose another point", "snapshots"), fault.Run("To bring back the data that it has", "restore", w.point.Short())},
				}))
			}
		}
	}
	return nil
}
