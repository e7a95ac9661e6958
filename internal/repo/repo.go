// Package repo reads and writes repositories in restic's format, version 2.
//
// Init or Open one, then either read it (Snapshots, LoadTree, LoadBlob, Verify), add to it
// (NewWriter) or shrink it (Forget, Prune). The caller must ensure that at most one Repo is open
// for writing at a time; restic's own locks keep restic and this package apart.
//
// The invariant behind every order of writes: a snapshot's blobs are in durable packs, and those
// are in a durable index, from before the snapshot exists until after it is gone.
package repo

import (
	"context"
	"crypto/rand"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"sync"

	"github.com/holdfast/holdfast/internal/repo/backend"
	"github.com/holdfast/holdfast/internal/repo/format"
)

// ID names a snapshot, a blob or any other file of a repository.
type ID = format.ID

// ParseID reads the 64 hex digits of an ID.
func ParseID(s string) (ID, error) { return format.ParseID(s) }

var (
	// ErrNoRepository means that the backend holds no repository, nor the remains of one.
	ErrNoRepository = errors.New("no repository")
	// ErrExists is Init's answer to a backend that holds a repository.
	ErrExists = errors.New("a repository exists already")
	// ErrPassword means that no key file opens with the password.
	ErrPassword = errors.New("wrong password, or a damaged key file")
	// ErrLocked means that restic is using the repository in a way that conflicts.
	ErrLocked = errors.New("the repository is locked")
	// ErrReadOnly answers a change to a repository that was not opened for writing.
	ErrReadOnly = errors.New("the repository is open for reading only")
	// ErrNotFound means that a snapshot, or a path in one, does not exist.
	ErrNotFound = errors.New("not found")
	// ErrDamaged means that something the repository should hold is missing or corrupt.
	ErrDamaged = errors.New("the repository is damaged")
	// ErrUncertain means that a commit failed at a point where the snapshot may exist. If it does, it is whole.
	ErrUncertain = errors.New("the snapshot may or may not have been saved")
	// ErrNoSpace means that a write did not fit above Options.Reserve.
	ErrNoSpace = backend.ErrNoSpace
)

const (
	minPassword = 32
	// polynomial is irreducible and of degree 53. Only `restic backup` uses it.
	polynomial = "25b468838dcb75"
)

// Options says how to open a repository.
type Options struct {
	// Write takes a restic lock and allows changes. Without it nothing at all is written.
	Write bool
	// Reserve is the free space, in bytes, that new data must leave.
	Reserve int64
}

// Progress says how far an operation is. Totals may grow while it runs.
type Progress struct {
	Bytes, TotalBytes int64
	Files, TotalFiles int64
}

// Repo is an open repository. It is safe for concurrent use, except for Prune, Verify and Close.
type Repo struct {
	be   backend.Backend
	key  *format.Key
	id   string
	opts Options
	lock *lock // nil when read-only

	indexMu sync.Mutex
	index   *index // nil until needed

	batchMu sync.Mutex
	batch   *batch // shared by the open Writers
}

type config struct {
	Version    int    `json:"version"`
	ID         string `json:"id"`
	Polynomial string `json:"chunker_polynomial"`
}

