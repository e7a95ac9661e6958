package crash

import (
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/holdfast/holdfast/internal/fault"
	"github.com/holdfast/holdfast/internal/host"
	"github.com/holdfast/holdfast/internal/receipt"
	"github.com/holdfast/holdfast/internal/testbed"
)

// rival returns a second client of the same project, with its own connection.
func (a *app) rival() *app {
	other := *a
	other.connect()
	return &other
}

func (a *app) refusal(r testbed.Result, code fault.Code) fault.Refusal {
	a.t.Helper()
	var out receipt.Receipt
	if r.Exits(exitRefused).JSON(&out); out.Refusals[0].Code != code {
		a.t.Fatalf("want the refusal %s:\n%v", code, r)
	}
	return out.Refusals[0]
}

// records returns every file of the ledger and the gate.
func (a *app) records() map[string]string {
	a.t.Helper()
	files := map[string]string{}
	for _, dir := range []string{a.ledgerFile(""), a.gateFile()} {
		a.must(filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
			if err == nil && !entry.IsDir() {
				files[path] = a.Read(path)
			}
			return err
		}))
	}
	return files
}

func TestSecondClientNamesTheHolderAndWaits(t *testing.T) {
	t.Parallel()
	a := deployed(t, testbed.Borrow(t))
	a.nextVersion()
	first, b := a.hold(step("stopped"), "up"), a.rival()
	before := a.records()

	r := b.Holdfast("down", "--lock-timeout", "300ms", "--json")
	machine, _ := os.Hostname()
	holder := fmt.Sprintf("`holdfast up` (pid %d on %s", first.Pid(), machine)
	if refusal := a.refusal(r, fault.Locked); !strings.Contains(refusal.Cause, holder) || !r.Says("Waiting up to 300ms for "+holder) {
		t.Fatalf("the holder is not named:\n%v", r)
	}
	if calls := b.proxy.seen(); len(calls) > 0 || !maps.Equal(before, a.records()) {
		t.Fatalf("the refused client changed a record, or made the calls %q", calls)
	}

	patient := b.StartHoldfast("snapshot")
	patient.Await("Waiting up to")
	first.resume().OK()
	patient.Wait().OK()
	a.wantRunning(a.version)
	a.wantSettled()
}

// overtake stops a client at a moment, lets another deploy, and wakes the first.
func (a *app) overtake(at moment, loseLock func(), args ...string) {
	a.t.Helper()
	a.nextVersion()
	sleeper := a.hold(at, args...)
	a.writeIfRunning()
	sleeper.Signal(syscall.SIGSTOP)
	loseLock()
	a.nextVersion()
	a.rival().up()

	before, calls := a.records(), a.proxy.seen()
	sleeper.Signal(syscall.SIGCONT)
	wantUncertain(at, sleeper.resume())
	if late := a.proxy.seen()[len(calls):]; len(late) > 0 || !maps.Equal(before, a.records()) {
		a.t.Fatalf("the client that woke changed a record, or made the calls %q", late)
	}
	a.wantRunning(a.version)
	a.wantSettled()
}

func TestWokenClientChangesNothing(t *testing.T) {
	t.Parallel()
	a := deployed(t, testbed.Borrow(t))
	for _, at := range a.ofRedeploy(step("stopping"), step("replacing"), call("create db"), step("created")) {
		a.overtake(at, a.killAgents, "up") // as they would end by themselves, only sooner
	}
	a.overtake(step("point-saved"), a.killAgents, downVolumes...)
}

func TestSilentClientLosesItsLockByItself(t *testing.T) {
	t.Parallel()
	deployed(t, testbed.Borrow(t)).overtake(step("stopped"), func() {}, "up")
}

func TestAbandonedHelperIsSweptAway(t *testing.T) {
	a := deployed(t, testbed.Borrow(t))
	a.nextVersion()
	a.hold(call("create "+helper), "up").kill()
	if left := a.containers(host.RoleWorker); len(left) != 1 || left[0].State != "created" {
		t.Fatalf("want one helper that was never started, got %+v", left)
	}
	t.Parallel() // only now, so that it grows old enough to be nobody's while the others run
	for deadline := time.Now().Add(3 * time.Minute); len(a.containers(host.RoleWorker)) > 0 && time.Now().Before(deadline); {
		if a.Holdfast("snapshot").OK(); len(a.containers(host.RoleWorker)) > 0 {
			time.Sleep(10 * time.Second)
		}
	}
	a.up()
}

func TestAbandonedHelperDoesNotPinAVolume(t *testing.T) {
	t.Parallel()
	a := deployed(t, testbed.Borrow(t))
	a.nextVersion()
	for nth := 1; nth <= 2; nth++ {
		a.hold(moment{name: "create " + helper, nth: nth, call: true}, "up").kill()
	}
	a.Holdfast(downVolumes...).OK()
	a.Docker("volume", "inspect", "shop_data").Exits(1)
}
