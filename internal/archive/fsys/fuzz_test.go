package fsys

import (
	"path"
	"strings"
	"testing"
)

// The names that Split returns lead where the path does, and never upwards.
func FuzzSplit(f *testing.F) {
	f.Add("/a//./b/")
	f.Add("a/../b")
	f.Fuzz(func(t *testing.T, text string) {
		names, err := Split(text)
		if joined := "/" + strings.Join(names, "/"); err == nil && (joined != path.Clean("/"+text) || strings.Contains(joined, "\x00")) {
			t.Fatalf("%q is split into %q", text, names)
		}
	})
}
