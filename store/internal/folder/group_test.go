package folder

import (
	"errors"
	"runtime"
	"sync"
	"testing"
)

func TestCallersShareOnlyASyncThatStartsAfterThem(t *testing.T) {
	var group syncGroup
	var results [4]error
	errLater := errors.New("the second sync failed")
	syncs := 0
	syncNow := func() error {
		if syncs++; syncs == 1 {
			return nil
		}
		return errLater
	}
	var callers sync.WaitGroup
	results[0] = group.do(func() error {
		for i := 1; i < len(results); i++ {
			callers.Go(func() { results[i] = group.do(syncNow) })
		}
		for queued := false; !queued; runtime.Gosched() {
			group.mu.Lock()
			queued = group.waiting != nil
			group.mu.Unlock()
		}
		return syncNow()
	})
	callers.Wait()
	if results != [4]error{nil, errLater, errLater, errLater} {
		t.Errorf("got %v; callers that came during the first sync must get a later one's error", results)
	}
}
