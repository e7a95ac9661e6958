package store

import (
	"context"
	"errors"
	"fmt"

	"github.com/holdfast/holdfast/store/internal/canon"
)

// Fence is a number that only grows. Whoever took the newest may write; a write
// under any other fails with [ErrStaleFence]. Zero is never a valid fence.
type Fence uint64

// Fences allocates the fences of one folder, in a file of its own.
//
// Every fenced record notes its fence, and a witness file notes that there ever
// was one. So an allocator that was lost or set back beside them is
// [ErrCorrupt], and never a reason to count again.
type Fences struct{ allocator, witness slot[Fence] }

var fenceCodec = NewCodec[Fence]("store.fence", 1)

// Fences returns the folder's allocator. It touches no file.
func (d *Dir) Fences() *Fences {
	return &Fences{
		allocator: slot[Fence]{dir: d, name: allocatorName, kind: kindFence, codec: fenceCodec},
		witness:   slot[Fence]{dir: d, name: witnessName, kind: kindFence, codec: fenceCodec},
	}
}

// Next returns a durable fence above all earlier ones. It waits for a fenced
// write in progress; after it returns, no write under an older fence can land.
// After [ErrUncertain] older fences may be stale, and Next can be called again.
// It reads the header of every record in the folder.
func (f *Fences) Next(ctx context.Context) (Fence, error) {
	var next Fence
	err := f.allocator.locked(ctx, func(tx transaction[Fence]) error {
		current, err := tx.decode(tx.current)
		if err != nil && !errors.Is(err, ErrMissing) {
			return err
		}
		if err := tx.dir.checkNoFenceAbove(current); err != nil {
			return err
		}
		if next = current + 1; next == 0 {
			return corrupt(errors.New("the allocator is at its last fence"))
		}
		if err := putFence(tx, next); err != nil {
			return err
		}
		if err := f.leaveWitness(tx.locks, next); err != nil {
			return uncertain(err)
		}
		return nil
	})
	if err != nil {
		return 0, f.allocator.about("allocate", err)
	}
	return next, nil
}

// leaveWitness comes after the allocator's write, or a crash between the two
// would look like a lost allocator. The allocator's lock covers the witness.
func (f *Fences) leaveWitness(locks heldLocks, fence Fence) error {
	if _, _, err := f.witness.load(); err == nil {
		return nil
	}
	return putFence(transaction[Fence]{slot: f.witness, locks: locks}, fence)
}

func putFence(tx transaction[Fence], fence Fence) error {
	next, err := tx.under(fence).draft(&fence)
	if err != nil {
		return err
	}
	defer next.free()
	return tx.put(next)
}

// Current returns the newest fence, or 0 if none was ever allocated. It changes
// nothing. It is for display: write only under a fence that Next returned.
func (f *Fences) Current() (Fence, error) {
	current, err := f.current()
	return current, f.allocator.about("load", err)
}

func (f *Fences) current() (Fence, error) {
	current, _, err := f.allocator.load()
	if !errors.Is(err, ErrMissing) {
		return current, err
	}
	lost := f.allocator.dir.checkNoFenceAbove(0)
	// The first fence may have been allocated during that search.
	if current, _, err = f.allocator.load(); errors.Is(err, ErrMissing) {
		return 0, lost
	}
	return current, err
}

// Check returns [ErrStaleFence] unless fence is the newest. It changes nothing.
// Use it before an action outside the store; fenced writes check by themselves.
func (f *Fences) Check(fence Fence) error { return f.allocator.about("check", f.check(fence)) }

func (f *Fences) check(fence Fence) error {
	current, err := f.current()
	if err == nil && (fence == 0 || fence != current) {
		return fmt.Errorf("%w: %d, and the newest is %d", ErrStaleFence, fence, current)
	}
	return err
}

// checkNoFenceAbove looks for a record that the allocator cannot account for.
func (d *Dir) checkNoFenceAbove(current Fence) error {
	names, err := d.namesWith(recordSuffix)
	if err != nil {
		return err
	}
	buf := canon.NewBuffer()
	defer buf.Free()
	for _, name := range names {
		if name == allocatorName || !isRecordName(name) {
			continue
		}
		used, err := d.fenceAbove(current, name, buf)
		switch {
		case used > current:
			return allocatorBehind(current, name, used)
		case err == nil, errors.Is(err, ErrMissing):
		case current != 0 && (errors.Is(err, ErrCorrupt) || errors.Is(err, ErrNewerFormat) || errors.Is(err, ErrUnsafePath)):
			// One bad record must not stop an allocator that is intact.
		default:
			return step("look for earlier fences in "+name, err)
		}
	}
	return nil
}

// fenceAbove returns a record's fence if it is above current. Only then, or
// when there is no allocator to trust, does it read more than the header.
func (d *Dir) fenceAbove(current Fence, name string, buf *canon.Buffer) (Fence, error) {
	if current != 0 {
		preamble, err := d.readFile(name, buf, maxPreambleBytes)
		if err != nil {
			return 0, err
		}
		if e, err := parseEnvelope(preamble); err != nil || e.Fence <= current {
			return 0, err
		}
	}
	e, err := d.readEnvelope(name, buf)
	return e.Fence, err
}

func allocatorBehind(current Fence, record string, used Fence) error {
	return corrupt(fmt.Errorf("the fence allocator was lost or set back: it is at %d, and %s was written under %d",
		current, record, used))
}
