package offhost

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/holdfast/holdfast/internal/fault"
	"github.com/holdfast/holdfast/internal/point"
	"github.com/holdfast/holdfast/internal/repo"
)

// shelf is one project's snapshots in a repository.
type shelf struct {
	point.Catalog
	repo      *repo.Repo
	snapshots map[string]repo.Snapshot
	// first holds the place in Points of the first point of each likeness.
	first map[likeness]int
}

// likeness is what the copies of a snapshot share. Its id differs with each key.
type likeness struct {
	time time.Time
	tree repo.ID
}

func likenessOf(s repo.Snapshot) likeness { return likeness{s.Time.UTC(), s.Tree} }

// readShelf lists a project's snapshots. With no project it lists all, as in a vault.
func readShelf(ctx context.Context, r *repo.Repo, project string) (*shelf, error) {
	all, damaged, err := r.Snapshots(ctx)
	s := &shelf{repo: r, snapshots: map[string]repo.Snapshot{}, first: map[likeness]int{}}
	for _, snapshot := range all {
		if project == "" || point.OriginOf(snapshot.Tags).Project == project {
			s.add(snapshot)
		}
	}
	for _, id := range damaged {
		s.Damaged = append(s.Damaged, id.String())
	}
	return s, err
}

func (s *shelf) add(snapshot repo.Snapshot) {
	s.snapshots[snapshot.ID.String()] = snapshot
	place := len(s.Points)
	if s.Add(snapshot.ID.String(), snapshot.Time, snapshot.Tags); len(s.Points) > place && s.twin(snapshot) == nil {
		s.first[likenessOf(snapshot)] = place
	}
}

// twin returns this shelf's copy of another's point, or nil.
func (s *shelf) twin(of repo.Snapshot) *point.Point {
	if i, found := s.first[likenessOf(of)]; found {
		return &s.Points[i]
	}
	return nil
}

// find returns the points that are named. A destination may have one name several times, and the newest is meant.
func (s *shelf) find(names []string, lister string) (points []point.Point, err error) {
	newestFirst := point.Catalog{Points: slices.Clone(s.Points)}
	slices.Reverse(newestFirst.Points)
	for _, name := range names {
		p, err := newestFirst.Find(name)
		if err != nil {
			return nil, fault.Inputf("no single restore point answers to %q; `%s` lists them", name, lister)
		}
		points = append(points, p)
	}
	return points, nil
}

// Catalog lists a project's points, or with no project all that were pushed.
func (d *Destination) Catalog(ctx context.Context, project string) (point.Catalog, error) {
	if err := d.require(); err != nil {
		return point.Catalog{}, err
	}
	s, err := readShelf(ctx, d.repo, project)
	s.Points = slices.DeleteFunc(s.Points, func(p point.Point) bool { return p.Project == "" })
	return s.Catalog, d.explain(err)
}

// Project returns the project that is meant: the given one if it has points, or else the only one that has.
func (d *Destination) Project(ctx context.Context, given string) (string, error) {
	all, err := d.Catalog(ctx, "")
	if err != nil {
		return "", err
	}
	names := distinct(all.Points, func(p point.Point) string { return p.Project })
	switch {
	case slices.Contains(names, given):
		return given, nil
	case len(names) == 0:
		return "", fault.Inputf("%s holds no restore point", d.Address)
	case len(names) == 1 && given == "":
		return names[0], nil
	}
	problem := "several projects"
	if given != "" {
		problem = fmt.Sprintf("no restore point of project %s", given)
	}
	return "", fault.Inputf("%s holds %s; choose with -p from: %s", d.Address, problem, strings.Join(names, ", "))
}

func distinct(points []point.Point, key func(point.Point) string) (keys []string) {
	for _, p := range points {
		keys = append(keys, key(p))
	}
	slices.Sort(keys)
	return slices.Compact(keys)
}

func (d *Destination) lister() string {
	return fault.Shell("holdfast", "snapshots", d.Address.String())
}

// Describe names a point at a destination for a person who must choose.
func Describe(p point.Point) string {
	return strings.TrimSpace(fmt.Sprintf("%s from %s, taken %s %s", p.Short(), p.Host, p.Time.Local().Format(time.DateTime), p.Name))
}
