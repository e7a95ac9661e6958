package deploy

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/holdfast/holdfast/internal/agent"
	"github.com/holdfast/holdfast/internal/decide"
	"github.com/holdfast/holdfast/internal/engine"
	"github.com/holdfast/holdfast/internal/facts"
	"github.com/holdfast/holdfast/internal/host"
	"github.com/holdfast/holdfast/internal/plan"
	"github.com/holdfast/holdfast/internal/point"
)

// captureRequest says what a restore point is taken for.
type captureRequest struct {
	reason, name string
	// stopping are the containers that need no freezing, and doomed those
	// whose writable layers are kept.
	stopping, doomed []facts.Container
	// extra volumes are not enrolled yet, and followed ones have moved.
	extra    []plan.Volume
	followed map[plan.Source]plan.Source
	// bulk volumes have become so with this deploy.
	bulk []plan.Source
	// afterLive, if set, may still refuse once the live copy has taken its space.
	afterLive func(context.Context) error
}

// capture is a restore point being taken. A nil one does nothing.
type capture struct {
	*session
	request  captureRequest
	worker   *host.Worker
	freezer  *freezer
	point    point.Point
	manifest point.Manifest
	trees    []agent.Tree
	closed   bool
}

func (c *capture) id() string {
	if c == nil {
		return ""
	}
	return c.point.ID
}

// generation is the plan with the images that its containers really had, or nil.
func (c *capture) generation() *plan.Plan {
	if c == nil {
		return nil
	}
	return c.manifest.Plan
}

// openCapture finds out whether a restore point can be taken, while nothing has changed.
func (s *session) openCapture(ctx context.Context, request captureRequest) (*capture, error) {
	if s.NoRestorePoint {
		s.note("no restore point was taken, so this cannot be undone")
		return nil, s.confirm("Go on with no restore point, and so no way back?", nil)
	}
	c := &capture{session: s, request: request}
	c.point = point.Point{Reason: request.reason, Name: request.name, Generation: s.book().Owner.Generation}
	c.manifest = point.Manifest{Version: point.ManifestVersion, Plan: s.book().Plan}
	if err := c.chooseVolumes(ctx); err != nil {
		return nil, err
	}
	var sources []plan.Source
	for _, t := range c.trees {
		sources = append(sources, t.Source)
	}
	c.freezer = s.startFreezer(ctx, c.writers())
	var err error
	if c.worker, err = s.host.Require(ctx, s.need(host.Read, sources...)); err != nil {
		return nil, errors.Join(err, c.freezer.ready())
	}
	open := agent.CaptureRequest{Trees: c.trees, Waiting: len(request.stopping) > 0, Frozen: len(c.freezer.writers) > 0}
	prospect, err := agent.OpenCapture.On(ctx, c.worker.Client, agent.Under(s.lease, open))
	if err != nil {
		return nil, errors.Join(s.explainCapture(err), c.freezer.ready())
	}
	c.manifest.Volumes = decide.Filter(c.manifest.Volumes, func(v point.Volume) bool { return !slices.Contains(prospect.Skipped, v.Source) })
	if err := c.freezer.ready(); err != nil {
		return c, err
	} else if prospect.Needs > prospect.Room {
		return c, s.noSpace("about "+size(prospect.Needs), size(prospect.Room))
	}
	return c, nil
}

