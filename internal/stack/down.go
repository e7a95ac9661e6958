package stack

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/holdfast/holdfast/internal/decide"
	"github.com/holdfast/holdfast/internal/deploy"
	"github.com/holdfast/holdfast/internal/engine/swarm"
	"github.com/holdfast/holdfast/internal/enroll"
	"github.com/holdfast/holdfast/internal/facts"
	"github.com/holdfast/holdfast/internal/fault"
	"github.com/holdfast/holdfast/internal/layout"
	"github.com/holdfast/holdfast/internal/plan"
	"github.com/holdfast/holdfast/internal/receipt"
	"github.com/holdfast/holdfast/internal/session"
)

func (c *command) oldSpots() (spots []*spot) {
	for _, old := range c.record.Old {
		spots = append(spots, c.oldSpot(old))
	}
	return spots
}

// dropOld forgets the old copies that have no volume left.
func (c *command) dropOld(spots []*spot) {
	c.record.Old = slices.DeleteFunc(c.record.Old, func(old layout.Copy) bool {
		return slices.ContainsFunc(spots, func(s *spot) bool {
			return s.place() == place{old.Part, old.Home.Node} && len(c.standing(s).Book.Live()) == 0
		})
	})
}

// Down removes the stack's services, and with volumes retires its derived volumes, old copies too.
func Down(ctx context.Context, o session.Options, volumes bool) (*receipt.Receipt, error) {
	return run(ctx, o, "down", func(c *command) error {
		if c.record == nil && len(c.live) == 0 {
			return nil
		} else if err := c.lockManaged(ctx); err != nil {
			return err
		}
		spots, away := c.connect(ctx, c.spots())
		if volumes {
			if err := c.unreachable(notGuests(away)).Err(); err != nil {
				return err
			}
			old, _ := c.connect(ctx, c.oldSpots())
			spots = append(spots, old...)
		}
		err := c.together(ctx, job{
			spots:   spots,
			actions: map[session.Phase]action{session.Prepared: func(ctx context.Context) error { return c.removeAll(ctx, spots) }},
			do: func(ctx context.Context, o session.Options, _ *spot) (*receipt.Receipt, error) {
				return deploy.Down(ctx, o, deploy.DownOptions{Volumes: volumes})
			},
		})
		if err != nil {
			return err
		}
		c.noteVacancies(spots)
		c.dropOld(spots)
		if c.live = nil; len(away) > 0 {
			c.note("%s cannot be reached; Swarm stops the stack's tasks there when it hears from it", away[0].Name)
		} else if err := c.cluster.Clear(ctx); err != nil {
			c.Report.Warn(err.Error())
		}
		return c.save(ctx)
	})
}

// removeAll removes every service, and waits a little for Swarm to take its containers off the volumes.
func (c *command) removeAll(ctx context.Context, spots []*spot) error {
	if err := c.removeServices(ctx, func(swarm.Live) bool { return true }); err != nil {
		return err
	}
	deadline := time.Now().Add(15 * time.Second)
	for _, s := range spots {
		for ; s.node.Ready && time.Now().Before(deadline); time.Sleep(swarm.PollEvery) {
			containers, err := s.engine.Through(c.viewOf(s)).Containers(ctx)
			if err != nil {
				return err
			} else if !slices.ContainsFunc(containers, func(task facts.Container) bool { return task.Project == s.part.Name }) {
				break
			}
		}
	}
	return nil
}

// Remove retires volumes, with the services that use them. VOLUME@NODE names one node's, or an old copy.
func Remove(ctx context.Context, o session.Options, volumes []string) (*receipt.Receipt, error) {
	return run(ctx, o, "rm", func(c *command) error {
		if err := c.lockManaged(ctx); err != nil {
			return err
		}
		current, old := c.spots(), c.oldSpots()
		reached, _ := c.connect(ctx, slices.Concat(current, old))
		if _, err := c.examine(ctx, reached, nil); err != nil {
			return err
		}
		named := map[*spot][]string{}
		for _, text := range volumes {
			among := current
			if i := strings.LastIndex(text, "@"); i > 0 && !strings.Contains(text[i:], "/") {
				among = decide.Filter(slices.Concat(current, old), func(s *spot) bool { return s.Name == text[i+1:] })
				text = text[:i]
				// Its driver may delete the data under all nodes, and only one of them would take a restore point.
				if slices.ContainsFunc(among, func(s *spot) bool { return s.part.Kind == layout.Shared && c.holds(s, text) }) {
					return fault.Inputf("%s is shared storage, of which no node has a copy of its own; `holdfast rm %s` retires it on all", text, fault.Shell(text))
				}
			}
			if among = decide.Filter(among, func(s *spot) bool { return c.holds(s, text) }); len(among) == 0 {
				return fault.Inputf("%s is not one of the stack's volumes there; `holdfast status` lists them", text)
			}
			for _, s := range among {
				named[s] = append(named[s], text)
			}
		}
		spots := decide.Filter(reached, func(s *spot) bool { return named[s] != nil })
		if lost := decide.Filter(slices.Collect(maps.Keys(named)), func(s *spot) bool { return s.engine == nil && !s.guest() }); len(lost) > 0 {
			return c.giveUp(ctx, lost, len(spots) > 0)
		}
		return c.retire(ctx, spots, named)
	})
}

