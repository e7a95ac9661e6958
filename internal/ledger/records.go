// Package ledger keeps Holdfast's records in the vault, on package store.
// docs/formats.md describes the files.
package ledger

import (
	"errors"
	"slices"
	"time"

	"github.com/holdfast/holdfast/internal/enroll"
	"github.com/holdfast/holdfast/internal/mark"
	"github.com/holdfast/holdfast/internal/plan"
	"github.com/holdfast/holdfast/store"
)

var (
	identityCodec = store.NewCodec[identity]("holdfast.vault", 1)
	holderCodec   = store.NewCodec[Holder]("holdfast.holder", 1)
	ownerCodec    = store.NewCodec[Owner]("holdfast.owner", 1)
	recordCodec   = store.NewCodec[enroll.Record]("holdfast.enrollment", 1)
	planCodec     = store.NewCodec[plan.Plan]("holdfast.plan", 1)
)

type identity struct{ ID store.Handle }

// Holder says who has an owner's lock.
type Holder struct {
	Command string
	Host    string
	Pid     int
	Since   time.Time
}

// Outcome is how an owner's last command left it.
type Outcome string

// The outcomes.
const (
	New         Outcome = "new"
	Adopted     Outcome = "adopted"
	Healthy     Outcome = "healthy"
	Unconfirmed Outcome = "unconfirmed" // started, but nobody waited for health
	Failed      Outcome = "failed"
	Down        Outcome = "down"
	Ejected     Outcome = "ejected"
)

// Validate rejects an unknown outcome.
func (o Outcome) Validate() error {
	return store.OneOf(o, New, Adopted, Healthy, Unconfirmed, Failed, Down, Ejected)
}

// Owner is the record of a project. Its name is that of its folder in the vault.
type Owner struct {
	// ID outlasts a rename.
	ID store.Handle
	// Root is the project's folder, and Folder recognises it after a rename.
	Root   string
	Folder mark.Identity
	Shape  string
	// Lineage is empty for main. Of is then too, and else names the project that it is a lineage of.
	Lineage, Of string
	// Kept is set for a rehearsal that is to stay after its command.
	Kept bool
	// Former lists earlier names that may still be on containers.
	Former     []string
	Generation uint64
	Outcome    Outcome
	Changed    time.Time
	// Before is the restore point that leads back from this generation.
	Before string
	// Failing is set while every deploy since that point has failed.
	Failing bool
	// RolledBack is the deployment that the last rollback took away, and
	// Rollback lists the points that it came from and left.
	RolledBack string
	Rollback   []string
	Transit    Transit
}

// Validate rejects an owner without a folder.
func (o Owner) Validate() error {
	if o.Root == "" {
		return errors.New("an owner needs a root")
	}
	return nil
}

// Step is how far a command has come. Up to Stopping it is undone after a
// crash; the later steps are finished.
type Step uint32

// The steps. Their numbers are stored.
const (
	Preparing Step = 1 // enrolling, publishing, copying while the app runs
	Stopping  Step = 2 // the handles are the containers being stopped
	Replacing Step = 3 // the next plan is being put in place
	Removing  Step = 4 // the handles are being removed, and volumes retired
)

// Checkpoint is a command's progress.
type Checkpoint struct {
	Step       Step
	Containers []string
	// Plan is the digest of the plan being put in place.
	Plan string
	// Before is the restore point just taken, and Target the one being restored.
	Before, Target string
	// Delete and Release list the ids of sources to retire when all else is done.
	Delete, Release []string
}

// Book is everything in the ledger about one owner.
type Book struct {
	Project string
	Owner   Owner
	Records []enroll.Record
	// Checkpoint is nil unless a command is running, or died.
	Checkpoint *Checkpoint
	// Plan is the current generation's and Next the following one's, or nil.
	// They are read only for the project that was asked for.
	Plan, Next *plan.Plan
	// Damage says why the book could not be read. The other fields are then empty.
	Damage string
}

// Record returns the record of a source, or nil. The book may be nil.
func (b *Book) Record(source plan.Source) *enroll.Record {
	if b == nil {
		return nil
	}
	for i := range b.Records {
		if r := &b.Records[i]; r.Volume.Source == source {
			return r
		}
	}
	return nil
}

// Live returns the records of the enrolled volumes. The book may be nil.
func (b *Book) Live() []enroll.Record {
	if b == nil {
		return nil
	}
	return slices.DeleteFunc(slices.Clone(b.Records), func(r enroll.Record) bool { return !r.Live() })
}

// Current returns the current generation's plan, or nil. The book may be nil.
func (b *Book) Current() *plan.Plan {
	if b == nil {
		return nil
	}
	return b.Plan
}

// Managed reports whether Holdfast has the project in its care. The book may be nil.
func (b *Book) Managed() bool { return b != nil && b.Owner.Outcome != Ejected }

// Unsettled reports whether a command is at work on the owner, or died there.
func (b *Book) Unsettled() bool {
	return b != nil && (b.Checkpoint != nil || slices.ContainsFunc(b.Records, func(r enroll.Record) bool {
		return r.Unsettled() || len(r.Work) > 0
	}))
}

// View is one reading of a vault.
type View struct {
	// Vault is its id, or empty if there is no vault.
	Vault string
	Books []Book
	// Stranded lists the projects that have restore points, and no ledger that knows of a deploy.
	Stranded []string
}

// Book returns a project's book, or nil.
func (v View) Book(project string) *Book {
	if i := slices.IndexFunc(v.Books, func(b Book) bool { return b.Project == project }); i >= 0 {
		return &v.Books[i]
	}
	return nil
}

// PlanDigest returns the digest that a checkpoint holds for a plan.
func PlanDigest(p *plan.Plan) (string, error) {
	digest, err := planCodec.Digest(*p)
	return digest.String(), err
}
