package session

import (
	"cmp"
	"context"
	"slices"

	"github.com/holdfast/holdfast/internal/agent"
	"github.com/holdfast/holdfast/internal/enroll"
	"github.com/holdfast/holdfast/internal/facts"
	"github.com/holdfast/holdfast/internal/fault"
	"github.com/holdfast/holdfast/internal/ledger"
	"github.com/holdfast/holdfast/internal/lineage"
	"github.com/holdfast/holdfast/internal/plan"
)

// nameOf returns the name under which the session's lineage of a project runs.
func (s *Session) nameOf(project string) string {
	if s.Lineage == "" || project == "" {
		return project
	}
	return lineage.Name(project, s.Lineage, s.Folder())
}

// Copies is the folder of a lineage's own binds.
func (s *Session) Copies() string {
	return ledger.Vault(cmp.Or(s.Host.VaultPath(), agent.VaultDir)).Copies(s.Name)
}

// branchOff makes the session's project that of its lineage. The plan of the files is compiled already.
func (s *Session) branchOff(ctx context.Context) (err error) {
	if err := s.Look(ctx, nil); err != nil {
		return err
	}
	in := lineage.Input{
		Plan: s.Compiled, Name: s.Name, Lineage: s.Lineage, Allow: s.Allow, Helper: s.Host.Version, Program: agent.Program,
		Foreign: map[plan.Source]bool{}, Enrolled: map[plan.Source]bool{},
	}
	for _, v := range s.Compiled.Volumes {
		_, exists := s.Host.Volumes[v.Source.Name]
		r := s.Book().Record(v.Source)
		in.Enrolled[v.Source], in.Foreign[v.Source] = r.Live(), exists && (!r.Live() || r.Volume.Origin == plan.External)
	}
	if s.Clone == nil && s.HoldsClone() {
		s.Clone = &Clone{}
	}
	if s.Clone != nil {
		if err := s.findOriginal(ctx); err != nil {
			return err
		}
		in.Original, in.Images = s.Clone.Original, s.Clone.Images
		if in.Surveys, err = s.surveyOriginals(ctx); err != nil {
			return err
		}
	}
	s.branching = &in
	return s.Rebranch(ctx)
}

// Rebranch makes the lineage's project, and makes it again once there is a vault for its copies.
func (s *Session) Rebranch(ctx context.Context) (err error) {
	if s.branching == nil || s.branching.Copies == s.Copies() {
		return nil
	}
	s.branching.Copies = s.Copies()
	if s.Project, s.Branch, err = s.AsWritten.Branch(*s.branching); err != nil {
		return err
	}
	return s.Compile(ctx)
}

// HoldsClone reports whether the lineage has data that began as main's, and so must stay sealed off.
func (s *Session) HoldsClone() bool {
	book := s.Book()
	if !slices.ContainsFunc(book.Live(), func(r enroll.Record) bool { return r.Volume.Class.Durable() }) {
		return false
	}
	underWay := book.Checkpoint != nil && book.Checkpoint.Step == ledger.Replacing && book.Next != nil
	return book.Plan != nil && book.Plan.Cloned || underWay && book.Next.Cloned
}

// Ports lists where the running services can be reached.
func (s *Session) Ports() (ports []facts.Port) {
	for _, c := range s.World.Own() {
		for _, port := range c.Ports {
			if len(s.World.OfService(port.Service)) > 0 {
				ports = append(ports, port)
			}
		}
	}
	slices.SortFunc(ports, func(a, b facts.Port) int {
		return cmp.Or(cmp.Compare(a.Service, b.Service), cmp.Compare(a.Target, b.Target), cmp.Compare(a.Protocol, b.Protocol), cmp.Compare(a.Address, b.Address))
	})
	return ports
}

// inMain keeps the ways out of a refusal that is about main from being spelt for this lineage.
func inMain(ways []fault.WayOut) {
	for i, way := range ways {
		if way.Args != nil {
			ways[i].Args = append(ways[i].Args, "--lineage", plan.MainLineage)
		}
	}
}

// Abandoned reports whether a book is that of a rehearsal that was not meant to stay.
func Abandoned(b ledger.Book) bool { return b.Owner.Lineage == plan.RehearsalLineage && !b.Owner.Kept }
