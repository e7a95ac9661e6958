package format

import (
	"bytes"
	"fmt"
	"io/fs"
	"slices"
	"strings"
	"time"
)

// NodeType is the kind of a directory entry.
type NodeType uint8

// The node types.
const (
	File NodeType = iota + 1
	Dir
	Symlink
	BlockDevice
	CharDevice
	FIFO
	Socket
)

var nodeTypes = [...]struct {
	name string
	mode fs.FileMode
}{
	File:        {"file", 0},
	Dir:         {"dir", fs.ModeDir},
	Symlink:     {"symlink", fs.ModeSymlink},
	BlockDevice: {"dev", fs.ModeDevice},
	CharDevice:  {"chardev", fs.ModeDevice | fs.ModeCharDevice},
	FIFO:        {"fifo", fs.ModeNamedPipe},
	Socket:      {"socket", fs.ModeSocket},
}

func (t NodeType) String() string {
	if int(t) >= len(nodeTypes) {
		return ""
	}
	return nodeTypes[t].name
}

// Xattr is an extended attribute. POSIX ACLs are stored as such.
type Xattr struct {
	Name  string
	Value []byte
}

// Node is one entry of a directory.
type Node struct {
	Name     string // any bytes but "/" and NUL
	Type     NodeType
	Perm     uint32 // the low 12 bits of st_mode
	UID, GID uint32
	ModTime  time.Time
	Size     int64 // of a file
	Dense    bool  // the file had no holes, so a restore makes none

	// Names with Links above 1 and the same Inode and DeviceID are one file.
	Links, Inode, DeviceID uint64

	LinkTarget string
	Device     uint64  // st_rdev
	Xattrs     []Xattr // sorted by name
	Content    []ID    // of a file
	Subtree    ID      // of a directory
}

// SameMetadata reports whether two nodes agree in all but name, hard links and file content.
func (n *Node) SameMetadata(o *Node) bool {
	return n.Type == o.Type && n.Perm == o.Perm && n.UID == o.UID && n.GID == o.GID &&
		n.ModTime.Equal(o.ModTime) && n.LinkTarget == o.LinkTarget && n.Device == o.Device &&
		slices.EqualFunc(n.Xattrs, o.Xattrs, func(a, b Xattr) bool {
			return a.Name == b.Name && bytes.Equal(a.Value, b.Value)
		})
}

// SortXattrs puts attributes in the order that a Node holds them in.
func SortXattrs(list []Xattr) {
	slices.SortFunc(list, func(a, b Xattr) int { return strings.Compare(a.Name, b.Name) })
}

// Find returns the node with the given name among sorted nodes, or nil.
func Find(nodes []Node, name string) *Node {
	i, ok := slices.BinarySearchFunc(nodes, name, func(n Node, name string) int { return strings.Compare(n.Name, name) })
	if !ok {
		return nil
	}
	return &nodes[i]
}

// CheckName refuses a name that would not stay inside its directory.
func CheckName(name string) error {
	if name == "" || name == "." || name == ".." || strings.ContainsAny(name, "/\x00") {
		return fmt.Errorf("%q is not a file name", name)
	}
	return nil
}

func checkNodes(nodes []Node) error {
	for i := range nodes {
		n := &nodes[i]
		switch err := CheckName(n.Name); {
		case err != nil:
			return err
		case i > 0 && nodes[i-1].Name >= n.Name:
			return fmt.Errorf("%q is repeated or out of order", n.Name)
		case n.Type.String() == "":
			return fmt.Errorf("%q has an unknown type", n.Name)
		case n.Type == Dir && n.Subtree.IsZero():
			return fmt.Errorf("directory %q has no subtree", n.Name)
		case n.Size < 0:
			return fmt.Errorf("%q has an impossible size", n.Name)
		}
	}
	return nil
}

var specialBits = [...]struct {
	perm uint32
	mode fs.FileMode
}{{0o4000, fs.ModeSetuid}, {0o2000, fs.ModeSetgid}, {0o1000, fs.ModeSticky}}

// Mode returns the type and permissions in Go's form, which is the stored one.
func (n *Node) Mode() fs.FileMode {
	mode := fs.FileMode(n.Perm&0o777) | nodeTypes[n.Type].mode
	for _, bit := range specialBits {
		if n.Perm&bit.perm != 0 {
			mode |= bit.mode
		}
	}
	return mode
}

func permOf(mode fs.FileMode) uint32 {
	perm := uint32(mode.Perm())
	for _, bit := range specialBits {
		if mode&bit.mode != 0 {
			perm |= bit.perm
		}
	}
	return perm
}
