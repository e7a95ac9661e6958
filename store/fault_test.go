package store

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

// write is one kind of change, with what can be seen before and after it.
type write struct {
	name          string
	prepare       []action
	act           action
	look          func(*Dir) string
	before, after string
}

type action func(context.Context, *Dir) error

func seen(value any, err error) string {
	switch {
	case err == nil:
		return fmt.Sprint(value)
	case errors.Is(err, ErrMissing):
		return "missing"
	case errors.Is(err, ErrCorrupt):
		return "corrupt"
	}
	return err.Error()
}

func recordIn(d *Dir) *Record[int]           { return NewRecord(d, "r", counters) }
func publicationIn(d *Dir) *Publication[int] { return NewPublication(d, "p", counters) }

func allocate(ctx context.Context, d *Dir) error    { return errOf(d.Fences().Next(ctx)) }
func create(ctx context.Context, d *Dir) error      { return recordIn(d).Create(ctx, 1) }
func swap(ctx context.Context, d *Dir) error        { return recordIn(d).Swap(ctx, 1, 2) }
func drop(ctx context.Context, d *Dir) error        { return recordIn(d).Delete(ctx, 1) }
func fencedMake(ctx context.Context, d *Dir) error  { return recordIn(d).Fenced(1).Create(ctx, 1) }
func fencedSwap(ctx context.Context, d *Dir) error  { return recordIn(d).Fenced(1).Swap(ctx, 1, 2) }
func fencedDrop(ctx context.Context, d *Dir) error  { return recordIn(d).Fenced(1).Delete(ctx, 1) }
func settle(ctx context.Context, d *Dir) error      { return errOf(recordIn(d).Settle(ctx)) }
func settleDir(ctx context.Context, d *Dir) error   { return d.Settle(ctx) }
func publish(ctx context.Context, d *Dir) error     { return publicationIn(d).Publish(ctx, 1) }
func unpublish(ctx context.Context, d *Dir) error   { return publicationIn(d).Remove(ctx) }
func clearSteps(ctx context.Context, d *Dir) error  { return NewCheckpoint(d, "c").Clear(ctx, 1) }
func clearWrites(ctx context.Context, d *Dir) error { return NewJournal(d, "j").Clear(ctx, 1, 1) }

func save(n uint32) action {
	return func(ctx context.Context, d *Dir) error { return NewCheckpoint(d, "c").Save(ctx, 1, Progress{Step: n}) }
}

func journal(revision uint64, payload string) action {
	return func(ctx context.Context, d *Dir) error {
		return errOf(NewJournal(d, "j").Write(ctx, 1, revision, []byte(payload)))
	}
}

func seeRecord(d *Dir) string      { return seen(recordIn(d).Load()) }
func seePublication(d *Dir) string { return seen(publicationIn(d).Load()) }
func seeFence(d *Dir) string       { return seen(d.Fences().Current()) }

func seeCheckpoint(d *Dir) string {
	progress, _, err := NewCheckpoint(d, "c").Load()
	return seen(progress.Step, err)
}

func seeJournal(d *Dir) string {
	entry, err := NewJournal(d, "j").Load()
	return seen(fmt.Sprintf("%d:%s", entry.Revision, entry.Payload.Reveal()), err)
}

var everyWrite = []write{
	{"create", nil, create, seeRecord, "missing", "1"},
	{"swap", []action{create}, swap, seeRecord, "1", "2"},
	{"delete", []action{create}, drop, seeRecord, "1", "missing"},
	{"fenced create", []action{allocate}, fencedMake, seeRecord, "missing", "1"},
	{"fenced swap", []action{allocate, create}, fencedSwap, seeRecord, "1", "2"},
	{"fenced delete", []action{allocate, create}, fencedDrop, seeRecord, "1", "missing"},
	{"settle", []action{create}, settle, seeRecord, "1", "1"},
	{"settle the folder", []action{create}, settleDir, seeRecord, "1", "1"},
	{"publish", nil, publish, seePublication, "missing", "1"},
	{"publish again", []action{publish}, publish, seePublication, "1", "1"},
	{"unpublish", []action{publish}, unpublish, seePublication, "1", "missing"},
	{"first fence", nil, allocate, seeFence, "0", "1"},
	{"later fence", []action{allocate, fencedMake}, allocate, seeFence, "1", "2"},
	{"first checkpoint", []action{allocate}, save(1), seeCheckpoint, "missing", "1"},
	{"later checkpoint", []action{allocate, save(1)}, save(2), seeCheckpoint, "1", "2"},
	{"clear checkpoint", []action{allocate, save(1)}, clearSteps, seeCheckpoint, "1", "missing"},
	{"first journal", []action{allocate}, journal(0, "a"), seeJournal, "missing", "1:a"},
	{"later journal", []action{allocate, journal(0, "a")}, journal(1, "b"), seeJournal, "1:a", "2:b"},
	{"clear journal", []action{allocate, journal(0, "a")}, clearWrites, seeJournal, "1:a", "missing"},
}

