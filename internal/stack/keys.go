package stack

import (
	"context"
	"fmt"
	"slices"

	"github.com/holdfast/holdfast/internal/fault"
	"github.com/holdfast/holdfast/internal/history"
	"github.com/holdfast/holdfast/internal/point"
)

// currentKey returns the key for new generations. If the swarm has none, it gets this one with the next save.
func (c *command) currentKey(ctx context.Context) (point.StackKey, error) {
	keys, err := c.cluster.Keys(ctx)
	if err != nil {
		return point.StackKey{}, err
	} else if len(keys) > 0 {
		return keys[0], nil
	}
	if c.newKey == nil {
		c.newKey = new(point.NewStackKey())
	}
	return *c.newKey, nil
}

// saveKey comes before any part stores what the key opens.
func (c *command) saveKey(ctx context.Context) error {
	if c.newKey == nil {
		return nil
	} else if err := c.cluster.AddKey(ctx, *c.newKey); err != nil {
		return err
	}
	c.newKey = nil
	if slices.ContainsFunc(c.spots(), func(s *spot) bool { return c.standing(s).Book.Current() != nil }) {
		c.note("this swarm lacks the key to the stack's earlier settings; until a `holdfast pull` brings it, only `restore` goes back to before this deploy")
	}
	return nil
}

// pulling has a pull give the swarm the destination's keys.
func (c *command) pulling(what history.PullOptions) history.PullOptions {
	what.Learn = c.cluster.AddKey
	return what
}

func keyLost(p point.Point) error {
	return fault.Refuse(fault.Refusal{
		Code: fault.Missing, Subject: p.Short(), Cause: fmt.Sprintf("the settings in restore point %s are encrypted under a key that this swarm does not have", p.Short()),
		Expected: "a config named holdfast-key-…, as the swarm had then", Found: "none that fits",
		WaysOut: []fault.WayOut{
			fault.Run("To fetch the key from where the stack was pushed", "pull", "DEST"),
			fault.Run("To bring back the data alone", "restore", p.Short()),
		},
	})
}
