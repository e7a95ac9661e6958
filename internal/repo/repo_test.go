//go:build linux

package repo

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/holdfast/holdfast/internal/repo/backend"
	"github.com/holdfast/holdfast/internal/repo/backend/faulty"
	"github.com/holdfast/holdfast/internal/repo/format"
	"github.com/holdfast/holdfast/internal/testbed/must"
)

func TestOpenTellsFailuresApart(t *testing.T) {
	r, dir := create(t)
	must.Get(save(t, r, 1))
	ctx, be := t.Context(), backend.NewLocal(dir)
	want := func(want error) func(*Repo, error) {
		return func(_ *Repo, err error) {
			t.Helper()
			if !errors.Is(err, want) {
				t.Errorf("got %v, want %v", err, want)
			}
		}
	}
	want(ErrNoRepository)(Open(ctx, backend.NewLocal(dir+"/absent"), password, Options{}))
	want(ErrPassword)(Open(ctx, be, "ab", Options{}))
	want(ErrExists)(Init(ctx, be, password, Options{}))
	flip(dir+"/config", 20)
	want(ErrDamaged)(Open(ctx, be, password, Options{}))
	must.Do(os.Remove(dir + "/config"))
	want(ErrDamaged)(Open(ctx, be, password, Options{}))
	want(ErrDamaged)(Init(ctx, be, password, Options{}))
	if _, err := Init(ctx, backend.NewLocal(t.TempDir()), "a phrase that some person has thought of", Options{}); err == nil {
		t.Error("a chosen password got a cheap key")
	}
}

func TestReadersWriteNothing(t *testing.T) {
	w, dir := create(t)
	s := must.Get(save(t, w, 1))
	must.Do(w.Close())
	flip(placeOf(t, w, dir, format.DataBlob, format.Hash(content(1))))
	before := filesOf(dir, "*/*")
	r := open(t, dir, false)
	if list, _, err := r.Snapshots(t.Context()); err != nil || len(list) != 1 || list[0].ID != s.ID || r.index != nil {
		t.Errorf("got %v, %v; index %v", list, err, r.index)
	}
	if report := must.Get(r.Verify(t.Context(), VerifyOptions{ReadData: true})); report.OK() {
		t.Error("no damage was found")
	}
	_, saveErr := save(t, r, 2)
	_, pruneErr := r.Prune(t.Context(), PruneOptions{})
	for _, err := range []error{saveErr, pruneErr, r.Forget(t.Context(), s.ID)} {
		if !errors.Is(err, ErrReadOnly) {
			t.Errorf("got %v", err)
		}
	}
	if must.Do(r.Close()); !slices.Equal(before, filesOf(dir, "*/*")) {
		t.Error("files were written")
	}
	w = open(t, dir, true)
	must.Get(w.Verify(t.Context(), VerifyOptions{ReadData: true}))
	must.Get(save(t, w, 1))
	wantFiles(t, w, s, 1)
}

func TestLocks(t *testing.T) {
	t.Parallel()
	ctx := t.Context()
	r, dir := create(t)
	s := must.Get(save(t, r, 1))
	if restic(dir, "check") == nil {
		t.Error("restic took an exclusive lock beside ours")
	}

	successor := open(t, dir, true) // as after a kill
	if locks := filesOf(dir, "locks/*"); len(locks) != 1 {
		t.Errorf("locks: %v", locks)
	}
	if _, err := save(t, r, 2); err == nil {
		t.Error("wrote without a lock")
	}

	plant := func(age time.Duration, exclusive bool) ID {
		return must.Get(saveJSON(ctx, r, backend.Lock, lockFile{Time: time.Now().Add(-age), Exclusive: exclusive, Hostname: "other"}))
	}
	shared := plant(time.Minute, false)
	must.Get(save(t, successor, 3))
	if err := successor.Forget(ctx, s.ID); !errors.Is(err, ErrLocked) {
		t.Errorf("forget beside a backup: %v", err)
	}
	must.Do(successor.Close())
	flip(filepath.Join(dir, "locks", shared.String()), 0)
	for range 2 { // an unreadable lock, then an exclusive one
		if _, err := Open(ctx, backend.NewLocal(dir), password, Options{Write: true}); !errors.Is(err, ErrLocked) {
			t.Errorf("got %v", err)
		}
		must.Do(remove(ctx, r.be, backend.Lock, shared))
		shared = plant(time.Minute, true)
	}
	must.Do(remove(ctx, r.be, backend.Lock, shared))
	plant(time.Hour, true)
	must.Do(open(t, dir, true).Close())
	must.Do(restic(dir, "check", "--read-data"))
}

// atEveryOperation runs work on a copy of a repository once for each way of failing each of its
// backend operations, and hands judge the result, reopened.
func atEveryOperation(t *testing.T, dir string, work func(*Repo) error, judge func(t *testing.T, r *Repo, mode faulty.Mode, err error)) {
	for _, mode := range faulty.Modes {
		t.Run(string(mode), func(t *testing.T) {
			t.Parallel()
			for at, reached := 1, true; reached; at++ {
				copied := clone(t, dir)
				be := &faulty.Backend{Backend: backend.NewLocal(copied), Mode: mode, At: at}
				r, err := Open(t.Context(), be, password, Options{Write: true})
				if err == nil {
					err = work(r)
					_ = r.Close()
				}
				if reached = be.Reached(); !reached && err != nil {
					t.Fatal(err)
				}
				r = open(t, copied, true)
				wantSound(t, r)
				judge(t, r, mode, err)
				must.Do(r.Close())
			}
		})
	}
}

