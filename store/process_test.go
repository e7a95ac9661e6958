package store

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io"
	"log"
	"math/rand/v2"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/anishathalye/porcupine"
	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"
)

// The test binary doubles as the other processes: child ROLE FOLDER NUMBER.
func TestMain(m *testing.M) {
	if len(os.Args) == 5 && os.Args[1] == "child" {
		roles := map[string]func(*Dir, int) error{"mix": mixOperations, "hold": holdLock, "count": countForever}
		d, err := Open(os.Args[3])
		if err == nil {
			number, _ := strconv.Atoi(os.Args[4])
			err = roles[os.Args[2]](d, number)
		}
		if err != nil {
			log.Fatal(err)
		}
		return
	}
	// Defaults that the command line can override.
	if err := errors.Join(flag.Set("rapid.seed", "1"), flag.Set("rapid.checks", "500")); err != nil {
		log.Fatal(err)
	}
	m.Run()
}

type child struct {
	cmd    *exec.Cmd
	input  io.WriteCloser
	output *bufio.Scanner
}

func startChild(t *testing.T, role string, d *Dir, number int) child {
	t.Helper()
	self, err := os.Executable()
	ok(t, err)
	cmd := exec.CommandContext(t.Context(), self, "child", role, d.Path(), strconv.Itoa(number))
	cmd.Stderr = os.Stderr
	input, err := cmd.StdinPipe()
	ok(t, err)
	output, err := cmd.StdoutPipe()
	ok(t, err)
	ok(t, cmd.Start())
	t.Cleanup(func() { _ = cmd.Wait() })
	return child{cmd, input, bufio.NewScanner(output)}
}

func (c child) line(t *testing.T) string {
	t.Helper()
	if !c.output.Scan() {
		t.Fatal("the child ended early")
	}
	return c.output.Text()
}

// waitForParent says that the child is ready, and blocks until its input ends.
func waitForParent() error {
	fmt.Println("ready")
	return errOf(io.Copy(io.Discard, os.Stdin))
}

func holdLock(d *Dir, _ int) error {
	if _, err := d.TryLock("job"); err != nil {
		return err
	}
	return waitForParent()
}

func TestLockExcludesAProcessUntilItIsKilled(t *testing.T) {
	d := newDir(t)
	holder := startChild(t, "hold", d, 0)
	equal(t, holder.line(t), "ready")
	fails(t, errOf(d.TryLock("job")), ErrLocked)
	brief, cancel := context.WithTimeout(t.Context(), 20*time.Millisecond)
	defer cancel()
	fails(t, errOf(d.Lock(brief, "job")), context.DeadlineExceeded)

	ok(t, holder.cmd.Process.Kill())
	lock, err := d.Lock(t.Context(), "job")
	ok(t, err)
	ok(t, errors.Join(lock.Check(), lock.Unlock()))
}

func countForever(d *Dir, from int) error {
	for n := from; ; n++ {
		if err := recordIn(d).Swap(context.Background(), n, n+1); err != nil {
			return err
		}
		fmt.Println(n + 1)
	}
}

func TestKilledWriterLosesNothingItAcknowledged(t *testing.T) {
	t.Parallel()
	d := newDir(t)
	ok(t, recordIn(d).Create(t.Context(), 0))
	stored := 0
	for round := range 20 {
		writer := startChild(t, "count", d, stored)
		last := writer.line(t)
		time.Sleep(time.Duration(round) * 137 * time.Microsecond)
		ok(t, writer.cmd.Process.Kill())
		for writer.output.Scan() {
			last = writer.output.Text()
		}
		acknowledged, err := strconv.Atoi(last)
		ok(t, err)
		stored, err = recordIn(d).Settle(t.Context())
		ok(t, err)
		if stored != acknowledged && stored != acknowledged+1 {
			t.Fatalf("found %d after %d was acknowledged", stored, acknowledged)
		}
		ok(t, d.Settle(t.Context()))
		equal(t, fileNames(t, d), []string{"r.rec", "r.wlock"})
	}
}

// operation is one call on the shared record or allocator. A value of 0 stands
// for an absent record, and a fence of 0 for an unfenced write.
type operation struct {
	Client       int
	Verb         string
	Old, New     int
	Fence        Fence
	Got          int
	Outcome      string
	Call, Return int64
}

func machineClock() int64 {
	var now unix.Timespec
	if err := unix.ClockGettime(unix.CLOCK_MONOTONIC, &now); err != nil {
		panic(err)
	}
	return now.Nano()
}

