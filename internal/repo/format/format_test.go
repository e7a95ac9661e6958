package format

import (
	"bytes"
	"encoding/json"
	"errors"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
)

func sampleNodes() []Node {
	at := time.Unix(1700000000, 123456789)
	return []Node{
		{Name: "\"<a>\\\n", Type: File, Perm: 0o4755, UID: 7, ModTime: at, Size: 9, Dense: true, Content: []ID{{1}, {2}}},
		{Name: "dev", Type: CharDevice, Perm: 0o600, ModTime: time.Unix(-5, 0), Device: 259, Links: 2, Inode: 1 << 63, DeviceID: 4},
		{Name: "dir", Type: Dir, Perm: 0o3770, ModTime: at, Subtree: ID{3}, Xattrs: []Xattr{
			{"user.empty", nil}, {"user.x-hex.41", []byte("a")}, {"user.\xff", []byte{0, 255}},
		}},
		{Name: "é\xff", Type: Symlink, Perm: 0o777, ModTime: at, LinkTarget: "../\xfe"},
	}
}

func TestTreeKeepsEveryField(t *testing.T) {
	data, err := AppendTree(nil, sampleNodes())
	if err != nil || !json.Valid(data) {
		t.Fatalf("%v: %s", err, data)
	}
	var indented bytes.Buffer
	if err := json.Indent(&indented, bytes.Replace(data, []byte(`"uid"`), []byte(`"new":[{"a":-1.5e3},true],"uid"`), 1), "", "\t"); err != nil {
		t.Fatal(err)
	}
	for _, form := range [][]byte{data, indented.Bytes()} {
		got, err := DecodeTree(form)
		if diff := cmp.Diff(sampleNodes(), got, cmpopts.EquateEmpty()); err != nil || diff != "" {
			t.Errorf("%v\n%s", err, diff)
		}
	}
}

func TestHostileTreesAreRefused(t *testing.T) {
	file := func(name string) string { return `{"name":"` + name + `","type":"file","content":[]}` }
	for _, nodes := range []string{
		file(".."), file("."), file(""), file("a/b"), file("/a"), file(`\\x2e\\x2e`), file(`a\\x2fb`), file(`a\u0000`), file(`a\\q`),
		file("a") + "," + file("a"), file("b") + "," + file("a"), file("a") + ",", "null",
		`{"name":"a","type":"dir"}`, `{"name":"a","type":"door"}`, `{"name":"a","type":"file","size":18446744073709551615}`,
		`{"name":"a","type":"file","x":` + strings.Repeat("[", 1e6),
	} {
		if got, err := DecodeTree([]byte(`{"nodes":[` + nodes + `]}`)); err == nil {
			t.Errorf("%.80s was read as %v", nodes, got)
		}
	}
	if _, err := DecodeTree([]byte(`{}`)); err == nil {
		t.Error("an object without nodes passed for an empty directory")
	}
}

func TestEveryFlippedBitFailsAuthentication(t *testing.T) {
	key := newKey(random(64))
	sealed := key.Seal(nil, []byte("some data"))
	for bit := range 8 * len(sealed) {
		bad := bytes.Clone(sealed)
		bad[bit/8] ^= 1 << (bit % 8)
		if _, err := key.Open(bad); !errors.Is(err, ErrMAC) {
			t.Fatalf("bit %d: %v", bit, err)
		}
	}
	if plain, err := key.Open(sealed); string(plain) != "some data" {
		t.Errorf("got %q, %v", plain, err)
	}
}

func TestCostlyKeyFilesAreRefusedBeforeAnyWork(t *testing.T) {
	for _, cost := range []string{`"N":1073741824,"r":8,"p":1`, `"N":32768,"r":8,"p":100000`, `"N":2,"r":0,"p":1`} {
		if _, err := OpenKeyFile([]byte(`{"kdf":"scrypt",`+cost+`}`), "x"); err == nil || errors.Is(err, ErrMAC) {
			t.Errorf("%s: %v", cost, err)
		}
	}
}

func TestLooksRandom(t *testing.T) {
	data := make([]byte, 64<<10)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	if !LooksRandom(data) {
		t.Error("random bytes would be compressed")
	}
	if clear(data[len(data)*9/10:]); LooksRandom(data) {
		t.Error("a tenth of zeros went unnoticed")
	}
}

func FuzzDecodeTree(f *testing.F) {
	seed, _ := AppendTree(nil, sampleNodes())
	f.Add(seed)
	f.Fuzz(func(t *testing.T, data []byte) {
		nodes, err := DecodeTree(data)
		if err != nil {
			return
		}
		again, err := AppendTree(nil, nodes)
		if err != nil || !json.Valid(again) {
			t.Fatalf("%v: %s", err, again)
		}
		back, err := DecodeTree(again)
		if err != nil || len(back) != len(nodes) {
			t.Fatalf("%v: %s", err, again)
		}
		for i, n := range back {
			if n.Name != nodes[i].Name || n.Name == ".." || strings.Contains(n.Name, "/") {
				t.Fatalf("name %q became %q", nodes[i].Name, n.Name)
			}
		}
	})
}

var sampleBlobs = []Blob{{ID: ID{1}, Length: 40}, {ID: ID{2}, Offset: 40, Length: 50, Uncompressed: 99, Type: TreeBlob}}

func FuzzDecodeIndex(f *testing.F) {
	f.Add(EncodeIndex([]Pack{{ID{9}, sampleBlobs}, {ID{8}, sampleBlobs[:1]}}))
	f.Fuzz(func(t *testing.T, data []byte) {
		if packs, err := DecodeIndex(data); err == nil {
			back, err := DecodeIndex(EncodeIndex(packs))
			if diff := cmp.Diff(packs, back); err != nil || diff != "" {
				t.Fatalf("%v\n%s", err, diff)
			}
		}
	})
}

func FuzzDecodeHeader(f *testing.F) {
	key := newKey(random(64))
	header := func(blobs []Blob) []byte {
		sealed := key.AppendHeader(nil, blobs)
		plain, _ := key.Open(sealed[:len(sealed)-TrailerSize])
		return plain
	}
	f.Add(header(sampleBlobs))
	f.Fuzz(func(t *testing.T, data []byte) {
		if blobs, err := DecodeHeader(data); err == nil {
			back, err := DecodeHeader(header(blobs))
			if diff := cmp.Diff(blobs, back); err != nil || diff != "" {
				t.Fatalf("%v\n%s", err, diff)
			}
		}
	})
}

func FuzzOpenKeyFile(f *testing.F) {
	_, seed, _ := NewKeyFile("right")
	f.Add(seed)
	f.Fuzz(func(t *testing.T, data []byte) {
		if _, err := OpenKeyFile(data, "wrong"); err == nil {
			t.Fatal("opened with the wrong password")
		}
	})
}
