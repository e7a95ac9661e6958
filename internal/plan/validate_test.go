package plan

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

// The indexes of shop's services and volumes.
const (
	db, web                = 0, 1
	data, files, anonymous = 0, 1, 2
)

func shop() Plan {
	return Plan{
		Owner: Owner{"shop", MainLineage}, Root: "/srv/shop",
		Volumes: []Volume{
			{Source: Named("shop_data"), Key: "data", Origin: Derived, Class: Data},
			{Source: Bound("/srv/files"), Origin: Bind, Class: Data, Backing: "/srv/files"},
			{Source: Named("shop_cache"), Origin: Anonymous, Class: Data},
		},
		Services: []Service{
			{Name: "db", Scale: 1, Mounts: []Mount{{Source: Named("shop_data"), Target: "/data"}}},
			{Name: "web", Scale: 2, DependsOn: []Dependency{{Service: "db", Condition: Healthy, Required: true}}, Mounts: []Mount{
				{Source: Bound("/srv/files"), Target: "/files"},
				{Source: Named("shop_cache"), Target: "/cache", Replica: 1},
			}},
		},
	}
}

func (p *Plan) mount(service int, m Mount) {
	p.Services[service].Mounts = append(p.Services[service].Mounts, m)
}

func (p *Plan) padVolumes(total int) {
	for i := len(p.Volumes); i < total; i++ {
		p.Volumes = append(p.Volumes, Volume{Source: Named(fmt.Sprint("v", i)), Origin: Anonymous, Class: Data})
	}
}

func (p *Plan) padMounts(total int) {
	for i := 3; i < total; i++ {
		p.mount(db, Mount{Source: Named("shop_data"), Target: fmt.Sprint("/m", i)})
	}
}

// broken has a change that breaks each rule, and words of the error that it must give.
var broken = []struct {
	want   string
	change func(*Plan)
}{
	{"valid project name", func(p *Plan) { p.Owner.Project = "" }},
	{"valid project name", func(p *Plan) { p.Owner.Project = "a/b" }},
	{"valid project name", func(p *Plan) { p.Owner.Project = strings.Repeat("a", 129) }},
	{"", func(p *Plan) { p.Owner.Lineage = "" }},
	{"a scale of -1", func(p *Plan) { p.Services[db].Scale = -1 }},
	{"a scale of 1001", func(p *Plan) { p.Services[db].Scale = MaxContainers + 1 }},
	{"1001 containers", func(p *Plan) { p.Services[db].Scale, p.Services[web].Scale = 0, MaxContainers }},
	{"1001 volumes", func(p *Plan) { p.padVolumes(MaxVolumes + 1) }},
	{"10001 mounts", func(p *Plan) { p.padMounts(MaxMounts + 1) }},
	{"volumes.data: ", func(p *Plan) { p.Volumes[data].Source.Kind = "tmpfs" }},
	{"volumes.data: ", func(p *Plan) { p.Volumes[data].Origin = "found" }},
	{"volumes.data: ", func(p *Plan) { p.Volumes[data].Class = "" }},
	{"valid volume name", func(p *Plan) { p.Volumes[anonymous].Source.Name = "../etc" }},
	{"absolute UTF-8 path", func(p *Plan) { p.Volumes[files].Source.Name = "files" }},
	{"cannot have the origin", func(p *Plan) { p.Volumes[files].Origin = Anonymous }},
	{"cannot have the origin", func(p *Plan) { p.Volumes[anonymous].Origin = Bind }},
	{"cannot have the origin", func(p *Plan) { p.Volumes[anonymous].Key = "cache" }},
	{"cannot have the origin", func(p *Plan) { p.Volumes[data].Key = "" }},
	{"is not the name that project", func(p *Plan) { p.Owner.Project = "store" }},
	{"volumes.data and volumes.alias are both", func(p *Plan) {
		p.Volumes = append(p.Volumes, Volume{Source: Named("shop_data"), Key: "alias", Origin: Declared, Class: Data})
	}},
	{"volumes.data and an unnamed volume are both", func(p *Plan) {
		p.Volumes[data].Source, p.Volumes[data].Origin = Named("shop_cache"), Declared
		p.Services[db].Mounts = nil
	}},
	{"both stored at", func(p *Plan) { p.Volumes[data].Backing = "/srv/files" }},
	{"both stored at", func(p *Plan) { p.Volumes[files].Backing = "/var/lib/docker/volumes/shop_data/_data" }},
	{"empty or repeated", func(p *Plan) { p.Services[web].Name = "" }},
	{"empty or repeated", func(p *Plan) { p.Services[web].Name = "db" }},
	{"absolute UTF-8 path", func(p *Plan) { p.Services[db].Mounts[0].Target = "data" }},
	{"absolute UTF-8 path", func(p *Plan) { p.Services[db].Mounts[0].Target = "/data/" }},
	{"absolute UTF-8 path", func(p *Plan) { p.Services[db].Mounts[0].Target = "/\xff" }},
	{"absolute UTF-8 path", func(p *Plan) { p.Services[db].Mounts[0].Target = "/a\x00" }},
	{"absolute UTF-8 path", func(p *Plan) { p.Services[db].Mounts[0].Target = "/" + strings.Repeat("a", maxPath) }},
	{"not among the plan's volumes", func(p *Plan) { p.Volumes = p.Volumes[1:] }},
	{"leaves", func(p *Plan) { p.Services[db].Mounts[0].Subpath = "a/../../b" }},
	{"leaves", func(p *Plan) { p.Services[db].Mounts[0].Subpath = "/a" }},
	{"replica 1", func(p *Plan) { p.Services[db].Mounts[0].Replica = 1 }},
	{"replica -1", func(p *Plan) { p.Services[db].Mounts[0].Replica = -1 }},
	{"replica 0", func(p *Plan) { p.Services[web].Mounts[1].Replica = 0 }},
	{"replica 3", func(p *Plan) { p.Services[web].Mounts[1].Replica = 3 }},
	{"two mounts", func(p *Plan) { p.mount(web, Mount{Source: Named("shop_data"), Target: "/files"}) }},
	{"two mounts", func(p *Plan) { p.mount(web, Mount{Source: Named("shop_data"), Target: "/cache"}) }},
	{"two mounts", func(p *Plan) { p.mount(web, p.Services[web].Mounts[1]) }},
	{"not in the plan", func(p *Plan) { p.Services = p.Services[1:] }},
	{"no health check", func(p *Plan) { p.Services[db].Unchecked = true }},
	{"", func(p *Plan) { p.Services[web].DependsOn[0].Condition = "service_ready" }},
	{"depends on itself", func(p *Plan) { p.Services[db].DependsOn = []Dependency{{Service: "web", Condition: Started}} }},
}

