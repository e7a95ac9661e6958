package engine

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"io"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/containerd/errdefs"
	"github.com/docker/compose/v5/pkg/api"
	"github.com/moby/moby/api/pkg/stdcopy"
	"github.com/moby/moby/api/types/container"
	"github.com/moby/moby/api/types/mount"
	"github.com/moby/moby/client"
	"golang.org/x/sync/errgroup"

	"github.com/holdfast/holdfast/internal/facts"
	"github.com/holdfast/holdfast/internal/guard"
	"github.com/holdfast/holdfast/internal/lineage"
	"github.com/holdfast/holdfast/internal/plan"
)

// Containers returns all of the engine's containers, by name.
func (e *Engine) Containers(ctx context.Context) ([]facts.Container, error) {
	reply, err := e.pools.containers.share(ctx, func() (client.ContainerListResult, error) {
		return e.raw.ContainerList(ctx, client.ContainerListOptions{All: true})
	})
	containers := describeAll(reply)
	if e.view != nil {
		containers = e.view(containers)
	}
	return containers, err
}

func (e *Engine) list(ctx context.Context, filter client.Filters) ([]facts.Container, error) {
	reply, err := e.raw.ContainerList(ctx, client.ContainerListOptions{All: true, Filters: filter})
	return describeAll(reply), err
}

func describeAll(reply client.ContainerListResult) []facts.Container {
	containers := make([]facts.Container, len(reply.Items))
	for i, c := range reply.Items {
		containers[i] = describeContainer(c)
	}
	slices.SortFunc(containers, func(a, b facts.Container) int { return cmp.Compare(a.Name, b.Name) })
	return containers
}

func describeContainer(c container.Summary) facts.Container {
	labels := c.Labels
	replica, _ := strconv.Atoi(labels[api.ContainerNumberLabel])
	f := facts.Container{
		ID: c.ID, Created: time.Unix(c.Created, 0), Image: c.Image, ImageID: c.ImageID, Replica: replica, Config: labels[api.ConfigHashLabel],
		OneOff: labels[api.OneoffLabel] == "True" || labels[api.HookLabel] != "",
		Token:  labels[facts.LabelToken], Settings: labels[facts.LabelSettings], Role: labels[facts.LabelRole], Owner: labels[facts.LabelOwner],
		Running:    c.State == container.StateRunning || c.State == container.StatePaused || c.State == container.StateRestarting,
		Restarting: c.State == container.StateRestarting, Paused: c.State == container.StatePaused, Fresh: c.State == container.StateCreated,
		Ailing: strings.Contains(c.Status, "(unhealthy)") || strings.Contains(c.Status, "(health: starting)"),
	}
	// An image that Compose built hands its project's labels to any container.
	if f.Task = taskOf(labels); f.Task.Stack != "" {
		f.Role, f.OneOff = "", false
	} else if f.Config != "" || f.OneOff {
		f.Project, f.Service, f.Folder = labels[api.ProjectLabel], labels[api.ServiceLabel], labels[api.WorkingDirLabel]
		if !lineage.IsHelper(f.Service) {
			f.Role = "" // an image's labels cannot make a service one of Holdfast's own
		}
		comma := func(r rune) bool { return r == ',' }
		f.Files, f.EnvFiles = strings.FieldsFunc(labels[api.ConfigFilesLabel], comma), strings.FieldsFunc(labels[api.EnvironmentFileLabel], comma)
	}
	for _, name := range c.Names {
		if strings.Count(name, "/") == 1 { // the others are link aliases
			f.Name = name[1:]
		}
	}
	for _, m := range c.Mounts {
		source := plan.Bound(path.Clean(m.Source))
		if m.Type == mount.TypeVolume {
			source = plan.Named(m.Name)
		} else if m.Type != mount.TypeBind {
			continue
		}
		if m.Destination != guard.Dir || f.Task.Stack != "" { // a task is told by its gates
			f.Mounts = append(f.Mounts, plan.Mount{Source: source, Target: path.Clean(m.Destination), ReadOnly: !m.RW})
		}
	}
	slices.SortFunc(f.Mounts, func(a, b plan.Mount) int { return cmp.Compare(a.Target, b.Target) })
	f.Ports = publishedPorts(c, f.Service)
	if c.NetworkSettings != nil {
		for _, n := range c.NetworkSettings.Networks {
			f.Networks = append(f.Networks, n.NetworkID)
		}
	}
	return f
}

