package deploy

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/holdfast/holdfast/internal/decide"
	"github.com/holdfast/holdfast/internal/fault"
	"github.com/holdfast/holdfast/internal/ledger"
	"github.com/holdfast/holdfast/internal/receipt"
	"github.com/holdfast/holdfast/internal/session"
)

// RelocateOptions are the arguments of `move`.
type RelocateOptions struct {
	// To is a Docker context or address, and Vault is HOLDFAST_VAULT for that engine.
	To, Vault string
	// Accept names storage that has the data on the other side already.
	Accept []string
	// Cancel runs a project here again that never started there. Force does so without asking the other engine.
	Cancel, Force bool
}

// Relocate takes a project to another engine. docs/design.md has the protocol.
func Relocate(ctx context.Context, o session.Options, what RelocateOptions) (*receipt.Receipt, error) {
	return run(ctx, o, "move", func(s *command) error {
		if s.Lineage != "" {
			return fault.Inputf("only main moves; make lineage %s again on the other engine", s.Lineage)
		}
		if err := s.Find(ctx); err != nil {
			return err
		}
		if s.Book().Transit().Stage != ledger.Left {
			if err := s.CheckManaged(); err != nil {
				return err
			}
		}
		if what.Cancel {
			return s.cancelMove(ctx, what)
		}
		return s.withPeer(ctx, what, func(peer *command) error {
			m := &mover{command: s, peer: peer, accept: what.Accept, mirror: mirror{from: s, to: peer}}
			return m.run(ctx)
		})
	})
}

// withPeer runs fn with a session on the same project at another engine, and returns fn's error as it is.
func (s *command) withPeer(ctx context.Context, what RelocateOptions, fn func(peer *command) error) error {
	o := s.Options
	o.Address, o.VaultDir = what.To, what.Vault
	if s.Part != nil {
		o.Part = s.Part.Peer
	}
	var failure error
	out, err := run(ctx, o, "move", func(peer *command) error {
		peer.Name, peer.Inner, peer.SealedRoot = s.Name, true, s.SealedRoot
		if err := peer.Connect(ctx); err != nil {
			return err
		}
		if err := peer.Look(ctx, nil); err != nil {
			return peer.there(err)
		}
		failure = fn(peer)
		return nil
	})
	for _, note := range out.Notes {
		s.Note("%s", note)
	}
	s.Out.Services, s.Out.Changed = out.Services, s.Out.Changed || out.Changed
	return cmp.Or(failure, err)
}

// there makes the ways out of a peer's error act on its engine.
func (s *command) there(err error) error {
	aim := func(ways []fault.WayOut) {
		for i, way := range ways {
			if strings.HasPrefix(way.Command, "docker ") {
				ways[i].Command = decide.Aim(s.Engine.Address()) + way.Command
			} else if way.Args != nil {
				ways[i].Args, ways[i].Command = nil, decide.On(s.Engine.Address(), slices.Concat([]string{"-p", s.Name}, way.Args)...)
			}
		}
	}
	refusals, _ := errors.AsType[fault.Refusals](err)
	for i := range refusals {
		refusals[i].Cause = "on " + s.Engine.Address() + ", " + refusals[i].Cause
		aim(refusals[i].WaysOut)
	}
	if failure, failed := errors.AsType[*fault.Failure](err); failed {
		aim(failure.WaysOut)
	}
	return err
}

// answers reports whether the peer is the other side of a move, at the given stage.
func (s *command) answers(t ledger.Transit, stage ledger.Stage) bool {
	theirs := s.Book().Transit()
	return s.World.View.Vault == t.PeerVault && theirs.ID == t.ID && theirs.Stage == stage
}

// cancelMove has this side run the project again, on proof that the other never has.
func (s *command) cancelMove(ctx context.Context, what RelocateOptions) error {
	power := decide.Discard
	if s.Book().Transit().Stage == ledger.Left {
		power = decide.Receive
	}
	if err := s.take(ctx, power, session.Outfit{}); err != nil {
		return err
	}
	t := s.Book().Transit()
	if t.Stage != ledger.Left {
		s.Note("project %s has not left this engine; a copy on another one cannot start, and `down --volumes` there removes it", s.Name)
		return nil
	} else if !slices.ContainsFunc(t.Copied, s.lacks) {
		if what.Force {
			return s.forceBack(ctx, t)
		}
		what.To = cmp.Or(what.To, decide.HostOf(t.Peer))
		return s.takeBack(ctx, what, t)
	}
	return fault.Refuse(fault.Refusal{
		Code: fault.Missing, Subject: s.Name, Cause: fmt.Sprintf("the copy of project %s on this engine has been removed", s.Name),
		WaysOut: []fault.WayOut{decide.MoveBack(s.Book()), fault.Run("To get the data as it left", "restore", "--target", "DIR", t.Point[:8])},
	})
}

