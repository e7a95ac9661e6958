// Package backend stores a repository's files. It knows their names and nothing of their content.
package backend

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"syscall"
	"time"
)

// Kind is a class of repository file, and the name of its folder.
type Kind string

// The kinds of file. All but Damage and Note are restic's, which ignores those two.
const (
	Config   Kind = "config" // one file, whose name is ""
	Key      Kind = "keys"
	Pack     Kind = "data"
	Index    Kind = "index"
	Snapshot Kind = "snapshots"
	Lock     Kind = "locks"
	Damage   Kind = "damaged"
	Note     Kind = "notes"
)

// ErrNoSpace means that a write did not fit, or would have broken the free-space reserve.
var ErrNoSpace = errors.New("not enough free space")

// IsLoss reports whether a read failed because the bytes are gone.
func IsLoss(err error) bool {
	return errors.Is(err, fs.ErrNotExist) || errors.Is(err, io.EOF) ||
		errors.Is(err, syscall.EIO) || errors.Is(err, syscall.EBADMSG)
}

// File describes one stored file.
type File struct {
	Name    string
	Size    int64
	ModTime time.Time
}

// Backend is a store of files that never change. It is safe for concurrent use, and a listing
// shows every Save that has returned. A file that is absent yields fs.ErrNotExist.
type Backend interface {
	// Save stores a whole file durably, or nothing. After an error the file may exist.
	Save(ctx context.Context, kind Kind, name string, data []byte) error
	// Load returns a whole file.
	Load(ctx context.Context, kind Kind, name string) ([]byte, error)
	// ReadAt fills p from a pack, or fails; with io.EOF if the pack is too short.
	ReadAt(ctx context.Context, pack string, p []byte, offset int64) error
	// List returns the files of a kind, in no order.
	List(ctx context.Context, kind Kind) ([]File, error)
	// Remove deletes files durably. It needs no free space, and absent files are no error.
	Remove(ctx context.Context, kind Kind, names ...string) error
	// Sweep deletes what interrupted Saves left. No Save may be running.
	Sweep(ctx context.Context) error
	// Free returns how many more bytes fit.
	Free(ctx context.Context) (int64, error)
	Close() error
}
