package capture

import (
	"context"

	"github.com/holdfast/holdfast/internal/session"
)

// Meet is meet for Copied, at which a restore point learns of its set.
func Meet(ctx context.Context, s *session.Session, c *Capture) error {
	if s.Part == nil || s.Settling {
		return nil
	}
	standing := s.Standing()
	standing.Capturing = c != nil
	err := s.Part.Crew.Meet(ctx, session.Copied, standing)
	if c != nil {
		c.Point.Set = s.Part.Crew.Set()
	}
	return err
}
