package archive

import (
	"archive/tar"
	"bufio"
	"context"
	"fmt"
	"io"
	"strings"

	"github.com/holdfast/holdfast/internal/repo"
	"github.com/holdfast/holdfast/internal/repo/format"
)

var tarTypes = map[format.NodeType]byte{
	format.File: tar.TypeReg, format.Dir: tar.TypeDir, format.Symlink: tar.TypeSymlink,
	format.BlockDevice: tar.TypeBlock, format.CharDevice: tar.TypeChar, format.FIFO: tar.TypeFifo,
}

// WriteTar writes what is at a path of a snapshot, such as "volumes/db", as a PAX tar stream.
// A directory comes as "./" and names relative to it; anything else under its own name.
// Holes come as zeros. After an error the stream lacks its end, but may look whole to tar.
func WriteTar(ctx context.Context, r *repo.Repo, snapshot repo.ID, path string, w io.Writer, progress func(Progress)) error {
	root, err := lookup(ctx, r, snapshot, path)
	if err != nil {
		return err
	}
	var done counter
	defer watch(ctx, progress, &done, measureStored(r, root))()
	buffered := bufio.NewWriterSize(w, 256<<10)
	out, buf := tar.NewWriter(buffered), make([]byte, 256<<10)
	firstNames := map[[2]uint64]string{}
	content := newContentReader(ctx, r, root)
	start := "."
	if root.Type != format.Dir {
		start = root.Name
	}
	err = walk(ctx, r, start, root, 0, func(path string, n *format.Node) error {
		if n.Type == format.Socket {
			return nil
		}
		h := tarHeader(path, n)
		if key := [2]uint64{n.DeviceID, n.Inode}; n.Type != format.Dir && n.Links > 1 {
			if first, seen := firstNames[key]; seen {
				h.Typeflag, h.Linkname, h.Size = tar.TypeLink, first, 0
			} else {
				firstNames[key] = path
			}
		}
		err := out.WriteHeader(h)
		if err == nil && h.Typeflag == tar.TypeReg {
			content.ids, content.left = n.Content, n.Size
			_, err = io.CopyBuffer(out, countingReader{content, &done}, buf)
		}
		if err != nil {
			return fmt.Errorf("%q: %w", path, err)
		}
		if n.Type != format.Dir {
			done.add(n.Size-h.Size, 1)
		}
		return nil
	})
	if err != nil {
		return err
	}
	if err := out.Close(); err != nil {
		return err
	}
	return buffered.Flush()
}

func tarHeader(path string, n *format.Node) *tar.Header {
	h := &tar.Header{
		Format: tar.FormatPAX, Typeflag: tarTypes[n.Type], Name: path, Linkname: n.LinkTarget, Size: n.Size,
		Mode: int64(n.Perm), Uid: int(n.UID), Gid: int(n.GID), ModTime: n.ModTime,
		// Linux's packing of a device number, whatever system reads the repository.
		Devmajor:   int64(n.Device>>8&0xfff | n.Device>>32&0xfffff000),
		Devminor:   int64(n.Device&0xff | n.Device>>12&0xffffff00),
		PAXRecords: map[string]string{},
	}
	if n.Type == format.Dir {
		h.Name += "/"
	}
	for _, x := range n.Xattrs {
		h.PAXRecords["SCHILY.xattr."+tarEscaper.Replace(x.Name)] = string(x.Value)
	}
	return h
}

// tarEscaper writes an attribute's name as GNU tar does, since a key cannot hold "=".
var tarEscaper = strings.NewReplacer("%", "%25", "=", "%3D")

type countingReader struct {
	io.Reader
	done *counter
}

func (c countingReader) Read(p []byte) (int, error) {
	n, err := c.Reader.Read(p)
	c.done.add(int64(n), 0)
	return n, err
}
