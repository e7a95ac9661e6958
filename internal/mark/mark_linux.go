package mark

import (
	"errors"
	"io/fs"
	"os"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// maxNames is the kernel's limit on a list of attribute names.
const maxNames = 64 << 10

// Look reads a root. It needs no permission on the root itself.
func Look(path string) (Root, error) {
	var st unix.Statx_t
	if err := unix.Statx(unix.AT_FDCWD, path, 0, unix.STATX_BASIC_STATS|unix.STATX_BTIME, &st); err != nil {
		return Root{}, &fs.PathError{Op: "statx", Path: path, Err: err}
	}
	var sys unix.Statfs_t
	if err := unix.Statfs(path, &sys); err != nil {
		return Root{}, &fs.PathError{Op: "statfs", Path: path, Err: err}
	}
	root := Root{Type: Special, FS: sys.Type, Inode: st.Ino}
	if st.Mask&unix.STATX_BTIME != 0 {
		root.Birth = st.Btime.Sec*int64(time.Second) + int64(st.Btime.Nsec)
	}
	switch root.FS {
	case unix.TMPFS_MAGIC, unix.RAMFS_MAGIC:
		root.Volatile = true
	case unix.MSDOS_SUPER_MAGIC, unix.EXFAT_SUPER_MAGIC, unix.FUSE_SUPER_MAGIC, unix.CIFS_SUPER_MAGIC, unix.SMB2_SUPER_MAGIC:
		root.Inode = 0
	}
	switch st.Mode & unix.S_IFMT {
	case unix.S_IFREG:
		root.Type = File
	case unix.S_IFDIR:
		var err error
		root.Type = Folder
		root.Marks, err = list(path)
		return root, err
	}
	return root, nil
}

func list(path string) ([]string, error) {
	names := make([]byte, maxNames)
	n, err := unix.Listxattr(path, names)
	if errors.Is(err, unix.ENOTSUP) {
		return nil, nil
	} else if err != nil {
		return nil, &fs.PathError{Op: "listxattr", Path: path, Err: err}
	}
	var marks []string
	for name := range strings.SplitSeq(string(names[:n]), "\x00") {
		if mark, ok := strings.CutPrefix(name, Prefix); ok {
			marks = append(marks, mark)
		}
	}
	return marks, nil
}

// Set marks a folder durably. It does nothing where the file system has no
// attributes or forbids them; Root.Identity then uses what there is.
func Set(path, mark string) error {
	return change(path, func(fd int) error { return unix.Fsetxattr(fd, Prefix+mark, []byte{'1'}, 0) })
}

// Remove takes a mark away, if it is there.
func Remove(path, mark string) error {
	return change(path, func(fd int) error { return unix.Fremovexattr(fd, Prefix+mark) })
}

func change(path string, apply func(fd int) error) error {
	dir, err := os.OpenFile(path, os.O_RDONLY|unix.O_DIRECTORY, 0)
	if err == nil {
		defer func() { _ = dir.Close() }()
		if err = apply(int(dir.Fd())); err == nil {
			return dir.Sync()
		}
	}
	for _, harmless := range []error{unix.ENOTDIR, unix.ENOTSUP, unix.ENODATA, unix.EROFS, fs.ErrPermission} {
		if errors.Is(err, harmless) {
			return nil
		}
	}
	return &fs.PathError{Op: "mark", Path: path, Err: err}
}
