package store

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

func TestOpenAndCreate(t *testing.T) {
	root := privateTempDir(t)
	path := filepath.Join(root, "a", "b")
	fails(t, errOf(Open(path)), ErrMissing)
	fails(t, errOf(os.Stat(filepath.Dir(path))), fs.ErrNotExist)
	fails(t, errOf(Create("")), ErrInvalid)
	for range 2 {
		d, err := Create(path)
		ok(t, err)
		ok(t, errors.Join(d.Check(), d.Close()))
		fails(t, create(t.Context(), d), fs.ErrClosed)
		fails(t, errOf(recordIn(d).Load()), fs.ErrClosed)
	}
	for _, made := range []string{path, filepath.Dir(path)} {
		info, err := os.Stat(made)
		ok(t, err)
		equal(t, info.Mode().Perm(), 0o700)
	}

	link, file := filepath.Join(root, "link"), filepath.Join(root, "file")
	ok(t, errors.Join(os.Symlink(path, link), os.WriteFile(file, nil, 0o600)))
	ok(t, errors.Join(os.Chmod(root, 0o720), os.Chmod(filepath.Dir(path), 0o702)))
	for _, unsafe := range []string{link, link + "/", link + "/.", file, root, filepath.Dir(path)} {
		fails(t, errOf(Open(unsafe)), ErrUnsafePath)
		fails(t, errOf(Create(unsafe)), ErrUnsafePath)
	}
}

func TestList(t *testing.T) {
	d, ctx := newDir(t), t.Context()
	for _, name := range []string{"plan-2", "plan-1.rec", "other"} {
		ok(t, NewRecord(d, name, counters).Fenced(nextFence(t, d)).Create(ctx, 1))
	}
	lock, err := d.Lock(ctx, "plan-3")
	ok(t, err)
	ok(t, lock.Unlock())
	putFile(t, d, temporaryName("plan-4"), nil)
	for prefix, want := range map[string][]string{"": {"other", "plan-1.rec", "plan-2"}, "plan-": {"plan-1.rec", "plan-2"}, "@": {}} {
		got, err := d.List(prefix)
		ok(t, err)
		equal(t, got, want)
	}
}

func TestReadingMakesOnlyReadingCalls(t *testing.T) {
	d := newDir(t)
	readOnly, _ := tapped(d, func(_ int, c call) fault {
		if !slices.Contains([]string{"open", "stat", "read", "list", "close"}, c.op) {
			t.Errorf("a read did %v", c)
		}
		return noFault
	})
	look := func() []string {
		ok(t, errors.Join(errOf(readOnly.List("")), readOnly.Check()))
		return []string{seeRecord(readOnly), seePublication(readOnly), seeCheckpoint(readOnly), seeJournal(readOnly), seeFence(readOnly)}
	}
	equal(t, look(), []string{"missing", "missing", "missing", "missing", "0"})
	for _, act := range []action{allocate, create, publish, save(1), journal(0, "a")} {
		ok(t, act(t.Context(), d))
	}
	equal(t, look(), []string{"1", "1", "1", "1:a", "1"})
	ok(t, readOnly.Fences().Check(1))
}

func TestSettleRemovesOnlyDeadWritersFiles(t *testing.T) {
	d := newDir(t)
	foreign := []string{"notes.tmp", "r.0123456789abcdeX.tmp"}
	for _, name := range append([]string{temporaryName("gone"), temporaryName(witnessName)}, foreign...) {
		putFile(t, d, name, nil)
	}
	ok(t, d.Settle(t.Context()))
	equal(t, fileNames(t, d), foreign)

	writer, _ := tapped(d, func(_ int, c call) fault {
		if c.op == "rename" {
			brief, cancel := context.WithTimeout(t.Context(), 10*time.Millisecond)
			defer cancel()
			fails(t, d.Settle(brief), context.DeadlineExceeded)
		}
		return noFault
	})
	ok(t, errors.Join(create(t.Context(), writer), allocate(t.Context(), writer)))
}

