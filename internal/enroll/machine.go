package enroll

import (
	"context"
	"crypto/rand"
	"encoding/hex"
	"errors"
	"fmt"

	"github.com/holdfast/holdfast/internal/facts"
	"github.com/holdfast/holdfast/internal/fault"
	"github.com/holdfast/holdfast/internal/plan"
	"github.com/holdfast/holdfast/store"
)

// Transport is the ledger and the engine, under one lock and one fence. Each
// method that changes anything fails with store.ErrStaleFence once a later
// fence was taken.
type Transport interface {
	// Swap replaces a record durably, or fails with store.ErrConflict. Nil is absent.
	Swap(ctx context.Context, old, next *Record) error
	// Site checks the lock and the fence, and asks engine and vault who they are.
	Site(ctx context.Context) (Site, error)
	// Create asks for a volume labelled with the nonce, and returns the label
	// in the reply: another's, if the name was taken.
	Create(ctx context.Context, v plan.Volume, nonce string) (label string, err error)
	// Mark puts a mark on each root that can have one.
	Mark(ctx context.Context, marks map[plan.Source]string) error
	// See takes a fresh look at each source.
	See(ctx context.Context, sources []plan.Source) (map[plan.Source]Sighting, error)
	// Delete removes a volume from the engine.
	Delete(ctx context.Context, source plan.Source) error
}

// Machine moves records through their states.
type Machine struct {
	Transport Transport
	Fence     store.Fence
}

// Request asks for one enrollment.
type Request struct {
	Volume plan.Volume
	// Previous is the record that this one replaces, or nil.
	Previous *Record
	// AsFound takes the storage that is there. Otherwise it must be created.
	AsFound bool
	Uses    []Use
	// Work keeps the volume closed from its first record on.
	Work []Work
}

// vacant refuses to write over an intent, or to create a volume that is enrolled.
func (r Request) vacant() error {
	if !r.Previous.Unsettled() && (r.AsFound || !r.Previous.Live()) {
		return nil
	}
	source := r.Volume.Source
	return fault.Refuse(fault.Refusal{
		Code: fault.Incomplete, Subject: source.Name, Cause: fmt.Sprintf("%s belongs to another attempt", source),
		Expected: "no record of it", Found: "a record that is " + string(r.Previous.State),
		WaysOut: []fault.WayOut{fault.Run("To settle that attempt", "up")},
	})
}

// NewNonce returns 128 random bits in hex.
func NewNonce() string {
	var nonce [16]byte
	_, _ = rand.Read(nonce[:]) // never fails
	return hex.EncodeToString(nonce[:])
}

// Enroll enrolls all the requests, a phase at a time, so that one agent can
// mark and see them all.
func (m Machine) Enroll(ctx context.Context, requests []Request) error {
	if len(requests) == 0 {
		return nil
	}
	site, err := m.Transport.Site(ctx)
	if err != nil {
		return err
	}
	for _, r := range requests {
		if err := r.vacant(); err != nil {
			return err
		}
	}
	attempts := make([]attempt, len(requests))
	for i, r := range requests {
		next := Record{Volume: r.Volume, State: Pending, Nonce: NewNonce(), Fence: m.Fence, Site: site, Uses: r.Uses, Work: r.Work}
		attempts[i] = attempt{stored: r.Previous, next: next, asFound: r.AsFound}
		if !r.AsFound {
			if err := m.create(ctx, &attempts[i]); err != nil {
				return err
			}
		}
	}
	return m.finish(ctx, attempts)
}

// attempt is a record as it is stored, and as it is to become.
type attempt struct {
	stored  *Record
	next    Record
	asFound bool
}

func (m Machine) save(ctx context.Context, a *attempt, state State) error {
	next := a.next
	next.State = state
	if err := m.Transport.Swap(ctx, a.stored, &next); err != nil {
		return fmt.Errorf("record %s as %s: %w", next.Volume.Source, state, err)
	}
	a.stored, a.next = &next, next
	return nil
}

// create makes the one original create. Docker's create succeeds on a name
// that exists, so only our nonce in the reply shows that the volume is new.
func (m Machine) create(ctx context.Context, a *attempt) error {
	source := a.next.Volume.Source
	a.next.Label = a.next.Nonce
	if err := m.save(ctx, a, Pending); err != nil {
		return err
	}
	label, err := m.Transport.Create(ctx, a.next.Volume, a.next.Nonce)
	if err != nil {
		return fmt.Errorf("create %s: %w", source, err)
	}
	if label != a.next.Nonce {
		if err := m.Transport.Swap(ctx, a.stored, nil); err != nil {
			return err
		}
		return fault.Refuse(NotOurs(source))
	}
	return nil
}

