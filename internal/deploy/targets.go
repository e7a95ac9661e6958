package deploy

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path"
	"slices"

	"github.com/holdfast/holdfast/internal/agent"
	"github.com/holdfast/holdfast/internal/archive"
	"github.com/holdfast/holdfast/internal/decide"
	"github.com/holdfast/holdfast/internal/enroll"
	"github.com/holdfast/holdfast/internal/fault"
	"github.com/holdfast/holdfast/internal/git"
	"github.com/holdfast/holdfast/internal/host"
	"github.com/holdfast/holdfast/internal/mark"
	"github.com/holdfast/holdfast/internal/plan"
	"github.com/holdfast/holdfast/internal/point"
	"github.com/holdfast/holdfast/internal/receipt"
	"github.com/holdfast/holdfast/internal/session"
	"github.com/holdfast/holdfast/internal/sniff"
	"github.com/holdfast/holdfast/store"
)

// destination returns the volume that a stored one goes back into. After a
// rename, that is the one with the same key, or at the same path of a service.
func (r *rollout) destination(stored point.Volume, whole bool) *plan.Volume {
	then, now := r.rewind.Manifest.Plan, r.Book().Plan
	if whole {
		return then.Volume(stored.Source)
	} else if v := now.Volume(stored.Source); v != nil {
		return v
	}
	for _, s := range then.Services {
		for _, m := range s.Mounts {
			if current := now.Service(s.Name); m.Source == stored.Source && current != nil && m.Subpath == "" {
				if place, ok := plan.Resolve(current.MountsOf(max(1, m.Replica)), m.Target); ok && place.Path == "" {
					return now.Volume(place.Source)
				}
			}
		}
	}
	return nil
}

// around returns the bind through which services reach a stored one that they have no mount for, or nil.
func (r *rollout) around(stored point.Volume, whole bool) *plan.Volume {
	p := r.Book().Plan
	if whole {
		p = r.rewind.Manifest.Plan
	}
	i := slices.IndexFunc(p.Volumes, func(v plan.Volume) bool {
		return v.Class.Durable() && len(session.Below(v, []string{stored.Backing})) > 0
	})
	if i < 0 || stored.Origin != plan.Bind || !stored.Class.Durable() || r.destination(stored, whole) != nil {
		return nil
	}
	return &p.Volumes[i]
}

// unmounted returns the destination of a stored volume that the plan has no mount
// for. A newer deploy may have written to it.
func (r *rollout) unmounted(stored point.Volume, audit decide.Audit, whole bool) *plan.Volume {
	if stored.Backing != "" && slices.ContainsFunc(r.wanted.Volumes, func(v plan.Volume) bool { return v.Backing == stored.Backing }) {
		return nil
	}
	for _, c := range audit.Volumes {
		if c.Record.Volume.Source == stored.Source && c.Problem == nil {
			return &c.Record.Volume
		}
	}
	// One that is gone comes back only if this undoes its removal. The plan lacks the options to make any other kind.
	_, exists := r.World.Volumes[stored.Source.Name]
	plain := stored.Source.Kind == plan.KindVolume && stored.Origin != plan.External && stored.Options == ""
	if reason := r.rewind.Point.Reason; whole && (reason == "rm" || reason == "down") && plain && !exists && r.rewind.Renamed == nil {
		return &stored.Volume
	}
	return nil
}

// byPrecedence orders the stored volumes, since two may have one destination:
// first those with files that the user named, then those that services had mounted.
func (w *rewind) byPrecedence(names []string) []point.Volume {
	rank := func(stored point.Volume) int {
		if stored.Content.Files && slices.ContainsFunc(names, func(text string) bool { return decide.Names(text, stored.Volume) }) {
			return 0
		} else if w.Manifest.Plan.Volume(stored.Source) != nil {
			return 1
		}
		return 2
	}
	return slices.SortedStableFunc(slices.Values(w.Manifest.Volumes), func(a, b point.Volume) int { return rank(a) - rank(b) })
}

