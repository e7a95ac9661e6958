package point

import (
	"cmp"
	"path"

	"github.com/holdfast/holdfast/internal/plan"
)

// Rehome is Follow for a project that is recovered into the folder root. files is
// the plan of the Compose files there, or nil. Binds follow the folder unless those name the old path.
func (m *Manifest) Rehome(project, root string, files *plan.Plan) map[plan.Source]plan.Source {
	now := &plan.Plan{Root: root, Explicit: cmp.Or(files, m.Plan).Explicit}
	if files != nil {
		now.Volumes = append(now.Volumes, files.Volumes...)
	}
	for _, v := range m.Plan.Volumes {
		if rel, inside := plan.Below(m.Plan.Root, v.Backing); inside && v.Backing != "" && root != m.Plan.Root {
			now.Volumes = append(now.Volumes, plan.Volume{Backing: path.Join(root, rel)})
		}
	}
	renamed := m.Follow(project, now)
	m.Plan.Root, m.Plan.Explicit = now.Root, now.Explicit
	return renamed
}
