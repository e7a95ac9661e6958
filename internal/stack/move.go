package stack

import (
	"context"
	"fmt"
	"slices"

	"github.com/holdfast/holdfast/internal/deploy"
	"github.com/holdfast/holdfast/internal/facts"
	"github.com/holdfast/holdfast/internal/fault"
	"github.com/holdfast/holdfast/internal/history"
	"github.com/holdfast/holdfast/internal/layout"
	"github.com/holdfast/holdfast/internal/receipt"
	"github.com/holdfast/holdfast/internal/session"
)

// MoveOptions are the arguments of `stack move`.
type MoveOptions struct {
	// Service may be SERVICE#SLOT. To is a node's host name or id.
	Service, To string
	// Accept is as for `move`.
	Accept []string
	// From, if set, has the data of a node that is gone. Point is one of its restore points, or "" for the newest.
	From  *history.Remote
	Point string
}

// move is the parts that go to one node together.
type move struct {
	*command
	MoveOptions
	to       facts.Node
	from     []*spot
	services []string
}

// Move takes a service's data to another node, with all that shares it. The write to the swarm's record is the move:
// until then no task can start on the new node, and the old one can have its data back.
func Move(ctx context.Context, o session.Options, what MoveOptions) (*receipt.Receipt, error) {
	return run(ctx, o, "move", func(c *command) (err error) {
		m := &move{command: c, MoveOptions: what}
		if m.to, err = c.nodeNamed(what.To); err != nil {
			return err
		} else if what.From == nil {
			err = c.managed()
		}
		if err != nil {
			return err
		} else if err := c.lock(ctx); err != nil {
			return err
		}
		c.record = c.record.Clone()
		if err := m.choose(); err != nil {
			return err
		} else if _, err := c.reach(ctx, m.to); err != nil {
			return fault.Refuse(layout.Unreachable(m.to, err))
		}
		switch known := len(c.record.Together(what.Service)) > 0; {
		case known && len(m.from) == 0:
			c.note("service %s is on %s already", what.Service, m.to.Name)
			return nil
		case known && m.hasRejoined(ctx):
			return m.reclaim(ctx)
		case what.From != nil:
			return m.recoverParts(ctx)
		case !known:
			return fault.Inputf("service %s has no data of its own on any node, so there is nothing to move; `holdfast status` shows which have", what.Service)
		}
		return m.relocate(ctx)
	})
}

func (m *move) choose() error {
	for _, name := range m.record.Together(m.Service) {
		part := m.record.Part(name)
		if part.Kind == layout.PerNode {
			return fault.Inputf("service %s has a volume of which each node has its own, and those do not move", m.Service)
		} else if part.Homes[0].Node != m.to.ID {
			m.from, m.services = append(m.from, m.spotAt(part, part.Homes[0])), append(m.services, part.Services()...)
		}
	}
	m.services = slices.Compact(slices.Sorted(slices.Values(m.services)))
	refusal := fault.Refusal{Code: fault.Misplaced, Subject: m.to.Name}
	if !m.to.Schedulable() {
		refusal.Cause = fmt.Sprintf("%s takes no tasks now", m.to.Name)
		refusal.WaysOut = []fault.WayOut{{When: "Once it is up, to make it active", Command: fault.Shell("docker", "node", "update", "--availability", "active", m.to.Name)}}
		return fault.Refuse(refusal)
	}
	for _, part := range m.record.Parts {
		if part.Kind == layout.Shared && part.Home(m.to.ID) == nil && slices.ContainsFunc(part.Services(), func(s string) bool { return slices.Contains(m.services, s) }) {
			refusal.Cause = fmt.Sprintf("%s does not have the shared storage of service %s yet", m.to.Name, part.Services()[0])
			refusal.WaysOut = []fault.WayOut{fault.Run("Once placement constraints let it run there", "stack", "up")}
			return fault.Refuse(refusal)
		}
	}
	for _, name := range m.services {
		if l, exists := m.live[name]; exists && !m.cluster.Allows(l, m.to.ID) {
			refusal.Cause = fmt.Sprintf("the placement constraints of service %s do not let it run on %s", name, m.to.Name)
			refusal.WaysOut = []fault.WayOut{fault.Run("Once the file allows both nodes, for the time of the move", "stack", "up")}
			return fault.Refuse(refusal)
		}
	}
	return nil
}

