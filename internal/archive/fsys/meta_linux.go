package fsys

import (
	"bytes"
	"errors"
	"slices"
	"strconv"
	"strings"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/holdfast/holdfast/internal/repo/format"
)

const (
	// markPrefix begins the attributes that identify a volume. On a root they are not data.
	markPrefix = "user.holdfast."
	// selinuxLabel belongs to the host: an old label would lock a new container out.
	selinuxLabel = "security.selinux"
	// xfsACL begins XFS's second names for the ACLs, which are stored under their POSIX ones.
	xfsACL = "trusted.SGI_ACL_"

	permBits = 0o7777
	// denseFrom is the size below which a file has no room for a hole.
	denseFrom = 4096
)

var typeBits = [...]uint32{
	format.File: unix.S_IFREG, format.Dir: unix.S_IFDIR, format.Symlink: unix.S_IFLNK, format.Socket: unix.S_IFSOCK,
	format.BlockDevice: unix.S_IFBLK, format.CharDevice: unix.S_IFCHR, format.FIFO: unix.S_IFIFO,
}

// TypeOf returns a file's type.
func TypeOf(st *Stat) format.NodeType {
	return format.NodeType(max(slices.Index(typeBits[:], st.Mode&unix.S_IFMT), 0))
}

// proc returns a path that leads to exactly this file, for calls that refuse an O_PATH descriptor.
func (f *File) proc() string { return "/proc/self/fd/" + strconv.Itoa(f.fd) }

// Describe returns the file's node as of f.Stat, without content.
func (f *File) Describe() (format.Node, error) {
	st := &f.Stat
	n := format.Node{
		Name: f.name, Type: TypeOf(st), Perm: st.Mode & permBits, UID: st.Uid, GID: st.Gid,
		ModTime: time.Unix(st.Mtim.Unix()),
	}
	if n.Type != format.Dir && st.Nlink > 1 {
		n.Links, n.Inode, n.DeviceID = uint64(st.Nlink), st.Ino, st.Dev //nolint:unconvert // 32 bits on arm64
	}
	switch n.Type {
	case format.File:
		n.Size, n.Dense = st.Size, st.Size >= denseFrom && !Sparse(st)
	case format.BlockDevice, format.CharDevice:
		n.Device = st.Rdev
	case format.Symlink:
		buf := make([]byte, unix.PathMax)
		size, err := unix.Readlinkat(f.fd, "", buf)
		if err != nil {
			return n, f.fail("read link", "", err)
		}
		n.LinkTarget = string(buf[:size])
	}
	var err error
	n.Xattrs, err = f.xattrs()
	return n, err
}

// foreign reports whether an attribute is one that is neither stored nor changed.
func (f *File) foreign(name string) bool {
	return name == selinuxLabel || strings.HasPrefix(name, xfsACL) || f.depth == 1 && strings.HasPrefix(name, markPrefix)
}

// sized makes a call that says, given no buffer, how large a one it needs.
func sized(call func([]byte) (int, error)) ([]byte, error) {
	for {
		size, err := call(nil)
		if err == nil && size > 0 {
			buf := make([]byte, size)
			if size, err = call(buf); err == nil {
				return buf[:size], nil
			}
		}
		if !errors.Is(err, unix.ERANGE) && !errors.Is(err, unix.EINTR) {
			return nil, err
		}
	}
}

func (f *File) xattrs() ([]format.Xattr, error) {
	names, err := sized(func(buf []byte) (int, error) {
		if f.bare {
			return unix.Listxattr(f.proc(), buf)
		}
		return unix.Flistxattr(f.fd, buf)
	})
	if errors.Is(err, unix.ENOENT) { // must not pass for a file that vanished
		err = errors.New("/proc is not mounted")
	}
	if err != nil && !errors.Is(err, unix.EOPNOTSUPP) {
		return nil, f.fail("list attributes of", "", err)
	}
	var list []format.Xattr
	for name := range strings.SplitSeq(string(names), "\x00") {
		if name == "" || f.foreign(name) {
			continue
		}
		value, err := sized(func(buf []byte) (int, error) {
			if f.bare {
				return unix.Getxattr(f.proc(), name, buf)
			}
			return unix.Fgetxattr(f.fd, name, buf)
		})
		if err == nil {
			list = append(list, format.Xattr{Name: name, Value: value})
		} else if !errors.Is(err, unix.ENODATA) {
			return nil, f.fail("read attribute "+strconv.Quote(name)+" of", "", err)
		}
	}
	format.SortXattrs(list)
	return list, nil
}

// Matches reports whether the file's metadata, as of f.Stat, is what Apply would make it.
func (f *File) Matches(want *format.Node) (bool, error) {
	have, err := f.Describe()
	own := *want
	own.Xattrs = slices.DeleteFunc(slices.Clone(want.Xattrs), func(x format.Xattr) bool { return f.foreign(x.Name) })
	return have.SameMetadata(&own), err
}

// Apply gives the file the owner, attributes, mode and time of want, changing only what differs.
// The order matters: a new owner clears capabilities and setuid, and an ACL changes the mode.
func (f *File) Apply(want *format.Node) error {
	if err := f.Refresh(); err != nil {
		return err
	}
	chown := f.Stat.Uid != want.UID || f.Stat.Gid != want.GID
	if chown {
		if err := unix.Fchownat(f.fd, "", int(want.UID), int(want.GID), unix.AT_EMPTY_PATH); err != nil {
			return f.fail("set owner of", "", err)
		}
	}
	if err := f.applyXattrs(want.Xattrs); err != nil {
		return err
	}
	if want.Type != format.Symlink && (chown || len(want.Xattrs) > 0 || f.Stat.Mode&permBits != want.Perm) {
		if err := f.chmod(want.Perm); err != nil {
			return f.fail("set mode of", "", err)
		}
	}
	if time.Unix(f.Stat.Mtim.Unix()).Equal(want.ModTime) {
		return nil
	}
	return f.fail("set time of", "", f.setModTime(want.ModTime))
}

func (f *File) chmod(perm uint32) error {
	if f.bare {
		return unix.Chmod(f.proc(), perm)
	}
	return unix.Fchmod(f.fd, perm)
}

func (f *File) setModTime(t time.Time) error {
	mtime, err := unix.TimeToTimespec(t)
	if err != nil {
		return err
	}
	times := [2]unix.Timespec{{Nsec: unix.UTIME_OMIT}, mtime}
	if f.bare {
		return unix.UtimesNano(f.proc(), times[:])
	}
	if _, _, errno := unix.Syscall6(unix.SYS_UTIMENSAT, uintptr(f.fd), 0, uintptr(unsafe.Pointer(&times)), 0, 0, 0); errno != 0 {
		return errno
	}
	return nil
}

func (f *File) applyXattrs(want []format.Xattr) error {
	have, err := f.xattrs()
	if err != nil {
		return err
	}
	for _, x := range have {
		if slices.ContainsFunc(want, func(w format.Xattr) bool { return w.Name == x.Name }) {
			continue
		}
		if err := unix.Removexattr(f.proc(), x.Name); err != nil {
			return f.fail("remove attribute "+strconv.Quote(x.Name)+" of", "", err)
		}
	}
	for _, x := range want {
		same := func(h format.Xattr) bool { return h.Name == x.Name && bytes.Equal(h.Value, x.Value) }
		if f.foreign(x.Name) || slices.ContainsFunc(have, same) {
			continue
		}
		if err := unix.Setxattr(f.proc(), x.Name, x.Value, 0); err != nil {
			return f.fail("set attribute "+strconv.Quote(x.Name)+" of", "", err)
		}
	}
	return nil
}
