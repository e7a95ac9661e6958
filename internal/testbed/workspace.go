package testbed

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
)

const composePlugin = ".build/docker-compose"

// workspace is what all the engines and projects of one process share.
type workspace struct {
	checkout string
	scratch  string
	folders  atomic.Int64
	// lifeline is never closed or written. When this process ends, however it
	// ends, the script at the other end destroys everything in scratch.
	lifeline io.Closer
}

var openWorkspace = sync.OnceValues(func() (*workspace, error) {
	if os.Geteuid() != 0 {
		return nil, errors.New("a private engine needs root: use make, or go test -exec $PWD/scripts/as-root")
	}
	checkout, err := findCheckout()
	if err != nil {
		return nil, err
	}
	w := &workspace{checkout: checkout}
	if err := w.buildCompose(); err != nil {
		return nil, err
	}
	return w, w.openScratch()
})

func shared(t T) *workspace {
	t.Helper()
	w, err := openWorkspace()
	must(t, err)
	return w
}

// Path returns the absolute path of a file in the checkout, such as "examples/shop".
func Path(t T, name string) string {
	t.Helper()
	return shared(t).path(name)
}

// path finds the programs of bin/ in $HOLDFAST_TEST_BIN instead, for `make mutate` and `make race`.
func (w *workspace) path(name string) string {
	if bin := os.Getenv("HOLDFAST_TEST_BIN"); bin != "" && filepath.Dir(name) == "bin" {
		return filepath.Join(bin, filepath.Base(name))
	}
	return filepath.Join(w.checkout, name)
}

// nextFolder names a folder that does not exist yet. Names are short, for the sockets inside.
func (w *workspace) nextFolder(kind string) string {
	return filepath.Join(w.scratch, fmt.Sprint(kind, w.folders.Add(1)))
}

func findCheckout() (string, error) {
	dir, err := os.Getwd()
	if err != nil {
		return "", err
	}
	for ; dir != "/"; dir = filepath.Dir(dir) {
		if _, err := os.Stat(filepath.Join(dir, "scripts/engine")); err == nil {
			return dir, nil
		}
	}
	return "", errors.New("the working directory is not inside a checkout of Holdfast")
}

func (w *workspace) buildCompose() error {
	if _, err := os.Stat(w.path(composePlugin)); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	// Several test binaries may get here at once.
	out, err := exec.Command("flock", w.path("Makefile"), "make", "-C", w.checkout, composePlugin).CombinedOutput()
	if err != nil {
		return fmt.Errorf("build Compose: %w\n%s", err, out)
	}
	return nil
}

func (w *workspace) openScratch() error {
	cmd := exec.Command(w.path("scripts/engine"), "scratch")
	// In a session of its own, it outlives a signal sent to this process's group.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	var err error
	if w.lifeline, err = cmd.StdinPipe(); err != nil {
		return err
	}
	stdout, err := cmd.StdoutPipe()
	if err != nil {
		return err
	}
	if err := cmd.Start(); err != nil {
		return err
	}
	line, err := bufio.NewReader(stdout).ReadString('\n')
	if err != nil {
		return fmt.Errorf("scripts/engine scratch named no folder: %w", err)
	}
	w.scratch = strings.TrimSpace(line)
	return nil
}
