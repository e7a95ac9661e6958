package archive

import (
	"context"
	"math/rand/v2"
	"sync/atomic"

	"github.com/holdfast/holdfast/internal/archive/crew"
	"github.com/holdfast/holdfast/internal/archive/fsys"
	"github.com/holdfast/holdfast/internal/archive/memo"
	"github.com/holdfast/holdfast/internal/repo/format"
)

const (
	// One sample is taken for each sampleEvery changed bytes, and at most maxSamples of a file.
	sampleEvery = 8 << 20
	maxSamples  = 32
	sampleSize  = 64 << 10
	// entryCost is roughly what a file takes in a tree, an index and a pack's header.
	entryCost = 200
)

// Estimate says what capturing the sources now would add. It stores nothing and reads little.
func (c *Capture) Estimate(ctx context.Context) (Estimate, error) {
	var all, changed counter
	var sampled, cost atomic.Int64
	err := crew.Run(ctx, func(_ context.Context, team *crew.Crew) error {
		return team.Range(len(c.trees), func(i int) error {
			cache := c.trees[i].cache
			s := survey{team, cache, c.listings, func(dir *fsys.File, item *fsys.Item, old *memo.Entry) {
				all.add(sizeOf(&item.Stat), 1)
				if old != nil && old.Settled && old.Stamp == cache.Stamp(&item.Stat) && c.holdsAll(old.Chunks) {
					return
				}
				size := min(sizeOf(&item.Stat), item.Stat.Blocks*512)
				after := changed.bytes.Add(size)
				changed.files.Add(1)
				if n := after/sampleEvery - (after-size)/sampleEvery; n > 0 {
					sampled.Add(n)
					cost.Add(int64(float64(n*sampleEvery) * c.sample(cache.Key, dir, item, old, min(n, maxSamples))))
				}
			}}
			return s.tree(c.trees[i])
		})
	})
	e := Estimate{Files: all.files.Load(), Bytes: all.bytes.Load(), ChangedFiles: changed.files.Load(), ChangedBytes: changed.bytes.Load()}
	e.LikelyBytes = cost.Load() + e.ChangedBytes - sampled.Load()*sampleEvery + e.ChangedFiles*entryCost
	return e, err
}

// sample returns the share of a file that is likely to be stored, judging by n places. In doubt, all.
func (c *Capture) sample(key memo.Key, dir *fsys.File, item *fsys.Item, old *memo.Entry, n int64) float64 {
	f, err := dir.Open(item.Name, format.File)
	if err != nil {
		return 1
	}
	defer f.Close()
	buf := crew.Borrow()
	defer buf.Return()
	share, counted := 0.0, 0
	for range n {
		at := rand.Int64N(max(f.Stat.Size, 1))
		if fsys.Sparse(&f.Stat) && f.IsHole(at, 1) {
			continue
		}
		at, was := chunkAt(old, at)
		data, err := f.ReadAt(buf[:was.Length], at)
		if err != nil || len(data) == 0 {
			return 1
		}
		if counted++; key.Sum(data) != was.Sum || !c.holds(&was) {
			data = data[:min(len(data), sampleSize)]
			share += min(1, float64(len(format.Compress(buf[crew.BufferSize/2:][:0], data)))/float64(len(data)))
		}
	}
	if counted == 0 {
		return 1
	}
	return share / float64(counted)
}

// chunkAt returns the remembered chunk around an offset and its start, or else a blank one.
func chunkAt(old *memo.Entry, offset int64) (int64, memo.Chunk) {
	if old != nil {
		start := int64(0)
		for _, chunk := range old.Chunks {
			if offset < start+int64(chunk.Length) {
				return start, chunk
			}
			start += int64(chunk.Length)
		}
	}
	return offset - offset%sampleSize, memo.Chunk{Length: sampleSize}
}
