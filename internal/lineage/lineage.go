// Package lineage turns a Compose project into one that can run beside it: with
// its own names, networks, ports and storage. It is pure. The result is an
// ordinary project, so the same pipeline deploys it.
package lineage

import (
	"fmt"
	"maps"
	"slices"

	"github.com/compose-spec/compose-go/v2/types"

	"github.com/holdfast/holdfast/internal/facts"
	"github.com/holdfast/holdfast/internal/fault"
	"github.com/holdfast/holdfast/internal/plan"
)

// Name is the project name under which a lineage runs. Each folder has a dev
// lineage of its own; any other is one for the whole engine, as main is.
func Name(project, lineage, root string) string {
	if lineage != plan.DevLineage {
		root = ""
	}
	return fmt.Sprintf("%s-%s-%.6s", project, lineage, plan.Digest(project, lineage, root))
}

// Allow lifts what keeps a lineage apart.
type Allow struct {
	// Volumes lets it use declared volumes and data binds that are not its own.
	Volumes bool
	// Egress gives a clone a route out.
	Egress bool
	// Networks lets it join external networks, and containers of other projects.
	Networks bool
	// Socket gives a clone the Docker socket, and the host's other sockets.
	Socket bool
}

// Input is all that a lineage's project is made from.
type Input struct {
	Project *types.Project
	// Plan is that project's own. It has the classes.
	Plan *plan.Plan
	// Name is as Name returns it.
	Name, Lineage string
	Allow         Allow
	// Original is set for a clone: the plan whose data it starts with.
	Original *plan.Plan
	// Surveys holds, for a clone, a look at each of Plan's binds.
	Surveys map[plan.Source]facts.Survey
	// Foreign holds the volumes that exist, and that this lineage did not make.
	// Enrolled holds the sources that it has now.
	Foreign, Enrolled map[plan.Source]bool
	// Images, if set, names each service's image, which is then neither pulled nor built.
	Images map[string]string
	// NoBuild is set if no image will be built.
	NoBuild bool
	// Copies is the host's folder for this lineage's own binds.
	Copies string
	// Helper is an image of the agent, and Program the agent's path in it.
	Helper, Program string
}

// Branch is a lineage's project.
type Branch struct {
	Project *types.Project
	// Originals maps each source of a clone that starts as a copy to what it is a copy of.
	Originals map[plan.Source]plan.Source
	// Notes say how it differs from the files, where that may surprise.
	Notes []string
}

type brancher struct {
	Input
	Branch
	// services holds those that are selected and those that are not.
	services types.Services
	// named maps each name that a container would have in main to its service.
	named map[string]string
}

// Of returns the lineage's project. Its error is fault.ErrInput.
func Of(in Input) (*Branch, error) {
	// The library has no other way to a deep copy.
	p, err := in.Project.WithServicesTransform(func(_ string, s types.ServiceConfig) (types.ServiceConfig, error) { return s, nil })
	if err != nil {
		return nil, err
	}
	b := &brancher{Input: in, Branch: Branch{Project: p, Originals: map[plan.Source]plan.Source{}}, services: p.AllServices(), named: map[string]string{}}
	for name, s := range b.services {
		if s.Provider != nil && b.selected(name) {
			return nil, fault.Inputf("service %s is run by a provider, which Holdfast cannot keep apart from main's; deploy the others by name, with --no-deps", name)
		}
		b.named[mainName(in.Project.Name, s)] = name
	}
	p.Name = in.Name
	b.separateImages()
	b.separateStorage()
	b.separateNetworks()
	b.each(b.separateReferences)
	b.each(b.hideFromProxies)
	b.replaceHost()
	b.publishPorts()
	for name, s := range b.services {
		if _, disabled := p.DisabledServices[name]; disabled {
			p.DisabledServices[name] = s
		} else {
			p.Services[name] = s
		}
	}
	return &b.Branch, nil
}

// model is the project being made. Input.Project stays as the files have it.
func (b *brancher) model() *types.Project { return b.Branch.Project }

func (b *brancher) cloned() bool { return b.Original != nil }

func (b *brancher) selected(service string) bool {
	_, disabled := b.model().DisabledServices[service]
	return !disabled
}

// each changes every service, in a fixed order.
func (b *brancher) each(change func(*types.ServiceConfig)) {
	for _, name := range slices.Sorted(maps.Keys(b.services)) {
		b.change(name, change)
	}
}

func (b *brancher) change(name string, change func(*types.ServiceConfig)) {
	s := b.services[name]
	change(&s)
	b.services[name] = s
}

func (b *brancher) note(format string, args ...any) {
	if text := fmt.Sprintf(format, args...); !slices.Contains(b.Notes, text) {
		b.Notes = append(b.Notes, text)
	}
}

// noteOn is note for a change to a service, which matters only if that is deployed.
func (b *brancher) noteOn(s *types.ServiceConfig, format string, args ...any) {
	if b.selected(s.Name) {
		b.note("service "+s.Name+" "+format, args...)
	}
}

// mainName is the name of a service's first container.
func mainName(project string, s types.ServiceConfig) string {
	if s.ContainerName != "" {
		return s.ContainerName
	}
	return project + "-" + s.Name + "-1"
}
