// Package stack runs Holdfast's commands on a Swarm stack. Each part of the stack's data is an
// ordinary owner on its node, so package deploy does the work there, for all parts in step. What is
// left for this package is the stack's lock and record, and telling Swarm what to run where.
package stack

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/holdfast/holdfast/internal/engine"
	"github.com/holdfast/holdfast/internal/engine/swarm"
	"github.com/holdfast/holdfast/internal/fault"
	"github.com/holdfast/holdfast/internal/host"
	"github.com/holdfast/holdfast/internal/layout"
	"github.com/holdfast/holdfast/internal/point"
	"github.com/holdfast/holdfast/internal/receipt"
	"github.com/holdfast/holdfast/internal/session"
	"github.com/holdfast/holdfast/store"
)

// command is one command on one stack.
type command struct {
	session.Options
	out     *receipt.Receipt
	name    string
	files   *swarm.Files
	manager *engine.Engine
	// self is the manager's node.
	self    string
	cluster *swarm.Cluster
	lease   *swarm.Lease

	// record is nil while the stack is not managed. busy is set if another command is at work, or died.
	record *layout.Record
	busy   bool
	live   map[string]swarm.Live
	// newKey is one that the swarm has yet to get.
	newKey *point.StackKey

	// resuming makes parts take turns at letting a service go.
	resuming sync.Mutex

	mu    sync.Mutex
	nodes map[string]func() (*engine.Engine, error)
	// opened has the engines of the nodes that were asked, each with the agent's image that its parts share.
	opened map[*engine.Engine]*host.Image
	// tethers end the watch on each.
	tethers []func()
	// standings has how each part last stood on each node.
	standings map[place]session.Standing
	// dropped holds the services whose containers a part has removed, and applied those that Swarm was told to change.
	dropped, applied map[string]bool
}

// run finds the stack, runs a command on it, and leaves no service held.
func run(ctx context.Context, o session.Options, name string, fn func(*command) error) (*receipt.Receipt, error) {
	c := &command{
		Options: o, out: &receipt.Receipt{Command: name, Stack: true},
		nodes: map[string]func() (*engine.Engine, error){}, standings: map[place]session.Standing{}, dropped: map[string]bool{}, applied: map[string]bool{},
	}
	defer c.close(ctx)
	err := c.open(ctx)
	if err == nil {
		err = fn(c)
	}
	if c.lease != nil {
		err = c.unlock(context.WithoutCancel(ctx), err)
	}
	c.summarise()
	if c.lease != nil && uncertain(err) {
		err = fault.As(fault.ErrUncertain, err)
	} else if errors.Is(err, context.Canceled) {
		err = fault.As(err, errors.New("interrupted"))
	}
	return c.out, err
}

// uncertain reports whether a part or the swarm has failed in a way that leaves it open what took effect.
func uncertain(err error) bool { return errors.Is(err, fault.ErrUncertain) || session.Unsure(err) }

func (c *command) open(ctx context.Context) (err error) {
	if c.Lineage != "" {
		return fault.Inputf("a stack has no lineages; `holdfast dev up` runs one beside it, with Compose")
	} else if c.files, err = swarm.Find(c.Files); err != nil {
		return err
	}
	c.name = c.files.Name
	if c.manager, err = engine.Open(c.Report, c.Address); err != nil {
		return err
	}
	c.opened = map[*engine.Engine]*host.Image{c.manager: {}}
	info, err := c.manager.Info(ctx)
	if err != nil {
		return err
	} else if !info.Manager {
		return notAManager(c.manager.Address(), info.Node != "")
	}
	c.self, c.cluster = info.Node, swarm.Open(c.manager, c.Report, c.name)
	return c.look(ctx)
}

func notAManager(address string, worker bool) error {
	refusal := fault.Refusal{
		Code: fault.Unreachable, Subject: address, Cause: fmt.Sprintf("the engine at %s is not a manager of a swarm", address),
		WaysOut: []fault.WayOut{{When: "To make it the first node of one", Command: "docker swarm init"}},
	}
	if worker {
		refusal.WaysOut = []fault.WayOut{{When: "On a manager, or with DOCKER_HOST naming one", Again: []string{}}}
	}
	return fault.Refuse(refusal)
}

