package server

import (
	"context"
	"errors"
	"io"
	"os"
	"path"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"github.com/holdfast/holdfast/internal/agent"
	"github.com/holdfast/holdfast/internal/archive"
	"github.com/holdfast/holdfast/internal/durable"
	"github.com/holdfast/holdfast/internal/ledger"
	"github.com/holdfast/holdfast/internal/plan"
	"github.com/holdfast/holdfast/internal/repo"
	"github.com/holdfast/holdfast/internal/repo/backend"
	"github.com/holdfast/holdfast/internal/wire"
)

func (s *server) serveRestores() {
	wire.Act(s.calls, agent.OpenFile, s.openFile)
	agent.Get.Handle(s.calls, s.get)
	agent.Compare.Handle(s.calls, compare)
	agent.DiskOf.Handle(s.calls, diskOf)
	agent.Preview.Handle(s.calls, func(ctx context.Context, r agent.Rewind) (archive.Changes, error) { return s.rewind(ctx, r, true) })
	leased(s, agent.Restore, func(ctx context.Context, _ ledger.Lease, r agent.Rewind) (archive.Changes, error) {
		return s.rewind(ctx, r, false)
	})
	change(s, agent.Extract, func(ctx context.Context, r agent.Rewind) error {
		_, err := at(ctx, r.Project, r.Snapshot, func(from *repo.Repo, id repo.ID) (agent.None, error) {
			return agent.None{}, extract(ctx, from, id, r.Path, agent.Path(r.Tree.Source))
		})
		return err
	})
}

// at runs fn on one snapshot, for reading.
func at[R any](ctx context.Context, project, snapshot string, fn func(*repo.Repo, repo.ID) (R, error)) (result R, err error) {
	id, err := repo.ParseID(snapshot)
	if err != nil {
		return result, err
	}
	r, err := openToRead(ctx, project)
	if err != nil {
		return result, err
	}
	result, err = fn(r, id)
	return result, errors.Join(err, r.Close())
}

func (s *server) rewind(ctx context.Context, r agent.Rewind, dryRun bool) (archive.Changes, error) {
	return at(ctx, r.Project, r.Snapshot, func(from *repo.Repo, id repo.ID) (archive.Changes, error) {
		target := source(r.Tree)
		options := archive.RestoreOptions{Path: r.Path, DryRun: dryRun, Check: r.Check, WorkDir: workDir(r.Project), Progress: reporter(ctx)}
		if r.Foreign {
			options.WorkDir = ""
		}
		if r.Like != nil && !dryRun {
			archive.Share(ctx, agent.Path(*r.Like), target.Path, target.Exclude)
		}
		if r.Absent && dryRun {
			target.Path, options.WorkDir = "/absent", ""
		} else if r.Into != "" {
			target.Path, options.WorkDir = filepath.Join(target.Path, r.Into), ""
			if err := os.MkdirAll(filepath.Dir(target.Path), 0o700); err != nil {
				return archive.Changes{}, err
			}
		}
		if !r.Unused || dryRun || r.Path != "" {
			return archive.Restore(ctx, from, id, target, options)
		}
		options.Base = s.swapBaseline(r.Tree.Source, nil)
		changes, err := archive.Restore(ctx, from, id, target, options)
		if err == nil {
			s.swapBaseline(r.Tree.Source, &archive.Baseline{Snapshot: id, At: time.Now()})
		}
		return changes, err
	})
}

func (s *server) swapBaseline(source plan.Source, next *archive.Baseline) (last *archive.Baseline) {
	s.mu.Lock()
	defer s.mu.Unlock()
	last, s.baselines[source] = s.baselines[source], next
	return last
}

func diskOf(_ context.Context, source plan.Source) (agent.Disk, error) {
	dir := agent.VaultDir
	if source != (plan.Source{}) {
		dir = agent.Path(source)
	}
	var st unix.Stat_t
	if err := unix.Stat(dir, &st); err != nil {
		return agent.Disk{}, err
	}
	free, err := backend.FreeSpace(dir)
	return agent.Disk{Device: st.Dev, Free: free}, err
}

// extract writes a folder of a snapshot that holds plain files, if it has one.
func extract(ctx context.Context, r *repo.Repo, id repo.ID, dir, root string) error {
	entries, err := archive.List(ctx, r, id, dir)
	if errors.Is(err, repo.ErrNotFound) {
		return nil
	} else if err = errors.Join(err, os.MkdirAll(filepath.Join(root, dir), 0o700)); err != nil {
		return err
	}
	for _, entry := range entries {
		name := path.Join(dir, entry.Name)
		if entry.Dir {
			err = errors.Join(err, extract(ctx, r, id, name, root))
			continue
		}
		content, _, failure := archive.ReadFile(ctx, r, id, name)
		var data []byte
		if failure == nil {
			data, failure = io.ReadAll(content)
		}
		if failure == nil {
			failure = durable.WriteFile(filepath.Join(root, name), data, 0o600)
		}
		err = errors.Join(err, failure)
	}
	return err
}

func compare(ctx context.Context, c agent.Comparison) (archive.Changes, error) {
	return at(ctx, c.Project, c.From, func(r *repo.Repo, from repo.ID) (archive.Changes, error) {
		if c.To == "" {
			return archive.DiffLive(ctx, r, from, source(c.Tree), archive.RestoreOptions{WorkDir: workDir(c.Project), Limit: c.Limit, Progress: reporter(ctx)})
		}
		to, err := repo.ParseID(c.To)
		if err != nil {
			return archive.Changes{}, err
		}
		return archive.Diff(ctx, r, from, to, path.Join(archive.VolumesDir, c.Tree.Name), c.Limit)
	})
}

func (s *server) openFile(ctx context.Context, file agent.Stored) (err error) {
	s.download, err = at(ctx, file.Project, file.Snapshot, func(r *repo.Repo, id repo.ID) (download, error) {
		content, _, err := archive.ReadFile(ctx, r, id, file.Path)
		return download{content, r}, err
	})
	return err
}

// download is a stored file that is being read, and its repository.
type download struct {
	io.Reader
	io.Closer
}

func (s *server) get(context.Context, agent.None) (agent.Chunk, error) {
	if s.download.Reader == nil {
		return agent.Chunk{}, errors.New("no file is open")
	}
	data, err := io.ReadAll(io.LimitReader(s.download, 1<<20))
	if err = errors.Join(err, s.download.Close()); len(data) == 0 {
		s.download = download{} // and with it the index
	}
	return agent.Chunk{Data: data}, err
}
