package cli

import (
	"context"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/holdfast/holdfast/internal/audit"
	"github.com/holdfast/holdfast/internal/deploy"
	"github.com/holdfast/holdfast/internal/fault"
	"github.com/holdfast/holdfast/internal/receipt"
	"github.com/holdfast/holdfast/internal/session"
	"github.com/holdfast/holdfast/internal/stack"
)

// deploying makes `plan`, `up` or `rehearse`, which take much the same flags.
func (a *app) deploying(use, help string, do func(context.Context, session.Options, deploy.UpOptions) (*receipt.Receipt, error)) *cobra.Command {
	var up deploy.UpOptions
	c := a.command(use, cobra.ArbitraryArgs, help, func(ctx context.Context, o session.Options, args []string) (*receipt.Receipt, error) {
		up.Services = args
		if up.Rehearse || use == rehearseUse {
			defer a.watchOver(o)()
		}
		return do(ctx, o, up)
	})
	c.PreRunE = func(*cobra.Command, []string) error {
		if up.Pull == "policy" {
			up.Pull = ""
		}
		return checkPull(up.Pull)
	}
	flags := c.Flags()
	flags.BoolVar(&up.Build, "build", false, "build images first")
	flags.BoolVar(&up.NoBuild, "no-build", false, "build no image, even a missing one")
	flags.StringVar(&up.Pull, "pull", "", "pull images: always, missing or never")
	flags.BoolVar(&up.ForceRecreate, "force-recreate", false, "recreate containers even if nothing changed")
	flags.BoolVar(&up.RemoveOrphans, "remove-orphans", false, "remove containers of services that left the file")
	flags.BoolVarP(&up.RenewAnonVolumes, "renew-anon-volumes", "V", false, "start anonymous volumes afresh")
	flags.BoolVar(&up.NoDeps, "no-deps", false, "leave out the services that the named ones depend on")
	flags.StringToIntVar(&up.Scale, "scale", nil, "run SERVICE=N replicas")
	flags.BoolVar(&up.New, "new", false, "say that this is a new project, not a renamed or copied one")
	flags.BoolVar(&up.RollbackOnFailure, "rollback-on-failure", false, "roll images and data back if the deploy fails")
	flags.BoolP("detach", "d", false, "accepted; a deploy is always detached")
	flags.Bool("wait", false, "accepted; a deploy always waits for health")
	c.MarkFlagsMutuallyExclusive("build", "no-build")
	lineageFlags(c, &up)
	a.changing(c).MarkFlagsMutuallyExclusive("rollback-on-failure", "no-restore-point")
	return c
}

func (a *app) plan() *cobra.Command {
	return a.deploying("plan [SERVICE...]", `Show what up would do or refuse.

It changes nothing and needs no image; it says what it cannot know without one.`, func(ctx context.Context, o session.Options, up deploy.UpOptions) (*receipt.Receipt, error) {
		return orStack(func() (*receipt.Receipt, error) { return deploy.Plan(ctx, o, up) }, func() (*receipt.Receipt, error) {
			if len(up.Services) > 0 {
				return &receipt.Receipt{Command: "plan"}, fault.Inputf("a stack is deployed whole, so plan takes no service")
			}
			return stack.Plan(ctx, o, stack.UpOptions{Pull: up.Pull, Prune: up.RemoveOrphans, New: up.New})
		})
	})
}

func (a *app) up() *cobra.Command {
	return a.deploying("up [SERVICE...]", `Deploy the project, and wait until it is healthy.

Volumes are enrolled, pinned and guarded. A restore point is taken before any
container is replaced. If data would be lost, it refuses before anything stops.`, deploy.Up)
}

func (a *app) down() *cobra.Command {
	var down deploy.DownOptions
	c := a.command("down [SERVICE...]", cobra.ArbitraryArgs, `Remove the containers, and keep the data.

With --volumes it also deletes the volumes that take their name from the
project, after asking and after a restore point. Volumes with a name: of their
own, external ones and binds always stay.`, func(ctx context.Context, o session.Options, args []string) (*receipt.Receipt, error) {
		down.Services = args
		return deploy.Down(ctx, o, down)
	})
	c.Flags().BoolVarP(&down.Volumes, "volumes", "v", false, "retire the derived volumes too")
	c.Flags().BoolVar(&down.RemoveOrphans, "remove-orphans", false, "remove containers of services that left the file")
	return a.changing(c)
}

func (a *app) status() *cobra.Command {
	var maxAge time.Duration
	c := a.command("status", cobra.NoArgs, `Show the owner, the generation and the state of each volume.

It changes nothing. It exits 3, with the ways out, if storage is missing,
replaced or emptied.`, func(ctx context.Context, o session.Options, _ []string) (*receipt.Receipt, error) {
		return either(ctx, o, maxAge, audit.Status, stack.Status)
	})
	c.PreRunE = func(c *cobra.Command, _ []string) error {
		if c.Flags().Changed("max-age") && maxAge <= 0 {
			return fault.Inputf("--max-age takes a time above 0, such as 26h")
		}
		return nil
	}
	c.Flags().DurationVar(&maxAge, "max-age", 0, "exit 1 if the newest restore point, or the newest that was pushed, is older")
	return c
}

