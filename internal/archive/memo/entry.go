// Package memo remembers what a tree on disk held when it was last read, so that a later capture
// or restore can tell what has changed. All of it is a cache: losing it costs only time.
package memo

import (
	"encoding/binary"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/zeebo/xxh3"

	"github.com/holdfast/holdfast/internal/repo/format"
)

// Sum is a keyed 128-bit hash. The zero Sum matches nothing.
type Sum [16]byte

// Key is the secret that Sums are made with.
type Key uint64

// Sum hashes data.
func (k Key) Sum(data []byte) Sum { return xxh3.Hash128Seed(data, uint64(k)).Bytes() }

// Chunk is a piece of a file that is, or will be, one blob.
type Chunk struct {
	ID     format.ID
	Sum    Sum
	Stash  int64 // if not 0, ID is unset and the bytes wait at this place in a Spool
	Length uint32
}

// Entry is what is remembered of one entry of a directory. Its node has no Content or Subtree.
type Entry struct {
	format.Node
	Stamp Sum    // of what stat said before it was read
	Ino   uint64 // by which a renamed file is recognised
	// Settled means that any later change is sure to change the stamp.
	Settled bool
	Chunks  []Chunk
	// Clone, if not 0, numbers a reflinked copy that waits to be read. Chunks are then the old ones.
	Clone int
}

// Pending reports whether some of the entry's content is not in the repository yet.
func (e *Entry) Pending() bool {
	return e.Clone != 0 || slices.ContainsFunc(e.Chunks, func(c Chunk) bool { return c.Stash != 0 })
}

// Find returns the entry with the given name among sorted entries, or nil.
func Find(entries []Entry, name string) *Entry {
	lo, hi := 0, len(entries)
	for lo < hi {
		mid := (lo + hi) / 2
		switch c := strings.Compare(entries[mid].Name, name); {
		case c == 0:
			return &entries[mid]
		case c < 0:
			lo = mid + 1
		default:
			hi = mid
		}
	}
	return nil
}

var errMalformed = errors.New("malformed cache")

func appendNumbers(b []byte, numbers ...uint64) []byte {
	for _, n := range numbers {
		b = binary.AppendUvarint(b, n)
	}
	return b
}

func appendText[T string | []byte](b []byte, s T) []byte {
	return append(binary.AppendUvarint(b, uint64(len(s))), s...)
}

func bit(b bool) uint64 {
	if b {
		return 1
	}
	return 0
}

func encodeEntries(entries []Entry) []byte {
	size := 8
	for i := range entries {
		size += 72 + len(entries[i].Name) + 56*len(entries[i].Chunks)
	}
	b := appendNumbers(make([]byte, 0, size), uint64(len(entries)))
	for i := range entries {
		e := &entries[i]
		b = append(appendText(appendText(b, e.Name), e.LinkTarget), e.Stamp[:]...)
		b = appendNumbers(b, uint64(e.Type), uint64(e.Perm), uint64(e.UID), uint64(e.GID),
			uint64(e.ModTime.Unix()), uint64(e.ModTime.Nanosecond()), uint64(e.Size), bit(e.Dense),
			e.Links, e.Inode, e.DeviceID, e.Device, e.Ino, bit(e.Settled), uint64(e.Clone), uint64(len(e.Xattrs)))
		for _, x := range e.Xattrs {
			b = appendText(appendText(b, x.Name), x.Value)
		}
		b = appendNumbers(b, uint64(len(e.Chunks)))
		for j := range e.Chunks {
			c := &e.Chunks[j]
			b = append(append(appendNumbers(b, uint64(c.Length), uint64(c.Stash)), c.ID[:]...), c.Sum[:]...)
		}
	}
	return b
}

// reader takes values off the front of data. After a failure it yields zeros.
type reader struct {
	data []byte
	err  error
}

func (r *reader) number() uint64 {
	n, size := binary.Uvarint(r.data)
	if size <= 0 {
		r.data, r.err = nil, errMalformed
		return 0
	}
	r.data = r.data[size:]
	return n
}

// count reads the number of items that follow, each of at least size bytes.
func (r *reader) count(size int) int {
	n := r.number()
	if n > uint64(len(r.data)/size) {
		r.data, r.err = nil, errMalformed
		return 0
	}
	return int(n)
}

func (r *reader) text() []byte {
	n := r.count(1)
	text := r.data[:n]
	r.data = r.data[n:]
	return text
}

func (r *reader) fill(p []byte) {
	if len(r.data) < len(p) {
		r.err = errMalformed
	}
	r.data = r.data[copy(p, r.data):]
}

// decodeEntries keeps no reference to data.
func decodeEntries(data []byte) ([]Entry, error) {
	r := &reader{data: data}
	entries := make([]Entry, r.count(32))
	for i := range entries {
		e := &entries[i]
		e.Name, e.LinkTarget = string(r.text()), string(r.text())
		r.fill(e.Stamp[:])
		e.Type, e.Perm, e.UID, e.GID = format.NodeType(r.number()), uint32(r.number()), uint32(r.number()), uint32(r.number())
		e.ModTime, e.Size, e.Dense = time.Unix(int64(r.number()), int64(r.number())), int64(r.number()), r.number() == 1
		e.Links, e.Inode, e.DeviceID, e.Device = r.number(), r.number(), r.number(), r.number()
		e.Ino, e.Settled, e.Clone = r.number(), r.number() == 1, int(r.number())
		for range r.count(2) {
			e.Xattrs = append(e.Xattrs, format.Xattr{Name: string(r.text()), Value: slices.Clone(r.text())})
		}
		e.Chunks = make([]Chunk, r.count(50))
		for j := range e.Chunks {
			c := &e.Chunks[j]
			c.Length, c.Stash = uint32(r.number()), int64(r.number())
			r.fill(c.ID[:])
			r.fill(c.Sum[:])
		}
	}
	if r.err != nil {
		return nil, r.err
	}
	return entries, nil
}
