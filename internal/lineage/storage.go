package lineage

import (
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/compose-spec/compose-go/v2/types"

	"github.com/holdfast/holdfast/internal/facts"
	"github.com/holdfast/holdfast/internal/mark"
	"github.com/holdfast/holdfast/internal/plan"
)

// treatment is what a lineage gets where the files name a source.
type treatment int

const (
	// same is the source itself. The deploy still refuses one that is another's data.
	same treatment = iota
	// own is storage of the lineage's own, which starts empty.
	own
	// copied is its own, and starts with the original's data.
	copied
	// viewed is the source itself, read-only.
	viewed
	// withheld is no mount at all.
	withheld
)

func (b *brancher) treat(v plan.Volume) treatment {
	seen, bind := b.Surveys[v.Source], v.Origin == plan.Bind
	bulk := v.Class == plan.Bulk || b.original(v).Class == plan.Bulk || seen.Large && seen.Content.Database == ""
	editable := bind && v.Class == plan.Code && b.Lineage != plan.RehearsalLineage
	switch {
	case bind && (v.Class == plan.System || seen.Root.Type == mark.Special):
		return b.treatSystem(v.Source.Name, seen.Root.Type == mark.Special)
	case bind && v.Class == plan.Ephemeral && !v.Chosen:
		return own // a folder in /run, for sockets that would take the place of main's
	case v.Origin.Deletable() && (!b.cloned() || v.Class == plan.Ephemeral):
		return own
	case !b.cloned(), v.Class == plan.Input && (bind || v.Origin == plan.External):
		return same
	case v.Class == plan.Ephemeral && seen.Root.Type != mark.File:
		return own
	case editable && (seen.Content.Database == "" || b.Original.Volume(v.Source) == nil || b.Enrolled[v.Source]):
		return same
	case bulk && v.Origin.Deletable():
		b.note("%s is bulk, so it is in no restore point, and the clone's starts empty", b.original(v).Source)
		return own
	case bulk && b.Allow.Volumes:
		return same
	case bulk:
		b.note("%s is bulk, so it is not copied: the clone can read it, and with --allow-declared-volumes write to it", v.Source)
		return viewed
	case editable:
		b.note("%s has a database among its source files, so the clone has a copy of it, which your edits do not reach", v.Source)
	}
	return copied
}

func (b *brancher) treatSystem(p string, special bool) treatment {
	switch {
	case plan.Within(p, "/proc", "/sys", "/dev"):
		return same
	// A read-only mount does not keep anyone from a socket.
	case special || p == "/" || plan.IsRuntime(p) || plan.IsSocket(p):
		if b.cloned() && !b.Allow.Socket {
			b.note("the clone does not have %s of the host; --allow-docker-socket gives it the host's sockets", p)
			return withheld
		} else if p != "/" {
			return same
		}
	case p == "/tmp" || p == "/var/tmp" || p == "/var/log":
		if b.cloned() && b.written(p) {
			return own
		}
		return same
	}
	return viewed // such as the engine's folder of volumes
}

func (b *brancher) written(bind string) bool {
	for _, s := range b.services {
		if slices.ContainsFunc(s.Volumes, func(m types.ServiceVolumeConfig) bool { return path.Clean(m.Source) == bind && !m.ReadOnly }) {
			return true
		}
	}
	return false
}

// original returns the volume whose data a clone's has: the same source, or
// else, as in another worktree, the one that a service has at the same path.
func (b *brancher) original(v plan.Volume) plan.Volume {
	if same := b.Original.Volume(v.Source); same != nil {
		return *same
	}
	for _, s := range b.Plan.Services {
		for _, m := range s.Mounts {
			if m.Source != v.Source {
				continue
			} else if theirs := b.Original.Counterpart(s.Name, m); theirs != nil && theirs.Class.Durable() && v.Class != plan.Code {
				return *theirs
			}
		}
	}
	return v
}

func (b *brancher) separateStorage() {
	treatments := map[plan.Source]treatment{}
	for _, v := range b.Plan.Volumes {
		if v.Origin.Unnamed() {
			continue // their names come from the project's
		}
		if treatments[v.Source] = b.treat(v); treatments[v.Source] == copied {
			b.Originals[b.ownSource(v.Source, v.Key)] = b.original(v).Source
		}
	}
	b.followInputs(treatments)
	b.each(func(s *types.ServiceConfig) { b.separateMounts(s, treatments) })
	for _, key := range b.model().VolumeNames() {
		config := b.model().Volumes[key]
		source := plan.Named(config.Name)
		how, mounted := treatments[source]
		switch {
		case how == own || how == copied || !mounted && config.Name == b.Plan.Owner.DerivedName(key):
			config = b.ownVolume(key, config)
		case b.Foreign[source] && (b.Allow.Volumes || how == viewed) && mounted:
			// As an external volume it is never this lineage's to delete.
			config = types.VolumeConfig{Name: config.Name, External: true, Extensions: config.Extensions}
		}
		b.model().Volumes[key] = config
	}
}

