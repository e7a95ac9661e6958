package repo

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/holdfast/holdfast/internal/repo/format"
)

// maxFlaws bounds the damaged paths named for one tree, and so for one snapshot.
const maxFlaws = 100

// reach walks the trees of snapshots, each distinct tree once, and finds what is wrong under them.
type reach struct {
	repo *Repo
	// file returns what is wrong with a file, or nil. Both are called concurrently.
	file func(ctx context.Context, n *format.Node) error
	tree func(id ID)
	// known holds trees that need no look.
	known map[ID]bool

	mu   sync.Mutex
	seen map[ID]*subtree
}

// subtree is what is wrong with a tree, and its way down to all else that is.
type subtree struct {
	id    ID
	flaws []flaw
	dirs  []edge
	// summed is set once flaws and total include everything below.
	summed bool
	total  int64
}

type edge struct {
	name string
	to   *subtree
}

type flaw struct {
	path string
	err  error
}

// walk goes level by level, so that neither a deep tree nor a shared one costs more than its size.
func (w *reach) walk(ctx context.Context, snapshots []Snapshot) error {
	w.seen = map[ID]*subtree{}
	var level []*subtree
	for _, s := range snapshots {
		w.enter(s.Tree, &level)
	}
	for len(level) > 0 {
		var next []*subtree
		if err := each(ctx, w.repo, level, func(_ int, t *subtree) error { return w.read(ctx, t, &next) }); err != nil {
			return err
		}
		level = next
	}
	return nil
}

func (w *reach) enter(id ID, queue *[]*subtree) *subtree {
	w.mu.Lock()
	defer w.mu.Unlock()
	t := w.seen[id]
	if t == nil {
		t = &subtree{id: id}
		w.seen[id], *queue = t, append(*queue, t)
	}
	return t
}

func (w *reach) read(ctx context.Context, t *subtree, next *[]*subtree) error {
	note := func(name string, err error) error {
		if !errors.Is(err, ErrDamaged) {
			return err
		}
		if t.total++; len(t.flaws) < maxFlaws {
			t.flaws = append(t.flaws, flaw{name, err})
		}
		return nil
	}
	if w.known[t.id] {
		return nil
	}
	nodes, err := w.repo.LoadTree(ctx, t.id)
	if err != nil {
		return note("", err)
	}
	w.tree(t.id)
	for i := range nodes {
		if n := &nodes[i]; n.Type == format.Dir {
			t.dirs = append(t.dirs, edge{n.Name, w.enter(n.Subtree, next)})
		} else if n.Type == format.File {
			if err := note(n.Name, w.file(ctx, n)); err != nil {
				return err
			}
		}
	}
	return nil
}

// flaws returns the first of the damaged paths in a snapshot, and how many there are.
func (w *reach) flaws(s Snapshot) ([]flaw, int64) {
	t := w.seen[s.Tree]
	t.sum()
	return t.flaws, t.total
}

func (t *subtree) sum() {
	if t.summed {
		return
	}
	t.summed = true
	for _, e := range t.dirs {
		e.to.sum()
		t.total = min(t.total+e.to.total, 1<<60)
		for _, f := range e.to.flaws[:min(len(e.to.flaws), maxFlaws-len(t.flaws))] {
			if f.path != "" {
				f.path = "/" + f.path
			}
			t.flaws = append(t.flaws, flaw{e.name + f.path, f.err})
		}
	}
}

// UnreadableError means that Prune cannot tell what some snapshots need, and so deleted nothing.
// Forgetting them lets it go on. It matches ErrDamaged.
type UnreadableError struct{ Snapshots []ID }

func (e *UnreadableError) Error() string {
	var names []string
	for _, id := range e.Snapshots {
		names = append(names, id.Short())
	}
	return fmt.Sprintf("%v: cannot tell what snapshots %v need", ErrDamaged, names)
}

func (e *UnreadableError) Unwrap() error { return ErrDamaged }
