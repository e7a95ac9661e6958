package crash

import (
	"flag"
	"regexp"
	"testing"

	"github.com/holdfast/holdfast/internal/cli"
	"github.com/holdfast/holdfast/internal/testbed"
)

const exitDone, exitFailed, exitRefused, exitUncertain = 0, 1, 3, 4

var (
	thorough = flag.Bool("thorough", false, "try every fault at every moment, with every next command")
	only     = flag.String("moments", "", "in the sweeps over every step and call, kill only at those that match this")
	stepLine = regexp.MustCompile(`(?m)^ [0-9:.]+ step (\S+)$`)
)

func TestMain(m *testing.M) { testbed.Main(m.Run, cli.Run) }
