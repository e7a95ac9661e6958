package ledger

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/holdfast/holdfast/internal/enroll"
	"github.com/holdfast/holdfast/store"
)

// Stage is where an owner stands in a move between engines, or in a recovery.
type Stage string

// The stages. An owner that has never been in transit has none.
const (
	Arriving Stage = "arriving" // its volumes are being filled, and nothing may start
	Arrived  Stage = "arrived"
	Left     Stage = "moved" // another engine may run it, so this one never does
)

// Validate rejects an unknown stage.
func (s Stage) Validate() error { return store.OneOf(s, "", Arriving, Arrived, Left) }

// Transit is an owner's part in its last move or recovery. docs/design.md has the protocol.
type Transit struct {
	Stage Stage
	// ID names a move, on both sides. It is empty for a recovery, as are the next three.
	ID string
	// Here and Peer are the two engines as the mover named them, and PeerVault is the id of the other's vault.
	Here, Peer, PeerVault string
	// Point is the restore point that is being put in place, or that it left with.
	Point string
	// Copied lists the ids of the sources of which each side has its own. Only those may be overwritten.
	Copied []string
}

// Transit returns the owner's part in a move or recovery. The book may be nil.
func (b *Book) Transit() Transit {
	if b == nil {
		return Transit{}
	}
	return b.Owner.Transit
}

// Barred reports whether nothing of the project may start on this engine.
func (t Transit) Barred() bool { return t.Stage == Arriving || t.Stage == Left }

// stranded reports whether a project has restore points, and a ledger that knows of no deploy.
func (v Vault) stranded(project string, book *Book) bool {
	if book != nil && (book.Damage != "" || book.Owner.Generation > 0 || book.Checkpoint != nil || len(book.Records) > 0) {
		return false
	}
	snapshots, _ := os.ReadDir(filepath.Join(v.Folder(project), "repository", "snapshots")) // none, if it has no repository
	return len(snapshots) > 0
}

// Shelve moves entries of an owner's folder into one new folder under aside, in the order given.
func (v Vault) Shelve(project string, names ...string) error {
	shelf := v.path("aside", project+"-"+enroll.NewNonce()[:8])
	return within(store.Create, shelf, func(*store.Dir) error {
		for _, name := range names {
			if err := v.move(filepath.Join(v.Folder(project), name), filepath.Join(shelf, name)); err != nil && !errors.Is(err, fs.ErrNotExist) {
				return err
			}
		}
		return nil
	})
}