// chooseTargets picks the volumes to rewind, and what to leave alone in them.
func (r *rollout) chooseTargets(ctx context.Context, what RewindOptions, whole bool) error {
	w, unmatched := r.rewind, slices.Clone(what.Volumes)
	audit, err := r.Audit(ctx)
	if err != nil {
		return err
	}
	for _, stored := range w.byPrecedence(what.Volumes) {
		v := cmp.Or(r.destination(stored, whole), r.unmounted(stored, audit, whole))
		means := func(text string) bool { return decide.Names(text, stored.Volume) || v != nil && decide.Names(text, *v) }
		named := slices.ContainsFunc(what.Volumes, means)
		unmatched = slices.DeleteFunc(unmatched, means)
		if outer := r.around(stored, whole); outer != nil {
			v = &stored.Volume
			named = named || what.Path == "" && slices.ContainsFunc(what.Volumes, func(text string) bool { return decide.Names(text, *outer) })
		} else if v == nil && named {
			v = &stored.Volume
		}
		if v == nil && (whole || len(what.Volumes) == 0) && stored.Class.Durable() && stored.Content.Files {
			r.holdBecause(stored.Volume, "no service had it mounted")
		}
		if v == nil || !named && !whole && len(what.Volumes) > 0 || slices.Contains(r.intent.Rewind, v.Source) {
			continue
		}
		part, rewound := what.Path, true
		if !named {
			part, rewound = r.unasked(ctx, stored, *v)
		}
		if !rewound {
			continue
		}
		if r.wanted.Volume(v.Source) == nil {
			r.wanted.Volumes = append(r.wanted.Volumes, *v)
		}
		r.wanted.Volume(v.Source).MustExist = false
		spare := r.spare(ctx, stored, *v, part, named)
		if !enroll.Fits(spare) {
			return fault.Inputf("git tracks too many files in %s (%d) to rewind around them; `--volume %s` rewinds them too, and `--path` only a part",
				v.Source, len(spare), fault.Shell(v.Source.Name))
		}
		r.intent.Rewind, w.files[v.Source] = append(r.intent.Rewind, v.Source), stored.Type == mark.File
		w.targets = append(w.targets, agent.Rewind{
			Project: r.Name, Snapshot: w.Point.ID, Path: part, Check: true,
			Tree: agent.Tree{Source: v.Source, Name: stored.Name(), Spare: spare},
		})
	}
	if len(unmatched) > 0 {
		return w.Lacks(unmatched[0])
	}
	for _, v := range slices.Concat(w.Manifest.Plan.Volumes, r.Book().Plan.Volumes) {
		switch {
		case w.Holds(v.Source) || slices.Contains(r.intent.Rewind, v.Source):
		case v.Class == plan.Bulk:
			r.Note("%s is bulk, so it is in no restore point and stays as it is", v.Source)
		case v.Class.Durable() && (whole || len(what.Volumes) == 0):
			r.Note("%s is not in restore point %s, and stays as it is", v.Source, w.Point.Short())
		}
	}
	return r.refuseUnknownSources(ctx, what)
}

// unasked returns the part of a volume that is rewound without being named.
// Source files are not, but a database among them must go back with its images.
func (r *rollout) unasked(ctx context.Context, stored point.Volume, v plan.Volume) (part string, rewound bool) {
	database := stored.Content.DatabasePath
	if v.Class != plan.Code || v.Chosen || stored.Content.Database == "" || len(git.Tracked(ctx, path.Join(v.Backing, database))) > 0 {
		return "", !r.holdBack(stored, v)
	}
	if stored.Class, v.Class = plan.Data, plan.Data; r.holdBack(stored, v) {
		return "", false
	}
	part = path.Clean("/" + sniff.Root(database, stored.Content.Database))[1:]
	r.Note("%s holds a database, so what git does not track in %s is rewound", v.Source, path.Join(v.Backing, part))
	return part, true
}

// holdBack reports whether a volume is rewound only when it is named.
func (r *rollout) holdBack(stored point.Volume, v plan.Volume) bool {
	why := ""
	switch others := r.World.SharedWith(v); {
	case stored.Class == plan.Input || v.Class == plan.Input:
		return true
	case stored.Class == plan.Bulk || v.Class == plan.Bulk:
		why = "it is bulk"
	case stored.Broken:
		why = "it was not intact when the point was taken"
	case stored.Class == plan.Code || v.Class == plan.Code:
		why = "it holds source files"
	case slices.Contains(r.projectFiles(), v.Backing):
		why = "it is one of the project's own files"
	case others != "":
		why = "it is shared with " + others
	default:
		return false
	}
	r.holdBecause(v, why)
	return true
}

func (r *rollout) holdBecause(v plan.Volume, why string) {
	r.Note("%s stays as it is, since %s; `--volume %s` rewinds it", v.Source, why, fault.Shell(v.Source.Name))
}

