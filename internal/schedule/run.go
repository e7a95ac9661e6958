package schedule

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/holdfast/holdfast/internal/fault"
	"github.com/holdfast/holdfast/internal/receipt"
	"github.com/holdfast/holdfast/store"
)

// Run is one scheduled run of the job at a path, with program as Holdfast.
func Run(ctx context.Context, program, path string, out *receipt.Receipt) error {
	name := filepath.Base(path)
	found, err := withJob(filepath.Dir(path), name, func(dir *store.Dir, j Job) error {
		out.Project = j.Project
		lock, err := dir.TryLock(name)
		if errors.Is(err, store.ErrLocked) {
			return fault.Refuse(fault.Refusal{
				Code: fault.Locked, Subject: name, Cause: "the run before this one has not ended", WaysOut: []fault.WayOut{{When: "Once it has", Again: []string{}}},
			})
		} else if err != nil {
			return err
		}
		defer lock.Unlock() //nolint:errcheck // it goes with the process
		failed, logs := j.run(ctx, program, out)
		ctx = context.WithoutCancel(ctx)
		err = errors.Join(j.report(ctx, failed), replace(ctx, runRecord(dir, name), &lastRun{time.Now().UTC(), failed}))
		if len(failed) > 0 {
			return &fault.Failure{Err: errors.Join(errors.New(j.outcome(failed)), err), Logs: logs}
		}
		return err
	})
	if err == nil && !found {
		return fault.Inputf("there is no schedule at %s", path)
	}
	return err
}

// run pushes even if no new point could be taken, since the earlier ones are then
// worth the more, and prunes only if all else has worked.
func (j Job) run(ctx context.Context, program string, out *receipt.Receipt) (failed, logs []string) {
	for _, args := range j.commands() {
		if args[0] == "prune" && len(failed) > 0 {
			break
		}
		cmd := exec.CommandContext(ctx, program, slices.Concat(j.Flags, args)...)
		cmd.Dir, cmd.Env = j.Folder, slices.Concat(os.Environ(), j.Env, []string{"PWD=" + j.Folder})
		cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGTERM) }
		text, err := cmd.CombinedOutput()
		lines := strings.FieldsFunc(string(text), func(r rune) bool { return r == '\n' })
		if err != nil {
			failed, logs = append(failed, args[0]), slices.Concat(logs, lines, []string{args[0] + ": " + err.Error()})
		} else {
			out.Changed, out.Logs = true, append(out.Logs, warnings(lines)...)
		}
	}
	return failed, logs
}

// warnings keeps those lines of a command that worked which cron should mail.
func warnings(lines []string) []string {
	return slices.DeleteFunc(lines, func(line string) bool { return !strings.HasPrefix(line, "warning: ") })
}

func (j Job) outcome(failed []string) string {
	if len(failed) == 0 {
		return fmt.Sprintf("the scheduled run of project %s is done", j.Project)
	}
	return fmt.Sprintf("the scheduled %s of project %s failed", strings.Join(failed, " and "), j.Project)
}

// report calls the URL for the outcome, if there is one. It sends no output of any command.
func (j Job) report(ctx context.Context, failed []string) error {
	address, result := j.OnSuccess, "done"
	if len(failed) > 0 {
		address, result = j.OnFailure, "failed"
	}
	if address == "" {
		return nil
	}
	body, err := json.Marshal(map[string]string{"project": j.Project, "result": result, "text": "Holdfast: " + j.outcome(failed)})
	if err != nil {
		return err
	}
	for _, pause := range []time.Duration{0, time.Second, 5 * time.Second} {
		time.Sleep(pause)
		if err = post(ctx, address, body); err == nil {
			return nil
		}
	}
	return fmt.Errorf("call %s: %w", hostOf(address), err)
}

func post(ctx context.Context, address string, body []byte) error {
	const patience = 15 * time.Second
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, address, bytes.NewReader(body))
	if err != nil {
		return errors.New("the URL is not valid")
	}
	request.Header.Set("Content-Type", "application/json")
	reply, err := http.DefaultClient.Do(request)
	if quoting, ok := errors.AsType[*url.Error](err); ok {
		return quoting.Err // without the URL
	} else if err != nil {
		return err
	}
	defer reply.Body.Close()
	if reply.StatusCode >= http.StatusMultipleChoices {
		return errors.New(reply.Status)
	}
	return nil
}
