package loss

import (
	"testing"

	"github.com/holdfast/holdfast/internal/facts"
	"github.com/holdfast/holdfast/internal/fault"
)

func TestAdoptAndEject(t *testing.T) {
	a := shop(t)
	a.Engine.Derive("vol:1", "VOLUME /image")
	a.define("db:", service("app", "vol:1", "db:/data, ./files:/files, /unnamed"))
	a.Write("compose.override.yaml", "services: {app: {environment: [MINE=kept]}}\n")
	a.Compose("up", "-d").OK()
	tokens := map[string]string{}
	for _, dir := range []string{"/data", "/files", "/unnamed", "/image"} {
		tokens[dir] = a.PutToken("app", dir)
	}
	host, container := a.Sh("app", "echo $MINE $(hostname)").Text(), a.Container("app")
	intact := func() {
		t.Helper()
		a.Sh("app", "echo $MINE $(hostname)").Prints(host)
		for dir, token := range tokens {
			a.has(dir, token)
		}
	}
	a.refuses(fault.NotEnrolled, "down")
	a.refuses(fault.NotEnrolled, "up").follow("holds this project's data")
	if a.Container("app") != container {
		t.Error("adopt replaced the container")
	}
	a.do("down")
	a.do("up")
	intact()

	a.do("eject")
	a.wantPlain()
	a.shell("docker compose down; docker compose up -d")
	intact()

	a.refuses(fault.NotEnrolled, "up").follow("holds this project's data")
	a.do("up")
	intact()
}

// wantPlain asserts that no container is a keeper or has a guard.
func (a app) wantPlain() {
	a.t.Helper()
	a.Docker("ps", "-aq", "--filter", "label="+facts.LabelRole).Prints("")
	a.Docker("ps", "-a", "--no-trunc", "--format", "{{.Command}} {{.Mounts}}").OK().Omits("guard")
}

func TestEjectAll(t *testing.T) {
	a := shop(t)
	a.Engine.Derive("vol:1", "VOLUME /data")
	a.define("", service("app", "vol:1", ""))
	wiki := a.in("../wiki")
	wiki.define("pages:", service("app", sqlite, "pages:/pages"))
	token, page := a.seed("/data"), wiki.seed("/pages")
	a.do("down")
	wiki.putRows("/index/search.db")

	elsewhere := a.in("../elsewhere")
	elsewhere.refuses(fault.NeedsConsent, "eject", "--all")
	elsewhere.refuses(fault.LayerData, "eject", "--all", "--yes").follow("To keep it")
	elsewhere.do("eject", "--all", "--yes")
	a.wantPlain()
	a.Docker("images", "-q", "--filter", "label="+facts.LabelRole).Prints("")
	for _, project := range []app{a, wiki} {
		project.shell("docker compose down; docker compose up -d")
	}
	a.has("/data", token)
	wiki.has("/pages", page)
	wiki.hasRows("/index/search.db")

	contents := `"$(ls -A ` + a.Engine.Vault() + ` 2>/dev/null)"`
	a.shell("test -n " + contents)
	elsewhere.do("eject", "--all", "--yes", "--delete-vault")
	a.shell("test -z " + contents)
}

func TestEjectRefuses(t *testing.T) {
	a := shop(t)
	a.mount("./files:/files, /own", "", "deploy: {replicas: 2}")
	a.do("up")
	a.Docker("exec", "shop-app-1", "sh", "-c", "echo first | tee /own/token /files/token").OK()
	a.refuses(fault.PathChanged, "eject").follow("one replica")
	a.shell("rm -r files")
	a.refuses(fault.Missing, "eject").follow("restore point")
	a.do("eject")
	a.shell("docker compose down; docker compose up -d")
	a.Container("app")
	a.has("/own", "first")
	a.has("/files", "first")
}

func TestAdoptOrphan(t *testing.T) {
	a := shop(t)
	a.Docker("run", "--rm", "--network", "none", "-v", "orphan:/v", busybox, "sh", "-c", "echo found >/v/token").OK()
	a.mount("db:/data", "db:")
	a.Holdfast("adopt", "orphan").Exits(2, "--as")
	a.Holdfast("adopt", "nothing", "--as", "db").Exits(2)
	a.seed("/data")
	a.refuses(fault.PathChanged, "adopt", "orphan", "--as", "db").follow("clear").follow("Then")
	a.has("/data", "found")
	a.keeps(a.Engine.VolumeDir("orphan"), "found")
	a.settled()
}

func TestMoveAsTold(t *testing.T) {
	a := shop(t)
	a.mount("db:/data", "db:")
	token, written := a.seed("/data"), a.PutToken("app", "/uploads")
	a.Sh("app", "chown 7:8 /data /data/token; chmod 640 /data/token").OK()
	a.mount("./store:/srv", "")
	a.Holdfast("mv", "db", "nowhere").Exits(2)
	a.Holdfast("mv", "nothing").Exits(2)
	a.mount("./store:/srv, files:/files", "files:")
	a.do("mv", "db", "./store")
	a.has("/srv", token)
	a.Sh("app", "stat -c %u:%g:%a /srv/token; stat -c %u /srv").Prints("7:8:640\n7")

	a.do("rollback", "--yes")
	a.has("/data", token)
	a.mount("db:/data, files:/files", "db: , files: ")
	a.do("mv", "app:/uploads", "files")
	a.has("/files", written)
}

func TestMoveOutOfAContainerThatWouldStay(t *testing.T) {
	a := shop(t)
	a.mount("files:/files", "files:")
	token := a.seed("/uploads")
	a.do("mv", "app:/uploads", "files")
	a.has("/files", token)
}

func TestRemove(t *testing.T) {
	a := shop(t)
	a.mount("db:/data, cache:/cache, ./files:/files", "db: , cache: ")
	token, cached, file := a.seed("/data"), a.PutToken("app", "/cache"), a.PutToken("app", "/files")
	a.Holdfast("rm", "nothing").Exits(2)
	a.refuses(fault.NeedsConsent, "rm", "cache", "./files").follow("agree")
	a.do("up")
	a.has("/cache", "")
	a.has("/data", token)
	a.has("/files", file)
	a.do("restore", "--yes", "--volume", "cache", a.pointBefore("rm"))
	a.has("/cache", cached)
}

func TestMoveLeavesASourceThatIsStillMounted(t *testing.T) {
	a := shop(t)
	a.mount("db:/data", "db:")
	token := a.seed("/data")
	a.Docker("create", "--name", "reader", "--network", "none", "-v", "shop_db:/v:ro", busybox).OK()
	a.mount("new:/data", "new:")
	if r := a.do("mv"); !mentions(r.Notes, "reader") {
		t.Errorf("the notes do not say why the source stays: %q", r.Notes)
	}
	a.has("/data", token)
	a.keeps(a.Engine.VolumeDir("shop_db"), token)
	a.settled()
}
