package deploy

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/holdfast/holdfast/internal/agent"
	"github.com/holdfast/holdfast/internal/decide"
	"github.com/holdfast/holdfast/internal/enroll"
	"github.com/holdfast/holdfast/internal/facts"
	"github.com/holdfast/holdfast/internal/fault"
	"github.com/holdfast/holdfast/internal/host"
	"github.com/holdfast/holdfast/internal/mark"
	"github.com/holdfast/holdfast/internal/plan"
	"github.com/holdfast/holdfast/internal/point"
)

// clone is where a lineage's data comes from. It comes through a restore point,
// so it is of one instant, and costs main what a snapshot does.
type clone struct {
	// anew is set if the lineage's data is replaced, and begun once the old is gone.
	// Otherwise only volumes that it never had are filled.
	anew, begun bool
	// from is the owner of the data, and original the plan that has it mounted.
	from     string
	original *plan.Plan
	// pointName is what the user asked for, and stored the point once it is open.
	pointName string
	stored    *rewind
	// images is as in lineage.Input.
	images map[string]string
	// tasks lists the services that have run to completion in main, such as migrations.
	tasks   []string
	surveys map[plan.Source]facts.Survey
	fills   []fill
}

// fill is one volume of a clone, and its original.
type fill struct {
	to, from plan.Source
	// stored is the original in the restore point. Without it, the original itself is copied.
	stored *point.Volume
	file   bool
	spare  []string
}

func (c *clone) isFile(source plan.Source) bool {
	return c != nil && slices.ContainsFunc(c.fills, func(f fill) bool { return f.to == source && f.file })
}

// findOriginal learns main's plan, unless a rehearsal has given it.
func (s *session) findOriginal(ctx context.Context) error {
	c := s.clone
	if c.original != nil {
		return nil
	}
	c.from, c.original = s.files.Name(), s.compiled
	if s.world.View.Book(c.from) != nil {
		view, err := agent.Read.On(ctx, s.vault.Client, c.from)
		if err != nil {
			return err
		}
		c.original = cmp.Or(view.Book(c.from).Current(), c.original)
	}
	switch {
	case c.pointName != "" && s.world.View.Book(c.from) != nil:
		err := s.openOriginalPoint(ctx)
		if err == nil {
			c.original = c.stored.manifest.Plan
		}
		return err
	case c.anew && (c.original == s.compiled || !s.world.View.Book(c.from).Managed()):
		return s.nothingToClone()
	}
	return nil
}

func (s *session) nothingToClone() error {
	ways := []fault.WayOut{fault.Run("If plain Compose has been running it", "adopt")}
	inMain(ways)
	for _, b := range s.world.View.Books {
		if b.Managed() && b.Owner.Lineage == "" && b.Owner.Shape == s.compiled.Shape {
			ways = append(ways, fault.WayOut{When: "If this folder is another checkout of project " + b.Project, Again: []string{"-p", b.Project}})
		}
	}
	return fault.Refuse(fault.Refusal{
		Code: fault.NotEnrolled, Subject: s.clone.from, Cause: fmt.Sprintf("Holdfast does not manage project %s on this engine, so it has no data to clone", s.clone.from),
		WaysOut: append(ways, fault.Run("To start with no data", "up")),
	})
}

// openOriginalPoint opens the point that was named. Without one it takes a new
// point for a new clone, and otherwise the newest, if there is any.
func (s *session) openOriginalPoint(ctx context.Context) error {
	c := s.clone
	return s.inProject(ctx, c.from, "snapshot", func(main *session) (err error) {
		if c.pointName == "" && c.anew {
			c.stored, err = main.snapshotForClone(ctx)
			s.out.PausedMillis = main.out.PausedMillis
			return err
		}
		catalog, err := main.catalog(ctx)
		if err == nil && (c.pointName != "" || catalog.Newest() != nil) {
			c.stored, err = main.openPoint(ctx, catalog, c.pointName)
		}
		return err
	})
}

func (s *session) snapshotForClone(ctx context.Context) (*rewind, error) {
	defer func(skip bool) { s.NoRestorePoint = skip }(s.NoRestorePoint)
	s.NoRestorePoint = false
	if err := s.lockAndSnapshot(ctx, captureRequest{reason: "clone"}); err != nil {
		return nil, err
	}
	taken := *s.out.RestorePoint
	// It is no way back from this command, which must not be taken to have changed anything.
	s.out.RestorePoint, s.out.AddedBytes, s.out.Changed = nil, 0, false
	return s.openPoint(ctx, point.Catalog{Points: []point.Point{taken}}, taken.ID)
}

