package archive

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/holdfast/holdfast/internal/archive/crew"
	"github.com/holdfast/holdfast/internal/archive/cut"
	"github.com/holdfast/holdfast/internal/archive/fsys"
	"github.com/holdfast/holdfast/internal/archive/memo"
	"github.com/holdfast/holdfast/internal/repo"
	"github.com/holdfast/holdfast/internal/repo/format"
)

const (
	defaultSettle = 2 * time.Second
	stashMemory   = 48 << 20
	listingMemory = 8 << 20

	// Live goes round again while a round is long enough, and finds enough, to matter.
	maxRounds   = 6
	briefRound  = 100 * time.Millisecond
	smallChange = 4 << 20
)

// Capture makes one snapshot: Live while the writers run, Final while they do not, then Commit.
// Extras may be added at any point before Commit. It must be closed. Its methods may not be called
// concurrently, except that AddFile and AddStream may run beside each other, Live and Final.
// After an error from Live, Final or Commit, only Close is left.
type Capture struct {
	opts   CaptureOptions
	writer *repo.Writer
	trees  []*tree

	listings, stash *memo.Spool
	devices         sync.Map // st_dev to *device

	mu     sync.Mutex
	draft  draft
	clones []*fsys.File
	zero   *repo.ID

	instant   time.Time // of Final; zero before it, and after a later Live
	committed bool
	err       error
}

// NewCapture prepares a capture of sources, of which there may be none, into a repository that is
// open for writing.
func NewCapture(ctx context.Context, r *repo.Repo, sources []Source, opts CaptureOptions) (*Capture, error) {
	opts.Settle = cmp.Or(opts.Settle, defaultSettle)
	c := &Capture{opts: opts}
	if err := c.open(ctx, r, sources); err != nil {
		return nil, errors.Join(err, c.Close())
	}
	return c, nil
}

func (c *Capture) open(ctx context.Context, r *repo.Repo, sources []Source) (err error) {
	if len(sources) > 0 {
		if err := os.MkdirAll(c.opts.WorkDir, 0o700); err != nil {
			return fmt.Errorf("make the work folder: %w", err)
		}
	}
	for _, s := range sources {
		if err := format.CheckName(s.Name); err != nil {
			return fmt.Errorf("source: %w", err)
		}
		if slices.ContainsFunc(c.trees, func(t *tree) bool { return t.Name == s.Name }) {
			return fmt.Errorf("two sources are named %q", s.Name)
		}
		t, err := openTree(s)
		if err != nil {
			return err
		}
		t.cache, c.trees = memo.Open(c.opts.WorkDir, s.cacheKey()), append(c.trees, t)
		if _, err := t.root(); err != nil {
			return err
		}
	}
	if c.listings, err = memo.NewSpool(c.opts.WorkDir, listingMemory, r.Reserve()); err != nil {
		return err
	}
	if c.stash, err = memo.NewSpool(c.opts.WorkDir, stashMemory, r.Reserve()); err != nil {
		return err
	}
	c.writer, err = r.NewWriter(ctx)
	return err
}

// Live stores the sources while they are being written to, going round again for as long as that
// shrinks what is left, and makes all so far durable. It may be repeated, or left out.
// NewBytes is that of the last round, and so suggests what Final will find.
func (c *Capture) Live(ctx context.Context) (Pass, error) {
	c.instant = time.Time{}
	var sum Pass
	for start := time.Now(); ; {
		p, err := c.scan(ctx, false)
		if err != nil {
			return sum, err
		}
		shrinking := sum.Rounds == 0 || p.NewBytes < sum.NewBytes*3/4
		sum = Pass{
			Files: p.Files, Bytes: p.Bytes, NewBytes: p.NewBytes, Untimed: p.Untimed, Rounds: sum.Rounds + 1,
			ReadFiles: sum.ReadFiles + p.ReadFiles, ReadBytes: sum.ReadBytes + p.ReadBytes,
			StoredBytes: sum.StoredBytes + p.StoredBytes, Elapsed: time.Since(start),
		}
		if !shrinking || sum.Rounds == maxRounds || p.Elapsed < briefRound || p.NewBytes < smallChange {
			return sum, nil
		}
	}
}

// Final catches what Live left, and must run while nothing writes to the sources. Without
// NoStash it neither compresses nor syncs. If the result has Disturbed paths, the caller may stop
// more writers and call it again, give up, or Commit a snapshot that is not of one instant.
func (c *Capture) Final(ctx context.Context) (Pass, error) {
	if c.opts.Hurry && c.err == nil {
		c.err = c.writer.Hurry(ctx)
	}
	c.instant = time.Now()
	return c.scan(ctx, true)
}

