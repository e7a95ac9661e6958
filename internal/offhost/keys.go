package offhost

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/holdfast/holdfast/internal/point"
	"github.com/holdfast/holdfast/internal/repo"
	"github.com/holdfast/holdfast/internal/repo/format"
)

// Each of a stack's keys is a snapshot with one file. No pull takes it into a vault.
const keyTag, keyFile = "stack-key", "stack.key"

// Keys returns those of a stack's keys that can be read. A destination that has lost one still gives the data.
func (d *Destination) Keys(ctx context.Context, stack string) (keys []point.StackKey, err error) {
	all, _, err := d.repo.Snapshots(ctx)
	if err != nil {
		return nil, d.explain(err)
	}
	for _, s := range all {
		if of, tagged := s.Tag(keyTag); !tagged || of != stack {
			continue
		}
		if key, err := d.readKey(ctx, s); err == nil {
			keys = append(keys, key)
		} else if !errors.Is(err, repo.ErrDamaged) && !errors.Is(err, repo.ErrNotFound) {
			return nil, d.explain(err)
		}
	}
	return keys, nil
}

func (d *Destination) readKey(ctx context.Context, s repo.Snapshot) (key point.StackKey, err error) {
	file, err := d.repo.Lookup(ctx, s.Tree, keyFile)
	if err != nil {
		return key, err
	} else if len(file.Content) != 1 || file.Size != int64(len(key)) {
		return key, fmt.Errorf("%w: snapshot %s holds no key", repo.ErrDamaged, s.ID.Short())
	}
	data, err := d.repo.LoadBlob(ctx, nil, format.DataBlob, file.Content[0])
	copy(key[:], data)
	return key, err
}

// keepKeys adds the keys that the destination lacks. The caller holds the lock.
func (d *Destination) keepKeys(ctx context.Context, stack string) error {
	if len(d.StackKeys) == 0 {
		return nil
	}
	kept, err := d.Keys(ctx, stack)
	for _, key := range d.StackKeys {
		if err == nil && !slices.Contains(kept, key) {
			err = d.explain(d.writeKey(ctx, stack, key))
		}
	}
	return err
}

func (d *Destination) writeKey(ctx context.Context, stack string, key point.StackKey) (err error) {
	w, err := d.repo.NewWriter(ctx)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, w.Close()) }()
	blob, err := w.SaveBlob(ctx, format.DataBlob, key[:])
	if err != nil {
		return err
	}
	// With a path of its own it is the last of its group, which `restic forget` keeps.
	s := repo.Snapshot{Time: time.Now().UTC(), Hostname: "holdfast", Paths: []string{"/" + key.ID()}, Tags: []string{keyTag + "=" + stack}}
	if s.Tree, err = w.SaveTree(ctx, []format.Node{{Name: keyFile, Type: format.File, Perm: 0o600, ModTime: s.Time, Size: int64(len(key)), Content: []repo.ID{blob}}}); err != nil {
		return err
	}
	_, err = w.Commit(ctx, s)
	return err
}
