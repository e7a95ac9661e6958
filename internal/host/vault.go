package host

import (
	"context"
	"errors"
	"fmt"
	"path"
	"slices"

	"github.com/holdfast/holdfast/internal/agent"
	"github.com/holdfast/holdfast/internal/engine"
	"github.com/holdfast/holdfast/internal/facts"
	"github.com/holdfast/holdfast/internal/fault"
	"github.com/holdfast/holdfast/internal/ledger"
	"github.com/holdfast/holdfast/internal/plan"
	"github.com/holdfast/holdfast/store"
)

// VaultVolume tells every client where the vault is: it is bound to the vault's
// folder. Where no folder can be bound, it is the vault itself.
const VaultVolume = plan.VaultVolume

// site is where the vault is. The zero site is none.
type site struct{ source plan.Source }

// VaultPath is the vault's folder on the engine's host.
func (h *Host) VaultPath() string {
	if h.vault.source.Kind == plan.KindVolume {
		return path.Join(h.Info.DataRoot, "volumes", VaultVolume, "_data")
	}
	return h.vault.source.Name
}

func (h *Host) defaultPlaces() []plan.Source {
	var places []plan.Source
	for _, place := range agent.VaultPlaces(path.Base(h.Info.DataRoot)) {
		places = append(places, plan.Bound(path.Join(path.Dir(h.Info.DataRoot), place)))
	}
	return places
}

// pointed returns the vault that the engine's volume names, if there is one.
func (h *Host) pointed() (plan.Source, bool) {
	pointer, exists := h.Volumes[VaultVolume]
	if pointer.Device != "" {
		return plan.Bound(pointer.Device), true
	}
	return plan.Named(VaultVolume), exists
}

func (h *Host) candidates() []plan.Source {
	var list []plan.Source
	if h.options.Vault != "" {
		list = append(list, plan.Bound(h.options.Vault))
	}
	if source, exists := h.pointed(); exists {
		return slices.Compact(append(list, source))
	}
	if h.Remembered != "" && !slices.Contains(h.defaultPlaces(), plan.Bound(h.Remembered)) {
		list = append(list, plan.Bound(h.Remembered))
	}
	return slices.Compact(append(list, h.defaultPlaces()...))
}

// FindVault reads the ledger without a lock, and changes nothing. The worker is
// nil if there is no vault; otherwise it has as many of the sources as exist.
func (h *Host) FindVault(ctx context.Context, project string, sources []plan.Source) (*Worker, ledger.View, error) {
	need := Need{Vault: Read, Sources: Sources(Read, h.Existing(sources)...), Gate: h.gateOf(project)}
	for _, source := range h.candidates() {
		h.vault = site{source}
		w := h.viaKeeper(ctx, project, need)
		var err error
		if w == nil {
			w, err = h.Start(ctx, need)
		}
		if errors.As(err, new(*engine.MissingError)) {
			continue
		} else if err != nil {
			return nil, ledger.View{}, fmt.Errorf("open the vault: %w", err)
		}
		view, err := agent.Read.On(ctx, w.Client, project)
		switch {
		case errors.Is(err, store.ErrCorrupt):
			return nil, view, fault.Refuse(h.identityDamaged(err))
		case err != nil:
			return nil, view, fmt.Errorf("%s: %w", h.VaultPath(), err)
		case view.Vault == "":
			if err := h.Dismiss(func(other *Worker) bool { return other == w }); err != nil {
				return nil, view, err
			}
			continue
		}
		if h.options.Vault == "" || source == plan.Bound(h.options.Vault) {
			return w, view, nil
		} else if slices.ContainsFunc(view.Books, func(b ledger.Book) bool { return b.Managed() }) {
			return nil, view, fault.Refuse(h.vaultElsewhere())
		}
		break
	}
	h.vault = site{}
	return nil, ledger.View{}, h.checkCustomVault()
}

func (h *Host) identityDamaged(err error) fault.Refusal {
	return fault.Refusal{
		Code: fault.Damaged, Subject: h.VaultPath(), Cause: "the vault's identity is damaged", Expected: "a record that passes its checks", Found: err.Error(),
		WaysOut: []fault.WayOut{{
			When:    "To have it made anew (ledgers and restore points stay), as root on the engine's host",
			Command: fault.Shell("rm", ledger.Vault(h.VaultPath()).IdentityFile()),
		}},
	}
}

