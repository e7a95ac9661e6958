package host

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/holdfast/holdfast/internal/agent"
	"github.com/holdfast/holdfast/internal/engine"
	"github.com/holdfast/holdfast/internal/enroll"
	"github.com/holdfast/holdfast/internal/facts"
	"github.com/holdfast/holdfast/internal/plan"
)

// keepers returns the keepers that an owner's volumes need. The plain local
// volumes share one. Each other volume has its own, since its disk may be
// absent at boot, and a container with one bad mount does not start at all.
// A keeper's name is a digest of all that it is, so a change makes a new one.
func (h *Host) keepers(project string, records []enroll.Record) []engine.Helper {
	keeper := func(mounts []engine.HelperMount, args ...string) engine.Helper {
		return engine.Helper{
			Name:  fmt.Sprintf("holdfast-keeper-%s-%.8s", project, plan.Digest(h.Version, fmt.Sprint(mounts, args))),
			Image: h.Version, Command: append([]string{agent.Program, "keep"}, args...), Mounts: mounts,
			Labels: map[string]string{facts.LabelRole: RoleKeeper, facts.LabelOwner: project}, Capabilities: []string{"DAC_OVERRIDE"},
		}
	}
	var own []engine.Helper
	var shared []engine.HelperMount
	for _, r := range records {
		source := r.Volume.Source
		found, exists := h.Volumes[source.Name]
		mount := engine.HelperMount{Source: source, Target: agent.Path(source)}
		switch {
		case source.Kind != plan.KindVolume || !exists || !r.Live() || found.Nonce != r.Label:
		case found.Options == "" && !r.Apart:
			shared = append(shared, mount)
		case r.Volatile:
			own = append(own, keeper([]engine.HelperMount{mount}))
		default:
			own = append(own, keeper([]engine.HelperMount{mount}, "--path", mount.Target, "--mark", r.Identity.Mark))
		}
	}
	if h.gateOf(project) == "" {
		return own
	}
	slices.SortFunc(shared, func(a, b engine.HelperMount) int { return strings.Compare(a.Target, b.Target) })
	shared = append(shared, engine.HelperMount{Source: plan.Named(engine.GuardVolume(project)), Target: agent.GateDir})
	if h.vault.source.Kind == plan.KindVolume || slices.Contains(h.defaultPlaces(), h.vault.source) {
		// With the vault in view, a look at the project needs no new container.
		shared = append(shared, engine.HelperMount{Source: h.vault.source, Target: agent.VaultDir, Create: true})
	}
	return append(own, keeper(shared))
}

func (h *Host) keepersOf(project string) []facts.Container {
	return slices.DeleteFunc(slices.Clone(h.Containers), func(c facts.Container) bool { return c.Role != RoleKeeper || c.Owner != project })
}

// Pinned reports whether a running keeper holds the volume.
func (h *Host) Pinned(project string, source plan.Source) bool {
	return slices.ContainsFunc(h.keepersOf(project), func(c facts.Container) bool { return c.Running && c.Uses(source) })
}

// Kept reports whether exactly the right keepers are running.
func (h *Host) Kept(project string, records []enroll.Record) bool {
	have, want := h.keepersOf(project), h.keepers(project, records)
	return len(have) == len(want) && !slices.ContainsFunc(want, func(k engine.Helper) bool {
		return !slices.ContainsFunc(have, func(c facts.Container) bool { return c.Name == k.Name && c.Running })
	})
}

// Keep starts the keepers that are needed, and only then removes the others, so
// that no volume is ever unpinned. It returns the volumes that could not be held.
func (h *Host) Keep(ctx context.Context, project string, records []enroll.Record) (unheld []plan.Source, err error) {
	if err := h.Refresh(ctx); err != nil || h.Kept(project, records) {
		return nil, err
	}
	if err := h.Install(ctx); err != nil {
		return nil, err
	}
	want, have := h.keepers(project, records), h.keepersOf(project)
	for _, k := range want {
		// One volume's keeper that does not start still stands in the way of `volume rm`.
		if err := h.Engine.Keep(ctx, k); err != nil && len(k.Mounts) == 1 && k.Mounts[0].Target != agent.GateDir && !engine.Disconnected(err) {
			unheld = append(unheld, k.Mounts[0].Source)
		} else if err != nil {
			return nil, fmt.Errorf("start the keeper: %w", err)
		}
	}
	// An old keeper stays until its successor runs.
	stale := slices.DeleteFunc(have, func(c facts.Container) bool {
		return slices.ContainsFunc(unheld, c.Uses) || slices.ContainsFunc(want, func(k engine.Helper) bool { return k.Name == c.Name })
	})
	err = errors.Join(h.Engine.Remove(ctx, stale), h.Refresh(ctx))
	return slices.DeleteFunc(unheld, func(source plan.Source) bool { return h.Pinned(project, source) }), err
}

