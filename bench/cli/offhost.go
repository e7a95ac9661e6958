package main

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/holdfast/holdfast/bench/internal/dataset"
	"github.com/holdfast/holdfast/bench/internal/measure"
	"github.com/holdfast/holdfast/internal/agent"
	"github.com/holdfast/holdfast/internal/receipt"
	"github.com/holdfast/holdfast/internal/testbed"
)

// The ways to copy, in the order of the columns.
const (
	onHost = iota
	throughEngine
	resticCopy
	copiers
)

type copyFigures [copiers]measure.Series

// offhost measures push and pull beside `restic copy`, which reads the same repositories.
func (r *rig) offhost(set *dataset.Set) {
	var first, later, pull copyFigures
	for round := range r.roundsOr(1) {
		r.offhostRound(set, round, &first, &later, &pull)
	}
	title := fmt.Sprintf("%s (%d MB) to and from a folder on %s, seconds", set.Name, dataset.Bytes(r.t, set.Before)/1e6, r.fileSystem())
	measure.Header(title, "Holdfast", "through the engine", "restic copy", "ratio", "through the engine")
	first.print("first push")
	later.print("later push")
	pull.print("pull into an empty vault")
}

func (f copyFigures) print(name string) {
	const speedUp = 2
	measure.Row(name, f[onHost].Format("%.2f"), f[throughEngine].Format("%.2f"), f[resticCopy].Format("%.2f"),
		measure.AtLeast(f[resticCopy].Over(f[onHost]), speedUp), fmt.Sprintf("%.2f", f[resticCopy].Over(f[throughEngine])))
}

func (r *rig) offhostRound(set *dataset.Set, round int, first, later, pull *copyFigures) {
	a, scratch := r.idleApp(), r.folder()
	a.Setenv("HOLDFAST_PASSWORD", password)
	a.Setenv("RESTIC_PASSWORD", password)
	a.Setenv("RESTIC_FROM_PASSWORD", password)
	dest := func(i int) string { return filepath.Join(scratch, fmt.Sprint("destination", i)) }
	// Each destination gets the same kind of key, and the image, before the clock starts.
	a.Holdfast("snapshot").OK()
	for i := range copiers {
		a.Holdfast("push", dest(i)).OK()
	}
	push := func(name string, into *copyFigures) {
		r.rest()
		var taken receipt.Receipt
		a.Holdfast("snapshot", "--name", name, "--json").JSON(&taken)
		r.warm(a.vault())
		for i := range measure.Turns(round, copiers) {
			if i == resticCopy {
				vault := a.WithEnv("RESTIC_FROM_PASSWORD", strings.TrimSpace(a.Read(filepath.Join(a.vault(), agent.PasswordFile))))
				into[i] = append(into[i], r.resticCopy(vault, filepath.Join(a.vault(), agent.RepositoryDir), dest(i), taken.RestorePoint.ID))
			} else {
				into[i] = append(into[i], r.transfer(a.Project, i, "push", dest(i)))
			}
			r.sync()
		}
	}
	set.Fill(a.volume)
	push("first", first)
	set.Change(a.volume)
	push("later", later)

	r.discard(a.Project)
	r.warm(dest(onHost))
	for i := range measure.Turns(round, copiers) {
		if i == resticCopy {
			into := r.newRestic(scratch, scratch, true)
			pull[i] = append(pull[i], r.resticCopy(a.Project, dest(onHost), into.repository, "--tag", "name=later"))
		} else {
			pull[i] = append(pull[i], r.transfer(a.Project, i, "pull", dest(onHost)))
			extracted := r.folder()
			a.Holdfast("restore", "later", "--volume", "data", "--target", extracted).OK()
			set.WantSame(set.After, extracted)
			r.check(errors.Join(os.RemoveAll(extracted), os.RemoveAll(a.vault())))
		}
		r.sync()
	}
	r.check(os.RemoveAll(scratch))
}

func (r *rig) resticCopy(p *testbed.Project, from, to string, which ...string) float64 {
	return seconds(p.Run(r.restic, append([]string{"copy", "--quiet", "--from-repo", from, "--repo", to}, which...)...))
}

// transfer runs a push or a pull. Through the engine, the client cannot see the vault, as from another machine.
func (r *rig) transfer(p *testbed.Project, way int, args ...string) float64 {
	if way == onHost {
		return r.holdfast(p, args...)
	}
	return seconds(p.HoldfastApart(args...))
}
