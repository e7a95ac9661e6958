package sniff

import (
	"io/fs"
	"math/bits"
	"os"
	"path"
	"path/filepath"
	"slices"
	"sort"
	"strings"
)

// The bounds of one walk.
const (
	entriesPerFolder = 256
	maxEntries       = 4096
	maxFolders       = 128
)

// folder is a place to look, with a slash-separated path relative to the root.
type folder struct {
	path  string
	depth int // the root's is 0
	cost  int
}

// walk lists folders breadth first, except that a likely name comes early and a folder with many siblings late:
// a thousand folders of uploads must not use up the bounds before a lone data/db/main is reached.
type walk struct {
	root  string
	enter func(folder) bool
	queue []folder // by cost
	// partial is set when something went unseen, because of a bound or because it could not be read.
	partial bool
}

// run calls visit for each folder until it returns true. Only an unreadable root is an error.
func (w *walk) run(visit func(folder, []fs.DirEntry) bool) (found bool, err error) {
	w.queue = []folder{{path: "."}}
	for folders, entries := 0, 0; len(w.queue) > 0; folders++ {
		if folders >= maxFolders || entries >= maxEntries {
			w.partial = true
			break
		}
		dir := w.queue[0]
		w.queue = w.queue[1:]
		listed, err := list(filepath.Join(w.root, dir.path), entriesPerFolder)
		if err != nil && dir.depth == 0 {
			return false, err
		}
		if err != nil && !vanished(err) {
			w.partial = true
		}
		if len(listed) == entriesPerFolder {
			listed, w.partial = w.withLandmarks(dir, listed), true
		}
		entries += len(listed)
		slices.SortFunc(listed, func(a, b fs.DirEntry) int { return strings.Compare(a.Name(), b.Name()) })
		if visit(dir, listed) {
			return true, nil
		}
		w.enqueue(dir, slices.DeleteFunc(listed, func(e fs.DirEntry) bool { return !e.IsDir() }))
	}
	return false, nil
}

// withLandmarks asks for the likeliest entries by name, in a folder too large to list.
func (w *walk) withLandmarks(dir folder, listed []fs.DirEntry) []fs.DirEntry {
	for _, name := range slices.Concat(landmarks[:], likelyFolders[:]) {
		info, err := os.Lstat(filepath.Join(w.root, dir.path, name))
		if err == nil && !slices.ContainsFunc(listed, func(e fs.DirEntry) bool { return e.Name() == name }) {
			listed = append(listed, fs.FileInfoToDirEntry(info))
		}
	}
	return listed
}

func (w *walk) enqueue(parent folder, children []fs.DirEntry) {
	for _, child := range children {
		next := folder{path: path.Join(parent.path, child.Name()), depth: parent.depth + 1, cost: parent.cost + 1}
		if !isLikelyFolder(child.Name()) {
			next.cost += bits.Len(uint(len(children)))
		}
		if w.enter != nil && !w.enter(next) {
			continue
		}
		at := sort.Search(len(w.queue), func(i int) bool { return w.queue[i].cost > next.cost })
		if w.queue = slices.Insert(w.queue, at, next); len(w.queue) > maxFolders {
			w.queue, w.partial = w.queue[:maxFolders], true
		}
	}
}

var likelyFolders = [...]string{
	"data", "db", "database", "databases", "pgdata", "docker", "global", "postgres", "postgresql", "mysql", "sqlite",
	"appendonlydir", "mnesia", "member", "wal", "index", "_state", "state", "storage", "store", "config", "var", "lib",
}

func isLikelyFolder(name string) bool {
	return slices.Contains(likelyFolders[:], strings.ToLower(name))
}
