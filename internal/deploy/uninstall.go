package deploy

import (
	"context"
	"fmt"

	"github.com/holdfast/holdfast/internal/agent"
	"github.com/holdfast/holdfast/internal/decide"
	"github.com/holdfast/holdfast/internal/fault"
	"github.com/holdfast/holdfast/internal/ledger"
	"github.com/holdfast/holdfast/internal/plan"
	"github.com/holdfast/holdfast/internal/receipt"
	"github.com/holdfast/holdfast/internal/session"
)

// EjectAll ejects every project on the engine, and removes Holdfast's images. It
// asks about the vault, and keeps it unless the answer or deleteVault says otherwise.
func EjectAll(ctx context.Context, o session.Options, deleteVault bool) (*receipt.Receipt, error) {
	return run(ctx, o, "eject", func(s *command) error {
		if err := s.Connect(ctx); err != nil {
			return err
		}
		if err := s.Look(ctx, nil); err != nil {
			return err
		}
		var names []string
		for _, book := range s.World.View.Books {
			if stack := plan.StackOf(book.Project); stack != "" && book.Managed() && len(book.Live()) > 0 {
				return fault.Refuse(fault.Refusal{
					Code: fault.OtherOwner, Subject: stack, Cause: fmt.Sprintf("this node has data of stack %s", stack),
					WaysOut: []fault.WayOut{{When: "To hand that back first, on a manager", Command: fault.Shell("holdfast", "-p", stack, "eject")}},
				})
			} else if stack == "" && book.Managed() && (book.Owner.Lineage == "" || len(book.Live()) > 0 || book.Owner.Outcome != ledger.Down) {
				names = append(names, book.Project)
			}
		}
		if err := s.Ask("Hand these projects back to plain Compose, and remove Holdfast from the engine?", names); err != nil {
			return err
		}
		if err := <-s.Host.DismissAll(); err != nil {
			return err
		}
		// No project is touched while any would refuse.
		for _, name := range names {
			err := s.inProject(ctx, name, "eject", func(other *command) error {
				_, _, err := other.decideEject(ctx)
				return err
			})
			if err != nil {
				return err
			}
		}
		for _, name := range names {
			if err := s.inProject(ctx, name, "eject", func(other *command) error { return other.eject(ctx, decide.Move) }); err != nil {
				return err
			}
			s.Note("project %s is plain Compose's again", name)
		}
		return s.uninstall(ctx, deleteVault)
	})
}

func (s *command) uninstall(ctx context.Context, deleteVault bool) error {
	if s.Vault != nil && !deleteVault && !s.Yes {
		deleteVault, _ = s.Report.Confirm("Delete the vault too, with every restore point?", []string{s.Host.VaultPath()})
	}
	if s.Vault != nil && deleteVault {
		worker, err := s.Host.OpenVault(ctx, "", nil)
		if err != nil {
			return err
		}
		if err := agent.Erase.Do(ctx, worker.Client, agent.None{}); err != nil {
			return err
		}
	} else if s.Vault != nil {
		s.Note("the vault, with the restore points, stays in %s; `eject --all --delete-vault` deletes it", s.Host.VaultPath())
	}
	return s.Host.Uninstall(ctx, deleteVault)
}
