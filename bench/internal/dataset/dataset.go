// Package dataset makes the data that the benchmarks store: a tree, and the same tree after a change.
package dataset

import (
	"errors"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"time"

	"github.com/zeebo/xxh3"

	"github.com/holdfast/holdfast/internal/testbed"
)

// Recipe says how a set is made.
type Recipe struct {
	Name string
	// Load is SQL that changes a few rows. It is empty unless the set is a Postgres cluster.
	Load string

	fill, change func(maker)
}

// Recipes are all the sets.
var Recipes = []Recipe{
	{Name: "pg", Load: pgLoad, fill: fillPG, change: changePG},
	{Name: "pgtext", Load: textLoad, fill: fillText, change: changeText},
	{Name: "small", fill: fillSmall, change: changeSmall},
	{Name: "media", fill: fillMedia, change: changeMedia},
	{Name: "logs", fill: fillLogs, change: changeLogs},
}

// Set is a recipe's two trees.
type Set struct {
	Recipe
	Before, After string

	t     testbed.T
	shell *testbed.Project
}

// maker writes one tree.
type maker struct {
	t     testbed.T
	shell *testbed.Project
	dir   string
	scale float64
}

func (m maker) scaled(n int) int { return max(1, int(float64(n)*m.scale)) }

// Make writes a set in a project's folder. Scale multiplies its rows or files.
func (r Recipe) Make(t testbed.T, shell *testbed.Project, scale float64) *Set {
	s := &Set{Recipe: r, Before: shell.Path("before"), After: shell.Path("after"), t: t, shell: shell}
	check(t, os.Mkdir(s.Before, 0o755))
	r.fill(maker{t, shell, s.Before, scale})
	if r.Load == "" {
		shell.Run("cp", "-a", "--link", s.Before, s.After).OK() // such a change writes only new files
	} else {
		shell.Run("cp", "-a", s.Before, s.After).OK()
	}
	r.change(maker{t, shell, s.After, scale})
	return s
}

// Remove deletes both trees.
func (s *Set) Remove() { check(s.t, errors.Join(os.RemoveAll(s.Before), os.RemoveAll(s.After))) }

// Fill copies the first tree into a folder.
func (s *Set) Fill(dir string) {
	s.shell.Run("cp", "--recursive", "--preserve=mode,ownership,timestamps", s.Before+"/.", dir).OK()
}

// Change turns a copy of the first tree into the second. It writes in place, and only the files that differ.
func (s *Set) Change(dir string) {
	type stamp struct {
		size int64
		time time.Time
	}
	stampOf := func(_ string, info fs.FileInfo) stamp { return stamp{info.Size(), info.ModTime()} }
	before := list(s.t, s.Before, stampOf)
	command := []string{"-a", "--parents", "--target-directory", dir}
	for name, now := range list(s.t, s.After, stampOf) {
		if before[name] != now {
			command = append(command, name)
		}
		delete(before, name)
	}
	s.shell.In(s.After).Run("cp", command...).OK()
	for name := range before {
		check(s.t, os.Remove(filepath.Join(dir, name)))
	}
}

// WantSame fails unless two trees hold the same files with the same bytes.
func (s *Set) WantSame(want, got string) {
	buffer := make([]byte, 1<<20)
	sum := func(path string, _ fs.FileInfo) uint64 {
		file, err := os.Open(path)
		check(s.t, err)
		defer file.Close()
		hash := xxh3.New()
		_, err = io.CopyBuffer(hash, struct{ io.Reader }{file}, buffer)
		check(s.t, err)
		return hash.Sum64()
	}
	if !maps.Equal(list(s.t, want, sum), list(s.t, got, sum)) {
		s.t.Fatalf("%s differs from %s", got, want)
	}
}

// Bytes adds up the lengths of the files in a tree.
func Bytes(t testbed.T, root string) (total int64) {
	for _, size := range list(t, root, func(_ string, info fs.FileInfo) int64 { return info.Size() }) {
		total += size
	}
	return total
}

// list describes each regular file of a tree, by its path in it.
func list[T any](t testbed.T, root string, describe func(path string, info fs.FileInfo) T) map[string]T {
	files := map[string]T{}
	check(t, filepath.Walk(root, func(path string, info fs.FileInfo, err error) error {
		if err == nil && info.Mode().IsRegular() {
			files[path[len(root)+1:]] = describe(path, info)
		}
		return err
	}))
	return files
}

func check(t testbed.T, err error) {
	if err != nil {
		t.Fatalf("data set: %v", err)
	}
}
