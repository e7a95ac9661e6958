package moving

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/holdfast/holdfast/internal/testbed"
)

// shop has a named, an unnamed and a bound volume, an input, a variable, an image that no registry has, and a service with no guard.
func shop(e *testbed.Engine) *testbed.Project {
	p := e.Project("shop")
	e.Derive("shop-app:1", "VOLUME /unnamed")
	p.Write("compose.yaml", `
		services:
		  app:
		    image: shop-app:1
		    restart: always
		    network_mode: none
		    environment: [WORD]
		    volumes: [data:/data, ./files:/files, ./app.conf:/app.conf:ro, media:/media]
		  web: {image: shop-app:1, restart: always, network_mode: none, x-holdfast: {ephemeral: [/unnamed]}}
		volumes:
		  data:
		  media: {x-holdfast: {class: "${MEDIA:-data}"}}`)
	p.Write(".env", "WORD=kept\n")
	p.Write("app.conf", "setting\n")
	return p
}

// write puts a word into each volume, and wantWord reads them back, with the settings.
func write(p *testbed.Project, word string) {
	p.Docker("exec", "shop-app-1", "sh", "-ec", `for d in data files unnamed media; do echo $0 >/$d/word; done`, word).OK()
}

func wantWord(p *testbed.Project, word string) {
	p.Docker("exec", "shop-app-1", "sh", "-ec", `echo $(cat /data/word /files/word /unnamed/word /media/word /app.conf) $WORD $(hostname)`).
		Prints(word + " " + word + " " + word + " " + word + " setting kept shop-app-1")
}

func TestRecoveryOnAnEmptyEngine(t *testing.T) {
	t.Parallel()
	e := testbed.NewEngine(t)
	p := shop(e)
	p.Holdfast("up").OK()
	write(p, "one")
	p.Holdfast("snapshot").OK()

	t.Log("the data root is wiped, and the ledger is left")
	wipe := func() { testbed.Must(t, os.RemoveAll(e.DataRoot())) }
	e.Restart(wipe)
	testbed.Must(t, os.RemoveAll(p.Path("files")))
	testbed.Must(t, os.Remove(p.Path(".env"))) // as in a fresh checkout
	p.Holdfast("up").Exits(3)
	p.Holdfast("restore").OK("Restored shop_data")
	p.Holdfast("up").OK()
	wantWord(p, "one")
	write(p, "two")
	p.Holdfast("snapshot").OK()

	t.Log("only the repository is left, in another vault than this client remembers")
	e.Restart(wipe, func() {
		for _, gone := range []string{"meta", "owners/shop/ledger", "owners/shop/cache"} {
			testbed.Must(t, os.RemoveAll(filepath.Join(e.Vault(), gone)))
		}
	})
	other := e.Project("other")
	e.Load(testbed.Busybox)
	other.Write("compose.yaml", "services: {idle: {image: "+testbed.Busybox+", network_mode: none}}")
	other.Holdfast("up").OK()
	p.Holdfast("up").Exits(3, "would start without their data", "holdfast restore")
	testbed.Must(t, os.RemoveAll(p.Dir))

	testbed.Must(t, os.Symlink(p.In("../disk").Dir, p.Path("../link")))
	elsewhere := p.In("../link/elsewhere")
	elsewhere.Setenv("PWD", elsewhere.Dir)
	elsewhere.Write("app.conf", "setting\n")
	elsewhere.Holdfast("snapshots").OK("snapshot")
	elsewhere.Holdfast("restore").OK("wrote .env, compose.yaml")
	elsewhere.Holdfast("up").OK("shop is up")
	wantWord(elsewhere, "two")
	if elsewhere.Read("files/word") != "two\n" {
		t.Fatal("the bind did not follow the folder")
	}
}
