package layout

import (
	"errors"
	"flag"
	"fmt"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/holdfast/holdfast/internal/facts"
	"github.com/holdfast/holdfast/internal/fault"
	"github.com/holdfast/holdfast/internal/plan"
)

func TestMain(m *testing.M) {
	// A seed on the command line is parsed later, and wins.
	if err := errors.Join(flag.Set("rapid.seed", "1"), flag.Set("rapid.checks", "1000")); err != nil {
		panic(err)
	}
	m.Run()
}

var everywhere = []string{"a", "b", "c"}

func threeNodes() (nodes []facts.Node) {
	for _, id := range everywhere {
		nodes = append(nodes, facts.Node{ID: id, Name: id, Ready: true, Availability: "active"})
	}
	return nodes
}

// service mounts each volume at its own name. One whose name begins with nfs is shared.
func service(name string, replicas int, volumes ...string) Service {
	s := Service{Name: name, Replicas: replicas, Eligible: everywhere}
	for _, v := range volumes {
		s.Stores = append(s.Stores, Store{Source: plan.Named(v), Target: "/" + v, Shared: strings.HasPrefix(v, "nfs")})
	}
	return s
}

func with(s Service, change func(*Service)) Service {
	change(&s)
	return s
}

// input has files on some nodes. One that is named with a ? cannot be reached.
func input(record *Record, found string, services ...Service) Input {
	return Input{Stack: "s", Record: record, Services: services, Nodes: threeNodes(), Look: func(n facts.Node, _ []plan.Source) (Sight, error) {
		if strings.Contains(found, n.ID+"?") {
			return Nothing, errors.New("no route")
		} else if strings.Contains(found, n.ID) {
			return Files, nil
		}
		return Nothing, nil
	}}
}

// where describes a layout as TASK=NODES, or gives its refusal's code.
func where(in Input) string {
	out, err := Place(in)
	if refusals, refused := errors.AsType[fault.Refusals](err); refused {
		return string(refusals[0].Code)
	} else if err != nil {
		return "bad input"
	}
	var words []string
	for _, s := range in.Services {
		for slot := 1; slot == 1 || slot <= s.Replicas && slices.Contains(out.Slotted, s.Name); slot++ {
			nodes, tied := out.NodesOf(plan.TaskName(s.Name, slot))
			slices.Sort(nodes)
			if !tied {
				nodes = []string{"any"}
			}
			words = append(words, plan.TaskName(s.Name, slot)+"="+strings.Join(nodes, ""))
		}
	}
	return strings.Join(words, " ")
}

func placed(t *testing.T, services ...Service) *Record {
	t.Helper()
	out, err := Place(input(nil, "", services...))
	if err != nil {
		t.Fatal(err)
	}
	return out.Record
}

func TestPlace(t *testing.T) {
	db, cache := service("db", 1, "rows"), service("cache", 1, "keys")
	runningOn := func(node string) func(*Service) { return func(s *Service) { s.Running = map[int][]string{1: {node}} } }
	only := func(nodes ...string) func(*Service) { return func(s *Service) { s.Eligible = nodes } }
	global := func(s *Service) { s.Global = true }
	two := placed(t, db, cache)
	for name, c := range map[string]struct {
		in   Input
		want string
	}{
		"stateless stays free, and data spreads":  {input(nil, "", db, service("web", 3), cache), "db=a web=any cache=b"},
		"sharers stay together":                   {input(nil, "", db, service("dump", 1, "dumps", "rows"), service("send", 1, "dumps")), "db=a dump=a send=a"},
		"on a node that suits them all":           {input(nil, "", with(db, only("b", "c")), with(service("dump", 1, "rows"), only("a", "c"))), "db=c dump=c"},
		"or none":                                 {input(nil, "", with(db, only("b")), with(service("dump", 1, "rows"), only("a"))), "misplaced"},
		"earlier data is found":                   {input(nil, "c", db), "db=c"},
		"and wins over a task on an empty volume": {input(nil, "c", with(db, runningOn("b"))), "db=c"},
		"of two, the one in use":                  {input(nil, "bc", with(db, runningOn("c"))), "db=c"},
		"of two unused, neither":                  {input(nil, "bc", db), "ambiguous"},
		"unless a constraint says":                {input(nil, "bc", with(db, only("c"))), "db=c"},
		"data on a node that does not suit":       {input(nil, "a", with(db, only("c"))), "misplaced"},
		"a silent node may have it":               {input(nil, "b?", db), "unreachable"},
		"but not a managed stack's new volume":    {input(placed(t, db), "b?", db, cache), "db=a cache=c"},
		"the record wins over all that is found":  {input(two, "c", with(db, runningOn("c")), cache), "db=a cache=b"},
		"a constraint moves no data":              {input(two, "", with(db, only("c")), cache), "misplaced"},
		"volumes of two nodes":                    {input(two, "", db, cache, service("dump", 1, "rows", "keys")), "misplaced"},
		"a renamed service keeps its node":        {input(two, "", db, service("redis", 1, "keys")), "db=a redis=b"},
		"as does one that drops its mount":        {input(two, "", db, service("cache", 1)), "db=a cache=b"},
		"replicas share a volume":                 {input(nil, "", service("app", 3, "files")), "app=a"},
		"unless they may not share a node":        {input(nil, "", with(service("app", 2, "files"), func(s *Service) { s.MaxPerNode = 1 })), "app=ab"},
		"global":                                  {input(nil, "", with(db, global)), "db=abc"},
		"a pinned task beside a global one":       {input(two, "", db, cache, with(service("ship", 1, "keys"), global)), "db=a cache=b ship=abc"},
		"slots":                                   {input(nil, "", service("app", 3, "d"+SlotMark)), "app=a app#2=b app#3=c"},
		"slots fill node after node":              {input(nil, "", service("app", 5, "d"+SlotMark)), "app=a app#2=a app#3=b app#4=b app#5=c"},
		"too many slots":                          {input(nil, "", service("app", MaxSlots+1, "d"+SlotMark)), "bad input"},
		"slots with a common volume":              {input(nil, "", service("app", 2, "d"+SlotMark, "files")), "app=a app#2=a"},
		"slots and nodes at once":                 {input(nil, "", service("app", 2, "d"+SlotMark, "n"+NodeIDMark)), "bad input"},
		"shared storage pins nothing":             {input(nil, "", service("app", 2, "nfs"), service("db", 1, "rows", "nfs")), "app=abc db=a"},
	} {
		if got := where(c.in); got != c.want {
			t.Errorf("%s: got %s, want %s", name, got, c.want)
		}
	}
}

