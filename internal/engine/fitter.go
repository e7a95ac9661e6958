package engine

import (
	"context"
	"fmt"
	"path"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/docker/compose/v5/pkg/api"
	"github.com/moby/moby/api/types/container"
	"github.com/moby/moby/api/types/mount"
	"github.com/moby/moby/client"

	"github.com/holdfast/holdfast/internal/facts"
	"github.com/holdfast/holdfast/internal/guard"
	"github.com/holdfast/holdfast/internal/plan"
)

// GuardVolume names the volume that holds a project's guard and gate.
func GuardVolume(project string) string { return plan.GuardPrefix + project }

// fitter fits each container that the SDK creates to the plan: the guard, the
// replica's own volumes, its host name, the exact image. Doing this below the
// SDK leaves Compose's hash as it is for the unchanged file, so a plain
// `docker compose up` finds nothing to recreate, and the guard stays.
type fitter struct {
	client.APIClient
	plan *plan.Plan
	bare bool

	mu sync.Mutex
	// taken holds the replica numbers in use, by service.
	taken map[string][]int
	// spent lists the ephemeral volumes that new containers did not take over.
	spent []string
}

func (e *Engine) newFitter(ctx context.Context, planned *plan.Plan, bare bool) (*fitter, error) {
	containers, err := e.list(ctx, client.Filters{}.Add("label", api.ProjectLabel+"="+planned.Owner.Project))
	f := &fitter{APIClient: e.api, plan: planned, bare: bare, taken: map[string][]int{}}
	for _, c := range containers {
		if !c.OneOff {
			f.taken[c.Service] = append(f.taken[c.Service], c.Replica)
		}
	}
	return f, err
}

// ImageInspect shows the SDK the planned image, wherever its tag has gone.
func (f *fitter) ImageInspect(ctx context.Context, name string, options ...client.ImageInspectOption) (client.ImageInspectResult, error) {
	for _, s := range f.plan.Active() {
		if s.Image == name && s.ImageID != "" {
			name = s.ImageID
		}
	}
	return f.APIClient.ImageInspect(ctx, name, options...)
}

func (f *fitter) ContainerCreate(ctx context.Context, o client.ContainerCreateOptions) (client.ContainerCreateResult, error) {
	labels := o.Config.Labels
	if s := f.plan.Service(labels[api.ServiceLabel]); s != nil && s.Scale > 0 && labels[api.HookLabel] == "" {
		if err := f.fit(ctx, &o, s); err != nil {
			return client.ContainerCreateResult{}, fmt.Errorf("service %s: %w", s.Name, err)
		}
	}
	return f.APIClient.ContainerCreate(ctx, o)
}

func (f *fitter) fit(ctx context.Context, o *client.ContainerCreateOptions, s *plan.Service) error {
	replica := f.number(o, s)
	image, err := f.APIClient.ImageInspect(ctx, o.Config.Image)
	if err != nil || image.ID != s.ImageID {
		o.Config.Image = s.ImageID
		if image, err = f.APIClient.ImageInspect(ctx, s.ImageID); err != nil {
			return err
		}
	}
	if f.bare {
		return nil
	}
	o.Config.Labels[facts.LabelSettings] = s.Config
	if name := s.Hostname(replica); name != "" {
		o.Config.Hostname = name
	}
	fitMounts(o.HostConfig, s.MountsOf(replica))
	f.renewEphemeral(o.HostConfig, s)
	unseal(o.Config, image.Config)
	token := f.plan.Token(s, replica)
	if token == "" {
		return nil
	}
	var entrypoint, cmd []string
	if image.Config != nil {
		entrypoint, cmd = image.Config.Entrypoint, image.Config.Cmd
	}
	command := commandOf(o.Config, entrypoint, cmd)
	if len(command) == 0 {
		return fmt.Errorf("neither the service nor image %s has a command", s.Image)
	}
	o.Config.Entrypoint, o.Config.Cmd = guard.Entrypoint(token), command
	o.Config.Labels[facts.LabelToken] = token
	o.HostConfig.Mounts = append(o.HostConfig.Mounts, mount.Mount{
		Type: mount.TypeVolume, Source: GuardVolume(f.plan.Owner.Project), Target: guard.Dir, ReadOnly: true, VolumeOptions: MustExist(),
	})
	return nil
}

