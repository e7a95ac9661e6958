package session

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
	"github.com/holdfast/holdfast/internal/point"
	"github.com/holdfast/holdfast/internal/seal"
	"github.com/holdfast/holdfast/store"
)

// Outfit says what the lock's worker mounts besides the vault, which saves
// starting others. It pins them, so they must be ones that stay.
type Outfit struct {
	Gate    bool
	Volumes []plan.Volume
	// Freezer starts the agent that holds writers still at the same time.
	Freezer bool
}

// LiveVolumes lists those that are enrolled.
func (s *Session) LiveVolumes() []plan.Volume {
	var volumes []plan.Volume
	for _, r := range s.Book().Live() {
		volumes = append(volumes, r.Volume)
	}
	return volumes
}

func (s *Session) access(volumes []plan.Volume) map[plan.Source]host.Access {
	access := map[plan.Source]host.Access{}
	for _, v := range volumes {
		if len(s.Host.Existing(sourcesOf([]plan.Volume{v}))) == 0 {
			continue
		} else if access[v.Source] = host.Read; v.Class.Durable() || v.Origin != plan.Bind && v.Origin != plan.External {
			access[v.Source] = host.Write
		}
	}
	return access
}

// Lock takes the project's lock, and reads everything again under it.
func (s *Session) Lock(ctx context.Context, o Outfit) error {
	if s.Locked {
		return s.Reload(ctx)
	}
	if s.Book().Unsettled() {
		o = Outfit{} // settling may delete volumes
	}
	me := Holder(s.Out.Command)
	var holder ledger.Holder
	for _, wait := range []time.Duration{0, s.LockWait} {
		if wait > 0 {
			s.SayWaiting(holder)
			o = Outfit{} // the holder may be about to delete them
		}
		var err error
		if holder, err = s.tryLock(ctx, o, me, wait); err != nil {
			return err
		} else if s.Locked {
			s.Report.Step("locked")
			return s.Reload(ctx)
		}
	}
	return Locked(s.Name, holder)
}

// Holder describes this process, for a lock.
func Holder(command string) ledger.Holder {
	name, _ := os.Hostname()
	return ledger.Holder{Command: command, Host: name, Pid: os.Getpid()}
}

// SayWaiting says whom a command waits for.
func (o Options) SayWaiting(holder ledger.Holder) {
	o.Report.Say(fmt.Sprintf("Waiting up to %s for %s", o.LockWait, describeHolder(holder)))
}

// Locked is the refusal of a command that has waited in vain.
func Locked(project string, holder ledger.Holder) error {
	return fault.Refuse(fault.Refusal{
		Code: fault.Locked, Subject: project, Cause: fmt.Sprintf("project %s is locked by %s", project, describeHolder(holder)),
		WaysOut: []fault.WayOut{{When: "To wait longer (a lock is freed when its holder ends or goes silent)", Again: []string{"--lock-timeout", "30m"}}},
	})
}

func (s *Session) tryLock(ctx context.Context, o Outfit, me ledger.Holder, wait time.Duration) (ledger.Holder, error) {
	// The workers so far have mounts from before the lock.
	dismissed := s.Host.DismissAll()
	gate := ""
	if o.Gate {
		gate = s.Name
	}
	var beside sync.WaitGroup
	if s.IdleFreezer = nil; o.Freezer {
		beside.Go(func() { s.IdleFreezer, _ = s.Host.Freezer(ctx) }) // the capture tries again, and explains
	}
	worker, err := s.Host.OpenVault(ctx, gate, s.access(o.Volumes))
	beside.Wait()
	if err := cmp.Or(err, <-dismissed); err != nil {
		return ledger.Holder{}, err
	}
	s.Vault, worker.Pinned = worker, true
	names := []string{s.Name, cmp.Or(s.Former, s.Name)}
	slices.Sort(names)
	for _, project := range slices.Compact(names) {
		me.Since = time.Now()
		reply, err := agent.Lock.On(ctx, worker.Client, agent.LockRequest{Project: project, Holder: me, Wait: wait})
		if err != nil || !reply.Granted {
			return reply.Holder, err
		}
	}
	if s.Part != nil { // its work was decided under the stack's lock, which may have lapsed since
		err = s.Part.Crew.Fence(ctx)
	}
	s.Locked = err == nil
	return me, err
}

func describeHolder(h ledger.Holder) string {
	if h.Command == "" {
		return "another client"
	}
	return fmt.Sprintf("`holdfast %s` (pid %d on %s, since %s)", h.Command, h.Pid, h.Host, h.Since.Local().Format(time.TimeOnly))
}

