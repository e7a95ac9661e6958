package deploy

import (
	"context"
	"errors"
	"fmt"
	"path"
	"slices"

	"github.com/holdfast/holdfast/internal/agent"
	"github.com/holdfast/holdfast/internal/decide"
	"github.com/holdfast/holdfast/internal/engine"
	"github.com/holdfast/holdfast/internal/enroll"
	"github.com/holdfast/holdfast/internal/facts"
	"github.com/holdfast/holdfast/internal/fault"
	"github.com/holdfast/holdfast/internal/host"
	"github.com/holdfast/holdfast/internal/plan"
	"github.com/holdfast/holdfast/internal/session"
)

func inPlace(c decide.Carry) bool { return c.Container == nil && c.From.Source == c.To.Source }

// workNeed is a worker for all that this deploy does to volumes' contents.
func (r *rollout) workNeed() host.Need {
	need := r.Need(host.Write, slices.Concat(r.Renew, r.intent.Rewind)...)
	for _, c := range r.Carries {
		need.Sources[c.To.Source] = host.Write
		if c.Container == nil {
			need.Sources[c.From.Source] = max(host.Read, need.Sources[c.From.Source])
		}
	}
	return need
}

// openWorkers starts that worker while the app still runs.
func (r *rollout) openWorkers(ctx context.Context) error {
	_, err := r.Host.Require(ctx, r.workNeed())
	return err
}

// carry copies data to where the plan wants it, and verifies the copy. The
// sources are not touched, so this can still be undone.
func (r *rollout) carry(ctx context.Context) error {
	copies := decide.Filter(r.Carries, func(c decide.Carry) bool { return !inPlace(c) })
	if len(copies) == 0 {
		return nil
	}
	worker, err := r.Host.Require(ctx, r.workNeed())
	if err != nil {
		return err
	}
	// The destinations were empty while the app ran. Now that it is stopped, they stay so.
	works := map[plan.Source][]enroll.Work{}
	for _, c := range copies {
		if seen, err := r.Host.Survey(ctx, []facts.Question{{Place: c.To}}); err != nil {
			return err
		} else if seen[c.To].Content.Files || seen[c.To].Presence == facts.Unreachable {
			return fmt.Errorf("%s is no longer empty %s", c.To, seen[c.To].Problem)
		}
		works[c.To.Source] = append(works[c.To.Source], enroll.Work{Kind: enroll.Filling, Path: c.To.Path})
	}
	if err := r.addWork(ctx, works); err != nil {
		return err
	}
	if err := r.AdmitCurrent(ctx); err != nil {
		return err
	}
	// A copy replaces all that is at its destination, so the outer ones go first.
	slices.SortStableFunc(copies, func(a, b decide.Carry) int { return len(a.To.Path) - len(b.To.Path) })
	var left []plan.Source
	for _, c := range copies {
		r.Report.Say("Copying " + c.String())
		if err := r.copy(ctx, worker, c); err != nil {
			return fmt.Errorf("copy %s: %w", c, err)
		}
		r.Report.Step("copied")
		if left = append(left, c.From.Source); c.Container != nil {
			for _, m := range c.Container.Mounts { // it is kept from starting through any of them
				left = append(left, m.Source)
			}
		}
	}
	return r.CloseOn(ctx, left)
}

func (r *rollout) copy(ctx context.Context, worker *host.Worker, c decide.Carry) error {
	if c.Container == nil {
		_, err := agent.Copy.Watched(ctx, worker.Client, agent.Under(r.Lease, agent.Move{From: c.From, To: c.To}), r.Watch("Copying"))
		return err
	}
	var mounted []string
	for _, m := range c.Container.Mounts {
		if m.Target != c.From.Path && plan.Within(m.Target, c.From.Path) {
			mounted = append(mounted, m.Target)
		}
	}
	err := r.Engine.Transfer(ctx, c.Container.ID, c.From.Path, mounted, worker.Container(), path.Join(agent.Path(c.To.Source), c.To.Path))
	if errors.Is(err, engine.ErrNoSuchPath) {
		return nil // a log that a clean stop has folded into its database
	} else if err != nil {
		return err
	}
	return agent.Sync.Do(ctx, worker.Client, c.To.Source)
}

