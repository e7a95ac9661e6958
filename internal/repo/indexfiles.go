package repo

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"slices"

	"github.com/holdfast/holdfast/internal/repo/backend"
	"github.com/holdfast/holdfast/internal/repo/format"
)

// indexFileBlobs is about the most blobs in one index file. Several small files load in
// parallel, and in little memory.
const indexFileBlobs = 16384

// loadIndex returns the index, reading it on first use. Damaged index files are left out.
func (r *Repo) loadIndex(ctx context.Context) (*index, error) {
	r.indexMu.Lock()
	defer r.indexMu.Unlock()
	for tries := 1; r.index == nil; tries++ {
		x, err := r.readIndex(ctx)
		// A reader holds no lock, so a prune may replace the files that it has just listed.
		if err != nil && (tries == 3 || !errors.Is(err, fs.ErrNotExist)) {
			return nil, fmt.Errorf("load index: %w", err)
		} else if err == nil {
			r.index = x
		}
	}
	return r.index, nil
}

// Current reports whether an index has been read, and no index file has come or gone since.
func (r *Repo) Current(ctx context.Context) bool {
	r.indexMu.Lock()
	x := r.index
	r.indexMu.Unlock()
	if x == nil {
		return false
	}
	ids, err := listIDs(ctx, r.be, backend.Index)
	x.mu.RLock()
	defer x.mu.RUnlock()
	return err == nil && len(ids) > 0 && slices.Equal(ids, sortedIDs(x.files))
}

// dropIndex makes the next use read the index again.
func (r *Repo) dropIndex(ctx context.Context) error {
	err := r.saveDamage(ctx)
	r.indexMu.Lock()
	defer r.indexMu.Unlock()
	r.index = nil
	return err
}

func (r *Repo) readIndex(ctx context.Context) (*index, error) {
	ids, err := listIDs(ctx, r.be, backend.Index)
	if err != nil {
		return nil, err
	}
	x := newIndex()
	err = each(ctx, r, ids, func(_ int, id ID) error {
		var packs []format.Pack
		err := r.loadFile(ctx, backend.Index, id, func(plain []byte) (err error) {
			packs, err = format.DecodeIndex(plain)
			return err
		})
		x.mu.Lock()
		defer x.mu.Unlock()
		if errors.Is(err, ErrDamaged) {
			x.badFiles[id] = err
			return nil
		}
		x.addFile(id, packs)
		return err
	})
	if err != nil {
		return nil, err
	}
	files, err := listFiles(ctx, r.be, backend.Pack)
	if err != nil {
		return nil, err
	}
	for id, f := range files {
		x.stored[id] = f.Size
	}
	return x, r.loadDamage(ctx, x)
}

// addFile enters an index file. The caller holds mu.
func (x *index) addFile(id ID, packs []format.Pack) {
	x.files[id] = 0
	for _, p := range packs {
		info := x.add(p)
		info.files, info.adopted = append(info.files, id), false
		x.files[id] += len(p.Blobs)
	}
}

// saveIndex lists packs in new index files. It returns their IDs, even of one that failed.
func (r *Repo) saveIndex(ctx context.Context, x *index, packs []*packInfo) (files []ID, err error) {
	for len(packs) > 0 {
		var group []format.Pack
		for blobs := 0; blobs < indexFileBlobs && len(packs) > 0; packs = packs[1:] {
			group = append(group, x.list(packs[0]))
			blobs += packs[0].count
		}
		id, err := r.saveFile(ctx, backend.Index, format.EncodeIndex(group))
		if files = append(files, id); err != nil {
			return files, err
		}
		x.mu.Lock()
		x.addFile(id, group)
		x.mu.Unlock()
	}
	return files, nil
}

// adopt reads the headers of the packs that no index lists, so that a lost index file loses no data.
func (r *Repo) adopt(ctx context.Context, x *index) error {
	x.adoptMu.Lock()
	defer x.adoptMu.Unlock()
	if x.searched {
		return nil
	}
	orphans := map[ID]int64{}
	x.mu.RLock()
	for id, size := range x.stored {
		if x.packIDs[id] == nil {
			orphans[id] = size
		}
	}
	x.mu.RUnlock()
	err := each(ctx, r, sortedIDs(orphans), func(_ int, id ID) error {
		p, err := r.readHeader(ctx, id, orphans[id])
		if errors.Is(err, ErrDamaged) {
			return nil
		} else if err != nil {
			return err
		}
		x.mu.Lock()
		defer x.mu.Unlock()
		x.add(p).adopted = true
		return nil
	})
	x.searched = err == nil
	return err
}

func (r *Repo) readHeader(ctx context.Context, id ID, size int64) (format.Pack, error) {
	p := format.Pack{ID: id}
	tail := func(length, skip int64) ([]byte, error) {
		if length+skip > size || length > format.MaxHeader {
			return nil, packDamage(id, errors.New("impossible header length"))
		}
		buf := make([]byte, length)
		return buf, r.readPack(ctx, &packInfo{id: id, name: id.String()}, buf, size-skip-length)
	}
	trailer, err := tail(format.TrailerSize, 0)
	if err != nil {
		return p, err
	}
	header, err := tail(int64(binary.LittleEndian.Uint32(trailer)), format.TrailerSize)
	if err != nil {
		return p, err
	}
	if header, err = r.key.Open(header); err == nil {
		p.Blobs, err = format.DecodeHeader(header)
	}
	if err == nil && p.Size() != size {
		err = errors.New("it does not account for the pack's size")
	}
	if err != nil {
		return p, packDamage(id, fmt.Errorf("header: %w", err))
	}
	return p, nil
}

func (r *Repo) loadDamage(ctx context.Context, x *index) error {
	ids, err := listIDs(ctx, r.be, backend.Damage)
	if err != nil {
		return err
	}
	for _, id := range ids {
		places, err := loadJSON[[]place](ctx, r, backend.Damage, id)
		if err != nil && !errors.Is(err, ErrDamaged) { // Verify finds again what a bad record held
			return err
		}
		for _, at := range places {
			x.damaged[at] = true
		}
	}
	return nil
}

// saveDamage records the damaged copies found since the index was read, so that no later
// snapshot relies on them.
func (r *Repo) saveDamage(ctx context.Context) error {
	r.indexMu.Lock()
	x := r.index
	r.indexMu.Unlock()
	if x == nil || r.lock == nil {
		return nil
	}
	x.mu.Lock()
	defer x.mu.Unlock()
	var fresh []place
	for at, recorded := range x.damaged {
		if _, exists := x.stored[at.Pack]; exists && !recorded {
			fresh = append(fresh, at)
		}
	}
	if len(fresh) == 0 {
		return nil
	}
	if _, err := saveJSON(ctx, r, backend.Damage, fresh); err != nil {
		return err
	}
	for _, at := range fresh {
		x.damaged[at] = true
	}
	return nil
}
