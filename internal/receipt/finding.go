package receipt

import (
	"slices"
	"time"

	"github.com/holdfast/holdfast/internal/fault"
)

// Risk is how near a loss is.
type Risk string

// The risks.
const (
	High   Risk = "high"   // routine work loses it, or harm is already done
	Medium Risk = "medium" // one careless command loses it
	Low    Risk = "low"    // little is at stake, or the loss is unlikely
	None   Risk = "none"
)

// Rank grows with the risk.
func (r Risk) Rank() int { return slices.Index([]Risk{None, Low, Medium, High}, r) }

// Finding is one thing that doctor has to say, about one or more pieces of data.
type Finding struct {
	Risk Risk `json:"risk"`
	// Code is stable; docs/doctor.md lists them.
	Code    string  `json:"code"`
	Project string  `json:"project,omitempty"`
	Problem string  `json:"problem"`
	Data    []Datum `json:"data,omitempty"`
	// LostBy lists the everyday acts that would lose it.
	LostBy []string       `json:"lost_by,omitempty"`
	Fix    []fault.WayOut `json:"fix,omitempty"`
	// Copied is when the restore point that protects it was taken.
	Copied time.Time `json:"copied,omitzero"`
}

// The kinds of Datum, beside those of a source.
const (
	KindAnonymous = "anonymous"
	KindLayer     = "layer"
)

// Datum is one place that holds data.
type Datum struct {
	// Name is a volume, a host path, or SERVICE:/path in a writable layer.
	Name string `json:"name,omitempty"`
	Kind string `json:"kind"`
	// At is SERVICE:/path of its first mount.
	At string `json:"at,omitempty"`
	// State is planned, empty, absent or unreachable, if it has no files to count.
	State    string `json:"state,omitempty"`
	Bytes    int64  `json:"bytes"`
	AtLeast  bool   `json:"at_least,omitempty"`
	Database string `json:"database,omitempty"`
	// Created and LikelyOwner are given for an orphan.
	Created     time.Time `json:"created,omitzero"`
	LikelyOwner string    `json:"likely_owner,omitempty"`
}
