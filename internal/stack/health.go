package stack

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/holdfast/holdfast/internal/decide"
	"github.com/holdfast/holdfast/internal/engine/swarm"
	"github.com/holdfast/holdfast/internal/fault"
	"github.com/holdfast/holdfast/internal/guard"
	"github.com/holdfast/holdfast/internal/layout"
)

const (
	logLines = 15
	// crashAllowance, in settle times, is how long a task may crash and be replaced, as many do until their database is up.
	crashAllowance = 6
	// schedulingAllowance is how long a task may find no node. One that several nodes reject gets three times that:
	// Swarm tries a node five times before it prefers another.
	schedulingAllowance = 15 * time.Second
)

// vigil is one look at a service. Times are by the manager's clock.
type vigil struct {
	service swarm.Live
	tasks   []swarm.Task
	// takers counts the nodes that could run it.
	takers     int
	began, now time.Time
	settle     time.Duration
}

func (v vigil) wanted() int {
	if v.service.Global {
		return v.takers
	}
	return v.service.Replicas
}

// latest returns the newest task of the present settings for each slot, or each node.
func (v vigil) latest() (tasks []swarm.Task) {
	for _, t := range slices.Backward(v.tasks) {
		same := func(other swarm.Task) bool { return other.Slot == t.Slot && (t.Slot > 0 || other.Node == t.Node) }
		if t.Current && (t.Wanted || t.Completed) && !slices.ContainsFunc(tasks, same) {
			tasks = append(tasks, t)
		}
	}
	return tasks
}

// judge says whether the service is up, or else what is wrong if anything is, and with which task.
// Swarm calls a task with a health check running only once that has passed.
func (v vigil) judge() (up bool, problem string, culprit swarm.Task) {
	latest := v.latest()
	well := decide.Filter(latest, func(t swarm.Task) bool { return t.Completed || t.Running && v.now.Sub(t.Since) >= v.settle })
	// A task that ends well and is started again has done its work too.
	finished := slices.ContainsFunc(v.tasks, func(t swarm.Task) bool { return t.Current && t.Completed && t.Since.After(v.began) })
	stale := slices.ContainsFunc(v.tasks, func(t swarm.Task) bool { return !t.Current && t.Wanted && t.Alive })
	failed := decide.Filter(v.tasks, func(t swarm.Task) bool { return t.Current && t.Failed && t.Since.After(v.began) })
	if len(well) >= v.wanted() && !stale || finished && len(failed) == 0 && !stale {
		return true, "", culprit
	}
	for _, t := range latest {
		if t.Node == "" && t.Problem != "" && !stale && v.now.Sub(t.Created) > schedulingAllowance && v.now.Sub(v.began) > schedulingAllowance {
			return false, "has no node: " + t.Problem, t
		}
	}
	if len(failed) == 0 {
		return false, "", culprit
	}
	culprit, allowance := failed[len(failed)-1], crashAllowance*v.settle
	if culprit.Rejected && v.takers > 1 {
		allowance = 3 * schedulingAllowance
	}
	replaced := slices.ContainsFunc(latest, func(t swarm.Task) bool { return t.Created.After(culprit.Created) })
	recovering := slices.ContainsFunc(latest, func(t swarm.Task) bool { return t.Created.After(culprit.Created) && t.Running })
	switch {
	case culprit.ExitCode == guard.ExitRefused && v.takers <= 1:
		return false, "was refused by its guard", culprit
	case v.service.Paused && stale, !replaced && v.now.Sub(culprit.Since) > 2*time.Second,
		len(failed) > 1 && !recovering && culprit.Since.Sub(failed[0].Since) > allowance:
		return false, "failed: " + strings.TrimPrefix(culprit.Problem, "task: "), culprit
	}
	return false, "", culprit
}

// now is the manager's time.
func (c *command) now(ctx context.Context) (time.Time, error) {
	info, err := c.manager.Info(ctx)
	return info.Now, err
}

