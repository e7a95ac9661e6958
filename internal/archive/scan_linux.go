package archive

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/holdfast/holdfast/internal/archive/crew"
	"github.com/holdfast/holdfast/internal/archive/cut"
	"github.com/holdfast/holdfast/internal/archive/fsys"
	"github.com/holdfast/holdfast/internal/archive/memo"
	"github.com/holdfast/holdfast/internal/repo/format"
)

const (
	maxDisturbed = 20
	// busyChunks is the most chunks of unsettled files that Live builds a directory's tree with.
	// A larger tree would be costly to store, and obsolete by the next round.
	busyChunks = 256
)

// round is one walk over all sources.
type round struct {
	*Capture
	crew  *crew.Crew
	final bool
	since instant // the start of Final

	seen, read    counter
	fresh, cloned atomic.Int64

	noteMu             sync.Mutex
	untimed, disturbed []string
}

// scanner is a round's work on one source.
type scanner struct {
	*round
	tree   *tree
	cutter *cut.Cutter
}

// folder is an open directory of a source.
type folder struct {
	file *fsys.File
	path string
	skip *fsys.PathSet
	memo *memo.Dir
	top  bool // it stands above the source, and holds only its root
}

// place returns the name that an entry is remembered by, its path, and what to skip below it.
func (f *folder) place(item *fsys.Item) (name, path string, skip *fsys.PathSet) {
	if f.top {
		return memo.TopName, f.path, f.skip
	}
	return item.Name, f.path + "/" + item.Name, f.skip.Below(item.Name)
}

func (f *folder) nameOf(item *fsys.Item) string {
	if f.top {
		return memo.TopName
	}
	return item.Name
}

func (c *Capture) scan(ctx context.Context, final bool) (Pass, error) {
	if c.err != nil {
		return Pass{}, c.err
	}
	start, stored := time.Now(), c.writer.Added()
	r := &round{Capture: c, final: final}
	measure := measureTrees(c.trees...)
	if final {
		measure = nil // no second walk while the application waits
		r.since, c.err = markTime(ctx)
	}
	defer watch(ctx, c.opts.Progress, &r.seen, measure)()
	if c.err == nil {
		c.err = crew.Run(ctx, func(ctx context.Context, team *crew.Crew) error {
			r.crew = team
			return team.Range(len(c.trees), func(i int) error { return r.scanTree(ctx, c.trees[i]) })
		})
	}
	if c.err == nil && !final {
		c.err = c.writer.Flush(ctx)
	}
	slices.Sort(r.untimed)
	slices.Sort(r.disturbed)
	return Pass{
		Files: r.seen.files.Load(), Bytes: r.seen.bytes.Load(), ReadFiles: r.read.files.Load(), ReadBytes: r.read.bytes.Load(),
		NewBytes: r.fresh.Load(), StoredBytes: c.writer.Added() - stored, Cloned: r.cloned.Load(),
		Rounds: 1, Elapsed: time.Since(start), Untimed: r.untimed, Disturbed: r.disturbed,
	}, c.err
}

func (r *round) scanTree(ctx context.Context, t *tree) error {
	s := &scanner{r, t, r.cutter(ctx, r.crew, t.cache.Key)}
	save := s.cutter.Keep
	s.cutter.Keep = func(data []byte, chunk *memo.Chunk) (err error) {
		if r.fresh.Add(int64(len(data))); !r.final || r.opts.NoStash {
			return save(data, chunk)
		}
		chunk.Stash, err = r.stash.Put(data)
		return err
	}
	s.cutter.Read = func(n int64) {
		r.read.add(n, 0)
		r.seen.add(n, 0)
	}
	root, err := t.root()
	if err != nil {
		return err
	}
	return s.scan(ctx, &folder{t.parent, t.Name, t.skip, t.cache.Top, true}, []fsys.Item{root})
}

func (r *round) note(list *[]string, limit int, text string) {
	r.noteMu.Lock()
	defer r.noteMu.Unlock()
	if len(*list) < limit && !slices.Contains(*list, text) {
		*list = append(*list, text)
	}
}

