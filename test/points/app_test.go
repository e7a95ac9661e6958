package points

import (
	"crypto/rand"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/holdfast/holdfast/internal/fault"
	"github.com/holdfast/holdfast/internal/point"
	"github.com/holdfast/holdfast/internal/receipt"
	"github.com/holdfast/holdfast/internal/testbed"
)

// oneVolume is a service whose image and settings follow two variables.
const oneVolume = `
	services:
	  app:
	    image: ${IMAGE:-localhost/busybox}
	    network_mode: none
	    environment: {SETTING: "${SETTING:-one}"}
	    volumes: [data:/data]
	volumes: {data: {}}`

// app is a project named shop. Tests reach its volumes from the engine's host, which is quicker than an exec.
type app struct {
	*testbed.Project
	t *testing.T
}

func newApp(t *testing.T, compose string) app {
	t.Helper()
	t.Parallel()
	return appOn(t, testbed.Borrow(t), compose)
}

func appOn(t *testing.T, e *testbed.Engine, compose string) app {
	t.Helper()
	a := app{e.Project("shop"), t}
	a.Write("compose.yaml", compose)
	return a
}

// exits runs a command, asserts its status, and returns its receipt.
func (a app) exits(status int, args ...string) (r receipt.Receipt) {
	a.t.Helper()
	a.Holdfast(append([]string{"--json"}, args...)...).Exits(status).JSON(&r)
	return r
}

// do runs a command that must succeed, and agrees to whatever it asks.
func (a app) do(args ...string) receipt.Receipt {
	a.t.Helper()
	return a.exits(0, append(args, "--yes")...)
}

func (a app) refused(code fault.Code, args ...string) fault.Refusal {
	a.t.Helper()
	refusal := a.exits(3, args...).Refusals[0]
	a.equal("the refusal", string(refusal.Code), string(code))
	return refusal
}

// way returns the way out whose command or edit has the text.
func (a app) way(ways []fault.WayOut, text string) fault.WayOut {
	a.t.Helper()
	i := slices.IndexFunc(ways, func(w fault.WayOut) bool { return strings.Contains(w.Command+w.Edit, text) })
	if i < 0 {
		a.t.Fatalf("no way out has %q: %+v", text, ways)
	}
	return ways[i]
}

// shell runs a command line as Holdfast printed it.
func (a app) shell(line string) testbed.Result {
	a.t.Helper()
	return a.WithEnv("PATH", testbed.Path(a.t, "bin")+":"+os.Getenv("PATH")).Run("sh", "-ec", line)
}

func (a app) snapshot(args ...string) point.Point {
	a.t.Helper()
	return *a.do(append([]string{"snapshot"}, args...)...).RestorePoint
}

func (a app) points() (ids []string) {
	a.t.Helper()
	for _, p := range a.do("snapshots").Points {
		ids = append(ids, p.ID)
	}
	return ids
}

// restic runs stock restic with the command that `snapshots` prints.
func (a app) restic(args ...string) testbed.Result {
	a.t.Helper()
	return a.shell(strings.TrimSuffix(a.do("snapshots").Restic, "snapshots") + fault.Shell(args...))
}

// in runs a script in a service's container.
func (a app) in(service, script string) string {
	a.t.Helper()
	return a.Docker("exec", "shop-"+service+"-1", "sh", "-ec", script).Text()
}

func (a app) inspect(service, format string) string {
	a.t.Helper()
	return a.Docker("inspect", "--format", format, "shop-"+service+"-1").Text()
}

// life tells one run of a service's container from every other.
func (a app) life(service string) string {
	a.t.Helper()
	return a.inspect(service, "{{.Id}} {{.State.Running}} {{.State.StartedAt}}")
}

// data is the path of a file in the volume of that key.
func (a app) data(name string) string { return a.volume("data", name) }

func (a app) volume(key, name string) string {
	return filepath.Join(a.Engine.VolumeDir("shop_"+key), name)
}

func (a app) repository() string { return filepath.Join(a.Engine.Vault(), "owners/shop/repository") }

// fill writes a file of random bytes, and returns them.
func (a app) fill(path string, size int) string {
	a.t.Helper()
	data := make([]byte, size)
	_, _ = rand.Read(data)
	a.must(os.WriteFile(path, data, 0o644))
	return string(data)
}

const absent = "(absent)"

func (a app) holds(path, want string) {
	a.t.Helper()
	data, err := os.ReadFile(a.Path(path))
	if errors.Is(err, fs.ErrNotExist) {
		data, err = []byte(absent), nil
	}
	a.must(err)
	a.equal(path, string(data), want)
}

func (a app) equal(what string, got, want any) {
	a.t.Helper()
	if got != want {
		a.t.Fatalf("%s is %.300v, want %.300v", what, got, want)
	}
}

func (a app) must(err error) {
	a.t.Helper()
	if err != nil {
		a.t.Fatal(err)
	}
}

// killAt kills a command as soon as it has named a step.
func (a app) killAt(step string, args ...string) {
	a.t.Helper()
	command := a.StartHoldfast(append(args, "--verbose", "--yes")...)
	command.Await("step " + step)
	command.Signal(os.Kill)
	command.Wait()
}
