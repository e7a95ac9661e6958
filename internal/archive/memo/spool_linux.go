package memo

import (
	"fmt"
	"io"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/holdfast/holdfast/internal/archive/fsys"
	"github.com/holdfast/holdfast/internal/repo/backend"
)

// spoolStep is how much a spool's file grows between looks at the free space.
const spoolStep = 4 << 20

// Spool holds bytes for the life of a process: the first in memory, the rest in a nameless file.
// It is safe for concurrent use.
type Spool struct {
	dir     string
	reserve int64
	memory  []byte // mapped, so that it costs nothing until used and the collector does not count it

	mu      sync.Mutex
	file    *fsys.File
	end     int64
	allowed int64 // of the file
}

// NewSpool returns a spool with so many bytes of memory, whose file leaves reserve free in dir.
func NewSpool(dir string, memory int, reserve int64) (*Spool, error) {
	mapped, err := unix.Mmap(-1, 0, memory, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_ANON|unix.MAP_PRIVATE)
	if err != nil {
		return nil, fmt.Errorf("allocate spool: %w", err)
	}
	return &Spool{dir: dir, reserve: reserve, memory: mapped, end: 1}, nil
}

// Put stores data and returns its place, which is never 0.
func (s *Spool) Put(data []byte) (int64, error) {
	at, err := s.extend(int64(len(data)))
	if err != nil {
		return 0, err
	}
	if limit := int64(len(s.memory)); at >= limit {
		return at, s.file.WriteAt(data, at-limit)
	}
	copy(s.memory[at:], data)
	return at, nil
}

func (s *Spool) extend(n int64) (at int64, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	at = s.end
	if limit := int64(len(s.memory)); at+n >= limit {
		at = max(at, limit)
		if need := at + n - limit - s.allowed; need > 0 {
			if err := checkRoom(s.dir, need+spoolStep, s.reserve); err != nil {
				return 0, err
			}
			s.allowed += need + spoolStep
		}
		if s.file == nil {
			if s.file, err = fsys.Temp(s.dir); err != nil {
				return 0, err
			}
		}
	}
	s.end = at + n
	return at, nil
}

func checkRoom(dir string, need, reserve int64) error {
	free, err := backend.FreeSpace(dir)
	if err == nil && free-need < reserve {
		err = fmt.Errorf("%w: %d bytes are free in %s, and %d must stay so", backend.ErrNoSpace, free, dir, reserve)
	}
	return err
}

// Get returns len(buf) bytes that Put stored, in buf or in the spool's own memory.
func (s *Spool) Get(buf []byte, at int64) ([]byte, error) {
	limit := int64(len(s.memory))
	if at < limit {
		return s.memory[at:][:len(buf)], nil
	}
	data, err := s.file.ReadAt(buf, at-limit)
	if err == nil && len(data) < len(buf) {
		err = fmt.Errorf("read spool: %w", io.ErrUnexpectedEOF)
	}
	return data, err
}

// Close frees the memory and the file.
func (s *Spool) Close() {
	_ = unix.Munmap(s.memory) // fails only for memory that is not mapped
	s.file.Close()
}
