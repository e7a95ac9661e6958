package deploy

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/holdfast/holdfast/internal/agent"
	"github.com/holdfast/holdfast/internal/decide"
	"github.com/holdfast/holdfast/internal/durable"
	"github.com/holdfast/holdfast/internal/engine"
	"github.com/holdfast/holdfast/internal/facts"
	"github.com/holdfast/holdfast/internal/fault"
	"github.com/holdfast/holdfast/internal/ledger"
	"github.com/holdfast/holdfast/internal/plan"
	"github.com/holdfast/holdfast/internal/receipt"
)

// Eject hands the project back to plain Compose, on the same data. Its restore points stay.
func Eject(ctx context.Context, o Options) (*receipt.Receipt, error) {
	return run(ctx, o, "eject", func(s *session) error {
		if err := s.findManaged(ctx); err != nil {
			return err
		}
		return s.eject(ctx, decide.Deploy)
	})
}

// override is what plain Compose needs to reach what Holdfast named.
type override struct {
	Services map[string]overrideService `yaml:"services,omitempty"`
	Volumes  map[string]overrideVolume  `yaml:"volumes,omitempty"`
}

type overrideService struct {
	Hostname string          `yaml:"hostname,omitempty"`
	Volumes  []overrideMount `yaml:"volumes,omitempty"`
}

type overrideMount struct{ Type, Source, Target string }

type overrideVolume struct {
	Name     string
	External bool
}

// overrideFor returns the override's text, or "" if none is needed.
func (s *session) overrideFor(p *plan.Plan) (string, error) {
	o := override{Services: map[string]overrideService{}, Volumes: map[string]overrideVolume{}}
	for _, service := range p.Services {
		var entry overrideService
		if service.Scale == 1 && !service.OwnHostname {
			entry.Hostname = service.Hostname(1)
		}
		for _, r := range s.book().Live() {
			for _, use := range r.Uses {
				if use.Service != service.Name || use.Mount.Replica != 1 {
					continue
				} else if service.Scale > 1 {
					return "", fault.Refuse(fault.Refusal{
						Code: fault.PathChanged, Subject: service.Name,
						Cause:   fmt.Sprintf("each replica of service %s has a volume of its own at %s, which a Compose file cannot name", service.Name, use.Mount.Target),
						WaysOut: []fault.WayOut{fault.Run("To keep one replica (the others' volumes stay on the engine)", "up", "--scale", service.Name+"=1")},
					})
				}
				name := r.Volume.Source.Name
				entry.Volumes, o.Volumes[name] = append(entry.Volumes, overrideMount{"volume", name, use.Mount.Target}), overrideVolume{name, true}
			}
		}
		if (entry.Hostname != "" || len(entry.Volumes) > 0) && slices.Contains(p.Known, service.Name) {
			o.Services[service.Name] = entry
		}
	}
	if len(o.Services) == 0 {
		return "", nil
	}
	var text strings.Builder
	encoder := yaml.NewEncoder(&text)
	encoder.SetIndent(2)
	err := errors.Join(encoder.Encode(o), encoder.Close())
	return "# Written by `holdfast eject`: the volumes and host names that hold this project's data.\n" + text.String(), err
}

// writeOverride puts the override where Compose finds it by itself, as a further
// document of the file that may be there. With files named by -f there is no such place.
func (s *session) writeOverride(project *engine.Project, text string) error {
	paths := project.Paths()
	isOverride := func(p string) bool { return strings.Contains(filepath.Base(p), "compose.override.") }
	standard := slices.Contains([]string{"compose.yaml", "compose.yml", "docker-compose.yaml", "docker-compose.yml"}, filepath.Base(paths[0]))
	file := filepath.Join(filepath.Dir(paths[0]), "compose.override.yaml")
	if last := paths[len(paths)-1]; isOverride(last) {
		file = last
	} else if _, err := os.Lstat(file); !standard || len(paths) > 1 || len(s.Files.Paths) > 0 || err == nil {
		file = filepath.Join(filepath.Dir(paths[0]), "compose.holdfast.yaml")
		s.note("add `-f %s` to every Compose command from now on; without it the services would not find their data", fault.Shell(file))
	}
	old, err := os.ReadFile(file)
	mode := fs.FileMode(0o644)
	if text = strings.ReplaceAll(text, "$", "$$"); err == nil {
		if strings.Contains(string(old), text) {
			return nil
		}
		info, err := os.Stat(file)
		if err != nil {
			return err
		}
		text, mode = strings.TrimRight(string(old), "\n")+"\n---\n"+text, info.Mode().Perm()
	} else if !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	s.note("%s names the volumes and host names that Holdfast chose; keep it with the project", file)
	return durable.WriteFile(file, []byte(text), mode)
}

