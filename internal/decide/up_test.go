package decide_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/holdfast/holdfast/internal/decide"
	"github.com/holdfast/holdfast/internal/facts"
	"github.com/holdfast/holdfast/internal/fault"
	"github.com/holdfast/holdfast/internal/plan"
)

func TestEditsOfTheFile(t *testing.T) {
	for name, c := range map[string]struct {
		before, after string
		refusal       fault.Code
		// carry is what `mv` then copies.
		carry string
	}{
		"nothing":                   {before: "app db:/data", after: "app db:/data"},
		"a new volume":              {before: "app db:/data", after: "app db:/data logs:/logs"},
		"a new service":             {before: "app db:/data", after: "app db:/data, cache cache:/data"},
		"a service removed":         {before: "app db:/data, cache cache:/data", after: "app db:/data"},
		"a service renamed":         {before: "app db:/data", after: "web db:/data"},
		"one of two lets go":        {before: "app db:/data, worker db:/data", after: "app db:/data, worker"},
		"a config over a data file": {before: "app db:/data", after: "app db:/data ./conf:/data/deep:ro"},
		"a mount in an empty place": {before: "app db:/data", after: "app db:/data tmp:/data/other"},
		"a deeper bind, same files": {before: "app ./data/deep:/data/deep", after: "app ./data:/data"},

		"a key renamed":        {"app db:/data", "app new:/data", fault.PathChanged, "volume shop_db to volume shop_new"},
		"a volume to a bind":   {"app db:/data", "app ./data:/data", fault.PathChanged, "volume shop_db to bind /srv/shop/data"},
		"a mount over files":   {"app db:/data", "app db:/data new:/data/deep", fault.PathChanged, "deep in volume shop_db to volume shop_new"},
		"the parent mounted":   {"app db:/var/data", "app db:/var", fault.PathChanged, "volume shop_db to data in volume shop_db"},
		"both renamed at once": {"app db:/data", "web new:/data", fault.PathChanged, "volume shop_db to volume shop_new"},
		"another target":       {before: "app db:/data", after: "app db:/srv", refusal: fault.PathChanged},
		"the mount dropped":    {before: "app db:/data", after: "app", refusal: fault.PathChanged},
		"two volumes swapped":  {before: "app aa:/x bb:/y", after: "app aa:/y bb:/x", refusal: fault.PathChanged},
	} {
		t.Run(name, func(t *testing.T) {
			h, after := deployed(project(strings.Split(c.before, ",")...)), project(strings.Split(c.after, ",")...)
			got := codes(h.up(t, after, decide.Intent{}).Refusals)
			if want := decide.Filter([]fault.Code{c.refusal}, func(code fault.Code) bool { return code != "" }); !slices.Equal(got, want) {
				t.Fatalf("refusals = %v, want %v", got, want)
			}
			moved := h.up(t, after, decide.Intent{Carry: true})
			if c.carry != "" && (len(moved.Refusals) > 0 || fmt.Sprint(moved.Carries) != "["+c.carry+"]") {
				t.Errorf("mv carries %v and refuses %v, want %s", moved.Carries, moved.Refusals, c.carry)
			} else if c.carry == "" && len(moved.Carries) > 0 {
				t.Errorf("mv carries %v, want nothing", moved.Carries)
			}
		})
	}
}

func TestWhatHappenedToTheStorage(t *testing.T) {
	db := plan.Named("shop_db")
	stop := func(h *host) { h.Containers, h.Book.Records[0].Rested = nil, true }
	for name, c := range map[string]struct {
		happen func(*host)
		want   fault.Code
	}{
		"removed":               {func(h *host) { delete(h.Volumes, db.Name) }, fault.Missing},
		"made again":            {func(h *host) { h.Volumes[db.Name] = facts.Volume{Name: db.Name} }, fault.Replaced},
		"its folder swapped":    {func(h *host) { h.marks[db] = "other" }, fault.Replaced},
		"emptied while down":    {func(h *host) { stop(h); h.files[db] = nil }, fault.Emptied},
		"an inbox, drained":     {func(h *host) { h.files[db] = nil }, ""},
		"a database, drained":   {func(h *host) { h.files[db], h.Book.Records[0].Content.Database = nil, "SQLite" }, fault.Emptied},
		"only its database cut": {func(h *host) { stop(h); h.Book.Records[0].Content.Database = "SQLite" }, fault.Emptied},
		"a stray writer": {func(h *host) {
			h.Containers = append(h.Containers, facts.Container{ID: "x", Name: "x", Running: true, Mounts: []plan.Mount{{Source: db}}})
		}, fault.StrayWriter},
		"a stray reader": {func(h *host) {
			h.Containers = append(h.Containers, facts.Container{ID: "x", Name: "x", Running: true, Mounts: []plan.Mount{{Source: db, ReadOnly: true}}})
		}, ""},
	} {
		t.Run(name, func(t *testing.T) {
			p := project("app db:/data")
			h := deployed(p)
			c.happen(h)
			refusals := h.up(t, p, decide.Intent{}).Refusals
			if got := append(codes(refusals), ""); got[0] != c.want {
				t.Fatalf("refusals = %v, want %q", refusals, c.want)
			}
			for _, r := range refusals {
				if r.Expected == "" || r.Found == "" || len(r.WaysOut) == 0 || !strings.Contains(r.Cause, db.Name) {
					t.Errorf("the refusal does not say enough: %+v", r)
				}
			}
		})
	}
}

