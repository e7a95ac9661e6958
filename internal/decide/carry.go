package decide

import (
	"fmt"
	"path"
	"slices"

	"github.com/holdfast/holdfast/internal/enroll"
	"github.com/holdfast/holdfast/internal/facts"
	"github.com/holdfast/holdfast/internal/fault"
	"github.com/holdfast/holdfast/internal/plan"
)

// asked reports whether `mv` covers a volume.
func (d *deployer) asked(v plan.Volume) bool {
	return d.wants(func(name string) bool { return Names(name, v) })
}

// copiesOf returns the carries of a whole source.
func (d *deployer) copiesOf(source plan.Source) []Carry {
	return Filter(d.Carries, func(c Carry) bool { return c.Container == nil && c.From == plan.Place{Source: source} })
}

func (d *deployer) carried(source plan.Source) bool { return len(d.copiesOf(source)) > 0 }

// served reports whether a copy that is already planned settles a shift. Each
// user of a source needs its own answer.
func (d *deployer) served(mounts []plan.Mount, sh shift, to plan.Place, durable bool) bool {
	return slices.ContainsFunc(d.copiesOf(sh.from.Source), func(c Carry) bool {
		told, has := d.in.To != "", d.mounted(mounts, c.To.Source)
		if !durable {
			return told || has && sh.newPath != ""
		}
		return told && has && sh.from.Path == "" || to.Same(plan.Place{Source: c.To.Source, Path: path.Join(c.To.Path, sh.from.Path)})
	})
}

// canFill reports whether a carry would overwrite nothing.
func (d *deployer) canFill(c Carry) bool {
	if slices.ContainsFunc(d.Carries, func(other Carry) bool {
		return other.From == c.From && other.To == c.To && (c.Container == nil || other.Container.ID == c.Container.ID)
	}) {
		return true
	}
	if d.filled[c.To] {
		return false
	}
	if c.Container == nil && c.From.Source == c.To.Source && isAbove(c.To, c.From) {
		return true // entries move one by one, and only the agent can see a clash of names
	}
	return !d.intoItself(c) && !d.survey(d.reachable(c.To)).Content.Files
}

func (d *deployer) intoItself(c Carry) bool {
	to := d.reachable(c.To)
	return c.Container == nil && c.From.Source.Kind == plan.KindBind && to.Source.Kind == plan.KindBind &&
		c.From.Source != c.To.Source && plan.Within(hostPath(to), hostPath(c.From))
}

func hostPath(bound plan.Place) string { return path.Join(bound.Source.Name, bound.Path) }

// reachable returns a place of the plan, by its folder if its volume is yet to be made.
func (d *deployer) reachable(place plan.Place) plan.Place {
	if v := d.Plan.Volume(place.Source); v.Backing != "" && d.World.Volumes[place.Source.Name].Name == "" {
		place.Source = plan.Bound(v.Backing)
	}
	return place
}

// clearing returns the ways that make room for a copy and then make it, if there are any.
func (d *deployer) clearing(to plan.Place, carry fault.WayOut) []fault.WayOut {
	const when = "To clear the new place, which has files"
	carry.When = "Then, to carry the data over"
	v := d.Plan.Volume(to.Source)
	switch {
	case v.Backing != "":
		dir := path.Join(v.Backing, to.Path)
		// mktemp finds a name that is free, however often this is done.
		aside := fault.Shell("mv", "-T", dir) + ` "$(` + fault.Shell("mktemp", "-u", dir+".old-XXXX") + `)"`
		if v.Origin != plan.Bind {
			aside += " && " + fault.Shell("mkdir", dir)
		}
		return []fault.WayOut{{When: when + ", set them aside on the engine's host", Command: aside}, carry}
	case to.Path == "" && v.Origin != plan.External && d.Book.Record(to.Source).Live():
		return []fault.WayOut{fault.Run(when+" (a restore point keeps them)", "rm", to.Source.Name), carry}
	}
	return nil
}

func (d *deployer) carry(c Carry) {
	if d.filled[c.To] {
		return
	}
	d.filled[c.To] = true
	d.Carries = append(d.Carries, c)
	source := c.From.Source
	if c.Container != nil || d.Plan.Volume(source) != nil || !d.Book.Record(source).Live() || d.in.KeepSource || c.From.Path != "" || slices.Contains(d.Retire, source) {
		return
	}
	for _, service := range d.Plan.Known {
		mounts, dormant := d.in.Dormant[service]
		used := slices.ContainsFunc(d.Book.Record(source).Uses, func(u enroll.Use) bool { return u.Service == service })
		if slices.Contains(mounts, source) || dormant && used && !slices.Contains(mounts, c.To.Source) {
			d.note("%s is kept for service %s, which is not being deployed", source, service)
			return
		}
	}
	d.Retire = append(d.Retire, source)
}

// destination finds the volume that `mv` was told to fill.
func (d *deployer) destination() (plan.Place, error) {
	for _, v := range d.Plan.Volumes {
		if Names(d.in.To, v) && v.Class.Durable() {
			return plan.Place{Source: v.Source}, nil
		}
	}
	return plan.Place{}, fault.Inputf("no service mounts %s for data; add it to the Compose file first", d.in.To)
}

// carryAsTold plans `mv FROM TO`.
func (d *deployer) carryAsTold() error {
	if d.in.To == "" {
		return nil
	}
	to, err := d.destination()
	if _, _, inLayer := SplitLayerPath(d.in.From); err != nil || inLayer {
		return err
	}
	from := plan.Named(d.in.From)
	if path.IsAbs(d.in.From) {
		from = plan.Bound(d.in.From)
	}
	for _, r := range d.Book.Live() {
		if Names(d.in.From, r.Volume) {
			from = r.Volume.Source
		}
	}
	if err := from.Validate(); err != nil {
		return fault.As(fault.ErrInput, err)
	}
	c := Carry{From: plan.Place{Source: from}, To: to}
	switch seen := d.survey(c.From); {
	case from == to.Source:
		return fault.Inputf("%s cannot be moved onto itself", from)
	case seen.Presence == facts.Absent:
		return fault.Inputf("there is no %s", from)
	case seen.Presence == facts.Unreachable:
		d.refuse(*unreachable(from, seen.Problem))
	case d.intoItself(c):
		return fault.Inputf("%s cannot be copied into itself", from)
	case !d.canFill(c):
		d.refuse(d.occupied(to))
	}
	d.matched = true
	d.carry(c)
	return nil
}

func (d *deployer) occupied(to plan.Place) fault.Refusal {
	elsewhere := fault.WayOut{When: "Once you have emptied it, or named another destination", Again: []string{}}
	return fault.Refusal{
		Code: fault.PathChanged, Subject: to.Source.Name, Cause: fmt.Sprintf("%s has files of its own, which the copy would mix with", to),
		Expected: "an empty destination", Found: "files",
		WaysOut: append(d.clearing(to, elsewhere), elsewhere),
	}
}

// stopForCarries keeps everything off the sources and destinations of copies,
// and off what is emptied or rewound.
func (d *deployer) stopForCarries() {
	touched := slices.Concat(d.Renew, d.in.Rewind)
	for _, c := range d.Carries {
		touched = append(touched, c.From.Source, c.To.Source)
	}
	for _, c := range d.Containers {
		for _, source := range touched {
			switch {
			case c.Role != "" || !c.Uses(source) && !c.Writes(source):
			case !d.Owns(c) && c.Running && c.Writes(source):
				d.refuse(stray(c, source))
			case d.Owns(c) && c.Running && !has(d.Stop, c):
				d.Stop = append(d.Stop, c)
			}
		}
	}
}
