package stack

import (
	"context"
	"maps"
	"slices"
	"sync"

	"github.com/holdfast/holdfast/internal/decide"
	"github.com/holdfast/holdfast/internal/deploy"
	"github.com/holdfast/holdfast/internal/engine/swarm"
	"github.com/holdfast/holdfast/internal/layout"
	"github.com/holdfast/holdfast/internal/ledger"
	"github.com/holdfast/holdfast/internal/point"
	"github.com/holdfast/holdfast/internal/receipt"
	"github.com/holdfast/holdfast/internal/session"
)

// doubt notes that any node may have work left. One that cannot be reached now stays so noted.
func (c *command) doubt() {
	for _, s := range c.spots() {
		s.home().Unsettled = true
	}
}

// settle finishes or undoes what a command left on each node that answers, and then lets held services go.
func (c *command) settle(ctx context.Context) error {
	c.Report.Step("stack-settling")
	c.forget()
	doubtful, _ := c.connect(ctx, decide.Filter(c.spots(), func(s *spot) bool { return s.Unsettled || s.part.MovingTo != nil }))
	err := c.together(ctx, job{spots: doubtful, from: alone, silent: true, do: func(ctx context.Context, o session.Options, s *spot) (*receipt.Receipt, error) {
		out, err := deploy.Settle(ctx, o)
		// Until the swarm's record says so, no task has run on the new node. So the old one can always have its data back.
		if o.Yes = true; err == nil && s.part.MovingTo != nil && c.standing(s).Book.Transit().Stage == ledger.Left {
			_, err = deploy.Relocate(ctx, o, deploy.RelocateOptions{Cancel: true, Force: true})
		}
		c.relayNotes(s, out)
		return out, err
	}})
	if err != nil {
		return err
	}
	for _, s := range doubtful {
		if to := s.part.MovingTo; to != nil {
			c.note("the move to %s was not finished, so %s stays on %s", to.Name, s.contents(), s.Name)
			c.record.CallOff(s.part.Name)
		}
	}
	barred := c.barOldCopies(ctx)
	if c.live, err = c.cluster.Services(ctx); err != nil {
		return err
	}
	// Slots that get a node back find their own only if they start in order.
	freed := decide.Filter(c.record.Slotted, func(name string) bool {
		l := c.live[name]
		return barred && l.Settings != "" && !l.Current(l.Spec(), c.ties(name, l.Replicas))
	})
	if err := c.hold(ctx, freed); err != nil {
		return err
	} else if barred || len(doubtful) > 0 || slices.ContainsFunc(slices.Collect(maps.Values(c.live)), func(l swarm.Live) bool { return l.Held }) {
		return c.resume(ctx)
	}
	return nil
}

func (c *command) relayNotes(s *spot, out *receipt.Receipt) {
	for _, note := range out.Notes {
		c.note("on %s, %s", s.Name, note)
	}
}

// barOldCopies has the nodes that are back forbid their old copies to run. Until then Swarm gives them no task.
func (c *command) barOldCopies(ctx context.Context) (some bool) {
	for i := range c.record.Old {
		old := &c.record.Old[i]
		c.followOldCopy(ctx, old)
		s := c.oldSpot(*old)
		if old.Barred || s.node.Availability == "" {
			continue
		} else if reached, _ := c.connect(ctx, []*spot{s}); reached == nil {
			continue
		}
		now := "another node"
		if part := c.record.Part(old.Part); part != nil {
			now = part.Homes[0].Name
		}
		err := c.together(ctx, job{spots: []*spot{s}, from: alone, silent: true, do: func(ctx context.Context, o session.Options, _ *spot) (*receipt.Receipt, error) {
			o.Part.Vault = ""
			out, err := deploy.Supersede(ctx, o, now, old.Unused)
			c.relayNotes(s, out)
			return out, err
		}})
		if old.Barred, some = err == nil, some || err == nil; err != nil {
			c.Report.Warn("an old copy was not closed: " + err.Error())
		}
	}
	return some
}

