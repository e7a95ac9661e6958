package engine

import (
	"os"
	"strings"

	"github.com/compose-spec/compose-go/v2/schema"
)

// PrepareLoader lets projects load in a folder such as "50% off". The loader compiles its
// schema once, under a URL that it makes of the working directory without escaping it.
// This leaves that directory for a moment, so call it before any other goroutine uses it.
func PrepareLoader() error {
	here, err := os.Getwd()
	if err != nil || !strings.Contains(here, "%") {
		return nil //nolint:nilerr // a command that needs the directory says so itself
	}
	if err := os.Chdir("/"); err != nil {
		return err
	}
	_ = schema.Validate(map[string]any{}) // a failure is kept, and comes again with each load
	return os.Chdir(here)
}