// NotOurs is the refusal for a volume that exists and that Holdfast did not create.
func NotOurs(source plan.Source) fault.Refusal {
	return fault.Refusal{
		Code: fault.NotEnrolled, Subject: source.Name, Cause: fmt.Sprintf("%s exists, and Holdfast did not create it", source),
		Expected: "no such volume, or one enrolled for this project", Found: "a volume that is not enrolled",
		WaysOut: []fault.WayOut{fault.Run("If it holds this project's data", "adopt")},
	}
}

// finish captures each identity, and promotes after a second, fresh look.
// Storage that is taken as found has no earlier states on disk: nothing is
// created for it, so a crash leaves its old record, or none.
func (m Machine) finish(ctx context.Context, attempts []attempt) error {
	marks := map[plan.Source]string{}
	var sources []plan.Source
	for _, a := range attempts {
		v := a.next.Volume
		sources = append(sources, v.Source)
		// What the user named and only reads is never written to. A captured
		// volume has its mark; marking again would bless a replacement.
		if a.next.State == Pending && (v.Class != plan.Input || v.Origin != plan.Bind && v.Origin != plan.External) {
			marks[v.Source] = a.next.Nonce
		}
	}
	if err := m.Transport.Mark(ctx, marks); err != nil {
		return err
	}
	if err := m.capture(ctx, attempts, sources); err != nil {
		return err
	}
	return m.promote(ctx, attempts, sources)
}

func (m Machine) capture(ctx context.Context, attempts []attempt, sources []plan.Source) error {
	seen, err := m.Transport.See(ctx, sources)
	if err != nil {
		return err
	}
	for i := range attempts {
		a := &attempts[i]
		s := seen[a.next.Volume.Source]
		if a.next.State != Pending {
			continue
		} else if s.Presence != facts.Present || !a.asFound && s.Label != a.next.Nonce {
			return changed(a.next, s)
		}
		a.next.Label, a.next.Identity, a.next.Content = s.Label, s.Root.Identity(a.next.Nonce), s.Content
		a.next.Volatile, a.next.Seen = s.Root.Volatile || a.next.Volume.Volatile, s.Changed
		if !a.asFound {
			if err := m.save(ctx, a, Captured); err != nil {
				return err
			}
		}
	}
	return nil
}

func (m Machine) promote(ctx context.Context, attempts []attempt, sources []plan.Source) error {
	seen, err := m.Transport.See(ctx, sources)
	if err != nil {
		return err
	}
	site, err := m.Transport.Site(ctx)
	if err != nil {
		return err
	}
	for i := range attempts {
		a := &attempts[i]
		if s := seen[a.next.Volume.Source]; !a.next.Is(s) {
			return changed(a.next, s)
		} else if site != a.next.Site {
			return fmt.Errorf("enroll %s: %w", a.next.Volume.Source, ErrSiteChanged)
		}
		// The swap is the fresh look at the record.
		if err := m.save(ctx, a, Enrolled); err != nil {
			return err
		}
	}
	return nil
}

// ErrSiteChanged means that the engine or the vault was replaced during an attempt.
var ErrSiteChanged = errors.New("the engine or its vault is not the one that the attempt began on")

func changed(r Record, s Sighting) error {
	source := r.Volume.Source
	refusal := fault.Refusal{
		Code: fault.Replaced, Subject: source.Name, Cause: fmt.Sprintf("%s was replaced while it was being enrolled", source),
		Expected: "the volume of this attempt", Found: "another",
		WaysOut: []fault.WayOut{fault.Run("To look again", "up")},
	}
	switch s.Presence {
	case facts.Absent:
		refusal.Code, refusal.Cause, refusal.Found = fault.Missing, fmt.Sprintf("%s vanished while it was being enrolled", source), "nothing"
	case facts.Unreachable:
		refusal.Code, refusal.Cause, refusal.Found = fault.Unreachable, fmt.Sprintf("%s cannot be mounted", source), s.Problem
	}
	return fault.Refuse(refusal)
}
