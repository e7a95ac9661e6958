package archive

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"testing"
	"testing/iotest"
	"time"

	"golang.org/x/sys/unix"

	"github.com/holdfast/holdfast/internal/repo"
	"github.com/holdfast/holdfast/internal/repo/backend/faulty"
	"github.com/holdfast/holdfast/internal/testbed/must"
)

func mapFile(t *testing.T, path string) []byte {
	f := must.Get(os.OpenFile(path, os.O_RDWR, 0))
	defer f.Close()
	data := must.Get(unix.Mmap(int(f.Fd()), 0, int(stat(path).Size), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED))
	t.Cleanup(func() { must.Do(unix.Munmap(data)) })
	return data
}

// Each sneak prepares a file, and returns a change to it that is meant to go unnoticed.
var sneaks = map[string]func(t *testing.T, path string) func(){
	"mapped page that is dirty already": func(t *testing.T, path string) func() {
		data := mapFile(t, path)
		data[70_000]++
		return func() { data[70_000]++ }
	},
	"new mapping that reads first": func(t *testing.T, path string) func() {
		return func() { mapFile(t, path)[70_000]++ }
	},
	"kept mtime": func(_ *testing.T, path string) func() {
		return func() {
			before := stat(path)
			patch(path, 70_000, []byte("new"))
			setTime(path, before.Mtim)
		}
	},
	"truncated and regrown": func(_ *testing.T, path string) func() {
		return func() {
			before := stat(path)
			must.Do(errors.Join(os.Truncate(path, 100), os.Truncate(path, before.Size)))
			setTime(path, before.Mtim)
		}
	},
	"directory swapped with its twin": func(_ *testing.T, path string) func() {
		dir := filepath.Dir(path)
		must.Do(errors.Join(os.Mkdir(dir+"2", 0o755), os.WriteFile(dir+"2/file", noise(2, int(stat(path).Size)), 0o644)))
		setTime(dir+"2/file", stat(path).Mtim)
		return func() { must.Do(unix.Renameat2(unix.AT_FDCWD, dir, unix.AT_FDCWD, dir+"2", unix.RENAME_EXCHANGE)) }
	},
	"through a link outside": func(_ *testing.T, path string) func() {
		outside := filepath.Join(path, "../../../link")
		must.Do(os.Link(path, outside))
		return func() { patch(outside, 5, []byte("new")) }
	},
}

func TestNoChangeIsMissed(t *testing.T) {
	for name, sneak := range sneaks {
		for fs, parent := range map[string]string{"disk": "", "tmpfs": "/dev/shm"} {
			for _, when := range []string{"after Live", "after a snapshot", "after Final alone"} {
				t.Run(name+"/"+fs+"/"+when, func(t *testing.T) {
					b := newBedIn(t, parent)
					change := sneak(t, b.write("dir/file", noise(1, 512<<10)))
					time.Sleep(settle + 5*time.Millisecond)
					c := b.begin()
					if when != "after Final alone" {
						must.Get(c.Live(ctx))
					}
					old, first := observe(b.src), repo.ID{}
					if when != "after Live" {
						first, c = b.finish(c), b.begin()
					}
					change()
					want := observe(b.src)
					if !first.IsZero() {
						if changes := must.Get(b.rewind(first, RestoreOptions{DryRun: true})); changes.Modified.Entries == 0 {
							t.Errorf("a restore would miss it: %v", old)
						}
					}
					wantState(t, want, b.extract(b.finish(c)))
				})
			}
		}
	}
}

// A second write in the same tick leaves no trace, so a file that changed lately must be read again.
func TestRecentFilesAreNotTrusted(t *testing.T) {
	b := newBed(t)
	b.write("file", []byte("fresh"))
	c := must.Get(NewCapture(ctx, b.repo, []Source{b.source()}, CaptureOptions{WorkDir: b.dir + "/work", Settle: time.Hour}))
	must.Get(c.Live(ctx))
	if final := must.Get(c.Final(ctx)); final.ReadFiles != 1 || final.NewBytes != 0 {
		t.Errorf("%+v", final)
	}
	b.finish(c)
	if next := must.Get(b.begin().Live(ctx)); next.ReadFiles != 1 {
		t.Errorf("%+v", next)
	}
}

