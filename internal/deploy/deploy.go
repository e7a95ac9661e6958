// Package deploy runs the commands that change a project's containers or volumes: decide, act,
// record. Each takes the owner's lock and a new fence, first settles what an earlier one left,
// and keeps a checkpoint from which the next can finish or undo it.
package deploy

import (
	"context"

	"github.com/holdfast/holdfast/internal/receipt"
	"github.com/holdfast/holdfast/internal/session"
)

// command is a session at work on one of this package's commands.
type command struct{ *session.Session }

// run also clears away what a dead rehearsal of the project has left.
func run(ctx context.Context, o session.Options, name string, fn func(*command) error) (*receipt.Receipt, error) {
	return session.Run(ctx, o, name, func(opened *session.Session) error {
		s := &command{opened}
		err := fn(s)
		if err == nil && (s.Locked || name == "up") {
			s.sweep(ctx)
		}
		return err
	})
}

func (s *command) inProject(ctx context.Context, project, name string, fn func(*command) error) error {
	return s.InProject(ctx, project, name, func(other *session.Session) error { return fn(&command{other}) })
}
