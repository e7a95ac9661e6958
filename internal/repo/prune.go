package repo

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/holdfast/holdfast/internal/repo/backend"
	"github.com/holdfast/holdfast/internal/repo/format"
)

const (
	// repackStep is the most that is copied before the packs it came from are deleted.
	repackStep = 256 << 20
	// maxSmallFiles is how many small packs, or small index files, are borne before they are merged.
	maxSmallFiles = 32
)

// PruneOptions says how hard Prune tries.
type PruneOptions struct {
	// Lazy returns at once, having read no index or tree, unless since the last prune the
	// repository has grown by a tenth, gained many index files or lost a quarter of its snapshots.
	Lazy bool
	// Thorough leaves no unused blob. Otherwise up to a tenth of the repository may stay unused.
	Thorough bool
	Progress func(Progress) // in packs being rewritten; may be nil
}

// PruneResult is what Prune did.
type PruneResult struct {
	Skipped      bool  // by Lazy
	Freed        int64 // bytes
	Size, Unused int64 // bytes in packs afterwards, and those of them that nothing needs
	Rewritten    int   // packs
}

// Prune deletes what no snapshot needs, and repairs the index. It works on a full disk, and a kill
// at any point leaves every snapshot whole. If it cannot tell what a snapshot needs it deletes
// nothing, and returns an *UnreadableError. No Writer may be open.
func (r *Repo) Prune(ctx context.Context, opts PruneOptions) (PruneResult, error) {
	return r.prune(ctx, opts, (*pruner).collect)
}

func (r *Repo) prune(ctx context.Context, opts PruneOptions, work func(*pruner, context.Context) error) (result PruneResult, err error) {
	r.batchMu.Lock()
	defer r.batchMu.Unlock()
	if r.batch != nil {
		return result, errWriting
	}
	if opts.Lazy {
		if now, err := r.census(ctx); err != nil {
			return result, err
		} else if !r.pruneIsDue(ctx, now) {
			return PruneResult{Skipped: true, Size: now.Bytes}, nil
		}
	}
	err = r.lock.alone(ctx, func() error {
		p := &pruner{repo: r, opts: opts, dropped: map[*packInfo]bool{}}
		err := p.run(ctx, work)
		result = p.result
		return errors.Join(err, r.dropIndex(ctx))
	})
	return result, err
}

type pruner struct {
	repo   *Repo
	index  *index
	opts   PruneOptions
	result PruneResult

	keep       []bool // by entry: the one copy of a needed blob that stays
	incomplete bool   // some needed blob is nowhere, or may be
	collected  bool
	dropped    map[*packInfo]bool
}

func (p *pruner) run(ctx context.Context, work func(*pruner, context.Context) error) (err error) {
	r := p.repo
	before, err := r.census(ctx)
	if err != nil {
		return err
	}
	if r.opts.Shared { // only now is no other writer at work
		if err := r.be.Sweep(ctx); err != nil {
			return err
		}
	}
	_ = r.dropIndex(ctx) // damage that cannot be recorded, as on a full disk, must not stop a prune
	if p.index, err = r.loadIndex(ctx); err != nil {
		return err
	}
	if err := r.adopt(ctx, p.index); err != nil {
		return err
	}
	if err := work(p, ctx); err != nil {
		return err
	}
	after, err := r.census(ctx)
	if err != nil {
		return err
	}
	if p.result.Size, p.result.Freed = after.Bytes, before.Bytes-after.Bytes; !p.collected {
		return nil
	}
	return errors.Join(p.tidyDamage(ctx), r.savePruneNote(ctx, after))
}

// collect frees the space of what no snapshot needs.
func (p *pruner) collect(ctx context.Context) error {
	if err := p.mark(ctx); err != nil {
		return err
	}
	dead, rewrite := p.plan()
	if err := p.drop(ctx, dead); err != nil {
		return err
	}
	p.collected = true
	return p.rewrite(ctx, rewrite)
}

// drop deletes packs, having first taken them out of the index.
func (p *pruner) drop(ctx context.Context, packs []*packInfo) error {
	x := p.index
	var listed, unlisted []ID
	for _, pack := range packs {
		if p.dropped[pack] = true; len(pack.files) > 0 {
			listed = append(listed, pack.id)
		} else {
			unlisted = append(unlisted, pack.id)
		}
	}
	for id := range x.stored {
		// A pack without a readable header may hold the blobs that are missing.
		if x.packIDs[id] == nil && !p.incomplete {
			unlisted = append(unlisted, id)
		}
	}
	if err := p.removePacks(ctx, unlisted); err != nil {
		return err
	}
	err := p.reindex(ctx)
	if errors.Is(err, ErrNoSpace) {
		// With no room for an index, the packs go first. Until the index follows, it lists packs
		// that are gone; no snapshot needs them, and a Writer checks that a pack exists.
		if err = p.removePacks(ctx, listed); err == nil {
			listed, err = nil, p.reindex(ctx)
		}
	}
	if err != nil {
		return err
	}
	return p.removePacks(ctx, listed)
}

