// Package sniff tells what stored files are: a database, plain noise, or nothing at all.
// It only reads, and apart from Measure it does a bounded amount of work on a tree of any size.
package sniff

import (
	"path"
	"path/filepath"
	"slices"
	"strings"
)

// HeadSize is how much of the start of a file Database looks at.
const HeadSize = 4096

// The kinds that Database reports. They are written for people to read.
const (
	SQLite     = "SQLite"
	PostgreSQL = "PostgreSQL"
	MySQL      = "MySQL/MariaDB"
	MongoDB    = "MongoDB"
	Redis      = "Redis/Valkey"
	Bolt       = "bbolt"
	LMDB       = "LMDB"
	LevelDB    = "LevelDB/RocksDB"
	Badger     = "Badger"
	BerkeleyDB = "Berkeley DB"
	GDBM       = "GDBM"
	DuckDB     = "DuckDB"
	H2         = "H2"
	LiteDB     = "LiteDB"
	Lucene     = "Lucene"
	Prometheus = "Prometheus TSDB"
	InfluxDB   = "InfluxDB"
	Etcd       = "etcd"
	ZooKeeper  = "ZooKeeper"
	Mnesia     = "Mnesia/RabbitMQ"
)

// Database reports which kind of database a file belongs to, given its first HeadSize bytes (or all of a shorter
// file). The name narrows a weak signature but never decides alone, so an empty file is never a database.
func Database(path string, head []byte) (kind string, ok bool) {
	f := file{name: filepath.Base(path), head: head[:min(len(head), HeadSize)]}
	for _, s := range signatures {
		if s.matches(f) {
			return s.kind, true
		}
	}
	return "", false
}

// layouts lists where a kind keeps files below its top folder, as patterns for the end of the file's folder.
// The first match wins.
var layouts = [...]struct{ kind, below string }{
	{PostgreSQL, "global"},
	{PostgreSQL, "base/[0-9]*"},
	{MySQL, "#innodb_*"},
	{MongoDB, "journal"},
	{Redis, "appendonlydir"},
	{Bolt, "member/snap"},
	{Etcd, "member/wal"},
	{Prometheus, "wal/checkpoint.*"},
	{Prometheus, "wal"},
	{Prometheus, "chunks_head"},
	{Prometheus, "*/chunks"},
	{Lucene, "nodes/[0-9]*/indices/*/[0-9]*/*"},
	{Lucene, "nodes/[0-9]*/indices/*/_state"},
	{Lucene, "nodes/[0-9]*/_state"},
	{Lucene, "indices/*/[0-9]*/*"},
	{Lucene, "indices/*/_state"},
	{Lucene, "_state"},
	{InfluxDB, "data/*/*/[0-9]*"},
	{ZooKeeper, "version-2"},
}

// Root returns the folder that holds the whole database, given a slash-separated path that Database recognised
// as kind. For a relative path it climbs no higher than ".".
func Root(file, kind string) string {
	dir, name := path.Dir(file), path.Base(file)
	switch {
	case kind == MySQL && isMySQLTable(name), kind == Prometheus && name == "index":
		return path.Dir(dir)
	case kind == Mnesia:
		return rabbitNode(dir)
	}
	for _, l := range layouts {
		if l.kind != kind {
			continue
		}
		if top, ok := cutFolders(dir, l.below); ok {
			return top
		}
	}
	return dir
}

// Lone reports whether a file that Database recognised as kind can do without the rest of its folder, apart from
// companions that Database recognises too.
func Lone(file, kind string) bool {
	return slices.Contains([]string{SQLite, Bolt, LMDB, GDBM, H2, Redis}, kind) && Root(file, kind) == path.Dir(file)
}

// isMySQLTable reports whether a file of this name lives in a schema's folder, one below the top.
func isMySQLTable(name string) bool {
	return name != "mysql.ibd" && slices.Contains([]string{".ibd", ".frm", ".MYI", ".MAI"}, path.Ext(name))
}

// rabbitNode returns the folder of the RabbitMQ node (rabbit@host) that dir is in, or else dir.
func rabbitNode(dir string) string {
	node := dir
	for d := dir; d != path.Dir(d); d = path.Dir(d) {
		if strings.Contains(path.Base(d), "@") {
			node = d
		}
	}
	return node
}

// cutFolders removes the last elements of dir if they match pattern.
func cutFolders(dir, pattern string) (string, bool) {
	for _, want := range slices.Backward(strings.Split(pattern, "/")) {
		if ok, _ := path.Match(want, path.Base(dir)); !ok || dir == path.Dir(dir) {
			return "", false
		}
		dir = path.Dir(dir)
	}
	return dir, true
}
