package deploy

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/holdfast/holdfast/internal/agent"
	"github.com/holdfast/holdfast/internal/decide"
	"github.com/holdfast/holdfast/internal/engine"
	"github.com/holdfast/holdfast/internal/enroll"
	"github.com/holdfast/holdfast/internal/facts"
	"github.com/holdfast/holdfast/internal/fault"
	"github.com/holdfast/holdfast/internal/host"
	"github.com/holdfast/holdfast/internal/ledger"
	"github.com/holdfast/holdfast/internal/mark"
	"github.com/holdfast/holdfast/internal/plan"
	"github.com/holdfast/holdfast/internal/point"
	"github.com/holdfast/holdfast/internal/session"
)

// arrival gives an engine a project's generation and volumes from elsewhere, for
// a recovery or a move. It writes only to storage that it found empty, so it needs no restore point.
type arrival struct {
	*rollout
	// expected are the volumes that the project had.
	expected []point.Volume
	// kin compares storage with that of the engine that the project comes from.
	kin func(plan.Volume, facts.Survey) kinship
	// copies are the sources to fill, and occupied those that have other files.
	copies   []plan.Source
	occupied []point.Volume
}

// kinship is what storage on two engines has in common.
type kinship int

const (
	unrelated kinship = iota
	alike             // it may be the same, so that writing to it would reach the running app
	shared            // it is the same, and needs no copy
)

// newArrival decides on the volumes of a generation, and changes nothing.
func (s *command) newArrival(ctx context.Context, project *engine.Project, generation *plan.Plan, expected []point.Volume) (*arrival, error) {
	wanted := generation.Only(plan.Names(generation.Services))
	r := &rollout{command: s, power: decide.Receive, source: project.Only(plan.Names(wanted.Services)), wanted: wanted, intent: decide.Intent{Exact: true}}
	r.rewind = &rewind{files: map[plan.Source]bool{}}
	a := &arrival{rollout: r, kin: func(plan.Volume, facts.Survey) kinship { return unrelated }}
	for _, v := range expected {
		if wanted.Volume(v.Source) == nil {
			if v.Options != "" || v.Origin == plan.External || !v.Class.Durable() {
				s.Note("%s is left behind: no service mounts it", v.Source)
				continue
			}
			wanted.Volumes = append(wanted.Volumes, v.Volume)
		}
		wanted.Volume(v.Source).MustExist = false
		a.expected, r.intent.Rewind, r.rewind.files[v.Source] = append(a.expected, v), append(r.intent.Rewind, v.Source), v.Type == mark.File
	}
	// What the project did not have is left to the next deploy.
	for _, v := range wanted.Volumes {
		if !slices.Contains(r.intent.Rewind, v.Source) {
			r.intent.Accept = append(r.intent.Accept, v.Source.Name)
		}
	}
	err := r.decide(ctx)
	if r.Deployment == nil || err != nil && !session.Refused(err) {
		return nil, err
	}
	unexpected := func(name string) bool { return slices.Contains(r.intent.Accept, name) }
	r.Enroll = decide.Filter(r.Enroll, func(e enroll.Request) bool { return !unexpected(e.Volume.Source.Name) })
	r.MakeFolders = decide.Filter(r.MakeFolders, func(source plan.Source) bool { return !unexpected(source.Name) })
	return a, fitToArrival(decide.Filter(r.Refusals, func(refusal fault.Refusal) bool { return !unexpected(refusal.Subject) })).Err()
}

// fitToArrival has the ways out of a deploy's refusals lead on with this command.
func fitToArrival(refusals fault.Refusals) fault.Refusals {
	for _, refusal := range refusals {
		for i, way := range refusal.WaysOut {
			if slices.Equal(way.Args, []string{"up"}) && way.Edit == "" {
				refusal.WaysOut[i] = fault.WayOut{When: way.When, Again: []string{}}
			} else if strings.HasPrefix(way.Command, "docker volume create") {
				refusal.WaysOut[i].When = "To create it, with any options that it needs, so that it can be filled"
			}
		}
	}
	return refusals
}

