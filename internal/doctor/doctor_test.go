package doctor

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/holdfast/holdfast/internal/enroll"
	"github.com/holdfast/holdfast/internal/facts"
	"github.com/holdfast/holdfast/internal/fault"
	"github.com/holdfast/holdfast/internal/ledger"
	"github.com/holdfast/holdfast/internal/mark"
	"github.com/holdfast/holdfast/internal/plan"
	"github.com/holdfast/holdfast/internal/point"
	"github.com/holdfast/holdfast/internal/sniff"
)

var (
	epoch            = time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)
	nameless, former = strings.Repeat("a", 64), strings.Repeat("b", 64)
	data             = plan.Named("shop_data")
)

// scene is project shop, in /srv/shop, with one running container of service db.
type scene struct{ *Facts }

func newScene() scene {
	s := scene{&Facts{
		Project: "shop", DataRoot: "/var/lib/docker", Volumes: map[string]facts.Volume{}, Managed: map[string]*Care{},
		Surveys: map[plan.Place]facts.Survey{}, Tracked: map[string]bool{}, Cleaned: map[string]bool{}, Layers: map[string]Layer{},
	}}
	s.start("db", "postgres:16")
	return s
}

func (s scene) start(service, image string, mounts ...plan.Mount) {
	s.Containers = append(s.Containers, facts.Container{
		ID: service, Name: "shop-" + service + "-1", Project: "shop", Service: service, Folder: "/srv/shop", Image: image, ImageID: image,
		Running: true, Mounts: mounts, Created: epoch.Add(time.Duration(len(s.Containers)) * time.Hour),
	})
}

// store makes a source that holds nothing (""), "files", or a kind of database.
func (s scene) store(name, holds string, changes ...func(*facts.Survey)) plan.Source {
	source := plan.Bound(name)
	if name[0] != '/' {
		v := facts.Volume{Name: name, Anonymous: len(name) == 64, Created: epoch.Add(time.Duration(len(s.Volumes)) * time.Hour)}
		v.Project, v.Key, _ = strings.Cut(name, "_")
		if v.Key == "" {
			v.Project = ""
		}
		source, s.Volumes[name] = plan.Named(name), v
	}
	seen := facts.Survey{Presence: facts.Present, Root: mark.Root{Type: mark.Folder}, Content: facts.Content{Files: holds != ""}}
	if holds != "files" {
		seen.Content.Database = holds
	}
	for _, change := range changes {
		change(&seen)
	}
	s.Surveys[plan.Place{Source: source}] = seen
	return source
}

func (s scene) mount(name, target, holds string, changes ...func(*facts.Survey)) {
	s.Containers[0].Mounts = append(s.Containers[0].Mounts, plan.Mount{Source: s.store(name, holds, changes...), Target: target})
}

// file gives the project a Compose file in which db mounts one volume at /data.
func (s scene) file(v plan.Volume) {
	s.Files = &plan.Plan{Root: "/srv/shop", Known: []string{"db"}, Volumes: []plan.Volume{v},
		Services: []plan.Service{{Name: "db", Mounts: []plan.Mount{{Source: v.Source, Target: "/data"}}}}}
}

func (s scene) wrote(files ...facts.LayerFile) { s.Layers["db"] = Layer{Files: files} }

// manage gives db a volume that has every protection.
func (s scene) manage() *Care {
	s.mount(data.Name, "/data", sniff.PostgreSQL)
	s.Containers[0].Token = "token"
	record := enroll.Record{Volume: plan.Volume{Source: data, Key: "data", Origin: plan.Derived, Class: plan.Data}, State: enroll.Enrolled}
	s.Managed["shop"] = &Care{
		Book:   &ledger.Book{Project: "shop", Owner: ledger.Owner{Root: "/srv/shop"}, Records: []enroll.Record{record}},
		Copied: map[plan.Source]bool{data: true},
		Pinned: map[plan.Source]bool{data: true}, Catalog: point.Catalog{Points: []point.Point{{ID: "0123456789", Time: epoch}}},
	}
	return s.Managed["shop"]
}

