package engine

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/compose-spec/compose-go/v2/cli"
	"github.com/compose-spec/compose-go/v2/consts"
	"github.com/compose-spec/compose-go/v2/loader"
	"github.com/compose-spec/compose-go/v2/types"
	"github.com/docker/compose/v5/pkg/api"
	"go.yaml.in/yaml/v3"

	"github.com/holdfast/holdfast/internal/fault"
)

// maxFile limits a Compose file.
const maxFile = 4 << 20

// Files says which project is meant, as Compose's own flags do.
type Files struct {
	Name      string
	Paths     []string
	Directory string
	EnvFiles  []string
	Profiles  []string
}

// Selection says which of a project's services are deployed, and how.
type Selection struct {
	Services []string
	NoDeps   bool
	Scale    map[string]int
	Build    bool
	NoBuild  bool
	// Pull overrides every service's pull_policy.
	Pull string
}

// Project is a loaded Compose project. It holds secrets.
type Project struct {
	// Root is its folder, with links resolved.
	Root string
	// Explicit is set if its name does not come from the folder.
	Explicit bool

	model    *types.Project
	lineage  string
	cloned   bool
	noBuild  bool
	order    []string
	declared map[string]bool
	// sources lists the files that it was made from; kept has their contents
	// if it came from a journal.
	sources []string
	kept    map[string][]byte
	// manifest is set for a part of a stack, and stackFolder has the stack's files.
	manifest    []byte
	stackFolder string
	presumed    bool
}

// Name is the project's name.
func (p *Project) Name() string { return p.model.Name }

// FolderName is the name that Compose gives a project in a folder.
func FolderName(dir string) string { return loader.NormalizeProjectName(filepath.Base(dir)) }

// Folder is the project's folder as Compose spells it in labels and binds.
func (p *Project) Folder() string { return p.model.WorkingDir }

// Services lists the selected services.
func (p *Project) Services() []string { return p.model.ServiceNames() }

// Knows reports whether the files have the service, selected or not.
func (p *Project) Knows(service string) bool {
	_, selected := p.model.Services[service]
	_, disabled := p.model.DisabledServices[service]
	return selected || disabled
}

// WithDependents adds to services all the selected ones that depend on them.
func (p *Project) WithDependents(services []string) []string {
	all := slices.Clone(services)
	for i := 0; i < len(all); i++ {
		for _, name := range p.Services() {
			if _, depends := p.model.Services[name].DependsOn[all[i]]; depends && !slices.Contains(all, name) {
				all = append(all, name)
			}
		}
	}
	return all
}

// Switch reads one of Compose's boolean variables, which .env can set.
func (p *Project) Switch(name string) bool {
	on, _ := strconv.ParseBool(p.model.Environment[name])
	return on
}

// Load reads a project as `docker compose` would. Its errors are fault.ErrInput.
func (e *Engine) Load(ctx context.Context, files Files, selection Selection) (*Project, error) {
	p, err := e.load(ctx, files, selection)
	if err != nil && strings.Contains(err.Error(), "project name must not be empty") {
		err = fmt.Errorf("%w; Compose keeps only the ASCII letters and digits of name:, or else of the folder's name, so set name: or pass -p", err)
	}
	if err != nil {
		return nil, fault.Inputf("read the Compose project: %w", err)
	}
	return p, nil
}

// warnOfUnknownProfiles speaks up for a misspelt profile, which Compose passes over.
func (e *Engine) warnOfUnknownProfiles(model *types.Project) {
	known := append(model.AllServices().GetProfiles(), "", "*")
	for _, profile := range model.Profiles {
		if !slices.Contains(known, profile) {
			e.report.Warn(fmt.Sprintf("no service has the profile %q", profile))
		}
	}
}

func (e *Engine) load(ctx context.Context, files Files, selection Selection) (*Project, error) {
	sdk, err := e.sdk(e.raw)
	if err != nil {
		return nil, err
	}
	p := &Project{noBuild: selection.NoBuild, declared: map[string]bool{}}
	var options *cli.ProjectOptions
	var named bool
	var once sync.Once
	model, err := sdk.LoadProject(ctx, api.ProjectLoadOptions{
		ProjectName: files.Name, ConfigPaths: files.Paths, WorkingDir: files.Directory, Profiles: files.Profiles,
		EnvFiles: envFiles(files), Services: selection.Services, All: true,
		ProjectOptionsFns: []cli.ProjectOptionsFn{cli.WithoutEnvironmentResolution, func(o *cli.ProjectOptions) error {
			options = o
			// This runs once .env is read, and before the loader fills the name in.
			return cli.WithLoadOptions(func(*loader.Options) {
				once.Do(func() { named = o.Environment[consts.ComposeProjectName] != "" })
			})(o)
		}},
		LoadListeners: []api.LoadListener{p.noteIncludes},
	})
	if err != nil && options != nil {
		return nil, locate(err, slices.Concat(options.ConfigPaths, p.sources))
	} else if err != nil {
		return nil, err
	}
	if len(model.Jobs) > 0 {
		return nil, errors.New("jobs: is not supported; use one-shot services")
	}
	if p.Root, err = filepath.EvalSymlinks(model.WorkingDir); err != nil {
		return nil, err
	}
	e.warnOfUnknownProfiles(model)
	p.Explicit = files.Name != "" || named
	for i, file := range slices.Concat(model.ComposeFiles, p.sources) {
		p.readOutline(file, i < len(model.ComposeFiles))
	}
	p.sources = slices.Concat(model.ComposeFiles, p.sources, options.EnvFiles, referencedFiles(model))
	if p.model, err = selection.apply(model); err != nil {
		return nil, err
	}
	p.model, err = p.model.WithServicesEnvironmentResolved(true)
	return p, err
}