// sort finds which volumes to fill. One with a driver or a server behind it can
// be looked into only once it is created, so enrollment is followed by a second look.
func (a *arrival) sort(ctx context.Context) error {
	places := map[plan.Source]plan.Place{}
	var questions []facts.Question
	for _, v := range a.expected {
		place := plan.Place{Source: v.Source}
		if len(a.Host.Existing([]plan.Source{v.Source})) == 0 {
			if place.Source = plan.Bound(v.Backing); v.Backing == "" {
				continue
			}
		}
		if places[v.Source] = place; a.World.Surveys[place].Presence == "" {
			questions = append(questions, facts.Question{Place: place})
		}
	}
	if err := a.Provide(ctx, decide.Needs{Surveys: questions}); err != nil {
		return err
	}
	a.occupied = nil
	for _, v := range a.expected {
		place, visible := places[v.Source]
		switch seen := a.World.Surveys[place]; {
		case slices.Contains(a.copies, v.Source), !visible && v.Options != "":
		case a.isCopy(v.Source, seen):
			a.copies = append(a.copies, v.Source)
		case a.kin(v.Volume, seen) == shared:
		case a.kin(v.Volume, seen) == unrelated && !seen.Content.Files:
			a.copies = append(a.copies, v.Source)
		case v.Class != plan.Input:
			a.occupied = append(a.occupied, v)
		}
	}
	return nil
}

// isCopy reports whether storage is what an unfinished arrival has been filling, or what a move left behind.
func (a *arrival) isCopy(source plan.Source, seen facts.Survey) bool {
	t, record := a.Book().Transit(), a.Book().Record(source)
	return t.Barred() && slices.Contains(t.Copied, source.ID()) && record.Live() && record.Identity.Matches(seen.Root)
}

func sourceIDs(sources []plan.Source) (ids []string) {
	for _, source := range sources {
		ids = append(ids, source.ID())
	}
	return ids
}

// receive bars the project, makes the generation the current one, and enrolls its volumes.
func (a *arrival) receive(ctx context.Context, t ledger.Transit, identify func(*ledger.Owner)) error {
	if err := a.Begin(ctx); err != nil {
		return err
	}
	t.Stage, t.Copied = ledger.Arriving, sourceIDs(a.copies)
	err := a.UpdateOwner(ctx, func(o *ledger.Owner) {
		o.Transit, o.Outcome, o.Failing, o.RolledBack = t, ledger.New, false, ""
		identify(o)
	})
	if err != nil {
		return err
	}
	a.Out.Changed = true
	a.Report.Step("arriving")
	generation := a.wanted.Only(plan.Names(a.wanted.Services))
	if err := a.publish(ctx, a.source, generation); err != nil {
		return err
	}
	if err := a.UpdateOwner(ctx, func(o *ledger.Owner) { o.Generation++ }); err != nil {
		return err
	}
	a.Book().Plan, a.Book().Next = generation, nil
	if err := a.enroll(ctx); err != nil {
		return err
	}
	if err := a.sort(ctx); err != nil {
		return err
	}
	if err := a.UpdateOwner(ctx, func(o *ledger.Owner) { o.Transit.Copied = sourceIDs(a.copies) }); err != nil {
		return err
	}
	a.Remember(ctx, a.Name, true)
	return a.Update(ctx, func(r enroll.Record) enroll.Record {
		if source := r.Volume.Source; slices.Contains(a.intent.Rewind, source) {
			r = decide.Attach(r, generation)
			if r.Work, r.Rested = nil, true; slices.Contains(a.copies, source) {
				r.Work = []enroll.Work{{Kind: enroll.Awaiting, Begun: true}}
			}
		}
		return r
	})
}

// aim makes targets of the copies that a point holds intact.
func (a *arrival) aim(w *rewind) {
	a.rewind, w.targets = w, nil
	for _, v := range w.Manifest.Volumes {
		if slices.Contains(a.copies, v.Source) && !v.Broken {
			tree := agent.Tree{Source: v.Source, Name: v.Name(), Spare: a.Nested(v.Volume, a.LiveVolumes())}
			w.targets = append(w.targets, agent.Rewind{Project: a.Name, Snapshot: w.Point.ID, Tree: tree})
		}
	}
}

