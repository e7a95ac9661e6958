package sniff

import (
	"io/fs"
	"path"
	"path/filepath"
	"slices"
	"strings"
)

// Content is what a bounded look at a folder or a single file found.
type Content struct {
	// Files is as HasFiles reports it.
	Files bool
	// Database is the kind of the first database found. It is empty if there is none within the bounds.
	Database string
	// DatabasePath is the recognised file, slash-separated and relative to the root: "." if the root is that file.
	DatabasePath string
}

// How many files one search may open. Files with likely names and the others each have their own allowance.
const (
	maxHeads       = 96
	headsPerFolder = 24
)

// Tree looks for files and for a database at root, which is a folder or a single file. It follows no link below
// root, and looks for no database in .git or node_modules. A missing or unreadable root is an error.
func Tree(root string) (Content, error) {
	files, err := HasFiles(root)
	if err != nil || !files {
		return Content{}, err
	}
	root, info, err := resolve(root)
	if err != nil {
		return Content{}, err
	}
	s := search{root: root, buf: make([]byte, HeadSize), content: Content{Files: true}}
	if info.IsDir() {
		err = s.run()
	} else {
		err = s.read(".")
	}
	if err != nil {
		return Content{}, err
	}
	return s.content, nil
}

// HasFiles reports whether there is a regular file or a symlink at or anywhere below root. Folders, sockets, fifos
// and devices do not count. It says false only if it saw everything: past its bounds, or if a folder below root
// cannot be read, it says true.
func HasFiles(root string) (bool, error) {
	root, info, err := resolve(root)
	if err != nil {
		return false, err
	}
	if !info.IsDir() {
		return info.Mode().IsRegular(), nil
	}
	w := walk{root: root}
	found, err := w.run(func(_ folder, entries []fs.DirEntry) bool {
		return slices.ContainsFunc(entries, func(e fs.DirEntry) bool {
			return e.Type().IsRegular() || e.Type() == fs.ModeSymlink
		})
	})
	return found || w.partial, err
}

// Named reports whether it finds, within its bounds, an entry in the top three levels below root whose name
// contains text. Empty text is in no name.
func Named(root, text string) (bool, error) {
	const levels = 3
	root, info, err := resolve(root)
	if err != nil || !info.IsDir() || text == "" {
		return false, err
	}
	w := walk{root: root, enter: func(dir folder) bool { return dir.depth < levels && !isVendored(dir) }}
	return w.run(func(_ folder, entries []fs.DirEntry) bool {
		return slices.ContainsFunc(entries, func(e fs.DirEntry) bool { return strings.Contains(e.Name(), text) })
	})
}

func isVendored(dir folder) bool {
	name := path.Base(dir.path)
	return name == ".git" || name == "node_modules"
}

// search looks for a database. It opens files with likely names as it meets them, and the others afterwards.
type search struct {
	root    string
	buf     []byte
	opened  int
	later   []string
	content Content
}

func (s *search) run() error {
	w := walk{root: s.root, enter: func(dir folder) bool { return !isVendored(dir) }}
	found, err := w.run(s.visit)
	if err == nil && !found {
		_ = slices.ContainsFunc(s.later, s.try)
	}
	return err
}

func (s *search) visit(dir folder, entries []fs.DirEntry) bool {
	var likely, others []string
	for _, e := range entries {
		switch name := e.Name(); {
		case !e.Type().IsRegular():
		case slices.Contains(landmarks[:], name):
			likely = slices.Insert(likely, 0, name)
		case isLikelyFile(name):
			likely = append(likely, name)
		case !isMedia(name):
			others = append(others, name)
		}
	}
	for _, name := range likely[:min(len(likely), headsPerFolder, maxHeads-s.opened)] {
		if s.opened++; s.try(path.Join(dir.path, name)) {
			return true
		}
	}
	for _, name := range others[:min(len(others), headsPerFolder, maxHeads-len(s.later))] {
		s.later = append(s.later, path.Join(dir.path, name))
	}
	return false
}

// try reports whether a file is a database. One that cannot be read is passed over.
func (s *search) try(rel string) bool { return s.read(rel) == nil && s.content.Database != "" }

func (s *search) read(rel string) error {
	name := filepath.Join(s.root, rel)
	head, err := readHead(name, s.buf)
	if kind, ok := Database(name, head); ok {
		s.content.Database, s.content.DatabasePath = kind, rel
	}
	return err
}

// landmarks are the names by which a database is most often found.
var landmarks = [...]string{
	"PG_VERSION", "pg_control", "ibdata1", "aria_log_control", "WiredTiger", "dump.rdb", "appendonly.aof", "data.mdb",
	"CURRENT", "MANIFEST", "schema.DAT", "db", "db.sqlite", "db.sqlite3", "database.sqlite", "database.db", "data.db", "app.db",
}

var likelyExtensions = [...]string{
	".db", ".db3", ".sqlite", ".sqlite3", ".sqlitedb", ".rdb", ".aof", ".manifest", ".mdb", ".bolt", ".boltdb", ".bbolt",
	".duckdb", ".bdb", ".ibd", ".wt", ".wal", ".tsm", ".dets",
}

func isLikelyFile(name string) bool {
	return slices.Contains(likelyExtensions[:], strings.ToLower(path.Ext(name))) ||
		strings.HasPrefix(name, "MANIFEST-") || strings.HasPrefix(name, "segments_")
}

// mediaExtensions mark the files that fill most large trees. Opening them would only use up the allowance.
var mediaExtensions = [...]string{
	".jpg", ".jpeg", ".png", ".gif", ".webp", ".svg", ".heic", ".mp3", ".mp4", ".mkv", ".flac", ".pdf",
	".html", ".css", ".js", ".ts", ".php", ".py", ".rb", ".go", ".md",
}

func isMedia(name string) bool {
	return slices.Contains(mediaExtensions[:], strings.ToLower(path.Ext(name)))
}
