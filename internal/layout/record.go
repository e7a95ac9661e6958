// Package layout decides where a Swarm stack's data lies, and so where its tasks may run.
// It is pure. Its Record is what Swarm's own store keeps of a stack.
package layout

import (
	"errors"
	"slices"
	"strconv"
	"strings"

	"github.com/holdfast/holdfast/internal/facts"
	"github.com/holdfast/holdfast/internal/plan"
	"github.com/holdfast/holdfast/store"
)

// What stands in a source's name for Swarm's templates. Each can be part of a volume's name.
const (
	SlotMark     = "HOLDFASTSLOT"
	NodeIDMark   = "HOLDFASTNODEID"
	NodeNameMark = "HOLDFASTNODENAME"
)

// ForSlot fills a slot into a name.
func ForSlot(name string, slot int) string {
	return strings.ReplaceAll(name, SlotMark, strconv.Itoa(slot))
}

// ForNode fills a node into a name.
func ForNode(name string, at Home) string {
	return strings.NewReplacer(NodeIDMark, at.Node, NodeNameMark, at.Name).Replace(name)
}

// Record is a stack's parts, and where each is.
type Record struct {
	// Root is the folder that it was last deployed from, and Shape is as in a plan.
	Root, Shape string
	Parts       []Part
	// Old lists the copies that moves and recoveries have left behind. None may run.
	Old []Copy
	// Slotted lists the services whose slots each have storage of their own.
	Slotted []string
	// Applied has a digest of each service's tasks as Holdfast left them, to tell a change made by hand.
	Applied map[string]string
}

// Kind says how a part's storage relates to nodes.
type Kind string

// The kinds.
const (
	Pinned  Kind = "pinned"   // it is on one node
	PerNode Kind = "per-node" // each of its nodes has its own
	Shared  Kind = "shared"   // all of its nodes reach the same; the first looks after it
)

// Validate rejects an unknown kind.
func (k Kind) Validate() error { return store.OneOf(k, Pinned, PerNode, Shared) }

// Part is volumes that stay together, with one owner and one history on their node.
type Part struct {
	Name string
	Kind Kind
	// Volumes may have the marks of a node in their names.
	Volumes []plan.Source
	Uses    []Use
	Homes   []Home
	// MovingTo is set from before a move begins until its outcome is known.
	MovingTo *Home
	// Vacant is set if all its volumes have been retired. It stays on record for its restore points.
	Vacant bool
}

// Validate rejects a part that is nowhere, or pinned to several nodes.
func (p Part) Validate() error {
	if len(p.Homes) == 0 || p.Kind == Pinned && len(p.Homes) > 1 {
		return errors.New("a part needs a node, and a pinned one has only one")
	}
	return plan.Owner{Project: p.Name, Lineage: plan.MainLineage}.Validate()
}

// Use is a path at which a task keeps data in a part.
type Use struct {
	Task, Target string
	// Own is set if no other task of the service may have that volume.
	Own bool
	// Node is the one node that the task runs on, or "" if it may run on any of the part's.
	Node string
}

// Home is a node that has a part.
type Home struct {
	// Node is its id, and Name its host name when last seen.
	Node, Name string
	// Vault is the id of the vault that has the part's ledger, once there is one.
	Vault string
	// Unsettled is set if a command may have left work there.
	Unsettled bool
}

// HomeOn returns a new home on a node.
func HomeOn(n facts.Node) Home { return Home{Node: n.ID, Name: n.Name} }

// Copy is a part as a node had it.
type Copy struct {
	Part    string
	Volumes []plan.Source
	Home    Home
	// Barred is set once that node's own ledger and gate forbid it to run.
	Barred bool
	// Unused is set for what a move that failed had copied.
	Unused bool
}

// Clone returns a record that shares nothing that can be changed. The record may be nil.
func (r *Record) Clone() *Record {
	if r == nil {
		return &Record{Applied: map[string]string{}}
	}
	c := *r
	c.Parts, c.Old, c.Slotted, c.Applied = slices.Clone(r.Parts), slices.Clone(r.Old), slices.Clone(r.Slotted), map[string]string{}
	for service, digest := range r.Applied {
		c.Applied[service] = digest
	}
	for i := range c.Parts {
		p := &c.Parts[i]
		p.Volumes, p.Uses, p.Homes = slices.Clone(p.Volumes), slices.Clone(p.Uses), slices.Clone(p.Homes)
	}
	return &c
}

// Part returns the part of that name, or nil. The record may be nil.
func (r *Record) Part(name string) *Part {
	if r == nil {
		return nil
	} else if i := slices.IndexFunc(r.Parts, func(p Part) bool { return p.Name == name }); i >= 0 {
		return &r.Parts[i]
	}
	return nil
}

// Home returns the part's home on a node, or nil. The part may be nil.
func (p *Part) Home(node string) *Home {
	if p == nil {
		return nil
	} else if i := slices.IndexFunc(p.Homes, func(h Home) bool { return h.Node == node }); i >= 0 {
		return &p.Homes[i]
	}
	return nil
}

// Tasks lists the tasks that have the part on a node, or on any if that is "".
func (p *Part) Tasks(node string) (tasks []string) {
	for _, u := range p.Uses {
		if (node == "" || u.Node == "" || u.Node == node) && !slices.Contains(tasks, u.Task) {
			tasks = append(tasks, u.Task)
		}
	}
	return tasks
}

// Services lists the services that have the part.
func (p *Part) Services() (services []string) {
	for _, task := range p.Tasks("") {
		if service, _ := plan.SplitTask(task); !slices.Contains(services, service) {
			services = append(services, service)
		}
	}
	return services
}

