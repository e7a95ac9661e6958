package ui

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/holdfast/holdfast/internal/plan"
	"github.com/holdfast/holdfast/internal/point"
	"github.com/holdfast/holdfast/internal/receipt"
)

// describe prints a receipt as text.
func describe(w io.Writer, r *receipt.Receipt, status int) {
	switch r.Command {
	case "plan":
		services(w, r, "ACTION")
		volumes(w, r, "ACTION")
		for _, text := range r.Carried {
			paragraph(w, "will copy ", text)
		}
		for _, text := range r.Unknown {
			paragraph(w, "not known: ", text)
		}
	case "status":
		owner(w, r)
	case "snapshots":
		points(w, r)
	case "diff":
		changes(w, r)
	case "verify":
		damage(w, r)
	case "doctor":
		findings(w, r)
	case "schedule install", "schedule show", "schedule remove", "schedule run":
		if status == Done {
			schedule(w, r)
		}
	case "seal":
		sealed(w, r.Sealed)
	}
	if r.Rehearsal != nil && status != Refused {
		changes(w, r)
	}
	if status != Refused {
		ports(w, r)
	}
	if status != Refused || r.Command == "plan" || r.Command == "status" || r.Changed {
		for _, note := range r.Notes {
			paragraph(w, "note: ", note)
		}
	}
	if status == Done || status == Failed {
		conclude(w, r, status == Done)
	}
}

func services(w io.Writer, r *receipt.Receipt, column string) {
	rows := [][]string{{"SERVICE", "IMAGE", column}}
	for _, s := range r.Services {
		what := cmp.Or(s.Action, s.State)
		if s.Reason != "" {
			what += ": " + s.Reason
		}
		rows = append(rows, []string{s.Name, s.Image, what})
	}
	addNodes(r, rows, func(i int) string { return cmp.Or(r.Services[i].Node, "any") })
	table(w, rows)
}

func volumes(w io.Writer, r *receipt.Receipt, column string) {
	rows := [][]string{{"VOLUME", "CLASS", column, "MOUNTED AT"}}
	for _, v := range r.Volumes {
		name, class, at := v.Name, string(v.Class), ""
		if rel, inside := plan.Below(r.Root, name); inside && r.Root != "" {
			name = "./" + rel
		}
		if v.Database != "" {
			class += " (" + v.Database + ")"
		}
		if len(v.Mounts) > 0 {
			at = v.Mounts[0].Service + ":" + v.Mounts[0].Target
		}
		if len(v.Mounts) > 1 {
			at += fmt.Sprintf(" +%d", len(v.Mounts)-1)
		}
		rows = append(rows, []string{name, class, cmp.Or(v.Action, v.State), at})
	}
	addNodes(r, rows, func(i int) string {
		if r.Volumes[i].Shared {
			return r.Volumes[i].Node + " (shared)"
		}
		return r.Volumes[i].Node
	})
	table(w, rows)
}

// addNodes gives a stack's table a second column.
func addNodes(r *receipt.Receipt, rows [][]string, node func(i int) string) {
	if r.Stack {
		rows[0] = slices.Insert(rows[0], 1, "NODE")
		for i := range rows[1:] {
			rows[i+1] = slices.Insert(rows[i+1], 1, node(i))
		}
	}
}

func owner(w io.Writer, r *receipt.Receipt) {
	if r.Project == "" {
		return
	}
	if r.Stack {
		paragraph(w, "Stack          ", r.Project)
	} else {
		paragraph(w, "Project        ", r.Project+", "+whereabouts(r.Root))
	}
	switch r.State {
	case "unmanaged":
		paragraph(w, "State          ", "not managed by Holdfast; `holdfast plan` shows what it would do")
	case "unknown":
		paragraph(w, "State          ", "not known, since no node with its data answers")
	default:
		paragraph(w, "Generation     ", fmt.Sprintf("%d, %s", r.Generation, condition(r)))
		newest := "none yet"
		if p := r.RestorePoint; p != nil {
			newest = fmt.Sprintf("%s, %s (%s)", p.Short(), ago(p.Time), cmp.Or(p.Name, p.Reason))
		}
		paragraph(w, "Restore point  ", newest)
		offhost(w, r)
		if !r.Stack { // each of its nodes has one
			paragraph(w, "Vault          ", r.Vault)
		}
	}
	fmt.Fprintln(w)
	services(w, r, "STATE")
	volumes(w, r, "STATE")
}

// condition is the last deploy's outcome, with what has become of it since or can be done about it.
func condition(r *receipt.Receipt) string {
	switch {
	case r.State == "healthy" && len(r.Services) == 0:
		return "but its containers have been removed since"
	case r.State == "failed" && r.RestorePoint != nil:
		return "failed; `holdfast rollback` offers a way back"
	}
	return r.State
}

func points(w io.Writer, r *receipt.Receipt) {
	rows := [][]string{{"POINT", "TAKEN", "BY", "GENERATION", "SIZE", "NAME"}}
	for _, p := range r.Points {
		name := p.Name
		if p.Incomplete {
			name += " (incomplete)"
		}
		rows = append(rows, []string{p.Short(), when(p), p.Reason, fmt.Sprint(p.Generation), receipt.Size(p.Bytes), strings.TrimSpace(name)})
	}
	if r.Destination != "" {
		pointsAt(w, r, rows)
		return
	}
	table(w, rows)
	if slices.ContainsFunc(r.Points, func(p point.Point) bool { return p.Incomplete }) {
		paragraph(w, "", "An incomplete point was taken while a volume was missing, replaced or emptied.")
	}
	if r.Points != nil && len(r.Points) == 0 {
		paragraph(w, "", "There is no restore point yet; `holdfast snapshot` takes one.")
	} else if r.Restic != "" {
		fmt.Fprintf(w, "To open them with restic, as root on the engine's host:\n  %s\n", clean(r.Restic))
	}
}

func when(p point.Point) string { return p.Time.Local().Format(time.DateTime) }

func changes(w io.Writer, r *receipt.Receipt) {
	signs := map[string]string{"added": "+", "removed": "-", "modified": "M"}
	for _, c := range r.Changes {
		if c.Added+c.Removed+c.Modified+c.Metadata == 0 {
			paragraph(w, "", c.Volume+": no change")
			continue
		}
		paragraph(w, "", fmt.Sprintf("%s: %d added, %d removed, %d modified, %d in owner, mode or time only", c.Volume, c.Added, c.Removed, c.Modified, c.Metadata))
		for _, change := range c.Paths {
			fmt.Fprintf(w, "  %s %s\n", cmp.Or(signs[change.Kind], "m"), clean(cmp.Or(change.Path, ".")))
		}
		if c.Unlisted > 0 && r.Rehearsal != nil {
			fmt.Fprintf(w, "  and %d more\n", c.Unlisted)
		} else if c.Unlisted > 0 {
			fmt.Fprintf(w, "  and %d more; --limit shows them\n", c.Unlisted)
		}
	}
}

func damage(w io.Writer, r *receipt.Receipt) {
	for _, d := range r.Damage {
		if d.File != "" {
			paragraph(w, "damaged: ", d.File)
			continue
		}
		fmt.Fprintf(w, "snapshot %.8s cannot give back:\n", d.Point)
		for _, p := range d.Paths {
			fmt.Fprintln(w, "  "+clean(cmp.Or(p, "anything")))
		}
	}
}
