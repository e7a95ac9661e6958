// Package mark gives a folder an identity without putting anything in it.
//
// The identity is the name of an extended attribute on the folder, because
// every user may list names, while reading a value needs permission. Where the
// file system has no attributes, its birth time or inode number serves.
package mark

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/holdfast/holdfast/store"
)

// Prefix begins the name of every mark.
const Prefix = "user.holdfast."

// Type is what stands at a path.
type Type string

// The types.
const (
	Folder  Type = "folder"
	File    Type = "file"
	Special Type = "special" // a socket, device or fifo
)

// Validate rejects an unknown type. The empty one is that of an identity not yet taken.
func (t Type) Validate() error { return store.OneOf(t, "", Folder, File, Special) }

// Root is what was seen at the top of a volume.
type Root struct {
	Type  Type
	Marks []string
	// FS is the file system's magic number.
	FS int64
	// Inode is 0 where the file system makes its numbers up at each mount.
	Inode uint64
	// Birth is in nanoseconds, and 0 where the file system has none.
	Birth int64
	// Volatile is set if the file system is in memory.
	Volatile bool
}

// Identity recognises a root again.
type Identity struct {
	Type Type
	// Mark is empty if none could be set.
	Mark  string `json:",omitempty"`
	FS    int64  `json:",omitempty"`
	Inode uint64 `json:",omitempty"`
	Birth int64  `json:",omitempty"`
}

// Identity returns the root's identity, with the mark if it carries it.
func (r Root) Identity(mark string) Identity {
	if !slices.Contains(r.Marks, mark) {
		mark = ""
	}
	return Identity{Type: r.Type, Mark: mark, FS: r.FS, Inode: r.Inode, Birth: r.Birth}
}

// Matches reports whether r is the root that the identity was taken from. A
// file has no identity, since editors replace files.
func (id Identity) Matches(r Root) bool {
	switch {
	case id.Type != r.Type:
		return false
	case id.Type != Folder:
		return true
	case id.Mark != "":
		return slices.Contains(r.Marks, id.Mark)
	}
	return id.SameInode(r)
}

// SameInode reports whether r is the very folder, and not a copy with its mark.
// Inode numbers are reused at once, so the birth time counts too.
func (id Identity) SameInode(r Root) bool {
	return id.FS == r.FS && id.Inode == r.Inode && (id.Birth == r.Birth || id.Birth == 0 || r.Birth == 0)
}

func (id Identity) String() string {
	switch {
	case id.Type != Folder:
		return "a " + string(id.Type)
	case id.Mark != "":
		return "a folder marked " + short(id.Mark)
	}
	return unmarked(id.Inode, id.Birth)
}

func (r Root) String() string {
	switch {
	case r.Type != Folder:
		return "a " + string(r.Type)
	case len(r.Marks) > 0:
		marks := make([]string, len(r.Marks))
		for i, m := range r.Marks {
			marks[i] = short(m)
		}
		return "a folder marked " + strings.Join(marks, ", ")
	}
	return unmarked(r.Inode, r.Birth)
}

func unmarked(inode uint64, birth int64) string {
	if birth == 0 {
		return fmt.Sprintf("an unmarked folder, inode %d", inode)
	}
	return "an unmarked folder, made " + time.Unix(0, birth).UTC().Format(time.RFC3339)
}

func short(mark string) string { return mark[:min(8, len(mark))] }
