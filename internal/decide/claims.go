package decide

import (
	"cmp"
	"slices"
	"strings"

	"github.com/holdfast/holdfast/internal/enroll"
	"github.com/holdfast/holdfast/internal/facts"
	"github.com/holdfast/holdfast/internal/plan"
)

// claim is a path at which a service has been keeping data.
type claim struct {
	service string
	plan.Mount
	volume plan.Volume
	// record is nil if only a container shows the claim.
	record *enroll.Record
}

func (d *deployer) allClaims() []claim {
	if d.cached != nil {
		return d.cached
	}
	d.cached = []claim{}
	for _, r := range d.Book.Live() {
		for _, use := range r.Uses {
			if r.Volume.Class.Durable() && !use.Mount.ReadOnly {
				d.cached = append(d.cached, claim{use.Service, use.Mount, r.Volume, &r})
			}
		}
	}
	current := cmp.Or(d.Book.Current(), &plan.Plan{})
	for _, s := range current.Services {
		for _, m := range s.Mounts {
			if v := current.Volume(m.Source); d.inMemory(m, v) != "" {
				d.cached = append(d.cached, claim{service: s.Name, Mount: m, volume: *v})
			}
		}
	}
	for _, c := range d.Own() {
		for _, m := range c.Mounts {
			recorded := slices.ContainsFunc(d.cached, func(o claim) bool {
				return o.service == c.Service && o.Source == m.Source && o.Target == m.Target
			})
			if v := d.describeMount(c, m); c.Settings == "" && !recorded && !m.ReadOnly && (v.Class.Durable() || d.inMemory(m, &v) != "") {
				if v.Origin.Unnamed() {
					m.Replica = c.Replica
				}
				d.cached = append(d.cached, claim{service: c.Service, Mount: m, volume: v})
			}
		}
	}
	return d.cached
}

// inMemory returns the kind of database that is behind a mount of a volume that is
// ephemeral by its storage and not by choice, or "".
func (j judge) inMemory(m plan.Mount, v *plan.Volume) string {
	if v == nil || v.Class != plan.Ephemeral || v.Chosen || m.ReadOnly {
		return ""
	}
	return j.survey(plan.Place{Source: m.Source}).Content.Database
}

// describeMount says what a volume is, given only a container that has it.
func (d *deployer) describeMount(c facts.Container, m plan.Mount) plan.Volume {
	if v := d.in.Plan.Volume(m.Source); v != nil {
		return *v
	}
	v := plan.Volume{Source: m.Source, Origin: plan.External, Key: m.Source.Name, Class: plan.Data}
	found, s := d.World.Volumes[m.Source.Name], d.in.Plan.Service(c.Service)
	switch {
	case m.Source.Kind == plan.KindBind:
		v.Origin, v.Key, v.Backing = plan.Bind, "", m.Source.Name
		if plan.IsSystem(v.Backing) {
			v.Class = plan.System
		} else if plan.IsRuntime(v.Backing) {
			v.Class = plan.Ephemeral
		}
	case found.Anonymous:
		v.Origin, v.Key = plan.FromImage, ""
	case found.Key != "" && found.Name == d.in.Plan.Owner.DerivedName(found.Key):
		v.Origin, v.Key, v.Options = plan.Derived, found.Key, found.Options
	}
	if s != nil && (plan.Within(m.Target, s.Ephemeral...) || slices.ContainsFunc(s.Mounts, func(p plan.Mount) bool {
		return p.Target == m.Target && p.Lender != "" // the lender answers for it
	})) {
		v.Class, v.Chosen = plan.Ephemeral, true
	}
	return v
}

// claims returns where a service has been keeping data, under any name.
func (d *deployer) claims(s *plan.Service) []claim {
	name := d.formerName(s)
	return Filter(d.allClaims(), func(c claim) bool { return c.service == name })
}

// formerName returns the name under which a service's data was last used. A
// new service continues one that has left the file if it mounts the same
// volume, or a new one at the same path.
func (d *deployer) formerName(s *plan.Service) string {
	all := d.allClaims()
	if d.Book.Current().Service(s.Name) != nil || slices.ContainsFunc(all, func(c claim) bool { return c.service == s.Name }) {
		return s.Name
	}
	name := s.Name
	for _, c := range all {
		if slices.Contains(d.in.Plan.Known, c.service) {
			continue
		}
		for _, m := range s.Mounts {
			if m.Source == c.Source && !m.ReadOnly {
				return c.service
			} else if m.Target == c.Target && !m.ReadOnly && !d.Book.Record(m.Source).Live() {
				name = c.service
			}
		}
	}
	return name
}

// Attach returns a record as it is once the plan is in place.
func Attach(r enroll.Record, p *plan.Plan) enroll.Record {
	r.Uses = Filter(r.Uses, func(use enroll.Use) bool {
		if s := p.Service(use.Service); s != nil || slices.Contains(p.Known, use.Service) {
			return s == nil || s.Idle || use.Mount.Replica > s.Scale || s.Scale == 0
		}
		// A service that has left keeps its claim until another takes its place.
		return !slices.ContainsFunc(p.Active(), func(s plan.Service) bool {
			return slices.ContainsFunc(s.Mounts, func(m plan.Mount) bool { return m.Source == use.Mount.Source || m.Target == use.Mount.Target })
		})
	})
	for _, s := range p.Services {
		for _, m := range s.Mounts {
			if use := (enroll.Use{Service: s.Name, Mount: m}); m.Source == r.Volume.Source && !s.Idle && !slices.Contains(r.Uses, use) {
				r.Uses, r.Rested = append(r.Uses, use), false
				r.Volume = *p.Volume(m.Source)
			}
		}
	}
	slices.SortStableFunc(r.Uses, func(a, b enroll.Use) int { return strings.Compare(a.Service, b.Service) })
	return r
}
