package stack

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/holdfast/holdfast/internal/decide"
	"github.com/holdfast/holdfast/internal/deploy"
	"github.com/holdfast/holdfast/internal/engine/swarm"
	"github.com/holdfast/holdfast/internal/fault"
	"github.com/holdfast/holdfast/internal/layout"
	"github.com/holdfast/holdfast/internal/plan"
	"github.com/holdfast/holdfast/internal/receipt"
	"github.com/holdfast/holdfast/internal/session"
)

// UpOptions are the flags of `stack up` and `stack plan`.
type UpOptions struct {
	// Pull is always, missing or never, or "" to follow the tags of images that came from a registry.
	Pull              string
	Prune, New        bool
	SendAuth          bool
	RollbackOnFailure bool
}

func (up UpOptions) forParts() deploy.UpOptions {
	return deploy.UpOptions{RemoveOrphans: up.Prune, New: up.New}
}

// work is what a deploy does in one part.
type work func(ctx context.Context, o session.Options, s *spot) (*receipt.Receipt, error)

// Plan reports what Up would do, and changes nothing.
func Plan(ctx context.Context, o session.Options, up UpOptions) (*receipt.Receipt, error) {
	return run(ctx, o, "plan", func(c *command) error {
		m, err := c.files.Load(ctx)
		if err != nil {
			return err
		}
		found, err := c.findImages(ctx, m, nil)
		if err != nil {
			return err
		}
		stored := c.record
		defer func() { c.record = stored }()
		a, err := c.arrange(ctx, stored, m, found, up.New)
		if err != nil {
			return err
		}
		c.describeChanges(m, up.Prune)
		if c.busy {
			c.note("a command is at work on this stack, or was cut short; `stack up` would wait for it or settle it first")
		}
		if len(toPull(m, found, up.Pull)) > 0 {
			c.out.Unknown = append(c.out.Unknown, "a pull may bring new images, which would replace their services' tasks, and may declare volumes")
		}
		return c.decideAll(ctx, a, up, false)
	})
}

// decideAll makes every part's refusals, without a lock of theirs.
func (c *command) decideAll(ctx context.Context, a *arrangement, up UpOptions, silent bool) error {
	return c.together(ctx, job{spots: a.spots, from: alone, silent: silent, do: func(ctx context.Context, o session.Options, s *spot) (*receipt.Receipt, error) {
		o.Part.Project = a.projects[s]
		return deploy.Plan(ctx, o, up.forParts())
	}})
}

// Up deploys the stack, and waits until it is healthy.
func Up(ctx context.Context, o session.Options, up UpOptions) (*receipt.Receipt, error) {
	return run(ctx, o, "up", func(c *command) error {
		c.cluster.SendAuth = up.SendAuth
		a, err := c.prepare(ctx, up, false, true)
		if err != nil {
			return err
		}
		err = c.deploy(ctx, a, up, func(ctx context.Context, o session.Options, _ *spot) (*receipt.Receipt, error) {
			return deploy.Up(ctx, o, up.forParts())
		})
		failure, failed := errors.AsType[*fault.Failure](err)
		if !failed || !up.RollbackOnFailure || c.out.RestorePoint == nil || ctx.Err() != nil || uncertain(err) {
			return cmp.Or(err, c.stillWaiting(a.manifest))
		}
		c.Report.Say("The deploy failed; rolling back")
		c.Yes = true
		if err := c.rollback(ctx, deploy.RewindOptions{Point: c.out.RestorePoint.Key()}); err != nil {
			return fmt.Errorf("%w; the rollback failed too: %v", failure, err) //nolint:errorlint // a refusal here did not leave things unchanged
		}
		return &fault.Failure{Err: fmt.Errorf("%w; it was rolled back", failure.Err), Logs: failure.Logs}
	})
}

// prepare locks the stack, arranges its files, and gives the nodes their images. With rehearse, the
// refusals that need no new image come before any is fetched.
func (c *command) prepare(ctx context.Context, up UpOptions, adopting, rehearse bool) (*arrangement, error) {
	m, err := c.files.Load(ctx)
	if err != nil {
		return nil, err
	} else if err := c.lock(ctx); err != nil {
		return nil, err
	}
	var running []swarm.Task
	if adopting {
		if running, err = c.cluster.Tasks(ctx); err != nil {
			return nil, err
		}
	}
	found, err := c.findImages(ctx, m, running)
	if err != nil {
		return nil, err
	}
	stored := c.record
	a, err := c.arrange(ctx, stored, m, found, up.New)
	if err != nil {
		return nil, err
	}
	fetches := len(toPull(m, found, up.Pull)) > 0 || slices.Contains(slices.Collect(maps.Values(found)), nil)
	if rehearse && (fetches || len(a.missing) > 0) {
		if err := c.decideAll(ctx, a, up, true); err != nil {
			return nil, err
		}
	}
	if fetches {
		if err := c.pull(ctx, m, found, up.Pull); err != nil {
			return nil, err
		} else if a, err = c.arrange(ctx, stored, m, found, up.New); err != nil {
			return nil, err
		}
	}
	return a, c.deliver(ctx, a.missing)
}

