package engine

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/compose-spec/compose-go/v2/cli"
	"github.com/compose-spec/compose-go/v2/loader"
	"github.com/compose-spec/compose-go/v2/template"
	"github.com/compose-spec/compose-go/v2/types"

	"github.com/holdfast/holdfast/internal/fault"
)

// Written is a project's files before interpolation. A loaded project no longer
// shows which of its text is the author's, and which the environment's.
type Written struct {
	project *Project
	files   map[string]any
}

// Written reads the project's files once more.
func (p *Project) Written(ctx context.Context) (*Written, error) {
	options, err := cli.NewProjectOptions(p.Paths(), cli.WithWorkingDirectory(p.Folder()), cli.WithName(p.Name()),
		cli.WithInterpolation(false), cli.WithResolvedPaths(false), cli.WithoutEnvironmentResolution,
		cli.WithLoadOptions(loader.WithSkipValidation))
	w := &Written{project: p}
	if err == nil {
		w.files, err = options.LoadModel(ctx)
	}
	if err != nil {
		return nil, fault.Inputf("read the Compose files without their variables, to keep those out of the image: %w", err)
	}
	return w, nil
}

func (w *Written) at(keys ...string) any {
	var node any = w.files
	for _, key := range keys {
		mapping, _ := node.(map[string]any)
		node = mapping[key]
	}
	return node
}

// eachText returns a copy of a piece of YAML with every string changed.
func eachText(node any, change func(string) string) any {
	switch node := node.(type) {
	case string:
		return change(node)
	case []any:
		list := make([]any, len(node))
		for i, item := range node {
			list[i] = eachText(item, change)
		}
		return list
	case map[string]any:
		mapping := map[string]any{}
		for key, item := range node {
			mapping[key] = eachText(item, change)
		}
		return mapping
	}
	return node
}

// unset interpolates text with no variable set, which leaves the author's defaults.
func unset(text string) string {
	result, err := template.SubstituteWithOptions(text, func(string) (string, bool) { return "", false }, template.WithoutLogging)
	if err != nil {
		return text // it requires a variable
	}
	return result
}

// plain decodes a setting as it is with no variable set. One that makes no
// sense then is left empty, and so differs from what was loaded.
func plain[T types.ShellCommand | types.Labels | string](node any) (value T) {
	if node != nil {
		_ = loader.Transform(eachText(node, unset), &value)
	}
	return value
}

// HasPath reports whether a service's mounts or choices spell out a path.
func (w *Written) HasPath(path string) (found bool) {
	for name := range w.project.withLenders() {
		for _, setting := range []string{"volumes", "tmpfs", "x-holdfast"} {
			eachText(w.at("services", name, setting), func(text string) string {
				found = found || strings.Contains(unset(text), path)
				return text
			})
		}
	}
	return found
}

// VolumeName returns the name that the files give a volume with no variable set.
func (w *Written) VolumeName(key string) string { return plain[string](w.at("volumes", key, "name")) }

// Overlay is what a service changes in its image when it is sealed.
type Overlay struct {
	entrypoint, command []string
	// dropLabels are those that the build took from variables.
	dropLabels []string
}

// Overlay returns a service's command, unless a variable's value is in it.
func (w *Written) Overlay(service string) (Overlay, error) {
	s := w.project.model.Services[service]
	o := Overlay{entrypoint: s.Entrypoint, command: s.Command}
	for _, setting := range []struct {
		name   string
		loaded []string
	}{{"entrypoint", s.Entrypoint}, {"command", s.Command}} {
		if node := w.at("services", service, setting.name); !slices.Equal(plain[types.ShellCommand](node), setting.loaded) {
			names := slices.Sorted(maps.Keys(template.ExtractVariables(map[string]any{setting.name: node}, template.DefaultPattern)))
			return o, fault.Inputf("the %s of service %s takes %s from the environment, and the value would travel in the image\n"+
				`write the value out, or have a shell read it in the container, as in [sh, -c, 'exec server "$$NAME"']`, setting.name, service, strings.Join(names, ", "))
		}
	}
	if s.Build != nil {
		written := plain[types.Labels](w.at("services", service, "build", "labels"))
		for key, value := range s.Build.Labels {
			if own, has := written[key]; !has || own != value {
				o.dropLabels = append(o.dropLabels, key)
			}
		}
	}
	return o, nil
}

// LeftBehind says which of a service's settings its sealed image does not have.
func (p *Project) LeftBehind(service string) []string {
	s := p.model.Services[service]
	var notes, settings []string
	if len(s.Environment) > 0 {
		notes = append(notes, fmt.Sprintf("the values of %s do not travel; give them with --env", strings.Join(slices.Sorted(maps.Keys(s.Environment)), ", ")))
	}
	for name, set := range map[string]bool{
		"ports": len(s.Ports) > 0, "user": s.User != "", "working_dir": s.WorkingDir != "", "healthcheck": s.HealthCheck != nil,
		"stop_signal": s.StopSignal != "", "hostname": s.Hostname != "", "secrets": len(s.Secrets) > 0, "configs": len(s.Configs) > 0,
		"privileged": s.Privileged, "cap_add": len(s.CapAdd) > 0, "devices": len(s.Devices) > 0,
	} {
		if set {
			settings = append(settings, name)
		}
	}
	if slices.Sort(settings); len(settings) > 0 {
		notes = append(notes, "these settings of the service do not travel: "+strings.Join(settings, ", "))
	}
	return notes
}