// adopting makes `adopt`, or `stack adopt`, which is for a stack that has no service to be known by.
func (a *app) adopting(ofStack bool) *cobra.Command {
	var as string
	var isNew bool
	var more deploy.Answers
	c := a.command("adopt [VOLUME...]", cobra.ArbitraryArgs, `Take over existing data.

With no argument it enrolls and pins all that plain Compose has been using, and
restarts nothing. With names, it accepts those volumes as they and the file now
are, and deploys. With --as, it copies one volume of any name, such as an
orphan, into one of the project's, and deploys; the original stays.`, func(ctx context.Context, o session.Options, args []string) (*receipt.Receipt, error) {
		onStack := func() (*receipt.Receipt, error) {
			return stack.Adopt(ctx, o, volumeNames(args), volumeName(as), resolved(more), isNew)
		}
		if ofStack {
			return onStack()
		}
		return orStack(func() (*receipt.Receipt, error) {
			return deploy.Adopt(ctx, o, volumeNames(args), volumeName(as), resolved(more))
		}, onStack)
	})
	c.Flags().BoolVar(&isNew, "new", false, "for a stack, say that it has no data but what can be found")
	if ofStack {
		c.Long = strings.Replace(c.Long, "plain Compose", "plain Swarm", 1)
	}
	c.Flags().StringVar(&as, "as", "", "the project's volume to copy it into")
	return a.changing(answering(c, &more))
}

// answering adds the flags that settle several refusals in one run.
func answering(c *cobra.Command, more *deploy.Answers) *cobra.Command {
	c.Flags().StringArrayVar(&more.Carry, "carry", nil, "also carry this volume, bind or SERVICE:/path over; may be repeated")
	c.Flags().StringArrayVar(&more.Accept, "accept", nil, "also accept this volume as it and the file now are; may be repeated")
	return c
}

func resolved(more deploy.Answers) deploy.Answers {
	return deploy.Answers{Carry: volumeNames(more.Carry), Accept: volumeNames(more.Accept)}
}

func (a *app) move() *cobra.Command {
	var more deploy.Answers
	c := a.command("mv [FROM [TO]]", cobra.MaximumNArgs(2), `Carry data to where the files now want it, and deploy.

Edit the Compose file, or rename the folder, first. With no argument all data
follows. FROM limits it to one volume, bind or SERVICE:/path in a container, or
is the project's former name. TO is a volume or bind of the project, where the
files do not imply one. Each copy is verified before its source is retired.`, func(ctx context.Context, o session.Options, args []string) (*receipt.Receipt, error) {
		from, to := volumeName(arg(args, 0)), volumeName(arg(args, 1))
		return orStack(
			func() (*receipt.Receipt, error) { return deploy.Move(ctx, o, from, to, resolved(more)) },
			func() (*receipt.Receipt, error) { return stack.Carry(ctx, o, from, to, resolved(more)) })
	})
	return a.changing(answering(c, &more))
}

func (a *app) remove() *cobra.Command {
	return a.changing(a.command("rm VOLUME...", cobra.MinimumNArgs(1), `Retire a volume, or start it afresh.

It asks, takes a restore point, and removes the containers that use the volume.
A bind or an external volume is only let go of. The next up enrolls a fresh one
if the file still has it. In a stack, VOLUME@NODE names one node's or an old copy.`, func(ctx context.Context, o session.Options, args []string) (*receipt.Receipt, error) {
		return either(ctx, o, volumeNames(args), deploy.Remove, stack.Remove)
	}))
}

func (a *app) eject() *cobra.Command {
	var all, deleteVault bool
	c := a.command("eject", cobra.NoArgs, `Hand the project back to plain Compose, on the same data.

The guard and the keeper go. The volumes and host names that Holdfast chose are
written to an override file. Restore points stay in the vault.`, func(ctx context.Context, o session.Options, _ []string) (*receipt.Receipt, error) {
		if all {
			return deploy.EjectAll(ctx, o, deleteVault)
		} else if deleteVault {
			return &receipt.Receipt{Command: "eject"}, fault.Inputf("--delete-vault goes with --all")
		}
		return orStack(
			func() (*receipt.Receipt, error) { return deploy.Eject(ctx, o) },
			func() (*receipt.Receipt, error) { return stack.Eject(ctx, o) })
	})
	c.Flags().BoolVar(&all, "all", false, "eject every project, and remove Holdfast from the engine")
	c.Flags().BoolVar(&deleteVault, "delete-vault", false, "with --all, delete every restore point too")
	return a.changing(c)
}
