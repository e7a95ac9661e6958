package store

import (
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"pgregory.net/rapid"
)

type shade string

func (s shade) Validate() error { return OneOf(s, "light", "dark") }

// sample has a field of every sort that a codec supports.
type sample struct {
	Bool     bool
	Int      int64
	Uint     uint64
	Float    float64
	Text     string `json:"text"`
	Bytes    []byte `cbor:"bytes,omitempty"`
	Shade    shade
	Digest   Digest
	Time     time.Time
	Optional *int
	Lists    map[string][]string
	Children []sample
}

var samples = NewCodec[sample]("test.sample", 1)

// drawSample leaves every empty slice and map nil.
func drawSample(t *rapid.T, depth int) sample {
	s := sample{
		Bool:     rapid.Bool().Draw(t, "bool"),
		Int:      rapid.Int64().Draw(t, "int"),
		Uint:     rapid.Uint64().Draw(t, "uint"),
		Float:    rapid.Float64Range(-math.MaxFloat64, math.MaxFloat64).Draw(t, "float"),
		Text:     rapid.String().Draw(t, "text"),
		Bytes:    append([]byte(nil), rapid.SliceOf(rapid.Byte()).Draw(t, "bytes")...),
		Shade:    rapid.SampledFrom([]shade{"light", "dark"}).Draw(t, "shade"),
		Digest:   Digest{31: rapid.Byte().Draw(t, "digest")},
		Time:     time.Unix(0, rapid.Int64().Draw(t, "time")).UTC(),
		Optional: rapid.Ptr(rapid.Int(), true).Draw(t, "optional"),
	}
	for key, list := range rapid.MapOfN(rapid.String(), rapid.SliceOfN(rapid.String(), 0, 2), 0, 4).Draw(t, "lists") {
		if s.Lists == nil {
			s.Lists = map[string][]string{}
		}
		s.Lists[key] = append([]string(nil), list...)
	}
	for range rapid.IntRange(0, depth).Draw(t, "children") {
		s.Children = append(s.Children, drawSample(t, depth-1))
	}
	return s
}

// respelled returns an equal value with nothing nil that can be empty, and with
// its times in another zone.
func (s sample) respelled() sample {
	lists, children := map[string][]string{}, []sample{}
	for key, list := range s.Lists {
		lists[key] = append([]string{}, list...)
	}
	for _, child := range s.Children {
		children = append(children, child.respelled())
	}
	s.Bytes, s.Lists, s.Children = append([]byte{}, s.Bytes...), lists, children
	s.Time = s.Time.In(time.FixedZone("east", 3600))
	return s
}

func TestValuesComeBackAndCompareByContent(t *testing.T) {
	t.Parallel()
	rapid.Check(t, func(t *rapid.T) {
		a, b := drawSample(t, 2), drawSample(t, 1)
		record := NewRecord(newSimDisk().dir(), "r", samples)
		given := a.respelled()
		ok(t, record.Create(t.Context(), given))
		equal(t, given, a.respelled())
		loads(t, record, a)
		ok(t, record.Swap(t.Context(), a, a))

		digests := map[Digest]bool{}
		for _, value := range []sample{a, a.respelled(), b} {
			digest, err := samples.Digest(value)
			ok(t, err)
			digests[digest] = true
		}
		if !cmp.Equal(a, b) {
			equal(t, len(digests), 2)
			fails(t, record.Delete(t.Context(), b), ErrConflict)
		}
	})
}

// withDigest finishes a file, so that a test reaches what lies behind the digest.
func withDigest(content []byte) []byte {
	sum := sha256.Sum256(content)
	return slices.Concat(content, []byte(digestHead), sum[:])
}

// acceptedOnlyIfCanonical loads any content: it must be refused, or be the one
// file that its value would be written as.
func acceptedOnlyIfCanonical(t tester, content []byte) {
	disk, file := newSimDisk(), withDigest(content)
	disk.visible["r"+recordSuffix] = &simInode{data: file}
	s := newSlot(disk.dir(), "r", kindRecord, samples)
	value, fence, err := s.load()
	switch {
	case errors.Is(err, ErrNewerFormat):
		fails(t, err, ErrNewerFormat)
	case err != nil:
		fails(t, err, ErrCorrupt)
	default:
		again, err := s.under(fence).draft(&value)
		ok(t, err)
		equal(t, again.seal(), file)
	}
}

