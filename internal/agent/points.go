package agent

import (
	"fmt"

	"github.com/holdfast/holdfast/internal/archive"
	"github.com/holdfast/holdfast/internal/plan"
	"github.com/holdfast/holdfast/internal/point"
	"github.com/holdfast/holdfast/internal/repo"
	"github.com/holdfast/holdfast/internal/wire"
)

// The files of an owner's restore points, in its folder of the vault.
const (
	RepositoryDir = "repository"
	PasswordFile  = "password"
)

// Tree is a source as a capture or a restore sees it.
type Tree struct {
	Source plan.Source
	// Name is its folder in the snapshot.
	Name string
	// Spare lists paths in it that are neither captured nor touched.
	Spare []string
	// Small leaves it out of a capture unless it is small.
	Small bool
}

// CaptureRequest opens a capture. One is open at a time.
type CaptureRequest struct {
	Trees []Tree
	// Waiting is set if the app waits for the commit as well as the last pass.
	Waiting bool
	// Frozen is set if some writers wait for the last pass alone.
	Frozen bool
	// Hurry puts compression off until the capture is closed, by when the app is to run again.
	Hurry bool
}

// Prospect is what a capture is likely to need, and what there is.
type Prospect struct {
	Needs, Room int64
	// Skipped lists the trees that were not small.
	Skipped []plan.Source
}

// Pass is the result of a capture's last pass.
type Pass struct {
	Bytes int64
	// Disturbed holds paths, each beginning with its tree's name, that changed during it.
	Disturbed []string
}

// File is a file to add to a point.
type File struct {
	Path string
	Data []byte
}

// Committed is a new point, and the bytes that it added.
type Committed struct {
	Point point.Point
	Added int64
}

// Stored names a file in one of a project's snapshots.
type Stored struct {
	Project, Snapshot, Path string
}

// Chunk is a piece of a stream. An empty one ends it.
type Chunk struct {
	Data []byte
	// Abort ends it as failed.
	Abort bool
}

// Rewind is the restore of one tree.
type Rewind struct {
	Project, Snapshot string
	Tree              Tree
	// Path is a part of it; Into is a folder in the source to restore below.
	Path, Into string
	// Check reads all that the restore would need.
	Check bool
	// Absent previews a restore into nothing, for a source that is yet to be made.
	Absent bool
	// Foreign is set if the source is another owner's than the snapshot, and Like
	// if some source that is mounted may have blocks to share with it.
	Foreign bool
	Like    *plan.Source
	// Unused is set if nothing runs on the source between this agent's restores of it, so that each can build on the last.
	Unused bool
}

// Disk is the file system that a source is on.
type Disk struct {
	Device uint64
	Free   int64
}

// Comparison asks what happened since a snapshot: up to another, or else up to the live tree.
type Comparison struct {
	Project, From, To string
	Tree              Tree
	Limit             int
}

// Cleanup forgets snapshots and frees their space.
type Cleanup struct {
	Forget []string
	// Lazy frees space only once that is worth the time.
	Lazy bool
}

// Space is the size of a repository, and what a cleanup freed.
type Space struct{ Size, Freed int64 }

// Damage is what a verification found in one snapshot.
type Damage struct {
	Snapshot string
	Paths    []string
	Total    int64
}

// Verification is the state of a repository.
type Verification struct {
	Bytes    int64
	Files    []string
	Affected []Damage
}

// Verified sums a report up.
func Verified(report repo.Report) Verification {
	v := Verification{Bytes: report.Bytes}
	for _, f := range report.Files {
		v.Files = append(v.Files, fmt.Sprintf("%s %.8s: %s", f.Kind, f.ID.String(), f.Problem))
	}
	for _, s := range report.Affected {
		v.Affected = append(v.Affected, Damage{Snapshot: s.Snapshot.ID.String(), Paths: s.Paths, Total: s.Total})
	}
	return v
}

// Writer is a container to hold still.
type Writer struct {
	Container string
	Pid       int
}

// The calls on restore points.
const (
	Catalog wire.Call[string, point.Catalog] = "catalog"

	OpenCapture  wire.Call[Leased[CaptureRequest], Prospect] = "open-capture"
	CaptureLive  wire.Call[None, None]                       = "capture-live"
	CaptureFiles wire.Call[[]File, None]                     = "capture-files"
	CaptureFinal wire.Call[None, Pass]                       = "capture-final"
	Commit       wire.Call[point.Point, Committed]           = "commit"
	// CloseCapture returns the bytes by which it has made the point smaller.
	CloseCapture wire.Call[None, int64] = "close-capture"

	// OpenImage begins a stream that Put feeds; OpenFile one that Get drains.
	OpenImage wire.Call[Leased[string], None] = "open-image"
	Put       wire.Call[Chunk, None]          = "put"
	OpenFile  wire.Call[Stored, None]         = "open-file"
	Get       wire.Call[None, Chunk]          = "get"

	Preview wire.Call[Rewind, archive.Changes]         = "preview"
	Restore wire.Call[Leased[Rewind], archive.Changes] = "restore"
	// DiskOf the zero source is the vault's.
	DiskOf wire.Call[plan.Source, Disk] = "disk-of"
	// Extract writes a snapshot's folder of plain files into a folder of a source.
	Extract wire.Call[Leased[Rewind], None]        = "extract"
	Compare wire.Call[Comparison, archive.Changes] = "compare"
	Clean   wire.Call[Leased[Cleanup], Space]      = "clean"
	// Verify reads all data if its value is true.
	Verify wire.Call[Leased[bool], Verification] = "verify"

	// PrepareFreeze returns the writers in which it sees no process.
	PrepareFreeze wire.Call[[]Writer, []string] = "prepare-freeze"
	Freeze        wire.Call[None, None]         = "freeze"
	// Thaw returns why the hold did not last, or "".
	Thaw wire.Call[None, string] = "thaw"
)
