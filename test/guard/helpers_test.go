package guard

import (
	"os"
	"slices"
	"testing"

	"github.com/holdfast/holdfast/internal/guard"
	"github.com/holdfast/holdfast/internal/plan"
	"github.com/holdfast/holdfast/internal/receipt"
	"github.com/holdfast/holdfast/internal/testbed"
)

// quick is an anchor for services that start and stop fast.
const quick = `
	x-quick: &quick {image: localhost/busybox, network_mode: none, stop_grace_period: 0s}
`

func project(t *testing.T, compose string) *testbed.Project {
	t.Helper()
	t.Parallel()
	p := testbed.Borrow(t).Project("shop")
	p.Write("compose.yaml", quick+compose)
	return p
}

// at returns the volume that a service has at a path, or the zero one.
func at(r receipt.Receipt, service, target string) receipt.Volume {
	for _, v := range r.Volumes {
		if slices.ContainsFunc(v.Mounts, func(m receipt.Mount) bool { return m.Service == service && m.Target == target }) {
			return v
		}
	}
	return receipt.Volume{}
}

// wantClasses checks the class at each of service app's paths.
func wantClasses(t *testing.T, r receipt.Receipt, classes map[string]plan.Class) {
	t.Helper()
	for target, class := range classes {
		if v := at(r, "app", target); v.Class != class || v.Guarded != class.Guarded() {
			t.Errorf("%s is %q (guarded: %v), want %q", target, v.Class, v.Guarded, class)
		}
	}
}

// swap puts an empty folder in the place of one, and returns the way back.
func swap(t *testing.T, dir string) (undo func()) {
	t.Helper()
	testbed.Must(t, os.Rename(dir, dir+".away"))
	testbed.Must(t, os.Mkdir(dir, 0o755))
	return func() {
		testbed.Must(t, os.RemoveAll(dir))
		testbed.Must(t, os.Rename(dir+".away", dir))
	}
}

// wantRefused starts a stopped container behind Holdfast's back.
func wantRefused(p *testbed.Project, container string, texts ...string) {
	p.Docker("start", "--attach", container).Exits(guard.ExitRefused, texts...)
}
