package deploy

import (
	"context"
	"fmt"
	"sync/atomic"

	"golang.org/x/sync/errgroup"

	"github.com/holdfast/holdfast/internal/agent"
	"github.com/holdfast/holdfast/internal/fault"
)

// mirrorWidth is how many files are on their way at once. Each may be a pack, in memory.
const mirrorWidth = 3

func (s *session) inventory(ctx context.Context) (agent.Inventory, error) {
	return agent.ListRepository.On(ctx, s.vault.Client, agent.Under(s.lease, agent.None{}))
}

// mirrorTo copies those files of the project's repository that another vault lacks, through this client.
// It deletes nothing, and wherever it is cut short, each point that shows there is whole.
func (s *session) mirrorTo(ctx context.Context, to *session) error {
	var ours, theirs agent.Inventory
	var listing errgroup.Group
	listing.Go(func() (err error) { ours, err = s.inventory(ctx); return err })
	listing.Go(func() (err error) { theirs, err = to.inventory(ctx); return err })
	if err := listing.Wait(); err != nil {
		return err
	}
	for kind, digest := range theirs.Digests {
		if digest != ours.Digests[kind] {
			if err := agent.ShelveRepository.Do(ctx, to.vault.Client, agent.Under(to.lease, agent.None{})); err != nil {
				return err
			}
			to.note("%s had other restore points of project %s; they were moved to %s/aside", to.engine.Address(), s.name, to.host.VaultPath())
			theirs.Sizes = nil
			break
		}
	}
	var total int64
	for file, size := range ours.Sizes {
		if theirs.Sizes[file] == size {
			delete(ours.Sizes, file)
		} else {
			total += size
		}
	}
	if total > theirs.Room {
		return fault.Refuse(fault.Refusal{
			Code: fault.NoSpace, Subject: to.host.VaultPath(),
			Cause:   fmt.Sprintf("the restore points need %s more in the vault of %s, which has %s to spare", size(total), to.engine.Address(), size(theirs.Room)),
			WaysOut: []fault.WayOut{fault.Run("To take fewer of them along", "prune", "--keep", "1"), {When: "Once there is room", Again: []string{}}},
		})
	}
	return s.sendFiles(ctx, to, ours.Sizes, total)
}

func (s *session) sendFiles(ctx context.Context, to *session, files map[agent.RepositoryFile]int64, total int64) error {
	var sent atomic.Int64
	for _, kind := range agent.MirrorOrder {
		group, sending := errgroup.WithContext(ctx)
		group.SetLimit(mirrorWidth)
		for file, size := range files {
			if file.Kind != kind {
				continue
			}
			group.Go(func() error {
				data, err := agent.ReadRepository.On(sending, s.vault.Client, agent.Under(s.lease, file))
				if err == nil {
					err = agent.WriteRepository.Do(sending, to.vault.Client, agent.Under(to.lease, agent.Mirrored{RepositoryFile: file, Data: data}))
				}
				s.Report.Progress("Copying to "+to.engine.Address(), sent.Add(size), total)
				return err
			})
		}
		if err := group.Wait(); err != nil {
			return fmt.Errorf("copy the restore points: %w", err)
		}
	}
	return nil
}
