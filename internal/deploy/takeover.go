package deploy

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/holdfast/holdfast/internal/agent"
	"github.com/holdfast/holdfast/internal/decide"
	"github.com/holdfast/holdfast/internal/fault"
	"github.com/holdfast/holdfast/internal/ledger"
	"github.com/holdfast/holdfast/internal/plan"
	"github.com/holdfast/holdfast/internal/session"
)

// start runs the project on the other side, once this one has durably given it up.
func (m *mover) start(ctx context.Context, w *rewind) error {
	peer := m.peer
	m.Out.MovedTo, m.Out.Changed = peer.Engine.Address(), true
	defer m.passOnNotes(ctx)
	if peer.Book().Transit().Stage == ledger.Arriving {
		if err := peer.arrive(ctx, ledger.New); err != nil {
			return fault.As(fault.ErrUncertain, err)
		}
	}
	err := peer.there(peer.launch(ctx, w))
	if failure, failed := errors.AsType[*fault.Failure](err); failed && !session.Unsure(err) {
		failure.Err = fmt.Errorf("project %s has moved to %s, but %w", m.Name, peer.Engine.Address(), failure.Err)
		failure.WaysOut = []fault.WayOut{{When: "Once the cause is removed", Command: decide.On(peer.Engine.Address(), decide.InProject(m.Book(), []string{"up"})...)}, decide.MoveBack(m.Book())}
	}
	return err
}

// passOnNotes tells the other side of the off-host copies, or `status --max-age` there would not see them cease.
func (m *mover) passOnNotes(ctx context.Context) {
	notes, err := agent.Offhost.On(ctx, m.Vault.Client, m.Name)
	for _, note := range notes {
		err = cmp.Or(err, m.peer.Host.NoteOffhost(ctx, agent.OffhostNote{Project: m.Name, Note: note}))
	}
	if err != nil {
		m.Report.Warn("`holdfast status` on the new engine will not know of the off-host copies: " + err.Error())
	}
}

// clearUp leaves only waste if it fails.
func (m *mover) clearUp(ctx context.Context, started bool) {
	err := m.finishRemoving(ctx)
	for _, side := range []*command{m.command, m.peer} {
		if err == nil && started {
			err = agent.Clean.Do(ctx, side.Vault.Client, agent.Under(side.Lease, agent.Cleanup{Forget: m.drafts, Lazy: true}))
		}
	}
	if err != nil {
		m.Report.Warn("clear up after the move: " + err.Error())
	}
	for _, v := range m.arrival.expected {
		switch copied := slices.Contains(m.arrival.copies, v.Source); {
		case !copied && v.Class.Durable():
			m.Note("%s is shared by both engines, or was accepted as it is there, and was not copied", v.Source)
		case !copied:
			m.Note("the input %s was on both engines already, and was not copied", v.Source.Name)
		case v.Class == plan.Bulk:
			m.Note("restore point %s holds the bulk %s, on both engines; `holdfast prune %[1]s` frees that space", m.Out.RestorePoint.Short(), v.Source)
		}
	}
}

// resume finishes a move that was cut short after this side gave the project up.
func (m *mover) resume(ctx context.Context) error {
	peer := m.peer
	// A fence on each side makes what is read there durable, and shuts out a mover that has only stalled.
	for _, side := range []*command{m.command, peer} {
		if side.Book() == nil {
			return fault.Refuse(*decide.HasLeft(m.Book()))
		}
		if err := side.take(ctx, decide.Receive, session.Outfit{}); err != nil {
			return err
		}
		if err := side.Begin(ctx); err != nil {
			return err
		}
		if err := side.Reload(ctx); err != nil {
			return err
		}
	}
	t := m.Book().Transit()
	switch arrived := peer.answers(t, ledger.Arrived); {
	case t.Stage != ledger.Left:
		return errors.New("another command has cancelled the move meanwhile")
	case arrived && peer.Book().Owner.Outcome != ledger.New:
		m.Out.MovedTo = peer.Engine.Address()
		return nil
	case !arrived && (!peer.answers(t, ledger.Arriving) || slices.ContainsFunc(t.Copied, peer.lacks)):
		return fault.Refuse(*decide.HasLeft(m.Book()))
	}
	if err := m.checkCopy(ctx); err != nil {
		return err
	}
	w, err := peer.openByID(ctx, t.Point)
	if err != nil {
		return peer.there(err)
	}
	return m.start(ctx, w)
}

// checkCopy refuses to let a copy arrive that has suffered since it was made, as that would end the way back by `--cancel`.
func (m *mover) checkCopy(ctx context.Context) error {
	if m.peer.Book().Transit().Stage != ledger.Arriving {
		return nil
	}
	audit, err := m.peer.Audit(ctx)
	var refusals fault.Refusals
	for _, c := range audit.Volumes {
		if c.Problem != nil && len(c.Record.Uses) > 0 {
			c.Problem.WaysOut = []fault.WayOut{{When: "Once it is as it was", Again: []string{}}, fault.Run("To run the project here again", "move", "--cancel")}
			c.Problem.Cause = "on " + m.peer.Engine.Address() + ", " + c.Problem.Cause
			refusals = append(refusals, *c.Problem)
		}
	}
	return cmp.Or(err, refusals.Err())
}
