package main

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

const module = "github.com/holdfast/holdfast"

// none is the number of no mutation.
const none = 999

// selector is the text in a program that says which mutation is on. It is in the
// program itself, since a guard or a worker gets nothing else from the test.
func selector(number int) string { return fmt.Sprintf("holdfast mutant %03d", number) }

var packageClause = regexp.MustCompile(`(?m)^package \w+`)

// withAll returns the files that the mutations change, with each that applies switched off.
// An edit keeps what was there, so it only inserts, and edits can lie within each other.
func (c *checkout) withAll(all []mutation) map[string]string {
	type insertion struct {
		at, order int
		text      string
	}
	insertions := map[string][]insertion{}
	for number, m := range all {
		places, err := c.locate(m)
		if err != nil {
			continue
		}
		for i, p := range places {
			before, after, _ := strings.Cut(strings.ReplaceAll(m.edits[i].put, "$on", fmt.Sprintf("mutant.Is(%q)", fmt.Sprintf("%03d", number))), "$0")
			// At one place, the inner edit closes first and opens last.
			depth := (p.to-p.from)*none + number
			insertions[p.file] = append(insertions[p.file], insertion{p.from, -depth, before}, insertion{p.to, depth, after})
		}
	}
	changed := map[string]string{
		"mutant/mutant.go": fmt.Sprintf("package mutant\nvar Selector = %q\nfunc Is(number string) bool { return Selector[len(Selector)-3:] == number }", selector(none)),
	}
	for file, list := range insertions {
		text := c.product[file]
		slices.SortFunc(list, func(a, b insertion) int { return cmp.Or(b.at-a.at, b.order-a.order) })
		for _, i := range list {
			text = text[:i.at] + i.text + text[i.at:]
		}
		if strings.Contains(text, "mutant.Is(") {
			text = packageClause.ReplaceAllString(text, `$0; import "`+module+`/mutant"`)
		}
		changed[file] = text
	}
	return changed
}

// writeOverlay returns a file that has Go read the changed files in place of those in root.
func writeOverlay(scratch, root string, changed map[string]string) (string, error) {
	replace := map[string]string{}
	for file, text := range changed {
		mutated := filepath.Join(scratch, strings.ReplaceAll(file, "/", "-"))
		if err := os.WriteFile(mutated, []byte(text), 0o644); err != nil {
			return "", err
		}
		replace[filepath.Join(root, file)] = mutated
	}
	file := filepath.Join(scratch, "overlay.json")
	text, err := json.Marshal(map[string]any{"Replace": replace})
	return file, errors.Join(err, os.WriteFile(file, text, 0o644))
}

// switchOn copies a program, with one mutation on. A program that has none in it is copied as it is.
func switchOn(number int, from, to string) error {
	program, err := os.ReadFile(from)
	if err != nil {
		return err
	}
	if at := bytes.Index(program, []byte(selector(none))); at >= 0 {
		copy(program[at:], selector(number))
	}
	_ = os.Remove(to) // a process that an earlier test left may still run it
	return os.WriteFile(to, program, 0o755)
}
