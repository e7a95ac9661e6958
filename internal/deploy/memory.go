package deploy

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

// remember notes the vault while the project has volumes there, and forgets it
// when it has none. A client without a home folder can deploy all the same.
func (s *session) remember(ctx context.Context, project string, keep bool) {
	next := &memory{Vault: s.world.View.Vault, Path: s.host.VaultPath()}
	if !keep {
		next = nil
	}
	if s.StateDir == "" || project == s.name && (keep && *next == s.memory || !keep && s.memory == memory{}) {
		return
	}
	dir, err := store.Create(s.StateDir)
	if err == nil {
		defer dir.Close()
		record := memoryRecord(dir, s.engine.Address(), project)
		var old *memory
		if m, err := record.Load(); err == nil {
			old = &m
		}
		err = record.CompareAndSwap(ctx, old, next)
	}
	if err != nil && !errors.Is(err, store.ErrConflict) {
		s.Report.Warn("this client cannot remember the vault, so it would not notice a wiped engine: " + err.Error())
	} else if project == s.name {
		s.memory = *cmp.Or(next, &memory{})
	}
}
