// Package wire carries typed calls between the command line and an agent, over
// the agent's standard input and output.
//
// The client sends a heartbeat. An agent that misses it, or reaches the end of
// its input, stops serving, so a dead or cut-off client holds nothing for long.
package wire

import (
	"errors"
	"time"

	"github.com/holdfast/holdfast/internal/fault"
	"github.com/holdfast/holdfast/store"
)

const heartbeat = 500 * time.Millisecond

var (
	// ErrLost means that the connection ended before the answer came. The call
	// may have taken effect.
	ErrLost = errors.New("lost the connection to the agent")
	// ErrNoSpace means that the engine's host has no room.
	ErrNoSpace = errors.New("no space left")
)

// kinds are the errors that errors.Is still recognises on the other side.
var kinds = []error{
	store.ErrMissing, store.ErrCorrupt, store.ErrConflict, store.ErrStaleFence, store.ErrUnsafePath,
	store.ErrNewerFormat, store.ErrUncertain, fault.ErrUncertain, fault.ErrInput, ErrNoSpace,
}

// Progress is how far a long call has come, in bytes.
type Progress struct{ Done, Total int64 }

// Call names a procedure that takes A and returns R.
type Call[A, R any] string

// None is the argument or result of a call that has none.
type None struct{}

// Bulk is an argument or a result with many bytes. They are sent as they are,
// where gob would copy them several times on each side.
type Bulk[T any] struct {
	Value T
	Bytes []byte
}

type failure struct {
	Text     string
	Kinds    []int
	Refusals fault.Refusals
}

func flatten(err error) *failure {
	f := &failure{Text: err.Error()}
	_ = errors.As(err, &f.Refusals)
	for i, kind := range kinds {
		if errors.Is(err, kind) {
			f.Kinds = append(f.Kinds, i)
		}
	}
	return f
}

func (f *failure) err() error {
	if f.Refusals != nil {
		return f.Refusals
	}
	err := errors.New(f.Text)
	for _, i := range f.Kinds {
		if 0 <= i && i < len(kinds) { // a later agent may know more
			err = fault.As(kinds[i], err)
		}
	}
	return err
}
