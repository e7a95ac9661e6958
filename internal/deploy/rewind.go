package deploy

import (
	"cmp"
	"context"
	"encoding/json"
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
	"github.com/holdfast/holdfast/store"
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

// rewind is a restore point, and what of it is put back.
type rewind struct {
	reason   string
	point    point.Point
	manifest point.Manifest
	targets  []agent.Rewind
	// files holds the targets that are single files.
	files map[plan.Source]bool
	// renamed holds the sources that have had a new name since, and growths is known after the preview.
	renamed map[plan.Source]plan.Source
	growths []growth
}

func (w *rewind) isFile(source plan.Source) bool { return w != nil && w.files[source] }

func (w *rewind) holds(source plan.Source) bool {
	return slices.Contains(storedSources(w.manifest.Volumes), source)
}

// Restore puts a restore point's data back under the containers that there are.
func Restore(ctx context.Context, o Options, what RewindOptions) (*receipt.Receipt, error) {
	return run(ctx, o, "restore", func(s *session) error {
		if what.Path = path.Clean("/" + what.Path)[1:]; what.Path != "" && len(what.Volumes) != 1 {
			return fault.Inputf("--path needs exactly one --volume")
		}
		if what.Target != "" {
			return s.extract(ctx, what)
		}
		if err := s.find(ctx); err != nil {
			return err
		} else if s.needsRecovery() && len(what.Volumes) == 0 {
			return s.recoverProject(ctx, what.Point)
		}
		if err := s.checkManaged(); err != nil {
			return err
		}
		return s.rewind(ctx, what, false)
	})
}

// Rollback brings back a restore point's images, settings and data together.
func Rollback(ctx context.Context, o Options, what RewindOptions) (*receipt.Receipt, error) {
	return run(ctx, o, "rollback", func(s *session) error {
		if err := s.findManaged(ctx); err != nil {
			return err
		}
		return s.rewind(ctx, what, true)
	})
}

// rewind runs the deploy pipeline with a point's data, and with its plan if whole is set.
func (s *session) rewind(ctx context.Context, what RewindOptions, whole bool) error {
	if err := s.take(ctx, decide.Discard, outfit{gate: true, volumes: s.liveVolumes()}); err != nil {
		return err
	}
	catalog, err := s.catalog(ctx)
	if err != nil {
		return err
	}
	if whole && what.Point == "" && slices.ContainsFunc(catalog.Points, func(p point.Point) bool { return p.ID == s.book().Owner.Before }) {
		what.Point = s.book().Owner.Before
	}
	w, err := s.openPoint(ctx, catalog, what.Point)
	if err != nil {
		return err
	}
	r := &rollout{session: s, power: decide.Discard, rewind: w, intent: decide.Intent{Exact: true, RemoveOrphans: whole, Of: s.book().Owner.Of, Share: s.Allow.Volumes}}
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
	s.out.Restored = &w.point
	return r.apply(ctx)
}

// openPoint reads a point's manifest. An empty name means the newest.
func (s *session) openPoint(ctx context.Context, catalog point.Catalog, name string) (*rewind, error) {
	w := &rewind{files: map[plan.Source]bool{}}
	var err error
	if newest := catalog.Newest(); name != "" {
		w.point, err = catalog.Find(name)
	} else if newest == nil {
		err = fault.Inputf("project %s has no restore point", s.name)
	} else if w.point = *newest; len(catalog.Damaged) > 0 {
		// The one that cannot be read may be the newest.
		err = damaged(fmt.Sprintf("%.8s", catalog.Damaged[0]), errors.New("a snapshot that cannot be read, and may be the newest"))
	}
	if err != nil {
		return nil, err
	}
	text, err := s.readStored(ctx, w.point.ID, point.ManifestFile)
	if err != nil {
		return nil, explainDamage(w.point, err)
	}
	if err := json.Unmarshal(text, &w.manifest); err != nil {
		return nil, damaged(w.point.Short(), err)
	}
	if err := w.manifest.Validate(); err != nil {
		return nil, err
	}
	w.renamed = w.manifest.Follow(s.name, s.book().Current())
	return w, nil
}

func explainDamage(p point.Point, err error) error {
	if errors.Is(err, store.ErrCorrupt) {
		return damaged(p.Short(), err)
	}
	return err
}

func damaged(id string, err error) error {
	return fault.Refuse(fault.Refusal{
		Code: fault.Damaged, Subject: id, Cause: fmt.Sprintf("restore point %s is damaged", id), Expected: "data that passes its checks", Found: err.Error(),
		WaysOut: []fault.WayOut{fault.Run("To see which points are whole, and name one of those", "verify")},
	})
}

// planRestore keeps the current generation and the containers' real images, and starts only what runs now.
func (r *rollout) planRestore(ctx context.Context) error {
	if err := r.checkStaysSealed(); err != nil {
		return err
	}
	var running []string
	for _, c := range r.world.Own() {
		if c.Running {
			running = append(running, c.Service)
		}
	}
	project, _, err := r.deployed(ctx, r.book().Owner.Generation)
	if err == nil {
		r.wanted = r.asRunning().Only(running)
		r.source = project.Only(plan.Names(r.wanted.Services))
	}
	return err
}

// planRollback takes the point's generation, with the services that it had or that run now.
func (r *rollout) planRollback(ctx context.Context, catalog point.Catalog) error {
	w := r.rewind
	rendered, err := r.readStored(ctx, w.point.ID, point.RenderedFile)
	if err != nil {
		return explainDamage(w.point, err)
	}
	project, err := engine.Parse(ctx, rendered, "")
	if err != nil {
		return err
	}
	project.Follow(w.manifest.Plan, w.renamed)
	// That a volume is too large to copy, or is shared, is no setting to take back.
	for i := range w.manifest.Plan.Volumes {
		v := &w.manifest.Plan.Volumes[i]
		if now := r.book().Record(v.Source); now.Live() && v.Class.Durable() {
			if v.Shared = v.Shared || now.Volume.Shared; now.Volume.Class == plan.Bulk {
				v.Class, v.Chosen = plan.Bulk, now.Volume.Chosen
			}
		}
	}
	// What a container had written outside its mounts goes back only into a new one.
	for _, layer := range w.manifest.Layers {
		r.intent.Force = append(r.intent.Force, layer.Service)
	}
	r.wanted = w.manifest.Plan.Only(r.servicesToStart())
	for _, layer := range w.manifest.Partial {
		if r.wanted.Service(layer.Service) != nil {
			return fault.Refuse(fault.Refusal{
				Code: fault.LayerData, Subject: layer.Service, Cause: fmt.Sprintf("service %s would start without the database that it kept outside its mounts", layer.Service),
				Expected: "all of it in restore point " + w.point.Short(), Found: "that it was over the layer budget",
				WaysOut: []fault.WayOut{
					fault.Run("To keep it in its volume, put the old image and settings into the file, then", "up"),
					fault.Run("To bring back the other data", "restore", w.point.Short()),
				},
			})
		}
	}
	r.wanted.Known = plan.Names(w.manifest.Plan.Services) // what was added since is removed
	r.source = project.Only(plan.Names(r.wanted.Services))
	return r.recoverImages(ctx, r.wanted, catalog, w.manifest.Digests)
}

// servicesToStart returns those that the point had or that have containers now.
// One that ran neither then nor now may be a job, such as an import, that would
// undo the rollback. It starts only if it is being changed back, or is needed.
func (r *rollout) servicesToStart() []string {
	m := r.rewind.manifest
	had, running := slices.Clone(m.Services), slices.Clone(m.Running)
	for _, c := range r.world.Own() {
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
		now := r.book().Plan.Service(then.Name)
		same := now != nil && now.Config == then.Config && now.ImageID == then.ImageID
		// Where nothing ran then, the whole project was stopped, which says nothing of one service.
		resting := now != nil && now.Idle || len(m.Running) > 0 && (same || then.Idle)
		if !resting || slices.Contains(running, then.Name) {
			start(then.Name)
		}
	}
	for _, name := range had {
		if m.Plan.Service(name) != nil && !slices.Contains(services, name) {
			r.note("service %s ran neither then nor now, and is not started", name)
		}
	}
	return services
}

// restoreLayers puts back, into new containers, what their forerunners had
// written outside their mounts when the point was taken.
func (s *session) restoreLayers(ctx context.Context) error {
	target := s.book().Checkpoint.Target
	if target == "" {
		return nil
	}
	w, err := s.openPoint(ctx, point.Catalog{Points: []point.Point{{ID: target}}}, target)
	if err != nil || len(w.manifest.Layers) == 0 {
		return err
	}
	if err := s.refresh(ctx); err != nil {
		return err
	}
	for _, c := range decide.Filter(s.world.Own(), func(c facts.Container) bool { return c.Fresh }) {
		layer, then := point.Layer{Service: c.Service, Replica: c.Replica}, w.manifest.Plan.Service(c.Service)
		if !slices.Contains(w.manifest.Layers, layer) || then == nil || then.ImageID != c.ImageID {
			continue
		}
		archive, err := s.download(ctx, target, layer.File())
		if err == nil {
			err = s.engine.Unpack(ctx, c.ID, archive)
		}
		if err != nil {
			return fmt.Errorf("put back the files of container %s: %w", c.Name, err)
		}
	}
	return nil
}
