// Package fsys reaches files by descriptor and single name, so that no link is ever followed,
// and carries their metadata to and from nodes. All but this file is for Linux only.
package fsys

import (
	"bytes"
	"fmt"
	"strings"

	"github.com/holdfast/holdfast/internal/repo/format"
)

// MaxDepth is the deepest nesting of directories that is walked. Each level holds a descriptor.
const MaxDepth = 1024

// Split returns the names in a relative, slash-separated path. It refuses "..".
func Split(path string) ([]string, error) {
	var names []string
	for name := range strings.SplitSeq(path, "/") {
		if name == "" || name == "." {
			continue
		}
		if err := format.CheckName(name); err != nil {
			return nil, fmt.Errorf("path %q: %w", path, err)
		}
		names = append(names, name)
	}
	return names, nil
}

// Join appends a name to a relative path, in which "" is the root.
func Join(path, name string) string {
	if path == "" {
		return name
	}
	return path + "/" + name
}

// PathSet is a set of paths below one directory, each with all that is under it. Nil is empty.
type PathSet struct {
	whole    bool
	children map[string]*PathSet
}

// NewPathSet returns the set of the given relative paths, none of which may be the root.
func NewPathSet(paths []string) (*PathSet, error) {
	root := &PathSet{}
	for _, path := range paths {
		names, err := Split(path)
		if err != nil {
			return nil, err
		}
		if len(names) == 0 {
			return nil, fmt.Errorf("path %q leaves out everything", path)
		}
		set := root
		for _, name := range names {
			if set.children == nil {
				set.children = map[string]*PathSet{}
			}
			if set.children[name] == nil {
				set.children[name] = &PathSet{}
			}
			set = set.children[name]
		}
		set.whole = true
	}
	return root, nil
}

// Below returns the part of the set under a name.
func (s *PathSet) Below(name string) *PathSet {
	if s == nil {
		return nil
	}
	return s.children[name]
}

// Whole reports whether the directory itself is in the set.
func (s *PathSet) Whole() bool { return s != nil && s.whole }

// ZeroRun is the length of Zeros, and of the blob that restic restores as a hole.
const ZeroRun = 512 << 10

// Zeros must never be written to.
var Zeros [ZeroRun]byte

// IsZero reports whether data, of at most ZeroRun bytes, is all zeros.
func IsZero(data []byte) bool { return bytes.Equal(data, Zeros[:len(data)]) }
