package freeze

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"runtime"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// thread is a thread's id in this process's pid namespace.
type thread int

func (t thread) path(name string) string { return "/proc/" + strconv.Itoa(int(t)) + "/" + name }

func (t thread) read(name string) (string, error) {
	content, err := os.ReadFile(t.path(name))
	return string(content), err
}

// isGone reports whether err means that the thread or cgroup in question no longer exists.
func isGone(err error) bool {
	return errors.Is(err, fs.ErrNotExist) || errors.Is(err, unix.ESRCH) || errors.Is(err, unix.ENODEV)
}

// status returns a field of /proc/PID/status, or nothing if the thread is gone.
func (t thread) status(field string) string {
	content, _ := t.read("status")
	_, rest, _ := strings.Cut("\n"+content, "\n"+field+":\t")
	value, _, _ := strings.Cut(rest, "\n")
	return value
}

func (t thread) isDead() bool {
	state := t.status("State")
	return state == "" || state[0] == 'Z' || state[0] == 'X'
}

func (t thread) describe() string {
	return fmt.Sprintf("process %d (%q, state %s)", t, t.status("Name"), t.status("State"))
}

// checkTraceable makes the checks that seize would meet, with no effect on the thread.
func (t thread) checkTraceable() error {
	// The kernel guards this file as it guards attaching. The request fails with ESRCH unless seccomp forbids it.
	_, err := t.read("syscall")
	if err == nil {
		_, err = unix.PtraceGetEventMsg(int(t))
	}
	if err != nil && !isGone(err) && !t.isDead() {
		return fmt.Errorf("%s: %w: %w", t.describe(), ErrNotPermitted, err)
	}
	return t.checkUntraced()
}

func (t thread) checkUntraced() error {
	if tracer := t.status("TracerPid"); tracer != "" && tracer != "0" {
		return fmt.Errorf("%s is %w, by process %s", t.describe(), ErrTraced, tracer)
	}
	return nil
}

// seize attaches and asks for a stop. A thread that has ended is no error: the next sweep will not list it.
func (t thread) seize() error {
	err := unix.PtraceSeize(int(t))
	if errors.Is(err, unix.EPERM) && !t.interrupt() && !t.isDead() {
		// Either a true refusal, or an exec has just given a dead leader's id to a live thread.
		if err := t.checkTraceable(); err != nil && !t.interrupt() {
			return err
		}
	} else if err != nil && !errors.Is(err, unix.EPERM) && !isGone(err) {
		return fmt.Errorf("trace %s: %w", t.describe(), err)
	}
	t.interrupt()
	return nil
}

// interrupt asks for a stop, and reports whether t is a tracee of the calling thread.
func (t thread) interrupt() bool { return unix.PtraceInterrupt(int(t)) == nil }

// isStopped reports whether t is a tracee of the calling thread, stopped and off the CPU. Only then does the kernel
// answer this request.
func (t thread) isStopped() bool {
	_, err := unix.PtraceGetEventMsg(int(t))
	return err == nil
}

// isBlockedInFork reports whether t sleeps in a call that makes a process. A vfork parent does so until its child,
// which is frozen too, moves on. Once interrupted it is as good as stopped, for it will stop on leaving the call.
func (t thread) isBlockedInFork() bool {
	call, _ := t.read("syscall")
	first, _, _ := strings.Cut(call, " ")
	number, err := strconv.Atoi(first)
	if err != nil {
		return false
	}
	switch number {
	case unix.SYS_CLONE, unix.SYS_CLONE3:
		return true
	case 58: // vfork, which the newer architectures lack
		return runtime.GOARCH == "amd64"
	case 190:
		return runtime.GOARCH == "386" || runtime.GOARCH == "arm"
	}
	return false
}

// reapIfDead collects a dead tracee, which hands it on to its real parent. It looks first, because a wait for exits
// also collects a tracee's stop, and with it the signal that caused the stop.
func (t thread) reapIfDead() {
	const options = unix.WEXITED | unix.WNOHANG | unix.WALL
	const cldExited, cldDumped = 1, 3 // with CLD_KILLED between them
	var info unix.Siginfo
	err := unix.Waitid(unix.P_PID, int(t), &info, options|unix.WNOWAIT, nil)
	if err == nil && cldExited <= info.Code && info.Code <= cldDumped {
		_ = unix.Waitid(unix.P_PID, int(t), &info, options, nil) // the tracer's exit collects it otherwise
	}
}
