// Package swarm is Holdfast's door to a swarm's managers: a stack's files as `docker stack deploy`
// reads them, its services and tasks, its nodes, and its record in Swarm's own store.
package swarm

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/compose-spec/compose-go/v2/cli"
	"github.com/compose-spec/compose-go/v2/consts"
	composeloader "github.com/compose-spec/compose-go/v2/loader"
	composetemplate "github.com/compose-spec/compose-go/v2/template"
	"github.com/distribution/reference"
	"github.com/docker/cli/cli/compose/convert"
	"github.com/docker/cli/cli/compose/loader"
	"github.com/docker/cli/cli/compose/template"
	"github.com/docker/cli/cli/compose/types"
	"github.com/moby/moby/api/types/swarm"
	"github.com/moby/moby/client"

	"github.com/holdfast/holdfast/internal/engine"
	"github.com/holdfast/holdfast/internal/fault"
)

const extension = "x-holdfast"

// Files are a stack's Compose files. They are found and the stack is named as for a project.
type Files struct {
	Name string
	// Explicit is set if the name does not come from the folder, which Root is.
	Explicit bool
	Root     string
	// Notes say what Compose would read and Swarm does not.
	Notes []string

	details types.ConfigDetails
	// unreadable says why only the name is known.
	unreadable error
}

// Find names a stack, which it can do even if its files are broken or gone.
func Find(given engine.Files) (*Files, error) {
	f := &Files{}
	options, err := cli.NewProjectOptions(given.Paths, cli.WithWorkingDirectory(given.Directory), cli.WithOsEnv,
		cli.WithEnvFiles(given.EnvFiles...), cli.WithDotEnv, cli.WithConfigFileEnv, cli.WithDefaultConfigPath, cli.WithEnvFiles(given.EnvFiles...), cli.WithDotEnv)
	if err == nil {
		f.details.WorkingDir, err = options.GetWorkingDir()
	}
	if err != nil {
		return nil, fault.Inputf("find the stack's files: %w", err)
	}
	if f.Root, err = filepath.EvalSymlinks(f.details.WorkingDir); err != nil {
		return nil, fault.Inputf("find the stack's files: %w", err)
	}
	f.choose(given, options)
	var declared string
	for _, file := range f.details.ConfigFiles {
		if text, named := file.Config["name"].(string); named {
			declared, _ = template.Substitute(text, func(name string) (string, bool) { v, ok := options.Environment[name]; return v, ok })
		}
	}
	f.Name = cmp.Or(given.Name, options.Environment[consts.ComposeProjectName], composeloader.NormalizeProjectName(declared))
	if f.Explicit = f.Name != ""; !f.Explicit {
		f.Name = engine.FolderName(f.details.WorkingDir)
	}
	if f.Name == "" || f.Name != composeloader.NormalizeProjectName(f.Name) {
		return nil, fault.Inputf("%q cannot name a stack: use small letters, digits, '-' and '_', and set name: or pass -p", f.Name)
	}
	return f, nil
}

// choose reads what `docker stack deploy` would: no override file and no .env that it was not given.
func (f *Files) choose(given engine.Files, options *cli.ProjectOptions) {
	paths := options.ConfigPaths
	if len(given.Paths) == 0 && options.Environment[consts.ComposeFilePath] == "" && len(paths) > 1 {
		f.Notes = append(f.Notes, fmt.Sprintf("as with `docker stack deploy`, %s is read only if -f names it", filepath.Base(paths[1])))
		paths = paths[:1]
	}
	if f.details.Environment = options.Environment; len(given.EnvFiles) == 0 {
		f.details.Environment = maps.Clone(options.Environment)
		maps.DeleteFunc(f.details.Environment, func(name, _ string) bool { _, set := os.LookupEnv(name); return !set })
	}
	if len(paths) == 0 {
		f.unreadable = errors.New("there is no Compose file in this folder")
	}
	for _, path := range paths {
		path, _ = filepath.Abs(path)
		text, err := engine.ReadFile(path)
		var config map[string]any
		if err == nil {
			config, err = loader.ParseYAML(text)
		}
		if err != nil {
			f.unreadable = fmt.Errorf("%s: %w", path, err)
			return
		}
		f.details.ConfigFiles = append(f.details.ConfigFiles, types.ConfigFile{Filename: path, Config: config})
		for name := range composetemplate.ExtractVariables(config, composetemplate.DefaultPattern) {
			if _, set := f.details.Environment[name]; !set && options.Environment[name] != "" && f.unreadable == nil {
				f.Notes = append(f.Notes, fmt.Sprintf("as with `docker stack deploy`, .env is not read, so %s is not set; `--env-file .env` reads it", name))
			}
		}
	}
	slices.Sort(f.Notes)
}

// Folder is Root as the paths of binds spell it.
func (f *Files) Folder() string { return f.details.WorkingDir }

// Load reads the files with the loader of `docker stack deploy`. It may be called once. Its errors are fault.ErrInput.
func (f *Files) Load(ctx context.Context) (*Manifest, error) {
	m, err := f.load(ctx)
	if err != nil {
		return nil, fault.Inputf("read the stack: %w", err)
	}
	return m, nil
}