// disturb notes, in Final, that an entry has changed since it began.
func (r *round) disturb(f *folder, item *fsys.Item) {
	if r.final {
		_, path, _ := f.place(item)
		r.note(&r.disturbed, maxDisturbed, path)
	}
}

// scan brings what is remembered of a directory, and of all under it, up to date with its items.
func (s *scanner) scan(ctx context.Context, f *folder, items []fsys.Item) error {
	cache, d := s.tree.cache, f.memo
	stamps := make([]memo.Sum, len(items))
	for i := range items {
		if stamps[i] = cache.Stamp(&items[i].Stat); s.final && s.since.precedes(&items[i].Stat) {
			s.disturb(f, &items[i])
		}
	}
	same := d.Digest == cache.Digest(len(items), func(i int) (string, memo.Sum) { return f.nameOf(&items[i]), stamps[i] })
	l := &listing{scanner: s, folder: f, items: items, stamps: stamps, dirs: make([]*memo.Dir, len(items))}
	var err error
	if same && d.Checked {
		err = l.descendOnly(ctx)
	} else {
		err = l.update(ctx)
	}
	if err != nil {
		return err
	}
	d.Dirs = slices.Clone(slices.DeleteFunc(l.dirs, func(d *memo.Dir) bool { return d == nil }))
	if l.changed.Load() {
		cache.SetTree(d, format.ID{})
	}
	if s.final || f.top || !d.Tree.IsZero() {
		return nil
	}
	return l.buildEarly(ctx)
}

// listing is a directory being scanned.
type listing struct {
	*scanner
	folder *folder
	items  []fsys.Item
	stamps []memo.Sum

	entries []memo.Entry // the new ones; nil if the old ones stand
	dirs    []*memo.Dir
	changed atomic.Bool // its tree is obsolete
	reread  atomic.Bool // its remembered entries are
}

// descendOnly scans the subdirectories of a directory whose own entries are all as remembered.
func (l *listing) descendOnly(ctx context.Context) error {
	var subdirs []int
	var bytes int64
	for i := range l.items {
		if bytes += sizeOf(&l.items[i].Stat); fsys.TypeOf(&l.items[i].Stat) == format.Dir {
			subdirs = append(subdirs, i)
		}
	}
	l.seen.add(bytes, int64(len(l.items)-len(subdirs)))
	return l.crew.Range(len(subdirs), func(n int) error { return l.descend(ctx, subdirs[n]) })
}

// descend scans the subdirectory that is item i. One that has vanished counts as empty for now:
// its parent has changed, so the next round sees that.
func (l *listing) descend(ctx context.Context, i int) error {
	item := &l.items[i]
	name, path, skip := l.folder.place(item)
	d := l.folder.memo.Child(name)
	if d == nil {
		d = &memo.Dir{Name: name}
	}
	file, err := l.folder.file.Open(item.Name, format.Dir)
	var items []fsys.Item
	if err == nil {
		defer file.Close()
		items, err = file.List(l.crew, skip)
	}
	if err == nil && l.final {
		err = file.Refresh()
	}
	if err != nil && (!fsys.Gone(err) || l.folder.top) {
		return err
	}
	if err != nil || l.final && l.tree.cache.Stamp(&file.Stat) != l.stamps[i] {
		l.disturb(l.folder, item)
	}
	before := d.Tree
	if err := l.scan(ctx, &folder{file, path, skip, d, false}, items); err != nil {
		return err
	}
	if l.dirs[i] = d; d.Tree != before || before.IsZero() {
		l.changed.Store(true)
	}
	return nil
}

