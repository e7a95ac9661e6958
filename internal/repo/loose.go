package repo

import (
	"context"
	"slices"

	"github.com/holdfast/holdfast/internal/repo/format"
)

const (
	// hurryAfter bytes are compressed in any case: that takes less time than a second go at them.
	hurryAfter = 4 << 20
	maxLoose   = 1 << 30
)

// Hurry lets the blobs from now on be stored loose, where that is quicker, until Tighten or a
// Prune compresses them. They are as durable and as readable as any. They take at most an eighth
// of the room. It may not be called beside SaveBlob.
func (w *Writer) Hurry(ctx context.Context) error {
	room, err := w.batch.repo.Room(ctx)
	w.hurryUntil = hurryAfter + min(room/8, maxLoose)
	return err
}

// Hurried reports whether any blob was stored loose.
func (w *Writer) Hurried() bool { return w.loose.Load() }

// staysLoose reports whether to put off compressing data. While all packs wait for the disk,
// compressing costs no time, and saves some.
func (w *Writer) staysLoose(data []byte) bool {
	if w.hurryUntil == 0 || w.batch.saving.Load() == int64(cap(w.batch.queue)) || format.MostlyRuns(data) {
		return false
	}
	n := w.hurried.Add(int64(len(data)))
	return n > hurryAfter && n <= w.hurryUntil
}

// Tighten compresses the loose blobs, and returns the bytes that this freed. It is a Prune that
// takes every blob to be needed, and so reads no tree.
func (r *Repo) Tighten(ctx context.Context) (freed int64, err error) {
	result, err := r.prune(ctx, PruneOptions{}, (*pruner).tighten)
	return result.Freed, err
}

func (p *pruner) tighten(ctx context.Context) error {
	x := p.index
	p.keep, p.incomplete = slices.Repeat([]bool{true}, x.count), true
	return p.rewrite(ctx, slices.DeleteFunc(slices.Clone(x.packs), func(pack *packInfo) bool {
		return x.stored[pack.id] != pack.size || !p.isLoose(pack)
	}))
}

func (p *pruner) isLoose(pack *packInfo) bool {
	return slices.ContainsFunc(p.kept(pack), func(b format.Blob) bool { return b.Loose() })
}

// tightened returns a blob as it is to be stored from now on, having checked it. It overwrites sealed.
func (r *Repo) tightened(blob format.Blob, sealed []byte) (format.Blob, []byte, error) {
	if !blob.Loose() {
		intact := slices.Clone(sealed)
		return blob, intact, r.checkSealed(blob, sealed)
	}
	plain, buf := getScratch(blob.Size()), getScratch(0)
	defer putScratch(plain)
	defer putScratch(buf)
	data, err := r.openBlob((*plain)[:0], blob, sealed)
	if err != nil {
		return blob, nil, err
	}
	sealed = r.key.Seal(nil, compress(&blob, buf, data))
	blob.Length = uint32(len(sealed))
	return blob, sealed, nil
}
