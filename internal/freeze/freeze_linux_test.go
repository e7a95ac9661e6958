package freeze

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

const writer = `while :; do printf .; sleep 0.001; done`

func TestHoldsEveryProcessOfTheTargetsAndNoOther(t *testing.T) {
	for version, parent := range mounted(t) {
		t.Run(version, func(t *testing.T) {
			a, b, bystander := newBoxIn(t, parent), newBoxIn(t, parent), newBoxIn(t, parent)
			nested := filepath.Join(a.cgroup, "init.scope")
			makeCgroup(t, nested)
			a.runIn(nested, writer)
			b.run(writer)
			bystander.run(writer)
			g := prepare(t, a.target(), b.target())
			a.run(writer) // as by docker exec: no descendant of the first process

			f := freeze(t, g)
			a.wantStill()
			b.wantStill()
			bystander.wantRunning()
			must(t, thaw(t, f).Broken)
			a.wantRunning()
			b.wantRunning()
		})
	}
}

func TestHoldsProcessesThatKeepChanging(t *testing.T) {
	for name, begin := range map[string]func(*box){
		"threads":  func(b *box) { b.play("threads") },
		"exec":     func(b *box) { b.play("exec") },
		"headless": func(b *box) { b.play("headless") },
		"forks":    func(b *box) { b.run(`while :; do env printf . & env printf .; wait; done`) },
		"zombie":   func(b *box) { b.run(`true & (` + writer + `) & exec sleep 60`) },
	} {
		t.Run(name, func(t *testing.T) {
			b := newBox(t)
			begin(b)
			for range 20 {
				b.wantRunning()
				f := freeze(t, prepare(t, b.target()))
				b.wantStill()
				must(t, thaw(t, f).Broken)
			}
		})
	}
}

func TestVforkParentCountsAsHeld(t *testing.T) {
	b, fifo := newBox(t), filepath.Join(t.TempDir(), "fifo")
	must(t, unix.Mkfifo(fifo, 0o600))
	b.play("vfork", fifo)
	parent := thread(b.first)
	eventually(t, "the parent waits", func() bool { return b.written() > 0 && parent.isIn("D") && parent.isBlockedInFork() })
	must(t, thaw(t, freeze(t, prepare(t, b.target()))).Broken)
	must(t, os.WriteFile(fifo, nil, 0))
	b.wantRunning()
}

func TestKillingTheFreezerThaws(t *testing.T) {
	// With a cgroup namespace of its own, the freezer sees the target's cgroup as /../something.
	for _, wrapper := range []string{"", `sh -c 'echo $$ >$0/cgroup.procs; exec unshare --cgroup "$@"' HOME`} {
		b, home := newBox(t), newBox(t)
		b.run(writer)
		freezer, said := b.outsider("freezer", strings.Replace(wrapper, "HOME", home.cgroup, 1))
		if said != "<nil>" {
			t.Fatal(said)
		}
		b.wantStill()
		kill(freezer)
		b.wantRunning()
	}
}

func TestEndOfContextThawsAndBreaksTheHold(t *testing.T) {
	b := newBox(t)
	b.run(writer)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	f, err := prepare(t, b.target()).Freeze(ctx)
	must(t, err)
	cancel()
	b.wantRunning()
	if broken := thaw(t, f).Broken; !errors.Is(broken, context.Canceled) {
		t.Errorf("Broken = %v", broken)
	}
}

func TestSignalSentDuringTheHoldArrivesAfterIt(t *testing.T) {
	b := newBox(t)
	b.play("signals")
	eventually(t, "it listens", func() bool { return b.written() == 1 })
	f := freeze(t, prepare(t, b.target()))
	must(t, unix.Kill(b.first, unix.SIGUSR1))
	b.wantStill()
	thaw(t, f)
	eventually(t, "the signal arrives", func() bool { return b.written() == 2 })
}

// A signal that comes between the seize and the stop is taken off the queue and handed to the tracer.
func TestSignalCaughtByTheTracerIsNotLost(t *testing.T) {
	b := newBox(t)
	cmd := b.run(`exec sleep 60`)
	target := thread(b.first)
	seized, release := make(chan error), make(chan struct{})
	tracer := startTracer(func() { seized <- unix.PtraceSeize(b.first); <-release })
	must(t, <-seized)
	must(t, unix.Kill(b.first, unix.SIGTERM))
	eventually(t, "the signal stops it", func() bool { return target.isIn("t") })
	target.reapIfDead()
	close(release)
	must(t, tracer.awaitExit())
	eventually(t, "the signal ends it", target.isDead)
	if err := cmd.Wait(); err == nil || err.Error() != "signal: terminated" {
		t.Errorf("it ended with %v", err)
	}
}

func TestStoppedProcessStaysStopped(t *testing.T) {
	b := newBox(t)
	b.run(writer)
	stopped := func() bool { return thread(b.first).isIn("T") }
	must(t, unix.Kill(b.first, unix.SIGSTOP))
	eventually(t, "it stops", stopped)
	must(t, thaw(t, freeze(t, prepare(t, b.target()))).Broken)
	b.wantStill()
	eventually(t, "it is stopped again", stopped)
	must(t, unix.Kill(b.first, unix.SIGCONT))
	b.wantRunning()
}

func TestReportsWhatHappenedDuringTheHold(t *testing.T) {
	for version, parent := range mounted(t) {
		t.Run(version, func(t *testing.T) {
			quiet, visited, joined := newBoxIn(t, parent), newBoxIn(t, parent), newBoxIn(t, parent)
			for _, b := range []*box{quiet, visited, joined} {
				b.play("signals")
				eventually(t, "it is idle", func() bool { return b.written() == 1 })
			}
			f := freeze(t, prepare(t, quiet.target(), visited.target(), joined.target()))
			must(t, visited.run("true").Wait())
			joined.run("exec sleep 60")
			if r := f.Check(); r.Broken != nil || !slices.Equal(r.Joined, []string{visited.id, joined.id}) {
				t.Errorf("Check() = %+v, want the second and third joined", r)
			}
			must(t, unix.Kill(quiet.first, unix.SIGKILL))
			if thaw(t, f).Broken == nil {
				t.Error("a kill went unreported")
			}
		})
	}
}

