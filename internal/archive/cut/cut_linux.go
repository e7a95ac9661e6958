package cut

import (
	"errors"
	"io"
	"slices"

	"github.com/holdfast/holdfast/internal/archive/crew"
	"github.com/holdfast/holdfast/internal/archive/fsys"
	"github.com/holdfast/holdfast/internal/archive/memo"
)

const (
	// span is the part of a file in blocks that one goroutine takes at a time.
	span = 8 * fsys.ZeroRun
	// pageUnit divides the length of every database file.
	pageUnit = 1024
)

// Cutter cuts files and streams. Its functions are called concurrently.
type Cutter struct {
	Crew *crew.Crew
	Key  memo.Key
	// Keep takes a chunk that the content did not have before, and sets its ID or Stash.
	Keep func(data []byte, c *memo.Chunk) error
	// Zero returns the chunk for fsys.ZeroRun zeros.
	Zero func() (memo.Chunk, error)
	// Read is told of the bytes that have been dealt with.
	Read func(n int64)
}

// File returns the chunks of a file's first f.Stat.Size bytes, or of fewer if it shrinks.
// old is what it consisted of before, if that is known.
func (c *Cutter) File(f *fsys.File, old []memo.Chunk) ([]memo.Chunk, error) {
	size := f.Stat.Size
	switch {
	case size == 0:
		return nil, nil
	case size <= minChunk:
		buf := crew.Borrow()
		defer buf.Return()
		data, err := f.ReadAt(buf[:size], 0)
		if err != nil || len(data) == 0 {
			return nil, err
		}
		c.Read(size)
		chunk, err := c.chunk(data, old)
		return []memo.Chunk{chunk}, err
	case size%pageUnit == 0 && !isTar(f) || f.HasHole():
		return c.blocks(f, old)
	}
	return c.Stream(&fileReader{f, 0}, old)
}

// isTar tells an archive, whose members shift, from a database file of an equally round length.
func isTar(f *fsys.File) bool {
	magic, _ := f.ReadAt(make([]byte, 5), 257) // the read proper reports any error
	return string(magic) == "ustar"
}

// chunk returns the chunk for data, which is the first of candidates if that has the same bytes.
func (c *Cutter) chunk(data []byte, candidates []memo.Chunk) (memo.Chunk, error) {
	chunk := memo.Chunk{Length: uint32(len(data)), Sum: c.Key.Sum(data)}
	if len(candidates) > 0 && candidates[0].Length == chunk.Length && candidates[0].Sum == chunk.Sum {
		return candidates[0], nil
	}
	err := c.Keep(data, &chunk)
	return chunk, err
}

func (c *Cutter) blocks(f *fsys.File, old []memo.Chunk) ([]memo.Chunk, error) {
	offsets := make([]int64, len(old))
	for i := 1; i < len(old); i++ {
		offsets[i] = offsets[i-1] + int64(old[i-1].Length)
	}
	oldAt := func(offset int64) []memo.Chunk {
		i, _ := slices.BinarySearch(offsets, offset)
		return old[i:]
	}
	size := f.Stat.Size
	spans := make([][]memo.Chunk, (size+span-1)/span)
	err := c.Crew.Range(len(spans), func(i int) (err error) {
		buf := crew.Borrow()
		defer buf.Return()
		spans[i] = make([]memo.Chunk, 0, span/fsys.ZeroRun)
		for at := int64(i) * span; at < min(size, int64(i+1)*span) && err == nil; at += fsys.ZeroRun {
			spans[i], err = c.run(spans[i], f, buf[:min(fsys.ZeroRun, size-at)], at, oldAt)
		}
		return err
	})
	return slices.Concat(spans...), err
}

// run appends the chunks of len(buf) bytes at an offset: one if they are all zeros, else blocks.
func (c *Cutter) run(chunks []memo.Chunk, f *fsys.File, buf []byte, at int64, oldAt func(int64) []memo.Chunk) ([]memo.Chunk, error) {
	c.Read(int64(len(buf)))
	hole := len(buf) == fsys.ZeroRun && fsys.Sparse(&f.Stat) && f.IsHole(at, fsys.ZeroRun)
	if !hole {
		var err error
		if buf, err = f.ReadAt(buf, at); err != nil {
			return nil, err
		}
	}
	if hole || len(buf) == fsys.ZeroRun && fsys.IsZero(buf) {
		zero, err := c.Zero()
		return append(chunks, zero), err
	}
	for block := range slices.Chunk(buf, blockSize(f.Stat.Size)) {
		chunk, err := c.chunk(block, oldAt(at))
		if err != nil {
			return nil, err
		}
		chunks, at = append(chunks, chunk), at+int64(len(block))
	}
	return chunks, nil
}

type fileReader struct {
	file   *fsys.File
	offset int64
}

