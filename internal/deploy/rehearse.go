package deploy

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"time"

	"github.com/holdfast/holdfast/internal/agent"
	"github.com/holdfast/holdfast/internal/decide"
	"github.com/holdfast/holdfast/internal/durable"
	"github.com/holdfast/holdfast/internal/engine"
	"github.com/holdfast/holdfast/internal/facts"
	"github.com/holdfast/holdfast/internal/fault"
	"github.com/holdfast/holdfast/internal/host"
	"github.com/holdfast/holdfast/internal/ledger"
	"github.com/holdfast/holdfast/internal/plan"
	"github.com/holdfast/holdfast/internal/receipt"
)

// RehearseOptions are the flags of a rehearsal.
type RehearseOptions struct {
	// Check is a shell command that must succeed once the rehearsal is healthy.
	Check string
	// Keep leaves it up.
	Keep bool
}

// Rehearse runs what Up would deploy on a clone of the data, and leaves the project as it is.
func Rehearse(ctx context.Context, o Options, up UpOptions) (*receipt.Receipt, error) {
	return run(ctx, o, "rehearse", func(s *session) error {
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
		r.images, err = r.engine.FetchAside(ctx, p)
		return err
	})
	if err != nil {
		return err
	}
	if err := r.decide(ctx); err != nil {
		return err
	}
	began, c := time.Now(), &clone{anew: true, from: r.name, original: r.Plan, images: map[string]string{}}
	r.images, r.out.Rehearsal = map[string]string{}, &receipt.Rehearsal{}
	for _, s := range r.Plan.Active() {
		c.images[s.Name], r.images[s.Image] = s.Image, s.ImageID
	}
	if c.tasks, err = r.completedServices(ctx); err != nil {
		return err
	}
	if r.book().Current() != nil && r.book().Managed() {
		if c.stored, err = r.snapshotForClone(ctx); err != nil {
			return err
		}
	} else if len(r.world.Own()) > 0 {
		return r.unmanaged()
	}
	if err := r.unlock(ctx); err != nil {
		return err
	}
	if err := r.stage(ctx, c, o, began); err != nil || !deploying {
		return err
	}
	for name, id := range r.images {
		if now, err := r.engine.Image(ctx, name); err != nil {
			return err
		} else if now == nil || now.ID != id {
			if err := r.engine.Tag(ctx, id, name); err != nil {
				return err
			}
		}
	}
	return r.unlock(ctx) // the rehearsal may have made the vault
}

// completedServices lists those that have ended well while others run. A
// rehearsal must see them end too, or a slow migration would pass unfinished.
func (s *session) completedServices(ctx context.Context) (services []string, err error) {
	own := s.world.Own()
	stopped := decide.Filter(own, func(c facts.Container) bool { return !c.Running && !c.Fresh })
	if len(stopped) == len(own) {
		return nil, nil
	}
	for _, c := range stopped {
		if state, err := s.engine.State(ctx, c.ID); err != nil {
			return nil, err
		} else if state.ExitCode == 0 && !state.Revives {
			services = append(services, c.Service)
		}
	}
	return services, nil
}

