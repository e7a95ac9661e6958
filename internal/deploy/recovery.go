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
	"github.com/holdfast/holdfast/store"
)

// ownerName is the name under which the vault has the project, with or without a ledger.
func (s *session) ownerName() string {
	if book := s.book(); book != nil {
		return book.Project
	}
	return s.name
}

func (s *session) stranded() bool { return slices.Contains(s.world.View.Stranded, s.name) }

// lostProject names the project that a folder with no usable files is to be
// recovered as: the one of the folder's name, or else the only one. It may return "".
func (s *session) lostProject() string {
	lost := slices.Clone(s.world.View.Stranded)
	for _, b := range s.world.View.Books {
		if s.world.Lost(b.Project) && !slices.Contains(lost, b.Project) {
			lost = append(lost, b.Project)
		}
	}
	if name := strings.ToLower(filepath.Base(s.folder())); slices.Contains(lost, name) {
		return name
	} else if len(lost) == 1 {
		return lost[0]
	}
	return ""
}

func (s *session) needsRecovery() bool {
	return s.Lineage == "" && (s.world.Lost(s.name) || s.book().Transit().Stage == ledger.Arriving)
}

// recoverProject is `restore` on an engine that has nothing of the project but its restore points.
func (s *session) recoverProject(ctx context.Context, name string) error {
	if err := s.take(ctx, decide.Receive, outfit{}); err != nil {
		return err
	} else if !s.needsRecovery() {
		return s.rewind(ctx, RewindOptions{Point: name}, false) // another client was first
	}
	catalog, err := s.catalog(ctx)
	if err != nil {
		return err
	}
	transit := ledger.Transit{}
	if was := s.book().Transit(); was.Stage == ledger.Arriving {
		transit, name = was, cmp.Or(name, was.Point)
	}
	w, err := s.openPoint(ctx, catalog, name)
	if err != nil {
		return err
	}
	if of := w.manifest.Plan.Owner.Lineage; of != plan.MainLineage { // as main, a clone would no longer be sealed off
		return fault.Refuse(fault.Refusal{
			Code: fault.OtherLineage, Subject: s.name, Cause: fmt.Sprintf("restore point %s is of lineage %s, and only main is recovered", w.point.Short(), of),
			WaysOut: []fault.WayOut{fault.Run("To get its files", "restore", w.point.Short(), "--target", "DIR")},
		})
	}
	project, renamed, err := s.projectOf(ctx, w)
	if err != nil {
		return err
	}
	a, err := s.newArrival(ctx, project, w.manifest.Plan, s.expectedOf(w))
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
	transit.Point = w.point.ID
	if err := a.recoverFrom(ctx, w, catalog, transit, renamed); err != nil {
		return tooLate(err)
	}
	s.out.Restored, s.out.WaysOut = &w.point, []fault.WayOut{fault.Run("To start it", "up")}
	if s.sealedRoot != "" {
		s.out.WaysOut[0].Args = []string{"run"}
	}
	// A volume on a server shows its files only once it is enrolled, and the rewind then asks for itself.
	overwritten := a.overwritten(w)
	if len(overwritten) == 0 {
		return nil
	}
	s.Yes = s.Yes || slices.Equal(overwritten, agreed)
	return tooLate(s.rewind(ctx, RewindOptions{Point: w.point.ID}, false))
}

// projectOf returns a point's project as it is in this folder, and the sources that have another name here.
func (s *session) projectOf(ctx context.Context, w *rewind) (*engine.Project, map[plan.Source]plan.Source, error) {
	rendered, err := s.readStored(ctx, w.point.ID, point.RenderedFile)
	if err != nil {
		return nil, nil, explainDamage(w.point, err)
	}
	project, err := engine.Parse(ctx, rendered, "")
	if err != nil {
		return nil, nil, err
	}
	if seal.IsRoot(w.manifest.Plan.Root) {
		s.sealedRoot, s.project, s.compiled = seal.Root(s.name), nil, nil
	}
	project.Follow(w.manifest.Plan, w.renamed)
	// Binds are spelt from the folder as Compose has it, and the root has its links resolved.
	if s.sealedRoot == "" {
		project.Root, w.manifest.Plan.Root = project.Folder(), project.Folder()
	}
	renamed := w.manifest.Rehome(s.name, s.spelledFolder(), s.compiled)
	project.Follow(w.manifest.Plan, renamed)
	project.Root, w.manifest.Plan.Root = s.folder(), s.folder()
	return project, renamed, nil
}

// expectedOf lists a point's volumes, and those with data that it lacks. These
// are enrolled as waiting for it, so that nothing starts on them empty.
func (s *session) expectedOf(w *rewind) []point.Volume {
	expected := slices.Clone(w.manifest.Volumes)
	for _, v := range w.manifest.Plan.Volumes {
		switch {
		case w.holds(v.Source):
		case v.Class == plan.Bulk || v.Class.Durable() && w.point.Incomplete:
			expected = append(expected, point.Volume{Volume: v})
		case v.Class == plan.Input:
			s.note("%s is an input that the restore point does not hold; see that it is there before `up`", v.Source)
		}
	}
	return expected
}

