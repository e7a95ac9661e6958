package schedule

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"strings"

	"github.com/holdfast/holdfast/internal/durable"
	"github.com/holdfast/holdfast/internal/fault"
	"github.com/holdfast/holdfast/internal/receipt"
	"github.com/holdfast/holdfast/store"
)

// Site is where a client keeps its schedules.
type Site struct {
	// Program is Holdfast, as a timer is to start it.
	Program string
	// Jobs is the folder of the records, and Units has the folder of each kind of timer.
	Jobs  string
	Units map[Runner]string
}

// Here returns this user's site.
func Here() (Site, error) {
	config, err := os.UserConfigDir()
	if err != nil {
		return Site{}, fault.As(fault.ErrInput, err)
	}
	self, err := os.Executable()
	// A link in PATH outlasts an upgrade, and the file behind it may not.
	if named, failure := exec.LookPath(os.Args[0]); failure == nil && filepath.IsAbs(named) {
		self = named
	}
	return Site{
		Program: self, Jobs: filepath.Join(config, "holdfast", "schedules"),
		Units: map[Runner]string{SystemTimer: "/etc/systemd/system", UserTimer: filepath.Join(config, "systemd", "user")},
	}, err
}

func (s Site) command(name string) []string {
	return []string{s.Program, "schedule", "run", filepath.Join(s.Jobs, name)}
}

func systemctl(ctx context.Context, r Runner, args ...string) (string, error) {
	if r == UserTimer {
		args = append([]string{"--user"}, args...)
	}
	out, err := exec.CommandContext(ctx, "systemctl", args...).CombinedOutput()
	if err != nil {
		err = fmt.Errorf("systemctl %s: %w: %s", strings.Join(args, " "), err, strings.TrimSpace(string(out)))
	}
	return strings.TrimSpace(string(out)), err
}

// Install sets up a job, in place of any of its name.
func (s Site) Install(ctx context.Context, name string, j Job, out *receipt.Receipt) error {
	if err := s.check(ctx, name, j); err != nil {
		return err
	}
	dir, err := store.Create(s.Jobs)
	if err != nil {
		return err
	}
	defer dir.Close()
	record := store.NewRecord(dir, name, jobCodec)
	if old, err := load(record); err != nil {
		return damaged(dir, name, err)
	} else if old != nil && old.Runner != j.Runner {
		if err := s.retire(ctx, name, old.Runner, out); err != nil {
			return err
		}
	}
	if err := replace(ctx, record, &j); err != nil {
		return err
	}
	out.Changed = true
	if j.Runner != Cron {
		if err := s.startTimer(ctx, name, j); err != nil {
			return err
		}
	}
	out.Notes = append(out.Notes, caveats(j)...)
	return s.Show(ctx, name, out)
}

func (s Site) check(ctx context.Context, name string, j Job) error {
	if err := j.Validate(); err != nil {
		return err
	}
	if j.PasswordFile != "" {
		if _, err := os.ReadFile(j.PasswordFile); err != nil {
			return fault.Inputf("--password-file: %w", err)
		}
	}
	if j.Runner == Cron {
		_, err := cronLine(j.Times, s.command(name))
		return err
	}
	if _, err := systemctl(ctx, j.Runner, "show", "--property=Version"); err != nil {
		return fault.Refuse(fault.Refusal{
			Code: fault.Unreachable, Subject: "systemd", Cause: "systemd cannot be reached", Expected: "a manager that takes a " + string(j.Runner), Found: err.Error(),
			WaysOut: []fault.WayOut{{When: "To get a line for cron", Again: []string{"--cron"}}},
		})
	}
	return nil
}

func damaged(dir *store.Dir, name string, err error) error {
	if !errors.Is(err, store.ErrCorrupt) {
		return err
	}
	file := filepath.Join(dir.Path(), name+".rec")
	return fault.Refuse(fault.Refusal{
		Code: fault.Damaged, Subject: file, Cause: "the schedule's record is damaged", Expected: "a record that passes its checks", Found: err.Error(),
		WaysOut: []fault.WayOut{{When: "To forget it, so that it can be installed again", Command: fault.Shell("rm", file)}},
	})
}

