package doctor

import (
	"cmp"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/holdfast/holdfast/internal/decide"
	"github.com/holdfast/holdfast/internal/facts"
	"github.com/holdfast/holdfast/internal/fault"
	"github.com/holdfast/holdfast/internal/mark"
	"github.com/holdfast/holdfast/internal/plan"
	"github.com/holdfast/holdfast/internal/receipt"
	"github.com/holdfast/holdfast/internal/sniff"
)

// A rule returns its finding on a holding, or nil if it does not apply.
type rule func(*holding) *receipt.Finding

// check reports the worst that can be said of a holding.
func (e *exam) check(h *holding) {
	care := e.careOf(h)
	if care != nil && care.Problems[h.Source] != nil {
		e.refusal(care.Book.Project, *care.Problems[h.Source], e.datumOf(h))
		return
	} else if e.trivial(h) {
		return
	}
	for _, apply := range []rule{e.lost, e.twoWriters, e.displaced, e.singleFile, e.volatile, e.anonymous, e.enrolled, e.onHost, e.named} {
		if f := apply(h); f != nil {
			if f.Project = h.first().project; !h.Content.Files && len(f.LostBy) > 0 && f.Risk != receipt.None {
				f.Risk = receipt.Low // there is nothing to lose yet
			}
			e.report(*f, e.datumOf(h))
			return
		}
	}
}

// trivial reports whether a holding is a socket, source code, a cache or scratch space.
func (e *exam) trivial(h *holding) bool {
	target := h.first().target
	switch {
	case h.Root.Type == mark.Special:
		return true
	case h.Content.Database != "":
		return false
	case h.Class == plan.Ephemeral, h.Class == plan.Input && h.Origin == plan.Bind, e.Tracked[h.Source.Name], plan.IsRuntime(h.Backing):
		return true
	}
	scratch := sniff.Noise(path.Join(target, "data")) || target == "/tmp" || path.Base(target) == "node_modules"
	return h.Origin.Unnamed() && e.careOf(h) == nil && (scratch || h.Presence == facts.Present && !h.Content.Files)
}

// lost finds storage that a container was started on, and that is not there now.
func (e *exam) lost(h *holding) *receipt.Finding {
	c := h.first().container
	if c == nil || c.Fresh || h.Presence == facts.Present {
		return nil
	}
	f := &receipt.Finding{
		Risk: receipt.High, Code: string(fault.Missing), Problem: "the folder is gone, and the next start would make an empty one",
		Fix: []fault.WayOut{{When: "Once its disk is mounted or it is put back", Command: fault.Shell("docker", "restart", c.Name)}},
	}
	if h.Presence != facts.Absent {
		f.Code, f.Problem = string(fault.Unreachable), "the storage cannot be read: "+h.Problem
	}
	return f
}

// twoWriters finds two copies of a server on one database. A backup job beside
// it runs another image, and an embedded database has locks that containers share.
func (e *exam) twoWriters(h *holding) *receipt.Finding {
	if slices.Contains([]string{"", sniff.SQLite, sniff.LMDB, sniff.BerkeleyDB}, h.Content.Database) || h.Shared {
		return nil
	}
	writers := decide.Filter(e.Containers, func(c facts.Container) bool { return c.Role == "" && c.Running && c.Writes(h.Source) })
	// The one to keep comes first: a service that the file still has, and then the newest.
	slices.SortStableFunc(writers, func(a, b facts.Container) int {
		return cmp.Or(e.standing(b)-e.standing(a), b.Created.Compare(a.Created))
	})
	for i, keep := range writers {
		for _, other := range writers[i+1:] {
			if keep.ImageID == other.ImageID || repository(keep.Image) == repository(other.Image) {
				return &receipt.Finding{
					Risk: receipt.High, Code: "two-writers", Problem: fmt.Sprintf("%s and %s both run on one database, which corrupts it", keep.Name, other.Name),
					Fix: []fault.WayOut{{When: "To leave " + keep.Name + " alone on it", Command: fault.Shell("docker", "stop", other.Name)}},
				}
			}
		}
	}
	return nil
}