// refuseUnknownSources refuses to rewind binds in a checkout that git will not
// read, as when it is another user's: any file in them may be tracked. The point
// of an `up` that rolls itself back already has the sources as they are.
func (r *rollout) refuseUnknownSources(ctx context.Context, what RewindOptions) error {
	var names []string
	folder := r.source.Folder()
	for _, source := range r.intent.Rewind {
		v := *r.wanted.Volume(source)
		named := slices.ContainsFunc(what.Volumes, func(text string) bool { return decide.Names(text, v) })
		if !named && v.Backing != "" && (plan.Within(v.Backing, folder) || plan.Within(folder, v.Backing)) {
			names = append(names, "--volume", source.Name)
		}
	}
	if len(names) == 0 || r.Out.Command == "up" {
		return nil
	}
	problem := git.Problem(ctx, folder)
	if problem == "" {
		return nil
	}
	return fault.Refuse(fault.Refusal{
		Code: fault.Unreachable, Subject: folder, Cause: fmt.Sprintf("git cannot say which files it tracks in %s, and those must not be rewound", folder),
		Expected: "a checkout that git reads", Found: problem,
		WaysOut: []fault.WayOut{
			{When: "Once `git status` works there for this user", Again: []string{}},
			{When: "To rewind all that is in these binds", Again: names},
		},
	})
}

// fitWaysOut has a deploy's refusals lead on with this command, and bring back lost storage that the point holds.
func (r *rollout) fitWaysOut(err error) error {
	var refusals fault.Refusals
	errors.As(err, &refusals)
	for i, refusal := range refusals {
		for j, way := range refusal.WaysOut {
			if slices.Equal(way.Args, []string{"up"}) && way.Edit == "" { // which would deploy what the user wants to leave
				refusal.WaysOut[j] = fault.WayOut{When: way.When, Again: []string{}}
			}
		}
		lost := slices.Contains([]fault.Code{fault.Missing, fault.Replaced, fault.Emptied}, refusal.Code)
		if lost && slices.ContainsFunc(r.rewind.Manifest.Volumes, func(v point.Volume) bool { return v.Source.Name == refusal.Subject && !v.Broken }) {
			others := slices.DeleteFunc(refusal.WaysOut, func(way fault.WayOut) bool { return slices.Contains(way.Args, "--volume") })
			refusals[i].WaysOut = slices.Insert(others, 0, fault.WayOut{When: "To bring it back too", Again: []string{"--volume", refusal.Subject}})
		}
	}
	return err
}

func (r *rollout) projectFiles() []string {
	files := append([]string{path.Join(r.source.Folder(), ".env")}, r.source.Sources()...)
	if r.Project != nil {
		files = append(files, r.Project.Sources()...)
	}
	return files
}

// spare lists what a restore leaves alone in a bind, unless part names it.
func (r *rollout) spare(ctx context.Context, stored point.Volume, v plan.Volume, part string, named bool) []string {
	if v.Backing == "" {
		return nil
	}
	own := session.Below(v, r.projectFiles())
	// A repository at the top of a bind is the app's own, unless the project is in it.
	if plan.Within(r.source.Folder(), v.Backing) || v.Class == plan.Code {
		own = slices.Concat(own, []string{".git"}, session.Below(v, []string{path.Join(r.source.Folder(), ".git")}))
	}
	if !named && !r.rewind.files[v.Source] {
		own = append(own, git.Tracked(ctx, v.Backing)...)
	}
	own = slices.DeleteFunc(own, func(p string) bool { return part != "" && plan.Within("/"+part, "/"+p) })
	others := slices.Concat(r.LiveVolumes(), r.rewind.Manifest.Plan.Volumes)
	for _, other := range r.rewind.Manifest.Volumes {
		others = append(others, other.Volume)
	}
	return slices.Concat(own, r.Nested(v, others), r.newerInputs(ctx, stored, v))
}

// newerInputs lists the inputs in a bind that a restore would leave unfit to
// start on: those that the point lacks, or has from before they were marked.
func (r *rollout) newerInputs(ctx context.Context, stored point.Volume, v plan.Volume) (paths []string) {
	for _, input := range r.Book().Live() {
		if input.Volume.Class != plan.Input || r.rewind.Manifest.Plan.Volume(input.Volume.Source) != nil {
			continue
		}
		for _, p := range session.Below(v, []string{input.Volume.Backing}) {
			_, err := r.Download(ctx, r.rewind.Point.ID, path.Join(archive.VolumesDir, stored.Name(), p))
			if errors.Is(err, store.ErrMissing) || input.Identity.Mark != "" {
				paths = append(paths, p)
			}
		}
	}
	return paths
}

