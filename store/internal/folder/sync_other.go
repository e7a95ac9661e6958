//go:build !darwin

package folder

import "golang.org/x/sys/unix"

func syncToMedium(fd int) error { return unix.Fsync(fd) }
