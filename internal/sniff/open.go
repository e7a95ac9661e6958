package sniff

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
)

// resolve follows links in root itself, as the engine does for a bind. No link below a root is followed.
func resolve(root string) (string, fs.FileInfo, error) {
	root, err := filepath.EvalSymlinks(root)
	if err != nil {
		return "", nil, err
	}
	info, err := os.Lstat(root)
	return root, info, err
}

// open opens for reading, leaving the access time alone where that is allowed.
func open(name string, flags int) (*os.File, error) {
	f, err := os.OpenFile(name, flags|noAccessTime, 0)
	if errors.Is(err, syscall.EPERM) { // only the owner may ask for it
		return os.OpenFile(name, flags, 0)
	}
	return f, err
}

// vanished reports whether err means that an entry was removed or replaced after it was listed.
func vanished(err error) bool {
	return errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR) || errors.Is(err, syscall.ELOOP)
}

// list returns the first limit entries of a folder. If it returns that many, there may be more.
func list(dir string, limit int) ([]fs.DirEntry, error) {
	f, err := open(dir, folderFlags)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	entries, err := f.ReadDir(limit)
	if errors.Is(err, io.EOF) {
		err = nil
	}
	return entries, err
}

// readHead fills buf from the start of a regular file. It returns nothing for any other kind of file.
func readHead(name string, buf []byte) ([]byte, error) {
	f, err := open(name, fileFlags)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	if info, err := f.Stat(); err != nil || !info.Mode().IsRegular() {
		return nil, err
	}
	n, err := f.ReadAt(buf, 0)
	if errors.Is(err, io.EOF) {
		err = nil
	}
	return buf[:n], err
}
