package deploy

import (
	"os"
	"strings"
	"testing"

	"github.com/holdfast/holdfast/internal/fault"
	"github.com/holdfast/holdfast/internal/testbed"
)

func TestBadAndClashingNamesAreBadInput(t *testing.T) {
	p := testbed.ParallelProject(t, "shop", oneVolume)
	p.Write("disk/file", "")
	bound := "{driver_opts: {type: none, o: bind, device: " + p.Path("disk") + "}}"
	untouched(t, p, func() {
		for _, c := range []struct{ mounts, volumes, want string }{
			{"one:/a", `one: {name: "x,readonly"}`, "not a valid volume name"},
			{"one:/a", `one: {name: "/etc", external: true}`, "not a valid volume name"},
			{"one:/a, two:/b", "one: {name: same}, two: {name: same}", "both volume same"},
			{"one:/a, two:/b", "one: {}, two: {name: shop_one}", "both volume shop_one"},
			{"one:/a", "one: {}, two: {name: shop_one, external: true}", "both volume shop_one"},
			{"one:/a, two:/b", "one: " + bound + ", two: " + bound, "both stored at"},
			{"one:/a, ./disk:/b", "one: " + bound, "both stored at"},
			{"one:/a, " + p.Engine.VolumeDir("shop_one") + ":/b", "one: {}", "both stored at"},
			{"one:/a", "one: {name: holdfast-vault}", "Holdfast's own"},
			{"one:/a", "one: {name: holdfast-guard-shop}", "Holdfast's own"},
		} {
			p.WithStdin("services: {app: {image: localhost/busybox, volumes: ["+c.mounts+"]}}\nvolumes: {"+c.volumes+"}").
				Holdfast("-f", "-", "up").Exits(2, c.want)
		}
	})
}

func TestNewVolumeIsSeededOnce(t *testing.T) {
	p := testbed.ParallelProject(t, "shop", `
		services:
		  app:
		    image: localhost/app
		    network_mode: none
		    volumes: [data:/named, {type: volume, source: bare, target: /bare, volume: {nocopy: true}}]
		volumes: {data: {}, bare: {}}`)
	release := func(version string) {
		p.Engine.Derive("localhost/app",
			"RUN for d in named bare declared; do mkdir -m 750 /$d; echo "+version+" >/$d/seed"+version+"; chown 65534 /$d; done", "VOLUME /declared")
	}
	const look = "echo $(find /named /declared /bare -mindepth 1; stat -c %u:%a /named /declared)"
	const seeded = "/named/seed1 /declared/seed1 65534:750 65534:750"
	release("1")
	p.Holdfast("up").OK()
	p.Sh("app", look).Prints(seeded)
	names := appVolumes(p)
	p.Holdfast("down").OK()
	release("2")
	p.Holdfast("up").OK()
	p.Sh("app", look).Prints(seeded)
	equal(t, "volumes of the second generation", appVolumes(p), names)
}

// Each of these projects has an image to build, which no refusal may wait for.
func TestEnrollmentRefusalsComeBeforeAnyBuild(t *testing.T) {
	p := testbed.ParallelProject(t, "shop", oneVolume)
	p.Write("Dockerfile", "FROM localhost/busybox\nENV BUILT=1")
	p.Write("build.yaml", "services: {extra: {build: ., network_mode: none}}")
	refuses := func(code fault.Code) {
		t.Helper()
		images := p.Docker("images", "-aq").Text()
		before, volumes := containerIDs(p), appVolumes(p)
		refusal(t, p, code, "shop_data", "-f", "compose.yaml", "-f", "build.yaml", "up", "--build")
		equal(t, "images", p.Docker("images", "-aq").Text(), images)
		equal(t, "containers and volumes", containerIDs(p)+appVolumes(p), before+volumes)
		untouched(t, p, func() {
			refusal(t, p, code, "shop_data", "plan")
			if code != fault.NotEnrolled {
				refusal(t, p, code, "shop_data", "status")
			}
		})
	}
	p.Docker("volume", "create", "shop_data").OK()
	refuses(fault.NotEnrolled)
	p.Holdfast("adopt", "shop_data").OK()
	p.PutToken("app", "/data")
	p.Holdfast("down").OK()

	p.Docker(append([]string{"rm", "-f"}, keepers(p)...)...).OK()
	p.Docker("volume", "rm", "shop_data").OK()
	refuses(fault.Missing)
	p.Docker("volume", "create", "shop_data").OK()
	refuses(fault.Replaced)
}

func TestDeclaredVolumeHasOneOwner(t *testing.T) {
	p := testbed.ParallelProject(t, "shop", strings.Replace(oneVolume, "data: {}", "data: {name: Kept.As-Written}", 1))
	p.Holdfast("up").OK()
	equal(t, "volumes", appVolumes(p), "Kept.As-Written")
	other := p.Engine.Project("blog")
	other.Write("compose.yaml", `
		services:
		  web: {image: localhost/busybox, network_mode: none, volumes: [posts:/posts]}
		volumes: {posts: {name: Kept.As-Written}}`)
	refusal(t, other, fault.OtherOwner, "Kept.As-Written", "up")
	refusal(t, other, fault.OtherOwner, "Kept.As-Written", "adopt")
}

