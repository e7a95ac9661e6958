package testbed

import (
	"context"
	"fmt"
	"io"
	"os"
	"os/signal"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
)

// With these set, a test binary is Holdfast, and waits for SIGUSR1 at that step's nth mention.
const holdStep, holdNth = "TESTBED_HOLD_STEP", "TESTBED_HOLD_NTH"

const heldLine = "held by the test"

// Main is the TestMain of a package that uses [Project.Hold]. holdfast is cli.Run.
func Main(tests func() int, holdfast func(ctx context.Context, args []string, in io.Reader, out, errOut io.Writer) int) {
	step := os.Getenv(holdStep)
	if step == "" {
		os.Exit(tests())
	}
	interrupted, _ := signal.NotifyContext(context.Background(), os.Interrupt)
	released, _ := signal.NotifyContext(interrupted, syscall.SIGUSR1)
	nth, _ := strconv.ParseInt(os.Getenv(holdNth), 10, 64)
	os.Exit(holdfast(interrupted, os.Args[1:], os.Stdin, os.Stdout, &holder{line: " step " + step + "\n", nth: nth, released: released.Done()}))
}

// holder is a standard error that blocks its writers from a line's nth time on.
type holder struct {
	line     string
	nth      int64
	seen     atomic.Int64
	released <-chan struct{}
}

func (h *holder) Write(line []byte) (int, error) {
	n, err := os.Stderr.Write(line)
	if !strings.HasSuffix(string(line), h.line) {
		return n, err
	}
	seen := h.seen.Add(1)
	if seen == h.nth {
		fmt.Fprintln(os.Stderr, heldLine)
	}
	if seen >= h.nth {
		<-h.released
	}
	return n, err
}

// Hold starts Holdfast, and returns once it waits at a step. [Process.Release] or an interrupt lets it go on.
func (p *Project) Hold(step string, args ...string) *Process {
	p.t.Helper()
	return p.HoldNth(step, 1, args...)
}

// HoldNth is Hold for the nth time that the command comes to the step.
func (p *Project) HoldNth(step string, nth int, args ...string) *Process {
	p.t.Helper()
	p.t.Logf("======== %v at step %q #%d", args, step, nth)
	self, err := os.Executable()
	must(p.t, err)
	command := p.WithEnv(holdStep, step).WithEnv(holdNth, strconv.Itoa(nth)).
		WithEnv("HOLDFAST_AGENT", Path(p.t, "bin/holdfast-agent")).Start(self, append(slices.Clone(args), "--verbose")...)
	command.Await(heldLine)
	return command
}

// Release lets a held command go on, and waits until it ends.
func (p *Process) Release() Result {
	p.t.Helper()
	p.Signal(syscall.SIGUSR1)
	return p.Wait()
}

// KillAt kills Holdfast at a step.
func (p *Project) KillAt(step string, args ...string) {
	p.t.Helper()
	command := p.Hold(step, args...)
	command.Signal(syscall.SIGKILL)
	command.Wait()
}
