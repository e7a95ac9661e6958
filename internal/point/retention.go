package point

import (
	"slices"
)

// Policy says how many points are kept, besides those that always are.
type Policy struct{ Last, Daily, Weekly int }

// DefaultPolicy is applied after each command that takes a point.
var DefaultPolicy = Policy{Last: 10, Daily: 7, Weekly: 4}

// Expired returns the points that the policy lets go. It never lets go of the
// newest complete point, a named or pinned one, or the last with an emptied
// volume's files. Incomplete points are counted apart, and push no good one out.
func (c Catalog) Expired(policy Policy, pinned []string) []Point {
	var expired []Point
	var complete, incomplete int
	days, weeks := map[[2]int]bool{}, map[[2]int]bool{}
	first := func(seen map[[2]int]bool, limit, year, n int) bool {
		if len(seen) >= limit || seen[[2]int{year, n}] {
			return false
		}
		seen[[2]int{year, n}] = true
		return true
	}
	pinned = append(c.lastFilled(), pinned...)
	for _, p := range slices.Backward(c.Points) {
		keep := p.Name != "" || slices.Contains(pinned, p.ID)
		if at := p.Time.UTC(); p.Incomplete {
			incomplete++
			keep = keep || incomplete <= policy.Last
		} else {
			complete++
			year, week := at.ISOWeek()
			daily, weekly := first(days, policy.Daily, at.Year(), at.YearDay()), first(weeks, policy.Weekly, year, week)
			keep = keep || daily || weekly || complete <= max(1, policy.Last)
		}
		if !keep {
			expired = append(expired, p)
		}
	}
	return expired
}

// lastFilled returns, for each volume that is empty by now, the newest complete
// point in which it had files. An accident looks just like an inbox that was worked off.
func (c Catalog) lastFilled() (ids []string) {
	newest := c.Newest()
	if newest == nil {
		return nil
	}
	for _, volume := range newest.Empty {
		for _, p := range slices.Backward(c.Points) {
			if !p.Incomplete && slices.Contains(p.Filled, volume) {
				ids = append(ids, p.ID)
				break
			}
		}
	}
	return ids
}

// Forgettable returns the snapshots to forget with some points: their own, and
// those of saved images that neither another point nor the running plan needs.
func (c Catalog) Forgettable(points []Point, running []string) []string {
	var ids []string
	gone, needed := map[string]bool{}, map[string]bool{}
	for _, p := range points {
		gone[p.ID], ids = true, append(ids, p.ID)
	}
	for _, p := range c.Points {
		for _, image := range p.Images {
			needed[image] = needed[image] || !gone[p.ID]
		}
	}
	for image, snapshot := range c.Images {
		// A point that cannot be read may need any of them.
		if !needed[image] && !slices.Contains(running, image) && len(c.Damaged) == 0 {
			ids = append(ids, snapshot)
		}
	}
	return ids
}
