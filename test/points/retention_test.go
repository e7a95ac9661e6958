package points

import (
	"slices"
	"strings"
	"testing"

	"github.com/holdfast/holdfast/internal/point"
)

func TestRetention(t *testing.T) {
	a := newApp(t, oneVolume)
	a.do("up")
	named := a.snapshot("--name", "audit")
	a.exits(2, "snapshot", "--name", "audit")
	a.Setenv("SETTING", "two")
	wayBack := a.do("up").RestorePoint
	oldest := a.snapshot()
	a.fill(a.data("large"), 4<<20)
	a.snapshot()
	a.Write(a.data("large"), "small")
	for range point.DefaultPolicy.Last - 2 {
		a.snapshot()
	}
	newest := a.snapshot()
	// The last point of a day stays, should midnight have passed meanwhile.
	sameDay := oldest.Time.UTC().YearDay() == newest.Time.UTC().YearDay()
	if ids := a.points(); sameDay && (len(ids) != point.DefaultPolicy.Last+2 || slices.Contains(ids, oldest.ID)) {
		t.Fatalf("the points are %v, and the oldest unneeded one was %s", ids, oldest.ID)
	}

	if freed := a.do("prune", "--keep", "1").FreedBytes; freed < 4<<20 {
		t.Fatalf("prune freed %d bytes", freed)
	}
	a.equal("what is kept", strings.Join(a.points(), " "), named.ID+" "+wayBack.ID+" "+newest.ID)
	a.Holdfast("prune", wayBack.ID).Exits(3, "a rollback needs it")
	a.do("prune", "audit")
	a.equal("what is kept", strings.Join(a.points(), " "), wayBack.ID+" "+newest.ID)

	// An app that deletes all of its files is not known to be in trouble.
	a.in("app", "rm /data/*")
	emptied := a.snapshot()
	a.do("prune", "--keep", "1")
	a.equal("what is kept", strings.Join(a.points(), " "), wayBack.ID+" "+newest.ID+" "+emptied.ID)
	a.equal("the point", a.do("rollback").Restored.ID, wayBack.ID)
}
