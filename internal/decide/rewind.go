package decide

import (
	"slices"

	"github.com/holdfast/holdfast/internal/facts"
	"github.com/holdfast/holdfast/internal/plan"
)

// stopForRewinds stops the containers that a restore reaches without their
// having its volumes: through a bind around or inside one, or through a service
// whose namespaces they share or that they restart with.
func (d *deployer) stopForRewinds() {
	if len(d.in.Rewind) == 0 {
		return
	}
	for more := true; more; {
		more = false
		for _, c := range d.Containers {
			if c.Role == "" && d.Owns(c) && c.Running && !has(d.Stop, c) && (slices.ContainsFunc(c.Mounts, d.seesRewind) || d.followsStop(c)) {
				d.Stop, more = append(d.Stop, c), true
			}
		}
	}
}

func (d *deployer) seesRewind(m plan.Mount) bool {
	at := m.Source.Name
	if m.Source.Kind == plan.KindVolume {
		at = d.World.Volumes[at].Device
	}
	return at != "" && !plan.IsSystem(at) && slices.ContainsFunc(d.in.Rewind, func(source plan.Source) bool {
		backing := d.Plan.Volume(source).Backing
		return backing != "" && (plan.Within(at, backing) || plan.Within(backing, at))
	})
}

func (d *deployer) followsStop(c facts.Container) bool {
	s := d.Plan.Service(c.Service)
	return s != nil && !c.OneOff && slices.ContainsFunc(s.DependsOn, func(dep plan.Dependency) bool {
		return (dep.Joined || dep.Restart) && slices.ContainsFunc(d.Stop, func(o facts.Container) bool { return o.Service == dep.Service && !o.OneOff })
	})
}
