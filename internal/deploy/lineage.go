package deploy

import (
	"context"
	"fmt"
	"slices"

	"github.com/holdfast/holdfast/internal/agent"
	"github.com/holdfast/holdfast/internal/engine"
	"github.com/holdfast/holdfast/internal/fault"
	"github.com/holdfast/holdfast/internal/plan"
	"github.com/holdfast/holdfast/internal/session"
)

// openToDeploy is open with the arguments of `up`.
func (s *command) openToDeploy(ctx context.Context, up *UpOptions) error {
	if up.Clone && up.ClonePoint == "" && len(up.Services) > 0 {
		// A flag whose value may be left out cannot take the next word, so the files say which that is.
		project, err := s.Engine.Load(ctx, s.Files, engine.Selection{})
		if err != nil {
			return err
		} else if !project.Knows(up.Services[0]) {
			up.ClonePoint, up.Services = up.Services[0], up.Services[1:]
		}
	}
	if err := s.chooseClone(*up); err != nil {
		return err
	}
	return s.Open(ctx, up.Selection)
}

func (s *command) chooseClone(up UpOptions) error {
	switch {
	case s.Lineage == plan.RehearsalLineage:
		return fault.Inputf("only `holdfast rehearse` deploys lineage %s", s.Lineage)
	case up.Clone && s.Lineage == "":
		return fault.Inputf("--clone copies main's data into another lineage; use `holdfast dev up --clone`, or add --lineage NAME")
	case up.Clone:
		s.Clone = &session.Clone{Anew: true, PointName: up.ClonePoint}
	}
	return nil
}

// checkStaysSealed refuses to restore a clone's data under containers that are not sealed off.
func (r *rollout) checkStaysSealed() error {
	if now := r.Book().Plan; r.Lineage == "" || !r.rewind.Manifest.Plan.Cloned || now != nil && now.Cloned {
		return nil
	}
	id := r.rewind.Point.Short()
	return fault.Refuse(fault.Refusal{
		Code: fault.OtherLineage, Subject: id, Cause: fmt.Sprintf("restore point %s holds a copy of main's data, and lineage %s is no longer sealed off", id, r.Lineage),
		Expected: "a clone", Found: "a lineage with a route out",
		WaysOut: []fault.WayOut{fault.Run("To bring back the clone as it was", "rollback", id)},
	})
}

func (s *command) branchNotes() []string {
	if s.Branch == nil {
		return nil
	}
	return s.Branch.Notes
}

// eraseCopies deletes a lineage's own binds, if those that were released were the last.
func (s *command) eraseCopies(ctx context.Context, released []string) error {
	inUse := slices.ContainsFunc(s.LiveVolumes(), func(v plan.Volume) bool { return plan.Within(v.Backing, s.Copies()) })
	if s.Lineage == "" || len(released) == 0 || inUse || len(s.World.Own()) > 0 {
		return nil
	}
	return agent.EraseCopies.Do(ctx, s.Vault.Client, s.Lease)
}
