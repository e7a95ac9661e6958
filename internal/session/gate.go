package session

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/holdfast/holdfast/internal/agent"
	"github.com/holdfast/holdfast/internal/engine"
	"github.com/holdfast/holdfast/internal/facts"
	"github.com/holdfast/holdfast/internal/guard"
	"github.com/holdfast/holdfast/internal/host"
	"github.com/holdfast/holdfast/internal/ledger"
	"github.com/holdfast/holdfast/internal/plan"
)

// leaving is why the gate is closed on data that a checkpoint is about to leave behind.
const leaving = "its data is being moved or removed; any Holdfast command that changes the project finishes that"

// GateFor returns the gate that admits a plan's containers, and those of the
// existing ones that stay selects and that are admitted now.
func (s *Session) GateFor(p *plan.Plan, stay func(facts.Container) bool) guard.Gate {
	gate := guard.Gate{Agent: s.Host.Version, Containers: map[string][]guard.Mount{}, Volumes: map[string]guard.Volume{}}
	if s.Part != nil {
		gate.Node = s.Host.Info.Node
	}
	for _, c := range s.World.Own() {
		if mounts, admitted := s.gate.Containers[c.Token]; admitted && stay(c) {
			gate.Containers[c.Token] = mounts
		}
	}
	for _, service := range cmp.Or(p, &plan.Plan{}).Services {
		for replica := 1; replica <= service.Scale; replica++ {
			var mounts []guard.Mount
			for _, m := range p.GuardedMounts(&service, replica) {
				mounts = append(mounts, guard.Mount{Target: m.Target, Volume: m.Source.Name, Partial: m.Subpath != ""})
			}
			if mounts != nil {
				gate.Containers[p.Token(&service, replica)] = mounts
			}
		}
	}
	// What closeOn closed stays so until the write that shuts the old generation out.
	book := s.Book()
	stayClosed := p == book.Plan && book.Next != nil && book.Checkpoint != nil && book.Checkpoint.Step == ledger.Replacing
	for _, r := range book.Live() {
		name, want := r.Volume.Source.Name, r.Expectation()
		if stayClosed && s.gate.Volumes[name].Closed == leaving {
			want.Closed = leaving
		} else if t := book.Transit(); t.Stage == ledger.Left {
			want.Closed = "it has moved to " + t.Peer
		} else if t.Stage == ledger.Arriving {
			want.Closed = "its move or recovery is not finished"
		}
		gate.Volumes[name] = want
	}
	return gate
}

// Everyone selects all containers.
func Everyone(facts.Container) bool { return true }

// Outside selects the containers of services that a plan does not start.
func Outside(p *plan.Plan) func(facts.Container) bool {
	return func(c facts.Container) bool { return p.Service(c.Service) == nil || p.Service(c.Service).Idle }
}

// GateIs reports whether the gate, as last read, is this one.
func (s *Session) GateIs(gate guard.Gate) bool {
	return gate.Agent == s.gate.Agent && gate.Node == s.gate.Node &&
		maps.Equal(gate.Volumes, s.gate.Volumes) && maps.EqualFunc(gate.Containers, s.gate.Containers, slices.Equal)
}

// AdmitOnly writes the gate, if it is to change.
func (s *Session) AdmitOnly(ctx context.Context, p *plan.Plan, stay func(facts.Container) bool) error {
	return s.editGate(ctx, func() guard.Gate { return s.GateFor(p, stay) })
}

// AdmitCurrent brings the gate up to date with the records, and lets no new
// generation in: that happens in the same write that shuts the old one out.
func (s *Session) AdmitCurrent(ctx context.Context) error {
	return s.AdmitOnly(ctx, s.Book().Plan, Everyone)
}

// AdmitNone writes a gate that lets nothing start. It needs no ledger.
func (s *Session) AdmitNone(ctx context.Context) error {
	return s.editGate(ctx, func() guard.Gate { return guard.Gate{Agent: s.Host.Version} })
}

// Rejoined reports whether a part's gate, as last read, is from before its node got a new id.
func (s *Session) Rejoined() bool { return s.gate.Node != "" && s.gate.Node != s.Host.Info.Node }

// editGate reads the gate, and replaces it with what next makes of it.
func (s *Session) editGate(ctx context.Context, next func() guard.Gate) error {
	if err := s.Host.MakeGate(ctx, s.Name); err != nil {
		return err
	}
	worker, err := s.Host.Worker(ctx, host.Need{Vault: host.Write, Gate: s.Name})
	if err != nil {
		return err
	}
	if s.gate, err = agent.ReadGate.On(ctx, worker.Client, agent.None{}); err != nil {
		return err
	}
	if gate := next(); !s.GateIs(gate) {
		if err := agent.WriteGate.Do(ctx, worker.Client, agent.Under(s.Lease, gate)); err != nil {
			return fmt.Errorf("write the gate: %w", err)
		}
		s.gate = gate
	}
	return nil
}

// shut takes volumes out of the gate, so that nothing starts on one that is about to be deleted.
func (s *Session) shut(ctx context.Context, ids []string) error {
	if len(ids) == 0 {
		return nil
	}
	return s.editGate(ctx, func() guard.Gate {
		gate := s.GateFor(s.Book().Plan, Everyone)
		for _, source := range RecordSources(s.Book().Live()) {
			if slices.Contains(ids, source.ID()) {
				delete(gate.Volumes, source.Name)
			}
		}
		return gate
	})
}

// CloseOn closes the gates on these sources, and on no others that it closed. After a
// crash and a reboot, an old container would otherwise write where nobody looks
// again. Containers of a former name still go by that name's gate.
func (s *Session) CloseOn(ctx context.Context, sources []plan.Source) error {
	projects := []string{s.Name}
	for _, c := range s.World.Own() {
		if c.Token != "" && !slices.Contains(projects, c.Project) {
			projects = append(projects, c.Project)
		}
	}
	for _, project := range projects {
		if _, exists := s.Host.Volumes[engine.GuardVolume(project)]; !exists {
			continue
		}
		worker, err := s.Host.Worker(ctx, host.Need{Vault: host.Write, Gate: project})
		if err != nil {
			return err
		}
		gate, err := agent.ReadGate.On(ctx, worker.Client, agent.None{})
		if err != nil {
			return err
		}
		was := maps.Clone(gate.Volumes)
		for name, v := range was {
			if slices.ContainsFunc(sources, func(source plan.Source) bool { return source.Name == name }) {
				v.Closed = leaving
			} else if v.Closed == leaving {
				v.Closed = ""
			}
			gate.Volumes[name] = v
		}
		if maps.Equal(was, gate.Volumes) {
			continue
		} else if err := agent.WriteGate.Do(ctx, worker.Client, agent.Under(s.Lease, gate)); err != nil {
			return fmt.Errorf("write the gate: %w", err)
		}
	}
	return nil
}
