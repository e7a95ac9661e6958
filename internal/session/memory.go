package session

import (
	"cmp"
	"context"
	"errors"
	"path/filepath"

	"github.com/holdfast/holdfast/internal/fault"
	"github.com/holdfast/holdfast/internal/plan"
	"github.com/holdfast/holdfast/store"
)

// memory is what this client remembers of a project on an engine. It is how a
// wiped engine is told from a first deploy.
type memory struct {
	Vault string
	Path  string
}

var memoryCodec = store.NewCodec[memory]("holdfast.memory", 1)

func memoryName(address, project string) string { return "seen-" + plan.Digest(address, project)[:32] }

func memoryRecord(dir *store.Dir, address, project string) *store.Record[memory] {
	return store.NewRecord(dir, memoryName(address, project), memoryCodec)
}

func recall(stateDir, address, project string) (memory, error) {
	if stateDir == "" {
		return memory{}, nil
	}
	dir, err := store.Open(stateDir)
	var m memory
	if err == nil {
		defer dir.Close()
		m, err = memoryRecord(dir, address, project).Load()
	}
	if errors.Is(err, store.ErrCorrupt) {
		file := filepath.Join(stateDir, memoryName(address, project)+".rec")
		return m, fault.Refuse(fault.Refusal{
			Code: fault.Damaged, Subject: file, Cause: "this client's note of the vault that it last saw is damaged, so it would not notice a wiped engine",
			Expected: "a record that passes its checks", Found: err.Error(),
			WaysOut: []fault.WayOut{{When: "If this is the right engine, to forget the note", Command: fault.Shell("rm", file)}},
		})
	}
	return m, nil // another user's folder, as under sudo, says nothing about this one
}

// Remember notes the vault while the project has volumes there, and forgets it
// when it has none. A client without a home folder can deploy all the same.
func (s *Session) Remember(ctx context.Context, project string, keep bool) {
	next := &memory{Vault: s.World.View.Vault, Path: s.Host.VaultPath()}
	if !keep {
		next = nil
	}
	if s.StateDir == "" || project == s.Name && (keep && *next == s.memory || !keep && s.memory == memory{}) {
		return
	}
	if err := commitToMemory(ctx, s.StateDir, s.Engine.Address(), project, next); err != nil {
		s.Report.Warn("this client cannot remember the vault, so it would not notice a wiped engine: " + err.Error())
	} else if project == s.Name {
		s.memory = *cmp.Or(next, &memory{})
	}
}

func commitToMemory(ctx context.Context, stateDir, address, project string, next *memory) error {
	dir, err := store.Create(stateDir)
	if err != nil {
		return err
	}
	defer dir.Close()
	record := memoryRecord(dir, address, project)
	var old *memory
	if m, err := record.Load(); err == nil {
		old = &m
	}
	if err := record.CompareAndSwap(ctx, old, next); !errors.Is(err, store.ErrConflict) {
		return err
	}
	return nil
}

// RecallStack reports whether this client has seen a stack with data at a manager's address.
func RecallStack(stateDir, address, stack string) (bool, error) {
	m, err := recall(stateDir, address, plan.PartRoot(stack))
	return m != memory{}, err
}

// RememberStack notes whether a stack has data.
func RememberStack(ctx context.Context, stateDir, address, stack string, hasData bool) error {
	if had, _ := RecallStack(stateDir, address, stack); stateDir == "" || had == hasData {
		return nil
	}
	var next *memory
	if hasData {
		next = &memory{Vault: "swarm"}
	}
	return commitToMemory(ctx, stateDir, address, plan.PartRoot(stack), next)
}
