package deploy

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/holdfast/holdfast/internal/agent"
	"github.com/holdfast/holdfast/internal/decide"
	"github.com/holdfast/holdfast/internal/engine"
	"github.com/holdfast/holdfast/internal/facts"
	"github.com/holdfast/holdfast/internal/fault"
	"github.com/holdfast/holdfast/internal/host"
	"github.com/holdfast/holdfast/internal/plan"
	"github.com/holdfast/holdfast/internal/receipt"
	"github.com/holdfast/holdfast/internal/session"
)

// RehearseOptions are the flags of a rehearsal.
type RehearseOptions struct {
	// Check is a shell command that must succeed once the rehearsal is healthy.
	Check string
	// Keep leaves it up.
	Keep bool
}

// Rehearse runs what Up would deploy on a clone of the data, and leaves the project as it is.
func Rehearse(ctx context.Context, o session.Options, up UpOptions) (*receipt.Receipt, error) {
	return run(ctx, o, "rehearse", func(s *command) error {
		if err := s.openToDeploy(ctx, &up); err != nil {
			return err
		}
		return s.rolloutOfFiles(up).tryOnClone(ctx, up.RehearseOptions, false)
	})
}

// tryOnClone returns nil if the rehearsal passed. With deploying set, the
// rollout is then left to run exactly the images that did.
func (r *rollout) tryOnClone(ctx context.Context, o RehearseOptions, deploying bool) error {
	// What a deploy would refuse is no use rehearsing, and might pass on empty storage.
	if err := r.reconsider(ctx, r.decide(ctx)); err != nil {
		return err
	}
	err := r.fetch(ctx, func(ctx context.Context, p *engine.Project) (err error) {
		r.Images, err = r.Engine.FetchAside(ctx, p)
		return err
	})
	if err != nil {
		return err
	}
	if err := r.decide(ctx); err != nil {
		return err
	}
	began, c := time.Now(), &session.Clone{Anew: true, From: r.Name, Original: r.Plan, Images: map[string]string{}, Followed: r.Followed, Renewed: r.Renew}
	r.Images, r.Out.Rehearsal = map[string]string{}, &receipt.Rehearsal{}
	for _, s := range r.Plan.Active() {
		c.Images[s.Name], r.Images[s.Image] = s.Image, s.ImageID
	}
	if c.Tasks, err = r.completedServices(ctx); err != nil {
		return err
	}
	if r.Book().Current() != nil && r.Book().Managed() {
		if c.Stored, err = r.snapshotForClone(ctx); err != nil {
			return err
		}
	} else if len(r.World.Own()) > 0 {
		return r.Unmanaged()
	}
	if err := r.Unlock(ctx); err != nil {
		return err
	}
	if err := r.stage(ctx, c, o, began); err != nil || !deploying {
		return err
	}
	for name, id := range r.Images {
		if now, err := r.Engine.Image(ctx, name); err != nil {
			return err
		} else if now == nil || now.ID != id {
			if err := r.Engine.Tag(ctx, id, name); err != nil {
				return err
			}
		}
	}
	return r.Unlock(ctx) // the rehearsal may have made the vault
}

// completedServices lists those that have ended well while others run. A
// rehearsal must see them end too, or a slow migration would pass unfinished.
func (s *command) completedServices(ctx context.Context) (services []string, err error) {
	own := s.World.Own()
	stopped := decide.Filter(own, func(c facts.Container) bool { return !c.Running && !c.Fresh })
	if len(stopped) == len(own) {
		return nil, nil
	}
	for _, c := range stopped {
		if state, err := s.Engine.State(ctx, c.ID); err != nil {
			return nil, err
		} else if state.ExitCode == 0 && !state.Revives {
			services = append(services, c.Service)
		}
	}
	return services, nil
}

