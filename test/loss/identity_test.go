package loss

import (
	"testing"

	"github.com/holdfast/holdfast/internal/fault"
	"github.com/holdfast/holdfast/internal/testbed"
)

// gated asserts that no command that changes anything gets past a refusal.
func (a app) gated(code fault.Code) {
	a.t.Helper()
	before := a.inventory()
	for _, command := range [][]string{{"down"}, {"down", "--volumes"}, {"snapshot"}, {"restore"}, {"rollback"}, {"rm", "db"}, {"eject"}, {"prune"}} {
		a.Holdfast(append(command, "--yes", "--json")...).Exits(3, `"`+string(code)+`"`)
	}
	if after := a.inventory(); after != before {
		a.t.Fatalf("the refusals changed\n%s\ninto\n%s", before, after)
	}
}

// moveTo moves the project's folder.
func (a app) moveTo(dir string) app {
	a.t.Helper()
	moved := a.in(dir)
	a.Run("mv", "-T", a.Dir, moved.Dir).OK()
	return moved
}

func TestProjectRenamed(t *testing.T) {
	t.Parallel()
	t.Run("folder renamed, then name added", func(t *testing.T) {
		a := shop(t)
		a.mount("db:/data, ./files:/files", "db:")
		token, file := a.seed("/data"), a.PutToken("app", "/files")
		a = a.moveTo("../shop2")
		a.refuses(fault.NeedsConsent, "mv", "--no-restore-point")
		a.gated(fault.ProjectMoved)
		a.refuses(fault.ProjectMoved, "up").follow("carry its data")
		a.has("/data", token)
		a.has("/files", file)
		a.Docker("ps", "-a", "--filter", "volume=/data", "--format", "{{.Names}}").Prints("shop2-app-1")

		a.do("down")
		a.appendTo("compose.yaml", "name: store\n")
		a.refuses(fault.ProjectMoved, "up").follow("carry its data")
		a.has("/data", token)
		a.has("/files", file)
		a.settled()
		if a.hasVolume("shop_db") || a.hasVolume("shop2_db") {
			t.Error("a volume of a former name was left behind")
		}
	})
	t.Run("folder moved under the same name", func(t *testing.T) {
		a := shop(t)
		a.mount("db:/data, ./files:/files", "db:")
		token, file := a.seed("/data"), a.PutToken("app", "/files")
		a = a.moveTo("../srv/shop")
		a.refuses(fault.OtherOwner, "up").follow("has moved here")
		a.has("/data", token)
		a.has("/files", file)
		a.settled()
	})
	t.Run("folder copied", func(t *testing.T) {
		a := shop(t)
		a.mount("db:/data, ./files:/files", "db:")
		token, file := a.seed("/data"), a.PutToken("app", "/files")
		a.shell("cp -a . ../staging")
		staging := a.in("../staging")
		staging.refuses(fault.ProjectMoved, "up").follow("new project")
		staging.has("/data", "")
		staging.has("/files", file)
		staging.do("down", "--volumes", "--yes")
		a.has("/data", token)
		a.settled()
	})
	t.Run("folder copied, and the copy is the project", func(t *testing.T) {
		a := shop(t)
		a.mount("db:/data, ./files:/files", "db:")
		token := a.seed("/data")
		a.PutToken("app", "/files")
		a.shell("cp -a . ../store")
		file := a.PutToken("app", "/files")
		store := a.in("../store")
		store.refuses(fault.ProjectMoved, "up")
		store.refuses(fault.PathChanged, "mv", "shop").follow("clear").follow("Then")
		store.has("/data", token)
		store.has("/files", file)
		a.refuses(fault.ProjectMoved, "up")
	})
}

func TestNameCollision(t *testing.T) {
	a := shop(t)
	prod, test := a.in("prod/shop"), a.in("test/shop")
	prod.mount("db:/data", "db:", "environment: [ROLE=prod]")
	test.mount("db:/data", "db:", "environment: [ROLE=test]")
	token := prod.seed("/data")
	test.gated(fault.OtherOwner)
	test.refuses(fault.OtherOwner, "up", "--new")
	test.refuses(fault.OtherOwner, "up").follow("another project")
	test.has("/data", "")
	test.do("down", "--volumes", "--yes")
	prod.Sh("app", "echo $ROLE").Prints("prod")
	prod.has("/data", token)
}

// A project with a name of its own may be deployed from any checkout, but only its owner's discards data.
func TestNamedProjectFromAnotherCheckout(t *testing.T) {
	a := shop(t)
	a.Setenv("COMPOSE_PROJECT_NAME", "store")
	ci := a.in("../ci")
	a.mount("db:/data", "db:")
	ci.mount("db:/data", "db:", "environment: [V=2]")
	token := a.seed("/data")
	ci.do("up")
	ci.refuses(fault.OtherOwner, "rollback", "--yes")
	ci.refuses(fault.OtherOwner, "rm", "db", "--yes")
	ci.refuses(fault.OtherOwner, "down", "--volumes", "--yes").follow("has moved here")
	ci.do("rollback", "--yes")
	ci.has("/data", token)
}

func TestVolumeOfAnotherProject(t *testing.T) {
	a := shop(t)
	a.mount("db:/data", "db: {name: common}")
	token := a.seed("/data")
	blog := a.in("../blog")
	blog.mount("posts:/posts", "posts: {name: common}")
	blog.refuses(fault.OtherOwner, "up").follow("on purpose")
	blog.has("/posts", token)
	blog.do("down", "--volumes", "--yes")
	a.settled()
	a.has("/data", token)
}

func TestEngineReplaced(t *testing.T) {
	t.Parallel()
	a := on(t, testbed.NewEngine(t))
	a.mount("db:/data", "db:")
	token := a.seed("/data")
	a.do("snapshot")
	a.do("down")

	// The vault lies beside the data root, and outlives it.
	a.Engine.Restart(func() { a.Run("mv", a.Engine.DataRoot(), a.Engine.DataRoot()+"-old").OK() })
	a.Engine.Load(busybox)
	a.refuses(fault.Missing, "up").follow("restore point")
	a.do("up")
	a.has("/data", token)

	a.Engine.Destroy()
	a.Engine.Start()
	a.Engine.Load(busybox)
	a.gated(fault.VaultChanged)
	a.refuses(fault.VaultChanged, "up").follow("wrong engine").follow("with no data")
	a.has("/data", "")
	a.settled()
}

func TestVaultLost(t *testing.T) {
	a := shop(t)
	a.mount("db:/data", "db:")
	token := a.seed("/data")
	a.Run("rm", "-r", a.Engine.Vault()).OK()
	a.refuses(fault.VaultChanged, "up").follow("is right")
	a.do("up")
	a.has("/data", token)
}
