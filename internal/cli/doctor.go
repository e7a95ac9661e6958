package cli

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/holdfast/holdfast/internal/audit"
	"github.com/holdfast/holdfast/internal/fault"
	"github.com/holdfast/holdfast/internal/receipt"
	"github.com/holdfast/holdfast/internal/session"
)

func (a *app) doctor() *cobra.Command {
	var d audit.DoctorOptions
	c := a.command("doctor", cobra.NoArgs, `Show what data there is, what would lose it, and the fix.

It changes nothing, and works on projects that Holdfast does not manage. It
exits 0 whatever it finds, unless it could not look.`, func(ctx context.Context, o session.Options, _ []string) (*receipt.Receipt, error) {
		if d.Flags = invocation(&o)[1:]; d.All && len(d.Flags) > 0 {
			return &receipt.Receipt{Command: "doctor"}, fault.Inputf("--all looks at every project, and does not go with %s", d.Flags[0])
		}
		return audit.Doctor(ctx, o, d)
	})
	c.Flags().BoolVarP(&d.All, "all", "a", false, "look at the whole engine; needs no Compose file")
	return c
}
