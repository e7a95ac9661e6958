package doctor

import (
	"cmp"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/holdfast/holdfast/internal/decide"
	"github.com/holdfast/holdfast/internal/facts"
	"github.com/holdfast/holdfast/internal/fault"
	"github.com/holdfast/holdfast/internal/plan"
	"github.com/holdfast/holdfast/internal/receipt"
	"github.com/holdfast/holdfast/internal/sniff"
)

// orphans returns the volumes that no container, file or ledger holds. Those
// with driver options are left out: no prune takes them, and mounting one may
// wait on a server that is long gone.
func (f *Facts) orphans(stock []*holding) []facts.Volume {
	held := map[plan.Source]bool{}
	for _, h := range stock {
		held[h.Source] = true
	}
	for _, c := range f.Containers {
		for _, m := range c.Mounts {
			held[m.Source] = held[m.Source] || c.Role == ""
		}
	}
	for _, care := range f.Managed {
		for _, r := range care.Book.Live() {
			held[r.Volume.Source] = true
		}
	}
	orphans := decide.Filter(slices.Collect(maps.Values(f.Volumes)), func(v facts.Volume) bool {
		return v.Role == "" && v.Options == "" && !held[plan.Named(v.Name)] && f.Files.Volume(plan.Named(v.Name)) == nil
	})
	slices.SortFunc(orphans, func(a, b facts.Volume) int { return strings.Compare(a.Name, b.Name) })
	return orphans
}

// guess is an orphan's likely owner.
type guess struct {
	project string
	// place is what is mounted now where the orphan once was, or nil.
	place *holding
	why   string
}

func (e *exam) checkOrphans() {
	var unknown []receipt.Datum
	for _, v := range e.orphans(e.stock) {
		d := e.datum(plan.Named(v.Name))
		if d.State != "" {
			continue // it has nothing to lose
		}
		d.Created = e.born(v).UTC().Truncate(time.Second)
		if g := e.guessOwner(v, d.Database); g.project == "" && g.place == nil {
			unknown = append(unknown, d)
		} else if e.covers(g.project) {
			e.reportOrphan(v, d, g)
		}
	}
	if len(unknown) == 0 || e.Project != "" {
		return
	}
	largest := slices.MaxFunc(unknown, func(a, b receipt.Datum) int { return cmp.Compare(a.Bytes, b.Bytes) })
	f := receipt.Finding{Risk: receipt.Low, Code: "orphan", Problem: "no container uses the volume, and nothing says whose it was", LostBy: []string{byPrune}}
	if slices.ContainsFunc(unknown, func(d receipt.Datum) bool { return d.Database != "" }) {
		f.Risk = receipt.Medium
	}
	f.Fix = e.lookInside(largest.Name)
	e.report(f, unknown...)
}

// lookInside is the advice where any other would rest on a guess. None is ever to delete.
func (e *exam) lookInside(volume string) []fault.WayOut {
	return []fault.WayOut{{When: "To look inside, as root on the engine's host", Command: fault.Shell("ls", "-lA", path.Join(e.DataRoot, "volumes", volume, "_data"))}}
}

// born prefers the folder's birth: the engine's own date moves when files are added.
func (e *exam) born(v facts.Volume) time.Time {
	if birth := e.survey(plan.Named(v.Name)).Root.Birth; birth != 0 {
		return time.Unix(0, birth)
	}
	return v.Created
}

func (e *exam) reportOrphan(v facts.Volume, d receipt.Datum, g guess) {
	f := receipt.Finding{Risk: receipt.Medium, Code: "orphan", Project: g.project, LostBy: []string{byPrune}}
	switch d.LikelyOwner = g.project; {
	case g.place != nil:
		d.LikelyOwner = g.place.first().String()
		f.Problem = fmt.Sprintf("no container uses the volume; it is likely the earlier data of %s (%s)", d.LikelyOwner, g.why)
		f.Fix = e.reattach(v, g.place)
	case e.witness(g.project).ID == "" && e.planOf(g.project) == nil:
		f.Problem = "the project is down or gone, so nothing holds its volumes"
		f.Fix = []fault.WayOut{{When: "To pin them, in the project's folder", Command: fault.Shell("holdfast", "-p", g.project, "adopt")}}
	default:
		f.Problem = fmt.Sprintf("no container uses the volume, which seems to be the project's (%s)", g.why)
		f.Fix = e.lookInside(v.Name)
	}
	e.report(f, d)
}

