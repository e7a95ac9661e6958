package store

import (
	"context"
	"fmt"

	"github.com/holdfast/holdfast/store/internal/canon"
)

// Record is a value that changes by compare-and-swap. Values are compared by
// their canonical form. A write that returns nil is durable. The context of a
// write bounds its wait for the lock; a write that has begun runs to its end.
type Record[T any] struct{ slot slot[T] }

// NewRecord returns the record called name in dir. It touches no file; an
// invalid name fails each later call with [ErrInvalid].
func NewRecord[T any](dir *Dir, name string, codec *Codec[T]) *Record[T] {
	return &Record[T]{newSlot(dir, name, kindRecord, codec)}
}

// Fenced returns the same record, but its writes and Settle fail with
// [ErrStaleFence] unless fence is the newest of the folder's [Fences].
func (r *Record[T]) Fenced(fence Fence) *Record[T] { return &Record[T]{r.slot.under(fence)} }

// Load returns the value, or [ErrMissing]. It takes no lock and changes nothing.
// It may show a write that is not yet durable: see Settle.
func (r *Record[T]) Load() (T, error) {
	value, _, err := r.slot.load()
	return value, r.slot.about("load", err)
}

// Create stores value if the record is absent, and returns [ErrConflict] if not.
func (r *Record[T]) Create(ctx context.Context, value T) error {
	return r.CompareAndSwap(ctx, nil, &value)
}

// Swap replaces old with next, and returns [ErrConflict] if the record is absent
// or holds another value.
func (r *Record[T]) Swap(ctx context.Context, old, next T) error {
	return r.CompareAndSwap(ctx, &old, &next)
}

// Delete removes the record if it holds old, and returns [ErrConflict] if it is
// absent or holds another value.
func (r *Record[T]) Delete(ctx context.Context, old T) error {
	return r.CompareAndSwap(ctx, &old, nil)
}

// CompareAndSwap is Create, Swap and Delete in one: nil stands for absent.
func (r *Record[T]) CompareAndSwap(ctx context.Context, old, next *T) error {
	return r.slot.about("write", r.compareAndSwap(ctx, old, next))
}

func (r *Record[T]) compareAndSwap(ctx context.Context, old, next *T) error {
	var want []byte
	if old != nil {
		buf := canon.NewBuffer()
		defer buf.Free()
		if err := r.slot.codec.encode(&buf.Buffer, old); err != nil {
			return step("the expected value", err)
		}
		want = buf.Bytes()
	}
	if next == nil {
		return r.slot.locked(ctx, func(tx transaction[T]) error {
			if err := tx.expect(want); err != nil {
				return err
			}
			return tx.remove()
		})
	}
	return r.slot.write(ctx, next, func(tx transaction[T], d *draft) error {
		if err := tx.expect(want); err != nil {
			return err
		}
		return tx.put(d)
	})
}

// expect returns ErrConflict unless the slot holds want, or nothing if want is nil.
func (tx transaction[T]) expect(want []byte) error {
	if tx.current == nil {
		if want != nil {
			return fmt.Errorf("%w: the record does not exist", ErrConflict)
		}
		return nil
	}
	same, err := tx.holds(tx.current, want)
	switch {
	case err != nil || same:
		return err
	case want == nil:
		return fmt.Errorf("%w: the record exists", ErrConflict)
	}
	return fmt.Errorf("%w: the record holds another value", ErrConflict)
}

// Settle is Load for recovery, after [ErrUncertain] or a crash. Under the lock
// it syncs the file and the folder and reads again, so that the value it
// returns, or its [ErrMissing], will survive a power loss.
func (r *Record[T]) Settle(ctx context.Context) (T, error) {
	value, _, err := r.slot.settle(ctx)
	return value, r.slot.about("settle", err)
}
