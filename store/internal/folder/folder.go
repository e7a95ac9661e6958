// Package folder gives the system calls that a store makes on one open
// directory. It holds no policy, so that tests can fail or replay each call.
package folder

import (
	"errors"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// Info is what a store needs to know about a file.
type Info struct {
	ID    ID
	Mode  uint32 // type and permission bits, as in stat(2)
	Owner int
	Links uint64
	Size  int64
}

// ID tells one file from another while either is open.
type ID struct{ Device, Inode uint64 }

// Folder is an open directory. Names are relative to its descriptor, and no
// call follows a symbolic link.
type Folder interface {
	// Stat describes the open directory.
	Stat() (Info, error)
	// StatPath describes whatever is now at the path that was opened.
	StatPath() (Info, error)
	StatName(name string) (Info, error)
	// Open takes the flags of open(2). A file that it creates has mode 0600.
	Open(name string, flags int) (File, error)
	Rename(from, to string) error
	Remove(name string) error
	Names() ([]string, error)
	Sync() error
	Close() error
}

// File is an open file. Read and Write make one attempt and may be short.
type File interface {
	Stat() (Info, error)
	Read(p []byte) (int, error)
	Write(p []byte) (int, error)
	Sync() error
	// TryLock takes an exclusive lock and reports false if another has it.
	TryLock() (bool, error)
	// Close also gives up the lock.
	Close() error
}

// Open opens the directory at path, whose last element must not be a link.
func Open(path string) (Folder, error) {
	dir, err := os.OpenFile(path, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW, 0)
	if err != nil {
		return nil, err
	}
	conn, err := dir.SyscallConn()
	if err != nil {
		return nil, errors.Join(err, dir.Close())
	}
	return &osFolder{dir: dir, conn: conn}, nil
}

// Make creates path and its missing parents with mode 0700, and makes each new
// entry durable. It syncs the parent of a path that exists too, since whoever
// made it may have died before doing so.
func Make(path string) error {
	parent := filepath.Dir(path)
	if _, err := os.Stat(parent); errors.Is(err, os.ErrNotExist) {
		if err := Make(parent); err != nil {
			return err
		}
	}
	if err := os.Mkdir(path, 0o700); err != nil && !errors.Is(err, os.ErrExist) {
		return err
	}
	dir, err := os.OpenFile(parent, unix.O_RDONLY|unix.O_DIRECTORY, 0)
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}
