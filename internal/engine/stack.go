package engine

import (
	"context"
	"strconv"
	"strings"

	"github.com/compose-spec/compose-go/v2/types"
	"github.com/docker/cli/cli/command"
	"github.com/docker/cli/cli/compose/convert"
	"github.com/moby/moby/api/types/container"
	"github.com/moby/moby/client"
	"golang.org/x/sync/errgroup"

	"github.com/holdfast/holdfast/internal/facts"
)

// LabelStackRecord holds a stack's name, on the Swarm config that has its record.
const LabelStackRecord = "holdfast.stack"

// API is the client, for package swarm. It checks no fence.
func (e *Engine) API() client.APIClient { return e.raw }

// RegistryAuth returns the user's credentials for an image's registry, as the API takes them.
func (e *Engine) RegistryAuth(image string) (string, error) {
	return command.RetrieveAuthTokenFromImage(e.cli.ConfigFile(), image)
}

// HasContext reports whether the client has a Docker context of that name.
func (e *Engine) HasContext(name string) bool {
	_, err := e.cli.ContextStore().GetMetadata(name)
	return err == nil && name != command.DefaultContextName
}

// Endpoint is the engine's address, also under a context.
func (e *Engine) Endpoint() string { return e.cli.DockerEndpoint().Host }

// Through returns the engine with a fence of its own, on the same connections. Containers passes what it lists through view.
func (e *Engine) Through(view func([]facts.Container) []facts.Container) *Engine {
	other := *e
	other.api, other.view = &fenced{APIClient: e.raw}, view
	return &other
}

// HasStack asks a manager whether Holdfast has a stack of that name in its care, and whether Swarm runs one.
func (e *Engine) HasStack(ctx context.Context, name string) (managed, running bool, err error) {
	var group errgroup.Group
	group.Go(func() error {
		records, err := e.raw.ConfigList(ctx, client.ConfigListOptions{Filters: client.Filters{}.Add("label", LabelStackRecord+"="+name)})
		managed = len(records.Items) > 0
		return err
	})
	group.Go(func() error {
		services, err := e.raw.ServiceList(ctx, client.ServiceListOptions{Filters: client.Filters{}.Add("label", convert.LabelNamespace+"="+name)})
		running = len(services.Items) > 0
		return err
	})
	err = group.Wait()
	return managed, running, err
}

// taskOf reads the labels that Swarm puts on a task's container, whose name is SERVICE.SLOT.ID.
func taskOf(labels map[string]string) facts.Task {
	stack, service := labels[convert.LabelNamespace], labels["com.docker.swarm.service.name"]
	if stack == "" || service == "" {
		return facts.Task{}
	}
	slot, _, _ := strings.Cut(strings.TrimPrefix(labels["com.docker.swarm.task.name"], service+"."), ".")
	task := facts.Task{Stack: stack, Service: strings.TrimPrefix(service, stack+"_")}
	if number, err := strconv.Atoi(slot); err == nil {
		task.Slot = number
	}
	return task
}

// NewPart returns a part of a stack as a project. The manifest goes into its journal and restore points.
func NewPart(model *types.Project, declared map[string]bool, manifest []byte, folder string) *Project {
	return &Project{Root: model.WorkingDir, Explicit: true, model: model, noBuild: true, declared: declared, manifest: manifest, stackFolder: folder}
}

// VolumeKeys lists the entries under volumes:.
func (p *Project) VolumeKeys() []string { return p.model.VolumeNames() }

// Manifest is what NewPart was given, and whether the project has been through Presumed.
func (p *Project) Manifest() (manifest []byte, presumed bool) { return p.manifest, p.presumed }

// Presumed returns the project as one that was not deployed, but only stands for what was found running.
func (p *Project) Presumed() *Project {
	presumed := *p
	presumed.presumed = true
	return &presumed
}

// Command returns what a container of an image runs, given its own entrypoint and command.
func Command(image *facts.Image, entrypoint, cmd []string) []string {
	return commandOf(&container.Config{Entrypoint: entrypoint, Cmd: cmd}, image.Entrypoint, image.Cmd)
}
