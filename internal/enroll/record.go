// Package enroll binds one exact volume to its owner, and lets it go again.
//
//	absent -> pending -> captured -> enrolled -> retiring -> retired
//
// Each state is durable before the engine call that it permits, so that after a
// crash the record says what may have happened, and the volume says what did.
package enroll

import (
	"errors"
	"fmt"
	"time"

	"github.com/holdfast/holdfast/internal/facts"
	"github.com/holdfast/holdfast/internal/guard"
	"github.com/holdfast/holdfast/internal/mark"
	"github.com/holdfast/holdfast/internal/plan"
	"github.com/holdfast/holdfast/store"
)

// State is how far an enrollment has come.
type State string

// The states.
const (
	Pending  State = "pending"  // the intent to create is durable
	Captured State = "captured" // the volume is ours, and its identity is known
	Enrolled State = "enrolled"
	Retiring State = "retiring" // the intent to delete is durable
	Retired  State = "retired"
)

// Validate rejects an unknown state.
func (s State) Validate() error {
	return store.OneOf(s, Pending, Captured, Enrolled, Retiring, Retired)
}

// Site is where an attempt began. Promotion needs the same one.
type Site struct{ Engine, Vault string }

// Use is one place where a service has the volume.
type Use struct {
	Service string
	Mount   plan.Mount
}

// WorkKind is a change to a volume's contents during which nothing may run on it.
type WorkKind string

// The kinds of work.
const (
	Filling    WorkKind = "being filled"
	Emptying   WorkKind = "being emptied"
	Relocating WorkKind = "being rearranged"
	Restoring  WorkKind = "being restored"
	// Awaiting marks storage that stands in for a lost volume. Only a restore ends it.
	Awaiting WorkKind = "waiting to be restored"
)

// Validate rejects an unknown kind.
func (k WorkKind) Validate() error {
	return store.OneOf(k, Filling, Emptying, Relocating, Restoring, Awaiting)
}

// Work is the durable intent to change a volume's contents.
type Work struct {
	Kind WorkKind
	// Path is where in the volume; empty for all of it.
	Path string
	// From is the path that is moved, or the volume's name in the restore point.
	From string
	// Point is the restore point, or a nonce that names a move.
	Point string
	// Spare lists paths that a restore leaves alone, as Quote returns them.
	Spare []string
	// Begun is set once the contents may have changed, so that it cannot be called off.
	Begun bool
}

// Record is an enrollment.
type Record struct {
	Volume plan.Volume
	State  State
	// Nonce names the attempt. It becomes the label and the mark.
	Nonce string
	Fence store.Fence
	Site  Site
	// Label is the volume's nonce label: Nonce, unless it was taken as found.
	Label    string
	Identity mark.Identity
	Volatile bool
	// Apart is as in facts.Survey.
	Apart bool
	// Content is what it held when last seen.
	Content facts.Content
	// Rested is set if that was after the last service had stopped.
	Rested bool
	// Seen is the last change to an empty volume that has been accounted for.
	Seen time.Time
	Uses []Use
	Work []Work
}

// Validate checks that the record has what its state promises.
func (r Record) Validate() error {
	if r.Nonce == "" || store.Handle(r.Nonce).Validate() != nil || r.Fence == 0 {
		return errors.New("an enrollment needs a nonce and a fence")
	}
	if (r.Identity.Type == "") != (r.State == Pending) {
		return fmt.Errorf("%s is %s, which does not agree with its identity", r.Volume.Source, r.State)
	}
	if r.State == Retiring && (r.Volume.Origin == plan.External || r.Volume.Origin == plan.Bind) {
		return fmt.Errorf("%s is not Holdfast's to delete", r.Volume.Source)
	}
	return nil
}

// Live reports whether the volume is enrolled. The record may be nil.
func (r *Record) Live() bool { return r != nil && r.State == Enrolled }

// Unsettled reports whether an attempt left the record half way.
func (r *Record) Unsettled() bool { return r != nil && r.State != Enrolled && r.State != Retired }

// Awaits reports whether the volume waits for a restore that is not planned.
func (r *Record) Awaits() bool { return len(r.Work) == 1 && r.Work[0].Kind == Awaiting }

// Expectation is what the deploy and the guard must find.
func (r *Record) Expectation() guard.Volume {
	want := guard.Volume{Identity: r.Identity, Files: r.Content.Files}
	if r.Volume.Class.Durable() {
		want.Database = r.Content.Database
	}
	want.Loose = r.Volatile || r.Volume.Class == plan.Input && r.Identity.Mark == ""
	if len(r.Work) > 0 {
		want.Closed = "it is " + string(r.Work[0].Kind) + "; any Holdfast command that changes the project finishes that"
		if r.Awaits() {
			want.Closed = "it is " + string(Awaiting) + "; run `holdfast restore`"
		}
	}
	return want
}

// Is reports whether a sighting shows the very volume that was enrolled.
func (r *Record) Is(s Sighting) bool {
	return s.Presence == facts.Present && s.Label == r.Label && r.Identity.Matches(s.Root)
}

// Sighting is a fresh look at a source.
type Sighting struct {
	facts.Survey
	// Label is a Docker volume's nonce label.
	Label string
}
