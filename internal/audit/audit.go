// Package audit runs the commands that only look at a project: `status` and `doctor`.
package audit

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
