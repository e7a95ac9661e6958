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
)

func TestDamagedDataIsNamedAndHealedByTheNextSnapshot(t *testing.T) {
	for name, c := range map[string]struct {
		damage   func(path string, offset int)
		readData bool
		paths    []string
	}{
		"flipped bit": {flip, true, []string{"d/002"}},
		"truncated":   {func(path string, offset int) { check(os.Truncate(path, int64(offset))) }, false, []string{"d/002"}},
		"missing":     {func(path string, _ int) { check(os.Remove(path)) }, false, []string{"d/001", "d/002"}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r, dir := create(t)
			hit := must(save(t, r, 1, 2))
			must(save(t, r, 3))
			path, offset := placeOf(t, r, dir, format.DataBlob, format.Hash(content(2)))
			c.damage(path, offset)
			if data, err := r.LoadBlob(t.Context(), nil, format.DataBlob, format.Hash(content(2))); !errors.Is(err, ErrDamaged) || data != nil {
				t.Errorf("load: %v", err)
			}
			report := must(open(t, dir, false).Verify(t.Context(), VerifyOptions{ReadData: c.readData}))
			if len(report.Files) != 1 || report.Files[0].ID.String() != filepath.Base(path) || len(report.Affected) != 1 ||
				report.Affected[0].Snapshot.ID != hit.ID || !slices.Equal(report.Affected[0].Paths, c.paths) {
				t.Fatalf("%+v", report)
			}
			must(r.Prune(t.Context(), PruneOptions{Thorough: true})) // keeps what is left, and the knowledge
			check(r.Close())

			r = open(t, dir, true)
			must(save(t, r, 1, 2))
			wantFiles(t, r, hit, 1, 2)
			must(r.Prune(t.Context(), PruneOptions{}))
			wantSound(t, r)
			check(r.Close())
			check(restic(dir, "check", "--read-data"))
		})
	}
}

func TestALostIndexLosesNothing(t *testing.T) {
	for name, damage := range map[string]func(string){
		"damaged": func(path string) { flip(path, 30) },
		"missing": func(path string) { check(os.Remove(path)) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r, dir := create(t)
			first := must(save(t, r, 1, 2))
			check(r.Close())
			damage(filesOf(dir, "index/*")[0])
			r = open(t, dir, true)
			if report := must(r.Verify(t.Context(), VerifyOptions{})); len(report.Files) == 0 || len(report.Affected) != 0 {
				t.Errorf("%+v", report)
			}
			wantFiles(t, r, first, 1, 2)
			second := must(save(t, r, 2, 3))
			must(r.Prune(t.Context(), PruneOptions{}))
			wantFiles(t, r, first, 1, 2)
			wantFiles(t, r, second, 2, 3)
			wantSound(t, r)
			check(r.Close())
			check(restic(dir, "check", "--read-data"))
		})
	}
}

func TestPruneDeletesNothingWhileASnapshotIsUnreadable(t *testing.T) {
	for _, kind := range []backend.Kind{backend.Snapshot, backend.Pack} {
		r, dir := create(t)
		ctx := t.Context()
		bad, good := must(save(t, r, 1)), must(save(t, r, 2))
		if kind == backend.Snapshot {
			flip(filepath.Join(dir, "snapshots", bad.ID.String()), 30)
		} else {
			flip(placeOf(t, r, dir, format.TreeBlob, must(r.Lookup(ctx, bad.Tree, "d")).Subtree))
		}
		packs := filesOf(dir, "data/*/*")
		var unreadable *UnreadableError
		if _, err := r.Prune(ctx, PruneOptions{}); !errors.As(err, &unreadable) || !slices.Equal(unreadable.Snapshots, []ID{bad.ID}) {
			t.Fatalf("%s: %v", kind, err)
		}
		if !slices.Equal(packs, filesOf(dir, "data/*/*")) {
			t.Errorf("%s: packs were deleted", kind)
		}
		if report := must(r.Verify(ctx, VerifyOptions{})); len(report.Affected) != 1 || report.Files[0].Kind != kind {
			t.Errorf("%s: %+v", kind, report)
		}
		check(r.Forget(ctx, bad.ID))
		must(r.Prune(ctx, PruneOptions{}))
		wantFiles(t, r, good, 2)
		wantSound(t, r)
	}
}

func TestPruneKeepsTheCopyThatReads(t *testing.T) {
	for victim := range 2 {
		r, dir := create(t)
		s := must(save(t, r, 1))
		index := filesOf(dir, "index/*")[0]
		check(os.Rename(index, index+".away"))
		check(r.dropIndex(t.Context()))
		must(save(t, r, 1))
		check(os.Rename(index+".away", index))
		check(r.dropIndex(t.Context()))
		id := format.Hash(content(1))
		pack := must(r.loadIndex(t.Context())).locate(nil, format.DataBlob, &id)[victim].pack.name
		flip(filepath.Join(dir, "data", pack[:2], pack), 50)
		must(r.Prune(t.Context(), PruneOptions{}))
		wantFiles(t, r, s, 1)
		wantSound(t, r)
	}
}
