package deploy

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/holdfast/holdfast/internal/decide"
	"github.com/holdfast/holdfast/internal/engine"
	"github.com/holdfast/holdfast/internal/fault"
	"github.com/holdfast/holdfast/internal/lineage"
	"github.com/holdfast/holdfast/internal/plan"
	"github.com/holdfast/holdfast/internal/receipt"
	"github.com/holdfast/holdfast/internal/seal"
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
func Run(ctx context.Context, o Options, what RunOptions) (*receipt.Receipt, error) {
	return run(ctx, o, "run", func(s *session) error {
		s.sealedRoot = seal.Root(s.Files.Name)
		if err := s.chooseClone(what.Up); err != nil {
			return err
		}
		images, err := s.openSealed(ctx, what)
		if err != nil {
			return err
		}
		if err := cmp.Or(decide.OtherKind(s.world, s.folder()).Err(), s.checkRepository(what)); err != nil {
			return err
		}
		if what.Adopt {
			r := s.rolloutOfFiles(UpOptions{})
			r.power, r.intent.Adopt = decide.TakeOver, true
			if err := r.adopt(ctx); err != nil {
				return err
			}
			s.out.WaysOut = nil // the deploy that adoption asks for comes next
		}
		if s.images = images; images != nil || what.Adopt {
			if err := s.compile(ctx); err != nil {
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
func (s *session) openSealed(ctx context.Context, what RunOptions) (images map[string]string, err error) {
	go s.reach() //nolint:errcheck // connect takes the result
	var project *engine.Project
	if what.Image != "" {
		project, err = s.projectOfImage(ctx, what.Image, what.Up.Pull)
	} else if project, err = s.lastRun(ctx); err == nil {
		ran := s.book().Plan.Service(seal.Service)
		images = map[string]string{ran.Image: ran.ImageID}
	}
	if err != nil {
		return nil, err
	}
	if err := project.Configure(ctx, what.Settings); err != nil {
		return nil, err
	}
	return images, s.openProject(ctx, project)
}

func (s *session) projectOfImage(ctx context.Context, name, pull string) (*engine.Project, error) {
	if _, err := s.reach(); err != nil {
		return nil, err
	}
	image, err := s.engine.Image(ctx, name)
	if err == nil && (pull == "always" || image == nil && pull != "never") {
		s.Report.Say("Pulling " + name)
		if err := s.engine.Pull(ctx, name); err != nil {
			return nil, fmt.Errorf("pull %s: %w", name, err)
		}
		image, err = s.engine.Image(ctx, name)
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
func (s *session) lastRun(ctx context.Context) (*engine.Project, error) {
	if s.name = s.Files.Name; s.Lineage != "" {
		return nil, fault.Inputf("outside main, name the image, with its flags")
	}
	if err := s.connect(); err != nil {
		return nil, err
	}
	if err := s.look(ctx, nil); err != nil {
		return nil, err
	}
	current := s.book().Current()
	if current == nil || !seal.IsRoot(current.Root) || current.Service(seal.Service) == nil {
		return nil, fault.Inputf("this engine has no record of a sealed image that ran as project %s; name the image, with its flags", s.name)
	}
	project, _, err := s.deployed(ctx, s.book().Owner.Generation)
	if err == nil {
		project.Recall(current)
	}
	return project, err
}

// checkRepository keeps one publisher's image from another's data, where only
// the last parts of their names are alike.
func (s *session) checkRepository(what RunOptions) error {
	ran := s.book().Current().Service(seal.Service)
	if what.Named || ran == nil || s.world.HeldFrom() == "" {
		return nil
	}
	was, now := engine.Repository(ran.Image), engine.Repository(what.Image)
	if was == now {
		return nil
	}
	return fault.Refuse(fault.Refusal{
		Code: fault.OtherOwner, Subject: s.name, Cause: fmt.Sprintf("project %s and its data belong to an image from another repository", s.name),
		Expected: cmp.Or(was, ran.Image), Found: now,
		WaysOut: []fault.WayOut{{When: "If it is the same app, to give it that data", Again: []string{"-p", s.Files.Name}}, decide.RunApart(s.Files.Name, now)},
	})
}

// meansSealed reports whether -p names the project of a sealed image. If so,
// whatever Compose files lie about are none of its own, and are forgotten.
func (s *session) meansSealed() bool {
	if s.Files.Name == "" || len(s.Files.Paths) > 0 {
		return false
	}
	root := s.world.HeldFrom()
	if root == "" && s.book().Managed() {
		root = s.book().Owner.Root
	}
	if seal.IsRoot(root) {
		s.sealedRoot, s.project, s.compiled = root, nil, nil
	}
	return s.sealedRoot != ""
}

// findSealedDev looks for a sealed image's dev lineage, which unlike a project's belongs to no folder.
func (s *session) findSealedDev(ctx context.Context) (settled bool, err error) {
	if s.Lineage != plan.DevLineage || s.Files.Name == "" || len(s.Files.Paths) > 0 || s.world != nil && s.book() != nil {
		return false, nil
	}
	if s.world == nil { // there are no files, so nothing has been looked at
		if err := s.connect(); err != nil {
			return true, err
		} else if err := s.look(ctx, nil); err != nil {
			return true, err
		}
	}
	root := seal.Root(s.Files.Name)
	name := lineage.Name(s.Files.Name, s.Lineage, root)
	if s.world.View.Book(name) == nil {
		return false, nil
	}
	s.name = name
	s.sealedRoot, s.project, s.compiled = root, nil, nil
	return true, cmp.Or(s.connect(), s.reload(ctx))
}

// withoutFiles rewrites the ways out of a command on a sealed image's project.
func (s *session) withoutFiles(err error) {
	if s.sealedRoot == "" {
		return
	}
	f := decide.Fileless{Project: s.Files.Name, Plan: s.compiled, Running: s.out.Command == "run"}
	refusals, _ := errors.AsType[fault.Refusals](err)
	for i, r := range refusals {
		refusals[i].WaysOut = f.Ways(r.WaysOut, r.Subject)
	}
	if failure, failed := errors.AsType[*fault.Failure](err); failed {
		failure.WaysOut = f.Ways(failure.WaysOut, "")
	}
}

// secrets returns the project whose secrets a new container may print. Without
// files that is the one in the journal.
func (s *session) secrets(ctx context.Context) (*engine.Project, error) {
	if s.project != nil {
		return s.project, nil
	}
	generation := s.book().Owner.Generation
	if s.book().Next != nil {
		generation++
	}
	project, _, err := s.deployed(ctx, generation)
	return project, err
}