// surveyOriginals looks at the binds of the files, to tell sockets, single files, databases and bulk.
func (s *session) surveyOriginals(ctx context.Context) (map[plan.Source]facts.Survey, error) {
	var questions []facts.Question
	for _, v := range s.compiled.Volumes {
		if v.Origin == plan.Bind && v.Class != plan.System {
			unknown := v.Class == plan.Data && !v.Chosen && s.clone.original.Volume(v.Source) == nil
			questions = append(questions, facts.Question{Place: plan.Place{Source: v.Source}, Measure: unknown})
		}
	}
	seen, err := s.host.Survey(ctx, questions)
	s.clone.surveys = map[plan.Source]facts.Survey{}
	for place, survey := range seen {
		s.clone.surveys[place.Source] = survey
	}
	return s.clone.surveys, err
}

// adaptToClone has a new clone decided on as if the lineage's present data were gone already.
func (r *rollout) adaptToClone(in *decide.Input) error {
	switch c := r.clone; {
	case in.Exact:
	case c == nil && r.holdsClone():
		return errors.New("another command has made this lineage a clone meanwhile; run this one again")
	case c != nil && c.anew:
		if in.Original = c.original; !c.begun {
			in.World = r.world.Cleared()
		}
	}
	return nil
}

// beginClone takes the restore point that a new clone starts from, and clears away the lineage's present data.
func (r *rollout) beginClone(ctx context.Context) error {
	c := r.clone
	if c == nil || !c.anew {
		return nil
	}
	// With its new images the project may yet be refused, and then nothing must be gone.
	if err := r.decideUnderLock(ctx, outfit{}); err != nil {
		return err
	}
	var removal *decide.Removal
	if len(r.book().Live())+len(r.world.Own()) > 0 {
		var err error
		if err := r.admit(max(r.power, decide.Discard)); err != nil {
			return err
		} else if removal, err = r.decideTeardown(ctx, r.everything()); err != nil {
			return err
		} else if len(removal.Discards) > 0 {
			err = r.confirm("Replace this data of lineage "+r.Lineage+" by a copy of main's?", removal.Discards)
		}
		if err != nil {
			return err
		}
	}
	if c.stored == nil && r.Lineage != plan.RehearsalLineage {
		if err := r.openOriginalPoint(ctx); err != nil {
			return err
		}
	}
	if removal != nil {
		if err := r.removeUnasked(ctx, removal); err != nil {
			return err
		}
	}
	if err := r.begin(ctx); err != nil {
		return err
	}
	c.begun = true
	return agent.EraseCopies.Do(ctx, r.vault.Client, r.lease)
}

func (s *session) everything() decide.Teardown {
	return decide.Teardown{Goes: everyone, Derived: true, Disposable: s.Lineage == plan.RehearsalLineage}
}

func (s *session) removeUnasked(ctx context.Context, removal *decide.Removal) error {
	defer func(yes bool) { s.Yes = yes }(s.Yes)
	s.Yes = true
	return s.remove(ctx, removal)
}

// originalOf returns the source that one of a clone's volumes is a copy of.
func (r *rollout) originalOf(v plan.Volume) (plan.Source, bool) {
	if !v.Origin.Unnamed() {
		source, copied := r.branch.Originals[v.Source]
		return source, copied
	}
	for _, s := range r.Plan.Services {
		for _, m := range s.Mounts {
			if theirs := r.clone.original.Counterpart(s.Name, m); m.Source == v.Source && m.Lender == "" && theirs != nil {
				return theirs.Source, true
			}
		}
	}
	return plan.Source{}, false
}

// chooseFills finds what each of a clone's new volumes starts with.
func (r *rollout) chooseFills(ctx context.Context) error {
	c := r.clone
	if c == nil || r.rewind != nil {
		return nil
	}
	for _, v := range r.Plan.Volumes {
		from, copied := r.originalOf(v)
		if !copied || r.branch == nil || !c.anew && (r.book().Record(v.Source) != nil || !v.Class.Guarded()) {
			continue
		}
		if !c.anew && c.stored == nil && r.world.View.Book(c.from) != nil {
			if err := r.openOriginalPoint(ctx); err != nil {
				return err
			}
		}
		f := fill{to: v.Source, from: from, file: c.surveys[from].Root.Type == mark.File, spare: r.nestedCopies(v)}
		_, exists := r.host.Volumes[from.Name]
		record := r.world.View.Book(c.from).Record(from)
		if f.stored = c.storedVolume(from); f.stored != nil {
			f.file, r.out.Cloned = f.stored.Type == mark.File, &c.stored.point
		} else if record.Live() && record.Volume.Class.Durable() {
			r.note("%s is not in the restore point, so the clone's starts empty", from)
			continue
		} else if !exists && c.surveys[from].Presence != facts.Present {
			continue
		}
		if c.fills = append(c.fills, f); v.Origin == plan.Bind && !slices.Contains(r.MakeFolders, v.Source) {
			r.MakeFolders = append(r.MakeFolders, v.Source)
		}
	}
	return nil
}

