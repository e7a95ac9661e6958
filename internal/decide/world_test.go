package decide_test

import (
	"errors"
	"flag"
	"path"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/holdfast/holdfast/internal/decide"
	"github.com/holdfast/holdfast/internal/enroll"
	"github.com/holdfast/holdfast/internal/facts"
	"github.com/holdfast/holdfast/internal/fault"
	"github.com/holdfast/holdfast/internal/ledger"
	"github.com/holdfast/holdfast/internal/mark"
	"github.com/holdfast/holdfast/internal/plan"
)

func TestMain(m *testing.M) {
	if err := errors.Join(flag.Set("rapid.seed", "1"), flag.Set("rapid.checks", "3000"), flag.Set("rapid.nofailfile", "true")); err != nil {
		panic(err)
	}
	m.Run()
}

var shop = plan.Owner{Project: "shop", Lineage: plan.MainLineage}

// project builds a plan from lines such as "app db:/data ./conf:/conf:ro".
func project(services ...string) *plan.Plan {
	p := &plan.Plan{Owner: shop, Root: "/srv/shop"}
	for _, line := range services {
		fields := strings.Fields(line)
		s := plan.Service{Name: fields[0], Image: "image", ImageID: "sha256:1", Config: line, Scale: 1, Hostnames: []string{fields[0]}}
		for _, spec := range fields[1:] {
			parts := strings.Split(spec, ":")
			v := plan.Volume{Source: plan.Named(shop.DerivedName(parts[0])), Key: parts[0], Origin: plan.Derived, Class: plan.Data}
			if dir := path.Join(p.Root, parts[0]); strings.HasPrefix(parts[0], ".") {
				v = plan.Volume{Source: plan.Bound(dir), Backing: dir, Origin: plan.Bind, Class: plan.Data}
			}
			if len(parts) > 2 {
				v.Class = plan.Input
			}
			if p.Volume(v.Source) == nil {
				p.Volumes = append(p.Volumes, v)
			}
			s.Mounts = append(s.Mounts, plan.Mount{Source: v.Source, Target: parts[1], ReadOnly: len(parts) > 2})
		}
		p.Services, p.Known = append(p.Services, s), append(p.Known, s.Name)
	}
	return p
}

// host is an engine on which a plan was deployed, and wrote a file to each volume.
type host struct {
	decide.World
	// files lists each source's files; one that ends in .db is a database.
	files map[plan.Source][]string
	marks map[plan.Source]string
	layer []facts.LayerFile
	// dormant is as in decide.Input.
	dormant map[string][]plan.Source
}

func deployed(p *plan.Plan) *host {
	h := &host{files: map[plan.Source][]string{}, marks: map[plan.Source]string{}}
	book := ledger.Book{Project: "shop", Plan: p, Owner: ledger.Owner{Root: p.Root, Generation: 1, Outcome: ledger.Healthy}}
	h.Project, h.Volumes = "shop", map[string]facts.Volume{}
	for _, v := range p.Volumes {
		id := v.Source.ID()
		r := enroll.Record{Volume: v, State: enroll.Enrolled, Nonce: id, Identity: mark.Identity{Type: mark.Folder, Mark: id}, Content: facts.Content{Files: true}}
		if v.Source.Kind == plan.KindVolume {
			r.Label, h.Volumes[v.Source.Name] = id, facts.Volume{Name: v.Source.Name, Nonce: id}
		}
		h.files[v.Source], h.marks[v.Source] = []string{"deep/file"}, id
		book.Records = append(book.Records, decide.Attach(r, p))
	}
	for _, s := range p.Services {
		h.Containers = append(h.Containers, facts.Container{
			ID: s.Name, Name: s.Name, Project: "shop", Service: s.Name, Replica: 1, Running: true,
			Image: s.Image, ImageID: s.ImageID, Settings: s.Config, Token: p.Token(&s, 1), Mounts: s.Mounts,
		})
	}
	h.View = ledger.View{Vault: "vault", Books: []ledger.Book{book}}
	h.Book = &h.View.Books[0]
	return h
}

func (h *host) survey(q facts.Question) facts.Survey {
	files, exists := h.files[q.Place.Source]
	s := facts.Survey{Presence: facts.Absent, Sought: q.Name}
	for _, file := range files {
		if plan.Within("/"+file, path.Join("/", q.Place.Path)) {
			s.Content.Files = true
			if strings.HasSuffix(file, ".db") {
				s.Content.Database = "SQLite"
			}
		}
	}
	if s.Content.Files || exists && q.Place.Path == "" {
		s.Presence, s.Root = facts.Present, mark.Root{Type: mark.Folder, Marks: []string{h.marks[q.Place.Source]}}
	}
	return s
}

// up decides as a command does: it answers what is needed, and decides again.
func (h *host) up(t *testing.T, p *plan.Plan, intent decide.Intent) *decide.Deployment {
	t.Helper()
	h.Surveys, h.States, h.Layers = map[plan.Place]facts.Survey{}, map[string]facts.State{}, map[string]facts.Layer{}
	outdated := map[string]string{}
	for _, c := range h.Containers {
		if s := p.Service(c.Service); s != nil && s.Config != c.Settings {
			outdated[c.ID] = "its settings changed"
		}
	}
	for range 8 {
		d, err := decide.Up(decide.Input{World: &h.World, Intent: intent, Plan: p, Dormant: h.dormant, Outdated: outdated})
		if err != nil {
			t.Fatal(err)
		} else if d.Needs.Met() {
			return d
		}
		for _, q := range d.Needs.Surveys {
			h.Surveys[q.Place] = h.survey(q)
		}
		for _, id := range d.Needs.States {
			h.States[id] = facts.State{}
		}
		for _, c := range d.Needs.Layers {
			h.Layers[c.ID] = facts.Layer{Files: h.layer}
		}
		h.LastExits = map[string]time.Time{}
	}
	t.Fatal("the decision never stood")
	return nil
}

func codes(refusals fault.Refusals) []fault.Code {
	var list []fault.Code
	for _, r := range refusals {
		list = append(list, r.Code)
	}
	return slices.Compact(list)
}
