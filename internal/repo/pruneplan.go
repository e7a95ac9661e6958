package repo

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"

	"github.com/holdfast/holdfast/internal/repo/backend"
	"github.com/holdfast/holdfast/internal/repo/format"
)

// smallPack is the size below which a pack is worth merging with others.
const smallPack = packSize / 16

// mark finds the copies of blobs that must stay.
func (p *pruner) mark(ctx context.Context) error {
	x := p.index
	snapshots, unreadable, err := p.repo.Snapshots(ctx)
	if err != nil {
		return err
	}
	p.keep = make([]bool, x.count)
	var mu sync.Mutex
	need := func(t format.BlobType, ids ...ID) {
		mu.Lock()
		defer mu.Unlock()
		for i := range ids {
			found := false
			for n := range x.copies(t, &ids[i]) { // nothing is being added, so no lock is needed
				p.keep[n], found = true, true
			}
			p.incomplete = p.incomplete || !found
		}
	}
	trees := &reach{
		repo: p.repo,
		tree: func(id ID) { need(format.TreeBlob, id) },
		file: func(_ context.Context, n *format.Node) error { need(format.DataBlob, n.Content...); return nil },
	}
	if err := trees.walk(ctx, snapshots); err != nil {
		return err
	}
	for _, s := range snapshots {
		if _, flaws := trees.flaws(s); flaws > 0 {
			unreadable = append(unreadable, s.ID)
		}
	}
	if len(unreadable) > 0 {
		return &UnreadableError{unreadable}
	}
	for n := range p.keep {
		if p.keep[n] {
			if err := p.keepOne(ctx, x.at(n)); err != nil {
				return err
			}
		}
	}
	return nil
}

// keepOne lets go of all copies of a blob but one, which it has read. If none reads, all stay.
func (p *pruner) keepOne(ctx context.Context, e *entry) error {
	x := p.index
	var copies []int
	for n := range x.copies(e.Type, &e.ID) {
		if p.keep[n] {
			copies = append(copies, n)
		}
	}
	if len(copies) < 2 {
		return nil
	}
	// Always the same pack of several, so that the others end up wholly unused.
	slices.SortFunc(copies, func(a, b int) int { return cmp.Compare(x.at(a).pack, x.at(b).pack) })
	for _, n := range copies {
		err := p.repo.checkCopy(ctx, x, location{x.at(n).Blob, x.packs[x.at(n).pack]})
		if errors.Is(err, ErrDamaged) {
			continue
		}
		for _, other := range copies {
			p.keep[other] = other == n
		}
		return err
	}
	return nil
}

func (p *pruner) kept(pack *packInfo) []format.Blob { return p.index.chosen(pack, p.keep) }

func (p *pruner) used(pack *packInfo) (size int64) {
	for _, b := range p.kept(pack) {
		size += b.Footprint()
	}
	return size
}

func (p *pruner) unused(pack *packInfo) int64 {
	return pack.size - p.used(pack) - format.Overhead - format.TrailerSize
}

// plan returns the packs that nothing needs, and those worth rewriting, most wasteful first.
func (p *pruner) plan() (dead, rewrite []*packInfo) {
	x := p.index
	hurt := map[ID]bool{}
	for at := range x.damaged {
		hurt[at.Pack] = true
	}
	var live, small []*packInfo
	var total int64
	unused := map[*packInfo]int64{}
	for _, pack := range x.packs {
		if p.incomplete && x.stored[pack.id] > pack.size {
			continue // it holds more than the index says, perhaps what is missing
		}
		if p.used(pack) == 0 {
			dead = append(dead, pack)
			continue
		}
		live, unused[pack] = append(live, pack), p.unused(pack)
		total, p.result.Unused = total+pack.size, p.result.Unused+unused[pack]
	}
	share := func(pack *packInfo) float64 { return float64(unused[pack]) / float64(pack.size) }
	slices.SortStableFunc(live, func(a, b *packInfo) int { return cmp.Compare(share(b), share(a)) })
	// Once over a tenth, go down to a twentieth, so that the next prune has nothing to copy.
	allowed := total / 20
	if p.opts.Thorough {
		allowed = 0
	} else if p.result.Unused <= total/10 {
		allowed = total
	}
	choose := func(pack *packInfo) {
		rewrite, p.result.Unused = append(rewrite, pack), p.result.Unused-unused[pack]
	}
	for _, pack := range live {
		if hurt[pack.id] || x.stored[pack.id] != pack.size || unused[pack] > 0 && p.result.Unused > allowed || p.isLoose(pack) {
			choose(pack)
		} else if pack.size < smallPack && pack.count < packBlobs/2 {
			small = append(small, pack)
		}
	}
	if len(small) >= maxSmallFiles {
		for _, pack := range small {
			choose(pack)
		}
	}
	return dead, rewrite
}

// census is the size of a repository, as far as listings tell.
type census struct {
	Bytes      int64 `json:"bytes"`
	IndexFiles int   `json:"index_files"`
	Snapshots  []ID  `json:"snapshots"`
}

func (r *Repo) census(ctx context.Context) (c census, err error) {
	packs, err := listFiles(ctx, r.be, backend.Pack)
	if err != nil {
		return c, err
	}
	for _, f := range packs {
		c.Bytes += f.Size
	}
	indexes, err := listIDs(ctx, r.be, backend.Index)
	if err != nil {
		return c, err
	}
	c.IndexFiles = len(indexes)
	c.Snapshots, err = listIDs(ctx, r.be, backend.Snapshot)
	return c, err
}

// pruneIsDue compares the repository with the note of the last prune. Without one it is due.
func (r *Repo) pruneIsDue(ctx context.Context, now census) bool {
	notes, err := listIDs(ctx, r.be, backend.Note)
	if err != nil || len(notes) != 1 {
		return true
	}
	then, err := loadJSON[census](ctx, r, backend.Note, notes[0])
	if err != nil {
		return true
	}
	gone := map[ID]bool{}
	for _, id := range then.Snapshots {
		gone[id] = true
	}
	for _, id := range now.Snapshots {
		delete(gone, id)
	}
	return now.Bytes > then.Bytes+then.Bytes/10 || now.IndexFiles >= then.IndexFiles+maxSmallFiles ||
		len(gone) > 0 && 4*len(gone) >= len(then.Snapshots)
}

func (r *Repo) savePruneNote(ctx context.Context, now census) error {
	old, err := listIDs(ctx, r.be, backend.Note)
	if err != nil {
		return err
	}
	if err := remove(ctx, r.be, backend.Note, old...); err != nil {
		return err
	}
	if _, err := saveJSON(ctx, r, backend.Note, now); !errors.Is(err, ErrNoSpace) {
		return err
	}
	return nil
}
