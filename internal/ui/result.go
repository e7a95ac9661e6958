package ui

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/holdfast/holdfast/internal/fault"
	"github.com/holdfast/holdfast/internal/receipt"
)

// The exit statuses.
const (
	Done      = 0
	Failed    = 1
	BadInput  = 2
	Refused   = 3
	Uncertain = 4
)

var results = [...]string{Done: "done", Failed: "failed", BadInput: "bad-input", Refused: "refused", Uncertain: "uncertain"}

// Finish prints a command's receipt and error, and returns its exit status.
func (c *Console) Finish(r *receipt.Receipt, err error) int {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.clearMeter()
	status := c.complete(r, err)
	if c.JSON {
		encoder := json.NewEncoder(c.Out)
		encoder.SetIndent("", "  ")
		encoder.SetEscapeHTML(false)
		if encoder.Encode(r) != nil {
			return Failed
		}
	} else {
		describe(c.Docker.stream(c.Out), r, status)
	}
	c.explain(r, status)
	return status
}

// complete puts the error into the receipt.
func (c *Console) complete(r *receipt.Receipt, err error) int {
	status := Failed
	var failure *fault.Failure
	switch {
	case err == nil:
		status = Done
	case errors.Is(err, fault.ErrUncertain):
		status = Uncertain
		r.WaysOut = []fault.WayOut{{When: "It may have taken effect. To finish or undo it, run the command again", Again: []string{}}}
	case errors.As(err, &r.Refusals):
		status = Refused
	case errors.Is(err, fault.ErrInput):
		status = BadInput
	}
	if (status == Failed || status == BadInput) && errors.As(err, &failure) {
		r.Logs, r.WaysOut = failure.Logs, failure.WaysOut
	}
	if r.Version, r.Result = receipt.Version, results[status]; err != nil {
		r.Error = err.Error()
	}
	c.spell(r.WaysOut)
	for _, refusal := range r.Refusals {
		c.spell(refusal.WaysOut)
	}
	for _, finding := range r.Findings {
		c.spell(finding.Fix)
	}
	return status
}

// spell writes out each way's command, for the project as it was named on this command line.
func (c *Console) spell(ways []fault.WayOut) {
	for i, way := range ways {
		if way.Again != nil {
			ways[i].Command = fault.Shell(slices.Concat(c.Line, way.Again)...)
		} else if way.Args != nil {
			ways[i].Command = fault.Shell(slices.Concat(c.Invocation, way.Args)...)
		}
		ways[i].Command = c.Docker.command(ways[i].Command)
	}
}

func (c *Console) explain(r *receipt.Receipt, status int) {
	w := c.Docker.stream(c.Err)
	for _, refusal := range r.Refusals {
		fmt.Fprintln(w)
		paragraph(w, "refused: ", refusal.Cause)
		if refusal.Expected != "" {
			paragraph(w, "  expected: ", refusal.Expected)
			paragraph(w, "  found:    ", refusal.Found)
		}
		waysOut(w, refusal.WaysOut)
	}
	if status != Done && status != Refused {
		prefix := "error: "
		if status == Uncertain {
			prefix = "uncertain: "
		}
		for line := range strings.Lines(r.Error) {
			if line = strings.TrimRight(strings.ReplaceAll(line, "\t", "  "), "\n"); line != "" {
				paragraph(w, prefix, line)
				prefix = "  "
			}
		}
	}
	for _, line := range r.Logs {
		fmt.Fprintln(w, "  | "+clean(line))
	}
	if status != Done || !c.JSON {
		waysOut(w, r.WaysOut)
	}
}

func waysOut(w io.Writer, ways []fault.WayOut) {
	for _, way := range ways {
		when := way.When
		if way.Edit != "" {
			when += ", put this in the Compose file"
		}
		paragraph(w, "  ", when+":")
		for line := range strings.Lines(way.Edit) {
			fmt.Fprintln(w, "      "+clean(strings.TrimRight(line, "\n")))
		}
		if way.Command != "" {
			fmt.Fprintln(w, "    $ "+clean(way.Command))
		}
	}
}
