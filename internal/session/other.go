package session

import (
	"context"
	"errors"

	"github.com/holdfast/holdfast/internal/decide"
	"github.com/holdfast/holdfast/internal/fault"
	"github.com/holdfast/holdfast/internal/ledger"
)

// InProject runs fn in a session on another project, which is known by its ledger alone.
func (s *Session) InProject(ctx context.Context, name, command string, fn func(*Session) error) error {
	o := s.Options
	o.Files.Name, o.Lineage = name, s.World.View.Book(name).Owner.Lineage
	out, err := Run(ctx, o, command, func(other *Session) error {
		other.Name, other.Inner = name, true
		if err := other.Connect(ctx); err != nil {
			return err
		}
		if err := other.Look(ctx, nil); err != nil {
			return err
		}
		other.Files.Name, other.Files.Paths = name, nil
		other.MeansSealed()
		return fn(other)
	})
	s.Out.Notes = append(s.Out.Notes, out.Notes...)
	s.Out.Changed = s.Out.Changed || out.Changed
	refusals, _ := errors.AsType[fault.Refusals](err)
	for _, refusal := range refusals {
		pointAt(refusal.WaysOut, s.World.View.Book(name))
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