func (r *fileReader) Read(p []byte) (int, error) {
	data, err := r.file.ReadAt(p[:min(int64(len(p)), r.file.Stat.Size-r.offset)], r.offset)
	if r.offset += int64(len(data)); err == nil && len(data) == 0 {
		err = io.EOF
	}
	return len(data), err
}

// window is the part of a stream that has been read and not yet cut.
type window struct {
	source io.Reader
	buf    *crew.Buffer
	data   []byte
	ended  bool
}

// need reads until data has n bytes, at most MaxChunk, or the stream ends. Only io.EOF ends it:
// a stream that was cut short must fail.
func (w *window) need(n int) error {
	if len(w.data) >= n || w.ended {
		return nil
	}
	if cap(w.data) < n {
		w.data = w.buf[:copy(w.buf[:], w.data)]
	}
	for len(w.data) < n && !w.ended {
		got, err := w.source.Read(w.data[len(w.data):n])
		w.data = w.data[:len(w.data)+got]
		if w.ended = err == io.EOF; err != nil && !w.ended { //nolint:errorlint // a wrapped EOF is a failure
			return err
		}
	}
	return nil
}

// history is the chunks that a stream had before, with a guess at which comes next.
type history struct {
	chunks []memo.Chunk
	next   int
	bySum  map[memo.Sum]int
}

// match returns the old chunk with the same bytes, if there is one, and moves the guess on.
func (h *history) match(c *memo.Chunk) bool {
	if h.bySum == nil && len(h.chunks) > 0 {
		h.bySum = make(map[memo.Sum]int, len(h.chunks))
		for i := range h.chunks {
			h.bySum[h.chunks[i].Sum] = i
		}
	}
	i, ok := h.bySum[c.Sum]
	if !ok || h.chunks[i].Length != c.Length {
		h.next++
		return false
	}
	*c, h.next = h.chunks[i], i+1
	return true
}

// Stream cuts by content. old is what the stream consisted of before, if that is known.
func (c *Cutter) Stream(r io.Reader, old []memo.Chunk) ([]memo.Chunk, error) {
	w := &window{source: r, buf: crew.Borrow()}
	w.data = w.buf[:0]
	past := &history{chunks: old}
	group := c.Crew.Group()
	var cuts []*memo.Chunk
	var err error
	for err == nil {
		chunk := new(memo.Chunk)
		var fresh bool
		if fresh, err = c.next(w, past, chunk); err != nil || chunk.Length == 0 {
			break
		}
		data := w.data[:chunk.Length]
		cuts, w.data = append(cuts, chunk), w.data[chunk.Length:]
		if c.Read(int64(len(data))); fresh {
			err = c.handOff(group, data, chunk)
		}
		err = errors.Join(err, c.Crew.Err())
	}
	w.buf.Return()
	if err := group.Wait(err); err != nil {
		return nil, err
	}
	chunks := make([]memo.Chunk, len(cuts))
	for i, chunk := range cuts {
		chunks[i] = *chunk
	}
	return chunks, nil
}

// next finds the chunk at the front of w, which is empty at the end of the stream.
func (c *Cutter) next(w *window, past *history, chunk *memo.Chunk) (fresh bool, err error) {
	// While the content is unchanged, the old boundaries spare the search for new ones.
	// The last is no real boundary: keeping it would shred a file that grows.
	if past.next < len(past.chunks)-1 {
		guess := past.chunks[past.next]
		n := min(int(guess.Length), MaxChunk)
		if err := w.need(n); err != nil {
			return false, err
		}
		if len(w.data) >= n && c.Key.Sum(w.data[:n]) == guess.Sum {
			*chunk, past.next = guess, past.next+1
			return false, nil
		}
	}
	// Most chunks are short, and what is read beyond one may have to be moved.
	if err := w.need(fsys.ZeroRun); err != nil || len(w.data) == 0 {
		return false, err
	}
	if len(w.data) >= fsys.ZeroRun && fsys.IsZero(w.data[:fsys.ZeroRun]) {
		*chunk, err = c.Zero()
		past.next++
		return false, err
	}
	n := boundary(w.data)
	if n == len(w.data) && n < MaxChunk && !w.ended {
		if err := w.need(MaxChunk); err != nil {
			return false, err
		}
		n = boundary(w.data)
	}
	chunk.Length, chunk.Sum = uint32(n), c.Key.Sum(w.data[:n])
	return !past.match(chunk), nil
}

// handOff keeps a chunk, in another goroutine if one is idle.
func (c *Cutter) handOff(group *crew.Group, data []byte, chunk *memo.Chunk) error {
	if !group.Hire() {
		return c.Keep(data, chunk)
	}
	buf := crew.Borrow()
	data = buf[:copy(buf[:], data)]
	group.Go(func() error {
		defer buf.Return()
		return c.Keep(data, chunk)
	})
	return nil
}
