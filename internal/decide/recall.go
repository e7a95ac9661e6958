package decide

import (
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/holdfast/holdfast/internal/facts"
	"github.com/holdfast/holdfast/internal/fault"
	"github.com/holdfast/holdfast/internal/mark"
	"github.com/holdfast/holdfast/internal/plan"
)

// recall completes the compiled plan with what only the ledger and the host
// know: volumes that outlive their declaration, classes, and host names.
func (d *deployer) recall() {
	p := *d.in.Plan
	p.Services, p.Volumes = slices.Clone(p.Services), slices.Clone(p.Volumes)
	d.Plan = &p
	if d.in.Exact {
		return
	}
	for i := range p.Services {
		s := &p.Services[i]
		s.Mounts, s.Hostnames = slices.Clone(s.Mounts), slices.Clone(s.Hostnames)
		d.recallMounts(s)
		d.inheritMounts(s)
		if s.ImageID == "" && s.Image != "" {
			d.Unknown = append(d.Unknown, fmt.Sprintf("service %s: image %s is not on the engine yet, so the volumes and data paths that it declares are not known", s.Name, s.Image))
		}
	}
	for i := range p.Volumes {
		d.reclassify(&p.Volumes[i])
	}
	for i := range p.Services {
		d.recallHostnames(&p.Services[i])
	}
}

// recallMounts keeps a volume that Holdfast named at its path, also after the
// image has stopped declaring it.
func (d *deployer) recallMounts(s *plan.Service) {
	_, gained := imageMoves(d.previous(s), s)
	for _, c := range d.claims(s) {
		if c.volume.Origin == plan.Rescued || c.volume.Origin == plan.FromImage && len(gained) == 0 {
			d.addUnnamed(s, c.Target, c.volume.Origin)
		}
	}
	for _, name := range d.named() {
		service, dir, inLayer := SplitLayerPath(name)
		if _, mounted := plan.Resolve(s.Mounts, dir); inLayer && service == s.Name && !mounted {
			d.addUnnamed(s, dir, plan.Rescued)
		}
	}
}

func (d *deployer) addUnnamed(s *plan.Service, target string, origin plan.Origin) {
	if plan.Within(target, s.Ephemeral...) || slices.ContainsFunc(s.Mounts, func(m plan.Mount) bool { return m.Target == target }) {
		return
	}
	for replica := 1; replica <= s.Scale; replica++ {
		source := plan.Named(d.Plan.Owner.UnnamedVolume(s.Name, replica, target))
		d.Plan.Volumes = append(d.Plan.Volumes, plan.Volume{Source: source, Origin: origin, Class: plan.Data})
		s.Mounts = append(s.Mounts, plan.Mount{Source: source, Target: target, Replica: replica})
	}
}

// SplitLayerPath reads SERVICE:/path.
func SplitLayerPath(text string) (service, p string, ok bool) {
	service, p, ok = strings.Cut(text, ":")
	return service, path.Clean(p), ok && path.IsAbs(p) && !strings.Contains(service, "/")
}

// reclassify applies what a source turns out to be. Only one that is over the
// budget when first seen, and holds no database, becomes bulk by itself.
func (d *deployer) reclassify(v *plan.Volume) {
	if !v.Class.Guarded() {
		return
	}
	r := d.Book.Record(v.Source)
	automatic := v.Class.Durable() && !v.Chosen
	seen := d.ask(facts.Question{Place: plan.Place{Source: v.Source}, Measure: automatic && r == nil})
	switch {
	case seen.Root.Type == mark.Special:
		v.Class = plan.System
	case automatic && seen.Content.Database == "" && (r == nil && seen.Large || r != nil && r.Volume.Class == plan.Bulk && !r.Volume.Chosen):
		v.Class = plan.Bulk
	}
	if v.Class == plan.Bulk {
		d.note("%s is bulk: it is guarded, but in no restore point", v.Source)
	}
}

// previous returns the service as it was last deployed, under any name, or nil.
func (d *deployer) previous(s *plan.Service) *plan.Service {
	return d.Book.Current().Service(d.formerName(s))
}

// recallHostnames keeps the name under which each replica's data was written.
func (d *deployer) recallHostnames(s *plan.Service) {
	stores := Filter(s.Mounts, func(m plan.Mount) bool { return !m.ReadOnly && d.Plan.Volume(m.Source).Class.Durable() })
	if len(stores) == 0 {
		s.Hostnames = nil
		return
	}
	former := d.formerName(s)
	for i, wanted := range s.Hostnames {
		var was string
		if original := d.in.Original.Service(s.Name); original != nil {
			was = original.Hostname(i + 1)
		} else if previous := d.previous(s); previous != nil {
			was = previous.Hostname(i + 1)
		}
		for _, c := range d.OfService(former) {
			if was == "" && c.Replica == i+1 {
				was = d.state(c).Hostname
			}
		}
		if was != "" && !s.OwnHostname {
			s.Hostnames[i] = was
		} else if was != "" && was != wanted && i == 0 {
			d.checkHostname(s, stores, was)
		}
	}
}

func (d *deployer) checkHostname(s *plan.Service, stores []plan.Mount, was string) {
	const telling = 3 // a shorter name is part of any file's
	for _, m := range stores {
		v := d.Plan.Volume(m.Source)
		if len(was) < telling || d.accepts(*v) || !d.ask(facts.Question{Place: plan.Place{Source: m.Source, Path: m.Subpath}, Name: was}).Named {
			continue
		}
		d.refuse(fault.Refusal{
			Code: fault.HostnameChanged, Subject: m.Source.Name,
			Cause:    fmt.Sprintf("service %s filed its data in %s under its host name, which would change", s.Name, m.Source),
			Expected: was, Found: s.Hostname(1),
			WaysOut: []fault.WayOut{
				{When: "To keep the name", Edit: serviceEdit(s.Name, "hostname: "+yamlText(was)), Args: []string{"up"}},
				fault.Run("If the app finds its data under any name", "adopt", m.Source.Name),
			},
		})
	}
}
