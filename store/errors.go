package store

import (
	"errors"
	"fmt"
	"syscall"

	"github.com/holdfast/holdfast/store/internal/canon"
)

// An error matches at most one of these under [errors.Is], except that
// ErrTooLarge also matches ErrInvalid. One that matches none comes from the
// context or the system, such as a full disk. A write that fails with anything
// but ErrUncertain has changed no record.
var (
	// ErrMissing means that the folder or record does not exist.
	ErrMissing = errors.New("missing")
	// ErrCorrupt means that a file is torn, oversized, altered, of another type
	// or invalid, or that the fence allocator was lost or set back.
	ErrCorrupt = errors.New("corrupt")
	// ErrNewerFormat means that a record is intact, but was written in a later
	// format or codec version than this program knows.
	ErrNewerFormat = errors.New("written by a newer program")
	// ErrConflict means that the record is not in the state that was expected.
	ErrConflict = errors.New("conflict")
	// ErrStaleFence means that the fence is not the newest one allocated.
	ErrStaleFence = errors.New("stale fence")
	// ErrUnsafePath means that a file or the folder has the wrong type, owner,
	// mode or link count, or was swapped for another.
	ErrUnsafePath = errors.New("unsafe path")
	// ErrUncertain means that a write may or may not have taken effect, and may
	// be visible without being durable. Settle before acting on what is there.
	ErrUncertain = errors.New("uncertain outcome")
	// ErrLocked means that [Dir.TryLock] found the lock held.
	ErrLocked = errors.New("locked")
	// ErrInvalid means that a value or a name that was passed in cannot be stored.
	ErrInvalid = errors.New("invalid value")
	// ErrTooLarge means that a value that was passed in is past a limit.
	ErrTooLarge = fmt.Errorf("%w: too large", ErrInvalid)
)

func invalid(cause error) error {
	if _, ok := errors.AsType[*canon.LimitError](cause); ok {
		return fmt.Errorf("%w: %w", ErrTooLarge, cause)
	}
	return fmt.Errorf("%w: %w", ErrInvalid, cause)
}

func corrupt(cause error) error { return fmt.Errorf("%w: %w", ErrCorrupt, cause) }

// uncertain hides any other sentinel in cause, since each of them promises that
// nothing changed. A system error stays visible.
func uncertain(cause error) error {
	if _, ok := errors.AsType[syscall.Errno](cause); ok {
		return fmt.Errorf("%w: %w", ErrUncertain, cause)
	}
	return fmt.Errorf("%w: %s", ErrUncertain, cause.Error())
}

// step names the step that failed, if it did.
func step(name string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s: %w", name, err)
}
