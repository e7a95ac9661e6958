package format

import (
	"bytes"
	"encoding/base64"
	"encoding/hex"
	"encoding/json"
	"io/fs"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"
)

// hexXattr begins the stored name of an attribute whose own name JSON cannot carry.
const hexXattr = "user.x-hex."

// AppendTree appends the tree blob of nodes, which must be sorted by name, to b.
// The bytes are those that restic would write, so that `restic rewrite` accepts them.
func AppendTree(b []byte, nodes []Node) ([]byte, error) {
	if err := checkNodes(nodes); err != nil {
		return nil, err
	}
	size := 16
	for i := range nodes {
		size += 256 + len(nodes[i].Name) + 67*len(nodes[i].Content)
	}
	b = append(slices.Grow(b, size), `{"nodes":[`...)
	for i := range nodes {
		b = appendNode(comma(b, i), &nodes[i])
	}
	return append(b, "]}\n"...), nil
}

func appendNode(b []byte, n *Node) []byte {
	name := n.Name
	if !isPlain(name) {
		name = strconv.Quote(name)
		name = name[1 : len(name)-1]
	}
	b = appendString(append(b, `{"name":`...), name)
	b = appendString(append(b, `,"type":`...), n.Type.String())
	b = append(appendNonZero(b, `,"mode":`, uint64(n.Mode())), `,"mtime":"`...)
	// A restore can set no ctime and should set no atime; without them equal trees stay equal.
	start := len(b)
	b = clampYear(n.ModTime.UTC()).AppendFormat(b, time.RFC3339Nano)
	mtime := b[start:]
	b = append(append(b, `","atime":"`...), mtime...)
	b = append(append(b, `","ctime":"`...), mtime...)
	b = appendNumber(b, `","uid":`, uint64(n.UID))
	b = appendNumber(b, `,"gid":`, uint64(n.GID))
	b = appendNonZero(b, `,"inode":`, n.Inode)
	b = appendNonZero(b, `,"device_id":`, n.DeviceID)
	b = appendNonZero(b, `,"size":`, uint64(n.Size))
	b = appendNonZero(b, `,"links":`, n.Links)
	if n.LinkTarget != "" {
		b = appendString(append(b, `,"linktarget":`...), n.LinkTarget)
	}
	if !utf8.ValidString(n.LinkTarget) {
		b = appendBase64(append(b, `,"linktarget_raw":`...), []byte(n.LinkTarget))
	}
	b = appendXattrs(b, n.Xattrs)
	if n.Type != File {
		b = appendNonZero(b, `,"device":`, n.Device)
	} else if n.Dense { // restic keeps this field of a file, and gives it no meaning
		b = append(b, `,"device":1`...)
	}
	switch n.Type {
	case File:
		b = append(b, `,"content":[`...)
		for i := range n.Content {
			b = appendID(comma(b, i), &n.Content[i])
		}
		return append(b, "]}"...)
	case Dir:
		return append(appendID(append(b, `,"content":null,"subtree":`...), &n.Subtree), '}')
	}
	return append(b, `,"content":null}`...)
}

func appendXattrs(b []byte, list []Xattr) []byte {
	if len(list) == 0 {
		return b
	}
	b = append(b, `,"extended_attributes":[`...)
	for i, x := range list {
		if !utf8.ValidString(x.Name) || strings.HasPrefix(x.Name, hexXattr) {
			x.Name = hexXattr + hex.EncodeToString([]byte(x.Name))
		}
		b = appendString(append(comma(b, i), `{"name":`...), x.Name)
		b = append(appendBase64(append(b, `,"value":`...), x.Value), '}')
	}
	return append(b, ']')
}

func clampYear(t time.Time) time.Time {
	if year := t.Year(); year < 0 || year > 9999 {
		return t.AddDate(min(max(year, 0), 9999)-year, 0, 0)
	}
	return t
}

// isPlain reports whether neither Go's nor JSON's quoting would change s.
func isPlain(s string) bool {
	for i := range len(s) {
		if c := s[i]; c < ' ' || c > '~' || c == '"' || c == '\\' || c == '<' || c == '>' || c == '&' {
			return false
		}
	}
	return true
}

func appendString(b []byte, s string) []byte {
	if isPlain(s) {
		return append(append(append(b, '"'), s...), '"')
	}
	quoted, _ := json.Marshal(s) // a string always encodes
	return append(b, quoted...)
}

func appendBase64(b, data []byte) []byte {
	return append(base64.StdEncoding.AppendEncode(append(b, '"'), data), '"')
}

// DecodeTree reads a tree blob. It refuses names that are unsafe, repeated or out of order.
func DecodeTree(data []byte) ([]Node, error) {
	nodes := make([]Node, 0, bytes.Count(data, []byte(`"mtime"`)))
	s := &scanner{data: data}
	err := s.list("nodes", func() {
		nodes = append(nodes, Node{})
		s.node(&nodes[len(nodes)-1])
	})
	if err != nil {
		return nil, err
	}
	return nodes, checkNodes(nodes)
}

func (s *scanner) node(n *Node) {
	var rawTarget []byte
	s.object(func(key []byte) {
		switch string(key) {
		case "name":
			n.Name = s.name()
		case "type":
			n.Type = s.nodeType()
		case "mode":
			n.Perm = permOf(fs.FileMode(s.uint32()))
		case "mtime":
			if n.ModTime.UnmarshalText(s.text()) != nil {
				s.fail("a time")
			}
		case "uid":
			n.UID = s.uint32()
		case "gid":
			n.GID = s.uint32()
		case "inode":
			n.Inode = s.uint64()
		case "device_id":
			n.DeviceID = s.uint64()
		case "size":
			n.Size = int64(s.uint64())
		case "links":
			n.Links = s.uint64()
		case "linktarget":
			n.LinkTarget = string(s.text())
		case "linktarget_raw":
			rawTarget = s.base64()
		case "extended_attributes":
			s.array(func() { n.Xattrs = append(n.Xattrs, s.xattr()) })
			SortXattrs(n.Xattrs)
		case "device":
			n.Device = s.uint64()
		case "content":
			s.array(func() { n.Content = append(n.Content, s.id()) })
		case "subtree":
			if !s.word("null") {
				n.Subtree = s.id()
			}
		default:
			s.skip(0)
		}
	})
	if rawTarget != nil {
		n.LinkTarget = string(rawTarget)
	}
	if n.Type == File {
		n.Dense, n.Device = n.Device == 1, 0
	} else {
		n.Size, n.Content = 0, nil
	}
}

func (s *scanner) name() string {
	name := string(s.text())
	if !strings.Contains(name, `\`) {
		return name
	}
	name, err := strconv.Unquote(`"` + name + `"`)
	if err != nil {
		s.fail("a quoted name")
	}
	return name
}

func (s *scanner) nodeType() NodeType {
	name := s.text()
	for t := range nodeTypes {
		if nodeTypes[t].name == string(name) {
			return NodeType(t)
		}
	}
	return 0
}

func (s *scanner) base64() []byte {
	if s.word("null") {
		return nil
	}
	data, err := base64.StdEncoding.AppendDecode(nil, s.text())
	if err != nil {
		s.fail("base64")
	}
	return data
}

func (s *scanner) xattr() (x Xattr) {
	s.object(func(key []byte) {
		switch string(key) {
		case "name":
			x.Name = string(s.text())
		case "value":
			x.Value = s.base64()
		default:
			s.skip(0)
		}
	})
	if digits, ok := strings.CutPrefix(x.Name, hexXattr); ok {
		if name, err := hex.DecodeString(digits); err == nil {
			x.Name = string(name)
		}
	}
	return x
}
