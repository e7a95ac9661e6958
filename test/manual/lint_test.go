package manual

import (
	"fmt"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/mattn/go-shellwords"

	"github.com/holdfast/holdfast/internal/cli"
	"github.com/holdfast/holdfast/internal/testbed"
)

// exception is a block that TestPages does not run.
type exception struct {
	// page and start choose it. An empty start chooses all of the page's blocks.
	page, start string
	// by is the test or the make target that covers it, if any does.
	by, reason string
}

var exceptions = []exception{
	{"README.md", "make demo", "make demo", "these are the targets themselves"},
	{"README.md", "CGO_ENABLED=0 go install", "make check-dist", "it compiles everything"},
	{"docs/install.md", "sudo ", "make check-dist", "that installs the same files under a private root, and not on the machine"},
	{"docs/install.md", "CGO_ENABLED=0 go install", "make check-dist", "it compiles everything"},
	{"docs/recovery.md", "", "TestPostgresOutlivesItsHost", "each recipe needs a host that was lost; that test reads them from the page"},
	{"docs/benchmarks.md", "", "make bench", "that builds the same programs, and runs them with their default flags"},
	{"docs/model.md", "go test", "make test", "that includes the package"},
	{"docs/engines.md", "PATH=", "make test", "it is that target, with another dockerd"},
	{"docs/formats.md", "mkdir internal/", "", "it adds a fixture to the checkout, for a format that does not exist yet"},
}

func (e exception) covers(page string, b block) bool {
	return e.page == page && strings.HasPrefix(b[0].text, e.start)
}

// toRun returns the blocks that are left to TestPages.
func toRun(t *testing.T, page string) []block {
	return slices.DeleteFunc(blocks(t, page), func(b block) bool {
		return slices.ContainsFunc(exceptions, func(e exception) bool { return e.covers(page, b) })
	})
}

func TestEveryBlockIsRunOrDeclared(t *testing.T) {
	for _, page := range pages(t) {
		if left := toRun(t, page); len(left) > 0 && settings[page] == nil {
			t.Errorf("nothing runs %q of %s; add the page to settings, or the block to exceptions", left[0][0].text, page)
		}
	}
	runners := read(t, "Makefile")
	tests, err := filepath.Glob(filepath.Join(checkout, "test/*/*_test.go"))
	testbed.Must(t, err)
	for _, file := range tests {
		runners += read(t, strings.TrimPrefix(file, checkout))
	}
	for _, e := range exceptions {
		definition := "\nfunc " + e.by + "("
		if target, isMake := strings.CutPrefix(e.by, "make "); isMake {
			definition = "\n" + target + ":"
		}
		if e.by != "" && !strings.Contains(runners, definition) {
			t.Errorf("%+v: there is no %s", e, e.by)
		}
		if e.reason == "" || !slices.ContainsFunc(blocks(t, e.page), func(b block) bool { return e.covers(e.page, b) }) {
			t.Errorf("%+v has no reason, or no block", e)
		}
	}
}

var (
	invocation = regexp.MustCompile(`(?:^|\$ |&& |; |docker )holdfast ([^#]*)`)
	inline     = regexp.MustCompile("`holdfast ([^`]+)`")
)

func TestEveryCommandLineParses(t *testing.T) {
	parsed := 0
	check := func(page, line string, whole bool) {
		if parsed++; page == "docs/commands.md" { // it is made from the tree
			return
		} else if err := parseLine(line, whole); err != nil {
			t.Errorf("%s: holdfast %s: %v", page, line, err)
		}
	}
	for _, page := range pages(t) {
		for _, c := range slices.Concat(blocks(t, page)...) {
			for _, line := range append(c.shown, c.text) {
				for part := range strings.SplitSeq(line, " && ") {
					if match := invocation.FindStringSubmatch(part); match != nil {
						check(page, match[1], true)
					}
				}
			}
		}
		for _, match := range inline.FindAllStringSubmatch(fence.ReplaceAllString(read(t, page), ""), -1) {
			check(page, match[1], false)
		}
	}
	if parsed < 100 {
		t.Errorf("only %d command lines were found", parsed)
	}
}

// parseLine checks arguments against the tree of commands. Prose may name a command without all of its arguments.
func parseLine(line string, whole bool) error {
	words, err := shellwords.Parse(line) // it stops at a pipe
	if err != nil {
		return err
	}
	root := cli.Commands()
	root.InitDefaultCompletionCmd()
	if len(words) > 0 && words[0] == "completion" && !whole {
		words = words[:1] // the shell is a placeholder
	}
	c, rest, err := root.Find(words)
	if err != nil {
		return err
	}
	c.InitDefaultHelpFlag()
	c.InitDefaultVersionFlag()
	if err := c.ParseFlags(rest); err != nil {
		return err
	}
	if args := c.Flags().Args(); !c.Runnable() && len(args) > 0 {
		return fmt.Errorf("%s has no command %s", c.Name(), args[0])
	} else if whole {
		return c.ValidateArgs(args)
	}
	return nil
}

func TestAWrongCommandLineDoesNotParse(t *testing.T) {
	for _, line := range []string{"upp", "up --bulid", "push", "status now", "schedule instal", "prune --keep few"} {
		if parseLine(line, true) == nil {
			t.Errorf("holdfast %s was accepted", line)
		}
	}
}

func TestLinksLeadSomewhereAndTheIndexHasEveryPage(t *testing.T) {
	link, heading, punctuation := regexp.MustCompile(`\]\(([^):#]*)(?:#([^)]*))?\)`), regexp.MustCompile(`(?m)^#+ (.*)$`), regexp.MustCompile(`[^\w -]`)
	for _, page := range pages(t) {
		if name := path.Base(page); name != page && name != "README.md" && !strings.Contains(read(t, "docs/README.md"), "]("+name) {
			t.Errorf("docs/README.md does not list %s", name)
		}
		for _, match := range link.FindAllStringSubmatch(fence.ReplaceAllString(read(t, page), ""), -1) {
			target := page
			if match[1] != "" {
				target = path.Join(path.Dir(page), match[1])
			}
			if _, err := os.Stat(filepath.Join(checkout, target)); err != nil {
				t.Errorf("%s: %v", page, err)
			} else if match[2] != "" && !slices.ContainsFunc(heading.FindAllStringSubmatch(read(t, target), -1), func(h []string) bool {
				return strings.ReplaceAll(punctuation.ReplaceAllString(strings.ToLower(h[1]), ""), " ", "-") == match[2]
			}) {
				t.Errorf("%s: %s has no heading #%s", page, target, match[2])
			}
		}
	}
}
