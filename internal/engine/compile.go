package engine

import (
	"cmp"
	"context"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/compose-spec/compose-go/v2/types"
	"github.com/docker/compose/v5/pkg/api"
	"github.com/docker/compose/v5/pkg/compose"
	"github.com/moby/moby/client"

	"github.com/holdfast/holdfast/internal/compile"
	"github.com/holdfast/holdfast/internal/facts"
	"github.com/holdfast/holdfast/internal/plan"
)

// WritableBinds lists the host paths that any service can write to. Those that
// are not selected count too, so that a profile changes no class.
func (p *Project) WritableBinds() []string {
	var binds []string
	for _, s := range p.model.AllServices() {
		for _, m := range s.Volumes {
			if m.Type == types.VolumeTypeBind && !m.ReadOnly {
				binds = append(binds, path.Clean(m.Source))
			}
		}
	}
	slices.Sort(binds)
	return slices.Compact(binds)
}

// Dormant returns the volumes and binds of each service that is not selected.
func (p *Project) Dormant() map[string][]plan.Source {
	dormant := map[string][]plan.Source{}
	for name, s := range p.model.DisabledServices {
		dormant[name] = nil
		for _, m := range s.Volumes {
			if m.Type == types.VolumeTypeBind {
				dormant[name] = append(dormant[name], plan.Bound(path.Clean(m.Source)))
			} else if v, named := p.model.Volumes[m.Source]; named {
				dormant[name] = append(dormant[name], plan.Named(v.Name))
			}
		}
	}
	return dormant
}

// withLenders returns the selected services, and those whose volumes they
// borrow, which --no-deps leaves out.
func (p *Project) withLenders() types.Services {
	services := types.Services{}
	var add func(s types.ServiceConfig)
	add = func(s types.ServiceConfig) {
		services[s.Name] = s
		for _, from := range s.VolumesFrom {
			name, _, _ := strings.Cut(from, ":")
			if lender, left := p.model.DisabledServices[name]; left && services[name].Name == "" {
				add(lender)
			}
		}
	}
	for _, s := range p.model.Services {
		add(s)
	}
	return services
}

// written returns the contents of the configs and secrets that Compose writes
// into a service's containers. Its own hash leaves them out.
func (p *Project) written(s types.ServiceConfig) []string {
	var contents []string
	add := func(file types.FileObjectConfig) {
		if text := cmp.Or(file.Content, p.model.Environment[file.Environment]); text != "" {
			contents = append(contents, text)
		}
	}
	for _, ref := range s.Configs {
		add(types.FileObjectConfig(p.model.Configs[ref.Source]))
	}
	for _, ref := range s.Secrets {
		add(types.FileObjectConfig(p.model.Secrets[ref.Source]))
	}
	return contents
}

// Images lists the images that the selected services run, mount or borrow volumes from.
func (p *Project) Images() []string {
	var names []string
	for _, s := range p.withLenders() {
		if s.Provider == nil {
			names = append(names, api.GetImageNameOrDefault(s, p.model.Name))
		}
		names = append(names, mountedImages(s)...)
	}
	slices.Sort(names)
	return slices.Compact(names)
}

func mountedImages(s types.ServiceConfig) []string {
	var names []string
	for _, m := range s.Volumes {
		if m.Type == types.VolumeTypeImage {
			names = append(names, m.Source)
		}
	}
	return names
}

// Refreshes reports whether a deploy pulls or builds even when every image is there.
func (p *Project) Refreshes() bool {
	for _, s := range p.model.Services {
		policy, _, _ := s.GetPullPolicy()
		if policy == types.PullPolicyAlways || policy == types.PullPolicyRefresh || policy == types.PullPolicyBuild && !p.noBuild {
			return true
		}
	}
	return false
}

// Compile returns the project's plan, given those of its images that are present.
func (p *Project) Compile(images map[string]*facts.Image, tracked map[string]bool, containers []facts.Container) (*plan.Plan, error) {
	services := map[string]compile.Service{}
	for name, s := range p.withLenders() {
		config, err := compose.ServiceHash(s)
		if err != nil {
			return nil, err
		}
		for _, content := range p.written(s) {
			config = plan.Digest(config, content)
		}
		for _, mounted := range mountedImages(s) {
			if image := images[mounted]; image != nil {
				config = plan.Digest(config, image.ID)
			}
		}
		if p.manifest != nil {
			config = s.Labels[facts.LabelSettings]
		}
		image := api.GetImageNameOrDefault(s, p.model.Name)
		services[name] = compile.Service{Config: config, ImageName: image, Image: images[image]}
	}
	return compile.Compile(compile.Input{
		Folder: p.stackFolder, Project: p.model, Root: p.Root, Explicit: p.Explicit, Lineage: p.lineage, Cloned: p.cloned, Order: p.order, Declared: p.declared,
		Services: services, Tracked: tracked, Containers: containers,
	})
}

