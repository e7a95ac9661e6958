package memo

import (
	"encoding/binary"
	"os"
	"slices"
	"testing"

	"github.com/zeebo/xxh3"
)

// A cache's checksum is no secret, so its list of directories is given a right one. Reading such a
// file may fail, but takes no more memory than the file is long.
func FuzzCacheFile(f *testing.F) {
	entries := encodeEntries(sample)
	listing := func(length uint64) []byte {
		dirs := appendNumbers(appendText(appendNumbers(nil, 1), ""), 0, length, xxh3.HashSeed(entries, version))
		return appendNumbers(append(dirs, make([]byte, len(Sum{})+len(Dir{}.Tree))...), 0)
	}
	f.Add(entries, listing(uint64(len(entries))))
	f.Add(entries, listing(1<<63))
	dir := f.TempDir()
	path := Open(dir, "tree").path
	f.Fuzz(func(t *testing.T, entries, dirs []byte) {
		trailer := binary.LittleEndian.AppendUint64(nil, uint64(len(dirs)))
		trailer = binary.LittleEndian.AppendUint64(trailer, xxh3.HashSeed(dirs, version))
		if err := os.WriteFile(path, slices.Concat(entries, dirs, trailer), 0o600); err != nil {
			t.Fatal(err)
		}
		c := Open(dir, "tree")
		defer c.Close()
		for left := []*Dir{c.Top}; len(left) > 0; left = append(left[1:], left[0].Dirs...) {
			if d := left[0]; d.length < 0 || d.length > int64(len(entries)) {
				t.Fatalf("a directory claims %d bytes of %d", d.length, len(entries))
			} else if found, err := c.Entries(d, nil); err == nil {
				roundTrip(t, found)
			}
		}
	})
}
