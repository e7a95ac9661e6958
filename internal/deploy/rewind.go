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
	"github.com/holdfast/holdfast/internal/facts"
	"github.com/holdfast/holdfast/internal/fault"
	"github.com/holdfast/holdfast/internal/plan"
	"github.com/holdfast/holdfast/internal/point"
	"github.com/holdfast/holdfast/internal/receipt"
	"github.com/holdfast/holdfast/internal/session"
)

// RewindOptions are the arguments of `restore` and `rollback`.
type RewindOptions struct {
	Point string
	// Volumes are restored even if they are source, input or shared. For
	// `restore` they are the only ones.
	Volumes []string
	// Path is a part of the one volume that is named.
	Path string
	// Target is a folder on the engine's host to restore into, in place of the volumes.
	Target string
}

// openRewind is OpenPoint, with nothing chosen yet.
func (s *command) openRewind(ctx context.Context, catalog point.Catalog, name string) (*rewind, error) {
	opened, err := s.OpenPoint(ctx, catalog, name)
	if err != nil {
		return nil, err
	}
	return &rewind{Stored: *opened, files: map[plan.Source]bool{}}, nil
}

// rewind is a restore point, and what of it is put back.
type rewind struct {
	session.Stored
	reason  string
	targets []agent.Rewind
	// files holds the targets that are single files.
	files map[plan.Source]bool
	// growths is known after the preview.
	growths []growth
}

func (w *rewind) isFile(source plan.Source) bool { return w != nil && w.files[source] }

// Restore puts a restore point's data back under the containers that there are.
func Restore(ctx context.Context, o session.Options, what RewindOptions) (*receipt.Receipt, error) {
	return run(ctx, o, "restore", func(s *command) error {
		if what.Path = path.Clean("/" + what.Path)[1:]; what.Path != "" && len(what.Volumes) != 1 {
			return fault.Inputf("--path needs exactly one --volume")
		}
		if what.Target != "" {
			return s.extract(ctx, what)
		}
		if err := s.FindLedger(ctx); err != nil {
			return err
		} else if s.needsRecovery() && len(what.Volumes) == 0 {
			return s.recoverProject(ctx, what.Point)
		}
		if err := s.CheckManaged(); err != nil {
			return err
		}
		return s.rewind(ctx, what, false)
	})
}

// Rollback brings back a restore point's images, settings and data together.
func Rollback(ctx context.Context, o session.Options, what RewindOptions) (*receipt.Receipt, error) {
	return run(ctx, o, "rollback", func(s *command) error {
		if err := s.FindManaged(ctx); err != nil {
			return err
		}
		return s.rewind(ctx, what, true)
	})
}

// rewind runs the deploy pipeline with a point's data, and with its plan if whole is set.
func (s *command) rewind(ctx context.Context, what RewindOptions, whole bool) error {
	if err := s.take(ctx, decide.Discard, session.Outfit{Gate: true, Volumes: s.LiveVolumes()}); err != nil {
		return err
	}
	catalog, err := s.Catalog(ctx)
	if err != nil {
		return err
	}
	if whole && what.Point == "" && slices.ContainsFunc(catalog.Points, func(p point.Point) bool { return p.ID == s.Book().Owner.Before }) {
		what.Point = s.Book().Owner.Before
	}
	w, err := s.openRewind(ctx, catalog, what.Point)
	if err != nil {
		return err
	}
	r := &rollout{command: s, power: decide.Discard, rewind: w, intent: decide.Intent{Exact: true, RemoveOrphans: whole, Of: s.Book().Owner.Of, Share: s.Allow.Volumes}}
	if w.reason = "restore"; whole {
		w.reason = "rollback"
		err = r.planRollback(ctx, catalog)
	} else {
		err = r.planRestore(ctx)
	}
	if err := cmp.Or(err, ctx.Err()); err != nil {
		return err
	}
	if err := r.chooseTargets(ctx, what, whole); err != nil {
		return err
	}
	if err := r.decide(ctx); err != nil {
		return r.fitWaysOut(err)
	}
	if err := r.refuseEmptyStart(); err != nil {
		return err
	}
	if err := r.preview(ctx); err != nil {
		return err
	}
	s.Out.Restored = &w.Point
	return r.apply(ctx)
}

// planRestore keeps the current generation and the containers' real images, and starts only what runs now.
func (r *rollout) planRestore(ctx context.Context) error {
	if err := r.checkStaysSealed(); err != nil {
		return err
	}
	var running []string
	for _, c := range r.World.Own() {
		if c.Running {
			running = append(running, c.Service)
		}
	}
	if r.Part != nil {
		running = plan.Names(r.Book().Plan.Active())
	}
	project, _, err := r.Deployed(ctx, r.Book().Owner.Generation)
	if err == nil {
		r.wanted = r.AsRunning().Only(running)
		r.source = project.Only(plan.Names(r.wanted.Services))
	}
	return err
}

