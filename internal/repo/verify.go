package repo

import (
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"

	"github.com/holdfast/holdfast/internal/repo/backend"
	"github.com/holdfast/holdfast/internal/repo/format"
)

// VerifyOptions says how deep Verify looks.
type VerifyOptions struct {
	// ReadData reads every pack in full. Without it, only snapshots, indexes and trees are read,
	// and packs are checked for their presence and size.
	ReadData bool
	// Sample, if above 0, is the share of the packs that ReadData reads. They are drawn at random.
	Sample   float64
	Progress func(Progress) // in packs; may be nil
}

// Report is what Verify found.
type Report struct {
	Snapshots   int
	Bytes, Read int64 // in packs, and in those that were to be read in full
	Files       []DamagedFile
	Affected    []DamagedSnapshot
}

// OK reports whether nothing is damaged.
func (r *Report) OK() bool { return len(r.Files) == 0 && len(r.Affected) == 0 }

// DamagedFile is a damaged file of the repository. It need not affect any snapshot.
type DamagedFile struct {
	Kind    backend.Kind
	ID      ID
	Problem string
}

// DamagedSnapshot is a snapshot that cannot be restored in full.
type DamagedSnapshot struct {
	Snapshot Snapshot // only its ID, if its own file is damaged
	Paths    []string // the first 100; a directory stands for all in it, and "" for everything
	Total    int64
}

// Verify looks for damage. An error means that it could not finish, not that it found some.
// In a repository open for writing, damaged blobs are recorded so that no later snapshot uses
// them. No Writer may be open.
func (r *Repo) Verify(ctx context.Context, opts VerifyOptions) (Report, error) {
	r.batchMu.Lock()
	defer r.batchMu.Unlock()
	if r.batch != nil {
		return Report{}, errWriting
	}
	snapshots, unreadable, err := r.Snapshots(ctx)
	if err != nil {
		return Report{}, err
	}
	if err := r.dropIndex(ctx); err != nil { // it must be newer than the list of snapshots
		return Report{}, err
	}
	x, err := r.loadIndex(ctx)
	if err != nil {
		return Report{}, err
	}
	if len(x.badFiles) > 0 {
		if err := r.adopt(ctx, x); err != nil {
			return Report{}, err
		}
	}
	v := &verifier{repo: r, index: x, problems: map[ID]string{}}
	if err := v.checkPacks(ctx, opts); err != nil {
		return Report{}, err
	}
	trees := &reach{repo: r, file: v.checkFile, tree: v.checkTree}
	if err := trees.walk(ctx, snapshots); err != nil {
		return Report{}, err
	}
	report := v.report()
	report.Snapshots = len(snapshots) + len(unreadable)
	for _, id := range unreadable {
		report.Files = append(report.Files, DamagedFile{Kind: backend.Snapshot, ID: id, Problem: "cannot be read"})
		report.Affected = append(report.Affected, DamagedSnapshot{Snapshot{ID: id}, []string{""}, 1})
	}
	for _, s := range snapshots {
		if flaws, total := trees.flaws(s); total > 0 {
			hit := DamagedSnapshot{Snapshot: s, Total: total}
			for _, f := range flaws {
				hit.Paths = append(hit.Paths, f.path)
			}
			slices.Sort(hit.Paths)
			report.Affected = append(report.Affected, hit)
		}
	}
	return report, r.saveDamage(ctx)
}

type verifier struct {
	repo  *Repo
	index *index
	read  int64

	mu       sync.Mutex
	problems map[ID]string // by pack
}

func (v *verifier) note(pack ID, problem string) {
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.problems[pack] == "" {
		v.problems[pack] = problem
	}
}

func (v *verifier) checkPacks(ctx context.Context, opts VerifyOptions) error {
	packs := slices.Clone(v.index.packs)
	toRead := len(packs)
	if !opts.ReadData {
		toRead = 0
	} else if opts.Sample > 0 {
		rand.Shuffle(len(packs), func(i, j int) { packs[i], packs[j] = packs[j], packs[i] })
		toRead = min(toRead, int(math.Ceil(opts.Sample*float64(toRead))))
	}
	progress := newMeter(opts.Progress, packs[:toRead])
	v.read = progress.state.TotalBytes
	return each(ctx, v.repo, packs, func(i int, p *packInfo) error {
		if i < toRead {
			defer progress.done(p)
		}
		switch size, exists := v.index.stored[p.id]; {
		case !exists:
			v.note(p.id, "is missing")
		case size != p.size:
			v.note(p.id, fmt.Sprintf("has %d bytes, not %d", size, p.size))
		case i >= toRead:
			return nil
		default:
			if whole, err := v.readWhole(ctx, p); whole || err != nil {
				return err
			}
		}
		return v.readBlobs(ctx, p)
	})
}

