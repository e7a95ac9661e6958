package ui

import (
	"cmp"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/docker/go-units"

	"github.com/holdfast/holdfast/internal/plan"
	"github.com/holdfast/holdfast/internal/receipt"
)

// findings prints the doctor's report: the totals, then each finding, worst first.
func findings(w io.Writer, r *receipt.Receipt) {
	if r.Findings == nil {
		return
	}
	const plainWidth, widest = 80, 100
	width, live := terminal(w)
	p := report{page{w, min(cmp.Or(width, plainWidth), widest)}, r, live && os.Getenv("NO_COLOR") == "" && os.Getenv("TERM") != "dumb"}
	paragraph(p.page, "", p.totals())
	for _, f := range r.Findings {
		// Across an engine, what is fine is only counted.
		if f.Risk != receipt.None || r.Project != "" {
			fmt.Fprintln(w)
			p.finding(f)
		}
	}
	if len(r.Notes) > 0 {
		fmt.Fprintln(w)
	}
}

type report struct {
	page page
	*receipt.Receipt
	colour bool
}

func (p report) totals() string {
	subject := "This engine"
	if p.Project != "" && p.State == "unmanaged" {
		subject = p.Project + " (plain Compose)"
	} else if p.Project != "" {
		subject = p.Project + " (managed)"
	}
	var all receipt.Datum
	var exposed, places int
	for _, f := range p.Findings {
		for _, d := range f.Data {
			if d.State != "" {
				continue
			}
			all.Bytes, all.AtLeast, places = all.Bytes+d.Bytes, all.AtLeast || d.AtLeast, places+1
			if f.Risk != receipt.None {
				exposed++
			}
		}
	}
	if places == 0 {
		return subject + " has no data at present."
	}
	text := fmt.Sprintf("%s has %s of data in %s", subject, amount(all), count(places, "place"))
	if exposed > 0 {
		return fmt.Sprintf("%s; %d could be lost.", text, exposed)
	} else if slices.ContainsFunc(p.Findings, func(f receipt.Finding) bool { return f.Risk == receipt.High }) {
		return text + "."
	}
	return text + "; no everyday act would lose it."
}

var riskStyles = map[receipt.Risk]struct{ label, colour string }{
	receipt.High: {"HIGH", "1;31"}, receipt.Medium: {"MEDIUM", "1;33"}, receipt.Low: {"LOW", "1"}, receipt.None: {"OK", "1;32"},
}

func (p report) finding(f receipt.Finding) {
	const maxRows = 6
	style, title := riskStyles[f.Risk], f.Problem
	if p.Project == "" && f.Project != "" {
		title = f.Project + ": " + title
	}
	if !f.Copied.IsZero() {
		title += ", " + ago(f.Copied)
	}
	var heading strings.Builder
	paragraph(page{&heading, p.page.width}, fmt.Sprintf("%-8s", style.label), title)
	if p.colour {
		style.label = "\x1b[" + style.colour + "m" + style.label + "\x1b[0m"
	}
	fmt.Fprint(p.page, style.label, strings.TrimPrefix(heading.String(), riskStyles[f.Risk].label))
	rows, column := f.Data[:min(len(f.Data), maxRows)], len("1023.9 MiB")
	for _, d := range rows {
		column = max(column, len(amount(d)))
	}
	for _, d := range rows {
		paragraph(p.page, fmt.Sprintf("  %*s  ", column, amount(d)), p.place(d))
	}
	if more := len(f.Data) - maxRows; more > 0 {
		fmt.Fprintf(p.page, "  %*s  and %d more; --json lists them\n", column, "", more)
	}
	if len(f.LostBy) > 0 {
		paragraph(p.page, "  Lost by: ", strings.Join(f.LostBy, ", "))
	}
	waysOut(p.page, f.Fix)
}

func amount(d receipt.Datum) string {
	if d.AtLeast {
		return "at least " + receipt.Size(d.Bytes)
	}
	return cmp.Or(d.State, receipt.Size(d.Bytes))
}

// place names a piece of data by where the app sees it, and then says what it is.
func (p report) place(d receipt.Datum) string {
	name := d.Name
	if rel, inside := plan.Below(p.Root, name); inside && p.Root != "" {
		name = "./" + rel
	} else if d.Kind == receipt.KindAnonymous {
		name = name[:min(len(name), 12)]
	}
	details := []string{d.Database, name}
	if d.At == "" {
		d.At, details = name, details[:1]
	}
	if !d.Created.IsZero() {
		details = append(details, "made "+ago(d.Created))
	}
	if details = slices.DeleteFunc(details, func(s string) bool { return s == "" }); len(details) == 0 {
		return d.At
	}
	return d.At + " (" + strings.Join(details, ", ") + ")"
}

func ago(t time.Time) string { return strings.ToLower(units.HumanDuration(time.Since(t))) + " ago" }
