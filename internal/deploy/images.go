package deploy

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/holdfast/holdfast/internal/agent"
	"github.com/holdfast/holdfast/internal/fault"
	"github.com/holdfast/holdfast/internal/plan"
	"github.com/holdfast/holdfast/internal/point"
	"github.com/holdfast/holdfast/internal/wire"
)

func imagesOf(plans ...*plan.Plan) []string {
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

// saveImages copies into the vault those of the plans' images that no registry
// has, so that a rollback outlives a prune. A failure stops no deploy.
func (s *session) saveImages(ctx context.Context, plans ...*plan.Plan) {
	if s.NoRestorePoint {
		return
	}
	catalog, unreadable := agent.Catalog.On(ctx, s.vault.Client, s.name)
	for _, id := range imagesOf(plans...) {
		err := unreadable
		if err == nil && catalog.Images[id] == "" {
			err = s.saveImage(ctx, id)
		}
		if ctx.Err() != nil || unsure(err) {
			return
		} else if errors.Is(err, wire.ErrNoSpace) {
			err = errors.New("the vault is short of space; the next `holdfast snapshot` tries again")
		}
		if err != nil {
			s.Report.Warn(fmt.Sprintf("image %.19s was not copied into the vault, so `docker image prune` can take it from a later rollback: %v", id, err))
		}
	}
}

func (s *session) saveImage(ctx context.Context, id string) error {
	image, err := s.engine.Image(ctx, id)
	if image == nil || len(image.Digests) > 0 {
		return err
	}
	saved, err := s.engine.SaveImage(ctx, id)
	if err != nil {
		return err
	}
	defer saved.Close()
	if err := agent.OpenImage.Do(ctx, s.vault.Client, agent.Under(s.lease, id)); err != nil {
		return err
	}
	const chunk = 1 << 20
	out := bufio.NewWriterSize(&upload{ctx: ctx, s: s, size: image.Size}, chunk)
	if _, err = io.Copy(out, saved); err == nil {
		err = out.Flush()
	}
	return cmp.Or(err, agent.Put.Do(context.WithoutCancel(ctx), s.vault.Client, agent.Chunk{Abort: err != nil}))
}

// upload feeds the agent's open stream.
type upload struct {
	ctx        context.Context
	s          *session
	sent, size int64
}

func (u *upload) Write(p []byte) (int, error) {
	u.sent += int64(len(p))
	u.s.Report.Progress("Saving an image", u.sent, u.size)
	return len(p), agent.Put.Do(u.ctx, u.s.vault.Client, agent.Chunk{Data: p})
}

// download reads one file of a snapshot.
type download struct {
	ctx  context.Context
	s    *session
	rest []byte
}

func (s *session) download(ctx context.Context, snapshot, path string) (io.Reader, error) {
	err := agent.OpenFile.Do(ctx, s.vault.Client, agent.Stored{Project: s.ownerName(), Snapshot: snapshot, Path: path})
	return &download{ctx: ctx, s: s}, err
}

func (d *download) Read(p []byte) (int, error) {
	if len(d.rest) == 0 {
		chunk, err := agent.Get.On(d.ctx, d.s.vault.Client, agent.None{})
		if d.rest = chunk.Data; len(d.rest) == 0 {
			return 0, cmp.Or(err, io.EOF)
		}
	}
	n := copy(p, d.rest)
	d.rest = d.rest[n:]
	return n, nil
}

func (s *session) readStored(ctx context.Context, snapshot, path string) ([]byte, error) {
	file, err := s.download(ctx, snapshot, path)
	if err != nil {
		return nil, err
	}
	return io.ReadAll(file)
}

// recoverImages brings back the images that a plan ran: from the vault, or by
// digest from their registry.
func (s *session) recoverImages(ctx context.Context, p *plan.Plan, catalog point.Catalog, digests map[string][]string) error {
	for _, service := range p.Services {
		id := service.ImageID
		if service.Image == "" {
			continue
		}
		present := func() bool {
			image, err := s.engine.Image(ctx, id)
			return id != "" && err == nil && image != nil
		}
		problem := errors.New("neither the vault nor a registry has it")
		if snapshot := catalog.Images[id]; snapshot != "" && !present() {
			s.Report.Say("Loading the image of " + service.Name + " from the vault")
			var saved io.Reader
			if saved, problem = s.download(ctx, snapshot, point.ImageFile); problem == nil {
				problem = s.engine.LoadImage(ctx, saved)
			}
		}
		for _, name := range digests[id] {
			if !present() {
				s.Report.Say("Pulling " + name)
				problem = s.engine.Pull(ctx, name)
			}
		}
		if !present() {
			return fault.Refuse(fault.Refusal{
				Code: fault.Missing, Subject: service.Image, Cause: fmt.Sprintf("the image that service %s ran is gone", service.Name),
				Expected: id, Found: fmt.Sprint(problem),
				WaysOut: []fault.WayOut{fault.Run("To bring back the data alone, for an image that you name in the file", "restore")},
			})
		}
	}
	return nil
}
