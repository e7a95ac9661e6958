package crash

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/holdfast/holdfast/internal/facts"
	"github.com/holdfast/holdfast/internal/host"
	"github.com/holdfast/holdfast/internal/ledger"
	"github.com/holdfast/holdfast/internal/testbed"
)

// The db logs its version at each start. The other service goes on running
// through a redeploy, and so has to be frozen.
const composeFile = `
	services:
	  db:
	    image: localhost/busybox
	    command: [sh, -c, "echo $$VERSION >>/data/starts; exec sleep 1d"]
	    environment: {VERSION: "${VERSION}"}
	    volumes: ["data:/data", "./files:/files"]
	    network_mode: none
	    restart: unless-stopped
	    stop_grace_period: 0s
	  writer:
	    profiles: [writer]
	    image: localhost/busybox
	    volumes: ["data:/data"]
	    network_mode: none
	    stop_grace_period: 0s
	volumes:
	  data: {}
	`

// app is the project "shop", whose commands reach the engine through a proxy.
type app struct {
	*testbed.Project
	t     *testing.T
	proxy *proxy
	api   *http.Client
	vault string
	// version is what the files ask for. The tokens are what the volume and the bind should hold.
	version          int
	token, bindToken string
}

func newApp(t *testing.T, e *testbed.Engine) *app {
	a := &app{Project: e.Project("shop"), t: t, vault: e.Vault(), bindToken: rand.Text()}
	socket := strings.TrimPrefix(e.Host(), "unix://")
	a.api = &http.Client{Transport: &http.Transport{DisableKeepAlives: true, DialContext: func(context.Context, string, string) (net.Conn, error) {
		return net.Dial("unix", socket)
	}}}
	a.Write("compose.yaml", composeFile)
	a.Write("files/token", a.bindToken)
	a.Setenv("HOLDFAST_SETTLE", "1ms")
	a.nextVersion()
	a.connect()
	return a
}

// connect gives the app a proxy of its own.
func (a *app) connect() {
	x := &proxy{subject: a.subject}
	x.Link = testbed.NewLink(a.t, a.Engine, filepath.Join(a.Home, rand.Text()[:4]+".sock"), x.watch)
	a.proxy, a.Project = x, a.WithEnv("DOCKER_HOST", x.Host)
}

// deployed returns an app that is up, with data.
func deployed(t *testing.T, e *testbed.Engine) *app {
	a := newApp(t, e)
	a.Holdfast("up").OK()
	a.write()
	return a
}

func (a *app) must(err error) {
	a.t.Helper()
	testbed.Must(a.t, err)
}

func (a *app) nextVersion() {
	a.version++
	a.Write(".env", fmt.Sprintf("VERSION=%d\n", a.version))
}

// get asks the engine directly, which is much quicker than its command line.
func get[T any](a *app, path string) (value T, err error) {
	reply, err := a.api.Get("http://engine" + path)
	if err != nil {
		return value, err
	}
	defer reply.Body.Close()
	if reply.StatusCode != http.StatusOK {
		return value, fmt.Errorf("%s: %s", path, reply.Status)
	}
	return value, json.NewDecoder(reply.Body).Decode(&value)
}

type summary struct {
	ID, State string
	Names     []string
	Labels    map[string]string
}

type details struct {
	Name   string
	State  struct{ Pid int }
	Config struct{ Env []string }
}

// subject names a container by its job, which is the same in every run.
func (a *app) subject(idOrName string) string {
	if found, err := get[details](a, "/containers/"+idOrName+"/json"); err == nil {
		idOrName = found.Name
	}
	for _, job := range []string{"holdfast-keeper", "-db-", "-writer-"} {
		if strings.Contains(idOrName, job) {
			return strings.Trim(strings.TrimPrefix(job, "holdfast"), "-")
		}
	}
	return helper
}

