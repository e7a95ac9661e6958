// Package decide compares a plan with what is there, and returns the steps to
// take or the reasons to refuse. It is pure: all that it knows is in its Input.
package decide

import (
	"fmt"
	"slices"
	"time"

	"github.com/holdfast/holdfast/internal/enroll"
	"github.com/holdfast/holdfast/internal/facts"
	"github.com/holdfast/holdfast/internal/fault"
	"github.com/holdfast/holdfast/internal/ledger"
	"github.com/holdfast/holdfast/internal/plan"
)

// World is what was observed on the engine.
type World struct {
	// Project is the name being deployed. Book is its owner's, or nil; under
	// `mv` it may still have another name.
	Project    string
	Book       *ledger.Book
	View       ledger.View
	Volumes    map[string]facts.Volume
	Containers []facts.Container
	// Restorable is set if the owner has a restore point.
	Restorable bool

	// The rest is filled in as decisions ask for it; see Needs.
	Surveys   map[plan.Place]facts.Survey
	States    map[string]facts.State
	Layers    map[string]facts.Layer
	LastExits map[string]time.Time
	// Untracked says of a folder whether it has files that git does not track.
	Untracked map[string]bool
}

// Needs is what a decision had to guess. The caller looks, and decides again,
// until nothing is needed; so only what matters is ever looked at.
type Needs struct {
	Surveys   []facts.Question
	States    []string
	Layers    []facts.Container
	LastExits bool
	Untracked []string
}

// Met reports whether the decision stands.
func (n Needs) Met() bool {
	return len(n.Surveys)+len(n.States)+len(n.Layers)+len(n.Untracked) == 0 && !n.LastExits
}

// Verdict is common to all decisions.
type Verdict struct {
	Needs    Needs
	Refusals fault.Refusals
	// Notes are things that the user should know, and that stop nothing.
	Notes []string
}

// judge reads the world on behalf of a verdict.
type judge struct {
	*World
	out *Verdict
}

func (j judge) refuse(r fault.Refusal) {
	if !slices.ContainsFunc(j.out.Refusals, func(o fault.Refusal) bool { return o.Code == r.Code && o.Subject == r.Subject }) {
		j.out.Refusals = append(j.out.Refusals, r)
	}
}

func (j judge) note(format string, args ...any) {
	if text := fmt.Sprintf(format, args...); !slices.Contains(j.out.Notes, text) {
		j.out.Notes = append(j.out.Notes, text)
	}
}

// ask returns the survey of a place, and asks for it if there is none yet.
func (j judge) ask(q facts.Question) facts.Survey {
	if _, exists := j.Volumes[q.Place.Source.Name]; q.Place.Source.Kind == plan.KindVolume && !exists {
		return facts.Survey{Presence: facts.Absent}
	}
	survey, known := j.Surveys[q.Place]
	if r := j.Book.Record(q.Place.Source); r.Live() && q.Place.Path == "" {
		q.Known = r.Content
	}
	if !known || q.Name != "" && survey.Sought != q.Name {
		j.out.Needs.Surveys = append(j.out.Needs.Surveys, q)
	}
	return survey
}

func (j judge) survey(place plan.Place) facts.Survey { return j.ask(facts.Question{Place: place}) }

func (j judge) sight(source plan.Source) enroll.Sighting {
	s := enroll.Sighting{Survey: j.survey(plan.Place{Source: source})}
	if source.Kind == plan.KindVolume {
		s.Label = j.Volumes[source.Name].Nonce
	}
	return s
}

func (j judge) state(c facts.Container) facts.State {
	state, known := j.States[c.ID]
	if !known {
		j.out.Needs.States = append(j.out.Needs.States, c.ID)
	}
	return state
}

// Owns reports whether a container is the project's, under any of its names.
func (w *World) Owns(c facts.Container) bool {
	return c.Project != "" && (c.Project == w.Project ||
		w.Book != nil && (c.Project == w.Book.Project || slices.Contains(w.Book.Owner.Former, c.Project) && w.View.Book(c.Project) == nil))
}

// Own returns the containers of the project's services.
func (w *World) Own() []facts.Container {
	return w.ownWhere(func(*facts.Container) bool { return true })
}

// OfService returns the containers of one of the project's services.
func (w *World) OfService(name string) []facts.Container {
	return w.ownWhere(func(c *facts.Container) bool { return c.Service == name })
}

// ownWhere copies only those that match, so it can be asked once for each service or volume.
func (w *World) ownWhere(match func(*facts.Container) bool) (own []facts.Container) {
	for i := range w.Containers {
		if c := &w.Containers[i]; match(c) && !c.OneOff && w.Owns(*c) {
			own = append(own, *c)
		}
	}
	return own
}

// Filter returns the items that match.
func Filter[T any](items []T, match func(T) bool) []T {
	var kept []T
	for _, item := range items {
		if match(item) {
			kept = append(kept, item)
		}
	}
	return kept
}

// SharedWith names someone else who uses a source, or returns "".
func (w *World) SharedWith(v plan.Volume) string {
	for _, b := range w.others() {
		inside := func(r enroll.Record) bool {
			return v.Backing != "" && r.Volume.Class.Durable() && plan.Within(r.Volume.Backing, v.Backing)
		}
		if b.Record(v.Source).Live() || slices.ContainsFunc(b.Live(), inside) {
			return "project " + b.Project
		}
	}
	for _, c := range w.Containers {
		if c.Role == "" && !w.Owns(c) && c.Writes(v.Source) {
			return "container " + c.Name
		}
	}
	if v.Shared {
		return "others, as x-holdfast says"
	}
	return ""
}

func (w *World) others() []*ledger.Book {
	var books []*ledger.Book
	for i := range w.View.Books {
		if b := &w.View.Books[i]; b.Managed() && (w.Book == nil || b.Project != w.Book.Project) {
			books = append(books, b)
		}
	}
	return books
}

// Names reports whether text, as a user typed it, means this volume: its name,
// its key, or a bind's absolute path.
func Names(text string, v plan.Volume) bool { return text == v.Source.Name || text == v.Key }