// followOldCopy gives an open old copy the id that its node has got by joining again.
func (c *command) followOldCopy(ctx context.Context, old *layout.Copy) {
	if old.Barred || old.Home.Vault == "" || !c.oldSpot(*old).rejoined {
		return
	}
	n, err := c.nodeNamed(old.Home.Name)
	if err != nil || c.record.Part(old.Part).Home(n.ID) != nil {
		return
	}
	there, _ := c.connect(ctx, []*spot{c.oldSpot(layout.Copy{Part: old.Part, Home: layout.HomeOn(n)})})
	if _, err := c.examine(ctx, there, nil); err == nil && there != nil && c.standing(there[0]).Vault == old.Home.Vault {
		old.Home.Node = n.ID
	}
}

// survey is what the parts' vaults have.
type survey struct {
	spots     []*spot
	catalogs  map[*spot]point.Catalog
	manifests map[*spot]*swarm.Manifest
}

// examine reads the vaults of spots whose nodes answer, with the manifests of their points or else of their current generations.
func (c *command) examine(ctx context.Context, spots []*spot, points map[*spot]point.Point) (survey, error) {
	seen := survey{spots: spots, catalogs: map[*spot]point.Catalog{}, manifests: map[*spot]*swarm.Manifest{}}
	keys, err := c.cluster.Keys(ctx)
	if err != nil {
		return seen, err
	}
	var mu sync.Mutex
	return seen, c.together(ctx, job{spots: spots, from: alone, silent: true, do: func(ctx context.Context, o session.Options, s *spot) (*receipt.Receipt, error) {
		found, err := deploy.Examine(ctx, o, points[s].ID)
		mu.Lock()
		defer mu.Unlock()
		if seen.catalogs[s] = found.Catalog; err == nil && found.Project != nil {
			seen.manifests[s], err = swarm.ManifestOf(found.Project, keys)
		}
		return nil, err
	}})
}

// deployed returns the manifest that the stack ran by. A part whose node was away for a deploy has
// an older one, and a part that a deploy has only begun presumes the next. There must be one.
func (s survey) deployed() *swarm.Manifest {
	all := slices.Collect(maps.Values(s.manifests))
	if certain := decide.Filter(all, func(m *swarm.Manifest) bool { return !m.Presumed }); len(certain) > 0 {
		all = certain
	}
	return slices.MaxFunc(all, func(a, b *swarm.Manifest) int { return a.Made.Compare(b.Made) })
}

// manifestFor returns the manifest that a service's data was last deployed with, or else the stack's latest. It may be nil.
func (c *command) manifestFor(seen survey, service string) *swarm.Manifest {
	var latest *spot
	_, tied := c.record.NodesOf(service)
	for s := range seen.manifests {
		if (!tied || slices.Contains(s.part.Services(), service)) && (latest == nil || c.standing(s).Book.Owner.Changed.After(c.standing(latest).Book.Owner.Changed)) {
			latest = s
		}
	}
	return seen.manifests[latest]
}

// resume lets held services go, as their parts' generations have them.
func (c *command) resume(ctx context.Context) error {
	reached, _ := c.connect(ctx, c.spots())
	seen, err := c.examine(ctx, reached, nil)
	if err != nil {
		c.Report.Warn("services start again with the settings that they had: " + err.Error())
	}
	return c.resumeFrom(ctx, seen, slices.Sorted(maps.Keys(c.live)))
}

// resumeFrom is resume for some services. It creates none, and changes the settings only of one that is held or that its gate has shut out.
func (c *command) resumeFrom(ctx context.Context, seen survey, services []string) error {
	live, err := c.cluster.Services(ctx)
	if err != nil {
		return err
	}
	services = decide.Filter(services, func(name string) bool {
		_, tied := c.record.NodesOf(name)
		return live[name].Held || tied && live[name].ID != ""
	})
	return c.start(ctx, services, func(name string) *swarm.Manifest {
		m, l := c.manifestFor(seen, name), live[name]
		_, tied := c.record.NodesOf(name)
		if m.Service(name) == nil || m.Settings(name) == l.Settings || l.Settings == "" && (!l.Held || !tied) || l.Settings != "" && m.Presumed {
			return nil
		}
		return m
	})
}

// noteVacancies records which parts have no volume left.
func (c *command) noteVacancies(spots []*spot) {
	for _, s := range spots {
		s.part.Vacant = !slices.ContainsFunc(s.part.Homes, func(h layout.Home) bool {
			standing := c.standing(c.spotAt(s.part, h))
			return standing.Vault == "" || len(standing.Book.Live()) > 0
		})
	}
}
