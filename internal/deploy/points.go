package deploy

import (
	"cmp"
	"context"
	"fmt"
	"path"
	"slices"

	"github.com/holdfast/holdfast/internal/agent"
	"github.com/holdfast/holdfast/internal/archive"
	"github.com/holdfast/holdfast/internal/decide"
	"github.com/holdfast/holdfast/internal/fault"
	"github.com/holdfast/holdfast/internal/host"
	"github.com/holdfast/holdfast/internal/plan"
	"github.com/holdfast/holdfast/internal/point"
	"github.com/holdfast/holdfast/internal/receipt"
)

// findManaged is find, for a command that needs a deployed project.
func (s *session) findManaged(ctx context.Context) error {
	if err := s.find(ctx); err != nil {
		return err
	}
	return s.checkManaged()
}

func (s *session) checkManaged() error {
	if err := s.admit(decide.Deploy); err != nil {
		return err
	}
	if book := s.book(); !book.Managed() || book.Plan == nil && !book.Unsettled() {
		return s.unmanaged()
	}
	return nil
}

func (s *session) unmanaged() error {
	return fault.Refuse(fault.Refusal{
		Code: fault.NotEnrolled, Subject: s.name, Cause: fmt.Sprintf("Holdfast does not manage project %s on this engine", s.name),
		WaysOut: []fault.WayOut{fault.Run("If plain Compose has been running it", "adopt"), fault.Run("If it is new", "up")},
	})
}

// findPoints is find, for a command that only reads restore points.
func (s *session) findPoints(ctx context.Context) (point.Catalog, error) {
	if err := s.find(ctx); err != nil {
		return point.Catalog{}, err
	} else if s.book() == nil && !s.stranded() {
		return point.Catalog{}, cmp.Or(s.admit(decide.Deploy), s.unmanaged())
	}
	return s.catalog(ctx)
}

// Snapshots lists the restore points.
func Snapshots(ctx context.Context, o Options) (*receipt.Receipt, error) {
	return run(ctx, o, "snapshots", func(s *session) error {
		catalog, err := s.findPoints(ctx)
		if err != nil {
			return err
		}
		folder := path.Join(s.host.VaultPath(), "owners", s.name)
		s.out.Points = append([]point.Point{}, catalog.Points...)
		s.out.Restic = fault.Shell("restic", "-r", path.Join(folder, agent.RepositoryDir), "--password-file", path.Join(folder, agent.PasswordFile), "snapshots")
		for _, id := range catalog.Damaged {
			s.note("snapshot %.8s cannot be read; `holdfast verify` says more", id)
		}
		return nil
	})
}

func describeChanges(volume string, c archive.Changes) receipt.Changes {
	entry := receipt.Changes{
		Volume: volume, Added: c.Added.Entries, Removed: c.Removed.Entries, Modified: c.Modified.Entries, Metadata: c.Metadata.Entries,
		Bytes: c.Added.Bytes + c.Modified.Bytes, Unlisted: c.Unlisted,
	}
	for _, change := range c.List {
		entry.Paths = append(entry.Paths, receipt.Change{Path: change.Path, Kind: string(change.Kind)})
	}
	return entry
}

// Diff shows what has happened to the data since a point: up to another, or up to now.
func Diff(ctx context.Context, o Options, from, to string, limit int) (*receipt.Receipt, error) {
	return run(ctx, o, "diff", func(s *session) error {
		catalog, err := s.findPoints(ctx)
		if err != nil {
			return err
		}
		older, err := s.openPoint(ctx, catalog, from)
		if err != nil {
			return err
		}
		s.out.Points, s.out.Changes = []point.Point{older.point}, []receipt.Changes{}
		comparison, volumes := agent.Comparison{Project: s.name, From: older.point.ID, Limit: limit}, older.manifest.Volumes
		need := host.Need{Vault: host.Read}
		if to == "" {
			need.Sources = host.Sources(host.Read, s.host.Existing(storedSources(volumes))...)
		} else if newer, err := s.openPoint(ctx, catalog, to); err != nil {
			return err
		} else {
			comparison.To, s.out.Points = newer.point.ID, append(s.out.Points, newer.point)
			volumes = append(volumes, decide.Filter(newer.manifest.Volumes, func(v point.Volume) bool {
				return !slices.ContainsFunc(volumes, func(other point.Volume) bool { return other.Name() == v.Name() })
			})...)
		}
		return s.compare(ctx, need, comparison, volumes)
	})
}

func storedSources(volumes []point.Volume) []plan.Source {
	var sources []plan.Source
	for _, v := range volumes {
		sources = append(sources, v.Source)
	}
	return sources
}

func (s *session) compare(ctx context.Context, need host.Need, c agent.Comparison, volumes []point.Volume) error {
	worker, err := s.host.Worker(ctx, need)
	if err != nil {
		return err
	}
	for _, v := range volumes {
		if c.To == "" && !worker.Has(v.Source) {
			s.note("%s is in the restore point, and is gone now", v.Source)
			continue
		}
		c.Tree = agent.Tree{Source: v.Source, Name: v.Name(), Spare: s.nested(v.Volume, s.liveVolumes())}
		changes, err := agent.Compare.Watched(ctx, worker.Client, c, s.watch("Comparing "+v.Source.Name))
		if err != nil {
			return fmt.Errorf("compare %s: %w", v.Source, err)
		}
		s.out.Changes = append(s.out.Changes, describeChanges(v.Source.Name, changes))
	}
	return nil
}
