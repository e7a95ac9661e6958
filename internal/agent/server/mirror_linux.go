package server

import (
	"bytes"
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/holdfast/holdfast/internal/agent"
	"github.com/holdfast/holdfast/internal/durable"
	"github.com/holdfast/holdfast/internal/ledger"
	"github.com/holdfast/holdfast/internal/repo/backend"
)

func twinRepository(ctx context.Context, lease ledger.Lease, twin agent.Twin) (shelved bool, err error) {
	files, passwordFile := backend.NewLocal(repositoryOf(lease.Project)), filepath.Join(vault.Folder(lease.Project), agent.PasswordFile)
	password, err := os.ReadFile(passwordFile)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return false, err
	}
	config, err := files.Load(ctx, backend.Config, "")
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return false, err
	}
	if shelved = password != nil && strings.TrimSpace(string(password)) != twin.Password || config != nil && !bytes.Equal(config, twin.Config); shelved {
		if err := errors.Join(os.RemoveAll(workDir(lease.Project)), vault.Shelve(lease.Project, agent.RepositoryDir, agent.PasswordFile)); err != nil {
			return false, err
		}
	}
	return shelved, durable.WriteFile(passwordFile, []byte(twin.Password+"\n"), 0o600)
}
