package store

import (
	"bytes"
	"context"
	"errors"
	"os"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sync/errgroup"
)

func TestCompareAndSwap(t *testing.T) {
	d, ctx := newDir(t), t.Context()
	record := NewRecord(d, "r", notes)
	fails(t, errOf(record.Load()), ErrMissing)
	fails(t, record.Swap(ctx, one, two), ErrConflict)
	fails(t, record.Delete(ctx, one), ErrConflict)
	equal(t, fileNames(t, d), []string{})

	ok(t, record.Create(ctx, one))
	fails(t, record.Create(ctx, one), ErrConflict)
	fails(t, record.Swap(ctx, two, two), ErrConflict)
	fails(t, record.Delete(ctx, two), ErrConflict)
	fails(t, record.CompareAndSwap(ctx, nil, nil), ErrConflict)
	loads(t, record, one)

	ok(t, record.Swap(ctx, one, two))
	loads(t, NewRecord(reopen(t, d), "r", notes), two)
	ok(t, record.Delete(ctx, two))
	fails(t, errOf(record.Settle(ctx)), ErrMissing)
	equal(t, fileNames(t, d), []string{})
}

func TestGoroutinesLoseNoUpdate(t *testing.T) {
	t.Parallel()
	const writers, each = 8, 25
	record := recordIn(newDir(t))
	ok(t, record.Create(t.Context(), 0))
	var group errgroup.Group
	for range writers {
		group.Go(func() error {
			for done := 0; done < each; {
				n, err := record.Load()
				if err == nil {
					err = record.Swap(t.Context(), n, n+1)
				}
				if err == nil {
					done++
				} else if !errors.Is(err, ErrConflict) {
					return err
				}
			}
			return nil
		})
	}
	ok(t, group.Wait())
	loads(t, record, writers*each)
}

type needsMap struct{ Entries map[string]int }

func (n needsMap) Validate() error {
	if n.Entries == nil {
		return errForbidden
	}
	return nil
}

func TestRefusedValueTouchesNothing(t *testing.T) {
	d, ctx := newDir(t), t.Context()
	record := NewRecord(d, "r", notes)
	err := record.Create(ctx, note{Text: "forbidden"})
	fails(t, err, ErrInvalid)
	if !errors.Is(err, errForbidden) {
		t.Errorf("%v hides the error of Validate", err)
	}
	fails(t, record.Swap(ctx, note{Text: "forbidden"}, one), ErrInvalid)
	fails(t, record.Create(ctx, note{Text: "caf\xe9"}), ErrInvalid)
	fails(t, record.Create(ctx, note{Tags: make([]string, MaxItems+1)}), ErrTooLarge)
	// It would load with a nil map, which its own Validate refuses.
	fails(t, NewRecord(d, "r", NewCodec[needsMap]("t", 1)).Create(ctx, needsMap{map[string]int{}}), ErrInvalid)

	for _, name := range []string{"", ".", "..", ".hidden", "a/b", "../r", "a b", "é", "a\x00", allocatorName, strings.Repeat("n", 201)} {
		fails(t, NewRecord(d, name, notes).Create(ctx, one), ErrInvalid)
		fails(t, errOf(NewRecord(d, name, notes).Load()), ErrInvalid)
		fails(t, errOf(d.Lock(ctx, name)), ErrInvalid)
		fails(t, errOf(d.TryLock(name)), ErrInvalid)
	}
	cancelled, cancel := context.WithCancel(ctx)
	cancel()
	fails(t, record.Create(cancelled, one), context.Canceled)
	equal(t, fileNames(t, d), []string{})
}

func TestLargestRecord(t *testing.T) {
	d, ctx, name := newDir(t), t.Context(), strings.Repeat("n", MaxNameBytes)
	record := NewRecord(d, name, NewCodec[[]byte](name, 1))
	small := make([]byte, 1<<16)
	ok(t, record.Create(ctx, small))
	room := MaxRecordBytes - len(fileBytes(t, d, name+recordSuffix)) + len(small)
	largest := bytes.Repeat([]byte{7}, room)

	fails(t, record.Swap(ctx, small, append(largest, 7)), ErrTooLarge)
	ok(t, record.Swap(ctx, small, largest))
	got, err := record.Load()
	ok(t, err)
	ok(t, record.Swap(ctx, largest, small)) // reuses the buffers, which got must not share
	equal(t, bytes.Equal(got, largest), true)

	ok(t, os.Truncate(in(d, name+recordSuffix), 1<<36))
	fails(t, errOf(record.Load()), ErrCorrupt)
}

