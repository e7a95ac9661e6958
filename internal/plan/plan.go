// Package plan defines what a generation mounts where. A plan is a value with
// no secrets; the same rules check it when it is compiled and when it is loaded.
package plan

import (
	"slices"
)

// The lineages that have a meaning of their own. Main holds a project's real data.
const (
	MainLineage      = "main"
	DevLineage       = "dev"
	RehearsalLineage = "rehearsal"
)

// Owner is a project and a lineage.
type Owner struct {
	// Project is the name that Compose sees, which outside main has the lineage in it.
	Project string
	Lineage string
}

// Kind tells a Docker volume from a path on the engine's host.
type Kind string

// The kinds of source.
const (
	KindVolume Kind = "volume"
	KindBind   Kind = "bind"
)

// Source is a volume's name or a bind's absolute path on the engine's host.
type Source struct {
	Kind Kind
	Name string
}

// Named returns the source of a Docker volume.
func Named(name string) Source { return Source{KindVolume, name} }

// Bound returns the source of a bind.
func Bound(path string) Source { return Source{KindBind, path} }

func (s Source) String() string { return string(s.Kind) + " " + s.Name }

// ID is a short, stable name for the source that is safe as a file name.
func (s Source) ID() string { return Digest(string(s.Kind), s.Name)[:24] }

// Origin says who named a volume, and so who may delete it.
type Origin string

// The origins.
const (
	Derived   Origin = "derived"   // a key under volumes:, named <project>_<key>
	Declared  Origin = "declared"  // name: in the file
	External  Origin = "external"  // external: true
	Anonymous Origin = "anonymous" // a mount with no source in the file
	FromImage Origin = "image"     // the image's VOLUME
	Rescued   Origin = "rescued"   // carried out of a writable layer
	Bind      Origin = "bind"
)

// Unnamed reports whether the Compose file has no name for such a volume.
func (o Origin) Unnamed() bool { return o == Anonymous || o == FromImage || o == Rescued }

// Deletable reports whether the volume's name came from its owner, so that
// retiring it may delete it without the user naming it.
func (o Origin) Deletable() bool { return o == Derived || o.Unnamed() }

// Class says how a source is treated.
type Class string

// The classes.
const (
	System    Class = "system"
	Input     Class = "input"
	Code      Class = "source"
	Data      Class = "data"
	Bulk      Class = "bulk"
	Ephemeral Class = "ephemeral"
)

// Durable reports whether services keep state in it.
func (c Class) Durable() bool { return c == Data || c == Code || c == Bulk }

// Guarded reports whether it is enrolled, and checked before a service starts.
func (c Class) Guarded() bool { return c.Durable() || c == Input }

// Volume is one source of mounts.
type Volume struct {
	Source Source
	// Key is the entry under volumes:, if there is one.
	Key    string
	Origin Origin
	Class  Class
	// Chosen is set if x-holdfast gave the class.
	Chosen bool
	// Shared is set if x-holdfast says that others write to it on purpose.
	Shared bool
	// Options is a digest of the driver and its options, which can hold a
	// password. It is empty for a plain local volume.
	Options string
	// Backing is the host path behind a bind or a bind-backed volume.
	Backing string
	// MustExist is set for a bind that Compose would not create.
	MustExist bool
	// Volatile is set if its options or its path say that a reboot clears it.
	Volatile bool
}

// Mount attaches a source to a path in a service's containers.
type Mount struct {
	Source   Source
	Target   string
	Subpath  string
	ReadOnly bool
	// Replica is the one container that has this mount, or 0 for all of them.
	Replica int
	// Lender is the service that it comes from through volumes_from.
	Lender string
}

// Condition is what a service waits for in another.
type Condition string

// The conditions of depends_on.
const (
	Started   Condition = "service_started"
	Healthy   Condition = "service_healthy"
	Completed Condition = "service_completed_successfully"
)

// Dependency is one entry of depends_on.
type Dependency struct {
	Service   string
	Condition Condition
	Required  bool
	// Restart is set if the dependent stops when the other is replaced.
	Restart bool
	// Joined is set if the dependent shares the other's namespaces or volumes,
	// and so must be replaced with it.
	Joined bool
}

// Service is one service of a plan.
type Service struct {
	Name  string
	Image string
	// ImageID is empty while the image is not on the engine.
	ImageID string
	// Config is a digest of the service's Compose settings.
	Config    string
	Scale     int
	Mounts    []Mount
	DependsOn []Dependency
	// Unchecked is set if it is known that the service has no health check.
	Unchecked bool
	// OwnCheck is set if the Compose file gave the health check's test.
	OwnCheck bool
	// Hostnames has one name for each replica, or none if the service keeps no
	// data or takes its name from another namespace.
	Hostnames []string
	// OwnHostname is set if the Compose file gave the host name.
	OwnHostname bool
	// Ephemeral lists paths whose contents may be lost.
	Ephemeral []string
	// ImageVolumes lists the paths that the image declares as volumes.
	ImageVolumes []string
	// DataPaths maps the image's variables that name a path to their values.
	DataPaths map[string]string
	// Idle is set if this deploy leaves the service as an earlier one made it.
	Idle bool
}

// Plan is what one generation of an owner mounts where.
type Plan struct {
	Owner Owner
	// Root is the project's folder, with links resolved.
	Root string
	// Explicit is set if the project's name does not come from its folder.
	Explicit bool
	// Cloned is set if its data began as a copy of another lineage's.
	Cloned bool
	// Shape is a digest of the services and their storage that leaves out the
	// project's name and folder. Copies of a project share it.
	Shape string
	// Services and Volumes are in the order of the Compose files.
	Services []Service
	Volumes  []Volume
	// Known lists every service in the files, also those that are not deployed.
	Known []string
}

