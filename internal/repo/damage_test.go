//go:build linux

package repo

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/holdfast/holdfast/internal/repo/backend"
	"github.com/holdfast/holdfast/internal/repo/format"
	"github.com/holdfast/holdfast/internal/testbed/must"
)

func TestDamagedDataIsNamedAndHealedByTheNextSnapshot(t *testing.T) {
	for name, c := range map[string]struct {
		damage   func(path string, offset int)
		readData bool
		paths    []string
	}{
		"flipped bit": {flip, true, []string{"d/002"}},
		"truncated":   {func(path string, offset int) { must.Do(os.Truncate(path, int64(offset))) }, false, []string{"d/002"}},
		"missing":     {func(path string, _ int) { must.Do(os.Remove(path)) }, false, []string{"d/001", "d/002"}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r, dir := create(t)
			hit := must.Get(save(t, r, 1, 2))
			must.Get(save(t, r, 3))
			path, offset := placeOf(t, r, dir, format.DataBlob, format.Hash(content(2)))
			c.damage(path, offset)
			if data, err := r.LoadBlob(t.Context(), nil, format.DataBlob, format.Hash(content(2))); !errors.Is(err, ErrDamaged) || data != nil {
				t.Errorf("load: %v", err)
			}
			report := must.Get(open(t, dir, false).Verify(t.Context(), VerifyOptions{ReadData: c.readData}))
			if len(report.Files) != 1 || report.Files[0].ID.String() != filepath.Base(path) || len(report.Affected) != 1 ||
				report.Affected[0].Snapshot.ID != hit.ID || !slices.Equal(report.Affected[0].Paths, c.paths) {
				t.Fatalf("%+v", report)
			}
			must.Get(r.Prune(t.Context(), PruneOptions{Thorough: true})) // keeps what is left, and the knowledge
			must.Do(r.Close())

			r = open(t, dir, true)
			must.Get(save(t, r, 1, 2))
			wantFiles(t, r, hit, 1, 2)
			must.Get(r.Prune(t.Context(), PruneOptions{}))
			wantSound(t, r)
			must.Do(r.Close())
			must.Do(restic(dir, "check", "--read-data"))
		})
	}
}

func TestALostIndexLosesNothing(t *testing.T) {
	for name, damage := range map[string]func(string){
		"damaged": func(path string) { flip(path, 30) },
		"missing": func(path string) { must.Do(os.Remove(path)) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r, dir := create(t)
			first := must.Get(save(t, r, 1, 2))
			must.Do(r.Close())
			damage(filesOf(dir, "index/*")[0])
			r = open(t, dir, true)
			if report := must.Get(r.Verify(t.Context(), VerifyOptions{})); len(report.Files) == 0 || len(report.Affected) != 0 {
				t.Errorf("%+v", report)
			}
			wantFiles(t, r, first, 1, 2)
			second := must.Get(save(t, r, 2, 3))
			must.Get(r.Prune(t.Context(), PruneOptions{}))
			wantFiles(t, r, first, 1, 2)
			wantFiles(t, r, second, 2, 3)
			wantSound(t, r)
			must.Do(r.Close())
			must.Do(restic(dir, "check", "--read-data"))
		})
	}
}

func TestPruneDeletesNothingWhileASnapshotIsUnreadable(t *testing.T) {
	for _, kind := range []backend.Kind{backend.Snapshot, backend.Pack} {
		r, dir := create(t)
		ctx := t.Context()
		bad, good := must.Get(save(t, r, 1)), must.Get(save(t, r, 2))
		if kind == backend.Snapshot {
			flip(filepath.Join(dir, "snapshots", bad.ID.String()), 30)
		} else {
			flip(placeOf(t, r, dir, format.TreeBlob, must.Get(r.Lookup(ctx, bad.Tree, "d")).Subtree))
		}
		packs := filesOf(dir, "data/*/*")
		var unreadable *UnreadableError
		if _, err := r.Prune(ctx, PruneOptions{}); !errors.As(err, &unreadable) || !slices.Equal(unreadable.Snapshots, []ID{bad.ID}) {
			t.Fatalf("%s: %v", kind, err)
		}
		if !slices.Equal(packs, filesOf(dir, "data/*/*")) {
			t.Errorf("%s: packs were deleted", kind)
		}
		if report := must.Get(r.Verify(ctx, VerifyOptions{})); len(report.Affected) != 1 || report.Files[0].Kind != kind {
			t.Errorf("%s: %+v", kind, report)
		}
		must.Do(r.Forget(ctx, bad.ID))
		must.Get(r.Prune(ctx, PruneOptions{}))
		wantFiles(t, r, good, 2)
		wantSound(t, r)
	}
}

func TestPruneKeepsTheCopyThatReads(t *testing.T) {
	for victim := range 2 {
		r, dir := create(t)
		s := must.Get(save(t, r, 1))
		index := filesOf(dir, "index/*")[0]
		must.Do(os.Rename(index, index+".away"))
		must.Do(r.dropIndex(t.Context()))
		must.Get(save(t, r, 1))
		must.Do(os.Rename(index+".away", index))
		must.Do(r.dropIndex(t.Context()))
		id := format.Hash(content(1))
		pack := must.Get(r.loadIndex(t.Context())).locate(nil, format.DataBlob, &id)[victim].pack.name
		flip(filepath.Join(dir, "data", pack[:2], pack), 50)
		must.Get(r.Prune(t.Context(), PruneOptions{}))
		wantFiles(t, r, s, 1)
		wantSound(t, r)
	}
}
