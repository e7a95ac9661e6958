package lineage

import (
	"slices"
	"strings"
	"testing"

	"github.com/holdfast/holdfast/internal/receipt"
	"github.com/holdfast/holdfast/internal/testbed"
)

// in returns the same user, whose plain Compose commands mean a lineage's containers.
func in(p *testbed.Project, project string) *testbed.Project {
	return p.WithEnv("COMPOSE_PROJECT_NAME", project)
}

func lines(r testbed.Result) string {
	return strings.Join(slices.Sorted(strings.SplitSeq(r.Text(), "\n")), "\n")
}

// mainAsItIs returns the assertion that main has the same containers, never
// restarted, and the same bytes in these folders of the host.
func mainAsItIs(t *testing.T, p *testbed.Project, folders ...string) (unchanged func()) {
	look := func() string {
		ids := p.Docker("ps", "-aq", "--filter", "label=com.docker.compose.project=shop").Fields()
		return lines(p.Docker(append([]string{"inspect", "--format", "{{.Id}} {{.State.StartedAt}} {{.State.Status}}"}, ids...)...)) +
			lines(p.Run("find", append(slices.Clone(folders), "-type", "f", "-exec", "sha256sum", "{}", "+")...))
	}
	before := look()
	return func() {
		t.Helper()
		if after := look(); after != before {
			t.Fatalf("main was\n%s\nand is\n%s", before, after)
		}
	}
}

// leftovers lists what the engine, the vault and the client have of a lineage.
func leftovers(p *testbed.Project, lineage string) string {
	const list = `{ docker ps -a --format '{{.Names}}'; docker volume ls -q; docker network ls --format '{{.Name}}'
		find "$1/owners" "$1/copies" "$HOME/.local" -maxdepth 3; } 2>/dev/null | grep -e "-$2-" || true`
	return p.Run("sh", "-c", list, "sh", p.Engine.Vault(), lineage).Text()
}

func fetch(t *testing.T, p *testbed.Project, r receipt.Receipt, service, path string) string {
	t.Helper()
	for _, port := range r.Ports {
		if port.Service == service && strings.HasPrefix(port.Address, "127.0.0.1:") {
			return p.Engine.InNetwork("busybox", "wget", "-qO-", "http://"+port.Address+path).Text()
		}
	}
	t.Fatalf("service %s has no port on loopback among %+v", service, r.Ports)
	return ""
}
