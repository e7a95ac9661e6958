package seal

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/holdfast/holdfast/internal/plan"
)

// format1 is what images sealed so far carry. Later versions must keep reading it.
const format1 = `{"version":1,"mounts":[{"id":"db","path":"/data","class":"data","declared_volume_name":"ledger"},` +
	`{"id":"media","path":"/srv/my media","class":"bulk"}],"ephemeral":["/cache"]}`

func TestFormat1IsReadAndWrittenByteForByte(t *testing.T) {
	r, err := Parse([]byte(format1))
	if err != nil {
		t.Fatal(err)
	}
	if text, err := r.Encode(); err != nil || string(text) != format1 {
		t.Errorf("wrote %s, %v", text, err)
	}
}

func TestParseRejects(t *testing.T) {
	mounts := func(list ...string) string { return `{"version":1,"mounts":[` + strings.Join(list, ",") + `]}` }
	mount := func(id, path, class, name string) string {
		return fmt.Sprintf(`{"id":%q,"path":%q,"class":%q,"declared_volume_name":%q}`, id, path, class, name)
	}
	id := func(id string) string { return mounts(mount(id, "/data", "data", "")) }
	path := func(path string) string { return mounts(mount("db", path, "data", "")) }
	name := func(name string) string { return mounts(mount("db", "/data", "data", name)) }
	for what, c := range map[string]struct{ text, want string }{
		"nothing":                  {"", "unexpected end"},
		"null":                     {"null", "needs version 1"},
		"no version":               {`{"mounts":[]}`, "needs version 1"},
		"no mounts":                {`{"version":1}`, "list of mounts"},
		"a later version":          {`{"version":2,"volumes":{}}`, "later Holdfast"},
		"an unknown field":         {`{"version":1,"mounts":[],"privileged":true}`, "unknown field"},
		"a mount's source":         {mounts(`{"id":"db","path":"/data","class":"data","source":"/etc"}`), "unknown field"},
		"a second document":        {mounts() + "{}", "after top-level"},
		"too much":                 {mounts() + strings.Repeat(" ", MaxBytes), "at most"},
		"bytes that are not text":  {strings.Replace(path("/x"), "/x", "/\xff", 1), "UTF-8"},
		"no id":                    {id(""), "valid id"},
		"an option in an id":       {id("x,readonly"), "valid id"},
		"a path for an id":         {id("../x"), "valid id"},
		"a variable in an id":      {id("${HOME}"), "valid id"},
		"an option in a name":      {name("x,readonly"), "valid volume name"},
		"a host path for a name":   {name("/etc"), "valid volume name"},
		"a variable in a name":     {name("a${HOME}"), "valid volume name"},
		"the vault":                {name(plan.VaultVolume), "Holdfast's own"},
		"a project's guard":        {name(plan.GuardPrefix + "shop"), "Holdfast's own"},
		"a relative path":          {path("data"), "absolute"},
		"a path that is not clean": {path("/data/../etc"), "absolute"},
		"an option in a path":      {path("/x,readonly"), "has a"},
		"a bind in a path":         {path("/etc:/host"), "has a"},
		"a variable in a path":     {path("/$HOME"), "has a"},
		"a new line in a path":     {path("/a\nb"), "control"},
		"the root":                 {path("/"), "own"},
		"the deploy's guard":       {path("/.holdfast"), "own"},
		"the image's guard":        {path(Dir), "own"},
		"a class with no data":     {mounts(mount("db", "/data", "system", "")), "must have data"},
		"an unknown class":         {mounts(mount("db", "/data", "gold", "")), "must have data"},
		"one path twice":           {mounts(mount("a", "/data", "data", ""), mount("b", "/data", "data", "")), "two mounts"},
		"one name twice":           {mounts(mount("a", "/a", "data", "same"), mount("b", "/b", "data", "same")), "are both"},
		"one id in two classes":    {mounts(mount("a", "/a", "data", ""), mount("a", "/b", "bulk", "")), "differ"},
		"data that may be lost":    {strings.Replace(format1, "/cache", "/data", 1), "both durable and ephemeral"},
		"a bad ephemeral path":     {strings.Replace(format1, "/cache", "/$X", 1), "has a"},
	} {
		if _, err := Parse([]byte(c.text)); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s: got %v, want %q", what, err, c.want)
		}
	}
}

func FuzzParse(f *testing.F) {
	f.Add([]byte(format1))
	f.Fuzz(func(t *testing.T, text []byte) {
		r, _ := Parse(text)
		for _, m := range r.Mounts {
			if strings.ContainsAny(m.ID+m.DeclaredName, "$:,/") || strings.ContainsAny(m.Path, "$:,") {
				t.Errorf("let %+v through", m)
			}
		}
	})
}

// files stands for Compose files in which all but /secret and volumes.varied is written out.
type files struct{}

func (files) HasPath(path string) bool { return path != "/secret" }

func (files) VolumeName(key string) string {
	return map[string]string{"db": "ledger", "other": "other", "varied": "_data"}[key]
}

