package decide

import (
	"fmt"
	"slices"
	"time"

	"github.com/holdfast/holdfast/internal/enroll"
	"github.com/holdfast/holdfast/internal/facts"
	"github.com/holdfast/holdfast/internal/fault"
	"github.com/holdfast/holdfast/internal/guard"
	"github.com/holdfast/holdfast/internal/plan"
)

// inspect returns what is wrong with an enrolled volume, or nil.
func (j judge) inspect(r *enroll.Record) *fault.Refusal {
	source, seen := r.Volume.Source, j.sight(r.Volume.Source)
	want := r.Expectation()
	refusal := &fault.Refusal{Subject: source.Name, Expected: describe(r)}
	adopt := fault.Run("If what is there now is right", "adopt", source.Name)
	switch verdict := want.Judge(seen.Root, seen.Content.Files); {
	case seen.Presence == facts.Unreachable:
		return unreachable(source, seen.Problem)
	case seen.Presence == facts.Absent && r.Volatile && !r.Content.Files:
		return nil
	case seen.Presence == facts.Absent:
		refusal.Code, refusal.Cause, refusal.Found = fault.Missing, fmt.Sprintf("%s is gone", source), "nothing"
		adopt = fault.Run("To start without that data", "rm", source.Name)
	case seen.Presence != facts.Present:
		return nil // not looked at yet
	case j.cameLate(r):
		return j.lateDisk(r)
	case verdict == guard.Replaced || seen.Label != r.Label:
		refusal.Code, refusal.Cause = fault.Replaced, fmt.Sprintf("%s is not the storage that was enrolled", source)
		refusal.Found = seen.Root.String() + ", " + contents(seen.Content)
	case r.Awaits():
		refusal.Code, refusal.Cause = fault.Incomplete, fmt.Sprintf("%s stands in for lost storage, and its restore was called off", source)
		refusal.Expected, refusal.Found = "the data of a restore point", contents(seen.Content)
		if r.Volume.Class == plan.Bulk {
			refusal.Cause = fmt.Sprintf("%s stands in for lost storage, and has not been filled", source)
			refusal.WaysOut = append(refusal.WaysOut, fault.Run("If `push --bulk` took a point, pull that one, then", "restore", "POINT", "--volume", source.Name))
		}
	case slices.ContainsFunc(r.Work, func(w enroll.Work) bool { return w.Begun }):
		refusal.Code, refusal.Cause = fault.Incomplete, fmt.Sprintf("%s is %s, and that could not be finished", source, r.Work[0].Kind)
		refusal.Found = "part of the work done"
		refusal.WaysOut = append(refusal.WaysOut, fault.Run("Once the cause, such as a full disk, is removed", "up"))
	case verdict == guard.Emptied || j.drained(r, seen.Survey):
		refusal.Code, refusal.Cause, refusal.Found = fault.Emptied, fmt.Sprintf("%s has been emptied", source), "no files"
		adopt.When = "To go on without that data"
	case want.Database != "" && seen.Content.Database == "" && !j.inUse(source):
		refusal.Code, refusal.Cause = fault.Emptied, fmt.Sprintf("the %s database in %s is gone", want.Database, source)
		refusal.Found, adopt.When = "other files, but no "+r.Content.DatabasePath, "To go on without it"
	default:
		return nil
	}
	if r.Volume.Backing != "" && (refusal.Code == fault.Missing || refusal.Code == fault.Replaced) {
		refusal.WaysOut = append(refusal.WaysOut, fault.Run("If its disk is not mounted or it was moved, put it back, then", "up"))
	}
	if j.Restorable && (r.Volume.Class == plan.Data || r.Volume.Class == plan.Code) {
		refusal.WaysOut = append(refusal.WaysOut, fault.Run("To bring back its last restore point", "restore", "--volume", source.Name))
	}
	refusal.WaysOut = append(refusal.WaysOut, adopt)
	return refusal
}