// arrivals returns each part's spot on the new node.
func (m *move) arrivals(ctx context.Context) ([]*spot, error) {
	var spots []*spot
	for _, s := range m.from {
		there := *s.part
		there.Homes, there.Uses = []layout.Home{layout.HomeOn(m.to)}, nil
		spots = append(spots, m.spotAt(&there, there.Homes[0]))
	}
	return m.connectAll(ctx, spots)
}

// commit gives the parts to the new node, in one write.
func (m *move) commit(ctx context.Context, arrivals []*spot, barred bool) error {
	for _, s := range arrivals {
		home := layout.HomeOn(m.to)
		home.Vault, home.Unsettled = m.standing(s).Vault, s.Unsettled
		m.record.Rehome(s.part.Name, home, barred)
	}
	if err := m.save(context.WithoutCancel(ctx)); err != nil {
		return err
	}
	m.out.MovedTo, m.out.Changed = m.to.Name, true
	m.Report.Step("rehomed")
	return nil
}

func (m *move) relocate(ctx context.Context) error {
	if _, err := m.connectAll(ctx, m.from); err != nil {
		return err
	}
	arrivals, err := m.arrivals(ctx)
	if err != nil {
		return err
	}
	seen, err := m.examine(ctx, m.from, nil)
	if err != nil {
		return err
	}
	for _, s := range m.from {
		s.part.MovingTo = new(layout.HomeOn(m.to))
	}
	if err := m.save(ctx); err != nil {
		return err
	}
	actions := m.restarting(seen, m.services)
	start := actions[session.Admitted]
	actions[session.Admitted] = func(ctx context.Context) error {
		if err := m.commit(ctx, arrivals, true); err != nil {
			return err
		}
		return start(ctx)
	}
	err = m.together(ctx, job{spots: arrivals, actions: actions, from: session.Admitted, do: func(ctx context.Context, there session.Options, s *spot) (*receipt.Receipt, error) {
		old := m.from[slices.Index(arrivals, s)]
		here := m.optionsFor(old, bystander{there.Part.Crew.(*member), old})
		here.Report, here.Part.Peer = there.Report, there.Part
		return deploy.Relocate(ctx, here, deploy.RelocateOptions{Vault: m.VaultDir, Accept: m.namedIn(old, m.Accept)})
	}})
	m.describeMoved()
	return err
}

// hasRejoined reports whether the new node is the old one under another id, with the same vault and all the data.
func (m *move) hasRejoined(ctx context.Context) bool {
	if slices.ContainsFunc(m.from, func(s *spot) bool { return !s.rejoined || s.Name != m.to.Name }) {
		return false
	}
	arrivals, err := m.arrivals(ctx)
	if err != nil || m.checkIntact(ctx, arrivals) != nil {
		return false
	}
	return slices.EqualFunc(arrivals, m.from, func(now, was *spot) bool {
		return m.standing(now).Book.Managed() && m.standing(now).Vault == was.Vault
	})
}

// reclaim gives parts to the node that has them already.
func (m *move) reclaim(ctx context.Context) error {
	if m.From != nil {
		return m.notGone(m.from[0])
	}
	arrivals, err := m.arrivals(ctx)
	if err != nil {
		return err
	}
	for _, s := range m.from {
		s.home().Node = m.to.ID // so that it leaves no old copy
		for i := range s.part.Uses {
			s.part.Uses[i].Node = m.to.ID
		}
	}
	for _, s := range arrivals {
		s.Unsettled = true // its gate has the old id
	}
	seen, err := m.commitRecovered(ctx, arrivals)
	if err != nil {
		return err
	} else if err := m.settle(ctx); err != nil {
		return err
	}
	return m.startRecovered(ctx, seen)
}

func (m *move) notGone(s *spot) error {
	return fault.Refuse(fault.Refusal{
		Code: fault.Occupied, Subject: s.Name, Cause: fmt.Sprintf("%s is not gone, and has %s, which may be newer than any copy", s.Name, s.contents()),
		WaysOut: []fault.WayOut{
			fault.Run("To take that data along", "stack", "move", m.Service, "--to", m.to.Name),
			m.pullInstead("If the data there is lost, to fetch the copy for `restore`"),
		},
	})
}

func (m *move) pullInstead(when string) fault.WayOut {
	return fault.Run(when, slices.Concat([]string{"pull", m.From.Address.String()}, m.From.Flags)...)
}

func (m *move) describeMoved() {
	m.out.Services = nil
	for _, name := range m.services {
		m.describeAction(name, "move", "")
	}
}
