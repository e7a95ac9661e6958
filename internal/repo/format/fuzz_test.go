package format

import (
	"bytes"
	"encoding/json"
	"slices"
	"testing"
)

// Trees are read by a scanner of our own. What it accepts, restic's JSON library must read alike.
func FuzzTreeAgreesWithJSON(f *testing.F) {
	seed, _ := AppendTree(nil, sampleNodes())
	f.Add(seed)
	f.Fuzz(func(t *testing.T, data []byte) {
		nodes, err := DecodeTree(data)
		var tree map[string]json.RawMessage
		var theirs []map[string]json.RawMessage
		if err != nil || json.Unmarshal(data, &tree) != nil || json.Unmarshal(tree["nodes"], &theirs) != nil {
			return
		}
		if len(theirs) != len(nodes) {
			t.Fatalf("%d nodes, and by the library %d", len(nodes), len(theirs))
		}
		for i, n := range nodes {
			var size int64
			var content []ID
			_, _ = json.Unmarshal(theirs[i]["size"], &size), json.Unmarshal(theirs[i]["content"], &content)
			if n.Type == File && (n.Size != size || !slices.Equal(n.Content, content)) {
				t.Fatalf("%+v has, by the library, size %d and content %v", n, size, content)
			}
		}
	})
}

// A file comes back as it was sealed, and not at all once a bit of it has changed.
func FuzzSealedFile(f *testing.F) {
	f.Add([]byte(`"tree":1}`), uint(0))
	f.Add(bytes.Repeat([]byte("long enough to compress "), 200), uint(300))
	key := newKey(random(64))
	f.Fuzz(func(t *testing.T, rest []byte, bit uint) {
		if _, err := key.OpenFile(bytes.Clone(rest)); err == nil {
			t.Fatal("opened what was never sealed")
		}
		plain := append([]byte("{"), rest...)
		sealed := key.SealFile(plain)
		if back, err := key.OpenFile(bytes.Clone(sealed)); err != nil || !bytes.Equal(back, plain) {
			t.Fatalf("got %q, %v", back, err)
		}
		sealed[bit/8%uint(len(sealed))] ^= 1 << (bit % 8)
		if _, err := key.OpenFile(sealed); err == nil {
			t.Fatal("opened a damaged file")
		}
	})
}
