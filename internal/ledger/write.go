package ledger

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/holdfast/holdfast/internal/durable"
	"github.com/holdfast/holdfast/internal/enroll"
	"github.com/holdfast/holdfast/internal/plan"
	"github.com/holdfast/holdfast/store"
)

// The names in an owner's ledger.
const (
	ownerName      = "owner"
	checkpointName = "checkpoint"
	recordPrefix   = "volume-"
	planPrefix     = "plan-"
	journalPrefix  = "journal-"
)

// Lease is the right to change one owner, until a later one is taken.
type Lease struct {
	Project string
	Fence   store.Fence
}

// Begin takes a new fence, waits for the work of earlier agents to end, and
// makes all that they wrote durable. The caller holds the project's lock.
func (v Vault) Begin(ctx context.Context, project string) (Lease, error) {
	lease := Lease{Project: project}
	err := within(store.Create, v.ledger(project), func(dir *store.Dir) (err error) {
		if lease.Fence, err = dir.Fences().Next(ctx); err != nil {
			return err
		}
		earlier, err := v.flock(project, unix.LOCK_EX)
		if err != nil {
			return err
		}
		return errors.Join(dir.Settle(ctx), earlier.Close())
	})
	return lease, err
}

func (v Vault) in(lease Lease, fn func(*store.Dir) error) error {
	return within(store.Open, v.ledger(lease.Project), fn)
}

// Check returns store.ErrStaleFence if a later lease was taken.
func (v Vault) Check(lease Lease) error {
	return v.in(lease, func(dir *store.Dir) error { return dir.Fences().Check(lease.Fence) })
}

// Join admits an agent to change volumes or restore points, which know no
// fence. No later lease begins until the result is closed, or the agent ends.
func (v Vault) Join(lease Lease) (io.Closer, error) {
	share, err := v.flock(lease.Project, unix.LOCK_SH)
	if err != nil {
		return nil, err
	}
	if err := v.Check(lease); err != nil {
		return nil, errors.Join(err, share.Close())
	}
	return share, nil
}

func (v Vault) flock(project string, how int) (*os.File, error) {
	folder, err := os.Open(v.Folder(project))
	if err != nil {
		return nil, err
	}
	if err := unix.Flock(int(folder.Fd()), how); err != nil {
		return nil, errors.Join(err, folder.Close())
	}
	return folder, nil
}

// SwapOwner replaces the owner's record. Nil is absent.
func (v Vault) SwapOwner(ctx context.Context, lease Lease, old, next *Owner) error {
	return v.in(lease, func(dir *store.Dir) error {
		return store.NewRecord(dir, ownerName, ownerCodec).Fenced(lease.Fence).CompareAndSwap(ctx, old, next)
	})
}

// SwapRecord replaces an enrollment. Nil is absent.
func (v Vault) SwapRecord(ctx context.Context, lease Lease, old, next *enroll.Record) error {
	either := next
	if either == nil {
		either = old
	}
	return v.in(lease, func(dir *store.Dir) error {
		name := recordPrefix + either.Volume.Source.ID()
		return store.NewRecord(dir, name, recordCodec).Fenced(lease.Fence).CompareAndSwap(ctx, old, next)
	})
}

func journal(dir *store.Dir, generation uint64) *store.Journal {
	return store.NewJournal(dir, fmt.Sprintf("%s%d", journalPrefix, generation))
}

// Publish stores the next generation's plan and rendered project, and returns
// its number. It drops those of undone attempts, and those older than the last
// one, which a reader without the lock may still be about to load.
func (v Vault) Publish(ctx context.Context, lease Lease, p plan.Plan, rendered []byte) (uint64, error) {
	var next uint64
	err := v.in(lease, func(dir *store.Dir) error {
		owner, err := store.NewRecord(dir, ownerName, ownerCodec).Load()
		if err != nil {
			return err
		}
		next = owner.Generation + 1
		if err := keepOnly(ctx, dir, lease.Fence, owner.Generation); err != nil {
			return err
		}
		if err := publication(dir, next).Fenced(lease.Fence).Publish(ctx, p); err != nil {
			return err
		}
		_, err = journal(dir, next).Write(ctx, lease.Fence, 0, rendered)
		return err
	})
	return next, err
}

func keepOnly(ctx context.Context, dir *store.Dir, fence store.Fence, current uint64) error {
	stored, err := generations(dir)
	if err != nil {
		return err
	}
	for _, generation := range stored {
		if generation == current || generation+1 == current {
			continue
		}
		// The journal goes first, since only plans are listed.
		if entry, err := optional(journal(dir, generation).Load()); err != nil {
			return err
		} else if entry != nil {
			if err := journal(dir, generation).Clear(ctx, fence, entry.Revision); err != nil {
				return err
			}
		}
		if err := publication(dir, generation).Fenced(fence).Remove(ctx); err != nil {
			return err
		}
	}
	return nil
}

// Rendered returns a generation's rendered project. It can hold secrets.
func (v Vault) Rendered(project string, generation uint64) ([]byte, error) {
	var entry store.Entry
	err := within(store.Open, v.ledger(project), func(dir *store.Dir) (err error) {
		entry, err = journal(dir, generation).Load()
		return err
	})
	return entry.Payload.Reveal(), err
}

// Rename gives an owner another name. The caller holds the locks of both. What
// is left under the new name of an owner with no volumes is set aside.
func (v Vault) Rename(lease Lease, project string) error {
	if err := v.Check(lease); err != nil {
		return err
	}
	if err := v.retire(v.Folder(project), project); err != nil {
		return err
	}
	return v.move(v.Folder(lease.Project), v.Folder(project))
}

// EraseCopies deletes a lineage's own binds.
func (v Vault) EraseCopies(lease Lease) error {
	if err := v.Check(lease); err != nil {
		return err
	}
	return os.RemoveAll(v.Copies(lease.Project))
}

// Forget deletes all that the vault has of a lineage. The ledger is moved away
// first, so that a crash leaves no part of one.
func (v Vault) Forget(lease Lease) error {
	if err := v.EraseCopies(lease); err != nil {
		return err
	}
	bin := v.Copies(lease.Project)
	if err := os.MkdirAll(filepath.Dir(bin), 0o700); err != nil {
		return err
	}
	return errors.Join(v.move(v.Folder(lease.Project), bin), os.RemoveAll(bin))
}

// SetAside moves a damaged ledger out of the way, and leaves the owner's
// restore points where they are. The caller holds the lock.
func (v Vault) SetAside(project string) error { return v.retire(v.ledger(project), project) }

func (v Vault) retire(path, project string) error {
	if _, err := os.Lstat(path); errors.Is(err, os.ErrNotExist) {
		return nil
	}
	return within(store.Create, v.path("aside"), func(*store.Dir) error {
		return v.move(path, v.path("aside", project+"-"+enroll.NewNonce()[:8]))
	})
}

func (v Vault) move(from, to string) error {
	if err := os.Rename(from, to); err != nil {
		return err
	}
	if err := errors.Join(durable.SyncParent(to), durable.SyncParent(from)); err != nil {
		return fmt.Errorf("%w: %w", store.ErrUncertain, err)
	}
	return nil
}
