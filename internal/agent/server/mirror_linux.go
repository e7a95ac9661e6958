package server

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/holdfast/holdfast/internal/agent"
	"github.com/holdfast/holdfast/internal/durable"
	"github.com/holdfast/holdfast/internal/ledger"
	"github.com/holdfast/holdfast/internal/plan"
	"github.com/holdfast/holdfast/internal/repo"
	"github.com/holdfast/holdfast/internal/repo/backend"
)

func (s *server) serveMirror() {
	leased(s, agent.ListRepository, func(ctx context.Context, lease ledger.Lease, _ agent.None) (agent.Inventory, error) {
		return filesOf(lease).inventory(ctx)
	})
	leased(s, agent.ReadRepository, func(ctx context.Context, lease ledger.Lease, file agent.RepositoryFile) ([]byte, error) {
		return filesOf(lease).read(ctx, file)
	})
	leased(s, agent.WriteRepository, func(ctx context.Context, lease ledger.Lease, file agent.Mirrored) (agent.None, error) {
		return agent.None{}, filesOf(lease).write(ctx, file)
	})
	leased(s, agent.ShelveRepository, func(_ context.Context, lease ledger.Lease, _ agent.None) (agent.None, error) {
		return agent.None{}, errors.Join(os.RemoveAll(workDir(lease.Project)), vault.Shelve(lease.Project, agent.RepositoryDir, agent.PasswordFile))
	})
}

// repositoryFiles is an owner's repository and its password, as plain files.
type repositoryFiles struct {
	*backend.Local
	password string
}

func filesOf(lease ledger.Lease) repositoryFiles {
	folder := vault.Folder(lease.Project)
	return repositoryFiles{backend.NewLocal(filepath.Join(folder, agent.RepositoryDir)), filepath.Join(folder, agent.PasswordFile)}
}

func single(kind backend.Kind) bool { return kind == agent.Password || kind == backend.Config }

// checkName keeps a name from leading out of the repository.
func checkName(file agent.RepositoryFile) error {
	if _, err := repo.ParseID(file.Name); !slices.Contains(agent.MirrorOrder, file.Kind) || single(file.Kind) && file.Name != "" || !single(file.Kind) && err != nil {
		return fmt.Errorf("%s/%s is no file of a repository", file.Kind, file.Name)
	}
	return nil
}

func (r repositoryFiles) inventory(ctx context.Context) (agent.Inventory, error) {
	free, err := backend.FreeSpace(agent.VaultDir)
	all := agent.Inventory{Sizes: map[agent.RepositoryFile]int64{}, Digests: map[backend.Kind]string{}, Room: max(0, free-reserve())}
	for _, kind := range agent.MirrorOrder {
		if single(kind) {
			file := agent.RepositoryFile{Kind: kind}
			if data, failure := r.read(ctx, file); !errors.Is(failure, fs.ErrNotExist) {
				all.Sizes[file], all.Digests[kind], err = int64(len(data)), plan.Digest(string(data)), errors.Join(err, failure)
			}
			continue
		}
		listed, failure := r.List(ctx, kind)
		for _, f := range listed {
			if file := (agent.RepositoryFile{Kind: kind, Name: f.Name}); checkName(file) == nil {
				all.Sizes[file] = f.Size
			}
		}
		err = errors.Join(err, failure)
	}
	return all, err
}

func (r repositoryFiles) read(ctx context.Context, file agent.RepositoryFile) ([]byte, error) {
	if err := checkName(file); err != nil {
		return nil, err
	} else if file.Kind == agent.Password {
		return os.ReadFile(r.password)
	}
	return r.Load(ctx, file.Kind, file.Name)
}

func (r repositoryFiles) write(ctx context.Context, file agent.Mirrored) error {
	if err := checkName(file.RepositoryFile); err != nil {
		return err
	} else if file.Kind == agent.Password {
		return durable.WriteFile(r.password, file.Data, 0o600)
	}
	return r.Save(ctx, file.Kind, file.Name, file.Data)
}
