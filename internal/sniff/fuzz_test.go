package sniff_test

import (
	"path"
	"slices"
	"strings"
	"testing"

	"github.com/holdfast/holdfast/internal/sniff"
)

func FuzzDatabase(f *testing.F) {
	for _, s := range samples {
		f.Add(s.path, []byte(s.head))
	}
	f.Fuzz(func(t *testing.T, name string, head []byte) {
		file := path.Join("/", name)
		kind, ok := sniff.Database(file, slices.Clip(head)) // so that reading past the end panics
		if !ok {
			return
		} else if len(head) == 0 {
			t.Fatalf("an empty file is %s", kind)
		}
		if root := sniff.Root(file, kind); root != "/" && !strings.HasPrefix(file, root+"/") {
			t.Fatalf("%q is not in its database's folder %q", file, root)
		}
	})
}
