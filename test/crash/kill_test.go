package crash

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/holdfast/holdfast/internal/guard"
	"github.com/holdfast/holdfast/internal/testbed"
)

var downVolumes = []string{"down", "--volumes", "--yes"}

// atStepsAndCalls runs a sweep over all of a command's steps, and beside it one over its calls.
func atStepsAndCalls(t *testing.T, sweep func(t *testing.T, choose func(steps, calls []moment) []moment)) {
	t.Parallel()
	t.Run("steps", func(t *testing.T) {
		t.Parallel()
		sweep(t, func(steps, _ []moment) []moment { return chosen(steps) })
	})
	t.Run("calls", func(t *testing.T) {
		t.Parallel()
		sweep(t, func(_, calls []moment) []moment { return spaced(chosen(calls)) })
	})
}

// wipe takes the engine and the client back to before the first deploy.
func (a *app) wipe() {
	a.t.Helper()
	if ids := a.Docker("ps", "-aq").Fields(); len(ids) > 0 {
		a.Docker(append([]string{"rm", "-f"}, ids...)...).OK()
	}
	if names := a.Docker("volume", "ls", "-q").Fields(); len(names) > 0 {
		a.Docker(append([]string{"volume", "rm"}, names...)...).OK()
	}
	a.must(os.RemoveAll(a.vault))
	a.must(os.RemoveAll(filepath.Join(a.Home, ".local")))
	a.token = ""
}

func TestKillFirstDeploy(t *testing.T) {
	atStepsAndCalls(t, func(t *testing.T, choose func(steps, calls []moment) []moment) {
		a := newApp(t, testbed.Borrow(t))
		for i, at := range choose(a.survey("up")) {
			for _, next := range inTurn(i, "up", "down", "up of other files") {
				a.wipe()
				command := a.hold(at, "up")
				a.writeIfRunning()
				command.kill()
				a.carryOn(next)
			}
		}
	})
}

// carryOn runs the next command after a deploy that was cut short, and ends with the app up.
func (a *app) carryOn(next string) {
	a.t.Helper()
	switch next {
	case "down":
		a.Holdfast("down").OK()
		if left := a.containers(""); len(left) > 0 {
			a.t.Fatalf("down left %+v", left)
		}
		a.wantSettled()
	case "snapshot":
		a.Holdfast("snapshot").OK()
		a.wantRunning(a.version-1, a.version)
		a.wantSettled()
	case "up of other files":
		a.nextVersion()
	}
	a.up()
}

func TestKillRedeploy(t *testing.T) {
	atStepsAndCalls(t, func(t *testing.T, choose func(steps, calls []moment) []moment) {
		a := newApp(t, testbed.Borrow(t))
		a.Setenv("COMPOSE_PROFILES", "writer")
		a.up()
		a.nextVersion()
		for i, at := range choose(a.survey("up")) {
			for _, next := range inTurn(i, "up", "snapshot", "up of other files", "down") {
				a.write()
				a.nextVersion()
				command := a.hold(at, "up")
				a.writeIfRunning()
				command.kill()
				a.carryOn(next)
				a.wantThawed()
			}
		}
	})
}

func (a *app) wantThawed() {
	a.t.Helper()
	writer, err := get[details](a, "/containers/shop-writer-1/json")
	a.must(err)
	if status := a.Read(fmt.Sprintf("/proc/%d/status", writer.State.Pid)); !strings.Contains(status, "TracerPid:\t0\n") || strings.Contains(status, "State:\tT") {
		a.t.Fatalf("the writer is still frozen:\n%s", status)
	}
}

func TestKillDownVolumes(t *testing.T) {
	atStepsAndCalls(t, func(t *testing.T, choose func(steps, calls []moment) []moment) {
		a := deployed(t, testbed.Borrow(t))
		moments := choose(a.survey(downVolumes...))
		a.Holdfast("up").OK()
		for i, at := range moments {
			for _, next := range inTurn(i, "up", "down") {
				a.write()
				a.hold(at, downVolumes...).kill()
				a.afterDownVolumes(next)
			}
		}
	})
}

