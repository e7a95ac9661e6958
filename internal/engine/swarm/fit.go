package swarm

import (
	"encoding/json"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/moby/moby/api/types/mount"
	"github.com/moby/moby/api/types/swarm"

	"github.com/holdfast/holdfast/internal/engine"
	"github.com/holdfast/holdfast/internal/facts"
	"github.com/holdfast/holdfast/internal/guard"
	"github.com/holdfast/holdfast/internal/layout"
	"github.com/holdfast/holdfast/internal/plan"
)

const (
	slotTemplate = "{{.Task.Slot}}"
	// labelOwn keeps the file's own placement and order of updates, on a service where Holdfast has changed them.
	labelOwn = "holdfast.own"
	// stopped is a constraint that no node meets.
	stopped = "node.labels.holdfast.stopped==for-a-moment"
)

// Spec is a service as Swarm is to have it.
type Spec struct{ spec swarm.ServiceSpec }

// Fitting is what a service needs of its parts' plans.
type Fitting struct {
	// Gates names its parts. They may have the mark of a slot.
	Gates []string
	// Plans has one of each, as its first task's node has it.
	Plans []*plan.Plan
	// Bare leaves the guard out, as for `eject`.
	Bare bool
}

// Fit returns a service's spec with its guard, its own volumes and its host name. One with no gate is as the file has it.
func (m *Manifest) Fit(name string, f Fitting) (Spec, error) {
	s := m.Service(name)
	spec := copyOf(s.Spec)
	spec.Labels[facts.LabelSettings] = m.Settings(name)
	if len(f.Gates) == 0 {
		return Spec{spec}, nil
	}
	c, slot := spec.TaskTemplate.ContainerSpec, "1"
	slotted := slices.Contains(m.Slotted, name)
	if slotted {
		slot = slotTemplate
	}
	for _, p := range f.Plans {
		planned := p.Service(name)
		for _, stored := range layout.Stored(p, planned) {
			c.Mounts = fitMount(c.Mounts, stored, p.Owner.UnnamedPattern(name, slot, stored.Target), f.Bare)
		}
		if c.Hostname == "" && planned.Hostname(1) != "" {
			c.Hostname = s.hostname(planned.Hostname(1), plan.DefaultHostname(m.Stack+"-"+name))
		}
	}
	if f.Bare {
		delete(spec.Labels, facts.LabelSettings)
		return Spec{spec}, nil
	} else if len(s.Command) == 0 {
		return Spec{}, fmt.Errorf("neither service %s nor image %s has a command", name, s.Image())
	}
	token := plan.StackToken(m.Settings(name))
	c.Command, c.Args = guard.Entrypoint(token), s.Command
	c.Labels[facts.LabelToken], c.Labels[facts.LabelSettings] = token, m.Settings(name)
	if slotted {
		c.Env = append(c.Env, guard.SlotVariable+"="+slotTemplate, guard.NodeVariable+"={{.Node.ID}}")
	}
	for i, part := range f.Gates {
		volume := engine.GuardVolume(strings.ReplaceAll(part, layout.SlotMark, slotTemplate))
		c.Mounts = append(c.Mounts, mount.Mount{Type: mount.TypeVolume, Source: volume, Target: guard.GateDir(i), ReadOnly: true, VolumeOptions: engine.MustExist()})
	}
	return Spec{spec}, nil
}

// hostname gives each of several tasks a name of its own.
func (s *Service) hostname(first, stem string) string {
	const room = 63 - 26 // a node's id stands for the slot of a global task
	if !s.Global() && s.Replicas() <= 1 {
		return first
	}
	return stem[:min(len(stem), room)] + "-" + slotTemplate
}

// fitMount names an unnamed volume, and keeps any node from making a volume that it lacks.
func fitMount(mounts []mount.Mount, stored plan.Mount, unnamed string, bare bool) []mount.Mount {
	i := slices.IndexFunc(mounts, func(m mount.Mount) bool { return path.Clean(m.Target) == stored.Target })
	if i < 0 {
		i, mounts = len(mounts), append(mounts, mount.Mount{Type: mount.TypeVolume, Target: stored.Target})
	}
	m := &mounts[i]
	if stored.Replica > 0 {
		m.Source = unnamed
	}
	if m.Type == mount.TypeVolume && !bare {
		options := engine.MustExist()
		if options.NoCopy = false; m.VolumeOptions != nil {
			options.NoCopy, options.Subpath = m.VolumeOptions.NoCopy, m.VolumeOptions.Subpath
		}
		m.VolumeOptions = options
	}
	return mounts
}

