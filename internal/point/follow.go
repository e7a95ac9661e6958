package point

import (
	"path"

	"github.com/holdfast/holdfast/internal/plan"
)

// Follow rewrites a manifest from before `mv` gave the project another name or
// folder, so that it describes the same storage as it is called now. It returns
// the sources that have a new name. now is the current plan, and may be nil.
func (m *Manifest) Follow(project string, now *plan.Plan) map[plan.Source]plan.Source {
	then := m.Plan
	owner := plan.Owner{Project: project, Lineage: then.Owner.Lineage}
	renamed := renames(then, owner, now)
	if owner == then.Owner && len(renamed) == 0 {
		return nil
	}
	if then.Owner = owner; now != nil {
		then.Root, then.Explicit = now.Root, now.Explicit
	}
	follow := func(source *plan.Source) {
		if next, ok := renamed[*source]; ok {
			*source = next
		}
	}
	move := func(v *plan.Volume) {
		follow(&v.Source)
		if next, ok := renamed[plan.Bound(v.Backing)]; ok {
			v.Backing = next.Name
		}
	}
	for i := range then.Volumes {
		move(&then.Volumes[i])
	}
	for _, s := range then.Services {
		for i := range s.Mounts {
			follow(&s.Mounts[i].Source)
		}
	}
	for i := range m.Volumes {
		m.Volumes[i].folder = m.Volumes[i].Name()
		move(&m.Volumes[i].Volume)
	}
	return renamed
}

func renames(then *plan.Plan, owner plan.Owner, now *plan.Plan) map[plan.Source]plan.Source {
	renamed := map[plan.Source]plan.Source{}
	// A host path has moved with the folder only if the project uses the new one in its place.
	uses := map[string]bool{}
	if now != nil {
		for _, v := range now.Volumes {
			uses[v.Backing] = v.Backing != ""
		}
	}
	for _, v := range then.Volumes {
		if rel, inside := plan.Below(then.Root, v.Backing); v.Backing != "" && inside && now != nil && !uses[v.Backing] && uses[path.Join(now.Root, rel)] {
			renamed[plan.Bound(v.Backing)] = plan.Bound(path.Join(now.Root, rel))
		}
		if v.Origin == plan.Derived && owner != then.Owner {
			renamed[v.Source] = plan.Named(owner.DerivedName(v.Key))
		}
	}
	for _, s := range then.Services {
		for _, m := range s.Mounts {
			if owner != then.Owner && m.Source == plan.Named(then.Owner.UnnamedVolume(s.Name, m.Replica, m.Target)) {
				renamed[m.Source] = plan.Named(owner.UnnamedVolume(s.Name, m.Replica, m.Target))
			}
		}
	}
	return renamed
}
