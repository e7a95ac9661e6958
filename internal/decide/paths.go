package decide

import (
	"cmp"
	"fmt"
	"maps"
	"path"
	"slices"

	"github.com/holdfast/holdfast/internal/facts"
	"github.com/holdfast/holdfast/internal/fault"
	"github.com/holdfast/holdfast/internal/mark"
	"github.com/holdfast/holdfast/internal/plan"
)

// shift is data that a service found at one path, and will look for at another
// or the same. One rule covers a changed source, a moved target, a mount that
// hides another's files, and an image that moved its data: the place behind the
// new path must be the place that was behind the old one.
type shift struct {
	claim
	from    plan.Place
	oldPath string
	// newPath is empty if all that is known is that it lies in no mount.
	newPath, cause string
}

func (d *deployer) comparePaths() {
	for i := range d.Plan.Services {
		s := &d.Plan.Services[i]
		for replica := 1; replica <= s.Scale; replica++ {
			claims := Filter(d.claims(s), func(c claim) bool { return c.Replica == 0 || c.Replica == replica })
			// One volume may be at several paths, and each counts.
			done := map[[3]any]bool{}
			for _, sh := range d.shifts(s, s.MountsOf(replica), claims) {
				if key := [3]any{sh.from, sh.oldPath, sh.newPath == ""}; !done[key] {
					done[key] = true
					d.compare(s, s.MountsOf(replica), sh)
				}
			}
		}
	}
}

// imageMoves returns the paths that a new image no longer declares as volumes,
// and those that it newly does.
func imageMoves(was, now *plan.Service) (lost, gained []string) {
	if was == nil || was.ImageID == "" || now.ImageID == "" {
		return nil, nil
	}
	return Filter(was.ImageVolumes, func(p string) bool { return !slices.Contains(now.ImageVolumes, p) }),
		Filter(now.ImageVolumes, func(p string) bool { return !slices.Contains(was.ImageVolumes, p) })
}

// shifts lists the paths to compare, the most telling first.
func (d *deployer) shifts(s *plan.Service, mounts []plan.Mount, claims []claim) []shift {
	var list []shift
	var old []plan.Mount
	was := d.previous(s)
	for _, c := range claims {
		old = append(old, c.Mount)
	}
	if was != nil {
		old = append(old, Filter(was.Mounts, func(m plan.Mount) bool { return m.ReadOnly })...)
	}
	add := func(oldPath, newPath, cause string) {
		from, _ := plan.Resolve(old, oldPath)
		for _, c := range claims {
			if c.Source == from.Source && plan.Within(oldPath, c.Target) && c.volume.Class != plan.Code && (newPath != "" || d.survey(from).Content.Database != "") {
				list = append(list, shift{c, from, oldPath, newPath, cause})
			}
		}
	}
	if was != nil {
		for _, name := range slices.Sorted(maps.Keys(was.DataPaths)) {
			if now := s.DataPaths[name]; now != "" && now != was.DataPaths[name] {
				add(was.DataPaths[name], now, name+" has changed")
			}
		}
	}
	lost, gained := imageMoves(was, s)
	for i := range min(len(lost), len(gained)) {
		explained := slices.ContainsFunc(list, func(sh shift) bool { return plan.Within(sh.oldPath, lost[i]) })
		if !explained {
			add(lost[i], gained[i], "its image has changed")
		}
	}
	for _, c := range claims {
		// Where the data has moved, the volume around it may be mounted elsewhere.
		if !slices.ContainsFunc(list, func(sh shift) bool { return sh.Source == c.Source && sh.cause != "" && d.mounted(mounts, c.Source) }) {
			list = append(list, shift{claim: c, from: plan.Place{Source: c.Source, Path: c.Subpath}, oldPath: c.Target, newPath: c.Target})
		}
	}
	for _, m := range mounts {
		if v := d.Plan.Volume(m.Source); v.Class.Durable() && v.Class != plan.Code && v.Origin != plan.Anonymous {
			add(m.Target, m.Target, "")
		}
	}
	for _, name := range droppedPaths(was, s) {
		dir := was.DataPaths[name]
		if !slices.ContainsFunc(list, func(sh shift) bool { return sh.cause != "" && plan.Within(dir, sh.oldPath) }) {
			add(dir, "", name+" is unset or leads elsewhere")
		}
	}
	return list
}

// droppedPaths returns the variables that no longer name a path in a mount,
// unless a new one names the same.
func droppedPaths(was, now *plan.Service) []string {
	if was == nil || now.ImageID == "" {
		return nil
	}
	return Filter(slices.Sorted(maps.Keys(was.DataPaths)), func(name string) bool {
		for other, dir := range now.DataPaths {
			if other == name || dir == was.DataPaths[name] && dir != was.DataPaths[other] {
				return false
			}
		}
		return !plan.Within(was.DataPaths[name], now.Ephemeral...)
	})
}

func (d *deployer) mounted(mounts []plan.Mount, source plan.Source) bool {
	return slices.ContainsFunc(mounts, func(m plan.Mount) bool { return m.Source == source })
}

