package store

import (
	"errors"
	"maps"
	"os"
	"path/filepath"
	"testing"
	"time"
)

// The files under testdata were written by the release that introduced their
// format. They must keep opening, and are never written again.

var (
	fixtureSample = sample{
		Bool: true, Int: -1 << 40, Uint: 1 << 63, Float: 0.1, Text: "naïve\n", Bytes: []byte{0, 0xff}, Shade: "dark",
		Digest: Digest{1, 2, 3}, Time: time.Date(2001, 2, 3, 4, 5, 6, 7, time.UTC), Optional: new(0),
		Lists:    map[string][]string{"b": {"x", "y"}, "aa": nil},
		Children: []sample{{Shade: "light", Float: 1.5}},
	}
	fixtureProgress = Progress{Step: 4, Digests: map[string]Digest{"plan": {9}}, Handles: []Handle{"c0ffee", "1"}}
	fixturePayload  = []byte("opaque\x00\xff")
)

// copyFixture also sets the modes, which version control does not keep.
func copyFixture(t *testing.T, format string) *Dir {
	t.Helper()
	d, source := newDir(t), filepath.Join("testdata", format)
	entries, err := os.ReadDir(source)
	ok(t, err)
	for _, entry := range entries {
		data, err := os.ReadFile(filepath.Join(source, entry.Name()))
		ok(t, err)
		putFile(t, d, entry.Name(), data)
	}
	return d
}

func TestFormat1StillOpens(t *testing.T) {
	d := copyFixture(t, "format-1")
	loads(t, NewRecord(d, "record", samples), fixtureSample)
	loads(t, NewPublication(d, "publication", notes), one)
	progress, fence, err := NewCheckpoint(d, "checkpoint").Load()
	ok(t, err)
	equal(t, progress, fixtureProgress)
	equal(t, fence, 2)
	entry, err := NewJournal(d, "journal").Load()
	ok(t, err)
	equal(t, entry.Payload.Reveal(), fixturePayload)
	equal(t, entry.Revision, 1)

	equal(t, nextFence(t, d), 3)
	ok(t, NewRecord(d, "record", samples).Fenced(3).Delete(t.Context(), fixtureSample))
}

// Older programs read what this one writes, as long as it is called format 1.
func TestFormat1IsWrittenByteForByte(t *testing.T) {
	d, ctx := newDir(t), t.Context()
	ok(t, errors.Join(
		NewRecord(d, "record", samples).Create(ctx, fixtureSample),
		NewPublication(d, "publication", notes).Fenced(nextFence(t, d)).Publish(ctx, one),
		NewCheckpoint(d, "checkpoint").Save(ctx, nextFence(t, d), fixtureProgress),
		errOf(NewJournal(d, "journal").Write(ctx, 2, 0, fixturePayload)),
	))
	written := contents(t, d)
	maps.DeleteFunc(written, func(name, _ string) bool { return filepath.Ext(name) == writeLockSuffix })
	equal(t, written, contents(t, copyFixture(t, "format-1")))
}
