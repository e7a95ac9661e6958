package decide

import (
	"cmp"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/holdfast/holdfast/internal/facts"
	"github.com/holdfast/holdfast/internal/fault"
	"github.com/holdfast/holdfast/internal/plan"
	"github.com/holdfast/holdfast/internal/sniff"
)

// checkLayers looks at what the containers that go wrote outside their mounts.
func (d *deployer) checkLayers() {
	if len(d.Doomed) == 0 {
		return
	}
	successors := d.successors()
	for _, c := range d.Doomed {
		s := successors[c.Service]
		for _, f := range d.layer(c, s).Files {
			d.checkLayerFile(c, s, f)
		}
	}
}

// successors maps a container's service to the first of the plan that takes its place.
func (d *deployer) successors() map[string]*plan.Service {
	byName := map[string]*plan.Service{}
	for i := len(d.Plan.Services) - 1; i >= 0; i-- {
		s := &d.Plan.Services[i]
		byName[s.Name], byName[d.formerName(s)] = s, s
	}
	return byName
}

func (d *deployer) checkLayerFile(c facts.Container, s *plan.Service, f facts.LayerFile) {
	service, asked, _ := SplitLayerPath(d.in.From)
	its := func(service string) bool { return service == c.Service || s != nil && service == s.Name }
	if to, err := d.destination(); its(service) && d.in.To != "" && err == nil && d.rescueAsTold(c, f, asked, to) {
		return
	}
	var mounts []plan.Mount
	if s != nil && c.Replica <= s.Scale {
		mounts = s.MountsOf(c.Replica)
	}
	place, mounted := plan.Resolve(mounts, f.Path)
	if !mounted || !d.Plan.Volume(place.Source).Class.Durable() || d.in.Exact {
		// A rollback puts back the layer of its own time, and keeps this one in a restore point.
		if f.Database != "" && (!d.in.Exact || d.Layers[c.ID].Omitted > 0) {
			d.refuse(layerDatabase(c, f, s != nil))
		}
		return
	}
	v := d.Plan.Volume(place.Source)
	if f.Database == "" && (v.Origin == plan.Anonymous || v.Class == plan.Code) {
		return
	}
	// The new mount would hide the file. Its whole folder goes into an empty
	// volume; beside other files, only a database does, and then all of it.
	top := strings.TrimSuffix(strings.TrimSuffix(f.Path, place.Path), "/")
	carry := Carry{From: plan.Place{Path: top}, Container: &c, To: plan.Place{Source: place.Source}}
	if top == f.Path || !plan.Within(top, targets(mounts)...) || !d.canFill(carry) {
		if f.Database == "" {
			return
		}
		carry.From.Path, carry.To = f.Path, place
		if root, _ := plan.Resolve(mounts, f.Root); root.Source == place.Source && !sniff.Lone(f.Path, f.Database) {
			carry.From.Path, carry.To = f.Root, root
		}
		if !d.canFill(carry) || d.brought(c, carry.To) {
			d.matched = d.matched || its(service)
			d.refuse(d.layerClash(c, f, carry.To, fault.Run("", "mv", c.Service+":"+top)))
			return
		}
	}
	wanted := d.wants(func(name string) bool {
		service, _, inLayer := SplitLayerPath(name)
		// The log of a database that was bound as a single file follows that file.
		return inLayer && its(service) || name == mainFile(hostPath(place))
	})
	if wanted || v.Origin.Unnamed() {
		d.carry(carry)
		return
	}
	d.refuse(fault.Refusal{
		Code: fault.LayerData, Subject: c.Service + ":" + top,
		Cause:    fmt.Sprintf("container %s holds %s in its writable layer, and the new mount of %s would start without it", c.Name, f.Path, v.Source),
		Expected: "the files in " + v.Source.String(), Found: "them only in the container",
		WaysOut: []fault.WayOut{fault.Run("To carry them over", "mv", c.Service+":"+top)},
	})
}

// brought reports whether a carry from elsewhere than this container puts files at a place.
func (d *deployer) brought(c facts.Container, to plan.Place) bool {
	return slices.ContainsFunc(d.Carries, func(other Carry) bool {
		if !isAbove(other.To, to) {
			return false
		}
		rel, _ := plan.Below(path.Join("/", other.To.Path), path.Join("/", to.Path))
		from := plan.Place{Source: other.From.Source, Path: path.Join(other.From.Path, rel)}
		if other.Container == nil {
			return d.survey(from).Content.Files
		}
		return other.Container.ID != c.ID && slices.ContainsFunc(d.Layers[other.Container.ID].Files, func(f facts.LayerFile) bool { return plan.Within(f.Path, from.Path) })
	})
}

