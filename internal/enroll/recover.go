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
		if r.Unsettled() {
			if err := m.recoverOne(ctx, r, seen[r.Volume.Source], site); err != nil {
				return err
			}
		}
	}
	return nil
}

func (m Machine) recoverOne(ctx context.Context, r Record, s Sighting, site Site) error {
	a := attempt{stored: &r, next: r}
	a.next.Fence = m.Fence
	switch {
	case r.State == Retiring:
		return m.delete(ctx, &a, s)
	case s.Presence == facts.Unreachable && s.Label == r.Nonce:
		// Its options do not mount, and nothing ever ran on it. Kept, it would
		// stand in the way of the corrected ones.
		if err := m.Transport.Delete(ctx, r.Volume.Source); err != nil {
			return err
		}
	case r.Site == site && s.Label == r.Nonce && s.Presence == facts.Present && (r.State == Pending || r.Is(s)):
		return m.finish(ctx, []attempt{a})
	}
	// Without proof the intent is withdrawn. A volume of that name is then
	// like any other that Holdfast did not create.
	return m.Transport.Swap(ctx, &r, nil)
}

// Condemn makes the intent to delete a volume durable. Recover carries it out.
func (m Machine) Condemn(ctx context.Context, r Record) error {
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

// delete removes the volume only if it is still the enrolled one. For one that
// cannot be mounted, our label has to do.
func (m Machine) delete(ctx context.Context, a *attempt, s Sighting) error {
	r := a.next
	if r.Is(s) || s.Presence == facts.Unreachable && s.Label == r.Nonce {
		if err := m.Transport.Delete(ctx, r.Volume.Source); err != nil {
			return fmt.Errorf("delete %s: %w", r.Volume.Source, err)
		}
	}
	return m.save(ctx, a, Retired)
}
