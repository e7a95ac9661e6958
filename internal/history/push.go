package history

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/holdfast/holdfast/internal/agent"
	"github.com/holdfast/holdfast/internal/capture"
	"github.com/holdfast/holdfast/internal/deploy"
	"github.com/holdfast/holdfast/internal/fault"
	"github.com/holdfast/holdfast/internal/ledger"
	"github.com/holdfast/holdfast/internal/offhost"
	"github.com/holdfast/holdfast/internal/plan"
	"github.com/holdfast/holdfast/internal/point"
	"github.com/holdfast/holdfast/internal/receipt"
	"github.com/holdfast/holdfast/internal/repo"
	"github.com/holdfast/holdfast/internal/session"
)

// PushOptions are the arguments of `push`.
type PushOptions struct {
	// Points are all by default.
	Points []string
	// Bulk first takes a point that has the bulk volumes too.
	Bulk bool
	// New makes a repository where this vault knew one.
	New bool
}

// Push copies restore points to a destination. It holds no lock of the project's meanwhile, so a
// slow link keeps no deploy or rollback waiting.
func Push(ctx context.Context, o session.Options, to Remote, what PushOptions) (*receipt.Receipt, error) {
	return runAt(ctx, o, "push", to, "Pushing", func(s *command, reach reacher) error {
		catalog, err := s.FindPoints(ctx)
		if err != nil {
			return err
		} else if len(catalog.Points) == 0 && !what.Bulk {
			return fault.Refuse(fault.Refusal{
				Code: fault.Missing, Subject: s.Name, Cause: fmt.Sprintf("project %s has no restore point to push", s.Name),
				WaysOut: []fault.WayOut{fault.Run("To take one", "snapshot")},
			})
		}
		var known []ledger.Offhost
		if !what.New {
			if known, err = agent.Offhost.On(ctx, s.Vault.Client, s.Name); err != nil {
				return err
			}
		}
		if what.Bulk {
			// A wrong password must be known before hours of copying.
			if _, err := reachKnown(reach, known); err != nil {
				return err
			} else if err := s.snapshotWithBulk(ctx); err != nil {
				return err
			}
		}
		vault, err := s.Host.ReadRepository(ctx, s.Vault, s.Name)
		if err != nil {
			return err
		}
		defer vault.Close()
		d, err := reachKnown(reach, known)
		if err != nil {
			return err
		}
		return s.push(ctx, vault, d, what.Points)
	})
}

// reachKnown refuses to take an absent disk or a lost bucket for a first push.
func reachKnown(reach reacher, known []ledger.Offhost) (*offhost.Destination, error) {
	d, err := reach()
	if err != nil || d.Exists() {
		return d, err
	}
	if i := slices.IndexFunc(known, func(n ledger.Offhost) bool { return n.Destination == d.Address.String() }); i >= 0 {
		return nil, fault.Refuse(fault.Refusal{
			Code: fault.Missing, Subject: d.Address.String(), Cause: fmt.Sprintf("the repository at %s is gone", d.Address),
			Expected: "the one that was there on " + known[i].Seen.Local().Format(time.DateTime), Found: "none",
			WaysOut: []fault.WayOut{
				{When: "If its disk is not mounted, mount it; then", Again: []string{}},
				{When: "To make a new one there", Again: []string{"--new"}},
			},
		})
	}
	return d, nil
}

func (s *command) bulkSources() (sources []plan.Source) {
	for _, v := range s.LiveVolumes() {
		if v.Class == plan.Bulk {
			sources = append(sources, v.Source)
		}
	}
	return sources
}

func (s *command) snapshotWithBulk(ctx context.Context) error {
	if err := s.CheckManaged(); err != nil {
		return err
	} else if err := deploy.LockAndSnapshot(ctx, s.Session, capture.Request{Reason: "push", Rewound: s.bulkSources()}); err != nil {
		return err
	}
	return s.Unlock(ctx)
}

func (s *command) push(ctx context.Context, vault *repo.Repo, d *offhost.Destination, names []string) error {
	sent, err := d.Push(ctx, vault, point.Origin{Project: s.Name, Host: s.Host.Info.Name}, names)
	s.describeTransfer(ctx, d, sent, err == nil && len(names) == 0)
	if newest := sent.Newest(); newest != nil {
		s.nameWhatStays(ctx, *newest, sent.Images)
	}
	if errors.Is(err, repo.ErrDamaged) {
		return &fault.Failure{Err: err, WaysOut: []fault.WayOut{fault.Run("To see what is damaged in the vault", "verify")}}
	}
	return err
}

