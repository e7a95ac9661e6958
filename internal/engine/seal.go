package engine

import (
	"archive/tar"
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/distribution/reference"
	dockerspec "github.com/moby/docker-image-spec/specs-go/v1"
	"github.com/moby/moby/api/types/container"
	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/holdfast/holdfast/internal/fault"
	"github.com/holdfast/holdfast/internal/seal"
)

// Sealing says what to make of an image.
type Sealing struct {
	// Base is the image's id, and Tag comes from FullTag.
	Base, Tag string
	Overlay
	Report []byte
	// Guard is the agent's program, which is built for Arch.
	Guard []byte
	Arch  string
}

// FullTag checks a name to give an image, and completes it.
func FullTag(tag string) (string, error) {
	name, err := reference.ParseNormalizedNamed(tag)
	if _, digested := name.(reference.Digested); err != nil || digested {
		return "", fault.Inputf("%q is not a name for an image, such as shop:2 or registry.example/shop:2", tag)
	}
	return reference.FamiliarString(reference.TagNameOnly(name)), nil
}

// Seal loads the base's layers and one more under a configuration of its own.
// A build or a commit would inherit labels and history, and cannot drop them.
// The same input gives the same image.
func (e *Engine) Seal(ctx context.Context, s Sealing) error {
	config, err := e.sealedConfig(ctx, s)
	if err != nil {
		return err
	}
	layer, err := sealLayer(s)
	if err != nil {
		return err
	}
	inherited := len(config.RootFS.DiffIDs)
	if id := digest.FromBytes(layer); inherited > 0 && config.RootFS.DiffIDs[inherited-1] == id {
		layer = nil // it was sealed in just this way before
	} else {
		config.RootFS.DiffIDs = append(config.RootFS.DiffIDs, id)
	}
	// The base's history has the values of build arguments, and the project's labels.
	for range config.RootFS.DiffIDs {
		config.History = append(config.History, ocispec.History{Created: config.Created})
	}
	config.History[len(config.History)-1].CreatedBy = "holdfast seal"
	archive := sealedArchive{tag: s.Tag, layer: layer}
	if archive.config, err = json.Marshal(config); err != nil {
		return err
	}
	// Docker's own store opens no file of a layer that it has, so none is copied.
	err = e.loadFrom(ctx, func(w *tar.Writer) error { return archive.finish(w, slices.Repeat([]string{"present"}, inherited)) })
	if err == nil || ctx.Err() != nil {
		return err
	}
	return e.loadFrom(ctx, func(w *tar.Writer) error {
		saved, err := e.SaveImage(ctx, s.Base)
		if err != nil {
			return err
		}
		defer saved.Close()
		return archive.extend(w, tar.NewReader(saved), inherited)
	})
}

func (e *Engine) sealedConfig(ctx context.Context, s Sealing) (*dockerspec.DockerOCIImage, error) {
	base, err := e.raw.ImageInspect(ctx, s.Base)
	if err != nil {
		return nil, err
	} else if base.Architecture != s.Arch {
		return nil, fault.Inputf("the image is for %s and the guard for %s; seal it on an engine of its own kind", base.Architecture, s.Arch)
	}
	image := &dockerspec.DockerOCIImage{Config: *cmp.Or(base.Config, &dockerspec.DockerOCIImageConfig{})}
	image.Platform = ocispec.Platform{OS: base.Os, Architecture: base.Architecture, Variant: base.Variant}
	image.Author, image.RootFS.Type = base.Author, "layers"
	created, _ := time.Parse(time.RFC3339Nano, base.Created) // an image need not have a date
	image.Created = &created
	for _, id := range base.RootFS.Layers {
		image.RootFS.DiffIDs = append(image.RootFS.DiffIDs, digest.Digest(id))
	}
	config := &image.Config
	config.Labels = over(map[string]string{seal.Label: string(s.Report)}, config.Labels)
	maps.DeleteFunc(config.Labels, func(key, _ string) bool {
		return key != seal.Label && (strings.HasPrefix(key, "com.docker.compose.") || strings.HasPrefix(key, "holdfast.") || slices.Contains(s.dropLabels, key))
	})
	// The two stay apart, so that arguments to `docker run` replace only the command.
	whole := commandOf(&container.Config{Entrypoint: s.entrypoint, Cmd: s.command}, config.Entrypoint, config.Cmd)
	if len(s.entrypoint) > 0 || len(s.command) > 0 {
		config.Cmd = s.command
	}
	config.Entrypoint = seal.Wrap(whole[:len(whole)-len(config.Cmd)])
	if inner, _ := seal.Unwrap(whole); len(inner) == 0 {
		return nil, fault.Inputf("neither the service nor its image has a command")
	}
	return image, nil
}

