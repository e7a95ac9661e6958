// Package guard is each service's first process. It checks the service's
// storage against the owner's gate, and then becomes the image's own command.
package guard

import (
	"strconv"

	"github.com/holdfast/holdfast/internal/mark"
)

// Where a container finds the guard. Containers outlive the Holdfast that made
// them, so these paths and the guard's arguments never change.
const (
	Dir      = "/.holdfast"
	Program  = "guard"
	GateFile = "gate.json"
	// OptOut is the variable that turns the checks off.
	OptOut = "HOLDFAST_ALLOW_EPHEMERAL_STATE"
	// SlotVariable has a Swarm task's slot, and NodeVariable its node's id. The guard takes them out of the environment.
	SlotVariable = "HOLDFAST_TASK_SLOT"
	NodeVariable = "HOLDFAST_TASK_NODE"
	// ExitRefused is the exit status of a container that the guard refused.
	ExitRefused = 78
)

// GateDir is where a container has the gate of its nth owner, from 0. Only a Swarm task can have several.
func GateDir(n int) string {
	if n == 0 {
		return Dir
	}
	return Dir + "-" + strconv.Itoa(n+1)
}

// Entrypoint returns the entrypoint that runs the guard before a command.
func Entrypoint(token string) []string { return []string{Dir + "/" + Program, token} }

// Gate says which containers may start, and on what. It holds no secret.
type Gate struct {
	// Agent is the version of the guard beside it.
	Agent string
	// Node is the id that a part's node had. One that joins its swarm again gets another, which
	// no constraint keeps a slot away from, though what the node has may be an old copy by then.
	Node string `json:",omitempty"`
	// Containers maps each admitted token to its mounts.
	Containers map[string][]Mount
	// Volumes is keyed by source name.
	Volumes map[string]Volume
}

// Mount is one path that the guard checks.
type Mount struct {
	Target string
	Volume string
	// Partial is set if only a folder inside the volume is mounted, so that
	// the mark on its root cannot be seen.
	Partial bool `json:",omitempty"`
}

// Volume is what must be found at a mount.
type Volume struct {
	Identity mark.Identity
	// Loose is set if any folder will do as long as it has files, or had none:
	// an input, or memory that a reboot clears.
	Loose bool `json:",omitempty"`
	// Files is set if it held files when last seen.
	Files bool `json:",omitempty"`
	// Database is the kind of database that it held.
	Database string `json:",omitempty"`
	// Closed says why nothing may start on it.
	Closed string `json:",omitempty"`
}

// Verdict is what a look at a volume found.
type Verdict int

// The verdicts.
const (
	Intact Verdict = iota
	Replaced
	Emptied
)

// Judge compares what was found with what is expected. The deploy and the
// guard both decide by it.
func (v Volume) Judge(root mark.Root, files bool) Verdict {
	same := v.Identity.Matches(root)
	switch {
	case !same && (!v.Loose || v.Identity.Type != root.Type || v.Files && !files):
		return Replaced
	case v.Database != "" && !files:
		return Emptied
	}
	return Intact
}
