package swarm

import (
	"cmp"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"
	"text/template"

	"github.com/compose-spec/compose-go/v2/types"
	"github.com/moby/moby/api/types/mount"

	"github.com/holdfast/holdfast/internal/engine"
	"github.com/holdfast/holdfast/internal/facts"
	"github.com/holdfast/holdfast/internal/fault"
	"github.com/holdfast/holdfast/internal/layout"
	"github.com/holdfast/holdfast/internal/plan"
	"github.com/holdfast/holdfast/internal/point"
)

// perTask stands for what differs with every task. Storage with it in its name is new each time, and so not kept.
const perTask = "HOLDFASTTASK"

// networkFileSystems are the types of a local volume that every node reaches alike.
var networkFileSystems = []string{"nfs", "nfs4", "cifs", "smb3", "ceph", "glusterfs", "lustre"}

// marked expands Swarm's templates in a source's name, with marks for the slot and the node.
func (s *Service) marked(name string) (string, error) {
	slot := layout.SlotMark
	if s.Global() {
		slot = layout.NodeIDMark
	}
	var scope struct {
		Service struct {
			Name   string
			Labels map[string]string
		}
		Node struct{ ID, Hostname string }
		Task struct{ ID, Name, Slot string }
	}
	scope.Service.Name, scope.Service.Labels, scope.Node.ID, scope.Node.Hostname = s.Spec.Name, s.Spec.Labels, layout.NodeIDMark, layout.NodeNameMark
	scope.Task.ID, scope.Task.Name, scope.Task.Slot = perTask, perTask, slot
	var text strings.Builder
	parsed, err := template.New("").Option("missingkey=error").Parse(name)
	if err == nil {
		err = parsed.Execute(&text, scope)
	}
	if err != nil {
		return "", fault.Inputf("service %s: the template in %s may use the service's name and labels, the node's id and host name, and the task: %w", s.Name, name, err)
	}
	return text.String(), nil
}

// builder makes a Compose project of tasks, with no more of each than bears on its storage.
type builder struct {
	*Manifest
	model    *types.Project
	declared map[string]bool
	// name fills the marks in, and owns says whether a source, with only its slot filled in, is the project's.
	name func(marked string, slot int) string
	owns func(plan.Source) bool
	// class, if set, is given to all that is kept.
	class plan.Class
	// barred services keep only those variables that name a path in their mounts.
	barred []string
}

func (m *Manifest) builder(name string) *builder {
	return &builder{
		Manifest: m, model: &types.Project{Name: name, Services: types.Services{}, Volumes: types.Volumes{}}, declared: map[string]bool{},
		name: func(marked string, _ int) string { return marked }, owns: func(plan.Source) bool { return true },
	}
}

// elsewhere is a mount that claims its path, and that package compile otherwise passes over.
func elsewhere(target string) types.ServiceVolumeConfig {
	return types.ServiceVolumeConfig{Type: types.VolumeTypeCluster, Source: "elsewhere", Target: target}
}

func serviceConfig(name, image, settings string) (s types.ServiceConfig) {
	s.Name, s.Image, s.PullPolicy, s.Labels = name, image, types.PullPolicyNever, types.Labels{facts.LabelSettings: settings}
	return s
}

