package point

import (
	"errors"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/holdfast/holdfast/internal/fault"
	"github.com/holdfast/holdfast/internal/plan"
)

func TestTagsCarryAPoint(t *testing.T) {
	want := Point{
		ID: "abc", Time: time.Unix(1, 0), Name: "incomplete", Reason: "up", Generation: 7, Bytes: 1 << 40,
		Images: []string{"sha256:1", "sha256:2"}, Filled: []string{"a", "b"}, Empty: []string{"c"},
	}
	var c Catalog
	c.Add("by hand", time.Time{}, []string{"name=mine"})
	c.Add("saved", time.Time{}, ImageTags("sha256:1"))
	c.Add(want.ID, want.Time, want.Tags())
	if !reflect.DeepEqual(c, Catalog{Points: []Point{want}, Images: map[string]string{"sha256:1": "saved"}}) {
		t.Errorf("got %+v", c)
	}
}

func TestFind(t *testing.T) {
	c := Catalog{Points: []Point{{ID: "aaaa11"}, {ID: "aaaa22"}, {ID: "bbbb11"}, {ID: "cccc11", Name: "bbbb"}}}
	for text, want := range map[string]string{"aaaa1": "aaaa11", "bbbb": "cccc11", "aaaa": "", "ccc": "", "dddd": "", "": ""} {
		if p, err := c.Find(text); p.ID != want || errors.Is(err, fault.ErrInput) != (want == "") {
			t.Errorf("%q finds %q, %v", text, p.ID, err)
		}
	}
}

func TestNewestPrefersACompletePoint(t *testing.T) {
	whole, broken := Point{ID: "whole"}, Point{ID: "broken", Incomplete: true}
	if (Catalog{}).Newest() != nil || (Catalog{Points: []Point{whole, broken}}).Newest().ID != "whole" || (Catalog{Points: []Point{broken}}).Newest().ID != "broken" {
		t.Error("the wrong point is the newest")
	}
}

func TestNamesFitInATag(t *testing.T) {
	for name, valid := range map[string]bool{"a": true, "v1.2_b-c": true, "a,b": false, "-a": false, "a b": false, strings.Repeat("a", 65): false} {
		if err := CheckName(name); (err == nil) != valid {
			t.Errorf("%q: %v", name, err)
		}
	}
}

func TestFoldersOfBindsAreDistinct(t *testing.T) {
	if one, other := FolderOf(plan.Bound("/a/data")), FolderOf(plan.Bound("/b/data")); one == other || plan.CheckVolumeName(one) == nil {
		t.Errorf("%s could be taken for %s, or for a volume", one, other)
	}
}

// shop is a plan with each kind of source, as it is under one name and in one folder.
func shop(name, root string) *plan.Plan {
	p := &plan.Plan{Owner: plan.Owner{Project: name, Lineage: plan.MainLineage}, Root: root, Services: []plan.Service{{Name: "app"}}}
	p.Volumes = []plan.Volume{
		{Source: plan.Named(p.Owner.DerivedName("data")), Key: "data", Origin: plan.Derived},
		{Source: plan.Named(p.Owner.UnnamedVolume("app", 1, "/data")), Origin: plan.FromImage},
		{Source: plan.Named("old_declared"), Key: "declared", Origin: plan.Declared},
		{Source: plan.Bound(root + "/files"), Backing: root + "/files", Origin: plan.Bind},
		{Source: plan.Bound("/srv/old/absolute"), Backing: "/srv/old/absolute", Origin: plan.Bind},
	}
	for _, v := range p.Volumes {
		p.Services[0].Mounts = append(p.Services[0].Mounts, plan.Mount{Source: v.Source, Target: "/data", Replica: 1})
	}
	return p
}

func TestManifestFollowsARename(t *testing.T) {
	for _, now := range []*plan.Plan{shop("old", "/srv/old"), shop("new", "/srv/old"), shop("old", "/srv/new"), shop("new", "/srv/new")} {
		m := Manifest{Plan: shop("old", "/srv/old")}
		var folders []string
		for _, v := range m.Plan.Volumes {
			m.Volumes, folders = append(m.Volumes, Volume{Volume: v}), append(folders, FolderOf(v.Source))
		}
		if m.Follow(now.Owner.Project, now); !reflect.DeepEqual(m.Plan, now) {
			t.Errorf("got %+v, want %+v", m.Plan, now)
		}
		for i, v := range m.Volumes {
			if v.Volume != now.Volumes[i] || v.Name() != folders[i] {
				t.Errorf("%+v is in folder %s, want %+v in %s", v.Volume, v.Name(), now.Volumes[i], folders[i])
			}
		}
	}
}
