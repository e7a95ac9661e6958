package stack

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/url"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/holdfast/holdfast/internal/decide"
	"github.com/holdfast/holdfast/internal/engine"
	"github.com/holdfast/holdfast/internal/facts"
	"github.com/holdfast/holdfast/internal/fault"
	"github.com/holdfast/holdfast/internal/host"
	"github.com/holdfast/holdfast/internal/layout"
)

// route says how this client reaches a node's engine: by a context of the node's name, by the
// node's label, or by SSH to its address, as the user that reaches the manager.
func (c *command) route(n facts.Node) string {
	if c.manager.HasContext(n.Name) {
		return n.Name
	} else if n.Route != "" {
		return n.Route
	}
	target := url.URL{Scheme: "ssh", Host: n.Address}
	if ip := net.ParseIP(n.Address); ip != nil && ip.To4() == nil {
		target.Host = "[" + n.Address + "]"
	}
	if manager, err := url.Parse(c.manager.Endpoint()); err == nil && manager.Scheme == "ssh" {
		target.User = manager.User
	}
	return target.String()
}

// reach returns a node's engine. It asks once.
func (c *command) reach(ctx context.Context, n facts.Node) (*engine.Engine, error) {
	if n.ID == c.self {
		return c.manager, nil
	}
	c.mu.Lock()
	if c.nodes[n.ID] == nil {
		c.nodes[n.ID] = sync.OnceValues(func() (*engine.Engine, error) { return c.dial(ctx, n) })
	}
	once := c.nodes[n.ID]
	c.mu.Unlock()
	return once()
}

func (c *command) dial(ctx context.Context, n facts.Node) (*engine.Engine, error) {
	if n.Availability == "" {
		return nil, errors.New("it has been removed from the swarm")
	}
	c.mu.Lock() // the SDKs keep some of their settings in globals
	e, err := engine.Open(c.Report, c.route(n))
	if err == nil {
		c.opened[e] = &host.Image{}
	}
	c.mu.Unlock()
	if err != nil {
		return nil, err
	}
	patience := time.Minute
	if !n.Ready {
		patience = 5 * time.Second
	}
	asking, cancel := context.WithTimeout(context.WithoutCancel(ctx), patience)
	defer cancel()
	if info, err := e.Info(asking); err != nil {
		return nil, err
	} else if info.Node != n.ID {
		return nil, fmt.Errorf("%s is another engine, %s", e.Address(), info.Name)
	}
	// Or a command would keep the stack's lock for as long as TCP waits for a node that is cut off.
	release, err := e.Tether(ctx)
	c.mu.Lock()
	defer c.mu.Unlock()
	c.tethers = append(c.tethers, release)
	return e, err
}

func (c *command) agentOn(e *engine.Engine) *host.Image {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.opened[e]
}

// forget has the next use of each node ask it again.
func (c *command) forget() {
	c.mu.Lock()
	defer c.mu.Unlock()
	clear(c.nodes)
}

// asked reports whether a node has been reached, or tried.
func (c *command) asked(node string) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return node == c.self || c.nodes[node] != nil
}

// reachAll asks nodes side by side, so that those that are down cost one wait.
func (c *command) reachAll(ctx context.Context, nodes []facts.Node) {
	var group sync.WaitGroup
	for _, n := range nodes {
		group.Go(func() { _, _ = c.reach(ctx, n) }) // each user of the node gets its error
	}
	group.Wait()
}

// nodeNamed finds a node by its host name, or the start of its id.
func (c *command) nodeNamed(text string) (facts.Node, error) {
	found := decide.Filter(c.cluster.Nodes, func(n facts.Node) bool { return n.Name == text || len(text) >= 4 && strings.HasPrefix(n.ID, text) })
	if ready := decide.Filter(found, func(n facts.Node) bool { return n.Ready }); len(ready) == 1 {
		found = ready // a node that has joined again has a new id
	}
	if len(found) != 1 {
		return facts.Node{}, fault.Inputf("%d nodes answer to %q; `docker node ls` lists them", len(found), text)
	}
	return found[0], nil
}

// place is a part's name and a node's id.
type place struct{ part, node string }

// spot is a part on one node.
type spot struct {
	part *layout.Part
	layout.Home
	node facts.Node
	// rejoined is set if the node is not up, and another of its name is. One that leaves and joins again gets a new id.
	rejoined bool
	// engine is nil, and problem says why, if the node cannot be reached.
	engine  *engine.Engine
	problem error
}

