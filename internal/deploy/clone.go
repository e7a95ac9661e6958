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
	"github.com/holdfast/holdfast/internal/ledger"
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
	tasks []string
	// followed and renewed are as in main's deployment, of which this is a rehearsal.
	followed map[plan.Source]plan.Source
	renewed  []plan.Source
	// files lists the single files that are inputs inside a copy, and come with that.
	files   []plan.Source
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
	return c != nil && (slices.Contains(c.files, source) || slices.ContainsFunc(c.fills, func(f fill) bool { return f.to == source && f.file }))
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
	removal, err := r.decideOnPresentData(ctx)
	if err != nil {
		return err
	}
	if c.stored == nil && r.Lineage != plan.RehearsalLineage {
		if err := r.openOriginalPoint(ctx); err != nil {
			return err
		}
	}
	// The volumes are yet to be made, and as a rule on the vault's disk.
	if err := r.checkRoomForClone(ctx, r.vault, plan.Source{}); err != nil {
		return err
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
	if err := r.forgetEarlierClone(ctx); err != nil {
		return err
	}
	// They would go on seeing the copies that are deleted.
	if err := r.host.Dismiss(func(w *host.Worker) bool { return !w.Pinned && removal != nil }); err != nil {
		return err
	}
	return agent.EraseCopies.Do(ctx, r.vault.Client, r.lease)
}

// forgetEarlierClone drops what would mislead later commands: that a rehearsal was
// to stay, and the retired records by which a volume would start empty, as after `rm`.
func (r *rollout) forgetEarlierClone(ctx context.Context) error {
	book := r.book()
	if book == nil {
		return nil
	}
	for _, old := range decide.Filter(book.Records, func(old enroll.Record) bool { return old.State == enroll.Retired }) {
		if err := (transport{session: r.session}).Swap(ctx, &old, nil); err != nil {
			return err
		}
	}
	if !book.Owner.Kept {
		return nil
	}
	return r.updateOwner(ctx, func(o *ledger.Owner) { o.Kept = false })
}

// decideOnPresentData returns the removal of all that the lineage has, once that is agreed to, or nil if it has nothing.
func (r *rollout) decideOnPresentData(ctx context.Context) (*decide.Removal, error) {
	if len(r.book().Live())+len(r.world.Own()) == 0 {
		return nil, nil
	} else if err := r.admit(max(r.power, decide.Discard)); err != nil {
		return nil, err
	}
	removal, err := r.decideTeardown(ctx, r.everything())
	if err != nil || len(removal.Discards) == 0 {
		return removal, err
	}
	return removal, r.confirm("Replace this data of lineage "+r.Lineage+" by a copy of main's?", removal.Discards)
}

func (s *session) everything() decide.Teardown {
	return decide.Teardown{Goes: everyone, Derived: true, Disposable: s.Lineage == plan.RehearsalLineage}
}

func (s *session) removeUnasked(ctx context.Context, removal *decide.Removal) error {
	defer func(yes bool) { s.Yes = yes }(s.Yes)
	s.Yes = true
	return s.remove(ctx, removal)
}
