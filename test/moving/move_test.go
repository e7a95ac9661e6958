package moving

import (
	"path/filepath"
	"syscall"
	"testing"

	"github.com/holdfast/holdfast/internal/cli"
	"github.com/holdfast/holdfast/internal/testbed"
)

func TestMain(m *testing.M) { testbed.Main(m.Run, cli.Run) }

// apart starts an engine that has other storage at the project's folder, as another host would.
func apart(t *testing.T, p *testbed.Project) *testbed.Project {
	e := testbed.NewEngine(t)
	e.Stop()
	p.Run("unshare", "--mount", "sh", "-ec", `mkdir "$1/folder" && mount --bind "$1/folder" "$PWD" && cd / && "$0" start "$1"`, testbed.Path(t, "scripts/engine"), e.Dir).OK()
	there := p.WithEnv("DOCKER_HOST", e.Host())
	there.Engine = e
	return there
}

// containers returns the states of the project's containers, a line each.
func containers(p *testbed.Project) testbed.Result {
	return p.Docker("ps", "--all", "--filter", "label=com.docker.compose.project=shop", "--format", "{{.State}}")
}

const bothRunning = "running\nrunning"

func TestMoveThereAndBack(t *testing.T) {
	t.Parallel()
	old := shop(testbed.NewEngine(t))
	old.Setenv("MEDIA", "bulk")
	next := apart(t, old)
	old.Holdfast("up").OK()
	write(old, "early")
	old.Docker("exec", "shop-web-1", "sh", "-c", "echo outside >/note").OK()
	old.Docker("context", "create", "next", "--docker", "host="+next.Engine.Host()).OK()

	old.Holdfast("move", "--to", old.Engine.Host()).Exits(2, "is this engine")
	next.Write(next.Engine.Dir+"/folder/files/theirs", "not ours")
	old.Holdfast("move", "--to", "next").Exits(3, "holds something already", "--accept")
	next.Run("rm", "-r", next.Engine.Dir+"/folder/files").OK()

	old.WithEnv("HOLDFAST_PASSWORD", "any").Holdfast("push", "../copies", "--bulk").OK()
	move := old.Hold("staged", "move", "--to", "next")
	write(old, "late")
	move.Signal(syscall.SIGUSR1)
	move.Wait().OK("has moved to context next")
	wantWord(next, "late")
	next.Docker("exec", "shop-web-1", "cat", "/note").Prints("outside")
	next.Holdfast("up").OK("up to date")
	next.Holdfast("status", "--max-age", "1ms").Exits(1, "newest off-host point is")
	write(next, "there")

	old.Engine.Restart()
	containers(old).Prints("")
	old.Holdfast("up").Exits(3, "has moved to context next")
	old.Holdfast("move", "--cancel").Exits(3, "may have run")
	if old.Read("files/word") != "late\n" || old.Read(old.Engine.VolumeDir("shop_media")+"/word") != "late\n" {
		t.Fatal("the old copy was not kept")
	}

	next.Holdfast("move", "--to", old.Engine.Host()).OK()
	wantWord(old, "there")
	next.Holdfast("down", "--volumes", "--yes").OK("Deleted shop_data")
	next.Holdfast("up").Exits(3, "has moved")
	old.Holdfast("verify").OK()
}

func TestAtMostOneSideRunsWhereverAMoveIsCut(t *testing.T) {
	t.Parallel()
	old := shop(testbed.NewEngine(t))
	next := old.On(testbed.NewEngine(t)) // on one host, so ./files is the same folder
	link := testbed.NewLink(t, next.Engine, filepath.Join(next.Engine.Dir, "link.sock"), nil)
	move := []string{"move", "--to", link.Host}
	old.Holdfast("up").OK()

	// Each move first settles what the one before it left.
	for _, step := range []string{"arriving", "pending", "rewritten", "staged", "barred", "stopped"} {
		if step != "stopped" {
			write(old, step)
		}
		old.KillAt(step, move...)
		containers(next).Prints("")
		if step == "staged" {
			next.Holdfast("up").Exits(3, "is being moved here")
		}
	}
	old.Docker("start", "shop-app-1").OK()
	testbed.Eventually(t, "the guard to refuse", func() bool { return old.Docker("logs", "shop-app-1").Says("being moved") })
	for _, step := range []string{"delivered", "cleared"} {
		old.KillAt(step, move...)
		containers(next).Prints("")
	}
	link.Cut()
	old.Holdfast("snapshot").OK("undid")
	containers(old).Prints(bothRunning)
	wantWord(old, "barred")

	t.Log("the link is cut while the app is stopped")
	link.Mend()
	write(old, "cut")
	cut := old.Hold("stopped", move...)
	link.Cut()
	cut.Signal(syscall.SIGUSR1)
	cut.Wait().Exits(1, "stays on this engine")
	containers(old).Prints(bothRunning)

	t.Log("the link is cut once the old side has given the project up")
	link.Mend()
	cut = old.Hold("left", move...)
	link.Cut()
	cut.Signal(syscall.SIGUSR1)
	cut.Wait().Exits(4)
	containers(old).Prints("")
	old.Holdfast("move", "--cancel").Exits(3, "cannot be asked", "--force")
	link.Mend()
	old.Holdfast("move", "--cancel").OK()
	wantWord(old, "cut")

	write(old, "last")
	for _, step := range []string{"left", "arrived", "replacing"} {
		old.KillAt(step, move...)
		containers(old).Prints("")
	}
	old.Holdfast(move...).OK("has moved")
	containers(next).Prints(bothRunning)
	wantWord(next, "last")
	old.Holdfast("status").Exits(3, "has moved")
}
