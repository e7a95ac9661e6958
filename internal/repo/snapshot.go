package repo

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"
	"time"

	"github.com/holdfast/holdfast/internal/repo/backend"
)

// Snapshot is a root tree at a time. restic gives a snapshot a new ID when it tags or copies it,
// so lasting references belong in Tags.
type Snapshot struct {
	ID       ID        `json:"-"`
	Time     time.Time `json:"time"`
	Tree     ID        `json:"tree"`
	Paths    []string  `json:"paths"`
	Hostname string    `json:"hostname,omitempty"`
	Tags     []string  `json:"tags,omitempty"`
}

// Tag returns the value of the tag key=value.
func (s Snapshot) Tag(key string) (value string, ok bool) {
	for _, tag := range s.Tags {
		if value, ok := strings.CutPrefix(tag, key+"="); ok {
			return value, true
		}
	}
	return "", false
}

// Snapshot loads one snapshot, or fails with ErrNotFound or ErrDamaged.
func (r *Repo) Snapshot(ctx context.Context, id ID) (Snapshot, error) {
	s, err := loadJSON[Snapshot](ctx, r, backend.Snapshot, id)
	if errors.Is(err, fs.ErrNotExist) {
		err = fmt.Errorf("snapshot %s: %w", id.Short(), ErrNotFound)
	} else if err == nil && s.Tree.IsZero() {
		err = fmt.Errorf("%w: snapshot %s has no tree", ErrDamaged, id.Short())
	}
	s.ID = id
	return s, err
}

// Snapshots returns the snapshots, oldest first, and the IDs of those whose files are damaged.
// It reads no index.
func (r *Repo) Snapshots(ctx context.Context) (snapshots []Snapshot, damaged []ID, err error) {
	ids, err := listIDs(ctx, r.be, backend.Snapshot)
	if err != nil {
		return nil, nil, err
	}
	loaded, failures := make([]Snapshot, len(ids)), make([]error, len(ids))
	err = each(ctx, r, ids, func(i int, id ID) error {
		if loaded[i], failures[i] = r.Snapshot(ctx, id); errors.Is(failures[i], ErrDamaged) || errors.Is(failures[i], ErrNotFound) {
			return nil
		}
		return failures[i]
	})
	if err != nil {
		return nil, nil, err
	}
	for i, err := range failures {
		if err == nil {
			snapshots = append(snapshots, loaded[i])
		} else if errors.Is(err, ErrDamaged) {
			damaged = append(damaged, ids[i])
		}
	}
	slices.SortStableFunc(snapshots, func(a, b Snapshot) int { return a.Time.Compare(b.Time) })
	return snapshots, damaged, nil
}

// Forget deletes snapshots, damaged ones included. Prune then frees their space.
func (r *Repo) Forget(ctx context.Context, ids ...ID) error {
	if len(ids) == 0 {
		return nil
	}
	return r.lock.alone(ctx, func() error { return remove(ctx, r.be, backend.Snapshot, ids...) })
}
