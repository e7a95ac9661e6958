package lineage

import (
	"strings"
	"testing"

	"github.com/compose-spec/compose-go/v2/loader"
	"github.com/compose-spec/compose-go/v2/types"

	"github.com/holdfast/holdfast/internal/compile"
	"github.com/holdfast/holdfast/internal/plan"
)

// branch returns the lineage's project as YAML, on one line.
func branch(t *testing.T, file string, cloned bool, allow Allow) string {
	t.Helper()
	details := types.ConfigDetails{WorkingDir: "/srv/shop", ConfigFiles: []types.ConfigFile{{Filename: "compose.yaml", Content: []byte("{name: shop, " + file + "}")}}}
	project, err := loader.LoadWithContext(t.Context(), details)
	if err != nil {
		t.Fatal(err)
	}
	before, _ := project.MarshalYAML()
	in := Input{Project: project, Name: "shop-dev-1", Lineage: plan.DevLineage, Allow: allow, Copies: "/copies", Helper: "agent", Program: "/agent"}
	if in.Plan, err = compile.Compile(compile.Input{Project: project, Root: "/srv/shop", Tracked: map[string]bool{"/srv/shop/src": true}}); err != nil {
		t.Fatal(err)
	} else if cloned {
		in.Original = in.Plan
	}
	b, err := Of(in)
	if err != nil {
		t.Fatal(err)
	}
	if after, _ := project.MarshalYAML(); string(after) != string(before) {
		t.Fatalf("main's project became\n%s", after)
	}
	text, _ := b.Project.MarshalYAML()
	return strings.Join(strings.Fields(string(text)), " ")
}

func TestALineageSharesNothingWithMain(t *testing.T) {
	for name, c := range map[string]struct {
		file       string
		cloned     bool
		allow      Allow
		has, lacks []string
	}{
		"a built image, also where another service names it": {
			file: `services: {web: {build: {context: ., tags: [live]}, image: app}, worker: {image: app}}`,
			has:  []string{"image: shop-dev-1-web"}, lacks: []string{"image: app", "live"},
		},
		"a derived volume on main's folder": {
			file: `services: {db: {image: a, volumes: [data:/d]}}, volumes: {data: {driver_opts: {type: none, o: bind, device: /srv/db}}}`,
			has:  []string{"name: shop-dev-1_data"}, lacks: []string{"/srv/db"},
		},
		"fixed addresses": {
			file: `services: {dns: {image: a, networks: {lan: {ipv4_address: 10.1.0.5}}},
			  web: {image: a, networks: [lan], dns: [10.1.0.5, 9.9.9.9], extra_hosts: [old=10.1.0.5], environment: {A: "10.1.0.5:53", B: 10.1.0.55}}},
			  networks: {lan: {driver: macvlan, ipam: {config: [subnet: 10.1.0.0/24]}}}`,
			has: []string{"A: dns:53", "B: 10.1.0.55", "9.9.9.9", "- old"}, lacks: []string{"10.1.0.5 ", "subnet", "macvlan"},
		},
		"other projects' containers": {
			file:  `services: {web: {image: a, network_mode: "container:vpn", volumes_from: ["container:store"], external_links: [db]}}`,
			lacks: []string{"vpn", "store", "external_links"},
		},
		"the same, when allowed": {
			file:  `services: {web: {image: a, network_mode: "container:vpn", volumes_from: ["container:store"]}}`,
			allow: Allow{Networks: true, Volumes: true}, has: []string{"container:vpn", "container:store"},
		},
		"its own containers by name": {
			file: `services: {db: {image: a, container_name: store}, web: {image: a, pid: "container:shop-job-1", volumes_from: ["container:store:ro"]}, job: {image: a}}`,
			has:  []string{"pid: service:job", "- db:ro", "aliases: - store"}, lacks: []string{"container_name", "container:"},
		},
		"what a proxy goes by": {
			file: `services: {web: {image: a, labels: {caddy_0: x.test, traefik.enable: "true", team: blue}, environment: {VIRTUAL_HOST: x.test}}}`,
			has:  []string{"team: blue", `traefik.enable: "false"`}, lacks: []string{"x.test"},
		},
		"the engine's volumes, and a folder of sockets": {
			file: `services: {web: {image: a, volumes: [/var/lib/docker/volumes:/v, /run/app:/run/app, /var/run/docker.sock:/s]}}`,
			has:  []string{"target: /v read_only: true", "source: /copies/run/app", "docker.sock"},
		},
		"every way to the socket, in a clone": {
			file:   `services: {web: {image: a, use_api_socket: true, volumes: ["/:/host:ro", "/run:/r:ro", /var/run/docker.sock:/s, /dev/dri:/dev/dri]}}`,
			cloned: true, has: []string{"/dev/dri", "internal: true"}, lacks: []string{"/host", "/run", "use_api_socket"},
		},
		"read-only views of a clone's data": {
			file:   `services: {app: {image: a, volumes: [./data:/data]}, web: {image: a, volumes: ["./data/public:/public:ro", ".:/all:ro"]}}`,
			cloned: true, has: []string{"/copies/srv/shop/data/public target: /public read_only: true", "/copies/srv/shop/data target: /all/data read_only: true"},
		},
		"bulk and source files, in a clone": {
			file:   `services: {web: {image: a, volumes: [./src:/src, ./data:/data, /media:/media], x-holdfast: {bulk: [/media]}}}`,
			cloned: true, has: []string{"source: /srv/shop/src", "source: /copies/srv/shop/data", "source: /media target: /media read_only: true"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			got := branch(t, strings.ReplaceAll(c.file, "\t", " "), c.cloned, c.allow)
			for _, want := range c.has {
				if !strings.Contains(got, want) {
					t.Errorf("want %q in %s", want, got)
				}
			}
			for _, unwanted := range c.lacks {
				if strings.Contains(got, unwanted) {
					t.Errorf("want no %q in %s", unwanted, got)
				}
			}
		})
	}
}

func TestOnlyDevIsNamedByItsFolder(t *testing.T) {
	if Name("shop", plan.DevLineage, "/a") == Name("shop", plan.DevLineage, "/b") || Name("shop", "staging", "/a") != Name("shop", "staging", "/b") {
		t.Fatal("two folders must have two dev lineages, and one of any other name")
	}
	if Name("shop-eu", "test", "") == Name("shop", "eu-test", "") {
		t.Fatal("two owners have one name")
	}
}
