package crash

import (
	"context"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"regexp"
	"strconv"
	"syscall"
	"testing"

	"github.com/holdfast/holdfast/internal/cli"
)

// With these set, the test binary is Holdfast, and waits at a step's nth mention.
const holdStep, holdNth = "CRASH_HOLD_STEP", "CRASH_HOLD_NTH"

const heldLine = "held by the test"

const exitDone, exitFailed, exitRefused, exitUncertain = 0, 1, 3, 4

var (
	thorough = flag.Bool("thorough", false, "try every fault at every moment, with every next command")
	only     = flag.String("moments", "", "in the sweeps over every step and call, kill only at those that match this")
	stepLine = regexp.MustCompile(`(?m)^ [0-9:.]+ step (\S+)$`)
)

func TestMain(m *testing.M) {
	step := os.Getenv(holdStep)
	if step == "" {
		os.Exit(m.Run())
	}
	interrupted, _ := signal.NotifyContext(context.Background(), os.Interrupt)
	released, _ := signal.NotifyContext(interrupted, syscall.SIGUSR1)
	nth, _ := strconv.Atoi(os.Getenv(holdNth))
	os.Exit(cli.Run(interrupted, os.Args[1:], os.Stdin, os.Stdout, &holder{step: step, left: nth, released: released.Done()}))
}

// holder is a standard error that blocks its writer at one step.
type holder struct {
	step     string
	left     int
	released <-chan struct{}
}

func (h *holder) Write(line []byte) (int, error) {
	n, err := os.Stderr.Write(line)
	if match := stepLine.FindSubmatch(line); match != nil && string(match[1]) == h.step {
		if h.left--; h.left == 0 {
			fmt.Fprintln(os.Stderr, heldLine)
			<-h.released
		}
	}
	return n, err
}