// mounts reports whether a service has a volume that matches, in one of some spots.
func (c *command) mounts(l swarm.Live, spots []*spot, match func(*spot, enroll.Record) bool) bool {
	for _, s := range spots {
		for _, r := range c.standing(s).Book.Live() {
			for _, use := range r.Uses {
				if service, _ := plan.SplitTask(use.Service); service == l.Name && slices.Contains(s.part.Tasks(s.Node), use.Service) && match(s, r) {
					return true
				}
			}
		}
	}
	return false
}

func (c *command) retire(ctx context.Context, spots []*spot, named map[*spot][]string) error {
	uses := func(l swarm.Live) bool {
		return c.mounts(l, spots, func(s *spot, r enroll.Record) bool {
			return slices.ContainsFunc(named[s], func(text string) bool { return decide.Names(text, r.Volume) })
		})
	}
	err := c.together(ctx, job{
		spots:   spots,
		actions: map[session.Phase]action{session.Prepared: func(ctx context.Context) error { return c.removeServices(ctx, uses) }},
		do: func(ctx context.Context, o session.Options, s *spot) (*receipt.Receipt, error) {
			return deploy.Remove(ctx, o, named[s])
		},
	})
	if err != nil {
		return err
	}
	c.noteVacancies(spots)
	c.dropOld(spots)
	return c.resume(ctx)
}

// giveUp lets go of parts on nodes that are gone, so that their services can start afresh elsewhere.
func (c *command) giveUp(ctx context.Context, lost []*spot, mixed bool) error {
	if mixed || slices.ContainsFunc(lost, func(s *spot) bool { return s.node.Ready || s.part.Kind != layout.Pinned }) {
		return c.unreachable(lost).Err()
	}
	var items, services []string
	for i, s := range lost {
		lost[i].part = new(*s.part) // the record's own are about to shift
		items, services = append(items, fmt.Sprintf("on %s, all of %s", s.Name, s.contents())), append(services, s.part.Services()...)
	}
	if err := c.Confirm(c.name, "Give these up? The next deploy starts their services with no data.", items); err != nil {
		return err
	} else if err := c.removeServices(ctx, func(l swarm.Live) bool { return slices.Contains(services, l.Name) }); err != nil {
		return err
	}
	for _, s := range lost {
		c.record.GiveUp(s.part.Name, s.Node)
	}
	c.out.Changed = true
	return c.save(ctx)
}

// Eject hands the stack back to plain Swarm, on the same data. Its services stay tied to their nodes until the next `docker stack deploy`.
func Eject(ctx context.Context, o session.Options) (*receipt.Receipt, error) {
	return run(ctx, o, "eject", func(c *command) error {
		if err := c.lockManaged(ctx); err != nil {
			return err
		}
		spots, err := c.connectAll(ctx, c.spots())
		if err != nil {
			return err
		}
		// Plain Swarm would start on whatever is there, so the storage has to be intact.
		if err := c.checkIntact(ctx, spots); err != nil {
			return err
		}
		seen, err := c.examine(ctx, spots, nil)
		if err != nil {
			return err
		} else if err := c.unguard(ctx, seen); err != nil {
			return err
		}
		old, _ := c.connect(ctx, c.oldSpots())
		for _, s := range old {
			c.note("%s has an old copy of %s; a task that plain Swarm starts there would run on it", s.Name, s.volume())
		}
		err = c.together(ctx, job{spots: slices.Concat(spots, old), from: alone, do: func(ctx context.Context, o session.Options, _ *spot) (*receipt.Receipt, error) {
			return deploy.Release(ctx, o)
		}})
		if err != nil {
			return err
		}
		c.record, c.out.Changed = nil, true
		return c.save(ctx)
	})
}

func (c *command) unguard(ctx context.Context, seen survey) error {
	began, err := c.now(ctx)
	if err != nil {
		return err
	}
	var changed []string
	for _, name := range slices.Sorted(maps.Keys(c.live)) {
		l, m := c.live[name], c.manifestFor(seen, name)
		ties := c.ties(name, l.Replicas)
		if ties == nil || l.Settings == "" {
			continue
		} else if m.Service(name) == nil {
			return fault.Refuse(fault.Refusal{
				Code: fault.OtherOwner, Subject: name, Cause: fmt.Sprintf("service %s is no longer in the file, and cannot run without its guard", name),
				WaysOut: []fault.WayOut{fault.Run("To remove it first", "stack", "up", "--prune")},
			})
		}
		changed = append(changed, name)
	}
	for _, name := range changed {
		l, m := c.live[name], c.manifestFor(seen, name)
		f, _, err := c.fitting(m, m.Service(name))
		if f.Bare = true; err != nil {
			return err
		}
		spec, err := m.Fit(name, f)
		if err != nil {
			return err
		} else if err := c.cluster.Apply(ctx, name, spec, c.ties(name, l.Replicas), &l); err != nil {
			return err
		}
		c.note("before the next `docker stack deploy`, have the file keep service %s on %s, with the volumes that `docker service inspect %s_%[1]s` shows", name, c.nodeNames(name, l.Replicas), c.name)
	}
	return c.awaitHealth(ctx, changed, began, nil)
}
