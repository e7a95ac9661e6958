package layout

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/holdfast/holdfast/internal/facts"
	"github.com/holdfast/holdfast/internal/fault"
	"github.com/holdfast/holdfast/internal/plan"
)

// group is tasks that share local storage, and so a node.
type group struct {
	tasks []task
	parts []*Part
}

func (g group) String() string { return "service " + g.tasks[0].name }

func (g group) eligible(n facts.Node) bool {
	return !slices.ContainsFunc(g.tasks, func(t task) bool { return !slices.Contains(t.Eligible, n.ID) })
}

func (p *placer) groupOf(first task) group {
	g := group{tasks: []task{first}}
	for i := 0; i < len(g.tasks); i++ {
		for j := range p.out.Parts {
			part := &p.out.Parts[j]
			if part.Kind == Shared || slices.Contains(g.parts, part) || !slices.Contains(part.Tasks(""), g.tasks[i].name) {
				continue
			}
			g.parts = append(g.parts, part)
			for _, name := range part.Tasks("") {
				if t := p.task(name); t != nil && !t.perNode && !slices.ContainsFunc(g.tasks, func(other task) bool { return other.name == name }) {
					g.tasks = append(g.tasks, *t)
				}
			}
		}
	}
	return g
}

// pin gives each group its one node.
func (p *placer) pin() {
	done := map[string]bool{}
	for _, t := range p.tasks {
		if t.perNode || done[t.name] {
			continue
		}
		g := p.groupOf(t)
		for _, member := range g.tasks {
			done[member.name] = true
		}
		if len(g.parts) == 0 {
			continue
		}
		home, refusal := p.nodeFor(g)
		if refusal != nil {
			p.refusals = append(p.refusals, *refusal)
			continue
		}
		for _, part := range g.parts {
			if part.Home(home.Node) == nil {
				part.Homes = append(part.Homes, home)
			}
			for i, u := range part.Uses {
				if t := p.task(u.Task); t != nil && !t.perNode {
					part.Uses[i].Node = home.Node
				}
			}
		}
	}
}

func (p *placer) node(id string) (facts.Node, bool) {
	i := slices.IndexFunc(p.Nodes, func(n facts.Node) bool { return n.ID == id })
	if i < 0 {
		return facts.Node{}, false
	}
	return p.Nodes[i], true
}

func (p *placer) nodeFor(g group) (Home, *fault.Refusal) {
	var homes []Home
	for _, part := range g.parts {
		if part.Vacant && part.Kind == Pinned {
			if n, known := p.node(part.Homes[0].Node); !known || !g.eligible(n) || !n.Schedulable() {
				part.Homes = nil // with no data, nothing holds it there
			}
		}
		for _, h := range part.Homes {
			there := part.Kind == Pinned || slices.ContainsFunc(part.Uses, func(u Use) bool { return u.Node == h.Node })
			if there && !slices.ContainsFunc(homes, func(other Home) bool { return other.Node == h.Node }) {
				homes = append(homes, Home{Node: h.Node, Name: h.Name})
			}
		}
	}
	if len(homes) == 0 {
		return p.choose(g)
	} else if len(homes) > 1 {
		return Home{}, &fault.Refusal{
			Code: fault.Misplaced, Subject: g.tasks[0].Name, Cause: fmt.Sprintf("%s would need local volumes of both %s and %s", g, homes[0].Name, homes[1].Name),
			Expected: "its volumes on one node", Found: "them on two",
			WaysOut: []fault.WayOut{fault.Run("To bring them together", "stack", "move", p.servedOn(g, homes[1].Node), "--to", homes[0].Name)},
		}
	}
	if n, known := p.node(homes[0].Node); known && !g.eligible(n) {
		refusal := misplaced(g, n)
		for _, other := range p.Nodes {
			if g.eligible(other) && other.Schedulable() && len(refusal.WaysOut) == 1 {
				refusal.WaysOut = append(refusal.WaysOut, fault.Run("To take the data along", "stack", "move", p.servedOn(g, n.ID), "--to", other.Name))
			}
		}
		return Home{}, refusal
	}
	return homes[0], p.checkNewcomers(g, homes[0])
}

