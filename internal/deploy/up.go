package deploy

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/holdfast/holdfast/internal/decide"
	"github.com/holdfast/holdfast/internal/engine"
	"github.com/holdfast/holdfast/internal/facts"
	"github.com/holdfast/holdfast/internal/fault"
	"github.com/holdfast/holdfast/internal/ledger"
	"github.com/holdfast/holdfast/internal/plan"
	"github.com/holdfast/holdfast/internal/receipt"
	"github.com/holdfast/holdfast/internal/session"
)

// UpOptions are the flags of `up` and `plan`.
type UpOptions struct {
	engine.Selection
	ForceRecreate     bool
	RemoveOrphans     bool
	RenewAnonVolumes  bool
	New               bool
	RollbackOnFailure bool
	// Clone replaces a lineage's data by a copy of main's: of now, or as ClonePoint has it.
	Clone      bool
	ClonePoint string
	// Rehearse deploys only what has passed a rehearsal.
	Rehearse bool
	RehearseOptions
}

// rollout is one run of the deploy pipeline: `up`, `mv`, `restore` and
// `rollback` differ only in the plan and the intent that they bring to it.
type rollout struct {
	*command
	power  decide.Power
	intent decide.Intent
	// source and wanted are the project and the plan to deploy.
	source *engine.Project
	wanted *plan.Plan
	// rewind is set for a restore or rollback.
	rewind *rewind
	// moved is set once the owner has a new name or folder.
	moved bool
	// fresh is set if the volumes are known to hold what the rewind's point does, so that another point would add nothing.
	fresh bool

	*decide.Deployment
}

func (s *command) rolloutOfFiles(o UpOptions) *rollout {
	r := &rollout{command: s, power: decide.Deploy, source: s.Project}
	r.intent = decide.Intent{RemoveOrphans: o.RemoveOrphans || s.Project.Switch("COMPOSE_REMOVE_ORPHANS"), RenewUnnamed: o.RenewAnonVolumes, Of: s.AsWritten.Name(), Share: s.Allow.Volumes}
	if o.ForceRecreate || o.RenewAnonVolumes {
		if r.intent.Force = o.Services; len(o.Services) == 0 {
			r.intent.Force = s.Project.Services()
		}
	}
	r.intent.Exact = s.Part != nil && s.Part.Guest
	if o.New {
		r.power = decide.BeginNew
	}
	return r
}

// Plan reports what Up would do, and changes nothing.
func Plan(ctx context.Context, o session.Options, up UpOptions) (*receipt.Receipt, error) {
	return run(ctx, o, "plan", func(s *command) error {
		if err := s.openToPlan(ctx, &up); err != nil {
			return err
		}
		if s.Book().Unsettled() {
			s.Note("a command is at work on this project, or was cut short; `up` would wait for it or settle it first")
		}
		r := s.rolloutOfFiles(up)
		err := r.decide(ctx)
		if r.Deployment != nil {
			if s.Project.Refreshes() {
				r.Unknown = append(r.Unknown, "a pull or build may bring new images, which would recreate their services")
			}
			r.describe()
		}
		return err
	})
}

// Up deploys the project, and waits until it is healthy.
func Up(ctx context.Context, o session.Options, up UpOptions) (*receipt.Receipt, error) {
	return run(ctx, o, "up", func(s *command) error {
		if err := s.openToDeploy(ctx, &up); err != nil {
			return err
		}
		r := s.rolloutOfFiles(up)
		if up.Rehearse {
			if err := r.tryOnClone(ctx, up.RehearseOptions, true); err != nil {
				return err
			}
		}
		return r.deploy(ctx, up)
	})
}

// deploy is run, and the rollback of a failure if that was asked for.
func (r *rollout) deploy(ctx context.Context, up UpOptions) error {
	err := r.run(ctx)
	var failure *fault.Failure
	if !up.RollbackOnFailure || !errors.As(err, &failure) || r.Out.RestorePoint == nil || ctx.Err() != nil {
		return err
	}
	r.Report.Say("The deploy failed; rolling back")
	r.Yes = true
	if err := r.command.rewind(ctx, RewindOptions{Point: r.Out.RestorePoint.ID}, true); err != nil {
		return fmt.Errorf("%w; the rollback failed too: %v", failure, err) //nolint:errorlint // a refusal here did not leave things unchanged
	}
	return &fault.Failure{Err: fmt.Errorf("%w; it was rolled back", failure.Err), Logs: failure.Logs}
}

// decide returns the refusals as an error, and leaves the decision in r.
func (r *rollout) decide(ctx context.Context) error {
	if err := r.Admit(r.power); err != nil {
		return err
	}
	if r.wanted == nil {
		if err := r.Rebranch(ctx); err != nil {
			return err
		}
		r.source = r.Project
	}
	wanted := cmp.Or(r.wanted, r.Compiled)
	drift, err := r.Runtime.Drift(ctx, r.source, wanted, r.World.Containers)
	if err != nil {
		return err
	}
	in := decide.Input{
		World: r.World, Intent: r.intent, Plan: wanted, Dormant: r.source.Dormant(),
		Outdated: drift.Outdated, MissingNetworks: drift.MissingNetworks, ChangedNetworks: drift.ChangedNetworks, Scheduled: drift.Scheduled,
	}
	if r.Lineage != "" {
		in.Copies = r.Copies()
	}
	if err := r.adaptToClone(&in); err != nil {
		return err
	}
	err = r.Resolve(ctx, func() (*decide.Verdict, error) {
		d, err := decide.Up(in)
		if err != nil {
			return nil, err
		}
		r.Deployment = d
		return &d.Verdict, nil
	})
	if err != nil {
		return err
	}
	return r.Refusals.Err()
}

