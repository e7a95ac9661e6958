// Package facts holds what Holdfast observes on an engine, as plain values, so
// that the packages which decide need no Docker.
package facts

import (
	"fmt"
	"slices"
	"time"

	"github.com/holdfast/holdfast/internal/mark"
	"github.com/holdfast/holdfast/internal/plan"
)

// The labels that Holdfast puts on volumes and containers.
const (
	// LabelNonce makes a volume's creation exclusive and is half of its identity.
	LabelNonce = "holdfast.nonce"
	// LabelToken is on a guarded container.
	LabelToken = "holdfast.token"
	// LabelSettings holds the digest of a service's settings, as in its plan.
	LabelSettings = "holdfast.settings"
	// LabelRole marks Holdfast's own containers, volumes and images.
	LabelRole = "holdfast.role"
	// LabelOwner holds the project that a keeper serves.
	LabelOwner = "holdfast.project"
)

// PortLabel names the label that holds the SERVICE:PORT that a forwarder has behind one of its ports.
func PortLabel(port uint32, protocol string) string {
	return fmt.Sprintf("holdfast.port.%d/%s", port, protocol)
}

// Image is what a plan needs to know of an image.
type Image struct {
	ID          string
	Volumes     []string
	Env         map[string]string
	Healthcheck bool
	// Entrypoint and Cmd are the image's own.
	Entrypoint, Cmd []string
	// Digests name the image in the registries that it came from or went to.
	Digests []string
	Size    int64
	// Report is a sealed image's label, unchecked. Durable lists its paths, if it is valid.
	Report  string
	Durable []string
}

// Volume is a Docker volume.
type Volume struct {
	Name  string
	Nonce string
	// Options is as in plan.Volume.
	Options string
	// Device is the host folder behind a bind-backed volume.
	Device string
	// Project and Key are Compose's labels.
	Project string
	Key     string
	// Role is set on Holdfast's own volumes.
	Role string
	// Anonymous is set if Docker made up the name.
	Anonymous bool
	Created   time.Time
}

// Container is any container on the engine.
type Container struct {
	ID   string
	Name string
	// Project, Service, Replica, Folder and Config are Compose's labels.
	Project string
	Service string
	Replica int
	Folder  string
	Config  string
	// Files and EnvFiles are what Compose read to make it.
	Files, EnvFiles []string
	// OneOff is set for `compose run` and for hooks.
	OneOff   bool
	Image    string
	ImageID  string
	Token    string
	Settings string
	Role     string
	Owner    string
	// Running includes paused and restarting.
	Running    bool
	Restarting bool
	Paused     bool
	// Fresh is set if it was never started.
	Fresh bool
	// Ailing is set while its health check has not passed.
	Ailing   bool
	Mounts   []plan.Mount
	Networks []string
	Ports    []Port
	Created  time.Time
	Task     Task
}

// Port is a service's port, and where on the engine's host it is published.
type Port struct {
	Service  string `json:"service"`
	Target   uint16 `json:"target"`
	Protocol string `json:"protocol"`
	Address  string `json:"address"`
}

// Uses reports whether the container has the source mounted.
func (c Container) Uses(source plan.Source) bool {
	return slices.ContainsFunc(c.Mounts, func(m plan.Mount) bool { return m.Source == source })
}

// Writes reports whether the container can change the source: it has it
// mounted writable, or for a bind, a folder inside it.
func (c Container) Writes(source plan.Source) bool {
	return slices.ContainsFunc(c.Mounts, func(m plan.Mount) bool {
		inside := source.Kind == plan.KindBind && plan.Within(m.Source.Name, source.Name)
		return !m.ReadOnly && (m.Source == source || inside)
	})
}

// IDs returns the ids of containers.
func IDs(containers []Container) []string {
	ids := make([]string, len(containers))
	for i, c := range containers {
		ids[i] = c.ID
	}
	return ids
}

// Health is the verdict of a container's health check.
type Health string

// The verdicts.
const (
	Unchecked Health = ""
	Starting  Health = "starting"
	Healthy   Health = "healthy"
	Unhealthy Health = "unhealthy"
)

// State is a closer look at one container.
type State struct {
	Gone       bool
	Hostname   string
	Running    bool
	Restarting bool
	// Revives is set if its restart policy starts it again after a clean exit.
	Revives   bool
	ExitCode  int
	OOMKilled bool
	Health    Health
	// LastCheck is what the health check last printed.
	LastCheck string
	Pid       int
	Started   time.Time
	Finished  time.Time
}

// Content says what a place holds.
type Content struct {
	// Files is false if there is nothing but folders and sockets.
	Files bool
	// Database is the kind of database in it, if one was found.
	Database string
	// DatabasePath is the file that it was recognised by.
	DatabasePath string
}

// Presence tells missing storage from storage that could not be looked at.
type Presence string

// The answers of a survey.
const (
	Present     Presence = "present"
	Absent      Presence = "absent"
	Unreachable Presence = "unreachable"
)

// Survey is a look at a place, taken on the engine's host.
type Survey struct {
	Presence Presence
	// Problem says why it is unreachable.
	Problem string
	Root    mark.Root
	Content Content
	// Changed is when a place without files last lost or gained an entry.
	Changed time.Time
	// Named is set if a name in it holds the text that was Sought.
	Sought string
	Named  bool
	// Apart is set if a volume's folder is a link to, or a mount of, other storage.
	Apart bool
	// Large is set if it was measured and is over the budget for restore points.
	Large bool
	// Size is set if it was weighed.
	Size Size
	// OwnDisk is set if a bind lies on another file system than the host's root.
	OwnDisk bool
	// Site is its file system and its path in that, which no link on the way disguises.
	Site string
}

// Size is the space that files take.
type Size struct {
	Bytes int64
	// AtLeast is set if the count was cut short.
	AtLeast bool
}

// Question asks for a survey.
type Question struct {
	Place plan.Place
	// Known is what it last held. If that database is still there, no search is made.
	Known Content
	// Name is text to look for in file names.
	Name string
	// Measure asks whether it is over the budget for restore points.
	Measure bool
	// Weigh asks for its size, as far as a moment's work can tell.
	Weigh bool
}

// LayerFile is a file that a container wrote outside its mounts.
type LayerFile struct {
	Path     string
	Size     int64
	Database string
	// Root is the folder that holds the whole database.
	Root string
	// OwnFolder is set if the image has no files in Root, so that a volume
	// there would hide nothing.
	OwnFolder bool
	// Omitted is set if it did not fit the budget.
	Omitted bool
}

// Layer is what a container wrote outside its mounts, less plain noise.
type Layer struct {
	Files []LayerFile
	// Archive is a tar of the files that fit the budget.
	Archive []byte
	// Omitted counts the files that did not fit.
	Omitted int
}
