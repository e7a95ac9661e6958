// Package crew spreads nested loops over a bounded number of goroutines. Work that finds no idle
// goroutine runs in its caller, so nesting cannot deadlock and nothing queues up in memory.
package crew

import (
	"context"
	"runtime"
	"sync"
	"sync/atomic"
)

// Crew is the goroutines of one operation. The first error stops them all.
type Crew struct {
	ctx    context.Context
	cancel context.CancelCauseFunc
	idle   atomic.Int32
}

// Run calls f with a new crew, and returns the first error of f or of any of the crew's work.
func Run(ctx context.Context, f func(context.Context, *Crew) error) error {
	c := &Crew{}
	c.ctx, c.cancel = context.WithCancelCause(ctx)
	defer c.cancel(nil)
	// A few more than there are cores, since some will be waiting for the disk.
	c.idle.Store(int32(min(runtime.GOMAXPROCS(0)+1, 7)))
	if err := ctx.Err(); err != nil {
		return err
	}
	c.note(f(c.ctx, c))
	return context.Cause(c.ctx)
}

func (c *Crew) note(err error) {
	if err != nil {
		c.cancel(err)
	}
}

// Err returns the error that stopped the crew, if any.
func (c *Crew) Err() error {
	if c.ctx.Err() == nil {
		return nil
	}
	return context.Cause(c.ctx)
}

// Group is work that one goroutine hands out and then waits for.
type Group struct {
	crew *Crew
	wg   sync.WaitGroup
	used atomic.Bool
}

// Group returns an empty group.
func (c *Crew) Group() *Group { return &Group{crew: c} }

// Hire reserves an idle goroutine. If it succeeds, the caller must call Go.
func (g *Group) Hire() bool {
	idle := g.crew.idle.Load()
	return idle > 0 && g.crew.idle.CompareAndSwap(idle, idle-1)
}

// Go runs f in the goroutine that Hire reserved.
func (g *Group) Go(f func() error) {
	g.used.Store(true)
	g.wg.Go(func() {
		g.crew.note(f())
		g.crew.idle.Add(1)
	})
}

// Wait stops the crew if err is set, waits for the group, and returns the crew's first error.
func (g *Group) Wait(err error) error {
	if g.crew.note(err); g.used.Load() {
		g.crew.idle.Add(1) // someone else may work while we do not
		g.wg.Wait()
		g.crew.idle.Add(-1)
	}
	return g.crew.Err()
}

// Range calls f for 0 to n-1, in as many goroutines as are or become idle.
func (c *Crew) Range(n int, f func(i int) error) error {
	g := c.Group()
	var next atomic.Int64
	var loop func() error
	loop = func() error {
		for c.ctx.Err() == nil {
			i := int(next.Add(1) - 1)
			if i >= n {
				break
			}
			if i+1 < n && g.Hire() {
				g.Go(loop)
			}
			if err := f(i); err != nil {
				return err
			}
		}
		return nil
	}
	return g.Wait(loop())
}

// BufferSize is the length of a Buffer.
const BufferSize = 2 << 20

// Buffer is scratch space for file content.
type Buffer [BufferSize]byte

var buffers = sync.Pool{New: func() any { return new(Buffer) }}

// Borrow returns a buffer of undefined content.
func Borrow() *Buffer { return buffers.Get().(*Buffer) }

// Return gives the buffer up.
func (b *Buffer) Return() { buffers.Put(b) }