// reattach puts an orphan back where a holding is now.
func (e *exam) reattach(v facts.Volume, h *holding) []fault.WayOut {
	u := h.first()
	switch {
	case u.project == "":
		return remake(u, "To go back to it, stop the container and make it again with -v "+v.Name+":"+u.target)
	case e.careOf(h) == nil:
		return []fault.WayOut{{
			When: "To go back to it (what is there now is kept, unused)", Edit: decide.Reattach(u.service, u.target, h.Key, v.Name),
			Command: e.shell(u.project, []string{"docker", "compose"}, []string{"up", "-d"}),
		}}
	}
	way := fault.Run("To copy it back", "adopt", v.Name, "--as", h.Source.Name)
	if !h.Content.Files {
		return []fault.WayOut{e.spell(u.project, way)}
	}
	way.When += " (asks; a restore point keeps what is there now)"
	return []fault.WayOut{e.spell(u.project, way, []string{"rm", h.Source.Name})}
}

// guessOwner goes by the surest clue that there is.
func (e *exam) guessOwner(v facts.Volume, database string) guess {
	if !v.Anonymous {
		return e.guessByName(v, database)
	}
	g := guess{project: e.madeWith(v), why: "made with the project's other volumes"}
	places := decide.Filter(e.stock, func(h *holding) bool {
		return h.Source.Kind == plan.KindVolume && (g.project == "" || h.first().project == g.project) && (database != "" || g.project != "") && suits(h, database)
	})
	if len(places) == 0 {
		return g
	}
	// What took its place has no name either, and was made next.
	after := func(h *holding) time.Duration {
		if made := e.born(e.Volumes[h.Source.Name]); made.After(e.born(v)) {
			return made.Sub(e.born(v))
		}
		return 1<<63 - 1
	}
	if unnamed := decide.Filter(places, func(h *holding) bool { return h.Origin.Unnamed() }); len(unnamed) > 0 {
		places = unnamed
	}
	g.place = slices.MinFunc(places, func(a, b *holding) int { return cmp.Compare(after(a), after(b)) })
	if g.project = g.place.first().project; database != "" {
		g.why = "the same kind of database"
	}
	return g
}

func (e *exam) guessByName(v facts.Volume, database string) guess {
	g, key := guess{project: v.Project, why: "by its labels"}, v.Key
	for _, h := range e.stock {
		project := h.first().project
		if rest, ok := strings.CutPrefix(v.Name, project+"_"); ok && v.Project == "" && len(project) > len(g.project) {
			g, key = guess{project: project, why: "by its name"}, rest
		}
	}
	gone := e.witness(g.project).ID == "" && e.planOf(g.project) == nil
	for _, h := range e.stock {
		younger := h.Presence == facts.Absent || e.born(e.Volumes[h.Source.Name]).After(e.born(v))
		switch project := h.first().project; {
		case h.Key == "" || !younger:
		case project == g.project && (database != "" && suits(h, database) || h.Key == key):
			return guess{project, h, g.why}
		case gone && g.project != "" && h.Key == key && (database != "" && suits(h, database) || e.Project != "" && !h.Content.Files):
			return guess{project, h, "the same key in project " + g.project + ", as after a rename"}
		}
	}
	return g
}

// madeWith returns the project whose `up` made an anonymous volume, if only one
// made a named volume just before it.
func (e *exam) madeWith(v facts.Volume) (project string) {
	const oneUp = 10 * time.Second
	for _, other := range e.Volumes {
		if gap := e.born(v).Sub(e.born(other)); other.Project == "" || gap < 0 || gap > oneUp {
			continue
		} else if project != "" && project != other.Project {
			return ""
		}
		project = other.Project
	}
	return project
}

// telltales are the words by which a data path or an image shows its database.
var telltales = map[string][]string{
	sniff.PostgreSQL: {"postgres", "pgdata", "postgis"}, sniff.MySQL: {"mysql", "mariadb"}, sniff.MongoDB: {"mongo", "/data/db"},
	sniff.Redis: {"redis", "valkey"}, sniff.Lucene: {"elasticsearch", "opensearch", "solr"}, sniff.Prometheus: {"prometheus"},
	sniff.InfluxDB: {"influx"}, sniff.Etcd: {"etcd"}, sniff.ZooKeeper: {"zookeeper"}, sniff.Mnesia: {"rabbitmq"},
}

// suits reports whether a kind of database, or none, would be at home in a holding.
func suits(h *holding, database string) bool {
	if database == "" || h.Content.Database != "" {
		return h.Content.Database == database && (database != "" || h.Origin.Unnamed())
	}
	where := h.first().target
	if c := h.first().container; c != nil && h.Origin.Unnamed() {
		where += " " + repository(c.Image)
	}
	// Any app may embed a database that has no server, and so no telltale.
	words, known := telltales[database]
	return !known && h.Origin.Unnamed() && !h.Content.Files || slices.ContainsFunc(words, func(word string) bool { return strings.Contains(where, word) })
}