// followInputs points a read-only bind of a part of a copied one at that part of the copy.
func (b *brancher) followInputs(treatments map[plan.Source]treatment) {
	for _, v := range b.Plan.Volumes {
		if v.Origin != plan.Bind || v.Class != plan.Input || treatments[v.Source] != same {
			continue
		}
		var around plan.Source
		for _, other := range b.Plan.Volumes {
			if other.Origin == plan.Bind && other.Class != plan.Input && plan.Within(v.Backing, other.Backing) && len(other.Backing) > len(around.Name) {
				around = other.Source
			}
		}
		if treatments[around] == copied {
			treatments[v.Source] = own
		}
	}
}

func (b *brancher) ownSource(source plan.Source, key string) plan.Source {
	if source.Kind == plan.KindBind {
		// The whole path is kept, so that a bind inside another stays inside it.
		return plan.Bound(path.Join(b.Copies, source.Name))
	}
	return plan.Named(plan.Owner{Project: b.Name}.DerivedName(key))
}

// ownVolume keeps no driver options but those of memory: they could lead to main's folder or share.
func (b *brancher) ownVolume(key string, config types.VolumeConfig) types.VolumeConfig {
	plain := types.VolumeConfig{Name: b.ownSource(plan.Named(config.Name), key).Name, Extensions: config.Extensions}
	if kind := config.DriverOpts["type"]; kind == "tmpfs" || kind == "ramfs" {
		plain.Driver, plain.DriverOpts = config.Driver, config.DriverOpts
	} else if len(config.DriverOpts) > 0 && !b.cloned() && b.Plan.Volume(plan.Named(config.Name)) != nil {
		b.note("volumes.%s is a plain local volume here, since its driver options lead to main's storage", key)
	}
	return plain
}

func (b *brancher) separateMounts(s *types.ServiceConfig, treatments map[plan.Source]treatment) {
	if s.UseAPISocket && b.cloned() && !b.Allow.Socket {
		s.UseAPISocket = false
		b.noteOn(s, "has no Docker socket; --allow-docker-socket gives it one")
	}
	var mounts, covers []types.ServiceVolumeConfig
	for _, m := range s.Volumes {
		source := plan.Bound(path.Clean(m.Source))
		if m.Type == types.VolumeTypeVolume {
			source = plan.Named(b.model().Volumes[m.Source].Name)
		}
		how := treatments[source]
		switch m.ReadOnly = m.ReadOnly || how == viewed; {
		case how == withheld:
			continue
		case m.Type != types.VolumeTypeBind:
		case how == own || how == copied:
			m.Source, m.Bind = b.ownSource(source, "").Name, ownBind(m.Bind)
		case !plan.IsSystem(source.Name):
			covers = append(covers, b.covers(m, treatments)...)
		}
		mounts = append(mounts, m)
	}
	for _, cover := range covers {
		if !slices.ContainsFunc(mounts, func(m types.ServiceVolumeConfig) bool { return path.Clean(m.Target) == cover.Target }) {
			mounts = append(mounts, cover)
		}
	}
	s.Volumes = mounts
}

func ownBind(options *types.ServiceVolumeBind) *types.ServiceVolumeBind {
	made := types.ServiceVolumeBind{CreateHostPath: true}
	if options != nil {
		made.SELinux = options.SELinux
	}
	return &made
}

// covers returns mounts that hide the originals of copied binds inside a bind that is kept.
func (b *brancher) covers(kept types.ServiceVolumeConfig, treatments map[plan.Source]treatment) (mounts []types.ServiceVolumeConfig) {
	for _, source := range slices.SortedFunc(maps.Keys(treatments), func(a, b plan.Source) int { return strings.Compare(a.Name, b.Name) }) {
		// In a read-only bind no mount point can be made, and there is nothing to hide then.
		mountable := !kept.ReadOnly || b.Surveys[source].Presence != facts.Absent
		if rel, inside := plan.Below(path.Clean(kept.Source), source.Name); inside && treatments[source] == copied && mountable {
			mounts = append(mounts, types.ServiceVolumeConfig{
				Type: types.VolumeTypeBind, Source: b.ownSource(source, "").Name, Target: path.Join(kept.Target, rel), Bind: ownBind(nil), ReadOnly: kept.ReadOnly,
			})
		}
	}
	return mounts
}