func TestSnapshotSurvivesAFaultAtEveryOperation(t *testing.T) {
	t.Parallel()
	r, dir := create(t)
	first := must.Get(save(t, r, 1, 2))
	must.Do(r.Close())
	work := func(r *Repo) error { _, err := save(t, r, 2, 3); return err }
	atEveryOperation(t, dir, work, func(t *testing.T, r *Repo, mode faulty.Mode, err error) {
		wantFiles(t, r, first, 1, 2)
		list, _, _ := r.Snapshots(t.Context())
		if saved := len(list) == 2; saved != (err == nil) && !errors.Is(err, ErrUncertain) {
			t.Fatalf("%d snapshots after %v", len(list), err)
		}
		if packs := must.Get(listIDs(t.Context(), r.be, backend.Pack)); mode != faulty.Kill && len(packs) != 2*len(list) {
			t.Fatalf("%d packs after %v", len(packs), err)
		}
		wantFiles(t, r, must.Get(save(t, r, 2, 3)), 2, 3)
	})
}

func TestPruneSurvivesAFaultAtEveryOperation(t *testing.T) {
	t.Parallel()
	r, dir := create(t)
	old := []ID{must.Get(save(t, r, 1, 2, 3)).ID, must.Get(save(t, r, 4)).ID}
	kept := must.Get(save(t, r, 2, 5))
	must.Do(r.Close())
	work := func(r *Repo) error {
		if err := r.Forget(t.Context(), old...); err != nil {
			return err
		}
		_, err := r.Prune(t.Context(), PruneOptions{})
		return err
	}
	atEveryOperation(t, dir, work, func(t *testing.T, r *Repo, _ faulty.Mode, _ error) {
		wantFiles(t, r, kept, 2, 5)
		must.Do(work(r))
		wantFiles(t, r, kept, 2, 5)
		if used := must.Get(faulty.Used(t.Context(), r.be)); used > 45_000 {
			t.Fatalf("%d bytes for two files", used)
		}
	})
}

func TestPruneFreesAFullDisk(t *testing.T) {
	t.Parallel()
	r, dir := create(t)
	old := []ID{must.Get(save(t, r, 1, 2, 3)).ID, must.Get(save(t, r, 4, 5, 6)).ID}
	kept := must.Get(save(t, r, 2))
	must.Do(r.Close())
	full := &faulty.Backend{Backend: backend.NewLocal(dir), Limit: must.Get(faulty.Used(t.Context(), r.be)) - 2000}
	r = must.Get(Open(t.Context(), full, password, Options{Write: true, Reserve: 1 << 30}))
	if _, err := save(t, r, 7); !errors.Is(err, ErrNoSpace) {
		t.Errorf("save: %v", err)
	}
	must.Do(r.Forget(t.Context(), old...))
	if result := must.Get(r.Prune(t.Context(), PruneOptions{})); result.Freed < 100_000 || result.Rewritten != 1 || result.Unused != 0 {
		t.Errorf("%+v", result)
	}
	wantFiles(t, r, kept, 2)
	must.Do(r.Close())
	must.Do(restic(dir, "check", "--read-data"))
}

func TestPruneDoesOnlyWhatIsWorthwhile(t *testing.T) {
	t.Parallel()
	r, dir := create(t)
	ctx := t.Context()
	var files []int
	for n := range 30 {
		files = append(files, n)
	}
	first := must.Get(save(t, r, files...))
	must.Get(save(t, r, files[1:]...))
	must.Do(r.Forget(ctx, first.ID))
	if result := must.Get(r.Prune(ctx, PruneOptions{Lazy: true})); result.Skipped || result.Rewritten != 0 || result.Unused < 20_000 {
		t.Errorf("a thirtieth unused: %+v", result)
	}
	must.Get(save(t, r, 40))
	if result := must.Get(r.Prune(ctx, PruneOptions{Lazy: true})); !result.Skipped {
		t.Errorf("hardly grown: %+v", result)
	}
	if result := must.Get(r.Prune(ctx, PruneOptions{Thorough: true})); result.Rewritten != 1 || result.Unused != 0 {
		t.Errorf("thorough: %+v", result)
	}
	for n := range maxSmallFiles {
		must.Get(save(t, r, 100+n))
	}
	must.Get(r.Prune(ctx, PruneOptions{Lazy: true}))
	if packs, indexes := filesOf(dir, "data/*/*"), filesOf(dir, "index/*"); len(packs) > 3 || len(indexes) > 2 {
		t.Errorf("%d packs and %d index files are left", len(packs), len(indexes))
	}
	must.Do(r.Close())
	must.Do(restic(dir, "check", "--read-data"))
}
