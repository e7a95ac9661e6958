package audit

import (
	"context"
	"errors"
	"fmt"
	"path"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/holdfast/holdfast/internal/agent"
	"github.com/holdfast/holdfast/internal/decide"
	"github.com/holdfast/holdfast/internal/doctor"
	"github.com/holdfast/holdfast/internal/engine"
	"github.com/holdfast/holdfast/internal/facts"
	"github.com/holdfast/holdfast/internal/fault"
	"github.com/holdfast/holdfast/internal/git"
	"github.com/holdfast/holdfast/internal/plan"
	"github.com/holdfast/holdfast/internal/receipt"
	"github.com/holdfast/holdfast/internal/session"
)

// layerPatience bounds the reading of one writable layer, which crosses the Docker API.
const layerPatience = 15 * time.Second

// DoctorOptions says what `doctor` looks at.
type DoctorOptions struct {
	// All is the whole engine, in place of one project.
	All bool
	// Flags are those that chose the project, for the commands that fix it.
	Flags []string
}

// Doctor reports what data there is and what would lose it. It changes nothing,
// and fails only if it cannot look.
func Doctor(ctx context.Context, o session.Options, d DoctorOptions) (*receipt.Receipt, error) {
	return run(ctx, o, "doctor", func(s *command) error {
		if err := s.openForDoctor(ctx, d.All); err != nil {
			return err
		}
		f := &doctor.Facts{
			Project: s.Name, Flags: d.Flags, Files: s.Compiled, DataRoot: s.Host.Info.DataRoot,
			Volumes: s.Host.Volumes, Containers: s.Host.Containers,
		}
		if !d.All {
			f.Ownership = decide.Ownership(s.World, s.Claimant(), decide.Deploy)
			s.noteAbsentImages()
		}
		for _, gather := range []func(context.Context, *doctor.Facts) error{s.readBooks, s.surveyAll, s.inspectBooks, s.readLayers} {
			if err := gather(ctx, f); err != nil {
				return err
			}
		}
		s.Out.Findings = doctor.Examine(f)
		return nil
	})
}

func (s *command) openForDoctor(ctx context.Context, all bool) error {
	if !all {
		err := s.Find(ctx)
		if errors.Is(err, fault.ErrInput) && !errors.Is(err, errors.ErrUnsupported) {
			return fmt.Errorf("%w\n`holdfast doctor --all` looks at the whole engine, and needs no Compose file", err)
		}
		return err
	}
	if err := s.Connect(ctx); err != nil {
		return err
	}
	return s.Look(ctx, nil)
}

func (s *command) noteAbsentImages() {
	if s.Compiled == nil {
		return
	}
	for _, service := range s.Compiled.Services {
		started := slices.ContainsFunc(s.World.Own(), func(c facts.Container) bool { return c.Service == service.Name })
		if service.ImageID == "" && service.Image != "" && !started {
			s.Note("image %s is not on the engine yet, so the volumes that it declares are not known", service.Image)
		}
	}
}

// readBooks lists the managed projects. A reading of the vault has the plan of
// one project only, so each that is examined gets its own.
func (s *command) readBooks(ctx context.Context, f *doctor.Facts) error {
	f.Managed = map[string]*doctor.Care{}
	for _, book := range s.World.View.Books {
		if !book.Managed() {
			continue
		}
		if f.Project == "" {
			view, err := agent.Read.On(ctx, s.Vault.Client, book.Project)
			if err != nil {
				return err
			} else if full := view.Book(book.Project); full != nil {
				book = *full
			}
		}
		f.Managed[book.Project] = &doctor.Care{Book: &book, Problems: map[plan.Source]*fault.Refusal{}, Pinned: map[plan.Source]bool{}}
	}
	return nil
}

func (s *command) surveyAll(ctx context.Context, f *doctor.Facts) (err error) {
	questions := f.Questions()
	if f.Surveys, err = s.Host.Survey(ctx, questions); err != nil {
		return err
	}
	var binds []string
	f.Cleaned = map[string]bool{}
	for _, q := range questions {
		if source := q.Place.Source; source.Kind == plan.KindBind {
			// A folder with no files yet will have untracked ones, if it is in a checkout.
			awaited := !f.Surveys[q.Place].Content.Files && len(git.Tracked(ctx, path.Dir(source.Name))) > 0
			binds, f.Cleaned[source.Name] = append(binds, source.Name), awaited || git.Cleans(ctx, source.Name)
		}
	}
	f.Tracked = git.Sources(ctx, binds)
	return nil
}

// inspectBooks does for each examined project what status does.
func (s *command) inspectBooks(ctx context.Context, f *doctor.Facts) error {
	name, world := s.Name, s.World
	defer func() { s.Name, s.World = name, world }()
	for project, care := range f.Managed {
		if name != "" && project != name || care.Book.Damage != "" {
			continue
		}
		theirs := *world
		theirs.Project, theirs.Book, theirs.Surveys, theirs.LastExits = project, care.Book, f.Surveys, nil
		s.Name, s.World = project, &theirs
		if err := s.readPoints(ctx, care); err != nil {
			care.Unreadable = err.Error()
		}
		theirs.Restorable = care.Catalog.Newest() != nil
		audit, err := s.Audit(ctx)
		if err != nil {
			return err
		}
		for _, c := range audit.Volumes {
			source := c.Record.Volume.Source
			care.Problems[source], care.Pinned[source] = c.Problem, s.Host.Pinned(project, source)
		}
	}
	return nil
}

func (s *command) readPoints(ctx context.Context, care *doctor.Care) (err error) {
	if care.Catalog, err = s.Catalog(ctx); err != nil || care.Catalog.Newest() == nil {
		return err
	}
	newest, err := s.OpenPoint(ctx, care.Catalog, care.Catalog.Newest().ID)
	if err != nil {
		return err
	}
	care.Copied = map[plan.Source]bool{}
	for _, v := range newest.Manifest.Volumes {
		care.Copied[v.Source] = v.Content.Files && !v.Broken
	}
	return nil
}

func (s *command) readLayers(ctx context.Context, f *doctor.Facts) error {
	containers := decide.Filter(f.Examined(), func(c facts.Container) bool { return !c.Fresh })
	absent, err := s.AbsentBinds(ctx, f.Surveys, containers)
	if err != nil {
		return err
	}
	f.Layers = map[string]doctor.Layer{}
	var mu sync.Mutex
	var group errgroup.Group
	group.SetLimit(4)
	for _, c := range containers {
		group.Go(func() error {
			reading, cancel := context.WithTimeout(ctx, layerPatience)
			defer cancel()
			layer, err := s.Engine.Layer(reading, c, f.Ephemeral(c), func() bool { return !session.LacksAny(c, absent) })
			mu.Lock()
			defer mu.Unlock()
			f.Layers[c.ID] = doctor.Layer{Files: layer.Files, Partial: err != nil}
			switch {
			case errors.Is(err, context.DeadlineExceeded):
				s.Note("container %s has written more outside its mounts than could be read in %s", c.Name, layerPatience)
			case engine.Disconnected(err):
				return err
			case err != nil:
				s.Note("what container %s wrote outside its mounts was not read: %v", c.Name, err)
			}
			return ctx.Err()
		})
	}
	return group.Wait()
}
