package ui

import (
	"cmp"
	"fmt"
	"io"
	"strings"
	"text/tabwriter"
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
			paragraph(w, "copy ", text)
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

func table(w io.Writer, rows [][]string) {
	if len(rows) < 2 {
		return
	}
	t := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	for _, row := range rows {
		for i := range row {
			row[i] = clean(row[i])
		}
		fmt.Fprintln(t, strings.TrimRight(strings.Join(row, "\t"), "\t"))
	}
	_ = t.Flush() // a closed pipe is the reader's business
	fmt.Fprintln(w)
}

func services(w io.Writer, r *receipt.Receipt, column string) {
	rows := [][]string{{"SERVICE", column, "IMAGE"}}
	for _, s := range r.Services {
		what := cmp.Or(s.Action, s.State)
		if s.Reason != "" {
			what += ": " + s.Reason
		}
		rows = append(rows, []string{s.Name, what, s.Image})
	}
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
	table(w, rows)
}

func owner(w io.Writer, r *receipt.Receipt) {
	if r.Project == "" {
		return
	}
	paragraph(w, "Project        ", r.Project+", "+whereabouts(r.Root))
	if r.State == "unmanaged" {
		paragraph(w, "State          ", "not managed by Holdfast; `holdfast plan` shows what it would do")
	} else {
		paragraph(w, "Generation     ", fmt.Sprintf("%d, %s", r.Generation, r.State))
		newest := "none yet"
		if p := r.RestorePoint; p != nil {
			newest = fmt.Sprintf("%s, %s (%s)", p.Short(), ago(p.Time), cmp.Or(p.Name, p.Reason))
		}
		paragraph(w, "Restore point  ", newest)
		offhost(w, r)
		paragraph(w, "Vault          ", r.Vault)
	}
	fmt.Fprintln(w)
	services(w, r, "STATE")
	volumes(w, r, "STATE")
}

func points(w io.Writer, r *receipt.Receipt) {
	rows := [][]string{{"POINT", "TAKEN", "BY", "GENERATION", "SIZE", "NAME"}}
	for _, p := range r.Points {
		name := p.Name
		if p.Incomplete {
			name += " (incomplete)"
		}
		rows = append(rows, []string{p.Short(), when(p), p.Reason, fmt.Sprint(p.Generation), size(p.Bytes), strings.TrimSpace(name)})
	}
	if r.Destination != "" {
		pointsAt(w, r, rows)
		return
	}
	table(w, rows)
	if r.Restic != "" && len(r.Points) == 0 {
		fmt.Fprintln(w, "There is no restore point yet; `holdfast snapshot` takes one.")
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

// conclude says in a line or two what the command has done.
func conclude(w io.Writer, r *receipt.Receipt, succeeded bool) {
	say := func(format string, args ...any) { paragraph(w, "", fmt.Sprintf(format, args...)) }
	if p := r.RestorePoint; p != nil && r.Command != "status" {
		say("Restore point %s holds %s, and added %s to the vault.", p.Short(), size(p.Bytes), size(r.AddedBytes))
	}
	if r.Cloned != nil && r.Rehearsal == nil {
		say("Its data is a copy of restore point %s of %s.", r.Cloned.Short(), when(*r.Cloned))
	}
	rehearsal(w, r.Rehearsal)
	transferred(w, r)
	if !succeeded {
		return
	}
	for _, v := range r.Volumes {
		if text := map[string]string{"skip": "Kept %s (" + strings.ReplaceAll(v.Reason, "%", "%%") + ").", "enroll": "Enrolled %s.", "restore": "Restored %s.", "delete": "Deleted %s."}[v.Action]; text != "" && r.Command != "plan" {
			say(text, v.Name)
		}
	}
	switch r.Command {
	case "restore", "rollback":
		if r.Changed {
			say("%s is back at restore point %s of %s.", r.Project, r.Restored.Short(), when(*r.Restored))
		}
		for _, c := range r.Changes {
			if !r.Changed {
				say("Restored %s from %s.", c.Volume, r.Restored.Short())
			}
		}
		if r.RestorePoint != nil {
			say("`holdfast rollback` undoes this.")
		}
	case "up", "mv", "adopt", "run":
		switch {
		case r.Command == "adopt" && r.Services == nil:
			say("%s is adopted; nothing was restarted.", r.Project)
		case r.Changed:
			say("%s is up, in generation %d.", r.Project, r.Generation)
		default:
			say("%s is up to date, in generation %d.", r.Project, r.Generation)
		}
	case "move":
		if r.MovedTo != "" {
			say("%s has moved to %s. Its old copy stays here until `holdfast down --volumes`.", r.Project, r.MovedTo)
		}
	case "down":
		if r.State == "down" || r.State == "unmanaged" {
			say("%s is down.", r.Project)
		}
	case "eject":
		if r.Project != "" {
			say("%s is plain Compose's again.", r.Project)
		}
	case "verify":
		say("%d restore point(s), %s: no damage%s.", len(r.Points), size(r.RepositoryBytes), sampled(r))
	case "prune":
		say("Deleted %d restore point(s) and freed %s; %s remain.", len(r.Points), size(r.FreedBytes), size(r.RepositoryBytes))
	}
}
