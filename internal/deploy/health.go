package deploy

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/holdfast/holdfast/internal/decide"
	"github.com/holdfast/holdfast/internal/facts"
	"github.com/holdfast/holdfast/internal/fault"
	"github.com/holdfast/holdfast/internal/guard"
	"github.com/holdfast/holdfast/internal/plan"
	"github.com/holdfast/holdfast/internal/session"
)

const (
	pollEvery = 50 * time.Millisecond
	logLines  = 15
	// crashAllowance, in settle times, is how long a container may crash and be
	// restarted, as many do until their database is up.
	crashAllowance = 6
)

// vigil is the watch on one container.
type vigil struct {
	facts.Container
	// mayFinish is set if another service waits for it to complete, or the file
	// gives it no health check. A job inherits the one of the server in its image.
	mayFinish bool
	// task is set if it is expected to complete, though nothing waits for that.
	task          bool
	crashingSince time.Time
}

// awaitHealth waits until every container of a plan is healthy, has stayed up,
// or has exited cleanly; and checks that each has the mounts of the plan.
func (s *command) awaitHealth(ctx context.Context, p *plan.Plan) error {
	if s.Part != nil {
		return s.Meet(ctx, session.Started)
	}
	vigils, err := s.vigils(ctx, p)
	if err != nil {
		return err
	}
	info, err := s.Engine.Info(ctx)
	if err != nil {
		return err
	}
	skew, deadline := time.Until(info.Now), time.Now().Add(s.HealthWait)
	for waited := time.Duration(0); len(vigils) > 0; waited += pollEvery {
		var left []*vigil
		for _, v := range vigils {
			state, err := s.Engine.State(ctx, v.ID)
			if err != nil {
				return err
			}
			done, problem := v.judge(state, time.Now().Add(skew), s.Settle)
			switch late := time.Now().After(deadline); {
			case v.task && state.Running && !late:
				done = false
			case !done && problem == "" && late:
				problem = fmt.Sprintf("is not healthy after %s", s.HealthWait)
			}
			if problem != "" {
				return s.illness(ctx, v.Container, state, problem)
			} else if !done {
				left = append(left, v)
			}
		}
		if vigils = left; len(left) > 0 && waited == time.Second {
			s.Report.Say("Waiting for " + left[0].Name + " to be healthy")
		}
		if len(left) > 0 {
			time.Sleep(pollEvery * time.Duration(1+len(left)/20))
		}
	}
	s.Report.Step("healthy")
	return nil
}

func (s *command) vigils(ctx context.Context, p *plan.Plan) ([]*vigil, error) {
	if err := s.Refresh(ctx); err != nil {
		return nil, err
	}
	var vigils []*vigil
	for _, service := range p.Active() {
		containers := decide.Filter(s.World.OfService(service.Name), func(c facts.Container) bool { return c.Project == s.Name })
		if len(containers) != service.Scale && service.Image != "" {
			return nil, fmt.Errorf("service %s has %d containers, and should have %d", service.Name, len(containers), service.Scale)
		}
		awaited := slices.ContainsFunc(p.Services, func(other plan.Service) bool {
			return slices.ContainsFunc(other.DependsOn, func(d plan.Dependency) bool { return d.Service == service.Name && d.Condition == plan.Completed })
		})
		for _, c := range containers {
			if m := decide.MissingMount(p, &service, c); m != nil {
				return nil, fmt.Errorf("container %s does not have %s at %s", c.Name, m.Source, m.Target)
			}
			if c.Role == "" || !c.Running { // a forwarder has nothing to settle
				vigils = append(vigils, &vigil{Container: c, mayFinish: awaited || !service.OwnCheck, task: s.Clone != nil && slices.Contains(s.Clone.Tasks, service.Name)})
			}
		}
	}
	return vigils, nil
}

// judge says whether the watch is over, and what is wrong if anything is. now
// is by the engine's clock.
func (v *vigil) judge(state facts.State, now time.Time, settle time.Duration) (done bool, problem string) {
	switch {
	case state.Gone:
		return true, "was removed"
	case !state.Running && state.ExitCode == guard.ExitRefused && v.Token != "":
		return true, "was refused by its guard"
	case !state.Running && state.ExitCode == 0 && !state.Started.IsZero():
		if state.Health != facts.Unchecked && !v.mayFinish && !state.Restarting {
			return true, "exited before it was healthy"
		}
		return true, ""
	case state.Restarting:
		if v.crashingSince.IsZero() {
			v.crashingSince = now
		}
		if now.Sub(v.crashingSince) > crashAllowance*settle {
			return true, fmt.Sprintf("keeps exiting with status %d", state.ExitCode)
		}
		return false, ""
	case !state.Running && state.OOMKilled:
		return true, "ran out of memory"
	case !state.Running:
		return true, fmt.Sprintf("exited with status %d", state.ExitCode)
	case state.Health == facts.Unhealthy:
		return true, "is unhealthy"
	case state.Health != facts.Unchecked:
		return state.Health == facts.Healthy, ""
	}
	return now.Sub(state.Started) >= settle, ""
}

func (s *command) illness(ctx context.Context, c facts.Container, state facts.State, problem string) error {
	logs := s.Engine.Logs(ctx, c.ID, logLines)
	if state.Health == facts.Unhealthy && state.Running && state.LastCheck != "" {
		logs = append(logs, "health check: "+state.LastCheck)
	}
	project, err := s.secrets(ctx)
	if err != nil {
		logs = nil // they could not be cleared of secrets
	}
	for i := range logs {
		logs[i] = project.Redact(logs[i])
	}
	return &fault.Failure{Err: fmt.Errorf("container %s %s", c.Name, problem), Logs: logs}
}

// firstIll returns the failure of a container that was started and is not well, or nil.
func (s *command) firstIll(ctx context.Context, p *plan.Plan) error {
	if s.Part != nil {
		return nil
	}
	vigils, _ := s.vigils(ctx, p)
	for _, v := range vigils {
		state, err := s.Engine.State(ctx, v.ID)
		if err != nil || state.Started.IsZero() || slices.Contains(s.Book().Checkpoint.Containers, v.ID) {
			continue
		}
		v.crashingSince = state.Started.Add(-time.Hour)
		if _, problem := v.judge(state, state.Started, 0); problem != "" {
			return s.illness(ctx, v.Container, state, problem)
		}
	}
	return nil
}
