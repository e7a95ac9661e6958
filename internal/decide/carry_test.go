package decide_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/holdfast/holdfast/internal/decide"
	"github.com/holdfast/holdfast/internal/facts"
	"github.com/holdfast/holdfast/internal/plan"
	"github.com/holdfast/holdfast/internal/sniff"
)

var mv = decide.Intent{Carry: true}

// outcome is a deploy's refusals, or else its copies.
func outcome(d *decide.Deployment) string {
	if len(d.Refusals) > 0 {
		return fmt.Sprint(codes(d.Refusals))
	}
	return fmt.Sprint(d.Carries)
}

func TestANewMountOverADatabaseInTheLayer(t *testing.T) {
	lone := []facts.LayerFile{{Path: "/data/app.db", Database: sniff.SQLite, Root: "/data"}}
	cluster := func(root string) []facts.LayerFile {
		return []facts.LayerFile{{Path: root + "/PG_VERSION", Database: sniff.PostgreSQL, Root: root}, {Path: root + "/base/1/1259"}}
	}
	const refused = "[writable-layer]"
	for name, c := range map[string]struct {
		services string
		layer    []facts.LayerFile
		there    []string
		want     string
	}{
		"an empty mount":            {"app", lone, nil, "[/data of container app to bind /srv/shop/data]"},
		"beside other files":        {"app", lone, []string{"other"}, "[/data/app.db of container app to app.db in bind /srv/shop/data]"},
		"a file of that name":       {"app", lone, []string{"app.db"}, refused},
		"two containers have one":   {"app,web", lone, nil, refused},
		"a folder beside others":    {"app", cluster("/data/pg"), []string{"other"}, "[/data/pg of container app to pg in bind /srv/shop/data]"},
		"its folder has some files": {"app", cluster("/data"), []string{"other"}, refused},
	} {
		t.Run(name, func(t *testing.T) {
			h := deployed(project(strings.Split(c.services, ",")...))
			h.layer, h.files[plan.Bound("/srv/shop/data")] = c.layer, c.there
			after := project(strings.Split(strings.ReplaceAll(c.services, ",", " ./data:/data,")+" ./data:/data", ",")...)
			if got := outcome(h.up(t, after, decide.Intent{})); got != refused {
				t.Errorf("up: %s, want %s", got, refused)
			}
			if got := outcome(h.up(t, after, mv)); got != c.want {
				t.Errorf("mv: %s, want %s", got, c.want)
			}
		})
	}
}

func TestEachUserOfAMovedSourceGetsItsData(t *testing.T) {
	const toNew = "volume shop_db to volume shop_new"
	for name, c := range map[string]struct{ after, want string }{
		"both follow":           {"app new:/data, worker new:/data", "[" + toNew + "]"},
		"they part":             {"app new:/data, worker own:/data", "[" + toNew + " volume shop_db to volume shop_own]"},
		"a mount over the copy": {"app new:/data own:/data/deep, worker new:/data", "[" + toNew + " deep in volume shop_db to volume shop_own]"},
		"one loses a database":  {"app new:/data, worker", "[path-changed]"},
	} {
		t.Run(name, func(t *testing.T) {
			h := deployed(project("app db:/data", "worker db:/data"))
			h.files[plan.Named("shop_db")] = []string{"deep/app.db"}
			d := h.up(t, project(strings.Split(c.after, ",")...), mv)
			if got := outcome(d); got != c.want || len(d.Retire) != 1 {
				t.Errorf("mv: %s, and retires %v; want %s, and the source retired once", got, d.Retire, c.want)
			}
		})
	}
}

func TestASourceIsKeptForAProfileThatIsOff(t *testing.T) {
	for mounts, retired := range map[string]int{"shop_db": 0, "shop_other": 0, "shop_new": 1} {
		h, after := deployed(project("app db:/data", "tools db:/data")), project("app new:/data")
		after.Known, h.dormant = append(after.Known, "tools"), map[string][]plan.Source{"tools": {plan.Named(mounts)}}
		if d := h.up(t, after, mv); len(d.Carries) != 1 || len(d.Retire) != retired {
			t.Errorf("with %s in the profile, mv carries %v and retires %v", mounts, d.Carries, d.Retire)
		}
	}
}

func TestADataPathThatLeavesAllMounts(t *testing.T) {
	for name, c := range map[string]struct {
		file, was string
		now       map[string]string
		want      string
	}{
		"to a database":         {"deep/app.db", "/data/deep", nil, "[path-changed]"},
		"to the mount itself":   {"deep/app.db", "/data", nil, "[path-changed]"},
		"to the file":           {"deep/app.db", "/data/deep/app.db", nil, "[path-changed]"},
		"to other files":        {"deep/file", "/data/deep", nil, "[]"},
		"beside a database":     {"deep/app.db", "/data/logs", nil, "[]"},
		"under another name":    {"deep/app.db", "/data/deep", map[string]string{"DATA": "/data/deep"}, "[]"},
		"still in the same one": {"deep/app.db", "/data/deep", map[string]string{"STORE": "/data/deep"}, "[]"},
	} {
		t.Run(name, func(t *testing.T) {
			before, after := project("app db:/data"), project("app db:/data")
			before.Services[0].DataPaths, after.Services[0].DataPaths = map[string]string{"STORE": c.was}, c.now
			h := deployed(before)
			h.files[plan.Named("shop_db")] = []string{c.file}
			if got := outcome(h.up(t, after, decide.Intent{})); got != c.want {
				t.Errorf("up: %s, want %s", got, c.want)
			}
			if got := outcome(h.up(t, after, decide.Intent{Accept: []string{"db"}})); got != "[]" {
				t.Errorf("adopt: %s, want it to go through", got)
			}
		})
	}
}

func TestADatabaseThatARebootWouldClear(t *testing.T) {
	before, source := project("app ./run:/data"), plan.Bound("/srv/shop/run")
	before.Volumes[0].Class, before.Volumes[0].Volatile = plan.Ephemeral, true
	h, after := deployed(before), project("app app-data:/data")
	h.Book.Records, h.Containers, h.files[source] = nil, nil, []string{"app.db"}

	way := h.up(t, before, decide.Intent{}).Refusals[0].WaysOut[0].Args
	if got := fmt.Sprint(way); got != "[mv /srv/shop/run app-data]" {
		t.Fatalf("the way out is %s", got)
	}
	if got := outcome(h.up(t, after, decide.Intent{})); got != "[path-changed]" {
		t.Errorf("up on a new volume: %s, want a refusal", got)
	}
	for _, intent := range []decide.Intent{mv, {Carry: true, From: way[1], To: way[2]}} {
		if got := outcome(h.up(t, after, intent)); got != "[bind /srv/shop/run to volume shop_app-data]" {
			t.Errorf("%+v: %s, want the database carried", intent, got)
		}
	}
	before.Volumes[0].Chosen = true
	if got := outcome(h.up(t, after, decide.Intent{})); got != "[]" {
		t.Errorf("up after it was marked ephemeral: %s", got)
	}
}
