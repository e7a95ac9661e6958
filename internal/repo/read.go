package repo

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/holdfast/holdfast/internal/repo/backend"
	"github.com/holdfast/holdfast/internal/repo/format"
)

// maxScratch keeps the buffer of a rare huge blob out of the pool.
const maxScratch = 4 << 20

var scratchPool = sync.Pool{New: func() any { return new([]byte) }}

func getScratch(size int) *[]byte {
	buf := scratchPool.Get().(*[]byte)
	*buf = slices.Grow((*buf)[:0], size)[:size]
	return buf
}

func putScratch(buf *[]byte) {
	if cap(*buf) <= maxScratch {
		scratchPool.Put(buf)
	}
}

func packDamage(pack ID, err error) error {
	return fmt.Errorf("%w: pack %s: %w", ErrDamaged, pack.Short(), err)
}

func (r *Repo) readPack(ctx context.Context, p *packInfo, buf []byte, offset int64) error {
	err := r.be.ReadAt(ctx, p.name, buf, offset)
	if backend.IsLoss(err) {
		// Not wrapped: a reader of a file must not take this for the file's own end.
		return packDamage(p.id, errors.New("cannot be read: "+err.Error()))
	}
	return err
}

// find appends the copies of a blob to list, and fails if there are none.
func (r *Repo) find(ctx context.Context, list []location, t format.BlobType, id ID) (*index, []location, error) {
	x, err := r.loadIndex(ctx)
	if err != nil {
		return nil, nil, err
	}
	if list = x.locate(list, t, &id); len(list) > 0 {
		return x, list, nil
	}
	if err := r.adopt(ctx, x); err != nil {
		return nil, nil, err
	}
	if list = x.locate(list, t, &id); len(list) == 0 {
		return nil, nil, fmt.Errorf("%w: %s blob %s is missing", ErrDamaged, t, id.Short())
	}
	return x, list, nil
}

// withBlob hands use the sealed bytes of one copy after another, until it accepts one.
func (r *Repo) withBlob(ctx context.Context, t format.BlobType, id ID, use func(format.Blob, []byte) error) error {
	x, copies, err := r.find(ctx, make([]location, 0, 2), t, id)
	for _, at := range copies {
		if err = r.withCopy(ctx, x, at, use); !errors.Is(err, ErrDamaged) {
			break
		}
	}
	return err
}

func (r *Repo) withCopy(ctx context.Context, x *index, at location, use func(format.Blob, []byte) error) error {
	sealed := getScratch(int(at.Length))
	defer putScratch(sealed)
	var err error
	if !r.opts.Far || at.Type != format.TreeBlob || !r.trees.read(ctx, r, at, *sealed) {
		err = r.readPack(ctx, at.pack, *sealed, int64(at.Offset))
	}
	if err == nil {
		if err = use(at.Blob, *sealed); err != nil {
			err = packDamage(at.pack.id, fmt.Errorf("%s blob %s: %w", at.Type, at.ID.Short(), err))
		}
	}
	if errors.Is(err, ErrDamaged) {
		x.markDamaged(at.pack.id, at.Offset)
	}
	return err
}

// openBlob appends a blob's plain bytes to dst, having checked them. It overwrites sealed.
func (r *Repo) openBlob(dst []byte, b format.Blob, sealed []byte) ([]byte, error) {
	body, err := r.key.Open(sealed)
	if err != nil {
		return nil, err
	}
	return expand(dst, b, body)
}

// expand is openBlob for a blob that is decrypted already.
func expand(dst []byte, b format.Blob, body []byte) (_ []byte, err error) {
	start := len(dst)
	if b.Uncompressed == 0 {
		dst = append(dst, body...)
	} else if dst, err = format.Decompress(slices.Grow(dst, b.Size()+16), body); err != nil {
		return nil, err
	}
	if len(dst)-start != b.Size() || format.Hash(dst[start:]) != b.ID {
		return nil, errors.New("content does not match its ID")
	}
	return dst, nil
}

// checkSealed is openBlob for its verdict alone.
func (r *Repo) checkSealed(b format.Blob, sealed []byte) error {
	plain := getScratch(b.Size())
	defer putScratch(plain)
	_, err := r.openBlob((*plain)[:0], b, sealed)
	return err
}

// checkCopy reads one copy of a blob, and notes whether it is damaged.
func (r *Repo) checkCopy(ctx context.Context, x *index, at location) error {
	err := r.withCopy(ctx, x, at, r.checkSealed)
	if err == nil {
		x.clearDamage(at.pack.id, at.Offset)
	}
	return err
}

// LoadBlob appends a blob to dst. It returns the right bytes or an error, never wrong ones.
func (r *Repo) LoadBlob(ctx context.Context, dst []byte, t format.BlobType, id ID) (out []byte, err error) {
	err = r.withBlob(ctx, t, id, func(b format.Blob, sealed []byte) (err error) {
		out, err = r.openBlob(dst, b, sealed)
		return err
	})
	return out, err
}

// CheckBlob reads and authenticates a data blob, which is several times cheaper than loading it.
func (r *Repo) CheckBlob(ctx context.Context, id ID) error {
	return r.withBlob(ctx, format.DataBlob, id, func(_ format.Blob, sealed []byte) error { return r.key.Check(sealed) })
}

// BlobSize returns the plain length of a data blob.
func (r *Repo) BlobSize(ctx context.Context, id ID) (int, error) {
	_, copies, err := r.find(ctx, make([]location, 0, 2), format.DataBlob, id)
	if err != nil {
		return 0, err
	}
	return copies[0].Size(), nil
}

// LoadTree returns a directory's entries, sorted by name. No name leads out of the directory.
func (r *Repo) LoadTree(ctx context.Context, id ID) ([]format.Node, error) {
	buf := getScratch(0)
	defer putScratch(buf)
	data, err := r.LoadBlob(ctx, *buf, format.TreeBlob, id)
	if err != nil {
		return nil, err
	}
	*buf = data
	nodes, err := format.DecodeTree(data)
	if err != nil {
		return nil, fmt.Errorf("%w: tree %s: %w", ErrDamaged, id.Short(), err)
	}
	return nodes, nil
}

// Lookup returns the node at a slash-separated path below a tree, or ErrNotFound.
// It follows no links. The empty path yields a bare directory node for the tree itself.
func (r *Repo) Lookup(ctx context.Context, tree ID, path string) (*format.Node, error) {
	node := &format.Node{Type: format.Dir, Perm: 0o700, ModTime: time.Unix(0, 0), Subtree: tree}
	for name := range strings.SplitSeq(path, "/") {
		if name == "" || name == "." {
			continue
		}
		var nodes []format.Node
		if node.Type == format.Dir {
			var err error
			if nodes, err = r.LoadTree(ctx, node.Subtree); err != nil {
				return nil, err
			}
		}
		if node = format.Find(nodes, name); node == nil {
			return nil, fmt.Errorf("%q: %w", path, ErrNotFound)
		}
	}
	return node, nil
}
