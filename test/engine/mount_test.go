package engine

import (
	"testing"

	"github.com/holdfast/holdfast/internal/testbed"
)

// seededImage builds an image with a file in a private /data, for the engine to copy up.
func seededImage(p *testbed.Project) string {
	p.Engine.Derive("seeded", "FROM "+testbed.Tools,
		"RUN mkdir -m 700 /data && echo seed >/data/file && chown -R 70:70 /data")
	return "seeded"
}

func TestUnknownDriverOptionMeansMustExist(t *testing.T) {
	p := shell(t)
	image := seededImage(p)
	const mount = "type=volume,src=data,dst=/data,volume-driver=local,volume-opt=must-exist=1"

	p.Docker("create", "--mount", mount, image).Exits(1, "invalid option", "must-exist")
	p.Docker("volume", "ls", "-q").Prints("")
	p.Docker("ps", "-aq").Prints("")

	p.Docker("volume", "create", "data").OK()
	run(p, "--mount", mount, image, "cat", "/data/file").Prints("seed")
	p.Docker("volume", "inspect", "-f", "{{len .Options}}", "data").Prints("0")
}

func TestBindOfAMissingPathFailsAtCreate(t *testing.T) {
	p := shell(t)
	missing := p.Path("missing")
	p.Docker("create", "--mount", "type=bind,dst=/data,src="+missing, testbed.Busybox).
		Exits(1, "bind source path does not exist: "+missing+"\n")
	p.Run("ls", "-A").Prints("")
	p.Docker("ps", "-aq").Prints("")
}

func TestNocopyMountLeavesCopyUpForLater(t *testing.T) {
	p := shell(t)
	image := seededImage(p)
	p.Docker("run", "-d", "--name", "keeper", "--network", "none", "-v", "data:/data:ro,nocopy", image).OK()
	p.Docker("exec", "keeper", "ls", "-A", "/data").Prints("")

	run(p, "-v", "data:/data", image, "cat", "/data/file").Prints("seed")
}

func TestXattrOnTheRootSurvivesCopyUp(t *testing.T) {
	p := shell(t)
	image := seededImage(p)
	run(p, "-v", "data:/mnt", testbed.Tools, "setfattr", "-n", "user.mark", "-v", "mine", "/mnt").OK()

	run(p, "-v", "data:/data", image, "sh", "-c",
		"cat /data/file; stat -c '%u %a' /data; getfattr --only-values -n user.mark /data").
		Prints("seed\n70 700\nmine")
}

func TestAnyUserCanListXattrNames(t *testing.T) {
	p := shell(t)
	run(p, "-v", "data:/data", seededImage(p), "setfattr", "-n", "user.mark", "-v", "mine", "/data").OK()

	// Neither may read the folder, which is user 70's and has mode 0700.
	for _, user := range []string{"0", "65534"} {
		stranger := []string{"--user", user, "--cap-drop", "ALL", "-v", "data:/data:ro", testbed.Tools, "getfattr"}
		run(p, append(stranger, "/data")...).OK("user.mark")
		run(p, append(stranger, "-n", "user.mark", "/data")...).Exits(1, "Permission denied")
	}
}

func TestFlockExcludesOtherContainers(t *testing.T) {
	p := shell(t)
	mount := "type=bind,dst=/vault,src=" + p.Dir
	p.Start("docker", "run", "--name", "holder", "--network", "none", "--mount", mount, testbed.Tools,
		"flock", "/vault/lock", "sh", "-c", "echo held; idle").Await("held")
	try := func() testbed.Result {
		return run(p, "--mount", mount, testbed.Tools, "flock", "--nonblock", "--conflict-exit-code", "42", "/vault/lock", "true")
	}

	try().Exits(42)
	p.Docker("pause", "holder").OK()
	try().Exits(42)
	p.Docker("rm", "--force", "holder").OK()
	try().OK()
}
