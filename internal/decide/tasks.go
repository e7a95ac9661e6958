package decide

import (
	"slices"

	"github.com/holdfast/holdfast/internal/facts"
	"github.com/holdfast/holdfast/internal/plan"
)

// planTasks decides on a service of a stack's part. Swarm makes and restarts its containers,
// on any node that may have them, so their number and state here say nothing.
func (d *deployer) planTasks(s *plan.Service, containers []facts.Container) ServiceStep {
	service, _ := plan.SplitTask(s.Name)
	step := ServiceStep{Name: s.Name, Action: Recreate}
	for _, c := range Filter(containers, running) {
		if step.Reason == "" {
			step.Reason = d.outdated(s, c)
		}
	}
	switch config, exists := d.in.Scheduled[service]; {
	case s.Scale == 0:
		return ServiceStep{Name: s.Name, Action: Keep}
	case !exists:
		step = ServiceStep{Name: s.Name, Action: Create}
	case config != s.Config && (step.Reason == "" || step.Reason == storageChanged):
		step.Reason = "its settings changed"
	case step.Reason != "":
	case slices.Contains(d.in.Force, s.Name):
		step.Reason = "it was asked for"
	default:
		return ServiceStep{Name: s.Name, Action: Keep}
	}
	d.Replace, d.Doomed = append(d.Replace, s.Name), append(d.Doomed, containers...)
	return step
}
