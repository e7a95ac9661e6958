package ui

import (
	"fmt"
	"io"
	"time"

	"github.com/holdfast/holdfast/internal/receipt"
)

func ports(w io.Writer, r *receipt.Receipt) {
	rows := [][]string{{"SERVICE", "PORT", "PUBLISHED AT"}}
	for _, p := range r.Ports {
		rows = append(rows, []string{p.Service, fmt.Sprintf("%d/%s", p.Target, p.Protocol), p.Address})
	}
	table(w, rows)
}

func rehearsal(w io.Writer, r *receipt.Rehearsal) {
	if r == nil || r.CloneMillis == 0 {
		return
	}
	took := func(millis int64) time.Duration {
		return (time.Duration(millis) * time.Millisecond).Round(10 * time.Millisecond)
	}
	verdict := "failed"
	if r.Passed {
		verdict = "passed"
	}
	text := fmt.Sprintf("The rehearsal %s: %s to clone, %s to start", verdict, took(r.CloneMillis), took(r.StartMillis))
	if r.CheckMillis > 0 {
		text += fmt.Sprintf(", %s to check", took(r.CheckMillis))
	}
	paragraph(w, "", text+".")
}
