package decide

import (
	"fmt"
	"maps"
	"slices"

	"github.com/holdfast/holdfast/internal/enroll"
	"github.com/holdfast/holdfast/internal/facts"
	"github.com/holdfast/holdfast/internal/fault"
	"github.com/holdfast/holdfast/internal/ledger"
	"github.com/holdfast/holdfast/internal/mark"
	"github.com/holdfast/holdfast/internal/plan"
)

// Claimant is the project as the user's folder and files present it.
type Claimant struct {
	Root     string
	Explicit bool
	// Lineage is empty for main.
	Lineage string
	// Folder is Root as Compose spells it, and Inode is what stands there.
	Folder string
	Inode  mark.Root
	Shape  string
	// Services lists all of its services.
	Services []string
	// Vault and VaultPath are where this client last saw the project, if ever.
	Vault     string
	VaultPath string
	// Clearing is set if the command starts nothing, and so may act on a copy that is barred. Ejecting is set for `eject`.
	Clearing, Ejecting bool
}

// Power is what a command means to do.
type Power int

// The powers.
const (
	Deploy   Power = iota // start, stop and replace containers
	Discard               // also retire or rewind data
	BeginNew              // deploy, having been told that the project is a new one
	TakeOver              // deploy, having been told that what is there is this project's
	Move                  // deploy, having been told that the owner is now here
	Receive               // take the project in from its restore points, whatever the ledger and this client remember
)

// Ownership returns why the claimant may not act on the project of its name.
func Ownership(w *World, who Claimant, power Power) fault.Refusals {
	if refusals := OtherKind(w, who.Root); refusals != nil {
		return refusals
	}
	told := power == BeginNew || power == TakeOver
	switch book, barred := w.Book, inTransit(w, who, power); {
	case book != nil && book.Damage != "":
		return fault.Refusals{Damaged(book)}
	case power == Receive:
		return nil
	case barred != nil:
		return fault.Refusals{*barred}
	case who.Vault != "" && (who.Vault != w.View.Vault || book == nil) && !told:
		return fault.Refusals{vaultChanged(w, who)}
	case book.Managed() && book.Owner.Lineage != who.Lineage:
		return fault.Refusals{otherLineage(book, who)}
	case book.Managed():
		occupied := holdsData(book) || len(w.Own()) > 0
		if book.Owner.Root != who.Root && occupied && power != Move && (!who.Explicit || power == Discard) {
			return fault.Refusals{otherRoot(w.Project, book.Owner.Root, who, fault.Run("If the project has moved here", "mv"))}
		}
		return nil
	}
	for _, c := range w.Own() {
		if c.Folder != who.Folder && c.Folder != who.Root && !who.Explicit && power != TakeOver {
			return fault.Refusals{otherRoot(w.Project, c.Folder, who, fault.Run("If the project has moved here", "adopt"))}
		}
	}
	if kin := Kin(w, who); len(kin) > 0 && !told {
		return fault.Refusals{lookalike(w.Project, kin, who)}
	}
	return nil
}

// Damaged is the refusal for a ledger that cannot be read.
func Damaged(book *ledger.Book) fault.Refusal {
	return fault.Refusal{
		Code: fault.Damaged, Subject: book.Project, Cause: fmt.Sprintf("the ledger of project %s is damaged", book.Project),
		Expected: "records that pass their checks", Found: book.Damage,
		WaysOut: []fault.WayOut{fault.Run("To set it aside and enroll the volumes as they are (no data is touched)", "adopt")},
	}
}

func holdsData(b *ledger.Book) bool {
	return slices.ContainsFunc(b.Live(), func(r enroll.Record) bool { return r.Volume.Class.Durable() })
}

// Kin returns the owners of other names that the claimant may be, or be a copy of.
func Kin(w *World, who Claimant) []*ledger.Book {
	var same, copies []*ledger.Book
	for _, b := range Filter(w.others(), holdsData) {
		if b.Owner.Lineage != who.Lineage || who.Lineage == plan.RehearsalLineage {
			continue
		}
		folder := b.Owner.Root == who.Root || b.Owner.Folder.Birth != 0 && b.Owner.Folder.SameInode(who.Inode)
		// One folder may hold several projects, in files with other services.
		overlap := slices.ContainsFunc(b.Live(), func(r enroll.Record) bool {
			return slices.ContainsFunc(r.Uses, func(u enroll.Use) bool { return slices.Contains(who.Services, u.Service) })
		})
		if folder && overlap {
			same = append(same, b)
		} else if b.Owner.Shape == who.Shape && !who.Explicit && who.Lineage == "" {
			copies = append(copies, b)
		}
	}
	if len(same) > 0 {
		return same
	}
	return copies
}

func vaultChanged(w *World, who Claimant) fault.Refusal {
	r := fault.Refusal{
		Code: fault.VaultChanged, Subject: w.Project,
		Cause:    fmt.Sprintf("this engine is not the one that project %s was deployed to, or it has been wiped", w.Project),
		Expected: fmt.Sprintf("vault %.8s %s", who.Vault, who.VaultPath), Found: "no vault",
		WaysOut: []fault.WayOut{{When: "If this is the wrong engine, or its data root has changed, see which it is", Command: "docker info"}},
	}
	if w.View.Vault != "" {
		r.Found = fmt.Sprintf("vault %.8s, without the project as it was", w.View.Vault)
	}
	if w.Book != nil || len(w.Own()) > 0 || slices.ContainsFunc(slices.Collect(maps.Values(w.Volumes)), func(v facts.Volume) bool { return v.Project == w.Project }) {
		r.WaysOut = append(r.WaysOut, fault.Run("If the project's data on this engine is right", "adopt"))
	} else {
		r.WaysOut = append(r.WaysOut, fault.Run("To start here with no data", "up", "--new"))
	}
	return r
}

func otherRoot(project, root string, who Claimant, takeOver fault.WayOut) fault.Refusal {
	name := project + "-" + plan.Digest(who.Root)[:4]
	apart := fault.WayOut{When: "If this is another project, to give it a name of its own", Edit: "name: " + name, Args: []string{"up", "--new"}}
	if who.Explicit { // a flag or a variable would win over the file
		apart = fault.Run("If this is another project, to give it a name of its own (use that from now on)", "-p", name, "up", "--new")
	}
	return fault.Refusal{
		Code: fault.OtherOwner, Subject: project, Cause: fmt.Sprintf("project %s and its data belong to another folder", project),
		Expected: root, Found: who.Root,
		WaysOut: []fault.WayOut{takeOver, apart},
	}
}

func lookalike(project string, kin []*ledger.Book, who Claimant) fault.Refusal {
	r := fault.Refusal{
		Code: fault.ProjectMoved, Subject: project,
		Cause:    fmt.Sprintf("%s would start with no data, and it looks like project %s renamed, moved or copied", project, kin[0].Project),
		Expected: fmt.Sprintf("%s in %s", kin[0].Project, kin[0].Owner.Root), Found: fmt.Sprintf("%s in %s", project, who.Root),
	}
	for _, b := range kin {
		r.WaysOut = append(r.WaysOut, fault.Run(fmt.Sprintf("If it is %s, to carry its data over", b.Project), "mv", b.Project))
	}
	r.WaysOut = append(r.WaysOut, fault.Run("If it is a new project", "up", "--new"))
	return r
}