// cameLate reports whether a bind-backed volume still shows the bare mount point
// although its disk is there. Docker mounts it once for all its users.
func (j judge) cameLate(r *enroll.Record) bool {
	v, seen := r.Volume, j.sight(r.Volume.Source)
	return v.Source.Kind == plan.KindVolume && v.Backing != "" && seen.Presence == facts.Present && seen.Label == r.Label &&
		!r.Is(seen) && r.Identity.Matches(j.survey(plan.Place{Source: plan.Bound(v.Backing)}).Root)
}

// lateDisk offers no adoption and no restore: either would take the bare mount point for the data.
func (j judge) lateDisk(r *enroll.Record) *fault.Refusal {
	source := r.Volume.Source
	refusal := &fault.Refusal{
		Code: fault.Replaced, Subject: source.Name, Cause: fmt.Sprintf("%s was mounted before its disk came, and still hides it", source),
		Expected: describe(r), Found: "that at " + r.Volume.Backing + ", but the bare mount point in the volume",
	}
	stop := []string{"docker", "stop"}
	for _, c := range j.Containers {
		if c.Running && c.Uses(source) && (c.Role == "" || c.Owner != "") {
			stop = append(stop, c.Name)
		}
	}
	if len(stop) > 2 {
		refusal.WaysOut = []fault.WayOut{{When: "To stop the containers that hold it", Command: fault.Shell(stop...)}}
	}
	refusal.WaysOut = append(refusal.WaysOut, fault.Run("Once no container holds it", "up"))
	return refusal
}

func unreachable(source plan.Source, problem string) *fault.Refusal {
	return &fault.Refusal{
		Code: fault.Unreachable, Subject: source.Name, Cause: fmt.Sprintf("%s cannot be mounted", source),
		Expected: "storage that the engine can reach", Found: problem,
		WaysOut: []fault.WayOut{fault.Run("Once its disk or server is back", "up"), fault.Run("If it is lost for good", "rm", source.Name)},
	}
}

func describe(r *enroll.Record) string { return r.Identity.String() + ", " + contents(r.Content) }

func contents(c facts.Content) string {
	switch {
	case c.Database != "":
		return "holding a " + c.Database + " database"
	case c.Files:
		return "holding files"
	}
	return "empty when last seen"
}

func (j judge) users(source plan.Source) []facts.Container {
	return j.ownWhere(func(c *facts.Container) bool { return c.Uses(source) && !c.Fresh })
}

func (j judge) inUse(source plan.Source) bool {
	return slices.ContainsFunc(j.users(source), func(c facts.Container) bool { return c.Running && !c.Restarting })
}

// drained reports whether a volume lost its files while no service ran. An
// inbox that the app empties by itself last changed before the app stopped.
func (j judge) drained(r *enroll.Record, now facts.Survey) bool {
	source := r.Volume.Source
	if now.Content.Files || !r.Volume.Class.Durable() || j.inUse(source) || len(r.Uses) == 0 {
		return false
	}
	var stopped time.Time
	later := func(t time.Time) {
		if t.After(stopped) {
			stopped = t
		}
	}
	for _, c := range j.users(source) {
		later(j.state(c).Finished)
	}
	if stopped.IsZero() && !r.Rested {
		j.out.Needs.LastExits = j.LastExits == nil
		for _, use := range r.Uses {
			later(j.LastExits[use.Service])
		}
	}
	if stopped.IsZero() {
		return r.Content.Files
	}
	return now.Changed.After(stopped) && now.Changed.After(r.Seen)
}

// Condition is the state of one enrolled volume.
type Condition struct {
	Record enroll.Record
	Survey facts.Survey
	// Problem is nil if the volume is intact.
	Problem *fault.Refusal
}

// Audit is the state of all of an owner's volumes.
type Audit struct {
	Verdict
	Volumes []Condition
}

// Inspect looks at every enrolled volume.
func Inspect(w *World) Audit {
	var a Audit
	j := judge{w, &a.Verdict}
	for _, r := range w.Book.Live() {
		a.Volumes = append(a.Volumes, Condition{r, j.survey(plan.Place{Source: r.Volume.Source}), j.inspect(&r)})
	}
	return a
}

// Observed returns a record with what its intact volume holds now.
func Observed(r enroll.Record, now facts.Survey) enroll.Record {
	if now.Presence == facts.Present {
		r.Content, r.Apart = now.Content, now.Apart
	}
	return r
}
