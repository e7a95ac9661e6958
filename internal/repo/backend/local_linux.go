package backend

import (
	"os"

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

func write(f *os.File, data []byte) error {
	_, err := f.Write(data)
	return err
}