func TestUnsafeFiles(t *testing.T) {
	replace := func(with func(path, moved string) error) func(string) error {
		return func(path string) error {
			return errors.Join(os.Rename(path, path+".moved"), with(path, path+".moved"))
		}
	}
	for name, spoil := range map[string]func(path string) error{
		"readable by group": func(path string) error { return os.Chmod(path, 0o640) },
		"no permissions":    func(path string) error { return os.Chmod(path, 0) },
		"executable":        func(path string) error { return os.Chmod(path, 0o700) },
		"second link":       func(path string) error { return os.Link(path, path+".also") },
		"symbolic link":     replace(func(path, moved string) error { return os.Symlink(moved, path) }),
		"dangling link":     replace(func(path, moved string) error { return os.Symlink(moved+".not", path) }),
		"folder":            replace(func(path, _ string) error { return os.Mkdir(path, 0o700) }),
		"FIFO":              replace(func(path, _ string) error { return unix.Mkfifo(path, 0o600) }),
	} {
		t.Run(name, func(t *testing.T) {
			d, ctx := newDir(t), t.Context()
			lock, err := d.Lock(ctx, "job")
			ok(t, errors.Join(err, create(ctx, d), publish(ctx, d)))
			ok(t, errors.Join(spoil(in(d, "r.rec")), spoil(in(d, "p.wlock")), spoil(in(d, "job.lock"))))

			fails(t, errOf(recordIn(d).Load()), ErrUnsafePath)
			fails(t, swap(ctx, d), ErrUnsafePath)
			fails(t, unpublish(ctx, d), ErrUnsafePath)
			loads(t, publicationIn(d), 1)
			fails(t, lock.Check(), ErrUnsafePath)
			ok(t, lock.Unlock())
			fails(t, errOf(d.Lock(ctx, "job")), ErrUnsafePath)
		})
	}
}

func TestAnotherUsersFiles(t *testing.T) {
	d := newDir(t)
	ok(t, create(t.Context(), d))
	d.user++ // stands in for chown, which needs root
	fails(t, d.Check(), ErrUnsafePath)
	_, _, err := d.openFile("r.rec", unix.O_RDONLY)
	fails(t, err, ErrUnsafePath)
}

func TestSwappedFolder(t *testing.T) {
	for name, spoil := range map[string]func(path string) error{
		"removed":  os.RemoveAll,
		"moved":    func(path string) error { return os.Rename(path, path+".old") },
		"replaced": func(path string) error { return errors.Join(os.Rename(path, path+".old"), os.Mkdir(path, 0o700)) },
		"linked": func(path string) error {
			return errors.Join(os.Rename(path, path+".old"), os.Symlink(path+".old", path))
		},
		"opened up": func(path string) error { return os.Chmod(path, 0o777) },
	} {
		t.Run(name, func(t *testing.T) {
			d, ctx := newDir(t), t.Context()
			lock, err := d.Lock(ctx, "job")
			ok(t, errors.Join(err, create(ctx, d), spoil(d.Path())))
			for _, err := range []error{
				d.Check(), lock.Check(), errOf(d.List("")), d.Settle(ctx), swap(ctx, d), allocate(ctx, d),
				errOf(recordIn(d).Load()), errOf(publicationIn(d).Load()), errOf(d.Fences().Current()),
			} {
				fails(t, err, ErrUnsafePath)
			}
			ok(t, lock.Unlock())
		})
	}
}

func TestSwapInTheMiddleOfAWrite(t *testing.T) {
	for _, file := range []string{".", "r.wlock", allocatorName + writeLockSuffix} {
		for during, want := range map[string]struct {
			err   error
			value string
		}{"sync": {ErrUnsafePath, "1"}, "sync folder": {ErrUncertain, "2"}} {
			d := newDir(t)
			ok(t, errors.Join(allocate(t.Context(), d), create(t.Context(), d)))
			path := in(d, file)
			writer, _ := tapped(d, func(_ int, c call) fault {
				if c.op == during {
					ok(t, errors.Join(os.Rename(path, path+".old"), os.WriteFile(path, nil, 0o600)))
				}
				return noFault
			})
			fails(t, fencedSwap(t.Context(), writer), want.err)
			ok(t, errors.Join(os.Remove(path), os.Rename(path+".old", path)))
			equal(t, seeRecord(d), want.value)
		}
	}
}

func TestLockExcludesGoroutines(t *testing.T) {
	d := newDir(t)
	first, err := d.TryLock("r")
	ok(t, err)
	fails(t, errOf(d.TryLock("r")), ErrLocked)
	ok(t, create(t.Context(), d)) // a record of the same name is not locked

	time.AfterFunc(10*time.Millisecond, func() { _ = first.Unlock() })
	second, err := d.Lock(t.Context(), "r")
	ok(t, err)
	fails(t, first.Check(), fs.ErrClosed)
	ok(t, first.Unlock())
	fails(t, errOf(d.TryLock("r")), ErrLocked)
	ok(t, errors.Join(second.Check(), second.Unlock()))
}

// A deletion removes the record's lock file, which a waiter may have open.
func TestWaiterNeverTrustsARemovedLockFile(t *testing.T) {
	d, ctx := newDir(t), t.Context()
	ok(t, create(ctx, d))
	attempts := 0
	waiter, _ := tapped(d, func(_ int, c call) fault {
		if c.op == "lock" {
			if attempts++; attempts == 1 {
				ok(t, drop(ctx, d))
			}
		}
		return noFault
	})
	ok(t, create(ctx, waiter))
	equal(t, attempts, 2)
}