func TestDamageIsCorruptAndIsNeverOverwritten(t *testing.T) {
	d, ctx := newDir(t), t.Context()
	record := NewRecord(d, "r", notes)
	ok(t, record.Create(ctx, one))
	good := fileBytes(t, d, "r.rec")
	damaged := [][]byte{append(slices.Clone(good), 0), make([]byte, len(good)), withDigest([]byte("other"))}
	for i := range good {
		flipped := slices.Clone(good)
		flipped[i] ^= 1 << (i % 8)
		damaged = append(damaged, good[:i], flipped)
	}
	for _, file := range damaged {
		putFile(t, d, "r.rec", file)
		fails(t, errOf(record.Load()), ErrCorrupt)
		fails(t, errOf(record.Settle(ctx)), ErrCorrupt)
		fails(t, record.Create(ctx, two), ErrCorrupt)
		fails(t, record.Swap(ctx, one, two), ErrCorrupt)
		fails(t, record.Delete(ctx, one), ErrCorrupt)
		equal(t, fileBytes(t, d, "r.rec"), file)
	}
}

func TestLaterFormatIsNotCorrupt(t *testing.T) {
	d := newDir(t)
	for _, format := range []string{"\x02", "\x18\xff"} {
		putFile(t, d, "r.rec", withDigest([]byte(magic+format+"anything at all")))
		fails(t, errOf(recordIn(d).Load()), ErrNewerFormat)
		fails(t, create(t.Context(), d), ErrNewerFormat)
	}
}

func TestOneKindOrTagNeverPassesForAnother(t *testing.T) {
	d, ctx := newDir(t), t.Context()
	ok(t, NewPublication(d, "p", notes).Publish(ctx, one))
	fails(t, NewRecord(d, "p", notes).Swap(ctx, one, two), ErrCorrupt)
	fails(t, errOf(NewPublication(d, "p", NewCodec[note]("other", 1)).Load()), ErrCorrupt)
	fails(t, NewCheckpoint(d, "p").Clear(ctx, nextFence(t, d)), ErrCorrupt)
	loads(t, NewPublication(d, "p", notes), one)
}

func TestPublication(t *testing.T) {
	d, ctx := newDir(t), t.Context()
	publication := NewPublication(d, "p", notes)
	ok(t, publication.Publish(ctx, one))
	ok(t, publication.Publish(ctx, note{Text: "one", Tags: []string{}}))
	fails(t, publication.Publish(ctx, two), ErrConflict)
	loads(t, publication, one)
	ok(t, publication.Remove(ctx))
	ok(t, publication.Remove(ctx))
	fails(t, errOf(publication.Load()), ErrMissing)

	type lax note
	ok(t, NewPublication(d, "p", NewCodec[lax]("test.note", 1)).Publish(ctx, lax{Text: "forbidden"}))
	fails(t, errOf(publication.Load()), ErrCorrupt)
	fails(t, publication.Publish(ctx, one), ErrCorrupt)
	fails(t, publication.Remove(ctx), ErrCorrupt)
}

func TestCheckpointHoldsOnlyDigestsAndHandles(t *testing.T) {
	d, ctx := newDir(t), t.Context()
	checkpoint, fence := NewCheckpoint(d, "c"), nextFence(t, d)
	full := Progress{
		Step:    3,
		Digests: map[string]Digest{"plan": {1}},
		Handles: slices.Repeat([]Handle{Handle(strings.Repeat("f", MaxHandleDigits))}, MaxCheckpointItems),
	}
	ok(t, checkpoint.Save(ctx, fence, full))
	for _, handle := range []Handle{"", "hunter2", "aXa", "AB", full.Handles[0] + "f"} {
		fails(t, checkpoint.Save(ctx, fence, Progress{Handles: []Handle{handle}}), ErrInvalid)
	}
	fails(t, checkpoint.Save(ctx, fence, Progress{Digests: map[string]Digest{"KEY=value": {}}}), ErrInvalid)
	fails(t, checkpoint.Save(ctx, fence, Progress{Handles: append(full.Handles, "f")}), ErrTooLarge)

	nextFence(t, d)
	got, savedBy, err := checkpoint.Load()
	ok(t, err)
	equal(t, got, full)
	equal(t, savedBy, fence)
}
