package engine

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"strings"
	"sync"
	"time"

	"github.com/compose-spec/compose-go/v2/types"
	"github.com/docker/cli/cli/command"
	"github.com/docker/compose/v5/pkg/api"
	"github.com/docker/compose/v5/pkg/compose"
	"github.com/moby/moby/client"

	"github.com/holdfast/holdfast/internal/plan"
)

// through is the Docker CLI with another client.
type through struct {
	command.Cli
	api client.APIClient
}

func (t through) Client() client.APIClient { return t.api }

// sdk returns Compose on the given client. Its one question, whether to delete
// a volume, is always answered no.
func (e *Engine) sdk(c client.APIClient) (api.Compose, error) {
	never := func(string, bool) (bool, error) { return false, nil }
	return compose.NewComposeService(through{e.cli, c}, compose.WithPrompt(never), compose.WithEventProcessor(&events{report: e.report}))
}

// events passes on each finished change once.
type events struct {
	report Reporter
	seen   sync.Map
}

func (*events) Start(context.Context, string) {}
func (*events) Done(string, bool)             {}

func (v *events) On(resources ...api.Resource) {
	for _, r := range resources {
		long := r.Text == api.StatusPulling || r.Text == api.StatusBuilding || r.Text == api.StatusWaiting
		if r.ParentID != "" || r.Status == api.Error || r.Status == api.Working && !long || r.Text == api.StatusRunning {
			continue
		}
		if _, repeated := v.seen.LoadOrStore(r.ID+"\x00"+r.Text, true); !repeated {
			v.report.Event(r.ID, r.Text)
		}
	}
}

// deployable returns a copy of the model in which every volume is external, so
// that the SDK never creates, compares or deletes one.
func (p *Project) deployable() *types.Project {
	model := p.model.WithoutUnnecessaryResources()
	for key, v := range model.Volumes {
		model.Volumes[key] = types.VolumeConfig{Name: v.Name, External: true}
	}
	for name, s := range model.Services {
		s.CustomLabels = over(types.Labels{
			api.ProjectLabel: model.Name, api.ServiceLabel: name, api.VersionLabel: api.ComposeVersion, api.OneoffLabel: "False",
			api.WorkingDirLabel: model.WorkingDir, api.ConfigFilesLabel: strings.Join(model.ComposeFiles, ","),
		}, s.CustomLabels)
		model.Services[name] = s
	}
	return model
}

var errImagesReady = errors.New("the images are ready")

// imagesOnly ends the SDK's Create when it turns from images to containers.
// Pull policies, builds and their fallbacks then are exactly Compose's, which
// has no call for that part alone.
type imagesOnly struct{ client.APIClient }

func (imagesOnly) ContainerList(context.Context, client.ContainerListOptions) (client.ContainerListResult, error) {
	return client.ContainerListResult{}, errImagesReady
}

// ImagePull names the image in its error, which the engine often does not.
func (c imagesOnly) ImagePull(ctx context.Context, name string, o client.ImagePullOptions) (client.ImagePullResponse, error) {
	response, err := c.APIClient.ImagePull(ctx, name, o)
	if err != nil {
		return nil, fmt.Errorf("image %s: %w", name, err)
	}
	return response, nil
}

// Fetch pulls and builds what `docker compose up` would.
func (e *Engine) Fetch(ctx context.Context, p *Project) error {
	refuse := func(context.Context) error { return errors.New("the Compose SDK went past the images") }
	sdk, err := e.sdk(imagesOnly{&fenced{APIClient: e.raw, check: refuse}})
	if err != nil {
		return err
	}
	model := p.deployable()
	model.Volumes = nil
	var options api.CreateOptions
	if !p.noBuild {
		options.Build = &api.BuildOptions{Services: model.ServiceNames(), Deps: true, Progress: "plain", Out: e.report.Output()}
	}
	if err := sdk.Create(ctx, model, options); !errors.Is(err, errImagesReady) {
		return err
	}
	return nil
}

// Create replaces the containers of the named services, and adds those that
// are missing, as the plan has them. It starts nothing. With bare set they get
// the plan's images and nothing else of it, as from plain Compose.
func (e *Engine) Create(ctx context.Context, p *Project, planned *plan.Plan, replace []string, bare bool) error {
	fitter, err := e.newFitter(ctx, planned, bare)
	if err != nil {
		return err
	}
	sdk, err := e.sdk(p.unnamedOutside(fitter, planned))
	if err != nil {
		return err
	}
	model := p.deployable()
	for name, s := range model.Services {
		s.PullPolicy = types.PullPolicyNever
		model.Services[name] = s
	}
	options := api.CreateOptions{
		Services: replace, Recreate: api.RecreateForce, RecreateDependencies: api.RecreateNever, Inherit: true, IgnoreOrphans: true,
	}
	if len(replace) == 0 {
		options.Recreate = api.RecreateNever
	}
	defer fitter.dropSpent(ctx)
	return sdk.Create(ctx, model, options)
}

// Start starts the project's containers in the order of their dependencies.
func (e *Engine) Start(ctx context.Context, p *Project, patience time.Duration) error {
	sdk, err := e.sdk(e.api)
	if err != nil {
		return err
	}
	return sdk.Start(ctx, p.Name(), api.StartOptions{Project: p.deployable(), WaitTimeout: patience})
}

// StopServices stops services, dependents first, and runs their hooks.
func (e *Engine) StopServices(ctx context.Context, p *Project, services []string, grace *time.Duration) error {
	sdk, err := e.sdk(e.api)
	if err != nil || len(services) == 0 {
		return err
	}
	return sdk.Stop(ctx, p.Name(), api.StopOptions{Project: p.deployable(), Services: services, Timeout: grace})
}

// RemoveNetworks removes those of a project's networks that nothing is attached to.
func (e *Engine) RemoveNetworks(ctx context.Context, project string) error {
	filter := client.Filters{}.Add("label", api.ProjectLabel+"="+project)
	networks, err := e.raw.NetworkList(ctx, client.NetworkListOptions{Filters: filter})
	if err != nil {
		return err
	}
	for _, n := range networks.Items {
		users, err := e.raw.ContainerList(ctx, client.ContainerListOptions{All: true, Filters: client.Filters{}.Add("network", n.ID, n.Name)})
		if err != nil {
			return err
		} else if len(users.Items) > 0 {
			continue
		}
		if _, err := e.api.NetworkRemove(ctx, n.ID, client.NetworkRemoveOptions{}); gone(err) != nil {
			return err
		}
		e.report.Event("Network "+n.Name, api.StatusRemoved)
	}
	return nil
}

// VolumeSpec returns how to create one of the project's volumes. It has
// Compose's labels but not its hash, so plain Compose uses the volume without
// ever offering to recreate it.
func (p *Project) VolumeSpec(v plan.Volume) VolumeSpec {
	config := p.model.Volumes[v.Key]
	spec := VolumeSpec{Name: v.Source.Name, Driver: config.Driver, Options: config.DriverOpts, Labels: map[string]string{}}
	maps.Copy(spec.Labels, config.Labels)
	if p.manifest != nil {
		return spec
	}
	spec.Labels[api.ProjectLabel], spec.Labels[api.VersionLabel] = p.Name(), api.ComposeVersion
	if v.Key != "" {
		spec.Labels[api.VolumeLabel] = v.Key
	}
	return spec
}
