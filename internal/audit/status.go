package audit

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/holdfast/holdfast/internal/agent"
	"github.com/holdfast/holdfast/internal/decide"
	"github.com/holdfast/holdfast/internal/facts"
	"github.com/holdfast/holdfast/internal/fault"
	"github.com/holdfast/holdfast/internal/ledger"
	"github.com/holdfast/holdfast/internal/plan"
	"github.com/holdfast/holdfast/internal/receipt"
	"github.com/holdfast/holdfast/internal/session"
)

// Status reports the owner and the state of each volume. It changes nothing.
// Its error holds what the next command would refuse for, or else that the newest point is older than a maxAge above 0.
func Status(ctx context.Context, o session.Options, maxAge time.Duration) (*receipt.Receipt, error) {
	return run(ctx, o, "status", func(s *command) (err error) {
		defer func() {
			if err == nil && maxAge > 0 {
				err = s.checkAge(maxAge)
			}
		}()
		if err := s.Find(ctx); err != nil {
			return err
		}
		problems := decide.Ownership(s.World, s.Claimant(), decide.Deploy)
		s.Out.Vault = s.Host.VaultPath()
		s.describeContainers()
		s.describeLineages()
		if book := s.Book(); !book.Managed() || book.Damage != "" {
			return problems.Err()
		}
		if s.Book().Unsettled() {
			s.Note("a command is at work on this project, or was cut short; the next one that changes it settles that")
		}
		catalog, err := s.Catalog(ctx)
		if err != nil {
			s.Note("the restore points cannot be read: %v", err)
		}
		s.Out.RestorePoint, s.World.Restorable = catalog.Newest(), catalog.Newest() != nil
		s.describeOffhost(ctx)
		audit, err := s.Audit(ctx)
		if err != nil {
			return err
		}
		return append(problems, s.describeVolumes(audit)...).Err()
	})
}

func (s *command) describeVolumes(audit decide.Audit) (problems fault.Refusals) {
	for _, c := range audit.Volumes {
		entry, v := session.DescribeRecord(session.Observed(audit, c.Record)), c.Record.Volume
		used := len(c.Record.Uses) > 0 && (s.Book().Plan == nil || s.Book().Plan.Volume(v.Source) != nil || v.Origin.Unnamed())
		switch entry.State = "ok"; {
		case c.Problem != nil:
			if entry.State = string(c.Problem.Code); used {
				problems = append(problems, *c.Problem)
			}
		case v.Source.Kind == plan.KindVolume && !s.Host.Pinned(s.Name, v.Source):
			entry.State = "unpinned"
			s.Note("a keeper is not running, so `docker volume rm` could take a volume; `holdfast up` starts it")
		case !used:
			entry.State = "unused"
		}
		if v.Class == plan.Bulk {
			s.Note("%s is bulk: it is guarded, but in no restore point", v.Source)
		}
		s.Out.Volumes = append(s.Out.Volumes, entry)
	}
	for _, r := range s.Book().Records {
		if r.Unsettled() {
			entry := session.DescribeRecord(r)
			entry.State = string(r.State)
			s.Out.Volumes = append(s.Out.Volumes, entry)
		}
	}
	slices.SortFunc(s.Out.Volumes, func(a, b receipt.Volume) int { return strings.Compare(a.Name, b.Name) })
	return problems
}

func (s *command) describeContainers() {
	current := s.Book().Current()
	for _, c := range s.World.Own() {
		state := "stopped"
		switch {
		case c.Restarting:
			state = "restarting"
		case c.Ailing:
			state = "not healthy"
		case c.Running:
			state = "running"
		}
		entry := receipt.Service{Name: c.Service, State: state, Image: c.Image, ImageID: c.ImageID}
		if c.Replica > 1 {
			entry.Name = fmt.Sprintf("%s#%d", c.Service, c.Replica)
		}
		if planned := current.Service(c.Service); planned != nil && s.Book().Managed() {
			entry.Image, entry.Reason = planned.Image, drift(current, planned, c)
		}
		s.Out.Services = append(s.Out.Services, entry)
	}
}

// drift says how a container that something else made differs from its plan.
func drift(p *plan.Plan, s *plan.Service, c facts.Container) string {
	if m := decide.MissingMount(p, s, c); m != nil {
		return fmt.Sprintf("it does not have %s at %s; `holdfast up` sees to that", m.Source, m.Target)
	} else if c.Token == "" && p.Token(s, c.Replica) != "" {
		return "it has no guard; `holdfast up` adds it"
	}
	return ""
}

// describeLineages names main's other lineages.
func (s *command) describeLineages() {
	for _, b := range s.World.View.Books {
		switch {
		case b.Owner.Of != s.Name || !b.Managed():
		case session.Abandoned(b):
			s.Note("a rehearsal is running, or was cut short; `holdfast --lineage rehearsal down` removes what is left of it")
		case len(b.Live()) > 0 || b.Owner.Outcome != ledger.Down:
			s.Note("lineage %s, from %s, is project %s (%s)", b.Owner.Lineage, b.Owner.Root, b.Project, b.Owner.Outcome)
		}
	}
}

// describeOffhost lists the destinations, the one with the newest point first.
func (s *command) describeOffhost(ctx context.Context) {
	notes, err := agent.Offhost.On(ctx, s.Vault.Client, s.Name)
	if err != nil {
		s.Note("the notes of off-host copies cannot be read: %v", err)
	}
	slices.SortFunc(notes, func(a, b ledger.Offhost) int { return b.Taken.Compare(a.Taken) })
	for _, n := range notes {
		s.Out.Offhost = append(s.Out.Offhost, receipt.Offhost(n))
	}
}

// checkAge fails if the newest complete point is too old: in the vault, or off the host once the project has pushed.
func (s *command) checkAge(limit time.Duration) error {
	tooOld := func(what string, taken time.Time) error {
		if age := time.Since(taken); age > limit {
			return fmt.Errorf("the newest %s is %s old, and the limit is %s", what, age.Round(time.Second), limit)
		}
		return nil
	}
	var failure fault.Failure
	if p := s.Out.RestorePoint; p == nil || p.Incomplete {
		failure.Err = errors.New("there is no complete restore point")
	} else {
		failure.Err = tooOld("restore point", p.Time)
	}
	if failure.Err != nil {
		failure.WaysOut = []fault.WayOut{fault.Run("To take one", "snapshot")}
	}
	if len(s.Out.Offhost) == 0 {
		s.Note("this project has never been pushed, so only the vault's points were checked")
	} else if err := tooOld("off-host point", s.Out.Offhost[0].Taken); err != nil {
		failure.Err = errors.Join(failure.Err, err)
		failure.WaysOut = append(failure.WaysOut, fault.Run("To copy the newest off the host", "push", s.Out.Offhost[0].Destination))
	}
	if failure.Err == nil {
		return nil
	}
	return &failure
}
