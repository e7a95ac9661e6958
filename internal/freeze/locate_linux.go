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

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"
)

// hierarchy is a tree of cgroups that both lists threads and counts their CPU time.
type hierarchy struct {
	fsType, controller       string
	magic                    int64
	threadsFile, cpuTimeFile string
}

var hierarchies = [...]hierarchy{
	{"cgroup", "cpuacct", unix.CGROUP_SUPER_MAGIC, "tasks", "cpuacct.usage"},
	{"cgroup2", "", unix.CGROUP2_SUPER_MAGIC, "cgroup.threads", "cpu.stat"},
}

// placement is where a thread is: in the container's cgroup top, or in one below it.
type placement struct {
	hierarchy  hierarchy
	top, below string
}

func locateAll(targets []Target) (containers, error) {
	var cs containers
	for _, target := range targets {
		c := &container{id: target.ContainerID}
		err := checkID(c.id)
		if err == nil {
			err = c.locate(thread(target.Pid))
		}
		if err != nil {
			cs.close()
			return nil, c.wrap(err)
		}
		cs = append(cs, c)
	}
	return cs, nil
}

// locate opens the container's cgroup by way of one of its threads: first's if it can, or else any.
func (c *container) locate(first thread) error {
	const attempts = 5 // the chosen thread may end at any moment
	var err error
	for range attempts {
		guide := first.memberOf(c.id)
		if guide == 0 {
			if guide, err = findMember(c.id); err != nil {
				return err
			}
		}
		if guide == 0 {
			if first.isDead() {
				return nil
			}
			err = fmt.Errorf("%s is not in its cgroup, nor is any other", first.describe())
		} else if err = c.openVia(guide); err == nil {
			return nil
		}
		pause()
	}
	return err
}

// memberOf returns a live thread of t's process that is in the container, or 0.
func (t thread) memberOf(id string) thread {
	candidates := []thread{t}
	if t.isDead() { // a process outlives its first thread
		candidates, _ = listThreads(t.path("task"))
	}
	for _, candidate := range candidates {
		if len(candidate.placements(id)) > 0 && !candidate.isDead() {
			return candidate
		}
	}
	return 0
}

// findMember looks through all processes for a thread of the container. It returns 0 if there is none.
func findMember(id string) (thread, error) {
	pids, err := listThreads("/proc")
	if err != nil {
		return 0, fmt.Errorf("list processes: %w", err)
	}
	for _, pid := range pids {
		if t := pid.memberOf(id); t != 0 {
			return t, nil
		}
	}
	return 0, nil
}

func listThreads(dir string) ([]thread, error) {
	entries, err := os.ReadDir(dir)
	var tids []thread
	for _, entry := range entries {
		if tid, err := strconv.Atoi(entry.Name()); err == nil {
			tids = append(tids, thread(tid))
		}
	}
	return tids, err
}

// placements finds the container's id in t's cgroup paths: /docker/ID, /system.slice/docker-ID.scope and so on.
func (t thread) placements(id string) []placement {
	content, _ := t.read("cgroup")
	var found []placement
	for _, h := range hierarchies {
		for line := range strings.SplitSeq(content, "\n") {
			fields := strings.SplitN(line, ":", 3)
			if len(fields) < 3 || !slices.Contains(strings.Split(fields[1], ","), h.controller) {
				continue
			}
			if before, after, ok := strings.Cut(fields[2], id); ok {
				suffix, below, _ := strings.Cut(after, "/")
				found = append(found, placement{hierarchy: h, top: before + id + suffix, below: below})
			}
		}
	}
	return found
}

// openVia tries this process's cgroup mounts, and then guide's.
func (c *container) openVia(guide thread) error {
	places := guide.placements(c.id)
	denied := false
	for _, viewer := range []thread{thread(os.Getpid()), guide} {
		table, _ := viewer.read("mountinfo")
		mounts, _ := mountinfo.GetMountsFromReader(strings.NewReader(table), mountinfo.FSTypeFilter("cgroup", "cgroup2"))
		for _, p := range places {
			for _, dir := range p.candidates(viewer, mounts) {
				err := c.open(dir, p, guide)
				if err == nil {
					return nil
				}
				denied = denied || errors.Is(err, fs.ErrPermission)
			}
		}
	}
	if denied {
		return fmt.Errorf("%s: %w", guide.describe(), ErrNotPermitted)
	}
	return errors.New("its cgroup is mounted neither here nor in the container")
}

// open accepts dir only if it really is the cgroup in which guide is placed. A mount may be covered by another,
// and a container controls its own.
func (c *container) open(dir string, p placement, guide thread) error {
	root, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	opened := container{id: c.id, dir: root, hierarchy: p.hierarchy}
	if isOnFileSystem(root, p.hierarchy.magic) {
		if tids, _ := opened.threadsIn(p.below); slices.Contains(tids, guide) {
			*c = opened
			return nil
		}
	}
	return errors.Join(fs.ErrNotExist, root.Close())
}

func isOnFileSystem(root *os.Root, magic int64) bool {
	f, err := root.Open(".")
	if err != nil {
		return false
	}
	defer f.Close()
	var st unix.Statfs_t
	return unix.Fstatfs(int(f.Fd()), &st) == nil && int64(st.Type) == magic //nolint:unconvert // its type varies by platform
}

// candidates returns the folders among viewer's mounts that may be p.top.
func (p placement) candidates(viewer thread, mounts []*mountinfo.Info) []string {
	var dirs []string
	for _, m := range mounts {
		ours := p.hierarchy.controller == "" || slices.Contains(strings.Split(m.VFSOptions, ","), p.hierarchy.controller)
		if m.FSType != p.hierarchy.fsType || !ours {
			continue
		}
		if unknown, rest, ok := descent(m.Root, p.top); ok {
			for _, parent := range foldersBelow(viewer.path("root")+m.Mountpoint, unknown) {
				dirs = append(dirs, path.Join(parent, rest))
			}
		}
	}
	return dirs
}

// descent says how to get from a mount's root down to a cgroup: through some levels of unknown name, then rest.
// The kernel gives both paths relative to the reader's cgroup namespace, so "/../.." hides the names on the way up.
func descent(mountRoot, cgroup string) (unknown int, rest string, ok bool) {
	rootUp, rootDown := splitClimb(mountRoot)
	up, down := splitClimb(cgroup)
	if rootDown == "/" {
		return rootUp - up, strings.Trim(down, "/"), rootUp >= up
	}
	rest, ok = strings.CutPrefix(down, rootDown)
	return 0, strings.Trim(rest, "/"), ok && rootUp == up
}

// splitClimb turns "/../../a/b" into 2 and "/a/b/".
func splitClimb(cgroup string) (up int, down string) {
	down = strings.TrimSuffix(cgroup, "/") + "/"
	for strings.HasPrefix(down, "/../") {
		up, down = up+1, down[len("/.."):]
	}
	return up, down
}

func foldersBelow(dir string, depth int) []string {
	if depth == 0 {
		return []string{dir}
	}
	entries, _ := os.ReadDir(dir)
	var dirs []string
	for _, entry := range entries {
		if entry.IsDir() {
			dirs = append(dirs, foldersBelow(path.Join(dir, entry.Name()), depth-1)...)
		}
	}
	return dirs
}
