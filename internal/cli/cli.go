// Package cli turns a command line into a call of the package that runs it, and its
// receipt into output and an exit status.
package cli

import (
	"cmp"
	"context"
	"io"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/holdfast/holdfast/internal/engine"
	"github.com/holdfast/holdfast/internal/fault"
	"github.com/holdfast/holdfast/internal/receipt"
	"github.com/holdfast/holdfast/internal/session"
	"github.com/holdfast/holdfast/internal/ui"
	"github.com/holdfast/holdfast/internal/version"
)

const summary = "Deploy a Compose project so that its data survives"

const about = `Holdfast deploys an unchanged compose.yaml so that data has one durable owner,
nothing starts on missing or replaced storage, and every change can be undone.

Environment:
  HOLDFAST_VAULT   a folder on the engine's host for ledgers and restore points
  HOLDFAST_SETTLE  how long a container with no health check must stay up (5s)
  HOLDFAST_AGENT   the agent's program, if it does not lie beside this one
DOCKER_HOST, Docker contexts and the COMPOSE_ variables keep their meaning.

Exit status: 0 done, 1 failed, 2 bad usage or input, 3 refused and nothing
changed, 4 uncertain (it may have taken effect; the next command settles it).`

// app is one run of the command line.
type app struct {
	console *ui.Console
	options session.Options
	// grace is the value of --timeout, in seconds.
	grace int
	// passwordFile is the value of --password-file.
	passwordFile string

	receipt *receipt.Receipt
	err     error
}

// Run runs a command line, and returns its exit status.
func Run(ctx context.Context, args []string, in io.Reader, out, errOut io.Writer) int {
	a := &app{console: &ui.Console{In: in, Out: out, Err: errOut}}
	root := a.root()
	root.SetOut(out)
	root.SetErr(errOut)
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	args, err := a.plugIn(root, args, cancel)
	err = cmp.Or(err, engine.PrepareLoader())
	a.console.Interrupted, a.console.Line = ctx.Done(), append([]string{"holdfast"}, args...)
	command := root
	if err == nil {
		root.SetArgs(args)
		command, err = root.ExecuteContextC(ctx)
	}
	if err != nil {
		// The flags may not have been read as far as --json.
		a.console.JSON = a.console.JSON || slices.Contains(args, "--json")
		a.receipt, a.err = &receipt.Receipt{Command: command.Name()}, fault.Inputf("%w\nsee `%s --help`", err, command.CommandPath())
	} else if a.receipt == nil {
		return ui.Done // help, or the version
	}
	return a.console.Finish(a.receipt, a.err)
}

// Commands returns the tree of commands, for what is generated from it.
func Commands() *cobra.Command { return (&app{console: &ui.Console{}}).root() }

func (a *app) root() *cobra.Command {
	root := &cobra.Command{Use: "holdfast", Short: summary, Long: about, Version: version.Own(), SilenceErrors: true, SilenceUsage: true}
	files, flags := &a.options.Files, root.PersistentFlags()
	flags.StringArrayVarP(&files.Paths, "file", "f", nil, "Compose file; may be repeated")
	flags.StringVarP(&files.Name, "project-name", "p", "", "project name")
	flags.StringVar(&files.Directory, "project-directory", "", "project folder (default: the first file's)")
	flags.StringArrayVar(&files.EnvFiles, "env-file", nil, "file of variables, in place of .env")
	flags.StringArrayVar(&files.Profiles, "profile", nil, "profile to enable")
	flags.StringVar(&a.options.Lineage, "lineage", "", "a line of deployments with data of its own (default main)")
	flags.BoolVarP(&a.options.Yes, "yes", "y", false, "answer yes to every question")
	flags.BoolVar(&a.console.JSON, "json", false, "print one JSON document and nothing else")
	flags.BoolVar(&a.console.Verbose, "verbose", false, "name each step as it is reached")
	flags.DurationVar(&a.options.LockWait, "lock-timeout", 2*time.Minute, "how long to wait for another client")
	for title, commands := range map[string][]*cobra.Command{
		"deploy":  {a.plan(), a.up(), a.down(), a.status(), a.doctor(), a.stack()},
		"storage": {a.adopting(false), a.move(), a.relocate(), a.remove(), a.eject()},
		"lineage": {a.dev(), a.rehearse()},
		"points":  {a.snapshot(), a.snapshots(), a.diff(), a.restore(), a.rollback(), a.verify(), a.prune(), a.schedule()},
		"offhost": {a.push(), a.pull()},
		"sealed":  {a.seal(), a.run()},
	} {
		for _, command := range commands {
			command.GroupID = title
			root.AddCommand(command)
		}
	}
	root.AddGroup(&cobra.Group{ID: "deploy", Title: "Deploy:"}, &cobra.Group{ID: "storage", Title: "Ownership:"}, &cobra.Group{ID: "points", Title: "Restore points:"})
	root.AddGroup(&cobra.Group{ID: "offhost", Title: "Off the host:"})
	root.AddGroup(&cobra.Group{ID: "lineage", Title: "Beside main:"})
	root.AddGroup(&cobra.Group{ID: "sealed", Title: "Sealed images:"})
	root.AddCommand(a.version())
	root.SetUsageTemplate(strings.ReplaceAll(root.UsageTemplate(), ".FlagUsages ", ".FlagUsagesWrapped 80 "))
	return root
}

// action is a command's work.
type action func(ctx context.Context, o session.Options, args []string) (*receipt.Receipt, error)