func (d *deployer) compare(s *plan.Service, mounts []plan.Mount, sh shift) {
	to, resolved := plan.Resolve(mounts, sh.newPath)
	if sh.record == nil && sh.from.Source == to.Source || to.Same(sh.from) || plan.Within(sh.newPath, s.Ephemeral...) {
		return
	}
	durable := resolved && d.Plan.Volume(to.Source).Class.Durable()
	found := d.World.Volumes[sh.Source.Name]
	switch {
	case sh.volume.Origin.Unnamed() && s.ImageID == "" && !resolved:
		return // the image may yet declare it
	case sh.Source.Kind == plan.KindVolume && found.Anonymous && durable && d.Plan.Volume(to.Source).Origin.Unnamed() && sh.service == s.Name && sh.cause == "":
		d.nameAnonymous(sh, to)
		return
	case d.accepts(sh.volume) || d.served(mounts, sh, to, durable):
		return
	}
	there := d.survey(sh.from)
	if sh.record != nil && sh.from.Path == "" && there.Presence != "" && !sh.record.Expectation().Loose && !sh.record.Is(d.sight(sh.Source)) {
		d.compareLost(sh, to, durable)
		return
	}
	if durable && there.Content.Files && sameFolder(there.Root, d.survey(d.reachable(to)).Root) {
		if sh.record != nil && sh.from.Path == "" && to.Path == "" && d.Plan.Volume(sh.Source) == nil && sh.Source.Kind == plan.KindBind {
			d.Followed[to.Source] = sh.Source
		}
		return
	}
	if !there.Content.Files || d.harmless(s, sh, to, durable, there) {
		return
	}
	refusal := fault.Refusal{Code: fault.PathChanged, Subject: sh.Source.Name, Expected: fmt.Sprintf("%s at %s", sh.from, sh.oldPath)}
	switch {
	case durable:
		d.offerCarry(s, sh, to, there, refusal)
	case sh.cause == "" && d.mounted(mounts, sh.Source):
		d.offerRetarget(s, mounts, sh, refusal)
	default:
		refusal.Cause = fmt.Sprintf("service %s would no longer find its data at %s", s.Name, cmp.Or(sh.newPath, sh.oldPath))
		refusal.Found = "no volume at " + cmp.Or(sh.newPath, "the app's data path") + because(sh)
		refusal.WaysOut = []fault.WayOut{
			fault.Run("If an override file, a variable or a mount is missing, put it back, then", "up"),
			fault.Run("If the service no longer needs that data (it is kept)", "adopt", sh.Source.Name),
		}
		// Accepting the source would call off its copy.
		if copies := d.copiesOf(sh.Source); len(copies) > 0 && copies[0].To.Path == "" && copies[0].To.Source != sh.Source {
			refusal.WaysOut[1] = fault.Run("If the service no longer needs that data", "mv", sh.Source.Name, copies[0].To.Source.Name)
		}
		d.refuse(refusal)
	}
}

// sameFolder reports whether two paths, such as a link and its target, lead to
// one folder. A copy has the marks too, and a folder on another disk may have the inode.
func sameFolder(a, b mark.Root) bool {
	return len(a.Marks) > 0 && slices.Equal(a.Marks, b.Marks) && a.Birth != 0 && a.Birth == b.Birth && a.Identity("").SameInode(b)
}

func because(sh shift) string {
	if sh.cause == "" {
		return ""
	}
	return ", as " + sh.cause
}

// nameAnonymous carries an adopted anonymous volume into one with a name.
func (d *deployer) nameAnonymous(sh shift, to plan.Place) {
	if sh.record != nil && d.survey(to).Content.Files && !d.accepts(sh.volume) {
		d.refuse(fault.Refusal{
			Code: fault.PathChanged, Subject: sh.Source.Name, Expected: "one of them to be empty", Found: "files in both",
			Cause: fmt.Sprintf("service %s has two volumes for %s: %s and %s", sh.service, sh.Target, to.Source, sh.Source),
			WaysOut: []fault.WayOut{
				fault.Run("To go on with the first", "adopt", sh.Source.Name),
				fault.Run("To give it up for the second (a restore point keeps it)", "rm", to.Source.Name),
			},
		})
	} else if sh.record != nil && !d.accepts(sh.volume) {
		d.carry(Carry{From: sh.from, To: to})
	}
}

// compareLost handles a path whose old storage is no longer where it was.
func (d *deployer) compareLost(sh shift, to plan.Place, durable bool) {
	if durable && to.Path == "" && sh.record.Identity.Type == mark.Folder && sh.record.Identity.Matches(d.survey(to).Root) {
		d.Followed[to.Source] = sh.Source
		d.note("%s has moved to %s", sh.Source, to.Source.Name)
		return
	}
	content := sh.record.Content
	replaceable := content.Database == "" && (sh.volume.Class == plan.Code || sh.record.Identity.Type == mark.File)
	if problem := d.inspect(sh.record); problem != nil && !replaceable && (content.Files || !sh.record.Rested) {
		if !d.cameLate(sh.record) {
			problem.WaysOut[len(problem.WaysOut)-1] = fault.Run("To go on with what the file says now", "adopt", sh.Source.Name)
		}
		d.refuse(*problem)
	}
}

