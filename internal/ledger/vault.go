package ledger

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/holdfast/holdfast/internal/enroll"
	"github.com/holdfast/holdfast/internal/plan"
	"github.com/holdfast/holdfast/store"
)

// Vault is the path of a vault's folder.
type Vault string

func (v Vault) path(parts ...string) string {
	return filepath.Join(append([]string{string(v)}, parts...)...)
}

// Folder is where an owner's ledger and restore points are.
func (v Vault) Folder(project string) string { return v.path("owners", project) }

// Copies is where a lineage has binds of its own, in place of the project's.
func (v Vault) Copies(project string) string { return v.path("copies", project) }

func (v Vault) ledger(project string) string { return filepath.Join(v.Folder(project), "ledger") }

// within runs fn on a folder of records, opened by store.Open or store.Create.
func within(open func(string) (*store.Dir, error), path string, fn func(*store.Dir) error) error {
	dir, err := open(path)
	if err != nil {
		return err
	}
	return errors.Join(fn(dir), dir.Close())
}

// optional turns a missing record into nil.
func optional[T any](value T, err error) (*T, error) {
	if errors.Is(err, store.ErrMissing) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	return &value, nil
}

// Init gives the vault an id, unless it has one.
func (v Vault) Init(ctx context.Context) error {
	return within(store.Create, v.path("meta"), func(dir *store.Dir) error {
		record := store.NewRecord(dir, "identity", identityCodec)
		err := record.Create(ctx, identity{store.Handle(enroll.NewNonce())})
		if errors.Is(err, store.ErrConflict) {
			_, err = record.Settle(ctx)
		}
		return err
	})
}

// IdentityFile holds the vault's id. A vault without it gets a new one, and keeps its books.
func (v Vault) IdentityFile() string { return v.path("meta", "identity.rec") }

// ID returns the vault's id, or "" if the folder holds no vault.
func (v Vault) ID() (string, error) {
	var id identity
	err := within(store.Open, v.path("meta"), func(dir *store.Dir) (err error) {
		id, err = store.NewRecord(dir, "identity", identityCodec).Load()
		return err
	})
	if errors.Is(err, store.ErrMissing) {
		return "", nil
	}
	return string(id.ID), err
}

// Read returns every owner's book, with the plans of one project. It changes
// nothing and takes no lock. One damaged book does not hide the others.
func (v Vault) Read(project string) (View, error) {
	id, err := v.ID()
	if err != nil {
		return View{}, fmt.Errorf("read the vault's identity: %w", err)
	}
	view := View{Vault: id}
	folders, err := os.ReadDir(v.path("owners"))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return View{}, err
	}
	for _, folder := range folders {
		var book *Book
		err := within(store.Open, v.ledger(folder.Name()), func(dir *store.Dir) (err error) {
			book, err = readBook(dir, folder.Name() == project)
			return err
		})
		if errors.Is(err, store.ErrNewerFormat) && folder.Name() == project {
			return View{}, fmt.Errorf("project %s needs a later Holdfast: %w", project, err)
		} else if err != nil && !errors.Is(err, store.ErrMissing) {
			book = &Book{Damage: err.Error()}
		}
		if v.stranded(folder.Name(), book) {
			view.Stranded = append(view.Stranded, folder.Name())
		}
		if book != nil {
			book.Project = folder.Name()
			view.Books = append(view.Books, *book)
		}
	}
	return view, nil
}

