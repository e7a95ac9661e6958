package memo

import (
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/holdfast/holdfast/internal/repo/format"
)

var sample = []Entry{{
	Node: format.Node{
		Name: "a\xff", Type: format.File, Perm: 0o4755, UID: 1, GID: 2, ModTime: time.Unix(-3, 4), Size: 5, Dense: true,
		Links: 6, Inode: 7, DeviceID: 8, LinkTarget: "b", Device: 9, Xattrs: []format.Xattr{{Name: "c", Value: []byte("d")}},
	},
	Stamp: Sum{10}, Ino: 11, Settled: true, Clone: 12, Chunks: []Chunk{{format.ID{13}, Sum{14}, 15, 16}},
}}

func roundTrip(t *testing.T, entries []Entry) {
	back, err := decodeEntries(encodeEntries(entries))
	if diff := cmp.Diff(entries, back, cmpopts.EquateEmpty()); err != nil || diff != "" {
		t.Fatalf("%v\n%s", err, diff)
	}
}

func TestEntriesKeepEveryField(t *testing.T) { roundTrip(t, sample) }

func FuzzDecodeEntries(f *testing.F) {
	f.Add(encodeEntries(sample))
	f.Fuzz(func(t *testing.T, data []byte) {
		if entries, err := decodeEntries(data); err == nil {
			roundTrip(t, entries)
		}
	})
}
