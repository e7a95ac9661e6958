package main

import (
	"fmt"
	"os"
	"path/filepath"

	"github.com/holdfast/holdfast/bench/internal/dataset"
	"github.com/holdfast/holdfast/bench/internal/measure"
	"github.com/holdfast/holdfast/internal/receipt"
)

// The tools, in the order of the columns.
const (
	holdfast = iota
	restic
	cheapRestic
	borg
	tools
)

// figures holds one row of the table.
type figures [tools]measure.Series

type pointFigures struct{ first, later, full, synced, rewind, clone, megabytes figures }

// points measures taking and restoring restore points.
func (r *rig) points(set *dataset.Set) {
	var f pointFigures
	for round := range r.roundsOr(1) {
		r.pointsRound(set, round, &f)
		r.cloneRound(set, round, &f)
	}
	const speedUp, manyFilesSpeedUp, growth = 2, 4, 1.1
	incremental := float64(speedUp)
	if set.Name == "small" {
		incremental = manyFilesSpeedUp
	}
	title := fmt.Sprintf("%s (%d MB) on %s, seconds", set.Name, dataset.Bytes(r.t, set.Before)/1e6, r.fileSystem())
	measure.Header(title, "Holdfast", "restic", "restic, cheap key", "borg", "ratio", "with the cheap key")
	f.first.printSeconds("first point", speedUp)
	f.later.printSeconds("later point", incremental)
	f.full.printSeconds("full restore", speedUp)
	f.synced.printSeconds("the same, until it is on disk", speedUp)
	f.rewind.printSeconds("rewind in place", incremental)
	f.clone.print("clone; or backup and restore", "%.2f", measure.AtLeast(f.clone[restic].Over(f.clone[holdfast]), speedUp),
		fmt.Sprintf("%.2f", f.clone[cheapRestic].Over(f.clone[holdfast])))
	f.megabytes.print("repository, MB", "%.1f", measure.AtMost(f.megabytes[holdfast].Over(f.megabytes[restic]), growth), "")
}

func (f figures) print(name, verb string, ratios ...string) {
	cells := []string{name}
	for _, series := range f {
		cells = append(cells, series.Format(verb))
	}
	measure.Row(append(cells, ratios...)...)
}

func (f figures) printSeconds(name string, target float64) {
	f.print(name, "%.2f", measure.AtLeast(measure.Least(f[restic], f[borg]).Over(f[holdfast]), target),
		fmt.Sprintf("%.2f", measure.Least(f[cheapRestic], f[borg]).Over(f[holdfast])))
}

// pointsRound gives every tool a new repository, and the same folder to save.
func (r *rig) pointsRound(set *dataset.Set, round int, f *pointFigures) {
	a, scratch := r.idleApp(), r.folder()
	set.Fill(a.volume)
	all := [tools]tool{r.newHoldfast(a), r.newRestic(a.volume, scratch, false), r.newRestic(a.volume, scratch, true), r.newBorg(a.volume, scratch)}
	save := func(name string, into *figures) {
		r.rest()
		for i := range measure.Turns(round, tools) {
			r.warm(a.volume)
			into[i] = append(into[i], all[i].save(name))
			r.sync()
		}
	}
	save("first", &f.first)
	set.Change(a.volume)
	save("later", &f.later)

	for i := range measure.Turns(round, tools) {
		f.megabytes[i] = append(f.megabytes[i], float64(all[i].size())/1e6)
		extracted := filepath.Join(scratch, r.name())
		r.check(os.Mkdir(extracted, 0o755))
		r.sync()
		took := all[i].extract("later", extracted)
		f.full[i], f.synced[i] = append(f.full[i], took), append(f.synced[i], took+r.sync())
		if t, can := all[i].(rewinder); can {
			r.warm(a.volume)
			f.rewind[i] = append(f.rewind[i], t.rewind("first", extracted))
		}
		if i == holdfast {
			set.WantSame(set.After, extracted)
			set.WantSame(set.Before, a.volume)
		}
		r.check(os.RemoveAll(extracted))
	}
	r.discard(a.Project)
	r.check(os.RemoveAll(scratch))
}

// cloneRound has every tool make a second copy of a volume that it has never seen.
func (r *rig) cloneRound(set *dataset.Set, round int, f *pointFigures) {
	a, scratch := r.idleApp(), r.folder()
	set.Fill(a.volume)
	peers := [tools]tool{restic: r.newRestic(a.volume, scratch, false), cheapRestic: r.newRestic(a.volume, scratch, true)}
	r.rest()
	for i := range measure.Turns(round, borg) {
		var took float64
		if i == holdfast {
			var up receipt.Receipt
			took = seconds(a.Holdfast("dev", "up", "--clone", "--json").JSON(&up))
			set.WantSame(set.Before, r.engine.VolumeDir(up.Project+"_data"))
			a.Holdfast("dev", "down", "--volumes", "--yes", "--no-restore-point").OK()
		} else {
			into := r.folder()
			took = peers[i].save("clone") + peers[i].extract("clone", into)
			r.check(os.RemoveAll(into))
		}
		f.clone[i] = append(f.clone[i], took)
		r.sync()
	}
	r.discard(a.Project)
	r.check(os.RemoveAll(scratch))
}
