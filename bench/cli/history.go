package main

import (
	"context"
	"crypto/rand"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/holdfast/holdfast/internal/agent"
	"github.com/holdfast/holdfast/internal/archive"
	"github.com/holdfast/holdfast/internal/ledger"
	"github.com/holdfast/holdfast/internal/point"
	"github.com/holdfast/holdfast/internal/repo"
	"github.com/holdfast/holdfast/internal/repo/backend"
)

// age gives an app that has one restore point so many more, and as many more generations. It
// calls what the agent would, without a container for each.
func (r *rig) age(a app, n int) {
	if n > 0 {
		r.addGenerations(a, n)
		r.addPoints(a, n)
	}
}

func (r *rig) addGenerations(a app, n int) {
	ctx, vault, project := context.Background(), ledger.Vault(a.Engine.Vault()), filepath.Base(a.Dir)
	view, err := vault.Read(project)
	r.check(err)
	book := view.Book(project)
	rendered, err := vault.Rendered(project, book.Owner.Generation)
	r.check(err)
	for range n {
		lease, err := vault.Begin(ctx, project)
		r.check(err)
		old := book.Owner
		book.Owner.Generation, err = vault.Publish(ctx, lease, *book.Plan, rendered)
		r.check(err)
		r.check(vault.SwapOwner(ctx, lease, &old, &book.Owner))
	}
}

// addPoints rewrites a file before each point. The points have names, so that retention keeps them.
func (r *rig) addPoints(a app, n int) {
	ctx := context.Background()
	key := strings.TrimSpace(a.Read(filepath.Join(a.vault(), agent.PasswordFile)))
	points, err := repo.Open(ctx, backend.NewLocal(filepath.Join(a.vault(), agent.RepositoryDir)), key, repo.Options{Write: true})
	r.check(err)
	snapshots, _, err := points.Snapshots(ctx)
	r.check(err)
	model := snapshots[slices.IndexFunc(snapshots, func(s repo.Snapshot) bool { _, named := s.Tag("name"); return named })]
	extras := map[string][]byte{}
	for _, name := range []string{point.ManifestFile, point.RenderedFile} {
		file, _, err := archive.ReadFile(ctx, points, model.ID, name)
		r.check(err)
		extras[name], err = io.ReadAll(file)
		r.check(err)
	}
	tags := slices.DeleteFunc(model.Tags, func(tag string) bool { return strings.HasPrefix(tag, "name=") })
	sources := []archive.Source{{Name: filepath.Base(filepath.Dir(a.volume)), Path: a.volume}}
	options := archive.CaptureOptions{WorkDir: r.folder()}
	for i := range n {
		r.check(os.WriteFile(filepath.Join(a.volume, "changing"), []byte(rand.Text()), 0o644))
		c, err := archive.NewCapture(ctx, points, sources, options)
		r.check(err)
		for name, data := range extras {
			r.check(c.AddFile(ctx, name, data))
		}
		_, err = c.Final(ctx)
		r.check(err)
		_, err = c.Commit(ctx, slices.Concat(tags, []string{fmt.Sprint("name=point", i)}))
		r.check(err)
		r.check(c.Close())
	}
	r.check(points.Close())
}
