package main

import (
	"fmt"
	"os"
	"time"

	"github.com/holdfast/holdfast/bench/internal/dataset"
	"github.com/holdfast/holdfast/bench/internal/measure"
	"github.com/holdfast/holdfast/internal/testbed"
)

// fileServer rewrites one of 64 files for each request.
const fileServer = `#!/bin/sh
trap 'exit 0' TERM
mkdir -p /www/cgi-bin
printf '#!/bin/sh\nhead -c 4000 /dev/urandom >/data/upload-$((RANDOM %% 64)) && echo && echo stored\n' >/www/cgi-bin/put
chmod +x /www/cgi-bin/put
httpd -f -p 5432 -h /www &
wait
`

// servedApp is an app on a set's data, with a port for its client.
type servedApp struct {
	app
	port int
}

// serve deploys an app with plain Compose.
func (r *rig) serve(set *dataset.Set, port int) servedApp {
	service := fmt.Sprintf("image: %s, volumes: [data:%s]", testbed.Postgres, dataset.PGData)
	if set.Load == "" {
		service = fmt.Sprintf("image: %s, volumes: [data:/data], tmpfs: [/www:exec], command: [sh, -c, '${SERVER}']", testbed.Busybox)
	}
	a := r.newApp(fmt.Sprintf("%s, ports: ['127.0.0.1:%d:5432']", service, port))
	a.Setenv("SERVER", fileServer)
	a.Compose("create").OK()
	set.Fill(a.volume)
	a.Compose("start").OK()
	return servedApp{a, port}
}

// downtime measures the longest wait of a client that writes all the time.
func (r *rig) downtime(set *dataset.Set) {
	scratch := r.folder()
	plain := r.serve(set, 7001)
	guarded := r.serve(set, 7002)
	guarded.Holdfast("adopt").OK()
	guarded.Holdfast("up").OK()
	backups := r.newRestic(plain.volume, scratch, false)
	r.rest()
	backups.save("first")
	r.holdfast(guarded.Project, "snapshot")

	var recreate, redeploy, snapshot, cold, backup measure.Series
	contenders := []struct {
		gaps *measure.Series
		app  servedApp
		act  func()
	}{
		{&recreate, plain, func() { plain.Compose("up", "--detach", "--force-recreate").OK() }},
		{&redeploy, guarded, func() { r.holdfast(guarded.Project, "up", "--force-recreate") }},
		{&snapshot, guarded, func() { r.holdfast(guarded.Project, "snapshot") }},
		{&cold, plain, func() {
			plain.Compose("stop").OK()
			backup = append(backup, 1000*backups.save("later"))
			plain.Compose("start").OK()
		}},
	}
	for round := range r.roundsOr(3) {
		for i := range measure.Turns(round, len(contenders)) {
			c := contenders[i]
			r.sync()
			gap := r.longestWait(c.app.port, set.Load, c.act)
			*c.gaps = append(*c.gaps, float64(gap)/float64(time.Millisecond))
		}
	}
	const whole, share = 1.5, 0.1
	row := func(name string, ours measure.Series, peer string, theirs measure.Series, target float64) {
		measure.Row(name, ours.Format("%.0f"), peer+theirs.Format(": %.0f"), measure.AtMost(ours.Over(theirs), target))
	}
	measure.Header(fmt.Sprintf("%s on %s, milliseconds of downtime", set.Name, r.fileSystem()), "Holdfast", "beside", "ratio")
	row("whole redeploy", redeploy, "plain Compose", recreate, whole)
	row("added by protection", redeploy.Minus(recreate), "restic backup", backup, share)
	row("snapshot", snapshot, "stop, restic backup, start", cold, share)
	r.discard(plain.Project, guarded.Project)
	r.check(os.RemoveAll(scratch))
}
