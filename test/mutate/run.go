package main

import (
	"context"
	"fmt"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

// verdict is what a mutation's test made of it.
type verdict string

const (
	killed   verdict = "killed"
	survived verdict = "SURVIVED"
	// unproven is a mutation that no longer applies, or a test that is red for another reason.
	unproven verdict = "UNPROVEN"
)

// outcome is one run of a test.
type outcome struct {
	passed bool
	output string
}

// mishap matches failures that say nothing of the product: a timeout, or a test bed that broke.
var mishap = regexp.MustCompile(`panic: test timed out|still running after|test bed: |want exit 0:\s+\$ (engine|images) `)

// judge compares a test's run on the product as it is with its run on the mutant.
func judge(m mutation, before, after outcome) (_ verdict, why string) {
	says := regexp.MustCompile(m.says)
	switch {
	case !before.passed:
		return unproven, "the test does not pass without the change"
	case says.MatchString(before.output):
		return unproven, fmt.Sprintf("the test says %#q even when it passes", m.says)
	case after.passed:
		return survived, "the test still passes"
	case mishap.MatchString(after.output):
		return unproven, "the test broke down: " + mishap.FindString(after.output)
	case !says.MatchString(after.output):
		return unproven, fmt.Sprintf("the test fails, but does not say %#q", m.says)
	}
	return killed, says.FindString(after.output)
}

// runner builds each program once, with every mutation in it, and runs copies that have one switched on.
type runner struct {
	*checkout
	scratch, overlay string
	// built maps a test's folder to the programs that it needs, its own first.
	built     map[string][]string
	unchanged map[string]outcome
}

// try runs a mutation's test without it, and then with it. An error is a failure to build.
func (r *runner) try(ctx context.Context, number int, m mutation) (_ verdict, why, output string, err error) {
	if _, err := r.locate(m); err != nil {
		return unproven, err.Error(), "", nil //nolint:nilerr // the others can still be tried
	}
	before, known := r.unchanged[m.test]
	if !known {
		if before, err = r.test(ctx, none, m.test); err != nil {
			return unproven, "", "", err
		}
		r.unchanged[m.test] = before
	}
	after := before
	if before.passed {
		after, err = r.test(ctx, number, m.test)
	}
	v, why := judge(m, before, after)
	return v, why, after.output, err
}

func (r *runner) test(ctx context.Context, number int, test string) (outcome, error) {
	folder, err := r.folderOf(test)
	if err == nil && r.built[folder] == nil {
		r.built[folder], err = r.build(ctx, folder)
	}
	if err != nil {
		return outcome{}, err
	}
	for _, program := range r.built[folder] {
		if err := switchOn(number, program, filepath.Join(r.scratch, filepath.Base(program))); err != nil {
			return outcome{}, err
		}
	}
	top, sub, _ := strings.Cut(test, "/")
	run := exec.CommandContext(ctx, filepath.Join(r.root, "scripts/as-root"), "env", "HOLDFAST_TEST_BIN="+r.scratch,
		filepath.Join(r.scratch, filepath.Base(r.built[folder][0])), "-test.v", "-test.timeout=15m", "-test.run=^"+top+"$/"+sub)
	run.Dir = filepath.Join(r.root, folder)
	out, err := run.CombinedOutput()
	// A test that is skipped, or a subtest that is gone, exits with 0 as well.
	return outcome{passed: err == nil && strings.Contains(string(out), "--- PASS: "+test), output: string(out)}, nil
}

// build makes a folder's test, and the product's programs too if it can run them.
func (r *runner) build(ctx context.Context, folder string) ([]string, error) {
	bin := filepath.Join(r.root, results, "bin") + "/"
	programs := []string{bin + strings.ReplaceAll(folder, "/", "-") + ".test"}
	if _, err := r.goTool(ctx, "test", "-c", "-vet=off", "-ldflags=-s -w", "-o", programs[0], "./"+folder); err != nil {
		return nil, err
	}
	imports, err := r.goTool(ctx, "list", "-test", "-deps", "./"+folder)
	if err != nil || !slices.Contains(strings.Fields(imports), module+"/internal/testbed") {
		return programs, err
	}
	_, err = r.goTool(ctx, "build", "-buildvcs=false", "-ldflags=-s -w", "-o", bin, "./cmd/...")
	return append(programs, bin+"holdfast", bin+"holdfast-agent"), err
}

func (r *runner) goTool(ctx context.Context, verb string, args ...string) (string, error) {
	cmd := exec.CommandContext(ctx, "go", append([]string{verb, "-overlay=" + r.overlay}, args...)...)
	cmd.Dir = r.root
	out, err := cmd.CombinedOutput()
	if err != nil {
		return "", fmt.Errorf("the mutants do not build: %w\n%s", err, out)
	}
	return string(out), nil
}