// locate names the file that is not YAML, which the loader's error does not.
func locate(failure error, files []string) error {
	for _, file := range files {
		text, err := readSmall(file, maxFile)
		if err != nil || !strings.Contains(failure.Error(), "yaml") || strings.Contains(failure.Error(), file) {
			continue
		}
		for documents := yaml.NewDecoder(bytes.NewReader(text)); err == nil; {
			err = documents.Decode(new(yaml.Node))
		}
		if !errors.Is(err, io.EOF) {
			return fmt.Errorf("%s: %w", file, failure)
		}
	}
	return failure
}

func envFiles(files Files) []string {
	if listed := os.Getenv("COMPOSE_ENV_FILES"); len(files.EnvFiles) == 0 && listed != "" {
		return strings.Split(listed, ",")
	}
	return files.EnvFiles
}

func (p *Project) noteIncludes(event string, metadata map[string]any) {
	paths, _ := metadata["path"].(types.StringList)
	dir, _ := metadata["workingdir"].(string)
	for _, file := range paths {
		if !filepath.IsAbs(file) {
			file = filepath.Join(dir, file)
		}
		if event == "include" {
			p.sources = append(p.sources, file)
		}
	}
}

// outline is what a Compose file says and the loaded model no longer shows.
type outline struct {
	Name     string
	Services yaml.Node
	Volumes  map[string]struct{ Name string }
}

// readOutline skips what it cannot read, such as standard input or a remote
// file: the loader has accepted those, and the defaults are the careful ones.
func (p *Project) readOutline(file string, topLevel bool) {
	text, err := readSmall(file, maxFile)
	for documents := yaml.NewDecoder(bytes.NewReader(text)); err == nil; {
		var o outline
		if err = documents.Decode(&o); errors.As(err, new(*yaml.TypeError)) {
			err = nil
		}
		p.Explicit = p.Explicit || topLevel && o.Name != ""
		for i := 0; i < len(o.Services.Content); i += 2 {
			p.order = append(p.order, o.Services.Content[i].Value)
		}
		for key, v := range o.Volumes {
			p.declared[key] = p.declared[key] || v.Name != ""
		}
	}
}

// ReadFile reads a Compose file.
func ReadFile(file string) ([]byte, error) {
	text, err := readSmall(file, maxFile)
	if errors.Is(err, io.ErrShortBuffer) {
		err = fmt.Errorf("it must be a plain file of at most %d bytes", maxFile)
	}
	return text, err
}

func readSmall(file string, limit int64) ([]byte, error) {
	if info, err := os.Stat(file); err != nil {
		return nil, err
	} else if !info.Mode().IsRegular() || info.Size() > limit {
		return nil, io.ErrShortBuffer
	}
	return os.ReadFile(file)
}

func referencedFiles(model *types.Project) []string {
	var files []string
	for _, s := range model.AllServices() {
		for _, f := range s.EnvFiles {
			files = append(files, f.Path)
		}
		files = append(files, s.LabelFiles...)
	}
	for _, s := range model.Secrets {
		files = append(files, s.File)
	}
	for _, c := range model.Configs {
		files = append(files, c.File)
	}
	slices.Sort(files)
	return slices.DeleteFunc(slices.Compact(files), func(f string) bool { return f == "" })
}

func (s Selection) apply(model *types.Project) (*types.Project, error) {
	if s.NoDeps && len(s.Services) > 0 {
		var err error
		if model, err = model.WithSelectedServices(s.Services, types.IgnoreDependencies); err != nil {
			return nil, err
		}
	}
	for name := range maps.Keys(s.Scale) {
		if _, selected := model.Services[name]; !selected {
			return nil, fmt.Errorf("--scale names %s, which is not among the services to deploy", name)
		}
	}
	for name, service := range model.Services {
		service.PullPolicy = cmp.Or(s.Pull, service.PullPolicy)
		if scale, set := s.Scale[name]; set {
			service.SetScale(scale)
		}
		if service.ContainerName != "" && service.GetScale() > 1 {
			return nil, fmt.Errorf("service %s has a container_name, so it cannot have %d replicas", name, service.GetScale())
		}
		if service.Build != nil {
			if s.Build {
				service.PullPolicy = types.PullPolicyBuild
			}
			// A deploy builds for the one platform that it runs on.
			service.Platform = cmp.Or(service.Platform, model.Environment["DOCKER_DEFAULT_PLATFORM"])
			if service.Platform != "" {
				service.Build.Platforms = []string{service.Platform}
			} else if len(service.Build.Platforms) > 1 {
				service.Build.Platforms = nil
			}
		}
		model.Services[name] = service
	}
	return model, model.CheckContainerNameUnicity()
}
