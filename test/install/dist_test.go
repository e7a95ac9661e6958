//go:build dist

package install

import (
	"debug/buildinfo"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/holdfast/holdfast/internal/testbed"
)

// artifact returns the one file of `make dist` that matches.
func artifact(t *testing.T, pattern string) string {
	t.Helper()
	files, err := filepath.Glob(testbed.Path(t, ".build/dist/"+pattern))
	if err != nil || len(files) != 1 {
		t.Fatalf("%s matches %v, %v; run `make dist`", pattern, files, err)
	}
	return files[0]
}

// versionOf returns a program's version, which must be a real one.
func versionOf(t *testing.T, program, platform string) string {
	t.Helper()
	info, err := buildinfo.ReadFile(program)
	testbed.Must(t, err)
	settings := map[string]string{}
	for _, s := range info.Settings {
		settings[s.Key] = s.Value
	}
	if settings["GOOS"]+"_"+settings["GOARCH"] != platform || settings["CGO_ENABLED"] != "0" || !strings.HasPrefix(info.Main.Version, "v") {
		t.Fatalf("%s is not a static release for %s: version %s, %v", program, platform, info.Main.Version, settings)
	}
	return info.Main.Version
}

func wantPrograms(t *testing.T, folder, platform string) {
	t.Helper()
	version := versionOf(t, filepath.Join(folder, "holdfast"), platform)
	for _, arch := range []string{"amd64", "arm64"} {
		if its := versionOf(t, filepath.Join(folder, "holdfast-agent-linux-"+arch), "linux_"+arch); its != version {
			t.Errorf("%s: holdfast is %s, and the agent for %s is %s", platform, version, arch, its)
		}
	}
}

// mainJob deploys, writes, redeploys and rolls back, by turns directly and through Docker.
func mainJob(t *testing.T, p *testbed.Project, holdfast string) {
	t.Helper()
	version := versionOf(t, holdfast, "linux_"+runtime.GOARCH)
	p.Run(holdfast, "version").Prints("holdfast version " + version)
	p.Docker("holdfast", "version").Prints("docker holdfast version " + version)
	p.WithEnv("RELEASE", "1").Run(holdfast, "up").OK()
	token := p.PutToken("app", "/data")
	p.WithEnv("RELEASE", "2").Docker("holdfast", "up").OK()
	p.Sh("app", "echo $RELEASE").Prints("2")
	p.WantToken("app", "/data", token)
	p.PutToken("app", "/data")
	p.Run(holdfast, "rollback", "--yes").OK()
	p.Sh("app", "echo $RELEASE").Prints("1")
	p.WantToken("app", "/data", token)
}

func plugIn(t *testing.T, p *testbed.Project, program string) {
	t.Helper()
	testbed.Must(t, os.Symlink(program, filepath.Join(p.Home, ".docker/cli-plugins/docker-holdfast")))
}

func TestDistArchives(t *testing.T) {
	p := shop(testbed.Borrow(t))
	for _, platform := range []string{"linux_amd64", "linux_arm64", "darwin_amd64", "darwin_arm64"} {
		folder := t.TempDir()
		p.Run("tar", "-xzf", artifact(t, "holdfast_*_"+platform+".tar.gz"), "-C", folder).OK()
		wantPrograms(t, folder, platform)
		p.In(folder).Run("ls", "LICENSE", "README.md", "docs/install.md", "man/holdfast-up.1.gz", "completions/holdfast.bash", "completions/_holdfast", "completions/holdfast.fish").OK()
		if platform == "linux_"+runtime.GOARCH {
			plugIn(t, p, filepath.Join(folder, "holdfast"))
			mainJob(t, p, filepath.Join(folder, "holdfast"))
		}
	}
	p.In(testbed.Path(t, ".build/dist")).Run("sha256sum", "--check", "--quiet", "checksums.txt").OK()
}

// Each package manager installs into a root of the test's own, and leaves this machine alone.
func TestDistPackages(t *testing.T) {
	for format, verbs := range map[string]struct{ install, remove string }{
		"deb": {`mkdir -p "$1/var/lib/dpkg" && dpkg --root "$1" --log /dev/null --install "$2"`, `dpkg --root "$1" --log /dev/null --purge holdfast`},
		"rpm": {`rpm --root "$1" --dbpath /var/lib/rpm --install "$2"`, `rpm --root "$1" --dbpath /var/lib/rpm --erase holdfast`},
	} {
		t.Run(format, func(t *testing.T) {
			p, root := shop(testbed.Borrow(t)), t.TempDir()
			p.Setenv("PATH", os.Getenv("PATH")+":/usr/sbin:/sbin")
			p.Run("sh", "-c", verbs.install, "sh", root, artifact(t, "holdfast_*_linux_"+runtime.GOARCH+"."+format)).OK()
			wantPrograms(t, filepath.Join(root, "usr/lib/holdfast"), "linux_"+runtime.GOARCH)
			plugIn(t, p, filepath.Join(root, "usr/libexec/docker/cli-plugins/docker-holdfast"))
			mainJob(t, p, filepath.Join(root, "usr/bin/holdfast"))

			share := p.In(filepath.Join(root, "usr/share"))
			share.Run("zcat", "man/man1/holdfast-rollback.1.gz").OK("holdfast rollback")
			share.Run("sh", "-c", "ls bash-completion/completions/holdfast zsh/*/_holdfast fish/vendor_completions.d/holdfast.fish").OK()

			p.Run("sh", "-c", verbs.remove, "sh", root).OK()
			p.Run("find", root, "-path", filepath.Join(root, "var"), "-prune", "-o", "-name", "*holdfast*", "-print").Prints("")
			// The project needs nothing of the package to start again.
			token := p.Token("app", "/data")
			p.Docker("restart", "-t", "0", p.Container("app")).OK()
			p.WantToken("app", "/data", token)
		})
	}
}

func TestDistGoInstall(t *testing.T) {
	p, folder := shop(testbed.Borrow(t)), t.TempDir()
	// Make has run `go install`, as the user and with the user's caches.
	testbed.Must(t, os.CopyFS(folder, os.DirFS(testbed.Path(t, ".build/installed"))))
	p.Run("ls", folder).Prints("holdfast\nholdfast-agent")
	plugIn(t, p, filepath.Join(folder, "holdfast"))
	mainJob(t, p, filepath.Join(folder, "holdfast"))
}