func (c *capture) chooseVolumes(ctx context.Context) error {
	audit, err := c.audit(ctx)
	if err != nil {
		return err
	}
	all := slices.Concat(c.liveVolumes(), c.request.extra)
	add := func(v plan.Volume, source plan.Source, seen facts.Survey, broken bool) {
		stored := point.Volume{Volume: v, Type: seen.Root.Type, Content: seen.Content, Broken: broken}
		c.manifest.Volumes = append(c.manifest.Volumes, stored)
		if v.Class.Durable() && seen.Content.Files {
			c.point.Filled = append(c.point.Filled, v.Source.ID())
		} else if v.Class.Durable() {
			c.point.Empty = append(c.point.Empty, v.Source.ID())
		}
		c.trees = append(c.trees, agent.Tree{Source: source, Name: stored.Name(), Spare: c.nested(v, all, false), Small: v.Class == plan.Input})
	}
	for _, condition := range audit.Volumes {
		v, seen, broken := condition.Record.Volume, condition.Survey, condition.Problem != nil
		source := v.Source
		if slices.Contains(c.request.bulk, source) {
			v.Class = plan.Bulk
		}
		for now, was := range c.request.followed {
			if was == v.Source {
				source, seen, broken = now, c.world.Surveys[plan.Place{Source: now}], false
			}
		}
		c.point.Incomplete = c.point.Incomplete || broken && v.Class.Durable() && v.Class != plan.Bulk && len(condition.Record.Uses) > 0
		if seen.Presence == facts.Present && v.Class != plan.Bulk && v.Class.Guarded() {
			add(v, source, seen, broken)
		} else if v.Class == plan.Bulk {
			c.note("%s is bulk: it is guarded, but in no restore point", v.Source)
		}
	}
	for _, v := range c.request.extra {
		if seen := c.world.Surveys[plan.Place{Source: v.Source}]; seen.Presence == facts.Present && v.Class.Durable() && v.Class != plan.Bulk {
			add(v, v.Source, seen, false)
		}
	}
	return nil
}

// nested returns the paths in a bind that belong to something else: other
// volumes, the vault, and the engine's own data.
func (s *session) nested(v plan.Volume, others []plan.Volume, inputsToo bool) []string {
	paths := []string{s.host.VaultPath(), s.host.Info.DataRoot}
	if current := s.book().Plan; current != nil {
		others = slices.Concat(others, current.Volumes)
	}
	for _, other := range others {
		if inputsToo || other.Class != plan.Input {
			paths = append(paths, other.Backing)
		}
	}
	return below(v, paths)
}

// below returns those of the host's paths that lie in a volume, relative to it.
func below(v plan.Volume, paths []string) []string {
	var inside []string
	for _, p := range paths {
		if rel, ok := plan.Below(v.Backing, p); ok && rel != "" && v.Backing != "" && !slices.Contains(inside, rel) {
			inside = append(inside, rel)
		}
	}
	return inside
}

// writers returns the containers that go on running and can write to what is captured.
func (c *capture) writers() []facts.Container {
	return decide.Filter(c.world.Containers, func(w facts.Container) bool {
		return c.world.Owns(w) && w.Running && !w.Paused && !slices.Contains(facts.IDs(c.request.stopping), w.ID) &&
			slices.ContainsFunc(c.trees, func(t agent.Tree) bool { return !t.Small && w.Writes(t.Source) })
	})
}

// copyLive stores all that can be stored while the app runs.
func (c *capture) copyLive(ctx context.Context) error {
	if c == nil {
		return nil
	}
	files, err := c.describeGeneration(ctx)
	if err != nil {
		return err
	}
	if _, err := agent.CaptureLive.Watched(ctx, c.worker.Client, agent.None{}, c.watch("Taking a restore point")); err != nil {
		return c.explainCapture(err)
	}
	c.Report.Step("copied-live")
	layers, err := c.layers(ctx)
	if err != nil {
		return err
	}
	manifest, err := json.MarshalIndent(c.manifest, "", "  ")
	if err != nil {
		return err
	}
	files = slices.Concat(files, layers, []agent.File{{Path: point.ManifestFile, Data: manifest}})
	if err := agent.CaptureFiles.Do(ctx, c.worker.Client, files); err != nil || c.request.afterLive == nil {
		return c.explainCapture(err)
	}
	return c.request.afterLive(ctx)
}

