package memo

import (
	"bufio"
	"crypto/rand"
	"encoding/binary"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/zeebo/xxh3"

	"github.com/holdfast/holdfast/internal/archive/fsys"
	"github.com/holdfast/holdfast/internal/repo/format"
)

const (
	// version seeds every checksum, so that a cache in another layout reads as damaged.
	version     = 1
	trailerSize = 16
	suffix      = ".cache"
	maxUnused   = 90 * 24 * time.Hour
)

// Dir is what is remembered of a directory. Its entries stay on disk until they are asked for,
// so memory grows with the number of directories, not of files.
type Dir struct {
	Name   string
	Digest Sum       // of the entries' names and stamps; zero unless all are settled
	Tree   format.ID // zero if it is yet to be built
	Dirs   []*Dir    // sorted by name
	// Checked means that this process has found the blobs of the entries in the repository.
	Checked bool

	at, length int64
	checksum   uint64
	spooled    bool
}

// Child returns a subdirectory, or nil. A nil Dir has none.
func (d *Dir) Child(name string) *Dir {
	if d == nil {
		return nil
	}
	i, ok := slices.BinarySearchFunc(d.Dirs, name, func(c *Dir, name string) int { return strings.Compare(c.Name, name) })
	if !ok {
		return nil
	}
	return d.Dirs[i]
}

// Cache is what is remembered of one tree. Its file holds each directory's entries, then the
// directories themselves, then the length and checksum of that last part.
type Cache struct {
	Key Key
	// Top has one entry, named TopName: the tree's root.
	Top *Dir

	stampKey Key
	path     string
	file     *os.File
	dirty    atomic.Bool
}

// TopName is the name under which a tree's root is remembered.
const TopName = "root"

func randomKey() Key { return Key(xxh3.HashString(rand.Text())) }

// Open returns the cache of a tree. It is empty if dir is "", or the file is absent or damaged.
func Open(dir, tree string) *Cache {
	c := &Cache{}
	if dir != "" {
		c.path = filepath.Join(dir, format.Hash([]byte(tree)).String()[:32]+suffix)
	}
	if c.load() != nil {
		c.Close()
		c.Key, c.Top, c.file = randomKey(), &Dir{}, nil
	}
	// No stamp outlasts a boot: a crash can lose a file's data and keep its times.
	c.stampKey = randomKey()
	if boot, err := os.ReadFile("/proc/sys/kernel/random/boot_id"); err == nil {
		c.stampKey = Key(xxh3.HashSeed(boot, uint64(c.Key)))
	}
	return c
}

func (c *Cache) load() (err error) {
	if c.file, err = os.Open(c.path); err != nil {
		return err
	}
	info, err := c.file.Stat()
	if err != nil {
		return err
	}
	var trailer [trailerSize]byte
	end := info.Size() - trailerSize
	if _, err := c.file.ReadAt(trailer[:], end); err != nil {
		return err
	}
	length := binary.LittleEndian.Uint64(trailer[:])
	if length > uint64(end) {
		return errMalformed
	}
	data, err := c.read(&Dir{at: end - int64(length), length: int64(length), checksum: binary.LittleEndian.Uint64(trailer[8:])}, nil)
	if err != nil {
		return err
	}
	r := &reader{data: data}
	c.Key, c.Top = Key(r.number()), r.dir(end-int64(length))
	return r.err
}

// dir reads a directory whose entries, and those of all below it, lie before end.
func (r *reader) dir(end int64) *Dir {
	d := &Dir{Name: string(r.text()), at: int64(r.number()), length: int64(r.number()), checksum: r.number()}
	r.fill(d.Digest[:])
	r.fill(d.Tree[:])
	if d.at < 0 || d.length < 0 || d.length > end-d.at {
		r.err = errMalformed
	}
	for left := r.count(48); left > 0 && r.err == nil; left-- {
		d.Dirs = append(d.Dirs, r.dir(end))
	}
	return d
}

// Stamp condenses all that stat says of a file and that a change to it can alter.
func (c *Cache) Stamp(st *fsys.Stat) Sum {
	var buf [80]byte
	msec, mnsec := st.Mtim.Unix()
	csec, cnsec := st.Ctim.Unix()
	for i, n := range [...]uint64{
		st.Dev, st.Ino, uint64(st.Size), uint64(msec), uint64(mnsec), uint64(csec), uint64(cnsec),
		uint64(st.Mode), uint64(st.Uid)<<32 | uint64(st.Gid), uint64(st.Nlink), //nolint:unconvert // 32 bits on arm64
	} {
		binary.LittleEndian.PutUint64(buf[8*i:], n)
	}
	return c.stampKey.Sum(buf[:])
}

