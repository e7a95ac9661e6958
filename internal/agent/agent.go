// Package agent lists the calls that the command line makes to the agent, the
// static program that does Holdfast's work on the engine's host. Package server
// answers them.
package agent

import (
	"time"

	"github.com/holdfast/holdfast/internal/enroll"
	"github.com/holdfast/holdfast/internal/facts"
	"github.com/holdfast/holdfast/internal/guard"
	"github.com/holdfast/holdfast/internal/ledger"
	"github.com/holdfast/holdfast/internal/plan"
	"github.com/holdfast/holdfast/internal/wire"
)

// Protocol changes whenever a call does, so that a mismatched pair is noticed.
const Protocol = 2

// Where things are in an agent's container.
const (
	Program  = "/holdfast-agent"
	VaultDir = "/vault"
	GateDir  = "/gate"
)

// Path is where an agent has a source mounted.
func Path(source plan.Source) string { return "/v/" + source.ID() }

// The budget above which a volume that is first seen is bulk.
const (
	BulkBytes = 20 << 30
	BulkFiles = 2_000_000
)

// None is the argument or result of a call that has none.
type None = wire.None

// Leased is the argument of a call that changes something.
type Leased[T any] struct {
	Lease ledger.Lease
	Value T
}

// Under pairs a value with a lease.
func Under[T any](lease ledger.Lease, value T) Leased[T] { return Leased[T]{lease, value} }

// Swap is a compare-and-swap. Nil is absent.
type Swap[T any] struct{ Old, Next *T }

// Greeting is an agent's answer to Hello.
type Greeting struct {
	Protocol int
	// Roots maps each mount point to the path in its file system that is mounted there.
	// Devices maps it to that file system's number.
	Roots, Devices map[string]string
}

// LockRequest asks for a project's lock, until the agent ends.
type LockRequest struct {
	Project string
	Holder  ledger.Holder
	Wait    time.Duration
}

// LockReply says whether it was granted, and else who has it.
type LockReply struct {
	Granted bool
	Holder  ledger.Holder
}

// Publication is a generation's plan and rendered project.
type Publication struct {
	Plan     plan.Plan
	Rendered []byte
}

// Generation names one generation of a project.
type Generation struct {
	Project string
	Number  uint64
}

// Placement asks where a new vault goes, given the folder above the data root.
type Placement struct {
	Parent   plan.Source
	DataRoot string
}

// The calls on the vault and its ledger.
const (
	Hello      wire.Call[None, Greeting]      = "hello"
	PlaceVault wire.Call[Placement, string]   = "place-vault"
	InitVault  wire.Call[None, None]          = "init-vault"
	Read       wire.Call[string, ledger.View] = "read"
	Rendered   wire.Call[Generation, []byte]  = "rendered"

	Lock     wire.Call[LockRequest, LockReply] = "lock"
	SetAside wire.Call[string, None]           = "set-aside"
	Begin    wire.Call[string, ledger.Lease]   = "begin"
	// Check verifies the locks and the fence, and returns the vault's id.
	Check      wire.Call[ledger.Lease, string]              = "check"
	SwapOwner  wire.Call[Leased[Swap[ledger.Owner]], None]  = "swap-owner"
	SwapRecord wire.Call[Leased[Swap[enroll.Record]], None] = "swap-record"
	Checkpoint wire.Call[Leased[*ledger.Checkpoint], None]  = "checkpoint"
	Publish    wire.Call[Leased[Publication], uint64]       = "publish"
	Rename     wire.Call[Leased[string], None]              = "rename"
	// EraseCopies deletes a lineage's own binds, and Forget then all else that the vault has of it.
	EraseCopies wire.Call[ledger.Lease, None] = "erase-copies"
	Forget      wire.Call[ledger.Lease, None] = "forget"
	// Erase deletes all that is in the vault.
	Erase wire.Call[None, None] = "erase"
)

// Marking sets or removes marks.
type Marking struct {
	Marks  map[plan.Source]string
	Remove bool
}

// Move is a copy between places, or a move inside one source.
type Move struct {
	From, To plan.Place
	// ID tells a repeat of a move inside a source from another one.
	ID string
	// Spare lists paths that a copy leaves alone.
	Spare []string
}

// The calls on volumes.
const (
	Survey    wire.Call[[]facts.Question, []facts.Survey] = "survey"
	Mark      wire.Call[Leased[Marking], None]            = "mark"
	ReadGate  wire.Call[None, guard.Gate]                 = "read-gate"
	WriteGate wire.Call[Leased[guard.Gate], None]         = "write-gate"
	Copy      wire.Call[Leased[Move], None]               = "copy"
	// Clash returns a name that Relocate would find taken, or "".
	Clash wire.Call[Move, string] = "clash"
	// Relocate may be repeated until Tidy is called for it.
	Relocate wire.Call[Leased[Move], None] = "relocate"
	Tidy     wire.Call[Leased[Move], None] = "tidy"
	// Empty removes a place's contents, or the place if it is a file.
	Empty wire.Call[Leased[plan.Place], None] = "empty"
	// Touch makes an empty file.
	Touch wire.Call[Leased[plan.Place], None] = "touch"
	// Sync makes all that was written to a source durable.
	Sync wire.Call[plan.Source, None] = "sync"
)

// VaultPlaces returns where a vault is by default, relative to the folder above
// a data root of the given name: beside it, or else inside it.
func VaultPlaces(dataRoot string) [2]string {
	return [2]string{"holdfast-" + dataRoot, dataRoot + "/holdfast"}
}
