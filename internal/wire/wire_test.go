package wire

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/holdfast/holdfast/internal/fault"
)

// The tests run on synctest's clock, so their waits take no time.
const patience = 5 * time.Second

const (
	echo Call[*string, *string] = "echo"
	nap  Call[int, int]         = "nap"
	act  Call[int, None]        = "act"

	haul Call[Bulk[int], Bulk[int]] = "haul"
)

// link is a client and a server at the ends of two pipes.
type link struct {
	client *Client
	// cut ends both pipes, as the death of either side does.
	cut func()
	// mute drops all that the client sends from then on.
	mute   func()
	served chan error
}

// muffled is a writer that can be made to drop everything.
type muffled struct {
	io.Writer
	muted chan struct{}
}

func (m muffled) Write(p []byte) (int, error) {
	select {
	case <-m.muted:
		return len(p), nil
	default:
		return m.Writer.Write(p)
	}
}

// connect serves echo, nap, and act by the given function.
func connect(t *testing.T, action func(context.Context, int) error) link {
	s := Server{}
	echo.Handle(s, func(_ context.Context, text *string) (*string, error) { return text, nil })
	nap.Handle(s, func(ctx context.Context, seconds int) (int, error) {
		select {
		case <-time.After(time.Duration(seconds) * time.Second):
		case <-ctx.Done():
		}
		return seconds, ctx.Err()
	})
	Act(s, act, action)
	haul.Handle(s, func(_ context.Context, load Bulk[int]) (Bulk[int], error) { return load, nil })
	requests, toServer := io.Pipe()
	replies, toClient := io.Pipe()
	out := muffled{toServer, make(chan struct{})}
	l := link{
		client: Dial(replies, out), served: make(chan error, 1),
		cut:  func() { _, _ = toClient.Close(), toServer.Close() },
		mute: func() { close(out.muted) },
	}
	go func() { l.served <- s.Serve(requests, toClient, patience, func(err error) error { return err }) }()
	t.Cleanup(l.cut)
	return l
}

func TestValuesArriveAsSent(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := connect(t, nil)
		for _, sent := range []*string{nil, new("text"), new(strings.Repeat("\xff\x00", 1<<20))} {
			if got, err := echo.On(t.Context(), l.client, sent); err != nil || !cmp.Equal(got, sent) {
				t.Errorf("the value changed, or %v", err)
			}
		}
		if err := Call[int, None]("nothing").Do(t.Context(), l.client, 0); err == nil || !strings.Contains(err.Error(), `"nothing"`) {
			t.Errorf("an unknown call gave %v", err)
		}
	})
}

func TestBulkOfCallsSideBySideArrivesWhole(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := connect(t, nil)
		var calls sync.WaitGroup
		for i, size := range []int{0, 1, 4095, 4096, 4097, 1 << 20, trusted + 1<<20} {
			calls.Go(func() {
				sent := make([]byte, size)
				_, _ = rand.NewChaCha8([32]byte{byte(i)}).Read(sent)
				if got, err := haul.On(t.Context(), l.client, Bulk[int]{i, sent}); err != nil || got.Value != i || !bytes.Equal(got.Bytes, sent) {
					t.Errorf("of %d bytes came %d, for call %d, and %v", size, len(got.Bytes), got.Value, err)
				}
			})
		}
		calls.Wait()
	})
}

// Half a pack must never be saved under the whole one's name.
func TestBulkThatIsCutShortIsNotDelivered(t *testing.T) {
	request, _ := encode(Bulk[int]{1, []byte("all of the pack")})
	request.ID, request.Call = 1, string(haul)
	whole := stream(request)
	for length := range len(whole) + 1 {
		synctest.Test(t, func(t *testing.T) {
			s, got, want := Server{}, "nothing", "nothing"
			haul.Handle(s, func(_ context.Context, load Bulk[int]) (Bulk[int], error) {
				got = string(load.Bytes)
				return load, nil
			})
			_ = s.Serve(bytes.NewReader(whole[:length]), io.Discard, patience, nil)
			if synctest.Wait(); length == len(whole) {
				want = "all of the pack"
			}
			if got != want {
				t.Errorf("with %d bytes of %d, the call got %q", length, len(whole), got)
			}
		})
	}
}

