package freeze

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"
)

// container is an open cgroup. One that has exited has no dir.
type container struct {
	id        string
	dir       *os.Root
	hierarchy hierarchy
}

type containers []*container

func (cs containers) close() {
	for _, c := range cs {
		if c.dir != nil {
			_ = c.dir.Close() // it was only read
		}
	}
}

func (c *container) wrap(err error) error { return fmt.Errorf("container %.12s: %w", c.id, err) }

// threads lists the live threads in the cgroup and in those below it.
func (c *container) threads() ([]thread, error) {
	if c.dir == nil {
		return nil, nil
	}
	var all []thread
	err := fs.WalkDir(c.dir.FS(), ".", func(name string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() {
			var tids []thread
			tids, err = c.threadsIn(name)
			all = append(all, tids...)
		}
		if isGone(err) {
			return nil
		}
		return err
	})
	switch {
	case err != nil:
		return nil, c.wrap(fmt.Errorf("list its processes: %w", err))
	case slices.Contains(all, 0):
		return nil, c.wrap(fmt.Errorf("it has a process outside this pid namespace: %w", ErrNotPermitted))
	case slices.Contains(all, thread(os.Getpid())):
		return nil, c.wrap(errors.New("the freezing process itself runs in it"))
	}
	return all, nil
}

func (c *container) threadsIn(cgroup string) ([]thread, error) {
	content, err := c.dir.ReadFile(path.Join(cgroup, c.hierarchy.threadsFile))
	if err != nil {
		return nil, err
	}
	var tids []thread
	for field := range strings.FieldsSeq(string(content)) {
		tid, err := strconv.Atoi(field)
		if err != nil {
			return nil, err
		}
		tids = append(tids, thread(tid))
	}
	return tids, nil
}

// cpuTime returns text that changes whenever anything in the cgroup runs.
func (c *container) cpuTime() (string, error) {
	if c.dir == nil {
		return "", nil
	}
	content, err := c.dir.ReadFile(c.hierarchy.cpuTimeFile)
	if err != nil && !isGone(err) {
		return "", c.wrap(fmt.Errorf("read its CPU time: %w", err))
	}
	total, _, _ := strings.Cut(string(content), "\n")
	return total, nil
}
