package deploy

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
)

func (c *capture) doomed() []facts.Container {
	return decide.Filter(c.request.doomed, func(d facts.Container) bool { return !d.Fresh && !d.OneOff })
}

// liveLayers returns the files that keep the doomed containers' layers, unless
// one has a database: a copy of that is whole only once it has stopped.
func (c *capture) liveLayers(ctx context.Context) ([]agent.File, error) {
	if time.Since(c.layersRead) > layerShelfLife {
		if err := c.provide(ctx, decide.Needs{Layers: c.doomed()}); err != nil {
			return nil, err
		}
	}
	c.late = decide.Filter(c.doomed(), func(d facts.Container) bool {
		layer := c.world.Layers[d.ID]
		return d.Running && !partial(layer) && slices.ContainsFunc(layer.Files, func(f facts.LayerFile) bool { return f.Database != "" })
	})
	if len(c.late) > 0 {
		return nil, nil
	}
	return c.layerFiles()
}

// lateLayers adds what liveLayers put off.
func (c *capture) lateLayers(ctx context.Context) error {
	if len(c.late) == 0 {
		return nil
	}
	if err := c.provide(ctx, decide.Needs{Layers: c.late}); err != nil {
		return err
	}
	for _, container := range c.late {
		// Other commands carry the database into a volume. Here the point has its only copy.
		if c.out.Restored != nil && partial(c.world.Layers[container.ID]) {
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
func (c *capture) layerFiles() ([]agent.File, error) {
	var files []agent.File
	for _, container := range c.doomed() {
		layer, entry := c.world.Layers[container.ID], point.Layer{Service: container.Service, Replica: container.Replica}
		if len(layer.Archive) > 0 && !slices.Contains(c.manifest.Layers, entry) {
			c.manifest.Layers = append(c.manifest.Layers, entry)
			files = append(files, agent.File{Path: entry.File(), Data: layer.Archive})
		}
		if partial(layer) {
			c.manifest.Partial = append(c.manifest.Partial, entry)
		}
		if n := len(layer.Files); n > 0 && len(c.out.Carried) == 0 && (c.request.reason != "move" || layer.Omitted > 0) {
			c.note("container %s wrote %d file(s) outside its mounts, such as %s; they are gone from the new one, and the restore point keeps %d of them",
				container.Name, n, layer.Files[0].Path, n-layer.Omitted)
		}
	}
	manifest, err := json.MarshalIndent(c.manifest, "", "  ")
	return append(files, agent.File{Path: point.ManifestFile, Data: manifest}), err
}