func names(m *swarm.Manifest) (services []string) {
	for _, s := range m.Services {
		services = append(services, s.Name)
	}
	return services
}

// deploy takes all parts through the pipeline together, and has Swarm run the manifest when their gates are open.
func (c *command) deploy(ctx context.Context, a *arrangement, up UpOptions, do work) error {
	m := a.manifest
	changing := decide.Filter(names(m), func(name string) bool { return c.live[name].Settings != m.Settings(name) })
	if err := c.allWaiting(changing).Err(); err != nil { // it could not be seen to work
		return err
	}
	c.describeChanges(m, up.Prune)
	actions := c.starting(m, func(l swarm.Live) bool { return up.Prune || c.dropped[l.Name] })
	// A part stops only what it saw running. A service that keeps crashing may have had no task then.
	replaced := decide.Filter(names(m), func(name string) bool {
		return c.live[name].ID != "" && c.settingsOf(c.live[name]) != m.Settings(name) &&
			slices.ContainsFunc(a.spots, func(s *spot) bool { return slices.Contains(s.part.Services(), name) })
	})
	actions[session.Stopped] = func(ctx context.Context) error { return c.halt(ctx, replaced) }
	err := c.together(ctx, job{spots: a.spots, actions: actions, do: func(ctx context.Context, o session.Options, s *spot) (*receipt.Receipt, error) {
		o.Part.Project = a.projects[s]
		return do(ctx, o, s)
	}})
	if err != nil {
		return c.offerRollback(err)
	}
	for _, name := range slices.Sorted(maps.Keys(c.live)) {
		if m.Service(name) == nil {
			c.note("service %s is no longer in the file; --prune removes it", name)
		}
	}
	return c.save(ctx)
}

// starting returns the actions that put a manifest in place. Services that it lacks are removed if they match.
func (c *command) starting(m *swarm.Manifest, goes func(swarm.Live) bool) map[session.Phase]action {
	var began time.Time
	return map[session.Phase]action{
		session.Decided: func(ctx context.Context) error {
			if err := c.cluster.Provide(ctx, m); err != nil {
				return err
			}
			return c.save(ctx) // before any volume is made, so that a crash cannot leave one that the swarm does not know of
		},
		session.Admitted: func(ctx context.Context) (err error) {
			ctx = context.WithoutCancel(ctx)
			if began, err = c.now(ctx); err != nil {
				return err
			} else if err := c.removeServices(ctx, func(l swarm.Live) bool { return m.Service(l.Name) == nil && goes(l) }); err != nil {
				return err
			}
			c.attach(m)
			live, err := c.cluster.Services(ctx)
			if err != nil {
				return err
			}
			others := decide.Filter(slices.Sorted(maps.Keys(live)), func(name string) bool { return live[name].Held && m.Service(name) == nil })
			return c.start(ctx, slices.Concat(names(m), others), func(string) *swarm.Manifest { return m })
		},
		session.Started: func(ctx context.Context) error { return c.awaitHealth(ctx, names(m), began, m) },
	}
}

// stillWaiting fails a deploy that has done all it can, while a service waits for its node.
func (c *command) stillWaiting(m *swarm.Manifest) error {
	if waiting := c.allWaiting(names(m)); len(waiting) > 0 {
		return &fault.Failure{Err: fmt.Errorf("the rest is deployed, but %s", waiting[0].Cause), WaysOut: waiting[0].WaysOut}
	}
	return nil
}

func (c *command) offerRollback(err error) error {
	if failure, failed := errors.AsType[*fault.Failure](err); failed && len(c.applied) > 0 {
		if slices.ContainsFunc(c.spots(), func(s *spot) bool { book := c.standing(s).Book; return book != nil && book.Owner.Before != "" }) {
			failure.WaysOut = append(failure.WaysOut, fault.Run("To bring back the images and data from before", "rollback"))
		}
		failure.WaysOut = append(failure.WaysOut, fault.Run("Once the cause is removed", "stack", "up"))
	}
	return err
}

