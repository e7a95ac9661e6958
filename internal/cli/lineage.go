package cli

import (
	"context"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/holdfast/holdfast/internal/deploy"
	"github.com/holdfast/holdfast/internal/fault"
	"github.com/holdfast/holdfast/internal/plan"
	"github.com/holdfast/holdfast/internal/receipt"
	"github.com/holdfast/holdfast/internal/session"
)

const (
	// now is the value of a --clone that names no point. No point's name has a space.
	now         = "a new point"
	rehearseUse = "rehearse [SERVICE...]"
)

func (a *app) dev() *cobra.Command {
	c := &cobra.Command{Use: "dev", Short: "Run the project beside main, with data of its own", Long: `Run the project beside main, with data of its own.

Each folder has one dev lineage, with its own containers, networks and volumes,
and free ports on loopback. Binds of source files stay bound. Any other command
reaches it with --lineage dev.`}
	c.AddCommand(a.up(), a.down())
	return c
}

func (a *app) rehearse() *cobra.Command {
	var tidy bool
	c := a.deploying(rehearseUse, `Try what up would deploy on a clone, while main keeps serving.

It waits for health, runs --check, reports what changed in the data, and cleans
up. It exits 1 if the new version fails. The clone has no route out, no external
network and no Docker socket.`, func(ctx context.Context, o session.Options, up deploy.UpOptions) (*receipt.Receipt, error) {
		if tidy {
			return deploy.Tidy(ctx, o)
		}
		return deploy.Rehearse(ctx, o, up)
	})
	c.Flags().BoolVar(&tidy, "tidy", false, "only remove what a killed rehearsal left")
	for _, name := range []string{"force-recreate", "remove-orphans", "rollback-on-failure", "no-restore-point", "detach", "wait"} {
		c.Flags().Lookup(name).Hidden = true // accepted, so that the command line of an up can be rehearsed
	}
	return c
}

// lineageFlags adds the flags of clones and rehearsals that apply to a deploying command.
func lineageFlags(c *cobra.Command, up *deploy.UpOptions) {
	flags := c.Flags()
	if c.Name() != "rehearse" {
		cloneFlag(c, up)
	}
	if c.Name() == "up" {
		flags.BoolVar(&up.Rehearse, "rehearse", false, "rehearse first, and deploy the same images only if they pass")
		c.MarkFlagsMutuallyExclusive("clone", "rehearse")
	}
	if c.Name() != "plan" {
		flags.StringVar(&up.Check, "check", "", "shell `COMMAND` that must succeed against the rehearsal")
		flags.BoolVar(&up.Keep, "keep", false, "leave the rehearsal up")
	}
}

func cloneFlag(c *cobra.Command, up *deploy.UpOptions) {
	c.Flags().Func("clone", "outside main, start from a copy of main's data: of now, or of this restore `POINT`", func(point string) error {
		up.Clone, up.ClonePoint = true, strings.TrimPrefix(point, now)
		return nil
	})
	c.Flags().Lookup("clone").NoOptDefVal = now
}

// allowing adds the flags that lift what keeps a lineage apart.
func (a *app) allowing(c *cobra.Command) *cobra.Command {
	flags, allow := c.Flags(), &a.options.Allow
	compiles := slices.Contains([]string{"plan", "up", "rehearse", "run", "mv", "adopt"}, c.Name())
	if compiles || c.Name() == "restore" || c.Name() == "rollback" {
		flags.BoolVar(&allow.Volumes, "allow-declared-volumes", false, "outside main, share its declared volumes and data binds")
	}
	if !compiles {
		return c
	}
	flags.BoolVar(&allow.Networks, "allow-external-networks", false, "outside main, join external networks")
	flags.BoolVar(&allow.Egress, "allow-egress", false, "give a clone a route out")
	flags.BoolVar(&allow.Socket, "allow-docker-socket", false, "give a clone the Docker socket, and the host's other sockets")
	return c
}

func (a *app) chooseLineage(c *cobra.Command) error {
	o, flags := &a.options, c.Flags()
	given := flags.Changed("lineage")
	if !given && c.Parent().Name() == "dev" {
		o.Lineage = plan.DevLineage
	} else if err := plan.CheckLineage(o.Lineage); given && err != nil {
		return fault.As(fault.ErrInput, err) // an empty variable must not mean main
	} else if o.Lineage == plan.MainLineage && c.Parent().Name() == "dev" {
		return fault.Inputf("`dev` is never main; leave out one or the other")
	} else if o.Lineage == plan.MainLineage {
		o.Lineage = ""
	}
	if o.Lineage != "" && (c.Name() == "seal" || c.Name() == "eject" && flags.Changed("all")) {
		return fault.Inputf("this would act on main, and not on lineage %s; leave out --lineage", o.Lineage)
	}
	if c.Name() == "up" && (flags.Changed("check") || flags.Changed("keep")) && !flags.Changed("rehearse") {
		return fault.Inputf("--check and --keep go with --rehearse")
	}
	return nil
}

// watchOver starts a process that removes the rehearsal if this one is killed,
// and returns the function that dismisses it. Without it the next command does that.
func (a *app) watchOver(o session.Options) (dismiss func()) {
	self, err := os.Executable()
	if err != nil || slices.Contains(a.console.Line, "--tidy") {
		return func() {}
	}
	watcher := exec.Command("sh", slices.Concat([]string{"-c", `read -r line || exec "$@"`, "sh", self}, invocation(&o)[1:], []string{"rehearse", "--tidy"})...)
	watcher.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	lifeline, err := watcher.StdinPipe()
	if err != nil || watcher.Start() != nil {
		return func() {}
	}
	return func() {
		_, _ = lifeline.Write([]byte("done\n"))
		_ = watcher.Wait()
	}
}
