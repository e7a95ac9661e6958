package session

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/holdfast/holdfast/internal/agent"
	"github.com/holdfast/holdfast/internal/decide"
	"github.com/holdfast/holdfast/internal/engine"
	"github.com/holdfast/holdfast/internal/facts"
	"github.com/holdfast/holdfast/internal/git"
	"github.com/holdfast/holdfast/internal/guard"
	"github.com/holdfast/holdfast/internal/host"
	"github.com/holdfast/holdfast/internal/ledger"
	"github.com/holdfast/holdfast/internal/mark"
	"github.com/holdfast/holdfast/internal/plan"
	"github.com/holdfast/holdfast/internal/point"
)

// LayerShelfLife is how long a look at a writable layer is trusted.
const LayerShelfLife = 2 * time.Second

// Compile makes the plan from the images that are there now, and those that the session takes in their place.
func (s *Session) Compile(ctx context.Context) error {
	images, err := s.Engine.Images(ctx, slices.AppendSeq(s.Project.Images(), maps.Values(s.Images)))
	if err != nil {
		return err
	}
	for name, id := range s.Images {
		images[name] = cmp.Or(images[id], images[name])
	}
	s.Compiled, err = s.Project.Compile(images, git.Sources(ctx, s.Project.WritableBinds()), s.Host.Containers)
	return err
}

func (s *Session) adoptView(ctx context.Context, view ledger.View) (err error) {
	world := &decide.World{
		Project: s.Name, View: view, Book: view.Book(cmp.Or(s.Former, s.Name)), Volumes: s.Host.Volumes, Containers: s.Host.Containers,
		Surveys: map[plan.Place]facts.Survey{}, States: map[string]facts.State{}, Layers: map[string]facts.Layer{}, Untracked: map[string]bool{},
	}
	if s.World != nil && time.Since(s.LayersRead) < LayerShelfLife {
		world.Layers = s.World.Layers
	}
	s.World = world
	if s.Vault != nil && s.Vault.HasGate() {
		s.gate, err = agent.ReadGate.On(ctx, s.Vault.Client, agent.None{})
	} else if !s.Locked {
		s.gate = guard.Gate{}
	}
	return err
}

// Refresh lists containers and volumes again, and keeps what else is known.
func (s *Session) Refresh(ctx context.Context) error {
	err := s.Host.Refresh(ctx)
	s.World.Volumes, s.World.Containers = s.Host.Volumes, s.Host.Containers
	return err
}

// Resolve decides, looks at what the decision had to guess, and decides again,
// until it stands.
func (s *Session) Resolve(ctx context.Context, decision func() (*decide.Verdict, error)) error {
	const maxRounds = 12
	askedCatalog := s.World.Restorable || s.Vault == nil
	for range maxRounds {
		verdict, err := decision()
		switch {
		case err != nil:
			return err
		case !verdict.Needs.Met():
			err = s.Provide(ctx, verdict.Needs)
		case !askedCatalog && len(verdict.Refusals) > 0:
			askedCatalog, s.World.Restorable = true, s.Restorable(ctx)
		default:
			return nil
		}
		if err != nil {
			return err
		}
	}
	return errors.New("the engine's state did not hold still long enough to decide")
}

// Restorable only adds a way out to a refusal, so it need not be sure.
func (s *Session) Restorable(ctx context.Context) bool {
	catalog, _ := s.Catalog(ctx)
	return catalog.Newest() != nil
}

// Catalog lists the owner's restore points.
func (s *Session) Catalog(ctx context.Context) (point.Catalog, error) {
	if s.Book() == nil && !s.stranded() {
		return point.Catalog{}, nil
	}
	return agent.Catalog.On(ctx, s.Vault.Client, s.ownerName())
}

// Provide looks at what a decision had to guess.
func (s *Session) Provide(ctx context.Context, needs decide.Needs) error {
	w := s.World
	var mu sync.Mutex
	var group errgroup.Group
	group.SetLimit(8)
	surveyed := make(chan struct{})
	group.Go(func() error {
		defer close(surveyed)
		surveys, err := s.Host.Survey(ctx, Merge(needs.Surveys))
		maps.Copy(w.Surveys, surveys)
		return err
	})
	if needs.LastExits {
		group.Go(func() error {
			info, err := s.Engine.Info(ctx)
			if err == nil {
				w.LastExits, err = s.Engine.LastExits(ctx, s.Name, info.Now)
			}
			return err
		})
	}
	for _, dir := range needs.Untracked {
		w.Untracked[dir] = git.HasUntracked(ctx, dir)
	}
	slices.Sort(needs.States)
	for _, id := range slices.Compact(needs.States) {
		group.Go(func() error {
			state, err := s.Engine.State(ctx, id)
			mu.Lock()
			defer mu.Unlock()
			w.States[id] = state
			return err
		})
	}
	absentBinds := sync.OnceValues(func() (map[plan.Source]bool, error) {
		<-surveyed
		return s.AbsentBinds(ctx, w.Surveys, needs.Layers)
	})
	for _, c := range needs.Layers {
		group.Go(func() error {
			layer, err := s.Engine.Layer(ctx, c, s.ephemeralPaths(c.Service), func() bool {
				absent, err := absentBinds()
				return err == nil && !LacksAny(c, absent)
			})
			if c.Task.Stack != "" && !c.Running && !Unsure(err) {
				err = nil // Swarm removes the containers of ended tasks at any time
			}
			mu.Lock()
			defer mu.Unlock()
			w.Layers[c.ID], s.LayersRead = layer, time.Now()
			return err
		})
	}
	return group.Wait()
}