// Service returns the service of that name, or nil. The plan may be nil.
func (p *Plan) Service(name string) *Service {
	if p == nil {
		return nil
	}
	return find(p.Services, func(s *Service) bool { return s.Name == name })
}

// Volume returns the volume of that source, or nil. The plan may be nil.
func (p *Plan) Volume(source Source) *Volume {
	if p == nil {
		return nil
	}
	return find(p.Volumes, func(v *Volume) bool { return v.Source == source })
}

// Counterpart returns the volume that a service has where it has a mount in
// another plan, or nil. The plan may be nil.
func (p *Plan) Counterpart(service string, m Mount) *Volume {
	if s := p.Service(service); s != nil {
		for _, own := range s.MountsOf(max(1, m.Replica)) {
			if own.Target == m.Target && own.Subpath == m.Subpath {
				return p.Volume(own.Source)
			}
		}
	}
	return nil
}

// find copies no item, which would take most of its time.
func find[T any](items []T, match func(*T) bool) *T {
	for i := range items {
		if match(&items[i]) {
			return &items[i]
		}
	}
	return nil
}

// Active returns the services that this deploy starts.
func (p *Plan) Active() []Service {
	return slices.DeleteFunc(slices.Clone(p.Services), func(s Service) bool { return s.Idle })
}

// MountsOf returns the mounts of one replica.
func (s *Service) MountsOf(replica int) []Mount {
	return slices.DeleteFunc(slices.Clone(s.Mounts), func(m Mount) bool {
		return m.Replica != 0 && m.Replica != replica
	})
}

// Hostname returns one replica's host name, or "" to leave it to Docker.
func (s *Service) Hostname(replica int) string {
	if replica < 1 || replica > len(s.Hostnames) {
		return ""
	}
	return s.Hostnames[replica-1]
}

// GuardedMounts returns the mounts that the guard checks for one replica.
func (p *Plan) GuardedMounts(s *Service, replica int) []Mount {
	return slices.DeleteFunc(s.MountsOf(replica), func(m Mount) bool {
		return !p.Volume(m.Source).Class.Guarded()
	})
}

// Token identifies one replica's container as this plan makes it. The guard
// admits known tokens only. It is empty for a container that needs no guard.
func (p *Plan) Token(s *Service, replica int) string {
	mounts := p.GuardedMounts(s, replica)
	if len(mounts) == 0 {
		return ""
	} else if StackOf(p.Owner.Project) != "" {
		_, slot := SplitTask(s.Name)
		return TaskName(StackToken(s.Config), slot)
	}
	parts := []string{s.Name, s.Config, s.ImageID, s.Hostname(replica)}
	for _, m := range mounts {
		parts = append(parts, m.Source.Name, m.Subpath, m.Target)
	}
	return Digest(parts...)[:24]
}

// Deployment is a digest of the images and settings that the plan runs.
func (p *Plan) Deployment() string {
	var parts []string
	for _, s := range p.Services {
		parts = append(parts, Digest(s.Name, s.Config, s.ImageID))
	}
	slices.Sort(parts)
	return Digest(parts...)
}

// Only returns the plan with no other services than these, and no volumes but
// theirs. Dependencies on the others are dropped.
func (p *Plan) Only(services []string) *Plan {
	only := *p
	only.Services, only.Volumes = nil, nil
	for _, s := range p.Services {
		if slices.Contains(services, s.Name) {
			s.Idle = false
			s.DependsOn = slices.DeleteFunc(slices.Clone(s.DependsOn), func(d Dependency) bool { return !slices.Contains(services, d.Service) })
			only.add(s, p)
		}
	}
	return &only
}

func (p *Plan) add(s Service, from *Plan) {
	p.Services = append(p.Services, s)
	for _, m := range s.Mounts {
		if p.Volume(m.Source) == nil {
			p.Volumes = append(p.Volumes, *from.Volume(m.Source))
		}
	}
}

// Names returns the names of services.
func Names(services []Service) []string {
	names := make([]string, len(services))
	for i, s := range services {
		names[i] = s.Name
	}
	return names
}

// Same reports whether the two plans differ at most in which services are idle.
func (p *Plan) Same(other *Plan) bool {
	if other == nil || p.Root != other.Root || p.Owner != other.Owner || len(p.Services) != len(other.Services) {
		return false
	}
	for _, s := range p.Services {
		o := other.Service(s.Name)
		if o == nil || s.Config != o.Config || s.ImageID != o.ImageID || s.Scale != o.Scale ||
			!slices.Equal(s.Mounts, o.Mounts) || !slices.Equal(s.Hostnames, o.Hostnames) || !slices.Equal(s.Ephemeral, o.Ephemeral) {
			return false
		}
	}
	return !slices.ContainsFunc(p.Volumes, func(v Volume) bool { return !slices.Contains(other.Volumes, v) })
}

// With returns the plan with the named services of an earlier one added as
// idle, so that a deploy of some services still describes the whole project.
func (p *Plan) With(earlier *Plan, services []string) *Plan {
	whole := *p
	whole.Services, whole.Volumes = slices.Clone(p.Services), slices.Clone(p.Volumes)
	for _, name := range services {
		kept := *earlier.Service(name)
		kept.Idle = true
		whole.add(kept, earlier)
	}
	return &whole
}
