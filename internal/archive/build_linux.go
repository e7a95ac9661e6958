package archive

import (
	"context"
	"fmt"

	"github.com/zeebo/xxh3"

	"github.com/holdfast/holdfast/internal/archive/crew"
	"github.com/holdfast/holdfast/internal/archive/cut"
	"github.com/holdfast/holdfast/internal/archive/memo"
	"github.com/holdfast/holdfast/internal/repo/format"
)

func contentOf(chunks []memo.Chunk) []format.ID {
	ids := make([]format.ID, len(chunks))
	for i := range chunks {
		ids[i] = chunks[i].ID
	}
	return ids
}

func lengthOf(chunks []memo.Chunk) (length int64) {
	for i := range chunks {
		length += int64(chunks[i].Length)
	}
	return length
}

// nodesOf returns the stored form of a directory's entries, of which none is pending.
func nodesOf(t *tree, d *memo.Dir, entries []memo.Entry) []format.Node {
	nodes := make([]format.Node, len(entries))
	for i := range entries {
		n := &nodes[i]
		*n = entries[i].Node
		if n.Content = contentOf(entries[i].Chunks); n.Links > 1 {
			n.DeviceID ^= xxh3.HashString(t.Name) >> 16 // restic must not link across sources
		}
		if child := d.Child(n.Name); child != nil && n.Type == format.Dir {
			n.Subtree = child.Tree
		}
	}
	return nodes
}

func (c *Capture) saveTree(ctx context.Context, t *tree, d *memo.Dir, entries []memo.Entry) error {
	id, err := c.writer.SaveTree(ctx, nodesOf(t, d, entries))
	if err != nil {
		return fmt.Errorf("store directory %q of %s: %w", d.Name, t.Name, err)
	}
	t.cache.SetTree(d, id)
	return nil
}

// builder stores what is left of one source after Final.
type builder struct {
	*Capture
	tree   *tree
	cutter *cut.Cutter
}

// buildAll stores every source and enters it in the draft.
func (c *Capture) buildAll(ctx context.Context) error {
	var done counter
	defer watch(ctx, c.opts.Progress, &done, nil)()
	return crew.Run(ctx, func(ctx context.Context, team *crew.Crew) error {
		return team.Range(len(c.trees), func(i int) error {
			t := c.trees[i]
			b := builder{c, t, c.cutter(ctx, team, t.cache.Key)}
			b.cutter.Read = func(n int64) { done.add(n, 0) }
			entries, err := b.resolve(ctx, t.cache.Top)
			if err != nil {
				return err
			}
			c.mu.Lock()
			defer c.mu.Unlock()
			return c.draft.put(VolumesDir+"/"+t.Name, nodesOf(t, t.cache.Top, entries)[0])
		})
	})
}

// resolve stores all that is under a directory, and returns its entries.
func (b *builder) resolve(ctx context.Context, d *memo.Dir) ([]memo.Entry, error) {
	team, cache := b.cutter.Crew, b.tree.cache
	err := team.Range(len(d.Dirs), func(i int) error {
		child := d.Dirs[i]
		if !child.Tree.IsZero() {
			return nil
		}
		entries, err := b.resolve(ctx, child)
		if err != nil {
			return err
		}
		return b.saveTree(ctx, b.tree, child, entries)
	})
	if err != nil {
		return nil, err
	}
	entries, err := cache.Entries(d, b.listings)
	if err != nil {
		return nil, err
	}
	var pending []*memo.Entry
	for i := range entries {
		if entries[i].Pending() {
			pending = append(pending, &entries[i])
		}
	}
	if err := team.Range(len(pending), func(i int) error { return b.store(pending[i]) }); err != nil || len(pending) == 0 {
		return entries, err
	}
	return entries, cache.Remember(d, entries, b.listings)
}

// store moves a file's content from its clone, and from the stash, into the repository.
func (b *builder) store(e *memo.Entry) (err error) {
	if e.Clone != 0 {
		if e.Chunks, err = b.cutter.File(b.clones[e.Clone-1], e.Chunks); err != nil {
			return err
		}
		e.Size, e.Clone = lengthOf(e.Chunks), 0
	}
	return b.cutter.Crew.Range(len(e.Chunks), func(i int) error {
		chunk := &e.Chunks[i]
		if chunk.Stash == 0 {
			return nil
		}
		buf := crew.Borrow()
		defer buf.Return()
		data, err := b.stash.Get(buf[:chunk.Length], chunk.Stash)
		if err != nil {
			return err
		}
		if b.cutter.Key.Sum(data) != chunk.Sum {
			return fmt.Errorf("a block of %q was corrupted in the spool", e.Name)
		}
		chunk.Stash = 0
		b.cutter.Read(int64(len(data)))
		return b.cutter.Keep(data, chunk)
	})
}
