package deploy

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/holdfast/holdfast/internal/agent"
	"github.com/holdfast/holdfast/internal/facts"
	"github.com/holdfast/holdfast/internal/guard"
	"github.com/holdfast/holdfast/internal/host"
	"github.com/holdfast/holdfast/internal/plan"
)

// gateFor returns the gate that admits a plan's containers, and those of the
// existing ones that stay selects and that are admitted now.
func (s *session) gateFor(p *plan.Plan, stay func(facts.Container) bool) guard.Gate {
	gate := guard.Gate{Agent: s.host.Version, Containers: map[string][]guard.Mount{}, Volumes: map[string]guard.Volume{}}
	for _, c := range s.world.Own() {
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
	for _, r := range s.book().Live() {
		gate.Volumes[r.Volume.Source.Name] = r.Expectation()
	}
	return gate
}

func everyone(facts.Container) bool { return true }

// outside selects the containers of services that a plan does not start.
func outside(p *plan.Plan) func(facts.Container) bool {
	return func(c facts.Container) bool { return p.Service(c.Service) == nil || p.Service(c.Service).Idle }
}

func (s *session) gateIs(gate guard.Gate) bool {
	return gate.Agent == s.gate.Agent && maps.Equal(gate.Volumes, s.gate.Volumes) && maps.EqualFunc(gate.Containers, s.gate.Containers, slices.Equal)
}

// admitOnly writes the gate, if it is to change.
func (s *session) admitOnly(ctx context.Context, p *plan.Plan, stay func(facts.Container) bool) error {
	return s.editGate(ctx, func() guard.Gate { return s.gateFor(p, stay) })
}

// admitCurrent brings the gate up to date with the records, and lets no new
// generation in: that happens in the same write that shuts the old one out.
func (s *session) admitCurrent(ctx context.Context) error {
	return s.admitOnly(ctx, s.book().Plan, everyone)
}

// editGate reads the gate, and replaces it with what next makes of it.
func (s *session) editGate(ctx context.Context, next func() guard.Gate) error {
	if err := s.host.MakeGate(ctx, s.name); err != nil {
		return err
	}
	worker, err := s.host.Worker(ctx, host.Need{Vault: host.Write, Gate: s.name})
	if err != nil {
		return err
	}
	if s.gate, err = agent.ReadGate.On(ctx, worker.Client, agent.None{}); err != nil {
		return err
	}
	if gate := next(); !s.gateIs(gate) {
		if err := agent.WriteGate.Do(ctx, worker.Client, agent.Under(s.lease, gate)); err != nil {
			return fmt.Errorf("write the gate: %w", err)
		}
		s.gate = gate
	}
	return nil
}

// shut takes volumes out of the gate, so that nothing starts on one that is about to be deleted.
func (s *session) shut(ctx context.Context, ids []string) error {
	if len(ids) == 0 {
		return nil
	}
	return s.editGate(ctx, func() guard.Gate {
		gate := s.gateFor(s.book().Plan, everyone)
		for _, source := range recordSources(s.book().Live()) {
			if slices.Contains(ids, source.ID()) {
				delete(gate.Volumes, source.Name)
			}
		}
		return gate
	})
}
