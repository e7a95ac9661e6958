package deploy

import (
	"context"

	"github.com/holdfast/holdfast/internal/decide"
)

// Identify returns the project that a command line means, its engine's address, and the variables that keep it
// meaning those. It asks the engine only if the files do not say, or if the project must be one that can take restore points.
func Identify(ctx context.Context, o Options, managed bool) (project, address string, env []string, err error) {
	_, err = run(ctx, o, "schedule", func(s *session) error {
		defer func() {
			// Neither a later `docker context use`, nor a `name:` whose variable only this shell has, may turn a schedule elsewhere.
			project, address, env = s.name, s.engine.Address(), decide.Variables(s.engine.Address())
			if s.files != nil && s.files.Explicit {
				env = append(env, "COMPOSE_PROJECT_NAME="+s.files.Name())
			}
		}()
		if managed {
			return s.findManaged(ctx)
		}
		if s.name = s.nameAlone(ctx); s.name == "" {
			return s.find(ctx)
		}
		return nil
	})
	return project, address, env, err
}
