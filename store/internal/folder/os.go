package folder

import (
	"errors"
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

type osFolder struct {
	dir   *os.File
	conn  syscall.RawConn
	syncs syncGroup
}

// call lends the descriptor to fn, so that a concurrent Close cannot free its
// number for reuse in the middle of a call.
func (f *osFolder) call(fn func(fd int) error) (err error) {
	if f.conn.Control(func(fd uintptr) {
		err = uninterrupted(func() error { return fn(int(fd)) })
	}) != nil {
		return os.ErrClosed
	}
	return err
}

func (f *osFolder) Stat() (Info, error) {
	var st unix.Stat_t
	err := f.call(func(fd int) error { return unix.Fstat(fd, &st) })
	return infoOf(&st), err
}

// The path is absolute, so the descriptor plays no part in the lookup.
func (f *osFolder) StatPath() (Info, error) { return f.StatName(f.dir.Name()) }

func (f *osFolder) StatName(name string) (Info, error) {
	var st unix.Stat_t
	err := f.call(func(fd int) error { return unix.Fstatat(fd, name, &st, unix.AT_SYMLINK_NOFOLLOW) })
	return infoOf(&st), err
}

func (f *osFolder) Open(name string, flags int) (File, error) {
	fd, err := f.open(name, flags)
	if err != nil {
		return nil, err
	}
	return &osFile{fd: fd}, nil
}

func (f *osFolder) open(name string, flags int) (fd int, err error) {
	// Without O_NONBLOCK, a FIFO in a record's place would hang the caller.
	flags |= unix.O_NOFOLLOW | unix.O_CLOEXEC | unix.O_NONBLOCK | unix.O_NOCTTY
	err = f.call(func(dir int) (err error) {
		fd, err = unix.Openat(dir, name, flags, 0o600)
		return err
	})
	return fd, err
}

func (f *osFolder) Rename(from, to string) error {
	return f.call(func(fd int) error { return unix.Renameat(fd, from, fd, to) })
}

func (f *osFolder) Remove(name string) error {
	return f.call(func(fd int) error { return unix.Unlinkat(fd, name, 0) })
}

func (f *osFolder) Names() ([]string, error) {
	// A descriptor of its own, because listing moves the offset.
	fd, err := f.open(".", unix.O_RDONLY|unix.O_DIRECTORY)
	if err != nil {
		return nil, err
	}
	dir := os.NewFile(uintptr(fd), f.dir.Name())
	names, err := dir.Readdirnames(0)
	return names, errors.Join(err, dir.Close())
}

func (f *osFolder) Sync() error {
	return f.syncs.do(func() error { return f.call(syncToMedium) })
}

func (f *osFolder) Close() error { return f.dir.Close() }

// osFile uses a bare descriptor: os.File would add system calls to each open
// and would hide a short write.
type osFile struct {
	fd     int
	locked bool
}

func (f *osFile) Stat() (Info, error) {
	var st unix.Stat_t
	err := uninterrupted(func() error { return unix.Fstat(f.fd, &st) })
	return infoOf(&st), err
}

func (f *osFile) Read(p []byte) (int, error)  { return f.transfer(unix.Read, p) }
func (f *osFile) Write(p []byte) (int, error) { return f.transfer(unix.Write, p) }

func (f *osFile) transfer(move func(int, []byte) (int, error), p []byte) (n int, err error) {
	err = uninterrupted(func() (err error) {
		n, err = move(f.fd, p)
		return err
	})
	return max(n, 0), err
}

func (f *osFile) Sync() error {
	return uninterrupted(func() error { return syncToMedium(f.fd) })
}

func (f *osFile) TryLock() (bool, error) {
	err := uninterrupted(func() error { return unix.Flock(f.fd, unix.LOCK_EX|unix.LOCK_NB) })
	if errors.Is(err, unix.EWOULDBLOCK) {
		return false, nil
	}
	f.locked = err == nil
	return f.locked, err
}

func (f *osFile) Close() error {
	var err error
	if f.locked {
		// Closing is not enough: a child between fork and exec shares the lock.
		err = unix.Flock(f.fd, unix.LOCK_UN)
	}
	return errors.Join(err, unix.Close(f.fd))
}

func uninterrupted(call func() error) error {
	for {
		if err := call(); !errors.Is(err, unix.EINTR) {
			return err
		}
	}
}

//nolint:unconvert // the fields' widths differ between systems
func infoOf(st *unix.Stat_t) Info {
	return Info{
		ID:    ID{Device: uint64(st.Dev), Inode: st.Ino},
		Mode:  uint32(st.Mode),
		Owner: int(st.Uid),
		Links: uint64(st.Nlink),
		Size:  st.Size,
	}
}
