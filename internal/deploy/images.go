package deploy

import (
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/holdfast/holdfast/internal/fault"
	"github.com/holdfast/holdfast/internal/plan"
	"github.com/holdfast/holdfast/internal/point"
)

// recoverImages brings back the images that a plan ran: from the vault, or by
// digest from their registry.
func (s *command) recoverImages(ctx context.Context, p *plan.Plan, catalog point.Catalog, digests map[string][]string) error {
	for _, service := range p.Services {
		id := service.ImageID
		if service.Image == "" {
			continue
		}
		present := func() bool {
			image, err := s.Engine.Image(ctx, id)
			return id != "" && err == nil && image != nil
		}
		problem := errors.New("neither the vault nor a registry has it")
		if snapshot := catalog.Images[id]; snapshot != "" && !present() {
			s.Report.Say("Loading the image of " + service.Name + " from the vault")
			var saved io.Reader
			if saved, problem = s.Download(ctx, snapshot, point.ImageFile); problem == nil {
				problem = s.Engine.LoadImage(ctx, saved)
			}
		}
		for _, name := range digests[id] {
			if !present() {
				s.Report.Say("Pulling " + name)
				problem = s.Engine.Pull(ctx, name)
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
