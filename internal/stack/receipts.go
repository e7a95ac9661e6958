package stack

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/holdfast/holdfast/internal/decide"
	"github.com/holdfast/holdfast/internal/engine/swarm"
	"github.com/holdfast/holdfast/internal/enroll"
	"github.com/holdfast/holdfast/internal/fault"
	"github.com/holdfast/holdfast/internal/layout"
	"github.com/holdfast/holdfast/internal/ledger"
	"github.com/holdfast/holdfast/internal/plan"
	"github.com/holdfast/holdfast/internal/point"
	"github.com/holdfast/holdfast/internal/receipt"
)

// outcomes are in the order in which one part's stands for the stack's.
var outcomes = []ledger.Outcome{ledger.Failed, ledger.Unconfirmed, ledger.Adopted, ledger.Healthy, ledger.New, ledger.Down}

func (c *command) summarise() {
	c.out.Project, c.out.State = c.name, "unmanaged"
	slices.SortStableFunc(c.out.Volumes, func(a, b receipt.Volume) int { return cmp.Or(cmp.Compare(a.Name, b.Name), cmp.Compare(a.Node, b.Node)) })
	if c.record == nil {
		return
	}
	worst := len(outcomes)
	for _, s := range c.spots() {
		if book := c.standing(s).Book; book != nil && slices.Contains(outcomes, book.Owner.Outcome) {
			c.out.Generation, worst = max(c.out.Generation, book.Owner.Generation), min(worst, slices.Index(outcomes, book.Owner.Outcome))
		}
	}
	c.out.Root, c.out.State = c.record.Root, string(append(outcomes, "unknown")[worst])
	for i, s := range c.out.Services {
		c.out.Services[i].Node = cmp.Or(c.nodeNames(s.Name, c.live[s.Name].Replicas), s.Node)
	}
}

// nodeNames lists the nodes that a service is tied to.
func (c *command) nodeNames(service string, replicas int) string {
	var names []string
	if ties := c.ties(service, replicas); ties != nil {
		for _, s := range c.spots() {
			if slices.Contains(ties.Nodes, s.Node) && !slices.Contains(names, s.Name) {
				names = append(names, s.Name)
			}
		}
	}
	slices.Sort(names)
	return strings.Join(names, ",")
}

func (c *command) describeAction(service string, action decide.Action, reason string) *receipt.Service {
	i := slices.IndexFunc(c.out.Services, func(s receipt.Service) bool { return s.Name == service })
	if i < 0 {
		i, c.out.Services = len(c.out.Services), append(c.out.Services, receipt.Service{Name: service, Image: c.live[service].Image})
	}
	c.out.Services[i].Action, c.out.Services[i].Reason = string(action), reason
	return &c.out.Services[i]
}

// describeChanges says what a manifest does to each service. The parts may know better.
func (c *command) describeChanges(m *swarm.Manifest, prune bool) {
	c.out.Services = nil
	for _, s := range m.Services {
		action, reason := decide.Keep, ""
		switch l, exists := c.live[s.Name]; {
		case !exists:
			action = decide.Create
		case l.Pinned != s.Pinned():
			action, reason = decide.Recreate, "its image changed"
		case c.settingsOf(l) != m.Settings(s.Name):
			action, reason = decide.Recreate, "its settings changed"
		case l.Replicas != s.Replicas():
			action = decide.Scale
		}
		entry := c.describeAction(s.Name, action, reason)
		entry.Image, entry.Node = s.Image(), c.nodeNames(s.Name, s.Replicas())
	}
	for _, name := range slices.Sorted(maps.Keys(c.live)) {
		if prune && m.Service(name) == nil {
			c.describeAction(name, decide.Remove, "it is no longer in the file")
		}
	}
}

// onSpot says which node a part's words are about, where the part has several. It returns "" for what is not the user's concern.
func (c *command) onSpot(s *spot, text string) string {
	if s.guest() || strings.HasPrefix(text, "service "+plan.Witness("")) {
		return ""
	} else if s.part.Kind == layout.PerNode {
		return "on " + s.Name + ", " + text
	}
	return text
}

func mergePoint(into **point.Point, p *point.Point) {
	switch {
	case p == nil:
	case *into == nil || (*into).Key() != p.Key() && p.Time.After((*into).Time):
		*into = &mergePoints([]point.Point{*p})[0]
	case (*into).Key() == p.Key():
		*into = &mergePoints([]point.Point{**into, *p})[0]
	}
}

