package swarm

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/containerd/errdefs"
	"github.com/docker/cli/cli/compose/convert"
	"github.com/moby/moby/api/types/swarm"
	"github.com/moby/moby/client"

	"github.com/holdfast/holdfast/internal/facts"
)

// Live is a service as Swarm has it.
type Live struct {
	ID, Name string
	// Image is its name in the file. Settings is empty unless Holdfast deployed it.
	Image, Settings string
	// Pinned is the image that its tasks run.
	Pinned string
	// Tasks is a digest of the tasks that it makes.
	Tasks string
	// Held is set while Holdfast keeps it stopped.
	Held, Global, Job bool
	Replicas          int
	// Paused is set once Swarm has given up replacing its tasks, and RolledBack once it has begun to undo that.
	Paused, RolledBack bool

	service swarm.Service
}

// Spec returns the service's spec as it is.
func (l Live) Spec() Spec { return Spec{l.service.Spec} }

func (c *Cluster) describe(s swarm.Service) Live {
	l := Live{
		ID: s.ID, Name: strings.TrimPrefix(s.Spec.Name, c.stack+"_"), Image: s.Spec.Labels[convert.LabelImage], Settings: s.Spec.Labels[facts.LabelSettings],
		Tasks: tasksDigest(s.Spec), Held: held(s.Spec), Global: isGlobal(s.Spec.Mode), Replicas: replicas(s.Spec.Mode), service: s,
		Pinned: s.Spec.TaskTemplate.ContainerSpec.Image, Job: s.Spec.Mode.ReplicatedJob != nil || s.Spec.Mode.GlobalJob != nil,
	}
	if s.UpdateStatus != nil {
		l.Paused, l.RolledBack = s.UpdateStatus.State == swarm.UpdateStatePaused, strings.HasPrefix(string(s.UpdateStatus.State), "rollback")
	}
	return l
}

func (c *Cluster) inStack() client.Filters {
	return client.Filters{}.Add("label", convert.LabelNamespace+"="+c.stack)
}

// Services returns the stack's services, by their names in the file.
func (c *Cluster) Services(ctx context.Context) (map[string]Live, error) {
	listed, err := c.api.ServiceList(ctx, client.ServiceListOptions{Filters: c.inStack()})
	if err != nil {
		return nil, fmt.Errorf("list the stack's services: %w", err)
	}
	live := map[string]Live{}
	for _, s := range listed.Items {
		l := c.describe(s)
		live[l.Name] = l
	}
	return live, nil
}

// update reads a service, checks the fence, and then replaces the version that it read. A client that
// stalls after the check therefore cannot undo its successor's change. edit returns false to leave it.
func (c *Cluster) update(ctx context.Context, name, auth string, edit func(swarm.ServiceSpec) (swarm.ServiceSpec, bool)) error {
	for {
		found, err := c.api.ServiceInspect(ctx, c.stack+"_"+name, client.ServiceInspectOptions{})
		if err != nil {
			return err
		}
		spec, change := edit(found.Service.Spec)
		if !change {
			return nil
		} else if err := c.lease.Check(ctx); err != nil {
			return err
		}
		spec.TaskTemplate.ForceUpdate = found.Service.Spec.TaskTemplate.ForceUpdate
		_, err = c.api.ServiceUpdate(ctx, found.Service.ID, client.ServiceUpdateOptions{Version: found.Service.Version, Spec: spec, EncodedRegistryAuth: auth})
		if !outOfSequence(err) { // Swarm itself writes as an update goes on
			return err
		}
	}
}

// Hold has Swarm stop a service's tasks, and start none until the next Apply. It does not wait.
func (c *Cluster) Hold(ctx context.Context, name string) error {
	err := c.update(ctx, name, "", func(spec swarm.ServiceSpec) (swarm.ServiceSpec, bool) { return hold(spec), !held(spec) })
	if err != nil && !errdefs.IsNotFound(err) {
		return fmt.Errorf("stop service %s: %w", name, err)
	}
	return nil
}

// Current reports whether Apply would find nothing to change, given that the service's tasks are as they were left.
func (l Live) Current(s Spec, t *Ties) bool {
	return surroundings(l.service.Spec) == surroundings(stamp(tie(s.spec, t), s.spec))
}

// stamp notes on a spec what Swarm's defaults make hard to compare afterwards.
func stamp(spec, untied swarm.ServiceSpec) swarm.ServiceSpec {
	const label = "holdfast.spec"
	if spec.Labels[label] == "" && spec.Labels[facts.LabelSettings] != "" {
		spec.Labels[label] = digestOf(untied)[:16]
	}
	return spec
}

