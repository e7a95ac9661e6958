package point

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"
)

// history returns points that are so far apart, the last on a Sunday night.
func history(n int, apart time.Duration) (c Catalog) {
	last := time.Date(2026, 3, 29, 23, 0, 0, 0, time.UTC)
	for i := range n {
		c.Points = append(c.Points, Point{ID: fmt.Sprint(i), Time: last.Add(time.Duration(i+1-n) * apart)})
	}
	return c
}

func kept(c Catalog, policy Policy, pinned ...string) (ids []string) {
	expired := c.Expired(policy, pinned)
	for _, p := range c.Points {
		if !slices.ContainsFunc(expired, func(e Point) bool { return e.ID == p.ID }) {
			ids = append(ids, p.ID)
		}
	}
	return ids
}

func TestDefaultPolicy(t *testing.T) {
	// Four a day for 30 days: the last ten, the last of four more days, and of three more weeks.
	const want = "[35 63 91 95 99 103 107 110 111 112 113 114 115 116 117 118 119]"
	if got := fmt.Sprint(kept(history(120, 6*time.Hour), DefaultPolicy)); got != want {
		t.Errorf("kept %s, want %s", got, want)
	}
}

func TestWhatIsAlwaysKept(t *testing.T) {
	c := history(8, time.Minute)
	c.Points[0].Name, c.Points[7].Incomplete = "audit", true
	for i := range c.Points {
		if i <= 3 {
			c.Points[i].Filled = []string{"uploads"}
		} else {
			c.Points[i].Empty = []string{"uploads", "never filled"}
		}
	}
	if got := fmt.Sprint(kept(c, Policy{}, "1")); got != "[0 1 3 6]" {
		t.Errorf("kept %s, want the named, the pinned, the last filled and the newest complete one", got)
	}
}

func TestIncompletePointsPushNoneOut(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 200 {
		all, complete := history(1+random.IntN(60), time.Duration(1+random.IntN(48))*time.Hour), Catalog{}
		for i := range all.Points {
			if all.Points[i].Incomplete = random.IntN(2) == 0; !all.Points[i].Incomplete {
				complete.Points = append(complete.Points, all.Points[i])
			}
		}
		among := kept(all, DefaultPolicy)
		for _, id := range kept(complete, DefaultPolicy) {
			if !slices.Contains(among, id) {
				t.Fatalf("point %s is pushed out of %+v", id, all.Points)
			}
		}
	}
}

func TestImagesGoWithTheirLastPoint(t *testing.T) {
	c := Catalog{
		Points: []Point{{ID: "old", Images: []string{"a", "b", "c"}}, {ID: "new", Images: []string{"b"}}},
		Images: map[string]string{"a": "saved a", "b": "saved b", "c": "saved c"},
	}
	if got := c.Forgettable(c.Points[:1], []string{"c"}); !slices.Equal(got, []string{"old", "saved a"}) {
		t.Errorf("forgets %q", got)
	}
	c.Damaged = []string{"unreadable"}
	if got := c.Forgettable(c.Points[:1], nil); !slices.Equal(got, []string{"old"}) {
		t.Errorf("forgets %q beside a point that cannot be read", got)
	}
}
