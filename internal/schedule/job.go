// Package schedule has the client's systemd or cron take, push and prune restore
// points. A unit or a cron line only names a job; all else, secrets included, is in the job's record.
package schedule

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/holdfast/holdfast/internal/fault"
	"github.com/holdfast/holdfast/internal/offhost"
	"github.com/holdfast/holdfast/internal/plan"
	"github.com/holdfast/holdfast/store"
)

// Runner is what starts a job.
type Runner string

// The runners.
const (
	SystemTimer Runner = "system timer"
	UserTimer   Runner = "user timer"
	Cron        Runner = "cron"
)

// Validate rejects an unknown runner.
func (r Runner) Validate() error { return store.OneOf(r, SystemTimer, UserTimer, Cron) }

// Job is all that a scheduled run needs. It holds secrets.
type Job struct {
	Project string
	Runner  Runner
	Times   Times
	// Folder is where the commands run, Flags choose the project, and Env is added to their environment.
	Folder     string
	Flags, Env []string
	// Push is the destination, or empty.
	Push, PasswordFile   string
	OnSuccess, OnFailure string
	// Bulk has each push take the bulk volumes along.
	Bulk bool
}

// jobV1 is a Job as version 1 stored it.
type jobV1 struct {
	Project              string
	Runner               Runner
	Times                Times
	Folder               string
	Flags, Env           []string
	Push, PasswordFile   string
	OnSuccess, OnFailure string
}

func (j jobV1) upgrade() (Job, error) {
	return Job{
		Project: j.Project, Runner: j.Runner, Times: j.Times, Folder: j.Folder, Flags: j.Flags, Env: j.Env,
		Push: j.Push, PasswordFile: j.PasswordFile, OnSuccess: j.OnSuccess, OnFailure: j.OnFailure,
	}, nil
}

// lastRun is how a job's latest run ended.
type lastRun struct {
	Ended time.Time
	// Failed lists the commands that did.
	Failed []string
}

var (
	jobCodec = store.Upgrade(store.NewCodec[jobV1]("holdfast.schedule", 1), 2, jobV1.upgrade)
	runCodec = store.NewCodec[lastRun]("holdfast.schedule-run", 1)
)

// Name names the job, and the units, of a project on an engine.
func Name(project, engine string) string {
	return fmt.Sprintf("holdfast-%s-%.8s", project, plan.Digest(engine))
}

// Validate rejects a job that could never succeed, or that would show a secret in a command line.
func (j Job) Validate() error {
	for flag, address := range map[string]string{"--on-success": j.OnSuccess, "--on-failure": j.OnFailure} {
		if u, err := url.Parse(address); address != "" && (err != nil || u.Host == "" || u.Scheme != "http" && u.Scheme != "https") {
			return fault.Inputf("%s must be an http or https URL", flag)
		}
	}
	if _, err := offhost.Parse(j.Push); j.Push != "" && err != nil {
		return fault.Inputf("--push: %w", err)
	}
	switch hasPassword := j.PasswordFile != "" || j.has("HOLDFAST_PASSWORD") || j.has("HOLDFAST_PASSWORD_FILE"); {
	case j.Push == "" && j.PasswordFile != "":
		return fault.Inputf("--password-file goes with --push")
	case j.Push == "" && j.Bulk:
		return fault.Inputf("--bulk goes with --push")
	case j.Push != "" && !hasPassword:
		return fault.Inputf("a scheduled push cannot ask for its password; give --password-file, or export HOLDFAST_PASSWORD")
	}
	return nil
}

func (j Job) has(variable string) bool {
	return slices.ContainsFunc(j.Env, func(entry string) bool { return strings.HasPrefix(entry, variable+"=") && entry != variable+"=" })
}

// Inherit picks from an environment what the commands will need, and a timer does not have.
func Inherit(environ []string) []string {
	prefixes := []string{"DOCKER_", "COMPOSE_", "HOLDFAST_", "AWS_", "MINIO_", "SSL_CERT_"}
	names := []string{"PATH", "HOME", "XDG_STATE_HOME", "XDG_CACHE_HOME", "HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY"}
	return slices.DeleteFunc(slices.Clone(environ), func(entry string) bool {
		name, _, _ := strings.Cut(entry, "=")
		return !slices.Contains(names, strings.ToUpper(name)) && !slices.ContainsFunc(prefixes, func(p string) bool { return strings.HasPrefix(name, p) })
	})
}

// commands returns the arguments of each command of a run.
func (j Job) commands() [][]string {
	if j.Push == "" {
		return [][]string{{"snapshot"}, {"prune"}}
	}
	push := []string{"push", j.Push}
	if strings.HasPrefix(j.Push, "-") {
		push[1] = "./" + j.Push
	}
	if j.PasswordFile != "" {
		push = append(push, "--password-file", j.PasswordFile)
	}
	if j.Bulk { // the snapshot stays, since a push that cannot reach its destination takes no point
		push = append(push, "--bulk")
	}
	return [][]string{{"snapshot"}, push, {"prune"}}
}

// load returns a record's value, or nil.
func load[T any](record *store.Record[T]) (*T, error) {
	value, err := record.Load()
	if errors.Is(err, store.ErrMissing) {
		return nil, nil
	}
	return &value, err
}

// replace writes a record whatever it held. Nil removes it.
func replace[T any](ctx context.Context, record *store.Record[T], next *T) error {
	old, err := load(record)
	if err != nil || cmp.Or(old, next) == nil {
		return err
	}
	return record.CompareAndSwap(ctx, old, next)
}
