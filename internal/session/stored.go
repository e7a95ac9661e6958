package session

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/holdfast/holdfast/internal/agent"
	"github.com/holdfast/holdfast/internal/archive"
	"github.com/holdfast/holdfast/internal/fault"
	"github.com/holdfast/holdfast/internal/plan"
	"github.com/holdfast/holdfast/internal/point"
	"github.com/holdfast/holdfast/internal/receipt"
	"github.com/holdfast/holdfast/store"
)

// download reads one file of a snapshot.
type download struct {
	ctx  context.Context
	s    *Session
	rest []byte
}

// Download opens one file of a snapshot.
func (s *Session) Download(ctx context.Context, snapshot, path string) (io.Reader, error) {
	err := agent.OpenFile.Do(ctx, s.Vault.Client, agent.Stored{Project: s.ownerName(), Snapshot: snapshot, Path: path})
	return &download{ctx: ctx, s: s}, err
}

func (d *download) Read(p []byte) (int, error) {
	if len(d.rest) == 0 {
		chunk, err := agent.Get.On(d.ctx, d.s.Vault.Client, agent.None{})
		if d.rest = chunk.Data; len(d.rest) == 0 {
			return 0, cmp.Or(err, io.EOF)
		}
	}
	n := copy(p, d.rest)
	d.rest = d.rest[n:]
	return n, nil
}

// ReadStored reads one whole.
func (s *Session) ReadStored(ctx context.Context, snapshot, path string) ([]byte, error) {
	file, err := s.Download(ctx, snapshot, path)
	if err != nil {
		return nil, err
	}
	return io.ReadAll(file)
}

// DescribeChanges returns a volume's entry in a receipt.
func DescribeChanges(volume string, c archive.Changes) receipt.Changes {
	entry := receipt.Changes{
		Volume: volume, Added: c.Added.Entries, Removed: c.Removed.Entries, Modified: c.Modified.Entries, Metadata: c.Metadata.Entries,
		Bytes: c.Added.Bytes + c.Modified.Bytes, Unlisted: c.Unlisted,
	}
	for _, change := range c.List {
		entry.Paths = append(entry.Paths, receipt.Change{Path: change.Path, Kind: string(change.Kind)})
	}
	return entry
}

// StoredSources lists the volumes' sources.
func StoredSources(volumes []point.Volume) []plan.Source {
	var sources []plan.Source
	for _, v := range volumes {
		sources = append(sources, v.Source)
	}
	return sources
}

// Stored is a restore point that has been opened.
type Stored struct {
	Point    point.Point
	Manifest point.Manifest
	// Renamed holds the sources that have had a new name since.
	Renamed map[plan.Source]plan.Source
}

// Holds reports whether the point has a source.
func (w *Stored) Holds(source plan.Source) bool {
	return slices.Contains(StoredSources(w.Manifest.Volumes), source)
}

// OpenPoint reads a point's manifest. An empty name means the newest.
func (s *Session) OpenPoint(ctx context.Context, catalog point.Catalog, name string) (*Stored, error) {
	w := &Stored{}
	var err error
	if newest := catalog.Newest(); name != "" {
		w.Point, err = catalog.Find(name)
	} else if newest == nil {
		err = fault.Inputf("project %s has no restore point", s.Name)
	} else if w.Point = *newest; len(catalog.Damaged) > 0 {
		// The one that cannot be read may be the newest.
		err = damaged(fmt.Sprintf("%.8s", catalog.Damaged[0]), errors.New("a snapshot that cannot be read, and may be the newest"))
	}
	if err != nil {
		return nil, err
	}
	text, err := s.ReadStored(ctx, w.Point.ID, point.ManifestFile)
	if err != nil {
		return nil, ExplainDamage(w.Point, err)
	}
	if err := json.Unmarshal(text, &w.Manifest); err != nil {
		return nil, damaged(w.Point.Short(), err)
	}
	if err := w.Manifest.Validate(); err != nil {
		return nil, err
	}
	w.Renamed = w.Manifest.Follow(s.Name, s.Book().Current())
	return w, nil
}

// ExplainDamage makes a refusal of an error that says that a point is damaged.
func ExplainDamage(p point.Point, err error) error {
	if errors.Is(err, store.ErrCorrupt) {
		return damaged(p.Short(), err)
	}
	return err
}

func damaged(id string, err error) error {
	return fault.Refuse(fault.Refusal{
		Code: fault.Damaged, Subject: id, Cause: fmt.Sprintf("restore point %s is damaged", id), Expected: "data that passes its checks", Found: err.Error(),
		WaysOut: []fault.WayOut{fault.Run("To see which points are whole, and name one of those", "verify")},
	})
}

// Lacks is the error for a volume that the user named, and that the point does not hold.
func (w *Stored) Lacks(name string) error {
	held := []string{}
	for _, v := range w.Manifest.Volumes {
		held = append(held, v.Source.Name)
	}
	return &fault.Failure{
		Err: fault.Inputf("restore point %s does not hold %s; it has %s", w.Point.Short(), name, cmp.Or(strings.Join(held, ", "), "no volume")),
		WaysOut: []fault.WayOut{
			fault.Run("To find another point, and name that after `restore`", "snapshots"),
			fault.Run("If it is in none, to see the other ways on", "status"),
		},
	}
}
