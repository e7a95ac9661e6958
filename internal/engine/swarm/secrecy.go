package swarm

import (
	"context"
	"crypto/aes"
	"crypto/cipher"
	"encoding/json"
	"fmt"
	"slices"

	"github.com/containerd/errdefs"
	"github.com/moby/moby/api/types/swarm"
	"github.com/moby/moby/client"

	"github.com/holdfast/holdfast/internal/engine"
	"github.com/holdfast/holdfast/internal/point"
	"github.com/holdfast/holdfast/internal/repo/format"
	"github.com/holdfast/holdfast/store"
)

// labelKey holds a stack's name, on each config whose data is one of its keys. A Swarm secret
// would not do, since it cannot be read back; and a config that no task mounts reaches no worker.
const labelKey = "holdfast.key"

// Keys returns the stack's keys, oldest first. There are several once it has had points from another swarm.
func (c *Cluster) Keys(ctx context.Context) (keys []point.StackKey, err error) {
	found, err := c.api.ConfigList(ctx, client.ConfigListOptions{Filters: client.Filters{}.Add("label", labelKey+"="+c.stack)})
	if err != nil {
		return nil, fmt.Errorf("read the stack's keys: %w", err)
	}
	slices.SortFunc(found.Items, func(a, b swarm.Config) int { return a.CreatedAt.Compare(b.CreatedAt) })
	for _, config := range found.Items {
		if len(config.Spec.Data) == len(point.StackKey{}) {
			keys = append(keys, point.StackKey(config.Spec.Data))
		}
	}
	return keys, nil
}

// AddKey gives the swarm a key, unless it has it.
func (c *Cluster) AddKey(ctx context.Context, key point.StackKey) error {
	spec := swarm.ConfigSpec{Data: key[:]}
	spec.Name, spec.Labels = "holdfast-key-"+key.ID(), map[string]string{labelKey: c.stack}
	if _, err := c.api.ConfigCreate(ctx, client.ConfigCreateOptions{Spec: spec}); err != nil && !errdefs.IsConflict(err) {
		return fmt.Errorf("store the stack's key: %w", err)
	}
	return nil
}

// envelope is a manifest as a part keeps it. The node can read only what Swarm gives it anyway.
type envelope struct {
	Own *Manifest
	// Whole is compressed, and encrypted under the key whose id is Key.
	Key   string
	Whole []byte
}

func cipherOf(key point.StackKey) cipher.AEAD {
	block, _ := aes.NewCipher(key[:]) // these fail only on another length, or another cipher
	aead, _ := cipher.NewGCMWithRandomNonce(block)
	return aead
}

// envelop returns the manifest as a part with these services keeps it.
func (m *Manifest) envelop(services []string, key point.StackKey) ([]byte, error) {
	whole, err := json.Marshal(m)
	if err != nil {
		return nil, err
	}
	return json.Marshal(envelope{Own: m.only(services), Key: key.ID(), Whole: cipherOf(key).Seal(nil, nil, format.Compress(nil, whole), nil)})
}

// only returns some services, with the secrets that they mount, which their data may be useless without.
func (m *Manifest) only(services []string) *Manifest {
	own := &Manifest{Stack: m.Stack, Slotted: m.Slotted, Parts: m.Parts, Made: m.Made, Volumes: m.Volumes}
	secrets := map[string]bool{}
	for _, s := range m.Services {
		if !slices.Contains(services, s.Name) {
			continue
		}
		own.Services = append(own.Services, s)
		for _, ref := range s.Spec.TaskTemplate.ContainerSpec.Secrets {
			secrets[ref.SecretName] = true
		}
	}
	own.Secrets = slices.DeleteFunc(slices.Clone(m.Secrets), func(s swarm.SecretSpec) bool { return !secrets[s.Name] })
	return own
}

// ManifestOf returns the manifest in a part's project. It is Partial unless one of the keys opens it.
func ManifestOf(p *engine.Project, keys []point.StackKey) (*Manifest, error) {
	unreadable := fmt.Errorf("the stack's manifest in the vault cannot be read: %w", store.ErrCorrupt) // a decoder's message could quote a secret
	var e envelope
	text, presumed := p.Manifest()
	if json.Unmarshal(text, &e) != nil || e.Own == nil {
		return nil, unreadable
	}
	i := slices.IndexFunc(keys, func(k point.StackKey) bool { return k.ID() == e.Key })
	if i < 0 {
		e.Own.Partial, e.Own.Presumed = true, presumed
		return e.Own, nil
	}
	text, err := cipherOf(keys[i]).Open(nil, nil, e.Whole, nil)
	if err == nil {
		text, err = format.Decompress(nil, text)
	}
	m := &Manifest{Presumed: presumed}
	if err != nil || json.Unmarshal(text, m) != nil {
		return nil, unreadable
	}
	return m, nil
}
