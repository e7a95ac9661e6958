package repo

import (
	"bytes"
	"encoding/binary"
	"iter"
	"maps"
	"slices"
	"sync"

	"github.com/holdfast/holdfast/internal/repo/format"
)

const pageEntries = 4096

// packInfo is what is known of one pack. Its entries are those from first to first+count.
type packInfo struct {
	id           ID
	name         string
	size         int64 // by its blobs
	first, count int
	files        []ID // the index files that list it
	adopted      bool // found by its header, in no index file
}

// entry is one stored copy of a blob.
type entry struct {
	format.Blob
	pack uint32
	next uint32 // in its bucket, plus 1
}

// place names one copy of a blob in a way that outlasts any rewrite of the index.
type place struct {
	Pack   ID     `json:"pack"`
	Offset uint32 `json:"offset"`
}

// index finds blobs. It is a chained hash table over pages of entries, which takes about 64
// bytes a blob, holds no pointers and never copies its entries to grow.
type index struct {
	mu      sync.RWMutex
	pages   []*[pageEntries]entry
	count   int
	buckets []uint32 // entry number plus 1
	packs   []*packInfo
	packIDs map[ID]*packInfo

	stored   map[ID]int64 // the size of every pack file
	files    map[ID]int   // blobs in each readable index file
	badFiles map[ID]error
	damaged  map[place]bool // false while no file records it

	adoptMu  sync.Mutex
	searched bool // the packs that no index lists have been read
}

func newIndex() *index {
	return &index{
		buckets: make([]uint32, 1024), packIDs: map[ID]*packInfo{}, stored: map[ID]int64{},
		files: map[ID]int{}, badFiles: map[ID]error{}, damaged: map[place]bool{},
	}
}

func (x *index) at(n int) *entry { return &x.pages[n/pageEntries][n%pageEntries] }

func (x *index) bucket(id *ID) *uint32 {
	return &x.buckets[binary.LittleEndian.Uint64(id[8:])&uint64(len(x.buckets)-1)]
}

func (x *index) link(n int) {
	e := x.at(n)
	head := x.bucket(&e.ID)
	e.next, *head = *head, uint32(n+1)
}

// add enters a pack unless it is known. The caller holds mu.
func (x *index) add(p format.Pack) *packInfo {
	if known := x.packIDs[p.ID]; known != nil {
		return known
	}
	info := &packInfo{id: p.ID, name: p.ID.String(), size: p.Size(), first: x.count, count: len(p.Blobs)}
	if size := len(x.buckets); x.count+len(p.Blobs) > size {
		for size < x.count+len(p.Blobs) {
			size *= 2
		}
		x.buckets = make([]uint32, size)
		for n := range x.count {
			x.link(n)
		}
	}
	for _, b := range p.Blobs {
		if x.count%pageEntries == 0 {
			x.pages = append(x.pages, new([pageEntries]entry))
		}
		*x.at(x.count) = entry{Blob: b, pack: uint32(len(x.packs))}
		x.link(x.count)
		x.count++
	}
	x.packs, x.packIDs[p.ID] = append(x.packs, info), info
	return info
}

// copies yields the entry numbers of a blob. The caller holds mu.
func (x *index) copies(t format.BlobType, id *ID) iter.Seq[int] {
	return func(yield func(int) bool) {
		for n := *x.bucket(id); n != 0; {
			e := x.at(int(n - 1))
			if e.ID == *id && e.Type == t && !yield(int(n-1)) {
				return
			}
			n = e.next
		}
	}
}

// sound reports whether nothing is known against a copy. The caller holds mu.
func (x *index) sound(e *entry) bool {
	p := x.packs[e.pack]
	_, damaged := x.damaged[place{p.id, e.Offset}]
	return !damaged && x.stored[p.id] == p.size
}

// has reports whether a new snapshot may rely on the blob.
func (x *index) has(t format.BlobType, id *ID) bool {
	x.mu.RLock()
	defer x.mu.RUnlock()
	for n := range x.copies(t, id) {
		if e := x.at(n); x.sound(e) && !x.packs[e.pack].adopted {
			return true
		}
	}
	return false
}

// location is a copy of a blob, with its pack.
type location struct {
	format.Blob
	pack *packInfo
}

// locate appends the copies of a blob to list, sound ones first.
func (x *index) locate(list []location, t format.BlobType, id *ID) []location {
	x.mu.RLock()
	defer x.mu.RUnlock()
	for n := range x.copies(t, id) {
		e := x.at(n)
		list = append(list, location{e.Blob, x.packs[e.pack]})
		if last := len(list) - 1; last > 0 && x.sound(e) {
			list[0], list[last] = list[last], list[0]
		}
	}
	return list
}

func (x *index) markDamaged(pack ID, offset uint32) {
	x.mu.Lock()
	defer x.mu.Unlock()
	at := place{pack, offset}
	if _, known := x.damaged[at]; !known {
		x.damaged[at] = false
	}
}

// clearDamage notes that a copy reads well after all. A record of it on disk stays in force.
func (x *index) clearDamage(pack ID, offset uint32) {
	if x.isDamaged(pack, offset) {
		x.mu.Lock()
		defer x.mu.Unlock()
		delete(x.damaged, place{pack, offset})
	}
}

func (x *index) isDamaged(pack ID, offset uint32) bool {
	x.mu.RLock()
	defer x.mu.RUnlock()
	_, damaged := x.damaged[place{pack, offset}]
	return damaged
}

// list returns a pack's blobs in the order of their offsets.
func (x *index) list(p *packInfo) format.Pack {
	x.mu.RLock()
	defer x.mu.RUnlock()
	blobs := make([]format.Blob, p.count)
	for i := range blobs {
		blobs[i] = x.at(p.first + i).Blob
	}
	slices.SortFunc(blobs, func(a, b format.Blob) int { return int(int64(a.Offset) - int64(b.Offset)) })
	return format.Pack{ID: p.id, Blobs: blobs}
}

// chosen returns those of a pack's blobs whose entries are marked.
func (x *index) chosen(p *packInfo, marks []bool) (blobs []format.Blob) {
	x.mu.RLock()
	defer x.mu.RUnlock()
	for n := p.first; n < p.first+p.count; n++ {
		if marks[n] {
			blobs = append(blobs, x.at(n).Blob)
		}
	}
	return blobs
}

func sortedIDs[V any](m map[ID]V) []ID {
	return slices.SortedFunc(maps.Keys(m), func(a, b ID) int { return bytes.Compare(a[:], b[:]) })
}