// stage runs the rehearsal in a session of its own, and takes over its report.
func (s *command) stage(ctx context.Context, c *session.Clone, o RehearseOptions, began time.Time) error {
	options, report := s.Options, s.Out.Rehearsal
	options.Lineage, options.StateDir, options.NoRestorePoint, options.Yes = plan.RehearsalLineage, "", true, true
	options.Report = timing{s.Report, func() { report.CloneMillis = time.Since(began).Milliseconds() }}
	out, err := run(ctx, options, "rehearse", func(other *command) error {
		other.Inner, other.Clone, other.Images = true, c, s.Images
		if err := other.OpenProject(ctx, s.AsWritten); err != nil {
			return err
		}
		r := other.rolloutOfFiles(UpOptions{})
		r.power, report.Project = decide.Move, other.Name
		failure := r.run(ctx)
		if report.CloneMillis > 0 {
			report.StartMillis = time.Since(began).Milliseconds() - report.CloneMillis
		}
		if failure == nil && o.Check != "" {
			checking := time.Now()
			failure = other.check(ctx, o.Check, s.StateDir)
			report.CheckMillis = time.Since(checking).Milliseconds()
		}
		if report.CloneMillis > 0 && ctx.Err() == nil {
			other.describeUpgrade(ctx)
		}
		report.Passed, report.Kept = failure == nil, o.Keep && report.CloneMillis > 0 && ctx.Err() == nil
		return errors.Join(failure, other.wrapUp(context.WithoutCancel(ctx), report.Kept, s.StateDir))
	})
	s.Out.Notes, s.Out.Changes, s.Out.Cloned, s.Out.Ports = append(s.Out.Notes, out.Notes...), out.Changes, out.Cloned, out.Ports
	if s.Out.Logs = out.Logs; report.Kept {
		s.Note("the rehearsal stays up: `docker compose -p %s logs` shows it, and `holdfast --lineage rehearsal down` removes it", report.Project)
	}
	return explainRehearsal(err, report)
}

// timing notes when the clone is made and its containers are about to be.
type timing struct {
	session.Reporter
	cloned func()
}

func (t timing) Step(name string) {
	if t.Reporter.Step(name); name == "replacing" {
		t.cloned()
	}
}

// explainRehearsal takes the ways out of a failed deploy away, since they would act on main.
func explainRehearsal(err error, report *receipt.Rehearsal) error {
	if err == nil || report.Passed || session.Refused(err) || errors.Is(err, context.Canceled) || errors.Is(err, fault.ErrInput) {
		return err
	}
	failure := &fault.Failure{Err: fmt.Errorf("the rehearsal failed, and nothing was deployed: %v", err)} //nolint:errorlint // nothing about main is uncertain
	if known, ok := errors.AsType[*fault.Failure](err); ok {
		failure.Logs = known.Logs
	}
	if !report.Kept {
		failure.WaysOut = []fault.WayOut{{When: "To have it stay up, and look at it", Again: []string{"--keep"}}}
	}
	return failure
}

// describeUpgrade reports how the clone's data differs from what it started with.
func (s *command) describeUpgrade(ctx context.Context) {
	const listed = 20
	fills := decide.Filter(s.Clone.Fills, func(f session.Fill) bool { return f.Stored != nil })
	need := host.Need{Vault: host.Read, Sources: map[plan.Source]host.Access{}}
	for _, f := range fills {
		need.Sources[f.To] = host.Read
	}
	s.Out.Changes = []receipt.Changes{}
	for _, f := range fills {
		worker, err := s.Host.Require(ctx, need)
		if err == nil {
			request := s.Clone.Request(f)
			comparison := agent.Comparison{Project: request.Project, From: request.Snapshot, Tree: request.Tree, Limit: listed}
			changes, failure := agent.Compare.Watched(ctx, worker.Client, comparison, s.Watch("Comparing "+f.From.Name))
			if err = failure; err == nil {
				s.Out.Changes = append(s.Out.Changes, session.DescribeChanges(f.From.Name, changes))
			}
		}
		if err != nil {
			s.Note("what changed in %s is not known: %v", f.From, err)
		}
	}
}