func addFile(w *tar.Writer, name string, mode int64, data []byte) error {
	err := w.WriteHeader(&tar.Header{Name: strings.TrimPrefix(name, "/"), Mode: mode, Size: int64(len(data))})
	if err == nil {
		_, err = w.Write(data)
	}
	return err
}

func sealLayer(s Sealing) ([]byte, error) {
	var layer bytes.Buffer
	w := tar.NewWriter(&layer)
	err := errors.Join(
		w.WriteHeader(&tar.Header{Typeflag: tar.TypeDir, Name: seal.Dir[1:] + "/", Mode: 0o755}),
		addFile(w, seal.Guard, 0o755, s.Guard), addFile(w, seal.ReportFile, 0o644, s.Report), w.Close(),
	)
	return layer.Bytes(), err
}

func (e *Engine) loadFrom(ctx context.Context, write func(*tar.Writer) error) error {
	r, w := io.Pipe()
	defer r.Close()
	go func() { w.CloseWithError(write(tar.NewWriter(w))) }()
	return e.LoadImage(ctx, r)
}

// sealedArchive is an image in the form that `docker load` reads.
type sealedArchive struct {
	tag           string
	config, layer []byte
}

const manifestFile = "manifest.json"

type savedImage struct {
	Config   string
	RepoTags []string
	Layers   []string
}

// finish writes what sealing adds, given the files of the layers below.
func (a sealedArchive) finish(w *tar.Writer, layers []string) error {
	const configFile, layerFile = "sealed.json", "sealed.tar"
	if a.layer != nil {
		if err := addFile(w, layerFile, 0o644, a.layer); err != nil {
			return err
		}
		layers = append(layers, layerFile)
	}
	manifest, err := json.Marshal([]savedImage{{Config: configFile, RepoTags: []string{a.tag}, Layers: layers}})
	return errors.Join(err, addFile(w, configFile, 0o644, a.config), addFile(w, manifestFile, 0o644, manifest), w.Close())
}

// extend passes on a saved image, less the lists that would load it as it was.
func (a sealedArchive) extend(w *tar.Writer, saved *tar.Reader, layers int) error {
	var images []savedImage
	for {
		header, err := saved.Next()
		switch {
		case errors.Is(err, io.EOF):
			if len(images) != 1 || len(images[0].Layers) != layers {
				return fmt.Errorf("the engine did not save the image as one of %d layers", layers)
			}
			return a.finish(w, images[0].Layers)
		case err != nil:
		case header.Name == manifestFile:
			err = json.NewDecoder(saved).Decode(&images)
		case header.Name != ocispec.ImageIndexFile && header.Name != ocispec.ImageLayoutFile && header.Name != "repositories":
			if err = w.WriteHeader(header); err == nil {
				_, err = io.Copy(w, saved)
			}
		}
		if err != nil {
			return err
		}
	}
}

// reportOf returns an image's report, or an empty one if it has none that can be used.
func reportOf(config *dockerspec.DockerOCIImageConfig) seal.Report {
	if config == nil || config.Labels[seal.Label] == "" {
		return seal.Report{}
	}
	report, _ := seal.Parse([]byte(config.Labels[seal.Label]))
	return report
}

// unseal leaves a sealed image's own guard out of a deployed container. The plan
// has storage for each of the report's paths, unless the project chose to do without.
func unseal(c *container.Config, image *dockerspec.DockerOCIImageConfig) {
	if reportOf(image).Version == 0 {
		return
	}
	if command, sealed := seal.Unwrap(commandOf(c, image.Entrypoint, image.Cmd)); sealed && len(command) > 0 {
		c.Entrypoint, c.Cmd = command[:1], command[1:]
	}
}
