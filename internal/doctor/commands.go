package doctor

import (
	"path"
	"slices"
	"strings"

	"github.com/holdfast/holdfast/internal/decide"
	"github.com/holdfast/holdfast/internal/facts"
	"github.com/holdfast/holdfast/internal/fault"
	"github.com/holdfast/holdfast/internal/plan"
	"github.com/holdfast/holdfast/internal/seal"
)

// witness returns a project's newest container, whose labels say how it was started.
func (f *Facts) witness(project string) (newest facts.Container) {
	for _, c := range f.Containers {
		if project != "" && projectOf(c) == project && (newest.ID == "" || c.Created.After(newest.Created)) {
			newest = c
		}
	}
	return newest
}

func (f *Facts) folderOf(project string) string {
	if p := f.planOf(project); p != nil {
		return p.Root
	} else if care := f.Managed[project]; care != nil {
		return care.Book.Owner.Root
	}
	return f.witness(project).Folder
}

// namedByFolder reports whether renaming a project's folder renames the project.
func (f *Facts) namedByFolder(project string) bool {
	if p := f.planOf(project); p != nil {
		return !p.Explicit
	}
	return project == strings.Map(func(r rune) rune {
		if r >= 'a' && r <= 'z' || r >= '0' && r <= '9' || r == '-' || r == '_' {
			return r
		}
		return -1
	}, strings.ToLower(path.Base(f.folderOf(project))))
}

// flags returns what names a project from inside its folder.
func (f *Facts) flags(project string) (flags []string) {
	if project == f.Project {
		return f.Flags
	}
	if care := f.Managed[project]; care != nil && care.Book.Owner.Lineage != "" {
		flags = []string{"-p", care.Book.Owner.Of, "--lineage", care.Book.Owner.Lineage}
	} else if !f.namedByFolder(project) || seal.IsRoot(f.folderOf(project)) {
		flags = []string{"-p", project}
	}
	c := f.witness(project)
	if slices.ContainsFunc(c.Files, func(file string) bool { return !foundUnasked(c.Folder, file) }) {
		for _, file := range c.Files {
			flags = append(flags, "-f", strings.TrimPrefix(file, c.Folder+"/"))
		}
		if path.Dir(c.Files[0]) != c.Folder {
			flags = append(flags, "--project-directory", ".")
		}
	}
	for _, file := range c.EnvFiles {
		if file != path.Join(c.Folder, ".env") {
			flags = append(flags, "--env-file", strings.TrimPrefix(file, c.Folder+"/"))
		}
	}
	return flags
}

// foundUnasked reports whether Compose reads a file without being told to.
func foundUnasked(folder, file string) bool {
	stem := strings.TrimPrefix(strings.TrimPrefix(file, folder+"/"), "docker-")
	return slices.Contains([]string{"compose.yaml", "compose.yml", "compose.override.yaml", "compose.override.yml"}, stem)
}

// shell chains commands of one program on a project, to be run from where the doctor was.
func (f *Facts) shell(project string, program []string, commands ...[]string) string {
	var parts []string
	if folder := f.folderOf(project); project != f.Project && folder != "" && !seal.IsRoot(folder) {
		parts = append(parts, fault.Shell("cd", folder))
	}
	for _, args := range commands {
		parts = append(parts, fault.Shell(slices.Concat(program, f.flags(project), args)...))
	}
	return strings.Join(parts, " && ")
}

// spell writes out a way's Holdfast command, after any that must come first.
func (f *Facts) spell(project string, way fault.WayOut, first ...[]string) fault.WayOut {
	if seal.IsRoot(f.folderOf(project)) {
		way, first = withoutFile(project, way, first)
	}
	if way.Args != nil {
		way.Command, way.Args = f.shell(project, []string{"holdfast"}, append(first, way.Args)...), nil
	}
	return way
}

// withoutFile rewrites a fix, and the commands before it, for the project of a sealed image.
func withoutFile(project string, way fault.WayOut, first [][]string) (fault.WayOut, [][]string) {
	ways := make([]fault.WayOut, len(first))
	for i, args := range first {
		ways[i].Args = args
	}
	if ways = (decide.Fileless{Project: project}).Ways(append(ways, way), ""); len(ways) == len(first) {
		return fault.WayOut{When: way.When + ", seal the image anew and run that; in the project that it comes from", Edit: way.Edit}, nil
	}
	for i := range first {
		first[i] = ways[i].Args
	}
	return ways[len(first)], first
}

// fix is spell for a command that needs the project's data to be enrolled.
func (e *exam) fix(project string, way fault.WayOut) []fault.WayOut {
	enrolled := !slices.ContainsFunc(e.stock, func(h *holding) bool {
		return h.first().project == project && h.Presence == facts.Present && h.Class.Durable() && e.careOf(h) == nil
	})
	volumes := func(presence facts.Presence) bool {
		return slices.ContainsFunc(e.stock, func(h *holding) bool {
			return h.first().project == project && h.Source.Kind == plan.KindVolume && h.Presence == presence
		})
	}
	// Adopting a bind would do nothing for volumes that are yet to be made.
	unborn := volumes(facts.Absent) && !volumes(facts.Present)
	switch {
	case e.Managed[project] != nil && enrolled:
	case e.Managed[project] == nil && (enrolled || unborn) && e.witness(project).ID == "":
		way = fault.Run("To start it with its data pinned, guarded and in restore points", "up")
	default:
		return []fault.WayOut{e.spell(project, way, []string{"adopt"})}
	}
	return []fault.WayOut{e.spell(project, way)}
}
