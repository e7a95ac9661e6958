package archive

import (
	"cmp"
	"context"
	"io"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"
)

const (
	defaultLimit  = 100
	progressEvery = 100 * time.Millisecond
	// measureAfter spares short operations the walk that finds their totals.
	measureAfter = 400 * time.Millisecond
	// briskFiles in that time means that the work is little more than a walk, which a second one would slow by half.
	briskFiles = 30_000
)

// tally gathers Changes in bounded memory, from any goroutine.
type tally struct {
	mu      sync.Mutex
	limit   int
	changes Changes
}

func newTally(limit int) *tally { return &tally{limit: cmp.Or(max(limit, 0), defaultLimit)} }

func (t *tally) add(c Change) {
	t.mu.Lock()
	defer t.mu.Unlock()
	count := &t.changes.Metadata
	switch c.Kind {
	case Added:
		count = &t.changes.Added
	case Removed:
		count = &t.changes.Removed
	case Modified:
		count = &t.changes.Modified
	}
	count.Entries, count.Bytes = count.Entries+1, count.Bytes+c.Bytes
	if c.Dir && c.Kind == Metadata {
		return
	}
	if t.changes.List = append(t.changes.List, c); len(t.changes.List)/2 > t.limit {
		t.trim()
	}
}

func (t *tally) trim() {
	list := t.changes.List
	slices.SortFunc(list, func(a, b Change) int { return strings.Compare(a.Path, b.Path) })
	t.changes.List = list[:min(len(list), t.limit)]
	t.changes.Unlisted += int64(len(list) - len(t.changes.List))
}

func (t *tally) result() Changes {
	t.trim()
	return t.changes
}

// counter adds up bytes and files, from any goroutine.
type counter struct{ bytes, files atomic.Int64 }

func (c *counter) add(bytes, files int64) {
	if bytes != 0 {
		c.bytes.Add(bytes)
	}
	if files != 0 {
		c.files.Add(files)
	}
}

// watch reports a counter until stop is called. If the work lasts, measure finds its totals.
func watch(ctx context.Context, report func(Progress), done *counter, measure func(context.Context, *counter) error) (stop func()) {
	if report == nil {
		return func() {}
	}
	ctx, cancel := context.WithCancel(ctx)
	var total atomic.Pointer[counter]
	send := func() {
		p := Progress{Bytes: done.bytes.Load(), Files: done.files.Load()}
		if t := total.Load(); t != nil {
			p.TotalBytes, p.TotalFiles = max(p.Bytes, t.bytes.Load()), max(p.Files, t.files.Load())
		}
		report(p)
	}
	after := func(d time.Duration) bool {
		select {
		case <-ctx.Done():
			return false
		case <-time.After(d):
			return true
		}
	}
	var wg sync.WaitGroup
	wg.Go(func() {
		for after(progressEvery) {
			send()
		}
	})
	wg.Go(func() {
		for before := int64(0); measure != nil && after(measureAfter) && done.files.Load()-before > briskFiles; {
			before = done.files.Load()
		}
		if t := new(counter); measure != nil && ctx.Err() == nil && measure(ctx, t) == nil {
			total.Store(t)
		}
	})
	return func() {
		cancel()
		wg.Wait()
		total.CompareAndSwap(nil, done)
		send()
	}
}

// countingReader adds what is read to a counter.
type countingReader struct {
	io.Reader
	done *counter
}

func (c countingReader) Read(p []byte) (int, error) {
	n, err := c.Reader.Read(p)
	c.done.add(int64(n), 0)
	return n, err
}