// Adopt enrolls the stack's storage as it is, ties its services to it, and restarts nothing.
// Given names, it accepts those volumes as they and the file now are, and deploys.
func Adopt(ctx context.Context, o session.Options, volumes []string, as string, more deploy.Answers, isNew bool) (*receipt.Receipt, error) {
	return run(ctx, o, "adopt", func(c *command) error {
		up := UpOptions{Pull: "missing", New: isNew}
		a, err := c.prepare(ctx, up, len(volumes) == 0, false)
		if err != nil {
			return err
		} else if len(volumes) > 0 {
			return c.answer(ctx, a, slices.Concat(volumes, []string{as}), more, func(ctx context.Context, o session.Options, s *spot, more deploy.Answers) (*receipt.Receipt, error) {
				if as != "" {
					return deploy.Adopt(ctx, o, volumes, as, more)
				}
				return deploy.Adopt(ctx, o, decide.Filter(volumes, c.means(a, s)), "", more)
			})
		}
		err = c.together(ctx, job{spots: a.spots, actions: map[session.Phase]action{session.Decided: c.save}, do: func(ctx context.Context, o session.Options, s *spot) (*receipt.Receipt, error) {
			o.Part.Project = a.projects[s]
			return deploy.Adopt(ctx, o, nil, "", more)
		}})
		if err != nil {
			return err
		}
		// A constraint that a task meets already does not restart it. One on another node than its data is left for the deploy.
		tasks, err := c.cluster.Tasks(ctx)
		if err != nil {
			return err
		}
		inPlace := decide.Filter(slices.Sorted(maps.Keys(c.live)), func(name string) bool {
			ties := c.ties(name, c.live[name].Replicas)
			return ties != nil && !slices.ContainsFunc(tasks, func(t swarm.Task) bool { return t.Service == name && t.Running && !slices.Contains(ties.Nodes, t.Node) })
		})
		c.out.Services = nil
		c.out.WaysOut = []fault.WayOut{fault.Run("To add the guard, which restarts the services that have data", "stack", "up")}
		return c.start(ctx, inPlace, func(string) *swarm.Manifest { return nil })
	})
}

// Carry is `mv`: data follows the files, within its part.
func Carry(ctx context.Context, o session.Options, from, to string, more deploy.Answers) (*receipt.Receipt, error) {
	return run(ctx, o, "mv", func(c *command) error {
		a, err := c.prepare(ctx, UpOptions{Pull: "missing"}, false, false)
		if err != nil {
			return err
		}
		return c.answer(ctx, a, []string{from}, more, func(ctx context.Context, o session.Options, _ *spot, more deploy.Answers) (*receipt.Receipt, error) {
			return deploy.Move(ctx, o, from, to, more)
		})
	})
}

// means returns a test for whether a volume, bind or SERVICE:/path, as a user typed it, is in a spot.
func (c *command) means(a *arrangement, s *spot) func(string) bool {
	return func(text string) bool {
		if service, _, inLayer := decide.SplitLayerPath(text); inLayer {
			return slices.Contains(s.part.Tasks(s.Node), service)
		}
		return c.holds(s, text) || slices.Contains(a.projects[s].VolumeKeys(), text)
	}
}

// holds reports whether a name or key, as a user typed it, is that of one of a spot's volumes.
func (c *command) holds(s *spot, text string) bool {
	for _, r := range c.standing(s).Book.Live() {
		if decide.Names(text, r.Volume) {
			return true
		}
	}
	return slices.ContainsFunc(s.part.Volumes, func(source plan.Source) bool {
		name := layout.ForNode(source.Name, s.Home)
		return name == text || name == c.name+"_"+text
	})
}

// answer deploys with a command that answers refusals in the parts that have the named storage, or in all if none is named.
func (c *command) answer(ctx context.Context, a *arrangement, named []string, more deploy.Answers,
	do func(context.Context, session.Options, *spot, deploy.Answers) (*receipt.Receipt, error)) error {
	if _, err := c.examine(ctx, a.spots, nil); err != nil {
		return err
	}
	named = decide.Filter(named, func(text string) bool { return text != "" })
	concerned := decide.Filter(a.spots, func(s *spot) bool { return len(named) == 0 || slices.ContainsFunc(named, c.means(a, s)) })
	if len(concerned) == 0 {
		return fault.Inputf("%s is not one of the stack's volumes; `holdfast status` lists them", named[0])
	}
	err := c.deploy(ctx, a, UpOptions{}, func(ctx context.Context, o session.Options, s *spot) (*receipt.Receipt, error) {
		own := deploy.Answers{Carry: decide.Filter(more.Carry, c.means(a, s)), Accept: decide.Filter(more.Accept, c.means(a, s))}
		switch carries := c.out.Command == "mv"; {
		case slices.Contains(concerned, s) && (!s.guest() || !carries):
			return do(ctx, o, s, own)
		case len(own.Carry) > 0 && !s.guest():
			return deploy.Move(ctx, o, own.Carry[0], "", deploy.Answers{Carry: own.Carry[1:], Accept: own.Accept})
		case len(own.Accept) > 0:
			return deploy.Adopt(ctx, o, own.Accept, "", deploy.Answers{})
		}
		return deploy.Up(ctx, o, deploy.UpOptions{})
	})
	return cmp.Or(err, c.stillWaiting(a.manifest))
}
