package seal

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/holdfast/holdfast/internal/plan"
)

// Input is all that a report is made from.
type Input struct {
	Plan    *plan.Plan
	Service string
	// Files holds the binds that are not folders. No volume can take their place.
	Files map[plan.Source]bool
	// Written tells what the Compose files say from what variables put there.
	Written Written
	// Earlier is the image's own report, if it is sealed already.
	Earlier Report
}

// Written answers for the Compose files as they read with no variable set.
type Written interface {
	// HasPath reports whether they spell out a path.
	HasPath(path string) bool
	// VolumeName returns the name of a key under volumes:.
	VolumeName(key string) string
}

// Make returns a service's report, and notes on what does not travel in it.
func Make(in Input) (r Report, notes []string, err error) {
	r = Report{Version: Version, Mounts: []Mount{}}
	note := func(format string, args ...any) { notes = append(notes, fmt.Sprintf(format, args...)) }
	service := in.Plan.Service(in.Service)
	ephemeral := slices.Clone(service.Ephemeral)
	known := map[plan.Place]Mount{}
	for _, m := range service.MountsOf(1) {
		v, place := *in.Plan.Volume(m.Source), plan.Place{Source: m.Source, Path: m.Subpath}
		switch {
		case v.Class == plan.Ephemeral:
			ephemeral = append(ephemeral, m.Target)
			continue
		case !v.Class.Durable() || m.ReadOnly || in.Files[m.Source]:
			note("the mount at %s does not travel; copy it into the image, or give it with --volume", m.Target)
			continue
		case v.Origin != plan.FromImage && !in.Written.HasPath(m.Target):
			return Report{}, nil, fmt.Errorf("the path at which %s is mounted comes from a variable, whose value would travel; write it out", v.Source)
		}
		mount, listed := known[place]
		if !listed {
			mount = in.describe(v, m, r.Mounts)
			known[place] = mount
		}
		mount.Path = m.Target
		r.Mounts = append(r.Mounts, mount)
		if v.Class == plan.Code {
			note("the source files at %s do not travel; a volume there starts with what the first image has, and newer tags do not change it", m.Target)
		} else if (v.Origin == plan.Declared || v.Origin == plan.External) && mount.DeclaredName == "" {
			note("the name of volume %s does not travel, since it comes from a variable or only a subpath is mounted", v.Key)
		}
	}
	// To leave one out is safe: what is written there is then cared for.
	r.Ephemeral = slices.DeleteFunc(ephemeral, func(p string) bool {
		return !in.Written.HasPath(p) || checkTarget(p) != nil || slices.Contains(r.Paths(), p)
	})
	slices.Sort(r.Ephemeral)
	r.Ephemeral = slices.Compact(r.Ephemeral)
	slices.SortFunc(r.Mounts, func(a, b Mount) int { return strings.Compare(a.Path, b.Path) })
	return r, notes, r.validate()
}

// describe names a volume by its key, or else by its path in the container,
// which says nothing of the project or its host.
func (in Input) describe(v plan.Volume, m plan.Mount, others []Mount) Mount {
	mount := Mount{ID: idOf(m.Target), Class: v.Class}
	// A new volume has no folder for a subpath, so each becomes a volume of its own.
	if v.Key != "" && m.Subpath == "" {
		if mount.ID = v.Key; v.Origin != plan.Derived && in.Written.VolumeName(v.Key) == v.Source.Name {
			mount.DeclaredName = v.Source.Name
		}
		return mount
	}
	if i := slices.Index(in.Earlier.Paths(), m.Target); i >= 0 && v.Origin == plan.FromImage && !v.Chosen {
		mount = in.Earlier.Mounts[i]
	}
	isKey := slices.ContainsFunc(in.Plan.Volumes, func(other plan.Volume) bool { return other.Key == mount.ID })
	// Paths that were one volume in the earlier report stay one.
	taken := slices.ContainsFunc(others, func(other Mount) bool {
		return other.ID == mount.ID && (mount.Path == "" || !slices.Contains(in.Earlier.Mounts, other))
	})
	if isKey || taken {
		mount.ID += "-" + plan.Digest(m.Target)[:8]
	}
	return mount
}

func idOf(target string) string {
	const longest = 40
	words := strings.FieldsFunc(target, func(r rune) bool { return plan.CheckVolumeName(string(r)+"x") != nil })
	id := strings.Join(words, "-")
	return cmp.Or(strings.TrimLeft(id[max(0, len(id)-longest):], "-"), "data")
}
