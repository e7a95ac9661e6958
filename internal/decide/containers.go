package decide

import (
	"slices"
	"sync"

	"github.com/holdfast/holdfast/internal/facts"
	"github.com/holdfast/holdfast/internal/plan"
)

const storageChanged = "its storage changed"

func (d *deployer) planContainers() {
	byService := map[string][]facts.Container{}
	successors := sync.OnceValue(d.successors)
	for _, c := range d.Own() {
		s := d.Plan.Service(c.Service)
		switch {
		case c.Project != d.Project:
			d.Remove = append(d.Remove, c) // it has the project's former name
		case s == nil:
			d.planBystander(c, successors()[c.Service])
		case c.Replica > s.Scale:
			d.Remove = append(d.Remove, c)
		default:
			byService[c.Service] = append(byService[c.Service], c)
		}
	}
	reasons := map[string]string{}
	for i := range d.Plan.Services {
		d.whyReplace(&d.Plan.Services[i], byService, reasons)
	}
	for _, s := range d.Plan.Services {
		containers := byService[s.Name]
		if d.in.Scheduled != nil {
			d.Services = append(d.Services, d.planTasks(&s, containers))
			continue
		}
		step := ServiceStep{Name: s.Name, Action: Keep, Reason: reasons[s.Name]}
		restarts := slices.ContainsFunc(s.DependsOn, func(dep plan.Dependency) bool { return dep.Restart && reasons[dep.Service] != "" })
		switch {
		case len(containers) == 0 && s.Scale > 0 || s.Image == "":
			step = ServiceStep{Name: s.Name, Action: Create}
		case step.Reason != "":
			step.Action = Recreate
			d.Replace, d.Doomed = append(d.Replace, s.Name), append(d.Doomed, containers...)
		case len(containers) != s.Scale || slices.ContainsFunc(d.Remove, func(c facts.Container) bool { return c.Service == s.Name }):
			step.Action = Scale
		case restarts || slices.ContainsFunc(containers, func(c facts.Container) bool { return !c.Running || c.Restarting || c.Paused }):
			step.Action = Start
		}
		if step.Action != Recreate {
			// Docker ignores a start while a container waits, for up to a minute, to be restarted.
			d.Stop = append(d.Stop, Filter(containers, func(c facts.Container) bool { return c.Running && (restarts || c.Restarting) })...)
		}
		d.Services = append(d.Services, step)
	}
	d.Doomed = append(d.Doomed, d.Remove...)
	d.Stop = append(d.Stop, Filter(d.Doomed, running)...)
}

func running(c facts.Container) bool { return c.Running }

// planBystander decides on a container of a service that is not being deployed.
func (d *deployer) planBystander(c facts.Container, successor *plan.Service) {
	orphan := !slices.Contains(d.Plan.Known, c.Service)
	reason := ""
	switch {
	case orphan && d.in.RemoveOrphans:
		reason = "it is no longer in the file"
	case orphan && successor != nil:
		reason = "service " + successor.Name + " takes over its data"
	case slices.ContainsFunc(d.Retire, c.Uses):
		reason = "its data is being moved"
	case orphan:
		d.note("container %s is of a service that is no longer in the file; --remove-orphans removes it", c.Name)
	}
	if reason != "" {
		d.Remove = append(d.Remove, c)
		if step := (ServiceStep{c.Service, Remove, reason}); !slices.Contains(d.Services, step) {
			d.Services = append(d.Services, step)
		}
	}
}

// whyReplace returns why a service's containers must be made anew, or "".
func (d *deployer) whyReplace(s *plan.Service, byService map[string][]facts.Container, reasons map[string]string) string {
	reason, known := reasons[s.Name]
	if known {
		return reason
	}
	reasons[s.Name] = ""
	for _, c := range byService[s.Name] {
		if reason == "" {
			reason = d.outdated(s, c)
		}
	}
	for _, dep := range s.DependsOn {
		other := d.Plan.Service(dep.Service)
		if dep.Joined && reason == "" && len(byService[s.Name]) > 0 && (d.whyReplace(other, byService, reasons) != "" || len(byService[other.Name]) == 0) {
			reason = "it shares the namespaces or volumes of " + other.Name
		}
	}
	reasons[s.Name] = reason
	return reason
}

func (d *deployer) outdated(s *plan.Service, c facts.Container) string {
	token := d.Plan.Token(s, c.Replica)
	rescued, _, inLayer := SplitLayerPath(d.in.From)
	switch {
	case s.ImageID != "" && c.ImageID != s.ImageID || s.ImageID == "" && c.Image != s.Image:
		return "its image changed"
	case d.in.Outdated[c.ID] != "":
		return d.in.Outdated[c.ID]
	case slices.Contains(d.in.Force, s.Name):
		return "it was asked for"
	case inLayer && rescued == s.Name && d.in.To != "":
		return "its files are being moved"
	case token != "" && c.Token == "":
		return "it has no guard yet"
	case s.ImageID != "" && token != c.Token || MissingMount(d.Plan, s, c) != nil:
		return storageChanged
	}
	for _, m := range s.MountsOf(c.Replica) {
		// A running container still has the folder that the bind led to when it started.
		if m.Source.Kind == plan.KindBind && d.Plan.Volume(m.Source).Class.Durable() && d.Book.Record(m.Source).Live() && d.Volumes[m.Source] != Keep {
			return storageChanged
		}
	}
	return ""
}

// MissingMount returns a mount that the plan has and the container lacks, or nil.
func MissingMount(p *plan.Plan, s *plan.Service, c facts.Container) *plan.Mount {
	for _, want := range p.GuardedMounts(s, c.Replica) {
		// Some engines report a bind's source as a path of their own; the guard checks those.
		if !slices.ContainsFunc(c.Mounts, func(m plan.Mount) bool {
			return m.Target == want.Target && m.Source.Kind == want.Source.Kind && (m.Source == want.Source || m.Source.Kind == plan.KindBind && c.Token != "")
		}) {
			return &want
		}
	}
	return nil
}
