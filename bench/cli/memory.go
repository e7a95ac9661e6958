package main

import (
	"crypto/rand"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"time"

	"github.com/holdfast/holdfast/bench/internal/measure"
)

// memory measures the agent's peak with very many files, and with one very large one.
func (r *rig) memory() {
	files, size := int(1e6*r.scale), int64(20e9*r.scale)
	measure.Header("Agent's peak resident memory, MiB", "first point", "later point", "rewind in place")
	r.memoryRow(fmt.Sprintf("%d files", files), func(dir string, every int) { r.writeFiles(dir, files, every) })
	r.memoryRow(fmt.Sprintf("one file of %.3g GB", float64(size)/1e9), func(dir string, every int) { r.writePages(dir, size, every) })
}

// memoryRow takes a function that writes one in every so many parts of the data anew.
func (r *rig) memoryRow(name string, write func(dir string, every int)) {
	const limit = 256
	a := r.idleApp()
	h, cells := r.newHoldfast(a), []string{name}
	watch := func(work func() float64) {
		peak := r.watchAgents()
		took := work()
		cells = append(cells, fmt.Sprintf("%s in %.1f s", measure.AtMost(peak(), limit), took))
	}
	write(a.volume, 1)
	r.rest()
	watch(func() float64 { return h.save("first") })
	write(a.volume, 100)
	r.rest()
	watch(func() float64 { return h.save("later") })
	watch(func() float64 { return h.rewind("first", "") })
	measure.Row(cells...)
	r.discard(a.Project)
}

func (r *rig) writeFiles(root string, files, every int) {
	const perFolder = 1000
	for i := 0; i < files; i += every {
		dir := filepath.Join(root, fmt.Sprint(i/perFolder))
		if i%perFolder == 0 {
			r.check(os.MkdirAll(dir, 0o755))
		}
		r.check(os.WriteFile(filepath.Join(dir, fmt.Sprint(i)), []byte(rand.Text()), 0o644))
	}
}

// writePages writes a file in which no two pages are alike. They compress well, which spares the disk.
func (r *rig) writePages(dir string, size int64, every int) {
	const page, noise = 8 << 10, 64
	file, err := os.OpenFile(filepath.Join(dir, "large"), os.O_WRONLY|os.O_CREATE, 0o644)
	r.check(err)
	block := make([]byte, 1<<20)
	for at := int64(0); at < size; at += int64(every * len(block)) {
		for i := 0; i < len(block); i += page {
			_, _ = rand.Read(block[i : i+noise])
		}
		_, err := file.WriteAt(block, at)
		r.check(err)
	}
	r.check(file.Close())
}

var highWater = regexp.MustCompile(`(?s)^Name:\tholdfast-agent\n.*\nVmHWM:\s+(\d+) kB`)

// watchAgents polls the kernel's high-water mark for the engine's agents, until it is asked for the highest.
func (r *rig) watchAgents() (peakMiB func() float64) {
	result := make(chan float64)
	go func() {
		for peak := 0.0; ; {
			tasks, _ := filepath.Glob(filepath.Join(r.engine.Dir, "run/containerd/*.task/*/*/init.pid"))
			for _, task := range tasks {
				pid, _ := os.ReadFile(task) // containers come and go
				status, _ := os.ReadFile(fmt.Sprintf("/proc/%s/status", pid))
				if found := highWater.FindSubmatch(status); found != nil {
					kib, _ := strconv.ParseFloat(string(found[1]), 64)
					peak = max(peak, kib/1024)
				}
			}
			select {
			case result <- peak:
				return
			case <-time.After(10 * time.Millisecond):
			}
		}
	}()
	return func() float64 {
		peak := <-result
		if peak == 0 {
			r.t.Fatalf("no agent was seen")
		}
		return peak
	}
}
