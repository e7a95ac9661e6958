package archive

import (
	"context"
	"fmt"
	"io"
	"maps"
	"slices"
	"time"

	"github.com/holdfast/holdfast/internal/archive/fsys"
	"github.com/holdfast/holdfast/internal/repo"
	"github.com/holdfast/holdfast/internal/repo/format"
)

// draft is the upper part of a snapshot: the directories that lead to its sources and extras.
// They are private, and have no time, so that equal ones are stored once.
type draft struct {
	node     *format.Node // nil for a directory that is made up
	children map[string]*draft
}

func (d *draft) put(path string, node format.Node) error {
	names, err := fsys.Split(path)
	if err != nil {
		return err
	}
	for _, name := range names {
		if d.node != nil {
			break
		}
		if d.children == nil {
			d.children = map[string]*draft{}
		}
		if d.children[name] == nil {
			d.children[name] = &draft{}
		}
		d = d.children[name]
	}
	if len(names) == 0 || d.node != nil || len(d.children) > 0 {
		return fmt.Errorf("path %q is taken in the snapshot", path)
	}
	d.node = &node
	return nil
}

func (d *draft) save(ctx context.Context, w *repo.Writer) (id repo.ID, err error) {
	var nodes []format.Node
	for _, name := range slices.Sorted(maps.Keys(d.children)) {
		child := d.children[name]
		node := format.Node{Type: format.Dir, Perm: 0o700, ModTime: time.Unix(0, 0)}
		if child.node != nil {
			node = *child.node
		} else if node.Subtree, err = child.save(ctx, w); err != nil {
			return id, err
		}
		node.Name = name
		nodes = append(nodes, node)
	}
	return w.SaveTree(ctx, nodes)
}

// ReadFile returns the file at a path of a snapshot as a stream, and its length. Every part is
// verified before it is handed out; damage ends the stream with repo.ErrDamaged.
func ReadFile(ctx context.Context, r *repo.Repo, snapshot repo.ID, path string) (io.Reader, int64, error) {
	node, err := lookup(ctx, r, snapshot, path)
	if err != nil {
		return nil, 0, err
	}
	if node.Type != format.File {
		return nil, 0, fmt.Errorf("%q is a %s, not a file", path, node.Type)
	}
	return newContentReader(ctx, r, node), node.Size, nil
}

// Info describes an entry of a snapshot.
type Info struct {
	Name string
	Dir  bool
	Size int64
}

// List returns the entries of a directory of a snapshot, such as VolumesDir, sorted by name.
func List(ctx context.Context, r *repo.Repo, snapshot repo.ID, path string) ([]Info, error) {
	node, err := lookup(ctx, r, snapshot, path)
	if err != nil {
		return nil, err
	}
	if node.Type != format.Dir {
		return nil, fmt.Errorf("%q is a %s, not a directory", path, node.Type)
	}
	nodes, err := r.LoadTree(ctx, node.Subtree)
	infos := make([]Info, len(nodes))
	for i, n := range nodes {
		infos[i] = Info{n.Name, n.Type == format.Dir, n.Size}
	}
	return infos, err
}

func lookup(ctx context.Context, r *repo.Repo, snapshot repo.ID, path string) (*format.Node, error) {
	s, err := r.Snapshot(ctx, snapshot)
	if err != nil {
		return nil, err
	}
	return r.Lookup(ctx, s.Tree, path)
}

var errWrongSize = fmt.Errorf("%w: a file's blobs do not add up to its size", repo.ErrDamaged)

type contentReader struct {
	load      func(dst []byte, id repo.ID) ([]byte, error)
	ids       []repo.ID
	left      int64
	buf, rest []byte
}

func newContentReader(ctx context.Context, r *repo.Repo, n *format.Node) *contentReader {
	load := func(dst []byte, id repo.ID) ([]byte, error) { return r.LoadBlob(ctx, dst, format.DataBlob, id) }
	return &contentReader{load: load, ids: n.Content, left: n.Size}
}

func (c *contentReader) Read(p []byte) (n int, err error) {
	for len(c.rest) == 0 {
		if c.left < 0 || len(c.ids) == 0 && c.left > 0 {
			return 0, errWrongSize
		} else if len(c.ids) == 0 {
			return 0, io.EOF
		}
		if c.buf, err = c.load(c.buf[:0], c.ids[0]); err != nil {
			return 0, err
		}
		if c.ids, c.left = c.ids[1:], c.left-int64(len(c.buf)); c.left >= 0 {
			c.rest = c.buf
		}
	}
	n = copy(p, c.rest)
	c.rest = c.rest[n:]
	return n, nil
}

// walk calls visit for a stored node and all under it, parents first and in order of name.
func walk(ctx context.Context, r *repo.Repo, path string, n *format.Node, depth int, visit func(string, *format.Node) error) error {
	if err := visit(path, n); err != nil || n.Type != format.Dir {
		return err
	}
	nodes, err := loadChildren(ctx, r, path, n, depth)
	for i := 0; i < len(nodes) && err == nil; i++ {
		err = walk(ctx, r, fsys.Join(path, nodes[i].Name), &nodes[i], depth+1, visit)
	}
	return err
}

func loadChildren(ctx context.Context, r *repo.Repo, path string, dir *format.Node, depth int) ([]format.Node, error) {
	if depth >= fsys.MaxDepth {
		return nil, fmt.Errorf("%.200q: directories are nested more than %d deep", path, fsys.MaxDepth)
	}
	nodes, err := r.LoadTree(ctx, dir.Subtree)
	if err != nil {
		return nil, fmt.Errorf("read directory %q: %w", path, err)
	}
	return nodes, nil
}

// measureStored adds up the files at and under a stored node.
func measureStored(r *repo.Repo, n *format.Node) func(context.Context, *counter) error {
	return func(ctx context.Context, total *counter) error {
		return walk(ctx, r, "", n, 0, func(_ string, n *format.Node) error {
			if n.Type != format.Dir {
				total.add(n.Size, 1)
			}
			return nil
		})
	}
}
