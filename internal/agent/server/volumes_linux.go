package server

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/holdfast/holdfast/internal/agent"
	"github.com/holdfast/holdfast/internal/archive"
	"github.com/holdfast/holdfast/internal/durable"
	"github.com/holdfast/holdfast/internal/guard"
	"github.com/holdfast/holdfast/internal/mark"
	"github.com/holdfast/holdfast/internal/plan"
	"github.com/holdfast/holdfast/internal/wire"
)

func (s *server) serveVolumes() {
	agent.Survey.Handle(s.calls, survey)
	agent.ReadGate.Handle(s.calls, func(context.Context, agent.None) (guard.Gate, error) { return readGate(), nil })
	change(s, agent.WriteGate, writeGate)
	change(s, agent.Mark, setMarks)
	change(s, agent.Copy, copyPlace)
	agent.Clash.Handle(s.calls, clash)
	change(s, agent.Relocate, relocate)
	change(s, agent.Empty, empty)
	change(s, agent.Touch, touch)
	change(s, agent.Tidy, func(_ context.Context, m agent.Move) error {
		if err := os.Remove(stage(m, "placed")); !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		return nil
	})
	wire.Act(s.calls, agent.Sync, func(_ context.Context, source plan.Source) error { return syncAll(agent.Path(source)) })
}

// readGate returns an empty gate if the gate or the guard is missing or
// damaged. Both are made from the ledger, so they are simply written again.
func readGate() guard.Gate {
	gate, err := guard.Read(agent.GateDir)
	if err != nil {
		return guard.Gate{}
	}
	if _, err := os.Stat(filepath.Join(agent.GateDir, guard.Program)); err != nil {
		gate.Agent = ""
	}
	return gate
}

func writeGate(_ context.Context, gate guard.Gate) error {
	if readGate().Agent != gate.Agent {
		program, err := os.ReadFile(agent.Program)
		if err != nil {
			return err
		}
		if err := durable.WriteFile(filepath.Join(agent.GateDir, guard.Program), program, 0o755); err != nil {
			return err
		}
	}
	text, err := json.Marshal(gate)
	if err != nil {
		return err
	}
	return durable.WriteFile(filepath.Join(agent.GateDir, guard.GateFile), text, 0o644)
}

func setMarks(_ context.Context, m agent.Marking) error {
	apply := mark.Set
	if m.Remove {
		apply = mark.Remove
	}
	for source, id := range m.Marks {
		if err := apply(agent.Path(source), id); err != nil {
			return fmt.Errorf("%s: %w", source, err)
		}
	}
	return nil
}

func locateBoth(m agent.Move) (from, to string, err error) {
	if from, err = locate(m.From); err == nil {
		to, err = locate(m.To)
	}
	return from, to, err
}

func copyPlace(ctx context.Context, m agent.Move) error {
	from, to, err := locateBoth(m)
	if err != nil {
		return err
	}
	if err := makeParents(to, from); err != nil {
		return err
	}
	return archive.Copy(ctx, from, to, archive.CopyOptions{Exclude: m.Spare, Progress: reporter(ctx)})
}

// makeParents makes the folders above path, for the owner of model.
func makeParents(path, model string) error {
	parent := filepath.Dir(path)
	if _, err := os.Lstat(parent); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err := makeParents(parent, model); err != nil {
		return err
	}
	if err := os.Mkdir(parent, 0o755); err != nil {
		return err
	}
	var st unix.Stat_t
	if err := unix.Stat(model, &st); err != nil {
		return err
	}
	return os.Chown(parent, int(st.Uid), int(st.Gid))
}

// A move inside one volume goes through a folder whose name says how far it has
// come, so that a repeat never moves anything twice.
func stage(m agent.Move, name string) string {
	return filepath.Join(agent.Path(m.From.Source), ".holdfast-"+name+"-"+m.ID)
}

func clash(_ context.Context, m agent.Move) (string, error) {
	from, to, err := locateBoth(m)
	if err != nil || plan.Within(to, from) {
		return "", err // all of it is gathered first
	}
	entries, err := os.ReadDir(from)
	for _, entry := range entries {
		destination := filepath.Join(to, entry.Name())
		info, err := os.Lstat(destination)
		if err != nil || destination == from {
			continue
		}
		if inside, _ := os.ReadDir(destination); !info.IsDir() || len(inside) > 0 {
			return entry.Name(), nil
		}
	}
	return "", err
}

func relocate(_ context.Context, m agent.Move) error {
	from, to, err := locateBoth(m)
	if err != nil {
		return err
	}
	root := agent.Path(m.From.Source)
	gathering, gathered, placed := stage(m, "gathering"), stage(m, "gathered"), stage(m, "placed")
	exists := func(path string) bool {
		_, err := os.Lstat(path)
		return err == nil
	}
	advance := func(fill func() error, now, next string) error {
		if err := fill(); err != nil {
			return err
		}
		if err := syncAll(root); err != nil {
			return err
		}
		return errors.Join(os.Rename(now, next), syncAll(root))
	}
	if !exists(gathered) && !exists(placed) {
		if err := advance(func() error { return moveEntries(from, gathering) }, gathering, gathered); err != nil {
			return err
		}
	}
	if exists(placed) {
		return nil
	}
	return advance(func() error {
		if err := makeParents(to, gathered); err != nil {
			return err
		}
		return moveEntries(gathered, to)
	}, gathered, placed)
}

// moveEntries moves what is in one folder into another, which gets its owner and mode.
func moveEntries(from, to string) error {
	var st unix.Stat_t
	if err := unix.Stat(from, &st); err != nil {
		return &fs.PathError{Op: "stat", Path: from, Err: err}
	}
	if err := errors.Join(os.MkdirAll(to, 0o700), os.Chown(to, int(st.Uid), int(st.Gid)), unix.Chmod(to, st.Mode&0o7777)); err != nil {
		return err
	}
	entries, err := os.ReadDir(from)
	for _, entry := range entries {
		source, destination := filepath.Join(from, entry.Name()), filepath.Join(to, entry.Name())
		if source != to && err == nil {
			_ = unix.Rmdir(destination) // an empty folder is no clash
			if err = unix.Renameat2(unix.AT_FDCWD, source, unix.AT_FDCWD, destination, unix.RENAME_NOREPLACE); err != nil {
				err = &os.LinkError{Op: "rename", Old: source, New: destination, Err: err}
			}
		}
	}
	return err
}

func empty(_ context.Context, place plan.Place) error {
	path, err := locate(place)
	if err != nil {
		return err
	}
	if place.Path != "" {
		err = os.RemoveAll(path)
	} else if err = emptyFolder(path); errors.Is(err, unix.ENOTDIR) {
		err = os.Truncate(path, 0)
	}
	return errors.Join(err, syncAll(agent.Path(place.Source)))
}

func emptyFolder(path string) error {
	entries, err := os.ReadDir(path)
	for _, entry := range entries {
		err = errors.Join(err, os.RemoveAll(filepath.Join(path, entry.Name())))
	}
	return err
}

func touch(_ context.Context, place plan.Place) error {
	path, err := locate(place)
	if err != nil {
		return err
	}
	file, err := os.OpenFile(path, os.O_CREATE|os.O_WRONLY, 0o600)
	if err != nil {
		return err
	}
	return errors.Join(file.Close(), durable.SyncParent(path))
}

func syncAll(path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(unix.Syncfs(int(file.Fd())), file.Close())
}
