package main

import (
	"context"
	"path/filepath"

	"github.com/holdfast/holdfast/bench/internal/dataset"
	"github.com/holdfast/holdfast/internal/agent"
	"github.com/holdfast/holdfast/internal/enroll"
	"github.com/holdfast/holdfast/internal/repo"
	"github.com/holdfast/holdfast/internal/repo/backend"
	"github.com/holdfast/holdfast/internal/testbed"
)

// tool keeps restore points of one folder. Its methods return seconds.
type tool interface {
	save(name string) float64
	// extract restores the newest point into an empty folder.
	extract(name, into string) float64
	// size is the bytes that the saves have added to the repository.
	size() int64
}

// rewinder is a tool that can put a tree back in place.
type rewinder interface {
	// rewind goes from the newest point to the first. The folder is that of extract.
	rewind(first, extracted string) float64
}

var password = enroll.NewNonce() + enroll.NewNonce()

type holdfastTool struct {
	*rig
	app   app
	empty int64 // the service's image is in the repository already
}

func (r *rig) newHoldfast(a app) holdfastTool {
	h := holdfastTool{rig: r, app: a}
	h.empty = h.size()
	return h
}

func (h holdfastTool) save(name string) float64 {
	return h.holdfast(h.app.Project, "snapshot", "--name", name)
}

func (h holdfastTool) extract(name, into string) float64 {
	return h.holdfast(h.app.Project, "restore", name, "--volume", "data", "--target", into)
}

// rewind is timed with the service stopped, as the peers have none to stop and start.
func (h holdfastTool) rewind(first, _ string) float64 {
	h.app.Compose("stop").OK()
	return h.holdfast(h.app.Project, "restore", first, "--yes")
}

func (h holdfastTool) size() int64 {
	return dataset.Bytes(h.t, filepath.Join(h.app.vault(), agent.RepositoryDir)) - h.empty
}

// peer is another program, which runs in the folder that it saves.
type peer struct {
	*rig
	shell      *testbed.Project
	repository string
}

func (r *rig) newPeer(source, scratch string) peer {
	return peer{r, r.project().In(source), filepath.Join(scratch, r.name())}
}

func (p peer) size() int64 { return dataset.Bytes(p.t, p.repository) }

type resticTool struct{ peer }

// newRestic makes a repository. A cheap key spares each of restic's runs about half a second of scrypt.
func (r *rig) newRestic(source, scratch string, cheapKey bool) resticTool {
	p := r.newPeer(source, scratch)
	p.shell.Setenv("RESTIC_REPOSITORY", p.repository)
	p.shell.Setenv("RESTIC_PASSWORD", password)
	if cheapKey {
		made, err := repo.Init(context.Background(), backend.NewLocal(p.repository), password, repo.Options{Write: true})
		r.check(err)
		r.check(made.Close())
	} else {
		p.shell.Run(r.restic, "init").OK()
	}
	return resticTool{p}
}

func (r resticTool) run(args ...string) float64 {
	return seconds(r.shell.Run(r.restic, append(args, "--quiet")...))
}

func (r resticTool) save(name string) float64 { return r.run("backup", "--tag", name, ".") }

func (r resticTool) extract(name, into string) float64 {
	return r.run("restore", "latest", "--tag", name, "--target", into)
}

// rewind writes everything again, and removes nothing, with a restic older than 0.17.
func (r resticTool) rewind(first, extracted string) float64 {
	args := []string{"restore", "latest", "--tag", first, "--target", extracted}
	if r.shell.Run(r.restic, "restore", "--help").Says("--overwrite") {
		args = append(args, "--delete", "--overwrite", "if-changed")
	}
	return r.run(args...)
}

type borgTool struct{ peer }

func (r *rig) newBorg(source, scratch string) borgTool {
	p := r.newPeer(source, scratch)
	p.shell.Setenv("BORG_REPO", p.repository)
	p.shell.Setenv("BORG_PASSPHRASE", password)
	p.shell.Run("borg", "init", "--encryption", "repokey").OK()
	return borgTool{p}
}

func (b borgTool) save(name string) float64 {
	return seconds(b.shell.Run("borg", "create", "::"+name, "."))
}

func (b borgTool) extract(name, into string) float64 {
	return seconds(b.shell.In(into).Run("borg", "extract", "::"+name))
}