// Each finding is written as: risk code | lost by | first fix.
var cases = []struct {
	name    string
	arrange func(scene)
	want    []string
}{
	{"sockets, code, caches and empty scratch space are no findings", func(s scene) {
		s.mount("/var/run/docker.sock", "/docker.sock", "")
		s.mount("/srv/shop/src", "/app", "files")
		s.mount(nameless, "/app/node_modules", "files")
		s.store(former, "")
		s.Tracked["/srv/shop/src"], s.Cleaned["/srv/shop/src"] = true, true
		s.wrote(facts.LayerFile{Path: "/etc/nginx/conf.d/default.conf", Size: 9}, facts.LayerFile{Path: "/etc/ssh/ssh_host_rsa_key", Size: 9})
	}, nil},
	{"named volumes share a finding", func(s scene) {
		s.mount("shop_data", "/data", "files")
		s.mount("shop_more", "/more", "")
	}, []string{"medium unpinned | down -v, a prune while it is down, renaming the folder | holdfast adopt && holdfast snapshot"}},
	{"an external volume is spared by down -v", func(s scene) { s.mount("shared", "/data", "files") },
		[]string{"medium unpinned | a prune while it is down | holdfast adopt && holdfast snapshot"}},
	{"a mount above the image's path", func(s scene) {
		s.mount("/opt/pg", "/var/lib/postgresql", "")
		s.mount(nameless, "/var/lib/postgresql/data", sniff.PostgreSQL)
	}, []string{"high mount-misses-data | down then up, down -v, a prune while it is down | holdfast adopt && holdfast up", "none on-host |  | "}},
	{"a database among tracked files", func(s scene) {
		s.mount("/srv/shop/src", "/app", sniff.SQLite)
		s.Tracked["/srv/shop/src"], s.Cleaned["/srv/shop/src"] = true, true
	}, []string{"medium in-checkout | git clean, a fresh clone | holdfast adopt && holdfast snapshot"}},
	{"a separate disk", func(s scene) { s.mount("/mnt/big", "/data", "files", func(v *facts.Survey) { v.OwnDisk = true }) },
		[]string{"medium own-disk | a start with its disk absent | holdfast adopt && holdfast up"}},
	{"a database in /tmp", func(s scene) { s.mount("/tmp/pg", "/data", sniff.PostgreSQL) },
		[]string{"high volatile-storage | a reboot | holdfast adopt && holdfast mv /tmp/pg db-data"}},
	{"a tmpfs volume is copied before anything stops", func(s scene) {
		s.mount("shop_data", "/data", sniff.Redis, func(v *facts.Survey) { v.Root.Volatile = true })
	}, []string{"high volatile-storage | a restart, a reboot | docker cp -a shop-db-1:/data shop-db-1-data"}},
	{"two servers on one database, and a backup job", func(s scene) {
		s.mount("shop_data", "/data", sniff.PostgreSQL)
		s.start("renamed", "postgres:17", s.Containers[0].Mounts...)
		s.start("backup", "restic", s.Containers[0].Mounts...)
	}, []string{"high two-writers |  | docker stop shop-db-1"}},
	{"the file has swapped the source", func(s scene) {
		s.mount("shop_old", "/data", "files")
		s.file(plan.Volume{Source: data, Origin: plan.Derived, Class: plan.Data})
	}, []string{"high path-changed | the next up | holdfast adopt && holdfast mv"}},
	{"never started", func(s scene) {
		s.Containers, s.Flags = nil, []string{"-f", "my file.yaml"}
		s.file(plan.Volume{Source: data, Origin: plan.Declared, Class: plan.Data})
	}, []string{"low unpinned | down -v, a prune while it is down | holdfast -f 'my file.yaml' up"}},
	{"a layer, worst first and each database once", func(s scene) {
		s.wrote(
			facts.LayerFile{Path: "/app/uploads/a/1.png", Size: 900}, facts.LayerFile{Path: "/app/uploads/b/2.png", Size: 900},
			facts.LayerFile{Path: "/pg/PG_VERSION", Size: 3, Database: sniff.PostgreSQL, Root: "/pg", OwnFolder: true},
			facts.LayerFile{Path: "/pg/global/pg_control", Size: 8, Database: sniff.PostgreSQL, Root: "/pg", OwnFolder: true},
			facts.LayerFile{Path: "/app/master.key", Size: 32})
	}, []string{
		"high key-in-container | a recreate, an image update, down | docker cp -a shop-db-1:/app/master.key shop-db-1-master.key",
		"high writable-layer | a recreate, an image update, down | holdfast adopt && holdfast mv db:/pg",
		"low files-in-container | a recreate, an image update, down | docker cp -a shop-db-1:/app/uploads shop-db-1-uploads",
	}},
	{"a container without Compose", func(s scene) {
		s.Project, s.Containers[0].Project = "", ""
		s.mount(nameless, "/data", sniff.Redis)
	}, []string{"high anonymous | docker rm then run | docker stop shop-db-1"}},
	{"across an engine, a fix names its project", func(s scene) {
		s.Project, s.Containers[0].Folder, s.Containers[0].Files = "", "/srv/a b", []string{"/srv/a b/prod.yaml"}
		s.mount("shop_data", "/data", "files")
	}, []string{"medium unpinned | down -v, a prune while it is down | cd '/srv/a b' && holdfast -p shop -f prod.yaml adopt && holdfast -p shop -f prod.yaml snapshot"}},
	{"an orphan of the kind that the image's path is for", func(s scene) {
		s.store(former, sniff.PostgreSQL)
		s.mount(nameless, "/var/lib/postgresql/data", "")
	}, []string{"medium orphan | a prune | docker compose up -d"}},
	{"another kind of orphan is not the project's", func(s scene) {
		s.store(former, sniff.MongoDB)
		s.mount(nameless, "/var/lib/postgresql/data", "")
	}, nil},
	{"but the engine's audit has it", func(s scene) { s.Project = ""; s.store("stray", sniff.MongoDB) },
		[]string{"medium orphan | a prune | ls -lA /var/lib/docker/volumes/stray/_data"}},
	{"a project that is down", func(s scene) { s.Project = ""; s.store("blog_db", "files") },
		[]string{"medium orphan | a prune | holdfast -p blog adopt"}},
	{"the volume from before a rename", func(s scene) { s.store("store_data", sniff.PostgreSQL); s.manage() },
		[]string{"medium orphan | a prune | holdfast rm shop_data && holdfast adopt store_data --as shop_data", "none protected |  | "}},
	{"no keeper", func(s scene) { s.manage().Pinned = nil }, []string{"medium unpinned | down -v | holdfast up"}},
	{"no guard", func(s scene) { s.manage(); s.Containers[0].Token = "" }, []string{"low unguarded | a start on missing or emptied storage | holdfast up"}},
	{"bulk", func(s scene) { s.manage().Book.Records[0].Volume.Class = plan.Bulk }, []string{"low bulk | a bad upgrade or a wrong delete | holdfast up"}},
	{"a volume that the restore point lacks", func(s scene) { s.manage().Copied = nil },
		[]string{"medium no-restore-point | a bad upgrade or a wrong delete | holdfast snapshot"}},
	{"damage", func(s scene) {
		care := s.manage()
		care.Catalog.Damaged = []string{"x"}
		care.Problems = map[plan.Source]*fault.Refusal{data: {Code: fault.Emptied, WaysOut: []fault.WayOut{fault.Run("", "restore")}}}
	}, []string{"high damaged |  | holdfast verify", "high emptied |  | holdfast restore"}},
}

func TestExamine(t *testing.T) {
	for _, c := range cases {
		t.Run(c.name, func(t *testing.T) {
			s := newScene()
			c.arrange(s)
			var got []string
			for _, f := range Examine(s.Facts) {
				fix := append(f.Fix, fault.WayOut{})[0]
				got = append(got, fmt.Sprintf("%s %s | %s | %s", f.Risk, f.Code, strings.Join(f.LostBy, ", "), fix.Command))
			}
			if !slices.Equal(got, c.want) {
				t.Errorf("got  %q\nwant %q", got, c.want)
			}
		})
	}
}

func TestQuestionsSpareTheHostAndFarStorage(t *testing.T) {
	s := newScene()
	s.mount("/", "/host", "files")
	s.mount("shop_data", "/data", "files")
	s.store(former, "files")
	s.Volumes["nas"] = facts.Volume{Name: "nas", Options: "nfs"}
	s.Surveys = nil
	var asked []string
	for _, q := range s.Questions() {
		asked = append(asked, q.Place.Source.Name)
	}
	if want := []string{"shop_data", former}; !slices.Equal(asked, want) {
		t.Errorf("asked about %q, want %q", asked, want)
	}
}
