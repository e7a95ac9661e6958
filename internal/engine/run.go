package engine

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"reflect"
	"slices"
	"strings"

	"github.com/compose-spec/compose-go/v2/format"
	"github.com/compose-spec/compose-go/v2/loader"
	"github.com/compose-spec/compose-go/v2/types"
	"github.com/distribution/reference"
	"github.com/docker/cli/opts"
	"github.com/docker/cli/pkg/kvfile"

	"github.com/holdfast/holdfast/internal/fault"
	"github.com/holdfast/holdfast/internal/plan"
	"github.com/holdfast/holdfast/internal/seal"
)

const choices = "x-holdfast"

// Settings are what the flags of `run` say of its one service, in the syntax
// of `docker run`. They hold secrets.
type Settings struct {
	Ports, Env, EnvFiles, Volumes, Ephemeral []string
	Restart                                  string
}

// Repository returns an image's name without tag or digest, or "" if it has only an id.
func Repository(image string) string {
	const shortID = 12
	name, err := reference.ParseNormalizedNamed(image)
	if id := strings.TrimPrefix(image, "sha256:"); err != nil || len(id) >= shortID && strings.Trim(id, "0123456789abcdef") == "" {
		return ""
	}
	return reference.FamiliarName(name)
}

// SealedName returns the name of the project that runs an image: the one that
// was given, or else the last part of its repository's.
func SealedName(given, image string) (string, error) {
	name := cmp.Or(given, loader.NormalizeProjectName(path.Base("/"+Repository(image))))
	if _, err := types.ParsePortConfig(given); err == nil {
		return "", fault.Inputf("-p is the project's name; to publish a port, use --publish %s", given)
	} else if name == "" {
		return "", fault.Inputf("give an image by a name such as shop:2, or the project's name with -p")
	} else if name != loader.NormalizeProjectName(name) {
		return "", fault.As(fault.ErrInput, loader.InvalidProjectNameErr(name))
	}
	return name, fault.As(fault.ErrInput, plan.Owner{Project: name, Lineage: plan.MainLineage}.Validate())
}

// SealedProject returns the project that a report stands for. Its model is
// built, not parsed, so nothing in it is interpolated.
func SealedProject(name, image string, report seal.Report) *Project {
	root := seal.Root(name)
	model := &types.Project{Name: name, WorkingDir: root, Volumes: types.Volumes{}}
	p := &Project{Root: root, Explicit: true, model: model, declared: map[string]bool{}}
	service := types.ServiceConfig{Name: seal.Service}
	service.Image, service.Restart = image, types.RestartPolicyUnlessStopped
	for _, m := range report.Mounts {
		config := types.VolumeConfig{Name: m.Volume(plan.Owner{Project: name, Lineage: plan.MainLineage}).Source.Name}
		if m.Class != plan.Data {
			config.Extensions = types.Extensions{choices: map[string]any{"class": string(m.Class)}}
		}
		model.Volumes[m.ID], p.declared[m.ID] = config, m.DeclaredName != ""
		service.Volumes = append(service.Volumes, types.ServiceVolumeConfig{Type: types.VolumeTypeVolume, Source: m.ID, Target: m.Path})
	}
	addEphemeral(&service, report.Ephemeral)
	model.Services = types.Services{seal.Service: service}
	return p
}

// Recall tells a project from a journal which of its volumes' names were
// declared. A rendering gives every volume a name.
func (p *Project) Recall(planned *plan.Plan) {
	p.declared = map[string]bool{}
	for _, v := range planned.Volumes {
		p.declared[v.Key] = v.Origin == plan.Declared
	}
}

func addEphemeral(s *types.ServiceConfig, paths []string) {
	chosen, _ := s.Extensions[choices].(map[string]any)
	list, _ := chosen["ephemeral"].([]any)
	for _, p := range paths {
		if !slices.Contains(list, any(p)) {
			list = append(list, p)
		}
	}
	if len(list) > 0 {
		s.Extensions = types.Extensions{choices: map[string]any{"ephemeral": list}}
	}
}

