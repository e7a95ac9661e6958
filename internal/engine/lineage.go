package engine

import (
	"bytes"
	"context"
	"errors"
	"maps"
	"net/netip"
	"strconv"
	"strings"

	"github.com/moby/moby/api/types/container"
	"github.com/moby/moby/api/types/network"
	"github.com/moby/moby/client"

	"github.com/holdfast/holdfast/internal/facts"
	"github.com/holdfast/holdfast/internal/lineage"
	"github.com/holdfast/holdfast/internal/plan"
)

// Branch returns the project as another lineage runs it.
func (p *Project) Branch(in lineage.Input) (*Project, *lineage.Branch, error) {
	in.Project, in.NoBuild = p.model, p.noBuild
	branch, err := lineage.Of(in)
	if err != nil {
		return nil, nil, err
	}
	other := *p
	other.model, other.lineage, other.cloned, other.declared = branch.Project, in.Lineage, in.Original != nil, maps.Clone(p.declared)
	maps.DeleteFunc(other.declared, func(key string, _ bool) bool { return other.model.Volumes[key].Name != p.model.Volumes[key].Name })
	return &other, branch, nil
}

// ComposeFile returns the project as one file for plain Compose. It holds secrets.
func (p *Project) ComposeFile() ([]byte, error) {
	model := p.deployable()
	model.Extensions = nil
	for name, s := range model.Services {
		s.Profiles = nil
		model.Services[name] = s
	}
	text, err := model.MarshalYAML()
	return bytes.ReplaceAll(text, []byte("$"), []byte("$$")), err
}

// FetchAside is Fetch, but gives back to the images that had them any names that
// it moved. It returns the id of what it got for each name.
func (e *Engine) FetchAside(ctx context.Context, p *Project) (map[string]string, error) {
	before, err := e.Images(ctx, p.Images())
	if err != nil {
		return nil, err
	}
	failure := e.Fetch(ctx, p)
	ctx = context.WithoutCancel(ctx)
	after, err := e.Images(ctx, p.Images())
	got := map[string]string{}
	for name, image := range after {
		if image == nil {
			continue
		} else if got[name] = image.ID; before[name] != nil && before[name].ID != image.ID {
			err = errors.Join(err, e.Tag(ctx, before[name].ID, name))
		}
	}
	return got, errors.Join(failure, err)
}

// anonymous takes a lineage's containers onto external networks without the
// names of their services, to which main's containers answer there.
type anonymous struct {
	client.APIClient
	external map[string]bool
}

func (p *Project) unnamedOutside(c client.APIClient, planned *plan.Plan) client.APIClient {
	if planned.Owner.Lineage == plan.MainLineage {
		return c
	}
	external := map[string]bool{}
	for _, n := range p.model.Networks {
		external[n.Name] = bool(n.External)
	}
	return anonymous{c, external}
}

func (a anonymous) strip(name string, endpoint *network.EndpointSettings) {
	// Compose may give an external network by its id, which is none of the project's names.
	if external, named := a.external[name]; endpoint != nil && (external || !named) {
		endpoint.Aliases = nil
	}
}

func (a anonymous) ContainerCreate(ctx context.Context, o client.ContainerCreateOptions) (client.ContainerCreateResult, error) {
	if o.NetworkingConfig != nil {
		for name, endpoint := range o.NetworkingConfig.EndpointsConfig {
			a.strip(name, endpoint)
		}
	}
	return a.APIClient.ContainerCreate(ctx, o)
}

func (a anonymous) NetworkConnect(ctx context.Context, name string, o client.NetworkConnectOptions) (client.NetworkConnectResult, error) {
	a.strip(name, o.EndpointConfig)
	return a.APIClient.NetworkConnect(ctx, name, o)
}

// publishedPorts lists a container's ports. Those of a forwarder are given as of the services behind it.
func publishedPorts(c container.Summary, service string) (ports []facts.Port) {
	for _, p := range c.Ports {
		if p.PublicPort == 0 {
			continue
		}
		port := facts.Port{Service: service, Target: p.PrivatePort, Protocol: p.Type, Address: netip.AddrPortFrom(p.IP, p.PublicPort).String()}
		if behind, number, forwarded := strings.Cut(c.Labels[facts.PortLabel(uint32(p.PrivatePort), p.Type)], ":"); forwarded {
			target, _ := strconv.ParseUint(number, 10, 16)
			port.Service, port.Target = behind, uint16(target)
		}
		ports = append(ports, port)
	}
	return ports
}
