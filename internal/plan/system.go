package plan

import (
	"slices"
	"strings"
)

// hostPaths belong to the host, however they are mounted.
var hostPaths = []string{
	"/", "/tmp", "/var/tmp", "/tmp/.X11-unix", "/run", "/var/run", "/var/log", "/lib/modules", "/usr/lib/modules", "/usr/src",
	"/etc", "/etc/localtime", "/etc/timezone", "/etc/hosts", "/etc/resolv.conf", "/etc/passwd", "/etc/group", "/etc/machine-id",
	"/var/lib/docker", "/var/lib/docker/volumes", "/var/lib/docker/containers",
}

// IsSystem reports whether a host path is a socket or part of the host itself.
func IsSystem(p string) bool {
	return IsSocket(p) || slices.Contains(hostPaths, p) || Within(p, "/proc", "/sys", "/dev", "/usr/share/zoneinfo")
}

// IsSocket reports whether a path is named as a socket is.
func IsSocket(p string) bool { return strings.HasSuffix(p, ".sock") || strings.HasSuffix(p, ".socket") }

// IsRuntime reports whether p lies in /run, and not on a disk mounted there.
func IsRuntime(p string) bool {
	return Within(p, "/run", "/var/run") && !Within(p, "/run/media", "/run/mount", "/run/desktop")
}
