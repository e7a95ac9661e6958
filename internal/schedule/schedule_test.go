package schedule

import (
	"errors"
	"io"
	"io/fs"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/holdfast/holdfast/internal/fault"
	"github.com/holdfast/holdfast/internal/receipt"
	"github.com/holdfast/holdfast/store"
)

const odd = `a b %h 100\% $HOME ${X} "q" 'r' \\ ;`

// bench is a site in oddly named folders, with stand-ins that log their arguments for Holdfast and systemctl.
type bench struct {
	Site
	*testing.T
	dir string
}

func newBench(t *testing.T) bench {
	dir := filepath.Join(t.TempDir(), odd)
	b := bench{Site{Program: filepath.Join(dir, "holdfast"), Jobs: filepath.Join(dir, "jobs"), Units: map[Runner]string{SystemTimer: dir + "/system", UserTimer: dir + "/user"}}, t, dir}
	b.must(os.Mkdir(dir, 0o755))
	script := `#!/bin/sh
cd "${0%/*}"; (IFS='|'; printf '%s\n' "$*$HOLDFAST_PASSWORD") >>"${0##*/}.log"
while [ -e "hold-$3" ]; do sleep 0.01; done; [ ! -e "fail-$3" ]`
	for _, program := range []string{"holdfast", "systemctl"} {
		b.must(os.WriteFile(filepath.Join(dir, program), []byte(script), 0o755))
	}
	t.Setenv("PATH", dir+":"+os.Getenv("PATH"))
	return b
}

func (b bench) must(err error) {
	b.Helper()
	if err != nil {
		b.Fatal(err)
	}
}

// wantCalls checks what a stand-in was called with since the last look.
func (b bench) wantCalls(program string, want ...string) {
	b.Helper()
	log := filepath.Join(b.dir, program+".log")
	text, _ := os.ReadFile(log)
	if got := strings.TrimSpace(string(text)); got != strings.Join(want, "\n") {
		b.Fatalf("%s was called with:\n%s\nwant:\n%s", program, got, strings.Join(want, "\n"))
	}
	b.must(os.RemoveAll(log))
}

func (b bench) install(runner Runner, url string) (*receipt.Receipt, string) {
	b.Helper()
	out := &receipt.Receipt{}
	b.must(b.Install(b.Context(), "job", Job{
		Project: "shop", Runner: runner, Times: Times{360, 210}, Folder: b.dir, Flags: []string{"-f", odd}, Env: []string{"HOLDFAST_PASSWORD=:secret"},
		Push: odd, OnSuccess: url + "/secret/good", OnFailure: url + "/secret/bad",
	}, out))
	return out, filepath.Join(b.Jobs, "job")
}

func TestTimerIsInstalledShownAndRemoved(t *testing.T) {
	b := newBench(t)
	b.install(UserTimer, "https://monitor.invalid")
	b.must(os.Remove(filepath.Join(b.dir, "systemctl.log")))
	out, _ := b.install(SystemTimer, "https://monitor.invalid")
	b.wantCalls("systemctl", "show|--property=Version", "--user|disable|--now|job.timer", "--user|daemon-reload",
		"daemon-reload", "enable|job.timer", "restart|job.timer", "show|--value|--property=NextElapseUSecRealtime|job.timer", "is-active|job.timer")
	if out.Schedule.OnFailure != "monitor.invalid" {
		t.Errorf("shown as %+v", out.Schedule)
	}
	for unit, want := range map[string]string{
		"job.timer":   "OnCalendar=*-*-* 3,9,15,21:30:00\n",
		"job.service": `/a b %%h 100\\%% $$HOME $${X} \"q\" 'r' \\\\ ;/holdfast" "schedule" "run" "`,
	} {
		if text, _ := os.ReadFile(filepath.Join(b.Units[SystemTimer], unit)); !strings.Contains(string(text), want) {
			t.Errorf("want %s in:\n%s", want, text)
		}
	}
	secrets := func() (private, public int) {
		b.must(filepath.Walk(b.dir, func(path string, info fs.FileInfo, err error) error {
			if text, _ := os.ReadFile(path); strings.Contains(string(text), "secret") && info.Mode()&0o077 == 0 {
				private++
			} else if strings.Contains(string(text), "secret") {
				public++
			}
			return err
		}))
		return private, public
	}
	if private, public := secrets(); private != 1 || public != 0 {
		t.Errorf("%d private and %d public files have secrets", private, public)
	}
	b.must(b.Remove(t.Context(), "job", out))
	units, _ := os.ReadDir(b.Units[SystemTimer])
	if private, _ := secrets(); private+len(units) > 0 {
		t.Errorf("%d files with secrets and the units %v are left", private, units)
	}
}

