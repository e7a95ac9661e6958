package session

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"reflect"
	"slices"

	"github.com/holdfast/holdfast/internal/agent"
	"github.com/holdfast/holdfast/internal/decide"
	"github.com/holdfast/holdfast/internal/engine"
	"github.com/holdfast/holdfast/internal/enroll"
	"github.com/holdfast/holdfast/internal/facts"
	"github.com/holdfast/holdfast/internal/host"
	"github.com/holdfast/holdfast/internal/plan"
	"github.com/holdfast/holdfast/internal/receipt"
)

// Transport is the enrollment machine's way to the ledger and the engine.
type Transport struct {
	*Session
	// source has the settings of the volumes to create.
	source *engine.Project
}

// Machine enrolls and retires volumes under the session's fence.
func (s *Session) Machine(source *engine.Project) enroll.Machine {
	return enroll.Machine{Transport: Transport{s, source}, Fence: s.Lease.Fence}
}

func (t Transport) Swap(ctx context.Context, old, next *enroll.Record) error {
	if err := agent.SwapRecord.Do(ctx, t.Vault.Client, agent.Under(t.Lease, agent.Swap[enroll.Record]{Old: old, Next: next})); err != nil {
		return err
	}
	book, source := t.Book(), cmp.Or(next, old).Volume.Source
	book.Records = decide.Filter(book.Records, func(r enroll.Record) bool { return r.Volume.Source != source })
	if next != nil {
		book.Records = append(book.Records, *next)
		if old == nil || old.State != next.State {
			t.Report.Step(string(next.State))
		}
	}
	return nil
}

func (t Transport) Site(ctx context.Context) (enroll.Site, error) {
	vault, err := agent.Check.On(ctx, t.Vault.Client, t.Lease)
	if err != nil {
		return enroll.Site{}, err
	}
	info, err := t.Engine.Info(ctx)
	return enroll.Site{Engine: plan.Digest(info.ID, info.DataRoot), Vault: vault}, err
}

func (t Transport) Create(ctx context.Context, v plan.Volume, nonce string) (string, error) {
	spec := t.source.VolumeSpec(v)
	spec.Labels[facts.LabelNonce] = nonce
	created, err := t.Engine.CreateVolume(ctx, spec)
	if err == nil && created.Nonce == nonce {
		t.Report.Event("Volume "+v.Source.Name, "Created")
		t.Report.Step("volume-created")
	}
	return created.Nonce, err
}

func (t Transport) Mark(ctx context.Context, marks map[plan.Source]string) error {
	return t.mark(ctx, agent.Marking{Marks: marks})
}

// mark passes over sources that do not mount; the look that follows reports them.
func (s *Session) mark(ctx context.Context, m agent.Marking) error {
	if len(m.Marks) == 0 {
		return nil
	}
	if err := s.Refresh(ctx); err != nil {
		return err
	}
	need := s.Need(host.Write, s.Host.Existing(slices.Collect(maps.Keys(m.Marks)))...)
	if _, exists := s.Host.Volumes[engine.GuardVolume(s.Name)]; exists && !m.Remove {
		need.Gate = s.Name // the gate is written next, and a clone filled
		s.Clone.AddOriginals(need, s.Host)
	}
	worker, err := s.Host.Worker(ctx, need)
	if err != nil {
		return err
	}
	m.Marks = maps.Clone(m.Marks)
	maps.DeleteFunc(m.Marks, func(source plan.Source, _ string) bool { return !worker.Has(source) })
	return agent.Mark.Do(ctx, worker.Client, agent.Under(s.Lease, m))
}

// Need is a worker that can do fenced work on sources.
func (s *Session) Need(access host.Access, sources ...plan.Source) host.Need {
	return host.Need{Vault: host.Write, Sources: host.Sources(access, sources...)}
}

func (t Transport) See(ctx context.Context, sources []plan.Source) (map[plan.Source]enroll.Sighting, error) {
	questions := make([]facts.Question, len(sources))
	for i, source := range sources {
		questions[i].Place.Source = source
	}
	surveys, err := t.Host.Survey(ctx, questions)
	if err != nil {
		return nil, err
	}
	// The labels are read last: by then a worker holds the volumes in place.
	if err := t.Refresh(ctx); err != nil {
		return nil, err
	}
	seen := map[plan.Source]enroll.Sighting{}
	for place, survey := range surveys {
		t.World.Surveys[place] = survey
		seen[place.Source] = enroll.Sighting{Survey: survey, Label: t.Host.Volumes[place.Source.Name].Nonce}
	}
	return seen, nil
}

