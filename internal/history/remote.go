package history

import (
	"context"
	"errors"
	"slices"
	"sync"

	"github.com/holdfast/holdfast/internal/agent"
	"github.com/holdfast/holdfast/internal/fault"
	"github.com/holdfast/holdfast/internal/offhost"
	"github.com/holdfast/holdfast/internal/plan"
	"github.com/holdfast/holdfast/internal/point"
	"github.com/holdfast/holdfast/internal/receipt"
	"github.com/holdfast/holdfast/internal/repo"
	"github.com/holdfast/holdfast/internal/session"
)

// Remote is a destination, and the way to its password.
type Remote struct {
	Address  offhost.Address
	Password func(fresh bool) (string, error)
	// Prompts is set if Password asks the user.
	Prompts bool
	// Flags are those that a way out must repeat, to open it too.
	Flags []string
	// StackKeys are as in offhost.Options.
	StackKeys []point.StackKey
}

// reacher returns the destination, once it is open.
type reacher func() (*offhost.Destination, error)

// runAt is run, for a command with a destination. Its key is derived while the engine is asked.
func runAt(ctx context.Context, o session.Options, name string, at Remote, activity string, fn func(*command, reacher) error) (*receipt.Receipt, error) {
	opening, giveUp := context.WithCancel(ctx)
	defer giveUp()
	var asked bool
	open := sync.OnceValues(func() (*offhost.Destination, error) {
		return offhost.Open(opening, offhost.Options{
			Address: at.Address, Password: at.Password, StackKeys: at.StackKeys, LockWait: o.LockWait, Say: o.Report.Say,
			Progress: func(p repo.Progress) { o.Report.Progress(activity, p.Bytes, p.TotalBytes) },
		})
	})
	if !at.Prompts { // nobody is asked for a password that a refusal makes needless
		go open() //nolint:errcheck // fn takes the result
	}
	return run(ctx, o, name, func(s *command) error {
		s.Out.Destination = at.Address.String()
		err := fn(s, func() (*offhost.Destination, error) { asked = true; return open() })
		if failure, failed := errors.AsType[*fault.Failure](err); failed {
			for i, way := range failure.WaysOut {
				if slices.Contains(way.Args, s.Out.Destination) {
					failure.WaysOut[i].Args = slices.Concat(way.Args, at.Flags)
				}
			}
		}
		if !asked {
			return err
		} else if d, _ := open(); d != nil {
			if failure := d.Close(); failure != nil {
				o.Report.Warn("the lock at the destination stays, and lapses in 30 minutes: " + failure.Error())
			}
		}
		return err
	})
}

// checkLineageNamed keeps a destination's only project, which may be main, from being taken for a lineage.
func (s *command) checkLineageNamed() error {
	if s.Lineage != "" && s.Name == "" {
		return fault.Inputf("there are no files here to say whose lineage %s is meant; add -p", s.Lineage)
	}
	return nil
}

// SnapshotsAt lists a destination's points: the project's, or with no project everyone's.
func SnapshotsAt(ctx context.Context, o session.Options, at Remote) (*receipt.Receipt, error) {
	return runAt(ctx, o, "snapshots", at, "", func(s *command, reach reacher) error {
		s.Out.Project = s.NameAlone(ctx)
		d, err := reach()
		if err != nil {
			return err
		}
		catalog, err := d.Catalog(ctx, "")
		if err != nil {
			return err
		}
		catalog.Points = slices.DeleteFunc(catalog.Points, func(p point.Point) bool {
			return s.Out.Project != "" && p.Project != s.Out.Project && plan.StackOf(p.Project) != s.Out.Project
		})
		s.Out.Points, s.Out.Restic = append([]point.Point{}, catalog.Points...), fault.Shell("restic", "-r", s.Out.Destination, "snapshots")
		for _, id := range catalog.Damaged {
			s.Note("snapshot %.8s cannot be read", id)
		}
		return nil
	})
}

// VerifyAt reads a destination, and names what is damaged.
func VerifyAt(ctx context.Context, o session.Options, at Remote, depth repo.VerifyOptions) (*receipt.Receipt, error) {
	return runAt(ctx, o, "verify", at, "Verifying", func(s *command, reach reacher) error {
		d, err := reach()
		if err != nil {
			return err
		}
		catalog, err := d.Catalog(ctx, "")
		if err != nil {
			return err
		}
		report, err := d.Verify(ctx, depth)
		if err != nil {
			return err
		}
		s.Out.ReadBytes = report.Read
		return s.describeDamage(catalog, agent.Verified(report),
			fault.Run("To send again what a vault still has, for each project that is hit", "push", s.Out.Destination), "prune", "--from", s.Out.Destination)
	})
}

// PruneAt deletes a project's points at a destination: those that are named, or that the policy lets go.
func PruneAt(ctx context.Context, o session.Options, at Remote, r offhost.Retention) (*receipt.Receipt, error) {
	return runAt(ctx, o, "prune", at, "Repacking", func(s *command, reach reacher) error {
		s.Name = s.NameAlone(ctx)
		if err := s.checkLineageNamed(); err != nil {
			return err
		}
		d, err := reach()
		if err != nil {
			return err
		}
		r.Confirm = func(items []string) error { return s.Ask("Delete these from "+s.Out.Destination+"?", items) }
		if parts, err := s.partsAt(ctx, d, r); err != nil || len(parts) > 0 {
			for _, r.Project = range parts {
				if err == nil {
					err = s.pruneAt(ctx, d, r)
				}
			}
			s.Out.Project = s.Name
			return err
		}
		// A snapshot that cannot be read has no project, and must be possible to name all the same.
		if r.Project, err = d.Project(ctx, s.Name); errors.Is(err, fault.ErrInput) && len(r.Names) > 0 {
			r.Project = s.Name
		} else if err != nil {
			return err
		}
		return s.pruneAt(ctx, d, r)
	})
}

func (s *command) pruneAt(ctx context.Context, d *offhost.Destination, r offhost.Retention) error {
	pruned, err := d.Prune(ctx, r)
	s.Out.Project, s.Out.Points = r.Project, append(append([]point.Point{}, s.Out.Points...), pruned.Points...)
	s.Out.RepositoryBytes, s.Out.FreedBytes = pruned.Size, s.Out.FreedBytes+pruned.Freed
	s.Out.Changed = len(s.Out.Points) > 0 || s.Out.FreedBytes > 0
	return err
}

// partsAt lists the parts of a stack of the project's name that a prune is about. Each has its own history.
func (s *command) partsAt(ctx context.Context, d *offhost.Destination, r offhost.Retention) (parts []string, err error) {
	all, err := d.Catalog(ctx, "")
	for _, p := range all.Points {
		named := len(r.Names) == 0 || slices.ContainsFunc(r.Names, func(name string) bool {
			_, err := point.Catalog{Points: []point.Point{p}}.Find(name)
			return err == nil
		})
		if s.Name != "" && plan.StackOf(p.Project) == s.Name && named && (r.Host == "" || r.Host == p.Host) && !slices.Contains(parts, p.Project) {
			parts = append(parts, p.Project)
		}
	}
	return parts, err
}
