// Package capture takes restore points: all that it can while the app runs, and the rest at one
// instant, with the writers stopped or frozen.
package capture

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
	"github.com/holdfast/holdfast/internal/receipt"
	"github.com/holdfast/holdfast/internal/session"
)

// Request says what a restore point is taken for.
type Request struct {
	Reason, Name string
	// Stopping are the containers that need no freezing, and Doomed those
	// whose writable layers are kept.
	Stopping, Doomed []facts.Container
	// Extra volumes are not enrolled yet, and Followed ones have moved.
	Extra    []plan.Volume
	Followed map[plan.Source]plan.Source
	// Bulk volumes have become so with this deploy.
	Bulk []plan.Source
	// Rewound volumes are about to be overwritten, or to be pushed, so they are copied whatever their class and size.
	Rewound []plan.Source
	// AfterLive, if set, may still refuse once the live copy has taken its space.
	AfterLive func(context.Context) error
}

// Capture is a restore point being taken. A nil one does nothing.
type Capture struct {
	*session.Session
	request  Request
	worker   *host.Worker
	freezer  *freezer
	Point    point.Point
	manifest point.Manifest
	trees    []agent.Tree
	// late are the containers whose layers are read again once they have stopped.
	late   []facts.Container
	closed bool
}

// ID is the point's, once it is committed.
func (c *Capture) ID() string {
	if c == nil {
		return ""
	}
	return c.Point.ID
}

// Generation is the plan with the images that its containers really had, or nil.
func (c *Capture) Generation() *plan.Plan {
	if c == nil {
		return nil
	}
	return c.manifest.Plan
}

// Open finds out whether a restore point can be taken, while nothing has changed.
func Open(ctx context.Context, s *session.Session, request Request) (*Capture, error) {
	if s.NoRestorePoint {
		s.Note("no restore point was taken, so this cannot be undone")
		return nil, s.Ask("Go on with no restore point, and so no way back?", nil)
	}
	c := &Capture{Session: s, request: request}
	c.Point = point.Point{Reason: request.Reason, Name: request.Name, Generation: s.Book().Owner.Generation}
	c.manifest = point.Manifest{Version: point.ManifestVersion, Plan: s.Book().Plan}
	if err := c.chooseVolumes(ctx); err != nil {
		return nil, err
	}
	var sources []plan.Source
	for _, t := range c.trees {
		sources = append(sources, t.Source)
	}
	c.freezer = startFreezer(ctx, s, c.writers())
	var err error
	if c.worker, err = s.Host.Require(ctx, s.Need(host.Read, sources...)); err != nil {
		return nil, errors.Join(err, c.freezer.ready())
	}
	open := agent.CaptureRequest{Trees: c.trees, Waiting: len(request.Stopping) > 0, Frozen: len(c.freezer.writers) > 0}
	// Other commands start nothing again, send the point away, or need the room themselves.
	open.Hurry = open.Waiting && (request.Reason == "up" || request.Reason == "run")
	prospect, err := agent.OpenCapture.On(ctx, c.worker.Client, agent.Under(s.Lease, open))
	if err != nil {
		return nil, errors.Join(explainCapture(s, err), c.freezer.ready())
	}
	c.manifest.Volumes = decide.Filter(c.manifest.Volumes, func(v point.Volume) bool { return !slices.Contains(prospect.Skipped, v.Source) })
	if err := c.freezer.ready(); err != nil {
		return c, err
	} else if prospect.Needs > prospect.Room {
		return c, noSpace(s, "about "+receipt.Size(prospect.Needs), receipt.Size(prospect.Room))
	}
	return c, nil
}

func (c *Capture) chooseVolumes(ctx context.Context) error {
	audit, err := c.Audit(ctx)
	if err != nil {
		return err
	}
	all := slices.Concat(c.LiveVolumes(), c.request.Extra)
	add := func(v plan.Volume, source plan.Source, seen facts.Survey, broken bool) {
		stored := point.Volume{Volume: v, Type: seen.Root.Type, Content: seen.Content, Broken: broken}
		c.manifest.Volumes = append(c.manifest.Volumes, stored)
		if v.Class.Durable() && seen.Content.Files {
			c.Point.Filled = append(c.Point.Filled, v.Source.ID())
		} else if v.Class.Durable() {
			c.Point.Empty = append(c.Point.Empty, v.Source.ID())
		}
		small := v.Class == plan.Input && !slices.Contains(c.request.Rewound, v.Source)
		c.trees = append(c.trees, agent.Tree{Source: source, Name: stored.Name(), Spare: c.Nested(v, all), Small: small})
	}
	for _, condition := range audit.Volumes {
		v, seen, broken := condition.Record.Volume, condition.Survey, condition.Problem != nil
		source := v.Source
		if slices.Contains(c.request.Bulk, source) {
			v.Class = plan.Bulk
		}
		for now, was := range c.request.Followed {
			if was == v.Source {
				source, seen, broken = now, c.World.Surveys[plan.Place{Source: now}], false
			}
		}
		c.Point.Incomplete = c.Point.Incomplete || broken && v.Class.Durable() && v.Class != plan.Bulk && len(condition.Record.Uses) > 0
		if seen.Presence == facts.Present && (v.Class != plan.Bulk && v.Class.Guarded() || slices.Contains(c.request.Rewound, source)) {
			add(v, source, seen, broken)
		} else if v.Class == plan.Bulk {
			c.Note("%s is bulk: it is guarded, but in no restore point", v.Source)
		}
	}
	for _, v := range c.request.Extra {
		wanted := v.Class.Durable() && v.Class != plan.Bulk || slices.Contains(c.request.Rewound, v.Source)
		if seen := c.World.Surveys[plan.Place{Source: v.Source}]; seen.Presence == facts.Present && wanted {
			add(v, v.Source, seen, false)
		}
	}
	return nil
}

