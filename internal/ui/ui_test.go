package ui_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/holdfast/holdfast/internal/fault"
	"github.com/holdfast/holdfast/internal/receipt"
	"github.com/holdfast/holdfast/internal/ui"
)

func finish(asJSON bool, r *receipt.Receipt, err error) (status int, out, errOut string) {
	var stdout, stderr strings.Builder
	console := &ui.Console{Out: &stdout, Err: &stderr, JSON: asJSON, Invocation: []string{"holdfast", "-f", "my file.yaml"}, Line: []string{"holdfast", "down"}}
	status = console.Finish(r, err)
	return status, stdout.String(), stderr.String()
}

func TestEachKindOfErrorHasItsStatus(t *testing.T) {
	refusal := fault.Refuse(fault.Refusal{Code: fault.Missing, Cause: "gone"})
	for _, c := range []struct {
		err    error
		status int
		result string
	}{
		{nil, 0, "done"},
		{errors.New("broken"), 1, "failed"},
		{fault.Inputf("wrong"), 2, "bad-input"},
		{fmt.Errorf("wrapped: %w", refusal), 3, "refused"},
		{fault.As(fault.ErrUncertain, refusal), 4, "uncertain"},
	} {
		status, out, _ := finish(true, &receipt.Receipt{Command: "up"}, c.err)
		var got receipt.Receipt
		if err := json.Unmarshal([]byte(out), &got); err != nil || status != c.status || got.Result != c.result || got.Version != 1 {
			t.Errorf("%v: status %d and %s (%v), want %d and %s", c.err, status, out, err, c.status, c.result)
		}
	}
}

func TestForeignTextCannotActOnATerminal(t *testing.T) {
	const hostile = "a\x1b[2J\r\n\u202e\xff"
	r := &receipt.Receipt{
		Command: "plan", Notes: []string{hostile}, Services: []receipt.Service{{Name: hostile}}, Volumes: []receipt.Volume{{Name: hostile}},
	}
	for _, err := range []error{
		fault.Refuse(fault.Refusal{Cause: hostile, Expected: hostile, Found: hostile, WaysOut: []fault.WayOut{fault.Run(hostile, "rm", hostile)}}),
		&fault.Failure{Err: errors.New(hostile), Logs: []string{hostile}},
	} {
		_, out, errOut := finish(false, r, err)
		if text := out + errOut; strings.ContainsAny(text, "\x1b\r\u202e") || !utf8.ValidString(text) || !strings.Contains(text, `a\x1b[2J`) {
			t.Errorf("printed %q", text)
		}
	}
}

func TestAWayOutIsACommandForTheSameProject(t *testing.T) {
	_, _, errOut := finish(false, &receipt.Receipt{}, fault.Refuse(fault.Refusal{WaysOut: []fault.WayOut{
		fault.Run("To accept it", "adopt", "/srv/it's $HOME"), {When: "To agree", Again: []string{"--yes"}},
	}}))
	for _, want := range []string{`$ holdfast -f 'my file.yaml' adopt '/srv/it'"'"'s $HOME'`, "$ holdfast down --yes"} {
		if !strings.Contains(errOut, want) {
			t.Errorf("want %s in:\n%s", want, errOut)
		}
	}
}

func TestATableFitsATerminalAndKeepsEveryWord(t *testing.T) {
	rows := func() [][]string {
		return [][]string{
			{"VOLUME", "CLASS", "STATE", "MOUNTED AT"},
			{"/srv/" + strings.Repeat("long/", 12), "data (PostgreSQL)", "ok", "db:/var/lib/postgresql/data"},
			{"shop_web_1_sessions_5de5978e", "data", "ok", strings.Repeat("a long reason ", 9) + "ends"},
		}
	}
	piped := ui.Table(0, rows())
	if lines := strings.Count(strings.TrimSpace(piped), "\n") + 1; lines != 3 {
		t.Errorf("through a pipe, 3 rows took %d lines:\n%s", lines, piped)
	}
	for width := 66; width <= 200; width++ {
		text := ui.Table(width, rows())
		tooLong := slices.ContainsFunc(strings.Split(text, "\n"), func(line string) bool { return len(line) > width })
		if tooLong || !slices.Equal(strings.Fields(text), strings.Fields(piped)) {
			t.Fatalf("in %d columns:\n%s", width, text)
		}
	}
}