func (f *Files) load(ctx context.Context) (*Manifest, error) {
	if f.unreadable != nil {
		return nil, f.unreadable
	}
	choices := choices{volumes: map[string]Choice{}, services: map[string]Choice{}, mounts: map[[2]string]Choice{}}
	var documents []map[string]any
	for _, file := range f.details.ConfigFiles {
		if _, misplaced := file.Config[extension]; misplaced {
			return nil, fmt.Errorf("%s belongs on a service, a mount or a volume, not at the top of the file", extension)
		}
		choices.take(file.Config, f.details.LookupEnv)
		documents = append(documents, file.Config)
	}
	config, err := loader.Load(f.details)
	if forbidden, ok := errors.AsType[*loader.ForbiddenPropertiesError](err); ok {
		return nil, fmt.Errorf("a stack cannot have %s", strings.Join(slices.Sorted(maps.Keys(forbidden.Properties)), ", "))
	} else if err != nil {
		return nil, err
	}
	if ignored := loader.GetUnsupportedProperties(documents...); len(ignored) > 0 {
		f.Notes = append(f.Notes, "as with `docker stack deploy`, these settings are ignored: "+strings.Join(ignored, ", "))
	}
	return f.convert(ctx, config, choices)
}

func (f *Files) convert(ctx context.Context, config *types.Config, chosen choices) (m *Manifest, err error) {
	namespace, joined := convert.NewNamespace(f.Name), map[string]struct{}{}
	m = &Manifest{Stack: f.Name, Made: time.Now().UTC(), Volumes: map[string]Volume{}}
	specs, err := convert.Services(ctx, namespace, config, byName{})
	if err != nil {
		return nil, err
	}
	slices.SortFunc(config.Services, func(a, b types.ServiceConfig) int { return cmp.Compare(a.Name, b.Name) })
	for _, s := range config.Services {
		if _, err := reference.ParseAnyReference(s.Image); err != nil {
			return nil, fmt.Errorf("service %s needs an image, since Swarm builds none: %w", s.Name, err)
		}
		service := Service{Name: s.Name, Spec: specs[s.Name], Choice: chosen.services[s.Name]}
		// The loader leaves these in the order of a map.
		slices.SortFunc(service.Spec.TaskTemplate.ContainerSpec.Secrets, func(a, b *swarm.SecretReference) int { return cmp.Compare(a.File.Name, b.File.Name) })
		for _, mount := range s.Volumes {
			service.Mounts = append(service.Mounts, Mount{Choice: chosen.mounts[[2]string{s.Name, mount.Target}]})
			if v, named := config.Volumes[mount.Source]; named && mount.Type == "volume" {
				service.Mounts[len(service.Mounts)-1].Key = mount.Source
				m.Volumes[mount.Source] = Volume{External: v.External.External, Declared: v.Name != "", Choice: chosen.volumes[mount.Source]}
			}
		}
		for name := range s.Networks {
			joined[name] = struct{}{}
		}
		if len(s.Networks) == 0 {
			joined["default"] = struct{}{}
		}
		m.Services = append(m.Services, service)
	}
	m.Networks, m.ExternalNetworks = convert.Networks(namespace, config.Networks, joined)
	if m.Secrets, err = convert.Secrets(namespace, config.Secrets); err != nil {
		return nil, err
	}
	m.Configs, err = convert.Configs(namespace, config.Configs)
	return m, err
}

// byName lets services be converted before their secrets and configs exist. Apply puts in the ids.
type byName struct{ client.APIClient }

func (byName) SecretList(_ context.Context, o client.SecretListOptions) (found client.SecretListResult, _ error) {
	for name := range o.Filters["name"] {
		found.Items = append(found.Items, swarm.Secret{ID: name, Spec: swarm.SecretSpec{Annotations: swarm.Annotations{Name: name}}})
	}
	return found, nil
}

func (byName) ConfigList(_ context.Context, o client.ConfigListOptions) (found client.ConfigListResult, _ error) {
	for name := range o.Filters["name"] {
		found.Items = append(found.Items, swarm.Config{ID: name, Spec: swarm.ConfigSpec{Annotations: swarm.Annotations{Name: name}}})
	}
	return found, nil
}

// Choice is the extensions of a service, volume or mount. Package compile reads x-holdfast, and sees a misspelt one.
type Choice map[string]any

type choices struct {
	services, volumes map[string]Choice
	// mounts is keyed by service and target.
	mounts map[[2]string]Choice
}

// take removes from a file what is Holdfast's or only Compose's, and that the loader of stacks would reject.
func (c choices) take(file map[string]any, env template.Mapping) {
	delete(file, "name")
	volumes, _ := file["volumes"].(map[string]any)
	for key, volume := range volumes {
		c.volumes[key] = extensions(volume, c.volumes[key])
	}
	services, _ := file["services"].(map[string]any)
	for name, service := range services {
		c.services[name] = extensions(service, c.services[name])
		settings, _ := service.(map[string]any)
		for _, meaningless := range []string{"depends_on", "pull_policy", "develop"} {
			delete(settings, meaningless)
		}
		mounts, _ := settings["volumes"].([]any)
		for _, mount := range mounts {
			long, _ := mount.(map[string]any)
			target, _ := long["target"].(string)
			target, _ = template.Substitute(target, env) // the loader reports a bad one
			c.mounts[[2]string{name, target}] = extensions(mount, c.mounts[[2]string{name, target}])
		}
	}
}

func extensions(node any, earlier Choice) Choice {
	settings, _ := node.(map[string]any)
	for key, value := range settings {
		if strings.HasPrefix(key, "x-") {
			if earlier == nil {
				earlier = Choice{}
			}
			earlier[key] = value
			delete(settings, key)
		}
	}
	return earlier
}
