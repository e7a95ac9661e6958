package seal

import (
	"slices"
	"strings"
)

// What sealing adds to an image. Images outlive the Holdfast that sealed them,
// so none of this ever changes.
const (
	// Label holds the report.
	Label = "holdfast.report"
	// Dir lies beside the folder at which a deploy mounts its own guard, which would hide it.
	Dir   = ownPaths + "-sealed"
	Guard = Dir + "/guard"
	// ReportFile is the guard's copy of the report: a container cannot read its labels.
	ReportFile = Dir + "/report.json"
	// Token, in place of a deploy's, has the guard go by ReportFile.
	Token = "sealed"

	ownPaths = "/.holdfast"
)

// Wrap puts the guard before an entrypoint, unless it is there.
func Wrap(entrypoint []string) []string {
	inner, _ := Unwrap(entrypoint)
	return slices.Concat([]string{Guard, Token}, inner)
}

// Unwrap takes the guard off a command, and reports whether it was there.
func Unwrap(command []string) ([]string, bool) {
	if len(command) < 2 || command[0] != Guard || command[1] != Token {
		return command, false
	}
	return command[2:], true
}

const rootPrefix = "sealed:"

// Root stands for the folder of a project that `run` deploys. It is no absolute
// path, so no Compose project can have it.
func Root(project string) string { return rootPrefix + project }

// IsRoot reports whether a root is that of a project that `run` deploys.
func IsRoot(root string) bool { return strings.HasPrefix(root, rootPrefix) }