// commandOf merges a container's entrypoint and command with its image's, as
// the engine would have.
func commandOf(config *container.Config, imageEntrypoint, imageCmd []string) []string {
	entrypoint, cmd := config.Entrypoint, config.Cmd
	if len(entrypoint) == 0 {
		if len(cmd) == 0 {
			cmd = imageCmd
		}
		if entrypoint == nil {
			entrypoint = imageEntrypoint
		}
	}
	if len(entrypoint) == 1 && entrypoint[0] == "" {
		entrypoint = nil
	}
	return slices.Concat(entrypoint, cmd)
}

// number returns the container's replica. Compose numbers a new container above
// all others; it gets the lowest free number instead, and so that replica's data.
func (f *fitter) number(o *client.ContainerCreateOptions, s *plan.Service) int {
	given := o.Config.Labels[api.ContainerNumberLabel]
	replica, _ := strconv.Atoi(given)
	if replica <= s.Scale {
		return replica
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	// Only gaps below the highest existing number are free: Compose itself
	// hands out those above it.
	for replica = 1; slices.Contains(f.taken[s.Name], replica); {
		replica++
	}
	f.taken[s.Name] = append(f.taken[s.Name], replica)
	o.Config.Labels[api.ContainerNumberLabel] = strconv.Itoa(replica)
	if stem, numbered := strings.CutSuffix(o.Name, api.Separator+given); numbered {
		o.Name = stem + api.Separator + strconv.Itoa(replica)
	}
	return replica
}

// fitMounts puts the replica's own volumes in place of anonymous ones, and of
// any that the SDK took over from the old container and the plan does not have.
func fitMounts(host *container.HostConfig, planned []plan.Mount) {
	own := map[string]plan.Source{}
	for _, m := range planned {
		if m.Replica != 0 {
			own[m.Target] = m.Source
		}
	}
	host.Binds = slices.DeleteFunc(host.Binds, func(bind string) bool {
		fields := strings.Split(bind, ":")
		return len(fields) > 1 && own[path.Clean(fields[len(fields)-2])] != plan.Source{}
	})
	for i, m := range host.Mounts {
		target := path.Clean(m.Target)
		inPlan := slices.ContainsFunc(planned, func(p plan.Mount) bool { return p.Source.Name == m.Source })
		if source, ok := own[target]; ok {
			host.Mounts[i] = mount.Mount{Type: mount.TypeVolume, Source: source.Name, Target: target, VolumeOptions: m.VolumeOptions}
			delete(own, target)
		} else if m.Type == mount.TypeVolume && !inPlan && !madeUp(m.Source) {
			host.Mounts[i].Source = ""
		}
	}
	for target, source := range own {
		host.Mounts = append(host.Mounts, mount.Mount{Type: mount.TypeVolume, Source: source.Name, Target: target})
	}
}

// renewEphemeral has Docker make new anonymous volumes at ephemeral paths, so
// that they are seeded from the new container's image.
func (f *fitter) renewEphemeral(host *container.HostConfig, s *plan.Service) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for i, m := range host.Mounts {
		if m.Type == mount.TypeVolume && madeUp(m.Source) && f.plan.Volume(plan.Named(m.Source)) == nil && slices.Contains(s.Ephemeral, path.Clean(m.Target)) {
			f.spent = append(f.spent, m.Source)
			host.Mounts[i].Source = ""
		}
	}
}

// dropSpent keeps ephemeral volumes from piling up. One that a keeper or any
// other container still has stays, which is no failure.
func (f *fitter) dropSpent(ctx context.Context) {
	for _, name := range f.spent {
		_, _ = f.VolumeRemove(ctx, name, client.VolumeRemoveOptions{})
	}
}
