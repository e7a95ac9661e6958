package host

import (
	"cmp"
	"context"
	"errors"
	"io"
	"io/fs"
	"path/filepath"
	"slices"

	"github.com/holdfast/holdfast/internal/agent"
	"github.com/holdfast/holdfast/internal/fault"
	"github.com/holdfast/holdfast/internal/ledger"
	"github.com/holdfast/holdfast/internal/repo"
	"github.com/holdfast/holdfast/internal/repo/backend"
	"github.com/holdfast/holdfast/internal/wire"
)

// nearFolder returns the repository's folder if this process sees the one that the agent does, or "".
func (h *Host) nearFolder(project string, described agent.Repository) string {
	folder := filepath.Join(ledger.Vault(h.VaultPath()).Folder(project), agent.RepositoryDir)
	if described.Folder == "" || described.Folder != agent.Fingerprint(folder) {
		return ""
	}
	return folder
}

// ReadRepository opens an owner's repository in this process, for a read that may take long. It
// ends the workers so far, w too: one may be in a keeper, which a deploy replaces, or pin volumes.
func (h *Host) ReadRepository(ctx context.Context, w *Worker, project string) (*repo.Repo, error) {
	described, err := agent.DescribeRepository.On(ctx, w.Client, project)
	if err != nil {
		return nil, err
	}
	dismissed, folder := h.DismissAll(), h.nearFolder(project, described)
	var files backend.Backend = backend.NewLocal(folder)
	if folder == "" {
		if w, err = h.Start(ctx, Need{Vault: Write}); err == nil { // NoteOffhost is likely to follow
			files = &vaultFiles{client: w.Client, lease: ledger.Lease{Project: project}}
		}
	}
	if err := cmp.Or(err, <-dismissed); err != nil {
		return nil, err
	}
	h.near = folder != ""
	return repo.Open(ctx, files, described.Password, repo.Options{Far: folder == ""})
}

// WriteRepository opens an owner's repository in this process, through the worker that has its
// lock. It makes one if there is none.
func (h *Host) WriteRepository(ctx context.Context, w *Worker, lease ledger.Lease) (*repo.Repo, error) {
	described, err := agent.MakeRepository.On(ctx, w.Client, agent.Under(lease, agent.None{}))
	if err != nil {
		return nil, err
	}
	files := &vaultFiles{client: w.Client, lease: lease}
	if folder := h.nearFolder(lease.Project, described); folder != "" {
		files.near = backend.NewLocal(folder)
	}
	return repo.Open(ctx, files, described.Password, repo.Options{Write: true, Reserve: described.Reserve, Far: files.near == nil})
}

// NoteOffhost records what a destination holds, with no worker if this process can.
func (h *Host) NoteOffhost(ctx context.Context, n agent.OffhostNote) error {
	if h.near && ledger.Vault(h.VaultPath()).NoteOffhost(ctx, n.Project, n.Note, n.Always) == nil {
		return nil
	}
	w, err := h.Worker(ctx, Need{Vault: Write})
	if err != nil {
		return err
	}
	return agent.NoteOffhost.Do(ctx, w.Client, n)
}

// vaultFiles is a backend.Backend in the vault.
type vaultFiles struct {
	client *wire.Client
	lease  ledger.Lease
	// near is set if this process sees the same folder, and so can spare packs the way through the
	// engine. A pack alone is only waste; what gives it meaning still passes the agent's fence.
	near *backend.Local
}

func (v *vaultFiles) Save(ctx context.Context, kind backend.Kind, name string, data []byte) error {
	if v.near != nil && kind == backend.Pack {
		return v.near.Save(ctx, kind, name, data)
	}
	err := agent.NewFile{Lease: v.lease, Kind: kind, Name: name}.Save(ctx, v.client, data)
	if errors.Is(err, wire.ErrNoSpace) {
		return fault.As(backend.ErrNoSpace, err)
	}
	return err
}

func (v *vaultFiles) read(ctx context.Context, span agent.Span) ([]byte, error) {
	span.Project = v.lease.Project
	contents, err := agent.ReadSpan.On(ctx, v.client, span)
	if loss := contents.Value; loss.Absent {
		err = fault.As(fs.ErrNotExist, errors.New(loss.Cause))
	} else if loss.Cause != "" {
		err = fault.As(io.EOF, errors.New(loss.Cause))
	}
	return contents.Bytes, err
}

func (v *vaultFiles) Load(ctx context.Context, kind backend.Kind, name string) ([]byte, error) {
	return v.read(ctx, agent.Span{Kind: kind, Name: name})
}

func (v *vaultFiles) ReadAt(ctx context.Context, pack string, p []byte, offset int64) error {
	if v.near != nil {
		return v.near.ReadAt(ctx, pack, p, offset)
	}
	// Each side has a reply in memory of its own, so none is large.
	for piece := range slices.Chunk(p, 1<<20) {
		data, err := v.read(ctx, agent.Span{Kind: backend.Pack, Name: pack, Offset: offset, Length: int64(len(piece))})
		if err != nil {
			return err
		}
		offset += int64(copy(piece, data))
	}
	return nil
}

func (v *vaultFiles) List(ctx context.Context, kind backend.Kind) ([]backend.File, error) {
	return agent.ListFiles.On(ctx, v.client, agent.RepositoryFiles{Project: v.lease.Project, Kind: kind})
}

func (v *vaultFiles) Remove(ctx context.Context, kind backend.Kind, names ...string) error {
	return agent.RemoveFiles.Do(ctx, v.client, agent.Under(v.lease, agent.RepositoryFiles{Kind: kind, Names: names}))
}

// Sweep has nothing to do after agent.MakeRepository.
func (v *vaultFiles) Sweep(context.Context) error { return nil }

func (v *vaultFiles) Free(ctx context.Context) (int64, error) {
	return agent.FreeSpace.On(ctx, v.client, agent.None{})
}

func (v *vaultFiles) Close() error {
	if v.near != nil {
		return v.near.Close()
	}
	return nil
}
