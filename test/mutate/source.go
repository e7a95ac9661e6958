package main

import (
	"errors"
	"fmt"
	"go/ast"
	"go/build"
	"go/parser"
	"go/token"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

// checkout is the Go files that are built on this system, by their paths from root.
type checkout struct {
	root    string
	product map[string]string
	// tests maps the name of a test to the folders that have one.
	tests map[string][]string
}

var (
	notProduct = regexp.MustCompile(`^(bench|examples|model|test|internal/testbed)/`)
	testName   = regexp.MustCompile(`(?m)^func (Test\w+)\(`)
)

func readCheckout(root string) (*checkout, error) {
	c := &checkout{root: root, product: map[string]string{}, tests: map[string][]string{}}
	return c, fs.WalkDir(os.DirFS(root), ".", func(file string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case entry.IsDir() && file != "." && (file[0] == '.' || entry.Name() == "testdata"):
			return fs.SkipDir
		case path.Ext(file) != ".go":
			return nil
		}
		if built, err := build.Default.MatchFile(filepath.Join(root, path.Dir(file)), entry.Name()); !built {
			return err
		}
		text, err := os.ReadFile(filepath.Join(root, file))
		if strings.HasSuffix(file, "_test.go") {
			for _, match := range testName.FindAllStringSubmatch(string(text), -1) {
				c.tests[match[1]] = append(c.tests[match[1]], path.Dir(file))
			}
		} else if !notProduct.MatchString(file) {
			c.product[file] = string(text)
		}
		return err
	})
}

// span is a range of bytes in a product file.
type span struct {
	file     string
	from, to int
}

// find returns the marked part of the one place that reads like snippet, whatever its white space.
func (c *checkout) find(snippet string) (span, error) {
	if !strings.Contains(snippet, "«") {
		snippet = "«" + snippet + "»"
	}
	words := strings.Fields(regexp.QuoteMeta(snippet))
	pattern := regexp.MustCompile(strings.NewReplacer("«", "(", "»", ")").Replace(strings.Join(words, `\s+`)))
	plain := strings.Fields(strings.NewReplacer("«", "", "»", "").Replace(snippet))
	longest := slices.MaxFunc(plain, func(a, b string) int { return len(a) - len(b) })
	var found []span
	for file, text := range c.product {
		if !strings.Contains(text, longest) { // much quicker than the pattern
			continue
		}
		for _, match := range pattern.FindAllStringSubmatchIndex(text, -1) {
			found = append(found, span{file, match[2], match[3]})
		}
	}
	if len(found) != 1 {
		return span{}, fmt.Errorf("%d places in the product read `%s`", len(found), snippet)
	}
	return found[0], nil
}

// locate returns the place of each of a mutation's edits, if all of them and its test are there.
func (c *checkout) locate(m mutation) ([]span, error) {
	_, err := c.folderOf(m.test)
	places := make([]span, len(m.edits))
	for i, e := range m.edits {
		var stale error
		places[i], stale = c.find(e.find)
		if err = errors.Join(err, stale); strings.Count(e.put, "$0") != 1 {
			err = errors.Join(err, fmt.Errorf("`%s` must have $0 once", e.put))
		}
	}
	return places, err
}

// folderOf returns the folder of a test, whose name may go on to a subtest.
func (c *checkout) folderOf(test string) (string, error) {
	top, _, _ := strings.Cut(test, "/")
	if folders := c.tests[top]; len(folders) != 1 {
		return "", fmt.Errorf("%d tests are named %s", len(folders), top)
	}
	return c.tests[top][0], nil
}

// syncName matches the system's syncs, and the names that this project gives to what only passes one on.
var syncName = regexp.MustCompile(`^(Sync|Fsync|Fdatasync|Syncfs|O_D?SYNC|resync|[sS]ync[A-Z]\w*|atomicwriter)$`)

// syncs lists the places where a call names a sync. SyncFileRange makes nothing durable.
func (c *checkout) syncs() (sites []span, err error) {
	for file, text := range c.product {
		tree, err := parser.ParseFile(token.NewFileSet(), file, text, parser.SkipObjectResolution)
		if err != nil {
			return nil, err
		}
		note := func(name *ast.Ident) {
			if at := int(name.Pos() - tree.FileStart); syncName.MatchString(name.Name) && name.Name != "SyncFileRange" {
				sites = append(sites, span{file, at, at + len(name.Name)})
			}
		}
		var callee func(ast.Expr)
		callee = func(e ast.Expr) {
			switch e := e.(type) {
			case *ast.Ident:
				note(e)
			case *ast.SelectorExpr:
				note(e.Sel)
				callee(e.X)
			}
		}
		for node := range ast.Preorder(tree) {
			switch n := node.(type) {
			case *ast.BinaryExpr: // flags
				callee(n.X)
				callee(n.Y)
			case *ast.CallExpr:
				callee(n.Fun)
				for _, argument := range n.Args {
					if function, ok := argument.(*ast.Ident); ok {
						note(function)
					}
				}
			}
		}
	}
	return sites, nil
}

// check names each mutation that no longer applies, and each sync that none drops by itself.
func (c *checkout) check(all []mutation) error {
	sites, err := c.syncs()
	if err != nil {
		return err
	}
	var problems []error
	dropped := map[span]bool{}
	for _, m := range all {
		places, err := c.locate(m)
		if err != nil {
			problems = append(problems, fmt.Errorf("%q no longer applies: %w", m.name, err))
		}
		at := places[0]
		inside := slices.DeleteFunc(slices.Clone(sites), func(s span) bool { return s.file != at.file || s.from < at.from || s.to > at.to })
		if len(inside) == 1 {
			dropped[inside[0]] = true
		}
	}
	for _, s := range sites {
		if text := c.product[s.file]; !dropped[s] {
			problems = append(problems, fmt.Errorf("%s:%d: no mutation drops this %s", s.file, 1+strings.Count(text[:s.from], "\n"), text[s.from:s.to]))
		}
	}
	return errors.Join(problems...)
}
