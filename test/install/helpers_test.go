package install

import (
	"bytes"
	"debug/buildinfo"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/holdfast/holdfast/internal/testbed"
)

const shopFile = `
	services:
	  app: {image: localhost/busybox, network_mode: none, restart: always, volumes: [data:/data], environment: [RELEASE]}
	volumes: {data: {}}`

func shop(e *testbed.Engine) *testbed.Project {
	p := e.Project("shop")
	p.Write("compose.yaml", shopFile)
	return p
}

func read(t *testing.T, file string) []byte {
	t.Helper()
	content, err := os.ReadFile(file)
	testbed.Must(t, err)
	return content
}

// built returns a program of `make build`, with a version made of one digit in
// place of its own. That is another release, for no time in the compiler.
func built(t *testing.T, name, digit string) (program []byte, version string) {
	t.Helper()
	program = read(t, testbed.Path(t, "bin/"+name))
	info, err := buildinfo.Read(bytes.NewReader(program))
	testbed.Must(t, err)
	stamp := func(version string) []byte { return []byte("mod\t" + info.Main.Path + "\t" + version) }
	version = "v0.0." + strings.Repeat(digit, len(info.Main.Version)-len("v0.0."))
	return bytes.ReplaceAll(program, stamp(info.Main.Version), stamp(version)), version
}

// release installs holdfast and its agent in a new folder, and returns the former's path.
func release(t *testing.T, digit string) (holdfast, version string) {
	t.Helper()
	folder := t.TempDir()
	for _, name := range []string{"holdfast", "holdfast-agent"} {
		var program []byte
		program, version = built(t, name, digit)
		testbed.Must(t, os.WriteFile(filepath.Join(folder, name), program, 0o755))
	}
	return filepath.Join(folder, "holdfast"), version
}

func keepers(p *testbed.Project) []string {
	return p.Docker("ps", "--all", "--filter", "name=holdfast-keeper-", "--format", "{{.Names}}").Fields()
}
