package store

import (
	"bytes"
	"context"
	"errors"
	"fmt"

	"github.com/holdfast/holdfast/store/internal/canon"
)

// slot is one file of one type. Each kind of record is a slot with its own rule
// for what may replace what.
type slot[T any] struct {
	dir     *Dir
	name    string
	badName error
	kind    kind
	codec   *Codec[T]
	fenced  bool
	fence   Fence
}

func newSlot[T any](dir *Dir, name string, k kind, codec *Codec[T]) slot[T] {
	return slot[T]{dir: dir, name: name, badName: checkName(name), kind: k, codec: codec}
}

func (s slot[T]) under(fence Fence) slot[T] {
	s.fenced, s.fence = true, fence
	return s
}

func (s slot[T]) about(operation string, err error) error {
	if s.badName != nil {
		return step(fmt.Sprintf("%s %.*q", operation, MaxNameBytes, s.name), err)
	}
	return s.dir.about(operation, s.name, err)
}

// read returns the slot's verified file in buf's memory, or nil if there is none.
func (s slot[T]) read(buf *canon.Buffer) (*envelope, error) {
	e, err := s.dir.readEnvelope(s.name, buf)
	if errors.Is(err, ErrMissing) {
		return nil, nil
	}
	if err == nil {
		err = s.accept(e.header)
	}
	if err != nil {
		return nil, err
	}
	return &e, nil
}

func (s slot[T]) accept(h header) error {
	switch {
	case h.Kind != s.kind || h.Tag != s.codec.tag:
		return corrupt(fmt.Errorf("it is a %.20q tagged %.200q, not a %q tagged %q", h.Kind, h.Tag, s.kind, s.codec.tag))
	case h.Version > s.codec.version:
		return fmt.Errorf("%w: version %d of %s, and this program knows %d", ErrNewerFormat, h.Version, h.Tag, s.codec.version)
	}
	return nil
}

func (s slot[T]) decode(e *envelope) (zero T, err error) {
	if e == nil {
		return zero, ErrMissing
	}
	value, err := s.codec.decode(e.Version, e.body)
	if err != nil {
		return zero, corrupt(err)
	}
	return value, nil
}

// load takes no lock: a rename is atomic, and a file never changes after it.
func (s slot[T]) load() (zero T, _ Fence, err error) {
	if s.badName != nil {
		return zero, 0, s.badName
	}
	buf := canon.NewBuffer()
	defer buf.Free()
	e, err := s.read(buf)
	if err == nil {
		err = s.dir.check()
	}
	if err != nil {
		return zero, 0, err
	}
	value, err := s.decode(e)
	if err != nil {
		return zero, 0, err
	}
	return value, e.Fence, nil
}

// holds reports whether the file has exactly the value that want encodes.
func (s slot[T]) holds(e *envelope, want []byte) (bool, error) {
	if e.Version == s.codec.version && bytes.Equal(e.body, want) {
		return true, nil
	}
	// Decoding tells another value from a corrupt one, and migrates an old one.
	value, err := s.decode(e)
	if err != nil || e.Version == s.codec.version {
		return false, err
	}
	migrated := canon.NewBuffer()
	defer migrated.Free()
	err = s.codec.encode(&migrated.Buffer, &value)
	return bytes.Equal(migrated.Bytes(), want), err
}

// transaction is a slot under its locks, with what it held when they were taken.
type transaction[T any] struct {
	slot[T]
	locks   heldLocks
	current *envelope // nil if absent
}

// locked runs change with the slot locked and its fence, if any, checked. The
// allocator's lock is always taken first and kept to the end, so no newer fence
// can be allocated between the check and the write.
func (s slot[T]) locked(ctx context.Context, change func(transaction[T]) error) error {
	if s.badName != nil {
		return s.badName
	}
	tx := transaction[T]{slot: s}
	if s.fenced {
		lock, err := s.dir.lockRecord(ctx, allocatorName)
		if err != nil {
			return err
		}
		defer lock.release()
		if err := s.dir.Fences().check(s.fence); err != nil {
			return err
		}
		tx.locks = append(tx.locks, lock.Lock)
	}
	lock, err := s.dir.lockRecord(ctx, s.name)
	if err != nil {
		return err
	}
	defer lock.release()
	tx.locks = append(tx.locks, lock.Lock)

	buf := canon.NewBuffer()
	defer buf.Free()
	if tx.current, err = s.read(buf); err != nil {
		return err
	}
	if s.fenced && tx.current != nil && tx.current.Fence > s.fence {
		return allocatorBehind(s.fence, s.name, tx.current.Fence)
	}
	return change(tx)
}

// write validates and encodes value before it touches the folder, then runs
// change as locked does.
func (s slot[T]) write(ctx context.Context, value *T, change func(transaction[T], *draft) error) error {
	next, err := s.draft(value)
	if err != nil {
		return err
	}
	defer next.free()
	// A Validate method may accept the value and yet refuse what it loads as.
	if _, err := s.codec.schema.Decode(next.body); err != nil {
		return invalid(step("it would not load again", err))
	}
	return s.locked(ctx, func(tx transaction[T]) error { return change(tx, next) })
}

func (s slot[T]) draft(value *T) (*draft, error) {
	h := header{Kind: s.kind, Tag: s.codec.tag, Version: s.codec.version, Fence: s.fence}
	return newDraft(h, func(out *bytes.Buffer) error { return s.codec.encode(out, value) })
}

func (tx transaction[T]) put(next *draft) error {
	if tx.current != nil && tx.current.Fence > next.header.Fence {
		// An unfenced write keeps the evidence that fences were allocated.
		h := next.header
		h.Fence = tx.current.Fence
		again, err := newDraft(h, func(out *bytes.Buffer) error {
			_, err := out.Write(next.body)
			return err
		})
		if err != nil {
			return err
		}
		defer again.free()
		next = again
	}
	return tx.dir.writeFile(tx.name, next.seal(), tx.locks)
}

func (tx transaction[T]) remove() error { return tx.dir.removeFile(tx.name, tx.locks) }

// intact returns an error if there is a record and it does not decode.
func (tx transaction[T]) intact() error {
	if tx.current == nil {
		return nil
	}
	_, err := tx.decode(tx.current)
	return err
}

// clear removes whatever intact record there is.
func (tx transaction[T]) clear() error {
	if err := tx.intact(); err != nil {
		return err
	}
	return tx.remove()
}

// resync makes the current state durable, be it a record or the lack of one.
func (tx transaction[T]) resync() error {
	if err := tx.dir.syncFile(tx.name); err != nil {
		return err
	}
	var file []byte
	if tx.current != nil {
		file = tx.current.file
	}
	return tx.dir.confirm(tx.name, file, tx.locks)
}

func (s slot[T]) settle(ctx context.Context) (value T, fence Fence, err error) {
	err = s.locked(ctx, func(tx transaction[T]) (err error) {
		if err := tx.resync(); err != nil {
			return err
		}
		if value, err = tx.decode(tx.current); err == nil {
			fence = tx.current.Fence
		}
		return err
	})
	return value, fence, err
}
