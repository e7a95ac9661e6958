package mirror

import (
	"github.com/holdfast/holdfast/internal/archive/fsys"
	"github.com/holdfast/holdfast/internal/repo/format"
)

func allocated(st *fsys.Stat) int64 {
	const blockSize = 512
	return st.Blocks * blockSize
}

func wholePages(n int64) int64 { return (n + pageSize - 1) / pageSize * pageSize }

func (r *run) grow(bytes int64) {
	if r.Growth != nil {
		r.Growth.Add(bytes)
	}
}

// growth is the most that the patch adds to its file: no more than it writes, and no more than fills the file.
func (p *Patch) growth() int64 {
	unfilled := wholePages(p.want.Size)
	if p.file != nil {
		unfilled -= allocated(&p.file.Stat)
	}
	return min(wholePages(p.changed.Load()-p.zeros.Load()), unfilled)
}

// free removes an entry that is of the wrong type, or cuts a file that is too long.
func (r *run) free(s *spot) error {
	switch {
	case s.have == nil:
		return nil
	case fsys.TypeOf(s.have) != s.want.Type:
		_, err := r.clear(s)
		return err
	case s.want.Type != format.File || s.have.Size <= s.want.Size:
		return nil
	}
	f, err := s.dir.OpenWrite(s.name)
	if err != nil {
		return err
	}
	defer f.Close()
	if f.Stat.Nlink > 1 {
		return nil // its other names may be anywhere
	}
	return f.Truncate(s.want.Size)
}
