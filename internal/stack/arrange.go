package stack

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/holdfast/holdfast/internal/decide"
	"github.com/holdfast/holdfast/internal/engine"
	"github.com/holdfast/holdfast/internal/engine/swarm"
	"github.com/holdfast/holdfast/internal/facts"
	"github.com/holdfast/holdfast/internal/fault"
	"github.com/holdfast/holdfast/internal/host"
	"github.com/holdfast/holdfast/internal/layout"
	"github.com/holdfast/holdfast/internal/plan"
	"github.com/holdfast/holdfast/internal/session"
)

// arrangement is the files' manifest, laid out on the nodes. Nothing has changed yet.
type arrangement struct {
	manifest *swarm.Manifest
	// spots are those that can be reached, each with its project.
	spots    []*spot
	projects map[*spot]*engine.Project
	missing  []delivery
}

// arrange lays a manifest out, and leaves the record as it is to be, in memory. stored is the swarm's.
func (c *command) arrange(ctx context.Context, stored *layout.Record, m *swarm.Manifest, found images, told bool) (*arrangement, error) {
	whole, err := c.compileWhole(m, found)
	if err != nil {
		return nil, err
	}
	live, tasks, err := c.cluster.Look(ctx)
	if err != nil {
		return nil, err
	} else if err := cmp.Or(c.checkName(ctx, stored, whole.Shape, told), c.cluster.Check(ctx, m, live)); err != nil {
		return nil, err
	}
	stores, sawFiles := m.Stores(whole), false
	in := layout.Input{Stack: c.name, Record: stored, Nodes: c.cluster.Nodes, New: told}
	in.Look = func(n facts.Node, sources []plan.Source) (layout.Sight, error) {
		c.reachAll(ctx, c.cluster.Nodes)
		sight, err := c.sight(ctx, n, sources)
		sawFiles = sawFiles || sight == layout.Files
		return sight, err
	}
	for i, s := range m.Services {
		placing, err := c.cluster.Placing(&m.Services[i], stores[s.Name], tasks)
		if err != nil {
			return nil, err
		}
		in.Services = append(in.Services, placing)
	}
	placed, err := layout.Place(in)
	if err != nil {
		return nil, err
	} else if stored == nil && !told && !sawFiles && len(placed.Parts) > 0 {
		if err := c.checkNotWiped(); err != nil {
			return nil, err
		}
	}
	if len(placed.Parts) == 0 { // with no data, its generations still need a vault
		placed.Parts = []layout.Part{{Name: plan.PartName(c.name, "stack", 0), Kind: layout.Pinned, Homes: []layout.Home{layout.HomeOn(c.cluster.Node(layout.Home{Node: c.self}))}}}
	}
	c.record, placed.Root, placed.Shape = placed.Record, c.files.Root, whole.Shape
	for _, note := range slices.Concat(c.files.Notes, placed.Notes) {
		c.note("%s", note)
	}
	c.noteStrays(tasks)
	m.Complete(placed.Record)
	a, err := c.share(ctx, m, stores)
	// A record with no root was begun by a recovery.
	if err == nil && !told && (stored == nil && sawFiles || stored != nil && stored.Root == "") {
		err = c.checkNoneLost(ctx, a.spots)
	}
	return a, err
}

// noteStrays points out tasks that plain Swarm has started away from their data.
func (c *command) noteStrays(tasks []swarm.Task) {
	for _, t := range tasks {
		l := c.live[t.Service]
		if ties := c.ties(t.Service, l.Replicas); t.Running && t.Wanted && l.Settings == "" && ties != nil && !slices.Contains(ties.Nodes, t.Node) {
			c.note("service %s runs on %s, and its data is on %s. What it has written on %[2]s stays there, unused",
				t.Service, c.cluster.Node(layout.Home{Node: t.Node}).Name, c.nodeNames(t.Service, l.Replicas))
		}
	}
}

