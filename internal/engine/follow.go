package engine

import (
	"maps"
	"path"
	"slices"

	"github.com/compose-spec/compose-go/v2/types"
	"github.com/docker/compose/v5/pkg/api"

	"github.com/holdfast/holdfast/internal/plan"
)

// Follow changes a project that Parse returned to the name and folder of a
// plan, and to the new names of its sources.
func (p *Project) Follow(planned *plan.Plan, renamed map[plan.Source]plan.Source) {
	model, former := p.model, p.model.Name
	follow := func(kind plan.Kind, name *string) {
		if next, ok := renamed[plan.Source{Kind: kind, Name: *name}]; ok {
			*name = next.Name
		}
	}
	model.Name = planned.Owner.Project
	for key, n := range model.Networks {
		if !bool(n.External) && n.Name == former+"_"+key {
			n.Name = model.Name + "_" + key
			model.Networks[key] = n
		}
	}
	for key, v := range model.Volumes {
		if next, ok := renamed[plan.Bound(plan.BoundDevice(v.DriverOpts))]; ok {
			v.DriverOpts["device"] = next.Name
		}
		follow(plan.KindVolume, &v.Name)
		model.Volumes[key] = v
	}
	for name, s := range model.Services {
		if s.Build != nil && former != model.Name {
			s.Image = api.GetImageNameOrDefault(s, former)
		}
		for i, m := range s.Volumes {
			if m.Type == types.VolumeTypeBind {
				follow(plan.KindBind, &s.Volumes[i].Source)
			}
		}
		model.Services[name] = s
	}
	for key, secret := range model.Secrets {
		follow(plan.KindBind, &secret.File)
		model.Secrets[key] = secret
	}
	for key, config := range model.Configs {
		follow(plan.KindBind, &config.File)
		model.Configs[key] = config
	}
	if p.Explicit = planned.Explicit; p.Root != planned.Root {
		p.moveFolder(planned.Root)
	}
}

func (p *Project) moveFolder(root string) {
	moved := func(file string) string {
		if rel, inside := plan.Below(p.model.WorkingDir, file); inside {
			return path.Join(root, rel)
		}
		return file
	}
	for i, file := range p.model.ComposeFiles {
		p.model.ComposeFiles[i] = moved(file)
	}
	kept := map[string][]byte{}
	for file, data := range p.kept {
		kept[moved(file)] = data
	}
	p.Root, p.model.WorkingDir, p.kept, p.sources = root, root, kept, slices.Sorted(maps.Keys(kept))
}
