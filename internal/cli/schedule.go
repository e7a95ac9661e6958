package cli

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/holdfast/holdfast/internal/audit"
	"github.com/holdfast/holdfast/internal/receipt"
	"github.com/holdfast/holdfast/internal/schedule"
	"github.com/holdfast/holdfast/internal/session"
)

func (a *app) schedule() *cobra.Command {
	c := &cobra.Command{Use: "schedule", Short: "Take, push and prune restore points on a timer", Long: `Take, push and prune restore points on a timer.
The timer is this machine's systemd or cron. Nothing more runs on the engine.`}
	c.AddCommand(a.installSchedule(),
		a.onSchedule("show", "Show the project's schedule, and how its last run went.", schedule.Site.Show),
		a.onSchedule("remove", "Remove the project's schedule. Its restore points stay.", schedule.Site.Remove),
		a.command("run JOB", cobra.ExactArgs(1), "Run a schedule once, as its timer does.", func(ctx context.Context, _ session.Options, args []string) (*receipt.Receipt, error) {
			out := &receipt.Receipt{Command: "schedule run"}
			self, err := os.Executable()
			if err != nil {
				return out, err
			}
			return out, schedule.Run(ctx, self, args[0], out)
		}))
	return c
}

func (a *app) onSchedule(use, help string, do func(schedule.Site, context.Context, string, *receipt.Receipt) error) *cobra.Command {
	return a.command(use, cobra.NoArgs, help, func(ctx context.Context, o session.Options, _ []string) (*receipt.Receipt, error) {
		out := &receipt.Receipt{Command: "schedule " + use}
		site, err := schedule.Here()
		if err != nil {
			return out, err
		}
		var address string
		if out.Project, address, _, err = audit.Identify(ctx, o, false); err != nil {
			return out, err
		}
		return out, do(site, ctx, schedule.Name(out.Project, address), out)
	})
}

// installing is the flags of `schedule install`.
type installing struct {
	schedule.Job
	every      time.Duration
	at         string
	cron, user bool
}

func (a *app) installSchedule() *cobra.Command {
	var what installing
	c := a.command("install", cobra.NoArgs, `Install or replace a timer that runs snapshot, push and prune.
It keeps this folder, the flags that choose the project, and the DOCKER_,
COMPOSE_, HOLDFAST_ and AWS_ variables, in a file that only you can read. Where
there is no systemd it prints a line for cron.`, func(ctx context.Context, o session.Options, _ []string) (*receipt.Receipt, error) {
		out := &receipt.Receipt{Command: "schedule install"}
		return out, what.install(ctx, o, out)
	})
	flags := c.Flags()
	flags.DurationVar(&what.every, "every", time.Hour, "time between runs; it must divide an hour or a day")
	flags.StringVar(&what.at, "at", "03:00", "time of day of one of the runs")
	flags.StringVar(&what.Push, "push", "", "push to `DEST` after each snapshot")
	flags.BoolVar(&what.Bulk, "bulk", false, "push the bulk volumes too")
	flags.StringVar(&what.PasswordFile, "password-file", "", "file with the destination's password")
	flags.StringVar(&what.OnSuccess, "on-success", "", "`URL` to POST to after a run that worked")
	flags.StringVar(&what.OnFailure, "on-failure", "", "`URL` to POST to after a run that failed")
	flags.BoolVar(&what.cron, "cron", false, "print a line for cron, and install no timer")
	flags.BoolVar(&what.user, "user", false, "install a user's timer even as root")
	return c
}

func (i installing) install(ctx context.Context, o session.Options, out *receipt.Receipt) (err error) {
	job := i.Job
	job.Runner, job.Flags, job.Env = i.runner(), invocation(&o)[1:], schedule.Inherit(os.Environ())
	if job.Times, err = schedule.ParseTimes(i.every, i.at); err != nil {
		return err
	}
	if job.Folder, err = os.Getwd(); err != nil {
		return err
	}
	if job.PasswordFile != "" && !filepath.IsAbs(job.PasswordFile) {
		job.PasswordFile = filepath.Join(job.Folder, job.PasswordFile)
	}
	if err := job.Validate(); err != nil {
		return err
	}
	site, err := schedule.Here()
	if err != nil {
		return err
	}
	var address string
	var pinned []string
	if job.Project, address, pinned, err = audit.Identify(ctx, o, true); err != nil {
		return err
	}
	job.Env, out.Project = append(job.Env, pinned...), job.Project
	if strings.HasPrefix(address, "ssh://") {
		out.Notes = append(out.Notes, "a timer has no ssh agent, so ssh needs a key for this host that it can use without one")
	}
	return site.Install(ctx, schedule.Name(job.Project, address), job, out)
}

func (i installing) runner() schedule.Runner {
	if _, err := exec.LookPath("systemctl"); i.cron || err != nil {
		return schedule.Cron
	} else if i.user || os.Geteuid() != 0 {
		return schedule.UserTimer
	}
	return schedule.SystemTimer
}
