package deploy

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path"
	"slices"

	"github.com/holdfast/holdfast/internal/agent"
	"github.com/holdfast/holdfast/internal/capture"
	"github.com/holdfast/holdfast/internal/decide"
	"github.com/holdfast/holdfast/internal/engine"
	"github.com/holdfast/holdfast/internal/enroll"
	"github.com/holdfast/holdfast/internal/facts"
	"github.com/holdfast/holdfast/internal/fault"
	"github.com/holdfast/holdfast/internal/host"
	"github.com/holdfast/holdfast/internal/ledger"
	"github.com/holdfast/holdfast/internal/plan"
	"github.com/holdfast/holdfast/internal/session"
)

// apply carries out the decision. Until the Replacing checkpoint a failure is
// undone, and the old containers run again; after it the deploy is finished.
func (r *rollout) apply(ctx context.Context) error {
	r.describe()
	if err := r.consent(); err != nil {
		return err
	}
	if err := r.checkClashes(ctx); err != nil {
		return err
	}
	if err := r.Meet(ctx, session.Decided); err != nil {
		return err
	}
	if err := r.Own(ctx); err != nil {
		return err
	}
	if err := r.rename(ctx); err != nil {
		return err
	}
	if r.Idle() && r.rewind == nil && r.Plan.Same(r.Book().Plan) {
		return r.confirmRunning(ctx)
	}
	next, taking, err := r.prepare(ctx)
	defer taking.Close(ctx)
	if err != nil && r.moved {
		err = tooLate(err)
	} else if err == nil {
		err = r.Meet(ctx, session.Prepared)
	}
	if err != nil {
		return r.undoAfter(ctx, err)
	}
	if err := r.Checkpoint(context.WithoutCancel(ctx), next, "replacing"); err != nil {
		return r.undoAfter(ctx, err)
	}
	r.Out.Changed = true
	return r.replace(ctx, r.source, taking)
}

func (r *rollout) consent() error {
	if len(r.Discards) > 0 {
		if err := r.Ask("Empty these volumes?", r.Discards); err != nil {
			return err
		}
	}
	if book := r.Book(); r.rewind == nil && book.Managed() && book.Owner.RolledBack == r.Plan.Deployment() {
		return r.Ask("These images and settings are the ones that were rolled back. Deploy them again?", nil)
	}
	return nil
}

// confirmRunning brings the ledger, the gate and the keepers up to date with an
// app that needs no change, and waits for its health.
func (r *rollout) confirmRunning(ctx context.Context) error {
	// A container that is being restarted needs the gate to pass its guard.
	if err := r.AdmitCurrent(ctx); err != nil {
		return err
	}
	failure := r.awaitHealth(ctx, r.Plan)
	if session.Unsure(failure) {
		return failure
	}
	ctx = context.WithoutCancel(ctx)
	if err := r.UpdateOwner(ctx, func(o *ledger.Owner) { o.Outcome, o.Failing = outcomeOf(failure), o.Failing && failure != nil }); err != nil {
		return err
	}
	if err := r.tend(ctx, r.Plan, session.Outside(r.Plan)); err != nil {
		return err
	}
	return r.offerRollback(failure)
}

// prepare does all that can be undone, and returns the checkpoint for the rest.
func (r *rollout) prepare(ctx context.Context) (*ledger.Checkpoint, *capture.Capture, error) {
	if err := r.chooseFills(ctx); err != nil {
		return nil, nil, err
	}
	if err := r.recordAsRunning(ctx); err != nil {
		return nil, nil, err
	}
	taking, err := r.openCaptureIfNeeded(ctx)
	if err != nil {
		return nil, taking, err
	}
	if err := r.Checkpoint(ctx, &ledger.Checkpoint{Step: ledger.Preparing}, "preparing"); err != nil {
		return nil, taking, err
	}
	if err := r.enroll(ctx); err != nil {
		return nil, taking, err
	}
	if err := r.checkShared(ctx); err != nil {
		return nil, taking, err
	}
	if err := r.publish(ctx, r.source, r.Plan); err != nil {
		return nil, taking, err
	}
	if err := r.AdmitCurrent(ctx); err != nil {
		return nil, taking, err
	}
	if err := r.openWorkers(ctx); err != nil {
		return nil, taking, err
	}
	if err := r.stopAndCapture(ctx, r.source, r.Stop, taking); err != nil {
		return nil, taking, err
	}
	if err := r.carry(ctx); err != nil {
		return nil, taking, err
	}
	if err := r.fillClone(ctx); err != nil {
		return nil, taking, err
	}
	next, err := r.nextCheckpoint(taking)
	return next, taking, cmp.Or(err, r.planWork(ctx), ctx.Err())
}

func (r *rollout) nextCheckpoint(c *capture.Capture) (*ledger.Checkpoint, error) {
	digest, err := ledger.PlanDigest(r.Plan)
	next := &ledger.Checkpoint{Step: ledger.Replacing, Plan: digest, Before: c.ID(), Containers: facts.IDs(r.Doomed)}
	for _, stopped := range r.Stop {
		if s := r.Plan.Service(stopped.Service); s != nil && s.Idle && !stopped.OneOff && !slices.Contains(next.Containers, stopped.ID) {
			next.Containers = append(next.Containers, stopped.ID)
		}
	}
	for _, source := range r.Retire {
		if v := r.Book().Record(source).Volume; v.Origin.Deletable() && r.World.SharedWith(v) == "" {
			next.Delete = append(next.Delete, source.ID())
		} else {
			next.Release = append(next.Release, source.ID())
			r.Note("%s still holds its copy of the data; Holdfast does not delete what you named", source)
		}
	}
	if r.rewind != nil {
		next.Target = r.rewind.Point.ID
	}
	return next, err
}