// checkNoneLost refuses to begin a part anew that the other parts remember, when the swarm has no record of where it was.
func (c *command) checkNoneLost(ctx context.Context, spots []*spot) error {
	seen, err := c.examine(ctx, spots, nil)
	if err != nil {
		return err
	}
	var refusals fault.Refusals
	for _, s := range spots {
		remembered := slices.ContainsFunc(slices.Collect(maps.Values(seen.manifests)), func(m *swarm.Manifest) bool { return slices.Contains(m.Parts, s.part.Name) })
		found := slices.ContainsFunc(s.part.Homes, func(h layout.Home) bool { return h.Vault != "" || c.standing(c.spotAt(s.part, h)).Book != nil })
		if tasks := s.part.Tasks(""); remembered && !found && len(tasks) > 0 && s.part.Kind != layout.Shared && s.Node == s.part.Homes[0].Node {
			refusals = append(refusals, fault.Refusal{
				Code: fault.Unrecovered, Subject: tasks[0], Cause: fmt.Sprintf("service %s has had data in this stack, and would start without it", tasks[0]),
				Expected: s.part.Name + " on a node", Found: "only the stack's other parts",
				WaysOut: []fault.WayOut{
					{When: "Once the node that has it has joined the swarm", Again: []string{}},
					fault.Run("To bring it back from an off-host copy", "stack", "move", c.record.Alone(tasks[0]), "--to", s.Name, "--from", "DEST"),
					{When: "To start it with no data", Again: []string{"--new"}},
				},
			})
		}
	}
	return refusals.Err()
}

// compileWhole pins each image that is known, and returns a plan of the stack as if it were on one node.
func (c *command) compileWhole(m *swarm.Manifest, found images) (*plan.Plan, error) {
	byName := map[string]*facts.Image{}
	for i, s := range m.Services {
		if image := found[s.Name]; image != nil {
			m.Services[i].Pin(image)
			byName[s.Pinned()] = image
		}
	}
	project, err := m.Whole(c.files.Folder())
	if err != nil {
		return nil, err
	}
	project.Root = c.files.Root
	return project.Compile(byName, nil, nil)
}

// share makes each part's project. A node that is away holds nothing up, unless a service with data only there is to change.
func (c *command) share(ctx context.Context, m *swarm.Manifest, stores map[string][]layout.Store) (a *arrangement, err error) {
	a = &arrangement{manifest: m, projects: map[*spot]*engine.Project{}}
	var away, needed []*spot
	a.spots, away = c.connect(ctx, c.spots())
	changes := func(service string) bool {
		return m.Service(service) != nil && c.live[service].Settings != m.Settings(service)
	}
	for _, s := range away {
		if !s.guest() && (s.part.Kind != layout.PerNode || len(s.part.Homes) == 1) && slices.ContainsFunc(s.part.Services(), changes) {
			needed = append(needed, s)
		} else if !s.guest() {
			c.note("%s cannot be reached, so %s stays as it is, and is in no restore point of this deploy", s.Name, s.contents())
		}
	}
	if err := c.unreachable(needed).Err(); err != nil {
		return nil, err
	}
	loose, barred := map[*spot][]string{}, map[*spot][]string{}
	for i, s := range m.Services {
		if at := c.imageKeeper(&m.Services[i], a.spots); at != nil {
			loose[at] = append(loose[at], s.Pinned())
		}
		eligible, _ := c.cluster.Eligible(&m.Services[i]) // the layout has checked its constraints
		for _, at := range a.spots {
			if at.part.Kind != layout.Pinned && !slices.Contains(eligible, at.Node) {
				barred[at] = append(barred[at], s.Name)
			}
		}
	}
	key, err := c.currentKey(ctx)
	if err != nil {
		return nil, err
	}
	for _, s := range a.spots {
		share := swarm.Share{Part: s.part, At: s.Home, Stores: stores, Guest: s.guest(), Images: loose[s], Folder: c.files.Folder(), Key: key, Barred: barred[s]}
		if a.projects[s], err = m.Project(share); err != nil {
			return nil, err
		}
	}
	a.missing, err = c.undelivered(ctx, m, a.spots)
	return a, err
}

// sight looks at what a node has of some sources, and changes nothing.
func (c *command) sight(ctx context.Context, n facts.Node, sources []plan.Source) (best layout.Sight, err error) {
	node, err := c.reach(ctx, n)
	if err != nil || len(sources) == 0 {
		return layout.Nothing, err
	}
	h, err := host.Connect(ctx, node.Through(nil), host.Options{Agent: c.Agent, Vault: c.VaultDir, Image: c.agentOn(node)})
	if err != nil {
		return layout.Nothing, err
	}
	defer h.Close(ctx) //nolint:errcheck // a worker ends by itself too
	var questions []facts.Question
	for _, source := range h.Existing(sources) {
		questions = append(questions, facts.Question{Place: plan.Place{Source: source}})
	}
	surveys, err := h.Survey(ctx, questions)
	for _, seen := range surveys {
		if seen.Content.Files || seen.Presence == facts.Unreachable {
			best = layout.Files
		} else if seen.Presence == facts.Present {
			best = max(best, layout.Empty)
		}
	}
	return best, err
}

