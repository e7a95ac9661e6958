package deploy

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/holdfast/holdfast/internal/capture"
	"github.com/holdfast/holdfast/internal/engine"
	"github.com/holdfast/holdfast/internal/facts"
	"github.com/holdfast/holdfast/internal/ledger"
	"github.com/holdfast/holdfast/internal/plan"
	"github.com/holdfast/holdfast/internal/session"
)

// stopAndCapture stops containers, and catches the restore point at that instant.
func (s *command) stopAndCapture(ctx context.Context, project *engine.Project, containers []facts.Container, c *capture.Capture) error {
	if err := c.CopyLive(ctx); err != nil {
		return err
	}
	if err := capture.Meet(ctx, s.Session, c); err != nil {
		return err
	}
	if err := s.Checkpoint(ctx, &ledger.Checkpoint{Step: ledger.Stopping, Containers: facts.IDs(containers)}, "stopping"); err != nil {
		return err
	}
	// A stop that is interrupted goes on in the engine, and would outlast the undo.
	if err := s.stop(context.WithoutCancel(ctx), project, containers); err != nil {
		return err
	}
	s.Report.Step("stopped")
	if err := s.Meet(ctx, session.Stopped); err != nil {
		return err
	}
	return c.Finish(ctx)
}

// stop stops whole services through Compose, for their order and hooks, and
// other containers directly. It reports those that had to be killed.
func (s *command) stop(ctx context.Context, project *engine.Project, containers []facts.Container) error {
	var services []string
	var others []facts.Container
	ids, volumes := facts.IDs(containers), s.LiveVolumes()
	for _, c := range containers {
		whole := !slices.ContainsFunc(s.World.OfService(c.Service), func(o facts.Container) bool { return o.Running && !slices.Contains(ids, o.ID) })
		if project != nil && c.Project == project.Name() && !c.OneOff && whole && slices.Contains(project.Services(), c.Service) {
			services = append(services, c.Service)
		} else {
			others = append(others, c)
		}
	}
	if err := errors.Join(s.Runtime.Stop(ctx, others, s.Grace), s.Runtime.StopServices(ctx, project, services, s.Grace)); err != nil {
		return fmt.Errorf("stop: %w", err)
	}
	const killed = 128 + 9
	for _, c := range containers {
		if !slices.ContainsFunc(volumes, func(v plan.Volume) bool { return v.Class.Durable() && c.Writes(v.Source) }) {
			continue
		}
		if state, err := s.Engine.State(ctx, c.ID); err != nil {
			return err
		} else if state.ExitCode == killed && !c.Restarting {
			s.Out.Killed = append(s.Out.Killed, c.Name)
			s.Note("container %s did not stop within its grace period and was killed; what it had not saved is lost. Raise its stop_grace_period", c.Name)
		}
	}
	return nil
}
