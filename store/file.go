package store

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"

	"golang.org/x/sys/unix"

	"github.com/holdfast/holdfast/store/internal/canon"
	"github.com/holdfast/holdfast/store/internal/folder"
)

// openFile opens a file and checks what the descriptor refers to.
func (d *Dir) openFile(name string, flags int) (folder.File, folder.Info, error) {
	f, err := d.folder.Open(name, flags)
	if err != nil {
		return nil, folder.Info{}, d.explainOpen(name, flags, err)
	}
	info, err := f.Stat()
	if err == nil {
		err = d.checkFileInfo(name, info)
	}
	if err != nil {
		_ = f.Close()
		return nil, folder.Info{}, err
	}
	return f, info, nil
}

func (d *Dir) explainOpen(name string, flags int, err error) error {
	if unsafe := d.check(); unsafe != nil {
		return unsafe
	}
	if errors.Is(err, fs.ErrNotExist) && flags&unix.O_CREAT == 0 {
		return ErrMissing
	}
	// A link, a socket or another user's file fails to open, each in its own way.
	if info, statErr := d.folder.StatName(name); statErr == nil {
		if unsafe := d.checkFileInfo(name, info); unsafe != nil {
			return unsafe
		}
	}
	return step("open "+name, err)
}

func (d *Dir) checkFileInfo(name string, info folder.Info) error {
	switch {
	case info.Mode&unix.S_IFMT != unix.S_IFREG:
		return fmt.Errorf("%w: %s is not a regular file", ErrUnsafePath, name)
	case info.Owner != d.user:
		return fmt.Errorf("%w: %s belongs to user %d, not %d", ErrUnsafePath, name, info.Owner, d.user)
	case info.Mode&0o7777 != 0o600:
		return fmt.Errorf("%w: %s has mode %04o, not 0600", ErrUnsafePath, name, info.Mode&0o7777)
	case info.Links > 1: // none is fine: a writer replaced it after it was opened
		return fmt.Errorf("%w: %s has %d links", ErrUnsafePath, name, info.Links)
	}
	return nil
}

// readFile returns up to limit bytes of a record's file, in buf's memory.
func (d *Dir) readFile(record string, buf *canon.Buffer, limit int) ([]byte, error) {
	f, info, err := d.openFile(record+recordSuffix, unix.O_RDONLY)
	if err != nil {
		return nil, err
	}
	defer f.Close() //nolint:errcheck // only read
	if info.Size > MaxRecordBytes {
		return nil, corrupt(fmt.Errorf("the file has more than %d bytes", MaxRecordBytes))
	}
	size := min(int(info.Size), limit)
	buf.Reset()
	buf.Grow(size)
	data := buf.AvailableBuffer()[:size]
	for rest := data; len(rest) > 0; {
		n, err := f.Read(rest)
		if err != nil {
			return nil, step("read", err)
		}
		if n == 0 {
			return nil, corrupt(errors.New("the file shrank while it was read"))
		}
		rest = rest[n:]
	}
	return data, nil
}

// readEnvelope reads and verifies a record. The result uses buf's memory.
func (d *Dir) readEnvelope(record string, buf *canon.Buffer) (envelope, error) {
	data, err := d.readFile(record, buf, MaxRecordBytes)
	if err != nil {
		return envelope{}, err
	}
	return unseal(data)
}

// writeFile is the one routine that replaces a record. Up to the rename a
// failure leaves the old record; from the rename on, every failure is uncertain.
func (d *Dir) writeFile(record string, data []byte, locks heldLocks) error {
	temporary := temporaryName(record)
	err := d.stage(temporary, data)
	if err == nil {
		err = locks.check()
	}
	if err == nil {
		// A rename that reports failure may have happened, as over a network.
		if err = d.folder.Rename(temporary, record+recordSuffix); err == nil {
			return d.confirm(record, data, locks)
		}
		err = uncertain(step("rename", err))
	}
	_ = d.folder.Remove(temporary) // Settle removes it otherwise
	return err
}

func (d *Dir) stage(temporary string, data []byte) error {
	f, _, err := d.openFile(temporary, unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL)
	if err != nil {
		return err
	}
	n, err := f.Write(data)
	if err == nil && n != len(data) {
		err = fmt.Errorf("%w of %d bytes out of %d; the disk may be full", io.ErrShortWrite, n, len(data))
	}
	if err == nil {
		err = step("sync", f.Sync())
	}
	return errors.Join(err, step("close", f.Close()))
}

func (d *Dir) removeFile(record string, locks heldLocks) error {
	if err := locks.check(); err != nil {
		return err
	}
	if err := d.folder.Remove(record + recordSuffix); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return uncertain(step("remove", err))
	}
	return d.confirm(record, nil, locks)
}

// syncFile makes a record durable that is already in place.
func (d *Dir) syncFile(record string) error {
	f, _, err := d.openFile(record+recordSuffix, unix.O_RDONLY)
	if errors.Is(err, ErrMissing) {
		return nil
	}
	if err != nil {
		return err
	}
	if err := errors.Join(f.Sync(), f.Close()); err != nil {
		return uncertain(step("sync", err))
	}
	return nil
}

// confirm syncs the folder and checks that the record is exactly want, or is
// absent if want is nil, and that the locks held throughout.
func (d *Dir) confirm(record string, want []byte, locks heldLocks) error {
	if err := d.folder.Sync(); err != nil {
		return uncertain(step("sync the folder", err))
	}
	buf := canon.NewBuffer()
	defer buf.Free()
	got, err := d.readFile(record, buf, MaxRecordBytes)
	switch {
	case want == nil && errors.Is(err, ErrMissing):
	case err != nil:
		return uncertain(step("read back", err))
	case want == nil || !bytes.Equal(got, want):
		return uncertain(errors.New("read back: the file is not what was written"))
	}
	if err := locks.check(); err != nil {
		return uncertain(err)
	}
	return nil
}