func TestValidateRejectsEachBrokenRule(t *testing.T) {
	for i, c := range broken {
		p := shop()
		c.change(&p)
		if err := p.Validate(); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("case %d: got %v, want an error with %q", i, err, c.want)
		}
	}
}

func TestValidateAccepts(t *testing.T) {
	for name, change := range map[string]func(*Plan){
		"the plan as it is": func(*Plan) {},
		"every limit": func(p *Plan) {
			p.Services[web].Scale = MaxContainers - 1
			p.padVolumes(MaxVolumes)
			p.padMounts(MaxMounts)
		},
		"a target for each replica":     func(p *Plan) { p.mount(web, Mount{Source: Named("shop_cache"), Target: "/cache", Replica: 2}) },
		"a borrowed unnamed volume":     func(p *Plan) { p.mount(db, Mount{Source: Named("shop_cache"), Target: "/cache", Lender: "web"}) },
		"a subpath":                     func(p *Plan) { p.Services[db].Mounts[0].Subpath = "a/b" },
		"an idle service's former name": func(p *Plan) { p.Owner.Project, p.Services[db].Idle = "store", true },
		"an idle service's dependency":  func(p *Plan) { p.Services[web].Idle, p.Services = true, p.Services[1:] },
		"an optional wait for health":   func(p *Plan) { p.Services[db].Unchecked, p.Services[web].DependsOn[0].Required = true, false },
		"an input on a data folder":     func(p *Plan) { p.Volumes[data].Backing, p.Volumes[files].Class = "/srv/files", Input },
	} {
		p := shop()
		change(&p)
		if err := p.Validate(); err != nil {
			t.Errorf("%s: %v", name, err)
		}
	}
}

func TestOrderDoesNotMendABrokenPlan(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		p := shop()
		rapid.SampledFrom(broken).Draw(t, "rule").change(&p)
		p.Services = rapid.Permutation(p.Services).Draw(t, "services")
		slices.Reverse(p.Volumes)
		for _, s := range p.Services {
			slices.Reverse(s.Mounts)
		}
		if p.Validate() == nil {
			t.Fatal("accepted")
		}
	})
}

func TestDependenciesAreRejectedExactlyIfTheyHaveACycle(t *testing.T) {
	const n = 5
	rapid.Check(t, func(t *rapid.T) {
		p := Plan{Owner: Owner{"shop", MainLineage}}
		var reaches [n][n]bool
		for i := range n {
			s := Service{Name: fmt.Sprint(i)}
			for _, j := range rapid.SliceOfN(rapid.IntRange(0, n-1), 0, i/2).Draw(t, "needs") {
				s.DependsOn = append(s.DependsOn, Dependency{Service: fmt.Sprint(j), Condition: Started})
				reaches[i][j] = true
			}
			p.Services = append(p.Services, s)
		}
		cycle := false
		for via := range n {
			for i := range n {
				for j := range n {
					reaches[i][j] = reaches[i][j] || reaches[i][via] && reaches[via][j]
				}
				cycle = cycle || reaches[i][i]
			}
		}
		if err := p.Validate(); (err != nil) != cycle {
			t.Fatalf("cycle is %t, but got %v", cycle, err)
		}
	})
}
