// Package host is Holdfast's presence on an engine's host: the agent's image,
// the vault, the workers that act there, and the keepers that stay.
package host

import (
	"cmp"
	"context"
	"errors"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/holdfast/holdfast/internal/engine"
	"github.com/holdfast/holdfast/internal/facts"
)

// The roles in facts.LabelRole.
const (
	RoleKeeper = "keeper"
	RoleWorker = "worker"
	RoleVault  = "vault"
	RoleGuard  = "guard"
)

// Options says where Holdfast's own things are.
type Options struct {
	// Agent is the agent's program. By default it lies beside this one.
	Agent string
	// Vault is a folder on the engine's host, in place of the default one.
	Vault string
	// Image, if set, is shared with other hosts on the engine, and its owner closes it.
	Image *Image
}

// Host is one engine's host, for the length of a command.
type Host struct {
	Engine *engine.Engine
	Info   engine.Info
	// Volumes and Containers are as of the last Refresh.
	Volumes    map[string]facts.Volume
	Containers []facts.Container
	// Remembered is where this client last saw the vault.
	Remembered string

	options Options
	program program
	// Version names the agent's image, by the program's content.
	Version string
	vault   site
	// near is set once this process is known to see the vault's own folder.
	near bool

	image *Image

	mu      sync.Mutex
	workers []*Worker
}

// Connect asks the engine who it is and what it has. It changes nothing.
func Connect(ctx context.Context, e *engine.Engine, options Options) (*Host, error) {
	h := &Host{Engine: e, options: options, image: cmp.Or(options.Image, &Image{})}
	var group errgroup.Group
	var unfit error
	group.Go(func() error { unfit = h.meet(ctx); return nil })
	group.Go(func() error { return h.Refresh(ctx) })
	if err := group.Wait(); unfit != nil || err != nil {
		return nil, cmp.Or(unfit, err)
	}
	return h, nil
}

// meet learns who the engine is, and loads the agent that fits it.
func (h *Host) meet(ctx context.Context) (err error) {
	if h.Info, err = h.Engine.Info(ctx); err != nil {
		return err
	}
	i := h.image
	i.load.Do(func() { i.program, i.unfit = loadProgram(h.options.Agent, h.Info.Arch) })
	h.program, h.Version = i.program, i.program.version
	return i.unfit
}

// Refresh lists the engine's volumes and containers again.
func (h *Host) Refresh(ctx context.Context) error {
	var group errgroup.Group
	group.Go(func() (err error) { h.Volumes, err = h.Engine.Volumes(ctx); return err })
	group.Go(func() (err error) { h.Containers, err = h.Engine.Containers(ctx); return err })
	return group.Wait()
}

// Program is the agent, which runs on this engine.
func (h *Host) Program() []byte { return h.program.content }

// Close ends the workers, and takes away what was only borrowed.
func (h *Host) Close(ctx context.Context) error {
	err := <-h.DismissAll()
	if h.options.Image == nil {
		err = errors.Join(err, h.image.Close(ctx, h.Engine))
	}
	return err
}
