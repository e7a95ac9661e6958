package archive

import (
	"context"
	"fmt"
	"time"

	"golang.org/x/sys/unix"

	"github.com/holdfast/holdfast/internal/archive/crew"
	"github.com/holdfast/holdfast/internal/archive/fsys"
	"github.com/holdfast/holdfast/internal/archive/memo"
	"github.com/holdfast/holdfast/internal/repo/format"
)

// tree is an opened Source.
type tree struct {
	Source
	parent *fsys.File
	name   string
	skip   *fsys.PathSet
	cache  *memo.Cache // nil unless it is being captured
}

func openTree(s Source) (t *tree, err error) {
	t = &tree{Source: s}
	if t.skip, err = fsys.NewPathSet(s.Exclude); err != nil {
		return nil, err
	}
	t.parent, t.name, err = fsys.Root(s.Path)
	return t, err
}

func (t *tree) root() (fsys.Item, error) {
	item := fsys.Item{Name: t.name}
	if err := t.parent.Lstat(t.name, &item.Stat); err != nil {
		return item, err
	}
	if kind := fsys.TypeOf(&item.Stat); kind != format.Dir && kind != format.File {
		return item, fmt.Errorf("%s is a %s, not a directory or file", t.Path, kind)
	}
	return item, nil
}

// survey is a walk that only looks. With a cache, it finds what is remembered of each entry.
type survey struct {
	crew  *crew.Crew
	cache *memo.Cache
	spool *memo.Spool
	visit func(dir *fsys.File, item *fsys.Item, old *memo.Entry)
}

func (s *survey) tree(t *tree) error {
	root, err := t.root()
	if err != nil {
		return err
	}
	var top *memo.Dir
	if s.cache != nil {
		top = s.cache.Top
	}
	return s.item(t.parent, &root, memo.Find(s.entries(top), memo.TopName), top.Child(memo.TopName), t.skip)
}

func (s *survey) entries(d *memo.Dir) []memo.Entry {
	entries, _ := s.cache.Entries(d, s.spool) // what cannot be read counts as changed
	return entries
}

func (s *survey) item(parent *fsys.File, item *fsys.Item, old *memo.Entry, d *memo.Dir, skip *fsys.PathSet) error {
	if fsys.TypeOf(&item.Stat) != format.Dir {
		s.visit(parent, item, old)
		return nil
	}
	dir, err := parent.Open(item.Name, format.Dir)
	var items []fsys.Item
	if err == nil {
		defer dir.Close()
		items, err = dir.List(s.crew, skip)
	}
	if err != nil && !fsys.Gone(err) {
		return err
	}
	entries := s.entries(d)
	return s.crew.Range(len(items), func(i int) error {
		name := items[i].Name
		return s.item(dir, &items[i], memo.Find(entries, name), d.Child(name), skip.Below(name))
	})
}

func sizeOf(st *fsys.Stat) int64 {
	if fsys.TypeOf(st) != format.File {
		return 0
	}
	return st.Size
}

// measureTrees adds up the files in trees on disk.
func measureTrees(trees ...*tree) func(context.Context, *counter) error {
	return func(ctx context.Context, total *counter) error {
		return crew.Run(ctx, func(_ context.Context, c *crew.Crew) error {
			s := survey{crew: c, visit: func(_ *fsys.File, item *fsys.Item, _ *memo.Entry) { total.add(sizeOf(&item.Stat), 1) }}
			return c.Range(len(trees), func(i int) error { return s.tree(trees[i]) })
		})
	}
}

// instant is a time that every earlier change is stamped at or before, and every later one after.
type instant struct{ time.Time }

// markTime waits, for at most a tick, until the coarse clock that stamps files has passed now.
func markTime(ctx context.Context) (instant, error) {
	now := time.Now().Round(0)
	for ctx.Err() == nil {
		var coarse unix.Timespec
		if err := unix.ClockGettime(unix.CLOCK_REALTIME_COARSE, &coarse); err != nil {
			return instant{}, fmt.Errorf("read the clock: %w", err)
		}
		if time.Unix(coarse.Unix()).After(now) {
			break
		}
		time.Sleep(200 * time.Microsecond)
		if again := time.Now().Round(0); again.Before(now) { // the clock was set back
			now = again
		}
	}
	return instant{now}, ctx.Err()
}

func changeTime(st *fsys.Stat) time.Time { return time.Unix(st.Ctim.Unix()) }

// precedes reports whether a file has changed since the instant. A time in the future is from
// before the clock was set back.
func (i instant) precedes(st *fsys.Stat) bool {
	changed := changeTime(st)
	return changed.After(i.Time) && !changed.After(time.Now())
}
