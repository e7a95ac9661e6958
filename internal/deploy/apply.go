package deploy

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path"
	"slices"

	"github.com/holdfast/holdfast/internal/agent"
	"github.com/holdfast/holdfast/internal/decide"
	"github.com/holdfast/holdfast/internal/engine"
	"github.com/holdfast/holdfast/internal/enroll"
	"github.com/holdfast/holdfast/internal/facts"
	"github.com/holdfast/holdfast/internal/fault"
	"github.com/holdfast/holdfast/internal/host"
	"github.com/holdfast/holdfast/internal/ledger"
	"github.com/holdfast/holdfast/internal/plan"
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
	if err := r.own(ctx); err != nil {
		return err
	}
	if err := r.rename(ctx); err != nil {
		return err
	}
	if r.Idle() && r.rewind == nil && r.Plan.Same(r.book().Plan) {
		return r.confirmRunning(ctx)
	}
	next, capture, err := r.prepare(ctx)
	defer capture.close(ctx)
	if err != nil && r.moved {
		err = tooLate(err)
	}
	if err != nil {
		return r.undoAfter(ctx, err)
	}
	if err := r.checkpoint(context.WithoutCancel(ctx), next, "replacing"); err != nil {
		return r.undoAfter(ctx, err)
	}
	r.out.Changed = true
	return r.replace(ctx, r.source, capture)
}

func (r *rollout) consent() error {
	if len(r.Discards) > 0 {
		if err := r.confirm("Empty these volumes?", r.Discards); err != nil {
			return err
		}
	}
	if book := r.book(); r.rewind == nil && book.Managed() && book.Owner.RolledBack == r.Plan.Deployment() {
		return r.confirm("These images and settings are the ones that were rolled back. Deploy them again?", nil)
	}
	return nil
}

// confirmRunning brings the ledger, the gate and the keepers up to date with an
// app that needs no change, and waits for its health.
func (r *rollout) confirmRunning(ctx context.Context) error {
	// A container that is being restarted needs the gate to pass its guard.
	if err := r.admitCurrent(ctx); err != nil {
		return err
	}
	failure := r.awaitHealth(ctx, r.Plan)
	if unsure(failure) {
		return failure
	}
	ctx = context.WithoutCancel(ctx)
	if err := r.updateOwner(ctx, func(o *ledger.Owner) { o.Outcome, o.Failing = outcomeOf(failure), o.Failing && failure != nil }); err != nil {
		return err
	}
	if err := r.tend(ctx, r.Plan, outside(r.Plan)); err != nil {
		return err
	}
	return r.offerRollback(failure)
}

// prepare does all that can be undone, and returns the checkpoint for the rest.
func (r *rollout) prepare(ctx context.Context) (*ledger.Checkpoint, *capture, error) {
	if err := r.chooseFills(ctx); err != nil {
		return nil, nil, err
	}
	if err := r.recordAsRunning(ctx); err != nil {
		return nil, nil, err
	}
	capture, err := r.openCaptureIfNeeded(ctx)
	if err != nil {
		return nil, capture, err
	}
	if err := r.checkpoint(ctx, &ledger.Checkpoint{Step: ledger.Preparing}, "preparing"); err != nil {
		return nil, capture, err
	}
	if err := r.enroll(ctx); err != nil {
		return nil, capture, err
	}
	if err := r.publish(ctx, r.Plan); err != nil {
		return nil, capture, err
	}
	if err := r.admitCurrent(ctx); err != nil {
		return nil, capture, err
	}
	if err := r.openWorkers(ctx); err != nil {
		return nil, capture, err
	}
	if err := r.stopAndCapture(ctx, r.source, r.Stop, capture); err != nil {
		return nil, capture, err
	}
	if err := r.carry(ctx); err != nil {
		return nil, capture, err
	}
	if err := r.fillClone(ctx); err != nil {
		return nil, capture, err
	}
	next, err := r.nextCheckpoint(capture)
	return next, capture, cmp.Or(err, r.planWork(ctx), ctx.Err())
}

func (r *rollout) nextCheckpoint(c *capture) (*ledger.Checkpoint, error) {
	digest, err := ledger.PlanDigest(r.Plan)
	next := &ledger.Checkpoint{Step: ledger.Replacing, Plan: digest, Before: c.id(), Containers: facts.IDs(r.Doomed)}
	for _, stopped := range r.Stop {
		if s := r.Plan.Service(stopped.Service); s != nil && s.Idle && !stopped.OneOff && !slices.Contains(next.Containers, stopped.ID) {
			next.Containers = append(next.Containers, stopped.ID)
		}
	}
	for _, source := range r.Retire {
		if v := r.book().Record(source).Volume; v.Origin.Deletable() && r.world.SharedWith(v) == "" {
			next.Delete = append(next.Delete, source.ID())
		} else {
			next.Release = append(next.Release, source.ID())
			r.note("%s still holds its copy of the data; Holdfast does not delete what you named", source)
		}
	}
	if r.rewind != nil {
		next.Target = r.rewind.point.ID
	}
	return next, err
}

