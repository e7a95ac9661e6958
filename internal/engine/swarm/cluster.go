package swarm

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"slices"

	"github.com/moby/moby/api/types/swarm"
	"github.com/moby/moby/client"
	"github.com/moby/swarmkit/v2/api"
	"github.com/moby/swarmkit/v2/manager/constraint"

	"github.com/holdfast/holdfast/internal/engine"
	"github.com/holdfast/holdfast/internal/facts"
	"github.com/holdfast/holdfast/internal/fault"
	"github.com/holdfast/holdfast/internal/layout"
)

// Cluster is one stack's view of a swarm, through a manager.
type Cluster struct {
	// Nodes are by name, as of the last Refresh.
	Nodes []facts.Node
	// SendAuth passes the user's registry credentials on to the nodes.
	SendAuth bool

	stack   string
	manager *engine.Engine
	api     client.APIClient
	report  engine.Reporter
	// described has each node as Swarm's constraints see it, by id.
	described map[string]*api.Node
	lease     *Lease
}

// Open returns a stack's view of the swarm that an engine manages.
func Open(manager *engine.Engine, report engine.Reporter, stack string) *Cluster {
	return &Cluster{stack: stack, manager: manager, api: manager.API(), report: report}
}

// Refresh lists the nodes.
func (c *Cluster) Refresh(ctx context.Context) error {
	listed, err := c.api.NodeList(ctx, client.NodeListOptions{})
	if err != nil {
		return fmt.Errorf("list the swarm's nodes: %w", err)
	}
	c.Nodes, c.described = nil, map[string]*api.Node{}
	for _, n := range listed.Items {
		c.Nodes, c.described[n.ID] = append(c.Nodes, describeNode(n)), forConstraints(n)
	}
	slices.SortFunc(c.Nodes, func(a, b facts.Node) int { return cmp.Or(cmp.Compare(a.Name, b.Name), cmp.Compare(a.ID, b.ID)) })
	return nil
}

func describeNode(n swarm.Node) facts.Node {
	node := facts.Node{
		ID: n.ID, Name: cmp.Or(n.Description.Hostname, n.ID), Address: n.Status.Addr, Route: n.Spec.Labels[layout.RouteLabel],
		Ready: n.Status.State == swarm.NodeStateReady, Availability: string(n.Spec.Availability),
	}
	if n.ManagerStatus != nil { // the leader's own status may say 0.0.0.0
		host, _, _ := net.SplitHostPort(n.ManagerStatus.Addr)
		node.Address = cmp.Or(host, node.Address)
	}
	return node
}

func forConstraints(n swarm.Node) *api.Node {
	node := &api.Node{
		ID: n.ID, Role: api.NodeRoleWorker, Spec: api.NodeSpec{Annotations: api.Annotations{Labels: n.Spec.Labels}}, Status: api.NodeStatus{Addr: n.Status.Addr},
		Description: &api.NodeDescription{
			Hostname: n.Description.Hostname, Engine: &api.EngineDescription{Labels: n.Description.Engine.Labels},
			Platform: &api.Platform{OS: n.Description.Platform.OS, Architecture: n.Description.Platform.Architecture},
		},
	}
	if n.Spec.Role == swarm.NodeRoleManager {
		node.Role = api.NodeRoleManager
	}
	return node
}

// Node returns the node with an id. One that has been removed is not ready, and has no availability.
func (c *Cluster) Node(h layout.Home) facts.Node {
	if i := slices.IndexFunc(c.Nodes, func(n facts.Node) bool { return n.ID == h.Node }); i >= 0 {
		return c.Nodes[i]
	}
	return facts.Node{ID: h.Node, Name: h.Name}
}

// Eligible returns the ids of the nodes that meet a service's own constraints.
func (c *Cluster) Eligible(s *Service) ([]string, error) { return c.matching(s.Spec) }

// Allows reports whether a service's own constraints let it run on a node.
func (c *Cluster) Allows(l Live, node string) bool {
	l.service.Spec, _ = loosen(l.service.Spec)
	return c.Admits(l, node)
}

// Admits reports whether a service's constraints, with Holdfast's, let it run on a node.
func (c *Cluster) Admits(l Live, node string) bool {
	ids, _ := c.matching(l.service.Spec) // Swarm has taken them
	return slices.Contains(ids, node)
}

// Takers counts the nodes that Swarm would start a task of a service on now.
func (c *Cluster) Takers(l Live) (n int) {
	ids, _ := c.matching(l.service.Spec) // Swarm has taken them
	for _, id := range ids {
		if c.Node(layout.Home{Node: id}).Schedulable() {
			n++
		}
	}
	return n
}

func (c *Cluster) matching(spec swarm.ServiceSpec) (ids []string, err error) {
	constraints, err := constraint.Parse(copyOf(spec).TaskTemplate.Placement.Constraints)
	if err != nil {
		return nil, fault.Inputf("service %s: %w", spec.Name, err)
	}
	for _, n := range c.Nodes {
		if described := c.described[n.ID]; described.Description.Platform.OS == "linux" && constraint.NodeMatches(constraints, described) {
			ids = append(ids, n.ID)
		}
	}
	return ids, nil
}

// Placing returns a service as a layout takes it.
func (c *Cluster) Placing(s *Service, stores []layout.Store, tasks []Task) (layout.Service, error) {
	eligible, err := c.Eligible(s)
	placing := layout.Service{
		Name: s.Name, Global: s.Global(), Replicas: s.Replicas(), MaxPerNode: int(copyOf(s.Spec).TaskTemplate.Placement.MaxReplicas),
		Stores: stores, Eligible: eligible, Running: map[int][]string{},
	}
	for _, t := range tasks {
		if t.Service == s.Name && t.Wanted && t.Container != "" {
			placing.Running[t.Slot] = append(placing.Running[t.Slot], t.Node)
		}
	}
	return placing, err
}