func (e *exam) standing(c facts.Container) int {
	if e.inFile(c) {
		return 1
	}
	return 0
}

// inFile reports whether a container's service is still in its project's files, as far as is known.
func (e *exam) inFile(c facts.Container) bool {
	p := e.planOf(projectOf(c))
	return projectOf(c) != "" && (p == nil || slices.Contains(p.Known, c.Service))
}

// repository is an image's name without its registry and version.
func repository(image string) string {
	name, _, _ := strings.Cut(image, "@")
	name, _, _ = strings.Cut(path.Base(name), ":")
	return name
}

// displaced finds data that a container has mounted and the file no longer gives it.
func (e *exam) displaced(h *holding) *receipt.Finding {
	u := h.first()
	s := e.Files.Service(u.service)
	if s == nil || !h.Content.Files || h.Root.Type == mark.File || len(e.Ownership) > 0 {
		return nil
	}
	f := &receipt.Finding{Risk: receipt.High, Code: string(fault.PathChanged), LostBy: []string{byNextUp}}
	i := slices.IndexFunc(s.Mounts, func(m plan.Mount) bool { return m.Target == u.target })
	switch {
	case i >= 0 && s.Mounts[i].Source == h.Source:
		return nil
	case i >= 0 && !e.Files.Volume(s.Mounts[i].Source).Origin.Unnamed():
		f.Problem = fmt.Sprintf("the file now mounts %s in its place", s.Mounts[i].Source)
		f.Fix = e.fix(u.project, fault.Run("To carry the data over", "mv"))
	case h.Origin.Unnamed():
		return nil
	default:
		f.Problem = "the file no longer mounts it there"
		f.Fix = []fault.WayOut{e.spell(u.project, fault.Run("Put back the mount, or the override file or variable that gave it, and check", "doctor"))}
	}
	return f
}

func (e *exam) singleFile(h *holding) *receipt.Finding {
	if h.Root.Type != mark.File || h.Content.Database == "" {
		return nil
	}
	u := h.first()
	f := &receipt.Finding{
		Risk: receipt.High, Code: string(fault.SingleFile), Problem: "a database is bound as one file, so its log stays in the container",
		LostBy: []string{byRecreate, byDown},
	}
	if u.project == "" {
		f.Fix = remake(u, "Stop it cleanly, and make it again with -v "+path.Dir(h.Source.Name)+":"+path.Dir(u.target))
	} else {
		f.Fix = e.fix(u.project, decide.MountFolder(u.service, h.Source.Name, u.target))
	}
	return f
}

// remake is the advice for a container that has no Compose file to edit.
func remake(u use, when string) []fault.WayOut {
	return []fault.WayOut{{When: when, Command: fault.Shell("docker", "stop", u.container.Name)}}
}

func (e *exam) volatile(h *holding) *receipt.Finding {
	if !h.Volatile && !h.Root.Volatile {
		return nil
	}
	u := h.first()
	f := &receipt.Finding{Risk: receipt.Low, Code: string(fault.Volatile), Problem: "the storage is temporary", LostBy: []string{byReboot}}
	if h.Content.Database != "" {
		f.Risk = receipt.High
	}
	if h.Source.Kind == plan.KindVolume && h.Backing == "" {
		// A tmpfs volume ends with its last container, so the copy must come before any stop.
		f.LostBy = []string{"a restart", byReboot}
	}
	if c := u.container; c != nil && (u.project == "" || len(f.LostBy) > 1) {
		f.Fix = []fault.WayOut{copyOut("To take a copy while it runs, before you mount a disk there", *c, u.target)}
	} else if h.Content.Files {
		f.Fix = e.fix(u.project, decide.CarryToDisk(u.service, u.target, h.Source.Name))
	} else {
		f.Fix = e.fix(u.project, decide.MountDisk(u.service, u.target))
	}
	return f
}

