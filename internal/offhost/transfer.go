package offhost

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/holdfast/holdfast/internal/fault"
	"github.com/holdfast/holdfast/internal/plan"
	"github.com/holdfast/holdfast/internal/point"
	"github.com/holdfast/holdfast/internal/repo"
)

// Transfer is what a push or a pull did. It counts even beside an error.
type Transfer struct {
	// Held are the chosen points that both sides have now, and Copied those of them that are new.
	// Both are oldest first, and have the ids of the side that received them.
	Held, Copied []point.Point
	// Images are the ids of the saved images that the held points need and both sides have.
	Images []string
	Bytes  int64
}

// Newest returns the newest point that is held, a complete one if there is any, or nil.
func (t Transfer) Newest() *point.Point { return point.Catalog{Points: t.Held}.Newest() }

// Push copies a vault's points, or the named ones, with their saved images. It makes the repository
// if there is none. from needs no Vault.
func (d *Destination) Push(ctx context.Context, vault *repo.Repo, from point.Origin, names []string) (Transfer, error) {
	local, err := readShelf(ctx, vault, "")
	if err != nil {
		return Transfer{}, err
	}
	points := local.Points
	if len(names) > 0 {
		if points, err = local.find(names, "holdfast snapshots"); err != nil {
			return Transfer{}, err
		}
	}
	if !d.Exists() {
		if err := d.Address.checkVacant(); err != nil {
			return Transfer{}, err
		} else if err := d.unlock(ctx, repo.InitShared, true); err != nil {
			return Transfer{}, d.explain(err)
		}
	}
	if err := d.lock(ctx); err != nil {
		return Transfer{}, err
	} else if err := d.keepKeys(ctx, plan.StackOf(from.Project)); err != nil {
		return Transfer{}, err
	}
	remote, err := readShelf(ctx, d.repo, from.Project)
	if err != nil {
		return Transfer{}, err
	}
	from.Vault = vault.ID()[:min(16, len(vault.ID()))]
	sent, err := d.transfer(ctx, local, remote, points, func(s *repo.Snapshot) { s.Hostname, s.Tags = from.Host, from.Retag(s.Tags) })
	if len(names) == 0 && len(local.Damaged) > 0 {
		err = errors.Join(err, fmt.Errorf("snapshot %.8s was not copied: %w", local.Damaged[0], repo.ErrDamaged))
	}
	return sent, err
}

// Choice is the points that a pull is to fetch.
type Choice struct {
	from   *shelf
	points []point.Point
	// Fuller are the last points with files of a volume that the newest lacks, if that alone was chosen.
	Fuller []point.Point
}

// Choose picks a project's points: those that are named, or all, or else the newest complete one.
// It does not guess between the histories of several vaults, nor that a snapshot which cannot be read is old.
func (d *Destination) Choose(ctx context.Context, project string, names []string, all bool) (Choice, error) {
	remote, err := readShelf(ctx, d.repo, project)
	if err != nil {
		return Choice{}, err
	}
	choice, histories := Choice{from: remote}, remote.ByVault()
	if len(names) > 0 {
		if choice.points, err = remote.find(names, d.lister()); err != nil || !all {
			return choice, err
		}
		histories = slices.DeleteFunc(histories, func(h point.Catalog) bool {
			return !slices.ContainsFunc(choice.points, func(p point.Point) bool { return p.Vault == h.Points[0].Vault })
		})
	} else if len(histories) != 1 || len(remote.Damaged) > 0 {
		return choice, d.ambiguous(project, remote, all)
	}
	if choice.points = nil; !all {
		newest := *histories[0].Newest()
		return Choice{remote, []point.Point{newest}, fuller(histories[0], newest)}, nil
	}
	for _, h := range histories {
		choice.points = append(choice.points, h.Points...)
	}
	return choice, nil
}

func fuller(history point.Catalog, than point.Point) (points []point.Point) {
	has := slices.Concat(than.Filled, than.Empty)
	for _, p := range slices.Backward(history.Points) {
		if !p.Incomplete && slices.ContainsFunc(p.Filled, func(volume string) bool { return !slices.Contains(has, volume) }) {
			points, has = append(points, p), append(has, p.Filled...)
		}
	}
	return points
}

func (d *Destination) ambiguous(project string, remote *shelf, all bool) error {
	histories := remote.ByVault()
	refusal := fault.Refusal{
		Code: fault.Ambiguous, Subject: project,
		Cause: fmt.Sprintf("%d vaults have pushed project %s to %s, and the newest point may not be the one that you want", len(histories), project, d.Address),
	}
	if len(remote.Damaged) > 0 {
		refusal.Code, refusal.Cause = fault.Damaged, fmt.Sprintf("snapshot %.8s at %s cannot be read, and may be the newest point of project %s", remote.Damaged[0], d.Address, project)
	}
	slices.SortFunc(histories, func(a, b point.Catalog) int { return b.Newest().Time.Compare(a.Newest().Time) })
	for _, h := range histories {
		way := fault.WayOut{When: "For " + Describe(*h.Newest()), Again: []string{h.Newest().Short()}}
		if all {
			way.When += ", and all else from that vault"
		}
		refusal.WaysOut = append(refusal.WaysOut, way)
	}
	return fault.Refuse(refusal)
}