func (h *Host) vaultElsewhere() fault.Refusal {
	return fault.Refusal{
		Code: fault.VaultChanged, Subject: h.options.Vault, Cause: "HOLDFAST_VAULT names a folder with no vault, and this engine has one elsewhere",
		Expected: "the vault in " + h.options.Vault, Found: "it in " + h.VaultPath(),
		WaysOut: []fault.WayOut{{When: "To move it, as root on the engine's host", Command: fault.Shell("mv", "-T", h.VaultPath(), h.options.Vault)}},
	}
}

// checkCustomVault refuses to take an absent disk for a first deploy.
func (h *Host) checkCustomVault() error {
	source, exists := h.pointed()
	if !exists || h.options.Vault != "" || source.Kind == plan.KindVolume || slices.Contains(h.defaultPlaces(), source) {
		return nil
	}
	return fault.Refuse(fault.Refusal{
		Code: fault.VaultChanged, Subject: source.Name, Cause: "this engine's vault is not where it was put",
		Expected: "a vault in " + source.Name, Found: "none",
		WaysOut: []fault.WayOut{
			fault.Run("If its disk is not mounted, mount it; if it was moved, set HOLDFAST_VAULT to its folder; then", "up"),
			{When: "If it is lost, to forget it", Command: fault.Shell("docker", "volume", "rm", VaultVolume)},
		},
	})
}

// Existing returns the sources that are binds, or volumes that the engine has.
func (h *Host) Existing(sources []plan.Source) []plan.Source {
	return slices.DeleteFunc(slices.Clone(sources), func(s plan.Source) bool {
		_, exists := h.Volumes[s.Name]
		return s.Kind == plan.KindVolume && !exists
	})
}

func (h *Host) gateOf(project string) string {
	if _, exists := h.Volumes[engine.GuardVolume(project)]; exists {
		return project
	}
	return ""
}

// HasGate reports whether the worker has a guard volume mounted.
func (w *Worker) HasGate() bool { return w.has.Gate != "" }

// OpenVault starts a worker that can write to the vault, making one first if
// FindVault found none.
func (h *Host) OpenVault(ctx context.Context, project string, sources map[plan.Source]Access) (*Worker, error) {
	need := Need{Vault: Write, Gate: h.gateOf(project), Sources: sources}
	fresh := h.vault == site{}
	if fresh {
		need.Vault = Make
		if err := h.placeVault(ctx); err != nil {
			return nil, fmt.Errorf("make the vault: %w", err)
		}
	}
	w, err := h.Start(ctx, need)
	if errors.As(err, new(*engine.MissingError)) && need.Gate != "" {
		need.Gate = "" // another client has just removed it
		w, err = h.Start(ctx, need)
	}
	if err == nil && fresh {
		err = agent.InitVault.Do(ctx, w.Client, agent.None{})
	}
	if err != nil {
		return nil, fmt.Errorf("open the vault: %w", err)
	}
	return w, h.point(ctx)
}

func (h *Host) placeVault(ctx context.Context) error {
	if h.options.Vault != "" {
		h.vault = site{plan.Bound(h.options.Vault)}
		return nil
	} else if source, exists := h.pointed(); exists {
		h.vault = site{source}
		return nil
	}
	parent := plan.Bound(path.Dir(h.Info.DataRoot))
	w, err := h.Start(ctx, Need{Sources: Sources(Write, parent)})
	if err != nil {
		return err
	}
	place := ""
	if w.Has(parent) {
		place, err = agent.PlaceVault.On(ctx, w.Client, agent.Placement{Parent: parent, DataRoot: path.Base(h.Info.DataRoot)})
	}
	if h.vault = (site{plan.Bound(path.Join(parent.Name, place))}); place == "" && err == nil {
		h.vault = site{plan.Named(VaultVolume)}
		err = h.point(ctx)
	}
	return errors.Join(err, h.Dismiss(func(other *Worker) bool { return other == w }))
}

// point makes the engine's volume name the vault that is in use.
func (h *Host) point(ctx context.Context) error {
	source, exists := h.pointed()
	if exists && (source == h.vault.source || source.Kind == plan.KindVolume) {
		return nil // a plain volume is never deleted: it may hold a vault
	} else if exists {
		if err := h.Engine.RemoveVolume(ctx, VaultVolume); err != nil {
			return err
		}
	}
	spec := engine.VolumeSpec{Name: VaultVolume, Labels: map[string]string{facts.LabelRole: RoleVault}}
	if h.vault.source.Kind == plan.KindBind {
		spec.Options = map[string]string{"type": "none", "o": "bind", "device": h.vault.source.Name}
	}
	created, err := h.Engine.CreateVolume(ctx, spec)
	h.Volumes[VaultVolume] = created
	return err
}
