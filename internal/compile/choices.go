package compile

import (
	"bytes"
	"encoding/json"
	"fmt"
	"path"
	"slices"

	"github.com/compose-spec/compose-go/v2/types"

	"github.com/holdfast/holdfast/internal/plan"
)

const extension = "x-holdfast"

// choice is x-holdfast on a volume, or on a mount in the long syntax.
type choice struct {
	Class  plan.Class `json:"class"`
	Shared bool       `json:"shared"`
}

// serviceChoice is x-holdfast on a service: paths in its containers, by class.
type serviceChoice struct {
	Data      []string `json:"data"`
	Source    []string `json:"source"`
	Bulk      []string `json:"bulk"`
	Ephemeral []string `json:"ephemeral"`
}

// decode rejects unknown keys: a misspelt choice must not pass for none.
func decode[T choice | serviceChoice](extensions types.Extensions) (T, error) {
	var value T
	text, err := json.Marshal(extensions[extension])
	if err == nil {
		strict := json.NewDecoder(bytes.NewReader(text))
		strict.DisallowUnknownFields()
		err = strict.Decode(&value)
	}
	if err != nil {
		return value, fmt.Errorf("%s takes class and shared on a volume or mount, and lists of paths under data, source, bulk and ephemeral on a service: %w", extension, err)
	}
	return value, nil
}

func decodeChoice(extensions types.Extensions) (choice, error) {
	c, err := decode[choice](extensions)
	if err == nil && c.Class != "" && !c.Class.Durable() && c.Class != plan.Ephemeral {
		err = fmt.Errorf("%s: class is %q, and must be data, source, bulk or ephemeral", extension, c.Class)
	}
	return c, err
}

// pathChoices returns the class that a service chooses for each of its paths.
func pathChoices(config types.ServiceConfig) (map[string]plan.Class, error) {
	lists, err := decode[serviceChoice](config.Extensions)
	if err != nil {
		return nil, err
	}
	byClass := map[plan.Class][]string{plan.Data: lists.Data, plan.Code: lists.Source, plan.Bulk: lists.Bulk, plan.Ephemeral: lists.Ephemeral}
	for _, m := range config.Volumes {
		c, err := decodeChoice(m.Extensions)
		if err != nil {
			return nil, fmt.Errorf("mount at %s: %w", m.Target, err)
		} else if c.Class != "" {
			byClass[c.Class] = append(byClass[c.Class], m.Target)
		}
	}
	paths := map[string]plan.Class{}
	for class, list := range byClass {
		for _, p := range list {
			if other, taken := paths[path.Clean(p)]; !path.IsAbs(p) || taken && other != class {
				return nil, fmt.Errorf("%s: %q must be an absolute path in the container, with one class", extension, p)
			}
			paths[path.Clean(p)] = class
		}
	}
	return paths, nil
}

// readChoices goes through all services and profiles, since a source has one
// class whichever of them are deployed.
func (c *compiler) readChoices() error {
	if _, misplaced := c.Project.Extensions[extension]; misplaced {
		return fmt.Errorf("%s belongs on a service, a mount or a volume, not at the top of the file", extension)
	}
	for _, key := range c.Project.VolumeNames() {
		chosen, err := decodeChoice(c.Project.Volumes[key].Extensions)
		if err != nil {
			return fmt.Errorf("volumes.%s: %w", key, err)
		}
		c.choices[plan.Named(c.Project.Volumes[key].Name)] = chosen
	}
	all := c.Project.AllServices()
	for _, name := range c.plan.Known {
		if err := c.readServiceChoices(all[name]); err != nil {
			return fmt.Errorf("service %s: %w", name, err)
		}
	}
	return nil
}

func (c *compiler) readServiceChoices(config types.ServiceConfig) error {
	paths, err := pathChoices(config)
	if err != nil {
		return err
	}
	for _, m := range config.Volumes {
		if m.Source == "" || !slices.Contains([]string{types.VolumeTypeBind, types.VolumeTypeVolume}, m.Type) {
			continue
		}
		source := plan.Bound(path.Clean(m.Source))
		if m.Type == types.VolumeTypeVolume {
			source = plan.Named(c.Project.Volumes[m.Source].Name)
		}
		c.written[source] = c.written[source] || !m.ReadOnly
		merged, class := c.choices[source], paths[path.Clean(m.Target)]
		if class != "" && merged.Class != "" && class != merged.Class {
			return fmt.Errorf("%s makes %s both %s and %s", extension, source, merged.Class, class)
		} else if class != "" {
			merged.Class = class
		}
		own, _ := decodeChoice(m.Extensions) // pathChoices has checked it
		merged.Shared = merged.Shared || own.Shared
		c.choices[source] = merged
	}
	return nil
}
