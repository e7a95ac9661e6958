package points

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/holdfast/holdfast/internal/fault"
	"github.com/holdfast/holdfast/internal/receipt"
	"github.com/holdfast/holdfast/internal/testbed"
)

func (a app) packs() []string {
	a.t.Helper()
	packs, err := filepath.Glob(filepath.Join(a.repository(), "data/*/*"))
	a.must(err)
	return packs
}

// rot flips a bit in the middle of a file.
func (a app) rot(path string) {
	a.t.Helper()
	data := []byte(a.Read(path))
	data[len(data)/2] ^= 1
	a.must(os.WriteFile(path, data, 0o600))
}

func TestDamageIsNamedAndNeverRestored(t *testing.T) {
	a := newApp(t, oneVolume)
	a.do("up")
	a.Write(a.data("small"), "old")
	whole, earlier := a.snapshot(), a.packs()
	a.fill(a.data("precious"), 1<<20)
	harmed := a.snapshot()
	for _, pack := range a.packs() {
		if !slices.Contains(earlier, pack) && len(a.Read(pack)) > 1<<19 {
			a.rot(pack)
		}
	}
	a.Write(a.data("precious"), "live")

	running := a.life("app")
	a.refused(fault.Damaged, "restore", "--yes")
	a.refused(fault.Damaged, "rollback", harmed.ID, "--yes")
	a.holds(a.data("precious"), "live")
	a.equal("the service", a.life("app"), running)
	a.Holdfast("restore", "--target", "out").Exits(3, "damaged")
	a.shell("ls -A out").Prints("")

	report := a.exits(1, "verify")
	affected := slices.DeleteFunc(report.Damage, func(d receipt.Damage) bool { return d.Point == "" })
	if len(affected) != 1 || affected[0].Point != harmed.ID || !strings.HasSuffix(strings.Join(affected[0].Paths, " "), "shop_data/precious") {
		t.Fatalf("verify names %+v", affected)
	}
	a.shell(a.way(report.WaysOut, "prune").Command + " --yes").OK()
	a.do("verify")

	newest := a.snapshot()
	a.rot(filepath.Join(a.repository(), "snapshots", newest.ID))
	a.refused(fault.Damaged, "restore", "--yes")
	a.do("restore", whole.ID)
	a.holds(a.data("precious"), absent)
	a.shell(a.way(a.exits(1, "verify").WaysOut, "prune").Command + " --yes").OK()
	a.restic("check", "--read-data").OK()
}

func TestKillsLeaveCommittedPointsWhole(t *testing.T) {
	a := newApp(t, oneVolume)
	a.do("up")
	// Small files share packs, so that a prune has to rewrite them.
	files := func(suffix string) (last string) {
		for _, name := range "abcdefghijklmnop" {
			last = a.fill(a.data(string(name)+suffix), 200<<10)
		}
		return last
	}
	want := files("-kept")
	files("")
	a.snapshot()
	files("")
	a.snapshot("--name", "kept")
	for _, step := range []string{"fenced", "copied-live", "frozen", "last-pass", "point-saved"} {
		files("")
		a.killAt(step, "snapshot")
	}
	a.snapshot()

	// The prune's agent dies with its client, at the first change to the packs.
	packs, prune := a.packs(), a.StartHoldfast("prune", "--keep", "1", "--verbose")
	prune.Await("step fenced")
	agent := a.Docker("ps", "--quiet", "--latest").Text()
	testbed.Eventually(t, "the prune to begin", func() bool { return !prune.Running() || !slices.Equal(a.packs(), packs) })
	prune.Signal(os.Kill)
	a.Docker("kill", agent)
	prune.Wait()

	a.do("verify")
	a.do("prune", "--keep", "1")
	a.equal("the number of points", len(a.points()), 2)
	a.restic("check", "--read-data").OK()
	a.do("restore", "kept", "--volume", "data", "--target", "out")
	a.holds("out/p-kept", want)
}