func (p *pruner) removePacks(ctx context.Context, ids []ID) error {
	if len(ids) == 0 {
		return nil
	}
	if err := p.repo.lock.held(ctx); err != nil && !errors.Is(err, ErrNoSpace) {
		return err
	}
	for _, id := range ids {
		delete(p.index.stored, id)
	}
	return remove(ctx, p.repo.be, backend.Pack, ids...)
}

// reindex replaces the index files that list a dropped pack, repeat another, are damaged or are
// small and many. Packs that are kept and in no index get one.
func (p *pruner) reindex(ctx context.Context) error {
	x := p.index
	stale, small := map[ID]bool{}, map[ID]bool{}
	for id, blobs := range x.files {
		if blobs < indexFileBlobs/4 {
			small[id] = true
		}
	}
	if len(small) >= maxSmallFiles/2 {
		stale = small
	}
	for id := range x.badFiles {
		stale[id] = true
	}
	for _, pack := range x.packs {
		if p.dropped[pack] || len(pack.files) > 1 {
			for _, id := range pack.files {
				stale[id] = true
			}
		}
	}
	isStale := func(id ID) bool { return stale[id] }
	var relist []*packInfo
	for _, pack := range x.packs {
		if !p.dropped[pack] && (len(pack.files) == 0 || slices.ContainsFunc(pack.files, isStale)) {
			relist = append(relist, pack)
		}
	}
	if _, err := p.repo.saveIndex(ctx, x, relist); err != nil {
		return err
	}
	if err := remove(ctx, p.repo.be, backend.Index, sortedIDs(stale)...); err != nil {
		return err
	}
	for _, pack := range x.packs {
		pack.files = slices.DeleteFunc(pack.files, isStale)
	}
	for id := range stale {
		delete(x.files, id)
	}
	clear(x.badFiles)
	return nil
}

// rewrite copies the needed blobs out of packs and deletes those, in steps that fit the disk.
// It may use the reserve, since each step gives back more than it takes.
func (p *pruner) rewrite(ctx context.Context, packs []*packInfo) error {
	progress := newMeter(p.opts.Progress, packs)
	for len(packs) > 0 {
		free, err := p.repo.be.Free(ctx)
		if err != nil {
			return err
		}
		n, size := 1, p.used(packs[0])
		for ; n < len(packs) && size+p.used(packs[n]) <= min(free/2, repackStep); n++ {
			size += p.used(packs[n])
		}
		moved, err := p.move(ctx, packs[:n], progress)
		if errors.Is(err, ErrNoSpace) {
			for _, pack := range packs {
				p.result.Unused += p.unused(pack)
			}
			return nil // all that could be freed has been
		} else if err != nil {
			return err
		}
		if err := p.drop(ctx, moved); err != nil {
			return err
		}
		p.result.Rewritten, packs = p.result.Rewritten+len(moved), packs[n:]
	}
	return nil
}

// move stores the kept blobs of packs in new ones, and returns the packs that are now spare.
// A pack with a needed blob that cannot be read stays: it is all there is.
func (p *pruner) move(ctx context.Context, packs []*packInfo, progress *meter) (moved []*packInfo, err error) {
	b := newBatch(p.repo, p.index, 0)
	for _, pack := range packs {
		if err = p.movePack(ctx, b, pack); err == nil {
			moved = append(moved, pack)
		} else if !errors.Is(err, ErrDamaged) {
			break
		}
		err = nil
		progress.done(pack)
	}
	if err == nil {
		err = b.flush(ctx)
	}
	if b.storing.Wait(); err != nil && len(b.files) <= 1 {
		ctx := context.WithoutCancel(ctx)
		if remove(ctx, p.repo.be, backend.Index, b.files...) == nil {
			_ = remove(ctx, p.repo.be, backend.Pack, b.packs...) // or else the next prune does
		}
	}
	return moved, err
}

func (p *pruner) movePack(ctx context.Context, b *batch, pack *packInfo) error {
	var blobs []format.Blob
	var copies [][]byte
	take := func(blob format.Blob, sealed []byte) error {
		blob, intact, err := p.repo.tightened(blob, sealed)
		if err == nil {
			blobs, copies = append(blobs, blob), append(copies, intact)
		}
		return err
	}
	failed, err := p.repo.withSpans(ctx, pack, p.kept(pack), take, nil)
	for i := 0; err == nil && i < len(failed); i++ {
		err = p.repo.withCopy(ctx, p.index, location{failed[i], pack}, take)
	}
	if err != nil {
		return fmt.Errorf("rewrite: %w", err)
	}
	for i, blob := range blobs {
		b.put(ctx, blob, func(space []byte) { copy(space[:blob.Length], copies[i]) })
	}
	return b.fail(nil)
}

// tidyDamage deletes the records of damage once none of it is left.
func (p *pruner) tidyDamage(ctx context.Context) error {
	for at := range p.index.damaged {
		if _, exists := p.index.stored[at.Pack]; exists {
			return nil
		}
	}
	ids, err := listIDs(ctx, p.repo.be, backend.Damage)
	if err != nil {
		return err
	}
	return remove(ctx, p.repo.be, backend.Damage, ids...)
}
