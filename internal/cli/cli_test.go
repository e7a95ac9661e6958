package cli

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/holdfast/holdfast/internal/ui"
)

// run runs a command line in an empty folder, with no engine.
func run(t *testing.T, args ...string) (status int, said string) {
	home := t.TempDir()
	t.Chdir(home)
	for _, name := range []string{"HOME", "DOCKER_CONFIG", "XDG_STATE_HOME", "XDG_CONFIG_HOME"} {
		t.Setenv(name, home)
	}
	t.Setenv("DOCKER_CONTEXT", "")
	t.Setenv("DOCKER_HOST", "unix://"+filepath.Join(home, "no.sock"))
	var out strings.Builder
	status = Run(t.Context(), args, strings.NewReader(""), &out, &out)
	return status, out.String()
}

func TestAnUnsetVariableNeverMeansTheDefault(t *testing.T) {
	for _, c := range []struct {
		args []string
		want string
	}{
		{[]string{"restore", "--target", ""}, "--target is empty"},
		{[]string{"restore", "--volume", "data", "--path", ""}, "--path is empty"},
		{[]string{"restore", "--volume", "data", "--volume", ""}, "--volume is empty"},
		{[]string{"restore", ""}, "an argument is empty"},
		{[]string{"rollback", ""}, "an argument is empty"},
		{[]string{"mv", ""}, "an argument is empty"},
		{[]string{"adopt", "old", "--as", ""}, "--as is empty"},
		{[]string{"snapshot", "--name", ""}, "--name is empty"},
		{[]string{"prune", "--from", ""}, "--from is empty"},
		{[]string{"up", "--rehearse", "--check", ""}, "--check is empty"},
		{[]string{"schedule", "install", "--every", "6h", "--cron", "--push", ""}, "--push is empty"},
		{[]string{"down", "--lineage", ""}, "lineage"},
	} {
		if status, said := run(t, append(c.args, "--yes")...); status != ui.BadInput || !strings.Contains(said, c.want) {
			t.Errorf("%q: exit %d: %s", c.args, status, said)
		}
	}
}

func TestComposesOwnSpellingsAreAccepted(t *testing.T) {
	for _, args := range [][]string{{"plan", "-p", ""}, {"plan", "--profile", ""}, {"plan", "--pull", "policy"}} {
		if _, said := run(t, args...); strings.Contains(said, "--help") {
			t.Errorf("%q: %s", args, said)
		}
	}
}
