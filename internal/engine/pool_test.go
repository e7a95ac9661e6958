package engine

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

func TestASharedAnswerIsNeverOlderThanItsCaller(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const callers = 100
		var p pool[int64]
		var state, asked atomic.Int64
		var group sync.WaitGroup
		for range callers {
			time.Sleep(time.Millisecond)
			group.Go(func() {
				made := state.Add(1)
				seen, err := p.share(t.Context(), func() (int64, error) {
					asked.Add(1)
					defer time.Sleep(20 * time.Millisecond)
					return state.Load(), nil
				})
				if err != nil || seen < made {
					t.Errorf("after change %d, a caller saw change %d: %v", made, seen, err)
				}
			})
		}
		if group.Wait(); asked.Load() > callers/10 {
			t.Errorf("%d callers asked %d times", callers, asked.Load())
		}
	})
}

func TestCallersShareNoFailureAndNoWait(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var p pool[string]
		var failures atomic.Int64
		var group sync.WaitGroup
		for range 3 {
			group.Go(func() {
				if _, err := p.share(t.Context(), func() (string, error) { time.Sleep(time.Hour); return "", errors.New("silent") }); err != nil {
					failures.Add(1)
				}
			})
		}
		synctest.Wait()
		began := time.Now()
		brief, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		if _, err := p.share(brief, nil); err == nil || time.Since(began) != time.Second {
			t.Errorf("a caller with a second to spare got %v after %s", err, time.Since(began))
		}
		if group.Wait(); failures.Load() != 3 {
			t.Errorf("%d of 3 callers learned that there is no answer", failures.Load())
		}
	})
}
