package main

import (
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

// reference returns the page docs/commands.md.
func reference(root *cobra.Command) string {
	var b strings.Builder
	fmt.Fprintf(&b, "<!-- `make docs` writes this page from internal/cli. -->\n\n# Commands\n\n```text\n%s\n```\n\n", root.Long)
	var sections []*cobra.Command
	b.WriteString("| For | Command | Does |\n|---|---|---|\n")
	for _, group := range append(slices.Clone(root.Groups()), &cobra.Group{Title: "Other"}) {
		title := strings.TrimSuffix(group.Title, ":")
		for _, c := range root.Commands() {
			if c.GroupID == group.ID && c.IsAvailableCommand() {
				fmt.Fprintf(&b, "| %s | [`%s`](#%s) | %s |\n", title, c.Name(), strings.ReplaceAll(c.CommandPath(), " ", "-"), cell(c.Short))
				title, sections = "", append(append(sections, c), below(c)...)
			}
		}
	}
	b.WriteString("\n## Flags of every command\n")
	flagTable(&b, root.PersistentFlags())
	for _, c := range sections {
		fmt.Fprintf(&b, "\n## %s\n\n```text\n", c.CommandPath())
		if c.Runnable() {
			fmt.Fprintf(&b, "%s %s\n\n", c.Parent().CommandPath(), c.Use)
		}
		fmt.Fprintf(&b, "%s\n```\n", description(c))
		flagTable(&b, c.LocalFlags())
	}
	return b.String()
}

func description(c *cobra.Command) string {
	if c.Long == "" {
		return c.Short + "."
	}
	return c.Long
}

func flagTable(b *strings.Builder, flags *pflag.FlagSet) {
	if flags.HasAvailableFlags() {
		b.WriteString("\n| Flag | Meaning |\n|---|---|\n")
	}
	flags.VisitAll(func(f *pflag.Flag) {
		if f.Hidden {
			return
		}
		value, usage := pflag.UnquoteUsage(f)
		spelling := strings.TrimSpace("--" + f.Name + " " + value)
		if f.Shorthand != "" {
			spelling = "-" + f.Shorthand + ", " + spelling
		}
		if !slices.Contains([]string{"", "false", "0", "0s", "[]"}, f.DefValue) {
			usage += " (default " + f.DefValue + ")"
		}
		fmt.Fprintf(b, "| `%s` | %s |\n", strings.ReplaceAll(spelling, "|", `\|`), cell(usage))
	})
}

// cell keeps plain text from being read as Markdown in a table.
var cell = strings.NewReplacer("|", `\|`, "<", `\<`, "*", `\*`, "\n", " ").Replace
