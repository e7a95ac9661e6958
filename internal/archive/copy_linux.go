package archive

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/holdfast/holdfast/internal/archive/crew"
	"github.com/holdfast/holdfast/internal/archive/fsys"
	"github.com/holdfast/holdfast/internal/archive/mirror"
	"github.com/holdfast/holdfast/internal/repo/format"
)

// copySpan is the part of a file that one goroutine copies at a time.
const copySpan = 16 * fsys.ZeroRun

// Copy makes dst an exact, verified and durable copy of src, by reflink where there is one.
// What dst has besides is removed, so a half-finished copy is simply finished. A single file goes
// into dst under its own name if dst is a directory, and is otherwise written to dst in place.
// Nothing may write to src meanwhile; where that is noticed, Copy fails with ErrChanged.
func Copy(ctx context.Context, src, dst string, opts CopyOptions) error {
	t, err := openTree(Source{Path: src, Exclude: opts.Exclude})
	if err != nil {
		return err
	}
	defer t.parent.Close()
	origin := &diskOrigin{dir: t.parent}
	if origin.since, err = markTime(ctx); err != nil {
		return err
	}
	item, err := t.root()
	if err != nil {
		return err
	}
	root, err := origin.describe(&item)
	if err != nil {
		return err
	}
	dst = targetFor(dst, &root, filepath.Base(src))
	if err := checkApart(filepath.Join(t.parent.Path(), t.name), dst); err != nil {
		return err
	}
	var done counter
	defer watch(ctx, opts.Progress, &done, measureTrees(t))()
	return crew.Run(ctx, func(ctx context.Context, c *crew.Crew) error {
		origin.crew = c
		job := mirror.Job{Crew: c, Target: dst, Skip: t.skip, Changed: func(Change) {}, Done: done.add}
		return mirror.Run(ctx, job, origin, &root)
	})
}

// targetFor puts a single file that is aimed at a directory inside it.
func targetFor(target string, root *format.Node, name string) string {
	if info, err := os.Stat(target); err == nil && info.IsDir() && root.Type != format.Dir {
		return filepath.Join(target, name)
	}
	return target
}

// checkApart refuses a copy that would feed on itself, or delete its own source.
func checkApart(src, dst string) error {
	parent, name, err := fsys.Root(dst)
	if err != nil {
		return err
	}
	defer parent.Close()
	dir, err := filepath.EvalSymlinks(parent.Path())
	if err != nil {
		return err
	}
	a, b := strings.TrimSuffix(src, "/")+"/", strings.TrimSuffix(filepath.Join(dir, name), "/")+"/"
	if strings.HasPrefix(a, b) || strings.HasPrefix(b, a) {
		return fmt.Errorf("cannot copy %s to %s: one holds the other", src, dst)
	}
	return nil
}

// diskOrigin is a directory that is being copied.
type diskOrigin struct {
	crew  *crew.Crew
	dir   *fsys.File
	since instant
}

func (o *diskOrigin) unchanged(f *fsys.File) error {
	if err := f.Refresh(); err != nil || !o.since.precedes(&f.Stat) {
		return err
	}
	return fmt.Errorf("%s: %w", f.Path(), ErrChanged)
}

func (o *diskOrigin) describe(item *fsys.Item) (format.Node, error) {
	f, err := o.dir.Open(item.Name, fsys.TypeOf(&item.Stat))
	if err != nil {
		return format.Node{}, err
	}
	defer f.Close()
	return f.Describe()
}

func (o *diskOrigin) Enter(_ context.Context, n *format.Node, skip *fsys.PathSet) (mirror.Origin, []format.Node, error) {
	dir, err := o.dir.Open(n.Name, format.Dir)
	if err != nil {
		return nil, nil, err
	}
	sub := &diskOrigin{o.crew, dir, o.since}
	items, err := dir.List(o.crew, skip)
	nodes := make([]format.Node, len(items))
	for i := 0; i < len(items) && err == nil; i++ {
		nodes[i], err = sub.describe(&items[i])
	}
	if err == nil {
		err = o.unchanged(dir)
	}
	if err != nil {
		dir.Close()
		return nil, nil, err
	}
	return sub, nodes, nil
}

// Holds trusts no times: a half-finished copy is compared byte by byte.
func (o *diskOrigin) Holds(*format.Node, *fsys.Stat) bool { return false }

func (o *diskOrigin) Close() { o.dir.Close() }

func (o *diskOrigin) Fill(_ context.Context, n *format.Node, p *mirror.Patch) error {
	src, err := o.dir.Open(n.Name, format.File)
	if err != nil {
		return err
	}
	defer src.Close()
	if n.Size > 0 && !p.Clone(src) {
		err = o.crew.Range(int((n.Size+copySpan-1)/copySpan), func(i int) (err error) {
			buf := crew.Borrow()
			defer buf.Return()
			end := min(n.Size, int64(i+1)*copySpan)
			for at := int64(i) * copySpan; at < end && err == nil; at += fsys.ZeroRun {
				err = copyRun(src, p, buf, at, min(fsys.ZeroRun, end-at))
			}
			return err
		})
	}
	if err != nil {
		return err
	}
	return o.unchanged(src)
}

// copyRun copies a range unless it is equal already, and reads it back.
func copyRun(src *fsys.File, p *mirror.Patch, buf *crew.Buffer, at, length int64) (err error) {
	want, scratch := fsys.Zeros[:length], buf[fsys.ZeroRun:][:length]
	hole := fsys.Sparse(&src.Stat) && src.IsHole(at, length)
	if !hole {
		if want, err = src.ReadAt(buf[:length], at); err != nil {
			return err
		} else if int64(len(want)) < length {
			return fmt.Errorf("%s: %w", src.Path(), ErrChanged)
		}
	} else if p.IsHole(at, length) {
		p.Same(length)
		return nil
	}
	have, err := p.Read(scratch, at)
	if err != nil || bytes.Equal(have, want) {
		p.Same(length)
		return err
	}
	if err := p.Write(want, at); err != nil || p.Dry || hole {
		return err
	}
	// The copy may not reach as far as a hole at the end yet.
	if have, err = p.ReadBack(scratch, at); err == nil && (!bytes.HasPrefix(want, have) || !fsys.IsZero(want[len(have):])) {
		err = fmt.Errorf("the copy of %s reads back differently at byte %d", src.Path(), at)
	}
	return err
}
