package archive

import (
	"cmp"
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
	offsets []int64             // of each blob, and of the end
	had     map[int64]format.ID // the file's blobs by offset, if they are known without reading it
	name    func(error) error   // adds the file's path

	// The chunks that the file once had. byOffset is set only if it still has them.
	bySum    map[memo.Sum]*memo.Chunk
	byID     map[format.ID]*memo.Chunk
	byOffset map[int64]*memo.Chunk
}

// recall takes in what is remembered of the file, which spares hashing it, and if it is untouched, reading it.
func (f *filler) recall(e *memo.Entry, untouched bool) {
	n := len(e.Chunks)
	f.bySum, f.byID = make(map[memo.Sum]*memo.Chunk, n), make(map[format.ID]*memo.Chunk, n)
	if untouched {
		f.byOffset = make(map[int64]*memo.Chunk, n)
	}
	var offset int64
	for i := range e.Chunks {
		chunk := &e.Chunks[i]
		if chunk.Sum != (memo.Sum{}) {
			f.bySum[chunk.Sum], f.byID[chunk.ID] = chunk, chunk
		}
		if untouched {
			f.byOffset[offset] = chunk
		}
		offset += int64(chunk.Length)
	}
}

// holds reports whether the file has blob i in its place, if that is known without reading it.
func (f *filler) holds(i int) (holds, known bool) {
	if f.had != nil {
		return f.had[f.offsets[i]] == f.ids[i], true
	} else if chunk := f.byOffset[f.offsets[i]]; chunk != nil && int64(chunk.Length) == f.offsets[i+1]-f.offsets[i] {
		return chunk.ID == f.ids[i], true
	}
	return false, false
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
	for i := first; i < end; i++ {
		if _, known := f.holds(i); !known {
			have, err = f.patch.Read(buf[:length], base)
			break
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
	if holds, known := f.holds(i); known {
		return holds
	} else if f.offsets[i+1]-base > int64(len(have)) {
		return false
	}
	data := have[f.offsets[i]-base : f.offsets[i+1]-base]
	if f.bySum != nil {
		sum := f.cache.Key.Sum(data)
		if chunk := cmp.Or(f.bySum[sum], f.byID[f.ids[i]]); chunk != nil {
			return chunk.Sum == sum && chunk.ID == f.ids[i]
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
