package sim

import (
	"context"
	"errors"
	"reflect"

	"github.com/holdfast/holdfast/internal/enroll"
	"github.com/holdfast/holdfast/internal/plan"
	"github.com/holdfast/holdfast/store"
)

// Call is one indivisible step of a client.
type Call string

// The calls. Check comes before each Create and Delete, which know no fence.
const (
	Swap        Call = "swap"
	Site        Call = "site"
	Check       Call = "check"
	Create      Call = "create"
	Mark        Call = "mark"
	MarkNothing Call = "mark nothing"
	See         Call = "see"
	Delete      Call = "delete"
)

// Client is an enroll.Transport under one fence.
type Client struct {
	// Around makes each call by running do. A test replaces it to fail the call,
	// lose its reply, or let something else happen first.
	Around func(call Call, do func() error) error

	host  *Host
	fence store.Fence
}

// Machine returns the machine that runs on this client.
func (c *Client) Machine() enroll.Machine { return enroll.Machine{Transport: c, Fence: c.fence} }

// Current returns store.ErrStaleFence once a later fence was taken.
func (c *Client) Current() error {
	if c.fence != c.host.Fence {
		return store.ErrStaleFence
	}
	return nil
}

func (c *Client) fenced(call Call, do func() error) error {
	return c.Around(call, func() error {
		if err := c.Current(); err != nil {
			return err
		}
		return do()
	})
}

func (c *Client) engine(call Call, do func()) error {
	if err := c.Around(Check, c.Current); err != nil {
		return err
	}
	return c.Around(call, func() error { do(); return nil })
}

// Swap implements enroll.Transport.
func (c *Client) Swap(_ context.Context, old, next *enroll.Record) error {
	either := next
	if either == nil {
		either = old
	}
	source := either.Volume.Source
	write := func(records map[plan.Source]enroll.Record) {
		if delete(records, source); next != nil {
			records[source] = *next
		}
	}
	return c.fenced(Swap, func() error {
		if !reflect.DeepEqual(c.host.Record(source), old) {
			return store.ErrConflict
		}
		if err := errors.Join(either.Validate(), either.State.Validate()); err != nil {
			return err
		}
		if write(c.host.Records); c.host.SyncFails {
			return store.ErrUncertain
		}
		write(c.host.Disk)
		return nil
	})
}

// Site implements enroll.Transport.
func (c *Client) Site(context.Context) (enroll.Site, error) {
	var site enroll.Site
	err := c.fenced(Site, func() error { site = c.host.Site; return nil })
	return site, err
}

// Create implements enroll.Transport. Like Docker's, it succeeds on a name that exists.
func (c *Client) Create(_ context.Context, v plan.Volume, nonce string) (string, error) {
	var label string
	err := c.engine(Create, func() {
		if c.host.Volumes[v.Source] == nil {
			c.host.Put(v.Source, nonce)
		}
		label = c.host.Volumes[v.Source].Label
	})
	return label, err
}

// Mark implements enroll.Transport.
func (c *Client) Mark(_ context.Context, marks map[plan.Source]string) error {
	call := Mark
	if len(marks) == 0 {
		call = MarkNothing
	}
	return c.fenced(call, func() error {
		for source, mark := range marks {
			if v := c.host.Volumes[source]; v != nil && !v.Unreachable && !c.host.Unmarkable {
				v.Marks = append(v.Marks, mark)
			}
		}
		return nil
	})
}

// See implements enroll.Transport.
func (c *Client) See(_ context.Context, sources []plan.Source) (map[plan.Source]enroll.Sighting, error) {
	seen := map[plan.Source]enroll.Sighting{}
	err := c.Around(See, func() error {
		for _, source := range sources {
			seen[source] = c.host.Sight(source)
		}
		return nil
	})
	return seen, err
}

// Delete implements enroll.Transport. Like Docker's, it goes by name.
func (c *Client) Delete(_ context.Context, source plan.Source) error {
	return c.engine(Delete, func() { delete(c.host.Volumes, source) })
}
