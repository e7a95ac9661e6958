package plan

import (
	"errors"
	"fmt"
	"io/fs"
	"path"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/holdfast/holdfast/store"
)

// The limits of a plan.
const (
	MaxContainers = 1000
	MaxVolumes    = 1000
	MaxMounts     = 10000
	maxPath       = 4096
)

// Validate rejects an unknown kind.
func (k Kind) Validate() error { return store.OneOf(k, KindVolume, KindBind) }

// Validate rejects an unknown origin.
func (o Origin) Validate() error {
	return store.OneOf(o, Derived, Declared, External, Anonymous, FromImage, Rescued, Bind)
}

// Validate rejects an unknown class.
func (c Class) Validate() error {
	return store.OneOf(c, System, Input, Code, Data, Bulk, Ephemeral)
}

// Validate rejects an unknown condition.
func (c Condition) Validate() error { return store.OneOf(c, Started, Healthy, Completed) }

// Validate rejects a name that Docker would not take, or would read otherwise.
func (s Source) Validate() error {
	if s.Kind == KindBind {
		return checkPath(s.Name)
	}
	return errors.Join(s.Kind.Validate(), CheckVolumeName(s.Name))
}

// Validate rejects an owner whose name could not be part of a volume's.
func (o Owner) Validate() error {
	if len(o.Project) > 128 || CheckVolumeName(o.Project+"_") != nil {
		return fmt.Errorf("%q is not a valid project name of at most 128 characters", o.Project)
	}
	return CheckLineage(o.Lineage)
}

// CheckLineage holds a lineage's name to what can be part of a project's and an image's.
func CheckLineage(name string) error {
	const longest = 32
	if name == "" || len(name) > longest || name != strings.ToLower(slug(name, longest)) {
		return fmt.Errorf("%q is not a valid lineage: use up to %d small letters and digits, with single dashes between words", name, longest)
	}
	return nil
}

func checkPath(p string) error {
	if strings.Index(p, ":/") == 1 && p[0] != '/' {
		return fmt.Errorf("%q reads as a path on a Windows drive; a volume's name needs two letters or more", p)
	}
	if !path.IsAbs(p) || path.Clean(p) != p || len(p) > maxPath || !utf8.ValidString(p) || strings.ContainsRune(p, 0) {
		return fmt.Errorf("%q is not an absolute UTF-8 path of at most %d bytes", p, maxPath)
	}
	return nil
}

// Validate checks every rule of a plan.
func (p Plan) Validate() error {
	if err := errors.Join(p.Owner.Validate(), p.checkBounds()); err != nil {
		return err
	}
	volumes := make(map[Source]Volume, len(p.Volumes))
	for _, v := range p.Volumes {
		if err := p.checkVolume(v); err != nil {
			return err
		}
		if first, taken := volumes[v.Source]; taken {
			return fmt.Errorf("%s and %s are both %s; give each its own name, or use one key for both", first.describe(), v.describe(), v.Source)
		}
		volumes[v.Source] = v
	}
	services := make(map[string]Service, len(p.Services))
	for _, s := range p.Services {
		if _, taken := services[s.Name]; taken || s.Name == "" {
			return fmt.Errorf("service name %q is empty or repeated", s.Name)
		}
		services[s.Name] = s
		if err := checkMounts(s, volumes); err != nil {
			return fmt.Errorf("service %s: %w", s.Name, err)
		}
	}
	return errors.Join(p.checkBacking(volumes), p.checkDependencies(services))
}

func (p Plan) checkBounds() error {
	containers, mounts := 0, 0
	for _, s := range p.Services {
		if s.Scale < 0 || s.Scale > MaxContainers {
			return fmt.Errorf("service %s: a scale of %d is outside 0 to %d", s.Name, s.Scale, MaxContainers)
		}
		containers += max(s.Scale, 1)
		mounts += len(s.Mounts)
	}
	if containers > MaxContainers || len(p.Volumes) > MaxVolumes || mounts > MaxMounts {
		return fmt.Errorf("the project has %d containers, %d volumes and %d mounts; the limits are %d, %d and %d",
			containers, len(p.Volumes), mounts, MaxContainers, MaxVolumes, MaxMounts)
	}
	return nil
}

func (v Volume) describe() string {
	switch {
	case v.Key != "":
		return "volumes." + v.Key
	case v.Origin == Bind:
		return "a bind"
	}
	return "an unnamed volume"
}