// describeGeneration notes what runs now, and returns the files that deploy it again.
func (c *capture) describeGeneration(ctx context.Context) ([]agent.File, error) {
	running := *c.book().Plan
	running.Services = slices.Clone(running.Services)
	for _, container := range c.world.Own() {
		if s := running.Service(container.Service); s != nil && !slices.Contains(c.manifest.Services, s.Name) {
			c.manifest.Services, s.ImageID = append(c.manifest.Services, s.Name), container.ImageID
		}
	}
	if len(c.manifest.Services) == 0 {
		c.manifest.Services = plan.Names(running.Active())
	}
	c.manifest.Plan, c.manifest.Digests, c.point.Images = &running, map[string][]string{}, imagesOf(&running)
	images, err := c.engine.Images(ctx, c.point.Images)
	if err != nil {
		return nil, err
	}
	for id, image := range images {
		if image != nil && len(image.Digests) > 0 {
			c.manifest.Digests[id] = image.Digests
		}
	}
	rendered, err := agent.Rendered.On(ctx, c.vault.Client, agent.Generation{Project: c.book().Project, Number: c.book().Owner.Generation})
	if err != nil {
		return nil, err
	}
	own, err := engine.FilesOf(rendered)
	files := []agent.File{{Path: point.RenderedFile, Data: rendered}}
	for name, data := range own {
		files = append(files, agent.File{Path: path.Join(point.ProjectDir, name), Data: data})
	}
	return files, err
}

// layers returns what the doomed containers wrote outside their mounts.
func (c *capture) layers(ctx context.Context) ([]agent.File, error) {
	doomed := decide.Filter(c.request.doomed, func(d facts.Container) bool { return !d.Fresh && !d.OneOff })
	if time.Since(c.layersRead) > layerShelfLife {
		if err := c.provide(ctx, decide.Needs{Layers: doomed}); err != nil {
			return nil, err
		}
	}
	var files []agent.File
	for _, container := range doomed {
		layer, entry := c.world.Layers[container.ID], point.Layer{Service: container.Service, Replica: container.Replica}
		if len(layer.Archive) > 0 && !slices.Contains(c.manifest.Layers, entry) {
			c.manifest.Layers = append(c.manifest.Layers, entry)
			files = append(files, agent.File{Path: entry.File(), Data: layer.Archive})
		}
		if n := len(layer.Files); n > 0 && len(c.out.Carried) == 0 {
			c.note("container %s wrote %d file(s) outside its mounts, such as %s; they are gone from the new one, and the restore point keeps %d of them",
				container.Name, n, layer.Files[0].Path, n-layer.Omitted)
		}
	}
	return files, nil
}

// finish catches the instant, with all writers stopped or frozen, and commits the point.
func (c *capture) finish(ctx context.Context) error {
	if c == nil {
		return nil
	}
	const tries = 3
	var pass agent.Pass
	var disturbed string
	for try := 1; try == 1 || try <= tries && disturbed != ""; try++ {
		began := time.Now()
		broken, err := c.freezer.hold(ctx, func() (err error) {
			pass, err = agent.CaptureFinal.On(ctx, c.worker.Client, agent.None{})
			return err
		})
		if err != nil {
			return c.explainLate(err)
		}
		c.out.PausedMillis += time.Since(began).Milliseconds()
		disturbed = cmp.Or(broken, c.disturbance(pass))
	}
	if disturbed != "" {
		c.note("the restore point is not of one instant: %s", disturbed)
	}
	c.Report.Step("last-pass")
	c.point.Bytes = pass.Bytes
	committed, err := agent.Commit.On(ctx, c.worker.Client, c.point)
	if err != nil {
		return c.explainLate(err)
	}
	c.point = committed.Point
	c.out.RestorePoint, c.out.AddedBytes, c.out.Changed = &c.point, committed.Added, true
	c.Report.Step("point-saved")
	return nil
}

// disturbance names a path that changed during the last pass, apart from those
// in storage that others write to anyway.
func (c *capture) disturbance(pass agent.Pass) string {
	for _, p := range pass.Disturbed {
		name, _, _ := strings.Cut(p, "/")
		for _, v := range c.manifest.Volumes {
			if v.Name() == name && v.Class != plan.Input && c.world.SharedWith(v.Volume) == "" {
				return "something outside the project's containers wrote to " + p
			}
		}
	}
	return ""
}

// close saves the caches for the next point, or clears away an unfinished one.
func (c *capture) close(ctx context.Context) {
	if c == nil || c.closed {
		return
	}
	c.closed = true
	if ctx.Err() != nil && c.point.ID == "" {
		return // the agent is still copying; its waste goes at the next prune
	}
	if err := agent.CloseCapture.Do(context.WithoutCancel(ctx), c.worker.Client, agent.None{}); err != nil && !unsure(err) {
		c.Report.Warn("close the restore point: " + err.Error())
	}
}