// Ties is where a service's tasks may run.
type Ties struct {
	// Nodes has their ids, and Others those of the rest. Swarm's constraints cannot say "or", so several nodes are given by the rest.
	Nodes, Others []string
	// MaxPerNode is 0 for the file's own limit.
	MaxPerNode int
	// Slots has each slot's node, for a service whose slots have volumes of their own.
	Slots []string
}

// own is what a spec had before it was tied or held.
type own struct {
	Placement        swarm.Placement
	Update, Rollback *swarm.UpdateConfig
}

// loosen returns a spec as it was before it was tied or held, and what to note on it for the next time.
func loosen(spec swarm.ServiceSpec) (_ swarm.ServiceSpec, note string) {
	spec = copyOf(spec)
	var was own
	if json.Unmarshal([]byte(spec.Labels[labelOwn]), &was) == nil {
		spec.TaskTemplate.Placement, spec.UpdateConfig, spec.RollbackConfig = &was.Placement, was.Update, was.Rollback
	}
	delete(spec.Labels, labelOwn)
	text, _ := json.Marshal(own{*spec.TaskTemplate.Placement, spec.UpdateConfig, spec.RollbackConfig}) // the API's types
	return spec, string(text)
}

// tie keeps a spec's tasks on their nodes, and has each stop before its successor starts. With no ties it only lets a held one go.
func tie(spec swarm.ServiceSpec, t *Ties) swarm.ServiceSpec {
	spec, note := loosen(spec)
	if t == nil {
		return spec
	}
	spec.Labels[labelOwn] = note
	placement := spec.TaskTemplate.Placement
	switch len(t.Nodes) {
	case 0:
		placement.Constraints = append(placement.Constraints, stopped)
	case 1:
		placement.Constraints = append(placement.Constraints, "node.id=="+t.Nodes[0])
	default:
		for _, other := range t.Others {
			placement.Constraints = append(placement.Constraints, "node.id!="+other)
		}
	}
	if t.MaxPerNode > 0 && spec.Mode.Replicated != nil {
		placement.MaxReplicas = uint64(t.MaxPerNode)
	}
	for _, config := range []*swarm.UpdateConfig{spec.UpdateConfig, spec.RollbackConfig} {
		if config != nil { // else it is the default
			config.Order = swarm.UpdateOrderStopFirst
		}
	}
	return spec
}

// hold has Swarm stop all of a spec's tasks at once. Unlike a scale of 0, that keeps their containers and logs.
func hold(spec swarm.ServiceSpec) swarm.ServiceSpec {
	spec = tie(spec, &Ties{})
	if spec.Mode.Replicated != nil || spec.Mode.Global != nil { // a job takes none
		spec.UpdateConfig = &swarm.UpdateConfig{Order: swarm.UpdateOrderStopFirst, FailureAction: swarm.UpdateFailureActionContinue}
	}
	return spec
}

func held(spec swarm.ServiceSpec) bool {
	return spec.TaskTemplate.Placement != nil && slices.Contains(spec.TaskTemplate.Placement.Constraints, stopped)
}

// tasksDigest changes when Swarm would replace a spec's tasks with others.
func tasksDigest(spec swarm.ServiceSpec) string {
	template := spec.TaskTemplate
	template.Placement, template.ForceUpdate = nil, 0
	return plan.Digest(digestOf(template), digestOf(spec.EndpointSpec))[:16]
}

// surroundings is a digest of the rest of a spec.
func surroundings(spec swarm.ServiceSpec) string {
	p := spec.TaskTemplate.Placement
	if p == nil {
		p = &swarm.Placement{}
	}
	return plan.Digest(digestOf(spec.Labels), fmt.Sprint(p.Constraints, p.MaxReplicas, replicas(spec.Mode)))
}
