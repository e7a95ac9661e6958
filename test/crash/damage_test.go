package crash

import (
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/holdfast/holdfast/internal/engine"
	"github.com/holdfast/holdfast/internal/fault"
	"github.com/holdfast/holdfast/internal/guard"
	"github.com/holdfast/holdfast/internal/ledger"
	"github.com/holdfast/holdfast/internal/plan"
	"github.com/holdfast/holdfast/internal/testbed"
)

func (a *app) ledgerFile(name string) string {
	return filepath.Join(ledger.Vault(a.vault).Folder("shop"), "ledger", name)
}

func (a *app) gateFile() string {
	return filepath.Join(a.Engine.VolumeDir(engine.GuardVolume("shop")), guard.GateFile)
}

func tear(path string) error { return os.Truncate(path, 40) }

// follow runs one of a refusal's ways out, as it is printed.
func (a *app) follow(refusal fault.Refusal, way int) {
	a.t.Helper()
	a.WithEnv("PATH", testbed.Path(a.t, "bin")+":"+os.Getenv("PATH")).Run("sh", "-c", refusal.WaysOut[way].Command).OK()
}

// The tests of package ledger damage each file in each way. These follow the refusals to their end.
func TestDamagedLedgerIsRefusedAndMended(t *testing.T) {
	t.Parallel()
	a := deployed(t, testbed.Borrow(t))
	a.Holdfast("snapshot", "--name", "early").OK()
	volume := "volume-" + plan.Named("shop_data").ID() + ".rec"
	for _, c := range []struct {
		file   string
		damage func(string) error
		code   fault.Code
	}{
		{volume, tear, fault.Damaged},
		{volume, os.Remove, fault.NotEnrolled},
		{"owner.rec", os.Remove, fault.Damaged},
		{"@fence.rec", os.Remove, fault.Damaged},
		{"plan-N.rec", tear, fault.Damaged},
		{"journal-N.rec", os.Remove, fault.Damaged},
	} {
		t.Logf("======== %s", c.file)
		a.write()
		a.must(c.damage(a.ledgerFile(strings.Replace(c.file, "N", strconv.FormatUint(a.book().Owner.Generation, 10), 1))))
		a.nextVersion()
		a.proxy.reset(nil)
		refusal := a.refusal(a.Holdfast("up", "--json"), c.code)
		if calls := a.proxy.seen(); len(calls) > 0 {
			t.Fatalf("the refused command made the calls %q", calls)
		}
		a.follow(refusal, 0)
		a.up()
	}
	a.Holdfast("snapshots").OK("early")
}

func TestDamagedIdentityAndMemoryAreRefusedAndMended(t *testing.T) {
	t.Parallel()
	a := deployed(t, testbed.Borrow(t))
	a.must(tear(ledger.Vault(a.vault).IdentityFile()))
	a.follow(a.refusal(a.Holdfast("up", "--json"), fault.Damaged), 0)
	a.follow(a.refusal(a.Holdfast("up", "--json"), fault.VaultChanged), 1)
	a.up()

	a.must(tear(a.memoryFile()))
	a.follow(a.refusal(a.Holdfast("up", "--json"), fault.Damaged), 0)
	a.up()
}

func (a *app) memoryFile() string {
	a.t.Helper()
	files, err := filepath.Glob(filepath.Join(a.Home, ".local/state/holdfast/*.rec"))
	if len(files) != 1 {
		a.t.Fatalf("want one file of the client's, got %v: %v", files, err)
	}
	return files[0]
}

func TestDamagedGateAdmitsNothingUntilItIsWrittenAgain(t *testing.T) {
	t.Parallel()
	a := deployed(t, testbed.Borrow(t))
	for _, damage := range []func(string) error{tear, os.Remove} {
		a.must(damage(a.gateFile()))
		a.Docker("update", "--restart", "no", "shop-db-1").OK()
		a.Docker("restart", "shop-db-1").OK()
		a.Docker("wait", "shop-db-1").Prints(strconv.Itoa(guard.ExitRefused))
		a.up()
	}
}
