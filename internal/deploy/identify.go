package deploy

import "context"

// Identify returns the project that a command line means, and its engine's address. It asks the
// engine only if the files do not say, or if the project must be one that can take restore points.
func Identify(ctx context.Context, o Options, managed bool) (project, address string, err error) {
	_, err = run(ctx, o, "schedule", func(s *session) error {
		defer func() { project, address = s.name, s.engine.Address() }()
		if managed {
			return s.findManaged(ctx)
		}
		if s.name = s.nameAlone(ctx); s.name == "" {
			return s.find(ctx)
		}
		return nil
	})
	return project, address, err
}
