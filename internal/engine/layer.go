package engine

import (
	"archive/tar"
	"bytes"
	"context"
	"errors"
	"io"
	"maps"
	"path"
	"slices"

	"github.com/moby/moby/api/types/container"
	"github.com/moby/moby/client"

	"github.com/holdfast/holdfast/internal/facts"
	"github.com/holdfast/holdfast/internal/guard"
	"github.com/holdfast/holdfast/internal/plan"
	"github.com/holdfast/holdfast/internal/sniff"
)

const (
	// LayerBudget is how much of one container's writable layer a restore point keeps.
	LayerBudget = 32 << 20
	// maxRequests is where one export of the whole container becomes quicker
	// than a request for each changed path.
	maxRequests = 24
)

// layerReader collects what a container wrote outside its mounts.
type layerReader struct {
	changes  map[string]container.ChangeType
	children map[string][]string
	skipped  func(string) bool

	layer   facts.Layer
	archive bytes.Buffer
	kept    *tar.Writer
}

// Layer reads what a container wrote outside its mounts and ephemeral paths.
// To copy a path the engine sets up the container's mounts, and makes the folder
// of a missing bind. Unless mountable says that none is missing, the whole
// container is exported, which mounts nothing.
func (e *Engine) Layer(ctx context.Context, c facts.Container, ephemeral []string, mountable func() bool) (facts.Layer, error) {
	diff, err := e.raw.ContainerDiff(ctx, c.ID, client.ContainerDiffOptions{})
	if err != nil {
		return facts.Layer{}, gone(err)
	}
	outside := append([]string{guard.Dir}, ephemeral...)
	for _, m := range c.Mounts {
		outside = append(outside, m.Target)
	}
	r := &layerReader{changes: map[string]container.ChangeType{}, children: map[string][]string{}}
	r.skipped = func(p string) bool { return plan.Within(p, outside...) || sniff.Noise(p) }
	r.kept = tar.NewWriter(&r.archive)
	for _, change := range diff.Changes {
		r.changes[change.Path] = change.Kind
		r.children[path.Dir(change.Path)] = append(r.children[path.Dir(change.Path)], change.Path)
	}
	requests := map[string]bool{}
	r.choose("/", requests)
	if len(requests) > maxRequests || len(requests) > 0 && !mountable() {
		err = r.read("/", true)(e.raw.ContainerExport(ctx, c.ID, client.ContainerExportOptions{}))
		clear(requests)
	}
	for _, p := range slices.Sorted(maps.Keys(requests)) {
		reply, failure := e.raw.CopyFromContainer(ctx, c.ID, client.CopyFromContainerOptions{SourcePath: p})
		err = errors.Join(err, gone(r.read(path.Dir(p), requests[p] && reply.Stat.Mode.IsDir())(reply.Content, failure)))
	}
	if err = errors.Join(err, r.kept.Close()); len(r.layer.Files) > r.layer.Omitted {
		r.layer.Archive = r.archive.Bytes()
	}
	return r.layer, err
}

// choose finds the fewest paths to ask for, mapped to whether all below them is
// wanted too. It reports whether p is new and all below it is wanted.
func (r *layerReader) choose(p string, requests map[string]bool) (whole bool) {
	kind, changed := r.changes[p]
	if kind == container.ChangeDelete || p != "/" && r.skipped(p) {
		return false
	}
	before := len(requests)
	whole = changed && kind == container.ChangeAdd
	for _, child := range r.children[p] {
		whole = child != p && r.choose(child, requests) && whole
	}
	switch {
	case whole:
		for _, child := range r.children[p] {
			delete(requests, child)
		}
		requests[p] = true
	case changed && len(r.children[p]) == 0, kind == container.ChangeAdd && len(requests) > before:
		requests[p] = false // a changed file, or a new folder for its owner and mode
	}
	return whole
}

// read returns a function that takes in a tar whose names are relative to dir:
// all of it, or its first entry.
func (r *layerReader) read(dir string, all bool) func(io.ReadCloser, error) error {
	return func(stream io.ReadCloser, err error) error {
		if err != nil {
			return err
		}
		defer stream.Close()
		for entries, more := tar.NewReader(stream), true; more; more = all {
			header, err := entries.Next()
			if errors.Is(err, io.EOF) {
				break
			} else if err != nil {
				return err
			}
			if err := r.take(dir, header, entries); err != nil {
				return err
			}
		}
		return nil
	}
}

func (r *layerReader) take(dir string, header *tar.Header, content io.Reader) error {
	p := path.Join(dir, header.Name)
	kind, changed := r.changes[p]
	if !changed || r.skipped(p) {
		return nil
	}
	header.Name = p[1:]
	switch header.Typeflag {
	case tar.TypeReg:
	case tar.TypeSymlink:
		return r.kept.WriteHeader(header)
	case tar.TypeDir:
		if kind != container.ChangeAdd {
			return nil
		}
		return r.kept.WriteHeader(header)
	default:
		return nil
	}
	head := make([]byte, min(header.Size, sniff.HeadSize))
	if _, err := io.ReadFull(content, head); err != nil {
		return err
	}
	file := facts.LayerFile{Path: p, Size: header.Size}
	if database, ok := sniff.Database(p, head); ok {
		file.Database, file.Root = database, sniff.Root(p, database)
		file.OwnFolder = r.changes[file.Root] == container.ChangeAdd
	}
	file.Omitted = int64(r.archive.Len())+header.Size > LayerBudget
	r.layer.Files = append(r.layer.Files, file)
	if file.Omitted {
		r.layer.Omitted++
		return nil
	}
	if err := r.kept.WriteHeader(header); err != nil {
		return err
	}
	_, err := io.Copy(r.kept, io.MultiReader(bytes.NewReader(head), content))
	return err
}

// Unpack extracts a tar at the root of a container.
func (e *Engine) Unpack(ctx context.Context, id string, archive io.Reader) error {
	_, err := e.api.CopyToContainer(ctx, id, client.CopyToContainerOptions{DestinationPath: "/", Content: archive})
	return err
}
