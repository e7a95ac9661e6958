package decide

import (
	"fmt"
	"slices"

	"github.com/holdfast/holdfast/internal/facts"
	"github.com/holdfast/holdfast/internal/fault"
	"github.com/holdfast/holdfast/internal/plan"
)

// checkNetworks refuses what Compose would fail on only once the app had stopped.
func (d *deployer) checkNetworks() {
	for _, name := range d.in.MissingNetworks {
		d.refuse(fault.Refusal{
			Code: fault.Missing, Subject: name, Cause: fmt.Sprintf("the external network %s does not exist", name),
			Expected: "a network that is there already", Found: "none of that name",
			WaysOut: []fault.WayOut{{When: "To create it", Command: fault.Shell("docker", "network", "create", name)}},
		})
	}
	for _, c := range d.Containers {
		for _, id := range c.Networks {
			if name, changed := d.in.ChangedNetworks[id]; changed && c.Running && !has(d.Doomed, c) {
				d.refuse(d.networkInUse(name, c))
			}
		}
	}
}

func (d *deployer) networkInUse(name string, c facts.Container) fault.Refusal {
	way := fault.WayOut{When: "To take it off the network", Command: fault.Shell("docker", "network", "disconnect", name, c.Name)}
	if d.Owns(c) && !c.OneOff && slices.Contains(d.Plan.Known, c.Service) {
		way = fault.Run("To deploy it too", append([]string{"up", c.Service}, plan.Names(d.Plan.Active())...)...)
	}
	return fault.Refusal{
		Code: fault.NetworkInUse, Subject: name, Cause: fmt.Sprintf("network %s has changed, and cannot be made anew while container %s is on it", name, c.Name),
		Expected: "no container on it but those being deployed", Found: c.Name + ", running", WaysOut: []fault.WayOut{way},
	}
}
