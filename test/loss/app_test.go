package loss

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/holdfast/holdfast/internal/facts"
	"github.com/holdfast/holdfast/internal/fault"
	"github.com/holdfast/holdfast/internal/receipt"
	"github.com/holdfast/holdfast/internal/testbed"
)

const (
	busybox = testbed.Busybox
	sqlite  = testbed.SQLite
)

// app is a project, and a user who does what Holdfast says.
type app struct {
	*testbed.Project
	t *testing.T
}

// shop returns an empty project of that name, on an engine of its own.
func shop(t *testing.T) app {
	t.Parallel()
	return on(t, testbed.Borrow(t))
}

func on(t *testing.T, engine *testbed.Engine) app {
	a := app{engine.Project("shop"), t}
	a.Setenv("PATH", testbed.Path(t, "bin")+":"+os.Getenv("PATH"))
	return a
}

func (a app) in(dir string) app { return app{a.In(dir), a.t} }

// service is one entry under services:. Each setting is a line of YAML.
func service(name, image, mounts string, settings ...string) string {
	lines := append([]string{"image: " + image, "network_mode: none", "volumes: [" + mounts + "]"}, settings...)
	return "  " + name + ":\n    " + strings.Join(lines, "\n    ") + "\n"
}

// runs is the setting for a service that runs a script, and then idles.
func runs(script string) string {
	return fmt.Sprintf("command: [sh, -ec, %q]", strings.ReplaceAll(script, "$", "$$")+"; exec idle")
}

// define writes compose.yaml.
func (a app) define(volumes string, services ...string) {
	a.Write("compose.yaml", "services:\n"+strings.Join(services, "")+"volumes: {"+volumes+"}\n")
}

// mount defines one service, app, with these mounts and volumes.
func (a app) mount(mounts, volumes string, settings ...string) {
	a.define(volumes, service("app", busybox, mounts, settings...))
}

func (a app) appendTo(file, text string) { a.Write(file, a.Read(file)+text) }

// do runs a command that has to succeed.
func (a app) do(args ...string) receipt.Receipt {
	a.t.Helper()
	return a.Report(0, args...)
}

// seed deploys, and has service app write a token in a folder.
func (a app) seed(dir string) string {
	a.t.Helper()
	a.do("up")
	return a.PutToken("app", dir)
}

func (a app) has(dir, token string) {
	a.t.Helper()
	a.WantToken("app", dir, token)
}

// keeps asserts that a folder on the host holds the token.
func (a app) keeps(dir, token string) {
	a.t.Helper()
	if got := strings.TrimSpace(a.Read(filepath.Join(dir, "token"))); got != token {
		a.t.Fatalf("%s holds token %q, want %q", dir, got, token)
	}
}

func (a app) shell(script string) {
	a.t.Helper()
	a.Run("sh", "-ec", script).OK()
}

func (a app) hasVolume(name string) bool {
	return slices.Contains(a.Docker("volume", "ls", "-q").Fields(), name)
}

// inventory lists the containers with their states, and the volumes but Holdfast's own.
func (a app) inventory() string {
	return a.Run("sh", "-ec", `docker ps -a --format '{{.ID}} {{.Names}} {{.State}}' | sort
		docker volume ls --format '{{.Name}} {{.Label "`+facts.LabelRole+`"}}' | awk 'NF == 1' | sort`).Text()
}

// advice is what a command that refused or failed says to do.
type advice struct {
	app
	printed  testbed.Result
	ways     []fault.WayOut
	refusals fault.Refusals
}

// about turns to the refusal that has this subject.
func (a advice) about(subject string) advice {
	a.t.Helper()
	i := slices.IndexFunc(a.refusals, func(r fault.Refusal) bool { return r.Subject == subject })
	if i < 0 {
		a.t.Fatalf("want a refusal about %s:\n%v", subject, a.printed)
	}
	a.ways = a.refusals[i].WaysOut
	return a
}

// refuses asserts that a command refuses with a code, and leaves the engine as it was.
func (a app) refuses(code fault.Code, args ...string) advice {
	a.t.Helper()
	before := a.inventory()
	var r receipt.Receipt
	printed := a.Holdfast(append(args, "--json")...).Exits(3).JSON(&r)
	if after := a.inventory(); after != before || r.Changed {
		a.t.Fatalf("the refusal changed\n%s\ninto\n%s\n%v", before, after, printed)
	}
	i := slices.IndexFunc(r.Refusals, func(refusal fault.Refusal) bool { return refusal.Code == code })
	if i < 0 {
		a.t.Fatalf("want a refusal with code %s:\n%v", code, printed)
	}
	return advice{a, printed, r.Refusals[i].WaysOut, r.Refusals}
}

// fails asserts that a command exits 1.
func (a app) fails(args ...string) advice {
	a.t.Helper()
	var r receipt.Receipt
	printed := a.Holdfast(append(args, "--json")...).Exits(1).JSON(&r)
	return advice{a, printed, r.WaysOut, nil}
}

// follow takes the way out whose condition has these words, and agrees if it is asked.
func (a advice) follow(when string) advice {
	a.t.Helper()
	command := a.prepare(when)
	result := a.Run("sh", "-ec", command)
	if result.Exit == 3 && result.Says("no terminal to ask on") {
		result = a.Run("sh", "-ec", command+" --yes")
	}
	result.OK()
	return a
}

// answer takes a way out that settles one refusal of several, and returns the next.
func (a advice) answer(when string) advice {
	a.t.Helper()
	var r receipt.Receipt
	printed := a.Run("sh", "-ec", a.prepare(when)+" --json").Exits(3).JSON(&r)
	return advice{a.app, printed, r.Refusals[0].WaysOut, r.Refusals}
}

// prepare merges a way's edit into compose.yaml, and returns its command.
func (a advice) prepare(when string) string {
	a.t.Helper()
	i := slices.IndexFunc(a.ways, func(way fault.WayOut) bool { return strings.Contains(way.When, when) })
	if i < 0 || a.ways[i].Command == "" {
		a.t.Fatalf("want a way out with a command for %q:\n%v", when, a.printed)
	}
	way := a.ways[i]
	if way.Edit != "" {
		a.appendTo("compose.yaml", "---\n"+way.Edit+"\n")
	}
	return way.Command
}

// settled asserts that `up` has nothing left to refuse or to do.
func (a app) settled() {
	a.t.Helper()
	if r := a.do("up"); r.Changed {
		a.t.Fatalf("up still had work to do: %+v", r)
	}
}

const (
	createRows = "create table t(n); insert into t values (1), (2), (3)"
	countRows  = "select count(*) from t"
)

// putRows has service app make a SQLite database with three rows.
func (a app) putRows(file string) {
	a.t.Helper()
	a.Sh("app", fmt.Sprintf("mkdir -p %s; sqlite3 %s %q", filepath.Dir(file), file, createRows)).OK()
}

func (a app) hasRows(file string) {
	a.t.Helper()
	if got := a.SQLite("app", file, countRows); got != "3" {
		a.t.Fatalf("%s has %s rows, want 3", file, got)
	}
}

// mountAt mounts storage on a folder until the test ends.
func (a app) mountAt(dir, arguments string) {
	a.t.Helper()
	a.shell("mkdir -p " + dir + "; mount " + arguments + " " + dir)
	a.t.Cleanup(func() { a.Run("umount", "--lazy", a.Path(dir)) })
}

func mentions(lines []string, text string) bool {
	return slices.ContainsFunc(lines, func(line string) bool { return strings.Contains(line, text) })
}
