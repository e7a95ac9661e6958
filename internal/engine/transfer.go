package engine

import (
	"archive/tar"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"path"
	"strings"

	"github.com/containerd/errdefs"
	"github.com/moby/moby/client"

	"github.com/holdfast/holdfast/internal/plan"
)

// ErrNoSuchPath means that Transfer's source does not exist.
var ErrNoSuchPath = errors.New("no such path in the container")

// Transfer copies a file or folder from one container to a path in another,
// then reads it back and compares. Paths under skip, in the source, are left out.
func (e *Engine) Transfer(ctx context.Context, from, source string, skip []string, to, destination string) error {
	if _, err := e.raw.ContainerStatPath(ctx, from, client.ContainerStatPathOptions{Path: source}); errdefs.IsNotFound(err) {
		// A container that is gone gives the same answer, and that is a loss.
		if state, err := e.State(ctx, from); err == nil && !state.Gone {
			return ErrNoSuchPath
		}
	}
	sent := map[string]string{}
	r, w := io.Pipe()
	done := make(chan struct{})
	go func() {
		defer close(done)
		out := tar.NewWriter(w)
		err := e.walk(ctx, from, source, func(rel string, header *tar.Header, content io.Reader) (err error) {
			if plan.Within(path.Join(source, rel), skip...) {
				return nil
			}
			header.Name = path.Join(destination, rel)[1:]
			if header.Typeflag == tar.TypeLink {
				header.Linkname = path.Join(destination, belowTop(header.Linkname))[1:]
			}
			if err := out.WriteHeader(header); err != nil {
				return err
			}
			sent[rel], err = fingerprint(header, io.TeeReader(content, out))
			return err
		})
		_ = w.CloseWithError(errors.Join(err, out.Close()))
	}()
	err := e.Unpack(ctx, to, r)
	_ = r.Close()
	<-done
	if err != nil {
		return err
	}
	err = e.walk(ctx, to, destination, func(rel string, header *tar.Header, content io.Reader) error {
		got, err := fingerprint(header, content)
		if err == nil && got == sent[rel] {
			delete(sent, rel)
		}
		return err
	})
	for rel := range sent {
		return errors.Join(err, fmt.Errorf("the copy of %s differs from it", path.Join(source, rel)))
	}
	return err
}

func belowTop(name string) string {
	_, rel, _ := strings.Cut(path.Clean(name), "/")
	return rel
}

func (e *Engine) walk(ctx context.Context, id, top string, visit func(rel string, header *tar.Header, content io.Reader) error) error {
	reply, err := e.raw.CopyFromContainer(ctx, id, client.CopyFromContainerOptions{SourcePath: top})
	if err != nil {
		return err
	}
	defer reply.Content.Close()
	for entries := tar.NewReader(reply.Content); ; {
		header, err := entries.Next()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		if err := visit(belowTop(header.Name), header, entries); err != nil {
			return err
		}
	}
}

func fingerprint(header *tar.Header, content io.Reader) (string, error) {
	sum := sha256.New()
	_, err := io.Copy(sum, content)
	return fmt.Sprintf("%c %o %d:%d %x", header.Typeflag, header.Mode&0o7777, header.Uid, header.Gid, sum.Sum(nil)), err
}
