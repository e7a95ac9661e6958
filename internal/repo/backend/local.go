package backend

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"sync"
	"syscall"
)

const (
	tempFolder   = "tmp"
	maxOpenPacks = 64
	// maxLoad bounds what Load allocates for a file that has been replaced by something huge.
	maxLoad = 1 << 30
)

// Local is a Backend in a folder. It writes nothing until Save is called.
type Local struct {
	root    string
	folders sync.Map // folders known to exist durably

	mu   sync.RWMutex
	open map[string]*os.File // packs, kept open because reads are small and many
}

// NewLocal returns the backend in the folder root, which need not exist yet.
func NewLocal(root string) *Local {
	return &Local{root: filepath.Clean(root), open: map[string]*os.File{}}
}

func (l *Local) path(kind Kind, name string) string {
	if kind == Pack && len(name) > 2 {
		return filepath.Join(l.root, string(kind), name[:2], name)
	}
	return filepath.Join(l.root, string(kind), name)
}

// Save implements Backend.
func (l *Local) Save(ctx context.Context, kind Kind, name string, data []byte) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	return WrapNoSpace(l.save(l.path(kind, name), data))
}

func (l *Local) save(path string, data []byte) error {
	temp := filepath.Join(l.root, tempFolder)
	if err := errors.Join(l.makeFolder(temp), l.makeFolder(filepath.Dir(path))); err != nil {
		return err
	}
	f, err := os.CreateTemp(temp, "")
	if err != nil {
		return err
	}
	if err = write(f, data); err == nil {
		err = f.Sync()
	}
	if err = errors.Join(err, f.Close()); err == nil {
		err = os.Rename(f.Name(), path)
	}
	if err != nil {
		_ = os.Remove(f.Name()) // Sweep gets it otherwise
		return err
	}
	return syncFolder(filepath.Dir(path))
}

// makeFolder syncs the parent even of a folder that exists: its maker may have been killed.
func (l *Local) makeFolder(dir string) error {
	if _, ok := l.folders.Load(dir); ok {
		return nil
	}
	if dir != l.root {
		if err := l.makeFolder(filepath.Dir(dir)); err != nil {
			return err
		}
	}
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	if err := syncFolder(filepath.Dir(dir)); err != nil {
		return err
	}
	l.folders.Store(dir, true)
	return nil
}

func syncFolder(dir string) error {
	f, err := os.Open(dir)
	if err != nil {
		return err
	}
	return errors.Join(f.Sync(), f.Close())
}

// WrapNoSpace makes the system's errors for a full disk or quota match ErrNoSpace.
func WrapNoSpace(err error) error {
	if errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT) {
		return fmt.Errorf("%w: %w", ErrNoSpace, err)
	}
	return err
}

// Load implements Backend.
func (l *Local) Load(ctx context.Context, kind Kind, name string) ([]byte, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	path := l.path(kind, name)
	if info, err := os.Stat(path); err == nil && (info.Size() > maxLoad || !info.Mode().IsRegular()) {
		return nil, fmt.Errorf("%s is not a regular file of at most 1 GiB", path)
	}
	return os.ReadFile(path)
}

// ReadAt implements Backend.
func (l *Local) ReadAt(ctx context.Context, pack string, p []byte, offset int64) error {
	for ctx.Err() == nil {
		l.mu.RLock()
		if f := l.open[pack]; f != nil {
			_, err := f.ReadAt(p, offset)
			l.mu.RUnlock()
			return err
		}
		l.mu.RUnlock()
		if err := l.openPack(pack); err != nil {
			return err
		}
	}
	return ctx.Err()
}

func (l *Local) openPack(pack string) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.open[pack] != nil {
		return nil
	}
	if len(l.open) >= maxOpenPacks {
		l.closePacks()
	}
	f, err := os.Open(l.path(Pack, pack))
	if err == nil {
		l.open[pack] = f
	}
	return err
}

func (l *Local) closePacks() {
	for _, f := range l.open {
		_ = f.Close() // only read
	}
	clear(l.open)
}

// List implements Backend.
func (l *Local) List(ctx context.Context, kind Kind) ([]File, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	return list(nil, filepath.Join(l.root, string(kind)), kind == Pack)
}

func list(files []File, dir string, nested bool) ([]File, error) {
	entries, err := os.ReadDir(dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	for _, e := range entries {
		if e.IsDir() && nested {
			if files, err = list(files, filepath.Join(dir, e.Name()), false); err != nil {
				return nil, err
			}
			continue
		}
		switch info, err := e.Info(); {
		case errors.Is(err, fs.ErrNotExist):
		case err != nil:
			return nil, err
		case info.Mode().IsRegular():
			files = append(files, File{e.Name(), info.Size(), info.ModTime()})
		}
	}
	return files, nil
}

// Remove implements Backend.
func (l *Local) Remove(ctx context.Context, kind Kind, names ...string) error {
	if err := errors.Join(ctx.Err(), l.Close()); err != nil { // an open pack would keep its space
		return err
	}
	folders := map[string]bool{}
	for _, name := range names {
		path := l.path(kind, name)
		if err := os.Remove(path); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		folders[filepath.Dir(path)] = true
	}
	for dir := range folders {
		if err := syncFolder(dir); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return nil
}

// Sweep implements Backend.
func (l *Local) Sweep(ctx context.Context) error {
	files, err := l.List(ctx, tempFolder)
	for _, f := range files {
		err = errors.Join(err, os.Remove(l.path(tempFolder, f.Name)))
	}
	return err
}

// Free implements Backend.
func (l *Local) Free(context.Context) (int64, error) { return FreeSpace(l.root) }

// Close implements Backend. The backend stays usable.
func (l *Local) Close() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.closePacks()
	return nil
}
