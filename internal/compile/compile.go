// Package compile turns a Compose project and facts about its images into a
// plan. It reads no file and asks no engine.
package compile

import (
	"cmp"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/compose-spec/compose-go/v2/types"

	"github.com/holdfast/holdfast/internal/facts"
	"github.com/holdfast/holdfast/internal/fault"
	"github.com/holdfast/holdfast/internal/plan"
)

// Input is all that a plan is compiled from.
type Input struct {
	// Project has the services to deploy enabled, and keeps every volume.
	Project  *types.Project
	Root     string
	Explicit bool
	// Folder has the files of a stack's part, whose Root is no folder.
	Folder string
	// Lineage is empty for main. Cloned is as in the plan.
	Lineage string
	Cloned  bool
	// Order lists the services as the files do.
	Order []string
	// Declared holds the keys under volumes: that have a name: of their own.
	Declared map[string]bool
	// Services is keyed by name, and covers the enabled services.
	Services map[string]Service
	// Tracked holds the binds of files that git tracks.
	Tracked map[string]bool
	// Containers are looked at for `volumes_from: container:`.
	Containers []facts.Container
}

// Service is what the engine knows of a service.
type Service struct {
	// Config is a digest of its settings.
	Config    string
	ImageName string
	// Image is nil while the image is absent.
	Image *facts.Image
}

type compiler struct {
	Input
	plan plan.Plan
	// choices holds what x-holdfast says of each source, in any service.
	choices map[plan.Source]choice
	written map[plan.Source]bool
	// listed keeps two keys with one name apart, so that validation sees both.
	listed map[listing]bool
}

type listing struct {
	source plan.Source
	key    string
}

// Compile returns a valid plan, or an error that is fault.ErrInput.
func Compile(in Input) (*plan.Plan, error) {
	c := compiler{Input: in, choices: map[plan.Source]choice{}, written: map[plan.Source]bool{}, listed: map[listing]bool{}}
	c.plan = plan.Plan{
		Owner: plan.Owner{Project: in.Project.Name, Lineage: cmp.Or(in.Lineage, plan.MainLineage)},
		Root:  in.Root, Explicit: in.Explicit, Cloned: in.Cloned, Known: inOrder(in.Project.AllServices(), in.Order),
	}
	if err := c.compile(); err != nil {
		return nil, fault.As(fault.ErrInput, err)
	}
	return &c.plan, nil
}

func (c *compiler) compile() error {
	if err := c.readChoices(); err != nil {
		return err
	}
	c.plan.Shape = c.shape()
	for _, name := range inOrder(c.Project.Services, c.Order) {
		service, err := c.service(c.Project.Services[name])
		if err != nil {
			return fmt.Errorf("service %s: %w", name, err)
		}
		c.plan.Services = append(c.plan.Services, service)
	}
	if err := c.checkKeys(); err != nil {
		return err
	}
	return c.plan.Validate()
}

// inOrder lists services as the files do; those of included files come last.
func inOrder(services types.Services, order []string) []string {
	rank := func(name string) int { return cmp.Or(slices.Index(order, name)+1, len(order)+1) }
	names := slices.Sorted(maps.Keys(services))
	slices.SortStableFunc(names, func(a, b string) int { return rank(a) - rank(b) })
	return names
}

func (c *compiler) service(config types.ServiceConfig) (plan.Service, error) {
	known := c.Services[config.Name]
	s := plan.Service{Name: config.Name, Image: known.ImageName, Config: known.Config, Scale: config.GetScale()}
	if s.Scale < 0 || s.Scale > plan.MaxContainers {
		return s, nil // Validate names the limit
	}
	if config.Provider != nil {
		s.Image, s.Scale = "", 0
	}
	check := config.HealthCheck
	s.Unchecked = check != nil && (check.Disable || len(check.Test) > 0 && check.Test[0] == "NONE")
	s.OwnCheck = !s.Unchecked && check != nil && len(check.Test) > 0
	if image := known.Image; image != nil {
		s.ImageID, s.ImageVolumes = image.ID, image.Volumes
		s.Unchecked = s.Unchecked || !image.Healthcheck && (check == nil || len(check.Test) == 0)
	}
	s.DependsOn = c.dependencies(config)
	mounts, ephemeral, err := c.mounts(config, s.Scale, nil)
	if err != nil {
		return s, err
	}
	s.Mounts, s.Ephemeral = mounts, ephemeral
	s.DataPaths = dataPaths(config, known.Image, mounts)
	s.OwnHostname = config.Hostname != ""
	s.Hostnames = c.hostnames(config, s.Scale)
	return s, nil
}

func (c *compiler) dependencies(config types.ServiceConfig) []plan.Dependency {
	var list []plan.Dependency
	for _, name := range slices.Sorted(maps.Keys(config.DependsOn)) {
		d := config.DependsOn[name]
		if _, enabled := c.Project.Services[name]; !enabled && !d.Required {
			continue
		}
		joined := slices.Contains([]string{config.NetworkMode, config.Ipc, config.Pid}, types.ServicePrefix+name) ||
			slices.ContainsFunc(config.VolumesFrom, func(from string) bool { return strings.Split(from, ":")[0] == name })
		list = append(list, plan.Dependency{
			Service: name, Condition: plan.Condition(d.Condition), Required: d.Required, Restart: d.Restart, Joined: joined,
		})
	}
	return list
}

// hostnames gives each replica a name that outlasts its container. Docker
// takes none for a container that shares another network or UTS namespace.
func (c *compiler) hostnames(config types.ServiceConfig, scale int) []string {
	mode := config.NetworkMode
	shared := config.Uts == "host" || mode == "host" || strings.HasPrefix(mode, types.ServicePrefix) || strings.HasPrefix(mode, types.ContainerPrefix)
	if shared && config.Hostname == "" {
		return nil
	}
	names := make([]string, scale)
	for i := range names {
		container := cmp.Or(config.ContainerName, fmt.Sprintf("%s-%s-%d", c.Project.Name, config.Name, i+1))
		names[i] = cmp.Or(config.Hostname, plan.DefaultHostname(container))
	}
	return names
}

// dataPaths keeps the variables that may say where the app stores its data. A
// value from the Compose file could be a secret, so it counts only if it points
// into a mount, or overrides a path that the image has.
func dataPaths(config types.ServiceConfig, image *facts.Image, mounts []plan.Mount) map[string]string {
	if image == nil || len(mounts) == 0 {
		return nil
	}
	isPath := func(value string) bool { return path.IsAbs(value) && !strings.ContainsAny(value, ":\x00") }
	paths := map[string]string{}
	for name, value := range image.Env {
		if isPath(value) {
			paths[name] = path.Clean(value)
		}
	}
	for name, value := range config.Environment {
		if value == nil {
			continue
		}
		_, overrides := paths[name]
		delete(paths, name)
		if _, mounted := plan.Resolve(mounts, path.Clean(*value)); isPath(*value) && (overrides || mounted) {
			paths[name] = path.Clean(*value)
		}
	}
	return paths
}

func (c *compiler) shape() string {
	var parts []string
	for name, config := range c.Project.AllServices() {
		repository, _, _ := strings.Cut(path.Base(config.Image), ":")
		parts = append(parts, plan.Digest(name, repository))
		for _, m := range config.Volumes {
			source := m.Source
			if rel, ok := plan.Below(c.Project.WorkingDir, source); ok {
				source = "./" + rel
			}
			parts = append(parts, plan.Digest(name, source, m.Target))
		}
	}
	slices.Sort(parts)
	return plan.Digest(parts...)
}