func (r *rollout) openCaptureIfNeeded(ctx context.Context) (*capture, error) {
	current := r.book().Plan
	changes := len(r.Doomed)+len(r.Carries)+len(r.Renew) > 0 || r.rewind != nil || current != nil && r.Plan.Deployment() != current.Deployment()
	// A service that is only added, to a project with no data yet, puts nothing at risk.
	if !changes || r.fresh || current == nil || len(r.Doomed) == 0 && !slices.ContainsFunc(r.liveVolumes(), func(v plan.Volume) bool { return v.Class.Durable() }) {
		return nil, nil
	}
	request := captureRequest{reason: r.out.Command, stopping: r.Stop, doomed: r.Doomed, followed: r.Followed}
	if r.rewind != nil {
		request.reason, request.afterLive, request.rewound = r.rewind.reason, r.recheckRoom, r.intent.Rewind
	}
	for _, v := range r.Plan.Volumes {
		if v.Class == plan.Bulk && r.rewind == nil && !slices.Contains(r.Renew, v.Source) {
			request.bulk = append(request.bulk, v.Source)
		}
	}
	for _, e := range r.Enroll {
		if _, followed := r.Followed[e.Volume.Source]; e.AsFound && !followed && !e.Previous.Live() {
			request.extra = append(request.extra, e.Volume)
		}
	}
	return r.openCapture(ctx, request)
}

// enroll creates and enrolls what the plan needs, and has keepers hold it.
func (r *rollout) enroll(ctx context.Context) error {
	if err := r.host.MakeGate(ctx, r.name); err != nil {
		return err
	}
	if err := r.makeBinds(ctx); err != nil {
		return err
	}
	for _, v := range r.Temporary {
		spec := r.source.VolumeSpec(v)
		spec.Prunable = true
		if _, err := r.engine.CreateVolume(ctx, spec); err != nil {
			return err
		}
	}
	machine := r.machine(r.source)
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
			e.Previous = r.book().Record(e.Volume.Source)
		}
	}
	if err := machine.Enroll(ctx, r.Enroll); err != nil {
		return err
	}
	for _, old := range r.Followed {
		if err := machine.Release(ctx, *r.book().Record(old)); err != nil {
			return err
		}
	}
	err := r.pin(ctx)
	r.Report.Step("pinned")
	return err
}

// makeBinds makes missing binds: folders, as Docker would, or empty files for a restore to fill.
func (r *rollout) makeBinds(ctx context.Context) error {
	var folders []plan.Source
	var files []plan.Place
	for _, source := range r.MakeFolders {
		if r.rewind.isFile(source) || r.clone.isFile(source) {
			files = append(files, plan.Place{Source: plan.Bound(path.Dir(source.Name)), Path: path.Base(source.Name)})
			source = files[len(files)-1].Source
		}
		folders = append(folders, source)
	}
	if len(folders) == 0 {
		return nil
	}
	need := r.need(host.Make, folders...)
	need.Gate = r.name
	worker, err := r.host.Require(ctx, need)
	for _, file := range files {
		if err == nil {
			err = agent.Touch.Do(ctx, worker.Client, agent.Under(r.lease, file))
		}
	}
	return err
}

// publish stores the plan and the rendered project as the next generation.
func (r *rollout) publish(ctx context.Context, p *plan.Plan) error {
	idle := plan.Names(decide.Filter(p.Services, func(s plan.Service) bool { return s.Idle }))
	var earlier *engine.Project
	var err error
	if len(idle) > 0 {
		if earlier, _, err = r.deployed(ctx, r.book().Owner.Generation); err != nil {
			return err
		}
	}
	rendered, err := r.source.Render(earlier, idle)
	if err != nil {
		return err
	}
	if err := agent.Publish.Do(ctx, r.vault.Client, agent.Under(r.lease, agent.Publication{Plan: *p, Rendered: rendered})); err != nil {
		return fmt.Errorf("publish the plan: %w", err)
	}
	r.book().Next = p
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
func (s *session) undoAfter(ctx context.Context, failure error) error {
	if unsure(failure) {
		return failure
	}
	if err := s.undo(context.WithoutCancel(ctx)); err != nil {
		return fault.As(fault.ErrUncertain, fmt.Errorf("%v; and it could not be undone: %w", failure, err)) //nolint:errorlint // no longer a refusal
	}
	return failure
}

// addWork records the intent to change a volume's contents.
func (s *session) addWork(ctx context.Context, works map[plan.Source][]enroll.Work) error {
	return s.update(ctx, func(r enroll.Record) enroll.Record {
		r.Work = slices.Concat(r.Work, works[r.Volume.Source])
		return r
	})
}
