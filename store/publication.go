package store

import "context"

// Publication is a value that is written once and never changes.
type Publication[T any] struct{ slot slot[T] }

// NewPublication returns the publication called name in dir. It touches no file.
func NewPublication[T any](dir *Dir, name string, codec *Codec[T]) *Publication[T] {
	return &Publication[T]{newSlot(dir, name, kindPublication, codec)}
}

// Fenced returns the same publication under a fence, as [Record.Fenced] does.
func (p *Publication[T]) Fenced(fence Fence) *Publication[T] {
	return &Publication[T]{p.slot.under(fence)}
}

// Load returns the value, validated again, or [ErrMissing].
func (p *Publication[T]) Load() (T, error) {
	value, _, err := p.slot.load()
	return value, p.slot.about("load", err)
}

// Publish stores value, and returns [ErrConflict] if another is there. If an
// equal one is there it makes that durable, so a retry settles [ErrUncertain].
func (p *Publication[T]) Publish(ctx context.Context, value T) error {
	return p.slot.about("publish", p.slot.write(ctx, &value, func(tx transaction[T], d *draft) error {
		if tx.current == nil {
			return tx.put(d)
		}
		if err := tx.expect(d.body); err != nil {
			return err
		}
		return tx.resync()
	}))
}

// Remove durably removes the publication, which may be absent already. It
// leaves a corrupt one in place and returns [ErrCorrupt].
func (p *Publication[T]) Remove(ctx context.Context) error {
	return p.slot.about("remove", p.slot.locked(ctx, transaction[T].clear))
}

// Settle is Load for recovery, as [Record.Settle] is.
func (p *Publication[T]) Settle(ctx context.Context) (T, error) {
	value, _, err := p.slot.settle(ctx)
	return value, p.slot.about("settle", err)
}
