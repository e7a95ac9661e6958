package store

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/holdfast/holdfast/store/internal/folder"
)

// A blocked flock cannot be cancelled, so waiters poll.
const (
	firstPause   = 100 * time.Microsecond
	longestPause = 10 * time.Millisecond
)

// Lock is a named lock that excludes other goroutines and other processes, and
// is freed when its process ends. It is not reentrant, and has no effect on
// records: their writes take locks of their own.
type Lock struct {
	dir  *Dir
	name string // of the file
	id   folder.ID

	mu   sync.Mutex
	file folder.File // nil once unlocked
}

// Lock waits for the named lock until ctx ends.
func (d *Dir) Lock(ctx context.Context, name string) (*Lock, error) {
	if err := checkName(name); err != nil {
		return nil, err
	}
	lock, err := d.waitLock(ctx, name+namedLockSuffix)
	return lock, d.about("lock", name, err)
}

// TryLock takes the named lock, or returns [ErrLocked] at once if it is held.
func (d *Dir) TryLock(name string) (*Lock, error) {
	if err := checkName(name); err != nil {
		return nil, err
	}
	lock, err := d.tryLock(name + namedLockSuffix)
	return lock, d.about("lock", name, err)
}

func (d *Dir) waitLock(ctx context.Context, file string) (*Lock, error) {
	for pause := firstPause; ctx.Err() == nil; pause = min(2*pause, longestPause) {
		if lock, err := d.tryLock(file); !errors.Is(err, ErrLocked) {
			return lock, err
		}
		select {
		case <-ctx.Done():
		case <-time.After(pause/2 + rand.N(pause/2)):
		}
	}
	return nil, step("wait for "+file, ctx.Err())
}

func (d *Dir) tryLock(file string) (*Lock, error) {
	if err := d.check(); err != nil {
		return nil, err
	}
	f, info, err := d.openFile(file, unix.O_RDWR|unix.O_CREAT)
	if err != nil {
		return nil, err
	}
	lock := &Lock{dir: d, name: file, id: info.ID, file: f}
	got, err := f.TryLock()
	if got {
		// Its last holder may have removed the file between our open and our lock.
		got, err = lock.inPlace()
	}
	if got && err == nil {
		return lock, nil
	}
	_ = f.Close()
	if err == nil {
		err = ErrLocked
	}
	return nil, err
}

// inPlace reports whether the lock's name still leads to the locked file.
func (l *Lock) inPlace() (bool, error) {
	info, err := l.dir.folder.StatName(l.name)
	switch {
	case errors.Is(err, fs.ErrNotExist), err == nil && info.ID != l.id:
		return false, nil
	case err != nil:
		return false, step("check "+l.name, err)
	}
	return true, l.dir.checkFileInfo(l.name, info)
}

// Check returns nil if the lock still excludes others. It returns
// [ErrUnsafePath] if the lock's file or the folder was removed or swapped, and
// [fs.ErrClosed] after Unlock.
func (l *Lock) Check() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.file == nil {
		return l.dir.about("check", l.name, fs.ErrClosed)
	}
	return l.dir.about("check", l.name, heldLocks{l}.check())
}

// Unlock frees the lock. Calling it again does nothing.
func (l *Lock) Unlock() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	f := l.file
	if f == nil {
		return nil
	}
	l.file = nil
	return l.dir.about("unlock", l.name, f.Close())
}

// heldLocks are the locks, at least one, that a write depends on.
type heldLocks []*Lock

func (locks heldLocks) check() error {
	if err := locks[0].dir.check(); err != nil {
		return err
	}
	for _, l := range locks {
		ok, err := l.inPlace()
		if err != nil {
			return err
		}
		if !ok {
			return fmt.Errorf("%w: %s was removed or replaced while it was held", ErrUnsafePath, l.name)
		}
	}
	return nil
}

// recordLock is held for one write of one record.
type recordLock struct {
	*Lock
	record string
}

func (d *Dir) lockRecord(ctx context.Context, record string) (recordLock, error) {
	lock, err := d.waitLock(ctx, record+writeLockSuffix)
	return recordLock{lock, record}, err
}

// release also removes the lock file of an absent record, so that deleted
// records leave nothing behind. The write's outcome is known by now, and no
// failure here changes it.
func (l recordLock) release() {
	if _, err := l.dir.folder.StatName(l.record + recordSuffix); errors.Is(err, fs.ErrNotExist) {
		if ours, _ := l.inPlace(); ours {
			_ = l.dir.folder.Remove(l.name)
		}
	}
	_ = l.Unlock()
}