func (op *operation) perform(d *Dir) (err error) {
	orAbsent := func(value int) *int {
		if value == 0 {
			return nil
		}
		return &value
	}
	op.Call = machineClock()
	switch record := recordIn(d); op.Verb {
	case "load":
		op.Got, err = record.Load()
	case "allocate":
		op.Fence, err = d.Fences().Next(context.Background())
	case "check":
		err = d.Fences().Check(op.Fence)
	case "swap":
		if op.Fence != 0 {
			record = record.Fenced(op.Fence)
		}
		err = record.CompareAndSwap(context.Background(), orAbsent(op.Old), orAbsent(op.New))
	}
	op.Return = machineClock()
	for outcome, expected := range map[string]error{"ok": nil, "missing": ErrMissing, "conflict": ErrConflict, "stale": ErrStaleFence} {
		if errors.Is(err, expected) {
			op.Outcome = outcome
			return nil
		}
	}
	return err
}

const clientsPerProcess, operationsPerClient = 2, 300

func runClient(d *Dir, client int) (done []operation, err error) {
	random := rand.New(rand.NewPCG(1, uint64(client)))
	var value int
	var fence Fence
	for i := range operationsPerClient {
		op := operation{Client: client, Verb: "load"}
		switch roll := random.IntN(20); {
		case roll < 2:
			op.Verb = "allocate"
		case roll < 3:
			op.Verb, op.Fence = "check", fence
		case roll < 14:
			op.Verb, op.Old = "swap", value
			op.Fence = fence * Fence(random.IntN(2))
			op.New = (client*operationsPerClient + i + 1) * min(random.IntN(4), 1)
		}
		if err := op.perform(d); err != nil {
			return nil, err
		}
		switch {
		case op.Verb == "load":
			value = op.Got
		case op.Verb == "allocate":
			fence = op.Fence
		case op.Verb == "swap" && op.Outcome == "ok":
			value = op.New
		}
		done = append(done, op)
		time.Sleep(time.Duration(random.IntN(500)) * time.Microsecond) // let the others in
	}
	return done, nil
}

func mixOperations(d *Dir, process int) error {
	if err := waitForParent(); err != nil {
		return err
	}
	done := make([][]operation, clientsPerProcess)
	var group errgroup.Group
	for i := range done {
		group.Go(func() (err error) {
			done[i], err = runClient(d, process*clientsPerProcess+i)
			return err
		})
	}
	err := group.Wait()
	for _, op := range slices.Concat(done...) {
		err = errors.Join(err, json.NewEncoder(os.Stdout).Encode(op))
	}
	return err
}

type modelState struct {
	value int
	fence Fence
}

// sequential is the specification: what one operation at a time would answer.
func sequential(state, input, _ any) (bool, any) {
	s, op := state.(modelState), input.(operation)
	switch {
	case op.Verb == "load":
		return op.Got == s.value && (op.Outcome == "missing") == (s.value == 0), s
	case op.Verb == "allocate":
		return op.Outcome == "ok" && op.Fence == s.fence+1, modelState{s.value, op.Fence}
	case op.Verb == "check":
		return (op.Outcome == "ok") == (op.Fence != 0 && op.Fence == s.fence), s
	case op.Fence != 0 && op.Fence != s.fence:
		return op.Outcome == "stale", s
	case op.Old != s.value:
		return op.Outcome == "conflict", s
	}
	return op.Outcome == "ok", modelState{op.New, s.fence}
}

func TestLinearizableAcrossProcesses(t *testing.T) {
	t.Parallel()
	d := newDir(t)
	children := make([]child, 3)
	for i := range children {
		children[i] = startChild(t, "mix", d, i)
		equal(t, children[i].line(t), "ready")
	}
	for _, c := range children {
		ok(t, c.input.Close())
	}
	var operations []porcupine.Operation
	outcomes := map[string]bool{}
	for _, c := range children {
		for range clientsPerProcess * operationsPerClient {
			var op operation
			ok(t, json.NewDecoder(strings.NewReader(c.line(t))).Decode(&op))
			outcomes[op.Outcome] = true
			operations = append(operations, porcupine.Operation{ClientId: op.Client, Input: op, Call: op.Call, Return: op.Return})
		}
	}
	equal(t, outcomes, map[string]bool{"ok": true, "missing": true, "conflict": true, "stale": true})
	model := porcupine.Model{Init: func() any { return modelState{} }, Step: sequential}
	equal(t, porcupine.CheckOperationsTimeout(model, operations, time.Minute), porcupine.Ok)
}
