package deploy

import (
	"context"
	"errors"

	"github.com/holdfast/holdfast/internal/agent"
	"github.com/holdfast/holdfast/internal/decide"
	"github.com/holdfast/holdfast/internal/fault"
	"github.com/holdfast/holdfast/internal/ledger"
	"github.com/holdfast/holdfast/internal/receipt"
)

// EjectAll ejects every project on the engine, and removes Holdfast's images. It
// asks about the vault, and keeps it unless the answer or deleteVault says otherwise.
func EjectAll(ctx context.Context, o Options, deleteVault bool) (*receipt.Receipt, error) {
	return run(ctx, o, "eject", func(s *session) error {
		if err := s.connect(); err != nil {
			return err
		}
		if err := s.look(ctx, nil); err != nil {
			return err
		}
		var names []string
		for _, book := range s.world.View.Books {
			if book.Managed() && (book.Owner.Lineage == "" || len(book.Live()) > 0 || book.Owner.Outcome != ledger.Down) {
				names = append(names, book.Project)
			}
		}
		if err := s.confirm("Hand these projects back to plain Compose, and remove Holdfast from the engine?", names); err != nil {
			return err
		}
		if err := <-s.host.DismissAll(); err != nil {
			return err
		}
		// No project is touched while any would refuse.
		for _, name := range names {
			err := s.inProject(ctx, name, "eject", func(other *session) error {
				_, _, err := other.decideEject(ctx)
				return err
			})
			if err != nil {
				return err
			}
		}
		for _, name := range names {
			if err := s.inProject(ctx, name, "eject", func(other *session) error { return other.eject(ctx, decide.Move) }); err != nil {
				return err
			}
			s.note("project %s is plain Compose's again", name)
		}
		return s.uninstall(ctx, deleteVault)
	})
}

// inProject runs fn in a session on another project, which is known by its ledger alone.
func (s *session) inProject(ctx context.Context, name, command string, fn func(*session) error) error {
	o := s.Options
	o.Files.Name, o.Lineage = name, s.world.View.Book(name).Owner.Lineage
	out, err := run(ctx, o, command, func(other *session) error {
		other.name, other.inner = name, true
		if err := other.connect(); err != nil {
			return err
		}
		if err := other.look(ctx, nil); err != nil {
			return err
		}
		other.Files.Name, other.Files.Paths = name, nil
		other.meansSealed()
		return fn(other)
	})
	s.out.Notes = append(s.out.Notes, out.Notes...)
	s.out.Changed = s.out.Changed || out.Changed
	refusals, _ := errors.AsType[fault.Refusals](err)
	for _, refusal := range refusals {
		pointAt(refusal.WaysOut, s.world.View.Book(name))
		if s.Lineage != "" && o.Lineage == "" {
			inMain(refusal.WaysOut)
		}
	}
	return err
}

// pointAt makes ways out name their project, since they are not run from its folder.
func pointAt(ways []fault.WayOut, book *ledger.Book) {
	for i := range ways {
		way := &ways[i]
		if way.Edit != "" {
			way.When += " (project " + book.Project + ", in " + book.Owner.Root + ")"
		}
		if way.Edit != "" && way.Again != nil { // only the project's own `eject` reads its files
			way.Args, way.Again = []string{"eject"}, nil
		}
		if way.Args != nil {
			way.Args = decide.InProject(book, way.Args)
		}
	}
}

func (s *session) uninstall(ctx context.Context, deleteVault bool) error {
	if s.vault != nil && !deleteVault && !s.Yes {
		deleteVault, _ = s.Report.Confirm("Delete the vault too, with every restore point?", []string{s.host.VaultPath()})
	}
	if s.vault != nil && deleteVault {
		worker, err := s.host.OpenVault(ctx, "", nil)
		if err != nil {
			return err
		}
		if err := agent.Erase.Do(ctx, worker.Client, agent.None{}); err != nil {
			return err
		}
	} else if s.vault != nil {
		s.note("the vault, with the restore points, stays in %s; `eject --all --delete-vault` deletes it", s.host.VaultPath())
	}
	return s.host.Uninstall(ctx, deleteVault)
}
