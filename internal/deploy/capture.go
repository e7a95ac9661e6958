package deploy

import (
	"cmp"
	"context"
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
	// rewound volumes are about to be overwritten, or to be pushed, so they are copied whatever their class and size.
	rewound []plan.Source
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
	// late are the containers whose layers are read again once they have stopped.
	late   []facts.Container
	closed bool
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
		small := v.Class == plan.Input && !slices.Contains(c.request.rewound, v.Source)
		c.trees = append(c.trees, agent.Tree{Source: source, Name: stored.Name(), Spare: c.nested(v, all), Small: small})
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
		if seen.Presence == facts.Present && (v.Class != plan.Bulk && v.Class.Guarded() || slices.Contains(c.request.rewound, source)) {
			add(v, source, seen, broken)
		} else if v.Class == plan.Bulk {
			c.note("%s is bulk: it is guarded, but in no restore point", v.Source)
		}
	}
	for _, v := range c.request.extra {
		wanted := v.Class.Durable() && v.Class != plan.Bulk || slices.Contains(c.request.rewound, v.Source)
		if seen := c.world.Surveys[plan.Place{Source: v.Source}]; seen.Presence == facts.Present && wanted {
			add(v, v.Source, seen, false)
		}
	}
	return nil
}

// nested returns the paths in a bind that belong to something else: other
// volumes, the vault, and the engine's own data. An input is only a view of it.
func (s *session) nested(v plan.Volume, others []plan.Volume) []string {
	paths := []string{s.host.VaultPath(), s.host.Info.DataRoot}
	if current := s.book().Current(); current != nil {
		others = slices.Concat(others, current.Volumes)
	}
	for _, other := range others {
		if other.Class != plan.Input {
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
	layers, err := c.liveLayers(ctx)
	if err != nil {
		return err
	}
	files = append(files, layers...)
	if err := agent.CaptureFiles.Do(ctx, c.worker.Client, files); err != nil || c.request.afterLive == nil {
		return c.explainCapture(err)
	}
	return c.request.afterLive(ctx)
}

// asRunning returns the current plan with the images that its containers have,
// which plain Compose or an updater may have changed.
func (s *session) asRunning() *plan.Plan {
	running := *s.book().Plan
	running.Services = slices.Clone(running.Services)
	for _, container := range slices.Backward(s.world.Own()) {
		if service := running.Service(container.Service); service != nil {
			service.ImageID = container.ImageID
		}
	}
	return &running
}

// describeGeneration notes what runs now, and returns the files that deploy it again.
func (c *capture) describeGeneration(ctx context.Context) ([]agent.File, error) {
	running := c.asRunning()
	for _, s := range running.Services {
		containers := c.world.OfService(s.Name)
		if len(containers) > 0 {
			c.manifest.Services = append(c.manifest.Services, s.Name)
		}
		if slices.ContainsFunc(containers, func(c facts.Container) bool { return c.Running }) {
			c.manifest.Running = append(c.manifest.Running, s.Name)
		}
	}
	if len(c.manifest.Services) == 0 {
		c.manifest.Services = plan.Names(running.Active())
	}
	c.manifest.Plan, c.manifest.Digests, c.point.Images = running, map[string][]string{}, imagesOf(running)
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

// finish catches the instant, with all writers stopped or frozen, and commits the point.
func (c *capture) finish(ctx context.Context) error {
	if c == nil {
		return nil
	}
	if err := c.lateLayers(ctx); err != nil {
		return c.explainLate(err)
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
