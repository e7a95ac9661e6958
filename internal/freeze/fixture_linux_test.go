package freeze

import (
	"bufio"
	"cmp"
	"context"
	"crypto/rand"
	"encoding/hex"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"
	"unsafe"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"
)

const roleVariable = "FREEZE_TEST_ROLE"

// Keeping the first thread for main lets a role choose between the leader and the other threads.
func init() {
	if os.Getenv(roleVariable) != "" {
		runtime.LockOSThread()
	}
}

func TestMain(m *testing.M) {
	if role := os.Getenv(roleVariable); role != "" {
		play(role, os.Args[1:])
		return
	}
	os.Exit(m.Run())
}

// play is what the test binary does when a test starts it as another process.
func play(role string, args []string) {
	switch role {
	case "threads": // threads that write once and exit, without end
		for {
			done := make(chan struct{})
			go func() { runtime.LockOSThread(); fmt.Print("."); close(done) }()
			<-done
		}
	case "exec": // exec from a thread that is not the leader, again and again
		fmt.Print(".")
		go func() { panic(syscall.Exec(os.Args[0], os.Args, os.Environ())) }()
		time.Sleep(time.Hour)
	case "headless": // the leader exits and the process lives on
		go play("threads", nil)
		_, _, _ = unix.Syscall(unix.SYS_EXIT, 0, 0, 0)
	case "vfork": // the child stops before its exec, to open a fifo, and so keeps its parent waiting
		fmt.Print(".")
		vforkAndRead(args[0])
		play("threads", nil)
	case "signals":
		got := make(chan os.Signal, 1)
		signal.Notify(got, unix.SIGUSR1)
		for fmt.Print("."); ; fmt.Print(".") {
			<-got
		}
	case "freezer", "seizer":
		pid, _ := strconv.Atoi(args[1])
		fmt.Println(holdFor(role, Target{args[0], pid}))
		time.Sleep(time.Hour)
	}
}

func holdFor(role string, target Target) error {
	if role == "seizer" {
		return unix.PtraceSeize(target.Pid)
	}
	g, err := Prepare([]Target{target})
	if err == nil {
		_, err = g.Freeze(context.Background())
	}
	return err
}

// vforkAndRead makes a child with its own memory, which can therefore go on in Go for two raw calls.
func vforkAndRead(fifo string) {
	name, _ := unix.BytePtrFromString(fifo)
	cwd := unix.AT_FDCWD
	if pid, _, _ := syscall.RawSyscall(unix.SYS_CLONE, unix.CLONE_VFORK|uintptr(unix.SIGCHLD), 0, 0); pid == 0 {
		_, _, _ = syscall.RawSyscall(unix.SYS_OPENAT, uintptr(cwd), uintptr(unsafe.Pointer(name)), unix.O_RDONLY)
		_, _, _ = syscall.RawSyscall(unix.SYS_EXIT_GROUP, 0, 0, 0)
	}
}

// box stands in for a container: a new cgroup named after an id, whose processes write to one file.
type box struct {
	t      testing.TB
	id     string
	cgroup string
	output *os.File
	first  int
}

// mounted returns this process's cgroup folder in each hierarchy that the machine has.
func mounted(t testing.TB) map[string]string {
	mounts, err := mountinfo.GetMounts(mountinfo.FSTypeFilter("cgroup", "cgroup2"))
	must(t, err)
	own, err := os.ReadFile("/proc/self/cgroup")
	must(t, err)
	dirs := map[string]string{}
	for line := range strings.FieldsSeq(string(own)) {
		fields := strings.SplitN(line, ":", 3)
		for _, m := range mounts {
			if fields[1] == "" && m.FSType == "cgroup2" || strings.Contains(fields[1], "cpuacct") && strings.Contains(m.VFSOptions, "cpuacct") {
				dirs[m.FSType] = filepath.Join(m.Mountpoint, strings.TrimPrefix(fields[2], m.Root))
			}
		}
	}
	if len(dirs) == 0 {
		t.Fatal("no cgroup hierarchy is mounted")
	}
	return dirs
}

func newBox(t testing.TB) *box {
	dirs := mounted(t)
	return newBoxIn(t, cmp.Or(dirs["cgroup2"], dirs["cgroup"]))
}

