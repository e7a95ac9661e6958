package stack

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/holdfast/holdfast/internal/engine"
	"github.com/holdfast/holdfast/internal/engine/swarm"
	"github.com/holdfast/holdfast/internal/facts"
	"github.com/holdfast/holdfast/internal/layout"
)

// images has the facts of each service's image, by the service's name. One that no engine has is nil.
type images map[string]*facts.Image

// findImages looks on the manager. For a stack that is being adopted, what its tasks run comes first.
func (c *command) findImages(ctx context.Context, m *swarm.Manifest, running []swarm.Task) (found images, err error) {
	found = images{}
	for _, s := range m.Services {
		if i := slices.IndexFunc(running, func(t swarm.Task) bool { return t.Service == s.Name && t.Running }); i >= 0 {
			found[s.Name] = c.imageOfTask(ctx, running[i])
		}
		if found[s.Name] == nil {
			if found[s.Name], err = c.manager.Image(ctx, s.Image()); err != nil {
				return nil, err
			}
		}
	}
	return found, nil
}

// imageOfTask is nil if its node does not say.
func (c *command) imageOfTask(ctx context.Context, t swarm.Task) *facts.Image {
	node, err := c.reach(ctx, c.cluster.Node(layout.Home{Node: t.Node}))
	if err != nil {
		return nil
	}
	containers, _ := node.Containers(ctx)
	for _, container := range containers {
		if container.ID == t.Container {
			image, _ := node.Image(ctx, container.ImageID)
			return image
		}
	}
	return nil
}

// toPull lists the services whose images are fetched first. As `docker stack deploy` does, it
// follows a tag in its registry; an image that came from none is taken as it is.
func toPull(m *swarm.Manifest, found images, policy string) (services []*swarm.Service) {
	for i, s := range m.Services {
		image := found[s.Name]
		follows := image != nil && len(image.Digests) > 0 && !strings.Contains(s.Image(), "@")
		if policy == "always" || policy != "never" && image == nil || policy == "" && follows {
			services = append(services, &m.Services[i])
		}
	}
	return services
}

// pull fetches images onto the manager, which is where their settings are read.
func (c *command) pull(ctx context.Context, m *swarm.Manifest, found images, policy string) (err error) {
	failures := map[string]error{}
	for _, s := range toPull(m, found, policy) {
		if _, tried := failures[s.Image()]; !tried {
			c.Report.Event("Image "+s.Image(), "Pulling")
			failures[s.Image()] = c.manager.Pull(ctx, s.Image())
		}
		switch {
		case failures[s.Image()] == nil:
			if found[s.Name], err = c.manager.Image(ctx, s.Image()); err != nil {
				return err
			}
		case found[s.Name] != nil && policy == "":
			c.note("the registry of %s did not answer, so the manager's copy is deployed", s.Image())
		case policy == "always":
			return fmt.Errorf("pull %s: %w", s.Image(), failures[s.Image()])
		}
	}
	for _, s := range m.Services {
		if found[s.Name] == nil { // it may have been built on another node
			if _, found[s.Name] = c.holderOf(ctx, s.Image()); found[s.Name] == nil {
				return fmt.Errorf("service %s: no node has image %s, and it was not pulled: %v", s.Name, s.Image(), failures[s.Image()]) //nolint:errorlint // it may be nil
			}
		}
	}
	c.Report.Step("fetched")
	return nil
}

// holderOf returns a node that has an image, or nil.
func (c *command) holderOf(ctx context.Context, name string) (*engine.Engine, *facts.Image) {
	if image, _ := c.manager.Image(ctx, name); image != nil {
		return c.manager, image
	}
	c.reachAll(ctx, c.cluster.Nodes)
	for _, n := range c.cluster.Nodes {
		if node, err := c.reach(ctx, n); err == nil {
			if image, _ := node.Image(ctx, name); image != nil {
				return node, image
			}
		}
	}
	return nil, nil
}

// delivery is an image that a node lacks.
type delivery struct {
	service *swarm.Service
	to      facts.Node
}

// imageKeeper returns the spot whose vault keeps the image of a service that has no data, if no registry has it.
// That is one where the service may run, if there is any.
func (c *command) imageKeeper(s *swarm.Service, spots []*spot) *spot {
	if _, tied := c.record.NodesOf(s.Name); tied || !s.Local() || len(spots) == 0 {
		return nil
	}
	eligible, _ := c.cluster.Eligible(s) // the layout has checked its constraints
	return spots[max(0, slices.IndexFunc(spots, func(at *spot) bool { return slices.Contains(eligible, at.Node) }))]
}

// undelivered lists the images that nodes cannot get by themselves: for the parts, which read them before Swarm
// would pull them, and those of no registry.
func (c *command) undelivered(ctx context.Context, m *swarm.Manifest, spots []*spot) (missing []delivery, err error) {
	for i := range m.Services {
		s := &m.Services[i]
		var nodes []facts.Node
		_, tied := c.record.NodesOf(s.Name)
		keeper := c.imageKeeper(s, spots)
		for _, at := range spots {
			if slices.Contains(at.part.Services(), s.Name) || at == keeper {
				nodes = append(nodes, at.node)
			}
		}
		if !tied && s.Local() {
			eligible, _ := c.cluster.Eligible(s) // the layout has checked its constraints
			for _, n := range c.cluster.Nodes {
				if n.Ready && slices.Contains(eligible, n.ID) {
					nodes = append(nodes, n)
				}
			}
		}
		c.reachAll(ctx, nodes)
		for _, n := range nodes {
			node, unreachable := c.reach(ctx, n)
			if unreachable != nil {
				c.note("%s cannot be reached, so it runs service %s only if it has image %s already", n.Name, s.Name, s.Image())
			} else if image, err := node.Image(ctx, s.Pinned()); err != nil {
				return nil, err
			} else if image == nil && !slices.ContainsFunc(missing, func(d delivery) bool { return d.to.ID == n.ID && d.service.Pinned() == s.Pinned() }) {
				missing = append(missing, delivery{s, n})
			}
		}
	}
	return missing, nil
}

func (c *command) deliver(ctx context.Context, missing []delivery) error {
	for _, d := range missing {
		node, err := c.reach(ctx, d.to)
		if err != nil {
			return err
		}
		id := d.service.Pinned()
		c.Report.Say(fmt.Sprintf("Bringing image %s to %s", d.service.Image(), d.to.Name))
		if !d.service.Local() {
			err = node.Pull(ctx, id)
		} else if holder, _ := c.holderOf(ctx, id); holder == nil {
			err = fmt.Errorf("no node has %.19s any more", id)
		} else if err = holder.SendImage(ctx, id, node); err == nil {
			if named, _ := node.Image(ctx, d.service.Image()); named == nil {
				_ = node.Tag(ctx, id, d.service.Image()) // only so that users know it there
			}
		}
		if err != nil {
			return fmt.Errorf("bring image %s to %s: %w", d.service.Image(), d.to.Name, err)
		}
	}
	return nil
}