// lacks reports whether no enrolled source has this id.
func (s *command) lacks(id string) bool {
	return !slices.Contains(sourceIDs(session.RecordSources(s.Book().Live())), id)
}

func (s *command) forceBack(ctx context.Context, t ledger.Transit) error {
	if err := s.Ask(fmt.Sprintf("Is %s gone for good? If not, both engines may run %s. What was written there does not come back.", t.Peer, s.Name), nil); err != nil {
		return err
	}
	return s.reinstate(ctx, t)
}

func (s *command) takeBack(ctx context.Context, what RelocateOptions, t ledger.Transit) error {
	refusal := fault.Refusal{Code: fault.Moved, Subject: s.Name, Expected: "a copy that has never started"}
	force := fault.WayOut{When: "If that engine is gone for good", Again: []string{"--force"}}
	reached := false
	err := s.withPeer(ctx, what, func(peer *command) error {
		reached = true
		if peer.answers(t, ledger.Arriving) {
			// The new fence shuts out a mover that has only stalled.
			if err := peer.Lock(ctx, session.Outfit{}); err != nil {
				return peer.there(err)
			}
			if err := peer.Begin(ctx); err != nil {
				return err
			}
			if err := peer.Reload(ctx); err != nil {
				return err
			} else if peer.answers(t, ledger.Arriving) {
				return s.reinstate(ctx, t)
			}
		}
		refusal.Cause, refusal.Found = fmt.Sprintf("project %s may have run on %s, and have newer data there", s.Name, t.Peer), "that it has arrived"
		if refusal.WaysOut = []fault.WayOut{decide.MoveBack(s.Book())}; peer.World.View.Vault != t.PeerVault {
			refusal.Found, refusal.WaysOut = "another engine at that address, or a wiped one", []fault.WayOut{force}
		}
		return fault.Refuse(refusal)
	})
	if reached || ctx.Err() != nil {
		return err
	}
	refusal.Cause, refusal.Found = fmt.Sprintf("%s cannot be asked whether it runs project %s", t.Peer, s.Name), err.Error()
	refusal.WaysOut = []fault.WayOut{{When: "Once it answers (--to gives it another address)", Again: []string{}}, force}
	return fault.Refuse(refusal)
}

// reinstate lifts the bar on the old side, and starts what ran there.
func (s *command) reinstate(ctx context.Context, t ledger.Transit) error {
	if err := s.Begin(ctx); err != nil {
		return err
	}
	if err := s.UpdateOwner(ctx, func(o *ledger.Owner) { o.Transit = ledger.Transit{} }); err != nil {
		return err
	}
	s.Out.Changed = true
	s.Note("project %s is this engine's again; `down --volumes` on %s removes the copy there", s.Name, t.Peer)
	if err := s.AdmitCurrent(ctx); err != nil {
		return err
	}
	return s.relaunch(ctx, t.Point)
}

// relaunch starts what ran when a move took its last point, if that has not been pruned.
func (s *command) relaunch(ctx context.Context, id string) error {
	w, err := s.openByID(ctx, id)
	if errors.Is(err, fault.ErrInput) {
		s.Note("the move's last restore point is gone, so nothing was started; `holdfast up` does that")
		return nil
	} else if err != nil {
		return err
	}
	return s.launch(ctx, w)
}

// stay is undo, which for a move may also have containers to make again.
func (s *command) stay(ctx context.Context) error {
	c := s.Book().Checkpoint
	if err := s.undo(ctx); err != nil || c == nil || c.Before == "" {
		return err
	}
	err := s.relaunch(ctx, c.Before)
	if err != nil && !session.Unsure(err) {
		s.Note("the services did not all start again: %v", err)
		return nil
	}
	return err
}
