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

	"github.com/holdfast/holdfast/internal/decide"
	"github.com/holdfast/holdfast/internal/durable"
	"github.com/holdfast/holdfast/internal/engine"
	"github.com/holdfast/holdfast/internal/facts"
	"github.com/holdfast/holdfast/internal/fault"
	"github.com/holdfast/holdfast/internal/ledger"
	"github.com/holdfast/holdfast/internal/plan"
	"github.com/holdfast/holdfast/internal/receipt"
	"github.com/holdfast/holdfast/internal/session"
)

// Eject hands the project back to plain Compose, on the same data. Its restore points stay.
func Eject(ctx context.Context, o session.Options) (*receipt.Receipt, error) {
	return run(ctx, o, "eject", func(s *command) error {
		if err := s.FindManaged(ctx); err != nil {
			return err
		}
		return s.eject(ctx, decide.Discard)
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
func (s *command) overrideFor(p *plan.Plan) (string, error) {
	o := override{Services: map[string]overrideService{}, Volumes: map[string]overrideVolume{}}
	for _, service := range p.Services {
		var entry overrideService
		if service.Scale == 1 && !service.OwnHostname {
			entry.Hostname = service.Hostname(1)
		}
		for _, r := range s.Book().Live() {
			for _, use := range r.Uses {
				if use.Service != service.Name || use.Mount.Replica != 1 {
					continue
				} else if service.Scale > 1 {
					return "", fault.Refuse(fault.Refusal{
						Code: fault.PathChanged, Subject: service.Name,
						Cause: fmt.Sprintf("each replica of service %s has a volume of its own at %s, which a Compose file cannot name", service.Name, use.Mount.Target),
						WaysOut: []fault.WayOut{{
							When: "To keep one replica (the others' volumes stay on the engine)", Args: []string{"up"},
							Edit: fmt.Sprintf("services:\n  %s:\n    scale: 1\n    deploy: {replicas: 1}", service.Name),
						}},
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
func (s *command) writeOverride(project *engine.Project, text string) error {
	paths := project.Paths()
	isOverride := func(p string) bool { return strings.Contains(filepath.Base(p), "compose.override.") }
	standard := slices.Contains([]string{"compose.yaml", "compose.yml", "docker-compose.yaml", "docker-compose.yml"}, filepath.Base(paths[0]))
	file := filepath.Join(filepath.Dir(paths[0]), "compose.override.yaml")
	if last := paths[len(paths)-1]; isOverride(last) {
		file = last
	} else if _, err := os.Lstat(file); !standard || len(paths) > 1 || len(s.Files.Paths) > 0 || err == nil {
		file = filepath.Join(filepath.Dir(paths[0]), "compose.holdfast.yaml")
		s.Note("add `-f %s` to every Compose command from now on; without it the services would not find their data", fault.Shell(file))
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
	s.Note("%s names the volumes and host names that Holdfast chose; keep it with the project", file)
	return durable.WriteFile(file, []byte(text), mode)
}

// decideEject returns the override's text and the containers that go. Plain
// Compose would start on whatever is there, so the storage has to be intact.
func (s *command) decideEject(ctx context.Context) (string, *decide.Removal, error) {
	if s.Lineage != "" {
		return "", nil, fault.Refuse(fault.Refusal{
			Code: fault.OtherLineage, Subject: s.Name, Cause: fmt.Sprintf("%s is lineage %s, which plain Compose cannot run from the project's files", s.Name, s.Lineage),
			WaysOut: []fault.WayOut{fault.Run("To remove it, with its data", "down", "--volumes")},
		})
	}
	current := cmp.Or(s.Book().Plan, &plan.Plan{})
	text, err := s.overrideFor(current)
	if err != nil {
		return "", nil, err
	}
	s.World.Restorable = s.Restorable(ctx)
	audit, err := s.Audit(ctx)
	var broken fault.Refusals
	for _, v := range audit.Volumes {
		if v.Problem != nil && v.Record.Volume.Class.Durable() && current.Volume(v.Record.Volume.Source) != nil {
			broken = append(broken, *v.Problem)
		}
	}
	if err := cmp.Or(err, broken.Err()); err != nil {
		return "", nil, err
	}
	removal, err := s.decideTeardown(ctx, decide.Teardown{Goes: func(c facts.Container) bool {
		service := current.Service(c.Service)
		return c.Token != "" || c.Settings != "" && service != nil && slices.ContainsFunc(service.DependsOn, func(d plan.Dependency) bool { return d.Joined })
	}})
	return text, removal, err
}

func (s *command) eject(ctx context.Context, power decide.Power) error {
	if err := s.take(ctx, power, session.Outfit{}); err != nil {
		return err
	}
	text, removal, err := s.decideEject(ctx)
	if err != nil {
		return err
	}
	current := s.Book().Plan
	var running []string
	for _, c := range s.World.Own() {
		if c.Running && current.Service(c.Service) != nil {
			running = append(running, c.Service)
		}
	}
	var plain *engine.Project
	if s.Book().Plan != nil {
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
		if err := s.Engine.Create(ctx, plain, current.Only(running), nil, true); err != nil {
			return err
		}
		if err := s.Engine.Start(ctx, plain, s.HealthWait); err != nil {
			return err
		}
	}
	return s.letGo(ctx)
}

// plainProject returns what runs now with the override on top, and writes the override.
func (s *command) plainProject(ctx context.Context, text string) (*engine.Project, error) {
	_, rendered, err := s.Deployed(ctx, s.Book().Owner.Generation)
	if err != nil {
		return nil, err
	}
	plain, err := engine.Parse(ctx, rendered, text)
	if err != nil || text == "" || len(plain.Paths()) == 0 { // a sealed image has no file to override
		return plain, err
	}
	return plain, s.writeOverride(cmp.Or(s.Project, plain), text)
}

func (s *command) letGo(ctx context.Context) error {
	var ids []string
	for _, source := range session.RecordSources(s.Book().Live()) {
		ids = append(ids, source.ID())
	}
	if err := s.Retire(ctx, nil, ids); err != nil {
		return err
	}
	s.Out.Services, s.Out.RetiredVolumes, s.Out.Changed = nil, nil, true
	if err := s.standDown(ctx, true); err != nil {
		return err
	}
	return s.UpdateOwner(ctx, func(o *ledger.Owner) { o.Outcome, o.RolledBack = ledger.Ejected, "" })
}