func (t Transport) Delete(ctx context.Context, source plan.Source) error {
	if err := t.Host.Dismiss(func(w *host.Worker) bool { return w.Has(source) && !w.Pinned }); err != nil {
		return err
	}
	if err := t.Engine.RemoveVolume(ctx, source.Name); err != nil {
		return err
	}
	t.Report.Event("Volume "+source.Name, "Removed")
	t.Report.Step("volume-removed")
	return nil
}

// Update changes each live record as change says, where that differs.
func (s *Session) Update(ctx context.Context, change func(enroll.Record) enroll.Record) error {
	for _, r := range s.Book().Live() {
		if next := change(r); !Same(next, r) {
			if err := (Transport{Session: s}).Swap(ctx, &r, &next); err != nil {
				return fmt.Errorf("record %s: %w", r.Volume.Source, err)
			}
		}
	}
	return nil
}

// Same reports whether a record needs no writing.
func Same(a, b enroll.Record) bool {
	return a.Volume == b.Volume && a.Content == b.Content && a.Rested == b.Rested && a.Apart == b.Apart && a.Seen.Equal(b.Seen) &&
		slices.Equal(a.Uses, b.Uses) && (len(a.Work)+len(b.Work) == 0 || reflect.DeepEqual(a.Work, b.Work))
}

// Observed returns a record with what its volume holds now, unless that is the
// problem: a loss is never written over the memory of what was there.
func Observed(audit decide.Audit, r enroll.Record) enroll.Record {
	for _, c := range audit.Volumes {
		if c.Record.Volume.Source == r.Volume.Source && c.Problem == nil {
			return decide.Observed(r, c.Survey)
		}
	}
	return r
}

// Pin has keepers hold exactly the enrolled volumes.
func (s *Session) Pin(ctx context.Context) error {
	unheld, err := s.Host.Keep(ctx, s.Name, s.Book().Records)
	for _, source := range unheld {
		s.Note("%s cannot be mounted, so its keeper is not running", source)
	}
	s.World.Volumes, s.World.Containers = s.Host.Volumes, s.Host.Containers
	return err
}

// Retire deletes and releases the volumes with these ids, going by the containers
// as they were last listed. It may be repeated.
func (s *Session) Retire(ctx context.Context, deleted, released []string) error {
	machine := s.Machine(nil)
	marks := map[plan.Source]string{}
	going := decide.Filter(s.Book().Live(), func(r enroll.Record) bool {
		return slices.Contains(deleted, r.Volume.Source.ID()) || slices.Contains(released, r.Volume.Source.ID())
	})
	if err := s.shut(ctx, deleted); err != nil {
		return err
	}
	for _, r := range going {
		end, doomed := machine.Release, slices.Contains(deleted, r.Volume.Source.ID())
		// Docker would refuse to delete it, and every later command would try again.
		if user := s.World.RemainingUser(r.Volume.Source, nil); doomed && user != nil {
			doomed = false
			s.Note("%s was not deleted, since container %s has it mounted", r.Volume.Source, user.Name)
		}
		if doomed {
			end = machine.Condemn
		} else if r.Identity.Mark != "" {
			marks[r.Volume.Source] = r.Identity.Mark
		}
		if err := end(ctx, r); err != nil {
			return err
		}
		s.Out.RetiredVolumes = append(s.Out.RetiredVolumes, r.Volume.Source.Name)
	}
	if err := s.mark(ctx, agent.Marking{Marks: marks, Remove: true}); err != nil {
		return err
	}
	if len(going) == 0 && !slices.ContainsFunc(s.Book().Records, func(r enroll.Record) bool { return r.State == enroll.Retiring }) {
		return nil
	}
	if err := s.Pin(ctx); err != nil {
		return err
	}
	return machine.Recover(ctx, slices.Clone(s.Book().Records))
}

// DescribeRecord returns a record's entry in a receipt.
func DescribeRecord(r enroll.Record) receipt.Volume {
	entry := receipt.Describe(r.Volume)
	entry.Database = r.Content.Database
	for _, use := range r.Uses {
		entry.Mounts = append(entry.Mounts, receipt.Mount{Service: use.Service, Target: use.Mount.Target, ReadOnly: use.Mount.ReadOnly})
	}
	return entry
}

// RecordSources lists the records' sources.
func RecordSources(records []enroll.Record) []plan.Source {
	var sources []plan.Source
	for _, r := range records {
		sources = append(sources, r.Volume.Source)
	}
	return sources
}
