//go:build linux

package repo

import (
	"bytes"
	"encoding/hex"
	"fmt"
	"testing"
	"time"

	"github.com/holdfast/holdfast/internal/repo/backend/faulty"
	"github.com/holdfast/holdfast/internal/repo/format"
	"github.com/holdfast/holdfast/internal/testbed/must"
)

// prose is the bytes of blob n, which compress to a twentieth, and have no runs. Their lengths lie around a zstd block's.
func prose(n int) []byte {
	return bytes.Repeat([]byte(hex.EncodeToString(content(n)[:4096])), 17)[:128<<10+n-1]
}

const proseBlobs, proseBytes = 3, 3 << 17

// saveInAHurry commits a snapshot of loose blobs.
func saveInAHurry(t *testing.T, r *Repo) {
	ctx := t.Context()
	w := must.Get(r.NewWriter(ctx))
	defer w.Close()
	must.Do(w.Hurry(ctx))
	w.hurried.Store(hurryAfter)
	var nodes []format.Node
	for n := range proseBlobs {
		id := must.Get(w.SaveBlob(ctx, format.DataBlob, prose(n)))
		nodes = append(nodes, format.Node{Name: fmt.Sprint(n), Type: format.File, Size: int64(len(prose(n))), Content: []ID{id}})
	}
	must.Get(w.Commit(ctx, Snapshot{Time: time.Now(), Tree: must.Get(w.SaveTree(ctx, nodes)), Paths: []string{"/"}}))
	if !w.Hurried() || w.Added() < proseBytes {
		t.Fatalf("%d bytes were added, so they are not loose", w.Added())
	}
}

func wantProse(t *testing.T, r *Repo) {
	t.Helper()
	for n := range proseBlobs {
		if data, err := r.LoadBlob(t.Context(), nil, format.DataBlob, format.Hash(prose(n))); !bytes.Equal(data, prose(n)) {
			t.Fatalf("blob %d is wrong: %v", n, err)
		}
	}
}

func wantTight(t *testing.T, r *Repo) {
	t.Helper()
	if wantProse(t, r); must.Get(r.census(t.Context())).Bytes > proseBytes/10 {
		t.Fatalf("the packs have %d bytes", must.Get(r.census(t.Context())).Bytes)
	}
}

func TestResticReadsBlobsLooseAndTightened(t *testing.T) {
	t.Parallel()
	r, dir := create(t)
	saveInAHurry(t, r)
	must.Do(r.Unlock())
	must.Do(restic(dir, "check", "--read-data"))
	must.Do(r.Lock(t.Context()))
	if freed := must.Get(r.Tighten(t.Context())); freed < proseBytes*9/10 {
		t.Errorf("%d bytes were freed", freed)
	}
	wantTight(t, r)
	must.Do(r.Unlock())
	must.Do(restic(dir, "check", "--read-data"))
}

func TestTightenSurvivesAFaultAtEveryOperation(t *testing.T) {
	t.Parallel()
	r, dir := create(t)
	saveInAHurry(t, r)
	must.Do(r.Close())
	work := func(r *Repo) error { _, err := r.Tighten(t.Context()); return err }
	atEveryOperation(t, dir, work, func(t *testing.T, r *Repo, _ faulty.Mode, _ error) {
		wantProse(t, r)
		must.Get(r.Prune(t.Context(), PruneOptions{}))
		wantTight(t, r)
	})
}

func TestTightenSealsNoDamageAnew(t *testing.T) {
	r, dir := create(t)
	saveInAHurry(t, r)
	flip(placeOf(t, r, dir, format.DataBlob, format.Hash(prose(1))))
	must.Get(r.Tighten(t.Context()))
	if report := must.Get(r.Verify(t.Context(), VerifyOptions{ReadData: true})); len(report.Affected) != 1 || fmt.Sprint(report.Affected[0].Paths) != "[1]" {
		t.Errorf("got %+v", report)
	}
}

func TestHurryLeavesAFullDiskItsRoom(t *testing.T) {
	r, _ := create(t)
	r.opts.Reserve = must.Get(r.be.Free(t.Context())) * 2
	w := must.Get(r.NewWriter(t.Context()))
	defer w.Close()
	must.Do(w.Hurry(t.Context()))
	w.hurried.Store(hurryAfter)
	if must.Get(w.SaveBlob(t.Context(), format.DataBlob, prose(0))); w.Hurried() {
		t.Error("a blob was stored loose")
	}
}