func readBook(dir *store.Dir, withPlans bool) (*Book, error) {
	// Listed first: the owner is written before any of them.
	names, err := dir.List(recordPrefix)
	if err != nil {
		return nil, err
	}
	if withPlans {
		if _, err := dir.Fences().Current(); err != nil {
			return nil, err
		}
	}
	owner, err := optional(store.NewRecord(dir, ownerName, ownerCodec).Load())
	if err != nil || owner == nil && len(names) == 0 {
		return nil, err
	} else if owner == nil {
		return nil, errors.New("there are enrollments, but the owner's record is gone")
	}
	book := &Book{Owner: *owner}
	for _, name := range names {
		record, err := optional(store.NewRecord(dir, name, recordCodec).Load())
		if err != nil {
			return nil, err
		} else if record != nil {
			book.Records = append(book.Records, *record)
		}
	}
	if book.Checkpoint, err = readCheckpoint(dir); err != nil || !withPlans {
		return book, err
	}
	return book, errors.Join(book.readPlans(dir), checkSpares(dir, owner.Generation))
}

// readPlans reads the current generation, and the next one if it was published.
func (b *Book) readPlans(dir *store.Dir) (err error) {
	current := b.Owner.Generation
	var whole bool
	if b.Plan, whole, err = readGeneration(dir, current); err != nil {
		return err
	} else if !whole && current > 0 {
		return fmt.Errorf("the plan or the journal of generation %d is gone", current)
	}
	if b.Next, whole, err = readGeneration(dir, current+1); err != nil || b.Checkpoint == nil || b.Checkpoint.Step != Replacing {
		return err
	}
	// The plan being put in place is the next one, or the current one once it is committed.
	if meant := cmp.Or(b.Next, b.Plan); meant != nil && (whole || b.Next == nil) {
		if digest, err := PlanDigest(meant); err != nil || digest == b.Checkpoint.Plan {
			return err
		}
	}
	return errors.New("the plan or the journal of the deploy under way is gone")
}

// readGeneration returns a plan, or nil, and whether both it and its journal are there.
func readGeneration(dir *store.Dir, generation uint64) (p *plan.Plan, whole bool, err error) {
	if p, err = optional(publication(dir, generation).Load()); err != nil {
		return nil, false, err
	}
	entry, err := optional(journal(dir, generation).Load())
	return p, p != nil && entry != nil, err
}

// checkSpares finds damage to earlier generations, which the next Publish would stop at.
func checkSpares(dir *store.Dir, current uint64) error {
	stored, err := generations(dir)
	for _, generation := range stored {
		if err == nil && generation < current {
			_, _, err = readGeneration(dir, generation)
		}
	}
	return err
}

// generations lists those that have a plan.
func generations(dir *store.Dir) ([]uint64, error) {
	names, err := dir.List(planPrefix)
	var stored []uint64
	for _, name := range names {
		if generation, err := strconv.ParseUint(strings.TrimPrefix(name, planPrefix), 10, 64); err == nil {
			stored = append(stored, generation)
		}
	}
	return stored, err
}

func publication(dir *store.Dir, generation uint64) *store.Publication[plan.Plan] {
	return store.NewPublication(dir, fmt.Sprintf("%s%d", planPrefix, generation), planCodec)
}

// Lock takes a project's lock, waiting for at most the given time. If another
// has it, the lock is nil and the holder says who, as far as that is known.
func (v Vault) Lock(ctx context.Context, project string, me Holder, wait time.Duration) (*store.Lock, Holder, error) {
	dir, err := store.Create(v.path("locks"))
	if err != nil {
		return nil, Holder{}, err
	}
	lock, err := dir.TryLock(project)
	if errors.Is(err, store.ErrLocked) && wait > 0 {
		waiting, cancel := context.WithTimeout(ctx, wait)
		defer cancel()
		lock, err = dir.Lock(waiting, project)
	}
	// The holder's record is a courtesy: a full disk must not keep anyone out.
	record := store.NewRecord(dir, project+".holder", holderCodec)
	last, _ := optional(record.Load())
	if err == nil {
		_ = record.CompareAndSwap(ctx, last, &me)
		return lock, me, nil // the lock's Check needs dir to stay open
	}
	if errors.Is(err, store.ErrLocked) || errors.Is(err, context.DeadlineExceeded) {
		err = nil
	}
	if last == nil {
		last = &Holder{}
	}
	return nil, *last, errors.Join(err, dir.Close())
}
