// Package freeze holds every process of some containers still for a moment. It works on Linux only.
//
// It uses ptrace rather than the cgroup freezer, because the kernel lets tracees go when their tracer dies, however
// it dies, and because neither the engine nor a parent process sees the stop. As after SIGSTOP and SIGCONT, a few
// system calls (epoll_wait, semop, socket calls with a timeout) return EINTR. I/O that was already handed to the
// kernel asynchronously is not waited for.
//
// The caller needs the engine's pid namespace, CAP_SYS_PTRACE, CAP_DAC_READ_SEARCH or CAP_DAC_OVERRIDE, and no
// AppArmor or SELinux confinement. A container's cgroup is read through the caller's own mounts if they show it,
// and otherwise through the container's /sys/fs/cgroup.
package freeze