func TestOnlyWhatChangedIsReadAndStored(t *testing.T) {
	b := newBed(t)
	db, dump := b.write("db", noise(1, 3<<20)), noise(2, 6_000_001)
	b.write("dump", dump)
	b.write("cold/file", noise(3, 100_000))
	time.Sleep(settle + 5*time.Millisecond)
	if e := must.Get(b.begin().Estimate(ctx)); e.Files != 3 || e.ChangedBytes != e.Bytes || e.LikelyBytes < e.Bytes*9/10 {
		t.Errorf("first estimate: %+v", e)
	}
	b.snapshot()

	patch(db, 1<<20, []byte("page"))
	c := b.begin()
	e, p := must.Get(c.Estimate(ctx)), must.Get(c.Live(ctx))
	timed := len(p.Untimed) == 0
	if p.NewBytes != 128<<10 || p.StoredBytes > 135<<10 || timed && (p.ReadFiles != 1 || e.ChangedBytes != 3<<20) {
		t.Errorf("one page: %+v, estimated %+v", p, e)
	}
	b.write("dump", slices.Insert(dump, 1000, 'x'))
	must.Do(os.Rename(db, db+".moved"))
	c.opts.NoReflink = true
	if p := must.Get(c.Final(ctx)); p.NewBytes > 1<<20 || p.StoredBytes != 0 {
		t.Errorf("an insertion and a rename: %+v", p)
	}
	want := observe(b.src)
	must.Do(os.RemoveAll(b.src)) // Commit must not need it
	wantState(t, want, b.extract(must.Get(c.Commit(ctx, nil)).ID))
}

func TestFinalSpillsToDisk(t *testing.T) {
	t.Parallel()
	b := newBed(t)
	b.write("big", noise(1, stashMemory+5<<20))
	for _, noReflink := range []bool{true, false} {
		must.Do(os.RemoveAll(b.dir + "/work"))
		c := b.begin()
		c.opts.NoReflink = noReflink
		wantState(t, observe(b.src), b.extract(b.finish(c)))
	}
}

func TestFinalCanStoreAtOnce(t *testing.T) {
	t.Parallel()
	b := newBed(t)
	db := b.write("db", noise(1, 2<<20))
	c := b.begin()
	c.opts.NoReflink, c.opts.NoStash = true, true
	must.Get(c.Live(ctx))
	patch(db, 1<<20, []byte("while it ran"))
	if p := must.Get(c.Final(ctx)); p.StoredBytes == 0 {
		t.Errorf("nothing was stored: %+v", p)
	}
	patch(db, 0, []byte("before a second try"))
	wantState(t, observe(b.src), b.extract(b.finish(c)))
}

func TestBusyWriters(t *testing.T) {
	b := newBed(t)
	db := b.write("db", noise(1, 2<<20))
	stop, halt := context.WithCancel(ctx)
	var writer sync.WaitGroup
	writer.Go(func() {
		for i := 0; stop.Err() == nil; i++ {
			patch(db, int64(i*8192%(2<<20)), fmt.Append(nil, i))
			must.Do(os.RemoveAll(fmt.Sprint(b.src, "/", i%5)))
			if path := fmt.Sprint(i % 5); i%3 == 0 {
				b.write(path+"/deep/file", noise(2, 300_000))
			} else {
				must.Do(os.Truncate(b.write(path, noise(3, 300_000)), 10))
			}
		}
	})
	c := b.begin()
	for range 30 {
		must.Get(c.Live(ctx))
	}
	noticed := false
	for deadline := time.Now().Add(20 * time.Second); !noticed && time.Now().Before(deadline); {
		noticed = slices.Contains(must.Get(c.Final(ctx)).Disturbed, "v/db")
	}
	halt()
	if writer.Wait(); !noticed {
		t.Error("Final did not notice the writer")
	}
	wantState(t, observe(b.src), b.extract(b.finish(c)))
}

