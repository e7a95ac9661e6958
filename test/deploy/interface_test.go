package deploy

import (
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/holdfast/holdfast/internal/receipt"
	"github.com/holdfast/holdfast/internal/testbed"
)

func TestFailuresLeaveNothingHalfMade(t *testing.T) {
	p := testbed.ParallelProject(t, "shop", oneVolume)
	p.Write("broken.yaml", "services: {app: [")
	p.Write("unknown.yaml", "services: {app: {imaeg: x}}")
	p.Write("never.yaml", "services: {app: {image: localhost/absent, pull_policy: never}}")
	p.Write("absent.yaml", "services: {app: {image: localhost/absent}}")
	p.Write("Dockerfile", "FROM localhost/busybox\nCOPY nothing /")
	p.Write("build.yaml", "services: {app: {image: !reset null, build: .}}")
	over := func(file string) []string { return []string{"-f", "compose.yaml", "-f", file, "up"} }
	results := map[int]string{1: "failed", 2: "bad-input"}
	untouched(t, p, func() {
		for _, c := range []struct {
			host   string
			args   []string
			status int
			want   string
		}{
			{"unix://" + p.Path("no.sock"), []string{"up"}, 1, "cannot reach the Docker engine"},
			{"unix://" + p.Path("no.sock"), []string{"status"}, 1, "cannot reach the Docker engine"},
			{"", over("broken.yaml"), 2, "broken.yaml"},
			{"", over("unknown.yaml"), 2, "imaeg"},
			{"", over("nowhere.yaml"), 2, "nowhere.yaml"},
			{"", over("never.yaml"), 1, "localhost/absent"},
			{"", over("absent.yaml"), 1, "localhost/absent"},
			{"", over("build.yaml"), 1, "nothing"},
			{"", []string{"up", "nobody"}, 2, "nobody"},
			{"", []string{"up", "--pull", "sometimes"}, 2, "sometimes"},
			{"", []string{"up", "--scale", "app=-1"}, 2, "scale"},
			{"", []string{"up", "--wait-timeout", "-1"}, 2, "--wait-timeout"},
			{"", []string{"up", "--frob"}, 2, "--frob"},
			{"", []string{"frob"}, 2, "frob"},
		} {
			user := p
			if c.host != "" {
				user = p.WithEnv("DOCKER_HOST", c.host)
			}
			var r receipt.Receipt
			said := user.Holdfast(append(c.args, "--json")...).Exits(c.status, c.want).JSON(&r)
			if r.Version != receipt.Version || r.Result != results[c.status] || r.Changed || !strings.Contains(r.Error, c.want) || strings.Count("\n"+said.Stderr, "\nerror: ") != 1 {
				t.Errorf("want one error about %q: %s", c.want, said)
			}
		}
	})
}

func TestPlanAndStatusChangeNothing(t *testing.T) {
	p := testbed.ParallelProject(t, "shop", `
		services:
		  app: {image: "${IMAGE:-localhost/busybox}", volumes: [data:/data, ./files:/files]}
		volumes: {data: {}}`)
	look := func(wantActions string) {
		t.Helper()
		untouched(t, p, func() {
			var actions []string
			r := p.Report(0, "plan")
			for _, s := range r.Services {
				actions = append(actions, s.Action)
			}
			for _, v := range r.Volumes {
				actions = append(actions, v.Action)
			}
			equal(t, "actions", strings.Join(actions, " "), wantActions)
			p.Holdfast("status").OK("shop")
			p.WithEnv("IMAGE", "localhost/absent").Holdfast("plan", "--pull", "always").OK("not known", "localhost/absent")
		})
	}
	look("create create create")
	p.Holdfast("up").OK()
	look("keep keep keep")
	// With nothing of Holdfast's left on the engine, a look has to bring its own agent.
	p.Docker(append([]string{"rm", "-f"}, p.Docker("ps", "-aq").Fields()...)...).OK()
	p.Docker(append([]string{"rmi"}, p.Docker("images", "-q", "holdfast-agent").Fields()...)...).OK()
	look("create keep keep")
}

