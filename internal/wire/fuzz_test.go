package wire

import (
	"bytes"
	"context"
	"errors"
	"io"
	"testing"
	"testing/synctest"
	"time"

	"github.com/holdfast/holdfast/internal/fault"
)

func stream(frames ...frame) []byte {
	var b bytes.Buffer
	out := newSender(&b)
	for _, f := range frames {
		_ = out.send(f)
	}
	return b.Bytes()
}

// Whatever an agent sends, a call returns and the client ends with the stream.
// The bubble fails on a goroutine that is left waiting.
func FuzzReplies(f *testing.F) {
	reply, _ := encode(7)
	reply.ID = 1
	f.Add(stream(frame{ID: 1, Progress: &Progress{1, 2}}, reply))
	f.Add(stream(frame{ID: 1, Failure: flatten(fault.As(ErrNoSpace, errors.New("full")))}))
	f.Add(stream(frame{ID: 1, Failure: flatten(fault.Refuse(fault.Refusal{Cause: "no"}))}))
	f.Add(stream(frame{ID: 1, Failure: &failure{Text: "of a later agent", Kinds: []int{len(kinds), -1}}}))
	f.Add(stream(reply, reply, reply, reply))
	f.Add(stream(frame{ID: 1, Follows: 1 << 62, bulk: []byte("far less")}))
	f.Fuzz(func(t *testing.T, replies []byte) {
		synctest.Test(t, func(t *testing.T) {
			r, w := io.Pipe()
			client := Dial(r, io.Discard)
			time.AfterFunc(time.Second, func() {
				_, _ = w.Write(replies)
				_ = w.Close()
			})
			if _, err := nap.Watched(t.Context(), client, 0, func(Progress) {}); err != nil {
				_ = err.Error()
			}
			<-client.Lost()
			_ = r.Close()
		})
	})
}

// Whatever a client sends, the server ends with the stream, and not for want of patience.
func FuzzRequests(f *testing.F) {
	request, _ := encode(new("text"))
	request.ID, request.Call = 1, string(echo)
	f.Add(stream(frame{}, request, frame{ID: 2, Call: "unknown", Follows: 4, bulk: []byte("bulk")}))
	s := Server{}
	echo.Handle(s, func(_ context.Context, text *string) (*string, error) { return text, nil })
	f.Fuzz(func(t *testing.T, requests []byte) {
		synctest.Test(t, func(t *testing.T) {
			began := time.Now()
			err := s.Serve(bytes.NewReader(requests), io.Discard, patience, func(err error) error { return err })
			if time.Since(began) != 0 {
				t.Fatalf("the server outlived its input: %v", err)
			}
		})
	})
}
