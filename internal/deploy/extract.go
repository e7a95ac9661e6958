package deploy

import (
	"cmp"
	"context"
	"errors"
	"path"
	"slices"

	"github.com/holdfast/holdfast/internal/agent"
	"github.com/holdfast/holdfast/internal/archive"
	"github.com/holdfast/holdfast/internal/decide"
	"github.com/holdfast/holdfast/internal/facts"
	"github.com/holdfast/holdfast/internal/fault"
	"github.com/holdfast/holdfast/internal/host"
	"github.com/holdfast/holdfast/internal/plan"
	"github.com/holdfast/holdfast/internal/point"
	"github.com/holdfast/holdfast/internal/receipt"
	"github.com/holdfast/holdfast/internal/session"
	"github.com/holdfast/holdfast/store"
)

// extract restores into a folder, and leaves the project alone.
func (s *command) extract(ctx context.Context, what RewindOptions) error {
	target := plan.Bound(what.Target)
	// A folder that exists needs no worker of its own.
	catalog, err := s.LockPoints(ctx, decide.Deploy, session.Outfit{Volumes: []plan.Volume{{Source: target, Origin: plan.Bind, Class: plan.Data}}})
	if err != nil {
		return err
	}
	w, err := s.openRewind(ctx, catalog, what.Point)
	if err != nil {
		return err
	}
	volumes := w.Manifest.Volumes
	if len(what.Volumes) > 0 {
		volumes = nil
		for _, text := range what.Volumes {
			i := slices.IndexFunc(w.Manifest.Volumes, func(v point.Volume) bool { return decide.Names(text, v.Volume) })
			if i < 0 {
				return w.Lacks(text)
			}
			volumes = append(volumes, w.Manifest.Volumes[i])
		}
	}
	worker, err := s.Host.Require(ctx, s.Need(host.Make, target))
	if err != nil {
		return err
	}
	if seen, err := s.Host.Survey(ctx, []facts.Question{{Place: plan.Place{Source: target}}}); err != nil {
		return err
	} else if found := seen[plan.Place{Source: target}]; found.Content.Files || found.Presence != facts.Present || len(found.Root.Marks) > 0 {
		return fault.Inputf("%s is not an empty folder on the engine's host", what.Target)
	}
	request := agent.Rewind{Project: s.Name, Snapshot: w.Point.ID, Path: what.Path, Tree: agent.Tree{Source: target}}
	if err := s.previewExtract(ctx, worker, w, request, volumes); err != nil {
		return err
	}
	s.Out.Restored, s.Out.Changes = &w.Point, []receipt.Changes{}
	// The folder was empty, so damage need not be sought beforehand, which would read everything twice.
	if err = s.extractInto(ctx, worker, request, volumes, what); errors.Is(err, store.ErrCorrupt) {
		s.Out.Restored, s.Out.Changes = nil, nil
		return cmp.Or(agent.Empty.Do(ctx, worker.Client, agent.Under(s.Lease, plan.Place{Source: target})), session.ExplainDamage(w.Point, err))
	}
	return err
}

// previewExtract refuses a path that the point lacks, and data that does not fit.
func (s *command) previewExtract(ctx context.Context, worker *host.Worker, w *rewind, request agent.Rewind, volumes []point.Volume) error {
	// Small files take more than their size: a block and an inode each.
	const ample, perByte = 16 << 30, 8
	disk, err := agent.DiskOf.On(ctx, worker.Client, request.Tree.Source)
	if err != nil || request.Path == "" && disk.Free > ample+perByte*w.Point.Bytes {
		return err
	}
	for _, v := range volumes {
		request.Tree.Name, request.Absent = v.Name(), true
		if _, err := s.rehearse(ctx, worker, w, request, v.Source); err != nil {
			return err
		}
	}
	return checkRoom(ctx, worker, w.growths)
}

func (s *command) extractInto(ctx context.Context, worker *host.Worker, request agent.Rewind, volumes []point.Volume, what RewindOptions) error {
	for _, v := range volumes {
		if request.Tree.Name = v.Name(); len(what.Volumes) != 1 {
			request.Into = path.Join(archive.VolumesDir, v.Name())
		}
		changes, err := agent.Restore.Watched(ctx, worker.Client, agent.Under(s.Lease, request), s.Watch("Restoring "+v.Source.Name))
		if err != nil {
			return err
		}
		entry := session.DescribeChanges(path.Join(what.Target, request.Into), changes)
		entry.Paths, entry.Unlisted = nil, 0
		s.Out.Changes = append(s.Out.Changes, entry)
	}
	for _, dir := range []string{point.ProjectDir, point.LayersDir} {
		if request.Path = dir; len(what.Volumes) == 0 {
			if err := agent.Extract.Do(ctx, worker.Client, agent.Under(s.Lease, request)); err != nil {
				return err
			}
		}
	}
	return nil
}
