package repo

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"runtime"

	"golang.org/x/sync/errgroup"

	"github.com/holdfast/holdfast/internal/repo/backend"
	"github.com/holdfast/holdfast/internal/repo/format"
)

// listFiles returns the files of a kind whose names are IDs. Like restic, it ignores the others.
func listFiles(ctx context.Context, be backend.Backend, kind backend.Kind) (map[ID]backend.File, error) {
	files, err := be.List(ctx, kind)
	if err != nil {
		return nil, fmt.Errorf("list %s: %w", kind, err)
	}
	byID := make(map[ID]backend.File, len(files))
	for _, f := range files {
		if id, err := ParseID(f.Name); err == nil && id.String() == f.Name {
			byID[id] = f
		}
	}
	return byID, nil
}

func listIDs(ctx context.Context, be backend.Backend, kind backend.Kind) ([]ID, error) {
	files, err := listFiles(ctx, be, kind)
	return sortedIDs(files), err
}

func remove(ctx context.Context, be backend.Backend, kind backend.Kind, ids ...ID) error {
	if len(ids) == 0 {
		return nil
	}
	names := make([]string, len(ids))
	for i, id := range ids {
		names[i] = id.String()
	}
	if err := be.Remove(ctx, kind, names...); err != nil {
		return fmt.Errorf("remove from %s: %w", kind, err)
	}
	return nil
}

// saveFile seals and stores JSON. It returns the ID even with an error, when the file may exist.
func (r *Repo) saveFile(ctx context.Context, kind backend.Kind, plain []byte) (ID, error) {
	sealed := r.key.SealFile(plain)
	id := format.Hash(sealed)
	if err := r.be.Save(ctx, kind, id.String(), sealed); err != nil {
		return id, fmt.Errorf("save to %s: %w", kind, err)
	}
	return id, nil
}

func saveJSON[T any](ctx context.Context, r *Repo, kind backend.Kind, value T) (ID, error) {
	plain, err := json.Marshal(value)
	if err != nil {
		return ID{}, err
	}
	return r.saveFile(ctx, kind, plain)
}

// loadFile hands a file's JSON to decode. A file that is bad, unlike one that could not be
// reached, yields ErrDamaged.
func (r *Repo) loadFile(ctx context.Context, kind backend.Kind, id ID, decode func([]byte) error) error {
	data, err := r.be.Load(ctx, kind, id.String())
	switch {
	case errors.Is(err, fs.ErrNotExist) || err != nil && !backend.IsLoss(err):
		return err
	case err != nil:
	case format.Hash(data) != id:
		err = errors.New("content does not match its name")
	default:
		if data, err = r.key.OpenFile(data); err == nil {
			err = decode(data)
		}
	}
	if err != nil {
		return fmt.Errorf("%w: %s/%s: %w", ErrDamaged, kind, id, err)
	}
	return nil
}

func loadJSON[T any](ctx context.Context, r *Repo, kind backend.Kind, id ID) (value T, err error) {
	err = r.loadFile(ctx, kind, id, func(plain []byte) error { return json.Unmarshal(plain, &value) })
	return value, err
}

// farRequests is how many requests a Far repository has in flight. Each may hold a pack in memory.
const farRequests = 4

// each calls f for every item, as many at a time as suits r, until one fails.
func each[T any](ctx context.Context, r *Repo, items []T, f func(i int, item T) error) error {
	g, running := errgroup.WithContext(ctx)
	if r.opts.Far {
		g.SetLimit(farRequests)
	} else {
		g.SetLimit(min(max(runtime.GOMAXPROCS(0), 2), 4))
	}
	for i, item := range items {
		if running.Err() == nil {
			g.Go(func() error { return f(i, item) })
		}
	}
	if err := g.Wait(); err != nil {
		return err
	}
	return ctx.Err()
}
