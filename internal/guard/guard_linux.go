package guard

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"syscall"

	"github.com/moby/sys/mountinfo"

	"github.com/holdfast/holdfast/internal/mark"
	"github.com/holdfast/holdfast/internal/plan"
	"github.com/holdfast/holdfast/internal/seal"
	"github.com/holdfast/holdfast/internal/sniff"
)

const shell = "/bin/sh"

// Run checks the container's storage and replaces the process with command.
// It returns only on failure, with the exit status to use.
func Run(token string, command []string) (int, error) {
	if checks := os.Getenv(OptOut) != "1"; checks && token == seal.Token {
		if err := checkSealed(); err != nil {
			return ExitRefused, fmt.Errorf("refusing to start: %w\nholdfast: or deploy it with `holdfast run`, or add -e %s=1 to start all the same", err, OptOut)
		}
	} else if checks {
		if err := checkAll(token); err != nil {
			return ExitRefused, fmt.Errorf("refusing to start: %w\nholdfast: run `holdfast status` in the project's folder for the way out, or set %s=1 to start without these checks", err, OptOut)
		}
	}
	_, _ = os.Unsetenv(SlotVariable), os.Unsetenv(NodeVariable)
	// The statuses and the search are those of the container runtime.
	const cannotRun, notFound = 126, 127
	program, err := exec.LookPath(command[0])
	if errors.Is(err, exec.ErrNotFound) || errors.Is(err, fs.ErrNotExist) {
		return notFound, err
	} else if err != nil && !errors.Is(err, exec.ErrDot) {
		return cannotRun, err
	}
	err = syscall.Exec(program, command, os.Environ())
	if errors.Is(err, syscall.ENOEXEC) && os.Getppid() == 1 {
		// Docker's init, unlike the runtime, hands a script with no #! line to the shell.
		_ = syscall.Exec(shell, append([]string{shell, program}, command[1:]...), os.Environ())
	}
	return cannotRun, fmt.Errorf("exec %s: %w", program, err)
}

// checkAll asks each gate that the container has.
func checkAll(token string) error {
	for n := 0; ; n++ {
		if _, err := os.Lstat(GateDir(n)); n > 0 && errors.Is(err, fs.ErrNotExist) {
			return nil
		} else if err := Check(GateDir(n), token); err != nil {
			return err
		}
	}
}

// Read loads the gate in dir.
func Read(dir string) (Gate, error) {
	var gate Gate
	text, err := os.ReadFile(filepath.Join(dir, GateFile))
	if err == nil {
		err = json.Unmarshal(text, &gate)
	}
	return gate, err
}

// Check returns why the container with this token may not start, or nil.
func Check(dir, token string) error {
	gate, err := Read(dir)
	if err != nil {
		return fmt.Errorf("read the list of this project's storage: %w", err)
	}
	slot, _ := strconv.Atoi(os.Getenv(SlotVariable))
	mounts, admitted := gate.Containers[plan.TaskName(token, slot)]
	if !admitted {
		return errors.New("a later deploy has superseded this container")
	} else if node := os.Getenv(NodeVariable); node != "" && node != gate.Node {
		return errors.New("this node has joined the swarm anew, so its data may be an old copy")
	}
	var problems []error
	for _, m := range mounts {
		if err := checkMount(m, gate.Volumes); err != nil {
			problems = append(problems, fmt.Errorf("the mount at %q must be %q, but %w", m.Target, m.Volume, err))
		}
	}
	return errors.Join(problems...)
}

func checkMount(m Mount, volumes map[string]Volume) error {
	want, enrolled := volumes[m.Volume]
	if !enrolled {
		return errors.New("that has been retired")
	} else if want.Closed != "" {
		return errors.New(want.Closed)
	}
	mounted, err := mountinfo.Mounted(m.Target)
	if errors.Is(err, fs.ErrPermission) {
		// This user cannot reach the path, so the kernel's list is all there is.
		listed, err := mountinfo.GetMounts(mountinfo.SingleEntryFilter(m.Target))
		if err == nil && len(listed) > 0 {
			return nil
		}
	}
	switch {
	case err != nil && !errors.Is(err, fs.ErrNotExist):
		return err
	case !mounted:
		return errors.New("nothing is mounted there")
	case m.Partial:
		return nil
	}
	return want.Check(m.Target)
}

// Check returns why the storage at path is not this volume, or nil.
func (v Volume) Check(path string) error {
	root, err := mark.Look(path)
	if err != nil {
		return err
	}
	// Most starts are settled by the mark, without reading the folder.
	files := true
	if v.Judge(root, false) != Intact {
		if files, err = sniff.HasFiles(path); errors.Is(err, fs.ErrPermission) {
			files = true // closed to this user, which an empty stand-in is not
		} else if err != nil {
			return err
		}
	}
	switch v.Judge(root, files) {
	case Replaced:
		return fmt.Errorf("it is other storage (expected %s, found %s); is a disk not mounted?", v.Identity, root)
	case Emptied:
		return fmt.Errorf("it is empty, and it held a %s database", v.Database)
	}
	return nil
}