// afterDownVolumes runs the next command, and ends with the app up. The data
// must be in place if the removal had not been decided, and else in a restore point.
func (a *app) afterDownVolumes(next string) {
	a.t.Helper()
	kept := next == "up" && !a.removalDecided()
	if next == "down" {
		a.Holdfast(downVolumes...).OK()
		a.wantSettled()
		if _, err := os.Stat(a.Engine.VolumeDir("shop_data")); err == nil || len(a.containers("")) > 0 {
			a.t.Fatalf("the volume or a container is still there")
		}
	}
	if !kept {
		target := filepath.Join(a.Home, "restored-"+a.token)
		a.Holdfast("restore", "--volume", "shop_data", "--target", target).OK()
		a.wantFile(filepath.Join(target, "token"), a.token)
		a.token = ""
	}
	a.up()
}

func (a *app) removalDecided() bool {
	book := a.book()
	return book.Checkpoint != nil && len(book.Checkpoint.Delete) > 0 || book.Owner.Outcome == "down"
}

func TestKillMove(t *testing.T) {
	t.Parallel()
	a := deployed(t, testbed.Borrow(t))
	file, key := composeFile, "data"
	rename := func() {
		file = strings.NewReplacer(`"`+key+":", `"`+key+"x:", " "+key+": {}", " "+key+"x: {}").Replace(file)
		key += "x"
		a.Write("compose.yaml", file)
	}
	rename()
	steps, calls := a.survey("mv")
	for _, at := range some(slices.Concat(steps, calls), step("copied"), step("replacing"), step("retiring")) {
		a.write()
		old := "shop_" + key
		rename()
		a.hold(at, "mv").kill()
		a.Holdfast("mv").OK()
		a.wantRunning(a.version)
		a.wantSettled()
		a.Docker("volume", "inspect", old).Exits(1)
	}
}

// A reboot starts the old container again, as `docker start` does here.
func TestRebootAfterAKilledMoveOrRemoval(t *testing.T) {
	t.Parallel()
	a := deployed(t, testbed.Borrow(t))
	wantRefused := func() {
		t.Helper()
		a.Docker("update", "--restart", "no", "shop-db-1").OK()
		a.Docker("start", "--attach", "shop-db-1").Exits(guard.ExitRefused, "being moved or removed")
	}
	renamed := strings.NewReplacer(`"data:`, `"moved:`, " data: {}", " moved: {}").Replace(composeFile)
	a.Write("compose.yaml", renamed)
	a.hold(step("rewritten"), "mv").kill()
	wantRefused()
	a.up()
	a.Docker("volume", "inspect", "shop_data").Exits(1)

	// The containers of a former name have a gate of their own.
	a.hold(step("replacing"), "-p", "store", "mv").kill()
	wantRefused()
	a.Holdfast("-p", "store", "up").OK()
	a.Holdfast("-p", "shop", "mv").OK()
	a.wantRunning(a.version)

	// Nothing can stop a container that has no guard, so what it wrote is kept.
	a.Compose("up", "-d", "--force-recreate").OK()
	a.hold(step("removing"), downVolumes...).kill()
	a.Docker("start", "shop-db-1").OK()
	a.write()
	a.Holdfast("down").OK("was not deleted")
	a.wantFile(a.Engine.VolumeDir("shop_moved")+"/token", a.token)
}

func TestKillRollback(t *testing.T) {
	t.Parallel()
	a := deployed(t, testbed.Borrow(t))
	good, token := a.version, a.token
	a.Holdfast("snapshot", "--name", "good").OK()
	spoil := func() {
		a.nextVersion()
		a.Holdfast("up", "--yes").OK()
		a.write()
	}
	spoil()
	rollback := []string{"rollback", "good", "--yes"}
	steps, calls := a.survey(rollback...)
	for i, at := range some(slices.Concat(steps, calls), step("point-saved"), step("gate-closed"), step("rewritten")) {
		for _, next := range inTurn(i, "snapshot", "rollback") {
			spoil()
			a.hold(at, rollback...).kill()
			if next == "rollback" {
				a.Holdfast(rollback...).OK()
			} else {
				a.Holdfast("snapshot").OK()
			}
			// The version and the data went back together, or neither did.
			if version, _ := a.running(); version == good || next == "rollback" {
				a.token = token
				a.wantRunning(good)
			} else {
				a.wantRunning(a.version)
			}
			a.wantSettled()
		}
	}
}
