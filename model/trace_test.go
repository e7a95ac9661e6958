package model

import (
	"cmp"
	"context"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/holdfast/holdfast/internal/enroll"
	"github.com/holdfast/holdfast/internal/plan"
)

// state is the part of the model's state that the machine can affect or see.
type state struct {
	Fence, Site  int
	Record       enroll.State
	Nonce, Label int
	Root         uint64
	RecordSite   int
	Disk         enroll.State
	VolumeRoot   uint64
	VolumeLabel  int
	Unreachable  bool
}

type line struct {
	Actor         int
	Event, Detail string
	State         state
}

// String gives the line in C, with the columns that trace.pml compares.
func (l line) String() string {
	name := func(s enroll.State) string { return "S_" + strings.ToUpper(cmp.Or(string(s), "absent")) }
	s := l.State
	return fmt.Sprintf("{%d, %s, %s, %d, %d, %s, %d, %d, %d, %d, %s, %d, %d, %t},", l.Actor, l.Event, l.Detail, s.Fence, s.Site,
		name(s.Record), s.Nonce, s.Label, s.Root, s.RecordSite, name(s.Disk), s.VolumeRoot, s.VolumeLabel, s.Unreachable)
}

type trace []line

func (tr trace) String() string {
	var text strings.Builder
	for _, l := range tr {
		fmt.Fprintln(&text, l)
	}
	return text.String()
}

var matchedLine = regexp.MustCompile(`(?m)^trace (\d+) matched (\d+)$`)

// follow returns how many lines of each trace the model can take.
func follow(t *testing.T, traces []trace) []int {
	t.Helper()
	var lines, starts strings.Builder
	total := 0
	for _, tr := range traces {
		total += len(tr)
		fmt.Fprint(&lines, tr)
		fmt.Fprintf(&starts, ", %d", total)
	}
	r := verifier{
		defines: []string{fmt.Sprint("TRACES=", len(traces)), "COMMANDS=200", "MISHAPS=200"},
		traces: fmt.Sprintf("#include <stdbool.h>\nconst unsigned char trace_lines[][14] = {\n%s};\nconst int trace_starts[] = {0%s};\n",
			&lines, &starts),
	}.run(t)
	if !r.clean() {
		t.Fatalf("the search failed or was cut short:\n%s", strings.TrimSpace(matchedLine.ReplaceAllString(string(r), "")))
	}
	matched := make([]int, len(traces))
	for _, m := range matchedLine.FindAllStringSubmatch(string(r), -1) {
		i, _ := strconv.Atoi(m[1])
		n, _ := strconv.Atoi(m[2])
		matched[i] = max(matched[i], n)
	}
	return matched
}

func wanderings(t *testing.T, count int, wrap func(enroll.Transport) enroll.Transport) []trace {
	traces := make([]trace, count)
	for seed := range traces {
		r := newRecorder(t)
		r.wrap = wrap
		traces[seed] = r.wander(uint64(seed))
	}
	return traces
}

func TestMachineFollowsTheModel(t *testing.T) {
	t.Parallel()
	traces := wanderings(t, 1000, nil)
	moves, events := map[string]bool{}, 0
	for seed, n := range follow(t, traces) {
		tr := traces[seed]
		if n != len(tr) {
			t.Fatalf("seed %d: the model has no transition for the last of these lines:\n%s", seed, tr[:n+1])
		}
		events += n
		for i, l := range tr[1:] {
			moves[fmt.Sprintf("%s %s>%s", l.Event, tr[i].State.Record, l.State.Record)] = true
		}
	}
	t.Logf("%d traces, %d events", len(traces), events)
	// Traces that never get far would follow the model too.
	for _, move := range []string{
		"E_SWAP >pending", "E_SWAP pending>captured", "E_SWAP captured>enrolled", "E_SWAP enrolled>retiring",
		"E_SWAP retiring>retired", "E_SWAP retired>pending", "E_SWAP pending>", "E_SWAP captured>", "E_SWAP >enrolled",
		"E_DELETE retiring>retiring", "E_DELETE pending>pending", "E_DELETE captured>captured",
		"E_DELETE retired>retired", "E_CREATE >", // a stale client's late calls
		"E_POWER enrolled>captured", "E_POWER retiring>enrolled",
	} {
		if !moves[move] {
			t.Errorf("no trace has %s", move)
		}
	}
}

func TestAlteredTracesAreRejected(t *testing.T) {
	t.Parallel()
	good := newRecorder(t).calmly(up, down, up)
	traces, changes := []trace{good}, []string{"nothing"}
	for i := range len(good) - 1 {
		if good[i+1].Event != "E_CRASH" { // a crash may come a step sooner
			traces = append(traces, slices.Delete(slices.Clone(good), i, i+1))
			changes = append(changes, fmt.Sprintf("line %d left out", i))
		}
		for name, alter := range map[string]func(*state){
			"fence":  func(s *state) { s.Fence++ },
			"nonce":  func(s *state) { s.Nonce++ },
			"root":   func(s *state) { s.Root++ },
			"volume": func(s *state) { s.VolumeRoot++ },
		} {
			altered := slices.Clone(good)
			alter(&altered[i].State)
			traces, changes = append(traces, altered), append(changes, fmt.Sprintf("another %s in line %d", name, i))
		}
	}
	for i, n := range follow(t, traces) {
		if accepted := n == len(traces[i]); accepted != (i == 0) {
			t.Errorf("with %s, accepted is %t:\n%s", changes[i], accepted, traces[i])
		}
	}
}

// trusting makes the machine act as one that takes any reply to a create for its own.
type trusting struct{ enroll.Transport }

func (tr trusting) Create(ctx context.Context, v plan.Volume, nonce string) (string, error) {
	_, err := tr.Transport.Create(ctx, v, nonce)
	return nonce, err
}

func TestFaultyMachineIsRejected(t *testing.T) {
	t.Parallel()
	traces := wanderings(t, 200, func(inner enroll.Transport) enroll.Transport { return trusting{inner} })
	rejected := 0
	for seed, n := range follow(t, traces) {
		if tr := traces[seed]; n < len(tr) {
			if rejected++; tr[n].Event != "E_MARK" {
				t.Errorf("seed %d was not rejected for going on to mark another's volume:\n%s", seed, tr[:n+1])
			}
		}
	}
	if rejected == 0 {
		t.Error("every trace was accepted")
	}
}