// writers returns the containers that go on running and can write to what is captured.
func (c *Capture) writers() []facts.Container {
	return decide.Filter(c.World.Containers, func(w facts.Container) bool {
		if !c.World.Owns(w) || !w.Running || w.Paused || slices.Contains(facts.IDs(c.request.Stopping), w.ID) {
			return false
		} else if c.Part != nil { // another part, on any node, may be capturing what it writes to
			return c.Part.Crew.Freezes(w.ID)
		}
		return slices.ContainsFunc(c.trees, func(t agent.Tree) bool { return !t.Small && w.Writes(t.Source) })
	})
}

// CopyLive stores all that can be stored while the app runs.
func (c *Capture) CopyLive(ctx context.Context) error {
	if c == nil {
		return nil
	}
	files, err := c.describeGeneration(ctx)
	if err != nil {
		return err
	}
	if _, err := agent.CaptureLive.Watched(ctx, c.worker.Client, agent.None{}, c.Watch("Taking a restore point")); err != nil {
		return explainCapture(c.Session, err)
	}
	c.Report.Step("copied-live")
	layers, err := c.liveLayers(ctx)
	if err != nil {
		return err
	}
	files = append(files, layers...)
	if err := agent.CaptureFiles.Do(ctx, c.worker.Client, files); err != nil || c.request.AfterLive == nil {
		return explainCapture(c.Session, err)
	}
	return c.request.AfterLive(ctx)
}

// describeGeneration notes what runs now, and returns the files that deploy it again.
func (c *Capture) describeGeneration(ctx context.Context) ([]agent.File, error) {
	running := c.AsRunning()
	for _, s := range running.Services {
		containers := c.World.OfService(s.Name)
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
	c.manifest.Plan, c.manifest.Digests, c.Point.Images = running, map[string][]string{}, ImagesOf(running)
	images, err := c.Engine.Images(ctx, c.Point.Images)
	if err != nil {
		return nil, err
	}
	for id, image := range images {
		if image != nil && len(image.Digests) > 0 {
			c.manifest.Digests[id] = image.Digests
		}
	}
	rendered, err := agent.Rendered.On(ctx, c.Vault.Client, agent.Generation{Project: c.Book().Project, Number: c.Book().Owner.Generation})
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

// Finish catches the instant, with all writers stopped or frozen, and commits the point.
func (c *Capture) Finish(ctx context.Context) error {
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
			if err := c.Meet(ctx, session.Frozen); err != nil {
				return err
			}
			if pass, err = agent.CaptureFinal.On(ctx, c.worker.Client, agent.None{}); err != nil {
				return err
			}
			return c.Meet(ctx, session.Caught)
		})
		if err != nil {
			return c.explainLate(err)
		}
		c.Out.PausedMillis += time.Since(began).Milliseconds()
		disturbed = cmp.Or(broken, c.disturbance(pass))
	}
	if disturbed != "" {
		c.Note("the restore point is not of one instant: %s", disturbed)
	}
	c.Report.Step("last-pass")
	c.Point.Bytes = pass.Bytes
	committed, err := agent.Commit.On(ctx, c.worker.Client, c.Point)
	if err != nil {
		return c.explainLate(err)
	}
	c.Point = committed.Point
	c.Out.RestorePoint, c.Out.AddedBytes, c.Out.Changed = &c.Point, committed.Added, true
	c.Report.Step("point-saved")
	return nil
}

// disturbance names a path that changed during the last pass, apart from those
// in storage that others write to anyway.
func (c *Capture) disturbance(pass agent.Pass) string {
	for _, p := range pass.Disturbed {
		name, _, _ := strings.Cut(p, "/")
		for _, v := range c.manifest.Volumes {
			if v.Name() == name && v.Class != plan.Input && c.World.SharedWith(v.Volume) == "" {
				return "something outside the project's containers wrote to " + p
			}
		}
	}
	return ""
}

// Close compresses what was stored in a hurry and saves the caches, or clears away an unfinished point.
func (c *Capture) Close(ctx context.Context) {
	if c == nil || c.closed {
		return
	}
	c.closed = true
	if ctx.Err() != nil && c.Point.ID == "" {
		return // the agent is still copying; its waste goes at the next prune
	}
	freed, err := agent.CloseCapture.On(context.WithoutCancel(ctx), c.worker.Client, agent.None{})
	if c.Out.AddedBytes = max(0, c.Out.AddedBytes-freed); err != nil && !session.Unsure(err) {
		c.Report.Warn("close the restore point: " + err.Error())
	}
}
