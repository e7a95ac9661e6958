package deploy

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/holdfast/holdfast/internal/engine"
	"github.com/holdfast/holdfast/internal/facts"
	"github.com/holdfast/holdfast/internal/ledger"
	"github.com/holdfast/holdfast/internal/plan"
)

// stopAndCapture stops containers, and catches the restore point at that instant.
func (s *session) stopAndCapture(ctx context.Context, project *engine.Project, containers []facts.Container, c *capture) error {
	if err := c.copyLive(ctx); err != nil {
		return err
	}
	if err := s.checkpoint(ctx, &ledger.Checkpoint{Step: ledger.Stopping, Containers: facts.IDs(containers)}, "stopping"); err != nil {
		return err
	}
	// A stop that is interrupted goes on in the engine, and would outlast the undo.
	if err := s.stop(context.WithoutCancel(ctx), project, containers); err != nil {
		return err
	}
	s.Report.Step("stopped")
	return c.finish(ctx)
}

// stop stops whole services through Compose, for their order and hooks, and
// other containers directly. It reports those that had to be killed.
func (s *session) stop(ctx context.Context, project *engine.Project, containers []facts.Container) error {
	var services []string
	var others []facts.Container
	ids, volumes := facts.IDs(containers), s.liveVolumes()
	for _, c := range containers {
		whole := !slices.ContainsFunc(s.world.OfService(c.Service), func(o facts.Container) bool { return o.Running && !slices.Contains(ids, o.ID) })
		if project != nil && c.Project == project.Name() && !c.OneOff && whole && slices.Contains(project.Services(), c.Service) {
			services = append(services, c.Service)
		} else {
			others = append(others, c)
		}
	}
	if err := errors.Join(s.engine.Stop(ctx, others, s.Grace), s.engine.StopServices(ctx, project, services, s.Grace)); err != nil {
		return fmt.Errorf("stop: %w", err)
	}
	const killed = 128 + 9
	for _, c := range containers {
		if !slices.ContainsFunc(volumes, func(v plan.Volume) bool { return v.Class.Durable() && c.Writes(v.Source) }) {
			continue
		}
		if state, err := s.engine.State(ctx, c.ID); err != nil {
			return err
		} else if state.ExitCode == killed && !c.Restarting {
			s.out.Killed = append(s.out.Killed, c.Name)
			s.note("container %s did not stop within its grace period and was killed; what it had not saved is lost. Raise its stop_grace_period", c.Name)
		}
	}
	return nil
}
