package main

import (
	"go/parser"
	"go/token"
	"strings"
	"testing"
)

func TestEveryMutationAppliesAndEverySyncHasOne(t *testing.T) {
	c, err := readCheckout("../..")
	if err == nil {
		err = c.check(mutations)
	}
	if err != nil {
		t.Fatalf("mend test/mutate as docs/testing.md says:\n%v", err)
	}
	for file, text := range c.withAll(mutations) {
		if _, err := parser.ParseFile(token.NewFileSet(), file, text, 0); err != nil {
			t.Errorf("a mutation no longer fits its place: %v", err)
		}
	}
}

func TestCheckNamesWhatIsStaleOrMissing(t *testing.T) {
	c := checkout{
		product: map[string]string{"a.go": "package a\nfunc f() {\n\tfile.Sync()\n\tdir.Sync()\n\topen(os.O_RDWR | os.O_SYNC)\n}"},
		tests:   map[string][]string{"TestA": {"."}},
	}
	err := c.check([]mutation{
		drop("good", "{ «file.Sync()»", "TestA"), drop("two at once", "file.Sync() dir.Sync()", "TestA"),
		drop("gone", "other.Sync()", "TestA"), drop("twice", ".Sync()", "TestA"), drop("renamed", "file.Sync()", "TestB"),
	})
	for text, want := range map[string]bool{"good": false, "a.go:3": false, "a.go:4": true, "a.go:5": true, "gone": true, "twice": true, "renamed": true} {
		if strings.Contains(err.Error(), text) != want {
			t.Errorf("naming %q should be %v:\n%v", text, want, err)
		}
	}
}

func TestOnlyTheExpectedFailureIsAKill(t *testing.T) {
	green := outcome{passed: true}
	for _, c := range []struct {
		before, after outcome
		want          verdict
	}{
		{green, outcome{output: "the rows are gone"}, killed},
		{green, green, survived},
		{outcome{}, outcome{output: "the rows are gone"}, unproven},
		{outcome{true, "no rows are gone"}, outcome{output: "the rows are gone"}, unproven},
		{green, outcome{output: "nil pointer"}, unproven},
		{green, outcome{output: "the rows are gone\npanic: test timed out"}, unproven},
		{green, outcome{output: "want exit 0:\n    $ engine start DIR\nthe rows are gone"}, unproven},
	} {
		if got, why := judge(mutation{says: "rows are gone"}, c.before, c.after); got != c.want {
			t.Errorf("%+v: %s, since %s", c, got, why)
		}
	}
}