// harmless reports whether a service can leave files behind without losing data.
func (d *deployer) harmless(s *plan.Service, sh shift, to plan.Place, durable bool, there facts.Survey) bool {
	if sh.cause != "" {
		// A variable may name a single file, or data that the user has already moved.
		return there.Root.Type != mark.Folder && there.Content.Database == "" ||
			to.Source == sh.Source && !isAbove(to, sh.from) && d.survey(to).Content.Files
	}
	if there.Content.Database != "" {
		return false
	}
	if there.Root.Type == mark.File {
		// Another configuration file takes the place of this one.
		return !durable || d.survey(to).Content.Files
	}
	if sh.volume.Class == plan.Code && sh.Source.Kind == plan.KindBind {
		untracked, known := d.Untracked[sh.Source.Name]
		if !known {
			d.Needs.Untracked = append(d.Needs.Untracked, sh.Source.Name)
		}
		return !untracked
	}
	// One of several services lets go of a shared volume.
	return !durable && !d.mounted(s.Mounts, sh.Source) && (d.carried(sh.Source) || slices.ContainsFunc(d.Plan.Services, func(other plan.Service) bool {
		return slices.ContainsFunc(other.Mounts, func(m plan.Mount) bool { return m.Source == sh.Source && !m.ReadOnly })
	}))
}

func isAbove(a, b plan.Place) bool {
	return a.Source == b.Source && plan.Within(path.Join("/", b.Path), path.Join("/", a.Path))
}

func (d *deployer) offerRetarget(s *plan.Service, mounts []plan.Mount, sh shift, refusal fault.Refusal) {
	if d.asked(sh.volume) {
		return
	}
	target := mounts[slices.IndexFunc(mounts, func(m plan.Mount) bool { return m.Source == sh.Source })].Target
	refusal.Cause = fmt.Sprintf("%s has moved to another path in service %s, where the app may not look for it", sh.Source, s.Name)
	refusal.Found = "it at " + target
	refusal.WaysOut = []fault.WayOut{
		fault.Run("If the app now reads "+target, "mv", sh.Source.Name),
		fault.Run("If not, mount it at "+sh.oldPath+" again, then", "up"),
	}
	d.refuse(refusal)
}

// swapped reports whether both ends of a carry hold data that services go on
// using, so that clearing the destination is not what anyone wants.
func (d *deployer) swapped(c Carry) bool {
	return d.Plan.Volume(c.From.Source) != nil && slices.ContainsFunc(d.allClaims(), func(o claim) bool { return o.Source == c.To.Source })
}

func (d *deployer) offerCarry(s *plan.Service, sh shift, to plan.Place, there facts.Survey, refusal fault.Refusal) {
	carry := Carry{From: sh.from, To: to}
	// A lone file is carried only out of a bind of its own. Elsewhere its log would stay behind.
	possible := d.canFill(carry) && (there.Root.Type == mark.Folder || sh.from.Path == "" && to.Path != "")
	if d.asked(sh.volume) && possible {
		d.carry(carry)
		return
	}
	refusal.Cause = fmt.Sprintf("service %s kept data in %s, and would now use %s", s.Name, sh.from, to)
	refusal.Found = fmt.Sprintf("%s at %s%s", to, sh.newPath, because(sh))
	if possible {
		refusal.WaysOut = append(refusal.WaysOut, fault.Run("To carry the data over", "mv", sh.Source.Name))
	} else if there.Root.Type == mark.Folder && !d.intoItself(carry) && !d.swapped(carry) {
		refusal.WaysOut = d.clearing(to, fault.Run("", "mv", sh.Source.Name))
	}
	correct := fault.Run("If an override file, a variable or the image is wrong, put it right, then", "up")
	// A slip in a mount's target leaves the image's own VOLUME bare, and that is the likelier cause.
	i := slices.IndexFunc(s.Mounts, func(m plan.Mount) bool { return m.Source == sh.Source && m.Target != sh.oldPath })
	if i >= 0 && sh.cause == "" && d.Plan.Volume(to.Source).Origin == plan.FromImage && !sh.volume.Origin.Unnamed() {
		refusal.Cause = fmt.Sprintf("service %s would mount %s at another path than the one where its image keeps data", s.Name, sh.Source)
		refusal.Found = "it at " + s.Mounts[i].Target
		correct.When = "If the path is wrong, put it right, then"
		refusal.WaysOut = slices.Insert(refusal.WaysOut, 0, correct)
	} else {
		refusal.WaysOut = append(refusal.WaysOut, correct)
	}
	refusal.WaysOut = append(refusal.WaysOut, fault.Run("To go on without the old data (it is kept)", "adopt", sh.Source.Name))
	d.refuse(refusal)
}
