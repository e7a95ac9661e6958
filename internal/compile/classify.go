package compile

import (
	"cmp"
	"path"

	"github.com/holdfast/holdfast/internal/plan"
)

// clearedAtBoot reports whether a path is temporary by its place. A project
// that itself lives in /tmp is as temporary as its author meant it to be.
func (c *compiler) clearedAtBoot(p string) bool {
	return plan.IsRuntime(p) || plan.Within(p, "/tmp") && !plan.Within(cmp.Or(c.Folder, c.Root), "/tmp")
}

func (c *compiler) bind(source string, mustExist bool) plan.Volume {
	p := path.Clean(source)
	v := plan.Volume{Source: plan.Bound(p), Origin: plan.Bind, Backing: p, MustExist: mustExist, Volatile: c.clearedAtBoot(p)}
	switch written := c.written[v.Source]; {
	case plan.IsSystem(p), plan.IsRuntime(p) && !written:
		v.Class = plan.System
	case !written:
		v.Class = plan.Input
	case plan.IsRuntime(p):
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
