package swarm

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/distribution/reference"
	"github.com/docker/cli/cli/compose/convert"
	"github.com/moby/moby/api/types/swarm"
	"github.com/moby/moby/client"

	"github.com/holdfast/holdfast/internal/engine"
	"github.com/holdfast/holdfast/internal/facts"
	"github.com/holdfast/holdfast/internal/layout"
	"github.com/holdfast/holdfast/internal/plan"
)

// Manifest is a stack as `docker stack deploy` would make it, with exact images: enough to deploy
// it again without its files. It holds secrets.
type Manifest struct {
	Stack    string
	Services []Service
	// Volumes is keyed as in the file.
	Volumes          map[string]Volume
	Networks         map[string]client.NetworkCreateOptions
	ExternalNetworks []string
	Secrets          []swarm.SecretSpec
	Configs          []swarm.ConfigSpec
	// Slotted and the names of the Parts are those of the layout that it was deployed with.
	Slotted, Parts []string
	// Made is when the files were read.
	Made time.Time `json:",omitzero"`
	// Partial is set if it has only one part's services, for want of a key.
	Partial bool `json:"-"`
	// Presumed is set if a part took it for what it found running, which may have had older settings.
	Presumed bool `json:"-"`
}

// Service is one service, with nothing of Holdfast's in its spec.
type Service struct {
	Name   string
	Spec   swarm.ServiceSpec
	Choice Choice
	// Mounts has an entry for each of the spec's.
	Mounts []Mount
	// Command is what its containers run, once its image is known.
	Command []string
	// Settings is a digest of all that makes Swarm replace its tasks. It is stored, since later versions may spell a spec otherwise.
	Settings string
}

// Mount is what a spec does not say of a mount. Key is its entry under volumes:, if it has one.
type Mount struct {
	Key    string
	Choice Choice
}

// Volume is what a spec does not say of a volume.
type Volume struct {
	External, Declared bool
	Choice             Choice
}

// Service returns the service of that name, or nil. The manifest may be nil.
func (m *Manifest) Service(name string) *Service {
	if m == nil {
		return nil
	} else if i := slices.IndexFunc(m.Services, func(s Service) bool { return s.Name == name }); i >= 0 {
		return &m.Services[i]
	}
	return nil
}

func digestOf[T any](value T) string {
	text, _ := json.Marshal(value) // the API's types, and what was read from YAML
	return plan.Digest(string(text))
}

// Digest changes with any service's image or settings, but not with its number of tasks or their place.
func (m *Manifest) Digest() string {
	var parts []string
	for _, s := range m.Services {
		parts = append(parts, s.Settings)
	}
	return plan.Digest(parts...)
}

// Settings returns those of one of its services.
func (m *Manifest) Settings(name string) string { return m.Service(name).Settings }

// Complete notes the layout that the manifest is deployed with, once its images are pinned.
func (m *Manifest) Complete(r *layout.Record) {
	m.Slotted, m.Parts = slices.Clone(r.Slotted), nil
	for _, part := range r.Parts {
		m.Parts = append(m.Parts, part.Name)
	}
	for i, s := range m.Services {
		template, slots := s.Spec.TaskTemplate, 0
		if template.Placement = nil; slices.Contains(m.Slotted, s.Name) {
			slots = s.Replicas() // Swarm would remove any slots, and not the last ones
		}
		m.Services[i].Settings = plan.Digest(s.Name, digestOf(template), digestOf(s.Spec.EndpointSpec), fmt.Sprint(slots, s.Global()))
	}
}

// Image is the image's name in the file.
func (s *Service) Image() string { return s.Spec.Labels[convert.LabelImage] }

// Pinned is the exact image: its name with a digest, or its id if no registry has it. Before Pin it is Image.
func (s *Service) Pinned() string { return s.Spec.TaskTemplate.ContainerSpec.Image }

// Local reports whether no registry has the image.
func (s *Service) Local() bool { return strings.HasPrefix(s.Pinned(), "sha256:") }

// Pin ties the service to an image.
func (s *Service) Pin(image *facts.Image) {
	spec := s.Spec.TaskTemplate.ContainerSpec
	s.Command = engine.Command(image, spec.Command, spec.Args)
	spec.Image = image.ID
	named, err := reference.ParseNormalizedNamed(s.Image())
	if err != nil {
		return // it is an id
	} else if _, exact := named.(reference.Digested); exact {
		spec.Image = s.Image()
		return
	}
	for _, text := range slices.Sorted(slices.Values(image.Digests)) {
		if other, err := reference.ParseNormalizedNamed(text); err == nil && other.Name() == named.Name() {
			_, digest, _ := strings.Cut(text, "@")
			spec.Image = reference.FamiliarString(reference.TagNameOnly(named)) + "@" + digest
			return
		}
	}
}

// Global reports whether it has a task on each node.
func (s *Service) Global() bool { return isGlobal(s.Spec.Mode) }

// Replicas is the number of its tasks that run at once, unless it is global.
func (s *Service) Replicas() int { return replicas(s.Spec.Mode) }

func isGlobal(mode swarm.ServiceMode) bool { return mode.Global != nil || mode.GlobalJob != nil }

func replicas(mode swarm.ServiceMode) int {
	var n *uint64
	if mode.Replicated != nil {
		n = mode.Replicated.Replicas
	} else if mode.ReplicatedJob != nil {
		n = mode.ReplicatedJob.MaxConcurrent
	}
	return int(min(*cmp.Or(n, new(uint64(1))), 1<<20))
}

// copyOf returns a spec that shares nothing with the first.
func copyOf(spec swarm.ServiceSpec) (other swarm.ServiceSpec) {
	text, _ := json.Marshal(spec) // it is made to go over the wire
	_ = json.Unmarshal(text, &other)
	if other.TaskTemplate.Placement == nil {
		other.TaskTemplate.Placement = &swarm.Placement{}
	}
	return other
}
