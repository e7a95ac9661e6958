package sniff

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"path/filepath"
)

// Size is the space allocated to a tree, and how many entries it has that are not folders.
type Size struct{ Bytes, Files int64 }

type inode struct{ device, number uint64 }

type usage struct {
	bytes  int64
	inode  inode
	linked bool // it has other names
}

// Measure adds up a folder or a single file. A file with several names counts once, and the root folder's own
// blocks do not count. It stops, with over set and the size so far, as soon as either limit is passed; a limit
// of zero is none. Entries may vanish meanwhile, but one that cannot be read is an error.
func Measure(ctx context.Context, root string, limit Size) (size Size, over bool, err error) {
	root, info, err := resolve(root)
	if err != nil {
		return Size{}, false, err
	}
	m := meter{limit: limit, seen: map[inode]struct{}{}}
	if info.IsDir() {
		err = m.addFolder(ctx, root)
	} else {
		m.add(info)
	}
	for err == nil && len(m.pending) > 0 && !m.over() {
		last := len(m.pending) - 1
		dir := m.pending[last]
		m.pending = m.pending[:last]
		if err = m.addFolder(ctx, dir); vanished(err) {
			err = nil
		}
	}
	return m.size, m.over(), err
}

type meter struct {
	size, limit Size
	seen        map[inode]struct{}
	pending     []string
}

func (m *meter) over() bool {
	return m.limit.Bytes > 0 && m.size.Bytes > m.limit.Bytes || m.limit.Files > 0 && m.size.Files > m.limit.Files
}

func (m *meter) add(info fs.FileInfo) {
	u := usageOf(info)
	if u.linked {
		if _, counted := m.seen[u.inode]; counted {
			return
		}
		m.seen[u.inode] = struct{}{}
	}
	m.size.Bytes += u.bytes
	if !info.IsDir() {
		m.size.Files++
	}
}

func (m *meter) addFolder(ctx context.Context, dir string) error {
	f, err := open(dir, folderFlags)
	if err != nil {
		return err
	}
	defer f.Close()
	for ctx.Err() == nil {
		batch, err := f.Readdir(entriesPerFolder)
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return err
		}
		for _, info := range batch {
			if m.add(info); m.over() {
				return nil
			}
			if info.IsDir() {
				m.pending = append(m.pending, filepath.Join(dir, info.Name()))
			}
		}
	}
	return ctx.Err()
}
