// Package sim is a ledger and an engine in memory, on which tests run the real
// enroll.Machine. It is not safe for concurrent use: a test interleaves clients
// through Client.Around.
package sim

import (
	"maps"

	"github.com/holdfast/holdfast/internal/enroll"
	"github.com/holdfast/holdfast/internal/facts"
	"github.com/holdfast/holdfast/internal/mark"
	"github.com/holdfast/holdfast/internal/plan"
	"github.com/holdfast/holdfast/store"
)

// Volume is the storage behind a name.
type Volume struct {
	// Root numbers its folder. No number is used twice.
	Root        uint64
	Label       string
	Marks       []string
	Unreachable bool
}

// Host is an engine and its vault.
type Host struct {
	Site    enroll.Site
	Fence   store.Fence
	Volumes map[plan.Source]*Volume
	// Records is what a reader sees, and Disk what outlasts a power loss.
	Records, Disk map[plan.Source]enroll.Record
	// SyncFails makes a write visible, not durable, and uncertain.
	SyncFails bool
	// Unmarkable is set if the file system has no extended attributes.
	Unmarkable bool

	roots uint64
}

// NewHost returns a host with no volumes and no records.
func NewHost() *Host {
	return &Host{
		Site:    enroll.Site{Engine: "engine", Vault: "vault"},
		Volumes: map[plan.Source]*Volume{},
		Records: map[plan.Source]enroll.Record{},
		Disk:    map[plan.Source]enroll.Record{},
	}
}

// Put places new storage behind a name, in place of any that is there.
func (h *Host) Put(source plan.Source, label string) {
	h.roots++
	h.Volumes[source] = &Volume{Root: h.roots, Label: label}
}

// Record returns the visible record of a source, or nil.
func (h *Host) Record(source plan.Source) *enroll.Record {
	if r, ok := h.Records[source]; ok {
		return &r
	}
	return nil
}

// Sight looks at a source.
func (h *Host) Sight(source plan.Source) enroll.Sighting {
	v := h.Volumes[source]
	switch {
	case v == nil:
		return enroll.Sighting{Survey: facts.Survey{Presence: facts.Absent}}
	case v.Unreachable:
		return enroll.Sighting{Survey: facts.Survey{Presence: facts.Unreachable, Problem: "no such device"}, Label: v.Label}
	}
	root := mark.Root{Type: mark.Folder, Marks: v.Marks, Inode: v.Root}
	return enroll.Sighting{Survey: facts.Survey{Presence: facts.Present, Root: root}, Label: v.Label}
}

// Sync makes every visible record durable.
func (h *Host) Sync() { h.Disk = maps.Clone(h.Records) }

// LosePower drops every write that is not durable.
func (h *Host) LosePower() { h.Records = maps.Clone(h.Disk) }

// Begin takes a new fence and syncs the records, as a command does first.
func (h *Host) Begin() *Client {
	h.Fence++
	h.Sync()
	return &Client{Around: func(_ Call, do func() error) error { return do() }, host: h, fence: h.Fence}
}
