package wire

import (
	"context"
	"io"
	"sync"
	"time"
)

// Client makes calls, several at a time.
type Client struct {
	out  *sender
	lost chan struct{}

	mu      sync.Mutex
	lastID  uint64
	waiting map[uint64]waiter
}

type waiter struct {
	reply    chan frame
	progress func(Progress)
}

// Dial starts a client. It ends when r does.
func Dial(r io.Reader, w io.Writer) *Client {
	c := &Client{out: newSender(w), lost: make(chan struct{}), waiting: map[uint64]waiter{}}
	go c.receive(newReceiver(r))
	go c.beat()
	return c
}

// Lost is closed when the connection has ended.
func (c *Client) Lost() <-chan struct{} { return c.lost }

func (c *Client) receive(in receiver) {
	defer close(c.lost)
	for {
		f, err := in.receive()
		if err != nil {
			return
		}
		c.mu.Lock()
		w, wanted := c.waiting[f.ID]
		if f.Progress == nil {
			delete(c.waiting, f.ID) // there is room for one reply
		}
		c.mu.Unlock()
		if wanted && f.Progress == nil {
			w.reply <- f
		} else if wanted && w.progress != nil {
			w.progress(*f.Progress)
		}
	}
}

func (c *Client) beat() {
	tick := time.NewTicker(heartbeat)
	defer tick.Stop()
	for {
		select {
		case <-c.lost:
			return
		case <-tick.C:
			_ = c.out.send(frame{}) // receive notices a broken connection
		}
	}
}

// On makes the call. Cancelling ctx stops the wait, not the work.
func (call Call[A, R]) On(ctx context.Context, c *Client, args A) (R, error) {
	return call.Watched(ctx, c, args, nil)
}

// Do makes a call whose result is not needed.
func (call Call[A, R]) Do(ctx context.Context, c *Client, args A) error {
	_, err := call.On(ctx, c, args)
	return err
}

// Watched makes the call and reports its progress.
func (call Call[A, R]) Watched(ctx context.Context, c *Client, args A, progress func(Progress)) (R, error) {
	var none R
	request, err := encode(args)
	if err != nil {
		return none, err
	}
	if err := ctx.Err(); err != nil {
		return none, err
	}
	w := waiter{make(chan frame, 1), progress}
	c.mu.Lock()
	c.lastID++
	id := c.lastID
	c.waiting[id] = w
	c.mu.Unlock()
	defer func() {
		c.mu.Lock()
		delete(c.waiting, id)
		c.mu.Unlock()
	}()
	if request.ID, request.Call = id, string(call); c.out.send(request) != nil {
		return none, ErrLost
	}
	var reply frame
	select {
	case reply = <-w.reply:
	case <-c.lost:
		if len(w.reply) == 0 {
			return none, ErrLost
		}
		reply = <-w.reply // it came just before the end
	case <-ctx.Done():
		return none, ctx.Err()
	}
	if reply.Failure != nil {
		return none, reply.Failure.err()
	}
	return decode[R](reply)
}
