// Package version says which build of Holdfast a program is. The one source is
// the stamp that Go takes from git, which can be read from a program of any platform.
package version

import "runtime/debug"

// Unknown is the version of a program that was built without git, or with -buildvcs=false.
const Unknown = "(devel)"

// Of returns the version in a program's build information: a tag, or a date and a commit.
func Of(info *debug.BuildInfo) string {
	if info == nil || info.Main.Version == "" {
		return Unknown
	}
	return info.Main.Version
}

// Own returns the running program's version.
func Own() string {
	info, _ := debug.ReadBuildInfo()
	return Of(info)
}
