package plan

import (
	"path"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

func TestResolveFindsWhatWalkingUpFinds(t *testing.T) {
	// "a" is a prefix of "ab" as text, and not as a path.
	paths := rapid.Map(rapid.SliceOfN(rapid.SampledFrom([]string{"a", "ab"}), 0, 3), func(parts []string) string {
		return "/" + strings.Join(parts, "/")
	})
	rapid.Check(t, func(t *rapid.T) {
		var mounts []Mount
		for _, target := range rapid.SliceOfNDistinct(paths, 0, 5, rapid.ID).Draw(t, "targets") {
			subpath := rapid.SampledFrom([]string{"", "sub"}).Draw(t, "subpath")
			mounts = append(mounts, Mount{Source: Named("at" + target), Target: target, Subpath: subpath})
		}
		p := paths.Draw(t, "path")
		var want Place
		for dir, rest := p, ""; ; dir, rest = path.Dir(dir), path.Join(path.Base(dir), rest) {
			if i := slices.IndexFunc(mounts, func(m Mount) bool { return m.Target == dir }); i >= 0 {
				want = Place{mounts[i].Source, path.Join(mounts[i].Subpath, rest)}
				break
			} else if dir == "/" {
				break
			}
		}
		if got, mounted := Resolve(mounts, p); got != want || mounted != (want != Place{}) {
			t.Fatalf("got %v, %t; want %v", got, mounted, want)
		}
	})
}

func TestSamePlace(t *testing.T) {
	for _, c := range []struct {
		a, b Place
		same bool
	}{
		{Place{Bound("/srv"), "db/data"}, Place{Bound("/srv/db"), "data"}, true},
		{Place{Bound("/srv"), "db"}, Place{Bound("/srv/db"), "db"}, false},
		{Place{Named("one"), "db"}, Place{Named("one"), "db"}, true},
		{Place{Named("one"), "db"}, Place{Named("two"), "db"}, false},
	} {
		if c.a.Same(c.b) != c.same || c.b.Same(c.a) != c.same {
			t.Errorf("%v and %v: same is not %t", c.a, c.b, c.same)
		}
	}
}
