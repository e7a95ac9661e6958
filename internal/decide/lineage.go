package decide

import (
	"cmp"
	"fmt"
	"maps"
	"path"
	"slices"

	"github.com/holdfast/holdfast/internal/enroll"
	"github.com/holdfast/holdfast/internal/facts"
	"github.com/holdfast/holdfast/internal/fault"
	"github.com/holdfast/holdfast/internal/ledger"
	"github.com/holdfast/holdfast/internal/plan"
)

// apart is the one gate between lineages. It reports whether a volume may be
// used, and refuses if that would let one lineage at another's data.
func (d *deployer) apart(v plan.Volume) bool {
	main := d.Plan.Owner.Lineage == plan.MainLineage
	if d.in.Exact && (main || d.Book.Record(v.Source).Live()) {
		return true // an earlier generation has passed, but what it has let go of may be another's by now
	}
	before := len(d.Refusals)
	if main {
		d.checkNotALineages(v)
	} else if writers := d.writersOf(v.Source); len(writers) > 0 || !d.Plan.Cloned {
		d.checkNotAnothers(v, writers)
	}
	return len(d.Refusals) == before
}

// writersOf returns the mounts through which the plan's services can write to a source.
func (d *deployer) writersOf(source plan.Source) (uses []enroll.Use) {
	for _, s := range d.Plan.Services {
		for _, m := range s.Mounts {
			if m.Source == source && !m.ReadOnly {
				uses = append(uses, enroll.Use{Service: s.Name, Mount: m})
			}
		}
	}
	return uses
}

func (d *deployer) checkNotAnothers(v plan.Volume, writers []enroll.Use) {
	lineage := d.Plan.Owner.Lineage
	refusal := fault.Refusal{Code: fault.OtherLineage, Subject: v.Source.Name, Expected: "storage that only lineage " + lineage + " has"}
	if !d.Plan.Cloned {
		way := fault.WayOut{When: "To work on a copy of main's data", Again: []string{"--clone"}}
		if in := d.in; in.Exact || in.Adopt || in.Carry || in.KeepSource || len(in.Accept) > 0 { // those commands have no such flag
			way = fault.Run(way.When, "up", "--clone")
		}
		refusal.WaysOut = []fault.WayOut{way}
	}
	for _, b := range d.others() {
		if r := b.Record(v.Source); r.Live() && r.Volume.Origin.Deletable() && cmp.Or(b.Owner.Of, b.Project) == d.in.Of {
			refusal.Cause, refusal.Found = fmt.Sprintf("%s is derived for %s, and no other lineage may have it", v.Source, describeOwner(b)), "a name that leads to it"
			refusal.WaysOut = append(refusal.WaysOut, fault.WayOut{When: "Once volumes." + v.Key + " has no name: and is not external", Again: []string{}})
			d.refuse(refusal)
			return
		}
	}
	switch {
	case d.in.Share:
		return
	case v.Origin == plan.Declared || v.Origin == plan.External:
		refusal.Cause = fmt.Sprintf("%s is named in the file, so lineage %s would have the same one as main", v.Source, lineage)
		refusal.Found = "a volume that is " + string(v.Origin)
	case v.Origin == plan.Bind && len(writers) > 0 && (d.in.Copies == "" || !plan.Within(v.Backing, d.in.Copies)):
		if refusal.Found = d.dataAt(v, writers); refusal.Found == "" {
			return
		}
		refusal.Cause = fmt.Sprintf("lineage %s could write to another's data through %s", lineage, v.Source)
	default:
		return
	}
	refusal.WaysOut = append(refusal.WaysOut, fault.WayOut{When: "To share the real data with it", Again: []string{"--allow-declared-volumes"}})
	d.refuse(refusal)
}

// keepsData reports whether a record is of more than source files.
func keepsData(r enroll.Record) bool {
	return r.Volume.Class == plan.Data || r.Volume.Class == plan.Bulk || r.Volume.Class == plan.Code && r.Content.Database != ""
}

// dataAt describes data of another owner that can be written through a bind, or returns "".
func (d *deployer) dataAt(v plan.Volume, writers []enroll.Use) string {
	reaches := func(ours, theirs, part string) bool {
		rel, holds := plan.Below(ours, path.Join(theirs, part))
		return ours != "" && theirs != "" && (plan.Within(ours, path.Join(theirs, part)) || holds && !d.covered(writers, rel))
	}
	site := func(source plan.Source) string { return d.survey(plan.Place{Source: source}).Site }
	for _, b := range d.others() {
		kin := cmp.Or(b.Owner.Of, b.Project) == d.in.Of
		for _, r := range Filter(b.Live(), func(r enroll.Record) bool { return keepsData(r) && (kin || r.Volume.Backing != "") }) {
			theirs, part := r.Volume, ""
			if theirs.Class == plan.Code {
				part = r.Content.DatabasePath
			}
			// Paths tell of what is yet to be made, and sites of what a link leads to.
			if reaches(v.Backing, theirs.Backing, part) || reaches(site(v.Source), site(theirs.Source), part) {
				return fmt.Sprintf("%s, of %s", path.Join(cmp.Or(theirs.Backing, theirs.Source.String()), part), describeOwner(b))
			}
		}
	}
	// Plain Compose may be running main.
	for _, c := range d.Containers {
		if c.Role == "" && !d.Owns(c) && !d.View.Book(c.Project).Managed() && v.Class != plan.Code && c.Writes(v.Source) && !d.Book.Record(v.Source).Live() {
			return "data of container " + c.Name
		}
	}
	return ""
}

