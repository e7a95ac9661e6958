//go:build corpus

package corpus

import (
	"io"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"go.yaml.in/yaml/v3"

	"github.com/holdfast/holdfast/internal/engine"
	"github.com/holdfast/holdfast/internal/lineage"
	"github.com/holdfast/holdfast/internal/plan"
)

type silent struct{}

func (silent) Event(string, string) {}
func (silent) Warn(string)          {}
func (silent) Output() io.Writer    { return io.Discard }

// claims lists what a project takes on its engine, which no other can have too.
func claims(t *testing.T, p *engine.Project) (names []string, writable []plan.Source, compiled *plan.Plan) {
	t.Helper()
	var file struct {
		Services map[string]struct {
			ContainerName string `yaml:"container_name"`
			NetworkMode   string `yaml:"network_mode"`
			Ports         []struct{ Published string }
		}
		Networks map[string]struct {
			Name string
			Ipam struct{ Config []struct{ Subnet string } }
		}
	}
	text, err := p.ComposeFile()
	if err == nil {
		err = yaml.Unmarshal(text, &file)
	}
	if err == nil {
		compiled, err = p.Compile(nil, nil, nil)
	}
	if err != nil {
		t.Fatal(err)
	}
	for _, s := range file.Services {
		if names = append(names, s.ContainerName); s.NetworkMode == "host" {
			names = append(names, "the host's network")
		}
		for _, port := range s.Ports {
			names = append(names, port.Published)
		}
	}
	for _, n := range file.Networks {
		names = append(names, n.Name)
		for _, config := range n.Ipam.Config {
			names = append(names, config.Subnet)
		}
	}
	for _, s := range compiled.Services {
		for _, m := range s.Mounts {
			if !m.ReadOnly && !plan.Within(m.Source.Name, "/dev", "/sys", "/proc") {
				writable = append(writable, m.Source)
			}
		}
	}
	return slices.DeleteFunc(append(names, p.Name()), func(name string) bool { return name == "" }), writable, compiled
}

func TestNoCloneSharesAPortANameOrWritableStorage(t *testing.T) {
	e, err := engine.Open(silent{}, "")
	if err != nil {
		t.Fatal(err)
	}
	for name := range corpus(t) {
		t.Run(name, func(t *testing.T) {
			t.Chdir(filepath.Join(os.Getenv("HOLDFAST_CORPUS"), name))
			main, err := e.Load(t.Context(), engine.Files{Profiles: []string{"*"}}, engine.Selection{})
			if err != nil {
				t.Fatal(err)
			}
			names, writable, compiled := claims(t, main)
			clone, _, err := main.Branch(lineage.Input{
				Plan: compiled, Original: compiled, Lineage: plan.RehearsalLineage, Name: lineage.Name(main.Name(), plan.RehearsalLineage, ""),
				Copies: "/vault/copies/clone", Helper: "agent",
			})
			if err != nil {
				t.Fatal(err)
			}
			ownNames, ownWritable, _ := claims(t, clone)
			for _, name := range ownNames {
				if slices.Contains(names, name) {
					t.Errorf("both have %s", name)
				}
			}
			for _, source := range ownWritable {
				if compiled.Volume(source) != nil || slices.ContainsFunc(writable, func(s plan.Source) bool { return plan.Within(s.Name, source.Name) }) {
					t.Errorf("the clone can write to main's %s", source)
				}
			}
		})
	}
}
