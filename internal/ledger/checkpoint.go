package ledger

import (
	"context"
	"strings"

	"github.com/holdfast/holdfast/store"
)

// A source to retire is stored as the name of an empty digest.
const deletePrefix, releasePrefix = "delete-", "release-"

func (c *Checkpoint) digests() map[string]*string {
	return map[string]*string{"plan": &c.Plan, "before": &c.Before, "target": &c.Target}
}

// SaveCheckpoint replaces the checkpoint, or clears it if c is nil.
func (v Vault) SaveCheckpoint(ctx context.Context, lease Lease, c *Checkpoint) error {
	return v.in(lease, func(dir *store.Dir) error {
		checkpoint := store.NewCheckpoint(dir, checkpointName)
		if c == nil {
			return checkpoint.Clear(ctx, lease.Fence)
		}
		progress := store.Progress{Step: uint32(c.Step), Digests: map[string]store.Digest{}}
		for _, id := range c.Containers {
			progress.Handles = append(progress.Handles, store.Handle(id))
		}
		for name, text := range c.digests() {
			var digest store.Digest
			if *text == "" {
				continue
			} else if err := digest.UnmarshalText([]byte(*text)); err != nil {
				return err
			}
			progress.Digests[name] = digest
		}
		for prefix, ids := range map[string][]string{deletePrefix: c.Delete, releasePrefix: c.Release} {
			for _, id := range ids {
				progress.Digests[prefix+id] = store.Digest{}
			}
		}
		return checkpoint.Save(ctx, lease.Fence, progress)
	})
}

func readCheckpoint(dir *store.Dir) (*Checkpoint, error) {
	progress, _, err := store.NewCheckpoint(dir, checkpointName).Load()
	if found, err := optional(progress, err); found == nil {
		return nil, err
	}
	c := &Checkpoint{Step: Step(progress.Step)}
	for _, h := range progress.Handles {
		c.Containers = append(c.Containers, string(h))
	}
	for name, digest := range progress.Digests {
		if id, ok := strings.CutPrefix(name, deletePrefix); ok {
			c.Delete = append(c.Delete, id)
		} else if id, ok := strings.CutPrefix(name, releasePrefix); ok {
			c.Release = append(c.Release, id)
		} else if text := c.digests()[name]; text != nil {
			*text = digest.String()
		}
	}
	return c, store.OneOf(c.Step, Preparing, Stopping, Replacing, Removing)
}