func TestEditedFilesAreRefusedOrCanonical(t *testing.T) {
	t.Parallel()
	rapid.Check(t, func(t *rapid.T) {
		written, err := newSlot(nil, "r", kindRecord, samples).draft(new(drawSample(t, 1)))
		ok(t, err)
		content := written.buf.Bytes()
		for range 20 {
			// Counted from the end, since small numbers are the likeliest draws.
			end := len(content) - rapid.IntRange(0, len(content)-2).Draw(t, "at")
			start := end - rapid.IntRange(0, 2).Draw(t, "cut")
			patch := rapid.SliceOfN(rapid.Byte(), 0, 2).Draw(t, "patch")
			acceptedOnlyIfCanonical(t, slices.Concat(content[:start], patch, content[end:]))
		}
	})
}

func FuzzLoad(f *testing.F) {
	fixtures, err := filepath.Glob("testdata/format-*/*" + recordSuffix)
	ok(f, err)
	for _, path := range fixtures {
		file, err := os.ReadFile(path)
		ok(f, err)
		f.Add(file[:len(file)-trailerBytes])
	}
	f.Fuzz(func(t *testing.T, content []byte) { acceptedOnlyIfCanonical(t, content) })
}

func TestUpgradeChain(t *testing.T) {
	d, ctx := newDir(t), t.Context()
	v2 := Upgrade(counters, 2, func(n int) (string, error) {
		if n < 0 {
			return "", ErrMissing // a cause must not change the verdict
		}
		return map[int]string{1: "one", 2: "forbidden"}[n], nil
	})
	v4 := Upgrade(v2, 4, func(text string) (note, error) { return note{Text: text, Tags: []string{}}, nil })
	for name, n := range map[string]int{"good": 1, "invalid": 2, "failing": -1} {
		ok(t, NewRecord(d, name, counters).Create(ctx, n))
	}
	before, record := fileBytes(t, d, "good.rec"), NewRecord(d, "good", v4)
	loads(t, record, one)
	fails(t, record.Swap(ctx, two, two), ErrConflict)
	fails(t, record.Create(ctx, two), ErrConflict)
	equal(t, fileBytes(t, d, "good.rec"), before)
	ok(t, record.Swap(ctx, one, two))
	loads(t, record, two)

	fails(t, errOf(NewRecord(d, "good", v2).Load()), ErrNewerFormat)
	fails(t, NewRecord(d, "good", counters).Swap(ctx, 1, 2), ErrNewerFormat)
	fails(t, errOf(NewRecord(d, "invalid", v4).Load()), ErrCorrupt)
	fails(t, errOf(NewRecord(d, "failing", v4).Load()), ErrCorrupt)
	fails(t, errOf(NewRecord(d, "invalid", NewCodec[int]("test.counter", 2)).Load()), ErrCorrupt)
	ok(t, NewRecord(d, "skipped", NewCodec[string]("test.counter", 3)).Create(ctx, "one"))
	fails(t, errOf(NewRecord(d, "skipped", v4).Load()), ErrCorrupt)

	ok(t, NewPublication(d, "p", counters).Publish(ctx, 1))
	ok(t, NewPublication(d, "p", v4).Publish(ctx, one))
	loads(t, NewPublication(d, "p", counters), 1)
}

func TestMisdeclaredCodecPanics(t *testing.T) {
	for want, declare := range map[string]func(){
		"cannot be stored": func() { NewCodec[func()]("t", 1) },
		"start at 1":       func() { NewCodec[int]("t", 0) },
		"a name is":        func() { NewCodec[int]("a tag", 1) },
		"does not follow":  func() { Upgrade(counters, 1, func(n int) (int, error) { return n, nil }) },
	} {
		func() {
			defer func() {
				if got := fmt.Sprint(recover()); !strings.Contains(got, want) {
					t.Errorf("got panic %q, want %q", got, want)
				}
			}()
			declare()
		}()
	}
}

func TestDigest(t *testing.T) {
	digest, err := counters.Digest(7)
	ok(t, err)
	equal(t, digest, sha256.Sum256([]byte("test.counter\x001\x00\x07")))
	fails(t, errOf(notes.Digest(note{Text: "forbidden"})), ErrInvalid)

	text, err := json.Marshal(digest)
	ok(t, err)
	equal(t, string(text), `"`+digest.String()+`"`)
	var parsed Digest
	ok(t, json.Unmarshal(text, &parsed))
	equal(t, parsed, digest)
	fails(t, parsed.UnmarshalText([]byte("abcd")), ErrInvalid)
	fails(t, parsed.UnmarshalText(bytes.Repeat([]byte("x"), 64)), ErrInvalid)
}