// Configure applies settings to the project of a sealed image. Its errors are
// fault.ErrInput, and quote no variable's value.
func (p *Project) Configure(ctx context.Context, settings Settings) error {
	service := p.model.Services[seal.Service]
	if err := errors.Join(settings.setEnv(&service), settings.setPorts(&service), settings.setRestart(&service)); err != nil {
		return fault.As(fault.ErrInput, err)
	}
	for _, spec := range settings.Volumes {
		if err := p.mount(&service, spec); err != nil {
			return fault.Inputf("--volume %s: %w", spec, err)
		}
	}
	addEphemeral(&service, settings.Ephemeral)
	p.model.Services[seal.Service] = service
	// The loader adds Compose's defaults, so the settings hash as they will from the journal.
	rendered, err := p.Render(nil, nil)
	if err != nil {
		return err
	}
	loaded, err := Parse(ctx, rendered, "")
	if err != nil {
		return fault.As(fault.ErrInput, err)
	}
	p.model = loaded.model
	return nil
}

func (s Settings) setEnv(service *types.ServiceConfig) error {
	var variables []string
	for _, file := range s.EnvFiles {
		lines, err := kvfile.Parse(file, os.LookupEnv)
		if _, unreadable := errors.AsType[*fs.PathError](err); unreadable {
			return err
		} else if err != nil { // its message quotes the line
			return errors.New("--env-file " + file + " has a line that is not NAME=VALUE in UTF-8")
		}
		variables = append(variables, lines...)
	}
	service.Environment = over(service.Environment, nil)
	for _, variable := range append(variables, s.Env...) {
		name, value, given := strings.Cut(variable, "=")
		if name == "" {
			return errors.New("--env takes NAME=VALUE, or a NAME from the environment")
		}
		if !given {
			// Docker passes over it, and the app would start without its password.
			if value, given = os.LookupEnv(name); !given {
				return errors.New("--env " + name + " is not set in the environment; export it, or write " + name + "=VALUE")
			}
		}
		service.Environment[name] = &value
	}
	return nil
}

func (s Settings) setPorts(service *types.ServiceConfig) error {
	for _, spec := range s.Ports {
		ports, err := types.ParsePortConfig(spec)
		if err != nil {
			return fault.Inputf("--publish %s: %w", spec, err)
		}
		for _, port := range ports {
			if !slices.ContainsFunc(service.Ports, func(other types.ServicePortConfig) bool { return reflect.DeepEqual(other, port) }) {
				service.Ports = append(service.Ports, port)
			}
		}
	}
	return nil
}

func (s Settings) setRestart(service *types.ServiceConfig) error {
	service.Restart = cmp.Or(s.Restart, service.Restart)
	policy, err := opts.ParseRestartPolicy(service.Restart)
	plain := slices.Contains([]string{types.RestartPolicyNo, types.RestartPolicyAlways, types.RestartPolicyUnlessStopped}, service.Restart)
	if err != nil || !plain && (!policy.IsOnFailure() || policy.MaximumRetryCount < 0) {
		return fault.Inputf("--restart is %q, and must be no, always, unless-stopped or on-failure[:TRIES]", service.Restart)
	}
	return nil
}

// mount adds a mount, in place of any that has its target.
func (p *Project) mount(service *types.ServiceConfig, spec string) error {
	m, err := format.ParseVolume(spec)
	if err != nil {
		return err
	} else if m.Target = path.Clean(m.Target); !path.IsAbs(m.Target) {
		return errors.New("it must be SOURCE:/path, with :ro if it is only read")
	}
	service.Volumes = slices.DeleteFunc(service.Volumes, func(other types.ServiceVolumeConfig) bool { return other.Target == m.Target })
	if m.Type == types.VolumeTypeBind {
		m.Source, err = filepath.Abs(m.Source)
	} else if m.Source != "" {
		m.Source, err = p.keyFor(service, m.Source), plan.CheckVolumeName(m.Source)
	}
	service.Volumes = append(service.Volumes, m)
	return err
}

// keyFor returns the key of the volume with a name, and adds it if need be. A
// name of the form PROJECT_KEY is a derived one, as it would be in a file.
func (p *Project) keyFor(service *types.ServiceConfig, name string) string {
	for key, v := range p.model.Volumes {
		if v.Name == name {
			return key
		}
	}
	p.model.Volumes = over(p.model.Volumes, nil)
	maps.DeleteFunc(p.model.Volumes, func(key string, _ types.VolumeConfig) bool {
		return !slices.ContainsFunc(service.Volumes, func(m types.ServiceVolumeConfig) bool { return m.Source == key })
	})
	key := cmp.Or(strings.TrimPrefix(name, p.Name()+"_"), name)
	for p.model.Volumes[key].Name != "" {
		key += "_"
	}
	p.model.Volumes[key], p.declared[key] = types.VolumeConfig{Name: name}, false
	return key
}
