package lineage

import (
	"maps"
	"regexp"

	"github.com/compose-spec/compose-go/v2/types"
)

// watched matches the labels by which a tool with the Docker socket would treat a
// lineage's container as main's: to route to it, name it, update it or back it up.
var watched = regexp.MustCompile(`(?i)^(traefik|caddy|swag|nginx|homepage|ofelia|autoheal|wud|diun|sablier|pangolin|newt|dockflare|tailscale|kop|com\.df)([._-]|$)` +
	`|proxy|ingress|route|virtual[._-]?(host|port)|letsencrypt|cloudflare|dns|domain|watchtower|backup`)

// proxyVariables are those that nginx-proxy and its companions read from a container's settings.
var proxyVariables = []string{"VIRTUAL_HOST", "VIRTUAL_HOST_MULTIPORTS", "LETSENCRYPT_HOST"}

func (b *brancher) hideFromProxies(s *types.ServiceConfig) {
	before := len(s.Labels) + len(s.Environment)
	maps.DeleteFunc(s.Labels, func(key, _ string) bool { return watched.MatchString(key) })
	for _, name := range proxyVariables {
		delete(s.Environment, name)
	}
	if len(s.Labels)+len(s.Environment) < before && b.selected(s.Name) {
		b.note("the labels and variables that a reverse proxy, an updater or a backup tool goes by are left out")
	}
	hide(s)
}

// hide opts a service out of the tools that act on every container by default.
func hide(s *types.ServiceConfig) {
	s.Labels = s.Labels.Add("traefik.enable", "false").Add("com.centurylinklabs.watchtower.enable", "false")
}