// look reads the swarm: its nodes, the stack's services, and its record.
func (c *command) look(ctx context.Context) (err error) {
	if err := c.cluster.Refresh(ctx); err != nil {
		return err
	} else if c.live, err = c.cluster.Services(ctx); err != nil {
		return err
	}
	c.record, c.busy, err = c.cluster.Record(ctx)
	return err
}

func (c *command) close(ctx context.Context) {
	for e, image := range c.opened {
		if err := image.Close(ctx, e); err != nil {
			c.Report.Warn("a helper's image could not be removed: " + err.Error())
		}
		_ = e.Close() // only idle connections are left
	}
	for _, release := range c.tethers {
		release()
	}
}

func (c *command) note(format string, args ...any) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if text := fmt.Sprintf(format, args...); !slices.Contains(c.out.Notes, text) {
		c.out.Notes = append(c.out.Notes, text)
	}
}

// managed refuses a stack that Holdfast does not have in its care.
func (c *command) managed() error {
	if c.record != nil {
		return nil
	}
	return fault.Refuse(fault.Refusal{
		Code: fault.NotEnrolled, Subject: c.name, Cause: fmt.Sprintf("Holdfast does not manage stack %s on this swarm", c.name),
		WaysOut: []fault.WayOut{fault.Run("If `docker stack deploy` has been running it", "stack", "adopt"), fault.Run("If it is new", "stack", "up")},
	})
}

// lock takes the stack's lock and fence, and settles what an earlier command left.
func (c *command) lock(ctx context.Context) error {
	lease, holder, err := c.cluster.Lock(ctx, session.Holder(c.out.Command), c.LockWait, c.SayWaiting)
	if err != nil {
		return err
	} else if lease == nil {
		return session.Locked(c.name, holder)
	}
	c.lease = lease
	c.Report.Step("stack-locked")
	if err := c.look(ctx); err != nil || c.record == nil {
		return err
	}
	if lease.Inherited {
		c.doubt()
		if err := c.save(ctx); err != nil {
			return err
		}
	}
	return c.settle(context.WithoutCancel(ctx))
}

// lockManaged is lock, for a command that needs a deployed stack.
func (c *command) lockManaged(ctx context.Context) error {
	if err := c.managed(); err != nil {
		return err
	} else if err := c.lock(ctx); err != nil {
		return err
	}
	return c.managed()
}

func (c *command) save(ctx context.Context) error {
	if err := c.saveKey(ctx); err != nil {
		return err
	} else if err := c.lease.Write(ctx, c.record); err != nil {
		return fmt.Errorf("record the stack: %w", err)
	}
	return nil
}

// unlock sets going again what a command that failed had stopped. If it cannot, the lock lapses, which tells the next client to.
func (c *command) unlock(ctx context.Context, failure error) error {
	var err error
	if errors.Is(failure, store.ErrStaleFence) {
		c.lease.Abandon()
		return failure
	} else if failure != nil {
		err = c.recover(ctx)
	}
	if err == nil {
		err = c.lease.Release(ctx)
	}
	if err != nil {
		c.lease.Abandon()
		return fault.As(fault.ErrUncertain, errors.Join(failure, err))
	}
	hasData := c.record != nil && slices.ContainsFunc(c.record.Parts, func(p layout.Part) bool { return !p.Vacant })
	if c.record != nil || failure == nil {
		if err := session.RememberStack(ctx, c.StateDir, c.manager.Address(), c.name, hasData); err != nil {
			c.Report.Warn("this client cannot remember the stack, so it would not notice a swarm that was made anew: " + err.Error())
		}
	}
	return failure
}

// recover goes by what the swarm has recorded, since a write of this command's may or may not have landed.
func (c *command) recover(ctx context.Context) error {
	seen := c.record
	c.newKey = nil // no part has used it
	if err := c.look(ctx); err != nil || c.record == nil {
		return err
	}
	for _, s := range c.spots() {
		if h := cmp.Or(seen, c.record).Part(s.part.Name).Home(s.Node); h != nil {
			s.home().Vault, s.home().Unsettled = cmp.Or(s.Vault, h.Vault), h.Unsettled
		}
	}
	if err := c.save(ctx); err != nil {
		return err
	}
	return c.settle(ctx)
}