// Apply creates or updates a service. With no ties, Swarm places it freely. was is nil if it does not exist.
func (c *Cluster) Apply(ctx context.Context, name string, s Spec, t *Ties, was *Live) error {
	base := stamp(copyOf(s.spec), s.spec)
	err := c.resolve(ctx, base.TaskTemplate.ContainerSpec)
	if err == nil && t != nil && t.Slots != nil && base.Mode.Replicated != nil && (was == nil || was.Held) {
		err = c.startSlots(ctx, name, base, *t, was != nil)
	} else if err == nil {
		err = c.put(ctx, name, tie(base, t), was != nil)
	}
	if err != nil {
		return fmt.Errorf("deploy service %s: %w", name, err)
	}
	if was == nil {
		c.report.Event("Service "+base.Name, "Created")
	} else {
		c.report.Event("Service "+base.Name, "Updated")
	}
	return nil
}

func (c *Cluster) put(ctx context.Context, name string, spec swarm.ServiceSpec, exists bool) (err error) {
	var auth string
	if c.SendAuth {
		if auth, err = c.manager.RegistryAuth(spec.Labels[convert.LabelImage]); err != nil {
			return err
		}
	}
	if exists {
		return c.update(ctx, name, auth, func(swarm.ServiceSpec) (swarm.ServiceSpec, bool) { return spec, true })
	} else if err := c.lease.Check(ctx); err != nil {
		return err
	}
	_, err = c.api.ServiceCreate(ctx, client.ServiceCreateOptions{Spec: spec, EncodedRegistryAuth: auth})
	return err
}

// startSlots adds tasks node by node. Swarm gives each the lowest free slot, and the allowed node with the fewest.
func (c *Cluster) startSlots(ctx context.Context, name string, base swarm.ServiceSpec, t Ties, exists bool) error {
	stage := func(slots int, ties Ties) error {
		spec := tie(base, &ties)
		spec.Mode.Replicated.Replicas = new(uint64(slots))
		if err := c.put(ctx, name, spec, exists); err != nil {
			return err
		}
		exists = true
		return c.awaitSlots(ctx, name, slots)
	}
	if err := stage(0, Ties{}); err != nil {
		return err
	}
	for n := 1; n < len(t.Slots); n++ {
		if t.Slots[n] == t.Slots[n-1] {
			continue
		}
		early := t
		early.Nodes = slices.DeleteFunc(slices.Clone(t.Nodes), func(id string) bool { return !slices.Contains(t.Slots[:n], id) })
		early.Others = slices.DeleteFunc(slices.Concat(t.Others, t.Nodes), func(id string) bool { return slices.Contains(early.Nodes, id) })
		if err := stage(n, early); err != nil {
			return err
		}
	}
	return stage(len(t.Slots), t)
}

// awaitSlots waits a little for a service to have exactly so many tasks, each with a node or a reason why not.
func (c *Cluster) awaitSlots(ctx context.Context, name string, slots int) error {
	for deadline := time.Now().Add(10 * time.Second); time.Now().Before(deadline); time.Sleep(PollEvery) {
		tasks, err := c.Tasks(ctx)
		if err != nil {
			return err
		}
		wanted := slices.DeleteFunc(tasks, func(t Task) bool { return t.Service != name || !t.Wanted })
		if len(wanted) == slots && !slices.ContainsFunc(wanted, func(t Task) bool { return t.Node == "" && t.Problem == "" }) {
			break
		}
	}
	return nil
}

// Remove removes a service. Swarm then stops its tasks, and removes their containers.
func (c *Cluster) Remove(ctx context.Context, l Live) error {
	if err := c.lease.Check(ctx); err != nil {
		return err
	}
	if _, err := c.api.ServiceRemove(ctx, l.ID, client.ServiceRemoveOptions{}); err != nil && !errdefs.IsNotFound(err) {
		return fmt.Errorf("remove service %s: %w", l.Name, err)
	}
	c.report.Event("Service "+l.service.Spec.Name, "Removed")
	return nil
}

// resolve puts in the ids of a spec's secrets and configs.
func (c *Cluster) resolve(ctx context.Context, spec *swarm.ContainerSpec) (failures error) {
	for _, ref := range spec.Secrets {
		found, err := c.api.SecretInspect(ctx, ref.SecretName, client.SecretInspectOptions{})
		ref.SecretID, failures = found.Secret.ID, errors.Join(failures, err)
	}
	for _, ref := range spec.Configs {
		found, err := c.api.ConfigInspect(ctx, ref.ConfigName, client.ConfigInspectOptions{})
		ref.ConfigID, failures = found.Config.ID, errors.Join(failures, err)
	}
	return failures
}
