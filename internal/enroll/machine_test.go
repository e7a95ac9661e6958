package enroll_test

import (
	"errors"
	"maps"
	"reflect"
	"testing"

	"github.com/holdfast/holdfast/internal/enroll"
	"github.com/holdfast/holdfast/internal/fault"
	"github.com/holdfast/holdfast/internal/plan"
	"github.com/holdfast/holdfast/model/sim"
	"github.com/holdfast/holdfast/store"
)

func TestEnrolledVolumeIsToldFromItsReplacement(t *testing.T) {
	for _, unmarkable := range []bool{false, true} {
		b := newBench(t)
		b.Unmarkable = unmarkable
		b.must(b.create(b.Begin(), data, uploads))
		b.want(data, enroll.Enrolled, true)
		b.want(uploads, enroll.Enrolled, true)
		if swapDisk(b); b.Record(data.Source).Is(b.Sight(data.Source)) {
			t.Errorf("unmarkable %t: another folder passes for the enrolled one", unmarkable)
		}
	}
}

func TestExistingNameRefuses(t *testing.T) {
	for _, label := range []string{"", enroll.NewNonce()} {
		b := newBench(t)
		b.Put(data.Source, label)
		theirs := *b.Volumes[data.Source]
		b.wantRefusal(b.create(b.Begin(), data), fault.NotEnrolled)
		b.must(b.recover(b.Begin()))
		if b.want(data, "", true); !reflect.DeepEqual(*b.Volumes[data.Source], theirs) {
			t.Errorf("their volume became %+v", b.Volumes[data.Source])
		}
		b.must(b.adopt(b.Begin(), data))
		b.want(data, enroll.Enrolled, true)
	}
}

func TestAnotherAttemptsIntentRefusesBeforeAnyChange(t *testing.T) {
	for _, state := range []enroll.State{enroll.Pending, enroll.Captured, enroll.Enrolled, enroll.Retiring} {
		t.Run(string(state), func(t *testing.T) {
			b := newBench(t)
			b.leave(state, data)
			b.wantRefusal(b.create(b.Begin(), uploads, data), fault.Incomplete)
			if state != enroll.Enrolled {
				b.wantRefusal(b.adopt(b.Begin(), data), fault.Incomplete)
			}
			b.want(data, state, true)
			b.want(uploads, "", false)
		})
	}
}

func TestUnseenIntentIsAConflict(t *testing.T) {
	b := newBench(t)
	b.leave(enroll.Pending, data)
	remove(b)
	if err := b.Begin().Machine().Enroll(t.Context(), []enroll.Request{{Volume: data}}); !errors.Is(err, store.ErrConflict) {
		t.Errorf("got %v, want a conflict", err)
	}
	b.want(data, enroll.Pending, false)
}

func TestChangeDuringEnrollmentRefuses(t *testing.T) {
	for name, c := range map[string]struct {
		look   int
		meddle meddling
		code   fault.Code
		exists bool
	}{
		"removed before capture":     {1, remove, fault.Missing, false},
		"removed after capture":      {2, remove, fault.Missing, false},
		"replaced before capture":    {1, replace, fault.Replaced, true},
		"replaced after capture":     {2, replace, fault.Replaced, true},
		"another disk after capture": {2, swapDisk, fault.Replaced, true},
		"options that do not mount":  {1, unplug, fault.Unreachable, false},
	} {
		t.Run(name, func(t *testing.T) {
			b := newBench(t)
			b.wantRefusal(b.create(before(b.Begin(), sim.See, c.look, c.meddle.on(b)), data), c.code)
			b.must(b.recover(b.Begin()))
			b.want(data, "", c.exists)
		})
	}
}

func TestChangedSiteIsNeverPromoted(t *testing.T) {
	for _, meddle := range []meddling{otherEngine, otherVault} {
		b := newBench(t)
		if err := b.create(before(b.Begin(), sim.Create, 1, meddle.on(b)), data); !errors.Is(err, enroll.ErrSiteChanged) {
			t.Fatalf("got %v, want a changed site", err)
		}
		b.must(b.recover(b.Begin()))
		b.want(data, "", true)
	}
}

func TestStaleClientChangesNoRecord(t *testing.T) {
	for nth := 1; ; nth++ {
		b := newBench(t)
		var left map[plan.Source]enroll.Record
		volumes := 0
		err := b.create(before(b.Begin(), anyCall, nth, func() error {
			b.Begin()
			left, volumes = maps.Clone(b.Records), len(b.Volumes)
			return nil
		}), data, uploads)
		if left == nil {
			b.must(err)
			return
		}
		if !errors.Is(err, store.ErrStaleFence) || !reflect.DeepEqual(b.Records, left) || len(b.Volumes) > volumes+1 {
			t.Errorf("stale before call %d: got %v, with records %+v and %d volumes", nth, err, b.Records, len(b.Volumes))
		}
	}
}

func TestUncertainIntentCreatesNothing(t *testing.T) {
	b := newBench(t)
	b.SyncFails = true
	if err := b.create(b.Begin(), data); !errors.Is(err, store.ErrUncertain) {
		t.Errorf("got %v, want an uncertain outcome", err)
	}
	b.want(data, "", false)
}

func TestInputThatTheUserNamedIsNotMarked(t *testing.T) {
	for class, marks := range map[plan.Class]int{plan.Input: 0, plan.Data: 1} {
		b := newBench(t)
		v := plan.Volume{Source: plan.Bound("/srv/files"), Origin: plan.Bind, Class: class}
		b.wantRefusal(b.adopt(b.Begin(), v), fault.Missing)
		b.Put(v.Source, "")
		b.must(b.adopt(b.Begin(), v))
		if b.want(v, enroll.Enrolled, true); len(b.Volumes[v.Source].Marks) != marks {
			t.Errorf("a bind of class %s has the marks %v", class, b.Volumes[v.Source].Marks)
		}
	}
}
