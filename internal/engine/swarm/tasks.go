package swarm

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/moby/moby/api/types/swarm"
	"github.com/moby/moby/client"

	"github.com/holdfast/holdfast/internal/engine"
)

// PollEvery is how often a manager is asked about tasks. It hears of them in batches of a tenth of a second.
const PollEvery = 100 * time.Millisecond

// Task is one of a stack's, as its managers last heard of it.
type Task struct {
	ID, Service string
	// Slot is 0 for a global service. Node and Container are empty until it has them.
	Slot            int
	Node, Container string
	// Wanted is set until Swarm gives it up, and Current if it is of its service's present settings.
	Wanted, Current bool
	// Running is set once any health check has passed. Completed and Failed are the ways of ending by itself.
	Running, Completed, Failed bool
	// Rejected is set if it failed before it had a container, and Held if it only stands in for one while its service is held.
	Rejected, Held bool
	// Alive is set from when a node may be starting it until that node says that it has ended.
	Alive    bool
	ExitCode int
	// Problem is Swarm's word on why it waits or failed.
	Problem string
	// Created is when it was made, and Since when its state began.
	Created, Since time.Time
}

// Tasks lists the tasks of the stack's services, oldest first.
func (c *Cluster) Tasks(ctx context.Context) ([]Task, error) {
	_, tasks, err := c.Look(ctx)
	return tasks, err
}

// Look is Services and Tasks.
func (c *Cluster) Look(ctx context.Context) (map[string]Live, []Task, error) {
	live, err := c.Services(ctx)
	if err != nil || len(live) == 0 {
		return live, nil, err
	}
	listed, err := c.api.TaskList(ctx, client.TaskListOptions{Filters: c.inStack()})
	if err != nil {
		return nil, nil, fmt.Errorf("list the stack's tasks: %w", err)
	}
	byID, settings := map[string]Live{}, map[string]string{}
	for _, l := range live {
		byID[l.ID], settings[l.ID] = l, digestOf(l.service.Spec.TaskTemplate.ContainerSpec)
	}
	var tasks []Task
	for _, t := range listed.Items {
		if l, known := byID[t.ServiceID]; known {
			task := describeTask(t)
			task.Service, task.Current = l.Name, digestOf(t.Spec.ContainerSpec) == settings[l.ID] && !task.Held
			tasks = append(tasks, task)
		}
	}
	slices.SortFunc(tasks, func(a, b Task) int { return a.Created.Compare(b.Created) })
	return live, tasks, nil
}

func describeTask(t swarm.Task) Task {
	state := t.Status.State
	task := Task{
		ID: t.ID, Slot: t.Slot, Node: t.NodeID, Problem: t.Status.Err, Created: t.CreatedAt, Since: t.UpdatedAt,
		Wanted:  slices.Contains([]swarm.TaskState{swarm.TaskStateReady, swarm.TaskStateRunning, swarm.TaskStateComplete}, t.DesiredState),
		Running: state == swarm.TaskStateRunning, Completed: state == swarm.TaskStateComplete, Failed: state == swarm.TaskStateFailed || state == swarm.TaskStateRejected,
		Rejected: state == swarm.TaskStateRejected, Held: held(swarm.ServiceSpec{TaskTemplate: t.Spec}),
		Alive: slices.Contains([]swarm.TaskState{
			swarm.TaskStateAssigned, swarm.TaskStateAccepted, swarm.TaskStatePreparing, swarm.TaskStateReady, swarm.TaskStateStarting, swarm.TaskStateRunning,
		}, state),
	}
	if container := t.Status.ContainerStatus; container != nil {
		task.Container, task.ExitCode = container.ContainerID, container.ExitCode
	}
	return task
}

// Logs returns the last lines that a task printed, or none if its node does not give them up at once.
func (c *Cluster) Logs(ctx context.Context, t Task, lines int) []string {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	return engine.LogLines(c.api.TaskLogs(ctx, t.ID, client.TaskLogsOptions{ShowStdout: true, ShowStderr: true, Tail: strconv.Itoa(lines)}))
}

// Grace is how long a service's tasks get to stop.
func (l Live) Grace() time.Duration {
	if grace := l.service.Spec.TaskTemplate.ContainerSpec.StopGracePeriod; grace != nil {
		return *grace
	}
	return 10 * time.Second
}
