package deploy

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/docker/go-units"

	"github.com/holdfast/holdfast/internal/agent"
	"github.com/holdfast/holdfast/internal/fault"
	"github.com/holdfast/holdfast/internal/host"
	"github.com/holdfast/holdfast/internal/plan"
	"github.com/holdfast/holdfast/internal/wire"
)

// growth is the disk space that restoring a source takes. It is negative if that frees some.
type growth struct {
	source plan.Source
	bytes  int64
}

// checkRoom refuses restores that, made in this order, would not fit on their
// disks. It passes over the sources that the worker does not have.
func checkRoom(ctx context.Context, worker *host.Worker, growths []growth) error {
	if !slices.ContainsFunc(growths, func(g growth) bool { return g.bytes > 0 }) {
		return nil
	}
	needs := map[uint64]int64{}
	for _, g := range growths {
		if !worker.Has(g.source) {
			continue
		}
		disk, err := agent.DiskOf.On(ctx, worker.Client, g.source)
		if err != nil {
			return err
		}
		if needs[disk.Device] += g.bytes; needs[disk.Device] > disk.Free {
			return fault.Refuse(fault.Refusal{
				Code: fault.NoSpace, Subject: g.source.Name, Cause: fmt.Sprintf("what would be restored does not fit on the disk of %s", g.source),
				Expected: "room for about " + size(needs[disk.Device]), Found: size(disk.Free) + " free",
				WaysOut: []fault.WayOut{
					{When: "Once there is room on that disk", Again: []string{}},
					fault.Run("If the vault is on it too, to see which restore points `prune POINT` could free", "snapshots"),
				},
			})
		}
	}
	return nil
}

// recheckRoom checks again once every volume is there, and the restore point, which may share their disk.
func (r *rollout) recheckRoom(ctx context.Context) error {
	worker, err := r.host.Require(ctx, r.workNeed())
	if err != nil {
		return err
	}
	return checkRoom(ctx, worker, r.rewind.growths)
}

func size(bytes int64) string { return units.BytesSize(float64(bytes)) }

func (s *session) explainCapture(err error) error {
	if errors.Is(err, wire.ErrNoSpace) {
		return s.noSpace("all that has changed", "too little")
	} else if err != nil && !unsure(err) && !errors.Is(err, context.Canceled) {
		return &fault.Failure{Err: fmt.Errorf("take a restore point: %w", err), WaysOut: []fault.WayOut{
			fault.Run("To look for damage", "verify"), {When: "To go on without one", Again: []string{"--no-restore-point"}},
		}}
	}
	return err
}

func (s *session) waysToRoom() []fault.WayOut {
	ways := []fault.WayOut{
		fault.Run("To free the space of older restore points", "prune", "--keep", "1"),
		{When: "To put the vault on another disk, as root on the engine's host, and then set HOLDFAST_VAULT to it", Command: fault.Shell("mv", s.host.VaultPath(), "/other/disk/holdfast")},
		{When: "To leave a large volume out of restore points", Edit: "volumes:\n  KEY:\n    x-holdfast: {class: bulk}", Args: []string{"up"}},
	}
	if wanted := s.out.Restored; wanted != nil { // which a prune by policy might take
		ways[0] = fault.Run("To list the restore points, and free any but "+wanted.Short()+" with `holdfast prune POINT`", "snapshots")
	}
	if s.out.Command != "snapshot" && s.out.Rehearsal == nil {
		ways = append(ways, fault.WayOut{When: "To go on with no way back", Again: []string{"--no-restore-point"}})
	}
	return ways
}

func (s *session) noSpace(needs, room string) error {
	return fault.Refuse(fault.Refusal{
		Code: fault.NoSpace, Subject: s.host.VaultPath(), Cause: "the restore point does not fit into the vault without crowding its disk",
		Expected: "room for " + needs, Found: room + " to spare", WaysOut: s.waysToRoom(),
	})
}

// explainLate is explainCapture once services have stopped, when it is too late to refuse.
func (c *capture) explainLate(err error) error {
	if explained := c.explainCapture(err); len(c.request.stopping) == 0 || !refused(explained) {
		return explained
	}
	return &fault.Failure{Err: fmt.Errorf("take a restore point: %w", err), WaysOut: c.waysToRoom()}
}
