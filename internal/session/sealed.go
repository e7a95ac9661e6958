package session

import (
	"cmp"
	"context"
	"errors"

	"github.com/holdfast/holdfast/internal/decide"
	"github.com/holdfast/holdfast/internal/fault"
	"github.com/holdfast/holdfast/internal/lineage"
	"github.com/holdfast/holdfast/internal/plan"
	"github.com/holdfast/holdfast/internal/seal"
)

// MeansSealed reports whether -p names the project of a sealed image. If so,
// whatever Compose files lie about are none of its own, and are forgotten.
func (s *Session) MeansSealed() bool {
	if s.Files.Name == "" || len(s.Files.Paths) > 0 {
		return false
	}
	root := s.World.HeldFrom()
	if root == "" && s.Book().Managed() {
		root = s.Book().Owner.Root
	}
	if seal.IsRoot(root) {
		s.SealedRoot, s.Project, s.Compiled = root, nil, nil
	}
	return s.SealedRoot != ""
}

// findSealedDev looks for a sealed image's dev lineage, which unlike a project's belongs to no folder.
func (s *Session) findSealedDev(ctx context.Context) (settled bool, err error) {
	if s.Lineage != plan.DevLineage || s.Files.Name == "" || len(s.Files.Paths) > 0 || s.World != nil && s.Book() != nil {
		return false, nil
	}
	if s.World == nil { // there are no files, so nothing has been looked at
		if err := s.Connect(ctx); err != nil {
			return true, err
		} else if err := s.Look(ctx, nil); err != nil {
			return true, err
		}
	}
	root := seal.Root(s.Files.Name)
	name := lineage.Name(s.Files.Name, s.Lineage, root)
	if s.World.View.Book(name) == nil {
		return false, nil
	}
	s.Name = name
	s.SealedRoot, s.Project, s.Compiled = root, nil, nil
	return true, cmp.Or(s.Connect(ctx), s.Reload(ctx))
}

// withoutFiles rewrites the ways out of a command on a sealed image's project.
func (s *Session) withoutFiles(err error) {
	if s.SealedRoot == "" {
		return
	}
	f := decide.Fileless{Project: s.Files.Name, Plan: s.Compiled, Running: s.Out.Command == "run"}
	refusals, _ := errors.AsType[fault.Refusals](err)
	for i, r := range refusals {
		refusals[i].WaysOut = f.Ways(r.WaysOut, r.Subject)
	}
	if failure, failed := errors.AsType[*fault.Failure](err); failed {
		failure.WaysOut = f.Ways(failure.WaysOut, "")
	}
}