// Init creates a repository and opens it for writing. The password is barely stretched, so it
// must be generated: at least 32 hex digits.
func Init(ctx context.Context, be backend.Backend, password string, opts Options) (*Repo, error) {
	if _, err := hex.DecodeString(password); err != nil || len(password) < minPassword {
		return nil, fmt.Errorf("the password must be at least %d generated hex digits", minPassword)
	}
	if _, err := loadConfig(ctx, be); err == nil {
		return nil, ErrExists
	} else if !errors.Is(err, ErrNoRepository) {
		return nil, err
	}
	// The key of an interrupted Init would open with the password and then fit nothing.
	leftovers, err := listIDs(ctx, be, backend.Key)
	if err != nil {
		return nil, err
	}
	if err := remove(ctx, be, backend.Key, leftovers...); err != nil {
		return nil, err
	}
	key, keyFile, err := format.NewKeyFile(password)
	if err != nil {
		return nil, err
	}
	if err := be.Save(ctx, backend.Key, format.Hash(keyFile).String(), keyFile); err != nil {
		return nil, fmt.Errorf("save key: %w", err)
	}
	plain, err := json.Marshal(config{2, format.Hash([]byte(rand.Text())).String(), polynomial})
	if err != nil {
		return nil, err
	}
	if err := be.Save(ctx, backend.Config, "", key.Seal(nil, plain)); err != nil {
		return nil, fmt.Errorf("save config: %w", err)
	}
	opts.Write = true
	return Open(ctx, be, password, opts)
}

// Open opens a repository. It reads no index until one is needed.
func Open(ctx context.Context, be backend.Backend, password string, opts Options) (*Repo, error) {
	sealed, err := loadConfig(ctx, be)
	if err != nil {
		return nil, err
	}
	r := &Repo{be: be, opts: opts}
	if r.key, err = findKey(ctx, be, password); err != nil {
		return nil, err
	}
	var cfg config
	plain, err := r.key.OpenFile(sealed)
	if err == nil {
		err = json.Unmarshal(plain, &cfg)
	}
	if err != nil {
		return nil, fmt.Errorf("%w: config: %w", ErrDamaged, err)
	}
	if cfg.Version != 2 {
		return nil, fmt.Errorf("repository format %d is not supported", cfg.Version)
	}
	r.id = cfg.ID
	if opts.Write {
		if err := be.Sweep(ctx); err != nil {
			return nil, fmt.Errorf("remove temporary files: %w", err)
		}
		if r.lock, err = newLock(ctx, r); err != nil {
			return nil, err
		}
	}
	return r, nil
}

// loadConfig tells a place that never held a repository from one that has lost its config.
func loadConfig(ctx context.Context, be backend.Backend) ([]byte, error) {
	sealed, err := be.Load(ctx, backend.Config, "")
	if !errors.Is(err, fs.ErrNotExist) {
		return sealed, err
	}
	for _, kind := range []backend.Kind{backend.Snapshot, backend.Index, backend.Pack} {
		if ids, err := listIDs(ctx, be, kind); err != nil {
			return nil, err
		} else if len(ids) > 0 {
			return nil, fmt.Errorf("%w: config is missing", ErrDamaged)
		}
	}
	return nil, ErrNoRepository
}

func findKey(ctx context.Context, be backend.Backend, password string) (*format.Key, error) {
	ids, err := listIDs(ctx, be, backend.Key)
	if err != nil {
		return nil, err
	}
	if len(ids) == 0 {
		return nil, fmt.Errorf("%w: no key file", ErrDamaged)
	}
	failure := ErrPassword
	for _, id := range ids {
		data, err := be.Load(ctx, backend.Key, id.String())
		if err != nil {
			failure = err
		} else if key, err := format.OpenKeyFile(data, password); err == nil {
			return key, nil
		}
	}
	return nil, failure
}

// ID returns the random name that the repository was given at birth.
func (r *Repo) ID() string { return r.id }

// Reserve returns Options.Reserve.
func (r *Repo) Reserve() int64 { return r.opts.Reserve }

// Room returns how many bytes can be added before the reserve is reached.
func (r *Repo) Room(ctx context.Context) (int64, error) {
	free, err := r.be.Free(ctx)
	return max(free-r.opts.Reserve, 0), err
}

// Close records the damage that reads came across, and releases the lock and the backend.
func (r *Repo) Close() error {
	var err error
	if r.lock != nil {
		ctx := context.Background()
		err = errors.Join(r.saveDamage(ctx), r.lock.release(ctx))
		r.lock = nil
	}
	return errors.Join(err, r.be.Close())
}
