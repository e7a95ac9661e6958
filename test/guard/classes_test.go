package guard

import (
	"net"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/hanwen/go-fuse/v2/fs"
	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"github.com/holdfast/holdfast/internal/agent"
	"github.com/holdfast/holdfast/internal/plan"
	"github.com/holdfast/holdfast/internal/testbed"
)

func TestEachClassIsTreatedAsItsOwn(t *testing.T) {
	p := project(t, `
		services:
		  app:
		    <<: *quick
		    volumes:
		      - data:/data
		      - ./uploads:/uploads
		      - ./src:/src
		      - ./conf:/conf:ro
		      - media:/media
		      - {type: bind, source: ./cache, target: /cache, x-holdfast: {class: ephemeral}}
		      - ./control:/control
		    tmpfs: [/scratch]
		volumes:
		  data: {}
		  media: {x-holdfast: {class: bulk}}`)
	for _, file := range []string{"uploads/.gitkeep", "src/main.py", "conf/app.conf", "cache/entry"} {
		p.Write(file, "text")
	}
	p.Run("sh", "-ec", "git init -q; git add uploads src conf").OK()
	listen := func() net.Listener {
		socket, err := net.Listen("unix", p.Path("control"))
		testbed.Must(t, err)
		t.Cleanup(func() { _ = socket.Close() })
		return socket
	}
	socket := listen()

	wantClasses(t, p.Report(0, "up"), map[string]plan.Class{
		"/data": plan.Data, "/uploads": plan.Data, "/src": plan.Code, "/conf": plan.Input,
		"/media": plan.Bulk, "/cache": plan.Ephemeral, "/control": plan.System,
	})
	p.Run("getfattr", "conf", "cache").Prints("")
	p.Exec("app", "find", "/data", "/media", "/uploads", "-mindepth", "1").Prints("/uploads/.gitkeep")

	const paths = "/data /uploads /src /media /cache"
	p.Sh("app", "for d in "+paths+"; do echo old >$d/age; done").OK()
	p.Holdfast("snapshot").OK("shop_media is bulk")
	p.Sh("app", "for d in "+paths+"; do echo new >$d/age; done").OK()
	p.Holdfast("restore", "--yes").OK("shop_media")
	p.Sh("app", "for d in "+paths+"; do echo $d $(cat $d/age); done").Prints("/data old\n/uploads old\n/src new\n/media new\n/cache new")

	// What is not guarded may be new at each start.
	testbed.Must(t, socket.Close())
	listen()
	swap(t, p.Path("cache"))
	p.Holdfast("up", "--force-recreate").OK()
	p.Compose("stop").OK()
	swap(t, p.Engine.VolumeDir("shop_media"))
	wantRefused(p, "shop-app-1", "shop_media")
}

func TestMisspeltChoiceChangesNothing(t *testing.T) {
	p := project(t, `
		services:
		  app: {<<: *quick, volumes: [data:/data]}
		volumes:
		  data: {x-holdfast: {klass: bulk}}`)
	p.Holdfast("up").Exits(2, "volumes.data", `"klass"`)
	p.Docker("volume", "ls", "--quiet").Prints("")
}

func TestChoiceCanChangeLater(t *testing.T) {
	p := project(t, `
		services:
		  app: {<<: *quick, volumes: [data:/data]}
		volumes:
		  data: {x-holdfast: {class: $CLASS}}`)
	p.Setenv("CLASS", "data")
	p.Holdfast("up").OK()
	token := p.PutToken("app", "/data")
	for _, class := range []plan.Class{plan.Bulk, plan.Ephemeral, plan.Data} {
		p.Setenv("CLASS", string(class))
		wantClasses(t, p.Report(0, "up"), map[string]plan.Class{"/data": class})
		p.WantToken("app", "/data", token)
	}
}

func TestEditorMayReplaceAConfigFile(t *testing.T) {
	p := project(t, `
		services:
		  app: {<<: *quick, volumes: [./read.conf:/read.conf:ro, ./write.conf:/write.conf, ./conf.d:/conf.d:ro]}`)
	save := func(text string) {
		p.Run("sh", "-ec", `for f in read.conf write.conf; do echo $0 >$f.new; mv $f.new $f; done
			mkdir conf.new; echo $0 >conf.new/a; rm -rf conf.d; mv conf.new conf.d`, text).OK()
	}
	wantSeen := func(text string) { p.Sh("app", "cat /read.conf /write.conf /conf.d/a | uniq").Prints(text) }
	save("one")
	p.Holdfast("up").OK()
	save("two")
	p.Compose("restart", "--timeout", "10").OK()
	wantSeen("two")
	save("three")
	p.Holdfast("status").OK()
	p.Holdfast("up", "--force-recreate").OK()
	wantSeen("three")
}

