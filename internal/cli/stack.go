package cli

import (
	"context"
	"errors"

	"github.com/spf13/cobra"

	"github.com/holdfast/holdfast/internal/fault"
	"github.com/holdfast/holdfast/internal/history"
	"github.com/holdfast/holdfast/internal/receipt"
	"github.com/holdfast/holdfast/internal/session"
	"github.com/holdfast/holdfast/internal/stack"
)

// orStack runs a command on a Compose project, or its counterpart if the project turns out to be a stack.
func orStack(project, onStack func() (*receipt.Receipt, error)) (*receipt.Receipt, error) {
	out, err := project()
	if errors.Is(err, session.ErrStack) {
		return onStack()
	}
	return out, err
}

// either is orStack, for commands that take the same argument.
func either[T any](ctx context.Context, o session.Options, what T, project, onStack func(context.Context, session.Options, T) (*receipt.Receipt, error)) (*receipt.Receipt, error) {
	return orStack(func() (*receipt.Receipt, error) { return project(ctx, o, what) }, func() (*receipt.Receipt, error) { return onStack(ctx, o, what) })
}

func (a *app) stack() *cobra.Command {
	c := &cobra.Command{Use: "stack", Short: "Deploy the project to Docker Swarm", Long: `Deploy the project to Docker Swarm.

Run these on a manager. The stack takes the project's name, and the file means
what it means to docker stack deploy. A service with data runs only on the node
that has it. Once there is a stack, plan, status, adopt, mv, rm, eject, snapshot,
snapshots, diff, restore, rollback, verify, prune, push, pull and schedule act
on it.

A node with data is reached by a Docker context of its host name, else by the
address in its label holdfast.host, else by SSH to its address in the swarm.`}
	c.Args, c.RunE = cobra.NoArgs, func(c *cobra.Command, _ []string) error { return c.Help() }
	c.AddCommand(a.stackDeploying("plan", "Show what stack up would do or refuse.", stack.Plan), a.stackDeploying("up", `Deploy the stack, and wait until it is healthy.

Each volume is enrolled on one node, and its services are tied to that node. A
restore point of all nodes is taken before any service changes. A service with
data stops before its successor starts.`, stack.Up), a.stackDown(), a.stackMove(), a.adopting(true))
	return c
}

func (a *app) stackDeploying(use, help string, do func(context.Context, session.Options, stack.UpOptions) (*receipt.Receipt, error)) *cobra.Command {
	var up stack.UpOptions
	c := a.command(use, cobra.NoArgs, help, func(ctx context.Context, o session.Options, _ []string) (*receipt.Receipt, error) {
		return do(ctx, o, up)
	})
	c.PreRunE = func(*cobra.Command, []string) error { return checkPull(up.Pull) }
	flags := c.Flags()
	flags.StringVar(&up.Pull, "pull", "", "pull images: always, missing or never (default: those of a registry)")
	flags.BoolVar(&up.Prune, "prune", false, "remove services that left the file")
	flags.BoolVar(&up.SendAuth, "with-registry-auth", false, "send your registry credentials to the swarm's nodes")
	flags.BoolVar(&up.New, "new", false, "say that this is a new stack, with no earlier data")
	flags.BoolVar(&up.RollbackOnFailure, "rollback-on-failure", false, "roll images and data back if the deploy fails")
	a.stopping(c).MarkFlagsMutuallyExclusive("rollback-on-failure", "no-restore-point")
	return c
}

func (a *app) stackDown() *cobra.Command {
	var volumes bool
	c := a.command("down", cobra.NoArgs, `Remove the stack's services, and keep the data.

With --volumes it also deletes the volumes that take their name from the stack,
on every node, after asking and after a restore point.`, func(ctx context.Context, o session.Options, _ []string) (*receipt.Receipt, error) {
		return stack.Down(ctx, o, volumes)
	})
	c.Flags().BoolVarP(&volumes, "volumes", "v", false, "retire the derived volumes too")
	return a.stopping(c)
}

func (a *app) stackMove() *cobra.Command {
	var what stack.MoveOptions
	var from string
	c := a.command("move SERVICE --to NODE [--from DEST [POINT]]", cobra.RangeArgs(1, 2), `Take a service and its data to another node.

The services that share its volumes go along. SERVICE#2 names one slot. Data and
restore points are copied while it runs; then it stops, the rest is copied, and
it starts there. The old copy stays, and never runs.

With --from, the old node is gone for good, and the data comes from what push
left at DEST. That asks first.`, func(ctx context.Context, o session.Options, args []string) (*receipt.Receipt, error) {
		what.Service, what.Point, what.Accept = args[0], arg(args, 1), volumeNames(what.Accept)
		if from == "" {
			return stack.Move(ctx, o, what)
		}
		return a.at("move", from, func(at history.Remote) (*receipt.Receipt, error) {
			what.From = &at
			return stack.Move(ctx, o, what)
		})
	})
	c.PreRunE = func(_ *cobra.Command, args []string) error {
		switch {
		case what.To == "":
			return fault.Inputf("stack move needs --to NODE")
		case from == "" && len(args) > 1:
			return fault.Inputf("a POINT needs --from")
		case a.options.NoRestorePoint:
			return fault.Inputf("a move is made of restore points, and cannot go without")
		}
		return nil
	}
	c.Flags().StringVar(&what.To, "to", "", "the node, by its host name or id")
	c.Flags().StringVar(&from, "from", "", "take the data from this `DEST`, since its node is gone")
	c.Flags().StringArrayVar(&what.Accept, "accept", nil, "do not copy this volume or bind: the node has its data already; may be repeated")
	a.stopping(c).Flags().Lookup("no-restore-point").Hidden = true
	return a.reaching(c)
}
