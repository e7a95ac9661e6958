package main

import (
	"fmt"
	"strings"

	"github.com/holdfast/holdfast/bench/internal/measure"
	"github.com/holdfast/holdfast/internal/testbed"
)

// commands measures the commands that find nothing to do, and the guard.
func (r *rig) commands() {
	const slowdown, guardMillis = 4, 10
	verbs := []string{"plan", "status", "up"}
	measure.Header("Milliseconds, and the ratio to Compose", "Compose's no-op `up`", "`plan`", "`status`", "no-op `up`", "guard", "processes it leaves")
	for _, bind := range []bool{false, true} {
		limits := []float64{slowdown, slowdown, slowdown}
		for _, services := range []int{1, r.services} {
			p, name := r.manyServices(services, bind)
			times := make([]measure.Series, len(verbs)+1)
			for round := range r.roundsOr(9) {
				for i := range measure.Turns(round, len(times)) {
					if i == len(verbs) {
						times[i] = append(times[i], 1000*seconds(p.Compose("up", "--detach").Omits("Recreate")))
					} else {
						times[i] = append(times[i], 1000*r.holdfast(p, verbs[i]))
					}
				}
			}
			cells := []string{name, times[len(verbs)].Format("%.0f")}
			for i := range verbs {
				ratio := times[i].Over(times[len(verbs)])
				cells = append(cells, times[i].Format("%.0f: ")+measure.AtMost(ratio, limits[i]))
				limits[i] = min(limits[i], ratio) // the large project may do no worse
			}
			measure.Row(append(cells, measure.AtMost(r.guardCost(p), guardMillis), fmt.Sprint(guardsLeft(p)))...)
			r.discard(p)
		}
	}
}

// manyServices deploys services with a named volume each. With bind set, the first has a bind too.
func (r *rig) manyServices(n int, bind bool) (p *testbed.Project, name string) {
	p, name = r.project(), fmt.Sprintf("%d × service and volume", n)
	var services, volumes strings.Builder
	for i := range n {
		mounts := fmt.Sprintf("v%d:/data", i)
		if bind && i == 0 {
			p.Write("uploads/file", "text")
			mounts, name = mounts+", ./uploads:/uploads", name+", and a bind"
		}
		fmt.Fprintf(&services, "  s%d: {image: %s, network_mode: none, volumes: [%s]}\n", i, testbed.Busybox, mounts)
		fmt.Fprintf(&volumes, "  v%d: {}\n", i)
	}
	p.Write("compose.yaml", "services:\n"+services.String()+"volumes:\n"+volumes.String())
	r.holdfast(p, "up", "--new")
	return p, name
}

// guardCost returns the milliseconds that a container's entrypoint adds to a
// program. It runs many in one container, since a start varies by more than that.
func (r *rig) guardCost(p *testbed.Project) float64 {
	const starts = 100
	id := p.Container("s0")
	entrypoint := p.Docker("inspect", "--format", `{{join .Config.Entrypoint " "}}`, id).Text()
	if entrypoint == "" {
		r.t.Fatalf("the service has no guard")
	}
	var millis [2]measure.Series
	for round := range 3 {
		for i := range measure.Turns(round, len(millis)) {
			loop := fmt.Sprintf("for _ in $(seq %d); do %s /bin/env true; done", starts, []string{entrypoint, ""}[i])
			millis[i] = append(millis[i], 1000*seconds(p.Docker("exec", id, "sh", "-ec", loop))/starts)
		}
	}
	return millis[0].Minus(millis[1]).Median()
}

func guardsLeft(p *testbed.Project) int {
	return strings.Count(p.Docker("top", p.Container("s0")).Text(), "holdfast")
}