func TestABareMountPointIsNotAdoptedOnceItsDiskHasCome(t *testing.T) {
	p, db, disk := project("app db:/data"), plan.Named("shop_db"), plan.Bound("/mnt/db")
	p.Volumes[0].Backing = disk.Name
	h := deployed(p)
	h.files[disk], h.marks[disk] = h.files[db], h.marks[db]
	h.files[db], h.marks[db] = nil, "bare"
	for _, intent := range []decide.Intent{{}, {Accept: []string{"db"}}} {
		refusals := h.up(t, p, intent).Refusals
		if len(refusals) != 1 || refusals[0].WaysOut[0].Command != "docker stop app" || strings.Contains(fmt.Sprint(refusals[0].WaysOut), "adopt") {
			t.Errorf("%+v: refusals = %+v, want one that says to stop the container", intent, []fault.Refusal(refusals))
		}
	}
}

func TestARenamedServiceNeverHasTwoWriters(t *testing.T) {
	d := deployed(project("old db:/data")).up(t, project("new db:/data"), decide.Intent{})
	if ids := facts.IDs(d.Stop); !slices.Equal(ids, []string{"old"}) || !slices.Equal(facts.IDs(d.Remove), ids) {
		t.Errorf("stops %v and removes %v, want the old container in both", ids, facts.IDs(d.Remove))
	}
	if got := d.Plan.Service("new").Hostname(1); got != "old" {
		t.Errorf("host name = %q, want the one that the data was written under", got)
	}
}

func TestOnlyADatabaseInTheLayerRefuses(t *testing.T) {
	for database, want := range map[string][]fault.Code{"": nil, "SQLite": {fault.LayerData}} {
		p := project("app db:/data")
		h := deployed(p)
		h.layer = []facts.LayerFile{{Path: "/state/file", Database: database, Root: "/state", OwnFolder: true}}
		if got := codes(h.up(t, p, decide.Intent{}).Refusals); got != nil {
			t.Errorf("with no container to remove, refusals = %v", got)
		}
		if got := codes(h.up(t, p, decide.Intent{Force: []string{"app"}}).Refusals); !slices.Equal(got, want) {
			t.Errorf("database %q: refusals = %v, want %v", database, got, want)
		}
	}
}

// However a service's mounts are edited, a deploy that is let through leaves
// each file at the path where the service had it.
func TestNoEditSilentlyMovesAFile(t *testing.T) {
	mounts := rapid.Custom(func(t *rapid.T) *plan.Plan {
		line := "app"
		for _, target := range rapid.SliceOfNDistinct(rapid.SampledFrom([]string{"/a", "/a/deep", "/b", "/c"}), 0, 3, rapid.ID).Draw(t, "targets") {
			line += " " + rapid.SampledFrom([]string{"one", "two", "three", "./bind"}).Draw(t, "source") + ":" + target
		}
		return project(line)
	})
	rapid.Check(t, func(rt *rapid.T) {
		before, after := mounts.Draw(rt, "before"), mounts.Draw(rt, "after")
		if len(deployed(before).up(t, after, decide.Intent{}).Refusals) > 0 {
			return
		}
		for _, m := range before.Services[0].Mounts {
			file := m.Target + "/deep/file"
			was, _ := plan.Resolve(before.Services[0].Mounts, file)
			if now, _ := plan.Resolve(after.Services[0].Mounts, file); was.Path == "deep/file" && !now.Same(was) {
				rt.Fatalf("%s was %s, and is now %s", file, was, now)
			}
		}
	})
}