func (s *spot) place() place       { return place{s.part.Name, s.Node} }
func (s *spot) home() *layout.Home { return s.part.Home(s.Node) }

// guest reports whether the storage is shared, and another node looks after it.
func (s *spot) guest() bool { return s.part.Kind == layout.Shared && s.part.Homes[0].Node != s.Node }

func (c *command) spotAt(part *layout.Part, h layout.Home) *spot {
	n := c.cluster.Node(h)
	h.Name = n.Name
	rejoined := !n.Ready && slices.ContainsFunc(c.cluster.Nodes, func(other facts.Node) bool { return other.Ready && other.Name == n.Name })
	return &spot{part: part, Home: h, node: n, rejoined: rejoined}
}

// spots lists each part on each of its nodes, and asks none.
func (c *command) spots() (spots []*spot) {
	if c.record == nil {
		return nil
	}
	for i := range c.record.Parts {
		for _, h := range c.record.Parts[i].Homes {
			spots = append(spots, c.spotAt(&c.record.Parts[i], h))
		}
	}
	return spots
}

// oldSpot is an old copy, as a part with no tasks.
func (c *command) oldSpot(old layout.Copy) *spot {
	return c.spotAt(&layout.Part{Name: old.Part, Kind: layout.Pinned, Volumes: old.Volumes, Homes: []layout.Home{old.Home}}, old.Home)
}

// connect parts spots into those whose nodes answer and the rest.
func (c *command) connect(ctx context.Context, spots []*spot) (reached, away []*spot) {
	var nodes []facts.Node
	for _, s := range spots {
		nodes = append(nodes, s.node)
	}
	c.reachAll(ctx, nodes)
	for _, s := range spots {
		if s.engine, s.problem = c.reach(ctx, s.node); s.problem == nil {
			reached = append(reached, s)
		} else {
			away = append(away, s)
		}
	}
	return reached, away
}

// connectAll is connect, for a command that can do without no spot.
func (c *command) connectAll(ctx context.Context, spots []*spot) ([]*spot, error) {
	reached, away := c.connect(ctx, spots)
	return reached, c.unreachable(away).Err()
}

// unreachable is the refusal for each spot that a command needs and cannot have.
func (c *command) unreachable(spots []*spot) (refusals fault.Refusals) {
	for _, s := range spots {
		refusal := layout.Unreachable(s.node, s.problem)
		refusal.Subject, refusal.Cause = s.part.Name+" "+s.Name, fmt.Sprintf("%s, and has %s", refusal.Cause, s.contents())
		if !s.node.Ready {
			refusal.WaysOut = append(refusal.WaysOut, c.waysOffLostNode(s)...)
		}
		refusals = append(refusals, refusal)
	}
	return refusals
}

func (s *spot) contents() string {
	if tasks := s.part.Tasks(s.Node); len(tasks) > 0 {
		return "the data of service " + strings.Join(tasks, " and ")
	}
	return "data of the stack's, in " + s.volume()
}

// volume names the first of the spot's volumes.
func (s *spot) volume() string {
	if len(s.part.Volumes) == 0 {
		return s.part.Name
	}
	return layout.ForNode(s.part.Volumes[0].Name, s.Home)
}

func (c *command) waysOffLostNode(s *spot) (ways []fault.WayOut) {
	switch {
	case s.part.Kind != layout.Pinned && s.node.Availability == "":
		return []fault.WayOut{fault.Run("To go on without that node", "stack", "up")}
	case s.part.Kind != layout.Pinned:
		return []fault.WayOut{{When: "If it is gone for good", Command: fault.Shell("docker", "node", "rm", s.Node)}}
	case len(s.part.Uses) > 0:
		task := c.record.Alone(s.part.Uses[0].Task)
		if s.rejoined {
			ways = append(ways, fault.Run("If it has left the swarm and joined again, with its data", "stack", "move", task, "--to", s.Name))
		}
		ways = append(ways, fault.Run("If it is gone for good, to go on from an off-host copy", "stack", "move", task, "--to", "NODE", "--from", "DEST"))
	}
	return append(ways, fault.Run("If it is gone for good, to go on without that data", "rm", s.volume()))
}

func notGuests(spots []*spot) []*spot { return slices.DeleteFunc(slices.Clone(spots), (*spot).guest) }