// Digest condenses the names and stamps of a directory's n entries.
func (c *Cache) Digest(n int, entry func(i int) (string, Sum)) Sum {
	buf := make([]byte, 0, 40*n)
	for i := range n {
		name, stamp := entry(i)
		buf = append(appendText(buf, name), stamp[:]...)
	}
	return c.stampKey.Sum(buf)
}

func (c *Cache) read(d *Dir, spool *Spool) (data []byte, err error) {
	data = make([]byte, d.length)
	if d.spooled {
		data, err = spool.Get(data, d.at)
	} else {
		_, err = c.file.ReadAt(data, d.at)
	}
	if err == nil && xxh3.HashSeed(data, version) != d.checksum {
		err = errMalformed
	}
	return data, err
}

// Entries returns a directory's entries, sorted by name; none if it is nil or new.
// spool is the one given to Remember, if any.
func (c *Cache) Entries(d *Dir, spool *Spool) ([]Entry, error) {
	if d == nil || d.length == 0 {
		return nil, nil
	}
	data, err := c.read(d, spool)
	if err != nil {
		return nil, err
	}
	return decodeEntries(data)
}

// Remember replaces a directory's entries.
func (c *Cache) Remember(d *Dir, entries []Entry, spool *Spool) error {
	data := encodeEntries(entries)
	at, err := spool.Put(data)
	if err != nil {
		return err
	}
	d.at, d.length, d.checksum, d.spooled = at, int64(len(data)), xxh3.HashSeed(data, version), true
	c.dirty.Store(true)
	d.Digest = Sum{}
	for i := range entries {
		if !entries[i].Settled {
			return nil
		}
	}
	d.Digest = c.Digest(len(entries), func(i int) (string, Sum) { return entries[i].Name, entries[i].Stamp })
	return nil
}

// SetTree notes the tree blob that a directory has been stored as.
func (c *Cache) SetTree(d *Dir, tree format.ID) {
	d.Tree = tree
	c.dirty.Store(true)
}

func (d *Dir) size() int64 {
	size := d.length + 128
	for _, child := range d.Dirs {
		size += child.size()
	}
	return size
}

// Save writes the cache, in which nothing may be pending, and deletes others long out of use.
// It does not sync: a torn file fails its checksums.
func (c *Cache) Save(spool *Spool) error {
	if c.path == "" {
		return nil
	}
	if !c.dirty.Load() {
		return os.Chtimes(c.path, time.Time{}, time.Now())
	}
	dir := filepath.Dir(c.path)
	expire(dir)
	if err := checkRoom(dir, c.Top.size(), spool.reserve); err != nil {
		return err
	}
	f, err := os.CreateTemp(dir, "*"+suffix+".new")
	if err != nil {
		return err
	}
	if err = errors.Join(c.write(f, spool), f.Close()); err == nil {
		// Renaming over a file would make ext4 write this one out first.
		_ = os.Remove(c.path)
		err = os.Rename(f.Name(), c.path)
	}
	if err != nil {
		_ = os.Remove(f.Name()) // expire gets it otherwise
	}
	return err
}

func (c *Cache) write(f *os.File, spool *Spool) error {
	w := bufio.NewWriterSize(f, 256<<10) // keeps its first error for Flush
	dirs, offset := appendNumbers(nil, uint64(c.Key)), 0
	var walk func(d *Dir) error
	walk = func(d *Dir) error {
		data, err := c.read(d, spool)
		if err != nil {
			return err
		}
		_, _ = w.Write(data)
		dirs = appendNumbers(appendText(dirs, d.Name), uint64(offset), uint64(d.length), d.checksum)
		dirs = appendNumbers(append(append(dirs, d.Digest[:]...), d.Tree[:]...), uint64(len(d.Dirs)))
		offset += len(data)
		for _, child := range d.Dirs {
			if err := walk(child); err != nil {
				return err
			}
		}
		return nil
	}
	if err := walk(c.Top); err != nil {
		return err
	}
	trailer := binary.LittleEndian.AppendUint64(nil, uint64(len(dirs)))
	_, _ = w.Write(append(dirs, binary.LittleEndian.AppendUint64(trailer, xxh3.HashSeed(dirs, version))...))
	return w.Flush()
}

// expire deletes, as far as it can, the caches of trees that are gone and what killed Saves left.
func expire(dir string) {
	entries, _ := os.ReadDir(dir)
	for _, e := range entries {
		info, err := e.Info()
		if strings.HasSuffix(e.Name(), suffix+".new") ||
			err == nil && strings.HasSuffix(e.Name(), suffix) && time.Since(info.ModTime()) > maxUnused {
			_ = os.Remove(filepath.Join(dir, e.Name()))
		}
	}
}

// Close releases the cache's file.
func (c *Cache) Close() {
	if c.file != nil {
		_ = c.file.Close() // only read
	}
}