// checkName refuses a name that belongs to something else, or that a renamed folder has made new.
func (c *command) checkName(ctx context.Context, stored *layout.Record, shape string, told bool) error {
	if stored != nil {
		if c.files.Explicit || stored.Root == "" || stored.Root == c.files.Root || stored.Shape == shape {
			return nil
		}
		return fault.Refuse(fault.Refusal{
			Code: fault.OtherOwner, Subject: c.name, Cause: fmt.Sprintf("stack %s was deployed from another folder, with other services or storage", c.name),
			Expected: stored.Root, Found: c.files.Root,
			WaysOut: []fault.WayOut{
				{When: "If it is the same stack", Again: []string{"-p", c.name}},
				{When: "If it is another, to give it a name of its own", Edit: "name: " + c.name + "-" + plan.Digest(c.files.Root)[:4], Again: []string{}},
			},
		})
	}
	volumes, err := c.manager.Volumes(ctx)
	if _, composed := volumes[engine.GuardVolume(c.name)]; err != nil || composed {
		return cmp.Or(err, fault.Refuse(stillComposed(c.name, "")))
	}
	others, err := c.cluster.Others(ctx)
	for _, name := range slices.Sorted(maps.Keys(others)) {
		other := others[name]
		hasData := slices.ContainsFunc(other.Parts, func(p layout.Part) bool { return len(p.Uses) > 0 && !p.Vacant })
		if !told && hasData && other.Shape == shape && (!c.files.Explicit || other.Root == c.files.Root) {
			return fault.Refuse(fault.Refusal{
				Code: fault.ProjectMoved, Subject: c.name, Cause: fmt.Sprintf("%s would start with no data, and it looks like stack %s renamed, moved or copied", c.name, name),
				Expected: fmt.Sprintf("%s in %s", name, other.Root), Found: fmt.Sprintf("%s in %s", c.name, c.files.Root),
				WaysOut: []fault.WayOut{
					{When: "If it is that stack, which keeps its name", Again: []string{"-p", name}},
					{When: "If it is a new one", Again: []string{"--new"}},
				},
			})
		}
	}
	return err
}

// stillComposed is the refusal for a project that is to become a stack. address is that of its engine, or "" for this one.
func stillComposed(name, address string) fault.Refusal {
	aim := ""
	if address != "" {
		aim = decide.Aim(address)
	}
	holdfast := aim + fault.Shell("holdfast", "-p", name)
	return fault.Refusal{
		Code: fault.OtherOwner, Subject: name, Cause: fmt.Sprintf("%s is a Compose project in Holdfast's care, with volumes of the names that the stack's would have", name),
		WaysOut: []fault.WayOut{
			{When: "To stop it and let go of its data, which stays", Command: holdfast + " down && " + holdfast + " eject"},
			fault.Run("Then, to give that data to the stack", "stack", "adopt"),
		},
	}
}

// checkNotSeen refuses a swarm with no record of a stack that this client has seen there.
func (c *command) checkNotSeen(r fault.Refusal) error {
	if seen, err := session.RecallStack(c.StateDir, c.manager.Address(), c.name); err != nil || !seen {
		return err
	}
	r.Code, r.Subject, r.Cause = fault.VaultChanged, c.name, fmt.Sprintf("this swarm is not the one that stack %s was deployed to, or it has been wiped", c.name)
	return fault.Refuse(r)
}

func (c *command) checkNotWiped() error {
	return c.checkNotSeen(fault.Refusal{
		Expected: "the stack's record, or its data on a node", Found: "neither",
		WaysOut: []fault.WayOut{
			fault.Run("To bring each service's data back from an off-host copy", "stack", "move", "SERVICE", "--to", "NODE", "--from", "DEST"),
			{When: "To start here with no data", Again: []string{"--new"}},
		},
	})
}
