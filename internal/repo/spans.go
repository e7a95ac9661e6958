package repo

import (
	"context"
	"errors"
	"os"
	"slices"
	"sync"

	"github.com/holdfast/holdfast/internal/repo/format"
)

const (
	// maxSpan bounds one read. It takes in a whole pack of restic's default size.
	maxSpan = 20 << 20
	// maxGap is the most unwanted bytes that are read to save a request.
	maxGap = 256 << 10
)

var spanPool = sync.Pool{New: func() any { return new([]byte) }}

// withSpan hands use the bytes of a pack from one offset to another.
func (r *Repo) withSpan(ctx context.Context, pack *packInfo, from, to int64, use func([]byte)) error {
	buf := spanPool.Get().(*[]byte)
	defer spanPool.Put(buf)
	if size := to - from; int64(cap(*buf)) < size {
		*buf = make([]byte, size, size+size/16) // the next pack may be a little larger
	}
	*buf = (*buf)[:to-from]
	err := r.readPack(ctx, pack, *buf, from)
	if err == nil {
		use(*buf)
	}
	return err
}

// withSpans hands use the sealed bytes of some of a pack's blobs, in few reads. It returns those
// that were lost, or that use rejected. Where it has read the whole pack and that matches its name,
// it calls vouched in place of use, if there is one: each blob is then what the index says.
func (r *Repo) withSpans(ctx context.Context, pack *packInfo, blobs []format.Blob, use, vouched func(format.Blob, []byte) error) (failed []format.Blob, err error) {
	end := func(b format.Blob) int64 { return int64(b.Offset) + int64(b.Length) }
	slices.SortFunc(blobs, func(a, b format.Blob) int { return int(int64(a.Offset) - int64(b.Offset)) })
	for len(blobs) > 0 {
		n, from, to := 1, int64(blobs[0].Offset), end(blobs[0])
		for ; n < len(blobs) && int64(blobs[n].Offset)-to <= maxGap && end(blobs[n])-from <= maxSpan; n++ {
			to = max(to, end(blobs[n]))
		}
		span := blobs[:n]
		whole := vouched != nil && to <= pack.size && pack.size-(to-from) <= maxGap+pack.size/16
		if blobs = blobs[n:]; whole {
			from, to = 0, pack.size
		}
		err := r.withSpan(ctx, pack, from, to, func(data []byte) {
			take := use
			if whole && format.Hash(data) == pack.id {
				take = vouched
			}
			for _, b := range span {
				if take(b, data[int64(b.Offset)-from:][:b.Length]) != nil {
					failed = append(failed, b)
				}
			}
		})
		if errors.Is(err, ErrDamaged) {
			failed = append(failed, span...)
		} else if err != nil {
			return nil, err
		}
	}
	return failed, nil
}

// treeCache keeps whole packs of trees, still encrypted, in a temporary file with no name. Without
// it, a walk in a Far repository would cost one request for each directory.
type treeCache struct {
	mu    sync.Mutex
	file  *os.File
	size  int64
	packs map[ID]func() (start int64, err error)
}

// read fills sealed with a blob. After any failure it reports false, and leaves the explaining to a plain read.
func (c *treeCache) read(ctx context.Context, r *Repo, at location, sealed []byte) bool {
	c.mu.Lock()
	if c.packs == nil {
		c.packs = map[ID]func() (int64, error){}
		if c.file, _ = os.CreateTemp("", "holdfast-trees-"); c.file != nil {
			_ = os.Remove(c.file.Name()) // it holds nothing in the clear
		}
	}
	file, fetch := c.file, c.packs[at.pack.id]
	if fetch == nil {
		start := c.size
		fetch = sync.OnceValues(func() (_ int64, failure error) {
			err := r.withSpan(ctx, at.pack, 0, at.pack.size, func(data []byte) { _, failure = file.WriteAt(data, start) })
			return start, errors.Join(err, failure)
		})
		c.packs[at.pack.id], c.size = fetch, start+at.pack.size
	}
	c.mu.Unlock()
	if file == nil || at.pack.size > maxSpan {
		return false
	}
	start, err := fetch()
	if err == nil {
		_, err = file.ReadAt(sealed, start+int64(at.Offset))
	}
	return err == nil
}

func (c *treeCache) close() error {
	file := c.file
	if c.file, c.size, c.packs = nil, 0, nil; file == nil {
		return nil
	}
	return file.Close()
}
