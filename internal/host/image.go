package host

import (
	"context"
	"sync"

	"github.com/holdfast/holdfast/internal/engine"
)

// Image is the agent's image on one engine, for the length of a command.
type Image struct {
	load    sync.Once
	program program
	unfit   error

	mu   sync.Mutex
	name string
	// borrowed is set if it was imported only for this command.
	borrowed bool
}

// Close takes the image away if it was only borrowed.
func (i *Image) Close(ctx context.Context, e *engine.Engine) error {
	if !i.borrowed {
		return nil
	}
	return e.RemoveImage(context.WithoutCancel(ctx), i.name)
}

// agentImage returns an image of the agent, importing one if the engine has none.
func (h *Host) agentImage(ctx context.Context) (string, error) {
	i := h.image
	i.mu.Lock()
	defer i.mu.Unlock()
	if i.name != "" {
		return i.name, nil
	}
	found, err := h.Engine.Image(ctx, h.Version)
	if found != nil {
		i.name = h.Version
	} else if err == nil {
		i.name, err = h.Engine.ImportProgram(context.WithoutCancel(ctx), agentName, h.program.content)
		i.borrowed = err == nil
	}
	return i.name, err
}

// Install keeps the agent's image on the engine, for containers that stay.
func (h *Host) Install(ctx context.Context) error {
	image, err := h.agentImage(ctx)
	if err != nil || image == h.Version {
		return err
	}
	h.image.mu.Lock()
	defer h.image.mu.Unlock()
	// Another client may have got there first.
	if found, err := h.Engine.Image(ctx, h.Version); err != nil || found != nil {
		return err
	}
	h.image.borrowed = false
	return h.Engine.Tag(ctx, image, h.Version)
}
