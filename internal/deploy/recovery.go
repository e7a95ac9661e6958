package deploy

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/holdfast/holdfast/internal/decide"
	"github.com/holdfast/holdfast/internal/durable"
	"github.com/holdfast/holdfast/internal/engine"
	"github.com/holdfast/holdfast/internal/enroll"
	"github.com/holdfast/holdfast/internal/fault"
	"github.com/holdfast/holdfast/internal/ledger"
	"github.com/holdfast/holdfast/internal/plan"
	"github.com/holdfast/holdfast/internal/point"
	"github.com/holdfast/holdfast/internal/seal"
	"github.com/holdfast/holdfast/internal/session"
	"github.com/holdfast/holdfast/store"
)

func (s *command) needsRecovery() bool {
	if s.Part != nil && s.Part.Recovering {
		return s.Book() == nil || s.Book().Transit().Barred() || s.World.Vacant() || s.World.Lost(s.Name)
	}
	return s.Lineage == "" && (s.World.Lost(s.Name) || s.Book().Transit().Stage == ledger.Arriving)
}

// recoverProject is `restore` on an engine that has nothing of the project but its restore points.
func (s *command) recoverProject(ctx context.Context, name string) error {
	if err := s.take(ctx, decide.Receive, session.Outfit{}); err != nil {
		return err
	} else if !s.needsRecovery() {
		return s.rewind(ctx, RewindOptions{Point: name}, false) // another client was first
	}
	catalog, err := s.Catalog(ctx)
	if err != nil {
		return err
	}
	transit := ledger.Transit{}
	if was := s.Book().Transit(); was.Stage == ledger.Arriving {
		transit, name = was, cmp.Or(name, was.Point)
	}
	w, err := s.openRewind(ctx, catalog, name)
	if err != nil {
		return err
	}
	if of := w.Manifest.Plan.Owner.Lineage; of != plan.MainLineage { // as main, a clone would no longer be sealed off
		return fault.Refuse(fault.Refusal{
			Code: fault.OtherLineage, Subject: s.Name, Cause: fmt.Sprintf("restore point %s is of lineage %s, and only main is recovered", w.Point.Short(), of),
			WaysOut: []fault.WayOut{fault.Run("To get its files", "restore", w.Point.Short(), "--target", "DIR")},
		})
	}
	project, renamed, err := s.projectOf(ctx, w)
	if err != nil {
		return err
	}
	a, err := s.newArrival(ctx, project, w.Manifest.Plan, s.expectedOf(w))
	if err != nil {
		return err
	}
	if err := a.sort(ctx); err != nil {
		return err
	}
	agreed := a.overwritten(w)
	if err := a.askToRecover(w, transit, agreed); err != nil {
		return err
	}
	transit.Point = w.Point.ID
	if err := a.recoverFrom(ctx, w, catalog, transit, renamed); err != nil {
		return tooLate(err)
	}
	s.Out.Restored, s.Out.WaysOut = &w.Point, []fault.WayOut{fault.Run("To start it", "up")}
	if s.SealedRoot != "" {
		s.Out.WaysOut[0].Args = []string{"run"}
	}
	// A volume on a server shows its files only once it is enrolled, and the rewind then asks for itself.
	overwritten := a.overwritten(w)
	if len(overwritten) == 0 {
		return nil
	}
	s.Yes = s.Yes || slices.Equal(overwritten, agreed)
	return tooLate(s.rewind(ctx, RewindOptions{Point: w.Point.ID}, false))
}

// projectOf returns a point's project as it is in this folder, and the sources that have another name here.
func (s *command) projectOf(ctx context.Context, w *rewind) (*engine.Project, map[plan.Source]plan.Source, error) {
	rendered, err := s.ReadStored(ctx, w.Point.ID, point.RenderedFile)
	if err != nil {
		return nil, nil, session.ExplainDamage(w.Point, err)
	}
	project, err := engine.Parse(ctx, rendered, "")
	if err != nil {
		return nil, nil, err
	}
	if seal.IsRoot(w.Manifest.Plan.Root) {
		s.SealedRoot, s.Project, s.Compiled = seal.Root(s.Name), nil, nil
	}
	project.Follow(w.Manifest.Plan, w.Renamed)
	// Binds are spelt from the folder as Compose has it, and the root has its links resolved.
	if s.SealedRoot == "" {
		project.Root, w.Manifest.Plan.Root = project.Folder(), project.Folder()
	}
	renamed := w.Manifest.Rehome(s.Name, s.SpelledFolder(), s.Compiled)
	project.Follow(w.Manifest.Plan, renamed)
	project.Root, w.Manifest.Plan.Root = s.Folder(), s.Folder()
	return project, renamed, nil
}

// expectedOf lists a point's volumes, and those with data that it lacks. These
// are enrolled as waiting for it, so that nothing starts on them empty.
func (s *command) expectedOf(w *rewind) []point.Volume {
	expected := slices.Clone(w.Manifest.Volumes)
	for _, v := range w.Manifest.Plan.Volumes {
		switch {
		case w.Holds(v.Source):
		case v.Class == plan.Bulk || v.Class.Durable() && w.Point.Incomplete:
			expected = append(expected, point.Volume{Volume: v})
		case v.Class == plan.Input:
			s.Note("%s is an input that the restore point does not hold; see that it is there before `up`", v.Source)
		}
	}
	return expected
}

// overwrites reports whether an ordinary restore would write to a volume without its being named.
func (w *rewind) overwrites(v point.Volume) bool {
	return w.Holds(v.Source) && (v.Class == plan.Data || v.Class == plan.Code && v.Content.Database != "")
}

