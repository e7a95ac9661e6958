package compile

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/holdfast/holdfast/internal/fault"
	"github.com/holdfast/holdfast/internal/plan"
)

func TestClassOfAMount(t *testing.T) {
	for mount, want := range map[string]plan.Class{
		"plain:/x":                     plan.Data,
		"plain:/x:ro":                  plan.Input,
		"plain:/var/cache":             plan.Data,
		"elsewhere:/x:ro":              plan.Data,
		"memory:/x":                    plan.Ephemeral,
		"films:/x":                     plan.Bulk,
		"/x":                           plan.Data,
		"./tmp:/tmp":                   plan.Data,
		"./app.conf:/x:ro":             plan.Input,
		"./tracked:/x":                 plan.Code,
		"./tracked/:/x:ro":             plan.Input,
		"./app.sock:/x":                plan.System,
		"/etc/localtime:/x":            plan.System,
		"/sys/fs/cgroup:/x:ro":         plan.System,
		"/etc/app:/x":                  plan.Data,
		"/run/app:/x":                  plan.Ephemeral,
		"/run/media/user/disk/data:/x": plan.Data,
		"{type: bind, source: ./tracked, target: /x, x-holdfast: {class: data}}":             plan.Data,
		"{type: bind, source: ./a, target: /x, read_only: true, x-holdfast: {class: data}}":  plan.Data,
		"{type: volume, target: /x, x-holdfast: {class: bulk}}":                              plan.Bulk,
		"{type: volume, source: plain, target: /x, x-holdfast: {class: source}}":             plan.Code,
		"{type: volume, source: plain, target: /x, x-holdfast: {class: ephemeral}}":          plan.Ephemeral,
		"{type: volume, source: plain, target: /x, x-holdfast: null, x-holdfast-notes: any}": plan.Data,
	} {
		p := mustCompile(t, fmt.Sprintf(`
			services:
			  app:
			    image: app
			    volumes:
			      - %s
			  off: {image: app, profiles: [off], volumes: [elsewhere:/x]}
			volumes:
			  plain: {}
			  elsewhere: {}
			  memory: {driver_opts: {type: tmpfs, device: tmpfs}}
			  films: {x-holdfast: {class: bulk}}`, mount))
		if len(p.Volumes) != 1 || p.Volumes[0].Class != want {
			t.Errorf("%s gives %+v, want one of class %s", mount, p.Volumes, want)
		}
	}
}

func TestNamesAndOrigins(t *testing.T) {
	p := mustCompile(t, `
		services:
		  app: {image: declares, scale: 2, volumes: [aa:/a, bb:/b, cc:/c, ./d/:/d, /e, /f], x-holdfast: {ephemeral: [/f/]}}
		volumes: {aa: {}, bb: {name: mine}, cc: {external: true}}`)
	var got []string
	for _, v := range p.Volumes {
		got = append(got, fmt.Sprint(v.Origin, " ", v.Source.Name))
	}
	want := []string{
		"derived shop_aa", "declared mine", "external cc", "bind /srv/shop/d",
		"anonymous " + p.Owner.UnnamedVolume("app", 1, "/e"), "anonymous " + p.Owner.UnnamedVolume("app", 2, "/e"),
		"image " + p.Owner.UnnamedVolume("app", 1, "/declared"), "image " + p.Owner.UnnamedVolume("app", 2, "/declared"),
	}
	if !slices.Equal(got, want) || !slices.Equal(p.Services[0].Ephemeral, []string{"/f"}) {
		t.Errorf("got %q and ephemeral paths %q, want %q and /f", got, p.Services[0].Ephemeral, want)
	}
}

func TestTheFileOverridesTheImagesVolume(t *testing.T) {
	for settings, want := range map[string]int{
		"volumes: [./data:/declared/]":                 1,
		"tmpfs: ['/declared:size=1m']":                 0,
		"volumes: [{type: tmpfs, target: /declared}]":  0,
		"x-holdfast: {ephemeral: [/declared]}":         0,
		"volumes: [./data:/declared/below]":            2,
		"x-holdfast: {bulk: [/declared]}, volumes: []": 1,
	} {
		if p := mustCompile(t, "services: {app: {image: declares, "+settings+"}}"); len(p.Volumes) != want {
			t.Errorf("%s gives %+v, want %d volumes", settings, p.Volumes, want)
		}
	}
}

