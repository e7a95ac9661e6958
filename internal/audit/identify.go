package audit

import (
	"context"
	"errors"

	"github.com/holdfast/holdfast/internal/decide"
	"github.com/holdfast/holdfast/internal/session"
)

// Identify returns the project that a command line means, its engine's address, and the variables that keep it
// meaning those. It asks the engine only if the files do not say, or if the project must be one that can take restore points.
func Identify(ctx context.Context, o session.Options, managed bool) (project, address string, env []string, err error) {
	_, err = run(ctx, o, "schedule", func(s *command) error {
		defer func() {
			// Neither a later `docker context use`, nor a `name:` whose variable only this shell has, may turn a schedule elsewhere.
			project, address, env = s.Name, s.Engine.Address(), decide.Variables(s.Engine.Address())
			if s.AsWritten != nil && s.AsWritten.Explicit {
				env = append(env, "COMPOSE_PROJECT_NAME="+s.AsWritten.Name())
			}
		}()
		if managed {
			return s.FindManaged(ctx)
		}
		if s.Name = s.NameAlone(ctx); s.Name == "" {
			return s.Find(ctx)
		}
		return nil
	})
	if errors.Is(err, session.ErrStack) && project != "" {
		err = nil // the commands of a schedule work on a stack too
	}
	return project, address, env, err
}
