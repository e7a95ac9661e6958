package install

import (
	"debug/elf"
	"encoding/binary"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"testing"

	"github.com/holdfast/holdfast/internal/testbed"
)

func TestUnfitAgentIsNamedWithItsFix(t *testing.T) {
	p := shop(testbed.Borrow(t))
	holdfast, version := release(t, "1")
	bare := filepath.Join(filepath.Dir(holdfast), "holdfast-agent")
	released := bare + "-linux-" + runtime.GOARCH
	fix := "$ CGO_ENABLED=0 GOOS=linux GOARCH=" + runtime.GOARCH + " go build -o " + released + " ./cmd/holdfast-agent"

	good := read(t, bare)
	foreign := slices.Clone(good)
	const machineOffset = 18
	binary.LittleEndian.PutUint16(foreign[machineOffset:], uint16(elf.EM_S390))
	later, laterVersion := built(t, "holdfast-agent", "2")
	for want, agent := range map[string][]byte{
		"is dynamically linked":                    read(t, "/bin/sh"),
		"is built for another architecture (s390)": foreign,
		"is damaged":            good[:100],
		"is some other program": read(t, holdfast),
		"is version " + laterVersion + ", and this holdfast is " + version: later,
	} {
		testbed.Must(t, os.WriteFile(bare, agent, 0o755))
		p.Run(holdfast, "up").Exits(1, bare+" "+want, fix)
	}
	testbed.Must(t, os.Remove(bare))
	p.Run(holdfast, "up").Exits(1, released+" is missing", fix)
	p.WithEnv("HOLDFAST_AGENT", bare).Run(holdfast, "up").Exits(1, bare+" is missing", "$ unset HOLDFAST_AGENT")
	p.Docker("ps", "-aq").Prints("")
	p.Docker("volume", "ls", "-q").Prints("")

	// What the fix builds wins over what is there, and a link leads to its folder.
	testbed.Must(t, os.WriteFile(bare, foreign, 0o755))
	testbed.Must(t, os.WriteFile(released, good, 0o755))
	testbed.Must(t, os.Symlink(holdfast, p.Path("link")))
	p.Run(p.Path("link"), "plan").OK("shop_data")
	p.Run(holdfast, "version").Prints("holdfast version " + version)
}
