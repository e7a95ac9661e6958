package cli

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/holdfast/holdfast/internal/deploy"
	"github.com/holdfast/holdfast/internal/fault"
	"github.com/holdfast/holdfast/internal/receipt"
	"github.com/holdfast/holdfast/internal/session"
)

func (a *app) relocate() *cobra.Command {
	var what deploy.RelocateOptions
	c := a.command("move --to HOST", cobra.NoArgs, `Take the project to another engine.
HOST is a Docker context or an address such as ssh://user@host. Images, data and
restore points are copied while it runs. Then it stops, the rest is copied, and it
starts there. This engine keeps its copy, and refuses to start on it. If a move is
cut short, run it again.`, func(ctx context.Context, o session.Options, _ []string) (*receipt.Receipt, error) {
		what.Accept = volumeNames(what.Accept)
		return deploy.Relocate(ctx, o, what)
	})
	c.PreRunE = func(*cobra.Command, []string) (err error) {
		switch {
		case what.To == "" && !what.Cancel:
			return fault.Inputf("move needs --to HOST; to carry data between volumes or folders, use `holdfast mv`")
		case what.Force && !what.Cancel:
			return fault.Inputf("--force goes with --cancel")
		case a.options.NoRestorePoint:
			return fault.Inputf("a move is made of restore points, and cannot go without")
		}
		what.Vault, err = vaultFolder("--to-vault", what.Vault)
		return err
	}
	flags := c.Flags()
	flags.StringVar(&what.To, "to", "", "the other engine, as a Docker context or address")
	flags.StringVar(&what.Vault, "to-vault", "", "HOLDFAST_VAULT for the other engine")
	flags.StringArrayVar(&what.Accept, "accept", nil, "do not copy this volume or bind: the other engine has its data already; may be repeated")
	flags.BoolVar(&what.Cancel, "cancel", false, "run the project here again, if it never started there")
	flags.BoolVar(&what.Force, "force", false, "with --cancel, go on without asking the other engine; asks")
	a.changing(c).Flags().Lookup("no-restore-point").Hidden = true
	return c
}
