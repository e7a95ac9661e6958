package enroll_test

import (
	"errors"
	"slices"
	"testing"

	"github.com/holdfast/holdfast/internal/enroll"
	"github.com/holdfast/holdfast/internal/plan"
	"github.com/holdfast/holdfast/model/sim"
	"github.com/holdfast/holdfast/store"
)

func TestNextCommandFinishesAnEnrollmentCutShortAnywhere(t *testing.T) {
	for name, mishap := range map[string]func(bench) error{
		"death":       func(bench) error { return errDead },
		"failed sync": func(b bench) error { b.SyncFails = true; return nil },
	} {
		t.Run(name, func(t *testing.T) {
			for _, losesPower := range []bool{false, true} {
				for nth := 1; ; nth++ {
					b := newBench(t)
					if b.create(before(b.Begin(), anyCall, nth, func() error { return mishap(b) }), data, uploads) == nil {
						break
					}
					if b.SyncFails = false; losesPower {
						b.LosePower()
					}
					next := b.Begin()
					b.must(b.recover(next))
					rest := slices.DeleteFunc([]plan.Volume{data, uploads}, func(v plan.Volume) bool { return b.Record(v.Source).Live() })
					b.must(b.create(next, rest...))
					b.want(data, enroll.Enrolled, true)
					b.want(uploads, enroll.Enrolled, true)
				}
			}
		})
	}
}

func TestRecoveryActsOnlyOnProof(t *testing.T) {
	for name, c := range map[string]struct {
		from   enroll.State
		meddle []meddling
		to     enroll.State
		exists bool
	}{
		"pending":                            {enroll.Pending, nil, enroll.Enrolled, true},
		"pending, removed":                   {enroll.Pending, []meddling{remove}, "", false},
		"pending, replaced":                  {enroll.Pending, []meddling{replace}, "", true},
		"pending, unmountable":               {enroll.Pending, []meddling{unplug}, "", false},
		"pending, another's unmountable":     {enroll.Pending, []meddling{replace, unplug}, "", true},
		"pending, other engine":              {enroll.Pending, []meddling{otherEngine}, "", true},
		"pending, unmountable, other engine": {enroll.Pending, []meddling{unplug, otherEngine}, "", true},
		"captured":                           {enroll.Captured, nil, enroll.Enrolled, true},
		"captured, other disk":               {enroll.Captured, []meddling{swapDisk}, "", true},
		"captured, other vault":              {enroll.Captured, []meddling{otherVault}, "", true},
		"captured, unmountable, other vault": {enroll.Captured, []meddling{unplug, otherVault}, "", true},
		"enrolled":                           {enroll.Enrolled, nil, enroll.Enrolled, true},
		"retiring":                           {enroll.Retiring, nil, enroll.Retired, false},
		"retiring, removed":                  {enroll.Retiring, []meddling{remove}, enroll.Retired, false},
		"retiring, replaced":                 {enroll.Retiring, []meddling{replace}, enroll.Retired, true},
		"retiring, other disk":               {enroll.Retiring, []meddling{swapDisk}, enroll.Retired, true},
		"retiring, unmountable":              {enroll.Retiring, []meddling{unplug}, enroll.Retired, false},
		"retiring, another's unmountable":    {enroll.Retiring, []meddling{replace, unplug}, enroll.Retired, true},
		"released":                           {enroll.Retired, nil, enroll.Retired, true},
	} {
		t.Run(name, func(t *testing.T) {
			b := newBench(t)
			b.leave(c.from, data)
			for _, meddle := range c.meddle {
				meddle(b)
			}
			b.must(b.recover(b.Begin()))
			b.want(data, c.to, c.exists)
		})
	}
}

func TestVolumeReplacedWhileAnotherIsDeletedIsKept(t *testing.T) {
	b := newBench(t)
	b.leave(enroll.Retiring, data, uploads)
	b.must(b.recover(before(b.Begin(), sim.Delete, 1, func() error { b.Put(uploads.Source, ""); return nil })))
	b.want(data, enroll.Retired, false)
	b.want(uploads, enroll.Retired, true)
}

func TestFailedDeleteIsTriedAgain(t *testing.T) {
	b := newBench(t)
	b.leave(enroll.Retiring, data, uploads)
	if err := b.recover(before(b.Begin(), sim.Delete, 1, die)); !errors.Is(err, errDead) {
		t.Fatalf("got %v", err)
	}
	b.want(data, enroll.Retiring, true)
	b.must(b.recover(b.Begin()))
	b.want(data, enroll.Retired, false)
	b.want(uploads, enroll.Retired, false)
}

func TestStaleClientDeletesNothing(t *testing.T) {
	b := newBench(t)
	b.leave(enroll.Retiring, data)
	if err := b.recover(before(b.Begin(), sim.See, 1, func() error { b.Begin(); return nil })); !errors.Is(err, store.ErrStaleFence) {
		t.Errorf("got %v, want a stale fence", err)
	}
	b.want(data, enroll.Retiring, true)
}

func TestOnlyAnEnrolledVolumeOfOursCanBeCondemned(t *testing.T) {
	external := plan.Volume{Source: plan.Named("theirs"), Key: "theirs", Origin: plan.External, Class: plan.Data}
	b := newBench(t)
	b.leave(enroll.Retired, data)
	b.Put(external.Source, "")
	b.must(b.adopt(b.Begin(), external))
	for _, v := range []plan.Volume{data, external} {
		if b.Begin().Machine().Condemn(t.Context(), b.Records[v.Source]) == nil {
			t.Errorf("%s was condemned", v.Source)
		}
	}
	b.must(b.recover(b.Begin()))
	b.want(data, enroll.Retired, true)
	b.want(external, enroll.Enrolled, true)
}