// planRollback takes the point's generation, with the services that it had or that run now.
func (r *rollout) planRollback(ctx context.Context, catalog point.Catalog) error {
	w := r.rewind
	rendered, err := r.ReadStored(ctx, w.Point.ID, point.RenderedFile)
	if err != nil {
		return session.ExplainDamage(w.Point, err)
	}
	project, err := engine.Parse(ctx, rendered, "")
	if err != nil {
		return err
	}
	project.Follow(w.Manifest.Plan, w.Renamed)
	// That a volume is too large to copy, or is shared, is no setting to take back.
	for i := range w.Manifest.Plan.Volumes {
		v := &w.Manifest.Plan.Volumes[i]
		if now := r.Book().Record(v.Source); now.Live() && v.Class.Durable() {
			if v.Shared = v.Shared || now.Volume.Shared; now.Volume.Class == plan.Bulk {
				v.Class, v.Chosen = plan.Bulk, now.Volume.Chosen
			}
		}
	}
	// What a container had written outside its mounts goes back only into a new one.
	for _, layer := range w.Manifest.Layers {
		r.intent.Force = append(r.intent.Force, layer.Service)
	}
	r.wanted = w.Manifest.Plan.Only(r.servicesToStart())
	for _, layer := range w.Manifest.Partial {
		if r.wanted.Service(layer.Service) != nil {
			return fault.Refuse(fault.Refusal{
				Code: fault.LayerData, Subject: layer.Service, Cause: fmt.Sprintf("service %s would start without the database that it kept outside its mounts", layer.Service),
				Expected: "all of it in restore point " + w.Point.Short(), Found: "that it was over the layer budget",
				WaysOut: []fault.WayOut{
					fault.Run("To keep it in its volume, put the old image and settings into the file, then", "up"),
					fault.Run("To bring back the other data", "restore", w.Point.Short()),
				},
			})
		}
	}
	r.wanted.Known = plan.Names(w.Manifest.Plan.Services) // what was added since is removed
	r.source = project.Only(plan.Names(r.wanted.Services))
	err = r.recoverImages(ctx, r.wanted, catalog, w.Manifest.Digests)
	if gone, ok := errors.AsType[fault.Refusals](err); ok { // a bare `restore` would take the newest point
		gone[0].WaysOut[0].Args = []string{"restore", w.Point.Short()}
	}
	return err
}

// servicesToStart returns those that the point had or that have containers now.
// One that ran neither then nor now may be a job, such as an import, that would
// undo the rollback. It starts only if it is being changed back, or is needed.
func (r *rollout) servicesToStart() []string {
	m := r.rewind.Manifest
	if r.Part != nil { // Swarm runs every service of a stack
		return plan.Names(m.Plan.Active())
	}
	had, running := slices.Clone(m.Services), slices.Clone(m.Running)
	for _, c := range r.World.Own() {
		if had = append(had, c.Service); c.Running {
			running = append(running, c.Service)
		}
	}
	if len(had) == 0 {
		had = plan.Names(m.Plan.Services)
	}
	var services []string
	var start func(name string)
	start = func(name string) {
		if s := m.Plan.Service(name); s != nil && slices.Contains(had, name) && !slices.Contains(services, name) {
			services = append(services, name)
			for _, dependency := range s.DependsOn {
				start(dependency.Service)
			}
		}
	}
	for _, then := range m.Plan.Services {
		now := r.Book().Plan.Service(then.Name)
		same := now != nil && now.Config == then.Config && now.ImageID == then.ImageID
		// Where nothing ran then, the whole project was stopped, which says nothing of one service.
		resting := now != nil && now.Idle || len(m.Running) > 0 && (same || then.Idle)
		if !resting || slices.Contains(running, then.Name) {
			start(then.Name)
		}
	}
	for _, name := range had {
		if m.Plan.Service(name) != nil && !slices.Contains(services, name) {
			r.Note("service %s ran neither then nor now, and is not started", name)
		}
	}
	return services
}

// restoreLayers puts back, into new containers, what their forerunners had
// written outside their mounts when the point was taken.
func (s *command) restoreLayers(ctx context.Context) error {
	target := s.Book().Checkpoint.Target
	if target == "" {
		return nil
	}
	w, err := s.OpenPoint(ctx, point.Catalog{Points: []point.Point{{ID: target}}}, target)
	if err != nil || len(w.Manifest.Layers) == 0 {
		return err
	}
	if err := s.Refresh(ctx); err != nil {
		return err
	}
	for _, c := range decide.Filter(s.World.Own(), func(c facts.Container) bool { return c.Fresh }) {
		layer, then := point.Layer{Service: c.Service, Replica: c.Replica}, w.Manifest.Plan.Service(c.Service)
		if !slices.Contains(w.Manifest.Layers, layer) || then == nil || then.ImageID != c.ImageID {
			continue
		}
		archive, err := s.Download(ctx, target, layer.File())
		if err == nil {
			err = s.Engine.Unpack(ctx, c.ID, archive)
		}
		if err != nil {
			return fmt.Errorf("put back the files of container %s: %w", c.Name, err)
		}
	}
	return nil
}
