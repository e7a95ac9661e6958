package decide

import (
	"fmt"
	"slices"

	"github.com/holdfast/holdfast/internal/enroll"
	"github.com/holdfast/holdfast/internal/facts"
	"github.com/holdfast/holdfast/internal/fault"
	"github.com/holdfast/holdfast/internal/ledger"
	"github.com/holdfast/holdfast/internal/plan"
)

// Teardown is what `down` or `rm` is asked to take away.
type Teardown struct {
	// Plan gives the ephemeral paths. It may be nil.
	Plan *plan.Plan
	// Goes reports whether a container is to be removed.
	Goes func(facts.Container) bool
	// Derived retires every derived volume that no remaining container has.
	Derived bool
	// Only limits that to the volumes of these services.
	Only []string
	// Volumes are retired whatever their origin, with the containers on them.
	Volumes []plan.Source
	// Copies is set for a lineage other than main: the folder of the binds that are its own.
	Copies string
	// Disposable is set if nothing that goes is of any worth.
	Disposable bool
}

// Skipped is a volume that stays, and why.
type Skipped struct {
	Volume plan.Volume
	Reason string
}

// Removal is the decision on a teardown.
type Removal struct {
	Verdict
	Containers []facts.Container
	// Delete lists the volumes to remove from the engine, and Release those
	// whose record alone is retired.
	Delete, Release []enroll.Record
	// Temporary lists ephemeral volumes to remove.
	Temporary []string
	Skipped   []Skipped
	// Discards describes the data that is deleted.
	Discards []string
	// LayerFiles is set if the containers hold files worth a restore point.
	LayerFiles bool
}

// Down decides on a teardown.
func Down(w *World, t Teardown) *Removal {
	out := &Removal{}
	j := judge{w, &out.Verdict}
	for _, c := range w.Containers {
		if !w.Owns(c) || !t.Goes(c) && !slices.ContainsFunc(t.Volumes, c.Uses) {
			continue
		}
		out.Containers = append(out.Containers, c)
		s := t.Plan.Service(c.Service)
		if c.OneOff {
			continue
		} else if t.Disposable {
			j.checkAnonymous(c, s, t, out)
			continue
		}
		for _, f := range j.layer(c, s).Files {
			out.LayerFiles = true
			if f.Database != "" {
				j.refuse(layerDatabase(c, f, s != nil))
			}
		}
		j.checkAnonymous(c, s, t, out)
		j.checkInMemory(c, t.Plan, out)
	}
	for _, r := range w.Book.Live() {
		theirs := len(t.Only) == 0 || slices.ContainsFunc(r.Uses, func(u enroll.Use) bool { return slices.Contains(t.Only, u.Service) })
		if named := slices.Contains(t.Volumes, r.Volume.Source); (named || t.Derived && theirs) && !j.letGo(r, t, named, out) {
			j.retire(r, named, out)
		}
	}
	if t.Disposable {
		out.Discards = nil
	}
	if t.Derived && t.Plan != nil && len(t.Only) == 0 {
		for _, v := range t.Plan.Volumes {
			_, exists := w.Volumes[v.Source.Name]
			if v.Class == plan.Ephemeral && v.Origin == plan.Derived && exists && !w.Book.Record(v.Source).Live() && j.RemainingUser(v.Source, out.Containers) == nil {
				out.Temporary = append(out.Temporary, v.Source.Name)
			}
		}
	}
	return out
}

// checkInMemory refuses to stop a container whose database would go with its tmpfs volume.
func (j judge) checkInMemory(c facts.Container, p *plan.Plan, out *Removal) {
	if !c.Running {
		return
	}
	for _, m := range c.Mounts {
		if database := j.inMemory(m, p.Volume(m.Source)); database != "" && j.RemainingUser(m.Source, out.Containers) == nil {
			j.refuse(j.volatileStorage(m.Source, "a "+database+" database", c.Service, m.Target))
		}
	}
}

