// Package repo reads and writes repositories in restic's format, version 2.
//
// Init or Open one, then either read it (Snapshots, LoadTree, LoadBlob, Verify), add to it
// (NewWriter, NewCopier) or shrink it (Forget, Prune). Unless it is Shared, the caller must ensure that at
// most one Repo is open for writing at a time; restic's own locks keep restic and this package apart.
//
// The invariant behind every order of writes: a snapshot's blobs are in durable packs, and those
// are in a durable index, from before the snapshot exists until after it is gone.
package repo

import (
	"context"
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
	// ErrLocked means that another program is using the repository in a way that conflicts.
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
	// Shared means that other Holdfasts write at the same time, so their locks and temporary files count.
	Shared bool
	// Far means that each request is slow. More are then made at once, and trees are fetched by the pack.
	Far bool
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

	trees treeCache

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
	if err := saveConfig(ctx, be, key); err != nil {
		return nil, err
	}
	opts.Write = true
	return Open(ctx, be, password, opts)
}

func saveConfig(ctx context.Context, be backend.Backend, key *format.Key) error {
	// Made from the key, so that all who finish one InitShared agree on it.
	plain, err := json.Marshal(config{2, key.Name().String(), polynomial})
	if err != nil {
		return err
	}
	if err := be.Save(ctx, backend.Config, "", key.Seal(nil, plain)); err != nil {
		return fmt.Errorf("save config: %w", err)
	}
	return nil
}

// Open opens a repository. It reads no index until one is needed.
func Open(ctx context.Context, be backend.Backend, password string, opts Options) (*Repo, error) {
	sealed, err := loadConfig(ctx, be)
	if err != nil {
		return nil, err
	}
	key, err := findKey(ctx, be, password, sealed)
	if err != nil {
		return nil, err
	}
	return openWith(ctx, be, key, sealed, opts)
}

func openWith(ctx context.Context, be backend.Backend, key *format.Key, sealedConfig []byte, opts Options) (*Repo, error) {
	var cfg config
	plain, err := key.OpenFile(sealedConfig)
	if err == nil {
		err = json.Unmarshal(plain, &cfg)
	}
	if err != nil {
		return nil, fmt.Errorf("%w: config: %w", ErrDamaged, err)
	}
	if cfg.Version != 2 {
		return nil, fmt.Errorf("repository format %d is not supported", cfg.Version)
	}
	r := &Repo{be: be, key: key, id: cfg.ID, opts: opts}
	if opts.Write {
		if err := r.Lock(ctx); err != nil {
			return nil, err
		}
	}
	return r, nil
}

// Lock makes a repository writable, as Options.Write does. It must not be in use meanwhile.
func (r *Repo) Lock(ctx context.Context) (err error) {
	if r.lock != nil {
		return nil
	}
	if !r.opts.Shared {
		if err := r.be.Sweep(ctx); err != nil {
			return fmt.Errorf("remove temporary files: %w", err)
		}
	}
	r.index = nil // a prune may have run since it was read
	r.lock, err = newLock(ctx, r)
	return err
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
		} else if len(ids) == 0 {
			continue
		}
		// Another may have made the repository just now.
		if sealed, err = be.Load(ctx, backend.Config, ""); errors.Is(err, fs.ErrNotExist) {
			err = fmt.Errorf("%w: config is missing", ErrDamaged)
		}
		return sealed, err
	}
	return nil, ErrNoRepository
}

// findKey returns the key that the password yields. Of several, it takes one that fits the config.
func findKey(ctx context.Context, be backend.Backend, password string, sealedConfig []byte) (*format.Key, error) {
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
		} else if key, err := format.OpenKeyFile(data, password); err != nil {
			continue
		} else if err := key.Check(sealedConfig); err != nil {
			failure = fmt.Errorf("%w: config: %w", ErrDamaged, err)
		} else {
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

// Unlock records the damage that reads came across, and makes the repository read-only.
func (r *Repo) Unlock() (err error) {
	if r.lock != nil {
		ctx := context.Background()
		err = errors.Join(r.saveDamage(ctx), r.lock.release(ctx))
		r.lock = nil
	}
	return err
}

// Close unlocks the repository, and releases the backend.
func (r *Repo) Close() error { return errors.Join(r.Unlock(), r.trees.close(), r.be.Close()) }
