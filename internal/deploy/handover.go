package deploy

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/holdfast/holdfast/internal/capture"
	"github.com/holdfast/holdfast/internal/decide"
	"github.com/holdfast/holdfast/internal/engine"
	"github.com/holdfast/holdfast/internal/enroll"
	"github.com/holdfast/holdfast/internal/facts"
	"github.com/holdfast/holdfast/internal/fault"
	"github.com/holdfast/holdfast/internal/ledger"
	"github.com/holdfast/holdfast/internal/mark"
	"github.com/holdfast/holdfast/internal/plan"
	"github.com/holdfast/holdfast/internal/point"
	"github.com/holdfast/holdfast/internal/session"
)

// mover is one move. Its session is the old side's.
type mover struct {
	*command
	peer   *command
	accept []string
	mirror mirror

	id      string
	source  *engine.Project
	arrival *arrival
	// drafts are the points that were taken while the app ran.
	drafts []string
}

func (m *mover) run(ctx context.Context) error {
	if here, there := m.Host.Info.Arch, m.peer.Host.Info.Arch; here != there {
		return fault.Inputf("this engine runs %s images, and %s runs %s ones", here, m.peer.Engine.Address(), there)
	} else if m.peer.World.View.Vault == m.World.View.Vault {
		return fault.Inputf("%s is this engine, or has a copy of its vault", m.peer.Engine.Address())
	}
	if m.Book().Transit().Stage == ledger.Left {
		return m.resume(ctx)
	}
	if err := m.check(ctx); err != nil {
		return err
	}
	watched, stop := m.peer.Engine.Watch(ctx, func() { m.peer.Host.DismissAll() }) // which ends a write that is blocked
	defer stop()
	last, err := m.deliver(watched)
	if last != nil {
		defer last.Close(ctx)
	}
	if err != nil {
		return m.abort(ctx, cmp.Or(context.Cause(watched), err))
	}
	stop()
	// This write is the move. Before it only this side can run, and after it only the other.
	ctx = context.WithoutCancel(ctx)
	left := ledger.Transit{
		Stage: ledger.Left, ID: m.id, Here: m.Engine.Address(), Peer: m.peer.Engine.Address(), PeerVault: m.peer.World.View.Vault,
		Point: last.ID(), Copied: sourceIDs(m.arrival.copies),
	}
	if err := m.UpdateOwner(ctx, func(o *ledger.Owner) { o.Transit = left }); err != nil {
		return fault.As(fault.ErrUncertain, err)
	}
	m.Report.Step("left")
	failure := m.start(ctx, m.arrival.rewind)
	last.Close(ctx)
	m.clearUp(ctx, failure == nil)
	return failure
}

// check locks both sides, and makes every refusal that can come before anything is copied.
func (m *mover) check(ctx context.Context) (err error) {
	running := slices.ContainsFunc(m.World.Own(), func(c facts.Container) bool { return c.Running })
	if err := m.take(ctx, decide.Discard, session.Outfit{Gate: true, Volumes: m.LiveVolumes(), Freezer: running}); err != nil {
		return err
	}
	expected, err := m.inspect(ctx)
	if err != nil {
		return err
	}
	// The containers go, and with them any database outside their mounts.
	if _, err := m.decideTeardown(ctx, decide.Teardown{Goes: session.Everyone}); err != nil {
		return err
	}
	if m.source, _, err = m.Deployed(ctx, m.Book().Owner.Generation); err != nil {
		return err
	}
	peer := m.peer
	if err := peer.take(ctx, decide.Receive, session.Outfit{}); err != nil {
		return peer.there(err)
	}
	if ours := peer.Book().Transit().Barred() && peer.Book().Owner.ID == m.Book().Owner.ID; !peer.World.Vacant() && (!ours || len(peer.World.Own()) > 0) {
		return peer.there(decide.Taken(peer.World))
	}
	if m.arrival, err = peer.newArrival(ctx, m.source, m.AsRunning(), expected); err != nil {
		return peer.there(err)
	}
	m.arrival.kin = m.kinship
	if err := m.arrival.sort(ctx); err != nil {
		return err
	}
	return m.refuseOccupied()
}

