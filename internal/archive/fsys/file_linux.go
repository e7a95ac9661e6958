package fsys

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"sync"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/holdfast/holdfast/internal/repo/backend"
	"github.com/holdfast/holdfast/internal/repo/format"
)

// ErrSwapped means that a name stopped being the kind of file that it had just been seen to be.
var ErrSwapped = errors.New("replaced while in use")

// Stat is what the kernel says of a file.
type Stat = unix.Stat_t

// File is an open file of any type.
type File struct {
	Stat Stat // when it was opened, or at the last Refresh

	fd     int
	bare   bool // opened with O_PATH
	parent *File
	name   string
	depth  int
}

// Root returns the directory and name by which to reach path, which need not exist.
// Links in path itself are followed: the caller chose it.
func Root(path string) (*File, string, error) {
	if path == "" {
		return nil, "", errors.New("no path was given")
	}
	path, err := filepath.Abs(path)
	if err != nil {
		return nil, "", err
	}
	if resolved, err := filepath.EvalSymlinks(path); err == nil {
		path = resolved
	}
	dir, name := filepath.Split(path)
	if name == "" {
		name = "."
	}
	f := &File{name: dir, bare: true}
	if f.fd, err = unix.Open(dir, unix.O_PATH|unix.O_DIRECTORY|unix.O_CLOEXEC, 0); err != nil {
		return nil, "", f.fail("open", "", err)
	}
	return f, name, nil
}

// Path returns the file's path, for messages.
func (f *File) Path() string {
	if f.parent == nil {
		return f.name
	}
	return filepath.Join(f.parent.Path(), f.name)
}

func (f *File) fail(op, name string, err error) error {
	if err == nil {
		return nil
	}
	return backend.WrapNoSpace(&fs.PathError{Op: op, Path: filepath.Join(f.Path(), name), Err: err})
}

// retry repeats a call that a signal interrupted, as happens on FUSE and network file systems.
func retry(call func() error) error {
	for {
		if err := call(); err != unix.EINTR { //nolint:errorlint // a bare errno
			return err
		}
	}
}

// Gone reports whether an error means that a file vanished or was replaced.
func Gone(err error) bool { return errors.Is(err, fs.ErrNotExist) || errors.Is(err, ErrSwapped) }

// Close releases the file, if there is one. Writers learn of lost writes from SyncAll.
func (f *File) Close() {
	if f != nil {
		_ = unix.Close(f.fd)
	}
}

// Refresh updates f.Stat.
func (f *File) Refresh() error {
	return f.fail("stat", "", retry(func() error { return unix.Fstat(f.fd, &f.Stat) }))
}

// Lstat describes an entry of the directory.
func (f *File) Lstat(name string, st *Stat) error {
	return f.fail("stat", name, retry(func() error { return unix.Fstatat(f.fd, name, st, unix.AT_SYMLINK_NOFOLLOW) }))
}

// Open opens an entry of the given type for reading. Devices and fifos are not really opened.
func (f *File) Open(name string, t format.NodeType) (*File, error) {
	switch t {
	case format.Dir:
		if f.depth >= MaxDepth {
			return nil, fmt.Errorf("%.200s: directories are nested more than %d deep", f.Path(), MaxDepth)
		}
		return f.open(name, t, unix.O_RDONLY|unix.O_DIRECTORY)
	case format.File:
		return f.open(name, t, unix.O_RDONLY)
	}
	return f.open(name, t, unix.O_PATH)
}

// Prefetch has the disk begin on the small files among a directory's items, each of which would cost a wait of its own.
func (f *File) Prefetch(items []Item) {
	const small = 128 << 10
	cold := false
	for i := range items {
		item := &items[i]
		if TypeOf(&item.Stat) != format.File || item.Stat.Size == 0 || item.Stat.Size > small {
			continue
		}
		file, err := f.Open(item.Name, format.File)
		if err != nil {
			return // the read reports what is wrong
		}
		if !cold { // the first speaks for all
			_, err = unix.Preadv2(file.fd, [][]byte{{0}}, 0, unix.RWF_NOWAIT)
			cold = err != nil
		}
		_ = unix.Fadvise(file.fd, 0, item.Stat.Size, unix.FADV_WILLNEED)
		if file.Close(); !cold {
			return
		}
	}
}

// OpenWrite opens a regular file for reading and writing.
func (f *File) OpenWrite(name string) (*File, error) { return f.open(name, format.File, unix.O_RDWR) }

