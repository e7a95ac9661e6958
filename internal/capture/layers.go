package capture

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	"github.com/holdfast/holdfast/internal/agent"
	"github.com/holdfast/holdfast/internal/decide"
	"github.com/holdfast/holdfast/internal/facts"
	"github.com/holdfast/holdfast/internal/plan"
	"github.com/holdfast/holdfast/internal/point"
	"github.com/holdfast/holdfast/internal/session"
)

func (c *Capture) doomed() []facts.Container {
	if c.Part != nil {
		return nil // Swarm starts each task that it makes, so no layer can be put back
	}
	return decide.Filter(c.request.Doomed, func(d facts.Container) bool { return !d.Fresh && !d.OneOff })
}

// liveLayers returns the files that keep the doomed containers' layers, unless
// one has a database: a copy of that is whole only once it has stopped.
func (c *Capture) liveLayers(ctx context.Context) ([]agent.File, error) {
	if time.Since(c.LayersRead) > session.LayerShelfLife {
		if err := c.Provide(ctx, decide.Needs{Layers: c.doomed()}); err != nil {
			return nil, err
		}
	}
	c.late = decide.Filter(c.doomed(), func(d facts.Container) bool {
		layer := c.World.Layers[d.ID]
		return d.Running && !partial(layer) && slices.ContainsFunc(layer.Files, func(f facts.LayerFile) bool { return f.Database != "" })
	})
	if len(c.late) > 0 {
		return nil, nil
	}
	return c.layerFiles()
}

// lateLayers adds what liveLayers put off.
func (c *Capture) lateLayers(ctx context.Context) error {
	if len(c.late) == 0 {
		return nil
	}
	if err := c.Provide(ctx, decide.Needs{Layers: c.late}); err != nil {
		return err
	}
	for _, container := range c.late {
		// Other commands carry the database into a volume. Here the point has its only copy.
		if c.Out.Restored != nil && partial(c.World.Layers[container.ID]) {
			return fmt.Errorf("the database outside the mounts of container %s has outgrown the layer budget", container.Name)
		}
	}
	files, err := c.layerFiles()
	if err != nil {
		return err
	}
	return agent.CaptureFiles.Do(ctx, c.worker.Client, files)
}

// partial reports whether part of a database did not fit into a layer's archive.
func partial(layer facts.Layer) bool {
	var roots []string
	for _, f := range layer.Files {
		if f.Database != "" && !slices.Contains(roots, f.Root) {
			roots = append(roots, f.Root)
		}
	}
	return slices.ContainsFunc(layer.Files, func(f facts.LayerFile) bool { return f.Omitted && plan.Within(f.Path, roots...) })
}

// layerFiles returns the layers' archives, and the manifest, which they complete.
func (c *Capture) layerFiles() ([]agent.File, error) {
	var files []agent.File
	for _, container := range c.doomed() {
		layer, entry := c.World.Layers[container.ID], point.Layer{Service: container.Service, Replica: container.Replica}
		if len(layer.Archive) > 0 && !slices.Contains(c.manifest.Layers, entry) {
			c.manifest.Layers = append(c.manifest.Layers, entry)
			files = append(files, agent.File{Path: entry.File(), Data: layer.Archive})
		}
		if partial(layer) {
			c.manifest.Partial = append(c.manifest.Partial, entry)
		}
		if n := len(layer.Files); n > 0 && len(c.Out.Carried) == 0 && (c.request.Reason != "move" || layer.Omitted > 0) {
			c.Note("container %s wrote files outside its mounts, such as %s; they are gone from the new one, and the restore point keeps %d of %d",
				container.Name, layer.Files[0].Path, n-layer.Omitted, n)
		}
	}
	manifest, err := json.MarshalIndent(c.manifest, "", "  ")
	return append(files, agent.File{Path: point.ManifestFile, Data: manifest}), err
}