// absorb adds a part's receipt to the stack's.
func (c *command) absorb(s *spot, part *receipt.Receipt) {
	out := c.out
	if out.Changed = out.Changed || part.Changed; s.guest() {
		return
	}
	for _, step := range part.Services {
		service, _ := plan.SplitTask(step.Name)
		if i := slices.IndexFunc(out.Services, func(s receipt.Service) bool { return s.Name == service }); i >= 0 && step.Reason != "" && step.Action != string(decide.Remove) {
			out.Services[i].Action, out.Services[i].Reason = step.Action, step.Reason
		}
	}
	for _, v := range part.Volumes {
		v.Node, v.Shared = s.Name, s.part.Kind == layout.Shared
		out.Volumes = append(out.Volumes, v)
	}
	for _, note := range part.Notes {
		if note = c.onSpot(s, note); note != "" && !strings.Contains(note, "--remove-orphans") {
			c.note("%s", strings.NewReplacer("`holdfast up`", "`holdfast stack up`", "`up`", "`stack up`").Replace(note))
		}
	}
	for _, changes := range part.Changes {
		changes.Volume = c.onSpot(s, changes.Volume)
		out.Changes = append(out.Changes, changes)
	}
	for _, o := range part.Offhost { // the stack's copy is as old as its oldest part's
		if i := slices.IndexFunc(out.Offhost, func(other receipt.Offhost) bool { return other.Destination == o.Destination }); i < 0 {
			out.Offhost = append(out.Offhost, o)
		} else if o.Taken.Before(out.Offhost[i].Taken) {
			out.Offhost[i] = o
		}
	}
	if part.Points != nil {
		out.Points = mergePoints(slices.Concat(out.Points, part.Points))
	}
	if part.Restic != "" {
		c.note("to open those of %s with restic, as root on %s: %s", s.part.Name, s.Name, part.Restic)
	}
	mergePoint(&out.RestorePoint, part.RestorePoint)
	mergePoint(&out.Restored, part.Restored)
	mergePoint(&out.Newest, part.Newest)
	out.Carried, out.Killed, out.Damage = append(out.Carried, part.Carried...), append(out.Killed, part.Killed...), append(out.Damage, part.Damage...)
	out.RetiredVolumes, out.SkippedVolumes = append(out.RetiredVolumes, part.RetiredVolumes...), append(out.SkippedVolumes, part.SkippedVolumes...)
	out.AddedBytes, out.CopiedBytes, out.PausedMillis = out.AddedBytes+part.AddedBytes, out.CopiedBytes+part.CopiedBytes, max(out.PausedMillis, part.PausedMillis)
	out.RepositoryBytes, out.FreedBytes, out.Destination = out.RepositoryBytes+part.RepositoryBytes, out.FreedBytes+part.FreedBytes, cmp.Or(out.Destination, part.Destination)
}

// onNode makes a part's error say which node it is about, and its ways out lead on with the stack.
func (c *command) onNode(s *spot, err error) error {
	where := "on " + s.Name + ", "
	if c.out.Command == "move" { // which names its engines itself
		where = ""
	}
	if refusals, refused := errors.AsType[fault.Refusals](err); refused && !uncertain(err) {
		for i, r := range refusals {
			if r.Code == fault.OtherOwner && strings.HasSuffix(r.Cause, "belongs to project "+c.name) {
				r = stillComposed(c.name, s.engine.Address())
			} else {
				r.WaysOut = c.waysOn(s, r)
			}
			if refusals[i] = r; r.Code != fault.NeedsConsent {
				refusals[i].Cause = where + r.Cause
			}
		}
		return refusals
	}
	if failure, failed := errors.AsType[*fault.Failure](err); failed && !uncertain(err) {
		return &fault.Failure{Err: fmt.Errorf("%s%w", where, failure.Err), Logs: failure.Logs, WaysOut: c.waysOn(s, fault.Refusal{WaysOut: failure.WaysOut})}
	}
	return fmt.Errorf("%s%w", where, err)
}

func (c *command) waysOn(s *spot, r fault.Refusal) (ways []fault.WayOut) {
	if slices.Contains([]fault.Code{fault.Moved, fault.Arriving}, r.Code) || r.Code == fault.Occupied && r.Subject == s.part.Name {
		if book := c.standing(s).Book; book != nil && c.out.Command != "move" && !slices.ContainsFunc(book.Live(), func(r enroll.Record) bool { return r.Volume.Class.Durable() }) {
			return []fault.WayOut{{When: "To start it there with no data", Again: []string{"--new"}}}
		}
		return []fault.WayOut{fault.Run("To remove that old copy (a restore point keeps its data)", "rm", s.volume()+"@"+s.Name)}
	}
	for _, way := range r.WaysOut {
		switch {
		case len(way.Args) > 0 && slices.Contains([]string{"up", "down", "adopt"}, way.Args[0]):
			way.Args = append([]string{"stack"}, way.Args...)
		case strings.HasPrefix(way.Command, "docker ") && s.Node != c.self:
			way.Command = decide.Aim(s.engine.Address()) + way.Command
		case strings.Contains(way.Command, " -p "+s.part.Name+" "):
			continue
		}
		ways = append(ways, way)
	}
	return ways
}

// combine makes one error of the parts'. They are a refusal only if all are.
func combine(failures []error) error {
	var all fault.Refusals
	for _, err := range failures {
		if uncertain(err) {
			return err
		}
	}
	for _, err := range failures {
		refusals, refused := errors.AsType[fault.Refusals](err)
		if !refused {
			return err
		}
		for _, r := range refusals {
			if !slices.ContainsFunc(all, func(other fault.Refusal) bool { return other.Cause == r.Cause }) {
				all = append(all, r)
			}
		}
	}
	return all.Err()
}
