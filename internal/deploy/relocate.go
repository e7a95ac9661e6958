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
func Relocate(ctx context.Context, o Options, what RelocateOptions) (*receipt.Receipt, error) {
	return run(ctx, o, "move", func(s *session) error {
		if s.Lineage != "" {
			return fault.Inputf("only main moves; make lineage %s again on the other engine", s.Lineage)
		}
		if err := s.find(ctx); err != nil {
			return err
		}
		if s.book().Transit().Stage != ledger.Left {
			if err := s.checkManaged(); err != nil {
				return err
			}
		}
		if what.Cancel {
			return s.cancelMove(ctx, what)
		}
		return s.withPeer(ctx, what, func(peer *session) error {
			m := &mover{session: s, peer: peer, accept: what.Accept, mirror: mirror{from: s, to: peer}}
			return m.run(ctx)
		})
	})
}

// withPeer runs fn with a session on the same project at another engine, and returns fn's error as it is.
func (s *session) withPeer(ctx context.Context, what RelocateOptions, fn func(peer *session) error) error {
	o := s.Options
	o.Host, o.Vault = what.To, what.Vault
	var failure error
	out, err := run(ctx, o, "move", func(peer *session) error {
		peer.name, peer.inner, peer.sealedRoot = s.name, true, s.sealedRoot
		if err := peer.connect(); err != nil {
			return err
		}
		if err := peer.look(ctx, nil); err != nil {
			return peer.there(err)
		}
		failure = fn(peer)
		return nil
	})
	for _, note := range out.Notes {
		s.note("%s", note)
	}
	s.out.Services, s.out.Changed = out.Services, s.out.Changed || out.Changed
	return cmp.Or(failure, err)
}

// there makes the ways out of a peer's error act on its engine.
func (s *session) there(err error) error {
	aim := func(ways []fault.WayOut) {
		for i, way := range ways {
			if strings.HasPrefix(way.Command, "docker ") {
				ways[i].Command = decide.Aim(s.engine.Address()) + way.Command
			} else if way.Args != nil {
				ways[i].Args, ways[i].Command = nil, decide.On(s.engine.Address(), slices.Concat([]string{"-p", s.name}, way.Args)...)
			}
		}
	}
	refusals, _ := errors.AsType[fault.Refusals](err)
	for i := range refusals {
		refusals[i].Cause = "on " + s.engine.Address() + ", " + refusals[i].Cause
		aim(refusals[i].WaysOut)
	}
	if failure, failed := errors.AsType[*fault.Failure](err); failed {
		aim(failure.WaysOut)
	}
	return err
}

// answers reports whether the peer is the other side of a move, at the given stage.
func (s *session) answers(t ledger.Transit, stage ledger.Stage) bool {
	theirs := s.book().Transit()
	return s.world.View.Vault == t.PeerVault && theirs.ID == t.ID && theirs.Stage == stage
}

// cancelMove has this side run the project again, on proof that the other never has.
func (s *session) cancelMove(ctx context.Context, what RelocateOptions) error {
	power := decide.Discard
	if s.book().Transit().Stage == ledger.Left {
		power = decide.Receive
	}
	if err := s.take(ctx, power, outfit{}); err != nil {
		return err
	}
	t := s.book().Transit()
	if t.Stage != ledger.Left {
		s.note("project %s has not left this engine; a copy on another one cannot start, and `down --volumes` there removes it", s.name)
		return nil
	} else if !slices.ContainsFunc(t.Copied, s.lacks) {
		if what.Force {
			return s.forceBack(ctx, t)
		}
		what.To = cmp.Or(what.To, decide.HostOf(t.Peer))
		return s.takeBack(ctx, what, t)
	}
	return fault.Refuse(fault.Refusal{
		Code: fault.Missing, Subject: s.name, Cause: fmt.Sprintf("the copy of project %s on this engine has been removed", s.name),
		WaysOut: []fault.WayOut{decide.MoveBack(s.book()), fault.Run("To get the data as it left", "restore", "--target", "DIR", t.Point[:8])},
	})
}

// lacks reports whether no enrolled source has this id.
func (s *session) lacks(id string) bool {
	return !slices.Contains(sourceIDs(recordSources(s.book().Live())), id)
}

func (s *session) forceBack(ctx context.Context, t ledger.Transit) error {
	if err := s.confirm(fmt.Sprintf("Is %s gone for good? If not, both engines may run %s. What was written there does not come back.", t.Peer, s.name), nil); err != nil {
		return err
	}
	return s.reinstate(ctx, t)
}

func (s *session) takeBack(ctx context.Context, what RelocateOptions, t ledger.Transit) error {
	refusal := fault.Refusal{Code: fault.Moved, Subject: s.name, Expected: "a copy that has never started"}
	force := fault.WayOut{When: "If that engine is gone for good", Again: []string{"--force"}}
	reached := false
	err := s.withPeer(ctx, what, func(peer *session) error {
		reached = true
		if peer.answers(t, ledger.Arriving) {
			// The new fence shuts out a mover that has only stalled.
			if err := peer.lock(ctx, outfit{}); err != nil {
				return peer.there(err)
			}
			if err := peer.begin(ctx); err != nil {
				return err
			}
			if err := peer.reload(ctx); err != nil {
				return err
			} else if peer.answers(t, ledger.Arriving) {
				return s.reinstate(ctx, t)
			}
		}
		refusal.Cause, refusal.Found = fmt.Sprintf("project %s may have run on %s, and have newer data there", s.name, t.Peer), "that it has arrived"
		if refusal.WaysOut = []fault.WayOut{decide.MoveBack(s.book())}; peer.world.View.Vault != t.PeerVault {
			refusal.Found, refusal.WaysOut = "another engine at that address, or a wiped one", []fault.WayOut{force}
		}
		return fault.Refuse(refusal)
	})
	if reached || ctx.Err() != nil {
		return err
	}
	refusal.Cause, refusal.Found = fmt.Sprintf("%s cannot be asked whether it runs project %s", t.Peer, s.name), err.Error()
	refusal.WaysOut = []fault.WayOut{{When: "Once it answers (--to gives it another address)", Again: []string{}}, force}
	return fault.Refuse(refusal)
}

// reinstate lifts the bar on the old side, and starts what ran there.
func (s *session) reinstate(ctx context.Context, t ledger.Transit) error {
	if err := s.begin(ctx); err != nil {
		return err
	}
	if err := s.updateOwner(ctx, func(o *ledger.Owner) { o.Transit = ledger.Transit{} }); err != nil {
		return err
	}
	s.out.Changed = true
	s.note("project %s is this engine's again; `down --volumes` on %s removes the copy there", s.name, t.Peer)
	if err := s.admitCurrent(ctx); err != nil {
		return err
	}
	return s.relaunch(ctx, t.Point)
}

// relaunch starts what ran when a move took its last point, if that has not been pruned.
func (s *session) relaunch(ctx context.Context, id string) error {
	w, err := s.openByID(ctx, id)
	if errors.Is(err, fault.ErrInput) {
		s.note("the move's last restore point is gone, so nothing was started; `holdfast up` does that")
		return nil
	} else if err != nil {
		return err
	}
	return s.launch(ctx, w)
}

// stay is undo, which for a move may also have containers to make again.
func (s *session) stay(ctx context.Context) error {
	c := s.book().Checkpoint
	if err := s.undo(ctx); err != nil || c == nil || c.Before == "" {
		return err
	}
	err := s.relaunch(ctx, c.Before)
	if err != nil && !unsure(err) {
		s.note("the services did not all start again: %v", err)
		return nil
	}
	return err
}