// run is the whole pipeline for the project's files. Each refusal that needs no
// new image comes before any pull or build.
func (r *rollout) run(ctx context.Context) error {
	err := r.decide(ctx)
	if err == nil && !r.refreshes() && r.quiet(ctx) {
		return nil
	}
	if err := r.reconsider(ctx, err); err != nil {
		return err
	}
	if err := r.fetch(ctx, r.Engine.Fetch); err != nil {
		return err
	}
	if err := r.beginClone(ctx); err != nil {
		return err
	}
	if err := r.decideUnderLock(ctx, r.outfit()); err != nil || r.quiet(ctx) {
		return err
	}
	return r.apply(ctx)
}

// reconsider takes the result of a decision made without the lock, where a
// refusal may be only the sight of another client at work.
func (r *rollout) reconsider(ctx context.Context, err error) error {
	if r.Vault != nil && (session.Refused(err) || r.Book().Unsettled()) {
		return r.decideUnderLock(ctx, session.Outfit{Gate: r.Lineage == ""})
	}
	return err
}

// refreshes reports whether images that are there may yet be pulled or built. Rehearsed ones are not.
func (r *rollout) refreshes() bool { return r.Images == nil && r.Project.Refreshes() }

// fetch pulls and builds, if anything is to be, and compiles the plan again.
func (r *rollout) fetch(ctx context.Context, how func(context.Context, *engine.Project) error) error {
	if len(r.Unknown) > 0 || r.refreshes() {
		if r.Lineage != "" { // its forwarders run the agent's image
			if err := r.Host.Install(ctx); err != nil {
				return err
			}
		}
		if r.Lineage != plan.RehearsalLineage {
			if err := how(ctx, r.Project); err != nil {
				return fmt.Errorf("pull and build: %w", err)
			}
		}
		r.Report.Step("fetched")
		if err := r.Compile(ctx); err != nil {
			return err
		}
	}
	for _, s := range r.Compiled.Services {
		if s.Image != "" && s.ImageID == "" {
			return fmt.Errorf("service %s: the engine has no image %s, and it may not be pulled or built", s.Name, s.Image)
		}
	}
	return nil
}

func (r *rollout) outfit() session.Outfit {
	volumes := slices.Concat(r.Plan.Volumes, r.LiveVolumes())
	return session.Outfit{Gate: true, Volumes: decide.Filter(volumes, func(v plan.Volume) bool {
		return r.Plan.Volume(v.Source) != nil || len(r.Retire) == 0 && !r.intent.Carry && !v.Origin.Unnamed()
	})}
}

func (r *rollout) decideUnderLock(ctx context.Context, o session.Outfit) error {
	if err := r.take(ctx, r.power, o); err != nil {
		return err
	}
	return r.decide(ctx)
}

// quiet reports whether there is nothing to do at all, not even to record.
func (r *rollout) quiet(ctx context.Context) bool {
	book := r.Book()
	if !r.Idle() || !book.Managed() || book.Unsettled() || book.Owner.Outcome != ledger.Healthy || !r.Plan.Same(book.Plan) || r.intent.Carry && book.Owner.Root != r.Plan.Root ||
		!r.Host.Kept(r.Name, book.Records) || !r.GateIs(r.GateFor(r.Plan, session.Outside(r.Plan))) ||
		slices.ContainsFunc(r.World.Own(), func(c facts.Container) bool { return c.Ailing && !session.Outside(r.Plan)(c) }) {
		return false
	}
	for _, record := range book.Live() {
		next := decide.Attach(record, r.Plan)
		if survey, seen := r.World.Surveys[plan.Place{Source: record.Volume.Source}]; seen && r.Volumes[record.Volume.Source] == decide.Keep {
			next = decide.Observed(next, survey)
		}
		if !session.Same(next, record) {
			return false
		}
	}
	r.describe()
	r.Remember(ctx, r.Name, true)
	return true
}

// describe puts the decision into the receipt.
func (r *rollout) describe() {
	out := r.Out
	out.Services, out.Volumes, out.Carried, out.Unknown = nil, nil, nil, r.Unknown
	for _, note := range slices.Concat(r.branchNotes(), r.Notes) {
		r.Note("%s", note)
	}
	for _, step := range r.Services {
		entry := receipt.Service{Name: step.Name, Action: string(step.Action), Reason: step.Reason}
		if s := r.Plan.Service(step.Name); s != nil {
			entry.Image, entry.ImageID = s.Image, s.ImageID
		}
		out.Services = append(out.Services, entry)
	}
	mounts := map[plan.Source][]receipt.Mount{}
	for _, s := range r.Plan.Active() {
		for _, m := range s.Mounts {
			mounts[m.Source] = append(mounts[m.Source], receipt.Mount{Service: s.Name, Target: m.Target, ReadOnly: m.ReadOnly})
		}
	}
	for _, v := range r.Plan.Volumes {
		if action, decided := r.Volumes[v.Source]; decided {
			entry := receipt.Describe(v)
			entry.Action, entry.Mounts, entry.Database = string(action), mounts[v.Source], r.World.Surveys[plan.Place{Source: v.Source}].Content.Database
			out.Volumes = append(out.Volumes, entry)
		}
	}
	for _, c := range r.Carries {
		out.Carried = append(out.Carried, c.String())
	}
}