func TestCronLineKeepsPathsAsText(t *testing.T) {
	b := newBench(t)
	out, job := b.install(Cron, "https://monitor.invalid")
	command, timed := strings.CutPrefix(out.Schedule.CronLine, "30 3,9,15,21 * * * ")
	if !timed || strings.Count(command, "%") != strings.Count(command, `\%`) {
		t.Fatalf("got the line %s", out.Schedule.CronLine)
	}
	// Some crons leave backslashes alone, and some take away one before a % or before another.
	for _, read := range []string{command, strings.NewReplacer(`\%`, "%", `\\`, `\`).Replace(command)} {
		b.must(exec.Command("sh", "-c", read).Run())
		b.wantCalls("holdfast", "schedule|run|"+job)
	}
	b.wantCalls("systemctl")
}

func TestRunCallsItsCommandsAndOneURL(t *testing.T) {
	b := newBench(t)
	calls := make(chan string, 8)
	busy := true
	monitor := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if body, _ := io.ReadAll(r.Body); busy {
			busy = false
			w.WriteHeader(http.StatusServiceUnavailable)
		} else {
			calls <- r.URL.Path + " " + string(body)
		}
	}))
	defer monitor.Close()
	out, job := b.install(Cron, monitor.URL)
	run := func() error { return Run(t.Context(), b.Program, job, &receipt.Receipt{}) }
	snapshot, push, prune := "-f|"+odd+"|snapshot:secret", "-f|"+odd+"|push|"+odd+":secret", "-f|"+odd+"|prune:secret"

	hold, first := filepath.Join(b.dir, "hold-snapshot"), make(chan error)
	b.must(os.WriteFile(hold, nil, 0o600))
	go func() { first <- run() }()
	for _, err := os.Stat(b.Program + ".log"); err != nil; _, err = os.Stat(b.Program + ".log") {
		time.Sleep(10 * time.Millisecond)
	}
	if err := run(); !errors.As(err, new(fault.Refusals)) {
		t.Errorf("a second run beside the first gave %v", err)
	}
	b.must(errors.Join(os.Remove(hold), <-first))
	b.wantCalls("holdfast", snapshot, push, prune)
	if call := <-calls; !strings.HasPrefix(call, "/secret/good") || len(calls) > 0 {
		t.Errorf("called %s, and %d more", call, len(calls))
	}

	b.must(os.WriteFile(filepath.Join(b.dir, "fail-snapshot"), nil, 0o600))
	if err := run(); err == nil {
		t.Error("a failed snapshot went unnoticed")
	}
	b.wantCalls("holdfast", snapshot, push)
	b.must(b.Show(t.Context(), "job", out))
	if call := <-calls; !strings.HasPrefix(call, "/secret/bad") || !strings.Contains(call, "snapshot of project shop failed") || len(out.Schedule.Failed) != 1 {
		t.Errorf("called %s, and showed %+v", call, out.Schedule)
	}
}

func TestABadDestinationIsRefusedAndNotRepeated(t *testing.T) {
	for _, dest := range []string{"s3:key:secret@host.invalid/bucket", "s3:https://key:secret@host.invalid/bucket", "rest:https://me:secret@host.invalid", "s3:host.invalid"} {
		if err := (Job{Push: dest, PasswordFile: "file"}).Validate(); !errors.Is(err, fault.ErrInput) || strings.Contains(err.Error(), "secret") {
			t.Errorf("%s gave %v", dest, err)
		}
	}
}

func TestTimes(t *testing.T) {
	for every, want := range map[time.Duration]string{
		time.Minute: "*-*-* *:*:00", 20 * time.Minute: "*-*-* *:10,30,50:00", time.Hour: "*-*-* *:30:00", 24 * time.Hour: "*-*-* 14:30:00",
		0: "", -time.Hour: "", 90 * time.Second: "", 7 * time.Minute: "", 90 * time.Minute: "", 48 * time.Hour: "",
	} {
		if times, err := ParseTimes(every, "14:30"); (err == nil) != (want != "") || err == nil && times.calendar() != want {
			t.Errorf("every %v: got %v, %v; want %q", every, times, err, want)
		}
	}
}

func TestBulkGoesToThePush(t *testing.T) {
	want := [][]string{{"snapshot"}, {"push", "/mnt/copy", "--bulk"}, {"prune"}}
	if got := (Job{Push: "/mnt/copy", Bulk: true}).commands(); !reflect.DeepEqual(got, want) {
		t.Errorf("a run is %q", got)
	}
}

func TestStoredJobsStillOpen(t *testing.T) {
	opens(t, "testdata/format-1", false)
	opens(t, "testdata/format-2", true)
}

func opens(t *testing.T, fixture string, bulk bool) {
	dir := filepath.Join(t.TempDir(), "jobs")
	if err := os.Mkdir(dir, 0o700); err != nil {
		t.Fatal(err)
	}
	for _, name := range []string{"job.rec", "job.last.rec"} {
		stored, err := os.ReadFile(filepath.Join(fixture, name))
		if err := errors.Join(err, os.WriteFile(filepath.Join(dir, name), stored, 0o600)); err != nil {
			t.Fatal(err)
		}
	}
	want := Job{
		Project: "shop", Runner: UserTimer, Times: Times{60, 180}, Folder: "/srv/shop", Flags: []string{"-p", "shop"}, Env: []string{"DOCKER_HOST=ssh://host"},
		Push: "/mnt/copy", PasswordFile: "/srv/password", OnSuccess: "https://monitor.invalid/good", OnFailure: "https://monitor.invalid/bad", Bulk: bulk,
	}
	found, err := withJob(dir, "job", func(dir *store.Dir, got Job) error {
		last, err := runRecord(dir, "job").Load()
		if !reflect.DeepEqual(got, want) || !reflect.DeepEqual(last.Failed, []string{"push"}) {
			t.Errorf("got %+v and %+v", got, last)
		}
		return err
	})
	if !found || err != nil {
		t.Fatal(found, err)
	}
}
