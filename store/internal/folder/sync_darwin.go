package folder

import "golang.org/x/sys/unix"

// On macOS, fsync leaves the data in the drive's cache.
func syncToMedium(fd int) error {
	_, err := unix.FcntlInt(uintptr(fd), unix.F_FULLFSYNC, 0)
	return err
}
