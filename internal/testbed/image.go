package testbed

import (
	"os/exec"
	"path"
	"slices"
	"strings"
	"sync"
)

// The base images, which scripts/images builds from installed programs. One is
// loaded when a project writes a file or runs a command that names it.
const (
	// Busybox idles by default, and stops at once when told to.
	Busybox = "localhost/busybox"
	// SQLite is Busybox with sqlite3.
	SQLite = "localhost/sqlite"
	// Tools is Busybox with flock, getfattr, setfattr, getfacl and setfacl.
	Tools = "localhost/tools"
	// Postgres runs as user postgres (999), with a VOLUME at /var/lib/postgresql/data.
	Postgres = "localhost/postgres"
)

var baseImages = []string{Busybox, SQLite, Tools, Postgres}

// baseIDs maps a base image to its id, which is the same at every load.
var baseIDs sync.Map

func isBaseTag(tag string) bool {
	return slices.Contains(baseImages, strings.TrimSuffix(tag, ":latest"))
}

// Load makes sure that the engine has these base images. After a prune it
// stands in for a pull: the image comes back with the same id.
func (e *Engine) Load(images ...string) {
	e.t.Helper()
	for _, image := range images {
		if id, known := baseIDs.Load(image); known && id == e.imageID(image) {
			continue
		}
		e.docker("load", "--input", e.script("images", path.Base(image)).Text()).OK()
		baseIDs.Store(image, e.imageID(image))
	}
}

// imageID is empty if the image is absent.
func (e *Engine) imageID(image string) string {
	e.t.Helper()
	return e.docker("images", "--quiet", "--no-trunc", image+":latest").Text()
}

func baseImagesIn(text string) []string {
	return slices.DeleteFunc(slices.Clone(baseImages), func(image string) bool { return !strings.Contains(text, image) })
}

// Derive builds an image from Dockerfile instructions and returns its id. It
// starts from [Busybox], unless the first instruction is a FROM.
//
//	e.Derive("app:2", "VOLUME /data", "ENV VERSION=2")
func (e *Engine) Derive(tag string, instructions ...string) string {
	e.t.Helper()
	dockerfile := strings.Join(instructions, "\n")
	if !strings.HasPrefix(dockerfile, "FROM ") {
		dockerfile = "FROM " + Busybox + "\n" + dockerfile
	}
	e.Load(baseImagesIn(dockerfile)...)
	cmd := exec.Command("docker", "build", "--quiet", "--force-rm", "--network", "none", "--tag", tag, "-")
	cmd.Env = []string{"DOCKER_BUILDKIT=0"}
	cmd.Stdin = strings.NewReader(dockerfile)
	return e.quietly(cmd).Text()
}
