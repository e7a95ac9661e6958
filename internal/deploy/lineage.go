package deploy

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/holdfast/holdfast/internal/agent"
	"github.com/holdfast/holdfast/internal/engine"
	"github.com/holdfast/holdfast/internal/enroll"
	"github.com/holdfast/holdfast/internal/facts"
	"github.com/holdfast/holdfast/internal/fault"
	"github.com/holdfast/holdfast/internal/ledger"
	"github.com/holdfast/holdfast/internal/lineage"
	"github.com/holdfast/holdfast/internal/plan"
)

// nameOf returns the name under which the session's lineage of a project runs.
func (s *session) nameOf(project string) string {
	if s.Lineage == "" || project == "" {
		return project
	}
	return lineage.Name(project, s.Lineage, s.folder())
}

func (s *session) copies() string {
	return ledger.Vault(cmp.Or(s.host.VaultPath(), agent.VaultDir)).Copies(s.name)
}

// openToDeploy is open with the arguments of `up`.
func (s *session) openToDeploy(ctx context.Context, up *UpOptions) error {
	if up.Clone && up.ClonePoint == "" && len(up.Services) > 0 {
		// A flag whose value may be left out cannot take the next word, so the files say which that is.
		project, err := s.engine.Load(ctx, s.Files, engine.Selection{})
		if err != nil {
			return err
		} else if !project.Knows(up.Services[0]) {
			up.ClonePoint, up.Services = up.Services[0], up.Services[1:]
		}
	}
	if err := s.chooseClone(*up); err != nil {
		return err
	}
	return s.open(ctx, up.Selection)
}

func (s *session) chooseClone(up UpOptions) error {
	switch {
	case s.Lineage == plan.RehearsalLineage:
		return fault.Inputf("only `holdfast rehearse` deploys lineage %s", s.Lineage)
	case up.Clone && s.Lineage == "":
		return fault.Inputf("--clone copies main's data into another lineage; use `holdfast dev up --clone`, or add --lineage NAME")
	case up.Clone:
		s.clone = &clone{anew: true, pointName: up.ClonePoint}
	}
	return nil
}

// branchOff makes the session's project that of its lineage. The plan of the files is compiled already.
func (s *session) branchOff(ctx context.Context) (err error) {
	if err := s.look(ctx, nil); err != nil {
		return err
	}
	in := lineage.Input{
		Plan: s.compiled, Name: s.name, Lineage: s.Lineage, Allow: s.Allow, Helper: s.host.Version, Program: agent.Program,
		Foreign: map[plan.Source]bool{}, Enrolled: map[plan.Source]bool{},
	}
	for _, v := range s.compiled.Volumes {
		_, exists := s.host.Volumes[v.Source.Name]
		r := s.book().Record(v.Source)
		in.Enrolled[v.Source], in.Foreign[v.Source] = r.Live(), exists && (!r.Live() || r.Volume.Origin == plan.External)
	}
	if s.clone == nil && s.holdsClone() {
		s.clone = &clone{}
	}
	if s.clone != nil {
		if err := s.findOriginal(ctx); err != nil {
			return err
		}
		in.Original, in.Images = s.clone.original, s.clone.images
		if in.Surveys, err = s.surveyOriginals(ctx); err != nil {
			return err
		}
	}
	s.branching = &in
	return s.rebranch(ctx)
}

// rebranch makes the lineage's project, and makes it again once there is a vault for its copies.
func (s *session) rebranch(ctx context.Context) (err error) {
	if s.branching == nil || s.branching.Copies == s.copies() {
		return nil
	}
	s.branching.Copies = s.copies()
	if s.project, s.branch, err = s.files.Branch(*s.branching); err != nil {
		return err
	}
	return s.compile(ctx)
}

// holdsClone reports whether the lineage has data that began as main's, and so must stay sealed off.
func (s *session) holdsClone() bool {
	book := s.book()
	if !slices.ContainsFunc(book.Live(), func(r enroll.Record) bool { return r.Volume.Class.Durable() }) {
		return false
	}
	underWay := book.Checkpoint != nil && book.Checkpoint.Step == ledger.Replacing && book.Next != nil
	return book.Plan != nil && book.Plan.Cloned || underWay && book.Next.Cloned
}

// checkStaysSealed refuses to restore a clone's data under containers that are not sealed off.
func (r *rollout) checkStaysSealed() error {
	if now := r.book().Plan; r.Lineage == "" || !r.rewind.manifest.Plan.Cloned || now != nil && now.Cloned {
		return nil
	}
	id := r.rewind.point.Short()
	return fault.Refuse(fault.Refusal{
		Code: fault.OtherLineage, Subject: id, Cause: fmt.Sprintf("restore point %s holds a copy of main's data, and lineage %s is no longer sealed off", id, r.Lineage),
		Expected: "a clone", Found: "a lineage with a route out",
		WaysOut: []fault.WayOut{fault.Run("To bring back the clone as it was", "rollback", id)},
	})
}

func (s *session) branchNotes() []string {
	if s.branch == nil {
		return nil
	}
	return s.branch.Notes
}

// ports lists where the running services can be reached.
func (s *session) ports() (ports []facts.Port) {
	for _, c := range s.world.Own() {
		for _, port := range c.Ports {
			if len(s.world.OfService(port.Service)) > 0 {
				ports = append(ports, port)
			}
		}
	}
	slices.SortFunc(ports, func(a, b facts.Port) int {
		return cmp.Or(cmp.Compare(a.Service, b.Service), cmp.Compare(a.Target, b.Target), cmp.Compare(a.Protocol, b.Protocol), cmp.Compare(a.Address, b.Address))
	})
	return ports
}

// describeLineages names main's other lineages.
func (s *session) describeLineages() {
	for _, b := range s.world.View.Books {
		switch {
		case b.Owner.Of != s.name || !b.Managed():
		case abandoned(b):
			s.note("a rehearsal is running, or was cut short; `holdfast --lineage rehearsal down` removes what is left of it")
		case len(b.Live()) > 0 || b.Owner.Outcome != ledger.Down:
			s.note("lineage %s, from %s, is project %s (%s)", b.Owner.Lineage, b.Owner.Root, b.Project, b.Owner.Outcome)
		}
	}
}

// eraseCopies deletes a lineage's own binds, if those that were released were the last.
func (s *session) eraseCopies(ctx context.Context, released []string) error {
	inUse := slices.ContainsFunc(s.liveVolumes(), func(v plan.Volume) bool { return plan.Within(v.Backing, s.copies()) })
	if s.Lineage == "" || len(released) == 0 || inUse || len(s.world.Own()) > 0 {
		return nil
	}
	return agent.EraseCopies.Do(ctx, s.vault.Client, s.lease)
}

// inMain keeps the ways out of a refusal that is about main from being spelt for this lineage.
func inMain(ways []fault.WayOut) {
	for i, way := range ways {
		if way.Args != nil {
			ways[i].Args = append(ways[i].Args, "--lineage", plan.MainLineage)
		}
	}
}
