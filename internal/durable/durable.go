// Package durable writes the few files that cannot be records of package store,
// because other programs and users must read them.
package durable

import (
	"crypto/rand"
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/moby/sys/atomicwriter"
)

// WriteFile replaces a file in one step that survives a power loss.
func WriteFile(path string, data []byte, mode fs.FileMode) error {
	if err := atomicwriter.WriteFile(path, data, mode); err != nil {
		return err
	}
	return SyncParent(path)
}

// Create makes a private file appear whole, with the folders above it, or fails with fs.ErrExist.
func Create(path string, data []byte) error {
	if err := makeFolder(filepath.Dir(path)); err != nil {
		return err
	}
	whole := path + ".holdfast-" + rand.Text()[:8]
	if err := WriteFile(whole, data, 0o600); err != nil {
		return err
	}
	return errors.Join(os.Link(whole, path), os.Remove(whole), SyncParent(path))
}

func makeFolder(dir string) error {
	if _, err := os.Stat(dir); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err := makeFolder(filepath.Dir(dir)); err != nil {
		return err
	}
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	return SyncParent(dir)
}

// SyncParent makes the creation, renaming or removal of path durable.
func SyncParent(path string) error {
	dir, err := os.Open(filepath.Dir(path))
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}