// checkClashes refuses a move inside a volume that could not be finished.
func (r *rollout) checkClashes(ctx context.Context) error {
	for _, c := range decide.Filter(r.Carries, inPlace) {
		worker, err := r.Host.Require(ctx, r.Need(host.Read, c.From.Source))
		if err != nil {
			return err
		}
		if name, err := agent.Clash.On(ctx, worker.Client, agent.Move{From: c.From, To: c.To}); err != nil {
			return err
		} else if name != "" {
			return fault.Refuse(fault.Refusal{
				Code: fault.PathChanged, Subject: c.To.Source.Name, Cause: fmt.Sprintf("%s cannot be moved to %s, since both have a %s", c.From, c.To, name),
				Expected: "no name in both", Found: name,
				WaysOut: []fault.WayOut{{When: "Once you have renamed or removed one of the two", Again: []string{}}},
			})
		}
	}
	return nil
}

// planWork records the changes in place, which begin only after the Replacing checkpoint.
func (r *rollout) planWork(ctx context.Context) error {
	// The app has run since the first look.
	if err := r.checkClashes(ctx); err != nil {
		return tooLate(err)
	}
	works := map[plan.Source][]enroll.Work{}
	for _, c := range decide.Filter(r.Carries, inPlace) {
		works[c.To.Source] = append(works[c.To.Source], enroll.Work{Kind: enroll.Relocating, From: c.From.Path, Path: c.To.Path, Point: enroll.NewNonce()})
	}
	for _, source := range r.Renew {
		works[source] = append(works[source], enroll.Work{Kind: enroll.Emptying})
	}
	if r.rewind != nil {
		for _, t := range r.rewind.targets {
			works[t.Tree.Source] = append(works[t.Tree.Source], enroll.Work{Kind: enroll.Restoring, Point: t.Snapshot, From: t.Tree.Name, Path: t.Path, Spare: enroll.Quote(t.Tree.Spare)})
		}
	}
	return r.addWork(ctx, works)
}

func (s *command) atWork() []enroll.Record {
	return decide.Filter(s.Book().Live(), func(r enroll.Record) bool { return len(r.Work) > 0 && !r.Awaits() })
}

// doWork makes the recorded changes, behind a closed gate. Each may be repeated.
func (s *command) doWork(ctx context.Context) error {
	if len(s.atWork()) == 0 {
		return nil
	}
	err := s.Update(ctx, func(r enroll.Record) enroll.Record {
		if !r.Awaits() {
			r.Work = decide.Filter(r.Work, func(w enroll.Work) bool { return w.Kind != enroll.Awaiting })
		}
		r.Work = slices.Clone(r.Work)
		for i := len(r.Work) - 1; i >= 0; i-- {
			if r.Work[i].Begun = true; r.Work[i].Kind == enroll.Restoring && r.Work[i].Path == "" {
				r.Work = r.Work[i:] // a whole restore leaves nothing of earlier work
				break
			}
		}
		return r
	})
	if err != nil {
		return err
	}
	if err := s.AdmitCurrent(ctx); err != nil {
		return err
	}
	s.Report.Step("gate-closed")
	// After a crash and a reboot, a container without a guard may be running again.
	sources := session.RecordSources(s.atWork())
	if err := s.Refresh(ctx); err != nil {
		return err
	}
	if err := s.Runtime.Stop(ctx, decide.Filter(s.World.Own(), func(c facts.Container) bool { return c.Running && slices.ContainsFunc(sources, c.Uses) }), s.Grace); err != nil {
		return err
	}
	worker, err := s.Host.Require(ctx, s.Need(host.Write, sources...))
	if err != nil {
		return err
	}
	for _, r := range s.atWork() {
		if err := s.workOn(ctx, worker, r); err != nil {
			return fmt.Errorf("%s is %s: %w", r.Volume.Source, r.Work[0].Kind, err)
		}
	}
	return s.AdmitCurrent(ctx)
}

