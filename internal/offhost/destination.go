// Package offhost keeps copies of restore points in a destination: an ordinary restic repository
// under the user's password, which several projects and hosts may share. It knows no engine.
package offhost

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"syscall"
	"time"

	"github.com/holdfast/holdfast/internal/fault"
	"github.com/holdfast/holdfast/internal/point"
	"github.com/holdfast/holdfast/internal/repo"
	"github.com/holdfast/holdfast/internal/repo/backend"
)

// Options says how to open a destination.
type Options struct {
	Address Address
	// Password is asked for once. fresh says that it is for a new repository.
	Password func(fresh bool) (string, error)
	// LockWait bounds the wait for another program.
	LockWait time.Duration
	// StackKeys go ahead of the points of a stack's part that are pushed.
	StackKeys []point.StackKey
	// Say and Progress report what is being done.
	Say      func(text string)
	Progress func(repo.Progress)
}

// Destination is an open destination. It must be closed.
type Destination struct {
	Options
	be   backend.Backend
	repo *repo.Repo // nil while there is none
}

// Open opens the destination's repository, if there is one, and changes nothing. ctx must last as
// long as the Destination.
func Open(ctx context.Context, o Options) (*Destination, error) {
	be, err := o.Address.backend(ctx)
	if err != nil {
		return nil, err
	}
	d := &Destination{Options: o, be: be}
	exists, err := repo.Exists(ctx, be)
	if exists {
		err = d.unlock(ctx, repo.Open, false)
	}
	if err != nil {
		return nil, errors.Join(d.explain(err), be.Close())
	}
	return d, nil
}

func (d *Destination) unlock(ctx context.Context, open func(context.Context, backend.Backend, string, repo.Options) (*repo.Repo, error), fresh bool) error {
	password, err := d.Password(fresh)
	if err == nil {
		d.repo, err = open(ctx, d.be, password, repo.Options{Shared: true, Far: d.Address.folder == ""})
	}
	return err
}

// Exists reports whether there is a repository.
func (d *Destination) Exists() bool { return d.repo != nil }

// Close releases the lock, if one was taken.
func (d *Destination) Close() error {
	if d.repo == nil {
		return d.be.Close()
	}
	return d.repo.Close()
}

func (d *Destination) explain(err error) error {
	switch {
	case err == nil, errors.Is(err, fault.ErrInput):
		return err
	case errors.Is(err, repo.ErrPassword):
		return fault.Inputf("the password does not open %s", d.Address)
	}
	return fmt.Errorf("%s: %w", d.Address, err)
}

func (d *Destination) require() error {
	if d.repo == nil {
		return fault.Inputf("there is no repository at %s", d.Address)
	}
	return nil
}

// patiently repeats work that another program's lock keeps from starting.
func (d *Destination) patiently(ctx context.Context, work func() error) error {
	deadline := time.Now().Add(d.LockWait)
	for first := true; ; first = false {
		err := work()
		if !errors.Is(err, repo.ErrLocked) {
			return err
		} else if !time.Now().Before(deadline) {
			return fault.Refuse(fault.Refusal{
				Code: fault.Locked, Subject: d.Address.String(), Cause: fmt.Sprintf("%s: %v", d.Address, err),
				WaysOut: []fault.WayOut{{When: "To wait longer (a lock lapses 30 minutes after its holder dies)", Again: []string{"--lock-timeout", "35m"}}},
			})
		}
		if first {
			d.Say(fmt.Sprintf("Waiting up to %s, since %v", d.LockWait, err))
		}
		select {
		case <-time.After(min(time.Until(deadline), 2*time.Second+jitter())):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// jitter keeps two who wait for each other from trying in step.
func jitter() time.Duration { return rand.N(2 * time.Second) }

func (d *Destination) lock(ctx context.Context) error {
	return d.patiently(ctx, func() error { return d.repo.Lock(ctx) })
}

// Verify looks for damage in the whole repository, and records it there, so that the next push
// sends those bytes again. Where it may not write, it only looks.
func (d *Destination) Verify(ctx context.Context, options repo.VerifyOptions) (repo.Report, error) {
	if err := d.require(); err != nil {
		return repo.Report{}, err
	}
	if err := d.lock(ctx); errors.Is(err, fs.ErrPermission) || errors.Is(err, syscall.EROFS) {
		d.Say("The destination is read-only, so no damage is recorded there, and a prune at the same time would look like damage")
	} else if err != nil {
		return repo.Report{}, err
	}
	options.Progress = d.Progress
	return d.repo.Verify(ctx, options)
}