func (p Plan) checkVolume(v Volume) error {
	if err := errors.Join(v.Source.Validate(), v.Origin.Validate(), v.Class.Validate()); err != nil {
		return fmt.Errorf("%s: %w", v.describe(), err)
	}
	keyed := v.Origin == Derived || v.Origin == Declared || v.Origin == External
	if (v.Origin == Bind) != (v.Source.Kind == KindBind) || keyed != (v.Key != "") {
		return fmt.Errorf("%s cannot have the origin %s", v.Source, v.Origin)
	}
	// Reading one is allowed: that is how a backup service reaches the vault.
	if name := v.Source.Name; (name == VaultVolume || strings.HasPrefix(name, GuardPrefix)) && (v.Origin != External || v.Class != Input) {
		return fmt.Errorf("%s: the name %s is Holdfast's own; choose another, or make it external and read-only", v.describe(), name)
	}
	// An idle service may still be on the volumes of the project's former name.
	if v.Origin == Derived && v.Source.Name != p.Owner.DerivedName(v.Key) && p.activelyMounts(v.Source) {
		return fmt.Errorf("%s is not the name that project %s derives for %s", v.Source.Name, p.Owner.Project, v.describe())
	}
	return nil
}

func (p Plan) activelyMounts(source Source) bool {
	return slices.ContainsFunc(p.Services, func(s Service) bool {
		return !s.Idle && slices.ContainsFunc(s.Mounts, func(m Mount) bool { return m.Source == source })
	})
}

// checkBacking rejects two sources that are one folder: each would be
// restored, retired and checked as if the other did not exist.
func (p Plan) checkBacking(volumes map[Source]Volume) error {
	backing := map[string]Volume{}
	for _, v := range p.Volumes {
		if v.Backing == "" || !v.Class.Durable() || !p.activelyMounts(v.Source) {
			continue
		}
		first, taken := backing[v.Backing]
		// A bind can also reach into the engine's own folder of a volume.
		if dir, ok := strings.CutSuffix(v.Backing, "/_data"); ok && !taken && path.Base(path.Dir(dir)) == "volumes" {
			first, taken = volumes[Named(path.Base(dir))]
		}
		if taken {
			return fmt.Errorf("%s and %s are both stored at %s; mount one of them in both places", first.describe(), v.describe(), v.Backing)
		}
		backing[v.Backing] = v
	}
	return nil
}

func checkMounts(s Service, volumes map[Source]Volume) error {
	replicas := map[string][]int{}
	for _, m := range s.Mounts {
		if err := checkPath(m.Target); err != nil {
			return err
		}
		v, listed := volumes[m.Source]
		others := replicas[m.Target]
		switch {
		case !listed:
			return fmt.Errorf("%s, mounted at %s, is not among the plan's volumes", m.Source, m.Target)
		case m.Subpath != "" && !fs.ValidPath(m.Subpath):
			return fmt.Errorf("the subpath %q leaves %s", m.Subpath, m.Source)
		case m.Replica < 0 || m.Replica > s.Scale || (m.Replica > 0) != (v.Origin.Unnamed() && m.Lender == ""):
			return fmt.Errorf("%s cannot belong to replica %d", m.Source, m.Replica)
		case len(others) > 0 && (m.Replica == 0 || others[0] == 0 || slices.Contains(others, m.Replica)):
			return fmt.Errorf("two mounts have the target %s", m.Target)
		}
		replicas[m.Target] = append(others, m.Replica)
	}
	return nil
}

func (p Plan) checkDependencies(services map[string]Service) error {
	const visiting, done = 1, 2
	state := map[string]int{}
	var visit func(Service) error
	visit = func(s Service) error {
		switch state[s.Name] {
		case visiting:
			return fmt.Errorf("service %s depends on itself", s.Name)
		case done:
			return nil
		}
		if s.Idle {
			return nil // its dependencies were met by the plan that deployed it
		}
		state[s.Name] = visiting
		for _, d := range s.DependsOn {
			other, listed := services[d.Service]
			if !listed {
				return fmt.Errorf("service %s depends on %s, which is not in the plan", s.Name, d.Service)
			}
			if d.Condition == Healthy && d.Required && other.Unchecked {
				return fmt.Errorf("service %s waits for %s to be healthy, but %[2]s has no health check", s.Name, d.Service)
			}
			if err := errors.Join(d.Condition.Validate(), visit(other)); err != nil {
				return err
			}
		}
		state[s.Name] = done
		return nil
	}
	for _, s := range p.Services {
		if err := visit(s); err != nil {
			return err
		}
	}
	return nil
}
