package stack

import (
	"context"
	"errors"
	"maps"
	"slices"

	"github.com/holdfast/holdfast/internal/engine/swarm"
	"github.com/holdfast/holdfast/internal/layout"
	"github.com/holdfast/holdfast/internal/ledger"
	"github.com/holdfast/holdfast/internal/plan"
)

// planOf returns the plan that a part has, or is putting, in place on a node. It may be nil.
func (c *command) planOf(s *spot) *plan.Plan {
	book := c.standing(s).Book
	if book != nil && book.Next != nil && book.Checkpoint != nil && book.Checkpoint.Step == ledger.Replacing {
		return book.Next
	}
	return book.Current()
}

// attach brings the record up to date with the plans that a manifest's parts have in place.
func (c *command) attach(m *swarm.Manifest) {
	for i := range c.record.Parts {
		part := &c.record.Parts[i]
		var plans []*plan.Plan
		whole := true
		for _, h := range part.Homes {
			s := c.spotAt(part, h)
			if p := c.planOf(s); p != nil && !s.guest() {
				plans = append(plans, p)
			} else if !s.guest() {
				whole = false
			}
		}
		if !slices.Contains(m.Parts, part.Name) { // a rollback has gone to before it
			part.Uses = slices.DeleteFunc(part.Uses, func(u layout.Use) bool { service, _ := plan.SplitTask(u.Task); return m.Service(service) != nil })
		} else if whole {
			part.Attach(plans)
			part.Vacant = false
		}
	}
	c.record.Slotted = slices.Concat(m.Slotted, slices.DeleteFunc(c.record.Slotted, func(name string) bool { return m.Service(name) != nil }))
}

func (c *command) tasksOf(service string, replicas int) []string {
	names := []string{service}
	for slot := 2; slot <= replicas && slices.Contains(c.record.Slotted, service); slot++ {
		names = append(names, plan.TaskName(service, slot))
	}
	return names
}

// fitting returns what a service needs of its parts. ok is false unless each has a plan for the manifest's settings.
func (c *command) fitting(m *swarm.Manifest, s *swarm.Service) (f swarm.Fitting, ok bool, err error) {
	var bySlot [][]string
	for slot, task := range c.tasksOf(s.Name, s.Replicas()) {
		bySlot = append(bySlot, nil)
		for i := range c.record.Parts {
			part := &c.record.Parts[i]
			if !slices.Contains(part.Tasks(""), task) {
				continue
			}
			bySlot[slot] = append(bySlot[slot], part.Name)
			home := slices.IndexFunc(part.Homes, func(h layout.Home) bool {
				planned := c.planOf(c.spotAt(part, h)).Service(task)
				return planned != nil && planned.Config == m.Settings(s.Name)
			})
			if home < 0 {
				return f, false, nil
			} else if slot == 0 {
				f.Plans = append(f.Plans, c.planOf(c.spotAt(part, part.Homes[home])))
			}
		}
	}
	f.Gates, err = layout.Gates(bySlot)
	return f, true, err
}

