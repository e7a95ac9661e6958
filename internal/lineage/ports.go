package lineage

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/compose-spec/compose-go/v2/types"

	"github.com/holdfast/holdfast/internal/facts"
)

// The services that Holdfast adds to a lineage. Both are the agent, forwarding ports.
const (
	// hostService has the network namespace that stands in for the host's.
	hostService = "holdfast-host"
	// portsService leads from the host into networks that have no route out, on which Docker publishes nothing.
	portsService = "holdfast-ports"

	firstForwarded = 20000
)

// IsHelper reports whether a service is one of those.
func IsHelper(service string) bool { return service == hostService || service == portsService }

func (b *brancher) helper(name string) types.ServiceConfig {
	s := types.ServiceConfig{Name: name, Restart: types.RestartPolicyUnlessStopped}
	s.Image, s.PullPolicy, s.Entrypoint = b.Helper, types.PullPolicyNever, types.ShellCommand{b.Program, "forward"}
	s.ReadOnly, s.CapDrop, s.CapAdd, s.SecurityOpt = true, []string{"ALL"}, []string{"NET_BIND_SERVICE"}, []string{"no-new-privileges"}
	s.Sysctls = types.Mapping{"net.ipv4.ip_forward": "0"}
	hide(&s)
	return s
}

func protocolOf(port types.ServicePortConfig) string { return cmp.Or(port.Protocol, "tcp") }

// forward has a helper pass what arrives at one of its addresses on to a service's port.
func forward(helper *types.ServiceConfig, listen, service string, port types.ServicePortConfig) {
	helper.Command = append(helper.Command, fmt.Sprintf("%s=%s=%s:%d", protocolOf(port), listen, service, port.Target))
}

// standsFor records which service is behind one of a helper's ports.
func standsFor(helper *types.ServiceConfig, own types.ServicePortConfig, service string, target uint32) {
	helper.Labels = helper.Labels.Add(facts.PortLabel(own.Target, protocolOf(own)), fmt.Sprintf("%s:%d", service, target))
}

// replaceHost puts the services that use the host's network into one namespace
// of their own. There they find each other, and the published ports, on localhost.
func (b *brancher) replaceHost() {
	var guests []string
	for _, name := range slices.Sorted(maps.Keys(b.services)) {
		if b.services[name].NetworkMode == "host" {
			guests = append(guests, name)
		}
	}
	if len(guests) == 0 {
		return
	}
	host := b.helper(hostService)
	join(&host, defaultNetwork)
	names := slices.Clone(guests)
	b.each(func(s *types.ServiceConfig) {
		if s.NetworkMode == "host" {
			b.moveIn(s, &host)
		} else {
			names = append(names, b.connect(s, &host)...)
		}
	})
	b.alias(&host, names...)
	if b.services[hostService] = host; !slices.ContainsFunc(guests, b.selected) {
		b.model().DisabledServices[hostService] = host
	}
}

// moveIn hands the settings of a service's network to the namespace that it joins.
func (b *brancher) moveIn(s, host *types.ServiceConfig) {
	b.noteOn(s, "has a private network in place of the host's; of its ports, those under ports: or expose: are published")
	ports := s.Ports
	for _, text := range s.Expose {
		number, protocol, _ := strings.Cut(text, "/")
		if target, err := strconv.ParseUint(number, 10, 16); err == nil {
			ports = append(ports, types.ServicePortConfig{Target: uint32(target), Protocol: protocol})
		}
	}
	for _, port := range ports {
		host.Ports = append(host.Ports, port)
		standsFor(host, port, s.Name, port.Target)
	}
	host.Hostname, host.DNS = cmp.Or(host.Hostname, s.Hostname), append(host.DNS, s.DNS...)
	if host.ExtraHosts == nil {
		host.ExtraHosts = types.HostsList{}
	}
	maps.Copy(host.ExtraHosts, s.ExtraHosts)
	s.Ports, s.Expose, s.Hostname, s.DomainName, s.DNS, s.ExtraHosts = nil, nil, "", "", nil, nil
	s.NetworkMode = b.refer(s, hostService, types.ServicePrefix)
}

// connect lets a service and the stand-in reach each other as it and the host
// did. It returns the names by which the service knew the host.
func (b *brancher) connect(s, host *types.ServiceConfig) (names []string) {
	network := b.ownNetworkOf(s)
	if network == "" {
		return nil
	}
	join(host, network)
	for _, port := range s.Ports {
		if _, err := strconv.Atoi(port.Published); err == nil && !slices.ContainsFunc(host.Command, func(route string) bool {
			return strings.HasPrefix(route, protocolOf(port)+"=:"+port.Published+"=")
		}) {
			forward(host, ":"+port.Published, s.Name, port)
		}
	}
	for name, addresses := range s.ExtraHosts {
		if slices.Contains(addresses, "host-gateway") {
			names = append(names, name)
			delete(s.ExtraHosts, name)
		}
	}
	return names
}

// ownNetworkOf returns one of the lineage's own networks that a service is on, or "".
func (b *brancher) ownNetworkOf(s *types.ServiceConfig) string {
	for _, key := range slices.Sorted(maps.Keys(s.Networks)) {
		if !b.model().Networks[key].External {
			return key
		}
	}
	return ""
}

// onLoopback has Docker choose a free port on the loopback address.
func onLoopback(target uint32, protocol string) types.ServicePortConfig {
	return types.ServicePortConfig{Mode: "ingress", HostIP: "127.0.0.1", Target: target, Protocol: protocol}
}

func (b *brancher) publishPorts() {
	door := b.helper(portsService)
	b.each(func(s *types.ServiceConfig) {
		var ports []types.ServicePortConfig
		for _, port := range s.Ports {
			if !slices.ContainsFunc(ports, func(p types.ServicePortConfig) bool { return p.Target == port.Target && p.Protocol == protocolOf(port) }) {
				ports = append(ports, onLoopback(port.Target, protocolOf(port)))
			}
		}
		network := b.ownNetworkOf(s)
		if s.Ports = ports; !b.sealed() || network == "" || len(ports) == 0 {
			return
		}
		join(&door, network)
		for _, port := range ports {
			own := onLoopback(uint32(firstForwarded+len(door.Ports)), port.Protocol)
			door.Ports = append(door.Ports, own)
			forward(&door, fmt.Sprintf(":%d", own.Target), s.Name, port)
			behind, _, _ := strings.Cut(s.Labels[facts.PortLabel(port.Target, port.Protocol)], ":")
			standsFor(&door, own, cmp.Or(behind, s.Name), port.Target)
		}
		s.Ports = nil
	})
	if len(door.Ports) > 0 {
		b.model().Networks[portsService] = types.NetworkConfig{Name: b.Name + "_" + portsService}
		join(&door, portsService)
		b.services[portsService] = door
	}
}
