package ledger

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"time"

	"github.com/holdfast/holdfast/internal/plan"
	"github.com/holdfast/holdfast/store"
)

// Offhost notes the newest of an owner's points that a destination was seen to hold. It needs no lock
// and no fence: nothing is deleted or started on its word.
type Offhost struct {
	Destination string
	Taken, Seen time.Time
}

const offhostPrefix = "at-"

var offhostCodec = store.NewCodec[Offhost]("holdfast.offhost", 1)

func (v Vault) offhost(project string) string { return filepath.Join(v.Folder(project), "offhost") }

// Offhost returns a note for each destination that the owner has used. A damaged one is left out.
func (v Vault) Offhost(project string) (notes []Offhost, err error) {
	err = within(store.Open, v.offhost(project), func(dir *store.Dir) error {
		names, err := dir.List(offhostPrefix)
		for _, name := range names {
			if note, err := store.NewRecord(dir, name, offhostCodec).Load(); err == nil {
				notes = append(notes, note)
			}
		}
		return err
	})
	if errors.Is(err, store.ErrMissing) {
		return nil, nil
	}
	return notes, err
}

// NoteOffhost replaces a destination's note. Unless always is set, one of a newer point stays.
func (v Vault) NoteOffhost(ctx context.Context, project string, note Offhost, always bool) error {
	if _, err := os.Stat(v.Folder(project)); err != nil {
		return err // renamed or forgotten meanwhile
	}
	name := offhostPrefix + plan.Digest(note.Destination)[:24]
	return within(store.Create, v.offhost(project), func(dir *store.Dir) error {
		record := store.NewRecord(dir, name, offhostCodec)
		for {
			old, err := optional(record.Load())
			if errors.Is(err, store.ErrCorrupt) {
				err = os.Remove(filepath.Join(v.offhost(project), name+".rec"))
			}
			if err != nil || old != nil && !always && old.Taken.After(note.Taken) {
				return err
			} else if err := record.CompareAndSwap(ctx, old, &note); !errors.Is(err, store.ErrConflict) {
				return err
			}
		}
	})
}
