package history

import (
	"context"
	"fmt"
	"path"
	"slices"

	"github.com/holdfast/holdfast/internal/agent"
	"github.com/holdfast/holdfast/internal/decide"
	"github.com/holdfast/holdfast/internal/fault"
	"github.com/holdfast/holdfast/internal/host"
	"github.com/holdfast/holdfast/internal/point"
	"github.com/holdfast/holdfast/internal/receipt"
	"github.com/holdfast/holdfast/internal/session"
)

// Snapshots lists the restore points.
func Snapshots(ctx context.Context, o session.Options) (*receipt.Receipt, error) {
	return run(ctx, o, "snapshots", func(s *command) error {
		catalog, err := s.FindPoints(ctx)
		if err != nil {
			return err
		}
		folder := path.Join(s.Host.VaultPath(), "owners", s.Name)
		s.Out.Points = append([]point.Point{}, catalog.Points...)
		s.Out.Restic = fault.Shell("restic", "-r", path.Join(folder, agent.RepositoryDir), "--password-file", path.Join(folder, agent.PasswordFile), "snapshots")
		for _, id := range catalog.Damaged {
			s.Note("snapshot %.8s cannot be read; `holdfast verify` says more", id)
		}
		return nil
	})
}

// Diff shows what has happened to the data since a point: up to another, or up to now.
func Diff(ctx context.Context, o session.Options, from, to string, limit int) (*receipt.Receipt, error) {
	return run(ctx, o, "diff", func(s *command) error {
		catalog, err := s.FindPoints(ctx)
		if err != nil {
			return err
		}
		older, err := s.OpenPoint(ctx, catalog, from)
		if err != nil {
			return err
		}
		s.Out.Points, s.Out.Changes = []point.Point{older.Point}, []receipt.Changes{}
		comparison, volumes := agent.Comparison{Project: s.Name, From: older.Point.ID, Limit: limit}, older.Manifest.Volumes
		need := host.Need{Vault: host.Read}
		if to == "" {
			need.Sources = host.Sources(host.Read, s.Host.Existing(session.StoredSources(volumes))...)
		} else if newer, err := s.OpenPoint(ctx, catalog, to); err != nil {
			return err
		} else {
			comparison.To, s.Out.Points = newer.Point.ID, append(s.Out.Points, newer.Point)
			volumes = append(volumes, decide.Filter(newer.Manifest.Volumes, func(v point.Volume) bool {
				return !slices.ContainsFunc(volumes, func(other point.Volume) bool { return other.Name() == v.Name() })
			})...)
		}
		return s.compare(ctx, need, comparison, volumes)
	})
}

func (s *command) compare(ctx context.Context, need host.Need, c agent.Comparison, volumes []point.Volume) error {
	worker, err := s.Host.Worker(ctx, need)
	if err != nil {
		return err
	}
	for _, v := range volumes {
		if c.To == "" && !worker.Has(v.Source) {
			s.Note("%s is in the restore point, and is gone now", v.Source)
			continue
		}
		c.Tree = agent.Tree{Source: v.Source, Name: v.Name(), Spare: s.Nested(v.Volume, s.LiveVolumes())}
		changes, err := agent.Compare.Watched(ctx, worker.Client, c, s.Watch("Comparing "+v.Source.Name))
		if err != nil {
			return fmt.Errorf("compare %s: %w", v.Source, err)
		}
		s.Out.Changes = append(s.Out.Changes, session.DescribeChanges(v.Source.Name, changes))
	}
	return nil
}
