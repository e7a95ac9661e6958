package enroll_test

import (
	"errors"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/holdfast/holdfast/internal/enroll"
	"github.com/holdfast/holdfast/internal/fault"
	"github.com/holdfast/holdfast/internal/plan"
	"github.com/holdfast/holdfast/model/sim"
)

var (
	data    = derived("data")
	uploads = derived("uploads")

	errDead = errors.New("the client died")
)

func derived(key string) plan.Volume {
	return plan.Volume{Source: plan.Named("shop_" + key), Key: key, Origin: plan.Derived, Class: plan.Data}
}

// bench is a host, with the commands that the tests run on it.
type bench struct {
	*sim.Host
	t *testing.T
}

func newBench(t *testing.T) bench { return bench{sim.NewHost(), t} }

func (b bench) must(err error) {
	b.t.Helper()
	if err != nil {
		b.t.Fatal(err)
	}
}

func (b bench) create(c *sim.Client, volumes ...plan.Volume) error {
	var requests []enroll.Request
	for _, v := range volumes {
		requests = append(requests, enroll.Request{Volume: v, Previous: b.Record(v.Source)})
	}
	return c.Machine().Enroll(b.t.Context(), requests)
}

func (b bench) adopt(c *sim.Client, v plan.Volume) error {
	return c.Machine().Enroll(b.t.Context(), []enroll.Request{{Volume: v, Previous: b.Record(v.Source), AsFound: true}})
}

func (b bench) recover(c *sim.Client) error {
	records := slices.SortedFunc(maps.Values(b.Records), func(x, y enroll.Record) int {
		return strings.Compare(x.Volume.Key, y.Volume.Key)
	})
	return c.Machine().Recover(b.t.Context(), records)
}

// leave brings volumes to a state, as a client does that dies there.
func (b bench) leave(state enroll.State, volumes ...plan.Volume) {
	b.t.Helper()
	for _, v := range volumes {
		switch state {
		case enroll.Pending:
			_ = b.create(before(b.Begin(), sim.Mark, 1, die), v)
		case enroll.Captured:
			_ = b.create(before(b.Begin(), sim.See, 2, die), v)
		default:
			b.must(b.create(b.Begin(), v))
		}
		switch state {
		case enroll.Retiring:
			b.must(b.Begin().Machine().Condemn(b.t.Context(), b.Records[v.Source]))
		case enroll.Retired:
			b.must(b.Begin().Machine().Release(b.t.Context(), b.Records[v.Source]))
		}
		b.want(v, state, true)
	}
}

// want checks a volume's durable state, which is empty for no record, and
// whether the engine has its name.
func (b bench) want(v plan.Volume, state enroll.State, exists bool) {
	b.t.Helper()
	if got, has := b.Disk[v.Source].State, b.Volumes[v.Source] != nil; got != state || has != exists {
		b.t.Fatalf("%s: state %q and exists %t, want %q and %t", v.Source, got, has, state, exists)
	}
	if r := b.Record(v.Source); state == enroll.Enrolled && !r.Is(b.Sight(v.Source)) {
		b.t.Fatalf("%s is enrolled as other storage than is there", v.Source)
	}
}

func (b bench) wantRefusal(err error, code fault.Code) {
	b.t.Helper()
	var refusals fault.Refusals
	if !errors.As(err, &refusals) || refusals[0].Code != code {
		b.t.Fatalf("got %v, want the refusal %s", err, code)
	}
}

func die() error { return errDead }

// anyCall makes before count every call.
const anyCall sim.Call = ""

// before runs act ahead of the client's nth call of a kind. An error fails the call.
func before(c *sim.Client, kind sim.Call, nth int, act func() error) *sim.Client {
	c.Around = func(call sim.Call, do func() error) error {
		if call == kind || kind == anyCall {
			if nth--; nth == 0 {
				if err := act(); err != nil {
					return err
				}
			}
		}
		return do()
	}
	return c
}

// meddling is what others do to the data volume or its host.
type meddling func(bench)

func (m meddling) on(b bench) func() error { return func() error { m(b); return nil } }

var (
	remove      meddling = func(b bench) { delete(b.Volumes, data.Source) }
	replace     meddling = func(b bench) { b.Put(data.Source, "") }
	swapDisk    meddling = func(b bench) { b.Put(data.Source, b.Volumes[data.Source].Label) }
	unplug      meddling = func(b bench) { b.Volumes[data.Source].Unreachable = true }
	otherEngine meddling = func(b bench) { b.Site.Engine = "another" }
	otherVault  meddling = func(b bench) { b.Site.Vault = "another" }
)
