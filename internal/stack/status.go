package stack

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/holdfast/holdfast/internal/audit"
	"github.com/holdfast/holdfast/internal/decide"
	"github.com/holdfast/holdfast/internal/engine/swarm"
	"github.com/holdfast/holdfast/internal/fault"
	"github.com/holdfast/holdfast/internal/layout"
	"github.com/holdfast/holdfast/internal/receipt"
	"github.com/holdfast/holdfast/internal/session"
)

// Status reports where each service and volume is, and why a service waits. It changes nothing.
func Status(ctx context.Context, o session.Options, maxAge time.Duration) (*receipt.Receipt, error) {
	return run(ctx, o, "status", func(c *command) error {
		if err := c.describeTasks(ctx); err != nil {
			return err
		} else if c.record == nil {
			return c.checkNotSeen(fault.Refusal{
				Expected: "the stack's record", Found: "none",
				WaysOut: []fault.WayOut{fault.Run("To look for its data on the nodes", "stack", "plan")},
			})
		} else if c.busy {
			c.note("a command is at work on this stack, or was cut short; the next one that changes it settles that")
		}
		spots, away := c.connect(ctx, c.spots())
		err := c.together(ctx, job{spots: spots, from: alone, do: func(ctx context.Context, o session.Options, s *spot) (*receipt.Receipt, error) {
			limit := maxAge
			if s.guest() { // its points hold no data
				limit = 0
			}
			out, err := audit.Status(ctx, o, limit)
			if out.Services = nil; s.part.MovingTo != nil {
				err = nil // what its ledger says is not decided yet
			}
			return out, err
		}})
		for _, s := range c.spots() {
			if to := s.part.MovingTo; to != nil && !c.busy {
				c.note("the move of %s to %s was cut short; the next command that reaches %s calls it off", s.contents(), to.Name, s.Name)
			}
		}
		for _, s := range notGuests(away) {
			c.describeUnseen(s, "unreachable")
		}
		for _, s := range c.oldSpots() {
			if s.node.Availability != "" {
				c.describeUnseen(s, "old copy")
				c.note("an old copy never runs; `holdfast rm %s@%s` frees its space", s.volume(), s.Name)
			}
		}
		problems := c.allWaiting(slices.Sorted(maps.Keys(c.live)))
		explained := func(s *spot) bool {
			return !s.node.Ready && slices.ContainsFunc(problems, func(r fault.Refusal) bool { return slices.Contains(s.part.Tasks(s.Node), r.Subject) })
		}
		problems = append(problems, c.unreachable(slices.DeleteFunc(notGuests(away), explained))...)
		if more, refused := errors.AsType[fault.Refusals](err); refused {
			problems = append(problems, more...)
		}
		return cmp.Or(problems.Err(), err)
	})
}

// checkIntact fails if a deploy would refuse the storage of one of some spots.
func (c *command) checkIntact(ctx context.Context, spots []*spot) error {
	return c.together(ctx, job{spots: spots, from: alone, silent: true, do: func(ctx context.Context, o session.Options, _ *spot) (*receipt.Receipt, error) {
		return audit.Status(ctx, o, 0)
	}})
}

func (c *command) describeUnseen(s *spot, state string) {
	for _, source := range s.part.Volumes {
		c.out.Volumes = append(c.out.Volumes, receipt.Volume{Name: layout.ForNode(source.Name, s.Home), Kind: source.Kind, State: state, Node: s.Name, Guarded: true})
	}
}

func (c *command) describeTasks(ctx context.Context) error {
	live, tasks, err := c.cluster.Look(ctx)
	for _, name := range slices.Sorted(maps.Keys(live)) {
		l := live[name]
		v := vigil{service: l, takers: c.cluster.Takers(l), tasks: decide.Filter(tasks, func(t swarm.Task) bool { return t.Service == name })}
		running := decide.Filter(v.tasks, func(t swarm.Task) bool {
			return t.Running && t.Wanted && c.cluster.Node(layout.Home{Node: t.Node}).Ready
		})
		entry := receipt.Service{Name: name, Image: l.Image, State: fmt.Sprintf("%d/%d running", len(running), v.wanted())}
		if c.record != nil {
			entry.Node, entry.Reason = c.nodeNames(name, l.Replicas), c.drift(l)
		}
		if waiting := c.waitingOn(name); len(waiting) > 0 {
			entry.State, entry.Reason = "waiting", waiting[0].Name+" "+absence(waiting[0])
		} else if len(running) < v.wanted() {
			for _, t := range slices.Backward(v.tasks) {
				if t.Current {
					entry.Reason = cmp.Or(entry.Reason, t.Problem)
				}
			}
		}
		c.out.Services = append(c.out.Services, entry)
	}
	return err
}

// drift says how a service differs from what Holdfast made of it.
func (c *command) drift(l swarm.Live) string {
	ties := c.ties(l.Name, l.Replicas)
	switch {
	case l.Held:
		return "a command has stopped it"
	case ties == nil:
		return ""
	case l.Settings == "":
		return "it has no guard; `holdfast stack up` adds it"
	case c.settingsOf(l) == "":
		return "it was changed by hand; `holdfast stack up` undoes that"
	}
	for _, n := range c.cluster.Nodes {
		if slices.Contains(c.record.Slotted, l.Name) && slices.Contains(c.record.Unsafe(l.Name), n.ID) {
			return fmt.Sprintf("no slot runs on %s until its old copy is closed; `holdfast stack up` does that", n.Name)
		} else if l.Global && n.Schedulable() && !slices.Contains(ties.Nodes, n.ID) && c.cluster.Allows(l, n.ID) {
			return fmt.Sprintf("%s has no volume for it yet; `holdfast stack up` makes one", n.Name)
		}
	}
	return ""
}