// layerClash is the refusal for a file of a writable layer whose place in a mount is taken.
func (d *deployer) layerClash(c facts.Container, f facts.LayerFile, to plan.Place, carry fault.WayOut) fault.Refusal {
	dir := cmp.Or(f.Root, path.Dir(f.Path))
	r := fault.Refusal{
		Code: fault.LayerData, Subject: c.Name + ":" + dir,
		Cause:    fmt.Sprintf("container %s holds %s in its writable layer, and its place in %s is taken", c.Name, f.Path, to.Source),
		Expected: "nothing at " + to.String(), Found: "other files there, or on their way there",
	}
	if d.survey(d.reachable(to)).Content.Files {
		carry.When = fmt.Sprintf("To keep the container's, once you have moved %s and any log of it out of the way", to)
		r.WaysOut = append(r.WaysOut, carry)
	}
	r.WaysOut = append(r.WaysOut, copyAndRemove(c, dir)...)
	return r
}

// copyAndRemove is the way out for files that Holdfast has no place for.
func copyAndRemove(c facts.Container, dir string) []fault.WayOut {
	return []fault.WayOut{
		{When: "To take a copy", Command: fault.Shell("docker", "stop", c.Name) + " && " + fault.Shell("docker", "cp", "-a", c.Name+":"+dir, c.Name+"-data")},
		{When: "Then, or if it may be lost", Command: fault.Shell("docker", "rm", "-f", c.Name)},
	}
}

func targets(mounts []plan.Mount) []string {
	var list []string
	for _, m := range mounts {
		list = append(list, m.Target)
	}
	return list
}

// rescueAsTold plans `mv SERVICE:/path VOLUME` for one file, if that covers it.
// A database's companions, such as its log, have its name and a suffix.
func (d *deployer) rescueAsTold(c facts.Container, f facts.LayerFile, asked string, to plan.Place) bool {
	carry := Carry{From: plan.Place{Path: asked}, Container: &c, To: to}
	if f.Path == asked || strings.HasPrefix(f.Path, asked+"-") {
		carry.From.Path, carry.To.Path = f.Path, path.Base(f.Path)
	} else if !plan.Within(f.Path, asked) {
		return false
	}
	if !d.canFill(carry) && d.filled[carry.To] {
		d.refuse(d.layerClash(c, f, carry.To, fault.WayOut{Again: []string{}}))
	} else if !d.canFill(carry) {
		d.refuse(d.occupied(carry.To))
	}
	d.matched = true
	d.carry(carry)
	return true
}

// layer returns a container's writable layer, less what the service may lose.
func (j judge) layer(c facts.Container, s *plan.Service) facts.Layer {
	layer, known := j.Layers[c.ID]
	if !known && !c.Fresh {
		j.out.Needs.Layers = append(j.out.Needs.Layers, c)
	}
	if s != nil {
		layer.Files = Filter(layer.Files, func(f facts.LayerFile) bool {
			return !plan.Within(f.Path, s.Ephemeral...) && !plan.Within(mainFile(f.Path), s.Ephemeral...)
		})
	}
	return layer
}

func layerDatabase(c facts.Container, f facts.LayerFile, inFile bool) fault.Refusal {
	lose := f.Root
	if !f.OwnFolder {
		lose = mainFile(f.Path)
	}
	r := fault.Refusal{
		Code: fault.LayerData, Subject: c.Service + ":" + lose,
		Cause:    fmt.Sprintf("container %s keeps a %s database outside its mounts, and removing it would destroy that", c.Name, f.Database),
		Expected: "databases in volumes", Found: f.Path + " in the writable layer",
	}
	switch {
	case !inFile:
		r.WaysOut = copyAndRemove(c, f.Root)
		return r
	case f.OwnFolder:
		r.WaysOut = append(r.WaysOut, fault.Run("To keep it in a volume from now on", "mv", c.Service+":"+f.Root))
	default:
		when := fmt.Sprintf("To keep it, set the app to use /data/%s, since %s also holds the image's files, and", path.Base(lose), f.Root)
		r.WaysOut = append(r.WaysOut, mountVolume(when, c.Service, "/data", "mv", c.Service+":"+lose, c.Service+"-data"))
	}
	r.WaysOut = append(r.WaysOut, markEphemeral(c.Service, lose))
	return r
}

// mainFile returns the SQLite database that a log belongs to, or p itself.
func mainFile(p string) string { return strings.TrimSuffix(strings.TrimSuffix(p, "-wal"), "-journal") }
