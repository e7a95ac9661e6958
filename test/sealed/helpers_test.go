package sealed

import (
	"crypto/rand"
	"strings"
	"testing"

	"github.com/holdfast/holdfast/internal/fault"
	"github.com/holdfast/holdfast/internal/receipt"
	"github.com/holdfast/holdfast/internal/testbed"
)

func put(p *testbed.Project, container, dir string) string {
	token := rand.Text()
	p.Docker("exec", container, "sh", "-c", `echo "$1" >"$2/token"`, "sh", token, dir).OK()
	return token
}

func want(p *testbed.Project, container, dir, token string) {
	p.Docker("exec", container, "cat", dir+"/token").Prints(token)
}

// refused runs a command that must be refused, and returns the first refusal.
func refused(t *testing.T, p *testbed.Project, code fault.Code, args ...string) fault.Refusal {
	t.Helper()
	var r receipt.Receipt
	if p.Holdfast(append(args, "--json")...).Exits(3).JSON(&r); r.Refusals[0].Code != code {
		t.Fatalf("refused as %s, want %s", r.Refusals[0].Code, code)
	}
	return r.Refusals[0]
}

// follow runs a way out as it was printed.
func follow(t *testing.T, p *testbed.Project, way fault.WayOut) testbed.Result {
	t.Helper()
	rest, ours := strings.CutPrefix(way.Command, "holdfast ")
	if !ours || way.Edit != "" {
		t.Fatalf("want a command that needs no file: %+v", way)
	}
	return p.Run("sh", "-c", fault.Shell(testbed.Path(t, "bin/holdfast"))+" "+rest)
}
