package main

import (
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/holdfast/holdfast/bench/internal/dataset"
	"github.com/holdfast/holdfast/bench/internal/measure"
)

// on returns the same app, for a user of another rig's engine.
func (a servedApp) on(r *rig) servedApp {
	return servedApp{app{a.On(r.engine), r.engine.VolumeDir(filepath.Base(a.Dir) + "_data")}, a.port}
}

// move measures the longest wait of a client that follows an app to an engine that has none of its data.
func (r *rig) move(set *dataset.Set) {
	from, to := r, newRig(r.t, r.settings)
	defer to.engine.Destroy()
	plain, guarded := r.serve(set, 7001), r.serve(set, 7002)
	guarded.Holdfast("adopt").OK()
	guarded.Holdfast("up").OK()
	r.rest()

	var ours, theirs measure.Series
	gap := func(a servedApp, act func()) float64 {
		r.sync()
		return float64(from.longestWait(a.port, set.Load, act, to)) / float64(time.Millisecond)
	}
	contenders := []func(){
		func() {
			ours = append(ours, gap(guarded, func() { r.holdfast(guarded.Project, "move", "--to", to.engine.Host()) }))
			guarded.Holdfast("down", "--volumes", "--yes", "--no-restore-point").OK()
			r.check(os.RemoveAll(guarded.vault()))
			guarded = guarded.on(to)
		},
		func() {
			scratch, there := r.folder(), plain.on(to)
			backups := r.newRestic(plain.volume, scratch, false)
			backups.save("first")
			there.Compose("create").OK()
			theirs = append(theirs, gap(plain, func() {
				plain.Compose("stop").OK()
				backups.save("last")
				backups.extract("last", there.volume)
				there.Compose("start").OK()
			}))
			plain.Compose("down", "--volumes").OK()
			r.check(os.RemoveAll(scratch))
			plain = there
		},
	}
	for round := range r.roundsOr(3) {
		for i := range measure.Turns(round, len(contenders)) {
			contenders[i]()
		}
		from, to = to, from
	}
	const share = 0.2
	measure.Header(fmt.Sprintf("%s on %s, milliseconds of downtime", set.Name, r.fileSystem()), "Holdfast", "beside", "ratio")
	measure.Row("move", ours.Format("%.0f"), "stop, restic backup, restic restore, start"+theirs.Format(": %.0f"), measure.AtMost(ours.Over(theirs), share))
	r.discard(plain.on(r).Project, guarded.on(r).Project)
}