func (s *session) eject(ctx context.Context, power decide.Power) error {
	if err := s.take(ctx, power, outfit{}); err != nil {
		return err
	}
	current := cmp.Or(s.book().Plan, &plan.Plan{})
	text, err := s.overrideFor(current)
	if err != nil {
		return err
	}
	var running []string
	guarded := func(c facts.Container) bool {
		service := current.Service(c.Service)
		return c.Token != "" || c.Settings != "" && service != nil && slices.ContainsFunc(service.DependsOn, func(d plan.Dependency) bool { return d.Joined })
	}
	for _, c := range s.world.Own() {
		if c.Running && current.Service(c.Service) != nil {
			running = append(running, c.Service)
		}
	}
	removal, err := s.decideTeardown(ctx, decide.Teardown{Goes: guarded, Command: []string{"eject"}})
	if err != nil {
		return err
	}
	var plain *engine.Project
	if s.book().Plan != nil {
		if plain, err = s.plainProject(ctx, text); err != nil {
			return err
		}
	}
	if err := s.remove(ctx, removal); err != nil {
		return err
	}
	ctx = context.WithoutCancel(ctx)
	if len(running) > 0 && len(removal.Containers) > 0 {
		plain = plain.Only(running)
		if err := s.engine.Create(ctx, plain, current.Only(running), nil, true); err != nil {
			return err
		}
		if err := s.engine.Start(ctx, plain, s.HealthWait); err != nil {
			return err
		}
	}
	return s.letGo(ctx)
}

// plainProject returns what runs now with the override on top, and writes the override.
func (s *session) plainProject(ctx context.Context, text string) (*engine.Project, error) {
	_, rendered, err := s.deployed(ctx, s.book().Owner.Generation)
	if err != nil {
		return nil, err
	}
	plain, err := engine.Parse(ctx, rendered, text)
	if err != nil || text == "" {
		return plain, err
	}
	return plain, s.writeOverride(cmp.Or(s.project, plain), text)
}

func (s *session) letGo(ctx context.Context) error {
	var ids []string
	for _, source := range recordSources(s.book().Live()) {
		ids = append(ids, source.ID())
	}
	if err := s.retire(ctx, nil, ids); err != nil {
		return err
	}
	s.out.Services, s.out.RetiredVolumes, s.out.Changed = nil, nil, true
	if err := s.standDown(ctx, true); err != nil {
		return err
	}
	return s.updateOwner(ctx, func(o *ledger.Owner) { o.Outcome, o.RolledBack = ledger.Ejected, "" })
}

// EjectAll ejects every project on the engine, and removes Holdfast's images. It
// asks about the vault, and keeps it unless the answer or deleteVault says otherwise.
func EjectAll(ctx context.Context, o Options, deleteVault bool) (*receipt.Receipt, error) {
	return run(ctx, o, "eject", func(s *session) error {
		if err := s.connect(ctx); err != nil {
			return err
		}
		if err := s.look(ctx, nil); err != nil {
			return err
		}
		var names []string
		for _, book := range s.world.View.Books {
			if book.Managed() {
				names = append(names, book.Project)
			}
		}
		if err := s.confirm("Hand these projects back to plain Compose, and remove Holdfast from the engine?", names); err != nil {
			return err
		}
		if err := <-s.host.DismissAll(); err != nil {
			return err
		}
		for _, name := range names {
			if err := s.ejectOther(ctx, name); err != nil {
				return err
			}
		}
		return s.uninstall(ctx, deleteVault)
	})
}

func (s *session) ejectOther(ctx context.Context, name string) error {
	out, err := run(ctx, s.Options, "eject", func(other *session) error {
		other.name = name
		if err := other.connect(ctx); err != nil {
			return err
		}
		if err := other.look(ctx, nil); err != nil {
			return err
		}
		return other.eject(ctx, decide.Move)
	})
	s.out.Notes = append(s.out.Notes, out.Notes...)
	s.out.Changed = s.out.Changed || out.Changed
	if err == nil {
		s.note("project %s is plain Compose's again", name)
	}
	return err
}

func (s *session) uninstall(ctx context.Context, deleteVault bool) error {
	if s.vault != nil && !deleteVault && !s.Yes {
		deleteVault, _ = s.Report.Confirm("Delete the vault too, with every restore point?", []string{s.host.VaultPath()})
	}
	if s.vault != nil && deleteVault {
		worker, err := s.host.OpenVault(ctx, "", nil)
		if err != nil {
			return err
		}
		if err := agent.Erase.Do(ctx, worker.Client, agent.None{}); err != nil {
			return err
		}
	} else if s.vault != nil {
		s.note("the vault, with the restore points, stays in %s; `eject --all --delete-vault` deletes it", s.host.VaultPath())
	}
	return s.host.Uninstall(ctx, deleteVault)
}
