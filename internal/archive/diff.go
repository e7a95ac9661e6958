package archive

import (
	"bytes"
	"context"
	"errors"
	"io"
	"slices"

	"github.com/holdfast/holdfast/internal/archive/fsys"
	"github.com/holdfast/holdfast/internal/repo"
	"github.com/holdfast/holdfast/internal/repo/format"
)

// Diff returns what happened at a path, such as "volumes/db" or "", between two snapshots.
// limit bounds the list; 0 means 100. It reads only the directories that differ.
func Diff(ctx context.Context, r *repo.Repo, from, to repo.ID, path string, limit int) (Changes, error) {
	var roots [2]*format.Node
	for i, id := range []repo.ID{from, to} {
		s, err := r.Snapshot(ctx, id)
		if err != nil {
			return Changes{}, err
		}
		roots[i], err = r.Lookup(ctx, s.Tree, path)
		if err != nil && (!errors.Is(err, repo.ErrNotFound) || i == 1 && roots[0] == nil) {
			return Changes{}, err
		}
	}
	d := differ{r, newTally(limit)}
	err := d.compare(ctx, "", roots[0], roots[1], 0)
	return d.tally.result(), err
}

type differ struct {
	repo  *repo.Repo
	tally *tally
}

// compare takes two nodes, of which one may be nil.
func (d differ) compare(ctx context.Context, path string, a, b *format.Node, depth int) error {
	change := Change{Path: path}
	switch {
	case b == nil:
		change = Change{Path: path, Kind: Removed, Dir: a.Type == format.Dir, Bytes: a.Size}
	case a == nil:
		change.Kind, change.Bytes = Added, b.Size
	case a.Type != b.Type || a.LinkTarget != b.LinkTarget || a.Device != b.Device:
		change.Kind, change.Bytes = Modified, b.Size
	default:
		same, fresh, err := d.content(ctx, a, b)
		if err != nil {
			return err
		}
		if !same {
			change.Kind, change.Bytes = Modified, fresh
		} else if !a.SameMetadata(b) {
			change.Kind = Metadata
		}
	}
	if change.Dir = change.Dir || b != nil && b.Type == format.Dir; change.Kind != "" {
		d.tally.add(change)
	}
	if a != nil && b != nil && a.Subtree == b.Subtree {
		return nil
	}
	return d.children(ctx, path, a, b, depth)
}

func (d differ) children(ctx context.Context, path string, a, b *format.Node, depth int) (err error) {
	var lists [2][]format.Node
	for i, n := range []*format.Node{a, b} {
		if n != nil && n.Type == format.Dir {
			if lists[i], err = loadChildren(ctx, d.repo, path, n, depth); err != nil {
				return err
			}
		}
	}
	for i := 0; i < len(lists[0]) && err == nil; i++ {
		old := &lists[0][i]
		err = d.compare(ctx, fsys.Join(path, old.Name), old, format.Find(lists[1], old.Name), depth+1)
	}
	for i := 0; i < len(lists[1]) && err == nil; i++ {
		if n := &lists[1][i]; format.Find(lists[0], n.Name) == nil {
			err = d.compare(ctx, fsys.Join(path, n.Name), nil, n, depth+1)
		}
	}
	return err
}

// content compares two files, and returns the bytes of b's blobs that a lacks.
func (d differ) content(ctx context.Context, a, b *format.Node) (same bool, fresh int64, err error) {
	if slices.Equal(a.Content, b.Content) {
		return true, 0, nil
	}
	had := make(map[repo.ID]bool, len(a.Content))
	for _, id := range a.Content {
		had[id] = true
	}
	for _, id := range b.Content {
		if !had[id] {
			size, err := d.repo.BlobSize(ctx, id)
			if err != nil {
				return false, 0, err
			}
			fresh += int64(size)
		}
	}
	if a.Size == b.Size {
		same, err = d.sameBytes(ctx, a, b)
	}
	return same, fresh, err
}

// sameBytes compares files of one size whose blobs differ, as they do if they were cut differently.
func (d differ) sameBytes(ctx context.Context, a, b *format.Node) (bool, error) {
	x, y := newContentReader(ctx, d.repo, a), newContentReader(ctx, d.repo, b)
	for len(x.ids) > 0 && len(y.ids) > 0 && x.ids[0] == y.ids[0] {
		size, err := d.repo.BlobSize(ctx, x.ids[0])
		if err != nil {
			return false, err
		}
		x.ids, y.ids, x.left, y.left = x.ids[1:], y.ids[1:], x.left-int64(size), y.left-int64(size)
	}
	p, q := make([]byte, 4096), make([]byte, 4096)
	for left := x.left; left > 0; left -= int64(len(p)) {
		p, q = p[:min(left, int64(len(p)))], q[:min(left, int64(len(p)))]
		_, errA := io.ReadFull(x, p)
		_, errB := io.ReadFull(y, q)
		if err := errors.Join(errA, errB); err != nil || !bytes.Equal(p, q) {
			return false, err
		}
	}
	return true, nil
}
