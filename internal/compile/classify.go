package compile

import (
	"path"
	"slices"
	"strings"

	"github.com/holdfast/holdfast/internal/plan"
)

// hostPaths belong to the host, however they are mounted.
var hostPaths = []string{
	"/", "/tmp", "/var/tmp", "/tmp/.X11-unix", "/run", "/var/run", "/var/log", "/lib/modules", "/usr/lib/modules", "/usr/src",
	"/etc", "/etc/localtime", "/etc/timezone", "/etc/hosts", "/etc/resolv.conf", "/etc/passwd", "/etc/group", "/etc/machine-id",
	"/var/lib/docker", "/var/lib/docker/volumes", "/var/lib/docker/containers",
}

func isSystem(p string) bool {
	socket := strings.HasSuffix(p, ".sock") || strings.HasSuffix(p, ".socket")
	return socket || slices.Contains(hostPaths, p) || plan.Within(p, "/proc", "/sys", "/dev", "/usr/share/zoneinfo")
}

// isRuntime reports whether p lies in /run, and not on a disk mounted there.
func isRuntime(p string) bool {
	return plan.Within(p, "/run", "/var/run") && !plan.Within(p, "/run/media", "/run/mount", "/run/desktop")
}

// clearedAtBoot reports whether a path is temporary by its place. A project
// that itself lives in /tmp is as temporary as its author meant it to be.
func (c *compiler) clearedAtBoot(p string) bool {
	return isRuntime(p) || plan.Within(p, "/tmp") && !plan.Within(c.Root, "/tmp")
}

func (c *compiler) bind(source string, mustExist bool) plan.Volume {
	p := path.Clean(source)
	v := plan.Volume{Source: plan.Bound(p), Origin: plan.Bind, Backing: p, MustExist: mustExist, Volatile: c.clearedAtBoot(p)}
	switch written := c.written[v.Source]; {
	case isSystem(p), isRuntime(p) && !written:
		v.Class = plan.System
	case !written:
		v.Class = plan.Input
	case isRuntime(p):
		v.Class = plan.Ephemeral
	case c.Tracked[p]:
		v.Class = plan.Code
	default:
		v.Class = plan.Data
	}
	return c.choose(v)
}

func (c *compiler) named(key string) plan.Volume {
	config := c.Project.Volumes[key]
	v := plan.Volume{Source: plan.Named(config.Name), Key: key, Origin: plan.Declared, Class: plan.Data}
	switch {
	case bool(config.External):
		v.Origin = plan.External
	case config.Name == c.plan.Owner.DerivedName(key) && !c.Declared[key]:
		v.Origin = plan.Derived
	}
	if v.Origin != plan.External {
		v.Options = plan.OptionsDigest(config.Driver, config.DriverOpts)
		v.Backing = plan.BoundDevice(config.DriverOpts)
		v.Volatile = v.Backing != "" && c.clearedAtBoot(v.Backing)
	}
	if kind := config.DriverOpts["type"]; kind == "tmpfs" || kind == "ramfs" {
		v.Class, v.Volatile = plan.Ephemeral, true
	} else if !c.written[v.Source] {
		v.Class = plan.Input
	}
	return c.choose(v)
}

func (c *compiler) choose(v plan.Volume) plan.Volume {
	chosen := c.choices[v.Source]
	v.Shared = chosen.Shared
	if chosen.Class != "" {
		v.Class, v.Chosen = chosen.Class, true
	}
	return v
}