func TestDamageNeverBlocksANewSnapshot(t *testing.T) {
	flipAll := func(pattern string, at func(size int) int) func(*bed) {
		return func(b *bed) {
			for _, path := range must.Get(filepath.Glob(b.dir + pattern)) {
				data := must.Get(os.ReadFile(path))
				data[at(len(data))] ^= 1
				must.Do(os.WriteFile(path, data, 0o600))
			}
		}
	}
	first, last := func(int) int { return 20 }, func(size int) int { return size - 20 }
	for name, damage := range map[string]func(*bed){
		"cached entries":     flipAll("/work/*", func(size int) int { return size / 2 }),
		"cached root":        flipAll("/work/*", first),
		"cached directories": flipAll("/work/*", last),
		"index":              flipAll("/repo/index/*", first),
		"snapshot":           flipAll("/repo/snapshots/*", first),
		"lost packs":         func(b *bed) { must.Do(os.RemoveAll(b.dir + "/repo/data")) },
		"verified packs": func(b *bed) {
			flipAll("/repo/data/*/*", first)(b)
			must.Get(b.repo.Verify(ctx, repo.VerifyOptions{ReadData: true}))
		},
	} {
		t.Run(name, func(t *testing.T) {
			b := newBed(t)
			b.write("a/b/file", noise(1, 1<<20))
			time.Sleep(settle + 5*time.Millisecond)
			b.snapshot()
			damage(b)
			b.reopen(b.local(), repo.Options{Write: true})
			wantState(t, observe(b.src), b.extract(b.snapshot()))
		})
	}
}

func (b *bed) tryCapture(r *repo.Repo, between func()) (err error) {
	c, err := NewCapture(ctx, r, []Source{b.source()}, b.options())
	if err != nil {
		return err
	}
	defer c.Close()
	if _, err = c.Live(ctx); err == nil {
		between()
		_, err = c.Final(ctx)
	}
	if err == nil {
		_, err = c.Commit(ctx, nil)
	}
	return err
}

func TestCaptureSurvivesAFaultAtEveryOperation(t *testing.T) {
	t.Parallel()
	for _, mode := range faulty.Modes {
		for at, reached := 1, true; reached; at++ {
			b := newBed(t)
			b.write("dir/old", noise(1, 5000))
			want, first := observe(b.src), b.snapshot()
			b.write("dir/new", noise(2, 5000))
			must.Do(b.repo.Close())
			be := &faulty.Backend{Backend: b.local(), Mode: mode, At: at}
			r, err := repo.Open(ctx, be, password, repo.Options{Write: true})
			if err == nil {
				err = b.tryCapture(r, func() { b.write("dir/late", noise(3, 5000)) })
				_ = r.Close()
			}
			reached = be.Reached()
			b.reopen(b.local(), repo.Options{Write: true})
			report := must.Get(b.repo.Verify(ctx, repo.VerifyOptions{ReadData: true}))
			if !report.OK() || (report.Snapshots == 2) != (err == nil) && !errors.Is(err, repo.ErrUncertain) {
				t.Fatalf("%s at %d: %v: %+v", mode, at, err, report)
			}
			wantState(t, want, b.extract(first))
			wantState(t, observe(b.src), b.extract(b.snapshot()))
		}
	}
}

func TestTheReserveIsKeptAndNothingIsWasted(t *testing.T) {
	t.Parallel()
	for _, late := range []bool{false, true} {
		b := newBed(t)
		b.write("small", noise(1, 1000))
		b.snapshot()
		before := must.Get(faulty.Used(ctx, b.local()))
		b.reopen(&faulty.Backend{Backend: b.local(), Limit: 30 << 20}, repo.Options{Write: true, Reserve: 20 << 20})
		b.write("fits", noise(2, 1<<20))
		grow := func() { b.write("big", noise(3, 12<<20)) }
		if !late {
			grow()
		}
		if err := b.tryCapture(b.repo, grow); !errors.Is(err, repo.ErrNoSpace) {
			t.Errorf("got %v", err)
		}
		if after := must.Get(faulty.Used(ctx, b.local())); after != before {
			t.Errorf("%d bytes became %d", before, after)
		}
		must.Do(os.Remove(b.src + "/big"))
		wantState(t, observe(b.src), b.extract(b.snapshot()))
	}
}