func (w write) ready(t *testing.T, d *Dir) *Dir {
	t.Helper()
	for _, act := range w.prepare {
		ok(t, act(t.Context(), d))
	}
	equal(t, w.look(d), w.before)
	return d
}

// allowed lists what may be seen once the write has returned err.
func (w write) allowed(c call, f fault, err error) []string {
	switch {
	case err == nil:
		return []string{w.after}
	case !errors.Is(err, ErrUncertain):
		return []string{w.before}
	case c.op == "write" && f == garbled:
		return []string{w.after, "corrupt"} // after, if it was the fence's witness
	}
	return []string{w.before, w.after}
}

// mustFail says whether a write may never report success after this fault.
func mustFail(c call) bool {
	return slices.Contains([]string{"create", "lock", "write", "sync", "rename", "sync folder"}, c.op) ||
		c.op == "remove" && strings.HasSuffix(c.file, recordSuffix)
}

// eachFault runs every write once for each way in which each of its calls can
// fail, and lets inspect judge what is left, before it checks recovery.
func eachFault(t *testing.T, fresh func(*testing.T) *Dir, inspect func(t *testing.T, d *Dir, w write, allowed []string)) {
	for _, w := range everyWrite {
		t.Run(w.name, func(t *testing.T) {
			t.Parallel()
			d, clean := tapped(w.ready(t, fresh(t)), faultAt(-1, noFault))
			ok(t, w.act(t.Context(), d))
			for index, c := range clean.calls {
				for _, f := range faultsOf(c) {
					t.Run(fmt.Sprint(index, " ", c.op, " ", f), func(t *testing.T) {
						d := w.ready(t, fresh(t))
						inspect(t, d, w, w.suffer(t, d, index, c, f))
						w.recover(t, d, inspect)
					})
				}
			}
		})
	}
}

func (w write) suffer(t *testing.T, d *Dir, index int, c call, f fault) (allowed []string) {
	faulty, tap := tapped(d, faultAt(index, f))
	err := w.act(t.Context(), faulty)
	equal(t, tap.calls[index].op, c.op)
	equal(t, tap.open, 0)
	if err == nil && mustFail(c) {
		t.Fatalf("success, though %v failed", c)
	}
	if errors.Is(err, ErrUncertain) {
		fails(t, err, ErrUncertain)
	}
	if errors.Is(err, ErrMissing) || errors.Is(err, ErrConflict) || errors.Is(err, ErrStaleFence) {
		t.Fatalf("a fault passed for an answer: %v", err)
	}
	return w.allowed(c, f, err)
}

func (w write) recover(t *testing.T, d *Dir, inspect func(*testing.T, *Dir, write, []string)) {
	found := w.look(d)
	ok(t, d.Settle(t.Context()))
	inspect(t, d, w, []string{found})
	for _, name := range fileNames(t, d) {
		if strings.HasSuffix(name, temporarySuffix) {
			t.Fatalf("Settle left %s", name)
		}
	}
	if found == w.before {
		ok(t, w.act(t.Context(), d))
		inspect(t, d, w, []string{w.after})
	}
}

func sees(t *testing.T, d *Dir, w write, allowed []string) {
	t.Helper()
	if got := w.look(d); !slices.Contains(allowed, got) {
		t.Fatalf("found %q, want one of %q", got, allowed)
	}
}

func TestFaultAtEveryFileOperation(t *testing.T) {
	t.Parallel()
	// Real files, but no real syncs: only the simulated disk can see what they do.
	eachFault(t, func(t *testing.T) *Dir {
		d, err := Open(privateTempDir(t))
		ok(t, err)
		t.Cleanup(func() { ok(t, d.Close()) })
		unsynced, _ := tapped(d, ignoring("sync", "sync folder"))
		return unsynced
	}, sees)
}

func TestPowerLossAfterEveryFault(t *testing.T) {
	t.Parallel()
	eachFault(t, func(*testing.T) *Dir { return newSimDisk().dir() }, func(t *testing.T, d *Dir, w write, allowed []string) {
		t.Helper()
		if slices.Contains(allowed, "corrupt") {
			allowed = append(allowed, w.before)
		}
		for disk := range d.folder.(*simDisk).everyPowerLoss() {
			sees(t, disk.dir(), w, allowed)
		}
	})
}

func ignoring(ops ...string) func(int, call) fault {
	return func(_ int, c call) fault {
		if slices.Contains(ops, c.op) {
			return ignored
		}
		return noFault
	}
}

// The simulation proves something only if it punishes a missing sync.
func TestSimulationNeedsBothSyncs(t *testing.T) {
	for omitted, damage := range map[string]string{"sync": "corrupt", "sync folder": "1"} {
		disk := newSimDisk()
		ok(t, create(t.Context(), disk.dir()))
		careless, _ := tapped(disk.dir(), ignoring(omitted))
		ok(t, swap(t.Context(), careless))
		found := map[string]bool{}
		for after := range disk.everyPowerLoss() {
			found[seeRecord(after.dir())] = true
		}
		equal(t, found, map[string]bool{"2": true, damage: true})
	}
}