// Pull copies the chosen points, with their saved images, into a vault's repository. It writes
// nothing at the destination.
func (d *Destination) Pull(ctx context.Context, choice Choice, vault *repo.Repo) (Transfer, error) {
	local, err := readShelf(ctx, vault, "")
	if err != nil {
		return Transfer{}, err
	}
	got, err := d.transfer(ctx, choice.from, local, choice.points, func(s *repo.Snapshot) {
		s.Hostname, s.Tags = "holdfast", point.Origin{}.Retag(s.Tags)
		// In a vault, a name means one point.
		if name, _ := s.Tag("name"); slices.ContainsFunc(local.Points, func(p point.Point) bool { return p.Name == name }) {
			s.Tags = slices.DeleteFunc(s.Tags, func(tag string) bool { return tag == "name="+name })
		}
	})
	if err == nil && len(got.Held) == 0 {
		err = fmt.Errorf("what was chosen has been pruned from %s meanwhile", d.Address)
	}
	return got, err
}

// mover copies between two shelves.
type mover struct {
	Transfer
	from, to *shelf
	copier   *repo.Copier
	relabel  func(*repo.Snapshot)
	// mend is set if what the target has already must be checked against what it has lost.
	mend bool
	// damage is what the source could not give. It keeps nothing else from being copied.
	damage []error
}

func (d *Destination) transfer(ctx context.Context, from, to *shelf, points []point.Point, relabel func(*repo.Snapshot)) (Transfer, error) {
	copier, err := to.repo.NewCopier(ctx, from.repo, d.Progress)
	if err != nil {
		return Transfer{}, err
	}
	m := &mover{from: from, to: to, copier: copier, relabel: relabel, mend: copier.Hurt()}
	// The newest goes first, since a link that fails should leave the best point across.
	points = slices.SortedFunc(slices.Values(points), func(a, b point.Point) int { return b.Time.Compare(a.Time) })
	err = m.moveAll(ctx, slices.CompactFunc(points, func(a, b point.Point) bool { return a.ID == b.ID }))
	slices.Reverse(m.Held)
	slices.Reverse(m.Copied)
	m.Bytes = copier.Added()
	return m.Transfer, errors.Join(append(m.damage, err, copier.Close())...)
}

// moveAll sends the first point alone, and the others in groups, so that small ones do not each cost packs and an index.
func (m *mover) moveAll(ctx context.Context, points []point.Point) (err error) {
	for n := 1; len(points) > 0 && err == nil; n, err = m.stage(ctx, points) {
		for _, p := range points[:n] {
			if err := m.movePoint(ctx, p); err != nil {
				return err
			}
		}
		points = points[n:]
	}
	return err
}

// stage copies the blobs of the first few points, and returns how many those are.
func (m *mover) stage(ctx context.Context, points []point.Point) (n int, err error) {
	const groupBytes = 32 << 20
	for before := m.copier.Added(); n < len(points) && m.copier.Added()-before < groupBytes; n++ {
		if s := m.from.snapshots[points[n].ID]; m.to.twin(s) == nil {
			// What is wrong with one point is found again, and reported, when its turn comes.
			if err := m.copier.Stage(ctx, s); err != nil && !errors.Is(err, repo.ErrDamaged) && !errors.Is(err, repo.ErrNotFound) {
				return 0, err
			}
		}
	}
	return n, nil
}

func (m *mover) movePoint(ctx context.Context, p point.Point) error {
	for _, image := range p.Images {
		id := m.from.Images[image]
		if id == "" || slices.Contains(m.Images, image) {
			continue
		}
		// Data is worth having even if its image is lost.
		if held, err := m.move(ctx, m.from.snapshots[id], m.to.Images[image] != "", fmt.Sprintf("image %.19s", image)); err != nil {
			return err
		} else if held {
			m.Images = append(m.Images, image)
		} else {
			delete(m.from.Images, image)
		}
	}
	snapshot := m.from.snapshots[p.ID]
	there := m.to.twin(snapshot) != nil
	held, err := m.move(ctx, snapshot, there, "restore point "+p.Short())
	if held {
		if m.Held = append(m.Held, *m.to.twin(snapshot)); !there {
			m.Copied = append(m.Copied, *m.to.twin(snapshot))
		}
	}
	return err
}

// move copies a snapshot unless it is there, and reports whether the target has it whole.
func (m *mover) move(ctx context.Context, s repo.Snapshot, there bool, what string) (held bool, err error) {
	if !there {
		m.relabel(&s)
		if s, err = m.copier.Copy(ctx, s); err == nil {
			m.to.add(s)
		}
	} else if m.mend {
		err = m.copier.Mend(ctx, s)
	}
	switch {
	case errors.Is(err, repo.ErrNotFound):
		return false, nil // pruned since it was listed
	case errors.Is(err, repo.ErrDamaged):
		m.damage = append(m.damage, fmt.Errorf("%s was not copied: %w", what, err))
		return false, nil
	}
	return err == nil, err
}