func TestBorrowedMountsAreTheLenders(t *testing.T) {
	p := mustCompile(t, "services: {app: {image: declares, volumes_from: [db]}, db: {image: declares}}")
	want := []plan.Mount{{Source: plan.Named(p.Owner.UnnamedVolume("db", 1, "/declared")), Target: "/declared", Lender: "db"}}
	if got := p.Service("app").Mounts; !slices.Equal(got, want) || len(p.Volumes) != 1 {
		t.Errorf("app has %+v of %+v, want %+v", got, p.Volumes, want)
	}
}

func TestBadChoicesAreBadInput(t *testing.T) {
	for _, c := range []struct{ service, volume, top, want string }{
		{volume: "x-holdfast: {klass: bulk}", want: `"klass"`},
		{volume: "x-holdfast: {class: blk}", want: `"blk"`},
		{volume: "x-holdfast: {class: input}", want: `"input"`},
		{volume: "x-holdfast: bulk", want: "takes class, shared and storage"},
		{volume: "x-holdfast: {shared: maybe}", want: "shared"},
		{volume: "x-holdfsat: {class: bulk}", want: "x-holdfsat"},
		{volume: "x-hold-fast: {class: bulk}", want: "x-hold-fast"},
		{service: "x-Holdfast: {bulk: [/data]}", want: "x-Holdfast"},
		{service: "x-holfast: {bulk: [/data]}", want: "x-holfast"},
		{service: "x-holdfast: {class: bulk}", want: `"class"`},
		{service: "x-holdfast: {ephemeral: /tmp}", want: "lists of paths"},
		{service: "x-holdfast: {ephemeral: [tmp]}", want: "absolute"},
		{service: "x-holdfast: {bulk: [/data], data: [/data/]}", want: "one class"},
		{service: "x-holdfast: {bulk: [/dta]}", want: "/dta"},
		{service: "x-holdfast: {data: [/data/below]}", want: "/data/below"},
		{service: "x-holdfast: {data: [/declared]}, tmpfs: /declared", want: "/declared"},
		{service: "x-holdfast: {bulk: [/data]}", volume: "x-holdfast: {class: data}", want: "both data and bulk"},
		{top: "x-holdfast: {}", want: "top of the file"},
		{top: "configs: {site: {file: site, x-holdfast: {class: data}}}", want: "configs.site"},
		{top: "  off: {image: app, profiles: [off], x-holdfast: {blk: []}}", want: "service off"},
		{top: "  web: {image: app, volumes: [{type: bind, source: ./a, target: /a, bind: {x-holdfast: {class: bulk}}}]}", want: "under bind:"},
	} {
		text := fmt.Sprintf("volumes: {data: {%s}}\nservices:\n  app: {image: declares, volumes: [data:/data], %s}\n%s", c.volume, c.service, c.top)
		if _, err := compileText(t, text); !errors.Is(err, fault.ErrInput) || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s\ngives %v, want bad input that says %s", text, err, c.want)
		}
	}
}

func TestAChoiceMayWaitForItsImage(t *testing.T) {
	if p := mustCompile(t, "services: {app: {image: absent, x-holdfast: {bulk: [/declared]}}}"); len(p.Volumes) != 0 {
		t.Errorf("got %+v, want no volume yet", p.Volumes)
	}
}

func TestAPlanHoldsNoSecret(t *testing.T) {
	p := mustCompile(t, `
		services:
		  app: {image: app, volumes: [share:/data], environment: {PASSWORD: /hunter2, STORE: /data/db}}
		volumes:
		  share: {driver_opts: {type: cifs, device: //nas/share, o: password=hunter2}}`)
	if text := fmt.Sprintf("%+v", p); strings.Contains(text, "hunter2") || p.Services[0].DataPaths["STORE"] != "/data/db" {
		t.Errorf("the plan is %s", text)
	}
}
