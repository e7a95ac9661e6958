// Package receipt defines what each command reports. With --json a receipt is
// printed as it is; docs/receipts.md describes the fields. None holds a secret.
package receipt

import (
	"github.com/holdfast/holdfast/internal/facts"
	"github.com/holdfast/holdfast/internal/fault"
	"github.com/holdfast/holdfast/internal/plan"
	"github.com/holdfast/holdfast/internal/point"
)

// Version changes when a field is removed or changes its meaning.
const Version = 1

// Receipt is the one document that a command prints. Fields that do not apply
// to a command are left out.
type Receipt struct {
	Version int    `json:"version"`
	Command string `json:"command"`
	// Result is done, failed, bad-input, refused or uncertain.
	Result string `json:"result"`
	Error  string `json:"error,omitempty"`

	Project string `json:"project,omitempty"`
	Lineage string `json:"lineage,omitempty"`
	Root    string `json:"root,omitempty"`
	// Stack is set if the project is a Swarm stack.
	Stack      bool   `json:"stack,omitempty"`
	Generation uint64 `json:"generation,omitempty"`
	// State is the owner's last outcome, or "unmanaged".
	State string `json:"state,omitempty"`
	// Changed is set if the command changed a container, a volume or a restore point.
	Changed bool   `json:"changed"`
	Vault   string `json:"vault,omitempty"`

	Services []Service `json:"services,omitempty"`
	Volumes  []Volume  `json:"volumes,omitempty"`
	Carried  []string  `json:"carried,omitempty"`
	// Ports are listed for a lineage other than main, since Docker chose them.
	Ports []facts.Port `json:"ports,omitempty"`
	// RetiredVolumes and SkippedVolumes are names; Volumes has the reasons.
	RetiredVolumes []string `json:"retired_volumes,omitzero"`
	SkippedVolumes []string `json:"skipped_volumes,omitzero"`
	// Killed lists containers with data that did not stop within their grace period.
	Killed []string `json:"killed,omitempty"`

	// RestorePoint is the one that was taken, or for status the newest.
	RestorePoint *point.Point `json:"restore_point,omitempty"`
	// AddedBytes is what it added to the vault, and PausedMillis how long writers were held for it.
	AddedBytes   int64         `json:"added_bytes,omitempty"`
	PausedMillis int64         `json:"paused_ms,omitempty"`
	Restored     *point.Point  `json:"restored,omitempty"`
	Points       []point.Point `json:"points,omitzero"`
	Changes      []Changes     `json:"changes,omitzero"`
	Damage       []Damage      `json:"damage,omitempty"`
	// RepositoryBytes and FreedBytes are reported by prune and verify.
	RepositoryBytes int64 `json:"repository_bytes,omitempty"`
	FreedBytes      int64 `json:"freed_bytes,omitempty"`
	// Restic is the command that opens the repository with restic.
	Restic string `json:"restic,omitempty"`

	// Destination is that of a command that has one. Newest is the newest point that a push or a pull
	// left on both sides, and CopiedBytes what it stored. ReadBytes is what verify read in full.
	Destination string       `json:"destination,omitempty"`
	Newest      *point.Point `json:"newest,omitempty"`
	CopiedBytes int64        `json:"copied_bytes,omitempty"`
	ReadBytes   int64        `json:"read_bytes,omitempty"`
	Offhost     []Offhost    `json:"offhost,omitempty"`

	// Cloned is the restore point that a lineage's data was copied from.
	Cloned    *point.Point `json:"cloned,omitempty"`
	Rehearsal *Rehearsal   `json:"rehearsal,omitempty"`

	Findings []Finding `json:"findings,omitzero"`

	Schedule *Schedule `json:"schedule,omitempty"`
	// MovedTo is the engine that `move` has taken the project to.
	MovedTo string `json:"moved_to,omitempty"`

	Sealed *Sealed `json:"sealed,omitempty"`

	Notes    []string       `json:"notes,omitempty"`
	Unknown  []string       `json:"unknown,omitempty"`
	Refusals fault.Refusals `json:"refusals,omitempty"`
	Logs     []string       `json:"logs,omitempty"`
	WaysOut  []fault.WayOut `json:"ways_out,omitempty"`
}

// Rehearsal is how a rehearsal went.
type Rehearsal struct {
	// Project is the name under which it ran.
	Project string `json:"project"`
	Passed  bool   `json:"passed"`
	Kept    bool   `json:"kept"`
	// The times are those of the clone, of the start until healthy, and of the check.
	CloneMillis int64 `json:"clone_ms"`
	StartMillis int64 `json:"start_ms"`
	CheckMillis int64 `json:"check_ms"`
}

// Service is what happens to a service, or for status how it is.
type Service struct {
	Name    string `json:"name"`
	Action  string `json:"action,omitempty"`
	Reason  string `json:"reason,omitempty"`
	State   string `json:"state,omitempty"`
	Image   string `json:"image,omitempty"`
	ImageID string `json:"image_id,omitempty"`
	// Node names those that a stack's service is tied to.
	Node string `json:"node,omitempty"`
}

// Volume is what happens to a volume, or for status how it is.
type Volume struct {
	Name   string      `json:"name"`
	Kind   plan.Kind   `json:"kind"`
	Origin plan.Origin `json:"origin"`
	Class  plan.Class  `json:"class"`
	Action string      `json:"action,omitempty"`
	Reason string      `json:"reason,omitempty"`
	// State is ok, unused, unpinned, or a refusal's code.
	State    string  `json:"state,omitempty"`
	Database string  `json:"database,omitempty"`
	Guarded  bool    `json:"guarded"`
	Mounts   []Mount `json:"mounts,omitempty"`
	// Node has a stack's volume. Shared is set if other nodes reach it too.
	Node   string `json:"node,omitempty"`
	Shared bool   `json:"shared,omitempty"`
}

// Mount is one place where a service has a volume.
type Mount struct {
	Service  string `json:"service"`
	Target   string `json:"target"`
	ReadOnly bool   `json:"read_only,omitempty"`
}

// Describe returns a volume's entry.
func Describe(v plan.Volume) Volume {
	return Volume{Name: v.Source.Name, Kind: v.Source.Kind, Origin: v.Origin, Class: v.Class, Guarded: v.Class.Guarded()}
}

// Changes is how one volume differs between two times.
type Changes struct {
	Volume   string   `json:"volume"`
	Added    int64    `json:"added"`
	Removed  int64    `json:"removed"`
	Modified int64    `json:"modified"`
	Metadata int64    `json:"metadata"`
	Bytes    int64    `json:"bytes"`
	Paths    []Change `json:"paths,omitempty"`
	Unlisted int64    `json:"unlisted,omitempty"`
}

// Change is one path that differs.
type Change struct {
	Path string `json:"path"`
	Kind string `json:"kind"`
}

// Damage is one damaged file of the repository, or one restore point that it affects.
type Damage struct {
	File  string   `json:"file,omitempty"`
	Point string   `json:"point,omitempty"`
	Paths []string `json:"paths,omitempty"`
}
