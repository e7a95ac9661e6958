package power

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"syscall"
	"testing"
	"time"

	"github.com/holdfast/holdfast/internal/agent"
	"github.com/holdfast/holdfast/internal/agent/server"
	"github.com/holdfast/holdfast/internal/ledger"
	"github.com/holdfast/holdfast/internal/plan"
	"github.com/holdfast/holdfast/internal/testbed/power"
	"github.com/holdfast/holdfast/internal/wire"
	"github.com/holdfast/holdfast/store"
)

// agentRoot makes this program an agent, with that folder for its container.
const agentRoot = "POWER_TEST_AGENT_ROOT"

func TestMain(m *testing.M) {
	root := os.Getenv(agentRoot)
	if root == "" {
		os.Exit(m.Run())
	}
	err := syscall.Chroot(root)
	if err == nil {
		err = server.Serve(os.Stdin, os.Stdout, time.Minute)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

var data = plan.Named("shop_data")

// worker is an agent that has a lease, and the volume data on a disk.
type worker struct {
	*wire.Client
	vault ledger.Vault
	lease ledger.Lease
	disk  *power.Disk
}

func startWorker(t *testing.T, stored files) worker {
	root := t.TempDir()
	w := worker{vault: ledger.Vault(root + agent.VaultDir), disk: power.Watch(t, stored.write(t, root+agent.Path(data)))}
	self, err := os.Executable()
	ok(t, err)
	cmd := exec.Command(self)
	cmd.Env, cmd.Stderr = append(os.Environ(), agentRoot+"="+root), os.Stderr
	in, err := cmd.StdinPipe()
	ok(t, err)
	out, err := cmd.StdoutPipe()
	ok(t, err)
	ok(t, cmd.Start())
	t.Cleanup(func() { ok(t, errors.Join(in.Close(), cmd.Wait())) })
	w.Client = wire.Dial(out, in)
	w.lease, err = w.vault.Begin(t.Context(), "shop")
	ok(t, err)
	return w
}

func TestWhatAnAgentDidToAVolumeSurvives(t *testing.T) {
	w := startWorker(t, files{"old/rows": "moved away", "kept": "kept"})
	ok(t, agent.Empty.Do(t.Context(), w.Client, agent.Under(w.lease, plan.Place{Source: data, Path: "old"})))
	survives(t, w.disk, files{"kept": "kept"})
	ok(t, agent.Touch.Do(t.Context(), w.Client, agent.Under(w.lease, plan.Place{Source: data, Path: "new"})))
	survives(t, w.disk, files{"kept": "kept", "new": ""})
	files{"new": "by the engine"}.write(t, w.disk.Dir)
	ok(t, agent.Sync.Do(t.Context(), w.Client, data))
	survives(t, w.disk, files{"kept": "kept", "new": "by the engine"})
}

// A repeat believes the name of the move's folder, so that name must never be ahead of the files.
func TestAMoveInsideAVolumeSurvives(t *testing.T) {
	w := startWorker(t, files{"from/rows": "committed", "to/other": "other"})
	move := agent.Move{From: plan.Place{Source: data, Path: "from"}, To: plan.Place{Source: data, Path: "to"}, ID: "id"}
	ok(t, agent.Relocate.Do(t.Context(), w.Client, agent.Under(w.lease, move)))
	moved := files{"to/rows": "committed", "to/other": "other"}
	survives(t, w.disk, moved)
	if _, err := os.Stat(w.disk.Lose() + "/.holdfast-placed-id"); err != nil {
		t.Fatalf("after a power loss the move would be made again: %v", err)
	}
	for dir := range w.disk.Outages() {
		found := filesIn(t, dir)
		_, gathered := os.Stat(dir + "/.holdfast-gathered-id")
		_, placed := os.Stat(dir + "/.holdfast-placed-id")
		if gathered == nil && found["from/rows"] != "" || placed == nil && !maps.Equal(found, moved) {
			t.Fatalf("after a power loss the move is further on than its files %q", found)
		}
	}
}

func TestAnAgentWithAnOldLeaseChangesNoVolume(t *testing.T) {
	w := startWorker(t, volume)
	_, err := w.vault.Begin(t.Context(), "shop")
	ok(t, err)
	err = agent.Empty.Do(t.Context(), w.Client, agent.Under(w.lease, plan.Place{Source: data}))
	if got := filesIn(t, w.disk.Dir); !errors.Is(err, store.ErrStaleFence) || !maps.Equal(got, volume) {
		t.Fatalf("an old lease got %v, and left %q", err, got)
	}
}
