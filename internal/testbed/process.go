package testbed

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"time"
)

// Result is what a finished command printed and returned.
type Result struct {
	Stdout, Stderr string
	// Exit is the exit status; as in a shell, 128+N if signal N ended the command.
	Exit int
	// Took is the command's own time, without the test bed's preparations.
	Took time.Duration

	t       T
	command string
}

func (r Result) String() string {
	s := fmt.Sprintf("$ %s\nexit %d after %v", r.command, r.Exit, r.Took.Round(time.Millisecond))
	if r.Stdout != "" {
		s += "\nstdout:\n" + strings.TrimRight(r.Stdout, "\n")
	}
	if r.Stderr != "" {
		s += "\nstderr:\n" + strings.TrimRight(r.Stderr, "\n")
	}
	return s
}

// OK asserts success, and that each text was printed.
func (r Result) OK(texts ...string) Result {
	r.t.Helper()
	return r.Exits(0, texts...)
}

// Exits asserts the exit status, and that each text was printed.
func (r Result) Exits(status int, texts ...string) Result {
	r.t.Helper()
	if r.Exit != status {
		r.t.Fatalf("want exit %d:\n%v", status, r)
	}
	for _, text := range texts {
		if !r.Says(text) {
			r.t.Fatalf("want %q in the output:\n%v", text, r)
		}
	}
	return r
}

// Omits asserts that none of the texts was printed.
func (r Result) Omits(texts ...string) Result {
	r.t.Helper()
	for _, text := range texts {
		if r.Says(text) {
			r.t.Fatalf("want no %q in the output:\n%v", text, r)
		}
	}
	return r
}

// Prints asserts success, and that standard output is exactly want, but for space around it.
func (r Result) Prints(want string) Result {
	r.t.Helper()
	if r.Text() != want {
		r.t.Fatalf("want exactly %q on stdout:\n%v", want, r)
	}
	return r
}

// Says reports whether text was printed, on either stream.
func (r Result) Says(text string) bool {
	return strings.Contains(r.Stdout, text) || strings.Contains(r.Stderr, text)
}

// Text asserts success, and returns standard output without the space around it.
func (r Result) Text() string {
	r.t.Helper()
	return strings.TrimSpace(r.OK().Stdout)
}

// Fields asserts success, and returns the words on standard output.
func (r Result) Fields() []string {
	r.t.Helper()
	return strings.Fields(r.Text())
}

// JSON asserts that standard output is one JSON document and nothing else, and
// decodes it. It accepts any exit status.
func (r Result) JSON(into any) Result {
	r.t.Helper()
	if err := json.Unmarshal([]byte(r.Stdout), into); err != nil {
		r.t.Fatalf("want one JSON document on stdout: %v\n%v", err, r)
	}
	return r
}

// Process is a command that was started and may still be running.
type Process struct {
	t              T
	cmd            *exec.Cmd
	stdout, stderr transcript
	timeout        time.Duration

	// done is closed once took and err are set.
	done chan struct{}
	took time.Duration
	err  error
}

// start kills the command at the end of the test, if it is still running.
func start(t T, cmd *exec.Cmd, timeout time.Duration) *Process {
	t.Helper()
	p := &Process{t: t, cmd: cmd, timeout: timeout, done: make(chan struct{})}
	cmd.Stdout, cmd.Stderr = &p.stdout, &p.stderr
	cmd.WaitDelay = 5 * time.Second // a child may keep the pipes open
	began := time.Now()
	must(t, cmd.Start())
	go func() {
		p.err = cmd.Wait()
		p.took = time.Since(began)
		close(p.done)
	}()
	t.Cleanup(p.kill)
	return p
}

func (p *Process) kill() {
	_ = p.cmd.Process.Kill() // fails only if it has ended
	<-p.done
}

// Running reports whether the command has yet to end.
func (p *Process) Running() bool {
	select {
	case <-p.done:
		return false
	default:
		return true
	}
}

// Pid is the command's process id.
func (p *Process) Pid() int { return p.cmd.Process.Pid }

// Signal sends a signal, unless the command has ended.
func (p *Process) Signal(signal os.Signal) {
	p.t.Helper()
	if err := p.cmd.Process.Signal(signal); !errors.Is(err, os.ErrProcessDone) {
		must(p.t, err)
	}
}

// Await waits until the command has printed text, on either stream.
func (p *Process) Await(text string) {
	p.t.Helper()
	poll(func() bool { return !p.Running() || p.soFar().Says(text) })
	if r := p.soFar(); !r.Says(text) {
		p.kill()
		p.t.Fatalf("never saw %q:\n%v", text, p.result())
	}
}

// Wait waits until the command ends. It logs the result, for when a test fails later.
func (p *Process) Wait() Result {
	p.t.Helper()
	r := p.wait()
	p.t.Logf("%.2000s", r)
	return r
}

func (p *Process) wait() Result {
	p.t.Helper()
	select {
	case <-p.done:
	case <-time.After(p.timeout):
		p.Signal(syscall.SIGQUIT) // a Go program answers with its stacks
		time.Sleep(time.Second)
		p.kill()
		p.t.Fatalf("still running after %v:\n%v", p.timeout, p.result())
	}
	if _, exited := errors.AsType[*exec.ExitError](p.err); p.err != nil && !exited {
		p.t.Fatalf("%v:\n%v", p.err, p.result())
	}
	return p.result()
}

func (p *Process) soFar() Result {
	command := strings.Join(append([]string{filepath.Base(p.cmd.Path)}, p.cmd.Args[1:]...), " ")
	return Result{t: p.t, command: command, Stdout: p.stdout.String(), Stderr: p.stderr.String()}
}

func (p *Process) result() Result {
	r := p.soFar()
	r.Took, r.Exit = p.took, p.cmd.ProcessState.ExitCode()
	if status, ok := p.cmd.ProcessState.Sys().(syscall.WaitStatus); ok && status.Signaled() {
		r.Exit = 128 + int(status.Signal())
	}
	return r
}

// transcript is output that can be read while it is being written.
type transcript struct {
	mu   sync.Mutex
	text strings.Builder
}

func (s *transcript) Write(b []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.text.Write(b)
}

func (s *transcript) String() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.text.String()
}
