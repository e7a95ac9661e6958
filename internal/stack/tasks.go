package stack

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/holdfast/holdfast/internal/decide"
	"github.com/holdfast/holdfast/internal/engine"
	"github.com/holdfast/holdfast/internal/engine/swarm"
	"github.com/holdfast/holdfast/internal/facts"
	"github.com/holdfast/holdfast/internal/layout"
	"github.com/holdfast/holdfast/internal/plan"
)

// viewOf shows a part its tasks' containers as its own, with only its own storage. Of those
// that have ended, which Swarm keeps for its history, each task shows the last at most.
func (c *command) viewOf(s *spot) func([]facts.Container) []facts.Container {
	members, slotted, gate := s.part.Tasks(s.Node), slices.Clone(c.record.Slotted), plan.Named(engine.GuardVolume(s.part.Name))
	owned := map[plan.Source]bool{gate: true}
	for _, part := range append(slices.Clone(c.record.Parts), *s.part) {
		for _, source := range part.Volumes {
			source.Name = layout.ForNode(source.Name, s.Home)
			owned[source] = part.Name == s.part.Name
		}
	}
	claim := func(container *facts.Container) bool {
		task, slot := container.Task.Service, 0
		if slices.Contains(slotted, task) {
			slot = container.Task.Slot
		}
		if task = plan.TaskName(task, slot); !slices.Contains(members, task) && !slices.ContainsFunc(container.Mounts, func(m plan.Mount) bool { return owned[m.Source] }) {
			return false
		}
		container.Project, container.Service, container.Replica = s.part.Name, task, 1
		if container.Token = plan.TaskName(container.Token, slot); !container.Uses(gate) {
			container.Token = ""
		}
		container.Mounts = decide.Filter(container.Mounts, func(m plan.Mount) bool {
			ours, known := owned[m.Source]
			return (ours || !known) && !strings.HasPrefix(m.Source.Name, plan.GuardPrefix)
		})
		return true
	}
	return func(all []facts.Container) (shown []facts.Container) {
		last := map[string]facts.Container{}
		for _, container := range all {
			if container.Task.Stack != c.name || !claim(&container) || container.Running {
				shown = append(shown, container)
			} else if !container.Fresh && container.Created.After(last[container.Service].Created) {
				last[container.Service] = container
			}
		}
		for task, container := range last {
			if !slices.ContainsFunc(shown, func(other facts.Container) bool { return other.Project == s.part.Name && other.Service == task }) {
				shown = append(shown, container)
			}
		}
		return shown
	}
}

// tasks is a part's runtime. It can stop services. They start together, once all parts are ready.
type tasks struct {
	*command
	spot *spot
	node *engine.Engine
}

// settingsOf returns the settings that Holdfast gave a service, unless its tasks have been changed since.
func (c *command) settingsOf(l swarm.Live) string {
	if settings, tasks, known := strings.Cut(c.record.Applied[l.Name], " "); known && settings == plan.StackToken(l.Settings) && tasks != l.Tasks {
		return ""
	}
	return l.Settings
}

func (t tasks) Drift(context.Context, *engine.Project, *plan.Plan, []facts.Container) (engine.Drift, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	scheduled := map[string]string{}
	for name, l := range t.live {
		scheduled[name] = t.settingsOf(l)
	}
	return engine.Drift{Scheduled: scheduled}, nil
}

func (tasks) Create(context.Context, *engine.Project, *plan.Plan, []string, bool) error { return nil }
func (tasks) Start(context.Context, *engine.Project, time.Duration) error               { return nil }
func (tasks) RemoveNetworks(context.Context, string) error                              { return nil }