// overwritten names the storage that has files already, and that the point is to rewind.
func (a *arrival) overwritten(w *rewind) (items []string) {
	for _, v := range a.occupied {
		if w.overwrites(v) {
			items = append(items, v.Source.String())
		}
	}
	return items
}

// askToRecover asks if anything is at stake.
func (a *arrival) askToRecover(w *rewind, t ledger.Transit, overwritten []string) error {
	if t.ID != "" {
		question := fmt.Sprintf("Is %s gone for good? If not, both engines may run %s, and this one from %s.", t.Peer, a.Name, w.Point.Time.Local().Format("2006-01-02 15:04:05"))
		if err := a.Ask(question, nil); err != nil {
			return err
		}
	}
	if len(overwritten) == 0 {
		return nil
	}
	return a.Ask("These have files already. Rewind them too, after a restore point?", overwritten)
}

func (a *arrival) recoverFrom(ctx context.Context, w *rewind, catalog point.Catalog, t ledger.Transit, renamed map[plan.Source]plan.Source) error {
	err := a.receive(ctx, t, func(o *ledger.Owner) {
		o.ID, o.Shape = cmp.Or(o.ID, store.Handle(enroll.NewNonce())), w.Manifest.Plan.Shape
		a.SettleHere(o)
	})
	if err != nil {
		return err
	}
	for old := range renamed {
		if r := a.Book().Record(old); r.Live() {
			if err := a.Machine(nil).Release(ctx, *r); err != nil {
				return err
			}
		}
	}
	a.aim(w)
	if err := a.checkFit(ctx); err != nil {
		return err
	}
	if err := a.fill(ctx); err != nil {
		return err
	}
	err = a.receiveImages(ctx, w, catalog, func(service plan.Service, _ error) error {
		a.Note("the image that service %s ran is neither in the vault nor in a registry, so `up` has to pull or build %s", service.Name, service.Image)
		return nil
	})
	if err != nil {
		return err
	}
	if a.SealedRoot == "" && a.Part == nil {
		if err := a.writeProjectFiles(ctx); err != nil {
			return fmt.Errorf("write the project's files: %w", err)
		}
	}
	a.describeRecovery()
	// The rewind that follows may be declined or cut short, and nothing may then start on the files that were found.
	err = a.Update(ctx, func(r enroll.Record) enroll.Record {
		if slices.Contains(a.overwritten(w), r.Volume.Source.String()) {
			r.Work = []enroll.Work{{Kind: enroll.Awaiting, Begun: true}}
		}
		return r
	})
	if err != nil {
		return err
	}
	return a.arrive(ctx, ledger.Down)
}

func (a *arrival) describeRecovery() {
	for _, v := range a.expected {
		record := a.Book().Record(v.Source)
		entry := session.DescribeRecord(*record)
		switch entry.Action = "restore"; {
		case record.Awaits():
			entry.Action = string(decide.Create)
			a.Note("%s is not in the restore point, and `up` refuses it until `restore POINT --volume %s` has filled it from another, or you have and run `holdfast adopt %[2]s`", v.Source, fault.Shell(v.Source.Name))
		case !slices.Contains(a.copies, v.Source):
			if entry.Action = string(decide.Enroll); v.Class != plan.Input && !a.rewind.overwrites(v) {
				a.Note("%s had files already, and stays as it is", v.Source)
			}
		}
		a.Out.Volumes = append(a.Out.Volumes, entry)
	}
}

// writeProjectFiles puts the files that the project was deployed from into its folder, and replaces none.
// A checkout has its Compose files, but often not the .env.
func (a *arrival) writeProjectFiles(ctx context.Context) error {
	a.Out.Notes = decide.Filter(a.Out.Notes, func(note string) bool { return !strings.HasPrefix(note, session.ByLedgerAlone) })
	folder, files := a.source.Folder(), a.source.Kept()
	dotenv := filepath.Join(folder, ".env")
	var written []string
	for _, file := range slices.Sorted(maps.Keys(files)) {
		rel, inside := plan.Below(folder, file)
		if _, err := os.Lstat(file); err == nil {
			continue
		} else if !inside || !filepath.IsLocal(rel) {
			a.Note("%s lay outside the project's folder, and was not written; `restore --target DIR` has it", file)
			continue
		} else if a.Project != nil && slices.Contains(a.source.Paths(), file) { // it might win over those that are there
			a.Note("the project was deployed with %s, which this folder lacks; `restore --target DIR` has it", rel)
			continue
		}
		if err := durable.Create(file, files[file]); err != nil {
			return err
		}
		written = append(written, rel)
	}
	if len(written) > 0 {
		a.Note("wrote %s into %s", strings.Join(written, ", "), folder)
	}
	if a.Project != nil {
		return nil
	}
	// Without the name, Compose would take the folder's.
	loaded, err := a.Engine.Load(ctx, engine.Files{Directory: folder, Paths: a.Files.Paths}, engine.Selection{})
	if err != nil {
		a.Note("`up` needs the flags and variables that it was given before: %v", err)
	} else if loaded.Name() == a.Name {
		return nil
	}
	naming := "COMPOSE_PROJECT_NAME=" + a.Name + "\n"
	if slices.Contains(written, ".env") {
		err = durable.WriteFile(dotenv, slices.Concat(files[dotenv], []byte("\n"+naming)), 0o600)
	} else if err = durable.Create(dotenv, []byte(naming)); errors.Is(err, fs.ErrExist) {
		a.Note("this folder does not give the project's name, so pass `-p %s` to each command", a.Name)
		return nil
	}
	return err
}
