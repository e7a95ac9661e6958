package deploy

import (
	"cmp"
	"context"
	"slices"

	"github.com/holdfast/holdfast/internal/agent"
	"github.com/holdfast/holdfast/internal/capture"
	"github.com/holdfast/holdfast/internal/decide"
	"github.com/holdfast/holdfast/internal/engine"
	"github.com/holdfast/holdfast/internal/enroll"
	"github.com/holdfast/holdfast/internal/facts"
	"github.com/holdfast/holdfast/internal/fault"
	"github.com/holdfast/holdfast/internal/ledger"
	"github.com/holdfast/holdfast/internal/plan"
	"github.com/holdfast/holdfast/internal/receipt"
	"github.com/holdfast/holdfast/internal/session"
)

// Answers settle further refusals in one run of `mv` or `adopt`.
type Answers struct {
	// Carry names data that follows the files, and Accept volumes to take as they are.
	Carry, Accept []string
}

// Adopt enrolls the project's existing storage as it is, and restarts nothing.
// Given names, it accepts those volumes as they and the file now are, and deploys.
// Given as too, it copies the one named volume into that one of the project's.
func Adopt(ctx context.Context, o session.Options, names []string, as string, more Answers) (*receipt.Receipt, error) {
	return run(ctx, o, "adopt", func(s *command) error {
		if as != "" && len(names) != 1 {
			return fault.Inputf("--as needs exactly one volume to copy")
		} else if len(names) == 0 && len(more.Carry)+len(more.Accept) > 0 {
			return fault.Inputf("--carry and --accept go with a volume's name")
		}
		if err := s.Open(ctx, engine.Selection{}); err != nil {
			return err
		}
		r := s.rolloutOfFiles(UpOptions{})
		r.power, r.intent.Also, r.intent.Accept = decide.TakeOver, more.Carry, more.Accept
		switch {
		case as != "":
			r.intent.From, r.intent.To, r.intent.KeepSource = names[0], as, true
		case len(names) == 0:
			r.intent.Adopt = true
			return r.adopt(ctx)
		default:
			r.intent.Accept = slices.Concat(names, more.Accept)
		}
		if err := r.checkNames(); err != nil {
			return err
		}
		return r.run(ctx)
	})
}

// checkNames makes sure that each accepted name means something.
func (r *rollout) checkNames() error {
	known := slices.Concat(r.Compiled.Volumes, r.LiveVolumes(), cmp.Or(r.Book().Current(), r.Compiled).Volumes)
	for _, name := range r.intent.Accept {
		mounted := slices.ContainsFunc(r.World.Own(), func(c facts.Container) bool { return c.Uses(plan.Named(name)) || c.Uses(plan.Bound(name)) })
		if !mounted && !slices.ContainsFunc(known, func(v plan.Volume) bool { return decide.Names(name, v) }) {
			return fault.Inputf("%s is not one of the project's volumes; to copy it into one, add --as VOLUME", name)
		}
	}
	return nil
}

// barsAdoption reports whether a refusal stands against enrolling, and not only against deploying.
func barsAdoption(r fault.Refusal) bool {
	return r.Code == fault.OtherOwner || r.Code == fault.OtherLineage || r.Code == fault.Unreachable || r.Code == fault.ProjectMoved
}

// setDamageAside moves the ledger out of the way if it is damaged. The caller has the lock.
func (s *command) setDamageAside(ctx context.Context) error {
	if book := s.Book(); book == nil || book.Damage == "" {
		return nil
	} else if err := agent.SetAside.Do(ctx, s.Vault.Client, s.Name); err != nil {
		return err
	}
	s.Note("the damaged ledger was moved to %s/aside", s.Host.VaultPath())
	return nil
}

func (r *rollout) adopt(ctx context.Context) error {
	if err := r.Lock(ctx, session.Outfit{Gate: true, Volumes: r.Compiled.Volumes}); err != nil {
		return err
	}
	if err := r.setDamageAside(ctx); err != nil {
		return err
	}
	if err := r.take(ctx, r.power, session.Outfit{}); err != nil {
		return err
	}
	r.Images = r.runningImages()
	if err := r.Compile(ctx); err != nil {
		return err
	}
	if err := r.decide(ctx); r.Deployment == nil || !session.Refused(err) && err != nil {
		return err
	} else if barred := decide.Filter(r.Refusals, barsAdoption); len(barred) > 0 {
		return fault.Refusals(barred)
	}
	r.onlyAsFound()
	if err := r.Meet(ctx, session.Decided); err != nil {
		return err
	}
	if err := r.Own(ctx); err != nil {
		return err
	}
	if err := r.enroll(ctx); err != nil {
		return err
	}
	if err := r.checkShared(ctx); err != nil {
		return err
	}
	if err := r.recordAsRunning(ctx); err != nil {
		return err
	}
	r.Remember(ctx, r.Name, true)
	r.describeAdoption()
	return nil
}

// onlyAsFound cuts the decision down to the storage that is there.
func (r *rollout) onlyAsFound() {
	r.Enroll = decide.Filter(r.Enroll, func(e enroll.Request) bool {
		return e.AsFound && r.World.Surveys[plan.Place{Source: e.Volume.Source}].Presence == facts.Present
	})
	r.MakeFolders, r.Temporary = nil, nil
	for i, e := range r.Enroll {
		// Without a container to show where it was mounted, the file is the best witness.
		if len(e.Uses) == 0 {
			r.Enroll[i].Uses = decide.Attach(enroll.Record{Volume: e.Volume}, r.Plan).Uses
		}
	}
}

func (r *rollout) runningImages() map[string]string {
	images := map[string]string{}
	for _, c := range r.World.Own() {
		if s := r.Compiled.Service(c.Service); s != nil {
			images[s.Image] = c.ImageID
		}
	}
	return images
}

// recordAsRunning makes what plain Compose runs the first generation, so that
// the next deploy has something to go back to. Its settings are the file's,
// which is the best that can be known.
func (r *rollout) recordAsRunning(ctx context.Context) error {
	book := r.Book()
	if book.Plan != nil && book.Owner.Outcome != ledger.New || !r.intent.Adopt && !slices.ContainsFunc(r.World.Own(), func(c facts.Container) bool { return c.Settings == "" }) {
		return nil
	}
	running := r.Plan.Only(plan.Names(r.Plan.Active()))
	for _, c := range r.World.Own() {
		if s := running.Service(c.Service); s != nil {
			s.ImageID = c.ImageID
		}
	}
	if err := r.publish(ctx, r.source.Presumed(), running); err != nil {
		return err
	}
	err := r.UpdateOwner(ctx, func(o *ledger.Owner) { o.Generation, o.Outcome = o.Generation+1, ledger.Adopted })
	if err == nil {
		book.Plan, book.Next = running, nil
		capture.SaveImages(ctx, r.Session, running)
	}
	return err
}

func (r *rollout) describeAdoption() {
	r.Out.Changed = len(r.Enroll) > 0
	for _, e := range r.Enroll {
		entry := session.DescribeRecord(*r.Book().Record(e.Volume.Source))
		entry.Action = string(decide.Enroll)
		r.Out.Volumes = append(r.Out.Volumes, entry)
	}
	for _, refusal := range r.Refusals {
		if refusal.Code != fault.NotEnrolled {
			r.Note("`up` will refuse, and say what to do: %s", refusal.Cause)
		}
	}
	r.Out.WaysOut = []fault.WayOut{fault.Run("To add the guard, which restarts the services that have data", "up")}
}
