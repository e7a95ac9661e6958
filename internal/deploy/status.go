package deploy

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/holdfast/holdfast/internal/decide"
	"github.com/holdfast/holdfast/internal/enroll"
	"github.com/holdfast/holdfast/internal/facts"
	"github.com/holdfast/holdfast/internal/fault"
	"github.com/holdfast/holdfast/internal/plan"
	"github.com/holdfast/holdfast/internal/receipt"
)

// Status reports the owner and the state of each volume. It changes nothing.
// Its error holds what the next command would refuse for, or else that the newest point is older than a maxAge above 0.
func Status(ctx context.Context, o Options, maxAge time.Duration) (*receipt.Receipt, error) {
	return run(ctx, o, "status", func(s *session) (err error) {
		defer func() {
			if err == nil && maxAge > 0 {
				err = s.checkAge(maxAge)
			}
		}()
		if err := s.find(ctx); err != nil {
			return err
		}
		problems := decide.Ownership(s.world, s.claimant(), decide.Deploy)
		s.out.Vault = s.host.VaultPath()
		s.describeContainers()
		s.describeLineages()
		if book := s.book(); !book.Managed() || book.Damage != "" {
			return problems.Err()
		}
		if s.book().Unsettled() {
			s.note("a command is at work on this project, or was cut short; the next one that changes it settles that")
		}
		catalog, err := s.catalog(ctx)
		if err != nil {
			s.note("the restore points cannot be read: %v", err)
		}
		s.out.RestorePoint, s.world.Restorable = catalog.Newest(), catalog.Newest() != nil
		s.describeOffhost(ctx)
		audit, err := s.audit(ctx)
		if err != nil {
			return err
		}
		return append(problems, s.describeVolumes(audit)...).Err()
	})
}

func describeRecord(r enroll.Record) receipt.Volume {
	entry := receipt.Describe(r.Volume)
	entry.Database = r.Content.Database
	for _, use := range r.Uses {
		entry.Mounts = append(entry.Mounts, receipt.Mount{Service: use.Service, Target: use.Mount.Target, ReadOnly: use.Mount.ReadOnly})
	}
	return entry
}

func (s *session) describeVolumes(audit decide.Audit) (problems fault.Refusals) {
	for _, c := range audit.Volumes {
		entry, v := describeRecord(observed(audit, c.Record)), c.Record.Volume
		used := len(c.Record.Uses) > 0 && (s.book().Plan == nil || s.book().Plan.Volume(v.Source) != nil || v.Origin.Unnamed())
		switch entry.State = "ok"; {
		case c.Problem != nil:
			if entry.State = string(c.Problem.Code); used {
				problems = append(problems, *c.Problem)
			}
		case v.Source.Kind == plan.KindVolume && !s.host.Pinned(s.name, v.Source):
			entry.State = "unpinned"
			s.note("a keeper is not running, so `docker volume rm` could take a volume; `holdfast up` starts it")
		case !used:
			entry.State = "unused"
		}
		if v.Class == plan.Bulk {
			s.note("%s is bulk: it is guarded, but in no restore point", v.Source)
		}
		s.out.Volumes = append(s.out.Volumes, entry)
	}
	for _, r := range s.book().Records {
		if r.Unsettled() {
			entry := describeRecord(r)
			entry.State = string(r.State)
			s.out.Volumes = append(s.out.Volumes, entry)
		}
	}
	slices.SortFunc(s.out.Volumes, func(a, b receipt.Volume) int { return strings.Compare(a.Name, b.Name) })
	return problems
}

func (s *session) describeContainers() {
	current := s.book().Current()
	for _, c := range s.world.Own() {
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
		if planned := current.Service(c.Service); planned != nil && s.book().Managed() {
			entry.Image, entry.Reason = planned.Image, drift(current, planned, c)
		}
		s.out.Services = append(s.out.Services, entry)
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
