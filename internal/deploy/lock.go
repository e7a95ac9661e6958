package deploy

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/holdfast/holdfast/internal/agent"
	"github.com/holdfast/holdfast/internal/decide"
	"github.com/holdfast/holdfast/internal/enroll"
	"github.com/holdfast/holdfast/internal/fault"
	"github.com/holdfast/holdfast/internal/host"
	"github.com/holdfast/holdfast/internal/ledger"
	"github.com/holdfast/holdfast/internal/plan"
	"github.com/holdfast/holdfast/internal/seal"
	"github.com/holdfast/holdfast/store"
)

// outfit says what the lock's worker mounts besides the vault, which saves
// starting others. It pins them, so they must be ones that stay.
type outfit struct {
	gate    bool
	volumes []plan.Volume
	// freezer starts the agent that holds writers still at the same time.
	freezer bool
}

func (s *session) liveVolumes() []plan.Volume {
	var volumes []plan.Volume
	for _, r := range s.book().Live() {
		volumes = append(volumes, r.Volume)
	}
	return volumes
}

func (s *session) access(volumes []plan.Volume) map[plan.Source]host.Access {
	access := map[plan.Source]host.Access{}
	for _, v := range volumes {
		if len(s.host.Existing(sourcesOf([]plan.Volume{v}))) == 0 {
			continue
		} else if access[v.Source] = host.Read; v.Class.Durable() || v.Origin != plan.Bind && v.Origin != plan.External {
			access[v.Source] = host.Write
		}
	}
	return access
}

// lock takes the project's lock, and reads everything again under it.
func (s *session) lock(ctx context.Context, o outfit) error {
	if s.locked {
		return s.reload(ctx)
	}
	if s.book().Unsettled() {
		o = outfit{} // settling may delete volumes
	}
	name, _ := os.Hostname()
	me := ledger.Holder{Command: s.out.Command, Host: name, Pid: os.Getpid()}
	var holder ledger.Holder
	for _, wait := range []time.Duration{0, s.LockWait} {
		if wait > 0 {
			s.Report.Say(fmt.Sprintf("Waiting up to %s for %s", wait, describeHolder(holder)))
			o = outfit{} // the holder may be about to delete them
		}
		var err error
		if holder, err = s.tryLock(ctx, o, me, wait); err != nil {
			return err
		} else if s.locked {
			s.Report.Step("locked")
			return s.reload(ctx)
		}
	}
	return fault.Refuse(fault.Refusal{
		Code: fault.Locked, Subject: s.name, Cause: fmt.Sprintf("project %s is locked by %s", s.name, describeHolder(holder)),
		WaysOut: []fault.WayOut{{When: "To wait longer (a lock is freed when its holder ends or goes silent)", Again: []string{"--lock-timeout", "30m"}}},
	})
}

func (s *session) tryLock(ctx context.Context, o outfit, me ledger.Holder, wait time.Duration) (ledger.Holder, error) {
	// The workers so far have mounts from before the lock.
	dismissed := s.host.DismissAll()
	gate := ""
	if o.gate {
		gate = s.name
	}
	var beside sync.WaitGroup
	if s.idleFreezer = nil; o.freezer {
		beside.Go(func() { s.idleFreezer, _ = s.host.Freezer(ctx) }) // the capture tries again, and explains
	}
	worker, err := s.host.OpenVault(ctx, gate, s.access(o.volumes))
	beside.Wait()
	if err := cmp.Or(err, <-dismissed); err != nil {
		return ledger.Holder{}, err
	}
	s.vault, worker.Pinned = worker, true
	names := []string{s.name, cmp.Or(s.former, s.name)}
	slices.Sort(names)
	for _, project := range slices.Compact(names) {
		me.Since = time.Now()
		reply, err := agent.Lock.On(ctx, worker.Client, agent.LockRequest{Project: project, Holder: me, Wait: wait})
		if err != nil || !reply.Granted {
			return reply.Holder, err
		}
	}
	s.locked = true
	return me, nil
}

