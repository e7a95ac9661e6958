package deploy

import (
	"context"
	"fmt"
	"slices"

	"github.com/holdfast/holdfast/internal/agent"
	"github.com/holdfast/holdfast/internal/fault"
	"github.com/holdfast/holdfast/internal/host"
	"github.com/holdfast/holdfast/internal/plan"
	"github.com/holdfast/holdfast/internal/receipt"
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
				Expected: "room for about " + receipt.Size(needs[disk.Device]), Found: receipt.Size(disk.Free) + " free",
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
	worker, err := r.Host.Require(ctx, r.workNeed())
	if err != nil {
		return err
	}
	return checkRoom(ctx, worker, r.rewind.growths)
}