func newBoxIn(t testing.TB, parent string) *box {
	id := make([]byte, 32)
	_, _ = rand.Read(id)
	b := &box{t: t, id: hex.EncodeToString(id)}
	b.cgroup = filepath.Join(parent, "test-"+b.id+".scope")
	makeCgroup(t, b.cgroup)
	var err error
	b.output, err = os.OpenFile(filepath.Join(t.TempDir(), "output"), os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o600)
	must(t, err)
	t.Cleanup(func() { must(t, b.output.Close()) })
	return b
}

func makeCgroup(t testing.TB, dir string) {
	if err := os.Mkdir(dir, 0o755); err != nil {
		t.Fatalf("these tests make cgroups, which needs root: %v", err)
	}
	t.Cleanup(func() { eventually(t, "the cgroup empties", func() bool { return os.Remove(dir) == nil }) })
}

// run starts a shell script in the box. In the script, $SELF is the test binary.
func (b *box) run(script string) *exec.Cmd { return b.runIn(b.cgroup, script) }

func (b *box) runIn(cgroup, script string) *exec.Cmd {
	cmd := exec.Command("sh", "-c", `echo $$ >"$0/cgroup.procs" || exit; echo >&3; exec 3>&-; `+script, cgroup)
	cmd.Stdout = b.output
	start(b.t, cmd)
	b.first = cmp.Or(b.first, cmd.Process.Pid)
	return cmd
}

func (b *box) play(role string, args ...string) {
	b.run(roleVariable + "=" + role + ` exec "$SELF" ` + strings.Join(args, " "))
}

// start runs cmd in a process group that ends with the test, and returns the first line that it writes to fd 3.
func start(t testing.TB, cmd *exec.Cmd) string {
	self, err := os.Executable()
	must(t, err)
	r, w, err := os.Pipe()
	must(t, err)
	defer r.Close()
	cmd.Env = append(cmd.Environ(), "SELF="+self)
	cmd.ExtraFiles = slices.Insert(cmd.ExtraFiles, 0, w)
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	must(t, cmd.Start())
	t.Cleanup(func() { kill(cmd) })
	must(t, w.Close())
	line, err := bufio.NewReader(r).ReadString('\n')
	must(t, err)
	return strings.TrimSpace(line)
}

func kill(cmd *exec.Cmd) {
	if cmd.ProcessState == nil {
		_ = unix.Kill(-cmd.Process.Pid, unix.SIGKILL)
		_ = cmd.Wait()
	}
}

// outsider starts a freezer or a seizer of the box as another process, and returns what it says.
func (b *box) outsider(role string, wrapper ...string) (*exec.Cmd, string) {
	script := fmt.Sprintf(`%s=%s exec %s "$SELF" %s %d >&3`, roleVariable, role, strings.Join(wrapper, " "), b.id, b.first)
	cmd := exec.Command("sh", "-c", script)
	return cmd, start(b.t, cmd)
}

func (b *box) target() Target { return Target{b.id, b.first} }

func (b *box) written() int64 {
	info, err := b.output.Stat()
	must(b.t, err)
	return info.Size()
}

func (b *box) wantRunning() {
	b.t.Helper()
	before := b.written()
	eventually(b.t, "the processes write", func() bool { return b.written() > before })
}

func (b *box) wantStill() {
	b.t.Helper()
	before := b.written()
	time.Sleep(10 * time.Millisecond)
	if after := b.written(); after != before {
		b.t.Fatalf("%d bytes were written while frozen", after-before)
	}
}

func prepare(t testing.TB, targets ...Target) *Group {
	t.Helper()
	g, err := Prepare(targets)
	must(t, err)
	return g
}

func freeze(t testing.TB, g *Group) *Frozen {
	t.Helper()
	f, err := g.Freeze(t.Context())
	must(t, err)
	return f
}

func thaw(t testing.TB, f *Frozen) Report {
	t.Helper()
	report, err := f.Thaw()
	must(t, err)
	return report
}

func (t thread) isIn(state string) bool { return strings.HasPrefix(t.status("State"), state) }

func eventually(t testing.TB, what string, happened func() bool) {
	t.Helper()
	for deadline := time.Now().Add(10 * time.Second); !happened(); time.Sleep(200 * time.Microsecond) {
		if time.Now().After(deadline) {
			t.Fatalf("timed out waiting until %s", what)
		}
	}
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