// checkAnonymous refuses to strand an anonymous volume that nobody remembers.
func (j judge) checkAnonymous(c facts.Container, s *plan.Service, t Teardown, out *Removal) {
	for _, m := range c.Mounts {
		switch {
		case m.Source.Kind != plan.KindVolume || !j.Volumes[m.Source.Name].Anonymous || m.ReadOnly || j.Book.Record(m.Source).Live():
		case c.Settings != "" || s != nil && plan.Within(m.Target, s.Ephemeral...):
			if t.Derived && j.SharedWith(plan.Volume{Source: m.Source}) == "" && s != nil && plan.Within(m.Target, s.Ephemeral...) {
				out.Temporary = append(out.Temporary, m.Source.Name)
			}
		default:
			refusal := enroll.NotOurs(m.Source)
			refusal.Cause = fmt.Sprintf("service %s keeps %s in an anonymous volume that nothing would find again", c.Service, m.Target)
			j.refuse(refusal)
		}
	}
}

// mayBeThePeers reports whether a barred side's volume may be what the other side runs on.
func (j judge) mayBeThePeers(r enroll.Record) bool {
	t := j.Book.Transit()
	// A stack has gone on from an off-host copy. No other node can reach a plain local volume.
	superseded := t.Stage == ledger.Left && t.ID == "" && t.Copied == nil && r.Volume.Options == "" && !r.Apart
	return t.Barred() && !superseded && !slices.Contains(t.Copied, r.Volume.Source.ID())
}

func (j judge) retire(r enroll.Record, named bool, out *Removal) {
	v := r.Volume
	user := j.RemainingUser(v.Source, out.Containers)
	if v.Origin == plan.Bind && !named {
		return
	}
	if reason := skipReason(v, user, j.SharedWith(v)); !named && reason != "" {
		out.Skipped = append(out.Skipped, Skipped{v, reason})
		return
	}
	seen := j.sight(v.Source)
	ours := r.Is(seen) || seen.Presence == facts.Unreachable && seen.Label == r.Nonce
	switch {
	case v.Origin == plan.Bind || v.Origin == plan.External:
		out.Release = append(out.Release, r)
		j.note("%s is no longer enrolled; Holdfast does not delete what you named", v.Source)
	case ours && j.mayBeThePeers(r):
		// Its driver may delete the data, under the other engine.
		out.Release = append(out.Release, r)
		j.note("%s is no longer enrolled, and was not deleted: it is no copy, and may be the only storage with its data", v.Source)
	case !ours:
		out.Release = append(out.Release, r)
		if seen.Presence != facts.Absent && seen.Presence != "" {
			out.Skipped = append(out.Skipped, Skipped{v, "it is not the volume that was enrolled"})
		}
	case user != nil:
		refusal := stray(*user, v.Source)
		refusal.Cause, refusal.Found = fmt.Sprintf("container %s has %s mounted", user.Name, v.Source), user.Name
		refusal.WaysOut = []fault.WayOut{{When: "To remove it", Command: fault.Shell("docker", "rm", "-f", user.Name)}}
		j.refuse(refusal)
	default:
		out.Delete = append(out.Delete, r)
		text := fmt.Sprintf("%s, %s", v.Source, contents(seen.Content))
		if !seen.Content.Files {
			text = v.Source.String() + ", empty"
		} else if v.Class != plan.Data && v.Class != plan.Code {
			text += " (" + string(v.Class) + ": no restore point keeps it)"
		}
		out.Discards = append(out.Discards, text)
	}
}

func skipReason(v plan.Volume, user *facts.Container, sharedWith string) string {
	switch {
	case !v.Origin.Deletable():
		return string(v.Origin)
	case user != nil:
		return "in use by container " + user.Name
	case sharedWith != "":
		return "shared with " + sharedWith
	}
	return ""
}

// RemainingUser returns a container, other than Holdfast's own and those that go, that has a source mounted, or nil.
func (w *World) RemainingUser(source plan.Source, going []facts.Container) *facts.Container {
	for i, c := range w.Containers {
		if c.Role == "" && c.Uses(source) && !has(going, c) {
			return &w.Containers[i]
		}
	}
	return nil
}
