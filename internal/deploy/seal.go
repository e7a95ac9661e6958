package deploy

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/holdfast/holdfast/internal/decide"
	"github.com/holdfast/holdfast/internal/engine"
	"github.com/holdfast/holdfast/internal/facts"
	"github.com/holdfast/holdfast/internal/fault"
	"github.com/holdfast/holdfast/internal/mark"
	"github.com/holdfast/holdfast/internal/plan"
	"github.com/holdfast/holdfast/internal/receipt"
	"github.com/holdfast/holdfast/internal/seal"
	"github.com/holdfast/holdfast/internal/session"
)

// SealOptions are the arguments of `seal`.
type SealOptions struct {
	Service, Tag string
	// Build and Pull are as in engine.Selection.
	Build bool
	Pull  string
}

// Seal makes an image of a service that carries its storage contract. It reads
// no ledger, and leaves the project as it is.
func Seal(ctx context.Context, o session.Options, what SealOptions) (*receipt.Receipt, error) {
	return run(ctx, o, "seal", func(s *command) error {
		tag, err := engine.FullTag(what.Tag)
		if err != nil {
			return err
		}
		written, overlay, err := s.openForSeal(ctx, what)
		if err != nil {
			return err
		}
		base := s.Compiled.Service(what.Service).ImageID
		report, err := s.reportOn(ctx, what.Service, written)
		if err != nil {
			return err
		}
		text, err := report.Encode()
		if err != nil {
			return fault.As(fault.ErrInput, err)
		}
		sealing := engine.Sealing{Base: base, Tag: tag, Overlay: overlay, Report: text, Guard: s.Host.Program(), Arch: s.Host.Info.Arch}
		if err := s.Engine.Seal(ctx, sealing); err != nil {
			return fmt.Errorf("make the image: %w", err)
		}
		image, err := s.Engine.Image(ctx, tag)
		if image == nil {
			return cmp.Or(err, fmt.Errorf("image %s was made, and is gone", tag))
		}
		s.Out.Project, s.Out.Sealed = s.Name, &receipt.Sealed{Image: tag, ImageID: image.ID, Report: report}
		return nil
	})
}

// openForSeal compiles the one service with its image. A command that cannot
// travel is found before any pull or build.
func (s *command) openForSeal(ctx context.Context, what SealOptions) (written *engine.Written, overlay engine.Overlay, err error) {
	go s.Reach() //nolint:errcheck // connect takes the result
	selection := engine.Selection{Services: []string{what.Service}, NoDeps: true, Scale: map[string]int{what.Service: 1}, Build: what.Build, Pull: what.Pull}
	if s.Project, err = s.Engine.Load(ctx, s.Files, selection); err != nil {
		return nil, overlay, err
	}
	s.Name = s.Project.Name()
	if written, err = s.Project.Written(ctx); err != nil {
		return nil, overlay, err
	}
	if overlay, err = written.Overlay(what.Service); err != nil {
		return nil, overlay, err
	}
	return written, overlay, s.fetchImageOf(ctx, what.Service)
}

func (s *command) fetchImageOf(ctx context.Context, service string) error {
	if err := s.Connect(ctx); err != nil {
		return err
	}
	if err := s.Compile(ctx); err != nil {
		return err
	}
	if planned := s.Compiled.Service(service); planned.Image == "" {
		return fault.Inputf("service %s is run by a provider, and has no image to seal", service)
	} else if planned.ImageID != "" && !s.Project.Refreshes() {
		return nil
	}
	if err := s.Engine.Fetch(ctx, s.Project); err != nil {
		return fmt.Errorf("pull and build: %w", err)
	}
	if err := s.Compile(ctx); err != nil {
		return err
	} else if planned := s.Compiled.Service(service); planned.ImageID == "" {
		return fmt.Errorf("service %s: the engine has no image %s, and it may not be pulled or built", service, planned.Image)
	}
	return nil
}

func (s *command) reportOn(ctx context.Context, service string, written *engine.Written) (seal.Report, error) {
	planned := s.Compiled.Service(service)
	in := seal.Input{Plan: s.Compiled, Service: service, Written: written}
	image, err := s.Engine.Image(ctx, planned.ImageID)
	if err != nil {
		return seal.Report{}, err
	} else if image != nil && image.Report != "" {
		if in.Earlier, err = seal.Parse([]byte(image.Report)); err != nil {
			return seal.Report{}, unusable(planned.Image, err)
		}
	}
	if in.Files, err = s.boundFiles(ctx, planned); err != nil {
		return seal.Report{}, err
	}
	report, notes, err := seal.Make(in)
	if err != nil {
		return report, fault.Inputf("service %s: %w", service, err)
	}
	for _, note := range slices.Concat(notes, s.Project.LeftBehind(service)) {
		s.Note("%s", note)
	}
	return report, nil
}

func unusable(image string, err error) error {
	return fault.Inputf("the report in image %s cannot be used: %w", image, err)
}

// boundFiles finds the writable binds that are not folders, on the engine's host.
func (s *command) boundFiles(ctx context.Context, service *plan.Service) (map[plan.Source]bool, error) {
	binds := decide.Filter(service.Mounts, func(m plan.Mount) bool {
		return m.Source.Kind == plan.KindBind && !m.ReadOnly && s.Compiled.Volume(m.Source).Class.Durable()
	})
	if len(binds) == 0 {
		return nil, nil
	}
	questions := make([]facts.Question, len(binds))
	for i, m := range binds {
		questions[i].Place.Source = m.Source
	}
	surveys, err := s.Host.Survey(ctx, session.Merge(questions))
	if err != nil {
		return nil, err
	}
	files := map[plan.Source]bool{}
	for _, m := range binds {
		seen := surveys[plan.Place{Source: m.Source}]
		files[m.Source] = seen.Presence == facts.Present && seen.Root.Type != mark.Folder
		if files[m.Source] && seen.Content.Database != "" {
			return nil, fault.Refuse(fault.Refusal{
				Code: fault.SingleFile, Subject: m.Source.Name,
				Cause:    fmt.Sprintf("%s is a %s database mounted as a single file, and a sealed image can ask only for folders", m.Source.Name, seen.Content.Database),
				Expected: "a mount of the whole folder", Found: "a mount of the file at " + m.Target,
				WaysOut: []fault.WayOut{decide.MountFolder(service.Name, m.Source.Name, m.Target)},
			})
		}
	}
	return files, nil
}
