// Package archive moves file trees into and out of a repository, exactly.
//
// A Capture takes several sources at one instant, and stops their writers only for its Final
// phase. Restore and Copy make a tree on disk equal to a stored one or to another.
// docs/repository.md explains why no change is missed.
//
// What touches files on disk exists only on Linux, and expects to run as root with /proc mounted.
// Progress callbacks may be nil. They are called one at a time, from any goroutine.
package archive

import (
	"errors"
	"time"

	"github.com/holdfast/holdfast/internal/archive/mirror"
	"github.com/holdfast/holdfast/internal/repo"
)

// VolumesDir is the directory of a snapshot that holds its sources, each under its name.
const VolumesDir = "volumes"

// ErrChanged means that Copy's source changed while it was being copied.
var ErrChanged = errors.New("the source changed during the copy")

// Progress says how far an operation is. Totals are 0 until they are known.
type Progress = repo.Progress

// Source is a directory or a single file, and its name in a snapshot.
type Source struct {
	Name    string   // a file name: no "/"
	Path    string   // where it is on disk
	Exclude []string // relative paths that are neither captured nor touched by a restore
	// CacheKey tells apart trees on disk that share a Name. A wrong one costs only time.
	CacheKey string
}

func (s *Source) cacheKey() string { return s.Name + "/" + s.CacheKey }

// CaptureOptions tunes a Capture.
type CaptureOptions struct {
	// WorkDir is a private folder for caches and spools, made if absent. It may be emptied at any
	// time when no operation runs. Reflinks need it to be on the sources' file system.
	WorkDir string
	// NoReflink makes Final look for changed blocks even where it could clone files. That lengthens
	// Final and shortens Commit, which is better when the application waits for both.
	NoReflink bool
	// NoStash makes Final store changed blocks at once, rather than set them aside for Commit. That
	// is the least work in all, and best when nothing resumes between the two.
	NoStash bool
	// Hurry lets Final and Commit put off compression, as repo.Writer.Hurry does.
	Hurry bool
	// Settle is how old a file's last change must be for its times to be trusted. 0 means 2 s.
	Settle   time.Duration
	Progress func(Progress)
}

// Pass is what a phase of a capture did.
type Pass struct {
	Files, Bytes         int64 // in the sources
	ReadFiles, ReadBytes int64 // that had to be read
	NewBytes             int64 // in chunks that their files did not have before
	StoredBytes          int64 // added to the repository
	Cloned               int64 // files reflinked
	Rounds               int
	Elapsed              time.Duration
	// Untimed names the sources whose file system's times cannot be trusted, and which every
	// phase therefore reads in full.
	Untimed []string
	// Disturbed holds some of the paths, each starting with its source's name, that changed during
	// Final. If there are any, a writer was running and the capture is not of one instant.
	Disturbed []string
}

// Estimate is what a capture would have to deal with.
type Estimate struct {
	Files, Bytes int64 // in the sources
	// ChangedFiles and ChangedBytes count whole files that may have changed, less their holes.
	// ChangedBytes is therefore about the most that a capture could add.
	ChangedFiles, ChangedBytes int64
	// LikelyBytes is what samples of those files suggest that it will add.
	LikelyBytes int64
}

// RestoreOptions says what to restore, and how.
type RestoreOptions struct {
	Path string   // one path inside the source; "" for all of it
	Keep []string // relative paths to leave alone, like Source.Exclude
	// DryRun only reports what would change.
	DryRun bool
	// Check first reads all that the restore will need, so that damage refuses before any change.
	Check bool
	// WorkDir is CaptureOptions.WorkDir, or "". Its cache spares reading files that are unchanged.
	WorkDir string
	// Base, unless nil, spares reading the files that have not been touched since an earlier restore.
	Base     *Baseline
	Limit    int // of Changes.List; 0 means 100
	Progress func(Progress)
}

// Baseline says that a target was equal to a snapshot at a time. It is trusted for each file whose
// ctime is no later, so it is only for targets that no program has had mapped since.
type Baseline struct {
	Snapshot repo.ID
	At       time.Time
}

// CopyOptions tunes Copy.
type CopyOptions struct {
	Exclude  []string // relative paths that are neither copied nor touched in the destination
	Progress func(Progress)
}

// Change is one entry that differs. Its Path is relative to the root of what was compared.
type Change = mirror.Change

// The kinds of Change.
const (
	Added    = mirror.Added
	Removed  = mirror.Removed
	Modified = mirror.Modified
	Metadata = mirror.Metadata
)

// Count is a number of entries, and of their bytes.
type Count struct{ Entries, Bytes int64 }

// Changes is how two trees differ.
type Changes struct {
	// List holds the first changes by path. Directories that differ only in metadata, as nearly
	// all with a changed entry do, are counted but not listed.
	List                               []Change
	Unlisted                           int64 // changes that List had no room for
	Added, Removed, Modified, Metadata Count
	// Growth is about how much more of the disk the target takes afterwards. Only a dry run sets it.
	Growth int64
}

// None reports whether the trees are equal.
func (c *Changes) None() bool {
	return c.Added.Entries+c.Removed.Entries+c.Modified.Entries+c.Metadata.Entries == 0
}