// inspect lists the volumes that go along, and refuses if one in use is not intact.
func (m *mover) inspect(ctx context.Context) (expected []point.Volume, err error) {
	if m.Book().Plan == nil {
		return nil, m.Unmanaged()
	}
	for _, name := range m.accept {
		if !slices.ContainsFunc(m.LiveVolumes(), func(v plan.Volume) bool { return decide.Names(name, v) }) {
			return nil, fault.Inputf("%s is not one of the project's volumes; `holdfast status` lists them", name)
		}
	}
	m.World.Restorable = m.Restorable(ctx)
	audit, err := m.Audit(ctx)
	var broken fault.Refusals
	for _, c := range audit.Volumes {
		v := c.Record.Volume
		if c.Problem != nil && m.Book().Plan.Volume(v.Source) != nil {
			broken = append(broken, *c.Problem)
		} else if c.Problem == nil && c.Survey.Presence == facts.Present && v.Class.Guarded() {
			expected = append(expected, point.Volume{Volume: v, Type: c.Survey.Root.Type, Content: c.Survey.Content})
		}
		if others := m.World.SharedWith(v); others != "" && v.Class.Durable() {
			m.Note("%s is shared with %s, which stays behind", v.Source, others)
		}
	}
	return expected, cmp.Or(err, broken.Err())
}

// kinship tells whether both engines have the very same storage, as on one host or one file server.
func (m *mover) kinship(v plan.Volume, seen facts.Survey) kinship {
	// A copy has the mark too, but is another inode with another time of birth.
	switch ours := m.Book().Record(v.Source).Identity; {
	case slices.ContainsFunc(m.accept, func(name string) bool { return decide.Names(name, v) }):
		return shared
	case seen.Root.Type == mark.File: // which has no mark, and is replaced by each edit
		if now := m.World.Surveys[plan.Place{Source: v.Source}].Root; now.Birth != 0 && now.Identity("") == seen.Root.Identity("") {
			return shared
		}
		return unrelated
	case !ours.Matches(seen.Root):
		return unrelated
	case ours.Mark != "" && ours.Birth != 0 && ours.Birth == seen.Root.Birth && ours.SameInode(seen.Root):
		return shared
	}
	return alike
}

func (m *mover) refuseOccupied() error {
	var refusals fault.Refusals
	for _, v := range m.arrival.occupied {
		refusals = append(refusals, decide.Occupied(v.Volume))
	}
	return m.peer.there(refusals.Err())
}

// deliver does all that this side can undo alone. It ends with the data on the
// other side, and no container on either.
func (m *mover) deliver(ctx context.Context) (*capture.Capture, error) {
	if err := m.prepareArrival(ctx); err != nil {
		return nil, err
	}
	if err := m.catchUp(ctx); err != nil {
		return nil, err
	}
	if err := m.Refresh(ctx); err != nil {
		return nil, err
	}
	all := decide.Filter(m.World.Containers, m.World.Owns)
	running := decide.Filter(all, func(c facts.Container) bool { return c.Running })
	request := capture.Request{Reason: "move", Stopping: running, Doomed: all, Rewound: m.arrival.copies, AfterLive: m.shutGate}
	last, err := capture.Open(ctx, m.Session, request)
	if err != nil {
		return last, err
	}
	if err := m.stopAndCapture(ctx, m.source.Only(m.source.Services()), running, last); err != nil {
		return last, err
	}
	if err := m.carryOver(ctx, last.Point); err != nil {
		return last, err
	}
	m.Report.Step("delivered")
	return last, m.removeContainers(ctx, last)
}

func (m *mover) prepareArrival(ctx context.Context) error {
	peer, ours := m.peer, m.Book().Owner
	if err := m.Begin(ctx); err != nil {
		return err
	}
	// Plain Compose may have run on the copy that an earlier move left there.
	if peer.Book().Transit().Stage == ledger.Left && !peer.World.Vacant() {
		if err := capture.Snapshot(ctx, peer.Session, capture.Request{Reason: "old-copy"}); err != nil {
			return peer.there(err)
		}
	}
	m.id = enroll.NewNonce()
	arriving := ledger.Transit{ID: m.id, Here: peer.Engine.Address(), Peer: m.Engine.Address(), PeerVault: m.World.View.Vault}
	err := m.arrival.receive(ctx, arriving, func(o *ledger.Owner) {
		o.ID, o.Root, o.Folder, o.Shape, o.Before = ours.ID, ours.Root, ours.Folder, ours.Shape, ours.Before
	})
	if err != nil {
		return peer.there(err)
	}
	return m.refuseOccupied()
}

