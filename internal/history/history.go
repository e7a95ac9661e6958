// Package history runs the commands on restore points that touch no volume: listing, comparing,
// verifying and pruning them, in the vault or at a destination, and copying them between the two.
package history

import (
	"context"

	"github.com/holdfast/holdfast/internal/receipt"
	"github.com/holdfast/holdfast/internal/session"
)

// command is a session at work on one of this package's commands.
type command struct{ *session.Session }

func run(ctx context.Context, o session.Options, name string, fn func(*command) error) (*receipt.Receipt, error) {
	return session.Run(ctx, o, name, func(s *session.Session) error { return fn(&command{s}) })
}
