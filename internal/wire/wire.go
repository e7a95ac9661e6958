// Package wire carries typed calls between the command line and an agent, over
// the agent's standard input and output.
//
// The client sends a heartbeat. An agent that misses it, or reaches the end of
// its input, stops serving, so a dead or cut-off client holds nothing for long.
package wire

import (
	"bytes"
	"encoding/gob"
	"errors"
	"io"
	"sync"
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

// frame is a request (Call is set), a heartbeat (ID is 0), or a reply.
type frame struct {
	ID       uint64
	Call     string
	Body     []byte
	Progress *Progress
	Failure  *failure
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

type sender struct {
	mu  sync.Mutex
	enc *gob.Encoder
}

func newSender(w io.Writer) *sender { return &sender{enc: gob.NewEncoder(w)} }

func (s *sender) send(f frame) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.enc.Encode(f)
}

// box lets gob carry nil pointers and empty values at the top level.
type box[T any] struct {
	Value T
	Full  bool
}

func encode[T any](value T) ([]byte, error) {
	var body bytes.Buffer
	err := gob.NewEncoder(&body).Encode(box[T]{value, true})
	return body.Bytes(), err
}

func decode[T any](body []byte) (T, error) {
	var b box[T]
	err := gob.NewDecoder(bytes.NewReader(body)).Decode(&b)
	return b.Value, err
}
