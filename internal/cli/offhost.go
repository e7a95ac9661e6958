package cli

import (
	"cmp"
	"context"
	"os"
	"runtime/debug"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/holdfast/holdfast/internal/fault"
	"github.com/holdfast/holdfast/internal/history"
	"github.com/holdfast/holdfast/internal/offhost"
	"github.com/holdfast/holdfast/internal/receipt"
	"github.com/holdfast/holdfast/internal/session"
	"github.com/holdfast/holdfast/internal/stack"
)

const aboutDestinations = `

DEST is a folder of this machine, s3:HOST/BUCKET[/PREFIX], or
s3:http://HOST:PORT/BUCKET[/PREFIX]. It is a restic repository, and restic opens
it by the same name. Its password comes from --password-file,
HOLDFAST_PASSWORD_FILE, HOLDFAST_PASSWORD or the terminal. S3 credentials come
from the AWS_ variables, ~/.aws/credentials or the machine's role.`

// reaching adds the flag of a command that may open a destination.
func (a *app) reaching(c *cobra.Command) *cobra.Command {
	c.Long += aboutDestinations
	c.Flags().StringVar(&a.passwordFile, "password-file", "", "file with the destination's password")
	return c
}

// at runs a command on the destination that text names.
func (a *app) at(command, text string, do func(history.Remote) (*receipt.Receipt, error)) (*receipt.Receipt, error) {
	var remote history.Remote
	var err error
	if remote.Address, err = offhost.Parse(text); err == nil {
		err = a.findPassword(&remote)
	}
	if err != nil {
		return &receipt.Receipt{Command: command}, err
	}
	debug.SetMemoryLimit(160 << 20) // packs make much garbage
	if a.passwordFile != "" {
		remote.Flags = []string{"--password-file", a.passwordFile}
	}
	return do(remote)
}

func (a *app) findPassword(remote *history.Remote) error {
	password, source := os.Getenv("HOLDFAST_PASSWORD"), "HOLDFAST_PASSWORD"
	switch file := cmp.Or(a.passwordFile, os.Getenv("HOLDFAST_PASSWORD_FILE")); {
	case file != "":
		text, err := os.ReadFile(file)
		if err != nil {
			return fault.Inputf("read the password: %w", err)
		}
		// As restic reads one.
		password, source = strings.TrimSpace(strings.TrimPrefix(string(text), "\ufeff")), file
	case password != "":
	case a.console.CanAsk():
		remote.Prompts, remote.Password = true, func(fresh bool) (string, error) { return a.askPassword(remote.Address, fresh) }
		return nil
	default:
		return fault.Inputf("%s needs a password, and there is no terminal to ask on; use --password-file or HOLDFAST_PASSWORD", remote.Address)
	}
	if password == "" {
		return fault.Inputf("the password in %s is empty", source)
	}
	remote.Password = func(bool) (string, error) { return password, nil }
	return nil
}

func (a *app) askPassword(address offhost.Address, fresh bool) (string, error) {
	if !fresh {
		return a.console.AskSecret("Password of " + address.String())
	}
	a.console.Say("There is no repository at " + address.String() + " yet. Keep its password off this host: nothing there can be read without it.")
	password, err := a.console.AskSecret("New password")
	if err != nil {
		return "", err
	} else if password == "" {
		return "", fault.Inputf("the password is empty")
	}
	again, err := a.console.AskSecret("The same again")
	if err == nil && again != password {
		err = fault.Inputf("the two passwords differ")
	}
	return password, err
}

func (a *app) push() *cobra.Command {
	var what history.PushOptions
	c := a.command("push DEST [POINT...]", cobra.MinimumNArgs(1), `Copy the restore points off the host.

It sends what DEST lacks, with the images that no registry has, and deletes
nothing. The first push makes the repository. One that is cut off resumes.`, func(ctx context.Context, o session.Options, args []string) (*receipt.Receipt, error) {
		return a.at("push", args[0], func(to history.Remote) (*receipt.Receipt, error) {
			if what.Points = args[1:]; what.Bulk && len(what.Points) > 0 {
				return &receipt.Receipt{Command: "push"}, fault.Inputf("--bulk takes a new point, so it goes with no POINT")
			}
			return orStack(
				func() (*receipt.Receipt, error) { return history.Push(ctx, o, to, what) },
				func() (*receipt.Receipt, error) { return stack.Push(ctx, o, to, what) })
		})
	})
	c.Flags().BoolVar(&what.Bulk, "bulk", false, "first take a restore point that has the bulk volumes too")
	c.Flags().BoolVar(&what.New, "new", false, "make a new repository where an earlier one has gone")
	return a.reaching(c)
}

func (a *app) pull() *cobra.Command {
	var what history.PullOptions
	c := a.command("pull DEST [POINT...]", cobra.MinimumNArgs(1), `Fetch a restore point, by default the newest, into the vault.

It changes no volume; restore does that. On a new host it needs no Compose file.`, func(ctx context.Context, o session.Options, args []string) (*receipt.Receipt, error) {
		what.Points = args[1:]
		return a.at("pull", args[0], func(from history.Remote) (*receipt.Receipt, error) {
			return orStack(
				func() (*receipt.Receipt, error) { return history.Pull(ctx, o, from, what) },
				func() (*receipt.Receipt, error) { return stack.Pull(ctx, o, from, what) })
		})
	})
	c.Flags().BoolVar(&what.All, "all", false, "fetch the project's whole history")
	return a.reaching(c)
}

// share is a flag's value such as 10%, as a fraction.
type share float64

func (s *share) Type() string   { return "percent" }
func (s *share) String() string { return strconv.FormatFloat(float64(*s)*100, 'g', 4, 64) }

func (s *share) Set(text string) error {
	percent, err := strconv.ParseFloat(strings.TrimSuffix(text, "%"), 64)
	if valid := err == nil && percent > 0 && percent <= 100; !valid {
		return fault.Inputf("it must be a percentage above 0, such as 10%%")
	}
	*s = share(percent / 100)
	return nil
}