// MakeGate creates a project's guard volume, unless it is there.
func (h *Host) MakeGate(ctx context.Context, project string) error {
	if h.gateOf(project) != "" {
		return nil
	}
	name := engine.GuardVolume(project)
	created, err := h.Engine.CreateVolume(ctx, engine.VolumeSpec{Name: name, Labels: map[string]string{facts.LabelRole: RoleGuard}})
	if err == nil {
		h.Volumes[name] = created
	}
	return err
}

// Abandon removes a project's keepers, and its guard volume if no worker or
// container has that.
func (h *Host) Abandon(ctx context.Context, project string) error {
	if err := h.Refresh(ctx); err != nil {
		return err
	}
	if err := h.Engine.Remove(ctx, h.keepersOf(project)); err != nil {
		return err
	}
	if err := h.Dismiss(func(w *Worker) bool { return w.has.Gate == project && !w.Pinned }); err != nil {
		return err
	}
	if h.running(Need{Gate: project}) != nil || slices.ContainsFunc(h.Containers, func(c facts.Container) bool { return c.Project == project && c.Token != "" }) {
		return nil
	}
	return errors.Join(h.Engine.RemoveVolume(ctx, engine.GuardVolume(project)), h.Refresh(ctx))
}

// Sweep removes workers that a killed client created and never started. One
// that was started removes itself.
func (h *Host) Sweep(ctx context.Context) error {
	const abandoned = time.Minute
	return h.Engine.Remove(ctx, slices.DeleteFunc(slices.Clone(h.Containers), func(c facts.Container) bool {
		return c.Role != RoleWorker || c.Running || h.Info.Now.Sub(c.Created) < abandoned
	}))
}

// viaKeeper runs an agent inside the project's keeper, which is much quicker
// than a new container. It returns nil if the keeper cannot serve.
func (h *Host) viaKeeper(ctx context.Context, project string, need Need) *Worker {
	keepers := h.keepersOf(project)
	if need.Gate == "" && len(need.Sources) == 0 { // any project's keeper can read the ledger
		keepers = slices.DeleteFunc(slices.Clone(h.Containers), func(c facts.Container) bool { return c.Role != RoleKeeper })
	}
	for _, c := range keepers {
		has := Need{Vault: Read, Sources: map[plan.Source]Access{}}
		if c.Owner == project {
			has.Gate = project
			for _, m := range c.Mounts {
				has.Sources[m.Source] = Read
			}
		}
		delete(has.Sources, h.vault.source)
		delete(has.Sources, plan.Named(engine.GuardVolume(project)))
		lacks := slices.ContainsFunc(slices.Collect(maps.Keys(need.Sources)), func(s plan.Source) bool { return has.Sources[s] == 0 })
		if lacks || !c.Running || c.Paused || c.Restarting || c.Image != h.Version || !c.Uses(h.vault.source) {
			continue
		}
		pipe, err := h.Engine.Exec(ctx, c.ID, []string{agent.Program, "serve"})
		if err != nil {
			return nil
		}
		w, err := h.greet(ctx, pipe, has)
		if err != nil {
			return nil
		}
		// The keeper's mounts are old. One whose folder has since been moved or
		// deleted shows that in its root, and no longer says what a service would get.
		fresh := strings.HasSuffix(w.roots[agent.VaultDir], path.Base(h.VaultPath()))
		for source := range has.Sources {
			fresh = fresh && w.seesInPlace(source)
		}
		if fresh {
			return w
		}
		_ = h.Dismiss(func(other *Worker) bool { return other == w })
	}
	return nil
}

// Uninstall removes the agent's images, and the volume that names the vault,
// unless that volume is the vault and the vault is to stay.
func (h *Host) Uninstall(ctx context.Context, vaultToo bool) error {
	if err := <-h.DismissAll(); err != nil {
		return err
	}
	if source, exists := h.pointed(); exists && (vaultToo || slices.Contains(h.defaultPlaces(), source)) {
		if err := h.Engine.RemoveVolume(ctx, VaultVolume); err != nil {
			return err
		}
	}
	images, err := h.Engine.OwnImages(ctx)
	for _, id := range images {
		err = errors.Join(err, h.Engine.RemoveImage(ctx, id))
	}
	return err
}
