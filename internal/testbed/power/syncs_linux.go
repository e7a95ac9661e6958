package power

import (
	"fmt"
	"sync"
	"unsafe"

	"golang.org/x/sys/unix"
)

// The kernel's struct seccomp_notif and struct seccomp_notif_resp.
type (
	notice struct {
		id            uint64
		thread, flags uint32
		call          int32
		_             uint32
		_             uint64
		args          [6]uint64
	}
	response struct {
		id    uint64
		_     int64
		_     int32
		flags uint32
	}
)

// watched holds each *Disk that is in use.
var watched sync.Map

// intercept has every sync reported from now on. A seccomp filter cannot be taken off again.
var intercept = sync.OnceValue(func() error {
	const equal = unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K
	filter := []unix.SockFilter{
		{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS}, // the call's number
		{Code: equal, K: unix.SYS_FSYNC, Jt: 3},
		{Code: equal, K: unix.SYS_FDATASYNC, Jt: 2},
		{Code: equal, K: unix.SYS_SYNCFS, Jt: 1},
		{Code: unix.BPF_RET, K: unix.SECCOMP_RET_ALLOW},
		{Code: unix.BPF_RET, K: unix.SECCOMP_RET_USER_NOTIF},
	}
	const flags = unix.SECCOMP_FILTER_FLAG_NEW_LISTENER | unix.SECCOMP_FILTER_FLAG_TSYNC | unix.SECCOMP_FILTER_FLAG_TSYNC_ESRCH
	program := unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]}
	listener, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, flags, uintptr(unsafe.Pointer(&program)))
	if errno != 0 {
		return fmt.Errorf("watching syncs needs root and Linux 5.7; use `make test`: %w", errno)
	}
	go listen(listener)
	return nil
})

func listen(listener uintptr) {
	ioctl := func(request uintptr, argument unsafe.Pointer) bool {
		_, _, errno := unix.Syscall(unix.SYS_IOCTL, listener, request, uintptr(argument))
		// A sync that a signal interrupts is withdrawn, and then made again.
		if errno != 0 && errno != unix.EINTR && errno != unix.ENOENT {
			panic(errno)
		}
		return errno == 0
	}
	for {
		var n notice
		if !ioctl(unix.SECCOMP_IOCTL_NOTIF_RECV, unsafe.Pointer(&n)) {
			continue
		}
		var file unix.Stat_t
		if unix.Stat(fmt.Sprintf("/proc/%d/fd/%d", n.thread, n.args[0]), &file) == nil {
			for d := range watched.Range {
				d.(*Disk).sync(&file, n.call == unix.SYS_SYNCFS)
			}
		}
		ioctl(unix.SECCOMP_IOCTL_NOTIF_SEND, unsafe.Pointer(&response{id: n.id, flags: unix.SECCOMP_USER_NOTIF_FLAG_CONTINUE}))
	}
}
