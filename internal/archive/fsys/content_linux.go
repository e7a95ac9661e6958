package fsys

import (
	"crypto/rand"
	"errors"

	"golang.org/x/sys/unix"
)

// ReadAt reads until p is full or the file ends, and returns what it read.
func (f *File) ReadAt(p []byte, offset int64) ([]byte, error) {
	done := 0
	for done < len(p) {
		n, err := unix.Pread(f.fd, p[done:], offset+int64(done))
		if errors.Is(err, unix.EINTR) {
			continue
		} else if err != nil {
			return nil, f.fail("read", "", err)
		}
		if n == 0 {
			break
		}
		done += n
	}
	return p[:done], nil
}

// WriteAt writes all of p.
func (f *File) WriteAt(p []byte, offset int64) error {
	for len(p) > 0 {
		n, err := unix.Pwrite(f.fd, p, offset)
		if errors.Is(err, unix.EINTR) {
			continue
		} else if err != nil {
			return f.fail("write", "", err)
		}
		p, offset = p[n:], offset+int64(n)
	}
	return nil
}

// WriteBehind is WriteAt for bulk data. It starts the write to disk, so that a later sync has less
// to wait for, and where the kernel can, frees the pages afterwards, to spare others' cache.
func (f *File) WriteBehind(p []byte, offset int64) error {
	const dontCache = 0x80 // RWF_DONTCACHE, from Linux 6.14
	n, err := unix.Pwritev2(f.fd, [][]byte{p}, offset, dontCache)
	if err != nil {
		n = 0 // any real failure comes again
	}
	if n == len(p) {
		return nil
	}
	defer f.StartWriteback(offset, int64(len(p)))
	return f.WriteAt(p[n:], offset+int64(n))
}

// Truncate sets the file's length.
func (f *File) Truncate(size int64) error {
	return f.fail("truncate", "", retry(func() error { return unix.Ftruncate(f.fd, size) }))
}

// Sparse reports whether a file takes less room than its length.
func Sparse(st *Stat) bool { return st.Blocks*512 < st.Size }

// IsHole reports whether a range of the file is known to hold no data.
func (f *File) IsHole(offset, length int64) bool {
	data, err := unix.Seek(f.fd, offset, unix.SEEK_DATA)
	return errors.Is(err, unix.ENXIO) || err == nil && data >= offset+length
}

// HasHole tells a file with a hole from one that the file system has merely compressed.
func (f *File) HasHole() bool {
	if !Sparse(&f.Stat) {
		return false
	}
	hole, err := unix.Seek(f.fd, 0, unix.SEEK_HOLE)
	return err == nil && hole < f.Stat.Size
}

// Punch makes a range a hole, and reports whether the file system could.
func (f *File) Punch(offset, length int64) bool {
	return unix.Fallocate(f.fd, unix.FALLOC_FL_PUNCH_HOLE|unix.FALLOC_FL_KEEP_SIZE, offset, length) == nil
}

// CloneFrom makes f, which is no longer than src, share all of src's blocks, and reports whether
// the file system could.
func (f *File) CloneFrom(src *File) bool { return unix.IoctlFileClone(f.fd, src.fd) == nil }

// Temp returns a new file in dir that has no name, and so cannot outlast the process.
func Temp(dir string) (*File, error) {
	f := &File{name: dir}
	err := retry(func() (err error) {
		f.fd, err = unix.Open(dir, unix.O_TMPFILE|unix.O_RDWR|unix.O_CLOEXEC, 0o600)
		return err
	})
	if errors.Is(err, unix.EOPNOTSUPP) || errors.Is(err, unix.EISDIR) {
		name := dir + "/spool-" + rand.Text()
		if f.fd, err = unix.Open(name, unix.O_CREAT|unix.O_EXCL|unix.O_RDWR|unix.O_CLOEXEC, 0o600); err == nil {
			_ = unix.Unlink(name) // at worst it stays behind
		}
	}
	if err != nil {
		return nil, f.fail("create a temporary file in", "", err)
	}
	return f, nil
}

// StartWriteback begins to write a range to disk, so that a later sync has less to wait for.
func (f *File) StartWriteback(offset, length int64) {
	_ = unix.SyncFileRange(f.fd, offset, length, unix.SYNC_FILE_RANGE_WRITE) // only a hint
}

// SyncAll makes everything on the file's file system durable.
func (f *File) SyncAll() error {
	if err := unix.Syncfs(f.fd); err != nil {
		return f.fail("sync", "", err)
	}
	// Some file systems, such as FUSE, pass only fsync on to their storage.
	if err := retry(func() error { return unix.Fsync(f.fd) }); !errors.Is(err, unix.EINVAL) {
		return f.fail("sync", "", err)
	}
	return nil
}

// Dup returns a second handle on the file, with a lifetime of its own.
func (f *File) Dup() (*File, error) {
	dup := *f
	var err error
	if dup.fd, err = unix.FcntlInt(uintptr(f.fd), unix.F_DUPFD_CLOEXEC, 0); err != nil {
		return nil, f.fail("dup", "", err)
	}
	return &dup, nil
}

// TimesEveryWrite reports whether the file system is one known to move ctime at every write,
// including the first through a mapping of a clean page. tmpfs, for one, does not.
func (f *File) TimesEveryWrite() bool {
	var st unix.Statfs_t
	if unix.Fstatfs(f.fd, &st) != nil {
		return false
	}
	switch uint32(st.Type) {
	case unix.EXT4_SUPER_MAGIC, unix.XFS_SUPER_MAGIC, unix.BTRFS_SUPER_MAGIC, unix.F2FS_SUPER_MAGIC:
		return true
	}
	return false
}

// Clean reports whether the kernel can tell that the file has no dirty page.
func (f *File) Clean() bool {
	var st unix.Cachestat_t
	return unix.Cachestat(uint(f.fd), &unix.CachestatRange{}, &st, 0) == nil && st.Dirty == 0
}

// AwaitWriters returns once any write(2) that has already moved the file's ctime has ended.
// Seeking for data takes the lock that such a write holds.
func (f *File) AwaitWriters() { f.IsHole(0, 1) }

// Protect makes sure that the next write through any mapping of the file moves its ctime. A dirty
// page can be written to unnoticed; writing it back makes it read-only, so that a write faults.
func (f *File) Protect() error {
	if f.Clean() {
		return nil
	}
	if f.StartWriteback(0, 0); f.Clean() {
		return nil
	}
	return f.fail("write back", "", retry(func() error {
		return unix.SyncFileRange(f.fd, 0, 0, unix.SYNC_FILE_RANGE_WRITE_AND_WAIT)
	}))
}
