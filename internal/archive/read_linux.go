package archive

import (
	"sync/atomic"
	"time"

	"github.com/holdfast/holdfast/internal/archive/fsys"
	"github.com/holdfast/holdfast/internal/archive/memo"
	"github.com/holdfast/holdfast/internal/repo/format"
)

const (
	// cloneFrom is the size from which a reflink is quicker than reading a file.
	cloneFrom = 4 << 20
	// maxClones bounds the descriptors that clones hold.
	maxClones = 512
	// readAhead is how many files of a new directory the disk is asked for at once.
	readAhead = 64
)

// device is what a capture has learnt of a file system.
type device struct {
	timed   bool // every write moves ctime
	noClone atomic.Bool
}

func (c *Capture) deviceOf(f *fsys.File) *device {
	known, ok := c.devices.Load(f.Stat.Dev)
	if !ok {
		known, _ = c.devices.LoadOrStore(f.Stat.Dev, &device{timed: f.TimesEveryWrite()})
	}
	return known.(*device)
}

// readEntry fills e from the file that item names. The stamp is taken first, so whatever happens
// to a settled file during or after the read shows in the next round.
func (s *scanner) readEntry(dir *folder, item *fsys.Item, hint []memo.Chunk, e *memo.Entry) error {
	now := time.Now()
	f, err := dir.file.Open(item.Name, fsys.TypeOf(&item.Stat))
	if err != nil {
		return err
	}
	defer f.Close()
	e.Stamp, e.Ino = s.tree.cache.Stamp(&f.Stat), f.Stat.Ino
	if e.Settled, err = s.settle(f, now); err != nil {
		return err
	}
	if e.Node, err = f.Describe(); err != nil {
		return err
	}
	if e.Name = dir.nameOf(item); e.Type != format.File {
		return nil
	}
	s.read.add(0, 1)
	if e.Clone = s.clone(f); e.Clone != 0 {
		e.Chunks, e.Settled = hint, false
		s.seen.add(e.Size, 0)
	} else if e.Chunks, err = s.cutter.File(f, hint); err != nil {
		return err
	} else if length := lengthOf(e.Chunks); length != e.Size {
		e.Size, e.Settled = length, false
	}
	if !s.final {
		return nil
	}
	if err := f.Refresh(); err != nil {
		return err
	}
	if s.tree.cache.Stamp(&f.Stat) != e.Stamp {
		s.disturb(dir, item)
	}
	return nil
}

// settle reports whether any change to a file from here on is sure to move its ctime, and in Live
// sees to it that this is so. now is from before the file was opened.
func (s *scanner) settle(f *fsys.File, now time.Time) (bool, error) {
	if !s.deviceOf(f).timed {
		s.note(&s.untimed, len(s.trees), s.tree.Name)
		return false, nil
	}
	// A second change may fall in the same tick as a recent one, or the write may still be under way.
	if now.Sub(changeTime(&f.Stat)) < s.opts.Settle {
		return false, nil
	}
	if fsys.TypeOf(&f.Stat) != format.File || f.Stat.Size == 0 {
		return true, nil
	}
	if s.final { // the application must not wait for the disk
		return f.Clean(), nil
	}
	f.AwaitWriters()
	return true, f.Protect()
}

// clone reflinks a large file in Final, and returns the clone's number, or 0.
func (s *scanner) clone(f *fsys.File) int {
	if !s.final || s.opts.NoReflink || f.Stat.Size < cloneFrom {
		return 0
	}
	dev := s.deviceOf(f)
	if dev.noClone.Load() || s.cloned.Load() >= maxClones {
		return 0
	}
	clone, err := fsys.Temp(s.opts.WorkDir)
	if err != nil || !clone.CloneFrom(f) || clone.Refresh() != nil {
		clone.Close()
		dev.noClone.Store(true)
		return 0
	}
	s.cloned.Add(1)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.clones = append(s.clones, clone)
	return len(s.clones)
}
