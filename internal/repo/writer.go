package repo

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/holdfast/holdfast/internal/repo/backend"
	"github.com/holdfast/holdfast/internal/repo/format"
)

var errWriting = errors.New("a snapshot is being written")

// Writer adds blobs and snapshots to a repository. It is safe for concurrent use.
// Writers that are open at the same time share their packs, and so their failures.
type Writer struct {
	batch  *batch
	added  atomic.Int64
	closed bool
	// keep leaves uncommitted packs for a later attempt to use.
	keep bool

	// hurried counts the bytes that could have stayed loose since Hurry, which sets how far it may go.
	hurried    atomic.Int64
	hurryUntil int64
	loose      atomic.Bool
}

// NewWriter loads the index and returns a Writer, which must be closed.
func (r *Repo) NewWriter(ctx context.Context) (*Writer, error) {
	if err := r.lock.held(ctx); err != nil {
		return nil, err
	}
	r.batchMu.Lock()
	defer r.batchMu.Unlock()
	if r.batch == nil {
		snapshots, err := listIDs(ctx, r.be, backend.Snapshot)
		if err != nil {
			return nil, err
		}
		x, err := r.loadIndex(ctx)
		if err != nil {
			return nil, err
		}
		r.batch = newBatch(r, x, r.opts.Reserve)
		r.batch.snapshots = snapshots
	}
	r.batch.writers++
	return &Writer{batch: r.batch}, nil
}

// Has reports whether a stored copy of the blob exists that is not known to be damaged.
func (w *Writer) Has(t format.BlobType, id ID) bool { return w.batch.index.has(t, &id) }

// Added returns the bytes, as stored, of the new blobs so far.
func (w *Writer) Added() int64 { return w.added.Load() }

// SaveBlob stores a blob unless the repository has it. It does not keep data.
func (w *Writer) SaveBlob(ctx context.Context, t format.BlobType, data []byte) (ID, error) {
	if err := ctx.Err(); err != nil {
		return ID{}, err
	}
	if len(data) > format.MaxBlob {
		return ID{}, fmt.Errorf("a %s blob of %d bytes is over the limit of 1 GiB", t, len(data))
	}
	b := w.batch
	blob := format.Blob{ID: format.Hash(data), Type: t}
	b.flushing.RLock()
	defer b.flushing.RUnlock()
	if mine, err := b.claim(t, blob.ID); !mine {
		return blob.ID, err
	}
	buf := getScratch(0)
	defer putScratch(buf)
	switch {
	case len(data) == 0 || t == format.DataBlob && format.LooksRandom(data):
	case t == format.DataBlob && w.staysLoose(data):
		*buf = format.AppendLoose(*buf, data)
		blob.Uncompressed, data = uint32(len(data)), *buf
		w.loose.Store(true)
	default:
		data = compress(&blob, buf, data)
	}
	w.seal(ctx, blob, data)
	return blob.ID, nil
}

// compress returns the smaller form of a blob, which may be in buf, and notes in blob which it is.
func compress(blob *format.Blob, buf *[]byte, data []byte) []byte {
	// restic's prune rewrites packs that hold a plain tree, so trees are always compressed.
	if *buf = format.Compress(*buf, data); blob.Type == format.DataBlob && len(*buf) >= len(data) {
		blob.Uncompressed = 0
		return data
	}
	blob.Uncompressed = uint32(len(data))
	return *buf
}

// seal stores a blob that the caller has claimed, from its bytes as they are to be encrypted.
func (w *Writer) seal(ctx context.Context, blob format.Blob, body []byte) {
	blob.Length = uint32(len(body) + format.Overhead)
	w.added.Add(blob.Footprint())
	w.batch.put(ctx, blob, func(space []byte) { w.batch.repo.key.Seal(space, body) })
}

// SaveTree stores a directory, whose nodes are sorted by name.
func (w *Writer) SaveTree(ctx context.Context, nodes []format.Node) (ID, error) {
	buf := getScratch(0)
	defer putScratch(buf)
	data, err := format.AppendTree(*buf, nodes)
	if err != nil {
		return ID{}, err
	}
	*buf = data
	return w.SaveBlob(ctx, format.TreeBlob, data)
}

// Flush makes the blobs so far durable, which leaves less for Commit.
func (w *Writer) Flush(ctx context.Context) error {
	w.batch.flushing.Lock()
	defer w.batch.flushing.Unlock()
	return w.batch.flush(ctx)
}

// Commit flushes and then saves a snapshot, durably, and returns it with its ID.
// Unless the error is ErrUncertain, a failed Commit leaves no snapshot.
func (w *Writer) Commit(ctx context.Context, s Snapshot) (Snapshot, error) {
	b, r := w.batch, w.batch.repo
	b.flushing.Lock()
	defer b.flushing.Unlock()
	if err := b.flush(ctx); err != nil {
		return Snapshot{}, err
	}
	if !w.Has(format.TreeBlob, s.Tree) {
		return Snapshot{}, errors.New("the snapshot's tree has not been saved")
	}
	if err := r.lock.held(ctx); err != nil {
		return Snapshot{}, err
	}
	var err error
	if s.ID, err = saveJSON(ctx, r, backend.Snapshot, s); err != nil {
		if !w.keep && remove(context.WithoutCancel(ctx), r.be, backend.Snapshot, s.ID) == nil {
			return Snapshot{}, err
		}
		err = fmt.Errorf("%w: %w", ErrUncertain, err)
	}
	b.packs, b.files, b.snapshots = nil, nil, append(b.snapshots, s.ID)
	return s, err
}

// Close ends the Writer. The last one to close deletes whatever was written after the last Commit.
func (w *Writer) Close() error {
	r := w.batch.repo
	r.batchMu.Lock()
	defer r.batchMu.Unlock()
	if w.closed {
		return nil
	}
	w.closed = true
	if w.batch.writers--; w.batch.writers > 0 {
		return nil
	}
	if r.batch = nil; w.keep {
		w.batch.storing.Wait()
		return r.dropIndex(context.Background())
	}
	return w.batch.discard(context.Background())
}
