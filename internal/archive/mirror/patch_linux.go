package mirror

import (
	"context"
	"sync/atomic"

	"github.com/holdfast/holdfast/internal/archive/fsys"
	"github.com/holdfast/holdfast/internal/repo/format"
)

const (
	pageSize = 4096
	// eagerWrite is the size from which a write is sent to disk at once, beside the remaining work.
	eagerWrite = 256 << 10
)

// Patch is a file in the target that is being brought to the wanted content.
// Its methods may be called concurrently for ranges that do not overlap.
type Patch struct {
	// Dry means that nothing is written: an Origin may call Differs in place of Write.
	Dry bool

	file    *fsys.File // nil in a dry run, if it is yet to be made
	had     int64      // its length before
	want    *format.Node
	done    func(bytes, files int64)
	changed atomic.Int64
	holes   atomic.Bool
	// zeros is the part of changed that a dry run knows would become holes.
	zeros atomic.Int64
}

func (r *run) fill(ctx context.Context, s *spot, f *fsys.File, dry bool, done func(bytes, files int64)) (*Patch, error) {
	p := &Patch{Dry: dry, file: f, want: s.want, done: done}
	if s.want.Type != format.File {
		return p, nil
	}
	if f != nil {
		p.had = f.Stat.Size
	}
	if !dry && p.had > s.want.Size {
		if err := f.Truncate(s.want.Size); err != nil {
			return nil, err
		}
	}
	if err := s.origin.Fill(ctx, s.want, p); err != nil {
		return nil, err
	}
	if p.holes.Load() && p.had < s.want.Size { // it may end in one
		return p, f.Truncate(s.want.Size)
	}
	return p, nil
}

func (p *Patch) differs() bool { return p.changed.Load() > 0 || p.had != p.want.Size }

// Before describes the file as it was opened, or returns nil if it is yet to be made.
func (p *Patch) Before() *fsys.Stat {
	if p.file == nil {
		return nil
	}
	return &p.file.Stat
}

// Read returns what the file held at offset, up to len(buf) bytes.
func (p *Patch) Read(buf []byte, offset int64) ([]byte, error) {
	if offset >= p.had {
		return nil, nil
	}
	return p.file.ReadAt(buf[:min(int64(len(buf)), p.had-offset)], offset)
}

// ReadBack returns what the file holds now.
func (p *Patch) ReadBack(buf []byte, offset int64) ([]byte, error) { return p.file.ReadAt(buf, offset) }

// IsHole reports whether the file had the whole range, and no data in it.
func (p *Patch) IsHole(offset, length int64) bool {
	return offset+length <= p.had && fsys.Sparse(&p.file.Stat) && p.file.IsHole(offset, length)
}

// Beyond reports whether the file ended before offset.
func (p *Patch) Beyond(offset int64) bool { return offset >= p.had }

// Same notes that so many bytes are right already.
func (p *Patch) Same(n int64) { p.done(n, 0) }

// Differs notes that so many bytes need writing.
func (p *Patch) Differs(n int64) {
	p.changed.Add(n)
	p.done(n, 0)
}

// Clone makes the file share the blocks of src, and reports whether the file system could.
func (p *Patch) Clone(src *fsys.File) bool {
	if p.Dry || !p.file.CloneFrom(src) {
		return false
	}
	p.Differs(p.want.Size)
	return true
}

// Write puts data at offset. Pages of zeros become holes, unless the wanted file had none.
func (p *Patch) Write(data []byte, offset int64) error {
	if p.Differs(int64(len(data))); p.Dry {
		if !p.want.Dense && fsys.IsZero(data) {
			p.zeros.Add(int64(len(data)))
		}
		return nil
	}
	for len(data) > 0 {
		n, zero := len(data), false
		if !p.want.Dense && p.want.Size >= pageSize {
			n, zero = nextRun(data, offset)
		}
		if zero && (offset >= p.had || p.file.Punch(offset, int64(n))) {
			p.holes.Store(true)
		} else if err := p.write(data[:n], offset); err != nil {
			return err
		}
		data, offset = data[n:], offset+int64(n)
	}
	return nil
}

func (p *Patch) write(data []byte, offset int64) error {
	if len(data) >= eagerWrite && offset >= p.had {
		return p.file.WriteBehind(data, offset)
	}
	err := p.file.WriteAt(data, offset)
	if len(data) >= eagerWrite {
		p.file.StartWriteback(offset, int64(len(data)))
	}
	return err
}

// nextRun returns the length of the leading pages of data that are all zero, or all not.
func nextRun(data []byte, offset int64) (n int, zero bool) {
	n = min(len(data), pageSize-int(offset%pageSize))
	zero = fsys.IsZero(data[:n])
	for n < len(data) {
		end := min(len(data), n+pageSize)
		if fsys.IsZero(data[n:end]) != zero {
			break
		}
		n = end
	}
	return n, zero
}