func TestInputThatHasGoneRefuses(t *testing.T) {
	p := project(t, `
		services:
		  app: {<<: *quick, volumes: [./app.conf:/app.conf:ro, ./certs:/certs:ro]}`)
	p.Write("app.conf", "setting")
	p.Write("certs/key", "key")
	p.Holdfast("up").OK()
	p.Compose("stop").OK()

	p.Run("mv", "app.conf", "kept.conf").OK()
	p.Holdfast("up").Exits(3, "app.conf")
	if _, err := os.Lstat(p.Path("app.conf")); err == nil {
		t.Fatal("the refusal made something in the file's place")
	}
	p.Run("mv", "kept.conf", "app.conf").OK()

	undo := swap(t, p.Path("certs"))
	wantRefused(p, "shop-app-1", `"/certs"`)
	p.Holdfast("up").Exits(3, "certs")
	undo()
	p.Holdfast("up").OK()
	p.Exec("app", "cat", "/certs/key").Prints("key")
}

func TestBindWithoutExtendedAttributes(t *testing.T) {
	p := project(t, `
		services:
		  app: {<<: *quick, volumes: [./share/data:/data]}`)
	p.Run("mkdir", "-p", "share/data", "server/data").OK()
	mount := func() (unmount func()) {
		root, err := fs.NewLoopbackRoot(p.Path("server"))
		testbed.Must(t, err)
		server, err := fs.Mount(p.Path("share"), root, &fs.Options{
			MountOptions: fuse.MountOptions{DirectMountStrict: true, AllowOther: true, DisableXAttrs: true},
		})
		testbed.Must(t, err)
		return func() {
			p.Run("umount", "--lazy", "share").OK()
			go server.Wait()
		}
	}
	unmount := mount()
	p.Holdfast("up").OK()
	token := p.PutToken("app", "/data")
	p.Holdfast("up", "--force-recreate").OK()
	p.Run("getfattr", "server/data").Prints("")
	p.Compose("stop").OK()

	unmount()
	wantRefused(p, "shop-app-1", "is a disk not mounted?")
	p.Holdfast("up").Exits(3, "share/data")
	defer mount()()
	p.Holdfast("up").OK()
	p.WantToken("app", "/data", token)
	p.Holdfast("down").OK()
}

func TestOnlyALargeStrangerBecomesBulk(t *testing.T) {
	p := project(t, `
		services:
		  app:
		    <<: *quick
		    image: localhost/sqlite
		    volumes: [./disk/films:/films, ./disk/db:/db, ./disk/holes:/holes, ./disk/grows:/grows, ./disk/chosen:/chosen]
		    x-holdfast: {data: [/chosen]}`)
	// The disk is a sparse file, and space that is only reserved on it takes none here.
	p.Run("sh", "-ec", `truncate -s 100G disk.img; mkfs.xfs -q -l size=64m disk.img; mkdir disk; mount -o loop disk.img disk
		cd disk; mkdir films db holes grows chosen; sqlite3 db/app.db 'create table t(x)'; truncate -s 50G holes/file`).OK()
	fill := func(dir string) {
		file, err := os.Create(p.Path("disk/" + dir + "/large"))
		testbed.Must(t, err)
		testbed.Must(t, unix.Fallocate(int(file.Fd()), 0, 0, agent.BulkBytes+1<<20))
		testbed.Must(t, file.Close())
	}
	fill("films")
	fill("db")
	fill("chosen")
	classes := map[string]plan.Class{"/films": plan.Bulk, "/db": plan.Data, "/holes": plan.Data, "/grows": plan.Data, "/chosen": plan.Data}
	for _, command := range []string{"plan", "up"} {
		r := p.Report(0, command)
		wantClasses(t, r, classes)
		if !slices.ContainsFunc(r.Notes, func(note string) bool { return strings.Contains(note, "films is bulk") }) {
			t.Errorf("%s does not say what is bulk: %q", command, r.Notes)
		}
	}
	fill("grows")
	wantClasses(t, p.Report(0, "plan"), classes)
	p.Holdfast("status").OK("films is bulk")
}