func describeHolder(h ledger.Holder) string {
	if h.Command == "" {
		return "another client"
	}
	return fmt.Sprintf("`holdfast %s` (pid %d on %s, since %s)", h.Command, h.Pid, h.Host, h.Since.Local().Format(time.TimeOnly))
}

// take locks the project for a command with the given power, and settles it.
func (s *session) take(ctx context.Context, power decide.Power, o outfit) error {
	if err := s.lock(ctx, o); err != nil {
		return err
	}
	if err := s.admit(power); err != nil {
		return err
	}
	return s.settle(ctx)
}

// begin takes the fence, before the first change. From here on each call that
// changes the engine checks it first.
func (s *session) begin(ctx context.Context) (err error) {
	if s.lease.Fence != 0 {
		return nil
	}
	if s.lease, err = agent.Begin.On(ctx, s.vault.Client, cmp.Or(s.former, s.name)); err != nil {
		return err
	}
	s.engine.Fence(func(ctx context.Context) error { return agent.Check.Do(ctx, s.vault.Client, s.lease) })
	s.Report.Step("fenced")
	return s.host.Sweep(ctx)
}

// own makes sure that there is an owner's record, and that it is managed.
func (s *session) own(ctx context.Context) error {
	if err := s.begin(ctx); err != nil {
		return err
	} else if s.book().Transit().Barred() { // nothing is left of it, and the name is taken anew
		return s.updateOwner(ctx, func(o *ledger.Owner) {
			o.ID, o.Transit, o.Outcome = store.Handle(enroll.NewNonce()), ledger.Transit{}, ledger.New
			s.settleHere(o)
		})
	} else if book := s.book(); book.Managed() && seal.IsRoot(book.Owner.Root) == seal.IsRoot(s.folder()) {
		return nil
	} else if book.Managed() { // a name with nothing left passes between Compose files and a sealed image
		return s.updateOwner(ctx, s.settleHere)
	}
	return s.updateOwner(ctx, func(o *ledger.Owner) {
		o.ID, o.Outcome = cmp.Or(o.ID, store.Handle(enroll.NewNonce())), ledger.New
		s.settleHere(o)
	})
}

// unlock lets others at the project again, and goes back to reading it.
func (s *session) unlock(ctx context.Context) error {
	s.engine.Fence(nil)
	s.locked, s.lease, s.idleFreezer = false, ledger.Lease{}, nil
	if err := cmp.Or(<-s.host.DismissAll(), s.host.Refresh(ctx)); err != nil {
		return err
	}
	return s.look(ctx, nil)
}

// settleHere makes the current folder the owner's.
func (s *session) settleHere(o *ledger.Owner) {
	who := s.claimant()
	o.Root, o.Shape, o.Folder = who.Root, cmp.Or(who.Shape, o.Shape), who.Inode.Identity("")
	if s.Lineage != "" && s.files != nil {
		o.Lineage, o.Of = s.Lineage, s.files.Name()
	}
}

func (s *session) updateOwner(ctx context.Context, change func(*ledger.Owner)) error {
	var swap agent.Swap[ledger.Owner]
	var next ledger.Owner
	if book := s.book(); book != nil {
		swap.Old, next = &book.Owner, book.Owner
	}
	change(&next)
	next.Changed, swap.Next = time.Now().UTC(), &next
	if err := agent.SwapOwner.Do(ctx, s.vault.Client, agent.Under(s.lease, swap)); err != nil {
		return fmt.Errorf("record the owner: %w", err)
	}
	if s.book() == nil {
		s.world.Book = &ledger.Book{Project: s.name}
	}
	s.book().Owner = next
	return nil
}

func (s *session) checkpoint(ctx context.Context, c *ledger.Checkpoint, step string) error {
	if err := agent.Checkpoint.Do(ctx, s.vault.Client, agent.Under(s.lease, c)); err != nil {
		return fmt.Errorf("record progress: %w", err)
	}
	s.book().Checkpoint = c
	s.Report.Step(step)
	return nil
}