// Merge makes one question of those about one place.
func Merge(questions []facts.Question) []facts.Question {
	byPlace := map[plan.Place]facts.Question{}
	for _, q := range questions {
		earlier := byPlace[q.Place]
		q.Name, q.Measure = cmp.Or(q.Name, earlier.Name), q.Measure || earlier.Measure
		byPlace[q.Place] = q
	}
	return slices.Collect(maps.Values(byPlace))
}

func (s *Session) ephemeralPaths(service string) []string {
	if planned := cmp.Or(s.Compiled.Service(service), s.Book().Current().Service(service)); planned != nil {
		return planned.Ephemeral
	}
	return nil
}

// Claimant is the project as the user's folder and files present it.
func (s *Session) Claimant() decide.Claimant {
	who := decide.Claimant{Root: s.Folder(), Explicit: s.Files.Name != "", Lineage: s.Lineage, Vault: s.memory.Vault, VaultPath: s.memory.Path}
	who.Clearing, who.Ejecting = slices.Contains([]string{"down", "rm", "prune"}, s.Out.Command), s.Out.Command == "eject"
	if s.Project != nil {
		who.Explicit, who.Folder, who.Shape, who.Services = s.Project.Explicit, s.Project.Folder(), s.Compiled.Shape, s.Compiled.Known
		who.Inode, _ = mark.Look(who.Root) // without it, a rename is still known by its shape
	}
	return who
}

// Admit refuses a command that is run from a folder, or on an engine, that is not the owner's.
func (s *Session) Admit(power decide.Power) error {
	return decide.Ownership(s.World, s.Claimant(), power).Err()
}

// Audit looks at every enrolled volume.
func (s *Session) Audit(ctx context.Context) (audit decide.Audit, err error) {
	err = s.Resolve(ctx, func() (*decide.Verdict, error) {
		audit = decide.Inspect(s.World)
		return &audit.Verdict, nil
	})
	return audit, err
}

// Deployed returns a generation's project, as it was rendered.
func (s *Session) Deployed(ctx context.Context, generation uint64) (*engine.Project, []byte, error) {
	rendered, err := agent.Rendered.On(ctx, s.Vault.Client, agent.Generation{Project: s.Book().Project, Number: generation})
	if err != nil {
		return nil, nil, err
	}
	project, err := engine.Parse(ctx, rendered, "")
	return project, rendered, err
}

// AbsentBinds finds the containers' binds that are not there.
func (s *Session) AbsentBinds(ctx context.Context, surveys map[plan.Place]facts.Survey, containers []facts.Container) (map[plan.Source]bool, error) {
	absent, unseen := map[plan.Source]bool{}, []plan.Source{}
	for _, c := range containers {
		for _, m := range c.Mounts {
			if seen, known := surveys[plan.Place{Source: m.Source}]; known {
				absent[m.Source] = seen.Presence == facts.Absent
			} else if m.Source.Kind == plan.KindBind && !plan.IsSystem(m.Source.Name) {
				unseen = append(unseen, m.Source)
			}
		}
	}
	if len(unseen) == 0 {
		return absent, nil
	}
	w, err := s.Host.Worker(ctx, host.Need{Sources: host.Sources(host.Read, unseen...)})
	if err != nil {
		return nil, err
	}
	for source := range w.Failed {
		absent[source] = true
	}
	return absent, nil
}

// LacksAny reports whether one of a container's binds is absent.
func LacksAny(c facts.Container, absent map[plan.Source]bool) bool {
	return slices.ContainsFunc(c.Mounts, func(m plan.Mount) bool { return absent[m.Source] })
}

// Nested returns the paths in a bind that belong to something else: other
// volumes, the vault, and the engine's own data. An input is only a view of it.
func (s *Session) Nested(v plan.Volume, others []plan.Volume) []string {
	paths := []string{s.Host.VaultPath(), s.Host.Info.DataRoot}
	if current := s.Book().Current(); current != nil {
		others = slices.Concat(others, current.Volumes)
	}
	for _, other := range others {
		if other.Class != plan.Input {
			paths = append(paths, other.Backing)
		}
	}
	return Below(v, paths)
}

// Below returns those of the host's paths that lie in a volume, relative to it.
func Below(v plan.Volume, paths []string) []string {
	var inside []string
	for _, p := range paths {
		if rel, ok := plan.Below(v.Backing, p); ok && rel != "" && v.Backing != "" && !slices.Contains(inside, rel) {
			inside = append(inside, rel)
		}
	}
	return inside
}

// AsRunning returns the current plan with the images that its containers have,
// which plain Compose or an updater may have changed.
func (s *Session) AsRunning() *plan.Plan {
	running := *s.Book().Plan
	running.Services = slices.Clone(running.Services)
	for _, container := range slices.Backward(s.World.Own()) {
		if service := running.Service(container.Service); service != nil {
			service.ImageID = container.ImageID
		}
	}
	return &running
}