// However the file changes from deploy to deploy, a local volume is in one part and stays on its
// node, and each task can run only where all of its volumes are.
func TestNoEditPartsATaskFromItsData(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var record *Record
		homes := map[plan.Source]string{}
		for range rapid.IntRange(1, 5).Draw(t, "deploys") {
			var services []Service
			for i := range rapid.IntRange(1, 4).Draw(t, "services") {
				volumes := rapid.SliceOfNDistinct(rapid.SampledFrom([]string{"v1", "v2", "v3", "nfs", "d" + SlotMark}), 0, 2, rapid.ID).Draw(t, "volumes")
				services = append(services, service(fmt.Sprint("s", i), rapid.IntRange(0, 3).Draw(t, "replicas"), volumes...))
			}
			out, err := Place(input(record, "", services...))
			if err != nil {
				continue
			}
			record = out.Record
			for _, s := range services {
				for slot := 1; slot == 1 || slot <= s.Replicas && slices.Contains(out.Slotted, s.Name); slot++ {
					nodes, _ := out.NodesOf(plan.TaskName(s.Name, slot))
					for _, store := range s.Stores {
						store.Source.Name = ForSlot(store.Source.Name, slot)
						parts := slices.DeleteFunc(slices.Clone(out.Parts), func(p Part) bool { return !slices.Contains(p.Volumes, store.Source) })
						if len(parts) != 1 || parts[0].Validate() != nil || len(nodes) == 0 {
							t.Fatalf("%s of %s is in %+v, and the task may run on %v", store.Source, s.Name, parts, nodes)
						} else if store.Shared {
							continue
						}
						home := parts[0].Homes[0].Node
						if was, known := homes[store.Source]; known && was != home || !slices.Equal(nodes, []string{home}) {
							t.Fatalf("%s was on %s and is on %s; %s may run on %v", store.Source, was, home, s.Name, nodes)
						}
						homes[store.Source] = home
					}
				}
			}
		}
	})
}

func TestANewVolumeIsNotMadeEmptyWhileAnotherNodeHasItsFiles(t *testing.T) {
	for found, want := range map[string]string{"": "db=a", "c": "misplaced", "ac": "db=a", "c?": "db=a"} {
		if got := where(input(placed(t, service("db", 1, "rows")), found, service("db", 1, "rows", "logs"))); got != want {
			t.Errorf("with files on %q: got %s, want %s", found, got, want)
		}
	}
}

func TestAPartThatIsToHaveDataIsNotVacant(t *testing.T) {
	db := service("db", 1, "rows")
	record := placed(t, db, service("cache", 1, "keys"))
	record.Parts[0].Vacant, record.Parts[1].Vacant = true, true
	if out, err := Place(input(record, "", db)); err != nil || out.Parts[0].Vacant || !out.Parts[1].Vacant {
		t.Fatalf("got %+v, %v", out.Parts, err)
	}
}

func TestNoCopyIsForgotten(t *testing.T) {
	db := service("db", 1, "rows")
	moving := func() *Record {
		record := placed(t, db)
		record.Parts[0].MovingTo = &Home{Node: "b"}
		return record
	}
	want := func(r *Record, nodes ...string) {
		t.Helper()
		if got := slices.Sorted(slices.Values(r.Unsafe("db"))); !slices.Equal(got, nodes) {
			t.Errorf("got open copies on %v, want %v", got, nodes)
		}
	}
	moved, recovered, abandoned := moving(), moving(), moving()
	want(moved, "b")
	moved.Rehome("s.db.1", Home{Node: "b"}, true)
	want(moved)
	recovered.Rehome("s.db.1", Home{Node: "c"}, false)
	want(recovered, "a", "b")

	abandoned.GiveUp("s.db.1", "a")
	out, err := Place(input(abandoned, "a", db))
	if err != nil {
		t.Fatal(err)
	}
	want(out.Record, "b") // and not a, which is its home again
}