// checkFit refuses a point that does not fit on the volumes' disks.
func (a *arrival) checkFit(ctx context.Context) error {
	worker, err := a.Host.Require(ctx, a.Need(host.Write, a.copies...))
	if err != nil {
		return err
	}
	for _, t := range a.rewind.targets {
		if _, err := a.rehearse(ctx, worker, a.rewind, t, t.Tree.Source); err != nil {
			return err
		}
	}
	return checkRoom(ctx, worker, a.rewind.growths)
}

// fill makes the targets equal to their point, and writes only what differs.
func (a *arrival) fill(ctx context.Context) error {
	if err := a.planWork(ctx); err != nil {
		return err
	}
	if err := a.doWork(ctx); err != nil {
		return err
	}
	return a.UpdateOwner(ctx, func(o *ledger.Owner) { o.Transit.Point = a.rewind.Point.ID })
}

// arrive lets the project start on this engine.
func (s *command) arrive(ctx context.Context, outcome ledger.Outcome) error {
	if err := s.UpdateOwner(ctx, func(o *ledger.Owner) { o.Transit.Stage, o.Outcome = ledger.Arrived, outcome }); err != nil {
		return err
	}
	s.Report.Step("arrived")
	return s.AdmitCurrent(ctx)
}

// receiveImages gives the engine a generation's images, and their names where those are free.
// One that neither the vault nor a registry has is left to fallback.
func (s *command) receiveImages(ctx context.Context, w *rewind, catalog point.Catalog, fallback func(plan.Service, error) error) error {
	for _, service := range s.Book().Plan.Services {
		if service.Image == "" {
			continue
		}
		err := s.recoverImages(ctx, &plan.Plan{Services: []plan.Service{service}}, catalog, w.Manifest.Digests)
		if session.Refused(err) {
			err = fallback(service, err)
		}
		if err != nil {
			return err
		}
		images, err := s.Engine.Images(ctx, []string{service.Image, service.ImageID})
		switch named := images[service.Image]; {
		case err != nil:
			return err
		case images[service.ImageID] == nil || strings.Contains(service.Image, "@"):
		case named == nil:
			if err := s.Engine.Tag(ctx, service.ImageID, service.Image); err != nil {
				return fmt.Errorf("name the image of %s: %w", service.Name, err)
			}
		case named.ID != service.ImageID:
			s.Note("%s is another image on %s than service %s ran, and `up` would deploy that one", service.Image, s.Engine.Address(), service.Name)
		}
	}
	return nil
}

// launch starts what ran when a point was taken, on volumes that have its data already.
func (s *command) launch(ctx context.Context, w *rewind) error {
	project, _, err := s.Deployed(ctx, s.Book().Owner.Generation)
	if err != nil {
		return err
	}
	w.targets = nil
	r := &rollout{command: s, power: decide.Receive, rewind: w, fresh: true, intent: decide.Intent{Exact: true}}
	if r.wanted = w.Manifest.Plan.Only(w.Manifest.Running); s.Part != nil {
		r.wanted = w.Manifest.Plan.Only(plan.Names(w.Manifest.Plan.Active()))
	}
	r.source = project.Only(plan.Names(r.wanted.Services))
	if len(r.wanted.Services) == 0 {
		return s.UpdateOwner(ctx, func(o *ledger.Owner) { o.Outcome = ledger.Down })
	}
	clear(s.World.Surveys)
	if err := s.Refresh(ctx); err != nil {
		return err
	}
	if err := r.decide(ctx); err != nil {
		return tooLate(err)
	}
	if err := r.refuseEmptyStart(); err != nil {
		return tooLate(err)
	}
	return r.apply(ctx)
}

// openByID opens a point that the ledger names.
func (s *command) openByID(ctx context.Context, id string) (*rewind, error) {
	catalog, err := s.Catalog(ctx)
	if err != nil {
		return nil, err
	}
	return s.openRewind(ctx, catalog, id)
}
