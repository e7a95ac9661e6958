package repo

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/holdfast/holdfast/internal/repo/backend"
	"github.com/holdfast/holdfast/internal/repo/format"
)

const (
	packSize     = 8 << 20
	packBlobs    = 8192
	packSlack    = 1<<20 + packBlobs*48 // room for the last blob and the header
	packsInQueue = 3
	// looseSlot keeps loose blobs in packs of their own, so that only they are written again.
	looseSlot = format.TreeBlob + 1
)

type blobKey struct {
	id ID
	t  format.BlobType
}

// openPack is a pack being filled. Space is claimed under a lock and written outside it.
type openPack struct {
	buf     []byte
	blobs   []format.Blob
	filling sync.WaitGroup
}

// batch gathers blobs into packs, and stores full ones in the background. Its first failure is
// final, because by then callers hold the IDs of blobs that were never stored.
type batch struct {
	repo    *Repo
	index   *index
	reserve int64 // 0 for none
	queue   chan struct{}
	spare   chan []byte

	flushing sync.RWMutex // held for reading while a blob is on its way into a pack
	storing  sync.WaitGroup
	saving   atomic.Int64 // the packs in the queue that wait for the backend, and not for a processor

	mu        sync.Mutex
	err       error
	open      [looseSlot + 1]*openPack // by blob type
	claimed   map[blobKey]struct{}
	inFlight  int64
	unindexed []*packInfo
	// What has been written since the last commit.
	packs, files []ID

	writers   int
	snapshots []ID // those that existed at the start, or were committed through this batch
}

func newBatch(r *Repo, x *index, reserve int64) *batch {
	inQueue := packsInQueue
	if r.opts.Far {
		inQueue = farRequests
	}
	return &batch{
		repo: r, index: x, reserve: reserve, claimed: map[blobKey]struct{}{},
		queue: make(chan struct{}, inQueue), spare: make(chan []byte, inQueue+2),
	}
}

// claim reports whether the caller is the one to store a blob.
func (b *batch) claim(t format.BlobType, id ID) (bool, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if _, taken := b.claimed[blobKey{id, t}]; taken || b.err != nil || b.index.has(t, &id) {
		return false, b.err
	}
	b.claimed[blobKey{id, t}] = struct{}{}
	return true, nil
}

// put adds a blob, whose sealed bytes fill must append to the empty slice that it is given.
func (b *batch) put(ctx context.Context, blob format.Blob, fill func([]byte)) {
	var full []*openPack
	slot := blob.Type
	if blob.Loose() {
		slot = looseSlot
	}
	b.mu.Lock()
	p := b.open[slot]
	if p != nil && len(p.buf)+int(blob.Length) > cap(p.buf) {
		full, p = append(full, p), nil
	}
	if p == nil {
		p = &openPack{buf: b.buffer(int(blob.Length))}
	}
	start := len(p.buf)
	blob.Offset = uint32(start)
	p.buf, p.blobs = p.buf[:start+int(blob.Length)], append(p.blobs, blob)
	space := p.buf[start:start:len(p.buf)]
	p.filling.Add(1)
	b.open[slot] = p
	if len(p.buf) >= packSize || len(p.blobs) >= packBlobs {
		full, b.open[slot] = append(full, p), nil
	}
	b.mu.Unlock()

	fill(space)
	p.filling.Done()
	for _, p := range full {
		b.dispatch(ctx, p)
	}
}

func (b *batch) buffer(need int) []byte {
	if need <= packSize {
		select {
		case buf := <-b.spare:
			return buf
		default:
		}
	}
	return make([]byte, 0, max(need, packSize)+packSlack)
}

func (b *batch) dispatch(ctx context.Context, p *openPack) {
	b.queue <- struct{}{}
	b.storing.Go(func() {
		// The pack may hold other callers' blobs, so one caller's cancellation must not lose it.
		_ = b.fail(b.store(context.WithoutCancel(ctx), p)) // the next claim or flush returns it
		if cap(p.buf) == packSize+packSlack {
			select {
			case b.spare <- p.buf[:0]:
			default:
			}
		}
		<-b.queue
	})
}

func (b *batch) fail(err error) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.err == nil {
		b.err = err
	}
	return b.err
}

func (b *batch) store(ctx context.Context, p *openPack) error {
	p.filling.Wait()
	data := b.repo.key.AppendHeader(p.buf, p.blobs)
	id, size := format.Hash(data), int64(len(data))
	need := size + 64*int64(len(p.blobs)) // with its share of an index file

	b.mu.Lock()
	b.inFlight += need
	b.packs = append(b.packs, id)
	pending, err := b.inFlight, b.err
	b.mu.Unlock()
	if err == nil {
		err = b.checkRoom(ctx, pending)
	}
	if err == nil {
		b.saving.Add(1)
		err = b.repo.be.Save(ctx, backend.Pack, id.String(), data)
		b.saving.Add(-1)
	}

	b.mu.Lock()
	defer b.mu.Unlock()
	if b.inFlight -= need; err != nil {
		return fmt.Errorf("save pack: %w", err)
	}
	b.index.mu.Lock()
	defer b.index.mu.Unlock()
	b.index.stored[id] = size
	b.unindexed = append(b.unindexed, b.index.add(format.Pack{ID: id, Blobs: p.blobs}))
	for _, blob := range p.blobs {
		delete(b.claimed, blobKey{blob.ID, blob.Type})
	}
	return nil
}

func (b *batch) checkRoom(ctx context.Context, need int64) error {
	if b.reserve <= 0 {
		return nil
	}
	free, err := b.repo.be.Free(ctx)
	if err == nil && free-need < b.reserve {
		err = fmt.Errorf("%w: %d bytes are free, and %d must stay so", ErrNoSpace, free, b.reserve)
	}
	return err
}

// flush makes every blob so far durable and indexed. The caller holds flushing.
func (b *batch) flush(ctx context.Context) error {
	for t, p := range b.open {
		if p != nil {
			b.open[t] = nil
			b.dispatch(ctx, p)
		}
	}
	b.storing.Wait()
	if err := b.fail(nil); err != nil {
		return err
	}
	files, err := b.repo.saveIndex(context.WithoutCancel(ctx), b.index, b.unindexed)
	b.files, b.unindexed = append(b.files, files...), nil
	return b.fail(err)
}

// discard deletes what has been written since the last commit. Once an index file exists, restic
// may have built on it, so that takes an exclusive lock and no snapshot of anyone else's.
func (b *batch) discard(ctx context.Context) error {
	b.storing.Wait()
	r := b.repo
	if len(b.packs) == 0 {
		return nil
	}
	drop := func() error {
		if err := remove(ctx, r.be, backend.Index, b.files...); err != nil {
			return err
		}
		return remove(ctx, r.be, backend.Pack, b.packs...)
	}
	if len(b.files) == 0 {
		return errors.Join(drop(), r.dropIndex(ctx))
	}
	err := r.lock.alone(ctx, func() error {
		now, err := listFiles(ctx, r.be, backend.Snapshot)
		for _, id := range b.snapshots {
			delete(now, id)
		}
		if err != nil || len(now) > 0 {
			return err
		}
		return drop()
	})
	if errors.Is(err, ErrLocked) {
		err = nil // left for Prune
	}
	return errors.Join(err, r.dropIndex(ctx))
}
