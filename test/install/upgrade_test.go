package install

import (
	"bytes"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/holdfast/holdfast/internal/testbed"
)

// twoKeepers is a project with a volume in the shared keeper, and one in a keeper of its own.
func twoKeepers(e *testbed.Engine) *testbed.Project {
	p := e.Project("shop")
	p.Write("disk/.keep", "")
	p.Write("compose.yaml", `
		services:
		  app: {image: localhost/busybox, network_mode: none, restart: always, volumes: [data:/data, media:/media]}
		  bystander: {image: localhost/busybox, network_mode: none, restart: always, volumes: [./files:/files]}
		volumes:
		  data: {}
		  media: {driver_opts: {type: none, o: bind, device: "`+p.Path("disk")+`"}}`)
	return p
}

// wantAlwaysHeld replays the engine's events: from the start, a running container had each volume.
func wantAlwaysHeld(t *testing.T, p *testbed.Project, since time.Time, volumes ...string) {
	t.Helper()
	events := p.Docker("events", "--since", since.Format(time.RFC3339Nano), "--until", time.Now().Format(time.RFC3339Nano),
		"--filter", "type=container", "--format", "{{.Action}} {{.Actor.Attributes.name}}").Text()
	lines := strings.Split(events, "\n")
	for _, volume := range volumes {
		successor := p.Docker("ps", "--filter", "name=holdfast-keeper-", "--filter", "volume="+volume, "--format", "{{.Names}}").Text()
		started := slices.Index(lines, "start "+successor)
		ended := slices.IndexFunc(lines, func(line string) bool {
			return strings.HasPrefix(line, "kill holdfast-keeper-") || strings.HasPrefix(line, "die holdfast-keeper-")
		})
		if started < 0 || ended < started {
			t.Errorf("%q did not run before an old keeper of %s ended:\n%s", successor, volume, events)
		}
	}
}

func TestUpgradeNeverUnpinsAndRestartsNothing(t *testing.T) {
	p := twoKeepers(testbed.Borrow(t))
	later, _ := release(t, "2")
	p.Holdfast("up").OK()
	data, media, files := p.PutToken("app", "/data"), p.PutToken("app", "/media"), p.PutToken("bystander", "/files")
	// With app gone, only the keepers hold its volumes.
	p.Compose("rm", "--stop", "--force", "app").OK()
	old, bystander := keepers(p), p.Container("bystander")
	running := func() string {
		return p.Docker("inspect", "-f", "{{.State.Running}} {{.State.StartedAt}}", bystander).Text()
	}
	before, since := running(), time.Now()

	thief := p.Start("sh", "-c", `until [ -e stop ]; do docker volume rm shop_data shop_media 2>/dev/null; docker volume prune -f >/dev/null; echo >>tries; done`)
	p.Run(later, "up", "bystander").OK()
	p.Write("stop", "")
	thief.Wait().Prints("")
	t.Logf("%d rounds of volume rm and prune", len(p.Read("tries")))

	wantAlwaysHeld(t, p, since, "shop_data", "shop_media")
	if now := keepers(p); len(now) != len(old) || slices.ContainsFunc(now, func(name string) bool { return slices.Contains(old, name) }) {
		t.Errorf("keepers were %v, and are %v", old, now)
	}
	if after := running(); after != before {
		t.Errorf("a running container was %q, and is %q", before, after)
	}
	if !bytes.Equal(read(t, filepath.Join(p.Engine.VolumeDir("holdfast-guard-shop"), "guard")), read(t, later+"-agent")) {
		t.Error("the guard is not the new agent")
	}

	// The old version's container starts under the new guard, which still refuses other storage.
	p.Docker("restart", "-t", "0", bystander).OK()
	p.WantToken("bystander", "/files", files)
	p.Docker("kill", bystander).OK()
	p.Docker("update", "--restart", "no", bystander).OK()
	testbed.Must(t, os.Rename(p.Path("files"), p.Path("away")))
	p.Docker("start", "--attach", bystander).Exits(78, "refusing to start")
	testbed.Must(t, os.Remove(p.Path("files")))
	testbed.Must(t, os.Rename(p.Path("away"), p.Path("files")))

	p.Run(later, "up", "app").OK()
	p.WantToken("app", "/data", data)
	p.WantToken("app", "/media", media)
}

func TestOldKeeperStaysIfItsSuccessorCannotStart(t *testing.T) {
	p := twoKeepers(testbed.Borrow(t))
	later, _ := release(t, "2")
	holder := func() string {
		return p.Docker("ps", "--filter", "name=holdfast-keeper-", "--filter", "volume=shop_media", "--format", "{{.Names}}").Text()
	}
	p.Run(later, "up").OK()
	successor := holder()
	p.Holdfast("up").OK()
	old := holder()

	// As when a prune takes the new keeper between its creation and its start.
	p.Docker("create", "--name", successor, "--network", "none", "--entrypoint", "/missing", testbed.Busybox).OK()
	p.Run(later, "up").OK()
	if got := holder(); got != old {
		t.Fatalf("the volume's running keeper is %q, want %q", got, old)
	}
	p.Docker("rm", successor).OK()
	p.Run(later, "up").OK()
	if got := holder(); got != successor {
		t.Errorf("the volume's running keeper is %q, want %q", got, successor)
	}
}

func TestUpgradeUnderPruneSurvivesAReboot(t *testing.T) {
	p := twoKeepers(testbed.NewEngine(t))
	later, _ := release(t, "2")
	p.Holdfast("up").OK()
	data, media, app := p.PutToken("app", "/data"), p.PutToken("app", "/media"), p.Container("app")

	// A prune may take a helper that has not started yet, and so fail the command. It may not unpin.
	pruner := p.Start("sh", "-c", `until [ -e stop ]; do docker system prune --all --force --volumes; sleep 0.7; done >/dev/null`)
	for round := range 6 {
		p.Run([]string{later, testbed.Path(t, "bin/holdfast")}[round%2], "up")
		for _, volume := range []string{"shop_data", "shop_media"} {
			p.Docker("ps", "--filter", "volume="+volume, "--format", "{{.Names}}").OK("holdfast-keeper-")
		}
	}
	p.Write("stop", "")
	pruner.Wait()
	p.Run(later, "up").OK()

	p.Engine.Restart()
	testbed.Eventually(t, "the services and the keepers", func() bool { return len(p.Docker("ps", "-q").Fields()) == 4 })
	if p.Container("app") != app {
		t.Error("the upgrade replaced a container")
	}
	p.WantToken("app", "/data", data)
	p.WantToken("app", "/media", media)
	p.Run(later, "status").OK().Omits("unpinned")
}
