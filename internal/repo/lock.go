package repo

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"sync"
	"time"

	"github.com/holdfast/holdfast/internal/repo/backend"
)

const (
	// lockHost marks our locks. No machine has this name, so `restic unlock` signals no process.
	lockHost = "holdfast.invalid"

	lockRefresh = 5 * time.Minute
	lockTrusted = 22 * time.Minute // we stop relying on a lock well before others call it stale
	lockStale   = 30 * time.Minute
)

type lockFile struct {
	Time      time.Time `json:"time"`
	Exclusive bool      `json:"exclusive"`
	Hostname  string    `json:"hostname"`
	Username  string    `json:"username"`
	PID       int       `json:"pid"`
}

// lock is a restic lock. On a disk too full to hold one it stays unwritten: deleting must still
// be possible there, and restic cannot lock either.
type lock struct {
	repo *Repo
	stop chan struct{}

	mu        sync.Mutex
	id        ID // zero while unwritten
	written   time.Time
	exclusive bool
	weak      bool // it should be exclusive, and its file does not say so
	released  bool
}

func newLock(ctx context.Context, r *Repo) (*lock, error) {
	l := &lock{repo: r, stop: make(chan struct{})}
	if err := l.take(ctx, false); err != nil {
		return nil, errors.Join(err, l.release(context.WithoutCancel(ctx)))
	}
	go l.refresh()
	return l, nil
}

// take writes the lock and then looks for rivals. Each side does so in that order and listings
// are consistent, so one of two rivals always sees the other, and no pause is needed.
func (l *lock) take(ctx context.Context, exclusive bool) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.exclusive, l.weak = exclusive, exclusive
	if err := l.write(ctx); err != nil && !errors.Is(err, ErrNoSpace) {
		return err
	}
	return l.checkRivals(ctx)
}

func (l *lock) write(ctx context.Context) error {
	now := time.Now().Round(0)  // the wall clock, which unlike the monotonic one runs during suspend
	machine, _ := os.Hostname() // only for messages
	id, err := saveJSON(ctx, l.repo, backend.Lock, lockFile{now.UTC(), l.exclusive, lockHost, "holdfast@" + machine, os.Getpid()})
	if err != nil {
		return err
	}
	old := l.id
	l.id, l.written, l.weak = id, now, false
	if old.IsZero() {
		return nil
	}
	return remove(ctx, l.repo.be, backend.Lock, old)
}

// checkRivals removes stale locks, and fails on a live one that conflicts or cannot be read.
func (l *lock) checkRivals(ctx context.Context) error {
	files, err := listFiles(ctx, l.repo.be, backend.Lock)
	if err != nil {
		return err
	}
	delete(files, l.id)
	var stale []ID
	for id, file := range files {
		other, err := loadJSON[lockFile](ctx, l.repo, backend.Lock, id)
		if errors.Is(err, fs.ErrNotExist) {
			return l.checkRivals(ctx) // released, or renewed under a name that the listing lacks
		}
		if errors.Is(err, ErrDamaged) {
			other = lockFile{Time: file.ModTime, Exclusive: true}
		} else if err != nil {
			return err
		}
		if other.Hostname == lockHost && !l.repo.opts.Shared || time.Since(other.Time) > lockStale {
			stale = append(stale, id)
		} else if other.Exclusive || l.exclusive {
			return fmt.Errorf("%w: lock %s, by process %d of %q on %q since %s",
				ErrLocked, id.Short(), other.PID, other.Username, other.Hostname, other.Time.UTC().Format(time.RFC3339))
		}
	}
	return remove(ctx, l.repo.be, backend.Lock, stale...)
}

func (l *lock) refresh() {
	ticker := time.NewTicker(lockRefresh)
	defer ticker.Stop()
	for {
		select {
		case <-l.stop:
			return
		case <-ticker.C:
		}
		ctx := context.Background()
		l.mu.Lock()
		if !l.released && !l.id.IsZero() && l.intact(ctx) == nil {
			_ = l.write(ctx) // held reports a lock that could not be renewed in time
		}
		l.mu.Unlock()
	}
}

func (l *lock) intact(ctx context.Context) error {
	if time.Since(l.written) > lockTrusted {
		return errors.New("the repository lock has expired")
	}
	if _, err := l.repo.be.Load(ctx, backend.Lock, l.id.String()); err != nil {
		return fmt.Errorf("the repository lock was lost: %w", err)
	}
	return nil
}

// held checks that nobody can have taken the repository from us. It writes an unwritten lock,
// and fails with ErrNoSpace if that is still impossible.
func (l *lock) held(ctx context.Context) error {
	if l == nil {
		return ErrReadOnly
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if !l.id.IsZero() && !l.weak {
		return l.intact(ctx)
	}
	err := l.write(ctx)
	if rival := l.checkRivals(ctx); rival != nil {
		return rival
	}
	return err
}

// alone runs f under an exclusive lock.
func (l *lock) alone(ctx context.Context, f func() error) error {
	if l == nil {
		return ErrReadOnly
	}
	l.mu.Lock()
	already := l.exclusive
	l.mu.Unlock()
	if already {
		return f()
	}
	err := l.take(ctx, true)
	if err == nil {
		err = f()
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.exclusive, l.weak = false, false
	_ = l.write(context.WithoutCancel(ctx)) // the exclusive lock serves as well
	return err
}

// Alone runs f while no other program has the repository, so that what f reads stays true. It
// fails with ErrLocked if one has.
func (r *Repo) Alone(ctx context.Context, f func() error) error { return r.lock.alone(ctx, f) }

func (l *lock) release(ctx context.Context) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.released = true
	close(l.stop)
	return remove(ctx, l.repo.be, backend.Lock, l.id)
}