// update compares each item with what is remembered of it, and reads those that may differ.
func (l *listing) update(ctx context.Context) error {
	d := l.folder.memo
	old, err := l.tree.cache.Entries(d, l.listings)
	if err != nil || len(old) != len(l.items) || len(old) == 0 && d.Tree.IsZero() { // a damaged cache only costs reading
		l.changed.Store(true)
		l.reread.Store(true)
	}
	if !d.Checked {
		l.forgetLost(old)
	}
	renamed := sync.OnceValue(func() map[uint64]*memo.Entry {
		byInode := map[uint64]*memo.Entry{}
		for i := range old {
			if len(old[i].Chunks) > 1 {
				byInode[old[i].Ino] = &old[i]
			}
		}
		return byInode
	})
	l.entries = make([]memo.Entry, len(l.items))
	err = l.crew.Range(len(l.items), func(i int) error {
		if len(old) == 0 && !l.final && i%readAhead == 0 {
			l.folder.file.Prefetch(l.items[i:min(i+readAhead, len(l.items))])
		}
		was := memo.Find(old, l.folder.nameOf(&l.items[i]))
		if was != nil && was.Settled && was.Stamp == l.stamps[i] {
			l.entries[i] = *was
			l.seen.add(was.Size, 0)
		} else if err := l.refresh(i, was, renamed); err != nil || l.entries[i].Name == "" {
			return err
		}
		if l.entries[i].Type == format.Dir {
			return l.descend(ctx, i)
		}
		l.seen.add(0, 1)
		return nil
	})
	if d.Checked = true; err != nil || !l.reread.Load() {
		return err
	}
	l.entries = slices.DeleteFunc(l.entries, func(e memo.Entry) bool { return e.Name == "" })
	return l.tree.cache.Remember(d, l.entries, l.listings)
}

// forgetLost stops relying on blobs that have been pruned, or found damaged, since they were remembered.
func (l *listing) forgetLost(old []memo.Entry) {
	if tree := l.folder.memo.Tree; !tree.IsZero() && !l.writer.Has(format.TreeBlob, tree) {
		l.changed.Store(true)
	}
	for i := range old {
		for j := range old[i].Chunks {
			if chunk := &old[i].Chunks[j]; !l.holds(chunk) {
				chunk.Sum, old[i].Settled = memo.Sum{}, false
			}
		}
	}
}

func (c *Capture) holds(chunk *memo.Chunk) bool {
	return chunk.Stash != 0 || c.writer.Has(format.DataBlob, chunk.ID)
}

func (c *Capture) holdsAll(chunks []memo.Chunk) bool {
	return !slices.ContainsFunc(chunks, func(chunk memo.Chunk) bool { return !c.holds(&chunk) })
}

// refresh reads item i into its entry, which stays blank if the item has vanished.
func (l *listing) refresh(i int, was *memo.Entry, renamed func() map[uint64]*memo.Entry) error {
	item, e := &l.items[i], &l.entries[i]
	var hint []memo.Chunk
	if was != nil {
		hint = was.Chunks
	} else if moved := renamed()[item.Stat.Ino]; moved != nil {
		hint = moved.Chunks
	}
	l.reread.Store(true)
	if err := l.readEntry(l.folder, item, hint, e); err != nil {
		if !fsys.Gone(err) || l.folder.top {
			return err
		}
		*e = memo.Entry{}
	}
	if e.Stamp != l.stamps[i] {
		l.disturb(l.folder, item)
	}
	if was == nil || !sameEntry(was, e) {
		l.changed.Store(true)
	}
	return nil
}

func sameEntry(a, b *memo.Entry) bool {
	return a.SameMetadata(&b.Node) && a.Dense == b.Dense && a.Clone == 0 && b.Clone == 0 &&
		a.Links == b.Links && a.Inode == b.Inode && a.DeviceID == b.DeviceID &&
		slices.EqualFunc(a.Chunks, b.Chunks, func(x, y memo.Chunk) bool { return x.ID == y.ID && x.Stash == y.Stash })
}

// buildEarly stores the directory's tree if it can, so that Commit need not.
func (l *listing) buildEarly(ctx context.Context) (err error) {
	d := l.folder.memo
	if slices.ContainsFunc(d.Dirs, func(child *memo.Dir) bool { return child.Tree.IsZero() }) {
		return nil
	}
	if l.entries == nil {
		if l.entries, err = l.tree.cache.Entries(d, l.listings); err != nil {
			return err
		}
	}
	busy := 0
	for i := range l.entries {
		e := &l.entries[i]
		if !e.Settled && len(e.Chunks) > 1 {
			busy += len(e.Chunks)
		}
		if busy > busyChunks || e.Pending() {
			return nil
		}
	}
	return l.saveTree(ctx, l.tree, d, l.entries)
}
