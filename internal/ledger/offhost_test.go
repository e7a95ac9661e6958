package ledger

import (
	"os"
	"path/filepath"
	"testing"
	"time"
)

func TestANoteOfAnOffhostPoint(t *testing.T) {
	v, ctx := storedVault(t), t.Context()
	note := Offhost{Destination: "s3:store.example/bucket", Taken: noon, Seen: noon.Add(time.Minute)}
	older := note
	older.Taken = noon.Add(-time.Hour)
	ok(t, v.NoteOffhost(ctx, "shop", note, false))
	ok(t, v.NoteOffhost(ctx, "shop", older, false))
	written := recordsIn(t, v.offhost("shop"))
	if *newFixture != "" {
		place(t, filepath.Join(filepath.Dir(*newFixture), "offhost"), written)
	}
	equal(t, written, recordsIn(t, filepath.Join(format1, "offhost")))

	for name := range written {
		ok(t, os.WriteFile(filepath.Join(v.offhost("shop"), name), []byte("damaged"), 0o600))
	}
	ok(t, v.NoteOffhost(ctx, "shop", older, false))
	notes, err := v.Offhost("shop")
	ok(t, err)
	equal(t, notes, []Offhost{older})
}
