package store

import (
	"errors"
	"fmt"
	"slices"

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

var sentinels = []error{
	ErrMissing, ErrCorrupt, ErrNewerFormat, ErrConflict, ErrStaleFence,
	ErrUnsafePath, ErrUncertain, ErrLocked, ErrInvalid, ErrTooLarge,
}

// verdictError matches its sentinel, and all that its cause matches except other
// sentinels. A read-back that finds no file is uncertain, not also missing.
type verdictError struct{ sentinel, cause error }

func (e *verdictError) Error() string      { return e.sentinel.Error() + ": " + e.cause.Error() }
func (e *verdictError) Unwrap() error      { return e.sentinel }
func (e *verdictError) As(target any) bool { return errors.As(e.cause, target) }

func (e *verdictError) Is(target error) bool {
	return !slices.Contains(sentinels, target) && errors.Is(e.cause, target)
}

func corrupt(cause error) error   { return &verdictError{ErrCorrupt, cause} }
func uncertain(cause error) error { return &verdictError{ErrUncertain, cause} }

func invalid(cause error) error {
	if _, ok := errors.AsType[*canon.LimitError](cause); ok {
		return &verdictError{ErrTooLarge, cause}
	}
	return &verdictError{ErrInvalid, cause}
}

// step names the step that failed, if it did.
func step(name string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s: %w", name, err)
}
