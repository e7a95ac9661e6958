package engine

import (
	"context"

	"github.com/moby/moby/client"
)

// fenced is a client that checks the fence before each call that changes an
// app, whether Holdfast or the Compose SDK makes it.
type fenced struct {
	client.APIClient
	check func(context.Context) error
}

func checked[O, R any](ctx context.Context, f *fenced, call func(context.Context, O) (R, error), options O) (R, error) {
	if f.check != nil {
		if err := f.check(ctx); err != nil {
			var none R
			return none, err
		}
	}
	return call(ctx, options)
}

func checkedOn[O, R any](ctx context.Context, f *fenced, call func(context.Context, string, O) (R, error), id string, options O) (R, error) {
	return checked(ctx, f, func(ctx context.Context, o O) (R, error) { return call(ctx, id, o) }, options)
}

func (f *fenced) ContainerCreate(ctx context.Context, o client.ContainerCreateOptions) (client.ContainerCreateResult, error) {
	return checked(ctx, f, f.APIClient.ContainerCreate, o)
}

func (f *fenced) ContainerStart(ctx context.Context, id string, o client.ContainerStartOptions) (client.ContainerStartResult, error) {
	return checkedOn(ctx, f, f.APIClient.ContainerStart, id, o)
}

func (f *fenced) ContainerStop(ctx context.Context, id string, o client.ContainerStopOptions) (client.ContainerStopResult, error) {
	return checkedOn(ctx, f, f.APIClient.ContainerStop, id, o)
}

func (f *fenced) ContainerKill(ctx context.Context, id string, o client.ContainerKillOptions) (client.ContainerKillResult, error) {
	return checkedOn(ctx, f, f.APIClient.ContainerKill, id, o)
}

func (f *fenced) ContainerRestart(ctx context.Context, id string, o client.ContainerRestartOptions) (client.ContainerRestartResult, error) {
	return checkedOn(ctx, f, f.APIClient.ContainerRestart, id, o)
}

func (f *fenced) ContainerRemove(ctx context.Context, id string, o client.ContainerRemoveOptions) (client.ContainerRemoveResult, error) {
	return checkedOn(ctx, f, f.APIClient.ContainerRemove, id, o)
}

func (f *fenced) ContainerRename(ctx context.Context, id string, o client.ContainerRenameOptions) (client.ContainerRenameResult, error) {
	return checkedOn(ctx, f, f.APIClient.ContainerRename, id, o)
}

func (f *fenced) ContainerUnpause(ctx context.Context, id string, o client.ContainerUnpauseOptions) (client.ContainerUnpauseResult, error) {
	return checkedOn(ctx, f, f.APIClient.ContainerUnpause, id, o)
}

func (f *fenced) CopyToContainer(ctx context.Context, id string, o client.CopyToContainerOptions) (client.CopyToContainerResult, error) {
	return checkedOn(ctx, f, f.APIClient.CopyToContainer, id, o)
}

func (f *fenced) ExecCreate(ctx context.Context, id string, o client.ExecCreateOptions) (client.ExecCreateResult, error) {
	return checkedOn(ctx, f, f.APIClient.ExecCreate, id, o)
}

func (f *fenced) NetworkCreate(ctx context.Context, id string, o client.NetworkCreateOptions) (client.NetworkCreateResult, error) {
	return checkedOn(ctx, f, f.APIClient.NetworkCreate, id, o)
}

func (f *fenced) NetworkRemove(ctx context.Context, id string, o client.NetworkRemoveOptions) (client.NetworkRemoveResult, error) {
	return checkedOn(ctx, f, f.APIClient.NetworkRemove, id, o)
}

func (f *fenced) NetworkConnect(ctx context.Context, id string, o client.NetworkConnectOptions) (client.NetworkConnectResult, error) {
	return checkedOn(ctx, f, f.APIClient.NetworkConnect, id, o)
}

func (f *fenced) NetworkDisconnect(ctx context.Context, id string, o client.NetworkDisconnectOptions) (client.NetworkDisconnectResult, error) {
	return checkedOn(ctx, f, f.APIClient.NetworkDisconnect, id, o)
}

func (f *fenced) VolumeCreate(ctx context.Context, o client.VolumeCreateOptions) (client.VolumeCreateResult, error) {
	return checked(ctx, f, f.APIClient.VolumeCreate, o)
}

func (f *fenced) VolumeRemove(ctx context.Context, id string, o client.VolumeRemoveOptions) (client.VolumeRemoveResult, error) {
	return checkedOn(ctx, f, f.APIClient.VolumeRemove, id, o)
}
