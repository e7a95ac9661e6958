package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/holdfast/holdfast/bench/internal/measure"
	"github.com/holdfast/holdfast/store"
)

// aged is a folder with some number of records, that has given out as many fences.
type aged struct {
	*store.Dir
	record *store.Record[blob]
	value  blob
	fence  store.Fence
}

var calls = []struct {
	name string
	// lists is set if its job is to look at the whole folder.
	lists bool
	do    func(context.Context, *aged) error
}{
	{"open", false, func(_ context.Context, a *aged) error {
		dir, err := store.Open(a.Path())
		if err != nil {
			return err
		}
		return dir.Close()
	}},
	{"load", false, func(_ context.Context, a *aged) error { _, err := a.record.Load(); return err }},
	{"swap", false, func(ctx context.Context, a *aged) error { return a.record.Swap(ctx, a.value, a.value) }},
	{"next fence", true, func(ctx context.Context, a *aged) (err error) { a.fence, err = a.Fences().Next(ctx); return err }},
	{"fenced swap", false, func(ctx context.Context, a *aged) error { return a.record.Fenced(a.fence).Swap(ctx, a.value, a.value) }},
	{"list", true, func(_ context.Context, a *aged) error { _, err := a.List(""); return err }},
	{"settle", true, func(ctx context.Context, a *aged) error { return a.Settle(ctx) }},
}

func (a *aged) fill(ctx context.Context, n int) (err error) {
	codec := store.NewCodec[blob]("bench", 1)
	for i := 0; i < n && err == nil; i++ {
		a.fence, err = a.Fences().Next(ctx)
	}
	for i := 0; i < n && err == nil; i++ {
		a.record = store.NewRecord(a.Dir, recordName(i), codec)
		err = a.record.Fenced(a.fence).Create(ctx, a.value)
	}
	return err
}

// growth times store's calls in folders of 1, 100 and 1,000 records.
func growth(s settings) (err error) {
	ctx := context.Background()
	root, err := os.MkdirTemp(s.parent, "records")
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(root)) }()
	titles := []string{"Microseconds, by records and fences"}
	var folders []*aged
	for _, n := range []int{1, 100, 1000} {
		dir, err := store.Create(filepath.Join(root, fmt.Sprint(n)))
		if err != nil {
			return err
		}
		defer dir.Close()
		a := &aged{Dir: dir, value: blob{randomBytes(1 << 10)}}
		if err := a.fill(ctx, n); err != nil {
			return err
		}
		titles, folders = append(titles, fmt.Sprint(n)), append(folders, a)
	}
	measure.Header(append(titles, "last step", "the job's")...)
	for _, call := range calls {
		micros := make([]measure.Series, len(folders))
		for round := range s.rounds {
			for i := range measure.Turns(round, len(folders)) {
				began := time.Now()
				if err := call.do(ctx, folders[i]); err != nil {
					return fmt.Errorf("%s: %w", call.name, err)
				}
				micros[i] = append(micros[i], time.Since(began).Seconds()*1e6)
			}
		}
		job := "1"
		if call.lists {
			job = "10"
		}
		measure.Row(call.name, micros[0].Format("%.0f"), micros[1].Format("%.0f"), micros[2].Format("%.0f"), fmt.Sprintf("%.1f", micros[2].Over(micros[1])), job)
	}
	return nil
}
