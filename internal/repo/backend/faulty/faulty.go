// Package faulty wraps a backend so that tests can fail it, kill it or fill it up.
package faulty

import (
	"context"
	"errors"
	"sync"

	"github.com/holdfast/holdfast/internal/repo/backend"
)

// ErrInjected is the failure that a Backend injects.
var ErrInjected = errors.New("injected failure")

// Mode says what happens at the chosen operation.
type Mode string

// The modes.
const (
	Fail      Mode = "fail"       // it fails and does nothing
	FailAfter Mode = "fail after" // it takes effect and then fails
	Kill      Mode = "kill"       // it and all later ones fail and do nothing
)

// Modes lists every Mode.
var Modes = []Mode{Fail, FailAfter, Kill}

// Backend counts operations, and each file of a Remove as one.
type Backend struct {
	backend.Backend
	Mode  Mode
	At    int   // the operation to fail, from 1; 0 for none
	Limit int64 // the size of the disk; 0 for the real one

	mu    sync.Mutex
	count int
}

// Reached reports whether the chosen operation came.
func (b *Backend) Reached() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.count >= b.At
}

func (b *Backend) do(op func() error) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.count++
	switch {
	case b.At == 0 || b.count < b.At || b.count > b.At && b.Mode != Kill:
		return op()
	case b.Mode == FailAfter:
		return errors.Join(ErrInjected, op())
	}
	return ErrInjected
}

// Save implements backend.Backend.
func (b *Backend) Save(ctx context.Context, kind backend.Kind, name string, data []byte) error {
	return b.do(func() error {
		if free, err := b.Free(ctx); err != nil || free < int64(len(data)) {
			return errors.Join(backend.ErrNoSpace, err)
		}
		return b.Backend.Save(ctx, kind, name, data)
	})
}

// Load implements backend.Backend.
func (b *Backend) Load(ctx context.Context, kind backend.Kind, name string) (data []byte, err error) {
	err = b.do(func() (err error) {
		data, err = b.Backend.Load(ctx, kind, name)
		return err
	})
	return data, err
}

// ReadAt implements backend.Backend.
func (b *Backend) ReadAt(ctx context.Context, pack string, p []byte, offset int64) error {
	return b.do(func() error { return b.Backend.ReadAt(ctx, pack, p, offset) })
}

// List implements backend.Backend.
func (b *Backend) List(ctx context.Context, kind backend.Kind) (files []backend.File, err error) {
	err = b.do(func() (err error) {
		files, err = b.Backend.List(ctx, kind)
		return err
	})
	return files, err
}

// Remove implements backend.Backend.
func (b *Backend) Remove(ctx context.Context, kind backend.Kind, names ...string) error {
	for _, name := range names {
		if err := b.do(func() error { return b.Backend.Remove(ctx, kind, name) }); err != nil {
			return err
		}
	}
	return nil
}

// Free implements backend.Backend.
func (b *Backend) Free(ctx context.Context) (int64, error) {
	if b.Limit == 0 {
		return b.Backend.Free(ctx)
	}
	used, err := Used(ctx, b.Backend)
	return max(b.Limit-used, 0), err
}

// Used adds up a backend's packs, indexes and snapshots.
func Used(ctx context.Context, be backend.Backend) (used int64, err error) {
	for _, kind := range []backend.Kind{backend.Pack, backend.Index, backend.Snapshot} {
		files, err := be.List(ctx, kind)
		if err != nil {
			return 0, err
		}
		for _, f := range files {
			used += f.Size
		}
	}
	return used, nil
}
