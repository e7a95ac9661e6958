package model

import (
	"embed"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

//go:embed *.pml names.h
var sources embed.FS

// verifier is Spin's search program for one configuration of the model.
type verifier struct {
	defines []string
	// optimize pays for a slower compile, which only the long search earns back.
	optimize bool
	// traces is the text of traces.h.
	traces string
	flags  []string
}

// report is what a verifier printed.
type report string

func (v verifier) run(t *testing.T) report {
	t.Helper()
	dir := t.TempDir()
	if err := os.CopyFS(dir, sources); err != nil {
		t.Fatal(err)
	}
	if err := os.WriteFile(filepath.Join(dir, "traces.h"), []byte(v.traces), 0o600); err != nil {
		t.Fatal(err)
	}
	run := func(program string, args ...string) report {
		t.Helper()
		cmd := exec.CommandContext(t.Context(), program, args...)
		cmd.Dir = dir
		out, err := cmd.CombinedOutput()
		if err != nil {
			t.Fatalf("%s: %v\n%s", cmd, err, out)
		}
		return report(out)
	}
	var args []string
	for _, d := range v.defines {
		args = append(args, "-D"+d)
	}
	run("spin", append(args, "-a", "holdfast.pml")...)
	level := "-O0"
	if v.optimize {
		level = "-O1"
	}
	run("gcc", level, "-w", "-DSAFETY", "-DNOREDUCE", "-DMEMLIM=2048", "-o", "pan", "pan.c")
	return run(filepath.Join(dir, "pan"), append([]string{"-n", "-w22"}, v.flags...)...)
}

var (
	cutShort = regexp.MustCompile(`(?i)depth too small|not completed|out of memory|MEMLIM|VECTORSZ`)
	stored   = regexp.MustCompile(`(\S+) states, stored`)
)

// clean reports whether every state was visited, and none broke a property. The
// verifier exits 0 and counts no error when it stops at a limit.
func (r report) clean() bool {
	text := string(r)
	return strings.Contains(text, "Full statespace search") && strings.Contains(text, ", errors: 0\n") &&
		stored.MatchString(text) && !cutShort.MatchString(text)
}

func (r report) violated() bool { return strings.Contains(string(r), "pan:1: assertion violated") }