// readWhole reports whether a pack and every blob in it are what the index says.
func (v *verifier) readWhole(ctx context.Context, p *packInfo) (bool, error) {
	listed := v.index.list(p)
	header, err := v.repo.readHeader(ctx, p.id, p.size)
	var data []byte
	if err == nil {
		data = make([]byte, p.size)
		err = v.repo.readPack(ctx, p, data, 0)
	}
	switch {
	case errors.Is(err, ErrDamaged):
		v.note(p.id, "cannot be read, or has a damaged header")
	case err != nil:
		return false, err
	case format.Hash(data) != p.id:
		v.note(p.id, "does not match its name")
	case !slices.Equal(header.Blobs, listed.Blobs):
		v.note(p.id, "does not match the index")
	default:
		var plain []byte
		for _, b := range listed.Blobs {
			if plain, err = v.repo.openBlob(plain[:0], b, data[b.Offset:][:b.Length]); err != nil {
				return false, nil //nolint:nilerr // readBlobs names it
			}
			v.index.clearDamage(p.id, b.Offset)
		}
		return true, nil
	}
	return false, nil
}

// readBlobs finds which blobs of a damaged pack are lost.
func (v *verifier) readBlobs(ctx context.Context, p *packInfo) error {
	for _, b := range v.index.list(p).Blobs {
		if err := v.repo.checkCopy(ctx, v.index, location{b, p}); err != nil && !errors.Is(err, ErrDamaged) {
			return err
		}
	}
	return nil
}

// usable returns a copy of a blob that is not known to be damaged.
func (v *verifier) usable(ctx context.Context, t format.BlobType, id ID) (location, error) {
	_, copies, err := v.repo.find(ctx, make([]location, 0, 2), t, id)
	if err != nil {
		return location{}, err
	}
	for _, at := range copies {
		if v.index.isDamaged(at.pack.id, at.Offset) {
			continue
		}
		if at.pack.adopted && len(v.index.badFiles) == 0 {
			v.note(at.pack.id, "is in no index")
		}
		return at, nil
	}
	return location{}, ErrDamaged
}

func (v *verifier) checkTree(id ID) {
	_, _ = v.usable(context.Background(), format.TreeBlob, id) // it was read; this notes a lost index
}

func (v *verifier) checkFile(ctx context.Context, n *format.Node) error {
	size := int64(0)
	for _, id := range n.Content {
		at, err := v.usable(ctx, format.DataBlob, id)
		if err != nil {
			return err
		}
		size += int64(at.Size())
	}
	if size != n.Size {
		return ErrDamaged
	}
	return nil
}

func (v *verifier) report() Report {
	x := v.index
	report := Report{Read: v.read}
	for _, size := range x.stored {
		report.Bytes += size
	}
	for _, id := range sortedIDs(x.badFiles) {
		_, problem, _ := strings.Cut(x.badFiles[id].Error(), id.String()+": ")
		report.Files = append(report.Files, DamagedFile{Kind: backend.Index, ID: id, Problem: "cannot be read: " + problem})
	}
	for at := range x.damaged {
		if x.packIDs[at.Pack] != nil {
			v.note(at.Pack, "holds damaged blobs")
		}
	}
	for _, id := range sortedIDs(v.problems) {
		report.Files = append(report.Files, DamagedFile{backend.Pack, id, v.problems[id]})
	}
	return report
}

// meter reports progress through a list of packs.
type meter struct {
	mu     sync.Mutex
	report func(Progress)
	state  Progress
}

func newMeter(report func(Progress), packs []*packInfo) *meter {
	m := &meter{report: report, state: Progress{TotalFiles: int64(len(packs))}}
	for _, p := range packs {
		m.state.TotalBytes += p.size
	}
	return m
}

func (m *meter) done(p *packInfo) { m.add(p.size) }

// add counts one pack, of which so many bytes mattered.
func (m *meter) add(bytes int64) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.state.Files, m.state.Bytes = m.state.Files+1, m.state.Bytes+bytes; m.report != nil {
		m.report(m.state)
	}
}
