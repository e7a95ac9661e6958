package mirror

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"sync"
	"sync/atomic"

	"github.com/holdfast/holdfast/internal/archive/crew"
	"github.com/holdfast/holdfast/internal/archive/fsys"
	"github.com/holdfast/holdfast/internal/repo/format"
)

// Origin is a directory of the wanted tree. It must be safe for concurrent use.
type Origin interface {
	// Enter returns one of the directory's subdirectories, and its entries sorted by name.
	Enter(ctx context.Context, dir *format.Node, skip *fsys.PathSet) (Origin, []format.Node, error)
	// Holds reports whether the target's entry, described by st, is known to equal want without a look.
	Holds(want *format.Node, st *fsys.Stat) bool
	// Fill hands p every part of a file that differs from what p holds.
	Fill(ctx context.Context, want *format.Node, p *Patch) error
	Close()
}

// Job is one run.
type Job struct {
	Crew   *crew.Crew
	Target string        // made if absent, but never replaced
	Skip   *fsys.PathSet // left alone, whatever the origin has there
	Only   []string      // the names on the way to the one entry to mirror; none for all
	Dry    bool
	// OnlyFree makes just the changes that free space: removals and truncations.
	OnlyFree bool
	// Growth, unless nil, adds up about how much disk space the changes take.
	Growth *atomic.Int64
	// Changed and Done are called concurrently.
	Changed func(Change)
	Done    func(bytes, files int64)
}

type run struct {
	Job
	parent *fsys.File // of the target
	name   string

	mu      sync.Mutex
	groups  map[inode]*linkGroup
	claimed map[inode]bool        // files in the target, with several names, that some entry has kept
	volumes map[uint64]*fsys.File // a file on each file system to sync
}

// spot is a place in the target, and what should be there.
type spot struct {
	dir    *fsys.File // nil in a dry run, if the directory is yet to be made
	name   string
	path   string
	want   *format.Node
	origin Origin
	skip   *fsys.PathSet
	only   []string
	have   *fsys.Stat // nil if nothing is there
}

func (s *spot) isRoot() bool { return s.path == "" }

// Run makes the target equal to root, an entry of origin. Unless dry, all is durable on return.
func Run(ctx context.Context, job Job, origin Origin, root *format.Node) error {
	parent, name, err := fsys.Root(job.Target)
	if err != nil {
		return err
	}
	defer parent.Close()
	if root.Type != format.Dir && root.Type != format.File {
		return fmt.Errorf("a %s cannot be the root of a tree", root.Type)
	}
	r := &run{
		Job: job, parent: parent, name: name,
		groups: map[inode]*linkGroup{}, claimed: map[inode]bool{}, volumes: map[uint64]*fsys.File{},
	}
	err = r.entry(ctx, spot{dir: parent, name: name, want: root, origin: origin, skip: job.Skip, only: job.Only}, true)
	for _, f := range r.volumes {
		if err == nil {
			err = f.SyncAll()
		}
		f.Close()
	}
	return err
}

// willSync notes a file system. It is synced even if nothing changes, for a killed run's sake.
func (r *run) willSync(f *fsys.File) (err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.Dry || r.volumes[f.Stat.Dev] != nil {
		return nil
	}
	dup, err := f.Dup()
	if err == nil {
		r.volumes[f.Stat.Dev] = dup
	}
	return err
}

func (r *run) report(s *spot, kind Kind, bytes int64) {
	r.Changed(Change{Path: s.path, Kind: kind, Dir: s.want.Type == format.Dir, Bytes: bytes})
}