func TestDownVolumesRetiresOnlyDerivedOnes(t *testing.T) {
	p := testbed.ParallelProject(t, "shop", `
		services:
		  app:
		    image: localhost/busybox
		    volumes: [data:/derived, /anonymous, named:/declared, spelt:/spelt, theirs:/external, ./files:/bind]
		volumes: {data: {}, named: {name: kept}, spelt: {name: shop_spelt}, theirs: {external: true}}`)
	refusal(t, p, fault.Missing, "theirs", "up")
	p.Docker("volume", "create", "theirs").OK()
	p.Holdfast("up").OK()
	const list = "echo $(find /derived /anonymous /declared /spelt /external /bind -type f)"
	p.Sh("app", "for d in derived anonymous declared spelt external bind; do echo x >/$d/f; done").OK()
	volumes := appVolumes(p)
	replaces(t, p, "", func() { p.Holdfast("down", "--volumes").Exits(3, "shop_data", "--yes") })
	equal(t, "volumes without consent", appVolumes(p), volumes)

	r := p.Report(0, "down", "--volumes", "--yes")
	equal(t, "skipped_volumes", sorted(r.SkippedVolumes), "kept shop_spelt theirs")
	equal(t, "retired_volumes and skipped_volumes", sorted(append(r.RetiredVolumes, r.SkippedVolumes...)), volumes)
	equal(t, "volumes", appVolumes(p), "kept shop_spelt theirs")
	p.Docker("network", "ls", "-q", "--filter", "type=custom").Prints("")
	p.Docker("volume", "rm", "kept").Exits(1, "in use")

	p.Holdfast("up").OK()
	p.Sh("app", list).Prints("/declared/f /spelt/f /external/f /bind/f")
	equal(t, "volumes", appVolumes(p), volumes)
}

func TestAdoptTakesOverARunningProject(t *testing.T) {
	p := testbed.ParallelProject(t, "shop", `
		services:
		  app: {image: localhost/app, volumes: [data:/named, /anonymous, ./files:/bind]}
		  web: {image: localhost/busybox}
		volumes: {data: {}}`)
	p.Engine.Derive("localhost/app", "VOLUME /declared")
	p.Compose("up", "-d").OK()
	p.Sh("app", "for d in named anonymous declared bind; do echo $d >/$d/f; done").OK()
	const read, all = "echo $(cat /named/f /anonymous/f /declared/f /bind/f)", "named anonymous declared bind"
	file := p.Engine.VolumeDir("shop_data") + "/f"
	original, err := os.Stat(file)
	if err != nil {
		t.Fatal(err)
	}
	untouched(t, p, func() {
		equal(t, "state", p.Report(0, "status").State, "unmanaged")
		refusal(t, p, fault.NotEnrolled, "shop_data", "up")
	})
	const started = "{{.Id}} {{.State.StartedAt}}"
	before := p.Docker("inspect", "-f", started, "shop-app-1", "shop-web-1").Text()
	if r := p.Report(0, "adopt"); len(r.Volumes) != 4 {
		t.Fatalf("adopted %+v", r.Volumes)
	}
	p.Docker("inspect", "-f", started, "shop-app-1", "shop-web-1").Prints(before)
	if p.Report(0, "adopt").Changed {
		t.Error("a second adopt changed something")
	}

	upReplaces(t, p, "shop-app-1")
	p.Sh("app", read).Prints(all)
	p.Compose("down", "-v").OK()
	prune(p, "volume", "prune")
	p.Holdfast("up").OK()
	p.Sh("app", read).Prints(all)
	if now, err := os.Stat(file); err != nil || !os.SameFile(now, original) {
		t.Errorf("the named volume was copied: %v", err)
	}
}

func TestVaultCanBePutElsewhere(t *testing.T) {
	p := testbed.ParallelProject(t, "shop", oneVolume)
	vault := p.Home + "/disk/vault"
	p.WithEnv("HOLDFAST_VAULT", "relative").Holdfast("up").Exits(2, "HOLDFAST_VAULT")
	p.WithEnv("HOLDFAST_VAULT", vault).Holdfast("up").OK()
	token := p.PutToken("app", "/data")
	equal(t, "the default place", tree(t, p.Engine.Vault()), "")

	// The engine tells every client where it is.
	stranger := p.WithEnv("XDG_STATE_HOME", p.Home+"/other")
	equal(t, "vault", stranger.Report(0, "status").Vault, vault)
	refusal(t, p.WithEnv("HOLDFAST_VAULT", vault+"2"), fault.VaultChanged, vault+"2", "up")
	p.Holdfast("down").OK()
	prune(p, "system", "prune", "--volumes")
	stranger = p.WithEnv("XDG_STATE_HOME", p.Home+"/third")
	equal(t, "vault after a prune", stranger.Report(0, "status").Vault, vault)

	if err := os.Rename(vault, vault+"2"); err != nil {
		t.Fatal(err)
	}
	refusal(t, p, fault.VaultChanged, vault, "up")
	p.WithEnv("HOLDFAST_VAULT", vault+"2").Holdfast("up").OK()
	p.WantToken("app", "/data", token)
	equal(t, "vault after a move", p.Report(0, "status").Vault, vault+"2")
}