// Equal data is no proof: it takes one of these to make a landed write durable.
func TestRecoveryMakesAnUncertainWriteDurable(t *testing.T) {
	for name, c := range map[string]struct {
		prepare, act, recover action
		look                  func(*Dir) string
		want                  string
	}{
		"Record.Settle": {create, swap, settle, seeRecord, "2"},
		"Dir.Settle":    {create, swap, settleDir, seeRecord, "2"},
		"Publish":       {create, publish, publish, seePublication, "1"},
		"Remove":        {publish, unpublish, unpublish, seePublication, "missing"},
		"settle a deletion": {create, drop, func(ctx context.Context, d *Dir) error {
			fails(t, settle(ctx, d), ErrMissing)
			return nil
		}, seeRecord, "missing"},
		"Checkpoint.Settle": {allocate, save(1), func(ctx context.Context, d *Dir) error {
			progress, fence, err := NewCheckpoint(d, "c").Settle(ctx)
			equal(t, fmt.Sprint(progress.Step, fence), "1 1")
			return err
		}, seeCheckpoint, "1"},
		"Journal.Settle": {allocate, journal(0, "a"), func(ctx context.Context, d *Dir) error {
			return errOf(NewJournal(d, "j").Settle(ctx))
		}, seeJournal, "1:a"},
		"Publication.Settle": {create, publish, func(ctx context.Context, d *Dir) error {
			return errOf(publicationIn(d).Settle(ctx))
		}, seePublication, "1"},
	} {
		t.Log(name)
		disk := newSimDisk()
		outcomes := func() int {
			found := map[string]bool{c.want: true}
			for after := range disk.everyPowerLoss() {
				found[c.look(after.dir())] = true
			}
			return len(found)
		}
		ok(t, c.prepare(t.Context(), disk.dir()))
		faulty, _ := tapped(disk.dir(), func(_ int, c call) fault {
			return map[string]fault{"sync folder": refused}[c.op]
		})
		fails(t, c.act(t.Context(), faulty), ErrUncertain)
		equal(t, c.look(disk.dir()), c.want)
		equal(t, outcomes(), 2)
		ok(t, c.recover(t.Context(), disk.dir()))
		equal(t, outcomes(), 1)
	}
}

// history is what a program was told, across any number of kills and power losses.
type history struct {
	disk     *simDisk
	fence    Fence    // the newest that was returned
	possible []string // the last acknowledged value, and each uncertain one since
	written  int
}

func (h *history) doomed(t *rapid.T) *Dir {
	d, _ := tapped(h.disk.dir(), faultAt(rapid.IntRange(0, 90).Draw(t, "killed at"), killed))
	return d
}

func (h *history) allocate(t *rapid.T) {
	if fence, err := h.doomed(t).Fences().Next(t.Context()); err == nil {
		if fence <= h.fence {
			t.Fatalf("fence %d follows %d", fence, h.fence)
		}
		h.fence = fence
	}
}

func (h *history) write(t *rapid.T) {
	var old, next *int
	if value, err := recordIn(h.disk.dir()).Load(); err == nil {
		old = &value
	}
	want := "missing"
	if h.written++; rapid.Bool().Draw(t, "store") {
		next, want = new(h.written), fmt.Sprint(h.written)
	}
	record := recordIn(h.doomed(t))
	if rapid.Bool().Draw(t, "fenced") {
		record = record.Fenced(h.fence)
	}
	if err := record.CompareAndSwap(t.Context(), old, next); err == nil {
		h.possible = []string{want}
	} else if errors.Is(err, ErrUncertain) {
		h.possible = append(h.possible, want)
	}
}

func (h *history) settle(t *rapid.T) {
	if h.doomed(t).Settle(t.Context()) == nil {
		h.possible = []string{seeRecord(h.disk.dir())}
	}
}

func (h *history) losePower(t *rapid.T) {
	h.disk = h.disk.afterPowerLoss(rapid.Uint64().Draw(t, "kept"), rapid.Bool().Draw(t, "reversed"),
		dataFates[rapid.IntRange(0, len(dataFates)-1).Draw(t, "fate")])
}

func (h *history) check(t *rapid.T) {
	if got := seeRecord(h.disk.dir()); !slices.Contains(h.possible, got) {
		t.Fatalf("found %q, want one of %q", got, h.possible)
	}
	if current, err := h.disk.dir().Fences().Current(); err != nil || current < h.fence {
		t.Fatalf("the allocator is at %d (%v) after it returned %d", current, err, h.fence)
	}
}

func TestAcknowledgedWritesSurviveRepeatedCrashes(t *testing.T) {
	t.Parallel()
	rapid.Check(t, func(t *rapid.T) {
		h := &history{disk: newSimDisk(), possible: []string{"missing"}}
		t.Repeat(map[string]func(*rapid.T){
			"allocate": h.allocate, "write": h.write, "settle": h.settle, "lose power": h.losePower, "": h.check,
		})
	})
}
