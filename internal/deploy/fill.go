package deploy

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path"
	"slices"

	"github.com/holdfast/holdfast/internal/agent"
	"github.com/holdfast/holdfast/internal/enroll"
	"github.com/holdfast/holdfast/internal/facts"
	"github.com/holdfast/holdfast/internal/fault"
	"github.com/holdfast/holdfast/internal/host"
	"github.com/holdfast/holdfast/internal/mark"
	"github.com/holdfast/holdfast/internal/plan"
	"github.com/holdfast/holdfast/internal/point"
)

// originalOf returns the source that one of a clone's volumes is a copy of.
func (r *rollout) originalOf(v plan.Volume) (plan.Source, bool) {
	if !v.Origin.Unnamed() {
		source, copied := r.branch.Originals[v.Source]
		return source, copied
	}
	for _, s := range r.Plan.Services {
		for _, m := range s.Mounts {
			if m.Source != v.Source || m.Lender != "" {
				continue
			}
			if theirs := r.clone.original.Counterpart(s.Name, m); theirs != nil {
				return theirs.Source, true
			}
		}
	}
	return plan.Source{}, false
}

// chooseFills finds what each of a clone's new volumes starts with.
func (r *rollout) chooseFills(ctx context.Context) error {
	c := r.clone
	if c == nil || r.rewind != nil {
		return nil
	}
	for _, v := range r.Plan.Volumes {
		if rel, own := plan.Below(r.copies(), v.Backing); own && v.Class == plan.Input && c.surveys[plan.Bound("/"+rel)].Root.Type == mark.File {
			c.files = append(c.files, v.Source)
		}
		from, copied := r.originalOf(v)
		if !copied || !c.anew && !r.unfilled(v) || slices.Contains(c.renewed, from) {
			continue
		}
		if !c.anew && c.stored == nil && r.world.View.Book(c.from) != nil {
			if err := r.openOriginalPoint(ctx); err != nil {
				return err
			}
		}
		f := fill{to: v.Source, from: from, file: c.surveys[from].Root.Type == mark.File}
		_, exists := r.host.Volumes[from.Name]
		record := r.world.View.Book(c.from).Record(from)
		if f.stored = c.storedVolume(cmp.Or(c.followed[from], from)); f.stored != nil {
			f.file, r.out.Cloned = f.stored.Type == mark.File, &c.stored.point
		} else if record.Live() && record.Volume.Class.Durable() {
			r.note("%s is not in the restore point, so the clone's starts empty", from)
			continue
		} else if !exists && c.surveys[from].Presence != facts.Present {
			continue
		}
		if c.fills = append(c.fills, f); v.Origin == plan.Bind && !slices.Contains(r.MakeFolders, v.Source) {
			r.MakeFolders = append(r.MakeFolders, v.Source)
		}
	}
	r.fillInner()
	r.spareInner()
	return nil
}

// unfilled reports whether a volume is new to a clone, or was left empty by a
// cloning that was cut short before any service had it.
func (r *rollout) unfilled(v plan.Volume) bool {
	record, seen := r.book().Record(v.Source), r.world.Surveys[plan.Place{Source: v.Source}]
	if record == nil {
		return v.Class.Guarded() && !seen.Content.Files // inside another copy it has the clone's own data
	}
	return record.Live() && len(record.Uses) == 0 && (!seen.Content.Files || r.book().Current().Volume(v.Source) != nil)
}

// fillInner adds the binds that main has inside a copied one, and that the clone
// does not mount by themselves. A restore point holds them apart from it.
func (r *rollout) fillInner() {
	c := r.clone
	for _, outer := range c.fills {
		if outer.stored == nil || outer.to.Kind != plan.KindBind {
			continue
		}
		for i, inner := range c.stored.manifest.Volumes {
			for _, rel := range below(outer.stored.Volume, []string{inner.Backing}) {
				to := plan.Bound(path.Join(outer.to.Name, rel))
				if inner.Class.Durable() && !inner.Broken && r.Plan.Volume(to) == nil && !slices.ContainsFunc(c.fills, func(f fill) bool { return f.to == to }) {
					c.fills = append(c.fills, fill{to: to, from: inner.Source, stored: &c.stored.manifest.Volumes[i], file: inner.Type == mark.File})
					r.MakeFolders = append(r.MakeFolders, to)
				}
			}
		}
	}
}

