package store

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"math"

	"github.com/holdfast/holdfast/store/internal/canon"
)

// Journal holds up to [MaxPayloadBytes] that mean something only to the caller
// and may be secret. The payload shows in no error, and in no formatting, JSON
// or log of an [Entry]. It is not encrypted: file modes alone protect it.
type Journal struct{ slot slot[journalValue] }

// Entry is a journal's content.
type Entry struct {
	Revision uint64 // 1 for the first write to an absent journal
	Fence    Fence  // that wrote it
	Payload  Payload
}

type journalValue struct {
	Revision uint64 `cbor:"revision"`
	Payload  []byte `cbor:"payload"`
}

func (v journalValue) Validate() error {
	if len(v.Payload) > MaxPayloadBytes {
		return &canon.LimitError{Limit: MaxPayloadBytes, Unit: "bytes of payload"}
	}
	if v.Revision == 0 || v.Revision == math.MaxUint64 {
		return errors.New("the revision is out of range")
	}
	return nil
}

func (v journalValue) entry(fence Fence) Entry {
	return Entry{Revision: v.Revision, Fence: fence, Payload: Payload{func() []byte { return v.Payload }}}
}

var journalCodec = NewCodec[journalValue]("store.journal", 1)

// NewJournal returns the journal called name in dir. It touches no file.
func NewJournal(dir *Dir, name string) *Journal {
	return &Journal{newSlot(dir, name, kindJournal, journalCodec)}
}

// Load returns the entry, or [ErrMissing] and an entry of revision 0.
func (j *Journal) Load() (Entry, error) {
	value, fence, err := j.slot.load()
	return value.entry(fence), j.slot.about("load", err)
}

// Write replaces the payload and returns the new revision. It returns
// [ErrConflict] unless the journal is at the given revision, 0 meaning absent.
func (j *Journal) Write(ctx context.Context, fence Fence, revision uint64, payload []byte) (uint64, error) {
	next := journalValue{Revision: revision + 1, Payload: payload}
	err := j.slot.under(fence).write(ctx, &next, func(tx transaction[journalValue], d *draft) error {
		if err := expectRevision(tx, revision); err != nil {
			return err
		}
		return tx.put(d)
	})
	if err != nil {
		return 0, j.slot.about("write", err)
	}
	return next.Revision, nil
}

// Clear removes the journal, with the same checks as Write. Revisions then
// start again.
func (j *Journal) Clear(ctx context.Context, fence Fence, revision uint64) error {
	return j.slot.about("clear", j.slot.under(fence).locked(ctx, func(tx transaction[journalValue]) error {
		if err := expectRevision(tx, revision); err != nil {
			return err
		}
		return tx.remove()
	}))
}

// Settle is Load for recovery, as [Record.Settle] is.
func (j *Journal) Settle(ctx context.Context) (Entry, error) {
	value, fence, err := j.slot.settle(ctx)
	return value.entry(fence), j.slot.about("settle", err)
}

func expectRevision(tx transaction[journalValue], want uint64) error {
	current, err := tx.decode(tx.current)
	if err != nil && !errors.Is(err, ErrMissing) {
		return err
	}
	if current.Revision != want {
		return fmt.Errorf("%w: the journal is at revision %d, not %d", ErrConflict, current.Revision, want)
	}
	return nil
}

// Payload is a journal's bytes. Only Reveal gives them out.
type Payload struct {
	// A closure, because fmt reaches into unexported fields without calling
	// their methods, and can see into anything else.
	bytes func() []byte
}

const redacted = "[redacted]"

// Reveal returns the bytes.
func (p Payload) Reveal() []byte {
	if p.bytes == nil {
		return nil
	}
	return p.bytes()
}

// Format prints a placeholder for every verb.
func (Payload) Format(f fmt.State, _ rune) { _, _ = io.WriteString(f, redacted) }

// MarshalText returns a placeholder, which JSON uses too.
func (Payload) MarshalText() ([]byte, error) { return []byte(redacted), nil }

// LogValue returns a placeholder.
func (Payload) LogValue() slog.Value { return slog.StringValue(redacted) }
