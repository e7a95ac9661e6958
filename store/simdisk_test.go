package store

import (
	"bytes"
	"iter"
	"maps"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/holdfast/holdfast/store/internal/folder"
)

// simDisk is a folder in memory that promises no more than POSIX does: a file's
// data is durable once the file is synced, and a change of names once the folder
// is. It is for one goroutine.
type simDisk struct {
	visible, durable map[string]*simInode
	pending          []nameChange
	inodes           uint64
}

type simInode struct {
	id           uint64
	data, synced []byte
	locked       bool
}

// nameChange is atomic: a creation, a removal, or both at once for a rename.
type nameChange struct {
	remove, add string
	inode       *simInode
}

func (c nameChange) apply(names map[string]*simInode) {
	delete(names, c.remove)
	if c.add != "" {
		names[c.add] = c.inode
	}
}

func newSimDisk() *simDisk {
	return &simDisk{visible: map[string]*simInode{}, durable: map[string]*simInode{}}
}

func (s *simDisk) dir() *Dir { return &Dir{path: "/simulated", folder: s} }

// What a power loss may leave of data that was not synced.
var dataFates = []func(*simInode) []byte{
	func(n *simInode) []byte { return n.synced },
	func(n *simInode) []byte { return n.data },
	func(n *simInode) []byte { return n.data[:len(n.data)/2] },
	func(n *simInode) []byte { // a later block landed, an earlier one did not
		half := len(n.data) / 2
		return append(make([]byte, half), n.data[half:]...)
	},
}

// afterPowerLoss returns the disk with the unsynced changes of names whose bits
// are set in kept, in either order, and with one fate for unsynced data.
func (s *simDisk) afterPowerLoss(kept uint64, reversed bool, fate func(*simInode) []byte) *simDisk {
	names, changes := maps.Clone(s.durable), slices.Clone(s.pending)
	if reversed {
		slices.Reverse(changes)
	}
	for i, change := range changes {
		if kept>>(i%64)&1 == 1 {
			change.apply(names)
		}
	}
	after := newSimDisk()
	for name, inode := range names {
		data := inode.synced
		if !bytes.Equal(data, inode.data) {
			data = fate(inode)
		}
		after.inodes++
		after.visible[name] = &simInode{id: after.inodes, data: data, synced: data}
	}
	after.durable = maps.Clone(after.visible)
	return after
}

// everyPowerLoss yields each disk that a power loss could leave now.
func (s *simDisk) everyPowerLoss() iter.Seq[*simDisk] {
	fates := dataFates[:1]
	for _, change := range s.pending {
		if change.inode != nil && !bytes.Equal(change.inode.data, change.inode.synced) {
			fates = dataFates
		}
	}
	for _, inode := range s.durable {
		if !bytes.Equal(inode.data, inode.synced) {
			fates = dataFates
		}
	}
	return func(yield func(*simDisk) bool) {
		for choice := range uint64(2) << len(s.pending) {
			for _, fate := range fates {
				if !yield(s.afterPowerLoss(choice>>1, choice&1 == 1, fate)) {
					return
				}
			}
		}
	}
}

func (s *simDisk) change(c nameChange) error {
	if c.remove != "" && s.visible[c.remove] == nil {
		return unix.ENOENT
	}
	c.apply(s.visible)
	s.pending = append(s.pending, c)
	return nil
}

func (s *simDisk) Stat() (folder.Info, error)     { return folder.Info{Mode: unix.S_IFDIR | 0o700}, nil }
func (s *simDisk) StatPath() (folder.Info, error) { return s.Stat() }
func (s *simDisk) Remove(name string) error       { return s.change(nameChange{remove: name}) }
func (s *simDisk) Names() ([]string, error)       { return slices.Sorted(maps.Keys(s.visible)), nil }
func (s *simDisk) Close() error                   { return nil }

func (s *simDisk) Rename(from, to string) error {
	return s.change(nameChange{remove: from, add: to, inode: s.visible[from]})
}

func (s *simDisk) Sync() error {
	s.durable, s.pending = maps.Clone(s.visible), nil
	return nil
}

func (s *simDisk) StatName(name string) (folder.Info, error) {
	f, err := s.Open(name, unix.O_RDONLY)
	if err != nil {
		return folder.Info{}, err
	}
	return f.Stat()
}

func (s *simDisk) Open(name string, flags int) (folder.File, error) {
	switch exists := s.visible[name] != nil; {
	case exists && flags&unix.O_EXCL != 0:
		return nil, unix.EEXIST
	case !exists && flags&unix.O_CREAT == 0:
		return nil, unix.ENOENT
	case !exists:
		s.inodes++
		_ = s.change(nameChange{add: name, inode: &simInode{id: s.inodes}})
	}
	return &simFile{inode: s.visible[name]}, nil
}

type simFile struct {
	inode  *simInode
	offset int
	holds  bool
}

func (f *simFile) Stat() (folder.Info, error) {
	return folder.Info{
		ID: folder.ID{Inode: f.inode.id}, Mode: unix.S_IFREG | 0o600, Links: 1, Size: int64(len(f.inode.data)),
	}, nil
}

func (f *simFile) Read(p []byte) (int, error) {
	n := copy(p, f.inode.data[f.offset:])
	f.offset += n
	return n, nil
}

func (f *simFile) Write(p []byte) (int, error) {
	f.inode.data = slices.Concat(f.inode.data, p)
	return len(p), nil
}

func (f *simFile) Sync() error {
	f.inode.synced = f.inode.data
	return nil
}

func (f *simFile) TryLock() (bool, error) {
	f.holds, f.inode.locked = !f.inode.locked, true
	return f.holds, nil
}

func (f *simFile) Close() error {
	if f.holds {
		f.inode.locked = false
	}
	return nil
}