// catchUp carries the data over while the app runs, again and again while that shrinks what is left.
func (m *mover) catchUp(ctx context.Context) error {
	const maxRounds, shortEnough = 4, 3 * time.Second
	for before := time.Duration(0); len(m.drafts) < maxRounds; {
		began := time.Now()
		if err := capture.Snapshot(ctx, m.Session, capture.Request{Reason: "move", Rewound: m.arrival.copies}); err != nil {
			return err
		}
		m.drafts = append(m.drafts, m.Out.RestorePoint.ID)
		if err := m.carryOver(ctx, *m.Out.RestorePoint); err != nil {
			return err
		}
		m.Report.Step("staged")
		took := time.Since(began)
		if took < shortEnough || before > 0 && took > before/2 {
			break
		}
		before = took
	}
	return nil
}

// carryOver makes the other side's volumes equal to a point.
func (m *mover) carryOver(ctx context.Context, p point.Point) error {
	if err := m.mirror.sync(ctx); err != nil {
		return err
	}
	a := m.arrival
	w, err := a.openRewind(ctx, point.Catalog{Points: []point.Point{p}}, p.ID)
	if err != nil {
		return err
	}
	if a.aim(w); len(w.targets) != len(a.copies) {
		return errors.New("a volume was lost or replaced during the move; `holdfast status` names it")
	}
	if a.Book().Transit().Point == "" {
		catalog, err := a.Catalog(ctx)
		if err != nil {
			return err
		}
		if err := a.receiveImages(ctx, w, catalog, func(service plan.Service, _ error) error { return m.sendImage(ctx, service) }); err != nil {
			return err
		}
		if err := a.checkFit(ctx); err != nil {
			return m.peer.there(err)
		}
	}
	return a.fill(ctx)
}

// sendImage streams an image from engine to engine.
func (m *mover) sendImage(ctx context.Context, service plan.Service) error {
	if image, err := m.Engine.Image(ctx, service.ImageID); err != nil || image == nil {
		return err // no container has it, so nothing that starts needs it
	}
	m.Report.Say("Copying the image of " + service.Name)
	return m.Engine.SendImage(ctx, service.ImageID, m.peer.Engine)
}

// shutGate sends what the live copy has stored, and keeps whatever stops from now on from starting again.
func (m *mover) shutGate(ctx context.Context) error {
	if err := m.mirror.sync(ctx); err != nil {
		return err
	}
	if err := m.Checkpoint(ctx, &ledger.Checkpoint{Step: ledger.Preparing}, "preparing"); err != nil {
		return err
	}
	err := m.CloseOn(ctx, session.RecordSources(m.Book().Live()))
	m.Report.Step("barred")
	return err
}

// removeContainers is the fence for those that have no guard: Docker can start whatever exists.
func (m *mover) removeContainers(ctx context.Context, last *capture.Capture) error {
	if err := m.Refresh(ctx); err != nil {
		return err
	}
	all := decide.Filter(m.World.Containers, m.World.Owns)
	for _, c := range all {
		if state, err := m.Engine.State(ctx, c.ID); err != nil {
			return err
		} else if ranSince(c, state, last.Point.Time) || state.Running {
			return fmt.Errorf("container %s was started after the last restore point", c.Name)
		}
	}
	clearing := *m.Book().Checkpoint
	clearing.Before = last.ID()
	if err := m.Checkpoint(ctx, &clearing, "clearing"); err != nil {
		return err
	}
	if err := m.Runtime.Remove(context.WithoutCancel(ctx), all); err != nil {
		return err
	}
	m.Report.Step("cleared")
	return ctx.Err()
}

// abort runs the project here again. That needs no word from the other side, which cannot start by itself.
func (m *mover) abort(ctx context.Context, failure error) error {
	if err := m.stay(context.WithoutCancel(ctx)); err != nil {
		return fault.As(fault.ErrUncertain, fmt.Errorf("%v; and the move could not be undone: %w", failure, err)) //nolint:errorlint // no longer a refusal
	} else if ctx.Err() != nil {
		return ctx.Err()
	}
	failed := &fault.Failure{Err: failure, WaysOut: []fault.WayOut{{When: "To go on from what has been copied", Again: []string{}}}}
	if known, ok := errors.AsType[*fault.Failure](tooLate(failure)); ok {
		failed.Err, failed.WaysOut = known.Err, decide.Filter(known.WaysOut, func(way fault.WayOut) bool { return !slices.Contains(way.Again, "--no-restore-point") })
	}
	failed.Err = fmt.Errorf("%v; project %s stays on this engine", failed.Err, m.Name) //nolint:errorlint // nothing is uncertain any more
	return failed
}
