package compile

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"path"
	"reflect"
	"slices"
	"strings"

	"github.com/compose-spec/compose-go/v2/types"

	"github.com/holdfast/holdfast/internal/plan"
)

const extension = "x-holdfast"

// choice is x-holdfast on a volume, or on a mount in the long syntax.
type choice struct {
	Class  plan.Class `json:"class"`
	Shared bool       `json:"shared"`
	// Storage is "shared" if every node of a swarm reaches the same files.
	Storage string `json:"storage"`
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
	for key := range extensions {
		if key != extension && resembles(key, extension) {
			return value, fmt.Errorf("%s is not known; is it meant to be %s?", key, extension)
		}
	}
	text, err := json.Marshal(extensions[extension])
	var given map[string]any
	if err == nil {
		err = cmp.Or(json.Unmarshal(text, &value), json.Unmarshal(text, &given))
	}
	for _, key := range slices.Sorted(maps.Keys(given)) {
		if err == nil && !slices.Contains(keysOf[T](), key) { // the decoder would take any case
			err = fmt.Errorf("unknown key %q", key)
		}
	}
	if err != nil {
		return value, fmt.Errorf("%s takes class, shared and storage on a volume or mount, and lists of paths under data, source, bulk and ephemeral on a service: %w", extension, err)
	}
	return value, nil
}

// keysOf lists a choice's keys. docs/x-holdfast.schema.json must have the same.
func keysOf[T choice | serviceChoice]() (keys []string) {
	for field := range reflect.TypeFor[T]().Fields() {
		keys = append(keys, field.Tag.Get("json"))
	}
	return keys
}

// resembles reports whether text has the letters of word, in any order or case,
// with at most one added and one left out.
func resembles(text, word string) bool {
	left, added := []rune(word), 0
	for _, letter := range strings.ToLower(text) {
		if i := slices.Index(left, letter); i >= 0 {
			left = slices.Delete(left, i, i+1)
		} else {
			added++
		}
	}
	return len(left) <= 1 && added <= 1
}

// checkPlacement rejects choices in places where they would not be read.
func (c *compiler) checkPlacement() error {
	places := map[string]types.Extensions{"at the top of the file": c.Project.Extensions}
	for key, secret := range c.Project.Secrets {
		places["on secrets."+key] = secret.Extensions
	}
	for key, config := range c.Project.Configs {
		places["on configs."+key] = config.Extensions
	}
	for name, service := range c.Project.AllServices() {
		for _, m := range service.Volumes {
			if m.Bind != nil {
				places[fmt.Sprintf("under bind: of %s in service %s", m.Target, name)] = m.Bind.Extensions
			}
			if m.Volume != nil {
				places[fmt.Sprintf("under volume: of %s in service %s", m.Target, name)] = m.Volume.Extensions
			}
		}
	}
	for _, place := range slices.Sorted(maps.Keys(places)) {
		if _, misplaced := places[place][extension]; misplaced {
			return fmt.Errorf("%s belongs on a service, a mount or a volume, not %s", extension, place)
		}
	}
	return nil
}

func decodeChoice(extensions types.Extensions) (choice, error) {
	c, err := decode[choice](extensions)
	if err == nil && c.Class != "" && !c.Class.Durable() && c.Class != plan.Ephemeral {
		err = fmt.Errorf("%s: class is %q, and must be data, source, bulk or ephemeral", extension, c.Class)
	} else if err == nil && c.Storage != "" && c.Storage != "shared" && c.Storage != "local" {
		err = fmt.Errorf("%s: storage is %q, and must be shared or local", extension, c.Storage)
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
	for _, class := range slices.Sorted(maps.Keys(byClass)) {
		for _, p := range byClass[class] {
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
	if err := c.checkPlacement(); err != nil {
		return err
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
