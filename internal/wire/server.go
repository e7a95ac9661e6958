package wire

import (
	"context"
	"errors"
	"fmt"
	"io"
	"sync/atomic"
	"time"
)

// progressEvery bounds how often a call reports.
const progressEvery = 100 * time.Millisecond

// Server maps calls to the functions that answer them.
type Server map[string]func(context.Context, frame) (frame, error)

// Handle answers the call with fn.
func (call Call[A, R]) Handle(s Server, fn func(context.Context, A) (R, error)) {
	s[string(call)] = func(ctx context.Context, request frame) (frame, error) {
		args, err := decode[A](request)
		if err != nil {
			return frame{}, err
		}
		result, err := fn(ctx, args)
		if err != nil {
			return frame{}, err
		}
		return encode(result)
	}
}

// Act answers a call that has no result with fn.
func Act[A any](s Server, call Call[A, None], fn func(context.Context, A) error) {
	call.Handle(s, func(ctx context.Context, args A) (None, error) { return None{}, fn(ctx, args) })
}

type reporterKey struct{}

// Report tells the caller how far the call that ctx belongs to has come.
func Report(ctx context.Context, p Progress) {
	if report, ok := ctx.Value(reporterKey{}).(func(Progress)); ok {
		report(p)
	}
}

// Serve answers calls until r ends, or nothing has come for the given time.
// Calls may still be running then; the process is expected to exit.
func (s Server) Serve(r io.Reader, w io.Writer, patience time.Duration, explain func(error) error) error {
	ctx, stop := context.WithCancelCause(context.Background())
	defer stop(nil)
	silence := time.AfterFunc(patience, func() { stop(errors.New("the client has gone silent")) })
	defer silence.Stop()
	go func() {
		out, in := newSender(w), newReceiver(heard{r, func() { silence.Reset(patience) }})
		for {
			request, err := in.receive()
			if err != nil {
				stop(err)
				return
			}
			if request.ID != 0 {
				go s.answer(ctx, out, request, explain)
			}
		}
	}()
	<-ctx.Done()
	if err := context.Cause(ctx); !errors.Is(err, io.EOF) {
		return err
	}
	return nil
}

// heard counts any byte as a heartbeat, since a large frame on a slow link
// holds the real ones back.
type heard struct {
	io.Reader
	alive func()
}

func (h heard) Read(p []byte) (int, error) {
	defer h.alive()
	return h.Reader.Read(p)
}

func (s Server) answer(ctx context.Context, out *sender, request frame, explain func(error) error) {
	var reported atomic.Int64
	reported.Store(time.Now().UnixNano())
	ctx = context.WithValue(ctx, reporterKey{}, func(p Progress) {
		now, last := time.Now().UnixNano(), reported.Load()
		if now-last >= int64(progressEvery) && reported.CompareAndSwap(last, now) {
			_ = out.send(frame{ID: request.ID, Progress: &p})
		}
	})
	var reply frame
	err := fmt.Errorf("the agent does not know the call %q", request.Call)
	if handler, known := s[request.Call]; known {
		reply, err = handler(ctx, request)
	}
	if reply.ID = request.ID; err != nil {
		reply.Failure = flatten(explain(err))
	}
	_ = out.send(reply) // a broken connection ends Serve
}