// Begin takes the fence, before the first change. From here on each call that
// changes the engine checks it first.
func (s *Session) Begin(ctx context.Context) (err error) {
	if s.Lease.Fence != 0 {
		return nil
	}
	if s.Lease, err = agent.Begin.On(ctx, s.Vault.Client, cmp.Or(s.Former, s.Name)); err != nil {
		return err
	}
	s.Engine.Fence(func(ctx context.Context) error { return agent.Check.Do(ctx, s.Vault.Client, s.Lease) })
	s.Report.Step("fenced")
	return s.Host.Sweep(ctx)
}

// Own makes sure that there is an owner's record, and that it is managed.
func (s *Session) Own(ctx context.Context) error {
	if err := s.Begin(ctx); err != nil {
		return err
	} else if s.Book().Transit().Barred() { // nothing is left of it, and the name is taken anew
		return s.UpdateOwner(ctx, func(o *ledger.Owner) {
			o.ID, o.Transit, o.Outcome = store.Handle(enroll.NewNonce()), ledger.Transit{}, ledger.New
			s.SettleHere(o)
		})
	} else if book := s.Book(); book.Managed() && seal.IsRoot(book.Owner.Root) == seal.IsRoot(s.Folder()) {
		return nil
	} else if book.Managed() { // a name with nothing left passes between Compose files and a sealed image
		return s.UpdateOwner(ctx, s.SettleHere)
	}
	return s.UpdateOwner(ctx, func(o *ledger.Owner) {
		o.ID, o.Outcome = cmp.Or(o.ID, store.Handle(enroll.NewNonce())), ledger.New
		s.SettleHere(o)
	})
}

// Unlock lets others at the project again, and goes back to reading it.
func (s *Session) Unlock(ctx context.Context) error {
	s.Engine.Fence(nil)
	s.Locked, s.Lease, s.IdleFreezer = false, ledger.Lease{}, nil
	if err := cmp.Or(<-s.Host.DismissAll(), s.Host.Refresh(ctx)); err != nil {
		return err
	}
	return s.Look(ctx, nil)
}

// SettleHere makes the current folder the owner's.
func (s *Session) SettleHere(o *ledger.Owner) {
	who := s.Claimant()
	o.Root, o.Shape, o.Folder = who.Root, cmp.Or(who.Shape, o.Shape), who.Inode.Identity("")
	if s.Lineage != "" && s.AsWritten != nil {
		o.Lineage, o.Of = s.Lineage, s.AsWritten.Name()
	}
}

// UpdateOwner changes the owner's record, under the fence.
func (s *Session) UpdateOwner(ctx context.Context, change func(*ledger.Owner)) error {
	var swap agent.Swap[ledger.Owner]
	var next ledger.Owner
	if book := s.Book(); book != nil {
		swap.Old, next = &book.Owner, book.Owner
	}
	change(&next)
	next.Changed, swap.Next = time.Now().UTC(), &next
	if err := agent.SwapOwner.Do(ctx, s.Vault.Client, agent.Under(s.Lease, swap)); err != nil {
		return fmt.Errorf("record the owner: %w", err)
	}
	if s.Book() == nil {
		s.World.Book = &ledger.Book{Project: s.Name}
	}
	s.Book().Owner = next
	return nil
}

// Checkpoint records how far the command has come, or with nil that it is done.
func (s *Session) Checkpoint(ctx context.Context, c *ledger.Checkpoint, step string) error {
	if err := agent.Checkpoint.Do(ctx, s.Vault.Client, agent.Under(s.Lease, c)); err != nil {
		return fmt.Errorf("record progress: %w", err)
	}
	s.Book().Checkpoint = c
	s.Report.Step(step)
	return nil
}

// LockPoints locks an owner for work on its restore points alone. It settles
// nothing: a full disk or damage may be just what keeps that from finishing.
func (s *Session) LockPoints(ctx context.Context, power decide.Power, o Outfit) (point.Catalog, error) {
	if err := s.findRepository(ctx); err != nil {
		return point.Catalog{}, err
	}
	if err := s.Lock(ctx, o); err != nil {
		return point.Catalog{}, err
	}
	if power == decide.Discard && s.Book() == nil {
		return point.Catalog{}, cmp.Or(s.Admit(power), s.Unmanaged())
	} else if power == decide.Discard && s.Book().Managed() {
		if err := s.Admit(power); err != nil {
			return point.Catalog{}, err
		}
	}
	if err := s.Begin(ctx); err != nil {
		return point.Catalog{}, err
	}
	return s.Catalog(ctx)
}
