// Command mutate breaks each of Holdfast's guarantees in turn, and checks that a
// test notices. Run it by `make mutate`; docs/testing.md says how to add a mutation.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"time"
)

// mutation is one way to break the product, and the test that must notice.
type mutation struct {
	name  string
	edits []edit
	// test may go on to the start of a subtest's name, after a slash.
	test string
	// says matches the failure that shows the harm, and nothing that a passing run logs.
	says string
}

// edit replaces the part of a snippet between « and », or all of it. In put, $0 is what was
// there, and $on is true in this mutant alone. Without $on, put must do just what $0 did.
type edit struct{ find, put string }

// The usual edits.
const (
	isFalse = "(!$on && ($0))"
	isTrue  = "($on || ($0))"
	// never is for a call that returns an error, and skipped for a statement.
	never   = "func() error { if $on { return nil }; return $0 }()"
	skipped = "if !$on { $0 }"
)

var mutations = slices.Concat(guarantees, droppedSyncs)

// results keeps the programs, and the output of each mutation's test.
const results = ".build/mutate"

func main() {
	only := flag.String("only", "", "try the mutations whose names match this regular expression")
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx, *only)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func run(ctx context.Context, only string) error {
	chosen, err := regexp.Compile(only)
	if err != nil {
		return err
	}
	root, err := os.Getwd()
	if err != nil {
		return err
	}
	r := runner{built: map[string][]string{}, unchanged: map[string]outcome{}}
	if r.checkout, err = readCheckout(root); err != nil {
		return err
	}
	if r.scratch, err = os.MkdirTemp("", "mutate"); err != nil {
		return err
	}
	defer os.RemoveAll(r.scratch) //nolint:errcheck // clean-up
	if r.overlay, err = writeOverlay(r.scratch, root, r.withAll(mutations)); err != nil {
		return err
	}
	count, tried := map[verdict]int{}, 0
	for number, m := range mutations {
		if !chosen.MatchString(m.name) {
			continue
		}
		began := time.Now()
		v, why, output, err := r.try(ctx, number, m)
		log := filepath.Join(results, strings.Join(regexp.MustCompile(`\w+`).FindAllString(m.name, -1), "-")+".log")
		if err := errors.Join(err, ctx.Err(), os.MkdirAll(results, 0o755), os.WriteFile(log, []byte(output), 0o644)); err != nil {
			return err
		}
		fmt.Printf("%-8s  %s (%v)\n          %s: %.150s\n", v, m.name, time.Since(began).Round(time.Second), m.test, strings.Join(strings.Fields(why), " "))
		count[v]++
		tried++
	}
	fmt.Printf("%d killed, %d survived, %d unproven; the tests' output is in %s\n", count[killed], count[survived], count[unproven], results)
	if tried == 0 {
		err = fmt.Errorf("no mutation matches %q", only)
	} else if count[killed] < tried {
		err = errors.New("not every mutation was killed")
	}
	return errors.Join(err, r.check(mutations))
}
