package compile

import (
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/compose-spec/compose-go/v2/types"

	"github.com/holdfast/holdfast/internal/facts"
	"github.com/holdfast/holdfast/internal/plan"
)

// mountList collects one service's mounts. The first to claim a target wins,
// in Docker's own order: the file, then volumes_from, then the image.
type mountList struct {
	*compiler
	config    types.ServiceConfig
	scale     int
	paths     map[string]plan.Class
	claimed   map[string]bool
	mounts    []plan.Mount
	ephemeral []string
}

// mounts returns a service's mounts and its ephemeral paths. borrowers are the
// services that led here through volumes_from.
func (c *compiler) mounts(config types.ServiceConfig, scale int, borrowers []string) ([]plan.Mount, []string, error) {
	paths, err := pathChoices(config)
	if err != nil {
		return nil, nil, err
	}
	if err := c.checkChosenPaths(config, paths); err != nil {
		return nil, nil, err
	}
	l := mountList{compiler: c, config: config, scale: scale, paths: paths, claimed: map[string]bool{}}
	for _, target := range tmpfsTargets(config) {
		l.claimed[target], l.paths[target] = true, plan.Ephemeral
	}
	for _, m := range config.Volumes {
		l.addDeclared(m)
	}
	l.addFiles()
	for _, from := range config.VolumesFrom {
		if err := l.borrow(from, append(borrowers, config.Name)); err != nil {
			return nil, nil, err
		}
	}
	if image := c.Services[config.Name].Image; image != nil {
		for _, target := range image.Volumes {
			if !l.claimed[target] {
				l.addUnnamed(target, plan.FromImage, false)
			}
		}
		// A sealed image asks only that its paths lie in some mount.
		for _, target := range image.Durable {
			if !plan.Within(target, slices.Collect(maps.Keys(l.claimed))...) {
				l.addUnnamed(target, plan.FromImage, false)
			}
		}
	}
	for _, target := range slices.Sorted(maps.Keys(l.paths)) {
		if l.paths[target] == plan.Ephemeral {
			l.ephemeral = append(l.ephemeral, target)
		}
	}
	return l.mounts, l.ephemeral, nil
}

// checkChosenPaths rejects a durable class for a path at which the service has
// no storage of its own, since nothing there would be kept.
func (c *compiler) checkChosenPaths(config types.ServiceConfig, paths map[string]plan.Class) error {
	image := c.Services[config.Name].Image
	if image == nil {
		return nil // it may yet declare any path
	}
	for _, target := range slices.Sorted(maps.Keys(paths)) {
		stored := slices.Contains(image.Volumes, target) || slices.Contains(image.Durable, target)
		for _, m := range config.Volumes {
			if path.Clean(m.Target) == target {
				stored = m.Type == types.VolumeTypeBind || m.Type == types.VolumeTypeVolume
			}
		}
		if paths[target].Durable() && (!stored || slices.Contains(tmpfsTargets(config), target)) {
			return fmt.Errorf("%s makes %s %s, but the service has no volume or bind of its own there", extension, target, paths[target])
		}
	}
	return nil
}

func tmpfsTargets(config types.ServiceConfig) []string {
	targets := make([]string, len(config.Tmpfs))
	for i, spec := range config.Tmpfs {
		target, _, _ := strings.Cut(spec, ":")
		targets[i] = path.Clean(target)
	}
	return targets
}

func (l *mountList) add(v plan.Volume, m plan.Mount) {
	l.claimed[m.Target] = true
	m.Source = v.Source
	l.mounts = append(l.mounts, m)
	if key := (listing{v.Source, v.Key}); !l.listed[key] {
		l.listed[key] = true
		l.plan.Volumes = append(l.plan.Volumes, v)
	}
}