// State takes a closer look at a container. One that is gone reads as stopped.
func (e *Engine) State(ctx context.Context, id string) (facts.State, error) {
	reply, err := e.raw.ContainerInspect(ctx, id, client.ContainerInspectOptions{})
	if err != nil {
		return facts.State{Gone: errdefs.IsNotFound(err)}, gone(err)
	}
	c, policy := reply.Container, reply.Container.HostConfig.RestartPolicy
	s := facts.State{
		Hostname: c.Config.Hostname, Running: c.State.Running && !c.State.Restarting, Restarting: c.State.Restarting,
		Revives:  policy.IsAlways() || policy.IsUnlessStopped(),
		ExitCode: c.State.ExitCode, OOMKilled: c.State.OOMKilled, Pid: c.State.Pid,
	}
	s.Started, _ = time.Parse(time.RFC3339Nano, c.State.StartedAt)
	s.Finished, _ = time.Parse(time.RFC3339Nano, c.State.FinishedAt)
	if health := c.State.Health; health != nil {
		s.Health = facts.Health(health.Status)
		if n := len(health.Log); n > 0 {
			s.LastCheck = strings.TrimSpace(health.Log[n-1].Output)
		}
	}
	return s, nil
}

// Logs returns the last lines that a container printed, or none if its log
// cannot be read.
func (e *Engine) Logs(ctx context.Context, id string, lines int) []string {
	return LogLines(e.raw.ContainerLogs(ctx, id, client.ContainerLogsOptions{ShowStdout: true, ShowStderr: true, Tail: strconv.Itoa(lines)}))
}

// LogLines reads a log as the API sends it.
func LogLines(stream io.ReadCloser, err error) []string {
	if err != nil {
		return nil
	}
	defer stream.Close()
	raw, _ := io.ReadAll(io.LimitReader(stream, 64<<10))
	var text bytes.Buffer
	if _, err := stdcopy.StdCopy(&text, &text, bytes.NewReader(raw)); err == nil && text.Len() > 0 {
		raw = text.Bytes() // a container with a terminal has no framing
	}
	return strings.FieldsFunc(string(raw), func(r rune) bool { return r == '\n' || r == '\r' })
}

// LastExits returns when a container of each of a project's services last
// ended, as far as the engine's short list of events goes back.
func (e *Engine) LastExits(ctx context.Context, project string, now time.Time) (map[string]time.Time, error) {
	filter := client.Filters{}.Add("type", "container").Add("event", "die").Add("label", api.ProjectLabel+"="+project)
	events := e.raw.Events(ctx, client.EventsListOptions{Since: "1", Until: now.Format(time.RFC3339Nano), Filters: filter})
	exits := map[string]time.Time{}
	for {
		select {
		case m := <-events.Messages:
			exits[m.Actor.Attributes[api.ServiceLabel]] = time.Unix(0, m.TimeNano)
		case err := <-events.Err:
			if errors.Is(err, io.EOF) {
				err = nil
			}
			return exits, err
		}
	}
}

// each does the same to several containers at once, and reports it.
func (e *Engine) each(containers []facts.Container, done string, do func(id string) error) error {
	var group errgroup.Group
	for _, c := range containers {
		group.Go(func() error {
			err := do(c.ID)
			if err == nil && c.Role == "" {
				e.report.Event("Container "+c.Name, done)
			}
			return gone(err)
		})
	}
	return group.Wait()
}

// Stop stops containers. A nil grace period is each container's own.
func (e *Engine) Stop(ctx context.Context, containers []facts.Container, grace *time.Duration) error {
	var options client.ContainerStopOptions
	if grace != nil {
		options.Timeout = new(int(grace.Seconds()))
	}
	return e.each(containers, api.StatusStopped, func(id string) error {
		_, err := e.api.ContainerStop(ctx, id, options)
		return err
	})
}

// Resume starts containers that were stopped. It tries those that fail once
// more after the rest, as they may share a namespace with one of them.
func (e *Engine) Resume(ctx context.Context, containers []facts.Container) error {
	start := func(id string) error {
		_, err := e.api.ContainerStart(ctx, id, client.ContainerStartOptions{})
		return err
	}
	if e.each(containers, api.StatusStarted, start) == nil {
		return nil
	}
	return e.each(containers, api.StatusStarted, start)
}

// Remove removes containers, and never their volumes.
func (e *Engine) Remove(ctx context.Context, containers []facts.Container) error {
	return e.each(containers, api.StatusRemoved, func(id string) error { return remove(ctx, e.api, id) })
}

// remove also waits for a removal that is already under way.
func remove(ctx context.Context, c client.APIClient, id string) error {
	const tries, pause = 1000, 10 * time.Millisecond
	for try := 1; ; try++ {
		_, err := c.ContainerRemove(ctx, id, client.ContainerRemoveOptions{Force: true})
		if !errdefs.IsConflict(err) || try == tries {
			return err
		}
		time.Sleep(pause)
	}
}