// describeTransfer fills in the receipt, and notes the newest point for `status`. whole says that
// no newer one of this vault's is at the destination.
func (s *command) describeTransfer(ctx context.Context, d *offhost.Destination, t offhost.Transfer, whole bool) {
	s.Out.Points, s.Out.CopiedBytes = append([]point.Point{}, t.Copied...), t.Bytes
	s.Out.Changed = s.Out.Changed || len(t.Copied) > 0 || t.Bytes > 0
	newest := t.Newest()
	if s.Out.Newest = newest; newest == nil || newest.Incomplete {
		return
	}
	note := ledger.Offhost{Destination: d.Address.String(), Taken: newest.Time.UTC(), Seen: time.Now().UTC()}
	if err := s.Host.NoteOffhost(context.WithoutCancel(ctx), agent.OffhostNote{Project: s.Name, Note: note, Always: whole}); err != nil {
		s.Report.Warn("`holdfast status` will not know of this copy: " + err.Error())
	}
}

// nameWhatStays names what a recovery from the newest pushed point would lack.
func (s *command) nameWhatStays(ctx context.Context, newest point.Point, sent []string) {
	for _, source := range s.bulkSources() {
		if !slices.Contains(slices.Concat(newest.Filled, newest.Empty), source.ID()) {
			s.Out.SkippedVolumes = append(s.Out.SkippedVolumes, source.Name)
			s.Note("%s is bulk, and was left out; `--bulk` carries it", source)
		}
	}
	images, _ := s.Engine.Images(ctx, newest.Images) // it is only for a note
	for _, id := range newest.Images {
		if image := images[id]; image != nil && len(image.Digests) == 0 && !slices.Contains(sent, id) {
			s.Note("image %.19s was left out: no registry has it, and nor does the vault; `holdfast snapshot` tries again to save it", id)
		}
	}
}

// PullOptions are the arguments of `pull`.
type PullOptions struct {
	// Points are the newest complete one by default. All adds the rest of their history.
	Points []string
	All    bool
	// Learn is given each key of the stack, if the project is a part of one.
	Learn func(context.Context, point.StackKey) error
}

// Pull copies restore points from a destination into the vault, which it makes if there is none.
// It changes no volume and no container.
func Pull(ctx context.Context, o session.Options, from Remote, what PullOptions) (*receipt.Receipt, error) {
	return runAt(ctx, o, "pull", from, "Pulling", func(s *command, reach reacher) error {
		// With no files and no ledger, the destination says which project is meant.
		if err := s.FindLedger(ctx); err != nil && (!errors.Is(err, fault.ErrInput) || s.World == nil) {
			if _, unreachable := s.Reach(); errors.Is(err, fault.ErrInput) && unreachable != nil {
				return unreachable
			}
			return err
		} else if err := s.checkLineageNamed(); err != nil {
			return err
		}
		d, err := reach()
		if err != nil {
			return err
		}
		name, err := d.Project(ctx, s.Name)
		if err != nil {
			return err
		} else if err := (plan.Owner{Project: name, Lineage: plan.MainLineage}).Validate(); err != nil {
			return err
		}
		choice, err := d.Choose(ctx, name, what.Points, what.All)
		if err != nil {
			return err
		}
		s.Name = name
		if err := s.Lock(ctx, session.Outfit{}); err != nil {
			return err
		} else if err := s.Begin(ctx); err != nil {
			return err
		} else if err := s.learnKeys(ctx, d, what); err != nil {
			return err
		}
		return s.pull(ctx, d, choice)
	})
}

func (s *command) learnKeys(ctx context.Context, d *offhost.Destination, what PullOptions) error {
	if what.Learn == nil {
		return nil
	}
	keys, err := d.Keys(ctx, plan.StackOf(s.Name))
	for _, key := range keys {
		err = cmp.Or(err, what.Learn(ctx, key))
	}
	return err
}

func (s *command) pull(ctx context.Context, d *offhost.Destination, choice offhost.Choice) error {
	vault, err := s.Host.WriteRepository(ctx, s.Vault, s.Lease)
	if err != nil {
		return err
	}
	got, err := d.Pull(ctx, choice, vault)
	s.describeTransfer(ctx, d, got, false)
	switch err = cmp.Or(err, vault.Close()); {
	case errors.Is(err, repo.ErrDamaged):
		return &fault.Failure{Err: err, WaysOut: []fault.WayOut{
			fault.Run("To see which points there are damaged, and then name a whole one", "verify", d.Address.String()),
		}}
	case errors.Is(err, repo.ErrNoSpace):
		return &fault.Failure{Err: fmt.Errorf("the vault in %s is too small: %w", s.Host.VaultPath(), err), WaysOut: []fault.WayOut{
			{When: "Make room there, or move the vault and set HOLDFAST_VAULT; what has come so far is kept", Again: []string{}},
		}}
	case err == nil && got.Newest() != nil:
		restore := []string{"restore", got.Newest().Short()}
		if s.Project == nil && s.Files.Name == "" {
			restore = append(restore, "-p", s.Name)
		}
		s.Out.WaysOut = []fault.WayOut{fault.Run("To bring back the newest of them", restore...)}
		for _, p := range choice.Fuller {
			when := fmt.Sprintf("After that, to fetch %s, for `restore POINT --volume` of a volume that the newest lacks", p.Short())
			s.Out.WaysOut = append(s.Out.WaysOut, fault.WayOut{When: when, Again: []string{p.Short()}})
		}
	}
	return err
}
