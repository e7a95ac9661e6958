package power

import (
	"io/fs"
	"iter"
	"maps"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"
)

// Disk is a small tree of files and folders, and what has been synced of it.
type Disk struct {
	Dir string

	t            testing.TB
	device, root uint64

	mu sync.Mutex
	// open keeps each inode that was seen from being given to another file.
	open     map[uint64]*os.File
	durable  image
	moments  []moment
	noSyncfs bool
}

// image maps inode numbers to what they hold. One that is absent is empty.
type image map[uint64]content

type content struct {
	data   string
	names  map[string]entry
	xattrs map[string]string
}

type entry struct {
	inode uint64
	mode  fs.FileMode
}

// moment is the instant before a sync.
type moment struct{ durable, visible image }

// Watch takes all that is in dir for durable, and follows it until the test ends.
func Watch(t testing.TB, dir string) *Disk {
	t.Helper()
	d := &Disk{Dir: dir, t: t, open: map[uint64]*os.File{}}
	var st unix.Stat_t
	d.must(intercept())
	d.must(unix.Stat(dir, &st))
	d.device, d.root = st.Dev, st.Ino
	d.durable = d.look()
	watched.Store(d, nil)
	t.Cleanup(func() {
		watched.Delete(d)
		d.mu.Lock()
		defer d.mu.Unlock()
		for _, f := range d.open {
			_ = f.Close() // only read
		}
	})
	return d
}

// IgnoreSyncfs makes the disk one that only fsync reaches, as under FUSE.
func (d *Disk) IgnoreSyncfs() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.noSyncfs = true
}

// Lose returns a new folder with only what has been synced.
func (d *Disk) Lose() string {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.build(d.durable)
}

// Outages yields folders that a power loss just before each sync so far could
// have left: what was durable then, and one file or folder that was written early.
func (d *Disk) Outages() iter.Seq[string] {
	d.mu.Lock()
	moments := slices.Clone(d.moments)
	d.mu.Unlock()
	return func(yield func(string) bool) {
		for _, m := range moments {
			for inode, early := range m.visible {
				left := maps.Clone(m.durable)
				if left[inode] = early; !reflect.DeepEqual(early, m.durable[inode]) && !yield(d.build(left)) {
					return
				}
			}
		}
	}
}

func (d *Disk) sync(file *unix.Stat_t, wholeSystem bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if file.Dev != d.device || wholeSystem && d.noSyncfs {
		return
	}
	visible := d.look()
	synced, ours := visible[file.Ino]
	if !ours && !wholeSystem {
		return
	}
	d.moments = append(d.moments, moment{maps.Clone(d.durable), visible})
	if wholeSystem {
		maps.Copy(d.durable, visible)
	} else {
		d.durable[file.Ino] = synced
	}
}

// look reads the tree. What another thread removes meanwhile is left out.
func (d *Disk) look() image {
	seen := image{}
	var visit func(path string) (entry, bool)
	visit = func(path string) (entry, bool) {
		f, err := os.OpenFile(path, unix.O_PATH|unix.O_NOFOLLOW, 0)
		if err != nil {
			return entry{}, false
		}
		info, _ := f.Stat() // cannot fail on an open file
		e, c := entry{info.Sys().(*syscall.Stat_t).Ino, info.Mode()}, content{xattrs: xattrs(path)}
		_ = d.open[e.inode].Close() // fails if this is the first
		d.open[e.inode] = f
		if e.mode.IsRegular() {
			data, _ := os.ReadFile(path)
			c.data = string(data)
		} else if e.mode.IsDir() {
			c.names = map[string]entry{}
			children, _ := os.ReadDir(path)
			for _, child := range children {
				if e, ok := visit(filepath.Join(path, child.Name())); ok {
					c.names[child.Name()] = e
				}
			}
		}
		seen[e.inode] = c
		return e, e.mode.IsRegular() || e.mode.IsDir()
	}
	visit(d.Dir)
	return seen
}

func xattrs(path string) map[string]string {
	found, buf := map[string]string{}, make([]byte, 4096)
	n, _ := unix.Llistxattr(path, buf)
	for name := range strings.SplitSeq(string(buf[:max(n, 0)]), "\x00") {
		if n, err := unix.Lgetxattr(path, name, buf); err == nil {
			found[name] = string(buf[:n])
		}
	}
	return found
}

func (d *Disk) build(from image) string {
	var write func(path string, e entry, above []uint64)
	write = func(path string, e entry, above []uint64) {
		c := from[e.inode]
		if e.mode.IsDir() {
			d.must(os.Mkdir(path, e.mode.Perm()))
		} else {
			d.must(os.WriteFile(path, []byte(c.data), e.mode.Perm()))
		}
		for name, value := range c.xattrs {
			d.must(unix.Setxattr(path, name, []byte(value), 0))
		}
		for name, child := range c.names {
			if !slices.Contains(above, child.inode) { // half of a rename can make a loop
				write(filepath.Join(path, name), child, append(above, e.inode))
			}
		}
	}
	dir := filepath.Join(d.t.TempDir(), "after")
	write(dir, entry{d.root, fs.ModeDir | 0o700}, nil)
	return dir
}

func (d *Disk) must(err error) {
	d.t.Helper()
	if err != nil {
		d.t.Fatalf("test bed: %v", err)
	}
}