func (f *File) open(name string, t format.NodeType, flags int) (*File, error) {
	child := &File{parent: f, name: name, depth: f.depth + 1, bare: flags&unix.O_PATH != 0}
	flags |= unix.O_NOFOLLOW | unix.O_CLOEXEC | unix.O_NOCTTY | unix.O_NONBLOCK | unix.O_NOATIME
	call := func() (err error) {
		child.fd, err = unix.Openat(f.fd, name, flags, 0o600)
		return err
	}
	err := retry(call)
	if errors.Is(err, unix.EPERM) { // O_NOATIME is for owners
		flags &^= unix.O_NOATIME
		err = retry(call)
	}
	if errors.Is(err, unix.EWOULDBLOCK) { // someone holds a lease, and is now giving it up
		flags &^= unix.O_NONBLOCK
		err = retry(call)
	}
	if errors.Is(err, unix.ELOOP) || errors.Is(err, unix.ENOTDIR) || errors.Is(err, unix.ENXIO) {
		err = ErrSwapped
	}
	if err != nil {
		return nil, f.fail("open", name, err)
	}
	if err = child.Refresh(); err == nil && TypeOf(&child.Stat) != t {
		err = f.fail("open", name, ErrSwapped)
	}
	if err != nil {
		child.Close()
		return nil, err
	}
	return child, nil
}

// Create makes an entry like n, empty and private, and opens it. The name must be free.
func (f *File) Create(name string, n *format.Node) (*File, error) {
	var err error
	switch n.Type {
	case format.File:
		return f.open(name, n.Type, unix.O_RDWR|unix.O_CREAT|unix.O_EXCL)
	case format.Dir:
		err = unix.Mkdirat(f.fd, name, 0o700)
	case format.Symlink:
		err = unix.Symlinkat(n.LinkTarget, f.fd, name)
	default:
		err = unix.Mknodat(f.fd, name, typeBits[n.Type]|0o600, int(n.Device))
	}
	if err != nil {
		return nil, f.fail("create", name, err)
	}
	return f.Open(name, n.Type)
}

// Link gives the entry from of the directory dir another name in f.
func (f *File) Link(name string, dir *File, from string) error {
	return f.fail("link", name, unix.Linkat(dir.fd, from, f.fd, name, 0))
}

// Remove deletes an entry; a directory must be empty.
func (f *File) Remove(name string, t format.NodeType) error {
	flags := 0
	if t == format.Dir {
		flags = unix.AT_REMOVEDIR
	}
	return f.fail("remove", name, retry(func() error { return unix.Unlinkat(f.fd, name, flags) }))
}

// IsMount reports whether something is mounted on an entry of the directory.
func (f *File) IsMount(name string, st *Stat) bool {
	var x unix.Statx_t
	if unix.Statx(f.fd, name, unix.AT_SYMLINK_NOFOLLOW, 0, &x) == nil && x.Attributes_mask&unix.STATX_ATTR_MOUNT_ROOT != 0 {
		return x.Attributes&unix.STATX_ATTR_MOUNT_ROOT != 0
	}
	return TypeOf(st) == format.Dir && st.Dev != f.Stat.Dev
}

var direntBuffers = sync.Pool{New: func() any { return new([32 << 10]byte) }}

// Names returns the names in a newly opened directory, sorted, less those in skip.
func (f *File) Names(skip *PathSet) ([]string, error) {
	const lengthAt, nameAt = unsafe.Offsetof(unix.Dirent{}.Reclen), unsafe.Offsetof(unix.Dirent{}.Name)
	buf := direntBuffers.Get().(*[32 << 10]byte)
	defer direntBuffers.Put(buf)
	var names []string
	for {
		var n int
		if err := retry(func() (err error) { n, err = unix.Getdents(f.fd, buf[:]); return err }); err != nil {
			return nil, f.fail("list", "", err)
		}
		if n == 0 {
			slices.Sort(names)
			return slices.Compact(names), nil // a rename can show a name twice
		}
		// Not unix.ParseDirent, which drops the entries that some file systems give inode 0.
		for rest := buf[:n]; len(rest) > 0; rest = rest[binary.NativeEndian.Uint16(rest[lengthAt:]):] {
			name := string(rest[nameAt:][:bytes.IndexByte(rest[nameAt:], 0)])
			if name != "." && name != ".." && !skip.Below(name).Whole() {
				names = append(names, name)
			}
		}
	}
}
