package server

import (
	"context"
	"fmt"
	"os/signal"
	"slices"
	"syscall"

	"github.com/holdfast/holdfast/internal/mark"
)

// Keep does nothing until it is told to stop: the container's mounts are what
// pins the volumes. Given a path and a mark, it first checks that they agree,
// since holding on to the bare mount point of an absent disk would hide the
// disk when it comes.
func Keep(path, id string) error {
	if id != "" {
		if root, err := mark.Look(path); err != nil {
			return err
		} else if !slices.Contains(root.Marks, id) {
			return fmt.Errorf("the volume is not the enrolled one: found %s", root)
		}
	}
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM, syscall.SIGINT)
	defer stop()
	<-ctx.Done()
	return nil
}
