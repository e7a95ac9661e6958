// Package session is one command's hold on one owner: finding it, observing it, locking it, and
// writing its ledger and its gate. It stops and starts no service.
package session

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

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
	// Address is a Docker context or address, in place of the engine that the environment names.
	Address string
	// Lineage is empty for main. Allow lifts what keeps another lineage apart from it.
	Lineage string
	Allow   lineage.Allow
	// Agent and VaultDir are as in host.Options. StateDir is where this client
	// remembers which vault it last saw.
	Agent, VaultDir, StateDir string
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
	// Part is set if the project is a part of a stack.
	Part *Part
}

// Session is one command on one project.
type Session struct {
	Options
	Out     *receipt.Receipt
	Engine  *engine.Engine
	Runtime Runtime
	Host    *host.Host
	// Reach asks the engine who it is and what it has, once.
	Reach func() (*host.Host, error)

	// Inner is set if another session's command runs it.
	Inner bool
	// ledgerOnly is set if the first look needs no volume, so that the keeper can serve it even where there are binds.
	ledgerOnly bool
	// Settling is set while it finishes or undoes the work of a dead command.
	Settling bool

	Name string
	// Project is nil if the files could not be read and the command can do without.
	Project  *engine.Project
	Compiled *plan.Plan
	memory   memory
	// AsWritten is the project as its files have it, which outside main Project is not.
	AsWritten *engine.Project
	// branching is what makes the one of the other, and Branch says how they differ.
	branching *lineage.Input
	Branch    *lineage.Branch
	// Clone is set if the lineage's data is a copy.
	Clone *Clone
	// Images maps the name of an image to the id to take in its place.
	Images map[string]string

	// Vault reads the ledger; once Locked is set, it holds the lock and writes too.
	Vault  *host.Worker
	Locked bool
	Lease  ledger.Lease
	// IdleFreezer was started beside the lock's worker, and no capture has it yet.
	IdleFreezer *host.Worker
	// Former is the name of the owner that `mv` is about to rename.
	Former string
	// SealedRoot stands for the folder, if the command is meant for a sealed image's project.
	SealedRoot string

	World *decide.World
	gate  guard.Gate
	// LayersRead is when World.Layers was last added to.
	LayersRead time.Time
}

// Run opens a session, runs a command in it, and classifies its error.
func Run(ctx context.Context, o Options, command string, fn func(*Session) error) (*receipt.Receipt, error) {
	s := &Session{Options: o, Out: &receipt.Receipt{Command: command}}
	var err error
	if o.Part != nil {
		s.Engine, s.Runtime, s.Name, s.Files = o.Part.Engine, o.Part.Runtime, o.Part.Name, engine.Files{Name: o.Part.Name}
		defer func() { o.Part.Crew.Leave(s.Standing()) }()
	} else if s.Engine, err = engine.Open(o.Report, o.Address); err != nil {
		return s.Out, err
	} else {
		s.Runtime = s.Engine
		defer s.Engine.Close()
	}
	s.Reach = sync.OnceValues(func() (*host.Host, error) {
		return host.Connect(ctx, s.Engine, host.Options{Agent: o.Agent, Vault: o.VaultDir, Image: cmp.Or(o.Part, &Part{}).Image})
	})
	err = fn(s)
	s.withoutFiles(err)
	if s.Host != nil {
		s.summarise()
		if failure := s.Host.Close(ctx); failure != nil && err == nil {
			o.Report.Warn("a helper could not be removed: " + failure.Error())
		}
	}
	if s.Lease.Fence != 0 && Unsure(err) {
		err = fault.As(fault.ErrUncertain, err)
	} else if errors.Is(err, context.Canceled) {
		err = fault.As(err, errors.New("interrupted"))
	}
	return s.Out, err
}

// Unsure reports whether err leaves it open what took effect.
func Unsure(err error) bool {
	return errors.Is(err, store.ErrUncertain) || errors.Is(err, store.ErrStaleFence) || errors.Is(err, wire.ErrLost) || engine.Disconnected(err)
}

func (s *Session) summarise() {
	if s.World == nil || s.Name == "" {
		return
	}
	s.Out.Project, s.Out.Lineage, s.Out.Root, s.Out.State = s.Name, s.Lineage, s.SealedRoot, "unmanaged"
	if s.Lineage != "" && s.Out.Rehearsal == nil {
		s.Out.Ports = s.Ports()
	}
	if s.Project != nil {
		s.Out.Root = s.Project.Root
	}
	if book := s.World.Book; book.Managed() && book.Damage == "" && book.Project == s.Name {
		s.Out.Root, s.Out.Generation, s.Out.State = book.Owner.Root, book.Owner.Generation, string(book.Owner.Outcome)
		if t := book.Transit(); t.Barred() {
			s.Out.State = string(t.Stage)
		}
	}
}

// Note adds a note to the receipt, once.
func (s *Session) Note(format string, args ...any) {
	if text := fmt.Sprintf(format, args...); !slices.Contains(s.Out.Notes, text) {
		s.Out.Notes = append(s.Out.Notes, text)
	}
}

// Book is the owner's book. It is not nil once begin has run.
func (s *Session) Book() *ledger.Book { return s.World.Book }

// Ask asks before live data is discarded.
func (s *Session) Ask(question string, items []string) error {
	return s.Confirm(s.Name, question, items)
}

// Confirm asks a question about a project, and refuses unless the answer is yes.
func (o Options) Confirm(project, question string, items []string) error {
	if o.Yes {
		return nil
	}
	yes, asked := o.Report.Confirm(question, items)
	if yes {
		return nil
	}
	refusal := fault.Refusal{Code: fault.NeedsConsent, Subject: project, Cause: "the answer was no"}
	if !asked {
		refusal.Cause = "this needs an answer, and there is no terminal to ask on: " + question
	}
	refusal.WaysOut = []fault.WayOut{{When: "To agree", Again: []string{"--yes"}}}
	return fault.Refuse(refusal)
}

// Refused reports whether err is a refusal.
func Refused(err error) bool { return errors.As(err, new(fault.Refusals)) }

// Watch shows an agent's progress.
func (s *Session) Watch(what string) func(wire.Progress) {
	return func(p wire.Progress) { s.Report.Progress(what, p.Done, p.Total) }
}