// awaitHealth waits until each of some services is up, but for those that wait for their node.
func (c *command) awaitHealth(ctx context.Context, services []string, began time.Time, m *swarm.Manifest) error {
	now, err := c.now(ctx)
	if err != nil {
		return err
	}
	services = decide.Filter(services, func(name string) bool { return len(c.waitingOn(name)) == 0 })
	skew, start := time.Until(now), time.Now()
	for said := false; len(services) > 0; time.Sleep(swarm.PollEvery) {
		live, tasks, err := c.cluster.Look(ctx)
		if err != nil {
			return err
		}
		var left []string
		for _, name := range decide.Filter(services, func(name string) bool { return live[name].ID != "" }) {
			v := vigil{service: live[name], takers: c.cluster.Takers(live[name]), began: began, now: time.Now().Add(skew), settle: c.Settle}
			v.tasks = decide.Filter(tasks, func(t swarm.Task) bool { return t.Service == name })
			up, problem, culprit := v.judge()
			if _, told := c.applied[name]; told && v.service.RolledBack {
				up, problem = false, "failed, and Swarm has undone its update"
			} else if !up && problem == "" && time.Since(start) > c.HealthWait {
				problem = fmt.Sprintf("is not healthy after %s", c.HealthWait)
			}
			if problem != "" {
				return c.illness(ctx, name, problem, culprit, m)
			} else if !up || slices.ContainsFunc(v.latest(), func(t swarm.Task) bool { return t.Since.After(began) && c.hasEnded(ctx, t) }) {
				left = append(left, name)
			}
		}
		if services = left; len(left) > 0 && !said && time.Since(start) > time.Second {
			said = true
			c.Report.Say("Waiting for " + left[0] + " to be healthy")
		}
	}
	c.Report.Step("healthy")
	return nil
}

// hasEnded asks a running task's node, where that is at hand. The managers hear of a crash only seconds later.
func (c *command) hasEnded(ctx context.Context, t swarm.Task) bool {
	if !t.Running || !c.asked(t.Node) {
		return false
	}
	node, err := c.reach(ctx, c.cluster.Node(layout.Home{Node: t.Node}))
	if err != nil {
		return false
	}
	state, err := node.State(ctx, t.Container)
	return err == nil && !state.Running && state.ExitCode != 0
}

func (c *command) illness(ctx context.Context, service, problem string, t swarm.Task, m *swarm.Manifest) error {
	failure := &fault.Failure{Err: fmt.Errorf("service %s %s", service, problem)}
	if t.Node != "" {
		failure.Err = fmt.Errorf("on %s, %w", c.cluster.Node(layout.Home{Node: t.Node}).Name, failure.Err)
	}
	if m.Service(service) != nil && t.Container != "" { // without the manifest they could not be cleared of secrets
		for _, line := range c.cluster.Logs(ctx, t, logLines) {
			failure.Logs = append(failure.Logs, m.Redact(line))
		}
	}
	return failure
}

// waitingOn returns the spots with a service's own data whose nodes start no task now.
func (c *command) waitingOn(service string) (spots []*spot) {
	l := c.live[service]
	for _, s := range c.spots() {
		needed := slices.ContainsFunc(c.tasksOf(service, l.Replicas), func(task string) bool { return slices.Contains(s.part.Tasks(s.Node), task) })
		if needed && s.part.Kind != layout.Shared && !l.Global && (!s.node.Ready || s.node.Availability == "drain") {
			spots = append(spots, s)
		}
	}
	return spots
}

// waiting says why a service waits for a spot's node, and what to do.
func (c *command) waiting(service string, s *spot) fault.Refusal {
	task := s.part.Tasks(s.Node)[slices.IndexFunc(s.part.Tasks(s.Node), func(task string) bool { return task == service || strings.HasPrefix(task, service+"#") })]
	r := fault.Refusal{
		Code: fault.Waiting, Subject: task, Cause: fmt.Sprintf("service %s waits for %s, which has its data and %s", task, s.Name, absence(s)),
		WaysOut: []fault.WayOut{{When: "To see whether it is back; the service then starts by itself", Command: "docker node ls"}},
	}
	if !s.node.Ready {
		r.WaysOut = append(r.WaysOut, c.waysOffLostNode(s)...)
		return r
	}
	r.WaysOut = []fault.WayOut{{When: "To run it there again", Command: fault.Shell("docker", "node", "update", "--availability", "active", s.Name)}}
	for _, n := range c.cluster.Nodes {
		barred := func(name string) bool { return c.live[name].ID != "" && !c.cluster.Allows(c.live[name], n.ID) }
		if n.Schedulable() && s.part.Kind == layout.Pinned && len(r.WaysOut) == 1 && !slices.ContainsFunc(s.part.Services(), barred) {
			r.WaysOut = append(r.WaysOut, fault.Run("To take it, with its data, to another node", "stack", "move", c.record.Alone(task), "--to", n.Name))
		}
	}
	return r
}

func absence(s *spot) string {
	switch {
	case s.node.Availability == "":
		return "has been removed from the swarm"
	case !s.node.Ready:
		return "is down"
	}
	return "is drained"
}

// allWaiting lists why each of some services waits, if any does.
func (c *command) allWaiting(services []string) (refusals fault.Refusals) {
	for _, service := range services {
		for _, s := range c.waitingOn(service) {
			if r := c.waiting(service, s); !slices.ContainsFunc(refusals, func(other fault.Refusal) bool { return other.Subject == r.Subject }) {
				refusals = append(refusals, r)
			}
		}
	}
	return refusals
}
