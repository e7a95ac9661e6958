package deploy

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

// layerShelfLife is how long a look at a writable layer is trusted.
const layerShelfLife = 2 * time.Second

// compile makes the plan from the images that are there now, and those that the session takes in their place.
func (s *session) compile(ctx context.Context) error {
	images, err := s.engine.Images(ctx, slices.AppendSeq(s.project.Images(), maps.Values(s.images)))
	if err != nil {
		return err
	}
	for name, id := range s.images {
		images[name] = cmp.Or(images[id], images[name])
	}
	s.compiled, err = s.project.Compile(images, git.Sources(ctx, s.project.WritableBinds()), s.host.Containers)
	return err
}

func (s *session) adoptView(ctx context.Context, view ledger.View) (err error) {
	world := &decide.World{
		Project: s.name, View: view, Book: view.Book(cmp.Or(s.former, s.name)), Volumes: s.host.Volumes, Containers: s.host.Containers,
		Surveys: map[plan.Place]facts.Survey{}, States: map[string]facts.State{}, Layers: map[string]facts.Layer{}, Untracked: map[string]bool{},
	}
	if s.world != nil && time.Since(s.layersRead) < layerShelfLife {
		world.Layers = s.world.Layers
	}
	s.world = world
	if s.vault != nil && s.vault.HasGate() {
		s.gate, err = agent.ReadGate.On(ctx, s.vault.Client, agent.None{})
	} else if !s.locked {
		s.gate = guard.Gate{}
	}
	return err
}

// refresh lists containers and volumes again, and keeps what else is known.
func (s *session) refresh(ctx context.Context) error {
	err := s.host.Refresh(ctx)
	s.world.Volumes, s.world.Containers = s.host.Volumes, s.host.Containers
	return err
}

// resolve decides, looks at what the decision had to guess, and decides again,
// until it stands.
func (s *session) resolve(ctx context.Context, decision func() (*decide.Verdict, error)) error {
	const maxRounds = 12
	askedCatalog := s.world.Restorable || s.vault == nil
	for range maxRounds {
		verdict, err := decision()
		switch {
		case err != nil:
			return err
		case !verdict.Needs.Met():
			err = s.provide(ctx, verdict.Needs)
		case !askedCatalog && len(verdict.Refusals) > 0:
			askedCatalog, s.world.Restorable = true, s.restorable(ctx)
		default:
			return nil
		}
		if err != nil {
			return err
		}
	}
	return errors.New("the engine's state did not hold still long enough to decide")
}

// restorable only adds a way out to a refusal, so it need not be sure.
func (s *session) restorable(ctx context.Context) bool {
	catalog, _ := s.catalog(ctx)
	return catalog.Newest() != nil
}

func (s *session) catalog(ctx context.Context) (point.Catalog, error) {
	if s.book() == nil && !s.stranded() {
		return point.Catalog{}, nil
	}
	return agent.Catalog.On(ctx, s.vault.Client, s.ownerName())
}

func (s *session) provide(ctx context.Context, needs decide.Needs) error {
	w := s.world
	var mu sync.Mutex
	var group errgroup.Group
	group.SetLimit(8)
	surveyed := make(chan struct{})
	group.Go(func() error {
		defer close(surveyed)
		surveys, err := s.host.Survey(ctx, merge(needs.Surveys))
		maps.Copy(w.Surveys, surveys)
		return err
	})
	if needs.LastExits {
		group.Go(func() error {
			info, err := s.engine.Info(ctx)
			if err == nil {
				w.LastExits, err = s.engine.LastExits(ctx, s.name, info.Now)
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
			state, err := s.engine.State(ctx, id)
			mu.Lock()
			defer mu.Unlock()
			w.States[id] = state
			return err
		})
	}
	absentBinds := sync.OnceValues(func() (map[plan.Source]bool, error) {
		<-surveyed
		return s.absentBinds(ctx, w.Surveys, needs.Layers)
	})
	for _, c := range needs.Layers {
		group.Go(func() error {
			layer, err := s.engine.Layer(ctx, c, s.ephemeralPaths(c.Service), func() bool {
				absent, err := absentBinds()
				return err == nil && !lacksAny(c, absent)
			})
			mu.Lock()
			defer mu.Unlock()
			w.Layers[c.ID], s.layersRead = layer, time.Now()
			return err
		})
	}
	return group.Wait()
}

// merge makes one question of those about one place.
func merge(questions []facts.Question) []facts.Question {
	byPlace := map[plan.Place]facts.Question{}
	for _, q := range questions {
		earlier := byPlace[q.Place]
		q.Name, q.Measure = cmp.Or(q.Name, earlier.Name), q.Measure || earlier.Measure
		byPlace[q.Place] = q
	}
	return slices.Collect(maps.Values(byPlace))
}

func (s *session) ephemeralPaths(service string) []string {
	if planned := cmp.Or(s.compiled.Service(service), s.book().Current().Service(service)); planned != nil {
		return planned.Ephemeral
	}
	return nil
}

func (s *session) claimant() decide.Claimant {
	who := decide.Claimant{Root: s.folder(), Explicit: s.Files.Name != "", Lineage: s.Lineage, Vault: s.memory.Vault, VaultPath: s.memory.Path}
	who.Clearing, who.Ejecting = slices.Contains([]string{"down", "rm", "prune"}, s.out.Command), s.out.Command == "eject"
	if s.project != nil {
		who.Explicit, who.Folder, who.Shape, who.Services = s.project.Explicit, s.project.Folder(), s.compiled.Shape, s.compiled.Known
		who.Inode, _ = mark.Look(who.Root) // without it, a rename is still known by its shape
	}
	return who
}

// admit refuses a command that is run from a folder, or on an engine, that is not the owner's.
func (s *session) admit(power decide.Power) error {
	return decide.Ownership(s.world, s.claimant(), power).Err()
}

func (s *session) audit(ctx context.Context) (audit decide.Audit, err error) {
	err = s.resolve(ctx, func() (*decide.Verdict, error) {
		audit = decide.Inspect(s.world)
		return &audit.Verdict, nil
	})
	return audit, err
}

// deployed returns a generation's project, as it was rendered.
func (s *session) deployed(ctx context.Context, generation uint64) (*engine.Project, []byte, error) {
	rendered, err := agent.Rendered.On(ctx, s.vault.Client, agent.Generation{Project: s.book().Project, Number: generation})
	if err != nil {
		return nil, nil, err
	}
	project, err := engine.Parse(ctx, rendered, "")
	return project, rendered, err
}

// absentBinds finds the containers' binds that are not there.
func (s *session) absentBinds(ctx context.Context, surveys map[plan.Place]facts.Survey, containers []facts.Container) (map[plan.Source]bool, error) {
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
	w, err := s.host.Worker(ctx, host.Need{Sources: host.Sources(host.Read, unseen...)})
	if err != nil {
		return nil, err
	}
	for source := range w.Failed {
		absent[source] = true
	}
	return absent, nil
}

func lacksAny(c facts.Container, absent map[plan.Source]bool) bool {
	return slices.ContainsFunc(c.Mounts, func(m plan.Mount) bool { return absent[m.Source] })
}