// stage runs the rehearsal in a session of its own, and takes over its report.
func (s *session) stage(ctx context.Context, c *clone, o RehearseOptions, began time.Time) error {
	options, report := s.Options, s.out.Rehearsal
	options.Lineage, options.StateDir, options.NoRestorePoint, options.Yes = plan.RehearsalLineage, "", true, true
	options.Report = timing{s.Report, func() { report.CloneMillis = time.Since(began).Milliseconds() }}
	out, err := run(ctx, options, "rehearse", func(other *session) error {
		other.inner, other.clone, other.images = true, c, s.images
		if err := other.openProject(ctx, s.files); err != nil {
			return err
		}
		r := other.rolloutOfFiles(UpOptions{})
		r.power, report.Project = decide.Move, other.name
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
	s.out.Notes, s.out.Changes, s.out.Cloned, s.out.Ports = append(s.out.Notes, out.Notes...), out.Changes, out.Cloned, out.Ports
	if report.Kept {
		s.note("the rehearsal stays up: `docker compose -p %s logs` shows it, and `holdfast --lineage rehearsal down` removes it", report.Project)
	}
	return explainRehearsal(err, report)
}

// timing notes when the clone is made and its containers are about to be.
type timing struct {
	Reporter
	cloned func()
}

func (t timing) Step(name string) {
	if t.Reporter.Step(name); name == "replacing" {
		t.cloned()
	}
}

// explainRehearsal takes the ways out of a failed deploy away, since they would act on main.
func explainRehearsal(err error, report *receipt.Rehearsal) error {
	if err == nil || report.Passed || refused(err) || errors.Is(err, context.Canceled) || errors.Is(err, fault.ErrInput) {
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

func (s *session) checkFile(stateDir string) string {
	return filepath.Join(cmp.Or(stateDir, os.TempDir()), s.name+".yaml")
}

var notInVariable = regexp.MustCompile(`[^A-Z0-9]`)

// check runs the user's command, in which plain Compose means the rehearsal.
func (s *session) check(ctx context.Context, command, stateDir string) error {
	// With the project's own files, `docker compose run` would mount main's binds.
	text, err := s.project.ComposeFile()
	file := s.checkFile(stateDir)
	if err := errors.Join(err, os.MkdirAll(filepath.Dir(file), 0o700), os.RemoveAll(file)); err != nil {
		return err
	}
	defer os.Remove(file) //nolint:errcheck // dispose tries again
	if err := durable.WriteFile(file, text, 0o600); err != nil {
		return err
	}
	var output tail
	cmd := exec.CommandContext(ctx, "sh", "-c", command)
	cmd.Stdout, cmd.WaitDelay = &output, time.Second
	cmd.Stderr, cmd.Env = cmd.Stdout, append(os.Environ(), "COMPOSE_PROJECT_NAME="+s.name, "COMPOSE_FILE="+file)
	for _, port := range s.ports() {
		cmd.Env = append(cmd.Env, fmt.Sprintf("HOLDFAST_PORT_%s_%d=%s", notInVariable.ReplaceAllString(strings.ToUpper(port.Service), "_"), port.Target, port.Address))
	}
	s.Report.Say("Running the check")
	if err := cmd.Run(); err != nil && !errors.Is(err, exec.ErrWaitDelay) {
		lines := strings.FieldsFunc(s.project.Redact(string(output.text)), func(r rune) bool { return r == '\n' })
		return cmp.Or(ctx.Err(), error(&fault.Failure{Err: fmt.Errorf("the check ended with %w", err), Logs: lines[max(0, len(lines)-logLines):]}))
	}
	// The check may be what brought a service down.
	return s.firstIll(ctx, s.book().Plan)
}

// tail keeps the end of what is written to it.
type tail struct{ text []byte }

func (t *tail) Write(p []byte) (int, error) {
	const keep = 64 << 10
	t.text = append(t.text[max(0, len(t.text)-keep):], p...)
	return len(p), nil
}

// describeUpgrade reports how the clone's data differs from what it started with.
func (s *session) describeUpgrade(ctx context.Context) {
	const listed = 10
	fills := decide.Filter(s.clone.fills, func(f fill) bool { return f.stored != nil })
	need := host.Need{Vault: host.Read, Sources: map[plan.Source]host.Access{}}
	for _, f := range fills {
		need.Sources[f.to] = host.Read
	}
	s.out.Changes = []receipt.Changes{}
	for _, f := range fills {
		worker, err := s.host.Require(ctx, need)
		if err == nil {
			request := s.clone.request(f)
			comparison := agent.Comparison{Project: request.Project, From: request.Snapshot, Tree: request.Tree, Limit: listed}
			changes, failure := agent.Compare.Watched(ctx, worker.Client, comparison, s.watch("Comparing "+f.from.Name))
			if err = failure; err == nil {
				s.out.Changes = append(s.out.Changes, describeChanges(f.from.Name, changes))
			}
		}
		if err != nil {
			s.note("what changed in %s is not known: %v", f.from, err)
		}
	}
}

// wrapUp keeps a rehearsal, or clears it away.
func (s *session) wrapUp(ctx context.Context, keep bool, stateDir string) error {
	switch {
	case keep:
		return s.updateOwner(ctx, func(o *ledger.Owner) { o.Kept = true })
	case s.lease.Fence == 0:
		return nil // it was refused before it began
	}
	out := *s.out
	s.StateDir = stateDir
	err := s.dispose(ctx)
	if *s.out = out; err != nil {
		return fmt.Errorf("clear the rehearsal away: %w", err)
	}
	return nil
}

// dispose removes a rehearsal, with its data and its ledger.
func (s *session) dispose(ctx context.Context) error {
	if s.book() == nil && !s.locked {
		return nil
	}
	s.Yes, s.Grace, s.Report = true, new(time.Duration), quietly{s.Report}
	if err := s.take(ctx, decide.Move, outfit{}); err != nil {
		return err
	}
	if s.book().Managed() {
		if err := s.tearDown(ctx, s.everything()); err != nil {
			return err
		}
	}
	if err := errors.Join(s.begin(ctx), os.RemoveAll(s.checkFile(s.StateDir))); err != nil {
		return err
	}
	s.out.Notes, s.out.Killed, s.world.Book = nil, nil, nil
	return agent.Forget.Do(ctx, s.vault.Client, s.lease)
}

// quietly leaves out the engine's events.
type quietly struct{ Reporter }

func (quietly) Event(string, string) {}

func abandoned(b ledger.Book) bool { return b.Owner.Lineage == plan.RehearsalLineage && !b.Owner.Kept }

// Tidy removes the project's rehearsal if its command was killed.
func Tidy(ctx context.Context, o Options) (*receipt.Receipt, error) {
	o.Lineage = plan.RehearsalLineage
	return run(ctx, o, "down", func(s *session) error {
		if err := s.find(ctx); err != nil {
			return err
		}
		return s.disposeIfAbandoned(ctx)
	})
}

func (s *session) disposeIfAbandoned(ctx context.Context) error {
	if s.book() == nil {
		return nil
	} else if err := s.lock(ctx, outfit{}); err != nil || s.book() == nil || !abandoned(*s.book()) {
		return err
	}
	return s.dispose(ctx)
}

// sweep does the same at the end of another command, in case that was lost too.
func (s *session) sweep(ctx context.Context) {
	if s.inner || s.world == nil || s.out.Rehearsal != nil {
		return
	}
	for _, b := range s.world.View.Books {
		if b.Owner.Of != s.name || !abandoned(b) {
			continue
		}
		err := s.inProject(ctx, b.Project, "down", func(other *session) error {
			other.LockWait = 0 // a rehearsal that holds its lock is alive
			return other.disposeIfAbandoned(ctx)
		})
		if err != nil && !refused(err) {
			s.Report.Warn("what a rehearsal left was not removed: " + err.Error())
		}
	}
}
