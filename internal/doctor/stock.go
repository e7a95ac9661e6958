package doctor

import (
	"cmp"
	"maps"
	"slices"

	"github.com/holdfast/holdfast/internal/decide"
	"github.com/holdfast/holdfast/internal/facts"
	"github.com/holdfast/holdfast/internal/plan"
	"github.com/holdfast/holdfast/internal/receipt"
)

// holding is a volume or bind in which something keeps data, or will.
type holding struct {
	plan.Volume
	facts.Survey
	// The first use says whose it is.
	uses []use
}

// use is one place where a holding is mounted.
type use struct {
	project, service, target string
	// container is nil if only the files or the ledger know of the use.
	container *facts.Container
}

func (u use) String() string {
	if u.project == "" {
		return u.container.Name + ":" + u.target
	}
	return u.service + ":" + u.target
}

func (h *holding) first() use { return h.uses[0] }

// takeStock lists what the examined containers, files and ledgers mount.
func (f *Facts) takeStock() []*holding {
	var stock []*holding
	bySource := map[plan.Source]*holding{}
	add := func(v plan.Volume, u use) {
		h := bySource[v.Source]
		if v.Class == plan.System || v.Class == plan.Ephemeral && v.Chosen {
			return
		} else if h == nil {
			h = &holding{Volume: v, Survey: f.survey(v.Source)}
			bySource[v.Source], stock = h, append(stock, h)
		}
		h.uses = append(h.uses, u)
	}
	containers := f.Examined()
	// Services come before containers that stand alone.
	slices.SortStableFunc(containers, func(a, b facts.Container) int { return min(1, len(projectOf(b))) - min(1, len(projectOf(a))) })
	for _, c := range containers {
		for _, m := range c.Mounts {
			if (!m.ReadOnly || m.Source.Kind == plan.KindVolume) && !plan.Within(m.Target, f.Ephemeral(c)...) {
				add(f.describe(projectOf(c), m.Source), use{projectOf(c), c.Service, m.Target, &c})
			}
		}
	}
	for _, name := range decide.Filter(slices.Sorted(maps.Keys(f.Managed)), f.covers) {
		for _, r := range f.Managed[name].Book.Live() {
			for _, u := range r.Uses {
				add(r.Volume, use{name, u.Service, u.Mount.Target, nil})
			}
		}
	}
	f.addPlanned(containers, add)
	return stock
}

func (f *Facts) addPlanned(containers []facts.Container, add func(plan.Volume, use)) {
	if f.Files == nil {
		return
	}
	for _, s := range f.Files.Services {
		for _, m := range s.Mounts {
			// Until Holdfast has named it, a container has an anonymous volume in its place.
			standIn := slices.ContainsFunc(containers, func(c facts.Container) bool {
				return c.Service == s.Name && slices.ContainsFunc(c.Mounts, func(o plan.Mount) bool { return o.Target == m.Target })
			})
			if v := f.Files.Volume(m.Source); !standIn && !m.ReadOnly && !plan.Within(m.Target, s.Ephemeral...) {
				add(*v, use{f.Project, s.Name, m.Target, nil})
			}
		}
	}
}

// describe says what a container's source is, by the ledger, the files or else its labels.
func (f *Facts) describe(project string, source plan.Source) plan.Volume {
	if care := f.Managed[project]; care != nil && care.Book.Record(source).Live() {
		return care.Book.Record(source).Volume
	} else if v := f.planOf(project).Volume(source); v != nil {
		return *v
	}
	found := f.Volumes[source.Name]
	v := plan.Volume{Source: source, Origin: plan.External, Class: plan.Data, Options: found.Options, Backing: found.Device}
	switch {
	case source.Kind == plan.KindBind:
		v.Origin, v.Backing = plan.Bind, source.Name
		v.Volatile = plan.IsRuntime(source.Name) || plan.Within(source.Name, "/tmp") && !plan.Within(f.folderOf(project), "/tmp")
		if plan.IsSystem(source.Name) {
			v.Class = plan.System
		}
	case found.Role != "":
		v.Class = plan.System
	case found.Anonymous:
		v.Origin = plan.FromImage
	case found.Project == project && found.Key != "":
		if v.Origin, v.Key = plan.Declared, found.Key; found.Name == (plan.Owner{Project: project}).DerivedName(found.Key) {
			v.Origin = plan.Derived
		}
	}
	return v
}

func (f *Facts) survey(source plan.Source) facts.Survey {
	if _, exists := f.Volumes[source.Name]; source.Kind == plan.KindVolume && !exists {
		return facts.Survey{Presence: facts.Absent}
	}
	return f.Surveys[plan.Place{Source: source}]
}

// Questions lists the places to survey before Examine.
func (f *Facts) Questions() []facts.Question {
	var questions []facts.Question
	stock := f.takeStock()
	for _, h := range stock {
		if h.Presence == "" {
			questions = append(questions, facts.Question{Place: plan.Place{Source: h.Source}, Weigh: true})
		}
	}
	for _, v := range f.orphans(stock) {
		questions = append(questions, facts.Question{Place: plan.Place{Source: plan.Named(v.Name)}, Weigh: true})
	}
	return questions
}

// datum describes a source as it was surveyed.
func (f *Facts) datum(source plan.Source) receipt.Datum {
	seen := f.survey(source)
	d := receipt.Datum{Name: source.Name, Kind: string(source.Kind), Bytes: seen.Size.Bytes, AtLeast: seen.Size.AtLeast, Database: seen.Content.Database}
	if f.Volumes[source.Name].Anonymous {
		d.Kind = receipt.KindAnonymous
	}
	if seen.Presence != facts.Present {
		d.State = string(cmp.Or(seen.Presence, facts.Unreachable))
	} else if !seen.Content.Files {
		d.State = "empty"
	}
	return d
}

func (e *exam) datumOf(h *holding) receipt.Datum {
	d := e.datum(h.Source)
	if d.At = h.first().String(); h.Presence == facts.Absent && h.first().container == nil && e.careOf(h) == nil {
		if d.State = "planned"; h.Origin.Unnamed() {
			d.Name, d.Kind = "", receipt.KindAnonymous
		}
	}
	return d
}
