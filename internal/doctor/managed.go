package doctor

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/holdfast/holdfast/internal/decide"
	"github.com/holdfast/holdfast/internal/facts"
	"github.com/holdfast/holdfast/internal/fault"
	"github.com/holdfast/holdfast/internal/plan"
	"github.com/holdfast/holdfast/internal/receipt"
	"github.com/holdfast/holdfast/internal/seal"
)

// careOf returns the care of a project that uses a holding and has it enrolled, or nil.
func (e *exam) careOf(h *holding) *Care {
	for _, u := range h.uses {
		if care := e.Managed[u.project]; care != nil && care.Book.Record(h.Source).Live() {
			return care
		}
	}
	return nil
}

func (e *exam) checkVault(project string, care *Care) {
	if care.Book.Damage != "" {
		if len(e.Ownership) == 0 {
			e.refusal(project, decide.Damaged(care.Book))
		}
	} else if n := len(care.Catalog.Damaged); n > 0 || care.Unreadable != "" {
		e.refusal(project, fault.Refusal{
			Code: fault.Damaged, Cause: "restore points cannot be read: " + cmp.Or(care.Unreadable, fmt.Sprintf("%d of them", n)),
			WaysOut: []fault.WayOut{fault.Run("To see which can still be restored", "verify")},
		})
	}
}

// enrolled says in what way an intact, enrolled volume is still not protected, if in any.
func (e *exam) enrolled(h *holding) *receipt.Finding {
	care := e.careOf(h)
	if care == nil {
		return nil
	}
	finding := func(code, problem string, way fault.WayOut, lostBy ...string) *receipt.Finding {
		return &receipt.Finding{Risk: receipt.Medium, Code: code, Problem: problem, LostBy: lostBy, Fix: []fault.WayOut{e.spell(care.Book.Project, way)}}
	}
	newest, atStake := care.Catalog.Newest(), []string{byMistake}
	if e.Cleaned[h.Source.Name] {
		atStake = []string{byClean, byMistake}
	}
	switch {
	case h.Source.Kind == plan.KindVolume && !care.Pinned[h.Source]:
		act := byDownV
		if slices.ContainsFunc(e.Containers, func(c facts.Container) bool { return c.Role != "" && c.Uses(h.Source) }) {
			act = "system prune then down -v" // a stopped keeper holds it until it is pruned
		}
		return finding("unpinned", "the keeper that pins it is not running", fault.Run("To start the keeper", "up"), act)
	case h.Class == plan.Bulk:
		way := decide.MarkData(h.first().service, h.first().target)
		if h.Chosen && !seal.IsRoot(care.Book.Owner.Root) {
			way = fault.Run("To have it copied, change bulk to data under x-holdfast, then", "up")
		}
		f := finding("bulk", "it is bulk: guarded, but in no restore point", way, atStake...)
		f.Risk = receipt.Low
		return f
	case h.Class.Durable() && h.Content.Files && !care.Copied[h.Source]:
		problem := "its files are not in the newest restore point"
		if newest == nil {
			problem = "it is in no restore point yet"
		}
		return finding("no-restore-point", problem, fault.Run("To take one (restarts nothing)", "snapshot"), atStake...)
	case slices.ContainsFunc(h.uses, func(u use) bool {
		return u.project == care.Book.Project && u.container != nil && u.container.Token == ""
	}):
		f := finding("unguarded", "its container has no guard, so it would start on the wrong storage",
			fault.Run("To add the guard (restarts the service)", "up"), "a start on missing or emptied storage")
		if !h.OwnDisk {
			f.Risk = receipt.Low
		}
		return f
	}
	f := &receipt.Finding{Risk: receipt.None, Code: "protected", Problem: "protected: owned and guarded"}
	if _, inPoint := care.Copied[h.Source]; inPoint {
		f.Problem, f.Copied = "protected: owned, guarded and in restore point "+newest.Short(), newest.Time
	}
	return f
}
