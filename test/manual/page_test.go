package manual

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/holdfast/holdfast/internal/testbed"
)

const checkout = "../.."

// command is one command of a page, with the output that the page shows for it.
type command struct {
	text  string
	shown []string
}

// status is the exit status that goes with the output.
func (c command) status() int {
	for _, line := range c.shown {
		for prefix, status := range map[string]int{"error: ": 1, "refused: ": 3, "holdfast: refusing to start": 78} {
			if strings.HasPrefix(line, prefix) {
				return status
			}
		}
	}
	return 0
}

type block []command

// pages returns the manual's files, relative to the checkout.
func pages(t *testing.T) []string {
	names, err := filepath.Glob(filepath.Join(checkout, "docs/*.md"))
	testbed.Must(t, err)
	for i, name := range names {
		names[i] = "docs/" + filepath.Base(name)
	}
	return append(names, "README.md", "CHANGELOG.md")
}

func read(t *testing.T, name string) string {
	text, err := os.ReadFile(filepath.Join(checkout, name))
	testbed.Must(t, err)
	return string(text)
}

var fence = regexp.MustCompile("(?ms)^ *```(\\w*)\n(.*?)^ *```$")

// blocks returns a page's blocks of commands.
func blocks(t *testing.T, page string) (all []block) {
	for _, match := range fence.FindAllStringSubmatch(read(t, page), -1) {
		switch language, body := match[1], match[2]; language {
		case "sh", "console":
			all = append(all, parse(body, language == "console"))
		case "", "bash", "shell":
			if language != "" || regexp.MustCompile(`(?m)^(\$ )?(holdfast|docker|make) `).MatchString(body) {
				t.Errorf("%s: mark this block sh or console, so that it is run:\n%s", page, body)
			}
		}
	}
	return all
}

func parse(body string, withOutput bool) (b block) {
	for line := range strings.Lines(strings.ReplaceAll(body, "\\\n", "")) {
		text, prompted := strings.CutPrefix(strings.TrimSuffix(line, "\n"), "$ ")
		switch {
		case strings.TrimSpace(text) == "":
		case prompted || !withOutput || len(b) == 0:
			b = append(b, command{text: text})
		default:
			b[len(b)-1].shown = append(b[len(b)-1].shown, text)
		}
	}
	return b
}
