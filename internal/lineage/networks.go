package lineage

import (
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/compose-spec/compose-go/v2/types"
)

const (
	defaultNetwork = "default"
	mtuOption      = "com.docker.network.driver.mtu"
	// With no address on the bridge, not even the host's own services can be reached.
	noHostOption = "com.docker.network.bridge.inhibit_ipv4"
)

func (b *brancher) sealed() bool { return b.cloned() && !b.Allow.Egress }

// ownNetwork is a plain bridge with an address range of Docker's choosing.
func (b *brancher) ownNetwork(key string, like types.NetworkConfig) types.NetworkConfig {
	n := types.NetworkConfig{Name: b.Name + "_" + key, Internal: like.Internal || b.sealed(), DriverOpts: types.Options{}}
	if mtu, set := like.DriverOpts[mtuOption]; set {
		n.DriverOpts[mtuOption] = mtu
	}
	if b.sealed() {
		n.DriverOpts[noHostOption] = "true"
	} else if len(like.Ipam.Config) == 0 {
		n.EnableIPv6 = like.EnableIPv6
	}
	return n
}

func (b *brancher) separateNetworks() {
	p := b.model()
	if p.Networks == nil {
		p.Networks = types.Networks{}
	}
	for _, key := range p.NetworkNames() {
		n := p.Networks[key]
		if bool(n.External) && b.Allow.Networks {
			continue
		} else if n.External {
			b.note("the external network %s is replaced by a private one; --allow-external-networks joins it", n.Name)
		}
		p.Networks[key] = b.ownNetwork(key, n)
	}
	if _, there := p.Networks[defaultNetwork]; !there {
		p.Networks[defaultNetwork] = b.ownNetwork(defaultNetwork, types.NetworkConfig{})
	}
	if b.sealed() {
		b.note("the clone has no route out, so that it sends no mail and calls no outside service; --allow-egress gives it one")
	}
	fixed := map[string]string{}
	b.each(func(s *types.ServiceConfig) { b.releaseAddresses(s, fixed) })
	if len(fixed) > 0 {
		b.note("fixed subnets and addresses are main's; where a setting had a service's address, it has the service's name")
		b.renameAddresses(fixed)
	}
}

// releaseAddresses gives up a service's fixed addresses, and notes whose they were.
func (b *brancher) releaseAddresses(s *types.ServiceConfig, fixed map[string]string) {
	s.MacAddress = ""
	for key, joined := range s.Networks {
		if joined == nil {
			continue
		}
		for _, address := range []string{joined.Ipv4Address, joined.Ipv6Address} {
			if address != "" {
				fixed[address] = s.Name
			}
		}
		joined.Ipv4Address, joined.Ipv6Address, joined.MacAddress, joined.LinkLocalIPs = "", "", "", nil
		if b.model().Networks[key].External {
			joined.Aliases = nil // main answers to them there
		}
	}
}

// wholeIPv4 also matches a prefix length, so that a range is not taken for an address.
var wholeIPv4 = regexp.MustCompile(`\b\d+(\.\d+){3}(/\d+\b)?`)

func (b *brancher) renameAddresses(fixed map[string]string) {
	rename := func(text string) string {
		return wholeIPv4.ReplaceAllStringFunc(text, func(address string) string {
			if service, known := fixed[address]; known {
				return service
			}
			return address
		})
	}
	aliases := map[string][]string{}
	b.each(func(s *types.ServiceConfig) {
		for name, value := range s.Environment {
			if value != nil {
				s.Environment[name] = new(rename(*value))
			}
		}
		for i := range s.Command {
			s.Command[i] = rename(s.Command[i])
		}
		s.DNS = slices.DeleteFunc(s.DNS, func(address string) bool { return fixed[address] != "" })
		for _, host := range slices.Sorted(maps.Keys(s.ExtraHosts)) {
			if i := slices.IndexFunc(s.ExtraHosts[host], func(address string) bool { return fixed[address] != "" }); i >= 0 {
				service := fixed[s.ExtraHosts[host][i]]
				aliases[service] = append(aliases[service], host)
				delete(s.ExtraHosts, host)
			}
		}
	})
	b.each(func(s *types.ServiceConfig) { b.alias(s, aliases[s.Name]...) })
}