// Resume lets guarded services go at once, as a command is undone. Their gates keep them from anything that is not ready.
func (t tasks) Resume(ctx context.Context, containers []facts.Container) error {
	t.resuming.Lock()
	defer t.resuming.Unlock()
	for _, c := range decide.Filter(containers, func(c facts.Container) bool { return c.Token != "" && len(t.spot.part.Uses) > 0 }) {
		live, err := t.cluster.Services(ctx)
		if l := live[c.Task.Service]; l.Held {
			err = t.cluster.Apply(ctx, l.Name, l.Spec(), t.ties(l.Name, l.Replicas), &l)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (t tasks) StopServices(ctx context.Context, _ *engine.Project, names []string, grace *time.Duration) error {
	if len(names) == 0 {
		return nil
	}
	containers, err := t.node.Containers(ctx)
	if err != nil {
		return err
	}
	return t.stop(ctx, names, decide.Filter(containers, func(c facts.Container) bool {
		return c.Project == t.spot.part.Name && slices.Contains(names, c.Service)
	}), grace)
}

func (t tasks) Stop(ctx context.Context, containers []facts.Container, grace *time.Duration) error {
	return t.stop(ctx, nil, containers, grace)
}

// stop holds services, since Swarm would replace a container that was only stopped.
func (t tasks) stop(ctx context.Context, names []string, containers []facts.Container, grace *time.Duration) error {
	var services []string
	for _, c := range containers {
		names = append(names, c.Service)
	}
	if t.spot.part.MovingTo != nil { // a slot that has no task now must not get one on the new node before the record says so
		names = slices.Concat(names, t.spot.part.Tasks(""))
	}
	for _, name := range names {
		// The service of a task that was left on an old copy runs elsewhere.
		if service, _ := plan.SplitTask(name); !slices.Contains(services, service) && len(t.spot.part.Uses) > 0 {
			services = append(services, service)
		}
	}
	if err := t.hold(ctx, services); err != nil {
		return err
	}
	// A node that the managers cannot hear does not hear them either.
	if grace == nil && t.spot.node.Ready {
		if err := t.awaitStopped(ctx, services, t.spot.Node); err != nil {
			return err
		}
	}
	if err := t.node.Stop(ctx, containers, grace); err != nil {
		return err
	}
	return t.awaitStopped(ctx, services, t.spot.Node)
}

func (t tasks) Remove(ctx context.Context, containers []facts.Container) error {
	if err := t.Stop(ctx, decide.Filter(containers, func(c facts.Container) bool { return c.Running }), t.Grace); err != nil {
		return err
	}
	t.mu.Lock()
	for _, c := range containers {
		t.dropped[c.Task.Service] = t.dropped[c.Task.Service] || len(t.spot.part.Uses) > 0
	}
	t.mu.Unlock()
	return t.node.Remove(ctx, containers)
}

func (c *command) hold(ctx context.Context, services []string) error {
	for _, service := range services {
		if err := c.cluster.Hold(ctx, service); err != nil {
			return err
		}
	}
	return nil
}

// halt holds services, and waits until they have stopped everywhere.
func (c *command) halt(ctx context.Context, services []string) error {
	if err := c.hold(ctx, services); err != nil {
		return err
	}
	return c.awaitStopped(ctx, services, "")
}

// awaitStopped waits until the managers know that no task of some held services is left on a node, or on any that they can hear.
func (c *command) awaitStopped(ctx context.Context, services []string, node string) error {
	for began := time.Now(); len(services) > 0; time.Sleep(swarm.PollEvery / 2) {
		live, all, err := c.cluster.Look(ctx)
		if err != nil {
			return err
		}
		i := slices.IndexFunc(all, func(t swarm.Task) bool {
			unassigned := t.Node == "" && t.Wanted && !t.Held
			there := t.Alive && (node == "" || t.Node == node) && c.cluster.Node(layout.Home{Node: t.Node}).Ready
			return slices.Contains(services, t.Service) && live[t.Service].Held && (unassigned || there)
		})
		const allowance = 20 * time.Second
		if i < 0 {
			break
		} else if t := all[i]; time.Since(began) > live[t.Service].Grace()+allowance {
			return fmt.Errorf("service %s has not stopped on %s; is that node cut off from the managers?", t.Service, c.cluster.Node(layout.Home{Node: t.Node}).Name)
		}
	}
	return nil
}
