// Package install tests Holdfast as it is installed: finding its agent, running as
// Docker's plugin, and replacing an earlier version. With the tag dist, which
// `make check-dist` sets, it also tests the packages.
package install
