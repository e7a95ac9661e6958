package cli

import (
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/holdfast/holdfast/internal/deploy"
	"github.com/holdfast/holdfast/internal/engine"
	"github.com/holdfast/holdfast/internal/fault"
	"github.com/holdfast/holdfast/internal/receipt"
	"github.com/holdfast/holdfast/internal/session"
)

// pulling adds --pull.
func pulling(c *cobra.Command, policy *string) *cobra.Command {
	c.Flags().StringVar(policy, "pull", "", "pull the image: always, missing or never")
	c.PreRunE = func(*cobra.Command, []string) error { return checkPull(*policy) }
	return c
}

func (a *app) seal() *cobra.Command {
	var what deploy.SealOptions
	c := a.command("seal SERVICE --tag TAG", cobra.ExactArgs(1), `Make an image that carries a service's storage contract.

It has the service's command, a guard that refuses to start without a volume at
each path that holds data, and a report of those paths for run. No data, host
path or environment value travels. The image is pulled or built first if need
be.`, func(ctx context.Context, o session.Options, args []string) (*receipt.Receipt, error) {
		what.Service = args[0]
		return deploy.Seal(ctx, o, what)
	})
	c.Flags().StringVarP(&what.Tag, "tag", "t", "", "name for the sealed image")
	c.Flags().BoolVar(&what.Build, "build", false, "build the image first")
	_ = c.MarkFlagRequired("tag") // fails only for a flag that does not exist
	return pulling(c, &what.Pull)
}

func (a *app) run() *cobra.Command {
	var what deploy.RunOptions
	c := a.command("run [IMAGE]", cobra.MaximumNArgs(1), `Deploy a sealed image, with no Compose file.

The project is named by -p, or else after the image, so a newer tag redeploys it
on the same data; give the same flags each time. With -p NAME, status, down,
snapshot, restore and rollback then work from any folder. With no IMAGE it
deploys what the project last ran, with any flags on top.

Here --env-file holds variables for the container, as for docker run.`, func(ctx context.Context, o session.Options, args []string) (*receipt.Receipt, error) {
		var hidden []string
		a.console.Line, hidden = withoutValues(a.console.Line, what.Env)
		what.Image, what.Named, what.EnvFiles, what.Answers = arg(args, 0), o.Files.Name != "", o.Files.EnvFiles, resolved(what.Answers)
		name, err := engine.SealedName(o.Files.Name, what.Image)
		if len(o.Files.Paths)+len(o.Files.Profiles) > 0 {
			err = fault.Inputf("run deploys a sealed image, and reads no Compose file; for a one-off command in a service, use `docker compose run`")
		}
		if err != nil {
			return &receipt.Receipt{Command: "run"}, err
		}
		o.Files = engine.Files{Name: name}
		a.console.Invocation = invocation(&o)
		r, err := deploy.Run(ctx, o, what)
		askForValues(err, hidden)
		return r, err
	})
	flags := c.Flags()
	flags.StringArrayVar(&what.Ports, "publish", nil, "publish a port, as [IP:]HOST:CONTAINER[/udp]; may be repeated")
	flags.StringArrayVarP(&what.Env, "env", "e", nil, "set NAME=VALUE, or pass NAME on from the environment; may be repeated")
	flags.StringVar(&what.Restart, "restart", "", "no, always, on-failure[:TRIES] or unless-stopped (default)")
	flags.StringArrayVarP(&what.Volumes, "volume", "v", nil, "mount SOURCE:/path[:ro], in place of the image's own choice there; may be repeated")
	flags.StringArrayVar(&what.Ephemeral, "ephemeral", nil, "a path whose contents may be lost; may be repeated")
	flags.BoolVar(&what.Adopt, "adopt", false, "take over volumes that exist and that Holdfast did not create")
	flags.Func("carry-to", "carry data into a volume that the image does not imply, as `FROM=TO`", func(text string) error {
		i := strings.LastIndex(text, "=")
		if i < 1 || i == len(text)-1 {
			return errors.New("it must be FROM=TO")
		}
		what.From, what.To = volumeName(text[:i]), volumeName(text[i+1:])
		return nil
	})
	flags.BoolVar(&what.Up.ForceRecreate, "force-recreate", false, "recreate the container even if nothing changed")
	flags.BoolVar(&what.Up.New, "new", false, "start with no data on an engine that was wiped or replaced")
	flags.BoolVar(&what.Up.RollbackOnFailure, "rollback-on-failure", false, "roll image and data back if the deploy fails")
	cloneFlag(c, &what.Up)
	flags.BoolP("detach", "d", false, "accepted; a deploy is always detached")
	a.changing(answering(c, &what.Answers)).MarkFlagsMutuallyExclusive("rollback-on-failure", "no-restore-point")
	return pulling(c, &what.Up.Pull)
}

// withoutValues turns each NAME=VALUE of a command line into NAME, however its
// flag is spelt, and returns those names. Ways out repeat the line.
func withoutValues(line, variables []string) (bare, names []string) {
	bare = slices.Clone(line)
	// One variable may end in another, so the longest go first.
	for _, variable := range slices.SortedFunc(slices.Values(variables), func(a, b string) int { return len(b) - len(a) }) {
		name, _, valued := strings.Cut(variable, "=")
		if !valued {
			continue
		}
		names = append(names, name)
		for i, word := range bare {
			if flag, has := strings.CutSuffix(word, variable); has {
				bare[i] = flag + name
			}
		}
	}
	slices.Sort(names)
	return bare, slices.Compact(names)
}

// askForValues says what the ways out that repeat the command line now need.
func askForValues(err error, names []string) {
	ask := func(ways []fault.WayOut) {
		for i := range ways {
			if ways[i].Again != nil && len(names) > 0 {
				ways[i].When += ", with " + strings.Join(names, ", ") + " exported or written out again"
			}
		}
	}
	refusals, _ := errors.AsType[fault.Refusals](err)
	for _, refusal := range refusals {
		ask(refusal.WaysOut)
	}
	if failure, failed := errors.AsType[*fault.Failure](err); failed {
		ask(failure.WaysOut)
	}
}
