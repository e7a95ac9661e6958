package cli

import (
	"encoding/json"
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"github.com/holdfast/holdfast/internal/engine"
	"github.com/holdfast/holdfast/internal/ui"
	"github.com/holdfast/holdfast/internal/version"
)

// plugIn returns Holdfast's own part of a command line, and prepares to run as
// Docker's plugin if the line is `docker`'s. The line tells, and not the program's
// name: a timer starts the plugin's file with a line of Holdfast's.
func (a *app) plugIn(root *cobra.Command, args []string, cancel func()) ([]string, error) {
	if slices.Equal(args, []string{engine.PluginQuery}) {
		root.AddCommand(&cobra.Command{Use: engine.PluginQuery, RunE: func(c *cobra.Command, _ []string) error {
			return json.NewEncoder(c.OutOrStdout()).Encode(engine.PluginMetadata{SchemaVersion: "0.1.0", Vendor: "Holdfast", Version: version.Own(), ShortDescription: summary})
		}})
	}
	line, err := engine.ParseDockerLine(args)
	// `docker help holdfast` and completion put a word of theirs first.
	at := slices.Index(line.Args, root.Name())
	if err != nil || at != 0 && (at != 1 || !slices.Contains([]string{"help", cobra.ShellCompRequestCmd}, line.Args[0])) {
		return args, nil //nolint:nilerr // the line is not Docker's
	}
	root.Annotations = map[string]string{cobra.CommandDisplayNameAnnotation: "docker holdfast"}
	a.console.Docker = &ui.Docker{}
	a.console.Docker.Config, a.console.Docker.Engine, err = line.Adopt(cancel)
	// Given nil, cobra would read the process's arguments.
	return append([]string{}, slices.Concat(line.Args[:at], line.Args[at+1:])...), err
}

func (a *app) version() *cobra.Command {
	return &cobra.Command{Use: "version", Short: "Print Holdfast's version", Args: cobra.NoArgs, RunE: func(c *cobra.Command, _ []string) error {
		if a.console.JSON {
			return json.NewEncoder(c.OutOrStdout()).Encode(map[string]string{"holdfast": version.Own()})
		}
		_, err := fmt.Fprintln(c.OutOrStdout(), c.Root().DisplayName(), "version", version.Own())
		return err
	}}
}