// checkNewcomers refuses to make a group a volume on its node while another node has files under that name.
func (p *placer) checkNewcomers(g group, home Home) *fault.Refusal {
	for _, source := range localSources(g.tasks, home) {
		known := func(part Part) bool {
			return slices.ContainsFunc(part.Volumes, func(v plan.Source) bool { v.Name = ForNode(v.Name, home); return v == source })
		}
		// A bind is never made, and every node has its own of many.
		if p.New || p.Record == nil || source.Kind != plan.KindVolume || slices.ContainsFunc(p.Record.Parts, known) {
			continue
		}
		has := func(n facts.Node) bool { sight, _ := p.Look(n, []plan.Source{source}); return sight == Files }
		if own, _ := p.node(home.Node); has(own) {
			continue
		} else if i := slices.IndexFunc(p.Nodes, has); i >= 0 {
			return &fault.Refusal{
				Code: fault.Misplaced, Subject: source.Name, Cause: fmt.Sprintf("%s has its data on %s, where %s would be empty; %s has files under that name", g, home.Name, source, p.Nodes[i].Name),
				Expected: "its volumes on one node", Found: "them on two",
				WaysOut: []fault.WayOut{
					fault.Run("To bring them together", "stack", "move", p.servedOn(g, home.Node), "--to", p.Nodes[i].Name),
					{When: "If those files are not its data", Again: []string{"--new"}},
				},
			}
		}
	}
	return nil
}

// servedOn names a task that is deployed already with a group's data on a node.
func (p *placer) servedOn(g group, node string) string {
	for _, part := range g.parts {
		if was := p.Record.Part(part.Name); was.Home(node) != nil && len(was.Uses) > 0 {
			return p.out.Alone(was.Uses[0].Task)
		}
	}
	return p.out.Alone(g.tasks[0].name)
}

func misplaced(g group, n facts.Node) *fault.Refusal {
	return &fault.Refusal{
		Code: fault.Misplaced, Subject: g.tasks[0].Name, Cause: fmt.Sprintf("the data of %s is on %s, where placement constraints do not let it run", g, n.Name),
		Expected: "a node that suits it, and all that shares its volumes", Found: n.Name,
		WaysOut: []fault.WayOut{{When: "Once the constraints, or the node's labels, allow it", Again: []string{}}},
	}
}

func (g group) runsOn(n facts.Node, slotted []string) bool {
	return slices.ContainsFunc(g.tasks, func(t task) bool {
		for slot, nodes := range t.Running {
			if (slot == t.slot || !slices.Contains(slotted, t.Name)) && slices.Contains(nodes, n.ID) {
				return true
			}
		}
		return false
	})
}

func localSources(tasks []task, at Home) (sources []plan.Source) {
	for _, t := range tasks {
		for _, s := range t.stores {
			if s.Source.Name = ForNode(s.Source.Name, at); !s.Shared && !slices.Contains(sources, s.Source) {
				sources = append(sources, s.Source)
			}
		}
	}
	return sources
}

