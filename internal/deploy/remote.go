package deploy

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/holdfast/holdfast/internal/agent"
	"github.com/holdfast/holdfast/internal/engine"
	"github.com/holdfast/holdfast/internal/fault"
	"github.com/holdfast/holdfast/internal/ledger"
	"github.com/holdfast/holdfast/internal/offhost"
	"github.com/holdfast/holdfast/internal/point"
	"github.com/holdfast/holdfast/internal/receipt"
	"github.com/holdfast/holdfast/internal/repo"
)

// Remote is a destination, and the way to its password.
type Remote struct {
	Address  offhost.Address
	Password func(fresh bool) (string, error)
	// Prompts is set if Password asks the user.
	Prompts bool
	// Flags are those that a way out must repeat, to open it too.
	Flags []string
}

// reacher returns the destination, once it is open.
type reacher func() (*offhost.Destination, error)

// runAt is run, for a command with a destination. Its key is derived while the engine is asked.
func runAt(ctx context.Context, o Options, command string, at Remote, activity string, fn func(*session, reacher) error) (*receipt.Receipt, error) {
	opening, giveUp := context.WithCancel(ctx)
	defer giveUp()
	var asked bool
	open := sync.OnceValues(func() (*offhost.Destination, error) {
		return offhost.Open(opening, offhost.Options{
			Address: at.Address, Password: at.Password, LockWait: o.LockWait, Say: o.Report.Say,
			Progress: func(p repo.Progress) { o.Report.Progress(activity, p.Bytes, p.TotalBytes) },
		})
	})
	if !at.Prompts { // nobody is asked for a password that a refusal makes needless
		go open() //nolint:errcheck // fn takes the result
	}
	return run(ctx, o, command, func(s *session) error {
		s.out.Destination = at.Address.String()
		err := fn(s, func() (*offhost.Destination, error) { asked = true; return open() })
		if failure, failed := errors.AsType[*fault.Failure](err); failed {
			for i, way := range failure.WaysOut {
				if slices.Contains(way.Args, s.out.Destination) {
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

// nameAlone returns the project that the flags or the files name, or "". It asks no engine.
func (s *session) nameAlone(ctx context.Context) string {
	if project, err := s.engine.Load(ctx, s.Files, engine.Selection{}); err == nil {
		s.project = project
		return s.nameOf(project.Name())
	}
	return s.nameOf(cmp.Or(s.Files.Name, os.Getenv("COMPOSE_PROJECT_NAME")))
}

// checkLineageNamed keeps a destination's only project, which may be main, from being taken for a lineage.
func (s *session) checkLineageNamed() error {
	if s.Lineage != "" && s.name == "" {
		return fault.Inputf("there are no files here to say whose lineage %s is meant; add -p", s.Lineage)
	}
	return nil
}

// SnapshotsAt lists a destination's points: the project's, or with no project everyone's.
func SnapshotsAt(ctx context.Context, o Options, at Remote) (*receipt.Receipt, error) {
	return runAt(ctx, o, "snapshots", at, "", func(s *session, reach reacher) error {
		s.out.Project = s.nameAlone(ctx)
		d, err := reach()
		if err != nil {
			return err
		}
		catalog, err := d.Catalog(ctx, s.out.Project)
		if err != nil {
			return err
		}
		s.out.Points, s.out.Restic = append([]point.Point{}, catalog.Points...), fault.Shell("restic", "-r", s.out.Destination, "snapshots")
		for _, id := range catalog.Damaged {
			s.note("snapshot %.8s cannot be read", id)
		}
		return nil
	})
}

// VerifyAt reads a destination, and names what is damaged.
func VerifyAt(ctx context.Context, o Options, at Remote, depth repo.VerifyOptions) (*receipt.Receipt, error) {
	return runAt(ctx, o, "verify", at, "Verifying", func(s *session, reach reacher) error {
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
		s.out.ReadBytes = report.Read
		return s.describeDamage(catalog, agent.Verified(report),
			fault.Run("To send again what a vault still has, for each project that is hit", "push", s.out.Destination), "prune", "--from", s.out.Destination)
	})
}

// PruneAt deletes a project's points at a destination: those that are named, or that the policy lets go.
func PruneAt(ctx context.Context, o Options, at Remote, r offhost.Retention) (*receipt.Receipt, error) {
	return runAt(ctx, o, "prune", at, "Repacking", func(s *session, reach reacher) error {
		s.name = s.nameAlone(ctx)
		if err := s.checkLineageNamed(); err != nil {
			return err
		}
		d, err := reach()
		if err != nil {
			return err
		}
		// A snapshot that cannot be read has no project, and must be possible to name all the same.
		if r.Project, err = d.Project(ctx, s.name); errors.Is(err, fault.ErrInput) && len(r.Names) > 0 {
			r.Project = s.name
		} else if err != nil {
			return err
		}
		r.Confirm = func(items []string) error { return s.confirm("Delete these from "+s.out.Destination+"?", items) }
		pruned, err := d.Prune(ctx, r)
		s.out.Project, s.out.Points, s.out.Changed = r.Project, append([]point.Point{}, pruned.Points...), len(pruned.Points) > 0 || pruned.Freed > 0
		s.out.RepositoryBytes, s.out.FreedBytes = pruned.Size, pruned.Freed
		return err
	})
}

// describeOffhost lists the destinations, the one with the newest point first.
func (s *session) describeOffhost(ctx context.Context) {
	notes, err := agent.Offhost.On(ctx, s.vault.Client, s.name)
	if err != nil {
		s.note("the notes of off-host copies cannot be read: %v", err)
	}
	slices.SortFunc(notes, func(a, b ledger.Offhost) int { return b.Taken.Compare(a.Taken) })
	for _, n := range notes {
		s.out.Offhost = append(s.out.Offhost, receipt.Offhost(n))
	}
}

// checkAge fails if the newest complete point is too old: in the vault, or off the host once the project has pushed.
func (s *session) checkAge(limit time.Duration) error {
	tooOld := func(what string, taken time.Time) error {
		if age := time.Since(taken); age > limit {
			return fmt.Errorf("the newest %s is %s old, and the limit is %s", what, age.Round(time.Second), limit)
		}
		return nil
	}
	var failure fault.Failure
	if p := s.out.RestorePoint; p == nil || p.Incomplete {
		failure.Err = errors.New("there is no complete restore point")
	} else {
		failure.Err = tooOld("restore point", p.Time)
	}
	if failure.Err != nil {
		failure.WaysOut = []fault.WayOut{fault.Run("To take one", "snapshot")}
	}
	if len(s.out.Offhost) == 0 {
		s.note("this project has never been pushed, so only the vault's points were checked")
	} else if err := tooOld("off-host point", s.out.Offhost[0].Taken); err != nil {
		failure.Err = errors.Join(failure.Err, err)
		failure.WaysOut = append(failure.WaysOut, fault.Run("To copy the newest off the host", "push", s.out.Offhost[0].Destination))
	}
	if failure.Err == nil {
		return nil
	}
	return &failure
}
