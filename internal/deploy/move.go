package deploy

import (
	"context"
	"fmt"
	"slices"

	"github.com/holdfast/holdfast/internal/agent"
	"github.com/holdfast/holdfast/internal/decide"
	"github.com/holdfast/holdfast/internal/engine"
	"github.com/holdfast/holdfast/internal/facts"
	"github.com/holdfast/holdfast/internal/fault"
	"github.com/holdfast/holdfast/internal/ledger"
	"github.com/holdfast/holdfast/internal/plan"
	"github.com/holdfast/holdfast/internal/receipt"
	"github.com/holdfast/holdfast/internal/session"
)

// Move makes the data follow the project's files and folder, and deploys. from
// limits it to one volume or SERVICE:/path, or names the project's former self;
// to gives a destination that the files do not imply.
func Move(ctx context.Context, o session.Options, from, to string, more Answers) (*receipt.Receipt, error) {
	return run(ctx, o, "mv", func(s *command) error {
		if err := s.Open(ctx, engine.Selection{}); err != nil {
			return err
		}
		r := s.rolloutOfFiles(UpOptions{})
		r.power, r.intent.Carry, r.intent.From, r.intent.To = decide.Move, true, from, to
		r.intent.Also, r.intent.Accept = more.Carry, more.Accept
		if err := r.chooseFormer(); err != nil {
			return err
		}
		if s.Former != "" {
			r.intent.From = ""
			if err := s.Reload(ctx); err != nil {
				return err
			}
		}
		if !s.Book().Managed() {
			r.power = decide.Deploy // there is no owner to move, but plain Compose may have data
		}
		if err := r.checkNames(); err != nil {
			return err
		}
		return r.run(ctx)
	})
}

// chooseFormer finds the owner that the project was before it was renamed.
func (r *rollout) chooseFormer() error {
	from, own := r.intent.From, r.Book()
	if named := r.World.View.Book(from); named.Managed() && r.intent.To == "" && !slices.ContainsFunc(r.LiveVolumes(), func(v plan.Volume) bool { return decide.Names(from, v) }) {
		if from == r.Name {
			r.intent.From = ""
			return nil
		}
		// Another lineage is refused as such, since giving up data would not help.
		if named.Owner.Lineage == r.Lineage && (len(own.Live()) > 0 || len(r.World.Own()) > 0) {
			return fault.Refuse(fault.Refusal{
				Code: fault.OtherOwner, Subject: r.Name, Cause: fmt.Sprintf("project %s has containers or volumes of its own, so %s cannot take its name", r.Name, from),
				WaysOut: []fault.WayOut{fault.Run("To give them up first (a restore point keeps the data)", "down", "--volumes")},
			})
		}
		r.Former = from
	} else if kin := decide.Kin(r.World, r.Claimant()); from == "" && !own.Managed() && len(kin) == 1 && len(r.World.Own()) == 0 {
		r.Former = kin[0].Project
	}
	return nil
}

// rename makes this name and folder the owner's. Its volumes keep their old
// names until the deploy has carried them, so a crash in between leaves a
// project that refuses to start and asks for `mv` again.
func (r *rollout) rename(ctx context.Context) error {
	if r.power != decide.Move || r.Former == "" && r.Book().Owner.Root == r.Folder() {
		return nil
	}
	// A restore point cannot stay open while its repository is renamed, so it is
	// opened once beforehand for the refusals that it may bring.
	trial, err := r.openCaptureIfNeeded(ctx)
	if trial.Close(ctx); err != nil {
		return err
	}
	r.Yes = true // each question has been answered
	err = r.UpdateOwner(ctx, func(o *ledger.Owner) {
		r.SettleHere(o)
		o.Former = decide.Filter(append(slices.Clone(o.Former), r.Former), func(name string) bool { return name != "" && name != r.Name })
	})
	if r.Out.Changed, r.moved = true, true; err != nil || r.Former == "" {
		return err
	}
	if err := agent.Rename.Do(ctx, r.Vault.Client, agent.Under(r.Lease, r.Name)); err != nil {
		return fmt.Errorf("rename the owner: %w", err)
	}
	r.Remember(ctx, r.Former, false)
	r.Note("project %s is now %s", r.Former, r.Name)
	r.World.View.Books = decide.Filter(r.World.View.Books, func(b ledger.Book) bool { return b.Project != r.Former && b.Project != r.Name })
	r.Book().Project, r.Lease.Project, r.Former = r.Name, r.Name, ""
	r.Report.Step("renamed")
	return nil
}

// forgetFormerNames clears away what is left of a name that no container has any more.
func (s *command) forgetFormerNames(ctx context.Context) error {
	for _, name := range s.Book().Owner.Former {
		if slices.ContainsFunc(s.World.Containers, func(c facts.Container) bool { return c.Project == name }) {
			continue
		}
		if s.World.View.Book(name) == nil {
			if err := s.Host.Abandon(ctx, name); err != nil {
				return err
			}
		}
		if err := s.UpdateOwner(ctx, func(o *ledger.Owner) { o.Former = decide.Filter(o.Former, func(n string) bool { return n != name }) }); err != nil {
			return err
		}
	}
	return nil
}
