package stack

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/holdfast/holdfast/internal/decide"
	"github.com/holdfast/holdfast/internal/deploy"
	"github.com/holdfast/holdfast/internal/enroll"
	"github.com/holdfast/holdfast/internal/facts"
	"github.com/holdfast/holdfast/internal/fault"
	"github.com/holdfast/holdfast/internal/history"
	"github.com/holdfast/holdfast/internal/layout"
	"github.com/holdfast/holdfast/internal/plan"
	"github.com/holdfast/holdfast/internal/point"
	"github.com/holdfast/holdfast/internal/receipt"
	"github.com/holdfast/holdfast/internal/session"
)

// recoverParts takes parts from an off-host copy. With no record of them, as on a new swarm, the copy says which there are.
func (m *move) recoverParts(ctx context.Context) error {
	from := askOnce(*m.From)
	reached, away := m.connect(ctx, m.from)
	if len(reached) > 0 || slices.ContainsFunc(away, func(s *spot) bool { return s.node.Ready }) {
		return m.notGone(slices.Concat(reached, away)[0])
	}
	if len(m.from) == 0 {
		if err := m.findParts(ctx, from); err != nil {
			return err
		}
	}
	arrivals, err := m.arrivals(ctx)
	if err != nil {
		return err
	}
	points := map[*spot]string{}
	var items []string
	var begun []*spot
	for _, s := range arrivals {
		p, err := m.fetch(ctx, s, from)
		if err != nil {
			return err
		}
		points[s] = p.Key()
		items = append(items, fmt.Sprintf("%s: restore point %s of %s", s.part.Name, p.Short(), p.Time.Local().Format(time.DateTime)))
	}
	if len(away) > 0 {
		question := fmt.Sprintf("Is %s gone for good? What was written there since is lost, and if it is only cut off, %s still runs there.", away[0].Name, strings.Join(m.services, " and "))
		if err := m.Confirm(m.name, question, items); err != nil {
			return err
		}
		for _, s := range m.from { // should this be cut short, the record must know of the copy
			if s.part.MovingTo == nil { // an earlier move is called off only on its old node
				begun = append(begun, s)
			}
			m.record.CallOff(s.part.Name)
			s.part.MovingTo = new(layout.HomeOn(m.to))
		}
		if err := m.save(ctx); err != nil {
			return err
		}
		// Where another slot runs, only its gate keeps a slot from starting, and the restore opens that before the record says so.
		eager := decide.Filter(m.services, func(name string) bool { return m.live[name].ID != "" && m.cluster.Admits(m.live[name], m.to.ID) })
		if err := m.halt(ctx, eager); err != nil {
			return err
		}
	}
	err = m.together(ctx, job{spots: arrivals, from: alone, do: func(ctx context.Context, o session.Options, s *spot) (*receipt.Receipt, error) {
		o.Part.Recovering = true
		return deploy.Restore(ctx, o, deploy.RewindOptions{Point: points[s]})
	}})
	if err != nil {
		return errors.Join(err, m.callOff(ctx, begun))
	}
	m.Report.Step("restored")
	seen, err := m.commitRecovered(ctx, arrivals)
	if err != nil {
		return err
	}
	return m.startRecovered(ctx, seen)
}

// callOff makes what a recovery has brought an old copy. Once that is closed, the other slots on its node can run again.
func (m *move) callOff(ctx context.Context, spots []*spot) error {
	if len(spots) == 0 {
		return nil
	}
	for _, s := range spots {
		m.record.CallOff(s.part.Name)
	}
	return m.save(context.WithoutCancel(ctx))
}

// fetch pulls a part's point. A move may have left a newer one on the node, which wins if none was
// named and the part is alone: several must be of one instant.
func (m *move) fetch(ctx context.Context, s *spot, from history.Remote) (pulled point.Point, err error) {
	err = m.together(ctx, job{spots: []*spot{s}, from: alone, silent: true, do: func(ctx context.Context, o session.Options, _ *spot) (*receipt.Receipt, error) {
		out, err := history.Pull(ctx, o, from, m.pulling(history.PullOptions{Points: decide.Filter([]string{m.Point}, func(p string) bool { return p != "" })}))
		if err == nil {
			pulled = *out.Newest
		}
		return out, err
	}})
	if err != nil || m.Point != "" {
		return pulled, err
	}
	seen, err := m.examine(ctx, []*spot{s}, nil)
	// A point that was taken here for another reason may be of an old copy, however late.
	moved := point.Catalog{Points: decide.Filter(seen.catalogs[s].Points, func(p point.Point) bool {
		return p.Reason == "move" && !p.Incomplete && p.Time.After(pulled.Time)
	})}
	if brought := moved.Newest(); brought != nil && len(m.from) == 1 {
		m.note("%s goes on from what a move had left on %s, which is newer than the copy at %s", s.part.Name, s.Name, from.Address)
		return *brought, err
	} else if brought != nil {
		m.note("a move had left newer data of %s on %s; `holdfast restore %s` brings that back, for this part alone", s.part.Name, s.Name, brought.Short())
	}
	return pulled, err
}