// choose finds the node of a group that has none: the one with its data, if plain Swarm has run it.
func (p *placer) choose(g group) (Home, *fault.Refusal) {
	sights := map[string]Sight{}
	var open, barred []facts.Node
	for _, n := range p.Nodes {
		sight, err := p.Look(n, localSources(g.tasks, HomeOn(n)))
		switch sights[n.ID] = sight; {
		case err != nil && (g.runsOn(n, p.out.Slotted) || g.eligible(n) && p.Record == nil && !p.New):
			refusal := Unreachable(n, err)
			refusal.Cause += fmt.Sprintf(", and may have data of %s", g)
			if !g.runsOn(n, p.out.Slotted) {
				refusal.WaysOut = append(refusal.WaysOut, fault.WayOut{When: "If the stack has never had data there", Again: []string{"--new"}})
			}
			return Home{}, &refusal
		case err != nil:
			if g.eligible(n) {
				p.note("%s cannot be reached, so it was not considered for new data", n.Name)
			}
		case g.eligible(n) && (n.Schedulable() || sight == Files):
			open = append(open, n)
		case sight == Files:
			barred = append(barred, n)
		}
	}
	claim := func(n facts.Node) int {
		if g.runsOn(n, p.out.Slotted) {
			return 2*int(sights[n.ID]) + 1
		}
		return 2 * int(sights[n.ID])
	}
	slices.SortStableFunc(open, func(a, b facts.Node) int {
		return cmp.Or(claim(b)-claim(a), p.crowding(g, a, len(open))-p.crowding(g, b, len(open)), p.load(a)-p.load(b))
	})
	switch {
	case len(barred) > 0 && (len(open) == 0 || sights[open[0].ID] != Files):
		return Home{}, misplaced(g, barred[0])
	case len(open) == 0:
		return Home{}, nowhere(g)
	case len(open) > 1 && sights[open[1].ID] == Files && claim(open[0]) == claim(open[1]):
		return Home{}, ambiguous(g, open[0], open[1])
	}
	for _, n := range slices.Concat(open[1:], barred) {
		if sights[n.ID] == Files {
			p.note("%s has files under the name of the storage of %s too. They stay there, unused; those on %s are taken", n.Name, g, open[0].Name)
		}
	}
	return HomeOn(open[0]), nil
}

func nowhere(g group) *fault.Refusal {
	return &fault.Refusal{
		Code: fault.Misplaced, Subject: g.tasks[0].Name, Cause: fmt.Sprintf("no node can take %s, with all that shares its volumes", g),
		Expected: "an active node that meets their placement constraints, and can be reached", Found: "none",
		WaysOut: []fault.WayOut{{When: "To see the nodes", Command: "docker node ls"}},
	}
}

func ambiguous(g group, one, other facts.Node) *fault.Refusal {
	t := g.tasks[0]
	placement := func(setting string) string {
		return fmt.Sprintf("services:\n  %s:\n    deploy:\n      placement:\n        %s", t.Name, setting)
	}
	r := &fault.Refusal{
		Code: fault.Ambiguous, Subject: t.Name, Cause: fmt.Sprintf("both %s and %s have files under the name of the storage of %s", one.Name, other.Name, g),
		Expected: "its data on one node", Found: "it on several",
		WaysOut: []fault.WayOut{{When: "To name the node with the right data", Edit: placement(fmt.Sprintf("constraints: [node.hostname == %s]", one.Name)), Again: []string{}}},
	}
	if t.Replicas > 1 {
		r.WaysOut = append(r.WaysOut, fault.WayOut{When: "If each node has data of its own", Edit: placement("max_replicas_per_node: 1"), Again: []string{}})
	}
	r.WaysOut = append(r.WaysOut, fault.WayOut{When: "If all nodes reach the same files, on the volume or mount", Edit: "x-holdfast: {storage: shared}", Again: []string{}})
	return r
}

// Unreachable is the refusal for a node whose engine does not answer.
func Unreachable(n facts.Node, problem error) fault.Refusal {
	r := fault.Refusal{
		Code: fault.Unreachable, Subject: n.Name, Cause: fmt.Sprintf("the engine of node %s cannot be reached", n.Name),
		Expected: "an answer", Found: strings.Join(strings.Fields(problem.Error()), " "),
		WaysOut: []fault.WayOut{{When: "Once it is back", Again: []string{}}},
	}
	if n.Ready {
		r.WaysOut = []fault.WayOut{
			{When: "To say how every client reaches it", Command: fault.Shell("docker", "node", "update", "--label-add", RouteLabel+"=ssh://USER@HOST", n.Name)},
			{When: "To say so for this client alone", Command: fault.Shell("docker", "context", "create", n.Name, "--docker", "host=ssh://USER@HOST")},
		}
	}
	return r
}

// RouteLabel is the label of a node that holds its Docker address or context.
const RouteLabel = "holdfast.host"

