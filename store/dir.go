package store

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/holdfast/holdfast/store/internal/folder"
)

// Dir is a folder of records and locks. It and everything made from it may be
// used by many goroutines, and the folder by many processes of one user.
type Dir struct {
	path   string
	folder folder.Folder
	id     folder.ID
	user   int
}

// Open opens the folder at path and creates nothing. It returns [ErrMissing] if
// there is none, and [ErrUnsafePath] if it is a symbolic link, another user's,
// or writable by group or others.
func Open(path string) (*Dir, error) {
	path, err := absolute(path)
	if err != nil {
		return nil, err
	}
	f, err := folder.Open(path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		err = ErrMissing
	case errors.Is(err, unix.ELOOP), errors.Is(err, unix.ENOTDIR):
		err = fmt.Errorf("%w: not a folder, or a symbolic link", ErrUnsafePath)
	}
	if err != nil {
		return nil, step("open "+path, err)
	}
	d := &Dir{path: path, folder: f, user: os.Geteuid()}
	info, err := f.Stat()
	if err == nil {
		d.id = info.ID
		err = d.checkFolderInfo(info)
	}
	if err != nil {
		return nil, step("open "+path, errors.Join(err, f.Close()))
	}
	return d, nil
}

// Create is like [Open], but first makes the folder and any missing parents,
// durably and with mode 0700. The folder may exist already.
func Create(path string) (*Dir, error) {
	path, err := absolute(path)
	if err != nil {
		return nil, err
	}
	if err := folder.Make(path); err != nil {
		return nil, step("create "+path, err)
	}
	return Open(path)
}

func absolute(path string) (string, error) {
	if path == "" {
		return "", fmt.Errorf("%w: the folder's path is empty", ErrInvalid)
	}
	return filepath.Abs(path)
}

// Path returns the folder's absolute path.
func (d *Dir) Path() string { return d.path }

// Close releases the folder. A [Lock] stays held until it is unlocked.
func (d *Dir) Close() error { return d.folder.Close() }

// Check returns [ErrUnsafePath] unless the path still leads to the folder that
// was opened, and that folder is still safe. Every load and write checks this.
func (d *Dir) Check() error { return step("check "+d.path, d.check()) }

func (d *Dir) check() error {
	info, err := d.folder.StatPath()
	switch {
	case errors.Is(err, fs.ErrNotExist), errors.Is(err, unix.ENOTDIR), err == nil && info.ID != d.id:
		return fmt.Errorf("%w: the folder was moved, removed or replaced", ErrUnsafePath)
	case err != nil:
		return err
	}
	return d.checkFolderInfo(info)
}

func (d *Dir) checkFolderInfo(info folder.Info) error {
	switch {
	case info.Owner != d.user:
		return fmt.Errorf("%w: the folder belongs to user %d, not %d", ErrUnsafePath, info.Owner, d.user)
	case info.Mode&0o022 != 0:
		return fmt.Errorf("%w: the folder is writable by group or others", ErrUnsafePath)
	}
	return nil
}

// List returns the sorted names of the records, of every kind, that start with
// prefix. It does not read them, and is no snapshot of concurrent writes.
func (d *Dir) List(prefix string) ([]string, error) {
	names, err := d.namesWith(recordSuffix)
	if err != nil {
		return nil, step("list "+d.path, err)
	}
	return slices.DeleteFunc(names, func(name string) bool {
		return !strings.HasPrefix(name, prefix) || checkName(name) != nil
	}), nil
}

// namesWith returns the sorted names of the files that end in suffix, without it.
func (d *Dir) namesWith(suffix string) ([]string, error) {
	files, err := d.folder.Names()
	if unsafe := d.check(); unsafe != nil {
		return nil, unsafe
	}
	if err != nil {
		return nil, err
	}
	var names []string
	for _, file := range files {
		if name, ok := strings.CutSuffix(file, suffix); ok {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return names, nil
}

// Settle makes durable every write and deletion that was visible when it was
// called, and removes the temporary files of writers that died. It costs one
// listing and one sync, because a file is synced before it gets its name.
// If the sync fails, it returns [ErrUncertain].
func (d *Dir) Settle(ctx context.Context) error { return step("settle "+d.path, d.settle(ctx)) }

func (d *Dir) settle(ctx context.Context) error {
	temporaries, err := d.namesWith(temporarySuffix)
	if err != nil {
		return err
	}
	for _, stem := range temporaries {
		record, ours := recordOfTemporary(stem)
		if !ours {
			continue
		}
		if record == witnessName {
			record = allocatorName
		}
		// Under its record's lock, a temporary file has no living writer.
		lock, err := d.lockRecord(ctx, record)
		if err != nil {
			return err
		}
		err = d.folder.Remove(stem + temporarySuffix)
		lock.release()
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return step("remove a temporary file", err)
		}
	}
	if err := d.folder.Sync(); err != nil {
		return uncertain(step("sync the folder", err))
	}
	return d.check()
}

// about says which operation on which record or lock failed, if it did.
func (d *Dir) about(operation, name string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s %s in %s: %w", operation, name, d.path, err)
}