func (l *mountList) addDeclared(m types.ServiceVolumeConfig) {
	mount := plan.Mount{Target: path.Clean(m.Target), ReadOnly: m.ReadOnly}
	l.claimed[mount.Target] = true
	switch {
	case m.Type == types.VolumeTypeTmpfs:
		l.paths[mount.Target] = plan.Ephemeral
	case m.Type == types.VolumeTypeBind:
		l.add(l.bind(m.Source, m.Bind != nil && !bool(m.Bind.CreateHostPath)), mount)
	case m.Type == types.VolumeTypeVolume && m.Source == "":
		l.addUnnamed(mount.Target, plan.Anonymous, m.ReadOnly)
	case m.Type == types.VolumeTypeVolume:
		if m.Volume != nil && m.Volume.Subpath != "" {
			mount.Subpath = path.Clean(m.Volume.Subpath)
		}
		l.add(l.named(m.Source), mount)
	}
}

// addFiles adds the secrets and configs that Compose mounts or writes.
func (l *mountList) addFiles() {
	add := func(dir string, ref types.FileReferenceConfig, file string) {
		target := ref.Target
		if target == "" {
			target = ref.Source
		}
		if !path.IsAbs(target) {
			target = path.Join(dir, target)
		}
		switch target = path.Clean(target); {
		case l.claimed[target]:
		case file == "":
			l.paths[target] = plan.Ephemeral // written into the container at each start
		default:
			l.add(l.bind(file, true), plan.Mount{Target: target, ReadOnly: true})
		}
	}
	for _, ref := range l.config.Secrets {
		add("/run/secrets", types.FileReferenceConfig(ref), l.Project.Secrets[ref.Source].File)
	}
	for _, ref := range l.config.Configs {
		add("/", types.FileReferenceConfig(ref), l.Project.Configs[ref.Source].File)
	}
}

// addUnnamed gives each replica a volume of its own. An ephemeral one is left
// to Docker, and one that nobody can write is only a view of the image.
func (l *mountList) addUnnamed(target string, origin plan.Origin, readOnly bool) {
	class, chosen := l.paths[target]
	if class == plan.Ephemeral || readOnly {
		return
	} else if !chosen {
		class = plan.Data
	}
	for replica := 1; replica <= l.scale; replica++ {
		source := plan.Named(l.plan.Owner.UnnamedVolume(l.config.Name, replica, target))
		l.add(plan.Volume{Source: source, Origin: origin, Class: class, Chosen: chosen}, plan.Mount{Target: target, Replica: replica})
	}
}

func (l *mountList) borrow(from string, borrowers []string) error {
	fields := strings.Split(from, ":")
	if fields[0] == "container" && len(fields) > 1 {
		// Those mounts are another's. They only keep the image's paths from being named.
		for _, c := range l.Containers {
			if c.Name == fields[1] || strings.HasPrefix(c.ID, fields[1]) {
				l.claim(c)
			}
		}
		return nil
	}
	lender, known := l.Project.AllServices()[fields[0]]
	if !known || slices.Contains(borrowers, lender.Name) {
		return fmt.Errorf("volumes_from names %s, which is no service, or borrows from this one", fields[0])
	}
	lent, _, err := l.compiler.mounts(lender, min(1, lender.GetScale()), borrowers)
	for _, m := range lent {
		if !l.claimed[m.Target] {
			l.claimed[m.Target] = true
			m.Replica, m.Lender = 0, lender.Name
			l.mounts = append(l.mounts, m)
		}
	}
	return err
}

func (l *mountList) claim(c facts.Container) {
	for _, m := range c.Mounts {
		l.claimed[m.Target] = true
	}
}

// checkKeys holds every key under volumes: to the rules for names, also those
// of services that are not deployed now.
func (c *compiler) checkKeys() error {
	all := plan.Plan{Owner: c.plan.Owner}
	for _, key := range c.Project.VolumeNames() {
		all.Volumes = append(all.Volumes, c.named(key))
	}
	for _, v := range c.plan.Volumes {
		if v.Key == "" {
			all.Volumes = append(all.Volumes, v)
		}
	}
	return all.Validate()
}
