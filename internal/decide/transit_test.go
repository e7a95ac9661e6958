package decide_test

import (
	"slices"
	"testing"

	"github.com/holdfast/holdfast/internal/decide"
	"github.com/holdfast/holdfast/internal/facts"
	"github.com/holdfast/holdfast/internal/fault"
	"github.com/holdfast/holdfast/internal/ledger"
	"github.com/holdfast/holdfast/internal/plan"
)

func TestNoPowerStartsAProjectInTransit(t *testing.T) {
	for code, transit := range map[fault.Code]ledger.Transit{
		fault.Moved: {Stage: ledger.Left, ID: "id"}, fault.Arriving: {Stage: ledger.Arriving, ID: "id"}, fault.Unrecovered: {Stage: ledger.Arriving},
	} {
		h := deployed(project("app db:/data"))
		h.Book.Owner.Transit, h.Containers = transit, nil
		for _, power := range []decide.Power{decide.Deploy, decide.Discard, decide.BeginNew, decide.TakeOver, decide.Move} {
			if got := codes(decide.Ownership(&h.World, decide.Claimant{Root: "/srv/shop"}, power)); !slices.Equal(got, []fault.Code{code}) {
				t.Errorf("%+v with power %d: got %v, want %s", transit, power, got, code)
			}
		}
		h.Book.Records = nil
		if got := decide.Ownership(&h.World, decide.Claimant{Root: "/srv/shop"}, decide.BeginNew); got != nil {
			t.Errorf("%+v with no data left: %v", transit, got)
		}
	}
}

func (h *host) downWithVolumes() *decide.Removal {
	h.Surveys = map[plan.Place]facts.Survey{}
	for source := range h.files {
		h.Surveys[plan.Place{Source: source}] = h.survey(facts.Question{Place: plan.Place{Source: source}})
	}
	return decide.Down(&h.World, decide.Teardown{Derived: true})
}

func TestOnlyCopiesAreDeletedFromTheOldSide(t *testing.T) {
	h := deployed(project("app db:/data nfs:/shared"))
	copied := plan.Named("shop_db")
	h.Book.Owner.Transit, h.Containers = ledger.Transit{Stage: ledger.Left, Copied: []string{copied.ID()}}, nil
	removal := h.downWithVolumes()
	if len(removal.Delete) != 1 || removal.Delete[0].Volume.Source != copied || len(removal.Release) != 1 {
		t.Fatalf("deletes %v, and releases %v", removal.Delete, removal.Release)
	}
}

func TestOfASupersededSideOnlyPlainLocalVolumesAreDeleted(t *testing.T) {
	h := deployed(project("app db:/data nfs:/shared linked:/elsewhere"))
	h.Book.Owner.Transit, h.Containers = ledger.Transit{Stage: ledger.Left}, nil
	h.Book.Record(plan.Named("shop_nfs")).Volume.Options = "a server"
	h.Book.Record(plan.Named("shop_linked")).Apart = true
	removal := h.downWithVolumes()
	if len(removal.Delete) != 1 || removal.Delete[0].Volume.Source != plan.Named("shop_db") || len(removal.Release) != 2 {
		t.Fatalf("deletes %v, and releases %v", removal.Delete, removal.Release)
	}
}