// AddFile adds a private file at a path outside VolumesDir.
func (c *Capture) AddFile(ctx context.Context, path string, data []byte) error {
	_, err := c.AddStream(ctx, path, bytes.NewReader(data))
	return err
}

// AddStream adds a private file at a path outside VolumesDir, and returns its length.
// If the reader fails, the file is left out and the capture can go on.
func (c *Capture) AddStream(ctx context.Context, path string, r io.Reader) (int64, error) {
	if names, err := fsys.Split(path); err != nil {
		return 0, err
	} else if len(names) == 0 || names[0] == VolumesDir {
		return 0, fmt.Errorf("an extra file cannot be at %q", path)
	}
	node := format.Node{Type: format.File, Perm: 0o600, ModTime: time.Unix(0, 0)}
	err := crew.Run(ctx, func(ctx context.Context, team *crew.Crew) error {
		chunks, err := c.cutter(ctx, team, 0).Stream(r, nil)
		node.Content, node.Size = contentOf(chunks), lengthOf(chunks)
		return err
	})
	if err != nil {
		return 0, fmt.Errorf("store %q: %w", path, err)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	return node.Size, c.draft.put(path, node)
}

// cutter returns a Cutter that saves new chunks in the repository.
func (c *Capture) cutter(ctx context.Context, team *crew.Crew, key memo.Key) *cut.Cutter {
	return &cut.Cutter{
		Crew: team, Key: key, Read: func(int64) {},
		Keep: func(data []byte, chunk *memo.Chunk) (err error) {
			chunk.ID, err = c.writer.SaveBlob(ctx, format.DataBlob, data)
			return err
		},
		Zero: func() (memo.Chunk, error) {
			c.mu.Lock()
			defer c.mu.Unlock()
			if c.zero == nil {
				id, err := c.writer.SaveBlob(ctx, format.DataBlob, fsys.Zeros[:])
				if err != nil {
					return memo.Chunk{}, err
				}
				c.zero = &id
			}
			return memo.Chunk{ID: *c.zero, Length: fsys.ZeroRun}, nil
		},
	}
}

// Commit stores what Final caught and saves the snapshot, durably. It does not touch the sources.
// The snapshot's time is that of Final.
func (c *Capture) Commit(ctx context.Context, tags []string) (repo.Snapshot, error) {
	if c.err != nil {
		return repo.Snapshot{}, c.err
	}
	if c.instant.IsZero() && len(c.trees) > 0 {
		return repo.Snapshot{}, errors.New("a capture cannot be committed without Final")
	}
	// Host and paths never vary, since `restic forget` groups by them.
	s := repo.Snapshot{Time: cmp.Or(c.instant, time.Now()).UTC(), Hostname: "holdfast", Paths: []string{"/"}, Tags: tags}
	if c.err = c.buildAll(ctx); c.err == nil {
		s.Tree, c.err = c.draft.save(ctx, c.writer)
	}
	if c.err == nil {
		s, c.err = c.writer.Commit(ctx, s)
	}
	if c.err != nil {
		return s, c.err
	}
	c.committed, c.err = true, errors.New("the capture has been committed")
	return s, nil
}

// Added returns the bytes that the capture has added to the repository so far.
func (c *Capture) Added() int64 { return c.writer.Added() }

// Hurried reports whether the capture was committed with blobs that repo.Repo.Tighten has yet to compress.
func (c *Capture) Hurried() bool { return c.committed && c.writer.Hurried() }

// Close saves the caches after a Commit, and otherwise removes all that the capture has stored.
// Nothing need wait for it but the next capture or restore.
func (c *Capture) Close() error {
	for _, t := range c.trees {
		if c.committed {
			_ = t.cache.Save(c.listings) // without it the next capture only reads more
		}
		t.cache.Close()
		t.parent.Close()
	}
	for _, f := range c.clones {
		f.Close()
	}
	for _, s := range []*memo.Spool{c.listings, c.stash} {
		if s != nil {
			s.Close()
		}
	}
	c.trees, c.clones, c.listings, c.stash, c.err = nil, nil, nil, nil, errors.New("the capture is closed")
	if c.writer == nil {
		return nil
	}
	return c.writer.Close()
}

// SaveStream stores a stream as a snapshot of its own, with one file at path.
func SaveStream(ctx context.Context, r *repo.Repo, path string, stream io.Reader, tags []string, progress func(Progress)) (s repo.Snapshot, err error) {
	c, err := NewCapture(ctx, r, nil, CaptureOptions{})
	if err != nil {
		return s, err
	}
	defer func() { err = errors.Join(err, c.Close()) }()
	var done counter
	defer watch(ctx, progress, &done, nil)()
	if _, err := c.AddStream(ctx, path, countingReader{stream, &done}); err != nil {
		return s, err
	}
	return c.Commit(ctx, tags)
}
