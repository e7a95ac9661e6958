package engine

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"path"
	"slices"

	"github.com/compose-spec/compose-go/v2/loader"
	"github.com/compose-spec/compose-go/v2/types"
	"github.com/docker/compose/v5/pkg/api"

	"github.com/holdfast/holdfast/internal/fault"
	"github.com/holdfast/holdfast/internal/plan"
	"github.com/holdfast/holdfast/store"
)

// rendering is a project with every variable and file resolved: enough to
// deploy it again when its folder has changed or gone. It holds secrets.
type rendering struct {
	Version  int               `json:"version"`
	Compose  string            `json:"compose"`
	Folder   string            `json:"folder"`
	Root     string            `json:"root"`
	Explicit bool              `json:"explicit"`
	Paths    []string          `json:"paths"`
	Env      map[string]string `json:"env,omitempty"`
	// Files are the project's own, as they were, by absolute path.
	Files map[string][]byte `json:"files,omitempty"`
	// Part is the name of a stack's part, which Compose would not take, and Manifest the whole stack's.
	Part     string          `json:"part,omitempty"`
	Manifest json.RawMessage `json:"manifest,omitempty"`
	Presumed bool            `json:"presumed,omitempty"`
}

const renderingVersion = 1

// Render returns the selected services, and the named ones of an earlier
// project, in the form that Parse reads.
func (p *Project) Render(earlier *Project, idle []string) ([]byte, error) {
	model := *p.model
	model.Extensions = nil
	r := rendering{Version: renderingVersion, Folder: model.WorkingDir, Root: p.Root, Explicit: p.Explicit, Paths: model.ComposeFiles}
	if stack := plan.StackOf(model.Name); stack != "" {
		r.Part, r.Manifest, r.Presumed, model.Name = model.Name, p.manifest, p.presumed, stack
	}
	if len(idle) > 0 {
		model.Services = maps.Clone(model.Services)
		for _, name := range idle {
			model.Services[name] = earlier.model.Services[name]
		}
		model.Networks = over(model.Networks, earlier.model.Networks)
		model.Volumes = over(model.Volumes, earlier.model.Volumes)
		model.Secrets = over(model.Secrets, earlier.model.Secrets)
		model.Configs = over(model.Configs, earlier.model.Configs)
		model.Environment = over(model.Environment, earlier.model.Environment)
	}
	text, err := model.MarshalYAML()
	if err != nil {
		return nil, err
	}
	r.Compose, r.Env = string(text), neededVariables(&model)
	bare, err := json.Marshal(r)
	if err != nil {
		return nil, err
	} else if len(bare) > store.MaxPayloadBytes {
		return nil, fault.Inputf("the project is %d bytes once rendered; the limit is %d", len(bare), store.MaxPayloadBytes)
	}
	r.Files = p.contents(store.MaxPayloadBytes - len(bare))
	return json.Marshal(r)
}

func over[M ~map[string]V, V any](top, bottom M) M {
	merged := M{}
	maps.Copy(merged, bottom)
	maps.Copy(merged, top)
	return merged
}

// neededVariables returns the few variables that Compose reads after loading.
func neededVariables(model *types.Project) map[string]string {
	names := []string{"DOCKER_DEFAULT_PLATFORM", api.ComposeCompatibility}
	for _, s := range model.Secrets {
		names = append(names, s.Environment)
	}
	for _, c := range model.Configs {
		names = append(names, c.Environment)
	}
	env := maps.Clone(model.Environment)
	maps.DeleteFunc(env, func(name, _ string) bool { return !slices.Contains(names, name) })
	return env
}

// contents reads the project's files, as many as fit into room once encoded.
func (p *Project) contents(room int) map[string][]byte {
	if p.kept != nil {
		return p.kept
	}
	files := map[string][]byte{}
	for _, file := range p.sources {
		room -= 6*len(file) + 32
		if text, err := readSmall(file, int64(room*3/4)); err == nil {
			files[file] = text
			room -= len(text) * 4 / 3
		}
	}
	return files
}

func unpack(rendered []byte) (rendering, error) {
	var r rendering
	if err := json.Unmarshal(rendered, &r); err != nil || r.Version != renderingVersion {
		// The decoder's message could quote a secret.
		return r, fmt.Errorf("the rendered project is not of version %d: %w", renderingVersion, store.ErrCorrupt)
	}
	return r, nil
}

// FilesOf returns the files that a rendered project was made from, relative to
// its folder. Those from elsewhere are under "outside", by their whole path.
func FilesOf(rendered []byte) (map[string][]byte, error) {
	r, err := unpack(rendered)
	files := map[string][]byte{}
	for name, data := range r.Files {
		rel, inside := plan.Below(r.Folder, path.Join("/", name)) // Compose leaves ".." in an absolute path
		if !inside || rel == "" {
			rel = path.Join("outside", path.Join("/", name))
		}
		files[rel] = data
	}
	return files, err
}

// Sources lists the files that the project was made from.
func (p *Project) Sources() []string { return p.sources }

// Kept returns the contents of those files, for a project that Parse returned.
func (p *Project) Kept() map[string][]byte { return p.kept }

// Paths lists the project's Compose files.
func (p *Project) Paths() []string { return p.model.ComposeFiles }

// Parse reads a rendered project, with all of its services selected. An
// override is YAML that is merged over it.
func Parse(ctx context.Context, rendered []byte, override string) (*Project, error) {
	r, err := unpack(rendered)
	if err != nil {
		return nil, err
	}
	details := types.ConfigDetails{
		WorkingDir: r.Folder, Environment: over(r.Env, nil),
		ConfigFiles: []types.ConfigFile{{Filename: "journal", Content: []byte(r.Compose)}},
	}
	if override != "" {
		details.ConfigFiles = append(details.ConfigFiles, types.ConfigFile{Filename: "override", Content: []byte(override)})
	}
	model, err := loader.LoadWithContext(ctx, details, func(o *loader.Options) {
		o.SkipInterpolation, o.SkipValidation, o.SkipConsistencyCheck, o.SkipResolveEnvironment = true, true, true, true
		o.SkipResolveLabels, o.ResolvePaths, o.Profiles = true, false, []string{"*"}
	})
	if err != nil {
		return nil, fmt.Errorf("read the rendered project: %w", err)
	}
	model.ComposeFiles, model.Name = r.Paths, cmp.Or(r.Part, model.Name)
	p := &Project{Root: r.Root, Explicit: r.Explicit, model: model, noBuild: true, kept: over(r.Files, nil), manifest: r.Manifest, presumed: r.Presumed}
	p.sources = slices.Sorted(maps.Keys(r.Files))
	return p, nil
}

// Only returns the project with no other services selected than these.
func (p *Project) Only(services []string) *Project {
	only := *p
	others := slices.DeleteFunc(p.model.ServiceNames(), func(name string) bool { return slices.Contains(services, name) })
	only.model = p.model.WithServicesDisabled(others...)
	for name, s := range only.model.Services {
		maps.DeleteFunc(s.DependsOn, func(other string, _ types.ServiceDependency) bool { return !slices.Contains(services, other) })
		only.model.Services[name] = s
	}
	return &only
}
