package guard

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/moby/sys/mountinfo"

	"github.com/holdfast/holdfast/internal/fault"
	"github.com/holdfast/holdfast/internal/plan"
	"github.com/holdfast/holdfast/internal/seal"
)

// checkSealed is the check of a sealed image that runs with no deploy and so no
// gate. It cannot know whose storage it has, only whether that outlasts the container.
func checkSealed() error {
	text, err := os.ReadFile(seal.ReportFile)
	if err != nil {
		return err
	}
	report, err := seal.Parse(text)
	if err != nil {
		return fmt.Errorf("%s: %w", seal.ReportFile, err)
	}
	mounts, err := mountinfo.GetMounts(nil)
	if err != nil {
		return err
	}
	var problems []string
	for _, m := range report.Mounts {
		if found := transient(mounts, resolved(m.Path)); found != "" {
			flag := fault.Shell("-v", cmp.Or(m.DeclaredName, suggestedName(m.ID))+":"+m.Path)
			problems = append(problems, fmt.Sprintf("mount %q keeps data at %s, which is %s; add %s", m.ID, m.Path, found, flag))
		}
	}
	if problems == nil {
		return nil
	}
	return fmt.Errorf("this image's data would be lost with its container\nholdfast: %s", strings.Join(problems, "\nholdfast: "))
}

// suggestedName is an id, unless Docker would not take that as a volume's name.
func suggestedName(id string) string {
	if plan.CheckVolumeName(id) != nil {
		return "data-" + id
	}
	return id
}

// resolved follows the links in as much of a path as can be seen, as the engine does before it mounts.
func resolved(p string) string {
	if target, err := filepath.EvalSymlinks(p); err == nil {
		return target
	} else if p == "/" {
		return p
	}
	return filepath.Join(resolved(filepath.Dir(p)), filepath.Base(p))
}

// transient says where a path is stored if that goes with the container, or returns "".
func transient(mounts []*mountinfo.Info, p string) string {
	holder := &mountinfo.Info{Mountpoint: "/"}
	for _, m := range mounts {
		if plan.Within(p, m.Mountpoint) && len(m.Mountpoint) >= len(holder.Mountpoint) {
			holder = m
		}
	}
	// A local volume is a mount of VOLUMES/NAME/_data, and Docker makes up names of 64 hex digits.
	dir, local := strings.CutSuffix(holder.Root, "/_data")
	switch name := filepath.Base(dir); {
	case holder.Mountpoint == "/":
		return "not on a volume"
	case holder.FSType == "tmpfs" || holder.FSType == "ramfs":
		return "in memory (" + holder.FSType + ")"
	case local && len(name) == 64 && strings.Trim(name, "0123456789abcdef") == "":
		return "on an anonymous volume that the next container would not get"
	}
	return ""
}