func TestExitedAndRestartedContainers(t *testing.T) {
	b := newBox(t)
	old := b.run("exec sleep 60")
	g := prepare(t, b.target())
	kill(old)
	if exited := prepare(t, b.target()).Exited(); !slices.Equal(exited, []string{b.id}) {
		t.Errorf("Exited() = %v", exited)
	}
	f := freeze(t, g)
	b.run(writer)
	if r := thaw(t, f); r.Broken != nil || !slices.Equal(r.Joined, []string{b.id}) {
		t.Errorf("a restart during the hold gave %+v", r)
	}
	f = freeze(t, g)
	b.wantStill()
	thaw(t, f)
	b.wantRunning()
}

func TestUninterruptibleSleepFailsAndThawsTheRest(t *testing.T) {
	// A splice that waits for input keeps its pipe locked, and the pipe's writers sleep uninterruptibly.
	r, w, err := os.Pipe()
	must(t, err)
	defer r.Close()
	defer w.Close()
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	must(t, err)
	pipe := int(w.Fd())
	splicer := startTracer(func() {
		for err := error(unix.EINTR); errors.Is(err, unix.EINTR); {
			_, err = unix.Splice(pair[0], nil, pipe, nil, 1, 0)
		}
		_ = unix.Close(pair[0])
	})
	defer func() { must(t, errors.Join(unix.Close(pair[1]), splicer.awaitExit())) }()

	b := newBox(t)
	b.run(writer)
	sleeper := exec.Command("sh", "-c", `echo $$ >"$0/cgroup.procs"; echo >&3; while :; do printf . >&4; sleep 0.01; done`, b.cgroup)
	sleeper.ExtraFiles = []*os.File{w}
	start(t, sleeper)
	eventually(t, "it sleeps on the pipe", func() bool {
		call, _ := thread(sleeper.Process.Pid).read("syscall")
		return strings.HasPrefix(call, strconv.Itoa(unix.SYS_WRITE)+" ")
	})
	ctx, cancel := context.WithTimeout(t.Context(), 500*time.Millisecond)
	defer cancel()
	_, err = prepare(t, b.target()).Freeze(ctx)
	if !errors.Is(err, ErrBusy) || !strings.Contains(err.Error(), strconv.Itoa(sleeper.Process.Pid)) {
		t.Errorf("Freeze() = %v, want ErrBusy naming the sleeper", err)
	}
	b.wantRunning()
}

func TestTracedProcessIsRefusedAndNothingStaysFrozen(t *testing.T) {
	free, traced := newBox(t), newBox(t)
	free.run(writer)
	traced.run("exec sleep 60")
	g := prepare(t, free.target(), traced.target())
	if _, said := traced.outsider("seizer"); said != "<nil>" {
		t.Fatal(said)
	}
	if _, err := Prepare([]Target{traced.target()}); !errors.Is(err, ErrTraced) {
		t.Errorf("Prepare() = %v", err)
	}
	if _, err := g.Freeze(t.Context()); !errors.Is(err, ErrTraced) {
		t.Errorf("Freeze() = %v", err)
	}
	free.wantRunning()
}

func TestPrepareRefuses(t *testing.T) {
	b, empty := newBox(t), newBox(t)
	b.run(writer)
	for name, target := range map[string]Target{"a short id": {b.id[:12], b.first}, "another's pid": {empty.id, b.first}} {
		if _, err := Prepare([]Target{target}); err == nil {
			t.Errorf("%s was accepted", name)
		}
	}
	for wrapper, want := range map[string]string{
		"setpriv --bounding-set -sys_ptrace":                      ErrNotPermitted.Error(),
		"unshare --pid --fork":                                    "pid namespace of its own",
		`sh -c 'echo $$ >$0/cgroup.procs; exec "$@"' ` + b.cgroup: "itself runs in it",
	} {
		if _, said := b.outsider("freezer", wrapper); !strings.Contains(said, want) {
			t.Errorf("under %s: got %q, want %q", wrapper, said, want)
		}
	}
	b.wantRunning()
}

func TestDescent(t *testing.T) {
	for _, c := range []struct {
		mountRoot, cgroup string
		unknown           int
		rest              string
		ok                bool
	}{
		{"/", "/docker/a", 0, "docker/a", true},
		{"/docker/a", "/docker/a", 0, "", true},
		{"/../a", "/../a", 0, "", true},
		{"/../..", "/../a", 1, "a", true},
		{"/../..", "/../../other/a", 0, "other/a", true},
		{mountRoot: "/", cgroup: "/../a"},
		{mountRoot: "/docker/a", cgroup: "/docker/ab"},
		{mountRoot: "/../a", cgroup: "/a"},
	} {
		unknown, rest, ok := descent(c.mountRoot, c.cgroup)
		if ok != c.ok || ok && (unknown != c.unknown || rest != c.rest) {
			t.Errorf("descent(%q, %q) = %d, %q, %v", c.mountRoot, c.cgroup, unknown, rest, ok)
		}
	}
}

func BenchmarkFreezeAndThaw50Processes(b *testing.B) {
	c := newBox(b)
	for range 50 {
		c.run("exec sleep 600")
	}
	g := prepare(b, c.target())
	for b.Loop() {
		must(b, thaw(b, freeze(b, g)).Broken)
	}
}
