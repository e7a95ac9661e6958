package point

import (
	"slices"
	"strings"
)

// Origin says who pushed a snapshot to a destination, which may hold those of many.
type Origin struct {
	Project string `json:"project,omitempty"`
	// Host is the name of the engine's host.
	Host string `json:"host,omitempty"`
	// Vault names the project's repository there. One that is made anew has another name.
	Vault string `json:"origin,omitempty"`
}

// imageCopyTag lets restic, which selects by whole tags, list the saved images.
const imageCopyTag = "holdfast-image"

func (o *Origin) fields() map[string]*string {
	return map[string]*string{"project": &o.Project, "host": &o.Host, "origin": &o.Vault}
}

// OriginOf reads an origin from a snapshot's tags.
func OriginOf(tags []string) (o Origin) {
	fields := o.fields()
	for _, tag := range tags {
		if key, value, _ := strings.Cut(tag, "="); fields[key] != nil {
			*fields[key] = value
		}
	}
	return o
}

// Retag returns a snapshot's tags with this origin in place of their own. The zero Origin is none.
func (o Origin) Retag(tags []string) []string {
	fields := o.fields()
	tags = slices.DeleteFunc(slices.Clone(tags), func(tag string) bool {
		key, _, _ := strings.Cut(tag, "=")
		return fields[key] != nil || tag == imageCopyTag
	})
	if o == (Origin{}) {
		return tags
	} else if !slices.Contains(tags, pointTag) {
		tags = append(tags, imageCopyTag)
	}
	return append(tags, "project="+o.Project, "host="+o.Host, "origin="+o.Vault)
}

// ByVault parts the points by the vault that they came from, in the order of each one's first point.
func (c Catalog) ByVault() []Catalog {
	var parts []Catalog
	for _, p := range c.Points {
		i := slices.IndexFunc(parts, func(part Catalog) bool { return part.Points[0].Vault == p.Vault })
		if i < 0 {
			i, parts = len(parts), append(parts, Catalog{})
		}
		parts[i].Points = append(parts[i].Points, p)
	}
	return parts
}

// LastOfEachVolume returns, for each volume, the newest complete point that has files of it.
func (c Catalog) LastOfEachVolume() (ids []string) {
	seen := map[string]bool{}
	for _, p := range slices.Backward(c.Points) {
		for _, volume := range p.Filled {
			if !p.Incomplete && !seen[volume] {
				seen[volume], ids = true, append(ids, p.ID)
			}
		}
	}
	return ids
}
