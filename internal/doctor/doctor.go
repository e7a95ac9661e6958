// Package doctor says what data there is, which everyday act would lose it, and
// what to do about that. It is pure: all that it knows is in its Facts.
package doctor

import (
	"cmp"
	"maps"
	"slices"

	"github.com/holdfast/holdfast/internal/decide"
	"github.com/holdfast/holdfast/internal/facts"
	"github.com/holdfast/holdfast/internal/fault"
	"github.com/holdfast/holdfast/internal/ledger"
	"github.com/holdfast/holdfast/internal/plan"
	"github.com/holdfast/holdfast/internal/point"
	"github.com/holdfast/holdfast/internal/receipt"
)

// Facts is what was seen on an engine.
type Facts struct {
	// Project is the one to examine, or empty for the whole engine. Flags chose
	// it, and Files is its plan if its files could be read.
	Project string
	Flags   []string
	Files   *plan.Plan
	// Ownership is why its folder or this engine may not be the right one.
	Ownership fault.Refusals

	DataRoot   string
	Volumes    map[string]facts.Volume
	Containers []facts.Container
	// Managed has the projects in Holdfast's care, examined or not.
	Managed map[string]*Care

	// Surveys answers Questions.
	Surveys map[plan.Place]facts.Survey
	// Tracked and Cleaned say of a bind whether git tracks files in it, and
	// whether `git clean` deletes any.
	Tracked, Cleaned map[string]bool
	// Layers is keyed by container id.
	Layers map[string]Layer
}

// Layer is what a container wrote outside its mounts.
type Layer struct {
	Files []facts.LayerFile
	// Partial is set if not all of it could be read.
	Partial bool
}

// Care is what Holdfast does for a project.
type Care struct {
	Book *ledger.Book
	// Problems has the enrolled volumes that are not intact.
	Problems map[plan.Source]*fault.Refusal
	Pinned   map[plan.Source]bool
	Catalog  point.Catalog
	// Copied has the volumes of the newest restore point, and whether each had files then.
	Copied map[plan.Source]bool
	// Unreadable says why the restore points could not be read.
	Unreadable string
}

// The everyday acts that lose data.
const (
	byRecreate = "a recreate"
	byUpdate   = "an image update"
	byDown     = "down"
	byDownUp   = "down then up"
	byDownV    = "down -v"
	byNextUp   = "the next up"
	byPrune    = "a prune"
	byPruneOff = "a prune while it is down"
	byRename   = "renaming the folder"
	byClean    = "git clean"
	byReboot   = "a reboot"
	byNoDisk   = "a start with its disk absent"
	byMistake  = "a bad upgrade or a wrong delete"
)

type exam struct {
	*Facts
	stock    []*holding
	findings []receipt.Finding
}

// Examine returns the findings, worst first.
func Examine(f *Facts) []receipt.Finding {
	e := &exam{Facts: f, stock: f.takeStock(), findings: []receipt.Finding{}}
	for _, r := range f.Ownership {
		e.refusal(f.Project, r)
	}
	for _, name := range slices.Sorted(maps.Keys(f.Managed)) {
		if f.covers(name) {
			e.checkVault(name, f.Managed[name])
		}
	}
	for _, c := range f.Examined() {
		e.checkLayer(c)
	}
	for _, h := range e.stock {
		e.check(h)
	}
	e.checkOrphans()
	for _, finding := range e.findings {
		slices.SortStableFunc(finding.Data, func(a, b receipt.Datum) int { return cmp.Compare(b.Bytes, a.Bytes) })
	}
	slices.SortStableFunc(e.findings, func(a, b receipt.Finding) int {
		return cmp.Or(b.Risk.Rank()-a.Risk.Rank(), urgency(a)-urgency(b), cmp.Compare(weight(b), weight(a)))
	})
	return e.findings
}

// urgency puts harm that is done or under way before what the next update
// destroys, and that before the rest. Keys are copied before any fix recreates
// their container.
func urgency(f receipt.Finding) int {
	switch {
	case len(f.LostBy) == 0:
		return 0
	case f.Code == codeKey:
		return 1
	case f.LostBy[0] == byRecreate || f.LostBy[0] == byNextUp:
		return 2
	}
	return 3
}

func weight(f receipt.Finding) (bytes int64) {
	for _, d := range f.Data {
		bytes += d.Bytes
	}
	return bytes
}

func (f *Facts) covers(project string) bool { return f.Project == "" || f.Project == project }

// Examined returns the containers whose data is in question.
func (f *Facts) Examined() []facts.Container {
	return decide.Filter(f.Containers, func(c facts.Container) bool { return c.Role == "" && f.covers(projectOf(c)) })
}

// projectOf is empty for a container that no `up` would make again.
func projectOf(c facts.Container) string {
	if c.OneOff {
		return ""
	}
	return c.Project
}

// planOf returns what is known of a project's files, or nil.
func (f *Facts) planOf(project string) *plan.Plan {
	if project == f.Project && f.Files != nil {
		return f.Files
	} else if care := f.Managed[project]; care != nil {
		return care.Book.Current()
	}
	return nil
}

// Ephemeral returns the paths whose contents a container may lose.
func (f *Facts) Ephemeral(c facts.Container) []string {
	if s := f.planOf(projectOf(c)).Service(c.Service); s != nil {
		return s.Ephemeral
	}
	return nil
}

// report adds a finding, or its data to one that says the same.
func (e *exam) report(f receipt.Finding, data ...receipt.Datum) {
	i := slices.IndexFunc(e.findings, func(o receipt.Finding) bool {
		return o.Code == f.Code && o.Project == f.Project && o.Problem == f.Problem && slices.Equal(o.LostBy, f.LostBy) &&
			slices.EqualFunc(o.Fix, f.Fix, func(a, b fault.WayOut) bool { return a.Command == b.Command && a.Edit == b.Edit })
	})
	if i < 0 {
		i, e.findings = len(e.findings), append(e.findings, f)
	}
	same := &e.findings[i]
	if same.Data = append(same.Data, data...); f.Risk.Rank() > same.Risk.Rank() {
		same.Risk = f.Risk
	}
}

// refusal reports what stops Holdfast's other commands.
func (e *exam) refusal(project string, r fault.Refusal, data ...receipt.Datum) {
	f := receipt.Finding{Risk: receipt.High, Code: string(r.Code), Project: project, Problem: r.Cause}
	if r.Expected != "" && len(data) == 0 {
		f.Problem += ": expected " + r.Expected + ", found " + r.Found
	}
	for _, way := range r.WaysOut {
		f.Fix = append(f.Fix, e.spell(project, way))
	}
	e.report(f, data...)
}
