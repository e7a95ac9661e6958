package store

import (
	"slices"

	"golang.org/x/sys/unix"

	"github.com/holdfast/holdfast/store/internal/folder"
)

// call is one file operation.
type call struct{ op, file string }

// fault is how one call goes wrong.
type fault string

const (
	noFault  fault = ""
	refused  fault = "refused"      // an error, and no effect
	lateErr  fault = "late error"   // the effect, and an error
	killed   fault = "killed"       // neither this call nor any later one has an effect
	ignored  fault = "ignored"      // success, and no effect
	zeroLen  fault = "zero length"  // no bytes move
	shortLen fault = "short length" // half of the bytes move
	garbled  fault = "garbled"      // one bit flips on the way
)

// faultsOf lists what can go wrong with a call and still be noticed or be harmless.
func faultsOf(c call) []fault {
	faults := []fault{refused, lateErr, killed}
	switch c.op {
	case "read", "write":
		return append(faults, zeroLen, shortLen, garbled)
	case "rename", "remove":
		return append(faults, ignored)
	}
	return faults
}

// tap stands between a Dir and its folder, and asks decide before each call.
type tap struct {
	inner  folder.Folder
	decide func(index int, c call) fault
	calls  []call
	dead   bool
	open   int
}

// tapped returns another handle on d's folder, whose calls go through a tap.
func tapped(d *Dir, decide func(index int, c call) fault) (*Dir, *tap) {
	through, t := *d, &tap{inner: d.folder, decide: decide}
	through.folder = t
	return &through, t
}

func faultAt(at int, f fault) func(int, call) fault {
	return func(index int, _ call) fault {
		if index == at {
			return f
		}
		return noFault
	}
}

func (t *tap) do(c call, perform func(fault) error) error {
	f := t.decide(len(t.calls), c)
	t.calls = append(t.calls, c)
	switch t.dead = t.dead || f == killed; {
	case t.dead, f == refused:
		return unix.EIO
	case f == ignored:
		return nil
	}
	if err := perform(f); err != nil || f != lateErr {
		return err
	}
	return unix.EIO
}

func (t *tap) run(c call, perform func() error) error {
	return t.do(c, func(fault) error { return perform() })
}

func fetch[T any](t *tap, c call, perform func() (T, error)) (result T, err error) {
	err = t.run(c, func() (err error) {
		result, err = perform()
		return err
	})
	if err != nil {
		var zero T
		return zero, err
	}
	return result, nil
}

func (t *tap) Stat() (folder.Info, error) { return fetch(t, call{op: "stat"}, t.inner.Stat) }
func (t *tap) Names() ([]string, error)   { return fetch(t, call{op: "list"}, t.inner.Names) }
func (t *tap) Sync() error                { return t.run(call{op: "sync folder"}, t.inner.Sync) }
func (t *tap) Close() error               { return nil }

func (t *tap) StatPath() (folder.Info, error) {
	return fetch(t, call{op: "stat"}, t.inner.StatPath)
}

func (t *tap) StatName(name string) (folder.Info, error) {
	return fetch(t, call{"stat", name}, func() (folder.Info, error) { return t.inner.StatName(name) })
}

func (t *tap) Rename(from, to string) error {
	return t.run(call{"rename", to}, func() error { return t.inner.Rename(from, to) })
}

func (t *tap) Remove(name string) error {
	return t.run(call{"remove", name}, func() error { return t.inner.Remove(name) })
}

func (t *tap) Open(name string, flags int) (folder.File, error) {
	c := call{"open", name}
	if flags != unix.O_RDONLY {
		c.op = "create"
	}
	var f folder.File
	err := t.run(c, func() (err error) {
		f, err = t.inner.Open(name, flags)
		return err
	})
	if err != nil {
		if f != nil {
			_ = f.Close()
		}
		return nil, err
	}
	t.open++
	return &tappedFile{t, f, name}, nil
}

type tappedFile struct {
	tap   *tap
	inner folder.File
	name  string
}

func (f *tappedFile) Sync() error { return f.tap.run(call{"sync", f.name}, f.inner.Sync) }

func (f *tappedFile) Stat() (folder.Info, error) {
	return fetch(f.tap, call{"stat", f.name}, f.inner.Stat)
}

func (f *tappedFile) TryLock() (bool, error) {
	return fetch(f.tap, call{"lock", f.name}, f.inner.TryLock)
}

// The kernel frees a descriptor even if close fails or the process dies.
func (f *tappedFile) Close() error {
	f.tap.open--
	err := f.inner.Close()
	return f.tap.run(call{"close", f.name}, func() error { return err })
}

func movedPart(p []byte, f fault) []byte {
	if f == zeroLen {
		return nil
	}
	if f == shortLen {
		return p[:len(p)/2]
	}
	return p
}

func (f *tappedFile) Read(p []byte) (n int, err error) {
	err = f.tap.do(call{"read", f.name}, func(how fault) (err error) {
		if n, err = f.inner.Read(movedPart(p, how)); how == garbled {
			p[n/2] ^= 1
		}
		return err
	})
	return n, err
}

func (f *tappedFile) Write(p []byte) (n int, err error) {
	err = f.tap.do(call{"write", f.name}, func(how fault) (err error) {
		if how == garbled {
			p = slices.Clone(p)
			p[len(p)/2] ^= 1
		}
		n, err = f.inner.Write(movedPart(p, how))
		return err
	})
	return n, err
}
