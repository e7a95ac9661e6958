package power

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/holdfast/holdfast/internal/durable"
	"github.com/holdfast/holdfast/internal/ledger"
	"github.com/holdfast/holdfast/internal/mark"
	"github.com/holdfast/holdfast/internal/testbed/power"
	"github.com/holdfast/holdfast/store"
)

var words = store.NewCodec[string]("word", 1)

func open(t *testing.T, path string) *store.Dir {
	t.Helper()
	dir, err := store.Create(path)
	ok(t, err)
	t.Cleanup(func() { ok(t, dir.Close()) })
	return dir
}

func wantWord(t *testing.T, disk *power.Disk, folder, want string) {
	t.Helper()
	if got, err := store.NewRecord(open(t, filepath.Join(disk.Lose(), folder)), "r", words).Load(); err != nil || got != want {
		t.Fatalf("after a power loss the record is %q, %v; want %q", got, err, want)
	}
}

func TestARecordInANewFolderSurvives(t *testing.T) {
	disk := files{}.disk(t)
	record := store.NewRecord(open(t, disk.Dir+"/a/b"), "r", words)
	ok(t, record.Create(t.Context(), "first"))
	wantWord(t, disk, "a/b", "first")
	ok(t, record.Swap(t.Context(), "first", "second"))
	wantWord(t, disk, "a/b", "second")
}

// A record that someone copied into place was never synced.
func TestASettledCopyOfARecordSurvives(t *testing.T) {
	original, disk := t.TempDir()+"/s", files{}.disk(t)
	ok(t, store.NewRecord(open(t, original), "r", words).Create(t.Context(), "copied"))
	dir := open(t, disk.Dir+"/s")
	filesIn(t, original).write(t, disk.Dir+"/s")
	_, err := store.NewRecord(dir, "r", words).Settle(t.Context())
	ok(t, err)
	wantWord(t, disk, "s", "copied")
}

func TestARepublishedCopySurvives(t *testing.T) {
	original, disk := t.TempDir()+"/s", files{}.disk(t)
	ok(t, store.NewPublication(open(t, original), "p", words).Publish(t.Context(), "plan"))
	dir := open(t, disk.Dir+"/s")
	filesIn(t, original).write(t, disk.Dir+"/s")
	ok(t, store.NewPublication(dir, "p", words).Publish(t.Context(), "plan"))
	if got, err := store.NewPublication(open(t, disk.Lose()+"/s"), "p", words).Load(); got != "plan" {
		t.Fatalf("after a power loss the publication is %q, %v", got, err)
	}
}

// A writer that died after its rename left a name that was never synced.
func TestASettledFolderSurvives(t *testing.T) {
	disk := files{}.disk(t)
	ok(t, store.NewRecord(open(t, disk.Dir+"/staged"), "r", words).Create(t.Context(), "landed"))
	dir := open(t, disk.Dir+"/s")
	ok(t, os.Rename(disk.Dir+"/staged/r.rec", disk.Dir+"/s/r.rec"))
	ok(t, dir.Settle(t.Context()))
	wantWord(t, disk, "s", "landed")
}

func TestAReplacedFileSurvives(t *testing.T) {
	disk := files{"gate": "old"}.disk(t)
	ok(t, durable.WriteFile(disk.Dir+"/gate", []byte("new"), 0o644))
	survives(t, disk, files{"gate": "new"})
}

func TestACreatedFileSurvives(t *testing.T) {
	disk := files{}.disk(t)
	ok(t, durable.Create(disk.Dir+"/a/b/.env", []byte("first")))
	survives(t, disk, files{"a/b/.env": "first"})
	if err := durable.Create(disk.Dir+"/a/b/.env", []byte("second")); !errors.Is(err, fs.ErrExist) {
		t.Fatalf("creating it again: %v", err)
	}
	survives(t, disk, files{"a/b/.env": "first"})
}

func TestAMarkSurvives(t *testing.T) {
	disk := files{}.disk(t)
	ok(t, mark.Set(disk.Dir, "nonce"))
	if root, err := mark.Look(disk.Lose()); err != nil || !slices.Equal(root.Marks, []string{"nonce"}) {
		t.Fatalf("after a power loss the marks are %q, %v", root.Marks, err)
	}
}

func TestALedgerThatWasSetAsideStaysThere(t *testing.T) {
	disk := files{"owners/shop/ledger/owner.rec": "damaged"}.disk(t)
	ok(t, ledger.Vault(disk.Dir).SetAside("shop"))
	aside, err := os.ReadDir(disk.Dir + "/aside")
	ok(t, err)
	survives(t, disk, files{"aside/" + aside[0].Name() + "/owner.rec": "damaged"})
}
