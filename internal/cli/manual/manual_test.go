package main

import (
	"compress/gzip"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

func TestReferenceIsCurrent(t *testing.T) {
	page, err := os.ReadFile("../../../docs/commands.md")
	if err != nil {
		t.Fatal(err)
	}
	if diff := cmp.Diff(string(page), reference(commands())); diff != "" {
		t.Errorf("docs/commands.md is out of date; run `make docs`:\n%s", diff)
	}
}

func TestManPagesKeepWhatLooksLikeMarkdown(t *testing.T) {
	folder := t.TempDir()
	if err := writeManPages(commands(), folder); err != nil {
		t.Fatal(err)
	}
	root := commands()
	for _, c := range append(below(root), root) {
		file, err := os.Open(filepath.Join(folder, "man", strings.ReplaceAll(c.CommandPath(), " ", "-")+".1.gz"))
		if err != nil {
			t.Fatal(err)
		}
		defer file.Close()
		unpacked, err := gzip.NewReader(file)
		if err != nil {
			t.Fatal(err)
		}
		page, err := io.ReadAll(unpacked)
		if err != nil {
			t.Fatal(err)
		}
		for _, word := range regexp.MustCompile(`[\w<>*]+`).FindAllString(c.Long+c.LocalFlags().FlagUsages(), -1) {
			if strings.ContainsAny(word, "_<>*") && !strings.Contains(string(page), word) {
				t.Errorf("the page of %s has lost %q", c.CommandPath(), word)
			}
		}
	}
}
