package archive

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path"
	"slices"

	"golang.org/x/sys/unix"
)

// worthSharing is the size below which writing a file costs less than a reflink and a comparison.
const worthSharing = 256 << 10

// Share gives the folder dst reflinks of the large files in src, so that a restore into it has
// little to write and the two share their blocks. src may be in use: what is shared can be torn
// or newer, and is right only once the restore has mended it. Without reflinks it does nothing.
func Share(ctx context.Context, src, dst string, exclude []string) {
	from, err := os.OpenRoot(src)
	if err != nil {
		return
	}
	defer from.Close()
	to, err := os.OpenRoot(dst)
	if err != nil {
		return
	}
	defer to.Close()
	if !canShare(to) {
		return
	}
	_ = fs.WalkDir(from.FS(), ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || ctx.Err() != nil {
			return ctx.Err()
		} else if excluded := slices.Contains(exclude, name); excluded && entry.IsDir() {
			return fs.SkipDir
		} else if excluded || !entry.Type().IsRegular() {
			return nil
		}
		if info, err := entry.Info(); err == nil && info.Size() >= worthSharing {
			if err := shareFile(from, to, name); errors.Is(err, unix.EXDEV) {
				return err
			}
		}
		return nil
	})
}

// canShare spares the walk on a file system that has no reflinks.
func canShare(dir *os.Root) bool {
	var files [2]*os.File
	for i := range files {
		var err error
		if files[i], err = os.OpenFile(dir.Name(), unix.O_TMPFILE|os.O_RDWR, 0o600); err != nil {
			return false
		}
		defer files[i].Close()
	}
	return unix.IoctlFileClone(int(files[0].Fd()), int(files[1].Fd())) == nil
}

func shareFile(from, to *os.Root, name string) error {
	// The name may have become a fifo or a link since it was listed.
	original, err := from.OpenFile(name, os.O_RDONLY|unix.O_NONBLOCK|unix.O_NOFOLLOW, 0)
	if err != nil {
		return err
	}
	defer original.Close()
	if err := to.MkdirAll(path.Dir(name), 0o700); err != nil {
		return err
	}
	shared, err := to.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	return errors.Join(unix.IoctlFileClone(int(shared.Fd()), int(original.Fd())), shared.Close())
}
