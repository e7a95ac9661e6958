package decide

import (
	"fmt"
	"path"
	"slices"

	"github.com/holdfast/holdfast/internal/enroll"
	"github.com/holdfast/holdfast/internal/facts"
	"github.com/holdfast/holdfast/internal/fault"
	"github.com/holdfast/holdfast/internal/mark"
	"github.com/holdfast/holdfast/internal/plan"
	"github.com/holdfast/holdfast/internal/sniff"
)

func (d *deployer) checkVolumes() {
	for _, v := range d.Plan.Volumes {
		before := len(d.Refusals)
		action := Ignore
		switch r := d.Book.Record(v.Source); {
		case v.Class == plan.System:
		case !d.apart(v):
			d.Volumes[v.Source] = Refuse
			continue
		case v.Class == plan.Ephemeral:
			action = d.checkTemporary(v)
		case r.Live():
			action = d.checkEnrolled(v, r)
		default:
			action = d.checkNew(v, r)
		}
		d.checkStorage(v)
		d.checkWriters(v)
		if len(d.Refusals) > before {
			action = Refuse
		}
		d.Volumes[v.Source] = action
	}
	d.checkUnenrolledMounts()
}

func (d *deployer) checkTemporary(v plan.Volume) Action {
	if _, exists := d.World.Volumes[v.Source.Name]; exists || v.Source.Kind == plan.KindBind {
		return Ignore
	} else if v.Origin == plan.External {
		d.refuse(absent(v))
	}
	d.Temporary = append(d.Temporary, v)
	return Create
}

func absent(v plan.Volume) fault.Refusal {
	way := fault.WayOut{When: "If it is meant to start empty", Command: fault.Shell("docker", "volume", "create", v.Source.Name)}
	found := "no " + v.Source.String()
	if v.Backing != "" {
		way = fault.Run("Once it is there, on the engine's host", "up")
		found = "nothing at " + v.Backing
	}
	return fault.Refusal{
		Code: fault.Missing, Subject: v.Source.Name, Cause: fmt.Sprintf("the file needs %s, which does not exist", v.Source),
		Expected: "storage that is there already", Found: found, WaysOut: []fault.WayOut{way},
	}
}

// take enrolls a volume as it is, creating it first if it is not there.
func (d *deployer) take(v plan.Volume, previous *enroll.Record) Action {
	request := enroll.Request{Volume: v, Previous: previous, AsFound: true}
	if previous.Live() {
		request.Uses = previous.Uses
	}
	seen := d.survey(plan.Place{Source: v.Source})
	switch {
	case seen.Presence == facts.Unreachable:
		refusal := unreachable(v.Source, seen.Problem)
		if !previous.Live() {
			refusal.WaysOut = refusal.WaysOut[:1] // there is no record for `rm` to retire
		}
		d.refuse(*refusal)
	case seen.Presence != facts.Absent:
	case v.MustExist || v.Origin == plan.External:
		d.refuse(absent(v))
	case v.Origin == plan.Bind:
		d.MakeFolders = append(d.MakeFolders, v.Source)
	case v.Backing != "" && d.survey(plan.Place{Source: plan.Bound(v.Backing)}).Presence == facts.Absent:
		d.refuse(absent(v))
	default:
		request.AsFound = false
	}
	d.Enroll = append(d.Enroll, request)
	if seen.Presence == facts.Absent {
		return Create
	}
	return Enroll
}

func (d *deployer) checkEnrolled(v plan.Volume, r *enroll.Record) Action {
	problem := d.inspect(r)
	seen := d.sight(v.Source)
	rewound := slices.Contains(d.in.Rewind, v.Source)
	switch {
	case problem != nil && d.cameLate(r):
		d.refuse(*problem)
	case problem == nil && v.Options != r.Volume.Options && v.Origin != plan.External && r.Volume.Origin != plan.External && !d.accepts(v) && !d.in.Exact:
		d.refuse(optionsChanged(v))
	case problem != nil && problem.Code == fault.Incomplete && rewound:
	case problem != nil && problem.Code == fault.Emptied && (rewound || d.filled[plan.Place{Source: v.Source}]):
	case problem != nil && (d.accepts(v) || rewound || d.filled[plan.Place{Source: v.Source}] && !seen.Content.Files):
		return d.take(v, r)
	case problem != nil:
		d.refuse(*problem)
	case seen.Presence != "" && !r.Is(seen), r.Volume.Class == plan.Input && v.Class.Durable() && r.Identity.Mark == "":
		return d.take(v, r) // another folder that will do, or one that now needs a mark
	}
	if d.in.RenewUnnamed && (v.Origin == plan.Anonymous || v.Origin == plan.FromImage) && d.forced(v.Source) {
		d.Renew = append(d.Renew, v.Source)
		if seen.Content.Database != "" || seen.Content.Files && v.Origin == plan.FromImage {
			d.Discards = append(d.Discards, fmt.Sprintf("%s, %s", v.Source, contents(seen.Content)))
		}
		return Renew
	}
	return Keep
}

