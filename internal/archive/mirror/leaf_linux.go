package mirror

import (
	"context"
	"errors"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/holdfast/holdfast/internal/archive/fsys"
	"github.com/holdfast/holdfast/internal/repo/format"
)

type inode struct{ device, number uint64 }

func inodeOf(st *fsys.Stat) inode { return inode{st.Dev, st.Ino} }

// linkGroup is the names of one wanted file. The first to arrive makes it; the others link to it.
type linkGroup struct {
	mu    sync.Mutex
	path  string // of the first; empty until it is done
	inode inode  // zero in a dry run, if the file is yet to be made
}

// claim reports whether an entry may keep the file that it has. Of the entries that share a file
// in the target but not in the origin, only one may.
func (r *run) claim(st *fsys.Stat) bool {
	if st.Nlink <= 1 {
		return true
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	taken := r.claimed[inodeOf(st)]
	r.claimed[inodeOf(st)] = true
	return !taken
}

// leaf mirrors anything but a directory. Afterwards s.have is the file, or nil if it is yet to be made.
func (r *run) leaf(ctx context.Context, s *spot) error {
	if s.have != nil && fsys.TypeOf(s.have) == s.want.Type {
		if kept, err := r.reuse(ctx, s); kept || err != nil {
			return err
		}
	}
	kind, err := r.clear(s)
	if err != nil {
		return err
	}
	r.report(s, kind, s.want.Size)
	var f *fsys.File
	if s.have = nil; !r.Dry {
		if f, err = s.dir.Create(s.name, s.want); err != nil {
			return err
		}
		defer f.Close()
		s.have = &f.Stat
	}
	p, err := r.fill(ctx, s, f, r.Dry, r.Done)
	if err != nil {
		return err
	}
	if r.grow(p.growth()); r.Dry {
		return nil
	}
	return r.finish(s, f)
}

func (r *run) finish(s *spot, f *fsys.File) error {
	if s.isRoot() {
		if err := r.willSync(f); err != nil {
			return err
		}
	}
	return f.Apply(s.want)
}

// reuse mends the entry that is there, and reports whether it could.
func (r *run) reuse(ctx context.Context, s *spot) (bool, error) {
	if !s.isRoot() && s.origin.Holds(s.want, s.have) {
		if !r.claim(s.have) {
			return false, nil
		}
		r.Done(s.want.Size, 0)
		return true, nil
	}
	f, err := r.openLeaf(s)
	if (errors.Is(err, unix.ETXTBSY) || errors.Is(err, unix.EACCES)) && !s.isRoot() {
		return r.keepIfEqual(ctx, s) // a running program, say, which can only be replaced
	} else if err != nil {
		return false, err
	}
	defer f.Close()
	// A change to a file with other names would reach them too, and they may be anywhere.
	if s.want.Type != format.File || f.Stat.Nlink > 1 && !s.isRoot() {
		return r.keepIfEqual(ctx, s)
	}
	same, err := f.Matches(s.want)
	if err != nil {
		return false, err
	}
	p, err := r.fill(ctx, s, f, r.Dry, r.Done)
	if err != nil {
		return false, err
	}
	if p.differs() {
		r.grow(p.growth())
		r.report(s, Modified, p.changed.Load())
	} else if !same {
		r.report(s, Metadata, 0)
	}
	if r.Dry || same && !p.differs() && !s.isRoot() {
		return true, nil
	}
	return true, r.finish(s, f)
}

func (r *run) openLeaf(s *spot) (*fsys.File, error) {
	if s.want.Type == format.File && !r.Dry {
		return s.dir.OpenWrite(s.name)
	}
	return s.dir.Open(s.name, s.want.Type)
}

// keepIfEqual keeps an entry that needs no change at all.
func (r *run) keepIfEqual(ctx context.Context, s *spot) (bool, error) {
	f, err := s.dir.Open(s.name, s.want.Type)
	if err != nil {
		return false, err
	}
	defer f.Close()
	if same, err := f.Matches(s.want); err != nil || !same || s.want.Type == format.File && f.Stat.Size != s.want.Size {
		return false, err
	}
	if p, err := r.fill(ctx, s, f, true, func(_, _ int64) {}); err != nil || p.differs() || !r.claim(&f.Stat) {
		return false, err
	}
	r.Done(s.want.Size, 0)
	s.have = &f.Stat
	return true, nil
}

// linked mirrors one name of a file that has several.
func (r *run) linked(ctx context.Context, s *spot) error {
	key := inode{s.want.DeviceID, s.want.Inode}
	r.mu.Lock()
	group := r.groups[key]
	if group == nil {
		group = &linkGroup{}
		r.groups[key] = group
	}
	r.mu.Unlock()

	group.mu.Lock()
	defer group.mu.Unlock()
	if group.path == "" {
		if err := r.leaf(ctx, s); err != nil {
			return err
		}
		if group.path = s.path; s.have != nil {
			group.inode = inodeOf(s.have)
		}
		return nil
	}
	r.Done(s.want.Size, 0)
	if s.have != nil && inodeOf(s.have) == group.inode {
		return nil
	}
	kind, err := r.clear(s)
	if err != nil {
		return err
	}
	if r.report(s, kind, 0); r.Dry {
		return nil
	}
	return r.link(s, r.parent, append([]string{r.name}, strings.Split(group.path, "/")...))
}

// link gives s the file at the end of a way down from dir.
func (r *run) link(s *spot, dir *fsys.File, way []string) error {
	if len(way) == 1 {
		return s.dir.Link(s.name, dir, way[0])
	}
	next, err := dir.Open(way[0], format.Dir)
	if err != nil {
		return err
	}
	defer next.Close()
	return r.link(s, next, way[1:])
}
