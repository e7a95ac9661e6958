package engine

import (
	"strconv"
	"strings"
	"testing"

	"github.com/holdfast/holdfast/internal/testbed"
)

// pruneEverything runs every prune that takes volumes. Each gets an unprotected
// volume to take, as proof that it would have taken the others.
func pruneEverything(t *testing.T, p *testbed.Project) {
	t.Helper()
	prunes := [][]string{{"volume", "prune", "-f"}, {"system", "prune", "-af", "--volumes"}}
	// From API 1.42 a prune takes named volumes only when asked for all.
	minor, err := strconv.Atoi(strings.TrimPrefix(p.Docker("version", "-f", "{{.Server.APIVersion}}").Text(), "1."))
	if err != nil {
		t.Fatal(err)
	}
	if minor >= 42 {
		prunes = append(prunes, []string{"volume", "prune", "-af"})
	}
	for _, prune := range prunes {
		bait := p.Docker("volume", "create").Text()
		p.Docker(prune...).OK(bait)
	}
}

func TestSizeZeroVolumeIsNeverPruned(t *testing.T) {
	t.Parallel()
	p := testbed.NewEngine(t).Project("pin")
	p.Docker("volume", "create", "--opt", "size=0", "data").OK()
	// It is seeded as usual, and zero is no quota.
	run(p, "-v", "data:/data", seededImage(p), "sh", "-c", "head -c 4000000 /dev/zero >/data/big").OK()

	pruneEverything(t, p)
	p.Engine.Restart()
	// The second round prunes a volume that has been mounted since the restart.
	for range 2 {
		pruneEverything(t, p)
		p.Engine.Load(testbed.Tools)
		run(p, "-v", "data:/data", testbed.Tools, "sh", "-c", "cat /data/file; wc -c </data/big").Prints("seed\n4000000")
	}

	p.Docker("volume", "rm", "data").OK()
	p.Docker("volume", "ls", "-q").Prints("")
}

func TestRunningKeeperPinsAVolume(t *testing.T) {
	p := shell(t)
	p.Write("compose.yaml", `
		services:
		  app: {image: localhost/busybox, network_mode: none, volumes: [data:/data]}
		volumes: {data: {}}`)
	p.Compose("up", "-d").OK()
	token := p.PutToken("app", "/data")
	p.Docker("run", "-d", "--name", "keeper", "--network", "none", "-v", "pin_data:/kept:ro,nocopy", testbed.Busybox).OK()

	p.Compose("down", "-v", "--remove-orphans").OK()
	p.Docker("ps", "-a", "--format", "{{.Names}}").Prints("keeper")
	p.Docker("volume", "rm", "pin_data").Exits(1, "volume is in use")
	p.Docker("volume", "rm", "--force", "pin_data").Exits(1, "volume is in use")
	pruneEverything(t, p)

	p.Compose("up", "-d").OK()
	p.WantToken("app", "/data", token)
}

func TestStoppedKeeperIsPrunedWithItsVolume(t *testing.T) {
	p := shell(t)
	p.Docker("create", "-v", "/kept", testbed.Busybox).OK()
	volume := p.Docker("volume", "ls", "-q").Text()

	p.Docker("system", "prune", "-f", "--volumes").OK(volume)
	p.Docker("volume", "ls", "-q").Prints("")
}
