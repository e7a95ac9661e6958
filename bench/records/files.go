package main

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"io"

	"golang.org/x/sys/unix"
)

// bareFiles makes the fewest system calls that replace a file durably.
type bareFiles struct {
	seesaw[[]byte]
	dir     int
	names   []string
	scratch [][]byte // so that a swap allocates nothing
}

func newBareFiles(path string, w workload) (bareFiles, error) {
	dir, err := unix.Open(path, unix.O_RDONLY|unix.O_DIRECTORY, 0)
	f := bareFiles{seesaw: newSeesaw(w, randomBytes), dir: dir}
	for writer := range w.writers {
		f.names = append(f.names, recordName(writer))
		f.scratch = append(f.scratch, make([]byte, w.size+sha256.Size))
	}
	return f, err
}

func openBare(path string, w workload) (contender, error) {
	f, err := newBareFiles(path, w)
	for writer := 0; writer < w.writers && err == nil; writer++ {
		err = f.replace(writer, f.values[0])
	}
	return f, err
}

func (f bareFiles) Close() error { return unix.Close(f.dir) }

func (f bareFiles) swap(writer int) error {
	_, next := f.flip(writer)
	return f.replace(writer, next)
}

func (f bareFiles) load(writer int) error {
	_, err := f.read(writer, make([]byte, len(f.scratch[writer])))
	return err
}

func (f bareFiles) with(name string, flags int, use func(fd int) error) error {
	fd, err := unix.Openat(f.dir, name, flags, 0o600)
	if err != nil {
		return err
	}
	return errors.Join(use(fd), unix.Close(fd))
}

func (f bareFiles) read(writer int, into []byte) (data []byte, err error) {
	err = f.with(f.names[writer], unix.O_RDONLY, func(fd int) error {
		n, err := unix.Read(fd, into)
		data = into[:max(n, 0)]
		return err
	})
	return data, err
}

func (f bareFiles) replace(writer int, data []byte) error {
	name := f.names[writer]
	err := f.with(name+".tmp", unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL, func(fd int) error {
		if n, err := unix.Write(fd, data); n != len(data) {
			return errors.Join(io.ErrShortWrite, err)
		}
		return unix.Fsync(fd)
	})
	if err != nil {
		return err
	}
	if err := errors.Join(unix.Renameat(f.dir, name+".tmp", f.dir, name), unix.Fsync(f.dir)); err != nil {
		return err
	}
	got, err := f.read(writer, f.scratch[writer])
	if err == nil && !bytes.Equal(got, data) {
		return errMismatch
	}
	return err
}

// checkedFiles adds a lock, a compare, and a SHA-256 at the end of each file.
type checkedFiles struct {
	bareFiles
	sealed [][]byte
}

func openChecked(path string, w workload) (contender, error) {
	bare, err := newBareFiles(path, w)
	f := checkedFiles{bare, make([][]byte, w.writers)}
	for writer := 0; writer < w.writers && err == nil; writer++ {
		err = f.put(writer, f.values[0])
	}
	return f, err
}

func (f checkedFiles) put(writer int, value []byte) error {
	sum := sha256.Sum256(value)
	f.sealed[writer] = append(append(f.sealed[writer][:0], value...), sum[:]...)
	return f.replace(writer, f.sealed[writer])
}

func (f checkedFiles) get(writer int, into []byte) ([]byte, error) {
	file, err := f.read(writer, into)
	if err != nil || len(file) < sha256.Size {
		return nil, errors.Join(errMismatch, err)
	}
	value, stored := file[:len(file)-sha256.Size], file[len(file)-sha256.Size:]
	if sum := sha256.Sum256(value); !bytes.Equal(sum[:], stored) {
		return nil, errMismatch
	}
	return value, nil
}

func (f checkedFiles) locked(writer, how int, work func() error) error {
	return f.with(f.names[writer]+".lock", unix.O_RDWR|unix.O_CREAT, func(fd int) error {
		if err := unix.Flock(fd, how); err != nil {
			return err
		}
		return work()
	})
}

func (f checkedFiles) swap(writer int) error {
	old, next := f.flip(writer)
	return f.locked(writer, unix.LOCK_EX, func() error {
		if held, err := f.get(writer, f.scratch[writer]); !bytes.Equal(held, old) {
			return errors.Join(errMismatch, err)
		}
		return f.put(writer, next)
	})
}

func (f checkedFiles) load(writer int) error {
	return f.locked(writer, unix.LOCK_SH, func() error {
		_, err := f.get(writer, make([]byte, len(f.scratch[writer])))
		return err
	})
}
