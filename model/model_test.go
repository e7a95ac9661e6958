package model

import (
	"testing"
)

func TestInvariantsHoldInEveryState(t *testing.T) {
	t.Parallel()
	r := verifier{optimize: true, flags: []string{"-w24"}}.run(t)
	if !r.clean() {
		t.Fatalf("the search failed or was cut short:\n%s", r)
	}
	t.Log(stored.FindString(string(r)))
}

func TestSearchCutShortIsNotSuccess(t *testing.T) {
	t.Parallel()
	for limit, flag := range map[string]string{"depth": "-m20", "memory": "-w29"} {
		r := verifier{defines: []string{"COMMANDS=1"}, flags: []string{flag}}.run(t)
		if r.clean() || !cutShort.MatchString(string(r)) {
			t.Errorf("a search that reached its %s limit was not recognised:\n%s", limit, r)
		}
	}
}

// mustBreak checks one property alone, so that no other can be what broke.
func mustBreak(t *testing.T, property string, defines ...string) {
	t.Helper()
	if r := (verifier{defines: append(defines, "ONLY="+property)}).run(t); !r.violated() {
		t.Fatalf("%s was not broken:\n%s", property, r)
	}
}

func TestEachFaultBreaksItsInvariant(t *testing.T) {
	t.Parallel()
	for _, c := range []struct{ fault, invariant string }{
		{"TrustCreate", "OnlyOurs"},
		{"RecoverByName", "OnlyOurs"},
		{"NoSecondLook", "FreshProof"},
		{"IgnoreSite", "FreshProof"},
		{"SkipIntent", "IntentFirst"},
		{"BeginWithoutSync", "IntentFirst"},
		{"BeginWithoutSync", "Accounted"},
		{"DeleteByName", "RightDelete"},
		{"GuardIgnoresVolume", "RightStorage"},
		{"GateLeftOpen", "RightStorage"},
		{"GuardIgnoresToken", "Accounted"},
		{"PlanNotSynced", "Accounted"},
		{"EarlyToken", "NeverBack"},
		{"OldTokenKept", "NeverBack"},
		{"UnfencedWrite", "Fenced"},
		{"FenceNotSynced", "Fenced"},
		{"UncheckedCall", "OneLateCall"},
	} {
		t.Run(c.fault+" breaks "+c.invariant, func(t *testing.T) {
			t.Parallel()
			mustBreak(t, c.invariant, "FAULT="+c.fault)
		})
	}
}

// The window that docs/model.md admits to is real. If it closes, say so there.
func TestKnownWindowIsOpen(t *testing.T) {
	t.Parallel()
	mustBreak(t, "NoLateDelete")
}
