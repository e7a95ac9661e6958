package archive

import (
	"context"
	"sync"

	"github.com/holdfast/holdfast/internal/archive/crew"
	"github.com/holdfast/holdfast/internal/archive/fsys"
	"github.com/holdfast/holdfast/internal/archive/memo"
	"github.com/holdfast/holdfast/internal/archive/mirror"
	"github.com/holdfast/holdfast/internal/repo/format"
)

// segmentSize is about how much of a file is compared, and written, at once.
const segmentSize = 512 << 10

var zeroBlob = sync.OnceValue(func() format.ID { return format.Hash(fsys.Zeros[:]) })

// filler brings one file to the content of a list of blobs.
type filler struct {
	*restore
	patch   *mirror.Patch
	ids     []format.ID
	offsets []int64                 // of each blob, and of the end
	known   map[memo.Sum]*format.ID // of chunks that the file once had
	had     map[int64]format.ID     // the file's blobs by offset, if they are known without reading it
	name    func(error) error       // adds the file's path
}

func (f *filler) fill(ctx context.Context, size int64) error {
	f.offsets = make([]int64, len(f.ids)+1)
	starts := []int{0}
	for i, id := range f.ids {
		length, err := f.repo.BlobSize(ctx, id)
		if err != nil {
			return f.name(err)
		}
		f.offsets[i+1] = f.offsets[i] + int64(length)
		if f.offsets[i+1]-f.offsets[starts[len(starts)-1]] >= segmentSize || i+1 == len(f.ids) {
			starts = append(starts, i+1)
		}
	}
	if f.offsets[len(f.ids)] != size {
		return f.name(errWrongSize)
	}
	return f.crew.Range(len(starts)-1, func(i int) error { return f.name(f.segment(ctx, starts[i], starts[i+1])) })
}

// segment mends the blobs from first up to end, writing each run of wrong ones in one go.
func (f *filler) segment(ctx context.Context, first, end int) (err error) {
	base, length := f.offsets[first], f.offsets[end]-f.offsets[first]
	if end == first+1 && length == fsys.ZeroRun && f.ids[first] == zeroBlob() {
		if f.patch.IsHole(base, length) {
			f.patch.Same(length)
			return nil
		} else if f.patch.Beyond(base) {
			return f.patch.Write(fsys.Zeros[:], base)
		}
	}
	pooled, out := crew.Borrow(), crew.Borrow()
	defer pooled.Return()
	defer out.Return()
	buf := pooled[:]
	if length > crew.BufferSize { // restic's blobs can be larger than ours
		buf = make([]byte, length)
	}
	var have []byte
	if f.had == nil {
		if have, err = f.patch.Read(buf[:length], base); err != nil {
			return err
		}
	}
	for i := first; i < end && err == nil; {
		run := i
		for run < end && !f.matches(have, base, run) {
			run++
		}
		if run > i {
			err = f.rewrite(ctx, out[:0], i, run)
		}
		if i = run + 1; run < end {
			f.patch.Same(f.offsets[run+1] - f.offsets[run])
		}
	}
	return err
}

// matches reports whether have, which was read at base, holds blob i in its place.
func (f *filler) matches(have []byte, base int64, i int) bool {
	if f.had != nil {
		return f.had[f.offsets[i]] == f.ids[i]
	} else if f.offsets[i+1]-base > int64(len(have)) {
		return false
	}
	data := have[f.offsets[i]-base : f.offsets[i+1]-base]
	if f.known != nil {
		if id := f.known[f.cache.Key.Sum(data)]; id != nil {
			return *id == f.ids[i]
		}
	}
	return format.Hash(data) == f.ids[i]
}

func (f *filler) rewrite(ctx context.Context, buf []byte, first, end int) (err error) {
	for _, id := range f.ids[first:end] {
		if !f.patch.Dry {
			buf, err = f.repo.LoadBlob(ctx, buf, format.DataBlob, id)
		} else if f.check {
			err = f.repo.CheckBlob(ctx, id)
		}
		if err != nil {
			return err
		}
	}
	length := f.offsets[end] - f.offsets[first]
	if f.patch.Dry {
		f.patch.Differs(length)
		return nil
	}
	if int64(len(buf)) != length {
		return errWrongSize
	}
	return f.patch.Write(buf, f.offsets[first])
}