func (e *exam) anonymous(h *holding) *receipt.Finding {
	if !e.Volumes[h.Source.Name].Anonymous && (!h.Origin.Unnamed() || h.Presence != facts.Absent) {
		return nil
	}
	u := h.first()
	f := &receipt.Finding{Risk: receipt.High, Code: "anonymous", Problem: "the volume has no name, so only its container remembers it"}
	if u.project == "" {
		f.LostBy = []string{"docker rm then run"}
		f.Fix = remake(u, "Stop it, and make it again with -v "+h.Source.Name+":"+u.target)
		return f
	}
	if f.LostBy = []string{byDownUp}; e.careOf(h) == nil {
		f.LostBy = append(f.LostBy, byDownV, byPruneOff)
	}
	if near := e.nearMiss(u); near != "" {
		f.Code, f.Problem = "mount-misses-data", "the mount at "+near+" misses the image's data path, so the data is in a volume with no name"
	}
	f.Fix = e.fix(u.project, fault.Run("To give it a name and keep it (restarts the service)", "up"))
	return f
}

// nearMiss returns the target of an empty mount that was likely meant for a use's path.
func (e *exam) nearMiss(u use) string {
	for _, h := range e.stock {
		for _, o := range h.uses {
			near := plan.Within(u.target, o.target) || plan.Within(o.target, u.target) || path.Base(o.target) == path.Base(u.target) ||
				path.Dir(o.target) == path.Dir(u.target) && path.Dir(u.target) != "/"
			if o.project == u.project && o.service == u.service && near && !h.Origin.Unnamed() && !h.Content.Files {
				return o.target
			}
		}
	}
	return ""
}

var pinAndCopy = fault.Run("To pin it and keep a copy (restarts nothing)", "snapshot")

// onHost judges a bind, or a volume that only stands for storage elsewhere.
func (e *exam) onHost(h *holding) *receipt.Finding {
	project := h.first().project
	switch {
	case h.Origin != plan.Bind && h.Options == "":
		return nil
	case project == "":
	case e.Cleaned[h.Source.Name]:
		return &receipt.Finding{
			Risk: receipt.Medium, Code: "in-checkout", Problem: "the data lies untracked in a git checkout",
			LostBy: []string{byClean, "a fresh clone"}, Fix: e.fix(project, fault.Run("To keep a copy outside it (restarts nothing)", "snapshot")),
		}
	case h.OwnDisk && !plan.Within(h.Source.Name, e.folderOf(project)):
		return &receipt.Finding{
			Risk: receipt.Medium, Code: "own-disk", Problem: "it is on a separate disk, and without that the app starts empty",
			LostBy: []string{byNoDisk}, Fix: e.fix(project, fault.Run("To have it refuse such a start (restarts the service)", "up")),
		}
	}
	return &receipt.Finding{Risk: receipt.None, Code: "on-host", Problem: "out of reach of down -v and of prunes, but Holdfast has no copy"}
}

func (e *exam) named(h *holding) *receipt.Finding {
	project := h.first().project
	f := &receipt.Finding{Risk: receipt.Medium, Code: "unpinned", Problem: "one command can delete the volume, and Holdfast has no copy"}
	if project == "" {
		f.Risk, f.LostBy = receipt.Low, []string{"a prune once its container is removed"}
		f.Fix = []fault.WayOut{copyOut("To take a copy", *h.first().container, h.first().target)}
		return f
	}
	if h.Origin != plan.External {
		f.LostBy = append(f.LostBy, byDownV)
	}
	if f.LostBy = append(f.LostBy, byPruneOff); h.Origin == plan.Derived && e.namedByFolder(project) {
		f.LostBy = append(f.LostBy, byRename)
	}
	f.Fix = e.fix(project, pinAndCopy)
	return f
}
