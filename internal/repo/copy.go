package repo

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"

	"github.com/holdfast/holdfast/internal/repo/format"
)

// Copier copies snapshots from one repository to another, which may have another key. Blobs are
// encrypted anew, but not compressed anew. It deletes nothing, not even after a failure: the packs
// that one Copier left are taken up by the next.
type Copier struct {
	from     *Repo
	to       *Writer
	progress *meter
	// whole holds the trees that the target is known to have with all that is below them.
	whole map[ID]bool
	// sealing makes all readers wait when the target is slow. Each would otherwise fill a pack of its own first.
	sealing sync.Mutex
}

// NewCopier returns a Copier into r, which must be closed. progress may be nil.
func (r *Repo) NewCopier(ctx context.Context, from *Repo, progress func(Progress)) (*Copier, error) {
	w, err := r.NewWriter(ctx)
	if err != nil {
		return nil, err
	}
	w.keep = true
	if err := r.adopt(ctx, w.batch.index); err != nil {
		return nil, errors.Join(err, w.Close())
	}
	return &Copier{from: from, to: w, progress: newMeter(progress, nil), whole: map[ID]bool{}}, nil
}

// Close ends the Copier.
func (c *Copier) Close() error { return c.to.Close() }

// Added returns the bytes that were stored so far.
func (c *Copier) Added() int64 { return c.to.Added() }

// Copy copies all that a snapshot needs, and then saves s itself, which may have other tags than
// the original. It fails with ErrDamaged if the source cannot give everything, and with
// ErrNotFound if the snapshot was forgotten there meanwhile; the Copier stays usable after both.
func (c *Copier) Copy(ctx context.Context, s Snapshot) (Snapshot, error) {
	if err := c.Mend(ctx, s); err != nil {
		return Snapshot{}, err
	}
	return c.to.Commit(ctx, s)
}

// Hurt reports whether the target shows signs of having lost something, so that Mend is worth its time.
func (c *Copier) Hurt() bool {
	x := c.to.batch.index
	x.mu.RLock()
	defer x.mu.RUnlock()
	return len(x.damaged) > 0 || len(x.badFiles) > 0 || slices.ContainsFunc(x.packs, func(p *packInfo) bool { return p.adopted || x.stored[p.id] != p.size })
}

// Mend is Copy for a snapshot that the target has already: it saves only the blobs that are not sound there.
func (c *Copier) Mend(ctx context.Context, s Snapshot) error {
	if err := c.Stage(ctx, s); err != nil {
		return err
	}
	return c.to.Flush(ctx)
}

// Stage does the bulk of a later Copy, and makes nothing durable. Snapshots that are staged together share their packs.
func (c *Copier) Stage(ctx context.Context, s Snapshot) error {
	err := c.transfer(ctx, s)
	if errors.Is(err, ErrDamaged) && c.from.lock == nil {
		// With no lock on the source, a prune may have moved the blobs, or deleted them.
		if _, err := c.from.Snapshot(ctx, s.ID); err != nil {
			return err
		}
		_ = c.from.dropIndex(ctx) // it writes nothing without a lock
		err = c.transfer(ctx, s)
	}
	return err
}

// wants is the blobs that the target lacks, as entries of the source's index.
type wants struct {
	mu      sync.Mutex
	entries []bool
	packs   map[*packInfo]bool
	bytes   int64
}

func (w *wants) add(x *index, at location) {
	w.mu.Lock()
	defer w.mu.Unlock()
	x.mu.RLock()
	defer x.mu.RUnlock()
	w.entries = append(w.entries, make([]bool, x.count-len(w.entries))...) // a search may have added packs
	for n := range x.copies(at.Type, &at.ID) {
		if e := x.at(n); x.packs[e.pack] == at.pack && e.Offset == at.Offset && !w.entries[n] {
			w.entries[n], w.packs[at.pack], w.bytes = true, true, w.bytes+int64(at.Length)
		}
	}
}

func (c *Copier) transfer(ctx context.Context, s Snapshot) error {
	wanted := &wants{packs: map[*packInfo]bool{}}
	want := func(t format.BlobType, ids ...ID) error {
		for _, id := range ids {
			if c.to.Has(t, id) || c.to.batch.takeUp(t, id) {
				continue
			}
			x, copies, err := c.from.find(ctx, make([]location, 0, 2), t, id)
			if err != nil {
				return err
			}
			wanted.add(x, copies[0])
		}
		return nil
	}
	// A tree at the target says nothing of what is below it, so the source's are always read.
	trees := &reach{
		repo: c.from, known: c.whole,
		tree: func(id ID) { _ = want(format.TreeBlob, id) }, // it was just read, so it is found
		file: func(_ context.Context, n *format.Node) error { return want(format.DataBlob, n.Content...) },
	}
	if err := trees.walk(ctx, []Snapshot{s}); err != nil {
		return err
	} else if flaws, total := trees.flaws(s); total > 0 {
		return fmt.Errorf("/%s: %w", flaws[0].path, flaws[0].err)
	}
	x, err := c.from.loadIndex(ctx)
	if err != nil {
		return err
	}
	// In the index's order, what was stored together stays together.
	packs := slices.SortedFunc(maps.Keys(wanted.packs), func(a, b *packInfo) int { return a.first - b.first })
	c.progress.state.TotalBytes += wanted.bytes
	c.progress.state.TotalFiles += int64(len(packs))
	err = each(ctx, c.from, packs, func(_ int, pack *packInfo) error {
		return c.transferPack(ctx, pack, x.chosen(pack, wanted.entries))
	})
	if err == nil {
		for id := range trees.seen {
			c.whole[id] = true
		}
	}
	return err
}

func (c *Copier) transferPack(ctx context.Context, pack *packInfo, blobs []format.Blob) error {
	var bytes int64
	store := func(check bool) func(format.Blob, []byte) error {
		return func(blob format.Blob, sealed []byte) error {
			body, err := c.from.key.Open(sealed)
			if err == nil && check { // a MAC shows who sealed the bytes, but not as which blob
				plain := getScratch(blob.Size())
				defer putScratch(plain)
				_, err = expand((*plain)[:0], blob, body)
			}
			if err != nil {
				return err
			}
			if mine, _ := c.to.batch.claim(blob.Type, blob.ID); mine { // a failure of the target is returned below
				c.sealing.Lock()
				defer c.sealing.Unlock()
				c.to.seal(ctx, blob, body)
			}
			bytes += int64(blob.Length)
			return nil
		}
	}
	failed, err := c.from.withSpans(ctx, pack, blobs, store(true), store(false))
	for i := 0; err == nil && i < len(failed); i++ {
		err = c.from.withBlob(ctx, failed[i].Type, failed[i].ID, store(true))
	}
	if err != nil {
		return err
	}
	c.progress.add(bytes)
	return c.to.batch.fail(nil)
}

// takeUp reports whether the blob is on its way, or in a pack that is in no index, which it then lists
// in the next index file. That is a dead copy's, or a running one's, and neither deletes it.
func (b *batch) takeUp(t format.BlobType, id ID) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	if _, claimed := b.claimed[blobKey{id, t}]; claimed {
		return true
	}
	x := b.index
	x.mu.Lock()
	defer x.mu.Unlock()
	for n := range x.copies(t, &id) {
		if e := x.at(n); x.sound(e) {
			if pack := x.packs[e.pack]; pack.adopted {
				pack.adopted, b.unindexed = false, append(b.unindexed, pack)
			}
			return true
		}
	}
	return false
}
