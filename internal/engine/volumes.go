package engine

import (
	"context"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/containerd/errdefs"
	"github.com/docker/compose/v5/pkg/api"
	"github.com/moby/moby/api/types/mount"
	"github.com/moby/moby/api/types/volume"
	"github.com/moby/moby/client"

	"github.com/holdfast/holdfast/internal/facts"
	"github.com/holdfast/holdfast/internal/plan"
)

// noQuota is an option that does nothing, except that every prune passes over
// a local volume that has options. It holds even when the keeper is gone.
var noQuota = map[string]string{"size": "0"}

// MustExist makes a mount fail if its volume is missing: the engine would
// create it, and the local driver rejects the option.
func MustExist() *mount.VolumeOptions {
	return &mount.VolumeOptions{NoCopy: true, DriverConfig: &mount.Driver{Options: map[string]string{"must-exist": "1"}}}
}

// madeUp reports whether a name is of the kind that Docker gives anonymous volumes.
func madeUp(name string) bool { return len(name) == 64 && strings.Trim(name, "0123456789abcdef") == "" }

// VolumeSpec is a volume to create.
type VolumeSpec struct {
	Name    string
	Driver  string
	Options map[string]string
	Labels  map[string]string
	// Prunable leaves a plain volume open to prunes.
	Prunable bool
}

func describeVolume(v volume.Volume) facts.Volume {
	options := v.Options
	if maps.Equal(options, noQuota) {
		options = nil
	}
	created, _ := time.Parse(time.RFC3339, v.CreatedAt)
	return facts.Volume{
		Name: v.Name, Nonce: v.Labels[facts.LabelNonce], Role: v.Labels[facts.LabelRole], Created: created,
		Options: plan.OptionsDigest(v.Driver, options), Device: plan.BoundDevice(options),
		Project: v.Labels[api.ProjectLabel], Key: v.Labels[api.VolumeLabel], Anonymous: madeUp(v.Name),
	}
}

// Volumes returns all of the engine's volumes, by name.
func (e *Engine) Volumes(ctx context.Context) (map[string]facts.Volume, error) {
	reply, err := e.pools.volumes.share(ctx, func() (client.VolumeListResult, error) { return e.raw.VolumeList(ctx, client.VolumeListOptions{}) })
	volumes := make(map[string]facts.Volume, len(reply.Items))
	for _, v := range reply.Items {
		volumes[v.Name] = describeVolume(v)
	}
	return volumes, err
}

// CreateVolume returns the volume in the engine's reply, which is an older one
// if the name was taken.
func (e *Engine) CreateVolume(ctx context.Context, spec VolumeSpec) (facts.Volume, error) {
	if plan.OptionsDigest(spec.Driver, spec.Options) == "" && !spec.Prunable {
		spec.Options = noQuota
	}
	reply, err := e.api.VolumeCreate(ctx, client.VolumeCreateOptions{Name: spec.Name, Driver: spec.Driver, DriverOpts: spec.Options, Labels: spec.Labels})
	return describeVolume(reply.Volume), err
}

// RemoveVolume deletes a volume. It gives a passing user, such as another
// client's status, a moment to let go.
func (e *Engine) RemoveVolume(ctx context.Context, name string) error {
	const tries, pause = 50, 100 * time.Millisecond
	for try := 1; ; try++ {
		_, err := e.api.VolumeRemove(ctx, name, client.VolumeRemoveOptions{})
		if !errdefs.IsConflict(err) || try == tries {
			return gone(err)
		}
		if time.Sleep(pause); try == tries/10 {
			if err := e.removeLeftovers(ctx, name); err != nil {
				return err
			}
		}
	}
}

// removeLeftovers removes the helpers on a volume that a killed client created
// and never started, and the ended tasks that Swarm keeps for its history. A keeper has an owner, and stays.
func (e *Engine) removeLeftovers(ctx context.Context, volume string) error {
	users, err := e.list(ctx, client.Filters{}.Add("volume", volume))
	if err != nil {
		return err
	}
	return e.Remove(ctx, slices.DeleteFunc(users, func(c facts.Container) bool {
		unstarted, ended := c.Fresh && c.Role != "" && c.Owner == "", c.Task.Stack != "" && !c.Running
		return !unstarted && !ended
	}))
}
