package plan

import (
	"path"
	"strings"
)

// Place is a path inside a source. The empty path is its root.
type Place struct {
	Source Source
	Path   string
}

func (p Place) String() string {
	if p.Path == "" {
		return p.Source.String()
	}
	return p.Path + " in " + p.Source.String()
}

// Same reports whether two places are one path on the host, also when they are
// reached through binds of different depth.
func (p Place) Same(other Place) bool {
	return p == other || p.Source.Kind == KindBind && other.Source.Kind == KindBind &&
		path.Join(p.Source.Name, p.Path) == path.Join(other.Source.Name, other.Path)
}

// Below returns p relative to dir, if it is dir or lies in it. Both are clean.
func Below(dir, p string) (rel string, ok bool) {
	if p == dir {
		return "", true
	}
	return strings.CutPrefix(p, strings.TrimSuffix(dir, "/")+"/")
}

// Within reports whether p is one of dirs or lies in one.
func Within(p string, dirs ...string) bool {
	for _, dir := range dirs {
		if _, ok := Below(dir, p); ok {
			return true
		}
	}
	return false
}

// Resolve finds where a path in a container is stored. It reports false for a
// path in the writable layer.
func Resolve(mounts []Mount, p string) (Place, bool) {
	var place Place
	deepest := -1
	for _, m := range mounts {
		if rel, ok := Below(m.Target, p); ok && len(m.Target) > deepest {
			place, deepest = Place{m.Source, path.Join(m.Subpath, rel)}, len(m.Target)
		}
	}
	return place, deepest >= 0
}
