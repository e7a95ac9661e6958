package backend

import (
	"errors"
	"os"
	"unsafe"

	"golang.org/x/sys/unix"
)

// FreeSpace returns the bytes that an unprivileged process can still write to path's file system.
func FreeSpace(path string) (int64, error) {
	var st unix.Statfs_t
	if err := unix.Statfs(path, &st); err != nil {
		return 0, &os.PathError{Op: "statfs", Path: path, Err: err}
	}
	return int64(st.Bavail * uint64(st.Frsize)), nil
}

// write sends the bulk of a large file past the page cache. It is about to be synced and seldom
// read, and would only push the application's data out. Where that is refused, it writes plainly.
func write(f *os.File, data []byte) error {
	const directFrom, alignment = 4 << 20, 4096
	if len(data) >= directFrom && uintptr(unsafe.Pointer(&data[0]))%alignment == 0 && setFlags(f, unix.O_DIRECT) == nil {
		n, err := f.Write(data[:len(data)-len(data)%alignment])
		if err != nil && !errors.Is(err, unix.EINVAL) {
			return err
		}
		if err := setFlags(f, 0); err != nil {
			return err
		}
		data = data[n:]
	}
	_, err := f.Write(data)
	return err
}

func setFlags(f *os.File, flags int) error {
	_, err := unix.FcntlInt(f.Fd(), unix.F_SETFL, flags)
	return err
}