func TestCallsOverlapAndOutlastPatience(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l, began := connect(t, nil), time.Now()
		var calls sync.WaitGroup
		for _, seconds := range []int{60, 40, 20} {
			calls.Go(func() {
				if got, err := nap.On(t.Context(), l.client, seconds); got != seconds || err != nil {
					t.Errorf("call %d got %d, %v", seconds, got, err)
				}
			})
		}
		if calls.Wait(); time.Since(began) != time.Minute {
			t.Errorf("the calls took %s", time.Since(began))
		}
	})
}

func TestErrorsKeepTheirKind(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		refusals := fault.Refusals{{Code: fault.Missing, Cause: "gone", WaysOut: []fault.WayOut{fault.Run("Then", "restore")}}}
		sent := []error{errors.New("plain"), errors.Join(kinds[0], kinds[1]), refusals}
		for _, kind := range kinds {
			sent = append(sent, fmt.Errorf("write: %w", kind))
		}
		l := connect(t, func(_ context.Context, i int) error { return sent[i] })
		for i, want := range sent {
			got := act.Do(t.Context(), l.client, i)
			if got == nil || got.Error() != want.Error() {
				t.Fatalf("sent %v, got %v", want, got)
			}
			for _, kind := range kinds {
				if errors.Is(got, kind) != errors.Is(want, kind) {
					t.Errorf("%q: the kind %q was lost or gained", want, kind)
				}
			}
			var gotRefusals, wantRefusals fault.Refusals
			if errors.As(got, &gotRefusals) != errors.As(want, &wantRefusals) || !cmp.Equal(gotRefusals, wantRefusals) {
				t.Errorf("sent %+v, got %+v", wantRefusals, gotRefusals)
			}
		}
	})
}

func TestLostConnectionEndsBothSides(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := connect(t, nil)
		time.AfterFunc(time.Second, l.cut)
		for _, when := range []string{"during", "after"} {
			if err := nap.Do(t.Context(), l.client, 60); !errors.Is(err, ErrLost) {
				t.Errorf("a call %s the loss gave %v", when, err)
			}
		}
		<-l.client.Lost()
		if err := <-l.served; err != nil {
			t.Errorf("the end of input gave %v", err)
		}
	})
}

func TestSilentClientIsDropped(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var l link
		l = connect(t, func(ctx context.Context, _ int) error {
			l.mute()
			<-ctx.Done()
			return ctx.Err()
		})
		began := time.Now()
		if err := act.Do(t.Context(), l.client, 0); err == nil {
			t.Error("the call was not cancelled")
		}
		if err := <-l.served; err == nil || time.Since(began) != patience {
			t.Errorf("Serve gave %v after %s", err, time.Since(began))
		}
	})
}

func TestCancelledCallLeavesTheConnectionUsable(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := connect(t, nil)
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		if err := nap.Do(ctx, l.client, 2); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("got %v", err)
		}
		if got, err := nap.On(t.Context(), l.client, 3); got != 3 || err != nil {
			t.Errorf("the next call got %d, %v", got, err)
		}
	})
}

func TestProgressArrivesInOrderAtABoundedRate(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := connect(t, func(ctx context.Context, total int) error {
			for done := range int64(total) {
				time.Sleep(progressEvery / 10)
				Report(ctx, Progress{done + 1, int64(total)})
			}
			return nil
		})
		var got []Progress
		_, err := act.Watched(t.Context(), l.client, 30, func(p Progress) { got = append(got, p) })
		if want := []Progress{{10, 30}, {20, 30}, {30, 30}}; err != nil || !slices.Equal(got, want) {
			t.Errorf("got %v, %v", got, err)
		}
		if err := act.Do(t.Context(), l.client, 30); err != nil {
			t.Errorf("with nobody watching: %v", err)
		}
	})
}

// A client may see the end of its input before it wakes to the reply.
func TestReplyBeforeTheEndIsNotLost(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for range 50 {
			replies, toClient := io.Pipe()
			client := Dial(replies, lastWord{toClient})
			if _, err := act.On(t.Context(), client, 0); errors.Is(err, ErrLost) {
				t.Fatal("the reply was dropped")
			}
		}
	})
}

// lastWord answers the first call and hangs up, all before the caller goes on.
type lastWord struct{ toClient *io.PipeWriter }

func (w lastWord) Write(p []byte) (int, error) {
	_ = newSender(w.toClient).send(frame{ID: 1, Failure: &failure{Text: "no"}})
	_ = w.toClient.Close()
	synctest.Wait()
	return len(p), nil
}
