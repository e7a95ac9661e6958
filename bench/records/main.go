// Command records measures package store beside the bare system calls and bbolt.
package main

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/holdfast/holdfast/bench/internal/measure"
)

// workload is one row of the table. Each writer has a record of its own.
type workload struct {
	name    string
	size    int
	writers int
	load    bool
	rows    bool    // store's value is a list of structs, not one byte string
	target  float64 // the least wanted ratio of store to the checked calls
}

var workloads = []workload{
	{name: "swap 1 KB", size: 1 << 10, writers: 1, target: 0.9},
	{name: "swap 1 KB, 16 writers", size: 1 << 10, writers: 16, target: 0.9},
	{name: "swap 1 MB", size: 1 << 20, writers: 1, target: 0.9},
	{name: "load 1 KB", size: 1 << 10, writers: 1, load: true, target: 0.5},
	{name: "load 1 MB", size: 1 << 20, writers: 1, load: true, target: 0.5},
	{name: "swap 1 KB of structs", size: 1 << 10, writers: 1, rows: true},
	{name: "swap 1 MB of structs", size: 1 << 20, writers: 1, rows: true},
	{name: "load 1 KB of structs", size: 1 << 10, writers: 1, rows: true, load: true},
	{name: "load 1 MB of structs", size: 1 << 20, writers: 1, rows: true, load: true},
}

type settings struct {
	parent string
	only   string
	rounds int
	turn   time.Duration
}

func main() {
	var s settings
	flag.StringVar(&s.parent, "dir", os.TempDir(), "a folder on the disk to measure")
	flag.IntVar(&s.rounds, "rounds", 101, "turns that each contender takes")
	flag.DurationVar(&s.turn, "turn", 10*time.Millisecond, "length of a turn")
	flag.StringVar(&s.only, "only", "", "measure only the rows whose name contains this; or growth, for the second table")
	flag.Parse()
	if s.rounds < 1 || s.turn <= 0 || flag.NArg() > 0 {
		flag.Usage()
		os.Exit(2)
	}
	if err := run(s); err != nil {
		fmt.Fprintln(os.Stderr, "records:", err)
		os.Exit(1)
	}
}

func run(s settings) error {
	if s.only == "growth" {
		return growth(s)
	}
	measure.Header("Operations a second", "bare", "checked", "bbolt", "store", "store/bare", "store/bbolt", "store/checked")
	for _, w := range workloads {
		if !strings.Contains(w.name, s.only) {
			continue
		}
		rates, err := race(s, w)
		if err != nil {
			return fmt.Errorf("%s: %w", w.name, err)
		}
		printRow(w, rates)
	}
	fmt.Println("\nbare: write, sync, rename, sync, read back; or read. checked: the same with a lock, a compare and SHA-256.")
	fmt.Println("Only store encodes and validates; the others move the same number of opaque bytes.")
	if s.only == "" {
		return growth(s)
	}
	return nil
}

func printRow(w workload, rates []measure.Series) {
	bare, checked, bolt, store := rates[0], rates[1], rates[2], rates[3]
	verdict := fmt.Sprintf("%.2f", store.Over(checked))
	if w.target > 0 {
		verdict = measure.AtLeast(store.Over(checked), w.target)
	}
	measure.Row(w.name, bare.Format("%.0f"), checked.Format("%.0f"), bolt.Format("%.0f"), store.Format("%.0f"),
		fmt.Sprintf("%.2f", store.Over(bare)), fmt.Sprintf("%.2f", store.Over(bolt)), verdict)
}

// race returns each contender's rate in each round.
func race(s settings, w workload) (rates []measure.Series, err error) {
	root, err := os.MkdirTemp(s.parent, "records")
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(root)) }()

	var contenders []contender
	for i, open := range []func(string, workload) (contender, error){openBare, openChecked, openBolt, openStore} {
		path := filepath.Join(root, fmt.Sprint(i))
		if err := os.Mkdir(path, 0o700); err != nil {
			return nil, err
		}
		c, openErr := open(path, w)
		if openErr != nil {
			return nil, openErr
		}
		defer func() { err = errors.Join(err, c.Close()) }()
		contenders = append(contenders, c)
	}

	rates = make([]measure.Series, len(contenders))
	for round := range s.rounds {
		for i := range measure.Turns(round, len(contenders)) {
			rate, err := takeTurn(contenders[i], w, s.turn)
			if err != nil {
				return nil, err
			}
			rates[i] = append(rates[i], rate)
		}
	}
	return rates, nil
}

func takeTurn(c contender, w workload, length time.Duration) (float64, error) {
	operate := c.swap
	if w.load {
		operate = c.load
	}
	var group errgroup.Group
	counts := make([]int, w.writers)
	start := time.Now()
	for writer := range counts {
		group.Go(func() error {
			for counts[writer] == 0 || time.Since(start) < length {
				if err := operate(writer); err != nil {
					return err
				}
				counts[writer]++
			}
			return nil
		})
	}
	err := group.Wait()
	total := 0
	for _, n := range counts {
		total += n
	}
	return float64(total) / time.Since(start).Seconds(), err
}
