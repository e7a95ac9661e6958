package model

import (
	"context"
	"errors"

	"github.com/holdfast/holdfast/internal/enroll"
	"github.com/holdfast/holdfast/internal/facts"
	"github.com/holdfast/holdfast/internal/plan"
	"github.com/holdfast/holdfast/model/sim"
)

// command is a name in names.h.
type command string

const (
	up    command = "C_UP"
	adopt command = "C_ADOPT"
	down  command = "C_DOWN"
)

// The steps of a command that are not the machine's.
const (
	read      sim.Call = "read"
	decide    sim.Call = "decide"
	closeGate sim.Call = "close"
	list      sim.Call = "list"
)

var (
	data       = plan.Volume{Source: plan.Named("shop_data"), Key: "data", Origin: plan.Derived, Class: plan.Data}
	errRefused = errors.New("refused")
)

// run drives the machine as a command does, up to the publication of its plan.
func (c command) run(ctx context.Context, host *sim.Host, client *sim.Client, machine enroll.Machine) error {
	var record *enroll.Record
	if err := client.Around(read, func() error { record = host.Record(data.Source); return nil }); err != nil {
		return err
	}
	if record != nil {
		if err := machine.Recover(ctx, []enroll.Record{*record}); err != nil {
			return err
		}
	}
	err := client.Around(decide, func() error {
		record = host.Record(data.Source)
		return c.permitted(record, host.Sight(data.Source))
	})
	switch {
	case err != nil || c == up && record.Live():
		return err
	case c != down:
		return machine.Enroll(ctx, []enroll.Request{{Volume: data, Previous: record, AsFound: c == adopt}})
	}
	if err := client.Around(list, func() error { return nil }); err != nil {
		return err
	}
	if err := client.Around(closeGate, client.Current); err != nil {
		return err
	}
	if err := machine.Condemn(ctx, *record); err != nil {
		return err
	}
	return machine.Recover(ctx, []enroll.Record{host.Records[data.Source]})
}

func (c command) permitted(record *enroll.Record, seen enroll.Sighting) error {
	intact := record.Live() && record.Is(seen)
	if c == up && (intact || !record.Live() && seen.Presence == facts.Absent) ||
		c == adopt && !intact && seen.Presence == facts.Present ||
		c == down && record.Live() {
		return nil
	}
	return errRefused
}
