// Command stack measures Holdfast on a swarm of three private engines, beside `docker stack deploy`.
// It needs root, and `make build`.
package main

import (
	"flag"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/holdfast/holdfast/bench/internal/measure"
	"github.com/holdfast/holdfast/internal/testbed"
)

func main() {
	services := flag.Int("services", 12, "services and volumes in the large stack")
	rounds := flag.Int("rounds", 3, "turns that each contender takes")
	flag.Parse()
	if *services < 2 || *rounds < 1 || flag.NArg() > 0 {
		flag.Usage()
		os.Exit(2)
	}
	err := testbed.Run(func(t testbed.T) {
		swarm := testbed.NewSwarm(t)
		for _, node := range swarm.Nodes {
			node.Load(testbed.Busybox)
		}
		measure.Header("Milliseconds, and the ratio to `docker stack deploy`", "its no-op", "`plan`", "`status`", "no-op `stack up`", "its downtime", "downtime", "`snapshot`")
		for _, n := range []int{1, *services} {
			compare(swarm, n, *rounds)
		}
	})
	if err != nil {
		fmt.Fprintln(os.Stderr, "stack:", err)
		os.Exit(1)
	}
}

// contender is a stack of services with a volume each, and the command that deploys it.
type contender struct {
	*testbed.Project
	swarm    *testbed.Swarm
	name     string
	services int
	deploy   func() testbed.Result
	version  int
}

// write changes the first service, which is pinned so that plain Swarm keeps its volume too.
func (c *contender) write() {
	c.version++
	var services, volumes strings.Builder
	for i := range c.services {
		first := ""
		if i == 0 {
			first = fmt.Sprintf(`, environment: {V: "%d"}, deploy: {placement: {constraints: [node.hostname == node2]}}`, c.version)
		}
		fmt.Fprintf(&services, "  s%d: {image: %s, volumes: [data%[1]d:/data]%[3]s}\n", i, testbed.Busybox, first)
		fmt.Fprintf(&volumes, "  data%d: {}\n", i)
	}
	c.Write("compose.yaml", "services:\n"+services.String()+"volumes:\n"+volumes.String())
}

// downtime is from the end of the first service's container to the start of its successor.
func (c *contender) downtime() float64 {
	old := c.swarm.Task(c.name + "_s0")
	c.write()
	c.deploy().OK()
	next := old
	for next.Name == old.Name {
		next = c.swarm.Task(c.name + "_s0")
	}
	when := func(task testbed.Task, field string) time.Time {
		var at time.Time
		c.swarm.Node(task.Node).Docker("inspect", "--format", "{{json .State."+field+"}}", task.Name).OK().JSON(&at)
		return at
	}
	return millis(when(next, "StartedAt").Sub(when(old, "FinishedAt")))
}

func millis(d time.Duration) float64 { return float64(d) / float64(time.Millisecond) }

func compare(swarm *testbed.Swarm, services, rounds int) {
	plain := &contender{swarm: swarm, name: fmt.Sprint("plain", services), services: services}
	ours := &contender{swarm: swarm, name: fmt.Sprint("ours", services), services: services}
	plain.deploy = func() testbed.Result {
		return plain.Docker("stack", "deploy", "--compose-file", "compose.yaml", "--resolve-image", "never", plain.name)
	}
	ours.deploy = func() testbed.Result { return ours.Holdfast("stack", "up") }
	both := []*contender{plain, ours}
	for _, c := range both {
		c.Project = swarm.Project(c.name)
		c.write()
		c.deploy().OK()
	}
	verbs := []func() testbed.Result{
		plain.deploy, func() testbed.Result { return ours.Holdfast("plan") }, func() testbed.Result { return ours.Holdfast("status") }, ours.deploy,
	}
	times, downtimes := make([]measure.Series, len(verbs)), make([]measure.Series, len(both))
	var snapshots measure.Series
	for round := range rounds {
		for i := range measure.Turns(round, len(verbs)) {
			times[i] = append(times[i], millis(verbs[i]().OK().Took))
		}
		for i := range measure.Turns(round, len(both)) {
			downtimes[i] = append(downtimes[i], both[i].downtime())
		}
		snapshots = append(snapshots, millis(ours.Holdfast("snapshot").OK().Took))
	}
	cells := []string{fmt.Sprintf("%d × service and volume", services), times[0].Format("%.0f")}
	for _, series := range times[1:] {
		cells = append(cells, series.Format("%.0f: ")+measure.AtMost(series.Over(times[0]), 4))
	}
	measure.Row(slices.Concat(cells, []string{downtimes[0].Format("%.0f"), downtimes[1].Format("%.0f: ") + measure.AtMost(downtimes[1].Over(downtimes[0]), 1.5), snapshots.Format("%.0f")})...)
}
