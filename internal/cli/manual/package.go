package main

import (
	"bytes"
	"compress/gzip"
	"errors"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/cobra/doc"
)

// markup matches what Markdown would not keep: lines laid out by hand, and its own signs.
var markup = regexp.MustCompile("(?m)(^  .*(\\n|$))+|[_*<>`\\\\]")

// asMarkdown is for cobra, which reads help as Markdown when it makes a man page.
func asMarkdown(help string) string {
	return markup.ReplaceAllStringFunc(help, func(text string) string {
		if len(text) == 1 {
			return `\` + text
		}
		return "\n```\n" + strings.TrimSuffix(text, "\n") + "\n```\n\n"
	})
}

// writeManPages dates the pages by SOURCE_DATE_EPOCH, if that is set.
func writeManPages(root *cobra.Command, folder string) error {
	folder = filepath.Join(folder, "man")
	if err := os.MkdirAll(folder, 0o755); err != nil {
		return err
	}
	for _, c := range append(below(root), root) {
		c.Long, c.DisableAutoGenTag = asMarkdown(c.Long), true
		var page bytes.Buffer
		packed := gzip.NewWriter(&page)
		if err := errors.Join(doc.GenMan(c, &doc.GenManHeader{Source: "Holdfast", Manual: "Holdfast manual"}, packed), packed.Close()); err != nil {
			return err
		}
		if err := os.WriteFile(filepath.Join(folder, strings.ReplaceAll(c.CommandPath(), " ", "-")+".1.gz"), page.Bytes(), 0o644); err != nil {
			return err
		}
	}
	return nil
}

func writeCompletions(root *cobra.Command, folder string) error {
	folder = filepath.Join(folder, "completions")
	return errors.Join(
		os.MkdirAll(folder, 0o755),
		root.GenBashCompletionFileV2(filepath.Join(folder, "holdfast.bash"), true),
		root.GenZshCompletionFile(filepath.Join(folder, "_holdfast")),
		root.GenFishCompletionFile(filepath.Join(folder, "holdfast.fish"), true),
	)
}