// command makes a command. The first line of help is its summary.
func (a *app) command(use string, args cobra.PositionalArgs, help string, do action) *cobra.Command {
	first, _, _ := strings.Cut(help, "\n")
	return &cobra.Command{Use: use, Short: strings.TrimSuffix(first, "."), Long: help, Args: checking(args), RunE: func(c *cobra.Command, args []string) error {
		if err := a.configure(c); err != nil {
			return err
		}
		a.receipt, a.err = do(c.Context(), a.options, args)
		return nil
	}}
}

// checking refuses empty words, and says which arguments a command takes, where cobra would only count them.
func checking(check cobra.PositionalArgs) cobra.PositionalArgs {
	return func(c *cobra.Command, args []string) error {
		if check(c, args) != nil {
			return fault.Inputf("the arguments do not fit `%s`", strings.TrimSuffix(c.UseLine(), " [flags]"))
		}
		return refuseEmpty(c, args)
	}
}

// refuseEmpty keeps a script's unset variable from meaning the default, by which `restore --target "$DIR"`
// would rewind the live data. The flags that choose the project keep the meaning that Compose gives them.
func refuseEmpty(c *cobra.Command, args []string) (err error) {
	if slices.Contains(args, "") {
		return fault.Inputf("an argument is empty")
	}
	c.Flags().Visit(func(f *pflag.Flag) {
		empty := f.Value.Type() == "string" && f.Value.String() == ""
		if list, ok := f.Value.(pflag.SliceValue); ok {
			empty = slices.Contains(list.GetSlice(), "")
		}
		if empty && c.Root().PersistentFlags().Lookup(f.Name) == nil {
			err = fault.Inputf("--%s is empty; give it a value, or leave it out", f.Name)
		}
	})
	return err
}

// checkPull rejects an unknown value of --pull.
func checkPull(policy string) error {
	if !slices.Contains([]string{"", "always", "missing", "never"}, policy) {
		return fault.Inputf("--pull is %q, and must be always, missing or never", policy)
	}
	return nil
}

// changing adds the flags of a command that stops a project's containers.
func (a *app) changing(c *cobra.Command) *cobra.Command { return a.allowing(a.stopping(c)) }

// stopping adds those of them that a stack has too.
func (a *app) stopping(c *cobra.Command) *cobra.Command {
	c.Flags().IntVarP(&a.grace, "timeout", "t", 0, "seconds that a container gets to stop (default: its stop_grace_period)")
	c.Flags().BoolVar(&a.options.NoRestorePoint, "no-restore-point", false, "take no restore point first; asks")
	c.Flags().Int("wait-timeout", 0, "seconds to wait for health (default 600)")
	return c
}

func (a *app) configure(c *cobra.Command) (err error) {
	o := &a.options
	o.Report, o.Agent, o.VaultDir = a.console, os.Getenv("HOLDFAST_AGENT"), os.Getenv("HOLDFAST_VAULT")
	if o.VaultDir, err = vaultFolder("HOLDFAST_VAULT", o.VaultDir); err != nil {
		return err
	}
	if err := a.chooseLineage(c); err != nil {
		return err
	}
	if o.Settle, err = time.ParseDuration(cmp.Or(os.Getenv("HOLDFAST_SETTLE"), "5s")); err != nil {
		return fault.Inputf("HOLDFAST_SETTLE: %w", err)
	}
	seconds, _ := c.Flags().GetInt("wait-timeout") // not every command has it
	if seconds < 0 {
		return fault.Inputf("--wait-timeout is %d, and must not be negative", seconds)
	}
	o.HealthWait = time.Duration(cmp.Or(seconds, 600)) * time.Second
	if c.Flags().Changed("timeout") {
		o.Grace = new(time.Duration(a.grace) * time.Second)
	}
	if state := os.Getenv("XDG_STATE_HOME"); filepath.IsAbs(state) {
		o.StateDir = filepath.Join(state, "holdfast")
	} else if home, err := os.UserHomeDir(); err == nil {
		o.StateDir = filepath.Join(home, ".local", "state", "holdfast")
	}
	a.console.Invocation = invocation(o)
	return nil
}

// vaultFolder cleans a setting that names a vault, if it is set.
func vaultFolder(setting, folder string) (string, error) {
	if folder == "" {
		return "", nil
	} else if folder = path.Clean(folder); !path.IsAbs(folder) || folder == "/" || strings.Contains(folder, ":") {
		return "", fault.Inputf("%s must be an absolute path with no colon, to a folder of its own", setting)
	}
	return folder, nil
}

// invocation repeats the flags that chose the project, for the commands that a refusal prints.
func invocation(o *session.Options) []string {
	words := []string{"holdfast"}
	add := func(flag string, values ...string) {
		for _, value := range values {
			if value != "" {
				words = append(words, flag, value)
			}
		}
	}
	add("-f", o.Files.Paths...)
	add("-p", o.Files.Name)
	add("--project-directory", o.Files.Directory)
	add("--env-file", o.Files.EnvFiles...)
	add("--profile", o.Files.Profiles...)
	add("--lineage", o.Lineage)
	return words
}

// volumeName makes a relative bind absolute, so that it can be named as in the file.
func volumeName(text string) string {
	if text == "." || text == ".." || strings.HasPrefix(text, "./") || strings.HasPrefix(text, "../") || filepath.IsAbs(text) {
		if abs, err := filepath.Abs(text); err == nil {
			return abs
		}
	}
	return text
}

func volumeNames(texts []string) []string {
	var names []string
	for _, text := range texts {
		names = append(names, volumeName(text))
	}
	return names
}

// arg returns an optional argument, or "".
func arg(args []string, i int) string {
	if i < len(args) {
		return args[i]
	}
	return ""
}