// add adds a task. stores are its service's, of which those that the project does not own are left out.
func (b *builder) add(task string, stores []layout.Store) error {
	name, slot := plan.SplitTask(task)
	s := b.Service(name)
	spec := s.Spec.TaskTemplate.ContainerSpec
	config := serviceConfig(task, s.Pinned(), b.Settings(name))
	config.Hostname, config.ContainerName = spec.Hostname, fmt.Sprintf("%s-%s-%d", b.Stack, name, slot)
	config.Environment, config.Extensions = types.NewMappingWithEquals(spec.Env), types.Extensions(s.Choice)
	if slices.Contains(b.barred, name) {
		maps.DeleteFunc(config.Environment, func(_ string, value *string) bool {
			return value == nil || !slices.ContainsFunc(stores, func(s layout.Store) bool { return plan.Within(*value, s.Target) })
		})
	}
	if slot > max(1, s.Replicas()) {
		config.Scale = new(0)
	}
	var foreign []string
	for _, store := range stores {
		if store.Source.Name = layout.ForSlot(store.Source.Name, slot); !b.owns(store.Source) {
			foreign, config.Volumes = append(foreign, store.Target), append(config.Volumes, elsewhere(store.Target))
		}
	}
	config.Extensions = withoutPaths(config.Extensions, func(p string) bool {
		return slices.Contains(foreign, p) || b.class != "" && slices.ContainsFunc(stores, func(s layout.Store) bool { return s.Target == p })
	})
	for i, m := range spec.Mounts {
		if slices.Contains(foreign, path.Clean(m.Target)) {
			continue
		}
		marked, err := s.marked(m.Source)
		if err != nil {
			return err
		}
		kept := slices.ContainsFunc(stores, func(s layout.Store) bool { return s.Target == path.Clean(m.Target) })
		config.Volumes = append(config.Volumes, b.mount(m, s.Mounts[i], marked, slot, kept))
	}
	for _, secret := range spec.Secrets {
		config.Tmpfs = append(config.Tmpfs, within("/run/secrets", secret.File.Name))
	}
	for _, ref := range spec.Configs {
		if ref.File != nil {
			config.Tmpfs = append(config.Tmpfs, within("/", ref.File.Name))
		}
	}
	b.model.Services[task] = config
	return nil
}

func within(dir, file string) string {
	if path.IsAbs(file) {
		return file
	}
	return path.Join(dir, file)
}

// withoutPaths returns a service's extensions less some paths in the lists of x-holdfast.
func withoutPaths(extensions types.Extensions, drop func(string) bool) types.Extensions {
	lists, ok := extensions[extension].(map[string]any)
	if !ok {
		return extensions
	}
	lists, extensions = maps.Clone(lists), maps.Clone(extensions)
	for class, value := range lists {
		if paths, ok := value.([]any); ok {
			lists[class] = slices.DeleteFunc(slices.Clone(paths), func(p any) bool { text, _ := p.(string); return drop(path.Clean(text)) })
		}
	}
	extensions[extension] = lists
	return extensions
}

func (b *builder) mount(m mount.Mount, more Mount, marked string, slot int, kept bool) types.ServiceVolumeConfig {
	config := types.ServiceVolumeConfig{Type: string(m.Type), Source: b.name(marked, slot), Target: m.Target, ReadOnly: m.ReadOnly, Extensions: types.Extensions(more.Choice)}
	forced := types.Extensions{extension: map[string]any{"class": string(b.class)}}
	if kept && b.class != "" {
		config.Extensions = forced
	}
	switch {
	case strings.Contains(marked, perTask):
		return elsewhere(m.Target)
	case m.Type == mount.TypeBind:
		config.Bind = &types.ServiceVolumeBind{CreateHostPath: false} // Swarm makes no folder
	case m.Type == mount.TypeVolume && more.Key != "":
		v, options := b.Volumes[more.Key], m.VolumeOptions
		volume := types.VolumeConfig{Name: config.Source, External: types.External(v.External), Labels: options.Labels, Extensions: types.Extensions(v.Choice)}
		if options.DriverConfig != nil {
			volume.Driver, volume.DriverOpts = options.DriverConfig.Name, options.DriverConfig.Options
		}
		if kept && b.class != "" {
			volume.Extensions = forced
		}
		if marked == m.Source { // else one key stands for several volumes
			config.Source = more.Key
		}
		config.Volume = &types.ServiceVolumeVolume{Subpath: options.Subpath}
		b.model.Volumes[config.Source], b.declared[config.Source] = volume, v.Declared
	}
	return config
}

// Whole returns the stack as one project, with marks in its names.
func (m *Manifest) Whole(folder string) (*engine.Project, error) {
	b := m.builder(m.Stack)
	b.model.WorkingDir = folder
	for _, s := range m.Services {
		if err := b.add(s.Name, nil); err != nil {
			return nil, err
		}
	}
	return engine.NewPart(b.model, b.declared, []byte("{}"), folder), nil
}

