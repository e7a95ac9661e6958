// Package durable writes the few files that cannot be records of package store,
// because other programs and users must read them.
package durable

import (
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

// SyncParent makes the creation, renaming or removal of path durable.
func SyncParent(path string) error {
	dir, err := os.Open(filepath.Dir(path))
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}
