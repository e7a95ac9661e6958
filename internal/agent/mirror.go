package agent

import (
	"github.com/holdfast/holdfast/internal/repo/backend"
	"github.com/holdfast/holdfast/internal/wire"
)

// Password stands for the file beside a repository, among the kinds of file in it.
const Password backend.Kind = "password"

// MirrorOrder lists the kinds of file that make a repository. Copied in this
// order, no file is there before all that it refers to.
var MirrorOrder = []backend.Kind{Password, backend.Key, backend.Config, backend.Pack, backend.Index, backend.Damage, backend.Snapshot}

// RepositoryFile names one file of an owner's repository.
type RepositoryFile struct {
	Kind backend.Kind
	Name string
}

// Inventory is what an owner's repository is made of.
type Inventory struct {
	// Sizes has every file, and Digests those whose names do not stand for their contents.
	Sizes   map[RepositoryFile]int64
	Digests map[backend.Kind]string
	// Room is how much may be added.
	Room int64
}

// Mirrored is a file with its contents.
type Mirrored struct {
	RepositoryFile
	Data []byte
}

// The calls that copy a repository between vaults as it is, with no need to decrypt it.
const (
	ListRepository  wire.Call[Leased[None], Inventory]        = "list-repository"
	ReadRepository  wire.Call[Leased[RepositoryFile], []byte] = "read-repository"
	WriteRepository wire.Call[Leased[Mirrored], None]         = "write-repository"
	// ShelveRepository moves the repository aside, to make way for another.
	ShelveRepository wire.Call[Leased[None], None] = "shelve-repository"
)
