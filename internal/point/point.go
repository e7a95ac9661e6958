// Package point describes restore points: what one holds, and which are kept.
// docs/formats.md gives the layout.
package point

import (
	"cmp"
	"fmt"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/holdfast/holdfast/internal/facts"
	"github.com/holdfast/holdfast/internal/fault"
	"github.com/holdfast/holdfast/internal/mark"
	"github.com/holdfast/holdfast/internal/plan"
)

// The files of a restore point, beside its volumes.
const (
	ManifestFile = "holdfast/manifest.json"
	RenderedFile = "holdfast/rendered.json"
	ProjectDir   = "project"
	LayersDir    = "layers"
	// ImageFile is the one file of a snapshot that holds an image.
	ImageFile = "image.tar"
)

// Point is a restore point, as its snapshot's tags describe it.
type Point struct {
	ID   string    `json:"id"`
	Time time.Time `json:"time"`
	Name string    `json:"name,omitempty"`
	// Reason is the command that took it.
	Reason     string `json:"reason"`
	Generation uint64 `json:"generation"`
	// Incomplete is set if a volume was missing, replaced or emptied.
	Incomplete bool `json:"incomplete"`
	// Bytes is the size of its volumes.
	Bytes  int64    `json:"bytes"`
	Images []string `json:"images"`
	// Filled and Empty hold the ids of the sources that had files, and that had none.
	Filled []string `json:"-"`
	Empty  []string `json:"-"`
	// Set is zero but for a part of a stack.
	Set Set `json:"set,omitzero"`
	// Origin is set for a copy at a destination.
	Origin
}

// Set is the points that the parts of a stack took at one instant. Together they are one restore point.
type Set struct {
	ID string `json:"id"`
	// Parts is their number.
	Parts int `json:"parts"`
}

// Key is the id that users know the point by.
func (p Point) Key() string { return cmp.Or(p.Set.ID, p.ID) }

// Short is the id as it is shown.
func (p Point) Short() string { return p.Key()[:min(8, len(p.Key()))] }

const pointTag, imageTag = "holdfast", "saved-image="

// Tags returns the snapshot's tags.
func (p Point) Tags() []string {
	tags := []string{pointTag, "reason=" + p.Reason, fmt.Sprintf("generation=%d", p.Generation), fmt.Sprintf("bytes=%d", p.Bytes)}
	if p.Name != "" {
		tags = append(tags, "name="+p.Name)
	}
	if p.Set.ID != "" {
		tags = append(tags, "set="+p.Set.ID, fmt.Sprintf("parts=%d", p.Set.Parts))
	}
	if p.Incomplete {
		tags = append(tags, "incomplete")
	}
	for _, id := range p.Images {
		tags = append(tags, "image="+id)
	}
	for _, id := range p.Filled {
		tags = append(tags, "filled="+id)
	}
	for _, id := range p.Empty {
		tags = append(tags, "empty="+id)
	}
	return tags
}

// ImageTags returns the tags of a snapshot that holds an image.
func ImageTags(id string) []string { return []string{imageTag + id} }

// Catalog is what an owner's repository holds.
type Catalog struct {
	// Points are oldest first.
	Points []Point
	// Images maps a saved image's id to its snapshot.
	Images map[string]string
	// Damaged lists snapshots that cannot be read.
	Damaged []string
}

// Add notes a snapshot. Those that others made with restic are left out.
func (c *Catalog) Add(id string, at time.Time, tags []string) {
	p := Point{ID: id, Time: at, Origin: OriginOf(tags), Incomplete: slices.Contains(tags, "incomplete"), Images: []string{}}
	for _, tag := range tags {
		switch key, value, _ := strings.Cut(tag, "="); key + "=" {
		case "reason=":
			p.Reason = value
		case "name=":
			p.Name = value
		case "set=":
			p.Set.ID = value
		case "parts=":
			p.Set.Parts, _ = strconv.Atoi(value)
		case "generation=":
			p.Generation, _ = strconv.ParseUint(value, 10, 64)
		case "bytes=":
			p.Bytes, _ = strconv.ParseInt(value, 10, 64)
		case "image=":
			p.Images = append(p.Images, value)
		case "filled=":
			p.Filled = append(p.Filled, value)
		case "empty=":
			p.Empty = append(p.Empty, value)
		case imageTag:
			if c.Images == nil {
				c.Images = map[string]string{}
			}
			c.Images[value] = id
		}
	}
	if slices.Contains(tags, pointTag) {
		c.Points = append(c.Points, p)
	}
}

