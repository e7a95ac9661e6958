// Command manual writes what is generated from the tree of commands. It is a
// program of its own so that holdfast does not carry a Markdown library.
//
//	manual reference FILE   the command reference
//	manual package FOLDER   man pages and shell completions
package main

import (
	"errors"
	"fmt"
	"os"
	"slices"

	"github.com/spf13/cobra"

	"github.com/holdfast/holdfast/internal/cli"
)

func main() {
	err := errors.New("usage: manual reference FILE | manual package FOLDER")
	if len(os.Args) == 3 && os.Args[1] == "reference" {
		err = os.WriteFile(os.Args[2], []byte(reference(commands())), 0o644)
	} else if len(os.Args) == 3 && os.Args[1] == "package" {
		err = errors.Join(writeManPages(commands(), os.Args[2]), writeCompletions(commands(), os.Args[2]))
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "manual:", err)
		os.Exit(1)
	}
}

// commands returns the tree with the command that cobra adds when it runs.
func commands() *cobra.Command {
	root := cli.Commands()
	root.InitDefaultCompletionCmd()
	for _, c := range root.Commands() {
		if c.Name() == "completion" {
			// Cobra's own text for each shell is long, and `--help` has it.
			c.RemoveCommand(slices.Clone(c.Commands())...)
			c.Use, c.Long, c.Run = "completion bash|zsh|fish|powershell", "Print a shell's completion script.\nThe packages install these. For a shell's steps, add --help.", func(*cobra.Command, []string) {}
		}
	}
	return root
}

// below lists the commands under one, depth first.
func below(parent *cobra.Command) (all []*cobra.Command) {
	for _, c := range parent.Commands() {
		if c.IsAvailableCommand() {
			all = append(append(all, c), below(c)...)
		}
	}
	return all
}