// overwrites reports whether an ordinary restore would write to a volume without its being named.
func (w *rewind) overwrites(v point.Volume) bool {
	return w.holds(v.Source) && (v.Class == plan.Data || v.Class == plan.Code && v.Content.Database != "")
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
		question := fmt.Sprintf("Is %s gone for good? If not, both engines may run %s, and this one from %s.", t.Peer, a.name, w.point.Time.Local().Format("2006-01-02 15:04:05"))
		if err := a.confirm(question, nil); err != nil {
			return err
		}
	}
	if len(overwritten) == 0 {
		return nil
	}
	return a.confirm("These have files already. Rewind them too, after a restore point?", overwritten)
}

func (a *arrival) recoverFrom(ctx context.Context, w *rewind, catalog point.Catalog, t ledger.Transit, renamed map[plan.Source]plan.Source) error {
	err := a.receive(ctx, t, func(o *ledger.Owner) {
		o.ID, o.Shape = cmp.Or(o.ID, store.Handle(enroll.NewNonce())), w.manifest.Plan.Shape
		a.settleHere(o)
	})
	if err != nil {
		return err
	}
	for old := range renamed {
		if r := a.book().Record(old); r.Live() {
			if err := a.machine(nil).Release(ctx, *r); err != nil {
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
		a.note("the image that service %s ran is neither in the vault nor in a registry, so `up` has to pull or build %s", service.Name, service.Image)
		return nil
	})
	if err != nil {
		return err
	}
	if a.sealedRoot == "" {
		if err := a.writeProjectFiles(ctx); err != nil {
			return fmt.Errorf("write the project's files: %w", err)
		}
	}
	a.describeRecovery()
	return a.arrive(ctx, ledger.Down)
}

func (a *arrival) describeRecovery() {
	for _, v := range a.expected {
		record := a.book().Record(v.Source)
		entry := describeRecord(*record)
		switch entry.Action = "restore"; {
		case record.Awaits():
			entry.Action = string(decide.Create)
			a.note("%s is not in the restore point, and `up` refuses it until `restore POINT --volume %s` has filled it from another, or you have and run `holdfast adopt %[2]s`", v.Source, fault.Shell(v.Source.Name))
		case !slices.Contains(a.copies, v.Source):
			if entry.Action = string(decide.Enroll); v.Class != plan.Input && !a.rewind.overwrites(v) {
				a.note("%s had files already, and stays as it is", v.Source)
			}
		}
		a.out.Volumes = append(a.out.Volumes, entry)
	}
}

// writeProjectFiles puts the files that the project was deployed from into its folder, and replaces none.
// A checkout has its Compose files, but often not the .env.
func (a *arrival) writeProjectFiles(ctx context.Context) error {
	a.out.Notes = decide.Filter(a.out.Notes, func(note string) bool { return !strings.HasPrefix(note, byLedgerAlone) })
	folder, files := a.source.Folder(), a.source.Kept()
	dotenv := filepath.Join(folder, ".env")
	var written []string
	for _, file := range slices.Sorted(maps.Keys(files)) {
		rel, inside := plan.Below(folder, file)
		if _, err := os.Lstat(file); err == nil {
			continue
		} else if !inside || !filepath.IsLocal(rel) {
			a.note("%s lay outside the project's folder, and was not written; `restore --target DIR` has it", file)
			continue
		} else if a.project != nil && slices.Contains(a.source.Paths(), file) { // it might win over those that are there
			a.note("the project was deployed with %s, which this folder lacks; `restore --target DIR` has it", rel)
			continue
		}
		if err := createFile(file, files[file]); err != nil {
			return err
		}
		written = append(written, rel)
	}
	if len(written) > 0 {
		a.note("wrote %s into %s", strings.Join(written, ", "), folder)
	}
	if a.project != nil {
		return nil
	}
	// Without the name, Compose would take the folder's.
	loaded, err := a.engine.Load(ctx, engine.Files{Directory: folder, Paths: a.Files.Paths}, engine.Selection{})
	if err != nil {
		a.note("`up` needs the flags and variables that it was given before: %v", err)
	} else if loaded.Name() == a.name {
		return nil
	}
	naming := "COMPOSE_PROJECT_NAME=" + a.name + "\n"
	if slices.Contains(written, ".env") {
		err = durable.WriteFile(dotenv, slices.Concat(files[dotenv], []byte("\n"+naming)), 0o600)
	} else if err = createFile(dotenv, []byte(naming)); errors.Is(err, fs.ErrExist) {
		a.note("this folder does not give the project's name, so pass `-p %s` to each command", a.name)
		return nil
	}
	return err
}

// createFile makes a file appear whole, or fails with fs.ErrExist. Any of them may hold a secret.
func createFile(file string, data []byte) error {
	if err := os.MkdirAll(filepath.Dir(file), 0o755); err != nil {
		return err
	}
	whole := file + ".holdfast-" + enroll.NewNonce()[:8]
	if err := durable.WriteFile(whole, data, 0o600); err != nil {
		return err
	}
	return errors.Join(os.Link(whole, file), os.Remove(whole), durable.SyncParent(file))
}
