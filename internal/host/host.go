// Package host is Holdfast's presence on an engine's host: the agent's image,
// the vault, the workers that act there, and the keepers that stay.
package host

import (
	"bytes"
	"cmp"
	"context"
	"debug/elf"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"sync"

	"github.com/zeebo/xxh3"
	"golang.org/x/sync/errgroup"

	"github.com/holdfast/holdfast/internal/engine"
	"github.com/holdfast/holdfast/internal/facts"
)

// The roles in facts.LabelRole.
const (
	RoleKeeper = "keeper"
	RoleWorker = "worker"
	RoleVault  = "vault"
	RoleGuard  = "guard"
)

// Options says where Holdfast's own things are.
type Options struct {
	// Agent is the agent's program. By default it lies beside this one.
	Agent string
	// Vault is a folder on the engine's host, in place of the default one.
	Vault string
}

// Host is one engine's host, for the length of a command.
type Host struct {
	Engine *engine.Engine
	Info   engine.Info
	// Volumes and Containers are as of the last Refresh.
	Volumes    map[string]facts.Volume
	Containers []facts.Container
	// Remembered is where this client last saw the vault.
	Remembered string

	options Options
	program []byte
	// Version names the agent's image, by the program's content.
	Version string
	vault   site
	// near is set once this process is known to see the vault's own folder.
	near bool

	mu sync.Mutex
	// image is what workers run. borrowed is set if it was imported only for this command.
	image    string
	borrowed bool
	workers  []*Worker
}

// Connect asks the engine who it is and what it has. It changes nothing.
func Connect(ctx context.Context, e *engine.Engine, options Options) (*Host, error) {
	h := &Host{Engine: e, options: options}
	var group errgroup.Group
	var unreachable, unreadable error
	group.Go(func() error { h.Info, unreachable = e.Info(ctx); return nil })
	group.Go(func() error { unreadable = h.readAgent(); return nil })
	group.Go(func() error { return h.Refresh(ctx) })
	if err := cmp.Or(group.Wait(), unreadable); unreachable != nil || err != nil {
		return nil, cmp.Or(unreachable, err)
	}
	return h, h.checkAgent()
}

// Refresh lists the engine's volumes and containers again.
func (h *Host) Refresh(ctx context.Context) error {
	var group errgroup.Group
	group.Go(func() (err error) { h.Volumes, err = h.Engine.Volumes(ctx); return err })
	group.Go(func() (err error) { h.Containers, err = h.Engine.Containers(ctx); return err })
	return group.Wait()
}

func (h *Host) readAgent() error {
	if h.options.Agent == "" {
		self, err := os.Executable()
		if err == nil {
			self, err = filepath.EvalSymlinks(self)
		}
		if err != nil {
			return err
		}
		h.options.Agent = filepath.Join(filepath.Dir(self), "holdfast-agent")
	}
	var err error
	if h.program, err = os.ReadFile(h.options.Agent); err != nil {
		return fmt.Errorf("the agent must lie beside holdfast, or be named by HOLDFAST_AGENT: %w", err)
	}
	h.Version = fmt.Sprintf("holdfast-agent:%x", xxh3.Hash128(h.program).Bytes())
	return nil
}

// Program is the agent, which runs on this engine.
func (h *Host) Program() []byte { return h.program }

// checkAgent makes sure that the agent can run in an empty image on this engine.
func (h *Host) checkAgent() error {
	machines := map[string]elf.Machine{"amd64": elf.EM_X86_64, "arm64": elf.EM_AARCH64, "arm": elf.EM_ARM}
	file, err := elf.NewFile(bytes.NewReader(h.program))
	if want, known := machines[h.Info.Arch]; err != nil || known && file.Machine != want ||
		slices.ContainsFunc(file.Progs, func(p *elf.Prog) bool { return p.Type == elf.PT_INTERP }) {
		return fmt.Errorf("%s is not a static program for this engine; build it with CGO_ENABLED=0 GOOS=linux GOARCH=%s", h.options.Agent, h.Info.Arch)
	}
	return nil
}

// agentImage returns an image of the agent, importing one if the engine has none.
func (h *Host) agentImage(ctx context.Context) (string, error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.image != "" {
		return h.image, nil
	}
	found, err := h.Engine.Image(ctx, h.Version)
	if found != nil {
		h.image = h.Version
	} else if err == nil {
		h.image, err = h.Engine.ImportProgram(context.WithoutCancel(ctx), "holdfast-agent", h.program)
		h.borrowed = err == nil
	}
	return h.image, err
}

// Install keeps the agent's image on the engine, for containers that stay.
func (h *Host) Install(ctx context.Context) error {
	image, err := h.agentImage(ctx)
	if err != nil || image == h.Version {
		return err
	}
	// Another client may have got there first.
	if found, err := h.Engine.Image(ctx, h.Version); err != nil || found != nil {
		return err
	}
	h.borrowed = false
	return h.Engine.Tag(ctx, image, h.Version)
}

// Close ends the workers, and takes away what was only borrowed.
func (h *Host) Close(ctx context.Context) error {
	err := <-h.DismissAll()
	if h.borrowed {
		err = errors.Join(err, h.Engine.RemoveImage(context.WithoutCancel(ctx), h.image))
	}
	return err
}
