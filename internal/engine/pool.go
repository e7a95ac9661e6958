package engine

import (
	"context"
	"sync"
	"sync/atomic"

	"github.com/moby/moby/client"
)

// pools has the questions that every part of a stack puts to its node, mostly at the same moment.
type pools struct {
	ping       pool[client.PingResult]
	info       pool[client.SystemInfoResult]
	volumes    pool[client.VolumeListResult]
	containers pool[client.ContainerListResult]
}

// pool lets callers of one question share an answer, which none may change. Unlike with
// singleflight, each gets one that was asked for after it came, so it sees what it has just done.
type pool[T any] struct {
	begin sync.Once
	asked atomic.Uint64
	// turn is held while the question is out, and guards the rest.
	turn     chan struct{}
	answered uint64
	answer   T
}

func (p *pool[T]) share(ctx context.Context, ask func() (T, error)) (answer T, err error) {
	p.begin.Do(func() { p.turn = make(chan struct{}, 1) })
	came := p.asked.Load()
	select {
	case p.turn <- struct{}{}:
		defer func() { <-p.turn }()
	case <-ctx.Done():
		return answer, ctx.Err()
	}
	if p.answered > came {
		return p.answer, nil
	}
	number := p.asked.Add(1)
	if answer, err = ask(); err == nil {
		p.answered, p.answer = number, answer
	}
	return answer, err
}
