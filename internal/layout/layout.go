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

// MaxSlots limits the slots of a service that has storage for each. Each is a part, with workers of its own in every command.
const MaxSlots = 100

// Store is a mount of storage that must outlast a task.
type Store struct {
	// Source may have marks in its name.
	Source plan.Source
	Target string
	// Unnamed is set if the file has no name for it, and Shared if every node reaches it.
	Unnamed, Shared bool
}

// Service is one of a stack's, as its file has it.
type Service struct {
	Name     string
	Global   bool
	Replicas int
	// MaxPerNode is 0 for no limit.
	MaxPerNode int
	Stores     []Store
	// Eligible has the ids of the nodes that meet its constraints.
	Eligible []string
	// Running has the nodes that its tasks are on now, by slot. Those of a global one are under 0.
	Running map[int][]string
}

// Sight is what a node has under a source's name.
type Sight int

// The sights, in the order of their claim.
const (
	Nothing Sight = iota
	Empty
	Files
)

// Input is all that a layout is decided on.
type Input struct {
	Stack string
	// Record is nil for a stack that is not managed yet.
	Record   *Record
	Services []Service
	Nodes    []facts.Node
	// New is set if the user has said that there is no earlier data to find.
	New bool
	// Look says what a node has of some sources, or why it cannot be reached. It is asked only about data that has no node yet.
	Look func(node facts.Node, sources []plan.Source) (Sight, error)
}

// Layout is a record for the services as they are now.
type Layout struct {
	*Record
	Notes []string
}

// task is a service, or one slot of one that has storage for each.
type task struct {
	*Service
	name    string
	slot    int
	perNode bool
	stores  []Store
}

type placer struct {
	Input
	out      Layout
	tasks    []task
	refusals fault.Refusals
}

// Place gives each volume a part, and each part its nodes. What has a node keeps it. Its errors are refusals, or fault.ErrInput.
func Place(in Input) (Layout, error) {
	p := &placer{Input: in, out: Layout{Record: in.Record.Clone()}}
	if err := p.listTasks(); err != nil {
		return p.out, err
	}
	for _, t := range p.tasks {
		for _, s := range t.stores {
			p.assign(t, s)
		}
	}
	p.classify()
	if err := p.checkSlots(); err != nil {
		return p.out, err
	}
	p.pin()
	p.spread()
	p.out.Parts = slices.DeleteFunc(p.out.Parts, func(part Part) bool { return len(part.Homes) == 0 })
	for i, part := range p.out.Parts {
		for _, h := range part.Homes {
			p.out.Forget(part.Name, h.Node) // or the next command would bar the part itself
		}
		// This is recorded before any volume is made, so that no crash leaves data where the record has none.
		p.out.Parts[i].Vacant = part.Vacant && !slices.ContainsFunc(part.Tasks(""), func(name string) bool { return p.task(name) != nil })
	}
	return p.out, p.refusals.Err()
}

func (p *placer) note(format string, args ...any) {
	if text := fmt.Sprintf(format, args...); !slices.Contains(p.out.Notes, text) {
		p.out.Notes = append(p.out.Notes, text)
	}
}

func (s Store) has(marks ...string) bool {
	return slices.ContainsFunc(marks, func(mark string) bool { return strings.Contains(s.Source.Name, mark) })
}

// past returns the highest slot of a service that has had storage, and whether one had a volume to itself.
func (p *placer) past(service string) (slots int, own bool) {
	for _, part := range p.out.Parts {
		for _, u := range part.Uses {
			if name, slot := plan.SplitTask(u.Task); name == service {
				slots, own = max(slots, slot), own || u.Own
			}
		}
	}
	return slots, own
}

func (p *placer) listTasks() error {
	for i := range p.Services {
		s := &p.Services[i]
		some := func(match func(Store) bool) bool { return slices.ContainsFunc(s.Stores, match) }
		slots, own := p.past(s.Name)
		if slots == 0 && len(s.Stores) == 0 {
			continue
		}
		numbered := some(func(st Store) bool { return !st.Unnamed && st.has(SlotMark) })
		// Replicas that may not share a node cannot share a local volume.
		apart := s.MaxPerNode > 0 && s.MaxPerNode < s.Replicas && some(func(st Store) bool { return !st.Shared && !st.has(SlotMark) })
		perNode := s.Global || apart || some(func(st Store) bool { return st.has(NodeIDMark, NodeNameMark) })
		if perNode && numbered {
			return fault.Inputf("service %s has a volume for each slot and another for each node; give all of them {{.Task.Slot}} in their names", s.Name)
		}
		p.out.Slotted = slices.DeleteFunc(p.out.Slotted, func(name string) bool { return name == s.Name })
		if own = own || some(func(st Store) bool { return st.Unnamed }); !perNode && (numbered || slots > 1 || own && s.Replicas > 1) {
			if s.Replicas > MaxSlots {
				return fault.Inputf("service %s has %d replicas, each with a volume of its own, and the limit is %d; if they need not keep it, list its path under x-holdfast: ephemeral", s.Name, s.Replicas, MaxSlots)
			}
			p.out.Slotted, slots = append(p.out.Slotted, s.Name), max(slots, s.Replicas)
		} else {
			slots = 1
		}
		for slot := 1; slot <= max(1, slots); slot++ {
			t := task{Service: s, name: plan.TaskName(s.Name, slot), slot: slot, perNode: perNode, stores: slices.Clone(s.Stores)}
			for i := range t.stores {
				t.stores[i].Source.Name = ForSlot(t.stores[i].Source.Name, slot)
			}
			p.tasks = append(p.tasks, t)
		}
	}
	return nil
}

