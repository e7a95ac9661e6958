package deploy

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"time"

	"github.com/holdfast/holdfast/internal/durable"
	"github.com/holdfast/holdfast/internal/fault"
)

func (s *command) checkFile(stateDir string) string {
	return filepath.Join(cmp.Or(stateDir, os.TempDir()), s.Name+".yaml")
}

var notInVariable = regexp.MustCompile(`[^A-Z0-9]`)

// check runs the user's command, in which plain Compose means the rehearsal.
func (s *command) check(ctx context.Context, command, stateDir string) error {
	// With the project's own files, `docker compose run` would mount main's binds.
	text, err := s.Project.ComposeFile()
	file := s.checkFile(stateDir)
	if err := errors.Join(err, os.MkdirAll(filepath.Dir(file), 0o700), os.RemoveAll(file)); err != nil {
		return err
	}
	defer os.Remove(file) //nolint:errcheck // dispose tries again
	if err := durable.WriteFile(file, text, 0o600); err != nil {
		return err
	}
	var output tail
	cmd := exec.CommandContext(ctx, "sh", "-c", command)
	cmd.Stdout, cmd.WaitDelay = &output, time.Second
	cmd.Stderr, cmd.Env = cmd.Stdout, append(os.Environ(), "COMPOSE_PROJECT_NAME="+s.Name, "COMPOSE_FILE="+file)
	for _, port := range s.Ports() {
		cmd.Env = append(cmd.Env, fmt.Sprintf("HOLDFAST_PORT_%s_%d=%s", notInVariable.ReplaceAllString(strings.ToUpper(port.Service), "_"), port.Target, port.Address))
	}
	s.Report.Say("Running the check")
	err = cmd.Run()
	lines := strings.FieldsFunc(s.Project.Redact(string(output.text)), func(r rune) bool { return r == '\n' })
	if s.Out.Logs = lines[max(0, len(lines)-logLines):]; err != nil && !errors.Is(err, exec.ErrWaitDelay) {
		return cmp.Or(ctx.Err(), error(&fault.Failure{Err: fmt.Errorf("the check ended with %w", err), Logs: s.Out.Logs}))
	}
	// The check may be what brought a service down.
	return s.awaitHealth(ctx, s.Book().Plan)
}

// tail keeps the end of what is written to it.
type tail struct{ text []byte }

func (t *tail) Write(p []byte) (int, error) {
	const keep = 64 << 10
	t.text = append(t.text[max(0, len(t.text)-keep):], p...)
	return len(p), nil
}
