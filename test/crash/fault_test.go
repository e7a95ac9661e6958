package crash

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"testing"

	"github.com/holdfast/holdfast/internal/host"
	"github.com/holdfast/holdfast/internal/testbed"
)

// ofRedeploy returns the few moments, or with -thorough all that a redeploy has.
func (a *app) ofRedeploy(few ...moment) []moment {
	a.t.Helper()
	if !*thorough {
		return few
	}
	a.nextVersion()
	return slices.Concat(a.survey("up"))
}

// redeploys holds a redeploy at each of a few moments, or at all, and lets fault end it.
func (a *app) redeploys(few []moment, fault func(at moment, command held)) {
	a.t.Helper()
	for _, at := range a.ofRedeploy(few...) {
		a.nextVersion()
		command := a.hold(at, "up")
		a.writeIfRunning()
		fault(at, command)
		a.up()
	}
}

// wantUncertain asserts exit 4, unless the fault came before the first change or after the last.
func wantUncertain(at moment, r testbed.Result) {
	switch {
	case at == step("locked"):
		r.Exits(exitFailed)
	case at != step("done") || r.Exit != exitDone:
		r.Exits(exitUncertain, "uncertain: ", "run the command again")
	}
}

func (a *app) killAgents() {
	a.t.Helper()
	for _, c := range a.containers(host.RoleWorker) {
		a.Docker("rm", "--force", c.ID)
	}
	testbed.Eventually(a.t, "the agents to end", func() bool { return len(a.containers(host.RoleWorker)) == 0 })
}

func TestKilledAgent(t *testing.T) {
	t.Parallel()
	a := deployed(t, testbed.Borrow(t))
	a.redeploys([]moment{step("published"), step("last-pass"), call("delete db"), step("healthy")}, func(at moment, command held) {
		a.killAgents()
		wantUncertain(at, command.resume())
	})
}

func TestLostConnection(t *testing.T) {
	t.Parallel()
	a := deployed(t, testbed.Borrow(t))
	a.redeploys([]moment{call("stop db"), call("create db"), step("created"), step("committed")}, func(at moment, command held) {
		a.proxy.Cut()
		wantUncertain(at, command.resume())
		a.proxy.reset(nil)
	})
}

func TestEngineRestart(t *testing.T) {
	t.Parallel()
	a := deployed(t, testbed.NewEngine(t))
	a.redeploys([]moment{step("stopping"), call("create db"), step("started")}, func(at moment, command held) {
		a.Engine.Restart()
		wantUncertain(at, command.resume())
	})
}

func TestFullVault(t *testing.T) {
	t.Parallel()
	a := newApp(t, testbed.Borrow(t))
	disk := filepath.Join(a.Home, "disk")
	a.must(os.Mkdir(disk, 0o700))
	a.must(syscall.Mount("tmpfs", disk, "tmpfs", 0, "size=2g"))
	t.Cleanup(func() { _ = syscall.Unmount(disk, syscall.MNT_DETACH) })
	a.vault = filepath.Join(disk, "vault")
	a.Setenv("HOLDFAST_VAULT", a.vault)
	a.up()

	few := []moment{step("stopped"), step("replacing"), step("healthy")}
	a.redeploys(few, func(at moment, command held) {
		a.resize(disk, "size=16m")
		a.fill(filepath.Join(disk, "filler"))
		if r := command.resume(); r.Exit != exitDone && !r.Says("space") {
			t.Fatalf("the full disk is not named:\n%v", r)
		} else if r.Exit == exitDone { // its own caches gave way
			a.wantRunning(a.version)
			a.wantSettled()
		}
		a.wantRunning(a.version-1, a.version)
		a.must(os.Remove(filepath.Join(disk, "filler")))
		a.resize(disk, "size=2g")
	})
}

func (a *app) resize(tmpfs, size string) {
	a.t.Helper()
	a.must(syscall.Mount("", tmpfs, "", syscall.MS_REMOUNT, size))
}

func (a *app) fill(path string) {
	a.t.Helper()
	if err := os.WriteFile(path, make([]byte, 16<<20), 0o600); !errors.Is(err, syscall.ENOSPC) {
		a.t.Fatalf("the disk did not fill up: %v", err)
	}
}

func (h held) interrupt() testbed.Result {
	h.Signal(os.Interrupt)
	return h.resume()
}

func TestInterruptLeavesTheAppRunning(t *testing.T) {
	t.Parallel()
	a := deployed(t, testbed.Borrow(t))
	a.nextVersion()
	steps, calls := a.survey("up")
	for _, at := range some(slices.Concat(steps, calls), step("preparing"), call("stop db"), step("last-pass"), step("replacing"), call("delete db"), step("started")) {
		old, _ := a.running()
		a.write()
		a.nextVersion()
		if r := a.hold(at, "up").interrupt(); r.Exit != exitDone {
			r.Exits(exitFailed, "interrupted")
		}
		a.wantRunning(old, a.version)
		a.wantSettled()
	}
	a.up()
}

func TestInterruptedDownVolumesIsUndoneOrFinished(t *testing.T) {
	t.Parallel()
	a := deployed(t, testbed.Borrow(t))
	for _, at := range []moment{step("stopping"), step("point-saved")} {
		a.hold(at, downVolumes...).interrupt().Exits(exitFailed, "interrupted")
		a.wantRunning(a.version)
		a.wantSettled()
	}
	a.hold(step("removing"), downVolumes...).interrupt().OK()
	a.wantSettled()
	a.afterDownVolumes("up")
}
