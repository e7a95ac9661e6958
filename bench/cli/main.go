// Command cli measures Holdfast through its command line, beside restic, borg
// and plain Compose, on private engines. It needs root, and `make build`.
package main

import (
	"flag"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/holdfast/holdfast/bench/internal/dataset"
	"github.com/holdfast/holdfast/internal/testbed"
)

type settings struct {
	parts, sets, disks []string
	axes               []string
	scale              float64
	rounds, services   int
	restic             string
	verbose            bool
}

// roundsOr returns the rounds that were asked for, or a part's own default.
func (s settings) roundsOr(standard int) int {
	if s.rounds > 0 {
		return s.rounds
	}
	return standard
}

func (s settings) wants(part string) bool { return slices.Contains(s.parts, part) }

// choose defines a flag that takes some of the known words.
func choose(into *[]string, name, usage, standard string, known ...string) {
	*into = strings.Split(standard, ",")
	flag.Func(name, fmt.Sprintf("%s, from %s (default %s)", usage, strings.Join(known, ","), standard), func(text string) error {
		*into = strings.Split(text, ",")
		for _, word := range *into {
			if !slices.Contains(known, word) {
				return fmt.Errorf("%q is not known", word)
			}
		}
		return nil
	})
}

func main() {
	var s settings
	var sets []string
	parts := []string{"commands", "points", "downtime", "offhost", "move", "memory", "scale"}
	for _, r := range dataset.Recipes {
		sets = append(sets, r.Name)
	}
	choose(&s.parts, "only", "what to measure", strings.Join(parts, ","), parts...)
	choose(&s.axes, "axes", "what grows in the part called scale", "services,files,history", "services", "files", "history")
	choose(&s.sets, "sets", "data sets", "pg,pgtext,small,media", sets...)
	choose(&s.disks, "fs", "file systems: that of $TMPDIR, or a loop file in it", "native,xfs", "native", "xfs")
	flag.Float64Var(&s.scale, "scale", 1, "multiplies the size of all data")
	flag.IntVar(&s.rounds, "rounds", 0, "turns that each contender takes (default 1 for points and offhost, 3 for downtime and move, 9 for commands)")
	flag.IntVar(&s.services, "services", 50, "services and volumes in the large project")
	flag.StringVar(&s.restic, "restic", "restic", "the restic program")
	flag.BoolVar(&s.verbose, "v", false, "print each of Holdfast's commands, with the times of its steps")
	flag.Parse()
	if s.scale <= 0 || s.rounds < 0 || s.services < 2 || flag.NArg() > 0 {
		flag.Usage()
		os.Exit(2)
	}
	if err := testbed.Run(s.run); err != nil {
		fmt.Fprintln(os.Stderr, "cli:", err)
		os.Exit(1)
	}
}

func (s settings) run(t testbed.T) {
	native := newRig(t, s)
	shell := native.project()
	fmt.Printf("Scale %g; %s; %s.\n", s.scale, shell.Run(s.restic, "version").Text(), shell.Run("borg", "--version").Text())
	if s.wants("commands") {
		native.commands()
	}
	if s.wants("points") || s.wants("downtime") || s.wants("offhost") || s.wants("move") {
		s.runSets(native)
	}
	if s.wants("memory") {
		native.memory()
	}
	if s.wants("scale") {
		native.growth()
	}
}

func (s settings) runSets(native *rig) {
	var rigs []*rig
	if slices.Contains(s.disks, "native") {
		rigs = append(rigs, native)
	}
	if slices.Contains(s.disks, "xfs") {
		rigs = append(rigs, newRig(native.t, s).onXFS())
	}
	for _, recipe := range dataset.Recipes {
		if !slices.Contains(s.sets, recipe.Name) {
			continue
		}
		set := recipe.Make(native.t, native.project(), s.scale)
		for _, r := range rigs {
			if s.wants("points") {
				r.points(set)
			}
			if s.wants("offhost") && r == rigs[0] { // reflinks play no part
				r.offhost(set)
			}
			if s.wants("downtime") {
				r.downtime(set)
			}
			if s.wants("move") && r == native {
				r.move(set)
			}
		}
		set.Remove()
	}
}