// containers returns those with a role; the app's own have none.
func (a *app) containers(role string) []summary {
	a.t.Helper()
	all, err := get[[]summary](a, "/containers/json?all=1")
	a.must(err)
	return slices.DeleteFunc(all, func(c summary) bool { return c.Labels[facts.LabelRole] != role })
}

// db returns the running db's version, and the root of its files as it sees them.
// The version is 0 if none runs.
func (a *app) db() (version int, root string) {
	found, err := get[details](a, "/containers/shop-db-1/json")
	if err != nil || found.State.Pid == 0 {
		return 0, ""
	}
	for _, variable := range found.Config.Env {
		if text, ok := strings.CutPrefix(variable, "VERSION="); ok {
			version, _ = strconv.Atoi(text)
		}
	}
	return version, fmt.Sprintf("/proc/%d/root", found.State.Pid)
}

// write puts a new token into the volume, through the running db's mount.
func (a *app) write() {
	a.t.Helper()
	_, root := a.running()
	a.token = rand.Text()
	a.must(os.WriteFile(root+"/data/token", []byte(a.token), 0o644))
}

// writeIfRunning is the app's last write before a fault.
func (a *app) writeIfRunning() {
	a.t.Helper()
	if version, _ := a.db(); version != 0 {
		a.write()
	}
}

// running waits until the db has passed its guard and logged its start.
func (a *app) running() (version int, root string) {
	a.t.Helper()
	if version, root = a.db(); version == 0 {
		a.t.Fatalf("the db is not running: %+v", a.containers(""))
	}
	testbed.Eventually(a.t, "the db's own command", func() bool {
		command, _ := os.ReadFile(strings.TrimSuffix(root, "root") + "cmdline")
		return strings.HasPrefix(string(command), "sleep")
	})
	return version, root
}

func (a *app) wantFile(path, want string) {
	a.t.Helper()
	if got, err := os.ReadFile(path); string(got) != want {
		a.t.Fatalf("%s holds %q, want %q: %v", path, got, want, err)
	}
}

// wantRunning asserts that one of the versions runs on the data, and that no
// version ever started on what a later one had used.
func (a *app) wantRunning(versions ...int) {
	a.t.Helper()
	version, root := a.running()
	if !slices.Contains(versions, version) {
		a.t.Fatalf("version %d is running, want one of %v", version, versions)
	}
	a.wantFile(root+"/data/token", a.token)
	a.wantFile(root+"/files/token", a.bindToken)
	starts := strings.Fields(a.Read(root + "/data/starts"))
	if !slices.IsSortedFunc(starts, func(x, y string) int { return strings.Compare(fmt.Sprintf("%9s", x), fmt.Sprintf("%9s", y)) }) {
		a.t.Fatalf("the versions started in the order %v", starts)
	}
}

func (a *app) book() *ledger.Book {
	a.t.Helper()
	view, err := ledger.Vault(a.vault).Read("shop")
	a.must(err)
	return view.Book("shop")
}

// wantSettled asserts that nothing is half done or left over.
func (a *app) wantSettled() {
	a.t.Helper()
	book := a.book()
	if book.Unsettled() || book != nil && book.Damage != "" {
		a.t.Fatalf("the ledger is not settled: %+v", book)
	}
	for _, c := range a.containers("") {
		if c.State != "running" || !strings.HasPrefix(c.Names[0], "/shop-") {
			a.t.Fatalf("container %s is left over, and is %s", c.Names[0], c.State)
		}
	}
	keepers := a.containers(host.RoleKeeper)
	if want := min(len(book.Live()), 1); len(keepers) != want || want == 1 && keepers[0].State != "running" {
		a.t.Fatalf("want %d running keeper, got %+v", want, keepers)
	}
	testbed.Eventually(a.t, "the helpers to go", func() bool { return len(a.containers(host.RoleWorker)) == 0 })
}

// up asserts that a plain `up` brings the files' version onto the data.
func (a *app) up() {
	a.t.Helper()
	a.Holdfast("up").OK()
	a.wantRunning(a.version)
	a.wantSettled()
}
