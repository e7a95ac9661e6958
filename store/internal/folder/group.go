package folder

import "sync"

// syncGroup lets goroutines share a sync. Callers that arrive while one runs
// wait for the next, since only a sync that starts later covers their changes.
type syncGroup struct {
	running sync.Mutex

	mu      sync.Mutex
	waiting func() error // the sync that has not started yet, if any
}

func (g *syncGroup) do(syncNow func() error) error {
	g.mu.Lock()
	if g.waiting == nil {
		g.waiting = sync.OnceValue(func() error {
			g.running.Lock()
			defer g.running.Unlock()
			g.mu.Lock()
			g.waiting = nil
			g.mu.Unlock()
			return syncNow()
		})
	}
	shared := g.waiting
	g.mu.Unlock()
	return shared()
}