// Redact takes the stack's secrets out of what one of its tasks printed.
func (m *Manifest) Redact(text string) string {
	b := m.builder(m.Stack)
	b.model.Secrets, b.model.Environment = types.Secrets{}, types.Mapping{}
	for _, s := range m.Secrets {
		b.model.Secrets[s.Name], b.model.Environment[s.Name] = types.SecretConfig{Environment: s.Name}, string(s.Data)
	}
	for _, s := range m.Services {
		config := serviceConfig(s.Name, "", "")
		config.Environment = types.NewMappingWithEquals(s.Spec.TaskTemplate.ContainerSpec.Env)
		b.model.Services[s.Name] = config
	}
	return engine.NewPart(b.model, nil, nil, "").Redact(text)
}

// Stores returns what each service keeps, going by a plan of the whole.
func (m *Manifest) Stores(whole *plan.Plan) map[string][]layout.Store {
	shared := map[string]bool{}
	for _, s := range m.Services {
		for i, mount := range s.Spec.TaskTemplate.ContainerSpec.Mounts {
			marked, _ := s.marked(mount.Source) // Whole has checked it
			remote := mount.VolumeOptions != nil && mount.VolumeOptions.DriverConfig != nil && slices.Contains(networkFileSystems, mount.VolumeOptions.DriverConfig.Options["type"])
			said := cmp.Or(storage(s.Mounts[i].Choice), storage(m.Volumes[s.Mounts[i].Key].Choice))
			shared[path.Clean(marked)] = shared[path.Clean(marked)] || said == "shared" || said == "" && remote
		}
	}
	stores := map[string][]layout.Store{}
	for _, s := range whole.Services {
		for _, mount := range layout.Stored(whole, &s) {
			store := layout.Store{Source: mount.Source, Target: mount.Target, Unnamed: mount.Replica > 0, Shared: shared[mount.Source.Name]}
			if store.Unnamed {
				store.Source.Name = whole.Owner.UnnamedPattern(s.Name, layout.SlotMark, mount.Target)
			}
			stores[s.Name] = append(stores[s.Name], store)
		}
	}
	return stores
}

func storage(c Choice) string {
	settings, _ := c[extension].(map[string]any)
	text, _ := settings["storage"].(string)
	return text
}

// Share says which part of a stack is wanted as a project.
type Share struct {
	Part   *layout.Part
	At     layout.Home
	Stores map[string][]layout.Store
	// Guest keeps the storage out of this node's restore points.
	Guest bool
	// Images are those of services without data, for the part to keep copies of.
	Images []string
	// Folder has the stack's files.
	Folder string
	// Key keeps other services' settings from the node, and those of the Barred ones, which may not run there.
	Key    point.StackKey
	Barred []string
}

// Project returns a part as the project that its node deploys.
func (m *Manifest) Project(share Share) (*engine.Project, error) {
	b := m.builder(share.Part.Name)
	b.model.WorkingDir = plan.PartRoot(share.Part.Name)
	b.name = func(marked string, slot int) string { return layout.ForNode(layout.ForSlot(marked, slot), share.At) }
	b.owns = func(source plan.Source) bool { return slices.Contains(share.Part.Volumes, source) }
	b.barred = share.Barred
	if share.Guest {
		b.class = plan.Bulk
	}
	var services []string
	for _, task := range share.Part.Tasks(share.At.Node) {
		if service, _ := plan.SplitTask(task); m.Service(service) != nil {
			if !slices.Contains(share.Barred, service) {
				services = append(services, service)
			}
			if err := b.add(task, share.Stores[service]); err != nil {
				return nil, err
			}
		}
	}
	witness := func(of, image, settings string) {
		s := serviceConfig(plan.Witness(of), image, settings)
		if s.Scale = new(0); image == "" {
			s.Provider = &types.ServiceProviderConfig{Type: "swarm"}
		}
		b.model.Services[s.Name] = s
	}
	// With this, a change to any service is one to every part, and each takes a restore point.
	witness("", "", m.Digest())
	// A change of replicas, placement, labels or key needs no restore point, but the next one must have it. So it alters the plan, and no settings.
	all := b.model.Services[plan.Witness("")]
	all.Extensions = types.Extensions{extension: map[string]any{"ephemeral": []any{"/" + digestOf(m.Services) + share.Key.ID()}}}
	b.model.Services[all.Name] = all
	for _, id := range share.Images {
		witness(strings.TrimPrefix(id, "sha256:"), id, id)
	}
	manifest, err := m.envelop(services, share.Key)
	return engine.NewPart(b.model, b.declared, manifest, share.Folder), err
}