// Drift is how what runs differs from a project, apart from storage and images.
type Drift struct {
	// Outdated maps a container's id to why it must be replaced.
	Outdated map[string]string
	// MissingNetworks lists external networks that do not exist.
	MissingNetworks []string
	// ChangedNetworks maps the id of each network that must be made anew to its name.
	ChangedNetworks map[string]string
	// Scheduled is as in decide.Input.
	Scheduled map[string]string
}

// Drift compares the project's containers with its settings and networks.
func (e *Engine) Drift(ctx context.Context, p *Project, compiled *plan.Plan, containers []facts.Container) (Drift, error) {
	networks, err := e.raw.NetworkList(ctx, client.NetworkListOptions{})
	if err != nil {
		return Drift{}, err
	}
	drift := Drift{Outdated: map[string]string{}, ChangedNetworks: map[string]string{}}
	current := map[string]string{} // the id of each network that is as the file says
	for key, want := range p.usedNetworks() {
		hash, err := compose.NetworkHash(&want)
		if err != nil {
			return Drift{}, err
		}
		for _, n := range networks.Items {
			has := n.Labels[api.ConfigHashLabel]
			if (n.Name == want.Name || n.ID == want.Name) && (bool(want.External) || has == "" || has == hash) {
				current[key] = n.ID
			} else if n.Name == want.Name && n.Labels[api.ProjectLabel] == p.model.Name {
				drift.ChangedNetworks[n.ID] = n.Name
			}
		}
		if bool(want.External) && current[key] == "" {
			drift.MissingNetworks = append(drift.MissingNetworks, want.Name)
		}
	}
	for _, c := range containers {
		s, selected := p.model.Services[c.Service]
		if !selected || c.Project != p.model.Name || c.OneOff {
			continue
		}
		if !p.settingsMatch(s, compiled.Service(s.Name), c, containers) {
			drift.Outdated[c.ID] = "its settings changed"
		}
		for key := range s.Networks {
			// A stopped container lists no ids on some engines.
			if current[key] == "" || c.Running && !c.Restarting && !slices.Contains(c.Networks, current[key]) {
				drift.Outdated[c.ID] = "its networks changed"
			}
		}
	}
	return drift, nil
}

func (p *Project) usedNetworks() types.Networks {
	used := maps.Clone(p.model.Networks)
	maps.DeleteFunc(used, func(key string, _ types.NetworkConfig) bool {
		for _, s := range p.model.Services {
			if _, joins := s.Networks[key]; joins {
				return false
			}
		}
		return true
	})
	return used
}

// settingsMatch goes by Compose's own hash for a container that plain Compose
// made, and for one that joins another: that hash has the other's id in it.
func (p *Project) settingsMatch(s types.ServiceConfig, planned *plan.Service, c facts.Container, containers []facts.Container) bool {
	joined := slices.ContainsFunc(planned.DependsOn, func(d plan.Dependency) bool { return d.Joined })
	if c.Settings != "" && (c.Settings != planned.Config || !joined) {
		return c.Settings == planned.Config
	}
	first := func(service string) string {
		var id, name string
		for _, other := range containers {
			if other.Project == p.model.Name && other.Service == service && !other.OneOff && (id == "" || other.Name < name) {
				id, name = other.ID, other.Name
			}
		}
		return id
	}
	for _, mode := range []*string{&s.NetworkMode, &s.Ipc, &s.Pid} {
		if service, ok := strings.CutPrefix(*mode, types.ServicePrefix); ok {
			*mode = types.ContainerPrefix + first(service)
		}
	}
	s.VolumesFrom = slices.Clone(s.VolumesFrom)
	for i, from := range s.VolumesFrom {
		if fields := strings.Split(from, ":"); fields[0] == "container" && len(fields) > 1 {
			s.VolumesFrom[i] = fields[1]
		} else {
			s.VolumesFrom[i] = first(fields[0])
		}
	}
	hash, err := compose.ServiceHash(s)
	return err == nil && hash == c.Config
}
