package main

import (
	"fmt"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"github.com/holdfast/holdfast/internal/ledger"
	"github.com/holdfast/holdfast/internal/testbed"
)

// rig is an engine on one file system, which also holds the peers' repositories.
type rig struct {
	settings
	t      testbed.T
	engine *testbed.Engine
	names  int
}

func newRig(t testbed.T, s settings) *rig {
	return &rig{settings: s, t: t, engine: testbed.NewEngine(t)}
}

// onXFS moves the engine onto a new file system with reflinks.
func (r *rig) onXFS() *rig {
	shell, dir := r.project(), r.engine.Dir
	r.engine.Destroy()
	shell.Run("sh", "-ec", `
		truncate --size 1T disk && mkfs.xfs -q -m reflink=1 -l size=128m disk
		mkdir "$0" && mount -o loop disk "$0" && rm disk
		losetup --direct-io=on "$(findmnt --noheadings --output SOURCE "$0")"`, dir).OK()
	r.t.Cleanup(func() {
		r.engine.Stop()
		r.check(unix.Unmount(dir, unix.MNT_DETACH))
		r.check(os.Remove(dir))
	})
	r.engine.Start()
	return r
}

func (r *rig) check(err error) {
	if err != nil {
		r.t.Fatalf("%v", err)
	}
}

func (r *rig) fileSystem() string {
	return r.project().Run("findmnt", "--noheadings", "--output", "FSTYPE", "--target", r.engine.Dir).Text()
}

func (r *rig) name() string {
	r.names++
	return fmt.Sprint("bench", r.names)
}

func (r *rig) project() *testbed.Project {
	p := r.engine.Project(r.name())
	p.Timeout = time.Hour
	p.Setenv("HOLDFAST_SETTLE", "0s")
	return p
}

// folder makes an empty folder on the rig's file system.
func (r *rig) folder() string {
	dir := filepath.Join(r.engine.Dir, r.name())
	r.check(os.Mkdir(dir, 0o755))
	return dir
}

// holdfast runs a command that must succeed, and returns its seconds.
func (r *rig) holdfast(p *testbed.Project, args ...string) float64 {
	if !r.verbose {
		return seconds(p.Holdfast(args...))
	}
	const clock = "15:04:05.000"
	began := time.Now()
	result := p.Holdfast(append(args, "--verbose")...)
	fmt.Fprintf(os.Stderr, "from %s to %s: %v\n", began.Format(clock), time.Now().Format(clock), result)
	return seconds(result)
}

func seconds(result testbed.Result) float64 { return result.OK().Took.Seconds() }

// app is a project with one service, whose data is in one volume.
type app struct {
	*testbed.Project
	volume string
}

// newApp writes a project from the settings of its service, in YAML's flow style.
func (r *rig) newApp(service string) app {
	p := r.project()
	p.Write("compose.yaml", "services:\n  app: {"+service+"}\nvolumes:\n  data: {x-holdfast: {class: data}}\n")
	return app{p, r.engine.VolumeDir(filepath.Base(p.Dir) + "_data")}
}

// idleApp deploys a service that has the volume and leaves it alone.
func (r *rig) idleApp() app {
	a := r.newApp("image: " + testbed.Busybox + ", network_mode: none, volumes: [data:/data]")
	a.Holdfast("up", "--new").OK()
	return a
}

func (a app) vault() string { return ledger.Vault(a.Engine.Vault()).Folder(filepath.Base(a.Dir)) }

// discard removes every container of the engine, and these projects' volumes and restore points.
func (r *rig) discard(projects ...*testbed.Project) {
	for _, p := range projects {
		if ids := p.Docker("ps", "--all", "--quiet").Fields(); len(ids) > 0 {
			p.Docker(append([]string{"rm", "--force"}, ids...)...).OK()
		}
		p.Compose("down", "--volumes").OK()
		r.check(os.RemoveAll(app{Project: p}.vault()))
	}
}

// rest writes new data to disk and lets it age, as nearly all of a real volume
// has: Holdfast trusts the times of no file that changed in the last two seconds.
func (r *rig) rest() {
	aged := time.After(2100 * time.Millisecond)
	r.sync()
	<-aged
}

// warm reads a folder into the page cache, so that no contender does it for the next.
// Holdfast's packs pass that by, and borg drops from it what it has read.
func (r *rig) warm(dir string) {
	r.project().Run("sh", "-c", `find "$0" -type f -exec cat {} + >/dev/null`, dir).OK()
}

// sync keeps one contender from paying for what another left unwritten. It returns its seconds.
func (r *rig) sync() float64 {
	began := time.Now()
	dir, err := os.Open(r.engine.Dir)
	r.check(err)
	defer dir.Close()
	r.check(unix.Syncfs(int(dir.Fd())))
	return time.Since(began).Seconds()
}
