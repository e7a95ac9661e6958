package deploy

import (
	"context"
	"fmt"

	"github.com/holdfast/holdfast/internal/agent"
	"github.com/holdfast/holdfast/internal/decide"
	"github.com/holdfast/holdfast/internal/engine"
	"github.com/holdfast/holdfast/internal/facts"
	"github.com/holdfast/holdfast/internal/fault"
	"github.com/holdfast/holdfast/internal/ledger"
	"github.com/holdfast/holdfast/internal/plan"
	"github.com/holdfast/holdfast/internal/point"
	"github.com/holdfast/holdfast/internal/receipt"
	"github.com/holdfast/holdfast/internal/session"
)

// Examined is what a part's vault has.
type Examined struct {
	Catalog point.Catalog
	// Project is that of the current generation, or of the point that was asked for. It may be nil.
	Project *engine.Project
}

// Examine reads a part's vault, and changes nothing. An empty id means the current generation.
func Examine(ctx context.Context, o session.Options, id string) (seen Examined, err error) {
	_, err = run(ctx, o, "status", func(s *command) error {
		if err := s.Find(ctx); err != nil || s.Book() == nil {
			return err
		} else if s.Book().Damage != "" {
			return s.Admit(decide.Receive)
		}
		if seen.Catalog, err = s.Catalog(ctx); err != nil {
			return err
		}
		var rendered []byte
		switch {
		case id != "":
			rendered, err = s.ReadStored(ctx, id, point.RenderedFile)
			err = session.ExplainDamage(point.Point{ID: id}, err)
		case s.Book().Plan == nil:
			return nil
		default:
			rendered, err = agent.Rendered.On(ctx, s.Vault.Client, agent.Generation{Project: s.Name, Number: s.Book().Owner.Generation})
		}
		if err == nil {
			seen.Project, err = engine.Parse(ctx, rendered, "")
		}
		return err
	})
	return seen, err
}

// Settle finishes or undoes what a dead command left of a part, and gives its gate a node's new id.
// Its fence shuts out a command that has only stalled.
func Settle(ctx context.Context, o session.Options) (*receipt.Receipt, error) {
	return run(ctx, o, "settle", func(s *command) error {
		if err := s.Find(ctx); err != nil || s.Book() == nil || s.Book().Damage != "" {
			return err
		}
		rejoined := s.Rejoined()
		if err := s.seize(ctx, session.Outfit{}); err != nil || !rejoined || !s.Book().Managed() {
			return err
		}
		return s.AdmitCurrent(ctx)
	})
}

// seize takes a part's lock and fence, whatever state it is in.
func (s *command) seize(ctx context.Context, o session.Outfit) error {
	if err := s.take(ctx, decide.Receive, o); err != nil {
		return err
	}
	return s.Begin(ctx)
}

// Supersede bars a copy of a part that the stack now has on another node, and removes its containers.
// Only one that is unused may be overwritten by a later move without a restore point.
func Supersede(ctx context.Context, o session.Options, node string, unused bool) (*receipt.Receipt, error) {
	return run(ctx, o, "supersede", func(s *command) (err error) {
		if err := s.Find(ctx); err != nil {
			return err
		}
		_, gated := s.Host.Volumes[engine.GuardVolume(s.Name)]
		switch sound := s.Book().Managed() && s.Book().Damage == ""; {
		case sound && !s.Book().Transit().Barred():
			err = s.bar(ctx, node, unused)
		case !sound && gated:
			err = s.barWithoutLedger(ctx)
		default:
			return nil
		}
		if err != nil {
			return err
		}
		s.Out.Changed = true
		// Swarm has no task here any more, so the engine is asked directly.
		if err := s.Engine.Stop(ctx, decide.Filter(s.World.Own(), func(c facts.Container) bool { return c.Running }), s.Grace); err != nil {
			return fmt.Errorf("stop the old copy: %w", err)
		}
		return s.Engine.Remove(ctx, s.World.Own())
	})
}

func (s *command) bar(ctx context.Context, node string, unused bool) error {
	if err := s.seize(ctx, session.Outfit{Gate: true}); err != nil {
		return err
	}
	superseded := ledger.Transit{Stage: ledger.Left, Peer: node, Here: s.Engine.Address()}
	if unused {
		superseded.Copied = s.Book().Transit().Copied
	}
	if err := s.UpdateOwner(ctx, func(o *ledger.Owner) { o.Transit = superseded }); err != nil {
		return err
	}
	return s.AdmitCurrent(ctx)
}

// barWithoutLedger closes a gate whose ledger is damaged or gone.
func (s *command) barWithoutLedger(ctx context.Context) error {
	if err := s.Lock(ctx, session.Outfit{Gate: true}); err != nil {
		return err
	} else if err := s.setDamageAside(ctx); err != nil {
		return err
	} else if err := s.seize(ctx, session.Outfit{}); err != nil {
		return err
	}
	return s.AdmitNone(ctx)
}

// Release lets go of a part's volumes, as `eject` does, once no task has its guard. Its restore points stay.
func Release(ctx context.Context, o session.Options) (*receipt.Receipt, error) {
	return run(ctx, o, "eject", func(s *command) error {
		if err := s.Find(ctx); err != nil || !s.Book().Managed() {
			return err
		}
		if err := s.seize(ctx, session.Outfit{}); err != nil {
			return err
		}
		return s.letGo(ctx)
	})
}

// checkShared makes sure that a guest has the very storage that its home has.
func (s *command) checkShared(ctx context.Context) error {
	if err := s.Meet(ctx, session.Enrolled); err != nil || s.Part == nil || !s.Part.Guest {
		return err
	}
	for _, home := range s.Part.Crew.Home() {
		source := home.Volume.Source
		if !home.Live() || !home.Volume.Class.Durable() || !s.Book().Record(source).Live() {
			continue
		}
		place := plan.Place{Source: source}
		seen, err := s.Host.Survey(ctx, []facts.Question{{Place: place}})
		if err != nil {
			return err
		} else if !home.Identity.Matches(seen[place].Root) {
			return &fault.Failure{
				Err: fmt.Errorf("%s is meant to be shared storage, and this node has other storage under its name: expected %s, found %s", source, home.Identity, seen[place].Root),
				WaysOut: []fault.WayOut{
					{When: "Once it is mounted there, or a placement constraint keeps its services off that node", Again: []string{}},
				},
			}
		}
	}
	return nil
}
