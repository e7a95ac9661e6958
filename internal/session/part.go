package session

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/holdfast/holdfast/internal/engine"
	"github.com/holdfast/holdfast/internal/enroll"
	"github.com/holdfast/holdfast/internal/facts"
	"github.com/holdfast/holdfast/internal/fault"
	"github.com/holdfast/holdfast/internal/host"
	"github.com/holdfast/holdfast/internal/ledger"
	"github.com/holdfast/holdfast/internal/plan"
	"github.com/holdfast/holdfast/internal/point"
)

// Runtime makes, stops and starts an owner's containers: the engine itself with Compose, or Swarm.
type Runtime interface {
	Drift(ctx context.Context, p *engine.Project, compiled *plan.Plan, containers []facts.Container) (engine.Drift, error)
	Create(ctx context.Context, p *engine.Project, planned *plan.Plan, replace []string, bare bool) error
	Start(ctx context.Context, p *engine.Project, patience time.Duration) error
	StopServices(ctx context.Context, p *engine.Project, services []string, grace *time.Duration) error
	Stop(ctx context.Context, containers []facts.Container, grace *time.Duration) error
	Resume(ctx context.Context, containers []facts.Container) error
	Remove(ctx context.Context, containers []facts.Container) error
	RemoveNetworks(ctx context.Context, project string) error
}

// Part aims a command at one part of a Swarm stack, on one node.
type Part struct {
	Name    string
	Engine  *engine.Engine
	Image   *host.Image
	Runtime Runtime
	Crew    Crew
	// Project is nil for a command that goes by the ledger.
	Project *engine.Project
	// Vault is the id of the vault in which the stack last saw the part, or "".
	Vault string
	// Guest is set if the storage is shared, and the part on another node looks after its contents.
	Guest bool
	// Recovering is set if the stack has given the part's node up, and has this one take it from restore points.
	Recovering bool
	// Peer is the other side of a move.
	Peer *Part
}

// Phase is a place in the pipeline at which the parts of a stack wait for each other.
type Phase int

// The phases, in order. A part that has no need of one passes it by.
const (
	Decided  Phase = iota + 1 // nothing is refused, and nothing has changed
	Enrolled                  // the volumes are there, and marked
	Copied                    // all that could be is stored while the app runs
	Stopped                   // the services that change have stopped
	Frozen                    // the other writers are held
	Caught                    // the last pass is over
	Prepared                  // what follows is finished, and not undone
	Admitted                  // the gate lets the new tasks in
	Started                   // the part waits to hear how they fare
)

// Standing is how a part stands. Its book may be nil.
type Standing struct {
	Vault string
	Book  *ledger.Book
	// Capturing is set if it is taking a restore point.
	Capturing bool
}

// Crew is the parts that one command works on at once, as one of them sees it.
type Crew interface {
	// Meet returns once each other part has reached the phase or ended, and fails if one of them has failed.
	Meet(ctx context.Context, phase Phase, s Standing) error
	// Fence fails if another client has taken the stack over.
	Fence(ctx context.Context) error
	// Leave says how the part stands at the end.
	Leave(s Standing)
	// Set names the restore point that the parts take together. It is known from Copied on.
	Set() point.Set
	// Freezes reports whether this part is the one to hold a container still.
	Freezes(container string) bool
	// Home returns a guest's records as the part that looks after the storage has them.
	Home() []enroll.Record
}

// ErrStack marks the refusal to treat a stack as a Compose project.
var ErrStack = errors.New("the project is a stack")

// Standing returns a copy that other parts may read.
func (s *Session) Standing() Standing {
	if s.World == nil {
		return Standing{}
	} else if s.Book() == nil {
		return Standing{Vault: s.World.View.Vault}
	}
	book := *s.Book()
	book.Records = slices.Clone(book.Records)
	return Standing{Vault: s.World.View.Vault, Book: &book}
}

// Meet waits for the stack's other parts. What a dead command left is settled alone.
func (s *Session) Meet(ctx context.Context, phase Phase) error {
	if s.Part == nil || s.Settling {
		return nil
	}
	return s.Part.Crew.Meet(ctx, phase, s.Standing())
}

// missesStack keeps a look at a swarm that was made anew from taking the stack for a new project.
func (s *Session) missesStack(name string) bool {
	if s.Out.Command != "status" && s.Out.Command != "plan" {
		return false
	}
	remembered, _ := RecallStack(s.StateDir, s.Engine.Address(), name)
	return remembered
}

// checkNoStack keeps Compose's containers from starting beside a stack's tasks, on its volumes' names.
func (s *Session) checkNoStack(ctx context.Context) error {
	if s.Part != nil || s.Inner || !s.Host.Info.Manager || s.Out.Command == "doctor" {
		return nil
	}
	name := cmp.Or(s.Name, engine.FolderName(s.SpelledFolder()))
	composed := slices.ContainsFunc(s.Host.Containers, func(c facts.Container) bool { return c.Project == name })
	managed, running, err := s.Engine.HasStack(ctx, name)
	_, guarded := s.Host.Volumes[engine.GuardVolume(name)]
	switch {
	case composed || guarded: // a stack never gets the name of such a project, and the swarm may have no quorum
		return nil
	case err != nil:
		return fmt.Errorf("ask the swarm whether %s is one of its stacks: %w", name, err)
	case !managed && !running && !s.missesStack(name):
		return nil
	}
	return fault.As(ErrStack, fault.Refuse(fault.Refusal{
		Code: fault.OtherOwner, Subject: name, Cause: fmt.Sprintf("%s is a stack of this swarm, and `%s` is for Compose projects", name, s.Out.Command),
		WaysOut: []fault.WayOut{fault.Run("To deploy it", "stack", "up"), fault.Run("To see what else can be done with a stack", "stack", "--help")},
	}))
}
