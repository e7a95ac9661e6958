package archive

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"

	"github.com/holdfast/holdfast/internal/archive/crew"
	"github.com/holdfast/holdfast/internal/archive/fsys"
	"github.com/holdfast/holdfast/internal/archive/memo"
	"github.com/holdfast/holdfast/internal/archive/mirror"
	"github.com/holdfast/holdfast/internal/repo"
	"github.com/holdfast/holdfast/internal/repo/format"
)

// Restore makes target.Path equal to the source that a snapshot holds under target.Name, and
// returns what it changed. It rewrites only what differs and removes what is newer. It is durable
// when it returns, and after any interruption the same call finishes it. Nothing else may write
// to the target meanwhile.
//
// The target is made if absent. A single-file source is rewritten in place, or, if the target is
// a directory, put there under its name. opts.Path keeps its place below the target.
// If the disk filled up on the way, the changes are only those made until then.
func Restore(ctx context.Context, r *repo.Repo, snapshot repo.ID, target Source, opts RestoreOptions) (Changes, error) {
	skip, err := fsys.NewPathSet(slices.Concat(target.Exclude, opts.Keep))
	if err != nil {
		return Changes{}, err
	}
	only, err := fsys.Split(opts.Path)
	if err != nil {
		return Changes{}, err
	}
	if err := format.CheckName(target.Name); err != nil {
		return Changes{}, fmt.Errorf("source: %w", err)
	}
	root, err := lookup(ctx, r, snapshot, VolumesDir+"/"+target.Name)
	if err != nil {
		return Changes{}, err
	}
	chosen := root
	if len(only) > 0 && root.Type != format.Dir {
		return Changes{}, fmt.Errorf("%q: %w", opts.Path, repo.ErrNotFound)
	} else if len(only) > 0 {
		if chosen, err = r.Lookup(ctx, root.Subtree, opts.Path); err != nil {
			return Changes{}, err
		}
	}
	cache := memo.Open(opts.WorkDir, target.cacheKey())
	defer cache.Close()
	job := mirror.Job{Target: targetFor(target.Path, root, target.Name), Skip: skip, Only: only}
	run := func(dry, check bool) (Changes, error) {
		changes, done := newTally(opts.Limit), new(counter)
		var growth atomic.Int64
		if job.Growth = nil; dry {
			job.Growth = &growth
		}
		defer watch(ctx, opts.Progress, done, measureStored(r, chosen))()
		err := crew.Run(ctx, func(ctx context.Context, team *crew.Crew) error {
			job.Crew, job.Dry, job.Changed, job.Done = team, dry, changes.add, done.add
			shared := &restore{r, team, cache, check}
			return mirror.Run(ctx, job, shared.origin(cache.Top, openBaseline(ctx, r, opts.Base, target.Name), "", 0), root)
		})
		result := changes.result()
		result.Growth = growth.Load()
		return result, err
	}
	if opts.DryRun || opts.Check {
		if changes, err := run(true, opts.Check); err != nil || opts.DryRun {
			return changes, err
		}
	}
	changes, err := run(false, false)
	if errors.Is(err, syscall.ENOSPC) {
		// What is yet to be removed may be what makes it fit.
		job.OnlyFree = true
		if _, err = run(false, false); err == nil {
			job.OnlyFree = false
			_, err = run(false, false)
		}
	}
	return changes, err
}

// DiffLive returns what has happened to a source since a snapshot. It writes nothing.
func DiffLive(ctx context.Context, r *repo.Repo, snapshot repo.ID, source Source, opts RestoreOptions) (Changes, error) {
	opts.DryRun = true
	c, err := Restore(ctx, r, snapshot, source, opts)
	c.Added, c.Removed = c.Removed, c.Added
	for i := range c.List {
		switch change := &c.List[i]; change.Kind {
		case Added:
			change.Kind = Removed
		case Removed:
			change.Kind = Added
		}
	}
	return c, err
}

type restore struct {
	repo  *repo.Repo
	crew  *crew.Crew
	cache *memo.Cache
	check bool // a dry run reads the blobs that it would write
}

// storedOrigin is a directory of a snapshot, with what is remembered of its twin on disk.
type storedOrigin struct {
	*restore
	memo    *memo.Dir
	base    baseline
	entries func() []memo.Entry
	path    string
	depth   int
}

func (r *restore) origin(d *memo.Dir, base baseline, path string, depth int) *storedOrigin {
	return &storedOrigin{r, d, base, sync.OnceValue(func() []memo.Entry {
		entries, _ := r.cache.Entries(d, nil) // without them the files are read
		return entries
	}), path, depth}
}

func (o *storedOrigin) nameOf(n *format.Node) string {
	if o.depth == 0 {
		return memo.TopName
	}
	return n.Name
}

func (o *storedOrigin) Enter(ctx context.Context, dir *format.Node, _ *fsys.PathSet) (mirror.Origin, []format.Node, error) {
	path := fsys.Join(o.path, dir.Name)
	nodes, err := loadChildren(ctx, o.repo, path, dir, o.depth)
	return o.origin(o.memo.Child(o.nameOf(dir)), o.base.enter(ctx, o.repo, dir, nodes), path, o.depth+1), nodes, err
}

func (o *storedOrigin) Holds(want *format.Node, st *fsys.Stat) bool {
	if was := o.base.file(want.Name, st); was != nil && was.SameMetadata(want) && slices.Equal(was.Content, want.Content) {
		return true
	}
	e := memo.Find(o.entries(), want.Name)
	return e != nil && e.Settled && e.Stamp == o.cache.Stamp(st) && e.SameMetadata(want) &&
		slices.EqualFunc(e.Chunks, want.Content, func(c memo.Chunk, id format.ID) bool { return c.ID == id })
}

func (o *storedOrigin) Close() {}

func (o *storedOrigin) Fill(ctx context.Context, want *format.Node, p *mirror.Patch) error {
	f := &filler{restore: o.restore, patch: p, ids: want.Content, had: blobsAt(ctx, o.repo, o.base.file(want.Name, p.Before()))}
	if e := memo.Find(o.entries(), o.nameOf(want)); e != nil && len(e.Chunks) > 1 && f.had == nil && p.Before() != nil {
		f.recall(e, e.Settled && e.Stamp == o.cache.Stamp(p.Before()))
	}
	f.name = func(err error) error {
		if err != nil {
			err = fmt.Errorf("restore %q: %w", fsys.Join(o.path, want.Name), err)
		}
		return err
	}
	return f.fill(ctx, want.Size)
}
