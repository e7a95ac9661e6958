package deploy

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/holdfast/holdfast/internal/decide"
	"github.com/holdfast/holdfast/internal/engine"
	"github.com/holdfast/holdfast/internal/fault"
	"github.com/holdfast/holdfast/internal/receipt"
	"github.com/holdfast/holdfast/internal/seal"
	"github.com/holdfast/holdfast/internal/session"
)

// RunOptions are the arguments of `run`. The project's name is in Options.Files.
type RunOptions struct {
	// Image is empty to deploy again what the project last ran.
	Image string
	// Named is set if the user gave the project's name.
	Named bool
	engine.Settings
	// Up has what `run` shares with `up`. Of its selection only Pull counts.
	Up UpOptions
	// Adopt, Answers, From and To do the work of `adopt` and `mv`, which read Compose files.
	Adopt bool
	Answers
	From, To string
}

// Run deploys a sealed image, with no Compose file.
func Run(ctx context.Context, o session.Options, what RunOptions) (*receipt.Receipt, error) {
	return run(ctx, o, "run", func(s *command) error {
		s.SealedRoot = seal.Root(s.Files.Name)
		if err := s.chooseClone(what.Up); err != nil {
			return err
		}
		images, err := s.openSealed(ctx, what)
		if err != nil {
			return err
		}
		if err := cmp.Or(decide.OtherKind(s.World, s.Folder()).Err(), s.checkRepository(what)); err != nil {
			return err
		}
		if what.Adopt {
			r := s.rolloutOfFiles(UpOptions{})
			r.power, r.intent.Adopt = decide.TakeOver, true
			if err := r.adopt(ctx); err != nil {
				return err
			}
			s.Out.WaysOut = nil // the deploy that adoption asks for comes next
		}
		if s.Images = images; images != nil || what.Adopt {
			if err := s.Compile(ctx); err != nil {
				return err
			}
		}
		r := s.rolloutOfFiles(what.Up)
		r.intent.Accept, r.intent.Also, r.intent.From, r.intent.To = what.Accept, what.Carry, what.From, what.To
		if err := r.checkNames(); err != nil {
			return err
		}
		return r.deploy(ctx, what.Up)
	})
}

// openSealed opens the project of an image, or the one that was last deployed.
// For the latter it returns the image that ran, by name, since its tag may have moved.
func (s *command) openSealed(ctx context.Context, what RunOptions) (images map[string]string, err error) {
	go s.Reach() //nolint:errcheck // connect takes the result
	var project *engine.Project
	if what.Image != "" {
		project, err = s.projectOfImage(ctx, what.Image, what.Up.Pull)
	} else if project, err = s.lastRun(ctx); err == nil {
		ran := s.Book().Plan.Service(seal.Service)
		images = map[string]string{ran.Image: ran.ImageID}
	}
	if err != nil {
		return nil, err
	}
	if err := project.Configure(ctx, what.Settings); err != nil {
		return nil, err
	}
	return images, s.OpenProject(ctx, project)
}

// openToPlan is openToDeploy, or for a sealed image's project what `run` opens when it is given no image.
func (s *command) openToPlan(ctx context.Context, up *UpOptions) error {
	err := s.openToDeploy(ctx, up)
	switch {
	case s.Files.Name == "" || s.Lineage != "":
		return err
	case errors.Is(err, fault.ErrInput):
		_ = s.Find(ctx) // err says why there are no files
	case err == nil:
		s.MeansSealed()
	}
	if s.SealedRoot == "" {
		return err
	}
	if s.Images, err = s.openSealed(ctx, RunOptions{}); err != nil {
		return err
	}
	return s.Compile(ctx)
}

func (s *command) projectOfImage(ctx context.Context, name, pull string) (*engine.Project, error) {
	if _, err := s.Reach(); err != nil {
		return nil, err
	}
	image, err := s.Engine.Image(ctx, name)
	if err == nil && (pull == "always" || image == nil && pull != "never") {
		s.Report.Say("Pulling " + name)
		if err := s.Engine.Pull(ctx, name); err != nil {
			return nil, fmt.Errorf("pull %s: %w", name, err)
		}
		image, err = s.Engine.Image(ctx, name)
	}
	if image == nil {
		return nil, cmp.Or(err, fmt.Errorf("the engine has no image %s, and it may not be pulled", name))
	} else if image.Report == "" {
		return nil, fault.Inputf("image %s is not sealed; `holdfast seal SERVICE --tag TAG` makes one that is", name)
	}
	report, err := seal.Parse([]byte(image.Report))
	if err != nil {
		return nil, unusable(name, err)
	}
	return engine.SealedProject(s.Files.Name, name, report), nil
}

// lastRun returns the project of the current generation.
func (s *command) lastRun(ctx context.Context) (*engine.Project, error) {
	if s.Name = s.Files.Name; s.Lineage != "" {
		return nil, fault.Inputf("outside main, name the image, with its flags")
	}
	if err := s.Connect(ctx); err != nil {
		return nil, err
	}
	if err := s.Look(ctx, nil); err != nil {
		return nil, err
	}
	current := s.Book().Current()
	if current == nil || !seal.IsRoot(current.Root) || current.Service(seal.Service) == nil {
		return nil, fault.Inputf("this engine has no record of a sealed image that ran as project %s; name the image, with its flags", s.Name)
	}
	project, _, err := s.Deployed(ctx, s.Book().Owner.Generation)
	if err == nil {
		project.Recall(current)
	}
	return project, err
}

// checkRepository keeps one publisher's image from another's data, where only
// the last parts of their names are alike.
func (s *command) checkRepository(what RunOptions) error {
	ran := s.Book().Current().Service(seal.Service)
	if what.Named || ran == nil || s.World.HeldFrom() == "" {
		return nil
	}
	was, now := engine.Repository(ran.Image), engine.Repository(what.Image)
	if was == now {
		return nil
	}
	return fault.Refuse(fault.Refusal{
		Code: fault.OtherOwner, Subject: s.Name, Cause: fmt.Sprintf("project %s and its data belong to an image from another repository", s.Name),
		Expected: cmp.Or(was, ran.Image), Found: now,
		WaysOut: []fault.WayOut{{When: "If it is the same app, to give it that data", Again: []string{"-p", s.Files.Name}}, decide.RunApart(s.Files.Name, now)},
	})
}

// secrets returns the project whose secrets a new container may print. Without
// files that is the one in the journal.
func (s *command) secrets(ctx context.Context) (*engine.Project, error) {
	if s.Project != nil {
		return s.Project, nil
	}
	generation := s.Book().Owner.Generation
	if s.Book().Next != nil {
		generation++
	}
	project, _, err := s.Deployed(ctx, generation)
	return project, err
}