// Rehome makes a node the home of a pinned part, and its home so far an old copy.
func (r *Record) Rehome(name string, to Home, barred bool) {
	p := r.Part(name)
	r.CallOff(name)
	r.Forget(name, to.Node)
	if from := p.Homes[0]; from.Node != to.Node {
		r.Old = append(r.Old, Copy{Part: name, Volumes: slices.Clone(p.Volumes), Home: from, Barred: barred})
	}
	for i := range p.Uses {
		if p.Uses[i].Node == p.Homes[0].Node {
			p.Uses[i].Node = to.Node
		}
	}
	p.Homes[0] = to
}

// Forget drops a node's old copy of a part from the record.
func (r *Record) Forget(name, node string) {
	r.Old = slices.DeleteFunc(r.Old, func(c Copy) bool { return c.Part == name && c.Home.Node == node })
}

// GiveUp lets go of what a lost node has of a pinned part. If that is the part itself, it becomes an old copy.
func (r *Record) GiveUp(name, node string) {
	r.Forget(name, node)
	if p := r.Part(name); p.Home(node) != nil {
		r.CallOff(name)
		r.Old = append(r.Old, Copy{Part: name, Volumes: p.Volumes, Home: p.Homes[0]})
		r.Parts = slices.DeleteFunc(r.Parts, func(p Part) bool { return p.Name == name })
	}
}

// Unsafe returns the nodes that may have a copy of a service's data, other than the right one, whose gate is open.
func (r *Record) Unsafe(service string) (nodes []string) {
	for _, p := range r.Parts {
		if !slices.Contains(p.Services(), service) {
			continue
		} else if p.MovingTo != nil {
			nodes = append(nodes, p.MovingTo.Node)
		}
		for _, c := range r.Old {
			if c.Part == p.Name && !c.Barred {
				nodes = append(nodes, c.Home.Node)
			}
		}
	}
	return nodes
}

// Alone names a task for `stack move`, to which a service's own name means all of its slots.
func (r *Record) Alone(task string) string {
	if slices.Contains(r.Slotted, task) {
		return task + "#1"
	}
	return task
}

// Together returns the pinned parts that must be on one node with those of a task or service.
func (r *Record) Together(name string) (parts []string) {
	var tasks []string
	for more := true; more; {
		more = false
		for _, p := range r.Parts {
			if p.Kind != Shared && !slices.Contains(parts, p.Name) && slices.ContainsFunc(p.Uses, func(u Use) bool {
				service, slot := plan.SplitTask(u.Task)
				return name == service || name == service+"#"+strconv.Itoa(slot) || slices.Contains(tasks, u.Task)
			}) {
				parts, tasks, more = append(parts, p.Name), append(tasks, p.Tasks("")...), true
			}
		}
	}
	return parts
}

// NodesOf returns the nodes on which a task finds all of its storage. tied is false if it has none.
// If its parts are on different nodes, as in the middle of a move, there is no such node.
func (r *Record) NodesOf(task string) (nodes []string, tied bool) {
	for _, p := range r.Parts {
		if !slices.Contains(p.Tasks(""), task) {
			continue
		}
		var has []string
		for _, h := range p.Homes {
			if slices.Contains(p.Tasks(h.Node), task) && (!tied || slices.Contains(nodes, h.Node)) {
				has = append(has, h.Node)
			}
		}
		nodes, tied = has, true
	}
	return nodes, tied
}

// CallOff forgets a part's move, if it has one, but for the copy that it may have made.
func (r *Record) CallOff(name string) {
	p := r.Part(name)
	if p.MovingTo == nil {
		return
	}
	if !slices.ContainsFunc(r.Old, func(c Copy) bool { return c.Part == name && c.Home.Node == p.MovingTo.Node }) {
		r.Old = append(r.Old, Copy{Part: name, Volumes: slices.Clone(p.Volumes), Home: *p.MovingTo, Unused: true})
	}
	for i, c := range r.Old {
		if c.Part == name && c.Home.Node == p.MovingTo.Node {
			r.Old[i].Barred = false
		}
	}
	p.MovingTo = nil
}

// Attach records which tasks have a part, going by the plans that its nodes have put in place.
func (p *Part) Attach(plans []*plan.Plan) {
	var uses []Use
	for _, planned := range plans {
		for _, s := range planned.Services {
			for _, m := range Stored(planned, &s) {
				use := Use{Task: s.Name, Target: m.Target, Own: m.Replica > 0}
				if i := slices.IndexFunc(p.Uses, func(u Use) bool { return u.Task == s.Name }); i >= 0 {
					use.Node = p.Uses[i].Node
				}
				if !slices.Contains(uses, use) {
					uses = append(uses, use)
				}
			}
		}
	}
	// A task that has left keeps its claim until another takes its place.
	for _, u := range p.Uses {
		if !slices.ContainsFunc(plans, func(planned *plan.Plan) bool { return planned.Service(u.Task) != nil }) &&
			!slices.ContainsFunc(uses, func(other Use) bool { return other.Target == u.Target }) {
			uses = append(uses, u)
		}
	}
	p.Uses = uses
}

// Stored returns the mounts that tie a service to its storage. A bind that is only read does not:
// Swarm starts nothing where that is missing. A missing volume it would make, empty.
func Stored(p *plan.Plan, s *plan.Service) []plan.Mount {
	return slices.DeleteFunc(p.GuardedMounts(s, 1), func(m plan.Mount) bool {
		return m.Source.Kind == plan.KindBind && !p.Volume(m.Source).Class.Durable()
	})
}