// Newest returns the newest point, a complete one if there is any, or nil.
func (c Catalog) Newest() *Point {
	for i, p := range slices.Backward(c.Points) {
		if !p.Incomplete {
			return &c.Points[i]
		}
	}
	if len(c.Points) == 0 {
		return nil
	}
	return &c.Points[len(c.Points)-1]
}

// Find returns the point with a name, or with an id that begins with text.
func (c Catalog) Find(text string) (Point, error) {
	const shortest = 4
	var found []Point
	for _, p := range c.Points {
		if p.Name == text && text != "" {
			return p, nil
		} else if len(text) >= shortest && (strings.HasPrefix(p.ID, text) || strings.HasPrefix(p.Set.ID, text)) {
			found = append(found, p)
		}
	}
	if len(found) == 0 {
		return Point{}, fault.Inputf("there is no restore point %q; `holdfast snapshots` lists those that there are", text)
	} else if len(found) > 1 {
		return Point{}, fault.Inputf("%d restore points begin with %q; give more of the id", len(found), text)
	}
	return found[0], nil
}

// CheckName holds a point's name to what a restic tag can carry.
func CheckName(name string) error {
	if len(name) > 64 || plan.CheckVolumeName(name+"x") != nil {
		return fault.Inputf("%q is not a valid name: use up to 64 letters, digits, '_', '.' or '-', and begin with a letter or digit", name)
	}
	return nil
}

// ManifestVersion is the format of the manifests that are written.
const ManifestVersion = 1

// Manifest says what a restore point holds.
type Manifest struct {
	Version int
	// Plan is the generation that was running. It is checked again when read.
	Plan *plan.Plan
	// Services lists those that had containers, and Running those that ran.
	Services, Running []string
	Volumes           []Volume
	// Digests maps an image's id to its names in registries.
	Digests map[string][]string
	Layers  []Layer
	// Partial lists the layers with a database that was over the budget.
	Partial []Layer
}

// Volume is one volume in a point.
type Volume struct {
	plan.Volume
	Type    mark.Type
	Content facts.Content
	// Broken is set if it was not as enrolled, and so is restored only by name.
	Broken bool

	// folder is set once Source is no longer what it was stored under.
	folder string
}

// Name is the volume's folder in the snapshot.
func (v Volume) Name() string { return cmp.Or(v.folder, FolderOf(v.Source)) }

// FolderOf names a source's folder in a snapshot.
func FolderOf(source plan.Source) string {
	if source.Kind == plan.KindVolume {
		return source.Name
	}
	// No volume's name has a plus sign.
	base := []rune(path.Base(source.Name))
	return fmt.Sprintf("%s+%.8s", string(base[:min(len(base), 48)]), source.ID())
}

// Layer is what one container had written outside its mounts.
type Layer struct {
	Service string
	Replica int
}

// File is the tar's path in the snapshot.
func (l Layer) File() string { return fmt.Sprintf("%s/%s-%d.tar", LayersDir, l.Service, l.Replica) }

// Validate checks a manifest that was read.
func (m Manifest) Validate() error {
	if m.Version != ManifestVersion || m.Plan == nil {
		return fmt.Errorf("the restore point has format %d, and this Holdfast knows %d", m.Version, ManifestVersion)
	}
	err := m.Plan.Validate()
	for _, v := range m.Volumes {
		err = cmp.Or(err, v.Source.Validate())
	}
	return err
}
