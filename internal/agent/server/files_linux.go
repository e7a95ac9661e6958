package server

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/holdfast/holdfast/internal/agent"
	"github.com/holdfast/holdfast/internal/fault"
	"github.com/holdfast/holdfast/internal/ledger"
	"github.com/holdfast/holdfast/internal/repo"
	"github.com/holdfast/holdfast/internal/repo/backend"
	"github.com/holdfast/holdfast/internal/wire"
	"github.com/holdfast/holdfast/store"
)

func repositoryOf(project string) string {
	return filepath.Join(vault.Folder(project), agent.RepositoryDir)
}

func (s *server) serveFiles() {
	agent.DescribeRepository.Handle(s.calls, func(ctx context.Context, project string) (agent.Repository, error) {
		return describeRepository(ctx, project, false)
	})
	leased(s, agent.MakeRepository, func(ctx context.Context, lease ledger.Lease, _ agent.None) (agent.Repository, error) {
		return describeRepository(ctx, lease.Project, true)
	})
	agent.ListFiles.Handle(s.calls, func(ctx context.Context, f agent.RepositoryFiles) ([]backend.File, error) {
		return backend.NewLocal(repositoryOf(f.Project)).List(ctx, f.Kind)
	})
	agent.ReadSpan.Handle(s.calls, readSpan)
	wire.Act(s.calls, agent.SaveFile, s.saveFile)
	leased(s, agent.RemoveFiles, func(ctx context.Context, lease ledger.Lease, f agent.RepositoryFiles) (agent.None, error) {
		return agent.None{}, backend.NewLocal(repositoryOf(lease.Project)).Remove(ctx, f.Kind, f.Names...)
	})
	agent.FreeSpace.Handle(s.calls, func(context.Context, agent.None) (int64, error) { return backend.FreeSpace(agent.VaultDir) })
	agent.Room.Handle(s.calls, func(context.Context, agent.None) (int64, error) {
		free, err := backend.FreeSpace(agent.VaultDir)
		return max(0, free-reserve()), err
	})
	leased(s, agent.TwinRepository, twinRepository)
	agent.Offhost.Handle(s.calls, func(_ context.Context, project string) ([]ledger.Offhost, error) { return vault.Offhost(project) })
	wire.Act(s.calls, agent.NoteOffhost, func(ctx context.Context, n agent.OffhostNote) error {
		return vault.NoteOffhost(ctx, n.Project, n.Note, n.Always)
	})
}

func describeRepository(ctx context.Context, project string, write bool) (agent.Repository, error) {
	described, err := with(ctx, project, write, func(r *repo.Repo) (agent.Repository, error) {
		password, err := os.ReadFile(filepath.Join(vault.Folder(project), agent.PasswordFile))
		return agent.Repository{Password: strings.TrimSpace(string(password)), Reserve: r.Reserve(), Folder: agent.Fingerprint(repositoryOf(project))}, err
	})
	if errors.Is(err, repo.ErrNoRepository) {
		err = fault.As(store.ErrMissing, err)
	}
	return described, err
}

func (s *server) saveFile(ctx context.Context, file wire.Bulk[agent.NewFile]) error {
	f := file.Value
	if err := s.join(f.Lease); err != nil {
		return err
	}
	return backend.NewLocal(repositoryOf(f.Lease.Project)).Save(ctx, f.Kind, f.Name, file.Bytes)
}

func readSpan(ctx context.Context, span agent.Span) (c wire.Bulk[agent.Loss], err error) {
	files := backend.NewLocal(repositoryOf(span.Project))
	defer files.Close()
	if span.Length == 0 {
		c.Bytes, err = files.Load(ctx, span.Kind, span.Name)
	} else {
		c.Bytes = make([]byte, span.Length)
		err = files.ReadAt(ctx, span.Name, c.Bytes, span.Offset)
	}
	if backend.IsLoss(err) {
		c.Bytes, c.Value, err = nil, agent.Loss{Absent: errors.Is(err, fs.ErrNotExist), Cause: err.Error()}, nil
	}
	return c, err
}