func (s *command) workOn(ctx context.Context, worker *host.Worker, r enroll.Record) error {
	source, root := r.Volume.Source, plan.Place{Source: r.Volume.Source}
	look := func() (facts.Survey, error) {
		seen, err := agent.Survey.On(ctx, worker.Client, []facts.Question{{Place: root}})
		if err != nil {
			return facts.Survey{}, err
		}
		return seen[0], nil
	}
	if seen, err := look(); err != nil {
		return err
	} else if !r.Identity.Matches(seen.Root) {
		return errors.New("it is not the storage that was enrolled; is its disk mounted?")
	}
	for len(r.Work) > 0 {
		work, next := r.Work[0], r
		if err := s.perform(ctx, worker, source, work); err != nil {
			return err
		}
		s.Report.Step("rewritten")
		seen, err := look()
		if err != nil {
			return err
		}
		next.Work, next.Content, next.Seen = r.Work[1:], seen.Content, seen.Changed
		if err := (session.Transport{Session: s.Session}).Swap(ctx, &r, &next); err != nil {
			return err
		}
		if r = next; work.Kind == enroll.Relocating {
			if err := agent.Tidy.Do(ctx, worker.Client, agent.Under(s.Lease, moveOf(source, work))); err != nil {
				return err
			}
		}
	}
	return nil
}

func moveOf(source plan.Source, work enroll.Work) agent.Move {
	return agent.Move{From: plan.Place{Source: source, Path: work.From}, To: plan.Place{Source: source, Path: work.Path}, ID: work.Point}
}

func (s *command) perform(ctx context.Context, worker *host.Worker, source plan.Source, work enroll.Work) (err error) {
	place := plan.Place{Source: source, Path: work.Path}
	switch work.Kind {
	case enroll.Emptying:
		err = agent.Empty.Do(ctx, worker.Client, agent.Under(s.Lease, place))
	case enroll.Relocating:
		err = agent.Relocate.Do(ctx, worker.Client, agent.Under(s.Lease, moveOf(source, work)))
	case enroll.Restoring:
		rewind := agent.Rewind{Project: s.Name, Snapshot: work.Point, Path: work.Path, Tree: agent.Tree{Source: source, Name: work.From, Spare: enroll.Unquote(work.Spare)}}
		rewind.Unused = s.Book().Transit().Barred()
		_, err = agent.Restore.Watched(ctx, worker.Client, agent.Under(s.Lease, rewind), s.Watch("Restoring "+source.Name))
	case enroll.Awaiting: // doWork has dropped it
	case enroll.Filling: // the copy was made, and verified, before the checkpoint
	}
	return err
}

// dropWork calls off the work that has not begun, and clears away its copies.
func (s *command) dropWork(ctx context.Context) error {
	if len(s.atWork()) == 0 {
		return nil
	}
	for _, r := range s.atWork() {
		for _, work := range r.Work {
			if work.Begun || work.Kind != enroll.Filling {
				continue
			}
			worker, err := s.Host.Require(ctx, s.Need(host.Write, r.Volume.Source))
			if err != nil {
				return err
			}
			place := plan.Place{Source: r.Volume.Source}
			if seen, err := agent.Survey.On(ctx, worker.Client, []facts.Question{{Place: place}}); err != nil {
				return err
			} else if place.Path = work.Path; r.Identity.Matches(seen[0].Root) {
				if err := agent.Empty.Do(ctx, worker.Client, agent.Under(s.Lease, place)); err != nil {
					return err
				}
			}
		}
	}
	return s.Update(ctx, func(r enroll.Record) enroll.Record {
		r.Work = decide.Filter(r.Work, func(w enroll.Work) bool { return w.Begun })
		return r
	})
}
