// Command holdfast-agent is the static program that Holdfast runs in containers
// on the engine's host: as a service's guard, as a keeper, and to work on the
// vault and on volumes.
package main

import (
	"errors"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"runtime/debug"
	"syscall"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/sys/unix"

	"github.com/holdfast/holdfast/internal/agent/server"
	"github.com/holdfast/holdfast/internal/forward"
	"github.com/holdfast/holdfast/internal/guard"
)

func main() {
	// The guard reads no flags: all after the token belongs to the service.
	if filepath.Base(os.Args[0]) == guard.Program {
		status, err := 2, errors.New("usage: guard TOKEN COMMAND [ARGUMENT...]")
		if len(os.Args) > 2 {
			status, err = guard.Run(os.Args[1], os.Args[2:])
		}
		fmt.Fprintln(os.Stderr, "holdfast:", err)
		os.Exit(status)
	}
	if command().Execute() != nil {
		os.Exit(1)
	}
}

func command() *cobra.Command {
	root := &cobra.Command{
		Use: "holdfast-agent", SilenceUsage: true, CompletionOptions: cobra.CompletionOptions{DisableDefaultCmd: true},
		Short: "Holdfast's helper on the engine's host. The holdfast command starts it; keep the two in one folder.",
	}
	var patience time.Duration
	serve := &cobra.Command{
		Use: "serve", Short: "Answer the command line's calls on standard input and output", Args: cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error {
			signal.Ignore(syscall.SIGHUP) // `restic unlock` probes a lock's holder with it
			debug.SetMemoryLimit(160 << 20)
			for _, pipe := range []int{unix.Stdin, unix.Stdout} {
				_, _ = unix.FcntlInt(uintptr(pipe), unix.F_SETPIPE_SZ, 1<<20) // with less, a copy is mostly task switches
			}
			return server.Serve(os.Stdin, os.Stdout, patience)
		},
	}
	serve.Flags().DurationVar(&patience, "patience", 15*time.Second, "exit when the client has been silent this long")
	var path, mark string
	keep := &cobra.Command{
		Use: "keep", Short: "Hold the container's volumes until stopped", Args: cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error { return server.Keep(path, mark) },
	}
	keep.Flags().StringVar(&path, "path", "", "a mount to check first")
	keep.Flags().StringVar(&mark, "mark", "", "the mark that it must have")
	root.AddCommand(serve, keep, &cobra.Command{
		Use: "forward [PROTOCOL=LISTEN=TARGET...]", Short: "Pass connections and datagrams on until stopped",
		RunE: func(c *cobra.Command, routes []string) error {
			ctx, stop := signal.NotifyContext(c.Context(), syscall.SIGTERM, syscall.SIGINT)
			defer stop()
			return forward.Serve(ctx, routes)
		},
	})
	return root
}
