// Package deploy runs Holdfast's commands: load, compile, observe, decide, act,
// record. Every command that changes anything takes the owner's lock and a new
// fence, first settles what an earlier one left, and keeps a checkpoint from
// which the next can finish or undo it.
package deploy

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/holdfast/holdfast/internal/agent"
	"github.com/holdfast/holdfast/internal/decide"
	"github.com/holdfast/holdfast/internal/engine"
	"github.com/holdfast/holdfast/internal/fault"
	"github.com/holdfast/holdfast/internal/guard"
	"github.com/holdfast/holdfast/internal/host"
	"github.com/holdfast/holdfast/internal/ledger"
	"github.com/holdfast/holdfast/internal/lineage"
	"github.com/holdfast/holdfast/internal/plan"
	"github.com/holdfast/holdfast/internal/receipt"
	"github.com/holdfast/holdfast/internal/wire"
	"github.com/holdfast/holdfast/store"
)

// Reporter is how a command speaks with its user while it runs.
type Reporter interface {
	engine.Reporter
	// Step names a point between two durable changes, as it is reached.
	Step(name string)
	Say(text string)
	// Progress reports long work, in bytes. A total of 0 is not known yet.
	Progress(what string, done, total int64)
	// Confirm shows the items and asks. It reports false if there is nobody to ask.
	Confirm(question string, items []string) (yes, asked bool)
}

// Options are common to all commands.
type Options struct {
	Files  engine.Files
	Report Reporter
	// Host is a Docker context or address, in place of the engine that the environment names.
	Host string
	// Lineage is empty for main. Allow lifts what keeps another lineage apart from it.
	Lineage string
	Allow   lineage.Allow
	// Agent and Vault are as in host.Options. StateDir is where this client
	// remembers which vault it last saw.
	Agent, Vault, StateDir string
	// Yes answers every question.
	Yes bool
	// NoRestorePoint goes on without one, after asking.
	NoRestorePoint bool
	// LockWait bounds the wait for another client.
	LockWait time.Duration
	// Settle is how long a container with no health check must stay up.
	Settle time.Duration
	// HealthWait bounds the wait for health.
	HealthWait time.Duration
	// Grace overrides each service's stop_grace_period.
	Grace *time.Duration
}

// session is one command on one project.
type session struct {
	Options
	out    *receipt.Receipt
	engine *engine.Engine
	host   *host.Host
	// reach asks the engine who it is and what it has, once.
	reach func() (*host.Host, error)

	// inner is set if another session's command runs it.
	inner bool

	name string
	// project is nil if the files could not be read and the command can do without.
	project  *engine.Project
	compiled *plan.Plan
	memory   memory
	// files is the project as its files have it, which outside main project is not.
	files *engine.Project
	// branching is what makes the one of the other, and branch says how they differ.
	branching *lineage.Input
	branch    *lineage.Branch
	// clone is set if the lineage's data is a copy.
	clone *clone
	// images maps the name of an image to the id to take in its place.
	images map[string]string

	// vault reads the ledger; once locked is set, it holds the lock and writes too.
	vault  *host.Worker
	locked bool
	lease  ledger.Lease
	// idleFreezer was started beside the lock's worker, and no capture has it yet.
	idleFreezer *host.Worker
	// former is the name of the owner that `mv` is about to rename.
	former string
	// sealedRoot stands for the folder, if the command is meant for a sealed image's project.
	sealedRoot string

	world *decide.World
	gate  guard.Gate
	// layersRead is when world.Layers was last added to.
	layersRead time.Time
}

// run opens a session, runs a command in it, and classifies its error.
func run(ctx context.Context, o Options, command string, fn func(*session) error) (*receipt.Receipt, error) {
	s := &session{Options: o, out: &receipt.Receipt{Command: command}}
	var err error
	if s.engine, err = engine.Open(o.Report, o.Host); err != nil {
		return s.out, err
	}
	defer s.engine.Close()
	s.reach = sync.OnceValues(func() (*host.Host, error) {
		return host.Connect(ctx, s.engine, host.Options{Agent: o.Agent, Vault: o.Vault})
	})
	if err = fn(s); err == nil && (s.locked || command == "up") {
		s.sweep(ctx)
	}
	s.withoutFiles(err)
	if s.host != nil {
		s.summarise()
		if failure := s.host.Close(ctx); failure != nil && err == nil {
			o.Report.Warn("a helper could not be removed: " + failure.Error())
		}
	}
	if s.lease.Fence != 0 && unsure(err) {
		err = fault.As(fault.ErrUncertain, err)
	} else if errors.Is(err, context.Canceled) {
		err = fault.As(err, errors.New("interrupted"))
	}
	return s.out, err
}

// unsure reports whether err leaves it open what took effect.
func unsure(err error) bool {
	return errors.Is(err, store.ErrUncertain) || errors.Is(err, store.ErrStaleFence) || errors.Is(err, wire.ErrLost) || engine.Disconnected(err)
}

func (s *session) summarise() {
	if s.world == nil || s.name == "" {
		return
	}
	s.out.Project, s.out.Lineage, s.out.Root, s.out.State = s.name, s.Lineage, s.sealedRoot, "unmanaged"
	if s.Lineage != "" && s.out.Rehearsal == nil {
		s.out.Ports = s.ports()
	}
	if s.project != nil {
		s.out.Root = s.project.Root
	}
	if book := s.world.Book; book.Managed() && book.Damage == "" && book.Project == s.name {
		s.out.Root, s.out.Generation, s.out.State = book.Owner.Root, book.Owner.Generation, string(book.Owner.Outcome)
		if t := book.Transit(); t.Barred() {
			s.out.State = string(t.Stage)
		}
	}
}

