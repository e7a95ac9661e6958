package fsys

import (
	"slices"

	"github.com/holdfast/holdfast/internal/archive/crew"
	"github.com/holdfast/holdfast/internal/repo/format"
)

// Item is an entry of a directory.
type Item struct {
	Name string
	Stat Stat
}

// List describes a newly opened directory's entries, sorted by name. It leaves out those in skip,
// those that vanish meanwhile, and sockets, which mean nothing without their process.
func (f *File) List(c *crew.Crew, skip *PathSet) ([]Item, error) {
	const run = 512
	names, err := f.Names(skip)
	if err != nil {
		return nil, err
	}
	items := make([]Item, len(names))
	err = c.Range((len(names)+run-1)/run, func(n int) error {
		for i := n * run; i < min(len(names), (n+1)*run); i++ {
			if err := f.Lstat(names[i], &items[i].Stat); err != nil && !Gone(err) {
				return err
			} else if err == nil && TypeOf(&items[i].Stat) != format.Socket {
				items[i].Name = names[i]
			}
		}
		return nil
	})
	for i := range items {
		if items[i].Name == "" {
			return slices.DeleteFunc(items, func(it Item) bool { return it.Name == "" }), err
		}
	}
	return items, err
}
