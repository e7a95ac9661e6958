package main

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/holdfast/holdfast/bench/internal/measure"
	"github.com/holdfast/holdfast/internal/testbed"
)

// shape is the size of a project. Each service has a volume, and the first has the files.
type shape struct{ services, files, history int }

// axes are the ways in which a project grows.
var axes = []struct {
	name, unit  string
	least, most int
	shape       func(n int) shape
}{
	{"services", "services and volumes", 1, 100, func(n int) shape { return shape{n, 10, 1} }},
	{"files", "files", 10, 1e6, func(n int) shape { return shape{1, n, 1} }},
	{"history", "restore points and generations", 1, 1000, func(n int) shape { return shape{1, 10, n} }},
}

// growth times each command on the least project of each axis, on the largest, and on one of a
// tenth of that. A command that grows no faster than its input takes at most ten times as long on the last.
func (r *rig) growth() {
	const step = 10
	for _, axis := range axes {
		if !slices.Contains(r.axes, axis.name) {
			continue
		}
		most := max(int(float64(axis.most)*r.scale), step*axis.least)
		titles := []string{"Seconds, by " + axis.unit}
		var tours []*tour
		for _, n := range []int{axis.least, most / step, most} {
			titles, tours = append(titles, fmt.Sprint(n)), append(tours, r.tour(axis.shape(n)))
		}
		measure.Header(append(titles, "last step")...)
		for i, name := range tours[0].names {
			least, tenth, full := tours[0].seconds[i], tours[1].seconds[i], tours[2].seconds[i]
			measure.Row(name, fmt.Sprintf("%.2f", least), fmt.Sprintf("%.2f", tenth), fmt.Sprintf("%.2f", full), measure.AtMost(full/tenth, step))
		}
	}
}

// tour is the life of one project, through every command, on engines of its own.
type tour struct {
	*rig
	size    shape
	app     app
	names   []string
	seconds []float64
}

func (t *tour) note(name string, seconds float64) {
	t.names, t.seconds = append(t.names, name), append(t.seconds, seconds)
}

// time runs a command, and calls it by its words, or by the name before a colon.
func (t *tour) time(command string, more ...string) {
	name, words, named := strings.Cut(command, ": ")
	if !named {
		name, words = "`"+command+"`", command
	}
	t.note(name, t.holdfast(t.app.Project, slices.Concat(strings.Fields(words), more, []string{"--yes"})...))
}

// write makes the Compose file. The first volume has the given key.
func (t *tour) write(key string) {
	var services, volumes strings.Builder
	for i := range t.size.services {
		if i > 0 {
			key = fmt.Sprint("v", i)
		}
		fmt.Fprintf(&services, "  s%d: {image: %s, network_mode: none, volumes: [%s:/data]}\n", i, testbed.Busybox, key)
		fmt.Fprintf(&volumes, "  %s: {x-holdfast: {class: data}}\n", key)
	}
	t.app.Write("compose.yaml", "services:\n"+services.String()+"volumes:\n"+volumes.String())
}

func (t *tour) volume(key string) string {
	return t.engine.VolumeDir(filepath.Base(t.app.Dir) + "_" + key)
}

func (r *rig) tour(size shape) *tour {
	t := &tour{rig: newRig(r.t, r.settings), size: size}
	defer t.engine.Destroy()
	t.app = app{Project: t.project()}
	t.app.Setenv("HOLDFAST_PASSWORD", password)
	t.write("data")
	t.time("first `up`: up --new")
	t.app.volume = t.volume("data")
	t.writeFiles(t.app.volume, t.size.files, 1)
	for i := 1; i < size.services; i++ {
		t.writeFiles(t.volume(fmt.Sprint("v", i)), t.size.files, 1)
	}
	t.rest()
	t.time("first `snapshot`: snapshot --name first")
	t.age(t.app, t.size.history-1)
	t.everyday()
	t.copies()
	t.ending()
	return t
}

func (t *tour) everyday() {
	t.writeFiles(t.app.volume, t.size.files, 100)
	t.rest()
	t.time("later `snapshot`: snapshot --name later")
	for _, command := range []string{"plan", "status", "no-op `up`: up", "doctor", "snapshots", "diff first", "diff first later", "verify"} {
		t.time(command)
	}
	t.time("`up --force-recreate` of one service: up --force-recreate s0")
	t.time("up --force-recreate")
	t.time("rollback")
	t.time("restore first")
	t.time("prune")
}

func (t *tour) copies() {
	target := t.folder()
	t.time("`restore --target`: restore later --target", target)
	t.check(os.RemoveAll(target))
	t.time("dev up --clone")
	t.time("dev down --volumes --no-restore-point")
	t.time("rehearse")
	t.time("`seal`: seal s0 --tag sealed")

	destination := filepath.Join(t.folder(), "destination")
	t.time("first `push`: push", destination)
	t.time("`push` of nothing new: push", destination)
	t.time("`verify DEST`: verify", destination)
	t.away(func(other *rig) {
		there := t.app.On(other.engine).WithEnv("XDG_STATE_HOME", other.folder())
		t.note("`pull --all`", t.holdfast(there, "pull", "--all", destination))
		t.note("`restore` on an empty engine", t.holdfast(there, "restore", "--yes"))
	})
	t.time("`prune --from`: prune --keep 1 --from", destination)
}

func (t *tour) away(visit func(other *rig)) {
	other := newRig(t.t, t.settings)
	defer other.engine.Destroy()
	visit(other)
}

func (t *tour) ending() {
	t.write("renamed")
	t.time("mv")
	t.time("down")
	t.time("`up` after it: up")
	t.time("eject")
	t.note("plain Compose's `up --force-recreate`", seconds(t.app.Compose("up", "--detach", "--force-recreate")))
	t.time("adopt")
	t.time("`up` after that: up")
	t.away(func(other *rig) { t.time("`move`: move --to", other.engine.Host()) })
	t.time("`rm`: rm renamed")
}
