package engine

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"strings"
	"sync"

	"github.com/containerd/errdefs"
	"github.com/moby/moby/api/pkg/stdcopy"
	"github.com/moby/moby/api/types/container"
	"github.com/moby/moby/api/types/mount"
	"github.com/moby/moby/client"

	"github.com/holdfast/holdfast/internal/plan"
)

// Helper is one of Holdfast's own containers. None has a network or the Docker socket.
type Helper struct {
	Name    string
	Image   string
	Command []string
	Labels  map[string]string
	Mounts  []HelperMount
	// Capabilities are all that it has.
	Capabilities []string
	// Tracer lets it see and hold the host's processes.
	Tracer bool
}

// HelperMount attaches a source that must exist, and is never seeded.
type HelperMount struct {
	Source   plan.Source
	Target   string
	Writable bool
	// Create lets Docker make a missing bind's folder, as it does for Compose.
	Create bool
}

// MissingError means that a helper's source does not exist.
type MissingError struct{ Source plan.Source }

func (e *MissingError) Error() string { return e.Source.String() + " does not exist" }

func (h Helper) options() client.ContainerCreateOptions {
	host := &container.HostConfig{
		NetworkMode: "none", CapDrop: []string{"ALL"}, CapAdd: h.Capabilities, LogConfig: container.LogConfig{Type: "none"},
		// Without label=disable, SELinux would need the user's data relabelled.
		SecurityOpt: []string{"no-new-privileges", "label=disable"},
	}
	if h.Tracer {
		host.PidMode, host.UsernsMode, host.CgroupnsMode = "host", "host", "host"
		host.SecurityOpt = append(host.SecurityOpt, "apparmor=unconfined")
	}
	for _, m := range h.Mounts {
		spec := mount.Mount{Type: mount.TypeBind, Source: m.Source.Name, Target: m.Target, ReadOnly: !m.Writable}
		if m.Source.Kind == plan.KindVolume {
			spec.Type, spec.VolumeOptions = mount.TypeVolume, MustExist()
		} else if m.Create && !strings.Contains(m.Source.Name, ":") { // that syntax has no escape for a colon
			bind := m.Source.Name + ":" + m.Target
			if !m.Writable {
				bind += ":ro"
			}
			host.Binds = append(host.Binds, bind)
			continue
		}
		host.Mounts = append(host.Mounts, spec)
	}
	config := &container.Config{Image: h.Image, Entrypoint: h.Command, Labels: h.Labels, NetworkDisabled: true}
	return client.ContainerCreateOptions{Name: h.Name, Config: config, HostConfig: host}
}

// explain finds the source that the engine's refusal is about.
func (h Helper) explain(err error) error {
	for _, m := range h.Mounts {
		text := err.Error()
		if m.Source.Kind == plan.KindBind && strings.HasSuffix(text, "bind source path does not exist: "+m.Source.Name) ||
			m.Source.Kind == plan.KindVolume && strings.Contains(text, "create "+m.Source.Name+": ") && strings.Contains(text, "must-exist") {
			return &MissingError{m.Source}
		}
	}
	return err
}

// Keep starts a helper that runs until it is removed, also after a reboot.
func (e *Engine) Keep(ctx context.Context, h Helper) error {
	options := h.options()
	options.HostConfig.RestartPolicy = container.RestartPolicy{Name: container.RestartPolicyAlways}
	options.HostConfig.ReadonlyRootfs = true
	if _, err := e.api.ContainerCreate(ctx, options); err != nil && !errdefs.IsConflict(err) {
		return h.explain(err)
	}
	_, err := e.api.ContainerStart(ctx, h.Name, client.ContainerStartOptions{})
	return err
}

// Pipe is the standard input and output of a program in a container.
type Pipe struct {
	io.Reader
	io.Writer
	// Container is the id of the container that it runs in.
	Container string

	end      func() error
	complain lockedBuffer
}

// lockedBuffer keeps the start of what is written to it.
type lockedBuffer struct {
	sync.Mutex
	bytes.Buffer
}

func (b *lockedBuffer) Write(p []byte) (int, error) {
	b.Lock()
	defer b.Unlock()
	b.Buffer.Write(p[:min(len(p), max(0, 16<<10-b.Len()))])
	return len(p), nil
}

func newPipe(id string, conn client.HijackedResponse) *Pipe {
	r, w := io.Pipe()
	p := &Pipe{Reader: r, Writer: conn.Conn, Container: id}
	p.end = func() error {
		conn.Close()
		return r.Close()
	}
	go func() {
		_, err := stdcopy.StdCopy(w, &p.complain, conn.Reader)
		_ = w.CloseWithError(err)
	}()
	return p
}

// Stderr returns what the program has printed there.
func (p *Pipe) Stderr() string {
	p.complain.Lock()
	defer p.complain.Unlock()
	return strings.TrimSpace(p.complain.String())
}

// Close ends the program's input. For Run, it returns once the container is gone.
func (p *Pipe) Close() error { return p.end() }

// Run starts a helper that lives until its input ends, and then removes itself.
func (e *Engine) Run(ctx context.Context, h Helper) (*Pipe, error) {
	options := h.options()
	options.Config.OpenStdin, options.Config.StdinOnce, options.Config.AttachStdin = true, true, true
	options.HostConfig.AutoRemove = true
	// An interrupt must not leave a container that was created and never started.
	ctx = context.WithoutCancel(ctx)
	created, err := e.raw.ContainerCreate(ctx, options)
	if err != nil {
		return nil, h.explain(err)
	}
	discard := func() error { return gone(remove(ctx, e.raw, created.ID)) }
	attached, err := e.raw.ContainerAttach(ctx, created.ID, client.ContainerAttachOptions{Stream: true, Stdin: true, Stdout: true, Stderr: true})
	if err != nil {
		_ = discard()
		return nil, err
	}
	pipe := newPipe(created.ID, attached.HijackedResponse)
	hangUp := pipe.end
	pipe.end = func() error {
		_ = hangUp()
		return discard()
	}
	if _, err := e.raw.ContainerStart(ctx, created.ID, client.ContainerStartOptions{}); err != nil {
		_ = pipe.Close()
		return nil, err
	}
	return pipe, nil
}

// Exec runs a program in a running helper.
func (e *Engine) Exec(ctx context.Context, id string, command []string) (*Pipe, error) {
	exec, err := e.raw.ExecCreate(ctx, id, client.ExecCreateOptions{Cmd: command, AttachStdin: true, AttachStdout: true, AttachStderr: true})
	if err != nil {
		return nil, err
	}
	attached, err := e.raw.ExecAttach(ctx, exec.ID, client.ExecAttachOptions{})
	if err != nil {
		return nil, fmt.Errorf("attach to the keeper: %w", err)
	}
	return newPipe(id, attached.HijackedResponse), nil
}
