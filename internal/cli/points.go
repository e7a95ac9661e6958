package cli

import (
	"context"
	"path/filepath"

	"github.com/spf13/cobra"

	"github.com/holdfast/holdfast/internal/deploy"
	"github.com/holdfast/holdfast/internal/fault"
	"github.com/holdfast/holdfast/internal/history"
	"github.com/holdfast/holdfast/internal/offhost"
	"github.com/holdfast/holdfast/internal/point"
	"github.com/holdfast/holdfast/internal/receipt"
	"github.com/holdfast/holdfast/internal/repo"
	"github.com/holdfast/holdfast/internal/session"
	"github.com/holdfast/holdfast/internal/stack"
)

func (a *app) snapshot() *cobra.Command {
	var name string
	c := a.command("snapshot", cobra.NoArgs, `Take a restore point while the app runs.

All volumes are caught at one instant; their writers are held only for the last
pass.`, func(ctx context.Context, o session.Options, _ []string) (*receipt.Receipt, error) {
		return either(ctx, o, name, deploy.Snapshot, stack.Snapshot)
	})
	c.Flags().StringVar(&name, "name", "", "name the point, which keeps it until it is pruned by name")
	return c
}

func (a *app) snapshots() *cobra.Command {
	return a.reaching(a.command("snapshots [DEST]", cobra.MaximumNArgs(1), "List the restore points, and how to open them with restic.", func(ctx context.Context, o session.Options, args []string) (*receipt.Receipt, error) {
		if len(args) > 0 {
			return a.at("snapshots", args[0], func(at history.Remote) (*receipt.Receipt, error) { return history.SnapshotsAt(ctx, o, at) })
		}
		return orStack(
			func() (*receipt.Receipt, error) { return history.Snapshots(ctx, o) },
			func() (*receipt.Receipt, error) { return stack.Snapshots(ctx, o) })
	}))
}

func (a *app) diff() *cobra.Command {
	var limit int
	c := a.command("diff [POINT [POINT]]", cobra.MaximumNArgs(2), `Show what has changed since a restore point.

It compares the first point, by default the newest, with the second, by default
the live data.`, func(ctx context.Context, o session.Options, args []string) (*receipt.Receipt, error) {
		return orStack(
			func() (*receipt.Receipt, error) {
				return history.Diff(ctx, o, arg(args, 0), arg(args, 1), max(1, limit))
			},
			func() (*receipt.Receipt, error) { return stack.Diff(ctx, o, args, max(1, limit)) })
	})
	c.Flags().IntVar(&limit, "limit", 100, "paths to list for each volume")
	return c
}

func (a *app) restore() *cobra.Command {
	var what deploy.RewindOptions
	c := a.command("restore [POINT]", cobra.MaximumNArgs(1), `Bring back a restore point's data, by default the newest.

Images and settings stay as they are. It shows what would change, asks, and
takes a restore point first. With --target it leaves the project alone.`, func(ctx context.Context, o session.Options, args []string) (*receipt.Receipt, error) {
		what.Point, what.Volumes = arg(args, 0), volumeNames(what.Volumes)
		return either(ctx, o, what, deploy.Restore, stack.Restore)
	})
	c.PreRunE = func(*cobra.Command, []string) (err error) {
		if what.Target != "" {
			what.Target, err = filepath.Abs(what.Target)
		}
		return err
	}
	c.Flags().StringArrayVar(&what.Volumes, "volume", nil, "restore only this volume or bind; may be repeated")
	c.Flags().StringVar(&what.Path, "path", "", "restore only this path in the volume")
	c.Flags().StringVar(&what.Target, "target", "", "restore into this empty folder on the engine's host")
	return a.changing(c)
}

func (a *app) rollback() *cobra.Command {
	var what deploy.RewindOptions
	c := a.command("rollback [POINT]", cobra.MaximumNArgs(1), `Bring back images, settings and data together.

By default it goes to the point before the last change, so a second rollback
undoes the first. It shows what would change, and asks. The Compose files, .env,
files that git tracks and storage shared with others stay as they are.`, func(ctx context.Context, o session.Options, args []string) (*receipt.Receipt, error) {
		what.Point, what.Volumes = arg(args, 0), volumeNames(what.Volumes)
		return either(ctx, o, what, deploy.Rollback, stack.Rollback)
	})
	c.Flags().StringArrayVar(&what.Volumes, "volume", nil, "also rewind this source, input or shared volume")
	return a.changing(c)
}

func (a *app) verify() *cobra.Command {
	var quick bool
	var sample share
	c := a.command("verify [DEST]", cobra.MaximumNArgs(1), "Read every restore point, and name what is damaged.", func(ctx context.Context, o session.Options, args []string) (*receipt.Receipt, error) {
		if len(args) > 0 {
			return a.at("verify", args[0], func(at history.Remote) (*receipt.Receipt, error) {
				return history.VerifyAt(ctx, o, at, repo.VerifyOptions{ReadData: !quick, Sample: float64(sample)})
			})
		} else if sample > 0 {
			return &receipt.Receipt{Command: "verify"}, fault.Inputf("--sample goes with a destination")
		}
		return either(ctx, o, quick, history.Verify, stack.Verify)
	})
	c.Flags().BoolVar(&quick, "quick", false, "check the structure only, and not the data")
	c.Flags().Var(&sample, "sample", "read only this share of DEST's data, drawn at random, such as 10%")
	c.MarkFlagsMutuallyExclusive("quick", "sample")
	return a.reaching(c)
}

func (a *app) prune() *cobra.Command {
	var keep int
	var from, host string
	c := a.command("prune [POINT...]", cobra.ArbitraryArgs, `Delete old restore points, and free their space.

By default the last 10 stay, with one for each of 7 days and 4 weeks. The newest
complete point, named points and those that a rollback needs go only if they are
given as arguments, which asks. With --from it prunes the project's points at
DEST, which nothing else does.`, func(ctx context.Context, o session.Options, args []string) (*receipt.Receipt, error) {
		policy := point.DefaultPolicy
		if keep != 0 {
			policy = point.Policy{Last: keep}
		}
		if from != "" {
			return a.at("prune", from, func(at history.Remote) (*receipt.Receipt, error) {
				return history.PruneAt(ctx, o, at, offhost.Retention{Host: host, Policy: policy, Names: args})
			})
		}
		return orStack(
			func() (*receipt.Receipt, error) { return history.Prune(ctx, o, policy, args) },
			func() (*receipt.Receipt, error) { return stack.Prune(ctx, o, policy, args) })
	})
	c.PreRunE = func(c *cobra.Command, args []string) error {
		if c.Flags().Changed("keep") && (keep < 1 || len(args) > 0) {
			return fault.Inputf("--keep takes a number from 1, and no points")
		} else if from == "" && host != "" {
			return fault.Inputf("--host needs --from")
		}
		return nil
	}
	c.Flags().IntVar(&keep, "keep", 0, "keep only this many of the newest")
	c.Flags().StringVar(&from, "from", "", "prune at this `DEST`, and not in the vault")
	c.Flags().StringVar(&host, "host", "", "with --from, the host whose points are meant")
	return a.reaching(c)
}
