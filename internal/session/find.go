package session

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/holdfast/holdfast/internal/agent"
	"github.com/holdfast/holdfast/internal/decide"
	"github.com/holdfast/holdfast/internal/engine"
	"github.com/holdfast/holdfast/internal/fault"
	"github.com/holdfast/holdfast/internal/ledger"
	"github.com/holdfast/holdfast/internal/plan"
	"github.com/holdfast/holdfast/internal/point"
)

// FindLedger is find, for a command that looks at volumes only under the lock, if at all.
func (s *Session) FindLedger(ctx context.Context) error {
	s.ledgerOnly = true
	return s.Find(ctx)
}

// FindManaged is findLedger, for a command that needs a deployed project.
func (s *Session) FindManaged(ctx context.Context) error {
	if err := s.FindLedger(ctx); err != nil {
		return err
	}
	return s.CheckManaged()
}

// CheckManaged refuses unless the project is deployed, and this folder may act on it.
func (s *Session) CheckManaged() error {
	if err := s.Admit(decide.Deploy); err != nil {
		return err
	}
	if book := s.Book(); !book.Managed() || book.Plan == nil && !book.Unsettled() {
		return s.Unmanaged()
	}
	return nil
}

// Unmanaged is the refusal for a project that is not in Holdfast's care.
func (s *Session) Unmanaged() error {
	return fault.Refuse(fault.Refusal{
		Code: fault.NotEnrolled, Subject: s.Name, Cause: fmt.Sprintf("Holdfast does not manage project %s on this engine", s.Name),
		WaysOut: []fault.WayOut{fault.Run("If plain Compose has been running it", "adopt"), fault.Run("If it is new", "up")},
	})
}

// findRepository is findLedger, for a command that needs only restore points.
func (s *Session) findRepository(ctx context.Context) error {
	if err := s.FindLedger(ctx); err != nil || s.Book() != nil || s.stranded() {
		return err
	}
	return cmp.Or(s.Admit(decide.Deploy), s.Unmanaged())
}

// FindPoints is findRepository, and lists them.
func (s *Session) FindPoints(ctx context.Context) (point.Catalog, error) {
	if err := s.findRepository(ctx); err != nil {
		return point.Catalog{}, err
	}
	return s.Catalog(ctx)
}

// ownerName is the name under which the vault has the project, with or without a ledger.
func (s *Session) ownerName() string {
	if book := s.Book(); book != nil {
		return book.Project
	}
	return s.Name
}

func (s *Session) stranded() bool { return slices.Contains(s.World.View.Stranded, s.Name) }

// lostProject names the project that a folder with no usable files is to be
// recovered as: the one of the folder's name, or else the only one. It may return "".
func (s *Session) lostProject() string {
	lost := slices.Clone(s.World.View.Stranded)
	for _, b := range s.World.View.Books {
		if s.World.Lost(b.Project) && !slices.Contains(lost, b.Project) {
			lost = append(lost, b.Project)
		}
	}
	if name := strings.ToLower(filepath.Base(s.Folder())); slices.Contains(lost, name) {
		return name
	} else if len(lost) == 1 {
		return lost[0]
	}
	return ""
}

// NameAlone returns the project that the flags or the files name, or "". It asks no engine.
func (s *Session) NameAlone(ctx context.Context) string {
	if project, err := s.Engine.Load(ctx, s.Files, engine.Selection{}); err == nil {
		s.Project = project
		return s.nameOf(project.Name())
	}
	return s.nameOf(cmp.Or(s.Files.Name, os.Getenv("COMPOSE_PROJECT_NAME")))
}

// Open loads the project and takes a first look, without a lock.
func (s *Session) Open(ctx context.Context, selection engine.Selection) error {
	if s.Part != nil {
		return s.OpenProject(ctx, s.Part.Project)
	}
	go s.Reach() //nolint:errcheck // connect takes the result
	project, err := s.Engine.Load(ctx, s.Files, selection)
	if err != nil {
		return err
	}
	return s.OpenProject(ctx, project)
}

// OpenProject is open for a project that is loaded already.
func (s *Session) OpenProject(ctx context.Context, project *engine.Project) error {
	s.AsWritten, s.Project = project, project
	s.Name = s.nameOf(project.Name())
	if err := s.Connect(ctx); err != nil {
		return err
	}
	if err := s.Compile(ctx); err != nil {
		return err
	} else if s.Lineage != "" {
		return s.branchOff(ctx)
	} else if s.ledgerOnly {
		return s.Look(ctx, nil)
	}
	return s.Look(ctx, sourcesOf(s.Compiled.Volumes))
}

