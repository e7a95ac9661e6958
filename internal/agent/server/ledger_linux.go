package server

import (
	"context"
	"errors"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/holdfast/holdfast/internal/agent"
	"github.com/holdfast/holdfast/internal/enroll"
	"github.com/holdfast/holdfast/internal/ledger"
	"github.com/holdfast/holdfast/internal/repo/backend"
	"github.com/holdfast/holdfast/internal/wire"
	"github.com/holdfast/holdfast/store"
)

func (s *server) serveLedger() {
	agent.PlaceVault.Handle(s.calls, placeVault)
	wire.Act(s.calls, agent.InitVault, func(ctx context.Context, _ agent.None) error {
		return errors.Join(os.Chmod(agent.VaultDir, 0o700), vault.Init(ctx))
	})
	agent.Read.Handle(s.calls, func(_ context.Context, project string) (ledger.View, error) { return vault.Read(project) })
	agent.Rendered.Handle(s.calls, func(_ context.Context, g agent.Generation) ([]byte, error) {
		return vault.Rendered(g.Project, g.Number)
	})
	agent.Lock.Handle(s.calls, s.lock)
	agent.Begin.Handle(s.calls, vault.Begin)
	agent.Check.Handle(s.calls, s.check)
	wire.Act(s.calls, agent.SetAside, func(_ context.Context, project string) error { return vault.SetAside(project) })
	wire.Act(s.calls, agent.SwapOwner, func(ctx context.Context, a agent.Leased[agent.Swap[ledger.Owner]]) error {
		return vault.SwapOwner(ctx, a.Lease, a.Value.Old, a.Value.Next)
	})
	wire.Act(s.calls, agent.SwapRecord, func(ctx context.Context, a agent.Leased[agent.Swap[enroll.Record]]) error {
		return vault.SwapRecord(ctx, a.Lease, a.Value.Old, a.Value.Next)
	})
	wire.Act(s.calls, agent.Checkpoint, func(ctx context.Context, a agent.Leased[*ledger.Checkpoint]) error {
		return vault.SaveCheckpoint(ctx, a.Lease, a.Value)
	})
	agent.Publish.Handle(s.calls, func(ctx context.Context, a agent.Leased[agent.Publication]) (uint64, error) {
		return vault.Publish(ctx, a.Lease, a.Value.Plan, a.Value.Rendered)
	})
	wire.Act(s.calls, agent.Rename, func(_ context.Context, a agent.Leased[string]) error { return vault.Rename(a.Lease, a.Value) })
	wire.Act(s.calls, agent.EraseCopies, func(_ context.Context, lease ledger.Lease) error { return vault.EraseCopies(lease) })
	wire.Act(s.calls, agent.Forget, func(_ context.Context, lease ledger.Lease) error { return vault.Forget(lease) })
	wire.Act(s.calls, agent.Erase, func(context.Context, agent.None) error { return emptyFolder(agent.VaultDir) })
}

func (s *server) lock(ctx context.Context, request agent.LockRequest) (agent.LockReply, error) {
	trimBallast()
	lock, holder, err := vault.Lock(ctx, request.Project, request.Holder, request.Wait)
	if lock != nil {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.locks = append(s.locks, lock)
	}
	return agent.LockReply{Granted: lock != nil, Holder: holder}, err
}

func (s *server) check(_ context.Context, lease ledger.Lease) (string, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.locks) == 0 {
		return "", errors.New("this agent holds no lock")
	}
	for _, lock := range s.locks {
		if err := lock.Check(); err != nil {
			return "", err
		}
	}
	if err := vault.Check(lease); err != nil {
		return "", err
	}
	return vault.ID()
}

// trimBallast keeps a little space in hand, and gives it up when the disk is
// full, so that the commands which free space can still write their records.
// If it fails, those writes report the full disk.
func trimBallast() {
	const size = 4 << 20
	path := filepath.Join(agent.VaultDir, "ballast")
	free, err := backend.FreeSpace(agent.VaultDir)
	if err == nil && free < size/4 {
		_ = os.Remove(path)
	} else if free > 3*size {
		if file, err := os.OpenFile(path, os.O_CREATE|os.O_EXCL|os.O_WRONLY, 0o600); err == nil {
			_ = unix.Fallocate(int(file.Fd()), 0, 0, size)
			_ = file.Close()
		}
	}
}

// placeVault makes the vault's folder beside the data root, so that it outlives
// a reinstall, or inside it when that is another file system. It returns the
// path relative to the parent, or "" if that is not the engine's own folder, as
// on an engine that rewrites binds.
func placeVault(_ context.Context, p agent.Placement) (string, error) {
	parent := agent.Path(p.Parent)
	var above, root unix.Stat_t
	if unix.Stat(parent, &above) != nil || unix.Stat(filepath.Join(parent, p.DataRoot, "volumes"), &root) != nil {
		return "", nil //nolint:nilerr // that is the answer
	}
	place := agent.VaultPlaces(p.DataRoot)[0]
	if above.Dev != root.Dev {
		place = agent.VaultPlaces(p.DataRoot)[1]
	}
	dir, err := store.Create(filepath.Join(parent, place))
	if err != nil {
		return "", err
	}
	return place, dir.Close()
}
