package decide

import (
	"fmt"
	"slices"
	"strings"

	"github.com/holdfast/holdfast/internal/enroll"
	"github.com/holdfast/holdfast/internal/fault"
	"github.com/holdfast/holdfast/internal/ledger"
	"github.com/holdfast/holdfast/internal/plan"
)

// Lost reports whether a project has nothing on the engine but what the vault
// holds: restore points with no ledger, or a ledger that outlived the data root.
func (w *World) Lost(project string) bool {
	book := w.View.Book(project)
	for _, c := range w.Containers {
		if c.Project == project {
			return false
		}
	}
	if slices.Contains(w.View.Stranded, project) {
		return true
	}
	_, guarded := w.Volumes[plan.GuardPrefix+project]
	return book.Managed() && book.Owner.Lineage == "" && book.Transit().Stage != ledger.Left && !guarded && holdsData(book) &&
		!slices.ContainsFunc(book.Live(), func(r enroll.Record) bool { return w.Volumes[r.Volume.Source.Name].Name != "" })
}

// Vacant reports whether the project has neither containers nor enrolled data on the engine.
func (w *World) Vacant() bool { return !holdsData(w.Book) && len(w.Own()) == 0 }

// inTransit returns why a project that is to be recovered, is arriving or has left may not be acted on, or nil.
func inTransit(w *World, who Claimant, power Power) *fault.Refusal {
	t := w.Book.Transit()
	switch {
	case t.Barred() && (who.Clearing || w.Vacant() && (power == BeginNew || who.Ejecting)):
		return nil
	case t.Stage == ledger.Left:
		return HasLeft(w.Book)
	case t.Stage == ledger.Arriving && t.ID != "":
		return stillArriving(w.Book)
	case t.Stage == ledger.Arriving:
		return &fault.Refusal{
			Code: fault.Unrecovered, Subject: w.Project, Cause: fmt.Sprintf("the recovery of project %s was cut short", w.Project),
			WaysOut: []fault.WayOut{fault.Run("To finish it", "restore"), discardCopy(w.Book, "To give it up")},
		}
	case w.Book.Current() != nil || !w.Lost(w.Project) || !slices.Contains(w.View.Stranded, w.Project) || power == BeginNew || power == TakeOver:
		return nil
	}
	back, afresh := fault.Run("To bring back the newest", "restore"), fault.Run("To start here with no data", "up", "--new")
	if who.Lineage != "" { // only main is recovered
		back = fault.Run("To get the files of the newest", "restore", "--target", "DIR")
		afresh.When += ", after which `restore POINT` brings a point's back"
	}
	for _, v := range w.Volumes {
		if v.Project == w.Project {
			afresh = fault.Run("If the project's data on this engine is right", "adopt")
		}
	}
	return &fault.Refusal{
		Code: fault.Unrecovered, Subject: w.Project, Cause: fmt.Sprintf("project %s has restore points on this engine, and would start without their data", w.Project),
		WaysOut: []fault.WayOut{back, afresh},
	}
}

// HasLeft is the refusal on the old side of a move.
func HasLeft(book *ledger.Book) *fault.Refusal {
	t := book.Transit()
	return &fault.Refusal{
		Code: fault.Moved, Subject: book.Project, Cause: fmt.Sprintf("project %s has moved to %s, and does not run here", book.Project, t.Peer),
		WaysOut: []fault.WayOut{
			{When: "To act on it there", Command: On(t.Peer, InProject(book, []string{"status"})...)},
			fault.Run("If the move was cut short, to finish it", "move", "--to", HostOf(t.Peer)),
			MoveBack(book),
			fault.Run("If it never started there, to run it here again", "move", "--cancel"),
			discardCopy(book, "To remove the old copy"),
		},
	}
}

// MoveBack is the way back to the old side of a move.
func MoveBack(book *ledger.Book) fault.WayOut {
	t := book.Transit()
	return fault.WayOut{When: "To move it back", Command: On(t.Peer, InProject(book, []string{"move", "--to", HostOf(t.Here)})...)}
}

// Taken is the refusal to move onto a project that the other engine has.
func Taken(w *World) error {
	way := fault.WayOut{When: "To remove its containers", Command: fault.Shell("docker", "compose", "-p", w.Project, "down")}
	if len(w.Own()) == 0 {
		way = discardCopy(w.Book, "To give up its data (a restore point keeps that)")
	}
	return fault.Refuse(fault.Refusal{
		Code: fault.Occupied, Subject: w.Project, Cause: fmt.Sprintf("project %s has containers or data of its own", w.Project), WaysOut: []fault.WayOut{way},
	})
}

// Occupied is the refusal to move onto storage that has files, or that may be the old side's own.
func Occupied(v plan.Volume) fault.Refusal {
	return fault.Refusal{
		Code: fault.Occupied, Subject: v.Source.Name, Cause: fmt.Sprintf("%s holds something already, which the move would overwrite", v.Source),
		Expected: "storage that is absent or empty", Found: "files, or the old side's identity",
		WaysOut: []fault.WayOut{
			{When: "If both engines share it, or it has the right data, to use it as it is", Again: []string{"--accept", v.Source.Name}},
			{When: "Once you have set it aside", Again: []string{}},
		},
	}
}

// stillArriving is the refusal on the new side of a move that is not finished.
func stillArriving(book *ledger.Book) *fault.Refusal {
	t := book.Transit()
	return &fault.Refusal{
		Code: fault.Arriving, Subject: book.Project,
		Cause: fmt.Sprintf("project %s is being moved here from %s, which may still run it; this copy may be behind", book.Project, t.Peer),
		WaysOut: []fault.WayOut{
			{When: "To finish the move", Command: On(t.Peer, InProject(book, []string{"move", "--to", HostOf(t.Here)})...)},
			fault.Run("If that engine is gone for good, to go on with what has arrived", "restore"),
			discardCopy(book, "To remove this copy"),
		},
	}
}

// discardCopy is the next step towards an engine without the project's data.
func discardCopy(book *ledger.Book, when string) fault.WayOut {
	named := []string{"rm"}
	for _, r := range book.Live() {
		if r.Volume.Origin.Deletable() {
			return fault.Run(when, "down", "--volumes")
		} else if r.Volume.Class.Durable() {
			named = append(named, r.Volume.Source.Name)
		}
	}
	if len(named) > 1 {
		return fault.Run(when, named...)
	}
	return fault.Run("To start another project of this name here, with no data", "up", "--new")
}

const contextPrefix = "context "

// HostOf returns an engine's address as `move --to` takes it.
func HostOf(address string) string { return strings.TrimPrefix(address, contextPrefix) }

// Aim returns the start of a shell command that is meant for the engine at an address.
func Aim(address string) (words string) {
	for _, variable := range Variables(address) {
		name, value, _ := strings.Cut(variable, "=")
		words += name + "=" + fault.Shell(value) + " "
	}
	return words
}

// Variables returns the environment that chooses the engine at an address. DOCKER_HOST wins over any context.
func Variables(address string) []string {
	if strings.HasPrefix(address, contextPrefix) {
		return []string{"DOCKER_HOST=", "DOCKER_CONTEXT=" + HostOf(address)}
	}
	return []string{"DOCKER_HOST=" + address}
}

// On returns a Holdfast command for the engine at an address.
func On(address string, args ...string) string {
	return Aim(address) + "holdfast " + fault.Shell(args...)
}
