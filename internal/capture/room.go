package capture

import (
	"context"
	"errors"
	"fmt"

	"github.com/holdfast/holdfast/internal/fault"
	"github.com/holdfast/holdfast/internal/session"
	"github.com/holdfast/holdfast/internal/wire"
)

func explainCapture(s *session.Session, err error) error {
	if errors.Is(err, wire.ErrNoSpace) {
		return noSpace(s, "all that has changed", "too little")
	} else if err != nil && !session.Unsure(err) && !errors.Is(err, context.Canceled) {
		return &fault.Failure{Err: fmt.Errorf("take a restore point: %w", err), WaysOut: []fault.WayOut{
			fault.Run("To look for damage", "verify"), {When: "To go on without one", Again: []string{"--no-restore-point"}},
		}}
	}
	return err
}

func waysToRoom(s *session.Session) []fault.WayOut {
	ways := []fault.WayOut{
		fault.Run("To free the space of older restore points", "prune", "--keep", "1"),
		{When: "To put the vault on another disk, as root on the engine's host, and then set HOLDFAST_VAULT to it", Command: fault.Shell("mv", s.Host.VaultPath(), "/other/disk/holdfast")},
		{When: "To leave a large volume out of restore points", Edit: "volumes:\n  KEY:\n    x-holdfast: {class: bulk}", Args: []string{"up"}},
	}
	if wanted := s.Out.Restored; wanted != nil { // which a prune by policy might take
		ways[0] = fault.Run("To list the restore points, and free any but "+wanted.Short()+" with `holdfast prune POINT`", "snapshots")
	}
	if s.Out.Command != "snapshot" && s.Out.Rehearsal == nil {
		ways = append(ways, fault.WayOut{When: "To go on with no way back", Again: []string{"--no-restore-point"}})
	}
	return ways
}

func noSpace(s *session.Session, needs, room string) error {
	return fault.Refuse(fault.Refusal{
		Code: fault.NoSpace, Subject: s.Host.VaultPath(), Cause: "the restore point does not fit into the vault without crowding its disk",
		Expected: "room for " + needs, Found: room + " to spare", WaysOut: waysToRoom(s),
	})
}

// explainLate is explainCapture once services have stopped, when it is too late to refuse.
func (c *Capture) explainLate(err error) error {
	if explained := explainCapture(c.Session, err); len(c.request.Stopping) == 0 || !session.Refused(explained) {
		return explained
	}
	return &fault.Failure{Err: fmt.Errorf("take a restore point: %w", err), WaysOut: waysToRoom(c.Session)}
}
