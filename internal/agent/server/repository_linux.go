package server

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/holdfast/holdfast/internal/agent"
	"github.com/holdfast/holdfast/internal/archive"
	"github.com/holdfast/holdfast/internal/durable"
	"github.com/holdfast/holdfast/internal/enroll"
	"github.com/holdfast/holdfast/internal/point"
	"github.com/holdfast/holdfast/internal/repo"
	"github.com/holdfast/holdfast/internal/repo/backend"
)

// points is the agent's work in progress on restore points.
type points struct {
	pointsMu sync.Mutex
	// writable is open from the first write until the capture or stream ends.
	writable *repo.Repo
	capture  *archive.Capture
	progress func(repo.Progress)

	upload   *io.PipeWriter
	uploaded chan error
	download download
}

// lastRead is the repository that was last read from, which saves loading its index for each volume.
var lastRead atomic.Pointer[reading]

type reading struct {
	project string
	repo    *repo.Repo
}

// openToRead opens an owner's repository for reading blobs. It stays usable after a Close.
func openToRead(ctx context.Context, project string) (*repo.Repo, error) {
	if last := lastRead.Load(); last != nil && last.project == project && last.repo.Current(ctx) {
		return last.repo, nil
	}
	r, err := openRepository(ctx, project, false)
	if err == nil {
		lastRead.Store(&reading{project, r})
	}
	return r, err
}

func workDir(project string) string { return filepath.Join(vault.Folder(project), "cache") }

// reserve is the space that restore points leave to the app: a twentieth of the
// disk, within bounds.
func reserve() int64 {
	var st unix.Statfs_t
	_ = unix.Statfs(agent.VaultDir, &st) // the lower bound then applies
	return min(max(int64(st.Blocks)*st.Bsize/20, 8<<20), 2<<30)
}

// openRepository opens an owner's repository. For writing, it makes one if there is none.
func openRepository(ctx context.Context, project string, write bool) (*repo.Repo, error) {
	if write {
		lastRead.Store(nil) // two indexes would take twice the memory
	}
	folder := vault.Folder(project)
	location, passwordFile := filepath.Join(folder, agent.RepositoryDir), filepath.Join(folder, agent.PasswordFile)
	password, err := os.ReadFile(passwordFile)
	if errors.Is(err, fs.ErrNotExist) {
		if _, err := os.Stat(location); err == nil {
			return nil, fmt.Errorf("%w: its password file is gone", repo.ErrDamaged)
		} else if !write {
			return nil, repo.ErrNoRepository
		}
		password = []byte(enroll.NewNonce() + enroll.NewNonce() + "\n")
		err = durable.WriteFile(passwordFile, password, 0o600)
	}
	if err != nil {
		return nil, err
	}
	options := repo.Options{Write: write, Reserve: reserve()}
	r, err := repo.Open(ctx, backend.NewLocal(location), strings.TrimSpace(string(password)), options)
	if write && errors.Is(err, repo.ErrNoRepository) {
		return repo.Init(ctx, backend.NewLocal(location), strings.TrimSpace(string(password)), options)
	} else if errors.Is(err, repo.ErrPassword) {
		err = fmt.Errorf("%w: %w", repo.ErrDamaged, err)
	}
	return r, err
}

// with runs fn on an owner's repository.
func with[R any](ctx context.Context, project string, write bool, fn func(*repo.Repo) (R, error)) (result R, err error) {
	r, err := openRepository(ctx, project, write)
	if err != nil {
		return result, err
	}
	result, err = fn(r)
	return result, errors.Join(err, r.Close())
}

func catalog(ctx context.Context, project string) (point.Catalog, error) {
	c, err := with(ctx, project, false, func(r *repo.Repo) (c point.Catalog, err error) {
		snapshots, damaged, err := r.Snapshots(ctx)
		for _, s := range snapshots {
			c.Add(s.ID.String(), s.Time, s.Tags)
		}
		for _, id := range damaged {
			c.Damaged = append(c.Damaged, id.String())
		}
		return c, err
	})
	if errors.Is(err, repo.ErrNoRepository) {
		return c, nil
	}
	return c, err
}

func clean(ctx context.Context, project string, c agent.Cleanup) (agent.Space, error) {
	return with(ctx, project, true, func(r *repo.Repo) (agent.Space, error) {
		ids := make([]repo.ID, len(c.Forget))
		for i, text := range c.Forget {
			var err error
			if ids[i], err = repo.ParseID(text); err != nil {
				return agent.Space{}, err
			}
		}
		if err := r.Forget(ctx, ids...); err != nil {
			return agent.Space{}, err
		}
		result, err := r.Prune(ctx, repo.PruneOptions{Lazy: c.Lazy, Thorough: !c.Lazy})
		return agent.Space{Size: result.Size, Freed: result.Freed}, err
	})
}

func verify(ctx context.Context, project string, readData bool) (agent.Verification, error) {
	return with(ctx, project, true, func(r *repo.Repo) (agent.Verification, error) {
		report, err := r.Verify(ctx, repo.VerifyOptions{ReadData: readData, Progress: reporter(ctx)})
		return agent.Verified(report), err
	})
}
