package moving

import (
	"context"
	"io"
	"net"
	"os"
	"os/signal"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/holdfast/holdfast/internal/cli"
	"github.com/holdfast/holdfast/internal/testbed"
)

// With this set, the test binary is Holdfast, and waits at that step for SIGUSR1.
const holdStep = "MOVING_HOLD_STEP"

func TestMain(m *testing.M) {
	step := os.Getenv(holdStep)
	if step == "" {
		os.Exit(m.Run())
	}
	released, _ := signal.NotifyContext(context.Background(), syscall.SIGUSR1)
	os.Exit(cli.Run(context.Background(), os.Args[1:], os.Stdin, os.Stdout, holder{stepLine(step), released.Done()}))
}

func stepLine(step string) string { return " step " + step + "\n" }

// holder is a standard error that blocks its writer after one line.
type holder struct {
	line     string
	released <-chan struct{}
}

func (h holder) Write(line []byte) (int, error) {
	n, err := os.Stderr.Write(line)
	if strings.HasSuffix(string(line), h.line) {
		<-h.released
	}
	return n, err
}

// hold starts a command, and returns once it waits at a step.
func hold(t *testing.T, p *testbed.Project, step string, args ...string) *testbed.Process {
	t.Helper()
	t.Logf("======== %v at %s", args, step)
	self, err := os.Executable()
	must(t, err)
	command := p.WithEnv(holdStep, step).WithEnv("HOLDFAST_AGENT", testbed.Path(t, "bin/holdfast-agent")).Start(self, append(args, "--verbose")...)
	command.Await(stepLine(step))
	return command
}

func killAt(t *testing.T, p *testbed.Project, step string, args ...string) {
	t.Helper()
	command := hold(t, p, step, args...)
	command.Signal(syscall.SIGKILL)
	command.Wait()
}

// link is a way to an engine that can be cut.
type link struct {
	address string
	mu      sync.Mutex
	down    bool
	conns   []net.Conn
}

func linkTo(t *testing.T, e *testbed.Engine, folder string) *link {
	socket := filepath.Join(folder, "link.sock")
	listener, err := net.Listen("unix", socket)
	must(t, err)
	l := &link{address: "unix://" + socket}
	t.Cleanup(func() { _ = listener.Close() })
	go func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			go l.relay(client, strings.TrimPrefix(e.Host(), "unix://"))
		}
	}()
	return l
}

func (l *link) relay(client net.Conn, socket string) {
	defer client.Close()
	engine, err := net.DialUnix("unix", nil, &net.UnixAddr{Name: socket})
	if err != nil {
		return
	}
	defer engine.Close()
	l.mu.Lock()
	down := l.down
	l.conns = append(l.conns, client, engine)
	l.mu.Unlock()
	if !down {
		go func() {
			_, _ = io.Copy(engine, client)
			_ = engine.CloseWrite()
		}()
		_, _ = io.Copy(client, engine)
	}
}

// set drops every connection, and says whether new ones get through.
func (l *link) set(up bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, conn := range l.conns {
		_ = conn.Close()
	}
	l.down, l.conns = !up, nil
}