func (s *session) note(format string, args ...any) {
	if text := fmt.Sprintf(format, args...); !slices.Contains(s.out.Notes, text) {
		s.out.Notes = append(s.out.Notes, text)
	}
}

// open loads the project and takes a first look, without a lock.
func (s *session) open(ctx context.Context, selection engine.Selection) error {
	go s.reach() //nolint:errcheck // connect takes the result
	project, err := s.engine.Load(ctx, s.Files, selection)
	if err != nil {
		return err
	}
	return s.openProject(ctx, project)
}

// openProject is open for a project that is loaded already.
func (s *session) openProject(ctx context.Context, project *engine.Project) error {
	s.files, s.project = project, project
	s.name = s.nameOf(project.Name())
	if err := s.connect(); err != nil {
		return err
	}
	if err := s.compile(ctx); err != nil {
		return err
	} else if s.Lineage != "" {
		return s.branchOff(ctx)
	}
	return s.look(ctx, sourcesOf(s.compiled.Volumes))
}

const byLedgerAlone = "going by the ledger alone, since the files cannot be used"

// find is open for a command that needs only to know which project is meant,
// and so still works when the files are broken or gone.
func (s *session) find(ctx context.Context) error {
	unreadable := s.open(ctx, engine.Selection{})
	if settled, err := s.findSealedDev(ctx); settled {
		return err
	}
	if !errors.Is(unreadable, fault.ErrInput) {
		if unreadable == nil {
			s.meansSealed()
		}
		return unreadable
	}
	s.name, s.project, s.compiled = cmp.Or(s.name, s.nameOf(cmp.Or(s.Files.Name, os.Getenv("COMPOSE_PROJECT_NAME")))), nil, nil
	if s.host == nil && s.connect() != nil {
		return unreadable
	}
	if err := s.look(ctx, nil); err != nil {
		return err
	}
	here := decide.Filter(s.world.View.Books, func(b ledger.Book) bool { return b.Owner.Root == s.folder() && b.Owner.Lineage == s.Lineage })
	if s.name == "" && len(here) == 1 {
		s.name = here[0].Project
	} else if s.name == "" && s.Lineage == "" {
		s.name = s.lostProject()
	}
	if s.name != s.world.Project {
		if err := s.reload(ctx); err != nil {
			return err
		}
	}
	if s.meansSealed() || s.stranded() {
		return nil
	} else if s.world.Book == nil {
		return unreadable
	}
	s.note("%s: %v", byLedgerAlone, unreadable)
	return nil
}

// folder is the project's folder, with links resolved.
func (s *session) folder() string {
	if s.project != nil {
		return s.project.Root
	} else if s.sealedRoot != "" {
		return s.sealedRoot
	}
	dir := s.spelledFolder()
	if resolved, err := filepath.EvalSymlinks(dir); err == nil {
		return resolved
	}
	return dir
}

// spelledFolder is the project's folder as Compose spells it.
func (s *session) spelledFolder() string {
	if s.project != nil {
		return s.project.Folder()
	} else if s.sealedRoot != "" {
		return s.sealedRoot
	}
	dir := s.Files.Directory
	if dir == "" && len(s.Files.Paths) > 0 {
		dir = filepath.Dir(s.Files.Paths[0])
	}
	dir, _ = filepath.Abs(dir)
	return dir
}

func (s *session) connect() (err error) {
	if s.memory, err = recall(s.StateDir, s.engine.Address(), s.name); err != nil {
		return err
	}
	h, err := s.reach()
	if err == nil {
		s.host, h.Remembered = h, s.memory.Path
	}
	return err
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

// look reads the ledger for the first time. The sources are those that will be surveyed.
func (s *session) look(ctx context.Context, sources []plan.Source) error {
	worker, view, err := s.host.FindVault(ctx, s.name, sources)
	if err != nil {
		return err
	}
	s.vault = worker
	return s.adoptView(ctx, view)
}

// reload reads the engine and the ledger again, and forgets every survey.
func (s *session) reload(ctx context.Context) error {
	if err := s.host.Refresh(ctx); err != nil {
		return err
	}
	var view ledger.View
	if s.vault != nil {
		var err error
		if view, err = agent.Read.On(ctx, s.vault.Client, cmp.Or(s.former, s.name)); err != nil {
			return err
		}
	}
	return s.adoptView(ctx, view)
}

// book is the owner's book. It is not nil once begin has run.
func (s *session) book() *ledger.Book { return s.world.Book }

// confirm asks before live data is discarded.
func (s *session) confirm(question string, items []string) error {
	if s.Yes {
		return nil
	}
	yes, asked := s.Report.Confirm(question, items)
	if yes {
		return nil
	}
	refusal := fault.Refusal{Code: fault.NeedsConsent, Subject: s.name, Cause: "the answer was no"}
	if !asked {
		refusal.Cause = "this needs an answer, and there is no terminal to ask on: " + question
	}
	refusal.WaysOut = []fault.WayOut{{When: "To agree", Again: []string{"--yes"}}}
	return fault.Refuse(refusal)
}
