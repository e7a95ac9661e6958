package decide

import (
	"fmt"
	"slices"

	"github.com/holdfast/holdfast/internal/enroll"
	"github.com/holdfast/holdfast/internal/facts"
	"github.com/holdfast/holdfast/internal/fault"
	"github.com/holdfast/holdfast/internal/plan"
)

// Intent is what the user asked of a deploy, beyond the plan.
type Intent struct {
	// Force lists the services to replace even if nothing changed.
	Force         []string
	RemoveOrphans bool
	RenewUnnamed  bool
	// Adopt lets in the volumes that exist and are not enrolled.
	Adopt bool
	// Accept names volumes that are to be taken as they and the file now are.
	Accept []string
	// Carry lets data follow the file: all of it, or only that of From.
	Carry bool
	// From is a volume, a bind or SERVICE:/path. To is its destination, if the
	// user gave one; KeepSource leaves a volume in place after the copy.
	From, To   string
	KeepSource bool
	// Also names more data that follows the file, as From does.
	Also []string
	// Rewind lists the sources that a rollback restores, whatever their state.
	Rewind []plan.Source
	// Exact is set if the plan is an earlier generation's, to be taken as it is.
	Exact bool
	// Of is the project as its files name it, which a lineage is one of.
	Of string
	// Share lets a lineage use declared volumes, and binds that are another's data.
	Share bool
	// Copies is as in Teardown.
	Copies string
	// Original is the plan whose data a clone starts with.
	Original *plan.Plan
}

// Input is all that a deploy is decided on.
type Input struct {
	*World
	Intent
	Plan *plan.Plan
	// Dormant has what the files mount in each service that is not being deployed.
	Dormant map[string][]plan.Source
	// Outdated maps a container's id to a change in its settings or networks.
	Outdated        map[string]string
	MissingNetworks []string
	// ChangedNetworks maps the id of each network that is made anew to its name.
	ChangedNetworks map[string]string
	// Scheduled is nil but for a part of a stack. It has the digest of each Swarm service's settings.
	Scheduled map[string]string
}

// Action is what happens to a service or a volume.
type Action string

// The actions.
const (
	Keep     Action = "keep"
	Create   Action = "create"
	Start    Action = "start"
	Recreate Action = "recreate"
	Scale    Action = "scale"
	Remove   Action = "remove"
	Enroll   Action = "enroll"
	Renew    Action = "renew"
	Refuse   Action = "refuse"
	Ignore   Action = "leave"
)

// ServiceStep is what happens to a service, and why.
type ServiceStep struct {
	Name   string
	Action Action
	Reason string
}

// Carry is a copy of data to where the plan now wants it.
type Carry struct {
	From plan.Place
	// Container is set if the data is in its writable layer, at From.Path.
	Container *facts.Container
	To        plan.Place
}

func (c Carry) String() string {
	if c.Container != nil {
		return fmt.Sprintf("%s of container %s to %s", c.From.Path, c.Container.Name, c.To)
	}
	return fmt.Sprintf("%s to %s", c.From, c.To)
}

// Deployment is the decision on a deploy.
type Deployment struct {
	Verdict
	// Plan is the compiled one, completed by what the ledger remembers.
	Plan *plan.Plan
	// Unknown says what could not be known without an image.
	Unknown []string

	Services []ServiceStep
	Volumes  map[plan.Source]Action

	// MakeFolders are missing binds, and Temporary are volumes that are not enrolled.
	MakeFolders []plan.Source
	Temporary   []plan.Volume
	Enroll      []enroll.Request
	// Followed maps a new source to the old name of the same storage.
	Followed map[plan.Source]plan.Source
	Carries  []Carry
	// Retire lists the sources of carries that nothing mounts any more.
	Retire []plan.Source
	Renew  []plan.Source
	// Discards describes live data that would be lost, and needs consent.
	Discards []string

	// Replace lists the services whose containers Compose makes anew.
	Replace []string
	// Remove lists the other containers that go, and Doomed all that do.
	Remove, Doomed []facts.Container
	// Stop lists every running container that has to stop.
	Stop []facts.Container
}

// Idle reports whether the deploy has no container or volume to touch.
func (d *Deployment) Idle() bool {
	return len(d.Temporary)+len(d.Enroll)+len(d.Carries)+len(d.Doomed)+len(d.Unknown) == 0 &&
		!slices.ContainsFunc(d.Services, func(s ServiceStep) bool { return s.Action != Keep })
}

type deployer struct {
	judge
	in Input
	*Deployment
	// filled holds the places that a carry fills, or would.
	filled map[plan.Place]bool
	// cached holds all claims, once they are listed.
	cached []claim
	// matched is set once something answers to Intent.From.
	matched bool
}

// Up decides on a deploy.
func Up(in Input) (*Deployment, error) {
	out := &Deployment{Volumes: map[plan.Source]Action{}, Followed: map[plan.Source]plan.Source{}}
	d := deployer{
		judge: judge{in.World, &out.Verdict}, in: in, Deployment: out,
		filled: map[plan.Place]bool{},
	}
	d.recall()
	if err := d.carryAsTold(); err != nil {
		return nil, err
	}
	if !in.Exact {
		d.comparePaths()
	}
	d.checkVolumes()
	d.planContainers()
	d.checkLayers()
	d.stopForCarries()
	d.stopForRewinds()
	d.completePlan()
	d.checkNetworks()
	d.keepAnswers()
	if out.Needs.Met() && in.From != "" && !d.matched {
		return nil, fault.Inputf("there is nothing to move from %s; `holdfast plan` shows what has changed", in.From)
	}
	return out, fault.As(fault.ErrInput, out.Plan.Validate())
}

func (d *deployer) accepts(v plan.Volume) bool {
	return slices.ContainsFunc(d.in.Accept, func(text string) bool { return Names(text, v) })
}

// completePlan adds the services that this deploy leaves as they are.
func (d *deployer) completePlan() {
	current := d.Book.Current()
	if current == nil {
		return
	}
	var idle []string
	for _, s := range current.Services {
		lingers := slices.ContainsFunc(d.OfService(s.Name), func(c facts.Container) bool { return !has(d.Doomed, c) })
		if d.Plan.Service(s.Name) == nil && (lingers || slices.Contains(d.Plan.Known, s.Name)) {
			idle = append(idle, s.Name)
		}
	}
	d.Plan = d.Plan.With(current, idle)
}

func has(containers []facts.Container, c facts.Container) bool {
	return slices.ContainsFunc(containers, func(other facts.Container) bool { return other.ID == c.ID })
}