func TestExtrasAndStreams(t *testing.T) {
	b := newBed(t)
	image := noise(1, 8_000_000)
	own := must.Get(SaveStream(ctx, b.repo, "image.tar", iotest.HalfReader(bytes.NewReader(image)), []string{"image=abc"}, nil))
	if id, _ := own.Tag("image"); id != "abc" {
		t.Errorf("tags: %v", own.Tags)
	}
	c := b.begin()
	shifted := slices.Concat([]byte("header"), image)
	must.Get(c.AddStream(ctx, "layers/app.tar", bytes.NewReader(shifted)))
	if c.Added() > 2<<20 {
		t.Errorf("a shifted stream added %d bytes", c.Added())
	}
	must.Do(errors.Join(c.AddFile(ctx, "manifest", []byte("{}")), c.AddFile(ctx, "empty", nil)))
	for _, path := range []string{"", "manifest", "manifest/x", "layers", "../x", "volumes/w"} {
		if c.AddFile(ctx, path, nil) == nil {
			t.Errorf("%q was accepted", path)
		}
	}
	if _, err := c.AddStream(ctx, "cut", iotest.ErrReader(io.ErrUnexpectedEOF)); !errors.Is(err, io.ErrUnexpectedEOF) {
		t.Errorf("a stream that was cut short: %v", err)
	}
	id := b.finish(c)
	for path, want := range map[string][]byte{"manifest": []byte("{}"), "empty": nil, "layers/app.tar": shifted} {
		r, size, err := ReadFile(ctx, b.repo, id, path)
		if err != nil || size != int64(len(want)) || !bytes.Equal(must.Get(io.ReadAll(r)), want) {
			t.Errorf("%s: %d bytes, %v", path, size, err)
		}
	}
	if _, _, err := ReadFile(ctx, b.repo, id, "cut"); !errors.Is(err, repo.ErrNotFound) {
		t.Errorf("got %v", err)
	}
	if list := must.Get(List(ctx, b.repo, id, VolumesDir)); !slices.Equal(list, []Info{{"v", true, 0}}) {
		t.Errorf("got %v", list)
	}
}

func TestAMissingSourceIsNoEmptyOne(t *testing.T) {
	b := newBed(t)
	b.write("file", nil)
	c := b.begin()
	must.Get(c.Live(ctx))
	if _, err := c.Commit(ctx, nil); err == nil {
		t.Error("committed without Final")
	}
	must.Do(os.RemoveAll(b.src))
	if _, err := c.Final(ctx); !errors.Is(err, os.ErrNotExist) {
		t.Errorf("got %v", err)
	}
	if _, err := c.Commit(ctx, nil); err == nil {
		t.Error("committed after a failure")
	}
}

func TestProgressEndsComplete(t *testing.T) {
	b := newBed(t)
	b.write("a", noise(1, 1<<20))
	b.write("d/b", noise(2, 1000))
	var last Progress
	report := func(p Progress) { last = p }
	want := func(what string) {
		if size := int64(1<<20 + 1000); last != (Progress{Bytes: size, TotalBytes: size, Files: 2, TotalFiles: 2}) {
			t.Errorf("%s: %+v", what, last)
		}
		last = Progress{}
	}
	c := b.begin()
	c.opts.Progress = report
	must.Get(c.Live(ctx))
	want("Live")
	id := b.finish(c)
	must.Get(b.rewind(id, RestoreOptions{Progress: report}))
	want("Restore")
	must.Do(Copy(ctx, b.src, b.dir+"/copy", CopyOptions{Progress: report}))
	want("Copy")
}