func (d *deployer) forced(source plan.Source) bool {
	return slices.ContainsFunc(d.Plan.Services, func(s plan.Service) bool {
		return slices.Contains(d.in.Force, s.Name) && slices.ContainsFunc(s.Mounts, func(m plan.Mount) bool { return m.Source == source && m.Lender == "" })
	})
}

func optionsChanged(v plan.Volume) fault.Refusal {
	return fault.Refusal{
		Code: fault.OptionsChanged, Subject: v.Source.Name,
		Cause:    fmt.Sprintf("the driver or options of %s have changed, and Docker cannot apply that without deleting it", v.Source),
		Expected: "the options that it was created with", Found: "others in the file",
		WaysOut: []fault.WayOut{
			{When: "To move the data to a volume with the new options", Edit: fmt.Sprintf("volumes:\n  %s:\n    name: %s-%.4s", v.Key, v.Source.Name, plan.Digest(v.Options)), Args: []string{"mv"}},
			fault.Run("To keep the volume as it is", "adopt", v.Source.Name),
		},
	}
}

func (d *deployer) checkNew(v plan.Volume, r *enroll.Record) Action {
	if old := d.Book.Record(d.Followed[v.Source]); old != nil {
		action := d.take(v, r)
		d.Enroll[len(d.Enroll)-1].Uses = usesAt(old.Uses, v.Source)
		return action
	}
	if v.Origin == plan.Bind || v.Origin == plan.External {
		return d.take(v, r)
	}
	for _, b := range d.others() {
		for _, other := range b.Live() {
			theirs := other.Volume
			if theirs.Origin != plan.External && theirs.Origin != plan.Bind && (theirs.Source == v.Source || v.Backing != "" && theirs.Backing == v.Backing) {
				d.refuse(fault.Refusal{
					Code: fault.OtherOwner, Subject: v.Source.Name, Cause: fmt.Sprintf("%s belongs to project %s", theirs.Source, b.Project),
					Expected: "storage with no other owner", Found: fmt.Sprintf("%s, in %s", b.Project, b.Owner.Root),
					WaysOut: []fault.WayOut{{
						When: "To share it on purpose (or else give the volume another name)", Args: []string{"up"},
						Edit: fmt.Sprintf("volumes:\n  %s:\n    name: %s\n    external: true", v.Key, theirs.Source.Name),
					}},
				})
				return Refuse
			}
		}
	}
	found, exists := d.World.Volumes[v.Source.Name]
	if exists && !d.in.Adopt && !d.accepts(v) && !slices.Contains(d.in.Rewind, v.Source) {
		refusal := enroll.NotOurs(v.Source)
		if v.Key != "" && found.Project != d.Project {
			refusal.WaysOut = append(refusal.WaysOut, fault.WayOut{
				When: "If not, to leave it alone", Edit: fmt.Sprintf("volumes:\n  %s:\n    name: %s-%.4s", v.Key, v.Source.Name, plan.Digest(d.Plan.Root)), Args: []string{"up"},
			})
		}
		d.refuse(refusal)
	} else if exists && found.Options != v.Options {
		d.note("%s was created with other driver options than the file has now; it stays as it is", v.Source)
	}
	return d.take(v, r)
}

func usesAt(uses []enroll.Use, source plan.Source) []enroll.Use {
	moved := slices.Clone(uses)
	for i := range moved {
		moved[i].Mount.Source = source
	}
	return moved
}

// checkUnenrolledMounts covers what containers of plain Compose have mounted
// and the plan has not: adopting enrolls it, and until then it must stay attached.
func (d *deployer) checkUnenrolledMounts() {
	for _, c := range d.allClaims() {
		r := d.Book.Record(c.Source)
		i := slices.IndexFunc(d.Enroll, func(r enroll.Request) bool { return r.Volume.Source == c.Source })
		switch {
		case c.record != nil || r.Live() || !c.volume.Class.Durable():
			continue
		case i < 0 && d.in.Adopt && d.survey(plan.Place{Source: c.Source}).Presence == facts.Present:
			i = len(d.Enroll)
			d.take(c.volume, r)
		case i < 0 && c.volume.Origin.Unnamed() && !d.accepts(c.volume) && !d.carried(c.Source) && !d.in.Exact:
			refusal := enroll.NotOurs(c.Source)
			refusal.Cause = fmt.Sprintf("service %s keeps %s in an anonymous volume that is not enrolled", c.service, c.Target)
			d.refuse(refusal)
		}
		if i >= 0 && d.in.Adopt {
			d.Enroll[i].Uses = append(d.Enroll[i].Uses, enroll.Use{Service: c.service, Mount: c.Mount})
		}
	}
}

