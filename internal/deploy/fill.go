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
	"github.com/holdfast/holdfast/internal/receipt"
	"github.com/holdfast/holdfast/internal/session"
)

// originalOf returns the source that one of a clone's volumes is a copy of.
func (r *rollout) originalOf(v plan.Volume) (plan.Source, bool) {
	if !v.Origin.Unnamed() {
		source, copied := r.Branch.Originals[v.Source]
		return source, copied
	}
	for _, s := range r.Plan.Services {
		for _, m := range s.Mounts {
			if m.Source != v.Source || m.Lender != "" {
				continue
			}
			if theirs := r.Clone.Original.Counterpart(s.Name, m); theirs != nil {
				return theirs.Source, true
			}
		}
	}
	return plan.Source{}, false
}

// chooseFills finds what each of a clone's new volumes starts with.
func (r *rollout) chooseFills(ctx context.Context) error {
	c := r.Clone
	if c == nil || r.rewind != nil {
		return nil
	}
	for _, v := range r.Plan.Volumes {
		if rel, own := plan.Below(r.Copies(), v.Backing); own && v.Class == plan.Input && c.Surveys[plan.Bound("/"+rel)].Root.Type == mark.File {
			c.Files = append(c.Files, v.Source)
		}
		from, copied := r.originalOf(v)
		if !copied || !c.Anew && !r.unfilled(v) || slices.Contains(c.Renewed, from) {
			continue
		}
		if !c.Anew && c.Stored == nil && r.World.View.Book(c.From) != nil {
			if err := r.findOriginalPoint(ctx); err != nil {
				return err
			}
		}
		f := session.Fill{To: v.Source, From: from, File: c.Surveys[from].Root.Type == mark.File}
		_, exists := r.Host.Volumes[from.Name]
		record := r.World.View.Book(c.From).Record(from)
		if f.Stored = c.StoredVolume(cmp.Or(c.Followed[from], from)); f.Stored != nil {
			f.File, r.Out.Cloned = f.Stored.Type == mark.File, &c.Stored.Point
		} else if record.Live() && record.Volume.Class.Durable() {
			r.Note("%s is not in the restore point, so the clone's starts empty", from)
			continue
		} else if !exists && c.Surveys[from].Presence != facts.Present {
			continue
		}
		if c.Fills = append(c.Fills, f); v.Origin == plan.Bind && !slices.Contains(r.MakeFolders, v.Source) {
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
	record, seen := r.Book().Record(v.Source), r.World.Surveys[plan.Place{Source: v.Source}]
	if record == nil {
		return v.Class.Guarded() && !seen.Content.Files // inside another copy it has the clone's own data
	}
	return record.Live() && len(record.Uses) == 0 && (!seen.Content.Files || r.Book().Current().Volume(v.Source) != nil)
}

// fillInner adds the binds that main has inside a copied one, and that the clone
// does not mount by themselves. A restore point holds them apart from it.
func (r *rollout) fillInner() {
	c := r.Clone
	for _, outer := range c.Fills {
		if outer.Stored == nil || outer.To.Kind != plan.KindBind {
			continue
		}
		for i, inner := range c.Stored.Manifest.Volumes {
			for _, rel := range session.Below(outer.Stored.Volume, []string{inner.Backing}) {
				to := plan.Bound(path.Join(outer.To.Name, rel))
				if inner.Class.Durable() && !inner.Broken && r.Plan.Volume(to) == nil && !slices.ContainsFunc(c.Fills, func(f session.Fill) bool { return f.To == to }) {
					c.Fills = append(c.Fills, session.Fill{To: to, From: inner.Source, Stored: &c.Stored.Manifest.Volumes[i], File: inner.Type == mark.File})
					r.MakeFolders = append(r.MakeFolders, to)
				}
			}
		}
	}
}

// spareInner keeps each copied bind's fill off the other volumes in it.
func (r *rollout) spareInner() {
	c := r.Clone
	var paths []string
	for _, v := range r.Plan.Volumes {
		if v.Class != plan.Input { // an input is only a view of the copy around it
			paths = append(paths, v.Backing)
		}
	}
	for _, f := range c.Fills {
		paths = append(paths, f.To.Name)
	}
	for i, f := range c.Fills {
		if f.To.Kind == plan.KindBind {
			c.Fills[i].Spare = session.Below(plan.Volume{Backing: f.To.Name}, paths)
		}
	}
}

// fillClone copies the data in. The volumes are closed meanwhile, and emptied again if it does not finish.
func (r *rollout) fillClone(ctx context.Context) error {
	if r.Clone == nil || len(r.Clone.Fills) == 0 {
		return nil
	}
	need, works := r.Need(host.Write), map[plan.Source][]enroll.Work{}
	for _, f := range r.Clone.Fills {
		need.Sources[f.To], works[f.To] = host.Write, []enroll.Work{{Kind: enroll.Filling}}
	}
	r.Clone.AddOriginals(need, r.Host)
	worker, err := r.Host.Worker(ctx, need)
	if err != nil {
		return err
	}
	if err := r.checkRoomForClone(ctx, worker, r.Clone.Fills[0].To); err != nil {
		return tooLate(err)
	}
	if err := r.addWork(ctx, works); err != nil {
		return err
	}
	if err := r.AdmitCurrent(ctx); err != nil {
		return err
	}
	for _, f := range r.Clone.Fills {
		if err := r.fillOne(ctx, worker, f); err != nil {
			return fmt.Errorf("clone %s: %w", f.From, err)
		}
	}
	r.Report.Step("cloned")
	return nil
}

// checkRoomForClone keeps a clone from filling the disk that main lives on. It counts on no reflink.
func (r *rollout) checkRoomForClone(ctx context.Context, worker *host.Worker, at plan.Source) error {
	c := r.Clone
	if c.Stored == nil {
		return nil
	}
	disk, err := agent.DiskOf.On(ctx, worker.Client, at)
	if err != nil {
		return err
	}
	const spareShare = 4
	if needs := c.Stored.Point.Bytes + c.Stored.Point.Bytes/spareShare; c.Anew && needs > disk.Free {
		return fault.Refuse(fault.Refusal{
			Code: fault.NoSpace, Subject: r.Name, Cause: "a clone does not fit on the engine's disk without crowding it",
			Expected: "room for about " + receipt.Size(needs), Found: receipt.Size(disk.Free) + " free", WaysOut: []fault.WayOut{{When: "Once there is room", Again: []string{}}},
		})
	}
	return nil
}

func (r *rollout) fillOne(ctx context.Context, worker *host.Worker, f session.Fill) (err error) {
	progress := r.Watch("Cloning " + f.From.Name)
	switch {
	case !worker.Has(f.To), f.Stored == nil && !worker.Has(f.From):
		return errors.New("it cannot be mounted")
	case f.Stored == nil:
		// What Holdfast and the engine keep inside a bind is no part of it.
		spare := slices.Concat(f.Spare, session.Below(plan.Volume{Backing: f.From.Name}, []string{r.Host.VaultPath(), r.Host.Info.DataRoot}))
		_, err = agent.Copy.Watched(ctx, worker.Client, agent.Under(r.Lease, agent.Move{From: plan.Place{Source: f.From}, To: plan.Place{Source: f.To}, Spare: spare}), progress)
	default:
		request := r.Clone.Request(f)
		if worker.Has(f.From) {
			request.Like = &f.From
		}
		_, err = agent.Restore.Watched(ctx, worker.Client, agent.Under(r.Lease, request), progress)
	}
	return err
}
