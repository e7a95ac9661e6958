package enroll

import (
	"context"
	"fmt"

	"github.com/holdfast/holdfast/internal/facts"
	"github.com/holdfast/holdfast/internal/plan"
)

// Recover finishes or withdraws what dead attempts left half way. The caller
// holds the lock and a new fence, and has synced the records before reading
// them: equal data alone does not show that a failed write is durable.
func (m Machine) Recover(ctx context.Context, records []Record) error {
	var sources []plan.Source
	for _, r := range records {
		if r.Unsettled() {
			sources = append(sources, r.Volume.Source)
		}
	}
	if len(sources) == 0 {
		return nil
	}
	site, err := m.Transport.Site(ctx)
	if err != nil {
		return err
	}
	seen, err := m.Transport.See(ctx, sources)
	if err != nil {
		return err
	}
	for _, r := range records {
		if !r.Unsettled() {
			continue
		}
		source := r.Volume.Source
		s := seen[source]
		// Docker deletes by name, and the records before this one took time.
		if source != sources[0] && doomed(r, s, site) {
			again, err := m.Transport.See(ctx, []plan.Source{source})
			if err != nil {
				return err
			}
			s = again[source]
		}
		if err := m.recoverOne(ctx, r, s, site); err != nil {
			return err
		}
	}
	return nil
}

// doomed reports whether settling the record deletes the volume that was seen.
// For one that cannot be mounted, our label has to do.
func doomed(r Record, s Sighting, site Site) bool {
	unmountable := s.Presence == facts.Unreachable && s.Label == r.Nonce
	if r.State == Retiring {
		return r.Is(s) || unmountable
	}
	// Its options do not mount, and nothing ever ran on it. Kept, it would stand
	// in the way of the corrected ones. Another site's record proves neither.
	return unmountable && r.Site == site
}

func (m Machine) recoverOne(ctx context.Context, r Record, s Sighting, site Site) error {
	a := attempt{stored: &r, next: r}
	a.next.Fence = m.Fence
	if doomed(r, s, site) {
		if err := m.Transport.Delete(ctx, r.Volume.Source); err != nil {
			return fmt.Errorf("delete %s: %w", r.Volume.Source, err)
		}
	}
	switch {
	case r.State == Retiring:
		return m.save(ctx, &a, Retired)
	case r.Site == site && s.Label == r.Nonce && s.Presence == facts.Present && (r.State == Pending || r.Is(s)):
		return m.finish(ctx, []attempt{a})
	}
	// Without proof the intent is withdrawn. A volume of that name is then
	// like any other that Holdfast did not create.
	return m.Transport.Swap(ctx, &r, nil)
}

// Condemn makes the intent to delete a volume durable. Recover carries it out.
func (m Machine) Condemn(ctx context.Context, r Record) error {
	if r.State != Enrolled && r.State != Retiring {
		return fmt.Errorf("%s is %s, and so not Holdfast's to delete", r.Volume.Source, r.State)
	}
	return m.end(ctx, r, Retiring)
}

// Release retires a record and leaves its storage alone.
func (m Machine) Release(ctx context.Context, r Record) error {
	return m.end(ctx, r, Retired)
}

func (m Machine) end(ctx context.Context, r Record, state State) error {
	a := attempt{stored: &r, next: r}
	a.next.Fence, a.next.Uses, a.next.Work = m.Fence, nil, nil
	return m.save(ctx, &a, state)
}
