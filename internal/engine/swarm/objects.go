package swarm

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/containerd/errdefs"
	"github.com/moby/moby/api/types/container"
	"github.com/moby/moby/client"

	"github.com/holdfast/holdfast/internal/fault"
)

// Check refuses what Swarm would reject only once services had stopped. It changes nothing.
func (c *Cluster) Check(ctx context.Context, m *Manifest, live map[string]Live) error {
	var refusals fault.Refusals
	var failures error
	need := func(kind, name string, err error, create ...string) {
		if !errdefs.IsNotFound(err) {
			failures = errors.Join(failures, err)
			return
		}
		refusals = append(refusals, fault.Refusal{
			Code: fault.Missing, Subject: name, Cause: fmt.Sprintf("the external %s %s does not exist", kind, name),
			Expected: "one that the swarm has already", Found: "none of that name",
			WaysOut: []fault.WayOut{{When: "To create it", Command: fault.Shell(slices.Concat([]string{"docker", kind, "create"}, create)...)}},
		})
	}
	for _, name := range m.ExternalNetworks {
		if container.NetworkMode(name).IsUserDefined() {
			_, err := c.api.NetworkInspect(ctx, name, client.NetworkInspectOptions{Scope: "swarm"})
			need("network", name, err, "--driver", "overlay", name)
		}
	}
	own := map[string]bool{}
	for _, s := range m.Secrets {
		own["secret "+s.Name] = true
	}
	for _, config := range m.Configs {
		own["config "+config.Name] = true
		if found, err := c.api.ConfigInspect(ctx, config.Name, client.ConfigInspectOptions{}); err == nil && !bytes.Equal(found.Config.Spec.Data, config.Data) {
			refusals = append(refusals, immutable("config", config.Name))
		}
	}
	for _, s := range m.Services {
		for _, ref := range s.Spec.TaskTemplate.ContainerSpec.Secrets {
			if name := ref.SecretName; !own["secret "+name] {
				_, err := c.api.SecretInspect(ctx, name, client.SecretInspectOptions{})
				need("secret", name, err, name, "FILE")
			}
		}
		for _, ref := range s.Spec.TaskTemplate.ContainerSpec.Configs {
			if name := ref.ConfigName; !own["config "+name] {
				_, err := c.api.ConfigInspect(ctx, name, client.ConfigInspectOptions{})
				need("config", name, err, name, "FILE")
			}
		}
		if l, exists := live[s.Name]; exists && (l.Global != s.Global() || l.Job != (s.Spec.Mode.ReplicatedJob != nil || s.Spec.Mode.GlobalJob != nil)) {
			refusals = append(refusals, fault.Refusal{
				Code: fault.OptionsChanged, Subject: s.Name, Cause: fmt.Sprintf("the mode of service %s has changed, and Swarm cannot apply that to a service", s.Name),
				WaysOut: []fault.WayOut{{When: "To remove it first (its data stays)", Command: fault.Shell("docker", "service", "rm", s.Spec.Name)}},
			})
		}
	}
	return cmp.Or(failures, refusals.Err())
}

func immutable(kind, name string) fault.Refusal {
	return fault.Refusal{
		Code: fault.OptionsChanged, Subject: name, Cause: fmt.Sprintf("the contents of %s %s have changed, and Swarm cannot change a %[1]s", kind, name),
		WaysOut: []fault.WayOut{{When: "Once the file gives it another name", Again: []string{}}},
	}
}

// Provide creates the networks, secrets and configs that are missing. Those that exist stay as they are.
func (c *Cluster) Provide(ctx context.Context, m *Manifest) error {
	if err := c.lease.Check(ctx); err != nil {
		return err
	}
	// A secret cannot be read, so only an update tells whether it has changed. That comes before all else.
	for _, spec := range m.Secrets {
		if found, err := c.api.SecretInspect(ctx, spec.Name, client.SecretInspectOptions{}); err == nil {
			if _, err := c.api.SecretUpdate(ctx, found.Secret.ID, client.SecretUpdateOptions{Version: found.Secret.Version, Spec: spec}); errdefs.IsInvalidArgument(err) {
				return fault.Refuse(immutable("secret", spec.Name))
			}
		}
	}
	var failures error
	created := func(kind, name string, err error) {
		if err == nil {
			c.report.Event(kind+" "+name, "Created")
		} else if !errdefs.IsConflict(err) {
			failures = errors.Join(failures, fmt.Errorf("create %s: %w", name, err))
		}
	}
	for _, spec := range m.Secrets {
		_, err := c.api.SecretCreate(ctx, client.SecretCreateOptions{Spec: spec})
		created("Secret", spec.Name, err)
	}
	for _, spec := range m.Configs {
		_, err := c.api.ConfigCreate(ctx, client.ConfigCreateOptions{Spec: spec})
		created("Config", spec.Name, err)
	}
	existing, err := c.api.NetworkList(ctx, client.NetworkListOptions{Filters: c.inStack()})
	if err != nil {
		return err
	}
	missing := maps.Clone(m.Networks)
	for _, n := range existing.Items {
		delete(missing, n.Name)
	}
	for name, options := range missing {
		options.Driver = cmp.Or(options.Driver, "overlay")
		_, err := c.api.NetworkCreate(ctx, name, options)
		created("Network", name, err)
	}
	return failures
}

// Clear removes the stack's secrets, configs and networks, as `docker stack rm` does.
func (c *Cluster) Clear(ctx context.Context) error {
	if err := c.lease.Check(ctx); err != nil {
		return err
	}
	var failures error
	remove := func(kind, name string, do func() error) {
		// Swarm refuses while a task that is ending still has it.
		err := do()
		for deadline := time.Now().Add(15 * time.Second); err != nil && !errdefs.IsNotFound(err) && time.Now().Before(deadline); err = do() {
			time.Sleep(PollEvery)
		}
		if err != nil && !errdefs.IsNotFound(err) {
			failures = errors.Join(failures, fmt.Errorf("remove %s: %w", name, err))
		} else {
			c.report.Event(kind+" "+name, "Removed")
		}
	}
	secrets, err1 := c.api.SecretList(ctx, client.SecretListOptions{Filters: c.inStack()})
	for _, s := range secrets.Items {
		remove("Secret", s.Spec.Name, func() error { _, err := c.api.SecretRemove(ctx, s.ID, client.SecretRemoveOptions{}); return err })
	}
	configs, err2 := c.api.ConfigList(ctx, client.ConfigListOptions{Filters: c.inStack()})
	for _, config := range configs.Items {
		remove("Config", config.Spec.Name, func() error { _, err := c.api.ConfigRemove(ctx, config.ID, client.ConfigRemoveOptions{}); return err })
	}
	networks, err3 := c.api.NetworkList(ctx, client.NetworkListOptions{Filters: c.inStack()})
	for _, n := range networks.Items {
		// The manager's own copy goes last, and a deploy that saw it would not make the network again.
		remove("Network", n.Name, func() error {
			_, _ = c.api.NetworkRemove(ctx, n.ID, client.NetworkRemoveOptions{})
			_, err := c.api.NetworkInspect(ctx, n.ID, client.NetworkInspectOptions{})
			return cmp.Or(err, errors.New("it is still in use"))
		})
	}
	return errors.Join(failures, err1, err2, err3)
}
