package deploy

import (
	"fmt"
	"os"
	"strconv"
	"strings"
	"testing"

	"github.com/holdfast/holdfast/internal/facts"
	"github.com/holdfast/holdfast/internal/fault"
	"github.com/holdfast/holdfast/internal/testbed"
)

// PostgreSQL's volume is the one that its image declares, which Compose forgets most easily.
const databases = `
	services:
	  db:
	    image: localhost/db
	    network_mode: none
	    restart: unless-stopped
	    environment: {POSTGRES_PASSWORD: example}
	    healthcheck: {test: [CMD, pg_isready, -h, 127.0.0.1], interval: 200ms, retries: 600}
	  app:
	    image: localhost/app
	    network_mode: none
	    restart: unless-stopped
	    volumes: [carts:/data]
	volumes: {carts: {}}`

func TestCommittedRowsSurviveEachAct(t *testing.T) {
	t.Parallel()
	e := testbed.NewEngine(t)
	p := e.Project("shop")
	p.Write("compose.yaml", databases)
	release := func(version string) {
		e.Load(testbed.Postgres, testbed.SQLite)
		e.Derive("localhost/db", "FROM "+testbed.Postgres, "ENV VERSION="+version)
		e.Derive("localhost/app", "FROM "+testbed.SQLite, "ENV VERSION="+version)
	}
	up := func(args ...string) { p.Holdfast(append([]string{"up"}, args...)...).OK() }
	acts := []struct {
		name     string
		do       func()
		replaces bool
	}{
		{"the first deploy", func() { release("1"); up() }, true},
		{"a new image", func() { release("2"); up(); p.Sh("db", "echo $VERSION").Prints("2") }, true},
		{"--force-recreate", func() { up("--force-recreate") }, true},
		{"down and up", func() { p.Holdfast("down").OK(); up() }, true},
		{"docker rm -f", func() { p.Docker("rm", "-fv", "shop-db-1", "shop-app-1").OK(); up() }, true},
		{"plain down -v", func() { p.Compose("down", "-v").OK(); up() }, true},
		{"a prune while down", func() {
			p.Holdfast("down").OK()
			prune(p, "system", "prune", "-a", "--volumes")
			release("3")
			up()
		}, true},
		{"an engine restart", func() { e.Restart() }, false},
	}
	for i, act := range acts {
		before := containerIDs(p)
		act.do()
		for line := range strings.SplitSeq(containerIDs(p), "\n") {
			if strings.Contains(before, line) == act.replaces {
				t.Fatalf("after %s there is container %s; before there were:\n%s", act.name, line, before)
			}
		}
		// Each act must keep the rows that were committed before each earlier one.
		sql := fmt.Sprintf("create table if not exists acts (n int); insert into acts values (%d); select sum(n) from acts", 1<<i)
		want := strconv.Itoa(2<<i - 1)
		equal(t, "PostgreSQL after "+act.name, p.Postgres("db", sql), want)
		equal(t, "SQLite after "+act.name, p.SQLite("app", "/data/shop.db", sql), want)
	}
	p.Report(0, "status")
}

func TestRacingFirstDeploysMakeOneVolumeAndOneEnrollment(t *testing.T) {
	p := testbed.ParallelProject(t, "shop", oneVolume)
	var racers []*testbed.Process
	for range 16 {
		racers = append(racers, p.StartHoldfast("up", "--verbose", "--lock-timeout", "10m"))
	}
	var said string
	for _, racer := range racers {
		said += racer.Wait().OK().Stderr
	}
	for _, step := range []string{"pending", "volume-created", "enrolled", "committed"} {
		if n := strings.Count(said, " "+step+"\n"); n != 1 {
			t.Errorf("the step %q was reached %d times", step, n)
		}
	}
	equal(t, "volumes", appVolumes(p), "shop_data")
	if r := p.Report(0, "status"); r.Generation != 1 || len(r.Volumes) != 1 || r.Volumes[0].State != "ok" {
		t.Errorf("status: %+v", r)
	}
	if all := p.Docker("ps", "-aq").Fields(); len(all) != 2 {
		t.Errorf("there are %d containers; want the app and its keeper", len(all))
	}
	if agents := p.Docker("images", "-aq", "--filter", "label="+facts.LabelRole).Fields(); len(agents) != 1 {
		t.Errorf("there are %d images of the agent", len(agents))
	}
}

func TestKeeperPinsVolumesWhileTheAppIsDown(t *testing.T) {
	p := testbed.ParallelProject(t, "shop", oneVolume)
	p.Holdfast("up").OK()
	token := p.PutToken("app", "/data")
	p.Holdfast("down").OK()
	p.Docker("volume", "rm", "--force", "shop_data").Exits(1, "in use")
	prune(p, "container", "prune")
	prune(p, "volume", "prune")
	p.Compose("down", "-v", "--remove-orphans").OK()
	equal(t, "volumes", appVolumes(p), "shop_data")

	p.Docker(append([]string{"rm", "-fv"}, p.Docker("ps", "-aq").Fields()...)...).OK()
	untouched(t, p, func() { equal(t, "state without a keeper", p.Report(0, "status").Volumes[0].State, "unpinned") })
	p.Holdfast("up").OK()
	p.WantToken("app", "/data", token)
	equal(t, "state", p.Report(0, "status").Volumes[0].State, "ok")
}

func TestOneAbsentDiskUnpinsNothing(t *testing.T) {
	t.Parallel()
	p := testbed.NewEngine(t).Project("shop")
	p.Write("disk/media/.keep", "")
	p.Write("compose.yaml", `
		services:
		  app: {image: localhost/busybox, network_mode: none, volumes: [data:/data, media:/media]}
		volumes:
		  data: {}
		  media: {driver_opts: {type: none, o: bind, device: "`+p.Path("disk/media")+`"}}`)
	p.Holdfast("up").OK()
	data, media := p.PutToken("app", "/data"), p.PutToken("app", "/media")
	p.Holdfast("down").OK()
	rename := func(from, to string) {
		if err := os.Rename(p.Path(from), p.Path(to)); err != nil {
			t.Fatal(err)
		}
	}
	p.Engine.Restart(func() { rename("disk", "unplugged") })
	testbed.Eventually(t, "the keeper", func() bool { return len(keepers(p, "--filter", "volume=shop_data")) == 1 })
	prune(p, "system", "prune", "--volumes")
	p.Docker("volume", "rm", "shop_data").Exits(1, "in use")
	refusal(t, p, fault.Unreachable, "shop_media", "up")
	equal(t, "containers", containerIDs(p), "")

	rename("unplugged", "disk")
	p.Holdfast("up").OK()
	if len(keepers(p, "--filter", "volume=shop_media")) != 1 {
		t.Error("the disk is back, and its volume has no keeper")
	}
	p.WantToken("app", "/data", data)
	p.WantToken("app", "/media", media)
}
