package power

import (
	"maps"
	"testing"

	"github.com/holdfast/holdfast/internal/archive"
	"github.com/holdfast/holdfast/internal/repo"
	"github.com/holdfast/holdfast/internal/repo/backend"
)

const password = "00112233445566778899aabbccddeeff"

var volume = files{"db/rows": "committed", "note": "text"}

// capture makes a repository with one snapshot of a source, which it names v.
func capture(t *testing.T, folder, source string) (*repo.Repo, repo.ID) {
	r, err := repo.Init(t.Context(), backend.NewLocal(folder), password, repo.Options{})
	ok(t, err)
	t.Cleanup(func() { ok(t, r.Close()) })
	c, err := archive.NewCapture(t.Context(), r, []archive.Source{{Name: "v", Path: source}}, archive.CaptureOptions{WorkDir: t.TempDir()})
	ok(t, err)
	defer c.Close()
	_, err = c.Final(t.Context())
	ok(t, err)
	snapshot, err := c.Commit(t.Context(), nil)
	ok(t, err)
	return r, snapshot.ID
}

func restore(t *testing.T, r *repo.Repo, id repo.ID, target string) error {
	_, err := archive.Restore(t.Context(), r, id, archive.Source{Name: "v", Path: target}, archive.RestoreOptions{})
	return err
}

func TestACommittedPointSurvives(t *testing.T) {
	disk, target := files{}.disk(t), t.TempDir()
	_, id := capture(t, disk.Dir+"/repo", volume.write(t, t.TempDir()))
	r, err := repo.Open(t.Context(), backend.NewLocal(disk.Lose()+"/repo"), password, repo.Options{})
	if err == nil {
		defer r.Close()
		err = restore(t, r, id, target)
	}
	if got := filesIn(t, target); err != nil || !maps.Equal(got, volume) {
		t.Fatalf("after a power loss the point restores %q, %v", got, err)
	}
}

// A prune deletes packs once the snapshots and indexes that name them are gone, so those must not come back.
func TestARemovedSnapshotStaysAway(t *testing.T) {
	disk := files{"snapshots/old": "old", "snapshots/new": "new"}.disk(t)
	ok(t, backend.NewLocal(disk.Dir).Remove(t.Context(), backend.Snapshot, "old"))
	survives(t, disk, files{"snapshots/new": "new"})
}

func TestARestoreSurvives(t *testing.T) {
	r, id := capture(t, t.TempDir(), volume.write(t, t.TempDir()))
	disk := files{"db/rows": "ruined", "newer": "file"}.disk(t)
	ok(t, restore(t, r, id, disk.Dir))
	survives(t, disk, volume)
}

func TestARestoredFileSurvivesWithoutSyncfs(t *testing.T) {
	r, id := capture(t, t.TempDir(), volume.write(t, t.TempDir())+"/db/rows")
	disk := files{"rows": "ruined"}.disk(t)
	disk.IgnoreSyncfs()
	ok(t, restore(t, r, id, disk.Dir+"/rows"))
	survives(t, disk, files{"rows": "committed"})
}