// covered reports whether each writer has another mount over a path in its own.
func (d *deployer) covered(writers []enroll.Use, rel string) bool {
	return !slices.ContainsFunc(writers, func(w enroll.Use) bool {
		place, _ := plan.Resolve(d.Plan.Service(w.Service).Mounts, path.Join(w.Mount.Target, rel))
		return place.Source == w.Mount.Source
	})
}

// checkNotALineages keeps main from taking on a bind that a lineage had first, and still writes to.
func (d *deployer) checkNotALineages(v plan.Volume) {
	if v.Origin != plan.Bind || v.Class != plan.Data || d.Book.Record(v.Source).Live() {
		return
	}
	for _, b := range d.others() {
		if r := b.Record(v.Source); b.Owner.Lineage != "" && r.Live() && keepsData(*r) {
			d.refuse(fault.Refusal{
				Code: fault.OtherLineage, Subject: v.Source.Name, Cause: fmt.Sprintf("%s holds the data of %s", v.Source, describeOwner(b)),
				Expected: "storage that no other lineage has", Found: "project " + b.Project + " on it",
				WaysOut: []fault.WayOut{fault.Run("To take it, with what is in it, from that lineage", InProject(b, []string{"rm", v.Source.Name})...)},
			})
		}
	}
}

func describeOwner(b *ledger.Book) string {
	if b.Owner.Lineage == "" {
		return "project " + b.Project
	}
	return fmt.Sprintf("lineage %s of project %s", b.Owner.Lineage, b.Owner.Of)
}

func otherLineage(book *ledger.Book, who Claimant) fault.Refusal {
	found := cmp.Or(book.Owner.Lineage, plan.MainLineage)
	args := InProject(book, []string{"status"})
	if book.Owner.Lineage == "" {
		args = append(args, "--lineage", found)
	}
	return fault.Refusal{
		Code: fault.OtherLineage, Subject: book.Project, Cause: fmt.Sprintf("%s is %s", book.Project, describeOwner(book)),
		Expected: "lineage " + cmp.Or(who.Lineage, plan.MainLineage), Found: "lineage " + found,
		WaysOut: []fault.WayOut{fault.Run("To name it as what it is", args...)},
	}
}

// inheritMounts gives a clone the volumes that its original has, though no file or image asks for them.
func (d *deployer) inheritMounts(s *plan.Service) {
	original := d.in.Original.Service(s.Name)
	if original == nil {
		return
	}
	for _, m := range original.Mounts {
		if origin := d.in.Original.Volume(m.Source).Origin; m.Replica == 1 && (origin == plan.Rescued || origin == plan.FromImage) {
			d.addUnnamed(s, m.Target, origin)
		}
	}
}

// letGo ends a lineage's hold on what is not a volume of its own, which main
// would keep enrolled. It reports whether the record was such.
func (j judge) letGo(r enroll.Record, t Teardown, named bool, out *Removal) bool {
	v := r.Volume
	copied := v.Origin == plan.Bind && t.Copies != "" && plan.Within(v.Backing, t.Copies)
	if t.Copies == "" || v.Origin != plan.Bind && v.Origin != plan.External || !named && len(t.Only) > 0 || named && !copied {
		return false
	}
	if out.Release = append(out.Release, r); copied {
		original, _ := plan.Below(t.Copies, v.Backing)
		out.Discards = append(out.Discards, "the lineage's copy of /"+original)
	} else if v.Origin == plan.External {
		out.Skipped = append(out.Skipped, Skipped{v, string(v.Origin)})
	}
	return true
}

// Cleared returns the world as `down --volumes` would leave it.
func (w *World) Cleared() *World {
	cleared := *w
	cleared.Book, cleared.Volumes = nil, maps.Clone(w.Volumes)
	cleared.View.Books = Filter(w.View.Books, func(b ledger.Book) bool { return b.Project != w.Project })
	cleared.Containers = Filter(w.Containers, func(c facts.Container) bool { return !w.Owns(c) })
	for _, r := range w.Book.Live() {
		if r.Volume.Origin.Deletable() {
			delete(cleared.Volumes, r.Volume.Source.Name)
		}
	}
	return &cleared
}
