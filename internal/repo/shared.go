package repo

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/holdfast/holdfast/internal/repo/backend"
	"github.com/holdfast/holdfast/internal/repo/format"
)

var errContested = errors.New("there are key files that do not belong together, and no repository; if no other host is making one there, remove them from keys/")

// Exists reports whether there is a repository to open, which needs no password.
func Exists(ctx context.Context, be backend.Backend) (bool, error) {
	_, err := loadConfig(ctx, be)
	if errors.Is(err, ErrNoRepository) {
		return false, nil
	}
	return err == nil, err
}

// InitShared creates a repository under a password that a person chose, and opens it. If others do
// so at the same time, all end up in the same one.
//
// It needs no conditional write, which not all storage has. Each maker writes a key file and then
// lists them, and goes on only if all hold its own master key. Of any two that go on, one has seen
// the other's file, so they have the same key, and it does not matter whose config stays.
func InitShared(ctx context.Context, be backend.Backend, password string, opts Options) (*Repo, error) {
	const tries = 6
	for try := 1; ; try++ {
		if r, err := Open(ctx, be, password, opts); !errors.Is(err, ErrNoRepository) {
			return r, err
		}
		key, err := proposeKey(ctx, be, password)
		if errors.Is(err, errContested) && try < tries {
			time.Sleep(rand.N(time.Duration(try) * 500 * time.Millisecond))
			continue
		} else if err != nil {
			return nil, err
		}
		if err := saveConfig(ctx, be, key); err != nil {
			return nil, err
		}
		sealed, err := loadConfig(ctx, be)
		if err != nil {
			return nil, err
		}
		return openWith(ctx, be, key, sealed, opts)
	}
}

// proposeKey saves a key file, for the master key of those that are there or else for a new one.
func proposeKey(ctx context.Context, be backend.Backend, password string) (*format.Key, error) {
	before, err := listIDs(ctx, be, backend.Key)
	if err != nil {
		return nil, err
	}
	key := format.NewKey()
	for i, id := range before {
		data, err := be.Load(ctx, backend.Key, id.String())
		if errors.Is(err, fs.ErrNotExist) {
			return nil, errContested
		} else if err != nil {
			return nil, err
		}
		found, err := format.OpenKeyFile(data, password)
		if err != nil {
			return nil, ErrPassword
		} else if i > 0 && !found.Equal(key) {
			return nil, errContested
		}
		key = found
	}
	file, err := key.File(password, format.Strong)
	if err != nil {
		return nil, err
	}
	mine := format.Hash(file)
	if err = be.Save(ctx, backend.Key, mine.String(), file); err != nil {
		return nil, fmt.Errorf("save key: %w", err)
	}
	after, err := listIDs(ctx, be, backend.Key)
	if err == nil && slices.ContainsFunc(after, func(id ID) bool { return id != mine && !slices.Contains(before, id) }) {
		err = errContested
	}
	if err != nil {
		// restic would stop at a key that opens and then fits nothing.
		if failure := remove(context.WithoutCancel(ctx), be, backend.Key, mine); failure != nil {
			return nil, failure
		}
	}
	return key, err
}