// findParts adds to the record the parts that a destination has under a service's name.
func (m *move) findParts(ctx context.Context, from history.Remote) error {
	o := m.Options
	o.Files.Name = m.name
	listed, err := history.SnapshotsAt(ctx, o, from)
	if err != nil {
		return err
	}
	service, slot := plan.SplitTask(m.Service)
	name, others := plan.PartName(m.name, service, slot), []string{}
	for _, p := range listed.Points {
		if p.Project != name && m.record.Part(p.Project) == nil && !slices.Contains(others, p.Project) {
			others = append(others, p.Project)
		}
	}
	if !slices.ContainsFunc(listed.Points, func(p point.Point) bool { return p.Project == name }) || m.record.Part(name) != nil {
		return fault.Inputf("%s has no part %s to recover; it has these, each named STACK.SERVICE.SLOT: %s", from.Address, name, cmp.Or(strings.Join(others, ", "), "none"))
	} else if len(others) > 0 {
		m.note("%s also has %s; recover each before `stack up`", from.Address, strings.Join(others, ", "))
	}
	if err := m.checkOnNoOtherNode(ctx, name, decide.Filter(listed.Points, func(p point.Point) bool { return p.Project == name })); err != nil {
		return err
	}
	m.record.Parts = append(m.record.Parts, layout.Part{Name: name, Kind: layout.Pinned, Homes: []layout.Home{layout.HomeOn(m.to)}})
	part := m.record.Part(name)
	m.from = []*spot{m.spotAt(part, part.Homes[0])}
	return nil
}

// checkOnNoOtherNode refuses to go on from a copy while a node has the data itself, which the swarm has no record of.
func (m *move) checkOnNoOtherNode(ctx context.Context, part string, copies []point.Point) error {
	m.reachAll(ctx, m.cluster.Nodes)
	copied := map[string]bool{}
	for _, p := range copies {
		for _, id := range slices.Concat(p.Filled, p.Empty) {
			copied[id] = true
		}
	}
	var unsearched, problems []string
	for _, n := range decide.Filter(m.cluster.Nodes, func(n facts.Node) bool { return n.ID != m.to.ID }) {
		if has, err := m.hasData(ctx, m.oldSpot(layout.Copy{Part: part, Home: layout.HomeOn(n)}), copied); err != nil {
			unsearched, problems = append(unsearched, n.Name), append(problems, fmt.Sprintf("%s: %v", n.Name, err))
		} else if has {
			return fault.Refuse(fault.Refusal{
				Code: fault.Occupied, Subject: n.Name, Cause: fmt.Sprintf("%s is not gone, and has data of service %s, which may be newer than any copy", n.Name, m.Service),
				WaysOut: []fault.WayOut{fault.Run("To go on with that data", "stack", "up"), m.pullInstead("After that, to fetch the copy for `restore`")},
			})
		}
	}
	if len(unsearched) == 0 {
		return nil
	}
	question := fmt.Sprintf("%s cannot be searched, and may have newer data of service %s. Go on from the copy?", strings.Join(unsearched, " and "), m.Service)
	return m.Confirm(m.name, question, problems)
}

// hasData reports whether a node has files in the storage that its ledger of a part names, or whose id is among the copied. A barred copy does not count.
func (m *move) hasData(ctx context.Context, s *spot, copied map[string]bool) (bool, error) {
	if m.connect(ctx, []*spot{s}); s.problem != nil {
		return false, s.problem
	} else if _, err := m.examine(ctx, []*spot{s}, nil); err != nil || m.standing(s).Book.Transit().Barred() {
		return false, err
	}
	volumes, err := s.engine.Volumes(ctx)
	if err != nil {
		return false, err
	}
	sources := session.RecordSources(decide.Filter(m.standing(s).Book.Live(), func(r enroll.Record) bool { return r.Volume.Class.Durable() }))
	for name := range volumes {
		if copied[plan.Named(name).ID()] {
			sources = append(sources, plan.Named(name))
		}
	}
	sight, err := m.sight(ctx, s.node, sources)
	return sight == layout.Files, err
}

// commitRecovered records parts as the new node's ledgers have them.
func (m *move) commitRecovered(ctx context.Context, arrivals []*spot) (survey, error) {
	seen, err := m.examine(ctx, arrivals, nil)
	if err != nil {
		return seen, err
	}
	m.services = nil
	for _, s := range arrivals {
		part, planned := m.record.Part(s.part.Name), m.planOf(s)
		for _, service := range planned.Services {
			for _, mount := range layout.Stored(planned, &service) {
				if !slices.Contains(part.Volumes, mount.Source) {
					part.Volumes = append(part.Volumes, mount.Source)
				}
			}
		}
		part.Attach([]*plan.Plan{planned})
		s.part.Uses, m.services = part.Uses, append(m.services, part.Services()...)
	}
	m.services = slices.Compact(slices.Sorted(slices.Values(m.services)))
	return seen, m.commit(ctx, arrivals, false)
}

func (m *move) startRecovered(ctx context.Context, seen survey) error {
	m.describeMoved()
	if slices.ContainsFunc(m.services, func(name string) bool { return m.live[name].ID == "" }) {
		m.out.WaysOut = []fault.WayOut{fault.Run("To start it", "stack", "up")}
	}
	return m.together(ctx, job{actions: m.restarting(seen, m.services)})
}
