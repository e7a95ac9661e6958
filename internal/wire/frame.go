package wire

import (
	"bufio"
	"bytes"
	"encoding/gob"
	"io"
	"sync"
)

// frame is a request (Call is set), a heartbeat (ID is 0), or a reply.
type frame struct {
	ID       uint64
	Call     string
	Body     []byte
	Progress *Progress
	Failure  *failure
	// Follows is the length of bulk, which comes after what gob has made of the rest.
	Follows int64
	bulk    []byte
}

type sender struct {
	mu  sync.Mutex
	w   io.Writer
	enc *gob.Encoder
}

func newSender(w io.Writer) *sender { return &sender{w: w, enc: gob.NewEncoder(w)} }

func (s *sender) send(f frame) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := s.enc.Encode(f); err != nil || f.Follows == 0 {
		return err
	}
	_, err := s.w.Write(f.bulk)
	return err
}

// trusted is how much memory is set aside on a frame's word alone. It holds a pack.
const trusted = 16 << 20

type receiver struct {
	r   *bufio.Reader
	dec *gob.Decoder
}

func newReceiver(r io.Reader) receiver {
	buffered := bufio.NewReader(r) // gob would otherwise read ahead into a buffer of its own
	return receiver{buffered, gob.NewDecoder(buffered)}
}

func (r receiver) receive() (f frame, err error) {
	if err := r.dec.Decode(&f); err != nil || f.Follows <= 0 {
		return f, err
	}
	bulk := bytes.NewBuffer(make([]byte, 0, min(f.Follows, trusted)+bytes.MinRead))
	_, err = io.CopyN(bulk, r.r, f.Follows)
	f.bulk = bulk.Bytes()
	return f, err
}

// bulky is a pointer to any Bulk.
type bulky interface{ bytes() *[]byte }

func (b *Bulk[T]) bytes() *[]byte { return &b.Bytes }

// box lets gob carry nil pointers and empty values at the top level.
type box[T any] struct {
	Value T
	Full  bool
}

// encode returns a frame that carries value.
func encode[T any](value T) (f frame, err error) {
	if b, is := any(&value).(bulky); is {
		f.bulk, *b.bytes() = *b.bytes(), nil
	}
	var body bytes.Buffer
	err = gob.NewEncoder(&body).Encode(box[T]{value, true})
	f.Body, f.Follows = body.Bytes(), int64(len(f.bulk))
	return f, err
}

func decode[T any](f frame) (T, error) {
	var boxed box[T]
	err := gob.NewDecoder(bytes.NewReader(f.Body)).Decode(&boxed)
	if b, is := any(&boxed.Value).(bulky); is {
		*b.bytes() = f.bulk
	}
	return boxed.Value, err
}