// alias makes a service answer to more names, on the lineage's own networks.
func (b *brancher) alias(s *types.ServiceConfig, names ...string) {
	for key, joined := range s.Networks {
		if len(names) == 0 || b.model().Networks[key].External {
			continue
		} else if joined == nil {
			joined = &types.ServiceNetworkConfig{}
		}
		joined.Aliases = slices.Compact(slices.Sorted(slices.Values(slices.Concat(joined.Aliases, names))))
		s.Networks[key] = joined
	}
}

func join(s *types.ServiceConfig, network string) {
	if s.Networks == nil {
		s.Networks = map[string]*types.ServiceNetworkConfig{}
	}
	if _, joined := s.Networks[network]; !joined {
		s.Networks[network] = nil
	}
}

// separateReferences points what names a container at the lineage's own.
func (b *brancher) separateReferences(s *types.ServiceConfig) {
	mode := s.NetworkMode
	s.NetworkMode, s.Pid, s.Ipc = b.namespace(s, mode), b.namespace(s, s.Pid), b.namespace(s, s.Ipc)
	named := mode != "" && mode != "host" && mode != "none" && !strings.Contains(mode, ":")
	if mode != "" && s.NetworkMode == "" || named && (mode == "bridge" || mode == "default" || !b.Allow.Networks) {
		s.NetworkMode = ""
		join(s, defaultNetwork)
	}
	s.VolumesFrom = b.lenders(s)
	s.ExternalLinks = slices.DeleteFunc(s.ExternalLinks, func(link string) bool {
		name, alias, renamed := strings.Cut(link, ":")
		if service := b.named[name]; service != "" && renamed {
			s.Links = append(s.Links, service+":"+alias)
		}
		return b.named[name] != "" || !b.Allow.Networks
	})
	b.alias(s, mainName(b.Input.Project.Name, *s))
	s.ContainerName = ""
}

// namespace returns the lineage's form of a network_mode, pid or ipc.
func (b *brancher) namespace(s *types.ServiceConfig, mode string) string {
	name, isContainer := strings.CutPrefix(mode, types.ContainerPrefix)
	switch service := b.named[name]; {
	case !isContainer, service == "" && b.Allow.Networks:
		return mode
	case service == "":
		b.noteOn(s, "does not join container %s, which is not the project's; --allow-external-networks lets it", name)
		return ""
	default:
		return b.refer(s, service, types.ServicePrefix)
	}
}

// refer names another of the lineage's services, and has s wait for it.
func (b *brancher) refer(s *types.ServiceConfig, service, prefix string) string {
	if !b.selected(service) {
		return types.ContainerPrefix + b.Name + "-" + service + "-1"
	}
	if s.DependsOn == nil {
		s.DependsOn = types.DependsOnConfig{}
	}
	if _, waits := s.DependsOn[service]; !waits {
		s.DependsOn[service] = types.ServiceDependency{Condition: types.ServiceConditionStarted, Required: true, Restart: true}
	}
	return prefix + service
}

func (b *brancher) lenders(s *types.ServiceConfig) (kept []string) {
	for _, from := range s.VolumesFrom {
		rest, isContainer := strings.CutPrefix(from, types.ContainerPrefix)
		name, _, _ := strings.Cut(rest, ":")
		switch service := b.named[name]; {
		case !isContainer, service == "" && b.Allow.Volumes:
			kept = append(kept, from)
		case service == "":
			b.noteOn(s, "does not have the volumes of container %s; --allow-declared-volumes shares them", name)
		default:
			kept = append(kept, b.refer(s, service, "")+rest[len(name):])
		}
	}
	return kept
}