// ties returns where a service's data lets it run, or nil if it has none.
func (c *command) ties(service string, replicas int) *swarm.Ties {
	t, counts, pinned := &swarm.Ties{}, map[string]int{}, true
	for _, task := range c.tasksOf(service, replicas) {
		nodes, tied := c.record.NodesOf(task)
		if !tied {
			return nil
		} else if len(nodes) == 0 {
			return &swarm.Ties{}
		}
		for _, id := range nodes {
			counts[id]++
			t.MaxPerNode = max(t.MaxPerNode, counts[id])
		}
		t.Slots, pinned = append(t.Slots, nodes[0]), pinned && len(nodes) == 1
	}
	// Only a gate keeps a slot off the node of another, so one with an open gate on a stale copy gets no slot.
	for _, id := range c.record.Unsafe(service) {
		delete(counts, id)
	}
	if t.Nodes = slices.Sorted(maps.Keys(counts)); len(t.Nodes) == 0 {
		return &swarm.Ties{}
	}
	for _, n := range c.cluster.Nodes {
		if counts[n.ID] == 0 {
			t.Others = append(t.Others, n.ID)
		}
	}
	perNode := slices.ContainsFunc(c.record.Parts, func(p layout.Part) bool {
		return p.Kind == layout.PerNode && slices.ContainsFunc(p.Uses, func(u layout.Use) bool {
			return u.Task == service && u.Node == "" && (u.Own || replicas <= len(t.Nodes))
		})
	})
	switch slotted := slices.Contains(c.record.Slotted, service); {
	case slotted && pinned && replicas > 0:
	case slotted: // its slots may be anywhere, and still need their numbers
		t.Slots, t.MaxPerNode = slices.Repeat(t.Nodes[:1], replicas), 0
	case perNode:
		t.Slots, t.MaxPerNode = nil, 1
	case pinned: // a scale by hand would put more writers on the volume
		t.Slots, t.MaxPerNode = nil, max(1, replicas)
	default:
		t.Slots, t.MaxPerNode = nil, 0
	}
	return t
}

// start has Swarm run services as a manifest has them, where their data is. One that the manifest lacks,
// or whose parts are not ready for it, keeps its settings.
func (c *command) start(ctx context.Context, names []string, manifestOf func(service string) *swarm.Manifest) error {
	live, err := c.cluster.Services(ctx)
	if err != nil {
		return err
	}
	held := slices.DeleteFunc(slices.Clone(names), func(name string) bool { return !live[name].Held })
	if err := c.awaitStopped(ctx, held, ""); err != nil {
		return err
	}
	var failures error
	for _, name := range names {
		var was *swarm.Live
		if l, exists := live[name]; exists {
			was = &l
		}
		failures = errors.Join(failures, c.startOne(ctx, name, manifestOf(name), was))
	}
	if live, err = c.cluster.Services(ctx); err != nil {
		return errors.Join(failures, err)
	}
	c.mu.Lock()
	c.live = live
	maps.DeleteFunc(c.record.Applied, func(name, _ string) bool { return live[name].ID == "" })
	for name, l := range live {
		if c.applied[name] && l.Settings != "" {
			c.record.Applied[name] = plan.StackToken(l.Settings) + " " + l.Tasks
		}
	}
	c.mu.Unlock()
	c.Report.Step("started")
	return errors.Join(failures, c.save(ctx))
}

func (c *command) startOne(ctx context.Context, name string, m *swarm.Manifest, was *swarm.Live) error {
	var spec swarm.Spec
	var ties *swarm.Ties
	var fitted bool
	if s := m.Service(name); s != nil {
		f, ready, err := c.fitting(m, s)
		if fitted = ready; ready && err == nil {
			spec, err = m.Fit(name, f)
		}
		if ties = c.ties(name, s.Replicas()); err != nil {
			return err
		}
	}
	switch {
	case !fitted && was == nil:
		c.note("service %s is not started, since a node with its data cannot be reached", name)
		return nil
	case !fitted:
		spec, ties = was.Spec(), c.ties(name, was.Replicas)
	}
	if was != nil && was.Current(spec, ties) && (!fitted || c.settingsOf(*was) == was.Settings) {
		return nil
	}
	if err := c.cluster.Apply(ctx, name, spec, ties, was); err != nil {
		return err
	}
	c.applied[name], c.out.Changed = fitted || c.settingsOf(*was) == was.Settings, true
	return nil
}

// removeServices removes those that match.
func (c *command) removeServices(ctx context.Context, match func(swarm.Live) bool) error {
	live, err := c.cluster.Services(ctx)
	for _, name := range slices.Sorted(maps.Keys(live)) {
		if err == nil && match(live[name]) {
			err, c.out.Changed = c.cluster.Remove(ctx, live[name]), true
			c.describeAction(name, "remove", "")
		}
	}
	return err
}