func (c *clone) storedVolume(source plan.Source) *point.Volume {
	if c.stored != nil {
		for i, v := range c.stored.manifest.Volumes {
			if v.Source == source && !v.Broken {
				return &c.stored.manifest.Volumes[i]
			}
		}
	}
	return nil
}

// nestedCopies lists the paths in a copied bind that are other volumes of the clone.
func (r *rollout) nestedCopies(v plan.Volume) []string {
	var paths []string
	for _, other := range r.Plan.Volumes {
		paths = append(paths, other.Backing)
	}
	return below(v, paths)
}

// fillClone copies the data in. The volumes are closed meanwhile, and emptied again if it does not finish.
func (r *rollout) fillClone(ctx context.Context) error {
	if r.clone == nil || len(r.clone.fills) == 0 {
		return nil
	}
	need, works := r.need(host.Write), map[plan.Source][]enroll.Work{}
	for _, f := range r.clone.fills {
		need.Sources[f.to], works[f.to] = host.Write, []enroll.Work{{Kind: enroll.Filling}}
		if len(r.host.Existing([]plan.Source{f.from})) > 0 {
			need.Sources[f.from] = host.Read
		}
	}
	worker, err := r.host.Worker(ctx, need)
	if err != nil {
		return err
	}
	if err := r.checkRoomForClone(ctx, worker); err != nil {
		return err
	}
	if err := r.addWork(ctx, works); err != nil {
		return err
	}
	if err := r.admitCurrent(ctx); err != nil {
		return err
	}
	for _, f := range r.clone.fills {
		if err := r.fillOne(ctx, worker, f); err != nil {
			return fmt.Errorf("clone %s: %w", f.from, err)
		}
	}
	r.Report.Step("cloned")
	return nil
}

// checkRoomForClone keeps a clone from filling the disk that main lives on. It counts on no reflink.
func (r *rollout) checkRoomForClone(ctx context.Context, worker *host.Worker) error {
	c := r.clone
	if c.stored == nil {
		return nil
	}
	disk, err := agent.DiskOf.On(ctx, worker.Client, c.fills[0].to)
	if err != nil {
		return err
	}
	const spareShare = 4
	if needs := c.stored.point.Bytes + c.stored.point.Bytes/spareShare; c.anew && needs > disk.Free {
		return fault.Refuse(fault.Refusal{
			Code: fault.NoSpace, Subject: r.name, Cause: "a clone does not fit on the engine's disk without crowding it",
			Expected: "room for about " + size(needs), Found: size(disk.Free) + " free", WaysOut: []fault.WayOut{{When: "Once there is room", Again: []string{}}},
		})
	}
	return nil
}

func (r *rollout) fillOne(ctx context.Context, worker *host.Worker, f fill) (err error) {
	progress := r.watch("Cloning " + f.from.Name)
	switch {
	case !worker.Has(f.to), f.stored == nil && !worker.Has(f.from):
		return errors.New("it cannot be mounted")
	case f.stored == nil:
		// What Holdfast and the engine keep inside a bind is no part of it.
		spare := append(f.spare, below(plan.Volume{Backing: f.from.Name}, []string{r.host.VaultPath(), r.host.Info.DataRoot})...)
		_, err = agent.Copy.Watched(ctx, worker.Client, agent.Under(r.lease, agent.Move{From: plan.Place{Source: f.from}, To: plan.Place{Source: f.to}, Spare: spare}), progress)
	default:
		request := r.clone.request(f)
		if worker.Has(f.from) {
			request.Like = &f.from
		}
		_, err = agent.Restore.Watched(ctx, worker.Client, agent.Under(r.lease, request), progress)
	}
	return err
}

func (c *clone) request(f fill) agent.Rewind {
	return agent.Rewind{Project: c.from, Snapshot: c.stored.point.ID, Foreign: true, Tree: agent.Tree{Source: f.to, Name: f.stored.Name(), Spare: f.spare}}
}