const ByLedgerAlone = "going by the ledger alone, since the files cannot be used"

// Find is open for a command that needs only to know which project is meant,
// and so still works when the files are broken or gone.
func (s *Session) Find(ctx context.Context) error {
	if s.Part != nil {
		if err := s.Connect(ctx); err != nil {
			return err
		}
		return s.Look(ctx, nil)
	}
	unreadable := s.Open(ctx, engine.Selection{})
	if settled, err := s.findSealedDev(ctx); settled {
		return err
	}
	if !errors.Is(unreadable, fault.ErrInput) {
		if unreadable == nil {
			s.MeansSealed()
		}
		return unreadable
	}
	s.Name, s.Project, s.Compiled = cmp.Or(s.Name, s.nameOf(cmp.Or(s.Files.Name, os.Getenv("COMPOSE_PROJECT_NAME")))), nil, nil
	if s.Host == nil {
		if err := s.Connect(ctx); errors.Is(err, ErrStack) {
			return err
		} else if err != nil {
			return unreadable
		}
	}
	if err := s.Look(ctx, nil); err != nil {
		return err
	}
	here := decide.Filter(s.World.View.Books, func(b ledger.Book) bool { return b.Owner.Root == s.Folder() && b.Owner.Lineage == s.Lineage })
	if s.Name == "" && len(here) == 1 {
		s.Name = here[0].Project
	} else if s.Name == "" && s.Lineage == "" {
		s.Name = s.lostProject()
	}
	if s.Name != s.World.Project {
		if err := s.Reload(ctx); err != nil {
			return err
		}
	}
	if s.MeansSealed() || s.stranded() {
		return nil
	} else if s.World.Book == nil {
		return unreadable
	}
	s.Note("%s: %v", ByLedgerAlone, unreadable)
	return nil
}

// Folder is the project's folder, with links resolved.
func (s *Session) Folder() string {
	switch {
	case s.Project != nil:
		return s.Project.Root
	case s.Part != nil:
		return plan.PartRoot(s.Name)
	case s.SealedRoot != "":
		return s.SealedRoot
	}
	dir := s.SpelledFolder()
	if resolved, err := filepath.EvalSymlinks(dir); err == nil {
		return resolved
	}
	return dir
}

// SpelledFolder is the project's folder as Compose spells it.
func (s *Session) SpelledFolder() string {
	if s.Project != nil {
		return s.Project.Folder()
	} else if s.SealedRoot != "" || s.Part != nil {
		return s.Folder()
	}
	dir := s.Files.Directory
	if dir == "" && len(s.Files.Paths) > 0 {
		dir = filepath.Dir(s.Files.Paths[0])
	}
	dir, _ = filepath.Abs(dir)
	return dir
}

// Connect reaches the engine, and recalls what this client knows of the project there.
func (s *Session) Connect(ctx context.Context) (err error) {
	if s.memory, err = recall(s.StateDir, s.Engine.Address(), s.Name); err != nil {
		return err
	}
	if s.Part != nil && s.Part.Vault != "" { // the swarm remembers for every client
		s.memory.Vault = s.Part.Vault
	}
	h, err := s.Reach()
	if err != nil {
		return err
	}
	s.Host, h.Remembered = h, s.memory.Path
	return s.checkNoStack(ctx)
}

func sourcesOf(volumes []plan.Volume) []plan.Source {
	var sources []plan.Source
	for _, v := range volumes {
		if v.Class.Guarded() {
			sources = append(sources, v.Source)
		}
	}
	return sources
}

// Look reads the ledger for the first time. The sources are those that will be surveyed.
func (s *Session) Look(ctx context.Context, sources []plan.Source) error {
	worker, view, err := s.Host.FindVault(ctx, s.Name, sources)
	if err != nil {
		return err
	}
	s.Vault = worker
	return s.adoptView(ctx, view)
}

// Reload reads the engine and the ledger again, and forgets every survey.
func (s *Session) Reload(ctx context.Context) error {
	if err := s.Host.Refresh(ctx); err != nil {
		return err
	}
	var view ledger.View
	if s.Vault != nil {
		var err error
		if view, err = agent.Read.On(ctx, s.Vault.Client, cmp.Or(s.Former, s.Name)); err != nil {
			return err
		}
	}
	return s.adoptView(ctx, view)
}
