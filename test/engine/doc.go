// Package engine pins the behaviours of the Docker engine that Holdfast relies on
// and Docker does not promise. It holds only tests; docs/engines.md lists them.
package engine
