//go:build unix

package sniff

import (
	"io/fs"
	"syscall"
)

// These flags keep an open harmless when a link or a fifo takes an entry's place after it was listed.
const (
	fileFlags   = syscall.O_RDONLY | syscall.O_NOFOLLOW | syscall.O_NONBLOCK | syscall.O_NOCTTY
	folderFlags = syscall.O_RDONLY | syscall.O_NOFOLLOW | syscall.O_DIRECTORY
)

func usageOf(info fs.FileInfo) usage {
	st, ok := info.Sys().(*syscall.Stat_t)
	if !ok {
		return usage{bytes: info.Size()}
	}
	return usage{
		bytes:  st.Blocks * 512,
		inode:  inode{device: uint64(st.Dev), number: st.Ino}, //nolint:unconvert // Dev's type varies by platform
		linked: st.Nlink > 1 && !info.IsDir(),
	}
}