// refuseEmptyStart refuses to make a volume anew that the point will not fill.
func (r *rollout) refuseEmptyStart() error {
	var refusals fault.Refusals
	for _, v := range r.Plan.Volumes {
		partly := slices.ContainsFunc(r.rewind.targets, func(t agent.Rewind) bool { return t.Tree.Source == v.Source })
		if r.Volumes[v.Source] == decide.Create && v.Class.Guarded() && !partly && len(r.Plan.Active()) > 0 {
			refusals = append(refusals, fault.Refusal{
				Code: fault.Missing, Subject: v.Source.Name, Cause: fmt.Sprintf("%s is gone, and this would not bring it back", v.Source),
				Expected: "it to be there, or to be restored", Found: "nothing",
				WaysOut: []fault.WayOut{
					{When: "If the point holds it (`holdfast diff` lists what it does)", Again: []string{"--volume", v.Source.Name}},
					fault.Run("To bring back the rest of the data, for the files as they are now", "restore", r.rewind.Point.Short()),
				},
			})
		}
	}
	return refusals.Err()
}

// preview reads all that the restore needs, shows what it would change, and asks.
func (r *rollout) preview(ctx context.Context) error {
	w := r.rewind
	worker, err := r.Host.Worker(ctx, r.Need(host.Write, r.Host.Existing(r.intent.Rewind)...))
	if err != nil {
		return err
	}
	r.Out.Changes = []receipt.Changes{}
	var items []string
	for _, t := range w.targets {
		source := t.Tree.Source
		t.Absent = !worker.Has(source)
		changes, err := r.rehearse(ctx, worker, w, t, source)
		if err != nil {
			return err
		}
		entry := session.DescribeChanges(source.Name, changes)
		r.Out.Changes, items = append(r.Out.Changes, entry), append(items, summarise(entry)...)
		if record := r.Book().Record(source); record.Live() && record.Volume.Backing != "" && r.Volumes[source] != decide.Keep {
			items = append(items, "  it is missing or was replaced; answer no if its disk is only not mounted")
		}
	}
	// Work is done in the order of the records.
	order := session.RecordSources(r.Book().Records)
	slices.SortStableFunc(w.growths, func(a, b growth) int { return slices.Index(order, a.source) - slices.Index(order, b.source) })
	if err := checkRoom(ctx, worker, w.growths); err != nil {
		return err
	}
	for _, step := range r.Services {
		if step.Action != decide.Keep && step.Action != decide.Start {
			items = append(items, fmt.Sprintf("service %s: %s", step.Name, step.Action))
		}
	}
	items = append(items, r.Out.Notes...) // what stays as it is bears on the answer
	return r.Ask(fmt.Sprintf("Go back to restore point %s of %s?", w.Point.Short(), w.Point.Time.Local().Format("2006-01-02 15:04:05")), items)
}

// rehearse finds what restoring a stored source would change, and that the point has all it takes.
func (s *command) rehearse(ctx context.Context, worker *host.Worker, w *rewind, t agent.Rewind, stored plan.Source) (archive.Changes, error) {
	changes, err := agent.Preview.Watched(ctx, worker.Client, t, s.Watch("Checking "+stored.Name))
	if errors.Is(err, store.ErrMissing) && t.Path != "" {
		return changes, fault.Inputf("restore point %s has no %s in %s", w.Point.Short(), t.Path, stored)
	}
	w.growths = append(w.growths, growth{t.Tree.Source, changes.Growth})
	return changes, session.ExplainDamage(w.Point, err)
}

// summarise says what a restore does to one volume, with the first files that it removes.
func summarise(c receipt.Changes) []string {
	const shown = 10
	if c.Added+c.Modified+c.Removed == 0 {
		return []string{c.Volume + ": its files stay the same"}
	}
	lines := []string{fmt.Sprintf("%s: of its files and folders, %d to bring back, %d to rewrite, %d to remove", c.Volume, c.Added, c.Modified, c.Removed)}
	for _, change := range c.Paths {
		if change.Kind == "removed" && len(lines) <= shown {
			lines = append(lines, "  remove "+change.Path)
		}
	}
	return lines
}