// firstUse returns a service that has the source mounted, and where.
func (d *deployer) firstUse(source plan.Source) (*plan.Service, string) {
	for i, s := range d.Plan.Services {
		for _, m := range s.Mounts {
			if m.Source == source {
				return &d.Plan.Services[i], m.Target
			}
		}
	}
	return nil, ""
}

// checkStorage refuses storage that is bound to lose a database.
func (d *deployer) checkStorage(v plan.Volume) {
	s, target := d.firstUse(v.Source)
	if s == nil || !v.Class.Durable() && (v.Class != plan.Ephemeral || v.Chosen) {
		return
	}
	seen := d.survey(plan.Place{Source: v.Source})
	volatile := v.Volatile || seen.Root.Volatile
	forData := slices.Contains(s.ImageVolumes, target) && !sniff.Noise(path.Join(target, "data")) && target != "/tmp"
	switch {
	case seen.Root.Type == mark.File && seen.Content.Database != "" && !folderMounted(s, v.Source, target):
		d.refuse(fault.Refusal{
			Code: fault.SingleFile, Subject: v.Source.Name,
			Cause:    fmt.Sprintf("%s is a %s database mounted as a single file, so its log stays in the container and is lost with it", v.Source.Name, seen.Content.Database),
			Expected: "a mount of the whole folder", Found: "a mount of the file at " + target,
			WaysOut: []fault.WayOut{
				MountFolder(s.Name, v.Source.Name, target),
				markEphemeral(s.Name, target),
			},
		})
	case volatile && (seen.Content.Database != "" || forData):
		found := "the image's data path " + target
		if seen.Content.Database != "" {
			found = "a " + seen.Content.Database + " database"
		}
		d.refuse(d.volatileStorage(v.Source, found, s.Name, target))
	case volatile && v.Class.Durable() || volatile && v.Source.Kind == plan.KindVolume:
		d.note("%s is temporary: a reboot clears it", v.Source)
	}
}

// folderMounted reports whether a file's bind lies in a bind of its own folder,
// so that what is written beside it is kept too.
func folderMounted(s *plan.Service, file plan.Source, target string) bool {
	place, mounted := plan.Resolve(Filter(s.Mounts, func(m plan.Mount) bool { return m.Target != target }), target)
	return mounted && place.Same(plan.Place{Source: file})
}

func (j judge) volatileStorage(source plan.Source, found, service, target string) fault.Refusal {
	keep := MountDisk(service, target)
	if j.survey(plan.Place{Source: source}).Content.Files {
		keep = CarryToDisk(service, target, source.Name)
	}
	return fault.Refusal{
		Code: fault.Volatile, Subject: source.Name, Cause: fmt.Sprintf("%s is on storage that a reboot clears", source),
		Expected: "a disk", Found: found + " on temporary storage",
		WaysOut: []fault.WayOut{keep, markEphemeral(service, target)},
	}
}

// checkWriters refuses a running container of someone else's on our volume.
// What the user named, a bind or an external volume, may be shared on purpose.
func (d *deployer) checkWriters(v plan.Volume) {
	if !v.Class.Durable() || v.Shared || v.Origin == plan.Bind || v.Origin == plan.External {
		return
	}
	for _, c := range d.Containers {
		if c.Role != "" || !c.Running || !c.Writes(v.Source) || d.Owns(c) {
			continue
		}
		if guest := d.View.Book(c.Project).Record(v.Source); !guest.Live() || guest.Volume.Origin != plan.External {
			refusal := stray(c, v.Source)
			if v.Key != "" {
				refusal.WaysOut = append(refusal.WaysOut, fault.WayOut{
					When: "If it shares the volume on purpose", Edit: fmt.Sprintf("volumes:\n  %s:\n    x-holdfast: {shared: true}", v.Key), Args: []string{"up"},
				})
			}
			d.refuse(refusal)
		}
	}
}

func stray(c facts.Container, source plan.Source) fault.Refusal {
	return fault.Refusal{
		Code: fault.StrayWriter, Subject: source.Name + " " + c.Name,
		Cause:    fmt.Sprintf("container %s is not part of this project, and can write to %s", c.Name, source),
		Expected: "no writer but the project's services", Found: c.Name + ", running",
		WaysOut: []fault.WayOut{{When: "To stop it", Command: fault.Shell("docker", "stop", c.Name)}},
	}
}
