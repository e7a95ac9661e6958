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
	body, _ := encode(7)
	reply := frame{ID: 1, Body: body}
	f.Add(stream(frame{ID: 1, Progress: &Progress{1, 2}}, reply))
	f.Add(stream(frame{ID: 1, Failure: flatten(fault.As(ErrNoSpace, errors.New("full")))}))
	f.Add(stream(frame{ID: 1, Failure: flatten(fault.Refuse(fault.Refusal{Cause: "no"}))}))
	f.Add(stream(frame{ID: 1, Failure: &failure{Text: "of a later agent", Kinds: []int{len(kinds), -1}}}))
	f.Add(stream(reply, reply, reply, reply))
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
	text := "text"
	body, _ := encode(&text)
	f.Add(stream(frame{}, frame{ID: 1, Call: string(echo), Body: body}, frame{ID: 2, Call: "unknown"}))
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