func (p *placer) find(match func(*Part) bool) *Part {
	for i := range p.out.Parts {
		if match(&p.out.Parts[i]) {
			return &p.out.Parts[i]
		}
	}
	return nil
}

func (p *placer) task(name string) *task {
	if i := slices.IndexFunc(p.tasks, func(t task) bool { return t.name == name }); i >= 0 {
		return &p.tasks[i]
	}
	return nil
}

// assign puts a store into a part. A new volume goes where the one that it replaces is, so that
// the part's own checks see the change, and else to the task's other volumes.
func (p *placer) assign(t task, s Store) {
	uses := func(match func(Use) bool) func(*Part) bool {
		return func(part *Part) bool { return slices.ContainsFunc(part.Uses, match) }
	}
	part := cmp.Or(
		p.find(func(part *Part) bool { return slices.Contains(part.Volumes, s.Source) }),
		p.find(uses(func(u Use) bool { return u.Task == t.name && u.Target == s.Target })),
		p.find(func(part *Part) bool {
			return (part.Kind == Shared) == s.Shared && slices.Contains(part.Tasks(""), t.name)
		}),
		p.find(func(part *Part) bool { // a common volume, which may come later in the file
			return (part.Kind == Shared) == s.Shared && slices.ContainsFunc(t.stores, func(other Store) bool { return slices.Contains(part.Volumes, other.Source) })
		}),
		p.find(uses(func(u Use) bool { // the service may have been renamed
			service, slot := plan.SplitTask(u.Task)
			return u.Target == s.Target && slot == t.slot && !slices.ContainsFunc(p.Services, func(s Service) bool { return s.Name == service })
		})),
	)
	if part == nil {
		p.out.Parts = append(p.out.Parts, Part{Name: p.freeName(t, s), Kind: Pinned})
		if part = &p.out.Parts[len(p.out.Parts)-1]; s.Shared {
			part.Kind = Shared
		}
	}
	if !slices.Contains(part.Volumes, s.Source) {
		part.Volumes = append(part.Volumes, s.Source)
	}
	if !uses(func(u Use) bool { return u.Task == t.name && u.Target == s.Target })(part) {
		part.Uses = append(part.Uses, Use{Task: t.name, Target: s.Target, Own: s.Unnamed})
	}
}

// freeName names a new part. Those of a service's slots differ only in the number, so that one template finds them all.
func (p *placer) freeName(t task, s Store) string {
	if first := p.find(func(part *Part) bool {
		return slices.ContainsFunc(part.Uses, func(u Use) bool { return u.Task == t.Name && u.Target == s.Target })
	}); first != nil && t.slot > 1 {
		if name := fmt.Sprintf("%s.%d", strings.TrimSuffix(first.Name, ".1"), t.slot); p.out.Part(name) == nil {
			return name
		}
	}
	stem := t.Name
	if s.Shared {
		stem += "-shared"
	}
	name := plan.PartName(p.Stack, stem, t.slot)
	for n := 2; p.out.Part(name) != nil; n++ {
		name = plan.PartName(p.Stack, fmt.Sprintf("%s-%d", stem, n), t.slot)
	}
	return name
}

// classify gives each part the kind that its mounted volumes call for. One that has had a volume for each node keeps them.
func (p *placer) classify() {
	for i := range p.out.Parts {
		part := &p.out.Parts[i]
		var mounted, local, perNode bool
		for _, t := range p.tasks {
			for _, s := range t.stores {
				if slices.Contains(part.Volumes, s.Source) {
					mounted, local, perNode = true, local || !s.Shared, perNode || t.perNode
				}
			}
		}
		if mounted && local && part.Kind == Shared && len(part.Homes) > 1 {
			for _, guest := range part.Homes[1:] {
				p.out.Old = append(p.out.Old, Copy{Part: part.Name, Volumes: part.Volumes, Home: guest})
			}
			part.Homes = part.Homes[:1]
		}
		switch {
		case !mounted || part.Kind == PerNode:
		case !local:
			part.Kind = Shared
		case perNode:
			part.Kind = PerNode
		default:
			part.Kind = Pinned
		}
	}
}

func (p *placer) checkSlots() error {
	for _, service := range p.out.Slotted {
		var lists [][]string
		for _, t := range p.tasks {
			if t.Name == service && t.slot <= max(1, t.Replicas) {
				lists = append(lists, nil)
				for _, part := range p.out.Parts {
					if slices.ContainsFunc(t.stores, func(s Store) bool { return slices.Contains(part.Volumes, s.Source) }) {
						lists[len(lists)-1] = append(lists[len(lists)-1], part.Name)
					}
				}
			}
		}
		if _, err := Gates(lists); err != nil {
			return fault.Inputf("service %s: %w", service, err)
		}
	}
	return nil
}

// Gates returns the names of the parts that each slot of a service has, as one list with marks in it.
func Gates(bySlot [][]string) (gates []string, err error) {
	if len(bySlot) == 0 {
		return nil, nil
	}
	for _, name := range bySlot[0] {
		if slices.ContainsFunc(bySlot, func(names []string) bool { return !slices.Contains(names, name) }) {
			name = strings.TrimSuffix(name, "1") + SlotMark
		}
		gates = append(gates, name)
	}
	for i, names := range bySlot {
		if len(names) != len(gates) || slices.ContainsFunc(gates, func(gate string) bool { return !slices.Contains(names, ForSlot(gate, i+1)) }) {
			return nil, fmt.Errorf("its slots share their volumes with other services in different ways (slot 1 is in %s, slot %d in %s), which one template cannot say; give it volumes of its own",
				strings.Join(bySlot[0], " and "), i+1, strings.Join(names, " and "))
		}
	}
	slices.Sort(gates)
	return gates, nil
}
