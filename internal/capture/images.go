package capture

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/holdfast/holdfast/internal/agent"
	"github.com/holdfast/holdfast/internal/plan"
	"github.com/holdfast/holdfast/internal/session"
	"github.com/holdfast/holdfast/internal/wire"
)

// ImagesOf lists the ids of the plans' images.
func ImagesOf(plans ...*plan.Plan) []string {
	ids := []string{}
	for _, p := range plans {
		for _, s := range cmp.Or(p, &plan.Plan{}).Services {
			if s.ImageID != "" && !slices.Contains(ids, s.ImageID) {
				ids = append(ids, s.ImageID)
			}
		}
	}
	return ids
}

// SaveImages copies into the vault those of the plans' images that no registry
// has, so that a rollback outlives a prune. A failure stops no deploy.
func SaveImages(ctx context.Context, s *session.Session, plans ...*plan.Plan) {
	if s.NoRestorePoint {
		return
	}
	catalog, unreadable := agent.Catalog.On(ctx, s.Vault.Client, s.Name)
	for _, id := range ImagesOf(plans...) {
		err := unreadable
		if err == nil && catalog.Images[id] == "" {
			err = saveImage(ctx, s, id)
		}
		if ctx.Err() != nil || session.Unsure(err) {
			return
		} else if errors.Is(err, wire.ErrNoSpace) {
			err = errors.New("the vault is short of space; the next `holdfast snapshot` tries again")
		}
		if err != nil {
			s.Report.Warn(fmt.Sprintf("image %.19s was not copied into the vault, so `docker image prune` can take it from a later rollback: %v", id, err))
		}
	}
}

func saveImage(ctx context.Context, s *session.Session, id string) error {
	image, err := s.Engine.Image(ctx, id)
	if image == nil || len(image.Digests) > 0 {
		return err
	}
	saved, err := s.Engine.SaveImage(ctx, id)
	if err != nil {
		return err
	}
	defer saved.Close()
	if err := agent.OpenImage.Do(ctx, s.Vault.Client, agent.Under(s.Lease, id)); err != nil {
		return err
	}
	const chunk = 1 << 20
	out := bufio.NewWriterSize(&upload{ctx: ctx, s: s, size: image.Size}, chunk)
	if _, err = io.Copy(out, saved); err == nil {
		err = out.Flush()
	}
	return cmp.Or(err, agent.Put.Do(context.WithoutCancel(ctx), s.Vault.Client, agent.Chunk{Abort: err != nil}))
}

// upload feeds the agent's open stream.
type upload struct {
	ctx        context.Context
	s          *session.Session
	sent, size int64
}

func (u *upload) Write(p []byte) (int, error) {
	u.sent += int64(len(p))
	u.s.Report.Progress("Saving an image", u.sent, u.size)
	return len(p), agent.Put.Do(u.ctx, u.s.Vault.Client, agent.Chunk{Data: p})
}