func (r *run) entry(ctx context.Context, s spot, mayExist bool) error {
	if mayExist {
		var st fsys.Stat
		if err := s.dir.Lstat(s.name, &st); err == nil {
			s.have = &st
		} else if !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	if s.have != nil && fsys.TypeOf(s.have) != s.want.Type && (s.isRoot() || len(s.only) > 0) {
		return fmt.Errorf("%s/%s is a %s, and should be a %s", s.dir.Path(), s.name, fsys.TypeOf(s.have), s.want.Type)
	}
	if r.OnlyFree && (s.have == nil || fsys.TypeOf(s.have) != format.Dir || s.want.Type != format.Dir) {
		return r.free(&s)
	}
	if s.want.Type == format.Dir {
		return r.directory(ctx, &s)
	}
	if len(s.only) > 0 {
		return fmt.Errorf("%q is not a directory", s.path)
	}
	defer r.Done(0, 1)
	if s.want.Links > 1 && !s.isRoot() {
		return r.linked(ctx, &s)
	}
	return r.leaf(ctx, &s)
}

// clear makes room for a new entry, and returns the kind of change that it will be.
func (r *run) clear(s *spot) (Kind, error) {
	if s.have == nil {
		return Added, nil
	}
	gone, err := r.erase(s.dir, s.name, s.path, s.have, s.skip)
	if err == nil && !gone {
		err = fmt.Errorf("%q must become a %s, but holds paths that are to be left alone", s.path, s.want.Type)
	}
	return Modified, err
}

func (r *run) openDirectory(s *spot) (dir *fsys.File, fresh bool, err error) {
	if s.have != nil && fsys.TypeOf(s.have) == format.Dir {
		dir, err = s.dir.Open(s.name, format.Dir)
		return dir, false, err
	}
	kind, err := r.clear(s)
	if err != nil {
		return nil, true, err
	}
	r.grow(pageSize)
	if r.report(s, kind, 0); !r.Dry {
		dir, err = s.dir.Create(s.name, s.want)
	}
	return dir, true, err
}

func (r *run) directory(ctx context.Context, s *spot) error {
	origin, nodes, err := s.origin.Enter(ctx, s.want, s.skip)
	if err != nil {
		return err
	}
	defer origin.Close()
	dir, fresh, err := r.openDirectory(s)
	if err != nil {
		return err
	}
	defer dir.Close()
	if err := r.willSync(dir); err != nil {
		return err
	}
	child := func(n *format.Node, only []string) error {
		skip := s.skip.Below(n.Name)
		if skip.Whole() || n.Type == format.Socket {
			return nil
		}
		return r.entry(ctx, spot{dir, n.Name, fsys.Join(s.path, n.Name), n, origin, skip, only, nil}, !fresh)
	}
	if len(s.only) > 0 {
		return r.passThrough(s, dir, fresh, format.Find(nodes, s.only[0]), child)
	}
	if !fresh {
		if err := r.tidy(s, dir, nodes); err != nil {
			return err
		}
	}
	if err := r.Crew.Range(len(nodes), func(i int) error { return child(&nodes[i], nil) }); err != nil || r.Dry {
		return err
	}
	return dir.Apply(s.want)
}

// passThrough handles a directory above the one entry to mirror. It keeps its own metadata.
func (r *run) passThrough(s *spot, dir *fsys.File, fresh bool, next *format.Node, child func(*format.Node, []string) error) error {
	if next == nil {
		return fmt.Errorf("%q: %w", fsys.Join(s.path, s.only[0]), fs.ErrNotExist)
	}
	made := fresh && !r.Dry
	if made { // now as well as last: a resumed run will not know that the directory is ours
		if err := dir.Apply(s.want); err != nil {
			return err
		}
	}
	if err := child(next, s.only[1:]); err != nil || !made {
		return err
	}
	return dir.Apply(s.want)
}

// tidy reports an existing directory's own differences, and removes the entries it should not have.
func (r *run) tidy(s *spot, dir *fsys.File, nodes []format.Node) error {
	if same, err := dir.Matches(s.want); err != nil {
		return err
	} else if !same {
		r.report(s, Metadata, 0)
	}
	names, err := dir.Names(s.skip)
	if err != nil {
		return err
	}
	for _, name := range names {
		for len(nodes) > 0 && nodes[0].Name < name {
			nodes = nodes[1:]
		}
		if len(nodes) == 0 || nodes[0].Name != name {
			if _, err := r.remove(dir, name, fsys.Join(s.path, name), s.skip.Below(name), true); err != nil {
				return err
			}
		}
	}
	return nil
}

// remove deletes and reports an unwanted entry. No origin has sockets, so one in a directory that
// stays is not taken for newer: it may be a running program's.
func (r *run) remove(dir *fsys.File, name, path string, skip *fsys.PathSet, spareSocket bool) (gone bool, err error) {
	if err := r.Crew.Err(); err != nil {
		return false, err
	}
	var st fsys.Stat
	if err := dir.Lstat(name, &st); errors.Is(err, fs.ErrNotExist) {
		return true, nil
	} else if err != nil {
		return false, err
	}
	t := fsys.TypeOf(&st)
	if skip.Whole() || t == format.Socket && spareSocket {
		return false, nil
	}
	if gone, err = r.erase(dir, name, path, &st, skip); gone {
		change := Change{Path: path, Kind: Removed, Dir: t == format.Dir}
		if t == format.File {
			change.Bytes = st.Size
		}
		r.Changed(change)
	}
	return gone, err
}

// erase deletes an entry and what is under it, but for what skip holds and the way there.
func (r *run) erase(dir *fsys.File, name, path string, st *fsys.Stat, skip *fsys.PathSet) (gone bool, err error) {
	if dir.IsMount(name, st) {
		return false, fmt.Errorf("%q would be removed, but something is mounted there", path)
	}
	t := fsys.TypeOf(st)
	if t == format.Dir {
		if empty, err := r.empty(dir, name, path, skip); !empty {
			return false, err
		}
	}
	if t == format.Dir || st.Nlink == 1 {
		r.grow(-allocated(st))
	}
	if !r.Dry {
		err = dir.Remove(name, t)
	}
	return err == nil, err
}

func (r *run) empty(parent *fsys.File, name, path string, skip *fsys.PathSet) (bool, error) {
	dir, err := parent.Open(name, format.Dir)
	if err != nil {
		return false, err
	}
	defer dir.Close()
	names, err := dir.Names(nil)
	if err != nil {
		return false, err
	}
	empty := true
	for _, name := range names {
		gone, err := r.remove(dir, name, fsys.Join(path, name), skip.Below(name), false)
		if err != nil {
			return false, err
		}
		empty = empty && gone
	}
	return empty, nil
}