func TestMake(t *testing.T) {
	named := func(key, name string, origin plan.Origin) plan.Volume {
		return plan.Volume{Source: plan.Named(name), Key: key, Origin: origin, Class: plan.Data}
	}
	bind := func(path string, class plan.Class) plan.Volume {
		return plan.Volume{Source: plan.Bound(path), Origin: plan.Bind, Class: class}
	}
	type use struct {
		plan.Volume
		plan.Mount
	}
	at := func(v plan.Volume, target string) use { return use{v, plan.Mount{Target: target}} }
	derived, declared := named("db", "shop_db", plan.Derived), named("db", "ledger", plan.Declared)
	image := named("", "shop_app_1_data_0123", plan.FromImage)
	earlier := Mount{"kept", "/kept", plan.Bulk, "archive"}
	for what, c := range map[string]struct {
		uses      []use
		want      []Mount
		ephemeral []string
		says      string
	}{
		"a derived name stays behind":  {uses: []use{at(derived, "/data")}, want: []Mount{{"db", "/data", plan.Data, ""}}},
		"a declared name travels":      {uses: []use{at(declared, "/data")}, want: []Mount{{"db", "/data", plan.Data, "ledger"}}},
		"an external name is declared": {uses: []use{at(named("other", "other", plan.External), "/x")}, want: []Mount{{"other", "/x", plan.Data, "other"}}},
		"a name from a variable":       {uses: []use{at(named("varied", "shop_data", plan.Declared), "/x")}, want: []Mount{{"varied", "/x", plan.Data, ""}}, says: "name of volume varied"},
		"a bind goes by its target":    {uses: []use{at(bind("/home/ann/x", plan.Bulk), "/srv/my media")}, want: []Mount{{"srv-my-media", "/srv/my media", plan.Bulk, ""}}},
		"source files":                 {uses: []use{at(bind("/src", plan.Code), "/app")}, want: []Mount{{"app", "/app", plan.Code, ""}}, says: "source files"},
		"one volume at two paths":      {uses: []use{at(derived, "/b"), at(derived, "/a")}, want: []Mount{{"db", "/a", plan.Data, ""}, {"db", "/b", plan.Data, ""}}},
		"a subpath":                    {uses: []use{{declared, plan.Mount{Target: "/x", Subpath: "part"}}}, want: []Mount{{"x", "/x", plan.Data, ""}}, says: "subpath"},
		"a path that reads like a key": {uses: []use{at(image, "/db"), at(derived, "/x")}, want: []Mount{{"db-" + plan.Digest("/db")[:8], "/db", plan.Data, ""}, {"db", "/x", plan.Data, ""}}},
		"paths that read alike":        {uses: []use{at(image, "/a-b"), at(bind("/y", plan.Data), "/a/b")}, want: []Mount{{"a-b", "/a-b", plan.Data, ""}, {"a-b-" + plan.Digest("/a/b")[:8], "/a/b", plan.Data, ""}}},
		"an earlier seal's mount":      {uses: []use{at(image, "/kept")}, want: []Mount{earlier}},
		"an input":                     {uses: []use{at(bind("/conf", plan.Input), "/etc/app")}, says: "/etc/app does not travel"},
		"another service's data":       {uses: []use{{derived, plan.Mount{Target: "/x", ReadOnly: true}}}, says: "/x does not travel"},
		"a single file":                {uses: []use{at(bind("/file", plan.Data), "/app.ini")}, says: "/app.ini does not travel"},
		"what may be lost":             {uses: []use{at(bind("/run/a", plan.Ephemeral), "/tmp"), at(bind("/run/b", plan.Ephemeral), "/secret")}, ephemeral: []string{"/tmp"}},
		"a path from a variable":       {uses: []use{at(derived, "/secret")}, says: "comes from a variable"},
	} {
		p := &plan.Plan{Services: []plan.Service{{Name: "web", Scale: 1}}}
		for _, u := range c.uses {
			u.Mount.Source = u.Volume.Source
			p.Volumes, p.Services[0].Mounts = append(p.Volumes, u.Volume), append(p.Services[0].Mounts, u.Mount)
		}
		r, notes, err := Make(Input{
			Plan: p, Service: "web", Written: files{}, Files: map[plan.Source]bool{plan.Bound("/file"): true}, Earlier: Report{Mounts: []Mount{earlier}},
		})
		if err != nil {
			notes = []string{err.Error()}
		}
		if said := strings.Join(notes, "\n"); !strings.Contains(said, c.says) || c.says == "" && said != "" {
			t.Errorf("%s: said %q, want %q", what, said, c.says)
		}
		if !slices.Equal(r.Mounts, c.want) || !slices.Equal(r.Ephemeral, c.ephemeral) {
			t.Errorf("%s: ephemeral %q; mounts (-want +got):\n%s", what, r.Ephemeral, cmp.Diff(c.want, r.Mounts))
		}
	}
}
