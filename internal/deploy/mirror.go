package deploy

import (
	"context"
	"fmt"
	"slices"
	"sync/atomic"

	"golang.org/x/sync/errgroup"

	"github.com/holdfast/holdfast/internal/agent"
	"github.com/holdfast/holdfast/internal/fault"
	"github.com/holdfast/holdfast/internal/receipt"
	"github.com/holdfast/holdfast/internal/repo/backend"
)

// mirrorWidth is how many files are on their way at once. Each may be a pack, in memory.
const mirrorWidth = 3

// mirrorOrder is one in which no file is there before all that it refers to.
var mirrorOrder = []backend.Kind{backend.Key, backend.Config, backend.Pack, backend.Index, backend.Damage, backend.Snapshot}

// mirror copies a project's repository into another vault, file by file through this client. It decrypts
// and deletes nothing, points keep their ids, and wherever it is cut short each point that shows there is whole.
type mirror struct {
	from, to *command
	// twinned is set once the other vault holds no other repository, and sent once it has this one's config.
	twinned, sent bool
}

func (m *mirror) read(ctx context.Context, kind backend.Kind, name string) ([]byte, error) {
	file, err := agent.ReadSpan.On(ctx, m.from.Vault.Client, agent.Span{Project: m.from.Name, Kind: kind, Name: name})
	if file.Value.Cause != "" {
		return nil, &fault.Failure{Err: fmt.Errorf("read the restore points: %s", file.Value.Cause), WaysOut: []fault.WayOut{fault.Run("To see what is damaged", "verify")}}
	}
	return file.Bytes, err
}

func (m *mirror) twin(ctx context.Context) error {
	ours, err := agent.DescribeRepository.On(ctx, m.from.Vault.Client, m.from.Name)
	if err != nil {
		return err
	}
	config, err := m.read(ctx, backend.Config, "")
	if err != nil {
		return err
	}
	shelved, err := agent.TwinRepository.On(ctx, m.to.Vault.Client, agent.Under(m.to.Lease, agent.Twin{Password: ours.Password, Config: config}))
	if m.twinned = err == nil; shelved {
		m.to.Note("%s had other restore points of project %s; they were moved to %s/aside", m.to.Engine.Address(), m.to.Name, m.to.Host.VaultPath())
	}
	return err
}

// missing lists the files that the other vault lacks, for each kind in mirrorOrder.
func (m *mirror) missing(ctx context.Context) ([][]backend.File, error) {
	ours, theirs := make([][]backend.File, len(mirrorOrder)), make([][]backend.File, len(mirrorOrder))
	var listing errgroup.Group
	for i, kind := range mirrorOrder {
		for side, into := range map[*command]*[]backend.File{m.from: &ours[i], m.to: &theirs[i]} {
			if kind != backend.Config {
				listing.Go(func() (err error) {
					*into, err = agent.ListFiles.On(ctx, side.Vault.Client, agent.RepositoryFiles{Project: side.Name, Kind: kind})
					return err
				})
			} else if side == m.from && !m.sent {
				*into = []backend.File{{}}
			}
		}
	}
	if err := listing.Wait(); err != nil {
		return nil, err
	}
	for i := range ours {
		has := map[backend.File]bool{}
		for _, f := range theirs[i] {
			has[backend.File{Name: f.Name, Size: f.Size}] = true
		}
		ours[i] = slices.DeleteFunc(ours[i], func(f backend.File) bool { return has[backend.File{Name: f.Name, Size: f.Size}] })
	}
	return ours, nil
}

// sync copies what is new.
func (m *mirror) sync(ctx context.Context) error {
	if !m.twinned {
		if err := m.twin(ctx); err != nil {
			return err
		}
	}
	files, err := m.missing(ctx)
	if err != nil {
		return err
	}
	var total int64
	for _, f := range slices.Concat(files...) {
		total += f.Size
	}
	if err := m.checkRoom(ctx, total); err != nil {
		return err
	}
	var done atomic.Int64
	for i, kind := range mirrorOrder {
		group, sending := errgroup.WithContext(ctx)
		group.SetLimit(mirrorWidth)
		for _, f := range files[i] {
			group.Go(func() error {
				data, err := m.read(sending, kind, f.Name)
				if err == nil {
					err = agent.NewFile{Lease: m.to.Lease, Kind: kind, Name: f.Name}.Save(sending, m.to.Vault.Client, data)
				}
				m.from.Report.Progress("Copying to "+m.to.Engine.Address(), done.Add(f.Size), total)
				return err
			})
		}
		if err := group.Wait(); err != nil {
			return fmt.Errorf("copy the restore points: %w", err)
		}
	}
	m.sent = true
	return nil
}

func (m *mirror) checkRoom(ctx context.Context, needs int64) error {
	room, err := agent.Room.On(ctx, m.to.Vault.Client, agent.None{})
	if err != nil || needs <= room {
		return err
	}
	return fault.Refuse(fault.Refusal{
		Code: fault.NoSpace, Subject: m.to.Host.VaultPath(),
		Cause:   fmt.Sprintf("the restore points need %s more in the vault of %s, which has %s to spare", receipt.Size(needs), m.to.Engine.Address(), receipt.Size(room)),
		WaysOut: []fault.WayOut{fault.Run("To take fewer of them along", "prune", "--keep", "1"), {When: "Once there is room", Again: []string{}}},
	})
}