// spareInner keeps each copied bind's fill off the other volumes in it.
func (r *rollout) spareInner() {
	c := r.clone
	var paths []string
	for _, v := range r.Plan.Volumes {
		if v.Class != plan.Input { // an input is only a view of the copy around it
			paths = append(paths, v.Backing)
		}
	}
	for _, f := range c.fills {
		paths = append(paths, f.to.Name)
	}
	for i, f := range c.fills {
		if f.to.Kind == plan.KindBind {
			c.fills[i].spare = below(plan.Volume{Backing: f.to.Name}, paths)
		}
	}
}

func (c *clone) storedVolume(source plan.Source) *point.Volume {
	if c.stored != nil {
		for i, v := range c.stored.manifest.Volumes {
			if v.Source == source && !v.Broken {
				return &c.stored.manifest.Volumes[i]
			}
		}
	}
	return nil
}

// addOriginals has a worker mount, read-only, what a clone is filled from. The clone may be nil.
func (c *clone) addOriginals(need host.Need, h *host.Host) {
	for _, f := range cmp.Or(c, &clone{}).fills {
		if len(h.Existing([]plan.Source{f.from})) > 0 {
			need.Sources[f.from] = host.Read
		}
	}
}

// fillClone copies the data in. The volumes are closed meanwhile, and emptied again if it does not finish.
func (r *rollout) fillClone(ctx context.Context) error {
	if r.clone == nil || len(r.clone.fills) == 0 {
		return nil
	}
	need, works := r.need(host.Write), map[plan.Source][]enroll.Work{}
	for _, f := range r.clone.fills {
		need.Sources[f.to], works[f.to] = host.Write, []enroll.Work{{Kind: enroll.Filling}}
	}
	r.clone.addOriginals(need, r.host)
	worker, err := r.host.Worker(ctx, need)
	if err != nil {
		return err
	}
	if err := r.checkRoomForClone(ctx, worker, r.clone.fills[0].to); err != nil {
		return tooLate(err)
	}
	if err := r.addWork(ctx, works); err != nil {
		return err
	}
	if err := r.admitCurrent(ctx); err != nil {
		return err
	}
	for _, f := range r.clone.fills {
		if err := r.fillOne(ctx, worker, f); err != nil {
			return fmt.Errorf("clone %s: %w", f.from, err)
		}
	}
	r.Report.Step("cloned")
	return nil
}

// checkRoomForClone keeps a clone from filling the disk that main lives on. It counts on no reflink.
func (r *rollout) checkRoomForClone(ctx context.Context, worker *host.Worker, at plan.Source) error {
	c := r.clone
	if c.stored == nil {
		return nil
	}
	disk, err := agent.DiskOf.On(ctx, worker.Client, at)
	if err != nil {
		return err
	}
	const spareShare = 4
	if needs := c.stored.point.Bytes + c.stored.point.Bytes/spareShare; c.anew && needs > disk.Free {
		return fault.Refuse(fault.Refusal{
			Code: fault.NoSpace, Subject: r.name, Cause: "a clone does not fit on the engine's disk without crowding it",
			Expected: "room for about " + size(needs), Found: size(disk.Free) + " free", WaysOut: []fault.WayOut{{When: "Once there is room", Again: []string{}}},
		})
	}
	return nil
}

func (r *rollout) fillOne(ctx context.Context, worker *host.Worker, f fill) (err error) {
	progress := r.watch("Cloning " + f.from.Name)
	switch {
	case !worker.Has(f.to), f.stored == nil && !worker.Has(f.from):
		return errors.New("it cannot be mounted")
	case f.stored == nil:
		// What Holdfast and the engine keep inside a bind is no part of it.
		spare := slices.Concat(f.spare, below(plan.Volume{Backing: f.from.Name}, []string{r.host.VaultPath(), r.host.Info.DataRoot}))
		_, err = agent.Copy.Watched(ctx, worker.Client, agent.Under(r.lease, agent.Move{From: plan.Place{Source: f.from}, To: plan.Place{Source: f.to}, Spare: spare}), progress)
	default:
		request := r.clone.request(f)
		if worker.Has(f.from) {
			request.Like = &f.from
		}
		_, err = agent.Restore.Watched(ctx, worker.Client, agent.Under(r.lease, request), progress)
	}
	return err
}

func (c *clone) request(f fill) agent.Rewind {
	return agent.Rewind{Project: c.from, Snapshot: c.stored.point.ID, Foreign: true, Tree: agent.Tree{Source: f.to, Name: f.stored.Name(), Spare: f.spare}}
}
