package agent

import (
	"context"
	"fmt"
	"os"
	"syscall"

	"github.com/holdfast/holdfast/internal/ledger"
	"github.com/holdfast/holdfast/internal/repo/backend"
	"github.com/holdfast/holdfast/internal/wire"
)

// Repository is what a client needs to open an owner's repository itself.
type Repository struct {
	Password string
	Reserve  int64
	// Folder is the Fingerprint of its folder.
	Folder string
}

// Fingerprint is the same for two processes only if they see the same folder, on the same running
// kernel. It is empty if that cannot be told, or the folder is another user's.
func Fingerprint(folder string) string {
	boot, _ := os.ReadFile("/proc/sys/kernel/random/boot_id")
	info, err := os.Stat(folder)
	if err != nil || len(boot) == 0 {
		return ""
	}
	st, ok := info.Sys().(*syscall.Stat_t)
	if !ok || int(st.Uid) != os.Geteuid() {
		return ""
	}
	return fmt.Sprint(string(boot), st.Dev, st.Ino)
}

// RepositoryFiles names files of an owner's repository. With no name it stands for all of a kind.
type RepositoryFiles struct {
	Project string
	Kind    backend.Kind
	Names   []string
}

// Span is a part of a pack, or with no length a whole file.
type Span struct {
	Project        string
	Kind           backend.Kind
	Name           string
	Offset, Length int64
}

// Loss says why a Span holds nothing. It is zero if the Span could be read.
type Loss struct {
	Absent bool
	Cause  string
}

// NewFile names a file to add to a repository.
type NewFile struct {
	Lease ledger.Lease
	Kind  backend.Kind
	Name  string
}

// Save adds the file with the given contents, through the agent that has the lock.
func (f NewFile) Save(ctx context.Context, c *wire.Client, data []byte) error {
	return SaveFile.Do(ctx, c, wire.Bulk[NewFile]{Value: f, Bytes: data})
}

// Twin is what tells a repository from any other.
type Twin struct {
	Password string
	Config   []byte
}

// OffhostNote is the argument of ledger.Vault.NoteOffhost.
type OffhostNote struct {
	Project string
	Note    ledger.Offhost
	Always  bool
}

// The calls with which a client works on a repository's files, which stay encrypted on the way.
const (
	// DescribeRepository fails with store.ErrMissing if there is none; MakeRepository makes one.
	DescribeRepository wire.Call[string, Repository]       = "describe-repository"
	MakeRepository     wire.Call[Leased[None], Repository] = "make-repository"
	// TwinRepository readies the owner's folder for the files of another vault's repository.
	// It reports whether it had to set a different one aside.
	TwinRepository wire.Call[Leased[Twin], bool] = "twin-repository"

	ListFiles   wire.Call[RepositoryFiles, []backend.File] = "list-files"
	ReadSpan    wire.Call[Span, wire.Bulk[Loss]]           = "read-span"
	SaveFile    wire.Call[wire.Bulk[NewFile], None]        = "save-file"
	RemoveFiles wire.Call[Leased[RepositoryFiles], None]   = "remove-files"
	FreeSpace   wire.Call[None, int64]                     = "free-space"
	// Room is the free space above the reserve.
	Room wire.Call[None, int64] = "room"

	Offhost     wire.Call[string, []ledger.Offhost] = "offhost"
	NoteOffhost wire.Call[OffhostNote, None]        = "note-offhost"
)
