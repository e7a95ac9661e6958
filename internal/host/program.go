package host

import (
	"bytes"
	"debug/buildinfo"
	"debug/elf"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/zeebo/xxh3"

	"github.com/holdfast/holdfast/internal/fault"
	"github.com/holdfast/holdfast/internal/version"
)

const agentName = "holdfast-agent"

// program is the agent's file, for an engine of one architecture.
type program struct {
	file, arch string
	content    []byte
	// version is made from the content.
	version string
	// named is set if the user chose the file.
	named bool
}

// loadProgram reads the named agent, or else the one beside this program, and
// makes sure that it can run in an empty image on the engine.
func loadProgram(named, arch string) (p program, err error) {
	p = program{file: named, arch: arch, named: named != ""}
	if !p.named {
		if p.file, err = besideSelf(arch); err != nil {
			return p, err
		}
	}
	if p.content, err = os.ReadFile(p.file); errors.Is(err, fs.ErrNotExist) {
		return p, p.unfit("is missing")
	} else if err != nil {
		return p, p.unfit(fmt.Sprint("cannot be read: ", errors.Unwrap(err)))
	}
	if flaw := p.flaw(); flaw != "" {
		return p, p.unfit(flaw)
	}
	p.version = fmt.Sprintf("%s:%x", agentName, xxh3.Hash128(p.content).Bytes())
	return p, nil
}

// besideSelf returns the agent's path. A release has one for each architecture,
// and `go install` makes one with the bare name.
func besideSelf(arch string) (string, error) {
	self, err := os.Executable()
	if err == nil {
		self, err = filepath.EvalSymlinks(self)
	}
	if err != nil {
		return "", fmt.Errorf("find the folder of this program: %w", err)
	}
	bare := filepath.Join(filepath.Dir(self), agentName)
	if released := releasedName(bare, arch); exists(released) || !exists(bare) {
		return released, nil
	}
	return bare, nil
}

func releasedName(sibling, arch string) string {
	return filepath.Join(filepath.Dir(sibling), agentName+"-linux-"+arch)
}

func exists(file string) bool {
	_, err := os.Lstat(file)
	return !errors.Is(err, fs.ErrNotExist)
}

// flaw says why the program will not do, or returns "".
func (p program) flaw() string {
	file, err := elf.NewFile(bytes.NewReader(p.content))
	if err != nil {
		return "is damaged, or is not a Linux program"
	}
	machines := map[string]elf.Machine{"amd64": elf.EM_X86_64, "arm64": elf.EM_AARCH64, "arm": elf.EM_ARM}
	if want, known := machines[p.arch]; known && file.Machine != want {
		return fmt.Sprintf("is built for another architecture (%s), and the engine runs on %s", strings.ToLower(strings.TrimPrefix(file.Machine.String(), "EM_")), p.arch)
	}
	if slices.ContainsFunc(file.Progs, func(p *elf.Prog) bool { return p.Type == elf.PT_INTERP }) {
		return "is dynamically linked, and has to run in containers that have no C library"
	}
	info, err := buildinfo.Read(bytes.NewReader(p.content))
	if err != nil || path.Base(info.Path) != agentName {
		return "is some other program"
	}
	// A build with no version is left to the check of the protocol, once it runs.
	if its, own := version.Of(info), version.Own(); its != own && its != version.Unknown && own != version.Unknown {
		return fmt.Sprintf("is version %s, and this holdfast is %s", its, own)
	}
	return ""
}

// unfit returns the error for an agent with a flaw, and the way to a good one.
func (p program) unfit(flaw string) error {
	way := fault.WayOut{When: "To use the agent that came with Holdfast", Command: "unset HOLDFAST_AGENT"}
	if !p.named {
		target := releasedName(p.file, p.arch)
		way.When = "Install the whole package or archive again. Or, in a clone of Holdfast at the same version"
		way.Command = "CGO_ENABLED=0 GOOS=linux GOARCH=" + fault.Shell(p.arch, "go", "build", "-o", target, "./cmd/"+agentName)
		if target == p.file && p.content != nil { // `go build` does not overwrite what is no program
			way.Command = fault.Shell("rm", target) + " && " + way.Command
		}
	}
	return &fault.Failure{Err: fmt.Errorf("the agent %s %s", p.file, flaw), WaysOut: []fault.WayOut{way}}
}
