// Package mirror makes a tree on disk equal to an origin, which may be a snapshot or another
// tree, by changing only what differs. A dry run is the same walk without the changes.
// Nothing depends on how an earlier run ended, so running again resumes. Linux only.
package mirror

// Kind says how an entry differs.
type Kind string

// The kinds of difference.
const (
	Added    Kind = "added"
	Removed  Kind = "removed"
	Modified Kind = "modified" // content, type, link target or hard links
	Metadata Kind = "metadata" // only owner, mode, time or attributes
)

// Change is one entry that differs.
type Change struct {
	Path  string // relative to the root, which is ""
	Kind  Kind
	Dir   bool
	Bytes int64 // added, removed or rewritten
}
