package store

import (
	"context"
	"fmt"

	"github.com/holdfast/holdfast/store/internal/canon"
)

// The limits of a checkpoint.
const (
	MaxCheckpointItems = 1024 // digests, and again handles
	MaxHandleDigits    = 64
	MaxLabelBytes      = 64 // a digest's name
)

// Handle identifies something outside the store, such as a container, by 1 to
// [MaxHandleDigits] lower-case hexadecimal digits.
type Handle string

// Validate refuses any other text.
func (h Handle) Validate() error {
	if h == "" || len(h) > MaxHandleDigits || !isHex(string(h)) {
		return fmt.Errorf("a handle is 1 to %d lower-case hexadecimal digits", MaxHandleDigits)
	}
	return nil
}

// Progress is how far a job has come. It has no place for free text or bytes,
// so that it is safe to log; those belong in a [Journal].
type Progress struct {
	Step uint32 `cbor:"step"`
	// Digests are named by short labels, spelled like record names.
	Digests map[string]Digest `cbor:"digests"`
	Handles []Handle          `cbor:"handles"`
}

// Validate checks the labels and the number of digests and handles.
func (p Progress) Validate() error {
	if max(len(p.Digests), len(p.Handles)) > MaxCheckpointItems {
		return &canon.LimitError{Limit: MaxCheckpointItems, Unit: "digests or handles"}
	}
	for label := range p.Digests {
		if !isName(label, MaxLabelBytes) {
			return fmt.Errorf("a digest's label is 1 to %d letters, digits, '.', '_' or '-'", MaxLabelBytes)
		}
	}
	return nil
}

var progressCodec = NewCodec[Progress]("store.checkpoint", 1)

// Checkpoint holds a job's [Progress]. Only the newest fence can change it.
type Checkpoint struct{ slot slot[Progress] }

// NewCheckpoint returns the checkpoint called name in dir. It touches no file.
func NewCheckpoint(dir *Dir, name string) *Checkpoint {
	return &Checkpoint{newSlot(dir, name, kindCheckpoint, progressCodec)}
}

// Load returns the progress and the fence that saved it, or [ErrMissing].
func (c *Checkpoint) Load() (Progress, Fence, error) {
	progress, fence, err := c.slot.load()
	return progress, fence, c.slot.about("load", err)
}

// Save replaces the progress, unless fence is stale or the checkpoint corrupt.
func (c *Checkpoint) Save(ctx context.Context, fence Fence, progress Progress) error {
	return c.slot.about("save", c.slot.under(fence).write(ctx, &progress, func(tx transaction[Progress], d *draft) error {
		if err := tx.intact(); err != nil {
			return err
		}
		return tx.put(d)
	}))
}

// Clear durably removes the checkpoint, which may be absent already.
func (c *Checkpoint) Clear(ctx context.Context, fence Fence) error {
	return c.slot.about("clear", c.slot.under(fence).locked(ctx, transaction[Progress].clear))
}

// Settle is Load for recovery, as [Record.Settle] is.
func (c *Checkpoint) Settle(ctx context.Context) (Progress, Fence, error) {
	progress, fence, err := c.slot.settle(ctx)
	return progress, fence, c.slot.about("settle", err)
}