func TestPlanAndStatusSettleNothingThatWasCutShort(t *testing.T) {
	p := testbed.ParallelProject(t, "shop", `
		services:
		  app:
		    image: localhost/busybox
		    network_mode: none
		    volumes: [data:/data]
		    healthcheck: {test: [CMD, "false"], interval: 1h}
		volumes: {data: {}}`)
	up := p.StartHoldfast("up", "--verbose")
	up.Await("step started")
	up.Signal(os.Kill)
	up.Wait()
	testbed.Eventually(t, "only the app and its keeper to be left", func() bool { return len(p.Docker("ps", "-aq").Fields()) == 2 })
	untouched(t, p, func() {
		p.Holdfast("status").OK("cut short")
		p.Holdfast("plan").OK("cut short")
	})
}

func TestEveryCommandHasHelp(t *testing.T) {
	p := testbed.ParallelProject(t, "shop", oneVolume)
	p.Setenv("DOCKER_HOST", "unix://"+p.Path("no.sock"))
	p.Holdfast("--help").OK("Exit status", "HOLDFAST_VAULT")
	for command, flag := range map[string]string{"plan": "--build", "up": "--force-recreate", "down": "--volumes", "status": "--json", "adopt": "--as"} {
		p.Holdfast(command, "--help").OK("holdfast "+command, flag, "--yes")
	}
}

func TestSecretsStayInTheJournal(t *testing.T) {
	const secret = "correct-horse-battery"
	p := testbed.ParallelProject(t, "shop", `
		services:
		  app:
		    image: localhost/busybox
		    network_mode: none
		    command: [sh, -c, "${RUN:-exec idle}", "${PASSWORD}"]
		    environment: [PASSWORD, "AS_PATH=/${PASSWORD}"]
		    volumes: ["data:${AT:-/data}"]
		    secrets: [variable, file]
		    configs: [inline]
		volumes: {data: {}}
		secrets: {variable: {environment: PASSWORD}, file: {file: password.txt}}
		configs: {inline: {content: "${PASSWORD}"}}`)
	p.Write(".env", "PASSWORD="+secret)
	p.Write("password.txt", secret)
	p.Holdfast("plan", "--json").OK().Omits(secret)
	p.Holdfast("up", "--json", "--verbose").OK().Omits(secret)
	p.PutToken("app", "/data")
	p.WithEnv("AT", "/moved").Holdfast("up", "--json").Exits(3).Omits(secret)
	p.WithEnv("RUN", "echo $PASSWORD; exit 7").WithEnv("HOLDFAST_SETTLE", "1m").Holdfast("up", "--json", "--verbose").Exits(1, "status 7").Omits(secret)
	for _, command := range []string{"rollback", "status", "snapshots", "doctor"} {
		p.Holdfast(command, "--json", "--yes").Omits(secret).JSON(new(receipt.Receipt))
	}
	p.Docker(append([]string{"inspect", "-f", "{{.Config.Labels}} {{.Config.Entrypoint}}"}, p.Docker("ps", "-aq").Fields()...)...).OK().Omits(secret)
	p.Docker(append([]string{"inspect"}, append(keepers(p), "shop_data")...)...).OK().Omits(secret)

	for _, root := range []string{p.Engine.Vault(), p.Home + "/.local", p.Engine.VolumeDir("holdfast-guard-shop")} {
		err := filepath.Walk(root, func(path string, info fs.FileInfo, err error) error {
			if err != nil || !info.Mode().IsRegular() {
				return err
			}
			text, err := os.ReadFile(path)
			if strings.Contains(string(text), secret) && (!strings.Contains(path, "journal") || info.Mode()&0o077 != 0) {
				t.Errorf("%s, with mode %s, holds the secret", path, info.Mode())
			}
			return err
		})
		if err != nil {
			t.Fatal(err)
		}
	}
}
