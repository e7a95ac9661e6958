package engine

import (
	"archive/tar"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"path"
	"slices"
	"strings"
	"sync"

	"github.com/containerd/errdefs"
	"github.com/moby/moby/api/types/jsonstream"
	"github.com/moby/moby/client"
	"golang.org/x/sync/errgroup"

	"github.com/holdfast/holdfast/internal/facts"
	"github.com/holdfast/holdfast/internal/fault"
	"github.com/holdfast/holdfast/internal/seal"
)

// Image returns an image's facts, or nil if the engine does not have it.
func (e *Engine) Image(ctx context.Context, name string) (*facts.Image, error) {
	reply, err := e.raw.ImageInspect(ctx, name)
	if errdefs.IsInvalidArgument(err) {
		return nil, fault.Inputf("image %q: %w", name, err)
	} else if err != nil {
		return nil, gone(err)
	}
	image := &facts.Image{ID: reply.ID, Digests: reply.RepoDigests, Size: reply.Size, Env: map[string]string{}}
	// The containerd store gives every image a digest, also one that no registry has.
	if reply.Descriptor != nil && (reply.Identity == nil || len(reply.Identity.Pull) == 0) {
		image.Digests = nil
	}
	if config := reply.Config; config != nil {
		for target := range config.Volumes {
			image.Volumes = append(image.Volumes, path.Join("/", target))
		}
		slices.Sort(image.Volumes)
		image.Volumes = slices.Compact(image.Volumes)
		for _, variable := range config.Env {
			name, value, _ := strings.Cut(variable, "=")
			image.Env[name] = value
		}
		image.Entrypoint, image.Cmd = config.Entrypoint, config.Cmd
		image.Report, image.Durable = config.Labels[seal.Label], reportOf(config).Paths()
		image.Healthcheck = config.Healthcheck != nil && len(config.Healthcheck.Test) > 0 && config.Healthcheck.Test[0] != "NONE"
	}
	return image, nil
}

// Images returns the facts of several images, by name.
func (e *Engine) Images(ctx context.Context, names []string) (map[string]*facts.Image, error) {
	images := map[string]*facts.Image{}
	var mu sync.Mutex
	var group errgroup.Group
	group.SetLimit(8)
	for _, name := range names {
		group.Go(func() error {
			image, err := e.Image(ctx, name)
			mu.Lock()
			defer mu.Unlock()
			images[name] = image
			return err
		})
	}
	return images, group.Wait()
}

// lastStatus reads a progress stream to its end, where an error may be.
func lastStatus(stream io.ReadCloser, err error) (string, error) {
	if err != nil {
		return "", err
	}
	defer stream.Close()
	var status string
	for messages := json.NewDecoder(stream); ; {
		var m jsonstream.Message
		if err := messages.Decode(&m); errors.Is(err, io.EOF) {
			return status, nil
		} else if err != nil {
			return "", err
		} else if m.Error != nil {
			return "", m.Error
		}
		status = m.Status
	}
}

// ImportProgram makes an untagged image that holds one program, and returns its id.
func (e *Engine) ImportProgram(ctx context.Context, name string, program []byte) (string, error) {
	var layer bytes.Buffer
	w := tar.NewWriter(&layer)
	err := w.WriteHeader(&tar.Header{Name: name, Mode: 0o755, Size: int64(len(program))})
	if err == nil {
		_, err = w.Write(program)
	}
	if err := errors.Join(err, w.Close()); err != nil {
		return "", err
	}
	return lastStatus(e.raw.ImageImport(ctx, client.ImageImportSource{Source: &layer, SourceName: "-"}, "",
		client.ImageImportOptions{Changes: []string{"LABEL " + facts.LabelRole + "=agent"}}))
}

// Tag names an image.
func (e *Engine) Tag(ctx context.Context, id, name string) error {
	_, err := e.raw.ImageTag(ctx, client.ImageTagOptions{Source: id, Target: name})
	return err
}

// RemoveImage removes an image that no container uses.
func (e *Engine) RemoveImage(ctx context.Context, name string) error {
	_, err := e.raw.ImageRemove(ctx, name, client.ImageRemoveOptions{PruneChildren: true})
	return gone(err)
}

// OwnImages lists the ids of the agent's images, of every version.
func (e *Engine) OwnImages(ctx context.Context) ([]string, error) {
	reply, err := e.raw.ImageList(ctx, client.ImageListOptions{Filters: client.Filters{}.Add("label", facts.LabelRole+"=agent")})
	var ids []string
	for _, image := range reply.Items {
		ids = append(ids, image.ID)
	}
	return ids, err
}

// SaveImage streams an image as `docker save` does.
func (e *Engine) SaveImage(ctx context.Context, id string) (io.ReadCloser, error) {
	return e.raw.ImageSave(ctx, []string{id})
}

// LoadImage reads what SaveImage wrote.
func (e *Engine) LoadImage(ctx context.Context, saved io.Reader) error {
	_, err := lastStatus(e.raw.ImageLoad(ctx, saved, client.ImageLoadWithQuiet(true)))
	return err
}

// SendImage streams an image to another engine.
func (e *Engine) SendImage(ctx context.Context, id string, to *Engine) error {
	saved, err := e.SaveImage(ctx, id)
	if err != nil {
		return err
	}
	defer saved.Close()
	if err := to.LoadImage(ctx, saved); err != nil {
		return fmt.Errorf("copy image %.19s: %w", id, err)
	}
	if image, err := to.Image(ctx, id); err != nil || image != nil {
		return err
	}
	return fmt.Errorf("image %.19s has another id on %s; both engines must use the same kind of image store", id, to.Address())
}

// Pull fetches an image with the user's credentials for its registry.
func (e *Engine) Pull(ctx context.Context, name string) error {
	auth, err := e.RegistryAuth(name)
	if err == nil {
		_, err = lastStatus(e.raw.ImagePull(ctx, name, client.ImagePullOptions{RegistryAuth: auth}))
	}
	return err
}
