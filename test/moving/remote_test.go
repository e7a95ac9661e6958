package moving

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/holdfast/holdfast/internal/testbed"
)

// The client sees neither the engine's folder nor the host's files in the project's.
func TestClientThatSharesNoFilesWithTheEngine(t *testing.T) {
	t.Parallel()
	host := shop(testbed.NewEngine(t))
	own := host.In("../laptop")
	for _, file := range []string{"compose.yaml", ".env"} {
		testbed.Must(t, os.Rename(host.Path(file), own.Path(file)))
	}
	client := host.WithEnv("DOCKER_HOST", testbed.NewLink(t, host.Engine, host.Path("../link.sock"), nil).Host)
	holdfast := func(args ...string) testbed.Result {
		t.Helper()
		const enter = `mount -t tmpfs none "$1" && mount --bind "$2" "$PWD" && cd "$PWD" && shift 2 && exec "$0" "$@"`
		return client.Run("unshare", append([]string{"--mount", "sh", "-ec", enter, testbed.Path(t, "bin/holdfast"), host.Engine.Dir, own.Dir}, args...)...)
	}

	holdfast("up").OK()
	write(host, "one")
	holdfast("snapshot", "--name", "first").OK()
	write(host, "two")
	holdfast("restore", "--yes").OK()
	wantWord(host, "one")

	t.Log("the host is lost, and the client has a new folder")
	host.Engine.Restart(func() {
		for _, gone := range []string{host.Engine.DataRoot(), host.Engine.Vault() + "/owners/shop/ledger", host.Path("files"), host.Path("app.conf"), own.Path("compose.yaml"), own.Path(".env")} {
			testbed.Must(t, os.RemoveAll(gone))
		}
	})
	holdfast("restore", "first").OK()
	holdfast("up").OK()
	wantWord(host, "one")
	if own.Run("ls", "-A").Prints(".env\ncompose.yaml"); host.Read("files/word") != "one\n" {
		t.Fatal("the bind is not on the host")
	}
}

// The timer's command needs nothing of the shell that installed it.
func TestScheduledRunTakesAPoint(t *testing.T) {
	t.Parallel()
	p := testbed.Borrow(t).Project("shop").In(`50% %41 "off" it's/shop`)
	p.Write("compose.yaml", "name: ${STACK:-other}\nservices: {app: {image: "+testbed.Busybox+", network_mode: none, volumes: [data:/data]}}\nvolumes: {data: {}}")
	p.Setenv("STACK", "shop")
	p.Write("bin/systemctl", "#!/bin/sh\n")
	p.Setenv("PATH", p.Path("bin")+":"+os.Getenv("PATH"))
	p.Holdfast("up").OK()
	p.WithEnv("STACK", "other").Holdfast("up", "--new").OK()
	var installed struct {
		Schedule struct{ Name, Command string }
	}
	p.Holdfast("schedule", "install", "--user", "--every", "6h", "--json").OK().JSON(&installed)
	timer := filepath.Join(p.Home, ".config/systemd/user", installed.Schedule.Name+".timer")
	p.Read(timer)

	p.In("/").Run("env", "-i", "/bin/sh", "-c", installed.Schedule.Command).OK("is done")
	p.Holdfast("snapshots").OK("snapshot  ")
	p.Holdfast("schedule", "show").OK("every 6 h", ", done")
	p.Holdfast("schedule", "remove").OK("is removed")
	if _, err := os.Stat(timer); err == nil {
		t.Fatal("the timer is still there")
	}
}