func (r *rollout) openCaptureIfNeeded(ctx context.Context) (*capture.Capture, error) {
	current := r.Book().Plan
	changes := len(r.Doomed)+len(r.Carries)+len(r.Renew) > 0 || r.rewind != nil || current != nil && r.Plan.Deployment() != current.Deployment()
	// A service that is only added, to a project with no data yet, puts nothing at risk.
	if !changes || r.fresh || current == nil || len(r.Doomed) == 0 && r.Part == nil && !slices.ContainsFunc(r.LiveVolumes(), func(v plan.Volume) bool { return v.Class.Durable() }) {
		return nil, nil
	}
	request := capture.Request{Reason: r.Out.Command, Stopping: r.Stop, Doomed: r.Doomed, Followed: r.Followed}
	if r.rewind != nil {
		request.Reason, request.AfterLive, request.Rewound = r.rewind.reason, r.recheckRoom, r.intent.Rewind
	}
	for _, v := range r.Plan.Volumes {
		if v.Class == plan.Bulk && r.rewind == nil && !slices.Contains(r.Renew, v.Source) {
			request.Bulk = append(request.Bulk, v.Source)
		}
	}
	for _, e := range r.Enroll {
		if _, followed := r.Followed[e.Volume.Source]; e.AsFound && !followed && !e.Previous.Live() {
			request.Extra = append(request.Extra, e.Volume)
		}
	}
	return capture.Open(ctx, r.Session, request)
}

// enroll creates and enrolls what the plan needs, and has keepers hold it.
func (r *rollout) enroll(ctx context.Context) error {
	if err := r.Host.MakeGate(ctx, r.Name); err != nil {
		return err
	}
	if err := r.makeBinds(ctx); err != nil {
		return err
	}
	for _, v := range r.Temporary {
		spec := r.source.VolumeSpec(v)
		spec.Prunable = true
		if _, err := r.Engine.CreateVolume(ctx, spec); err != nil {
			return err
		}
	}
	machine := r.Machine(r.source)
	for i := range r.Enroll {
		e := &r.Enroll[i]
		// Should the restore not come about, nothing may start on the stand-in.
		if e.Previous.Live() && slices.Contains(r.intent.Rewind, e.Volume.Source) {
			e.Work = []enroll.Work{{Kind: enroll.Awaiting, Begun: true}}
		}
		// A missing volume is made anew only once its record has let go of it.
		if !e.AsFound && e.Previous.Live() {
			if err := machine.Release(ctx, *e.Previous); err != nil {
				return err
			}
			e.Previous = r.Book().Record(e.Volume.Source)
		}
	}
	if err := machine.Enroll(ctx, r.Enroll); err != nil {
		return err
	}
	for _, old := range r.Followed {
		if err := machine.Release(ctx, *r.Book().Record(old)); err != nil {
			return err
		}
	}
	err := r.Pin(ctx)
	r.Report.Step("pinned")
	return err
}

// makeBinds makes missing binds: folders, as Docker would, or empty files for a restore to fill.
func (r *rollout) makeBinds(ctx context.Context) error {
	var folders []plan.Source
	var files []plan.Place
	for _, source := range r.MakeFolders {
		if r.rewind.isFile(source) || r.Clone.IsFile(source) {
			files = append(files, plan.Place{Source: plan.Bound(path.Dir(source.Name)), Path: path.Base(source.Name)})
			source = files[len(files)-1].Source
		}
		folders = append(folders, source)
	}
	if len(folders) == 0 {
		return nil
	}
	need := r.Need(host.Make, folders...)
	need.Gate = r.Name
	worker, err := r.Host.Require(ctx, need)
	for _, file := range files {
		if err == nil {
			err = agent.Touch.Do(ctx, worker.Client, agent.Under(r.Lease, file))
		}
	}
	return err
}

// publish stores the plan and the rendered project as the next generation.
func (r *rollout) publish(ctx context.Context, project *engine.Project, p *plan.Plan) error {
	idle := plan.Names(decide.Filter(p.Services, func(s plan.Service) bool { return s.Idle }))
	var earlier *engine.Project
	var err error
	if len(idle) > 0 {
		if earlier, _, err = r.Deployed(ctx, r.Book().Owner.Generation); err != nil {
			return err
		}
	}
	rendered, err := project.Render(earlier, idle)
	if err != nil {
		return err
	}
	if err := agent.Publish.Do(ctx, r.Vault.Client, agent.Under(r.Lease, agent.Publication{Plan: *p, Rendered: rendered})); err != nil {
		return fmt.Errorf("publish the plan: %w", err)
	}
	r.Book().Next = p
	r.Report.Step("published")
	return nil
}

// tooLate makes a failure of a refusal, which would promise that nothing has changed.
func tooLate(err error) error {
	var refusals fault.Refusals
	if !errors.As(err, &refusals) {
		return err
	}
	return &fault.Failure{Err: errors.New(refusals[0].Cause), WaysOut: refusals[0].WaysOut}
}

// undoAfter undoes what a failed command prepared.
func (s *command) undoAfter(ctx context.Context, failure error) error {
	if session.Unsure(failure) {
		return failure
	}
	if err := s.undo(context.WithoutCancel(ctx)); err != nil {
		return fault.As(fault.ErrUncertain, fmt.Errorf("%v; and it could not be undone: %w", failure, err)) //nolint:errorlint // no longer a refusal
	}
	return failure
}

// addWork records the intent to change a volume's contents.
func (s *command) addWork(ctx context.Context, works map[plan.Source][]enroll.Work) error {
	return s.Update(ctx, func(r enroll.Record) enroll.Record {
		r.Work = slices.Concat(r.Work, works[r.Volume.Source])
		return r
	})
}
