package ui

import (
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/holdfast/holdfast/internal/receipt"
)

func schedule(w io.Writer, r *receipt.Receipt) {
	s := r.Schedule
	switch {
	case r.Command == "schedule run":
		paragraph(w, "", "The scheduled run of "+r.Project+" is done.")
		return
	case s == nil && r.Changed:
		paragraph(w, "", "The schedule of "+r.Project+" is removed.")
		return
	case s == nil:
		paragraph(w, "", r.Project+" has no schedule of this user's on this engine.")
		return
	}
	last := "none yet"
	if len(s.Failed) > 0 {
		last = s.LastRun.Local().Format(time.DateTime) + ", " + strings.Join(s.Failed, " and ") + " failed"
	} else if !s.LastRun.IsZero() {
		last = s.LastRun.Local().Format(time.DateTime) + ", done"
	}
	for _, row := range [][2]string{
		{"Schedule", s.Name + " (" + s.Runner + ")"}, {"Runs", s.Times}, {"Pushes to", s.Push},
		{"On success", s.OnSuccess}, {"On failure", s.OnFailure}, {"Last run", last}, {"Next run", s.Next},
	} {
		if row[1] != "" {
			paragraph(w, fmt.Sprintf("%-12s", row[0]), row[1])
		}
	}
	if s.CronLine != "" {
		fmt.Fprintf(w, "\nThis line must be in your crontab (`crontab -e`):\n%s\n", clean(s.CronLine))
	}
	fmt.Fprintf(w, "\nTo run it now:\n  %s\n", clean(s.Command))
}