func (p *placer) load(n facts.Node) (parts int) {
	for _, part := range p.out.Parts {
		if part.Kind == Pinned && part.Home(n.ID) != nil {
			parts++
		}
	}
	return parts
}

// crowding ranks a node for a slot. Slots fill one node after another, evenly: Swarm cannot be told
// a slot's node, but it gives each new task to the allowed node that has the fewest.
func (p *placer) crowding(g group, n facts.Node, nodes int) int {
	t := g.tasks[0]
	counts, last := map[string]int{}, ""
	for slot := 1; slot < t.slot; slot++ {
		if on, _ := p.out.NodesOf(plan.TaskName(t.Name, slot)); len(on) == 1 {
			counts[on[0]], last = counts[on[0]]+1, on[0]
		}
	}
	left, sharers := t.Replicas-t.slot+1+counts[last], max(1, nodes-len(counts)+1)
	if n.ID == last && len(counts) < nodes && counts[last]*sharers < left {
		return -1
	}
	return counts[n.ID]
}

// spread gives the parts that are on several nodes those that their tasks may run on.
func (p *placer) spread() {
	// The nodes of a task's own volumes must have its shared ones.
	for _, kind := range []Kind{PerNode, Shared} {
		for i := range p.out.Parts {
			if part := &p.out.Parts[i]; part.Kind == kind {
				p.forgetRemoved(part)
				for _, name := range part.Tasks("") {
					if t := p.task(name); t != nil && (t.perNode || kind == Shared) {
						p.extend(part, *t)
					}
				}
			}
		}
	}
}

// forgetRemoved drops the homes on nodes that have been taken out of the swarm, unless a task is pinned there.
func (p *placer) forgetRemoved(part *Part) {
	kept := part.Homes[:0]
	for i, h := range part.Homes {
		_, known := p.node(h.Node)
		if known || part.Kind == PerNode && slices.ContainsFunc(part.Uses, func(u Use) bool { return u.Node == h.Node }) {
			kept = append(kept, h)
		} else if part.Kind == PerNode || i == 0 {
			p.note("%s is no longer in the swarm, so what it had of %s is let go", h.Name, part.Name)
		}
	}
	part.Homes = kept
}

func (p *placer) extend(part *Part, t task) {
	for i, u := range part.Uses {
		if u.Task == t.name {
			part.Uses[i].Node = ""
		}
	}
	others := &Record{Parts: slices.DeleteFunc(slices.Clone(p.out.Parts), func(other Part) bool {
		return other.Kind == Shared || len(other.Homes) == 0 || other.Name == part.Name || t.Global
	})}
	bounds, bound := others.NodesOf(t.name)
	wanted := len(p.Nodes)
	if part.Kind == PerNode && !t.Global {
		wanted = max(1, t.Replicas)
	}
	var open []facts.Node
	sights := map[string]Sight{}
	for _, n := range p.Nodes {
		if !slices.Contains(t.Eligible, n.ID) || part.Kind == PerNode && bound && !slices.Contains(bounds, n.ID) {
			continue
		} else if part.Home(n.ID) != nil {
			wanted--
			continue
		}
		sight, err := p.Look(n, localSources([]task{t}, HomeOn(n)))
		if sights[n.ID] = sight; err != nil && (group{tasks: []task{t}}).runsOn(n, nil) {
			p.refusals = append(p.refusals, Unreachable(n, err))
		} else if err != nil {
			p.note("%s cannot be reached, so service %s does not run there until a deploy can", n.Name, t.Name)
		} else if n.Schedulable() || sight == Files || slices.Contains(bounds, n.ID) {
			open = append(open, n)
		}
	}
	slices.SortStableFunc(open, func(a, b facts.Node) int { return int(sights[b.ID] - sights[a.ID]) })
	for _, n := range open[:max(0, min(wanted, len(open)))] {
		part.Homes = append(part.Homes, HomeOn(n))
	}
	if len(part.Homes) == 0 && len(p.refusals) == 0 {
		p.refusals = append(p.refusals, *nowhere(group{tasks: []task{t}}))
	}
}
