package install

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/holdfast/holdfast/internal/receipt"
	"github.com/holdfast/holdfast/internal/testbed"
)

func TestDockersFlagsChooseTheEngineAndHintsKeepIt(t *testing.T) {
	p := shop(testbed.Borrow(t))
	config := filepath.Join(p.Home, "other config")
	plugin := filepath.Join(config, "cli-plugins/docker-holdfast")
	testbed.Must(t, os.MkdirAll(filepath.Dir(plugin), 0o755))
	testbed.Must(t, os.Symlink(testbed.Path(t, "bin/holdfast"), plugin))
	// The environment names no engine that runs, so only the flags can lead to one.
	user := p.WithEnv("DOCKER_HOST", "unix://"+p.Path("no.sock"))
	docker := func(args ...string) testbed.Result {
		t.Helper()
		return user.Docker(append([]string{"--config", config}, args...)...)
	}
	docker("context", "create", "holdfast", "--docker", "host="+p.Engine.Host()).OK()

	docker("holdfast").OK("docker holdfast [command]")
	docker("help", "holdfast", "up").OK("docker holdfast up [SERVICE...]")
	docker("holdfast", "up", "--nonsense").Exits(2, "see `docker holdfast up --help`")
	docker("holdfast", "status").Exits(1, "no.sock")
	docker("--tls", "-H", p.Engine.Host(), "holdfast", "status").Exits(2, "--tls does not reach Holdfast")
	user.Run(plugin, "__complete", "holdfast", "roll").OK("rollback")
	docker("-H", p.Engine.Host(), "holdfast", "status").OK("`docker --config '" + config + "' -H " + p.Engine.Host() + " holdfast plan`")

	// One refusal is resolved by Docker, and the next by Holdfast.
	p.Write("compose.yaml", `
		services:
		  app: {image: localhost/busybox, network_mode: none, volumes: [data:/data, own:/own]}
		volumes: {data: {external: true}, own: {}}`)
	follow := func(args ...string) {
		t.Helper()
		var r receipt.Receipt
		docker(append([]string{"--context", "holdfast", "holdfast", "--json"}, args...)...).Exits(3).JSON(&r)
		ways := r.Refusals[0].WaysOut
		for _, way := range ways {
			if way.Command != "" && way.Edit == "" {
				user.Run("sh", "-c", way.Command).OK()
				return
			}
		}
		t.Fatalf("no command among %+v", ways)
	}
	follow("up")
	p.Docker("volume", "ls", "-q").Prints("data")
	docker("-c", "holdfast", "holdfast", "up").OK()
	p.Docker("volume", "ls", "-q").OK("shop_own")
	follow("down", "--volumes", "--timeout", "0")
	p.Docker("volume", "ls", "-q").OK().Omits("shop_own")
}

func TestScheduleOfThePluginKeepsItsEngine(t *testing.T) {
	p := shop(testbed.Borrow(t))
	testbed.Must(t, os.Symlink(testbed.Path(t, "bin/holdfast"), filepath.Join(p.Home, ".docker/cli-plugins/docker-holdfast")))
	p.Holdfast("up").OK()
	user := p.WithEnv("DOCKER_HOST", "unix://"+p.Path("no.sock"))
	user.Docker("-H", p.Engine.Host(), "holdfast", "schedule", "install", "--cron").OK("docker-holdfast schedule run")
	jobs, err := filepath.Glob(filepath.Join(p.Home, ".config/holdfast/schedules/holdfast-shop-????????.rec"))
	if err != nil || len(jobs) != 1 {
		t.Fatalf("jobs: %v, %v", jobs, err)
	}
	user.Run(filepath.Join(p.Home, ".docker/cli-plugins/docker-holdfast"), "schedule", "run", jobs[0][:len(jobs[0])-len(".rec")]).OK()
	p.Holdfast("snapshots").OK("snapshot").Omits("no restore point")
}
