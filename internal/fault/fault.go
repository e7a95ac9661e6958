// Package fault holds the kinds of error that decide Holdfast's exit status.
package fault

import (
	"errors"
	"fmt"
	"strings"

	"al.essio.dev/pkg/shellescape"
)

// Code names a kind of refusal. Codes are stable; scripts may branch on them.
type Code string

// The refusal codes. docs/receipts.md explains each.
const (
	NotEnrolled     Code = "not-enrolled"
	Missing         Code = "missing"
	Replaced        Code = "replaced"
	Emptied         Code = "emptied"
	Unreachable     Code = "unreachable"
	Incomplete      Code = "incomplete"
	OptionsChanged  Code = "options-changed"
	PathChanged     Code = "path-changed"
	HostnameChanged Code = "hostname-changed"
	OtherOwner      Code = "other-owner"
	OtherLineage    Code = "other-lineage"
	StrayWriter     Code = "stray-writer"
	NetworkInUse    Code = "network-in-use"
	LayerData       Code = "writable-layer"
	SingleFile      Code = "single-file-database"
	Volatile        Code = "volatile-storage"
	ProjectMoved    Code = "project-moved"
	VaultChanged    Code = "vault-changed"
	Unrecovered     Code = "unrecovered"
	Moved           Code = "moved"
	Arriving        Code = "arriving"
	Occupied        Code = "occupied"
	Damaged         Code = "damaged"
	Locked          Code = "locked"
	NoSpace         Code = "no-space"
	CannotFreeze    Code = "cannot-freeze"
	Ambiguous       Code = "ambiguous"
	Waiting         Code = "waiting"
	Misplaced       Code = "misplaced"
	NeedsConsent    Code = "needs-consent"
)

// WayOut is one thing that resolves a refusal.
type WayOut struct {
	// When says in which case this is the right way.
	When string `json:"when"`
	// Args is a Holdfast command line, without the program and the project's flags.
	Args []string `json:"-"`
	// Again is flags to add to the command line that was refused.
	Again []string `json:"-"`
	// Command is a whole shell command. The ui fills it in from the two above.
	Command string `json:"command,omitempty"`
	// Edit is YAML to add to the Compose file, before any command is run.
	Edit string `json:"edit,omitempty"`
}

// Run is a way out by a Holdfast command.
func Run(when string, args ...string) WayOut { return WayOut{When: when, Args: args} }

// Refusal is one reason not to go on. Nothing was changed.
type Refusal struct {
	Code     Code     `json:"code"`
	Subject  string   `json:"subject"`
	Cause    string   `json:"cause"`
	Expected string   `json:"expected,omitempty"`
	Found    string   `json:"found,omitempty"`
	WaysOut  []WayOut `json:"ways_out"`
}

// Refusals is the error of a command that refused.
type Refusals []Refusal

func (r Refusals) Error() string {
	causes := make([]string, len(r))
	for i, refusal := range r {
		causes[i] = refusal.Cause
	}
	return "refused: " + strings.Join(causes, "; ")
}

// Err returns nil if there is no refusal.
func (r Refusals) Err() error {
	if len(r) == 0 {
		return nil
	}
	return r
}

// Refuse returns one refusal as an error.
func Refuse(r Refusal) error { return Refusals{r} }

// Failure is an error after which the user has something to do.
type Failure struct {
	Err     error
	Logs    []string
	WaysOut []WayOut
}

func (f *Failure) Error() string { return f.Err.Error() }
func (f *Failure) Unwrap() error { return f.Err }

var (
	// ErrInput marks bad usage, or a project that cannot be right.
	ErrInput = errors.New("bad input")
	// ErrUncertain marks work that may have taken effect. The next command settles it.
	ErrUncertain = errors.New("the outcome is uncertain")
)

// Inputf returns an error that is ErrInput.
func Inputf(format string, args ...any) error { return As(ErrInput, fmt.Errorf(format, args...)) }

// As makes err match kind in errors.Is, and leaves its text alone.
func As(kind, err error) error {
	if err == nil {
		return nil
	}
	return &kinded{kind: kind, err: err}
}

type kinded struct{ kind, err error }

func (k *kinded) Error() string   { return k.err.Error() }
func (k *kinded) Unwrap() []error { return []error{k.kind, k.err} }

// Shell writes a command so that a POSIX shell reads back the same words.
func Shell(words ...string) string { return shellescape.QuoteCommand(words) }