func (s Site) startTimer(ctx context.Context, name string, j Job) error {
	unit := filepath.Join(s.Units[j.Runner], name)
	if err := os.MkdirAll(filepath.Dir(unit), 0o755); err != nil {
		return err
	}
	if err := errors.Join(durable.WriteFile(unit+".service", []byte(serviceUnit(j, s.command(name))), 0o644), durable.WriteFile(unit+".timer", []byte(timerUnit(j)), 0o644)); err != nil {
		return err
	}
	for _, args := range [][]string{{"daemon-reload"}, {"enable", name + ".timer"}, {"restart", name + ".timer"}} {
		if _, err := systemctl(ctx, j.Runner, args...); err != nil {
			return err
		}
	}
	return nil
}

func caveats(j Job) (notes []string) {
	if me, err := user.Current(); err == nil && j.Runner == UserTimer {
		if _, err := os.Stat(filepath.Join("/var/lib/systemd/linger", me.Username)); err != nil {
			notes = append(notes, "a user's timer runs only while that user is logged in, until you run `loginctl enable-linger`")
		}
	}
	if j.has("AWS_SESSION_TOKEN") && j.Push != "" {
		notes = append(notes, "AWS_SESSION_TOKEN is kept with the schedule, and will expire")
	}
	return notes
}

// retire stops a job from being started.
func (s Site) retire(ctx context.Context, name string, r Runner, out *receipt.Receipt) error {
	if r == Cron {
		out.Notes = append(out.Notes, "remove the line with "+name+" from your crontab")
		return nil
	}
	unit := filepath.Join(s.Units[r], name)
	if _, err := os.Stat(unit + ".timer"); err == nil {
		if _, err := systemctl(ctx, r, "disable", "--now", name+".timer"); err != nil {
			return err
		}
	}
	for _, file := range []string{unit + ".timer", unit + ".service"} {
		if err := os.Remove(file); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	_, err := systemctl(ctx, r, "daemon-reload")
	return err
}

// withJob runs fn on a job, and reports whether there is one.
func withJob(folder, name string, fn func(*store.Dir, Job) error) (found bool, err error) {
	dir, err := store.Open(folder)
	if errors.Is(err, store.ErrMissing) {
		return false, nil
	} else if err != nil {
		return false, err
	}
	defer dir.Close()
	j, err := load(store.NewRecord(dir, name, jobCodec))
	if err != nil || j == nil {
		return false, damaged(dir, name, err)
	}
	return true, fn(dir, *j)
}

func runRecord(dir *store.Dir, name string) *store.Record[lastRun] {
	return store.NewRecord(dir, name+".last", runCodec)
}

// Remove takes a job away, with its timer and its secrets. A run that is under way goes on to its end.
func (s Site) Remove(ctx context.Context, name string, out *receipt.Receipt) (err error) {
	out.Changed, err = withJob(s.Jobs, name, func(dir *store.Dir, j Job) error {
		if err := s.retire(ctx, name, j.Runner, out); err != nil {
			return err
		}
		return errors.Join(replace(ctx, runRecord(dir, name), nil), replace(ctx, store.NewRecord(dir, name, jobCodec), nil))
	})
	return err
}

// Show describes a job, if there is one, without its secrets.
func (s Site) Show(ctx context.Context, name string, out *receipt.Receipt) error {
	_, err := withJob(s.Jobs, name, func(dir *store.Dir, j Job) (err error) {
		shown := &receipt.Schedule{Name: name, Runner: string(j.Runner), Times: j.Times.String(), Push: j.Push, OnSuccess: hostOf(j.OnSuccess), OnFailure: hostOf(j.OnFailure)}
		out.Schedule, shown.Command = shown, fault.Shell(s.command(name)...)
		if j.Runner == Cron {
			shown.CronLine, err = cronLine(j.Times, s.command(name))
		} else if shown.Next, _ = systemctl(ctx, j.Runner, "show", "--value", "--property=NextElapseUSecRealtime", name+".timer"); !active(ctx, j.Runner, name) {
			shown.Next, out.Notes = "", append(out.Notes, "the timer is not active; `holdfast schedule install` starts it")
		}
		last, failure := load(runRecord(dir, name))
		if last != nil && failure == nil {
			shown.LastRun, shown.Failed = last.Ended, last.Failed
		}
		return errors.Join(err, failure)
	})
	return err
}

func active(ctx context.Context, r Runner, name string) bool {
	_, err := systemctl(ctx, r, "is-active", name+".timer")
	return err == nil
}

// hostOf leaves out the rest of a URL, which is often all that it takes to call it.
func hostOf(address string) string {
	u, err := url.Parse(address)
	if err != nil {
		return ""
	}
	return u.Host
}
