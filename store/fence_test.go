package store

import (
	"context"
	"os"
	"testing"
	"time"
)

func contents(t *testing.T, d *Dir) map[string]string {
	t.Helper()
	files := map[string]string{}
	for _, name := range fileNames(t, d) {
		files[name] = string(fileBytes(t, d, name))
	}
	return files
}

func TestStaleFenceChangesNothing(t *testing.T) {
	d, ctx := newDir(t), t.Context()
	fails(t, d.Fences().Check(0), ErrStaleFence)
	fails(t, recordIn(d).Fenced(0).Create(ctx, 1), ErrStaleFence)
	for _, act := range []action{allocate, fencedMake, publish, save(1), journal(0, "a"), allocate} {
		ok(t, act(ctx, d))
	}
	before := contents(t, d)
	for _, fence := range []Fence{0, 1, 3} {
		for _, err := range []error{
			d.Fences().Check(fence),
			NewRecord(d, "new", counters).Fenced(fence).Create(ctx, 1),
			recordIn(d).Fenced(fence).Swap(ctx, 1, 2),
			recordIn(d).Fenced(fence).Delete(ctx, 1),
			errOf(recordIn(d).Fenced(fence).Settle(ctx)),
			NewPublication(d, "new", counters).Fenced(fence).Publish(ctx, 1),
			publicationIn(d).Fenced(fence).Remove(ctx),
			NewCheckpoint(d, "c").Save(ctx, fence, Progress{}),
			NewCheckpoint(d, "c").Clear(ctx, fence),
			errOf(NewJournal(d, "j").Write(ctx, fence, 1, nil)),
			NewJournal(d, "j").Clear(ctx, fence, 1),
		} {
			fails(t, err, ErrStaleFence)
		}
	}
	equal(t, contents(t, d), before)
	ok(t, d.Fences().Check(2))
}

func TestNoFenceIsAllocatedDuringAFencedWrite(t *testing.T) {
	d := newDir(t)
	ok(t, allocate(t.Context(), d))
	attempts := 0
	writer, _ := tapped(d, func(_ int, c call) fault {
		if c.op == "write" || c.op == "rename" || c.op == "sync folder" {
			brief, cancel := context.WithTimeout(t.Context(), 10*time.Millisecond)
			defer cancel()
			fails(t, allocate(brief, d), context.DeadlineExceeded)
			attempts++
		}
		return noFault
	})
	ok(t, fencedMake(t.Context(), writer))
	equal(t, attempts, 3)
	equal(t, nextFence(t, d), 2)
}

func TestFencesOutliveTheCheckpoint(t *testing.T) {
	d := newDir(t)
	for want := Fence(1); want < 4; want++ {
		equal(t, nextFence(t, reopen(t, d)), want)
		ok(t, NewCheckpoint(d, "c").Save(t.Context(), want, Progress{}))
		ok(t, os.Remove(in(d, "c.rec")))
	}
	putFile(t, d, "c.rec", []byte("torn"))
	ok(t, os.Remove(in(d, witnessName+recordSuffix)))
	equal(t, nextFence(t, d), 4)
	equal(t, len(fileBytes(t, d, witnessName+recordSuffix)) > 0, true)
}

func TestLostAllocatorIsAnError(t *testing.T) {
	const allocator, witness = allocatorName + recordSuffix, witnessName + recordSuffix
	for name, c := range map[string]struct {
		history       []action
		lost, damaged []string
	}{
		"damaged":                     {damaged: []string{allocator}},
		"only the witness is left":    {lost: []string{allocator}},
		"only a record is left":       {history: []action{fencedMake}, lost: []string{allocator, witness}},
		"last written with no fence":  {history: []action{fencedMake, swap}, lost: []string{allocator, witness}},
		"only a torn record is left":  {history: []action{fencedMake}, lost: []string{allocator, witness}, damaged: []string{"r.rec"}},
		"only a checkpoint is left":   {history: []action{save(1)}, lost: []string{allocator, witness}},
		"only a torn witness is left": {lost: []string{allocator}, damaged: []string{witness}},
	} {
		t.Run(name, func(t *testing.T) {
			d, ctx := newDir(t), t.Context()
			for _, act := range append([]action{allocate}, c.history...) {
				ok(t, act(ctx, d))
			}
			for _, file := range c.lost {
				ok(t, os.Remove(in(d, file)))
			}
			for _, file := range c.damaged {
				ok(t, os.Truncate(in(d, file), 20))
			}
			fails(t, allocate(ctx, d), ErrCorrupt)
			fails(t, errOf(d.Fences().Current()), ErrCorrupt)
			fails(t, d.Fences().Check(1), ErrCorrupt)
			fails(t, save(2)(ctx, d), ErrCorrupt)
		})
	}
}

func TestAllocatorThatWasSetBackIsAnError(t *testing.T) {
	d, ctx := newDir(t), t.Context()
	old := nextFence(t, d)
	backup := fileBytes(t, d, allocatorName+recordSuffix)
	ok(t, recordIn(d).Fenced(nextFence(t, d)).Create(ctx, 1))
	putFile(t, d, allocatorName+recordSuffix, backup)

	fails(t, allocate(ctx, d), ErrCorrupt)
	fails(t, recordIn(d).Fenced(old).Swap(ctx, 1, 2), ErrCorrupt)
	loads(t, recordIn(d), 1)
}
